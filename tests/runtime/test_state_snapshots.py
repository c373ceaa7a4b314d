"""A state that is restored from a snapshot must equal the state that is replayed from the whole log."""

import msgspec
import pytest
from msgspec.structs import replace

from support.scripted import make_call
from talaria import tool
from talaria.config.relocation import PathRelocation
from talaria.core.state import ConversationState
from talaria.core.tools import Result
from talaria.runtime import state_snapshots
from talaria.runtime.state_snapshots import load_snapshot
from talaria.store.relocation import relocate_home


@tool(read_only=True)
def page(number: int):
    """Fetch a page."""
    return Result(f"Page {number}. " + "word " * 300, untrusted="https://example.test", pin="page")


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(state_snapshots, "SNAPSHOT_INTERVAL_EVENTS", 8)


async def run_summarized_turns(harness, turn_count=9):
    runtime = harness.open_runtime(tools=[page], config="context: {history_tokens: 2000}")
    for number in range(turn_count):
        harness.model.set_script([make_call("page", number=number), make_call("page")], "Текст. " * 200)
        assert (await harness.run_turn(f"Always answer in style {number}. " + "更多内容" * 100)).ok
    return runtime


def replay_log(runtime, conversation_id):
    state = ConversationState()
    for logged in runtime.log.read(conversation_id):
        state.apply_event(logged.event, logged.at)
    return state


def assert_equal_states(actual, expected):
    assert msgspec.structs.astuple(actual.turn) == msgspec.structs.astuple(expected.turn)
    actual_json, expected_json = (
        msgspec.json.encode(replace(state, snapshot_seq=0, turn=None), order="sorted") for state in (actual, expected)
    )
    assert actual_json == expected_json


async def test_restored_state_equals_the_replayed_state(harness):
    await run_summarized_turns(harness)
    runtime = harness.open_runtime(tools=[page])
    [conversation] = runtime.conversations.list_recent()
    assert load_snapshot(runtime.db, conversation.id).seq > 40
    state = runtime.state_cache.pop_state(conversation.id)
    assert state.untrusted and state.window.user_instructions
    assert_equal_states(state, replay_log(runtime, conversation.id))
    assert state.window.pinned_entries["page"] in state.window.entries  # entries are compared by identity


async def test_fork_uses_the_snapshot_only_if_it_has_all_its_events(harness):
    runtime = await run_summarized_turns(harness)
    for argument, has_snapshot in (("0", True), ("5", False)):
        fork_id = (await harness.run_slash_command(f"/fork {argument}")).switch_to
        assert bool(load_snapshot(runtime.db, fork_id).seq) == has_snapshot
        assert_equal_states(runtime.state_cache.pop_state(fork_id), replay_log(runtime, fork_id))


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE outputs SET text = json_set(text, '$.layout', 'another version') WHERE handle GLOB 'state:*'",
        "UPDATE outputs SET text = substr(text, 1, 500) WHERE handle GLOB 'state:*'",
        "DELETE FROM events WHERE seq > 20",
    ],
)
async def test_invalid_snapshot_is_ignored(harness, sql):
    runtime = await run_summarized_turns(harness)
    assert runtime.db.execute(sql)
    assert load_snapshot(runtime.db, harness.conversation_id).seq == 0


async def test_moving_the_home_drops_snapshots_with_their_old_paths(harness):
    runtime = await run_summarized_turns(harness)
    conversation_id = harness.conversation_id
    await runtime.close()
    relocate_home(harness.home.path, PathRelocation(["/srv/old/home"], harness.home.path))
    assert load_snapshot(harness.open_runtime().db, conversation_id).seq == 0
