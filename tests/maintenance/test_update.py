"""The updater, with a real git repository and data directory, and a minimal package in place of Talaria.

test_update_real.py runs the real installers.
"""

import itertools
import json
import shutil
import subprocess
import sys
import venv
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from talaria.cli.commands.update import command
from talaria.config.home import Home
from talaria.core.errors import TalariaError
from talaria.gateway.status import acquire_gateway_lock
from talaria.maintenance.update import environment, installation, switch, trial, updater
from talaria.maintenance.update.changelog import list_upgrade_steps
from talaria.maintenance.update.environment import EnvironmentBuilder
from talaria.maintenance.update.installation import Installation
from talaria.maintenance.update.programs import ProgramRunner
from talaria.maintenance.update.sources import resolve_source
from talaria.maintenance.update.updater import UpdatePreparer, finish_pending_switch
from talaria.runtime.gateway_control import GatewayControl, write_record
from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
from talaria.store.migrations import FORMAT

SELF_CHECK = "maintenance/update/self_check.py"
MIGRATION = f"""import os, sqlite3
sqlite3.connect(os.environ["TALARIA_HOME"] + "/state.db").execute("PRAGMA user_version={FORMAT + 1}")
"""
CRASHING_GATEWAY = f"import sys\nif 'gateway' in sys.argv:\n    exec({MIGRATION!r})\n    sys.exit('gateway crash')"


def write_distribution(site_packages, name, metadata="", origin=None):
    directory = site_packages / f"{name}-0.1.0.dist-info"
    directory.mkdir(parents=True)
    (directory / "METADATA").write_text(f"Name: {name}\nVersion: 0.1.0\n{metadata}")
    if origin:
        (directory / "direct_url.json").write_text(json.dumps(origin))


def create_environment(prefix, source_directory, origin=None):
    venv.create(prefix, symlinks=True)
    site_packages = next(prefix.glob("lib/*/site-packages"))
    shutil.copytree(source_directory / "src" / "talaria", site_packages / "talaria")
    write_distribution(site_packages, "talaria_agent", origin=origin)
    (prefix / "bin" / "talaria").write_text(f"#!{prefix}/bin/python\nimport talaria.version as v\nprint(v.NAME)")
    (prefix / "bin" / "talaria").chmod(0o755)


