import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from support.scripted import make_call
from talaria.config.home import Home
from talaria.core.errors import CorruptDatabaseError, StoreError, TalariaError, UsageError
from talaria.core.events import Input, Reply
from talaria.maintenance import profiles
from talaria.maintenance.backup import MANIFEST_FILE, create_backup
from talaria.maintenance.restore import restore_backup, restore_store
from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
from talaria.store.migrations import FORMAT, MIGRATIONS

WRITER_SCRIPT = """
import itertools, pathlib, sys
from talaria.store.database import Database, StoreError
from talaria.store.key_value import KeyValueStore
db = Database(pathlib.Path(sys.argv[1]))
try:
    for n in itertools.count(1):
        with db.transaction():
            KeyValueStore(db).set("a", n)
            KeyValueStore(db).set(f"pad{n % int(sys.argv[2])}", "x" * 5000)
            KeyValueStore(db).set("b", n)
        if n == 1:
            print("writing", flush=True)
except StoreError as error:
    print(n - 1, error)
"""


def read_values(path, *names, **options):
    with closing(Database(path, **options)) as db:
        return [KeyValueStore(db).get(name, object) for name in names]


def test_backup_is_consistent_while_another_process_writes(harness, tmp_path):
    argv = [sys.executable, "-c", WRITER_SCRIPT, harness.home.database, "200"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for n in range(3):
                create_backup(harness.home.root, tmp_path / "b.zip")
                restore_backup(tmp_path / "b.zip", tmp_path / f"copy{n}")
                a, b = read_values(tmp_path / f"copy{n}" / "state.db", "a", "b")
                assert a == b > 0
            with pytest.raises(UsageError, match="in use"):
                restore_backup(tmp_path / "b.zip", harness.home.root, replace=True)
            assert writer.poll() is None
        finally:
            writer.kill()


async def test_restore_recreates_every_profile_and_file_type_and_preserves_replaced_files(harness, tmp_path):
    harness.open_runtime("Answered.")
    harness.create_conversation(workspace=harness.home.workspace)
    await harness.run_turn()
    work = profiles.create_profile(harness.home, "work")
    workspace = harness.home.workspace
    work.env.write_text("KEY=made-up\n")
    (tmp_path / "dotfile").write_text("Be kind.")
    (harness.home.path / "SOUL.md").symlink_to(tmp_path / "dotfile")
    (workspace / "empty").mkdir()
    (workspace / "link").symlink_to("run.sh")
    os.mkfifo(workspace / "pipe")
    names = ["run.sh", "отчёт 报告.txt", os.fsdecode(b"\xff.txt"), os.fsdecode(b"\xfe.txt"), "logs", "notes-wal"]
    for number, name in enumerate(names):
        (workspace / name).write_text(str(number))
    (workspace / "run.sh").chmod(0o755)
    (work.cache / "big").mkdir(parents=True)
    with closing(sqlite3.connect(workspace / "own.sqlite")) as connection:
        connection.executescript("PRAGMA journal_mode=wal; CREATE TABLE t AS SELECT 7 AS n")
        result = harness.run_cli("backup", "-o", tmp_path / "b.zip")
    assert (result.returncode, (tmp_path / "b.zip").stat().st_mode & 0o777) == (0, 0o600), result.stderr
    assert "in use" in harness.run_cli("restore", tmp_path / "b.zip", "--force").stderr
    await harness.close()

    new_home = Home(tmp_path / "elsewhere")
    assert harness.run_cli("restore", tmp_path / "b.zip", env={"TALARIA_HOME": str(new_home.path)}).returncode == 0
    assert [(new_home.workspace / name).read_text() for name in names] == list("012345")
    assert (new_home.workspace / "empty").is_dir() and os.access(new_home.workspace / "link", os.X_OK)
    assert new_home.get_profile_home("work").env.read_text() == "KEY=made-up\n"
    assert (new_home.path / "SOUL.md").read_text() == "Be kind."
    assert not new_home.get_profile_home("work").cache.exists() and not (new_home.path / "SOUL.md").is_symlink()
    assert Database(new_home.database).fetch_all(
        "SELECT workspace FROM conversations WHERE id = ?", (harness.conversation_id,)
    ) == [(str(new_home.workspace),)]
    with closing(sqlite3.connect(new_home.workspace / "own.sqlite")) as connection:
        assert connection.execute("SELECT n FROM t").fetchall() == [(7,)]

    (workspace / "later").touch()
    assert harness.run_cli("restore", tmp_path / "b.zip").returncode == 2
    assert harness.run_cli("restore", tmp_path / "b.zip", "--force").returncode == 0
    assert not (workspace / "later").exists() and any(
        harness.home.path.glob("backups/before-restore-*/workspace/later")
    )


@pytest.mark.parametrize("fault", ["cut", "flipped", "other", "outside", "through a link", "newer"])
def test_invalid_backup_changes_nothing(harness, tmp_path, fault):
    with closing(Database(harness.home.database)) as db:
        db.execute(f"PRAGMA user_version={FORMAT + (fault == 'newer')}")
    file = tmp_path / "b.zip"
    create_backup(harness.home.root, file)
    data = file.read_bytes()
    if fault in ("cut", "flipped"):
        file.write_bytes(data[:-40] if fault == "cut" else data[:300] + bytes([data[300] ^ 255]) + data[301:])
    elif fault != "newer":
        with zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(MANIFEST_FILE))
        paths = [("../planted", "x")] if fault == "outside" else [("door", str(tmp_path)), ("door/planted", "x")]
        manifest["entries"] = [{"path": path, "mode": 0, "modified": 0, "link": link} for path, link in paths]
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("other" if fault == "other" else MANIFEST_FILE, json.dumps(manifest))
    root = tmp_path / "root"
    root.mkdir()
    (root / "SOUL.md").write_text("Mine.")
    with pytest.raises(TalariaError, match="Upgrade Talaria" if fault == "newer" else "damaged, or is not a"):
        restore_backup(file, root, replace=True)
    assert sorted(path.name for path in root.rglob("*")) == ["SOUL.md", "backups"]
    assert not os.path.lexists(tmp_path / "planted")


