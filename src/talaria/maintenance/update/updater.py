"""Prepares an update or a rollback while the installed version keeps running, then has it switched."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from talaria.config.home import Home
from talaria.config.staging import create_staging_directory
from talaria.core.errors import TalariaError, UsageError
from talaria.core.i18n import Message, Text, join_messages, lazy_gettext
from talaria.gateway.service_manager import create_service_manager
from talaria.gateway.status import get_gateway_pid
from talaria.maintenance.backup import create_backup, generate_backup_path
from talaria.maintenance.update import stores
from talaria.maintenance.update.changelog import list_upgrade_steps
from talaria.maintenance.update.environment import EnvironmentBuilder, get_python
from talaria.maintenance.update.installation import Installation
from talaria.maintenance.update.journal import ROLLBACK_RECORD_NAME, InstalledVersion, SwitchJournal
from talaria.maintenance.update.programs import ProgramRunner
from talaria.maintenance.update.sources import FetchedVersion, fetch_version, get_installed_commit, resolve_source
from talaria.maintenance.update.switch import SNAPSHOT_PREFIX, VersionSwitch
from talaria.runtime.gateway_control import GatewayControl, UpdateOutcome, hold_update_lock, read_record
from talaria.util.copy_tree import remove_tree
from talaria.util.files import write_text
from talaria.version import format_version, read_build_commit

MAX_SHOWN_STEPS = 8


class UpdatePreparer:
    """Changes neither the installation nor the data. The caller holds the update lock."""

    def __init__(self, home: Home, installation: Installation, report_progress: Callable[[Message], None]) -> None:
        self._home = home
        self._installation = installation
        self._report_progress = report_progress
        self._runner = ProgramRunner(home)
        self._commit = get_installed_commit(installation, self._runner)
        shown_commit = self._commit or read_build_commit(str(installation.site_packages))
        self._label = format_version(installation.distribution.version, shown_commit)

    def check_for_update(self, argument: str) -> Message:
        """Describe what the source `argument` offers. It needs no write access to the installation."""
        with TemporaryDirectory(prefix="talaria-update-") as directory:
            version, _ = self._fetch_version(argument, Path(directory))
        if version.is_installed:
            return self._describe_up_to_date()
        installed = self._label
        headline = lazy_gettext(t"Talaria {version.label} is available. You have {installed}.")
        return join_messages("\n\n", [headline, *_describe_steps(self._list_steps(version))])

    def prepare_update(self, argument: str) -> SwitchJournal | Message:
        """Return the journal of a checked update, or a message if there is nothing to install."""
        with self._create_version_directory() as directory:
            version, builder = self._fetch_version(argument, directory)
            if version.is_installed:
                remove_tree(directory)
                return self._describe_up_to_date()
            uses_service = self._check_preconditions()
            backup_notes = self._create_backup()
            self._report_progress(lazy_gettext(t"Installing {version.label} beside the current version…"))
            builder.install_version(version)
            with self._copy_data() as copy:
                self._run_on_copy(builder.prefix, copy, "talaria", "--help")
                self._run_on_copy(builder.prefix, copy, "talaria.maintenance.update.self_check")
                self._run_on_copy(builder.prefix, copy, "talaria", "update", "--help")  # a rollback must be possible
                changes_format = bool(stores.list_migrated_stores(copy, self._home.root))
            current = InstalledVersion(self._label, self._installation.prefix.stat().st_ino, self._commit)
            target = InstalledVersion(version.label, builder.prefix.stat().st_ino, version.commit)
            if checkout := self._installation.checkout:
                current = replace(current, source_copy=str(directory / "previous-source"))
                target = replace(target, source_copy=version.requirement)
                self._runner.run_program("git", "clone", "--quiet", checkout, current.source_copy)
            else:
                remove_tree(directory / "source")
            previous = self._label
            headline = lazy_gettext(t"Updated Talaria from {previous} to {version.label}.")
            steps = _describe_steps(self._list_steps(version), self._home.root / "backups" / "upgrade-steps.md")
            return SwitchJournal(
                prefix=str(self._installation.prefix),
                standby=str(builder.prefix),
                checkout=str(checkout or ""),
                current=current,
                target=target,
                snapshot_directory=self._generate_snapshot_path(),
                changes_format=changes_format,
                uses_service=uses_service,
                success_message=join_messages("\n\n", [headline, *backup_notes, *steps]),
            )

    def prepare_rollback(self, *, force: bool) -> SwitchJournal:
        """Return the journal of a checked switch to the version before the last update."""
        last = read_record(self._installation.work_directory / ROLLBACK_RECORD_NAME, SwitchJournal)
        if (
            last is None
            or last.rollback_snapshot_directory
            or (last.target.inode, last.target.commit) != (self._installation.prefix.stat().st_ino, self._commit)
            or not Path(last.standby).is_dir()
        ):
            raise UsageError(t"There is no update to roll back.")
        uses_service = self._check_preconditions()
        snapshot_directory = Path(last.snapshot_directory)
        migrated_names = stores.list_migrated_stores(self._home.root, snapshot_directory)
        if migrated_names and not force:
            raise UsageError(
                t"Talaria {last.current.label} cannot read the new format of the data. Going back restores the data "
                t"from before the update, and moves everything newer to backups/. To accept that, send "
                t"`/update rollback force`, or run `talaria update --rollback --force`."
            )
        backup_notes = self._create_backup()
        with self._copy_data() as copy:
            for name in migrated_names:
                shutil.copyfile(snapshot_directory / name, copy / name)
            for profile in self._home.list_profiles():
                self._run_on_copy(Path(last.standby), copy, "talaria", "--profile", profile, "sessions", "list")
        headline = lazy_gettext(t"Went back to Talaria {last.current.label}.")
        return SwitchJournal(
            prefix=last.prefix,
            standby=last.standby,
            checkout=last.checkout,
            current=last.target,
            target=last.current,
            snapshot_directory=self._generate_snapshot_path(),
            rollback_snapshot_directory=last.snapshot_directory,
            changes_format=bool(migrated_names),
            uses_service=uses_service,
            success_message=join_messages("\n\n", [headline, *backup_notes]),
        )

    def _fetch_version(self, argument: str, directory: Path) -> tuple[FetchedVersion, EnvironmentBuilder]:
        source = resolve_source(self._installation, argument, self._runner)
        builder = EnvironmentBuilder(self._installation, self._runner, directory / "environment")
        return fetch_version(source, builder, directory / "source"), builder

    def _describe_up_to_date(self) -> Message:
        label = self._label
        return lazy_gettext(t"Talaria {label} is already up to date.")

    def _list_steps(self, version: FetchedVersion) -> list[str]:
        installed_number = self._installation.distribution.version
        return list_upgrade_steps(version.changelog, version.installed_changelog, installed_number)

    def _check_preconditions(self) -> bool:
        """Raise `TalariaError` if the switch would fail. Return whether it needs the service manager."""
        checkout = self._installation.checkout
        if checkout and self._runner.run_git(checkout, "status", "--porcelain", "--untracked-files=no"):
            raise TalariaError(t"{checkout} has uncommitted changes. Commit or stash them first.")
        pid = get_gateway_pid(self._home)
        if not pid or GatewayControl(self._home).get_listener_pid():
            return False
        if not create_service_manager(self._home).service_file.exists():
            raise TalariaError(t"The running gateway (process {pid}) cannot restart itself. Stop it, then try again.")
        return True

    @contextmanager
    def _create_version_directory(self) -> Iterator[Path]:
        """Yield a new directory that is kept on success. Those of failed or killed updates are deleted first."""
        work_directory = self._installation.work_directory
        with hold_update_lock(work_directory / "lock"):  # several data directories can share one installation
            write_text(work_directory / ".gitignore", "*\n", 0o644)
            last = read_record(work_directory / ROLLBACK_RECORD_NAME, SwitchJournal)
            for path in work_directory.iterdir():
                if path.is_dir() and not (last and Path(last.standby).parent == path):
                    remove_tree(path)
            directory = work_directory / os.urandom(4).hex()
            directory.mkdir()
            try:
                yield directory
            except BaseException:
                remove_tree(directory)
                raise

    def _create_backup(self) -> list[Message]:
        """Back up the data directory, and return the note that names the file. An unused directory needs none."""
        root = self._home.root
        if not stores.list_stores(root):
            return []
        self._report_progress(lazy_gettext(t"Making a backup…"))
        (root / "backups").mkdir(mode=0o700, exist_ok=True)
        path = generate_backup_path(root / "backups")
        if (manifest := create_backup(root, path)).damaged_stores:
            raise TalariaError(join_messages("\n", manifest.skipped))
        notes = [lazy_gettext(t"The backup from before the switch is `{path}`.")]
        if manifest.skipped:
            heading = t"When this backup was made, these files were not saved intact:"
            notes.append(join_messages("\n", [heading, *manifest.skipped]))
        return notes

    @contextmanager
    def _copy_data(self) -> Iterator[Path]:
        self._report_progress(lazy_gettext(t"Checking that version on a copy of the data…"))
        root = self._home.root
        (root / "backups").mkdir(mode=0o700, exist_ok=True)
        with create_staging_directory(root / "backups", ".update-", root) as directory:
            stores.copy_data(self._home, directory)
            yield directory

    def _run_on_copy(self, prefix: Path, copy: Path, module: str, *arguments: str) -> None:
        try:
            self._runner.run_program(
                get_python(prefix), "-P", "-m", module, *arguments, environ={"TALARIA_HOME": str(copy)}
            )
        except TalariaError as error:
            raise TalariaError(t"That version failed its check on a copy of your data. {error}") from None

    def _generate_snapshot_path(self) -> str:
        name = f"{SNAPSHOT_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        return str(self._home.root / "backups" / name)


def _describe_steps(steps: list[str], overflow_path: Path | None = None) -> list[Text]:
    """Return the paragraphs that list `steps`. If there are many, all of them are written to `overflow_path`."""
    if not steps:
        return []
    lines = [f"- {step}" for step in steps]
    heading = lazy_gettext(t"Upgrade steps from the changelog:")
    if overflow_path is None or len(lines) <= MAX_SHOWN_STEPS:
        return [heading, "\n".join(lines)]
    write_text(overflow_path, "\n".join(lines) + "\n")
    count = len(lines)
    return [heading, "\n".join(lines[:MAX_SHOWN_STEPS]), lazy_gettext(t"The full list ({count}): `{overflow_path}`")]


def finish_pending_switch(home: Home, *, is_gateway: bool) -> UpdateOutcome | None:
    """Finish the journaled switch, if there is one. `is_gateway` means that this process becomes the gateway next."""
    control = GatewayControl(home)
    with hold_update_lock(control.update_lock):
        if (journal := read_record(control.update_journal, SwitchJournal)) is None:
            return None
        if is_gateway or not journal.uses_service:
            return VersionSwitch(home, journal, home.environ if is_gateway else None).finish_switch()
        service = create_service_manager(home)
        service.run_action("stop")
        try:
            return VersionSwitch(home, journal, service.environ).finish_switch()
        finally:
            service.run_action("start")
