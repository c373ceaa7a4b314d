"""The `disk` check of the doctor, `talaria trim`, and the sandbox's view of backups outside the data directory."""

import os
import shutil
import subprocess
import time

import pytest

from support.scripted import make_call
from talaria.core.errors import UsageError
from talaria.core.events import ToolFinished
from talaria.maintenance import trim
from talaria.maintenance.backup import create_backup
from talaria.maintenance.doctor import disk
from talaria.maintenance.doctor import home as home_checks
from talaria.store import disk_space

MIB = 2**20
SERIES = "WITH RECURSIVE series(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM series WHERE n < ?2)"


def write_file(path, size_mib):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(size_mib * MIB))
    return path


def insert_results(harness, row_count, size_bytes):
    sql = f"{SERIES} INSERT INTO outputs SELECT ?1, n, hex(zeroblob(?3 / 2)) FROM series"
    harness.runtime.db.execute(sql, (harness.conversation_id, row_count, size_bytes))


async def collect_diagnostics(harness):
    return [diagnostic async for diagnostic in disk.check_disk(harness.runtime)]


async def test_largest_consumers_are_listed_in_order_with_a_fix(harness):
    harness.open_runtime()
    root = harness.home.path
    insert_results(harness, 60, 100_000)
    old_file = write_file(harness.home.workspace / "inbox" / "old.bin", 4)
    os.utime(old_file, (0, 0))
    new_file = write_file(harness.home.workspace / "uploads" / "new.bin", 1)
    write_file(root / "backups" / "a.zip", 7)
    write_file(root / "profiles" / "work" / "state.db", 3)
    (harness.home.workspace / "link").symlink_to(root / "backups")
    fixes = {diagnostic.text: diagnostic.fix for diagnostic in await collect_diagnostics(harness)}
    expected = [
        "backups: 7.0 MiB",
        "long tool results in the database: 5.7 MiB",
        "attachments and uploads: 5.0 MiB",
        "the profile work: 3.0 MiB",
    ]
    assert [text for text in fixes if text in expected] == expected
    assert all(fixes[text] for text in expected) and not any(text.startswith("the workspace") for text in fixes)
    subprocess.run(["sh", "-c", fixes[expected[2]].partition("run: ")[2]], check=True)
    assert (old_file.exists(), new_file.exists()) == (False, True)


async def test_write_ahead_log_is_not_offered_for_deletion(harness):
    harness.open_runtime()
    insert_results(harness, 20, 100_000)
    assert (harness.home.path / "state.db-wal").stat().st_size > MIB
    assert not any(diagnostic.text.startswith("other files") for diagnostic in await collect_diagnostics(harness))


async def test_scan_is_bounded_and_low_space_is_a_warning(harness, monkeypatch):
    harness.open_runtime()
    monkeypatch.setattr(disk, "MAX_SCANNED_ENTRIES", 30)
    monkeypatch.setattr(disk, "LOW_DISK_BYTES", 2**60)
    for index in range(31):
        (harness.home.workspace / str(index)).touch()
    free_space, *consumers = await collect_diagnostics(harness)
    assert free_space.level == "warn"
    assert any(consumer.text.startswith("the workspace: at least") for consumer in consumers)


async def test_large_database_is_verified_only_on_request(harness, monkeypatch):
    runtime = harness.open_runtime()
    monkeypatch.setattr(home_checks, "MAX_VERIFIED_BYTES", 0)
    levels = [result.level for full in (False, True) async for result in home_checks.check_store(runtime, full=full)]
    assert levels == ["skip", "ok"]


async def test_estimates_from_a_sample_are_near_the_exact_sizes(harness, monkeypatch):
    db = harness.open_runtime().db
    insert_results(harness, 5_000, 600)
    values = "n, ?1, n, '', '', '', '', hex(zeroblob(100)), '', '', '', ''"
    db.execute(f"{SERIES} INSERT INTO audit SELECT NULL, {values} FROM series", ("c", 45_000))
    db.execute(
        f"{SERIES} INSERT INTO events SELECT NULL, ?1, n, 0, '', hex(zeroblob(200)) FROM series",
        (harness.conversation_id, 15_000),
    )
    monkeypatch.setattr(disk_space, "MAX_SCANNED_PAGES", 100)
    sizes = disk_space.estimate_content_sizes(db)
    sql = "SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name = ?"
    for kind, table in (("audit", "audit"), ("results", "outputs"), ("conversations", "events")):
        assert sizes[kind] == pytest.approx(db.fetch_value(sql, (table,)), rel=0.25), kind
    db.execute("DELETE FROM events")


async def test_trim_frees_space_only_in_a_closed_home(harness, monkeypatch):
    runtime = harness.open_runtime("Hello.")
    await harness.run_turn("Remember the red boat.")
    retained_id = harness.conversation_id
    harness.create_conversation()
    insert_results(harness, 40, 100_000)
    runtime.conversations.delete(harness.conversation_id)
    cached_file = write_file(harness.home.cache / "whisper" / "model.bin", 1)
    checkpoint = write_file(harness.home.cache / "training" / "run" / "checkpoint", 1)
    for operation in (trim.compact_database, trim.clear_cache):
        with pytest.raises(UsageError, match="Another process"):
            operation(harness.home)
    await runtime.close()
    usage = shutil.disk_usage(harness.home.path)
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="free disk space"):
        patch.setattr(shutil, "disk_usage", lambda _path: usage._replace(free=0))
        trim.compact_database(harness.home)
    assert trim.compact_database(harness.home) > 3 * MIB and harness.home.database.stat().st_size < MIB
    trim.clear_cache(harness.home)
    assert (cached_file.exists(), checkpoint.exists()) == (False, True)
    assert harness.open_runtime().log.find_latest(retained_id, "reply").event.text == "Hello."


async def test_usage_is_pruned_only_for_deleted_conversations(harness):
    runtime = harness.open_runtime("One.", "Two.")
    deleted_outcome = await harness.run_turn()
    harness.create_conversation()
    retained_outcome = await harness.run_turn()
    runtime.conversations.delete(deleted_outcome.session_id)
    meter = runtime.models.meter
    assert trim.prune_usage(harness.home, time.time() - 3_600) == 0
    assert trim.prune_usage(harness.home, time.time() + 1) == 1
    call_counts = [meter.ledger.get_totals("turn", item.account).calls for item in (deleted_outcome, retained_outcome)]
    assert (call_counts, meter.ledger.get_totals("day", meter.get_day()).calls) == ([0, 1], 2)


async def test_backup_outside_the_data_directory_is_hidden_from_a_running_agent(harness, tmp_path):
    directory = tmp_path / "archives"
    directory.mkdir()
    (directory / "notes.txt").write_text("plum")
    backup = directory / "backup.zip"
    harness.open_runtime(
        make_call("terminal", command=f"cat {directory}/notes.txt"),
        "Done.",
        make_call("terminal", command=f"cd {directory}; for name in notes.txt backup.zip; do head -c 4 $name; done"),
        make_call("read_file", path=str(backup)),
        "Done.",
    )
    await harness.run_turn()
    create_backup(harness.home.path, backup)
    await harness.run_turn()
    _, command_result, read_result = harness.get_events(ToolFinished)
    assert "plum" in command_result.text and "PK" not in command_result.text
    assert read_result.error == "policy"