def limit_file_size(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_file_size_limit_preserves_committed_writes_and_the_previous_backup(harness, tmp_path):
    argv = [sys.executable, "-c", WRITER_SCRIPT, harness.home.database, "1000000"]
    output = subprocess.run(
        argv, capture_output=True, text=True, preexec_fn=limit_file_size(2**20)
    ).stdout.splitlines()[-1]
    assert "What was saved is intact" in output
    assert read_values(harness.home.database, "a", "b") == [int(output.split()[0])] * 2
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (output_directory / "b.zip").write_text("yesterday's")
    argv = [sys.executable, "-m", "talaria", "backup", "-o", output_directory / "b.zip"]
    result = subprocess.run(
        argv, env=harness.environ, capture_output=True, text=True, preexec_fn=limit_file_size(2**16)
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert [path.read_text() for path in output_directory.iterdir()] == ["yesterday's"]


async def corrupt_database(harness, name):
    """Run twelve turns, overwrite one page of the table or index `name`, and return the events."""
    harness.open_runtime(*[make_call("read_file", path="none"), "invoice " * 200] * 12)
    for number in range(12):
        await harness.run_turn(f"Question {number}")
    pages = harness.runtime.db.fetch_all("SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf'", (name,))
    events = harness.get_events()
    await harness.close()
    with harness.home.database.open("r+b") as file:
        file.seek((pages[len(pages) // 2][0] - 1) * 4096)
        file.write(b"\xa5" * 4096)
    return events


async def test_corrupt_table_blocks_writes_and_salvage_recovers_the_other_rows(harness, tmp_path):
    before = await corrupt_database(harness, "events")
    id = harness.conversation_id
    assert "state.db: it is damaged" in harness.run_cli("backup", "-o", tmp_path / "b.zip").stderr
    assert not (tmp_path / "b.zip").exists()
    with closing(Database(harness.home.database)) as first_db, closing(Database(harness.home.database)) as second_db:
        with pytest.raises(CorruptDatabaseError, match=r"A copy is in .*restore --salvage"):
            first_db.fetch_all("SELECT body FROM events")
        with pytest.raises(CorruptDatabaseError, match="nothing more is written"), second_db.transaction():
            pass
        with pytest.raises(CorruptDatabaseError, match="nothing more is written"):
            KeyValueStore(first_db).set("a", 1)
    assert (
        id in harness.run_cli("sessions", "list").stdout
        and len(list(harness.home.path.glob("backups/*damaged*.db"))) == 1
    )
    output = harness.run_cli("restore", "--salvage").stdout
    assert "with losses" in output and f"conversation {id}" in output
    runtime = harness.open_runtime("Still here.")
    harness.conversation_id = id
    after = harness.get_events()
    assert len(after) == len(before) and 0 < sum(old != new for old, new in zip(before, after, strict=True)) < 15
    assert (await runtime.submit_and_wait(id, Input("Go on."))).text == "Still here."


async def test_salvage_of_a_corrupt_index_loses_no_row(harness):
    before = await corrupt_database(harness, "sqlite_autoindex_events_1")
    id = harness.conversation_id
    assert "from every row" in harness.run_cli("restore", "--salvage").stdout
    harness.open_runtime()
    harness.conversation_id = id
    assert harness.get_events() == before and len(harness.get_events(Reply)) == 24
    assert id in harness.run_cli("sessions", "search", "invoice", "--json").stdout


def test_write_ahead_log_is_truncated_after_a_large_write(tmp_path):
    db = Database(tmp_path / "state.db")
    for size in (20 * 2**20, 1, 1):
        KeyValueStore(db).set(str(size), "x" * size)
    assert (tmp_path / "state.db-wal").stat().st_size <= 8 * 2**20


TEST_MIGRATIONS = (
    *MIGRATIONS,
    "CREATE TABLE pins AS SELECT value AS n FROM named_values",
    lambda db: KeyValueStore(db).set("a", db.fetch_value("SELECT n + 1 FROM pins")),
)


def test_migrations_run_in_order_block_older_code_and_can_be_rolled_back(harness):
    path = harness.home.database
    with closing(Database(path)) as daemon:
        KeyValueStore(daemon).set("a", 1)
        assert (
            read_values(path, "a", migrations=TEST_MIGRATIONS)
            == read_values(path, "a", migrations=TEST_MIGRATIONS)
            == [2]
        )
        with pytest.raises(StoreError, match="restart"), daemon.transaction():
            pass
    result = harness.run_cli("sessions", "list")
    assert result.returncode == 1 and f"has format {FORMAT + 2}; this Talaria reads up to {FORMAT}" in result.stderr
    (copy,) = harness.home.path.glob(f"backups/state-format{FORMAT}-*.db")
    assert restore_store(copy, harness.home) and read_values(path, "a") == [1]


@pytest.mark.parametrize("last", ["DROP TABLE nothing", "INSERT INTO outputs VALUES ('gone', 'r1', '')", None])
def test_failed_or_killed_migration_leaves_the_old_format_intact(tmp_path, last):
    with closing(Database(path := tmp_path / "state.db")) as db:
        KeyValueStore(db).set("a", 1)
    if last:
        with pytest.raises(StoreError, match="is unchanged"):
            Database(path, (*TEST_MIGRATIONS, last))
    else:
        code = "import os, pathlib, sys; from talaria.store.database import Database, MIGRATIONS\n"
        code += "Database(pathlib.Path(sys.argv[1]), (*MIGRATIONS, 'DELETE FROM named_values', lambda _: os._exit(9)))"
        assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    assert read_values(path, "a") == [1]


FULL_DISK_SCRIPT = """
mount -t tmpfs -o size=2m none "$TALARIA_HOME" || exit 77
talaria() { "$0" -m talaria "$@" 2>&1; }
talaria memory add Confirmed
cat /dev/zero > "$TALARIA_HOME/filler"
talaria memory add Refused
talaria backup -o "$1"
"""


def test_full_disk_is_reported_and_can_be_backed_up(harness, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs unshare, to mount a small disk")
    argv = ["unshare", "-rm", "sh", "-c", FULL_DISK_SCRIPT, sys.executable, tmp_path / "b.zip"]
    result = subprocess.run(argv, env=harness.environ, capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip("cannot mount a tmpfs here")
    assert "is full" in result.stdout and "Wrote and verified" in result.stdout
    restore_backup(tmp_path / "b.zip", tmp_path / "new")
    assert Database(tmp_path / "new" / "state.db").fetch_all("SELECT text FROM facts") == [("Confirmed",)]


def test_backup_to_a_missing_directory_fails_without_creating_a_file(harness, tmp_path):
    result = harness.run_cli("backup", "-o", f"{tmp_path}/копии/")
    assert result.returncode == 2 and "no directory" in result.stderr and not (tmp_path / "копии").exists()
