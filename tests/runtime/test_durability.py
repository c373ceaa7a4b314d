import asyncio
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.scripted import make_call
from talaria import tool
from talaria.core.errors import FencedError, StoreError, TalariaError
from talaria.core.events import Input, Notice, ToolFinished, ToolStarted, TurnEnded
from talaria.core.tools import Effects
from talaria.runtime.feature import Feature
from talaria.runtime.log_writer import LogWriter
from talaria.store.database import Database
from talaria.store.event_log import EventLog

TEST_DIRECTORY = Path(__file__).parent


def test_side_effect_is_not_repeated_after_kill_at_any_commit_boundary(tmp_path):
    environ = os.environ | {"PYTHONPATH": str(TEST_DIRECTORY.parent)}
    subprocess.run([sys.executable, TEST_DIRECTORY / "crashing_turn.py", tmp_path], env=environ, check=True)
    homes = list(tmp_path.glob("boundary*"))
    unknown_outcome_count = 0
    assert len(homes) > 30
    for home in homes:
        db = Database(home / "state.db")
        events = [logged.event for logged in EventLog(db).read("job")]
        db.close()
        effects = Counter((home / "effects").read_text().splitlines())
        results = [event for event in events if isinstance(event, ToolFinished)]
        assert [type(event) for event in events if isinstance(event, Input | TurnEnded)] == [Input, TurnEnded]
        assert len(results) == len({result.call for result in results}) == 5
        for n, result in enumerate((result for result in results if result.name == "pay"), 1):
            if result.error:
                assert result.text.startswith("Outcome unknown") and effects[f"paid {n}"] <= 1
                unknown_outcome_count += 1
            else:
                assert effects[f"paid {n}"] == 1
        assert sorted(result.text for result in results if result.name == "look") == ["looked 1", "looked 2"]
        for result in results:
            assert not any(
                isinstance(event, ToolStarted) and event.call == result.call for event in events[events.index(result) :]
            )
    # Two for each payment: just after its start is stored, and just before its result is stored.
    assert unknown_outcome_count == 6


async def test_turn_fails_after_repeated_crashes(harness):
    started = asyncio.Event()

    @tool(read_only=True)
    async def crash():
        started.set()
        await asyncio.Event().wait()

    harness.open_runtime()
    conversation_id = harness.conversation_id
    for _ in range(6):
        runtime = harness.open_runtime(make_call("crash"), tools=[crash])
        runtime.submit(conversation_id, Input("Go"), "key")
        await started.wait()
        started.clear()
        await runtime.close()
    outcome = await harness.open_runtime(make_call("crash"), tools=[crash]).submit_and_wait(
        conversation_id, Input("Go"), "key"
    )
    assert (outcome.status, outcome.reason) == ("failed", "Gave up after 6 restarts in mid-turn.")


async def test_second_runtime_stops_turn_without_claiming_it(harness):
    started = asyncio.Event()

    @tool
    async def hang():
        started.set()
        await asyncio.Event().wait()

    first = harness.open_runtime(make_call("hang"), tools=[hang])
    conversation_id = harness.conversation_id
    turn = asyncio.create_task(first.submit_and_wait(harness.conversation_id, Input("Go")))
    await started.wait()
    second = harness.open_runtime("From the second.")
    second.stop_turn(conversation_id)
    assert (await turn).status == "interrupted"
    assert harness.model.requests == []


async def test_stale_writer_cannot_append(harness):
    runtime = harness.open_runtime()
    conversation = runtime.conversations.get(harness.conversation_id)
    stale_writer = LogWriter(runtime, conversation)
    new_writer = LogWriter(runtime, conversation)
    with pytest.raises(FencedError):
        stale_writer.append(Notice("info", "old"))
    new_writer.append(Notice("info", "new"))
    assert [notice.text for notice in harness.get_events(Notice)] == ["new"]


async def test_full_disk_raises_and_turn_resumes_later(harness):
    @tool
    async def fill():
        harness.runtime.db.execute(f"PRAGMA max_page_count={harness.runtime.db.fetch_value('PRAGMA page_count')}")
        return "ok"

    runtime = harness.open_runtime(make_call("fill"), "x" * 200_000, tools=[fill])
    with pytest.raises(TalariaError, match="is full"):
        await runtime.submit_and_wait(harness.conversation_id, Input("Go"), "key")
    runtime.db.execute("PRAGMA max_page_count=1000000")
    assert len((await runtime.submit_and_wait(harness.conversation_id, Input("Go"), "key")).text) == 200_000
    assert len(harness.get_events(ToolFinished)) == 1


WRITER_SCRIPT = """
import sys, pathlib
from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
db = Database(pathlib.Path(sys.argv[1]))
for _ in range(50):
    with db.transaction():
        KeyValueStore(db).set("count", (KeyValueStore(db).get("count", int) or 0) + 1)
"""


def test_concurrent_processes_create_store_and_lose_no_write(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, tmp_path / "state.db"]) for _ in range(8)]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert Database(tmp_path / "state.db").fetch_value("SELECT value FROM named_values") == "400"


def test_reopening_store_keeps_locks_of_this_process(tmp_path):
    db = Database(tmp_path / "state.db")
    probe_script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with db.transaction():
        Database(tmp_path / "state.db").close()
        completed = subprocess.run([sys.executable, "-c", probe_script, db.path], capture_output=True, text=True)
    assert "database is locked" in completed.stderr
    assert db.path.stat().st_mode & 0o077 == 0


def test_sqlite_version_has_wal_reset_fix(tmp_path):
    version = Database(tmp_path / "state.db").fetch_value("SELECT sqlite_version()")
    assert tuple(map(int, version.split("."))) >= (3, 51, 3)


def test_database_of_another_program_is_rejected(tmp_path):
    with sqlite3.connect(tmp_path / "state.db") as connection:
        connection.execute("CREATE TABLE sessions (id)")
    connection.close()
    with pytest.raises(StoreError, match="not written by Talaria"):
        Database(tmp_path / "state.db")


async def test_call_that_was_interrupted_before_its_tool_began_runs_after_the_restart(harness):
    payments = []
    is_preparing = asyncio.Event()

    @tool(effects=Effects())
    def pay() -> str:
        """Pay."""
        payments.append(1)
        return "Paid."

    class SlowCheckpointFeature(Feature):
        async def before_call(self, ctx, effects):
            is_preparing.set()
            await asyncio.Future()

    runtime = harness.open_runtime(make_call("pay"), tools=[pay])
    runtime.features.append(SlowCheckpointFeature(runtime))
    conversation_id = harness.conversation_id
    runtime.submit(conversation_id, Input("Pay."), "key")
    await is_preparing.wait()
    await runtime.close()
    outcome = await harness.open_runtime("Done.", tools=[pay]).submit_and_wait(conversation_id, Input("Pay."), "key")
    assert outcome.ok
    assert (payments, harness.model.results) == ([1], ["Paid."])