@dataclass
class UpdateHarness:
    repository: Path
    prefix: Path
    home: Home

    def run_git(self, *arguments):
        argv = ["git", "-C", self.repository, "-c", "user.name=Test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()

    def commit_version(self, name, files=()):
        modules = {"__init__.py": "", "__main__.py": "", SELF_CHECK: ""} | dict(files)
        for module, text in (modules | {"version.py": f'__version__ = "0.1.0"\nNAME = "{name}"'}).items():
            path = self.repository / "src" / "talaria" / module
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        self.run_git("add", "-A")
        self.run_git("commit", "-m", name)
        return self.run_git("rev-parse", "HEAD")

    def run_update(self, *arguments):
        argv = ["--installation", str(self.prefix), *arguments]
        return CliRunner().invoke(command, argv, catch_exceptions=False).output

    def prepare_switch(self):
        preparer = UpdatePreparer(self.home, Installation.from_prefix(self.prefix), lambda _: None)
        write_record(GatewayControl(self.home).update_journal, preparer.prepare_update(""))

    def get_active_name(self):
        return subprocess.run([self.prefix / "bin" / "talaria"], capture_output=True, text=True).stdout.strip()

    def write_note(self, text):
        with closing(Database(self.home.database)) as db:
            KeyValueStore(db).set("note", text)

    def read_note(self):
        with closing(Database(self.home.database)) as db:
            return KeyValueStore(db).get("note", str)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("TALARIA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr("os.sync", lambda: None)
    monkeypatch.setattr(
        EnvironmentBuilder,
        "_run_installer",
        lambda self, *_: create_environment(self.prefix, self.prefix.with_name("source")),
    )
    host = UpdateHarness(tmp_path / "repository", tmp_path / "venv", Home.locate())
    host.repository.mkdir()
    host.run_git("init")
    origin = {"url": host.repository.as_uri(), "vcs_info": {"vcs": "git", "commit_id": host.commit_version("old")}}
    create_environment(host.prefix, host.repository, origin)
    host.home.create_directories()
    host.write_note("before")
    return host


def test_update_and_rollback_keep_the_newer_data(host):
    assert "already up to date" in host.run_update()
    (host.repository / "CHANGELOG.md").write_text("## Unreleased\n### Upgrade steps\n- Rename the key.\n")
    commit = host.commit_version("new")
    assert f"({commit[:7]}) is available" in host.run_update("--check")
    assert host.get_active_name() == "old"
    assert "- Rename the key." in host.run_update()
    assert host.get_active_name() == "new"
    assert len(list(host.home.root.glob("backups/*.zip"))) == 1
    assert "already up to date" in host.run_update()
    host.write_note("after")
    host.run_update("--rollback")
    assert (host.get_active_name(), host.read_note()) == ("old", "after")
    with pytest.raises(TalariaError, match="no update to roll back"):
        host.run_update("--rollback")


def test_installation_from_a_clone_follows_its_upstream_unless_it_has_changes(host):
    clone = host.repository.with_name("clone")
    host.run_git("clone", host.repository, clone)
    shutil.rmtree(host.prefix)
    create_environment(host.prefix, clone, {"url": clone.as_uri(), "dir_info": {}})
    assert "already up to date" in host.run_update()
    host.commit_version("new")
    assert "is available" in host.run_update("--check")
    (clone / "src" / "talaria" / "__init__.py").write_text("# a local change")
    source = resolve_source(Installation.from_prefix(host.prefix), "", ProgramRunner(host.home))
    assert (source.kind, source.location) == ("directory", str(clone))


def test_installation_from_a_clone_shows_its_build_commit_and_only_new_steps(host):
    changelog = "## Unreleased\n### Upgrade steps\n- Old step.\n"
    old_commit = host.commit_version("old", {"CHANGELOG.md": changelog})
    clone = host.repository.with_name("clone")
    host.run_git("clone", host.repository, clone)
    shutil.rmtree(host.prefix)
    create_environment(host.prefix, clone, {"url": clone.as_uri(), "dir_info": {}})
    metadata_directory = next(host.prefix.glob("lib/*/site-packages/*.dist-info")) / "extra_metadata"
    metadata_directory.mkdir()
    (metadata_directory / "commit").write_text(f"{old_commit}-dirty")
    (host.repository / "CHANGELOG.md").write_text(f"{changelog}- New step.\n")
    new_commit = host.commit_version("new")
    output = host.run_update()
    assert f"from 0.1.0 ({old_commit[:7]}-dirty) to 0.1.0 ({new_commit[:7]})" in output
    assert "New step." in output and "Old step." not in output
    assert f"back to Talaria 0.1.0 ({old_commit[:7]}-dirty)" in host.run_update("--rollback")


def test_failed_check_changes_nothing(host):
    host.commit_version("new", {SELF_CHECK: f"{MIGRATION}raise SystemExit('cannot load')"})
    with pytest.raises(TalariaError, match=r"(?s)nothing was changed.*cannot load"):
        host.run_update()
    with pytest.raises(TalariaError, match="no branch, tag or commit 'absent'"):
        host.run_update("absent")
    assert (host.get_active_name(), host.read_note()) == ("old", "before")
    assert not any(path.is_dir() for path in Installation.from_prefix(host.prefix).work_directory.iterdir())


def test_rollback_over_a_migration_needs_force(host):
    host.commit_version("new")
    host.run_update()
    subprocess.run([sys.executable, "-c", MIGRATION], check=True)
    with pytest.raises(TalariaError, match="--force"):
        host.run_update("--rollback")
    host.run_update("--rollback", "--force")
    assert (host.get_active_name(), host.read_note()) == ("old", "before")
    assert list(host.home.root.glob("backups/before-restore-*/state.db"))


class SimulatedKill(BaseException):
    pass


def test_failed_gateway_is_reverted_after_a_kill_at_any_step(host, monkeypatch):
    host.commit_version("new", {"__main__.py": CRASHING_GATEWAY})
    remaining_steps = [0]

    def inject_kill(function):
        def run_step(*arguments):
            remaining_steps[0] -= 1
            if remaining_steps[0] == 0:
                raise SimulatedKill
            return function(*arguments)

        return run_step

    for name in ("write_record", "exchange_directories", "run_gateway_trial"):
        monkeypatch.setattr(switch, name, inject_kill(getattr(switch, name)))
    host.prepare_switch()
    journal_path = GatewayControl(host.home).update_journal
    prepared_journal = journal_path.read_bytes()
    for step in itertools.count(1):
        journal_path.write_bytes(prepared_journal)
        host.write_note(f"written after the backup {step}")
        remaining_steps[0] = step
        try:
            result = finish_pending_switch(host.home, is_gateway=True)
        except SimulatedKill:
            assert host.get_active_name() in ("old", "new")
            result = finish_pending_switch(host.home, is_gateway=True)
        assert (host.get_active_name(), host.read_note()) == ("old", f"written after the backup {step}")
        assert not GatewayControl(host.home).is_update_active
        if remaining_steps[0] > 0:
            break
    assert step > 5 and "gateway crash" in str(result.message)


@pytest.mark.parametrize("has_failed_before", [False, True])
def test_trial_fails_only_for_a_newly_failed_part(host, monkeypatch, has_failed_before):
    monkeypatch.setattr(trial, "TRIAL_SECONDS", 0.1)
    status_path = host.home.root / "run" / "gateway.json"
    status = json.dumps({"schedules": {"state": "failed", "error": "no table"}})
    status_path.parent.mkdir()
    status_path.write_text(status if has_failed_before else "{}")
    code = f"import signal, sys\nif 'gateway' in sys.argv:\n    open('{status_path}', 'w').write('{status}')\n"
    host.commit_version("new", {"__main__.py": f"{code}    signal.pause()"})
    host.prepare_switch()
    finish_pending_switch(host.home, is_gateway=True)
    assert host.get_active_name() == ("new" if has_failed_before else "old")


def test_gateway_that_cannot_restart_itself_needs_a_service(host, monkeypatch):
    host.commit_version("new", {"__main__.py": CRASHING_GATEWAY})
    events = []
    with ExitStack() as gateway:
        gateway.enter_context(acquire_gateway_lock(host.home))

        def run_action(action):
            gateway.close()
            events.append((action, host.get_active_name(), host.read_note()))

        service = SimpleNamespace(service_file=host.home.root / "unit", environ={}, run_action=run_action)
        monkeypatch.setattr(updater, "create_service_manager", lambda _: service)
        with pytest.raises(TalariaError, match="cannot restart itself"):
            host.run_update()
        service.service_file.touch()
        with pytest.raises(TalariaError, match="gateway crash"):
            host.run_update()
    assert events == [("stop", "old", "before"), ("start", "old", "before")]


@pytest.mark.parametrize(("memory_mib", "is_copied"), [(256, True), (1_024, False)])
def test_pip_starts_from_the_installed_packages_on_a_small_machine(host, monkeypatch, memory_mib, is_copied):
    site_packages = Installation.from_prefix(host.prefix).site_packages
    write_distribution(site_packages, "click")
    names = ("click.py", "../../../bin/click", "click-0.1.0.dist-info/METADATA", "click-0.1.0.dist-info/RECORD")
    (site_packages / names[-1]).write_text("".join(f"{name},,\n" for name in (*names, "deleted.pyc")))
    for name in names[:2]:
        (site_packages / name).write_text("content")
    monkeypatch.setattr(environment, "get_memory_limit", lambda: memory_mib * 2**20)
    monkeypatch.setattr(EnvironmentBuilder, "_create_environment", lambda self: venv.create(self.prefix, symlinks=True))
    host.commit_version("new")
    host.run_update()
    assert host.get_active_name() == "new"
    assert [(site_packages / name).exists() for name in names] == [is_copied] * len(names)


def test_killed_program_is_reported_as_a_lack_of_memory(tmp_path):
    with pytest.raises(TalariaError, match="too little free memory"):
        ProgramRunner(Home(tmp_path)).run_program("sh", "-c", "kill -9 $$")


def test_extras_and_added_packages_are_detected(tmp_path):
    site_packages = tmp_path / "lib" / "python3.14" / "site-packages"
    requirements = ["click", "gguf; extra == 'local'", "numpy; extra == 'local'", "discord.py>=2; extra == 'discord'"]
    metadata = "Provides-Extra: local\nProvides-Extra: discord\n" + "".join(
        f"Requires-Dist: {r}\n" for r in requirements
    )
    write_distribution(site_packages, "talaria_agent", metadata)
    write_distribution(site_packages, "my_plugin", origin={"url": "file:///src/plugin", "dir_info": {"editable": True}})
    for name in ("click", "numpy", "discord_py", "pip"):
        write_distribution(site_packages, name)
    detected = Installation.from_prefix(tmp_path)
    assert detected.list_extras() == ["discord"]
    assert detected.list_added_packages() == ["discord-py>=0.1.0", "-e", "/src/plugin", "numpy>=0.1.0"]


@pytest.mark.parametrize(
    ("argument", "location", "ref"),
    [
        ("git+https://user@example.org/a.git@release/1", "https://user@example.org/a.git", "release/1"),
        ("git@example.org:a/b.git", "git@example.org:a/b.git", ""),
        ("ssh://git@example.org/a.git@v2", "ssh://git@example.org/a.git", "v2"),
    ],
)
def test_git_urls_are_parsed(argument, location, ref):
    source = resolve_source(None, argument, None)
    assert (source.kind, source.location, source.ref) == ("git", location, ref)


def test_container_and_system_installations_get_the_steps(tmp_path, monkeypatch):
    with pytest.raises(TalariaError, match="docker compose up -d --build"):
        installation.check_replaceable(Path("/opt/talaria"), Home(tmp_path, {"TALARIA_NEEDS_VOLUME": "1"}))
    monkeypatch.setattr(installation, "SYSTEM_UNIT_DIRECTORY", tmp_path)
    (tmp_path / "talaria.service").write_text(f'ExecStart="{tmp_path}/bin/talaria" "gateway" "run"\nUser=talaria\n')
    with pytest.raises(TalariaError, match="sudo systemctl restart talaria"):
        installation.check_replaceable(tmp_path, Home(tmp_path))


def test_programs_get_the_configured_proxy(tmp_path):
    (tmp_path / ".env").write_text("HTTPS_PROXY=http://127.0.0.1:9\n")
    code = "import os; print(os.environ['https_proxy'])"
    assert ProgramRunner(Home(tmp_path)).run_program(sys.executable, "-c", code) == "http://127.0.0.1:9"


def test_only_newer_upgrade_steps_are_listed():
    table = "## Unreleased\n### Upgrade steps\n| If you | Do this |\n|---|---|\n| Use A | Do B. |\n"
    changelog = (
        f"{table}| Use C | Do D. |\n\n| Old | New |\n|---|---|\n| a | b |\n## 0.1.0\n### Upgrade steps\n- Old.\n"
    )
    assert list_upgrade_steps(changelog, table, "0.1.0") == ["If you use C: Do D."]
