"""A backup, restore, import or migration is killed with SIGKILL before each of its file system operations."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import traceback
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from support.restrictions import run_with_read_only_modes
from talaria.config.home import Home
from talaria.config.staging import create_staging_directory
from talaria.core.errors import TalariaError
from talaria.maintenance import profiles
from talaria.maintenance.backup import create_backup
from talaria.maintenance.profile_archive import pack_profile
from talaria.maintenance.restore import restore_backup, restore_store
from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
from talaria.store.migrations import MIGRATIONS
from talaria.store.snapshot import verify_database

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
MUTATION_EVENTS = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.symlink", "fcntl.flock")


def run_until_killed(operation, step, events=MUTATION_EVENTS):
    """Run `operation` in a child that gets SIGKILL before audit event number `step`. Return whether it was killed."""
    process_id = os.fork()
    if process_id == 0:
        counter = itertools.count()

        def kill_at_step(event, _arguments):
            if event in events and next(counter) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        os.sync = lambda: None  # SIGKILL keeps the page cache, so flushing would only slow the test down
        os.fsync = lambda descriptor: None
        sys.addaudithook(kill_at_step)
        try:
            operation()
        except BaseException:  # noqa: BLE001 (the child must never return into pytest)
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    assert exit_code in (0, -signal.SIGKILL)
    return exit_code != 0


def create_home(path, version):
    (path / "workspace").mkdir(parents=True)
    (path / "profiles/work").mkdir(parents=True)
    for name in ("SOUL.md", "workspace/notes.txt", "profiles/work/SOUL.md", f"only-{version}.txt"):
        (path / name).write_text(version)
    with closing(Database(path / "state.db")) as db:
        KeyValueStore(db).set("version", version)
    return path


def read_store_version(path):
    with closing(Database(path / "state.db")) as db:
        return KeyValueStore(db).get("version", str)


def get_complete_version(path):
    """Assert that `path` holds one version of the home completely, and return that version."""
    version = read_store_version(path)
    assert [marker.name for marker in path.glob("only-*")] == [f"only-{version}.txt"]
    for name in ("SOUL.md", "workspace/notes.txt", "profiles/work/SOUL.md"):
        assert (path / name).read_text() == version
    return version


def list_hidden_paths(directory):
    return list(directory.rglob(".*"))


@pytest.fixture
def backup_file(tmp_path):
    create_backup(create_home(tmp_path / "source", "new"), tmp_path / "new.zip")
    return tmp_path / "new.zip"


@pytest.fixture
def reset_root(tmp_path):
    template = create_home(tmp_path / "template", "old")

    def copy_template():
        shutil.rmtree(tmp_path / "root", ignore_errors=True)
        return shutil.copytree(template, tmp_path / "root")

    return copy_template


def test_killed_restore_leaves_one_complete_version_even_if_recovery_is_killed(tmp_path, backup_file, reset_root):
    generator = random.Random(15)
    versions = []
    for step in itertools.count():
        root = reset_root()
        if not run_until_killed(lambda root=root: restore_backup(backup_file, root, replace=True), step):
            break
        run_until_killed(lambda root=root: Home.locate(root), generator.randrange(12))
        assert Home.locate(generator.choice([root, root / "profiles/work"])).root == root
        versions.append(get_complete_version(root))
        if versions[-1] == "new":
            (previous_directory,) = root.glob("backups/before-restore-*")
            assert get_complete_version(previous_directory) == "old"
        assert list_hidden_paths(tmp_path) == []
    assert versions.count("old") > 10 and versions.count("new") > 10
    assert versions == sorted(versions, reverse=True)


def test_killed_store_restore_of_a_profile_keeps_a_store(tmp_path, backup_file, reset_root):
    versions = set()
    for step in itertools.count():
        root = reset_root()
        shutil.copy(root / "state.db", root / "profiles/work")
        profile = Home(root).get_profile_home("work")
        if not run_until_killed(lambda profile=profile: restore_store(tmp_path / "source/state.db", profile), step):
            break
        versions.add(read_store_version(Home.locate(root, "work").path))
        assert list_hidden_paths(tmp_path) == []
    assert versions == {"old", "new"}


@pytest.mark.parametrize("operation_name", ["backup", "profile export", "profile import"])
def test_next_start_removes_the_staging_directory_of_a_killed_operation(tmp_path, reset_root, operation_name):
    root = reset_root()
    pack_profile(Home(root), tmp_path / "profile.tar.gz")
    target = tmp_path / "output.zip"
    operation = {
        "backup": lambda: create_backup(root, target),
        "profile export": lambda: pack_profile(Home(root), tmp_path / "output.tar.gz"),
        "profile import": lambda: profiles.import_profile(Home(root), tmp_path / "profile.tar.gz", "copy"),
    }[operation_name]
    leftover_count = 0
    for step in itertools.count():
        reset_root()
        if not run_until_killed(operation, step):
            break
        leftover_count += bool(list_hidden_paths(tmp_path))
        Home.locate(root)
        assert list_hidden_paths(tmp_path) == []
        assert not target.exists() or zipfile.is_zipfile(target)
    assert leftover_count > 5


def test_killed_migration_leaves_only_complete_copies(tmp_path, reset_root):
    copy_counts = set()
    for step in itertools.count():
        root = reset_root()
        if not run_until_killed(lambda root=root: Database(root / "state.db", (*MIGRATIONS, "SELECT 1")), step):
            break
        Home.locate(root)
        copies = list(root.glob("backups/*"))
        for copy in copies:
            verify_database(copy, allow_empty=False)
        copy_counts.add(len(copies))
        assert read_store_version(root) == "old"
    assert copy_counts == {0, 1}


def interrupt_restore(harness, backup_file):
    create_home(harness.home.root, "old")
    assert run_until_killed(
        lambda: restore_backup(backup_file, harness.home.root, replace=True), 9, events=["os.rename"]
    )
    assert not (harness.home.root / "state.db").exists()


@pytest.mark.parametrize("command", ["sessions list", "-p work memory list", "profile list", "gateway status"])
def test_any_command_finishes_an_interrupted_restore(harness, backup_file, command):
    interrupt_restore(harness, backup_file)
    assert "is now finished" in harness.run_cli(*command.split()).stderr
    assert get_complete_version(harness.home.root) == "new"
    assert list_hidden_paths(harness.home.root) == []


def test_restore_is_reverted_if_its_staged_files_were_deleted(harness, backup_file):
    interrupt_restore(harness, backup_file)
    shutil.rmtree(next(harness.home.root.glob("backups/.restore-*")))
    assert "was reverted" in harness.run_cli("sessions", "list").stderr
    assert get_complete_version(harness.home.root) == "old"
    assert list_hidden_paths(harness.home.root) == []


def test_half_restored_read_only_home_is_not_used(harness, backup_file):
    interrupt_restore(harness, backup_file)
    result = run_with_read_only_modes(harness, "sessions", "export")
    assert result.returncode == 1 and "was interrupted" in result.stderr
    assert get_complete_version(Home.locate(harness.home.root).path) == "new"


def test_failed_rename_reverts_the_restore(tmp_path, backup_file, reset_root, monkeypatch):
    root = reset_root()
    rename = Path.rename

    def fail_on_new_workspace(source, target):
        if source.name == "workspace" and source.parent.name == "data":
            raise OSError("injected failure")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_on_new_workspace)
    with pytest.raises(TalariaError, match="injected failure"):
        restore_backup(backup_file, root, replace=True)
    assert get_complete_version(root) == "old"
    assert list(root.glob("backups/*")) == list_hidden_paths(tmp_path) == []


def test_start_during_the_renames_waits_for_them(backup_file, reset_root, monkeypatch):
    root = reset_root()
    versions = []
    reader = threading.Thread(target=lambda: versions.append(get_complete_version(Home.locate(root).path)))
    rename = Path.rename

    def start_reader_midway(source, target):
        if source == root / "workspace":
            reader.start()
            reader.join(0.2)
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", start_reader_midway)
    restore_backup(backup_file, root, replace=True)
    reader.join()
    assert versions == ["new"]


def test_cleanup_skips_running_operations_and_unrelated_directories(harness, tmp_path):
    root = create_home(harness.home.root, "old")
    unrelated = tmp_path / ".backup-20270108"
    stale_legacy = root / "backups/.restore-a1b2c3d4"
    recent_legacy = root / "backups/.backup-a1b2c3d4"
    for directory in (unrelated, stale_legacy, recent_legacy):
        directory.mkdir(parents=True)
    os.utime(unrelated, (0, 0))
    os.utime(stale_legacy, (0, 0))
    with create_staging_directory(tmp_path, ".backup-", root) as running:
        assert harness.run_cli("backup", "-o", tmp_path).returncode == 0
        assert running.is_dir()
    assert unrelated.exists() and recent_legacy.exists() and not stale_legacy.exists()


def test_next_operation_removes_an_unregistered_staging_directory(tmp_path, reset_root):
    def die_while_staging():
        with create_staging_directory(tmp_path, ".backup-"):
            os.kill(os.getpid(), signal.SIGKILL)

    assert run_until_killed(die_while_staging, step=-1)
    assert list_hidden_paths(tmp_path)
    create_backup(reset_root(), tmp_path / "backup.zip")
    assert list_hidden_paths(tmp_path) == []


def test_normal_start_does_not_import_the_recovery_code(harness):
    code = "import sys; from talaria.config.home import Home; Home.locate(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=harness.environ, text=True).split()
    assert "talaria.config.home" in modules and "talaria.config.staging" not in modules
