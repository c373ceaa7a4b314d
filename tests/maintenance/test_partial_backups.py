"""Backups and exports of homes that are read-only, or that hold files which cannot be copied normally."""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support.restrictions import run_on_read_only_mount, run_unprivileged, run_with_read_only_modes
from talaria.config.home import Home
from talaria.core.errors import TalariaError
from talaria.maintenance import backup
from talaria.maintenance.restore import restore_backup
from talaria.store.database import Database
from talaria.tenants.archive import export_tenant
from talaria.tenants.service import TenantService
from talaria.util import source_files

STORE_WRITER = """
import os, pathlib, sys
from talaria.core.events import Input, Logged
from talaria.store.conversations import Conversation, ConversationStore
from talaria.store.database import Database
from talaria.store.event_log import EventLog
db = Database(pathlib.Path(sys.argv[1]))
ConversationStore(db).add(Conversation("trip", "cli", "Trip", "/", 1, 1))
EventLog(db).append("trip", 0, Logged(1, 1, Input("Committed last.")), "idle")
if sys.argv[2] == "closed":
    db.close()
os._exit(0)
"""
LOCK_HOLDER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript(f'''
    PRAGMA locking_mode=exclusive; PRAGMA journal_mode={sys.argv[2]}; PRAGMA cache_size=1;
    CREATE TABLE t AS SELECT 'committed' AS state;
    BEGIN EXCLUSIVE; UPDATE t SET state = 'uncommitted'; INSERT INTO t VALUES (zeroblob(1000000));
''')
print(flush=True)
sys.stdin.read()
"""
EXPORT_COMMANDS = {
    "backup": ["backup", "-o"],
    "profile": ["profile", "export", "default", "-o"],
    "tenant": ["tenant", "export", "ann", "-o"],
}


def create_exported_home(harness, kind):
    if kind != "tenant":
        harness.home.create_directories()
        return harness.home
    result = harness.run_cli("tenant", "create", "ann")
    assert result.returncode == 0, result.stderr
    home = Home(harness.home.path / "tenants/ann")
    home.create_directories()
    return home


def unpack_archive(kind, archive, directory):
    if kind == "backup":
        restore_backup(archive, directory)
        return directory
    with tarfile.open(archive) as file:
        file.extractall(directory, filter="data")
    return next(directory.iterdir())


@contextmanager
def hold_database_lock(path, journal_mode):
    argv = [sys.executable, "-c", LOCK_HOLDER, path, journal_mode]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


def query_database(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize("kind", EXPORT_COMMANDS)
def test_unusual_files_are_named_and_everything_else_is_saved(harness, tmp_path, kind):
    workspace = create_exported_home(harness, kind).workspace
    undecodable_name = os.fsdecode(b"\xff?#%.db")
    query_database(workspace / undecodable_name, "CREATE TABLE t AS SELECT 7")
    (workspace / "corrupt.db").write_bytes(b"SQLite format 3\0" + b"\xa5" * 5000)
    (workspace / "corrupt.db-wal").write_bytes(b"")
    (workspace / "z-last.txt").write_text("saved")
    (workspace / os.fsdecode(b"unreadable-\xfe")).touch(0)
    (workspace / "closed-directory").mkdir(0)
    os.mkfifo(workspace / "fifo")
    with hold_database_lock(workspace / "wal.db", "wal"), hold_database_lock(workspace / "rollback.db", "delete"):
        result = run_unprivileged(harness, *EXPORT_COMMANDS[kind], tmp_path / "archive.bin")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    for name in ("wal.db", "rollback.db", "corrupt.db", "unreadable-\\xfe", "closed-directory", "fifo"):
        assert f"workspace/{name}" in result.stderr
    saved = unpack_archive(kind, tmp_path / "archive.bin", tmp_path / "unpacked") / "workspace"
    assert (saved / "z-last.txt").read_text() == "saved"
    assert (saved / "corrupt.db").read_bytes() == (workspace / "corrupt.db").read_bytes()
    assert query_database(saved / undecodable_name, "SELECT * FROM t") == [(7,)]
    for name in ("wal.db", "rollback.db"):
        assert query_database(saved / name, "SELECT * FROM t") == [("committed",)]


def test_locked_database_alone_is_not_a_failure(harness, tmp_path):
    harness.home.create_directories()
    with hold_database_lock(harness.home.workspace / "app.db", "wal"):
        result = harness.run_cli("backup", "-o", tmp_path / "backup.zip")
    assert result.returncode == 0 and "app.db: copied as a raw file" in result.stderr


def test_raw_copy_of_a_changing_database_is_an_error(harness, tmp_path, monkeypatch):
    harness.home.create_directories()
    path = harness.home.workspace / "busy.db"
    path.write_bytes(b"SQLite format 3\0" + b"\xa5" * 5000)

    def copy_and_append(source, target):
        source_files.copy_content(source, target)
        path.write_bytes(path.read_bytes() + b"x")

    monkeypatch.setattr("talaria.store.snapshot.copy_content", copy_and_append)
    manifest = backup.create_backup(harness.home.root, tmp_path / "backup.zip")
    assert len(manifest.skipped) == 1 and "may be inconsistent" in manifest.skipped[0]


def test_file_deleted_during_the_backup_is_named(harness, tmp_path, monkeypatch):
    harness.home.create_directories()
    for name in "abc":
        (harness.home.workspace / name).write_text(name)

    def copy_and_delete(source, target):
        source_files.copy_content(source, target)
        (harness.home.workspace / "b").unlink(missing_ok=True)

    monkeypatch.setattr(backup, "copy_content", copy_and_delete)
    manifest = backup.create_backup(harness.home.root, tmp_path / "backup.zip")
    assert manifest.warnings == [f"{harness.home.workspace / 'b'}: skipped, it was deleted during the copy"]
    assert [entry.path for entry in manifest.entries if entry.member] == ["workspace/a", "workspace/c"]


def test_damaged_store_does_not_block_other_profiles_or_replace_a_complete_backup(harness, tmp_path):
    Database(harness.home.database).close()
    (harness.home.path / "profiles/work").mkdir(parents=True)
    (harness.home.path / "profiles/work/state.db").write_bytes(b"\xa5" * 8192)
    (tmp_path / "backup.zip").write_text("complete")
    result = harness.run_cli("backup", "-o", tmp_path / "backup.zip")
    assert result.returncode == 1 and "work/state.db: it is damaged" in result.stderr
    assert (tmp_path / "backup.zip").read_text() == "complete"
    incomplete_backup = tmp_path / "backup-incomplete.zip"
    assert harness.run_cli("restore", incomplete_backup, "--check").returncode == 1
    result = harness.run_cli("restore", incomplete_backup, env={"TALARIA_HOME": str(tmp_path / "new")})
    assert result.returncode == 0 and "work/state.db: it is damaged" in result.stderr
    assert (tmp_path / "new/profiles/work/state.db").read_bytes() == b"\xa5" * 8192
    assert zipfile.Path(incomplete_backup, "home/state.db").exists()


def test_export_for_a_move_aborts_on_an_unreadable_file(harness, tmp_path, monkeypatch):
    (create_exported_home(harness, "tenant").workspace / "data.txt").write_text("only copy")

    def fail_to_read(source, target):
        raise source_files.SourceReadError(OSError(5, "Input/output error"))

    monkeypatch.setattr("talaria.config.archives.copy_content", fail_to_read)
    with TenantService(harness.home) as directory, pytest.raises(TalariaError, match=r"data\.txt.*Input/output error"):
        export_tenant(directory, "ann", tmp_path / "ann.tar.gz")
    assert not (tmp_path / "ann.tar.gz").exists()


@pytest.mark.parametrize("run_read_only", [run_on_read_only_mount, run_with_read_only_modes])
@pytest.mark.parametrize("store_state", ["closed", "wal and shm", "wal only"])
@pytest.mark.parametrize("kind", [*EXPORT_COMMANDS, "sessions"])
def test_read_only_home_is_exported_with_the_commits_in_its_wal(harness, tmp_path, kind, store_state, run_read_only):
    database = create_exported_home(harness, kind).database
    subprocess.run([sys.executable, "-c", STORE_WRITER, database, store_state], check=True)
    assert (b"Committed last." in database.read_bytes()) == (store_state == "closed")
    if store_state == "wal only":
        Path(f"{database}-shm").unlink()
    output = tmp_path / "output.bin"
    result = run_read_only(harness, *EXPORT_COMMANDS.get(kind, ["sessions", "export"]), output)
    assert result.returncode == 0, result.stderr
    if kind == "sessions":
        assert json.loads(output.read_text())["messages"][0]["content"] == "Committed last."
    else:
        saved = unpack_archive(kind, output, tmp_path / "unpacked") / "state.db"
        assert "Committed last." in query_database(saved, "SELECT body FROM events")[0][0]


def test_backup_of_a_read_only_home_asks_for_an_output_path(harness):
    harness.home.create_directories()
    result = run_with_read_only_modes(harness, "backup")
    assert result.returncode == 2 and "with -o" in result.stderr
