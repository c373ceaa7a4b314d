"""`/fork` and `talaria sessions fork`."""

import asyncio
import json

import pytest

from support.scripted import make_call
from talaria import tool
from talaria.core.errors import NotFoundError, UsageError
from talaria.core.events import Input, ToolFinished
from talaria.core.tools import Result
from talaria.memory.service import MemoryService


@tool(read_only=True)
def page():
    """Fetch a page."""
    return Result("start " + "x" * 500 + " MIDDLE " + "x" * 500, limit=200, untrusted="https://example.test")


def list_inputs(harness, conversation):
    return [logged.event.text for logged in harness.runtime.log.read(conversation) if isinstance(logged.event, Input)]


async def test_fork_continues_apart_with_stored_results_and_taint(harness):
    runtime = harness.open_runtime(make_call("page"), "One.", "Two.", "Three.", tools=[page])
    original = harness.conversation_id
    for text in ("first", "second"):
        await harness.run_turn(text)
    fork = harness.conversation_id = (await harness.run_slash_command("/fork 1")).switch_to
    await harness.run_turn("third")
    assert (list_inputs(harness, original), list_inputs(harness, fork)) == (["first", "second"], ["first", "third"])
    assert runtime.models.meter.ledger.get_totals("conversation", fork).calls == 1
    runtime.conversations.delete(original)
    assert "MIDDLE" in runtime.log.get_full_output(fork, harness.get_events(ToolFinished)[0])
    assert runtime.get_scope(fork).state.untrusted == "https://example.test"


@pytest.fixture
def commit_each_turn(monkeypatch):
    monkeypatch.setattr("talaria.store.forks._MIN_EVENTS_PER_STEP", 1)
    monkeypatch.setattr("talaria.store.nonblocking._TRANSACTION_SECONDS", 0)
    monkeypatch.setattr("talaria.store.nonblocking._PAUSE_SECONDS", 0)


@pytest.mark.usefixtures("commit_each_turn")
async def test_fork_in_several_transactions_equals_its_source(harness):
    runtime = harness.open_runtime("One.", make_call("page"), "Two.", "Three.", tools=[page])
    for text in ("first", "second", "third"):
        await harness.run_turn(text)
    fork = (await harness.run_slash_command("/fork")).switch_to
    assert list(runtime.log.read(fork)) == list(runtime.log.read(harness.conversation_id))
    assert "MIDDLE" in runtime.log.get_full_output(fork, harness.get_events(ToolFinished)[0])


@pytest.mark.usefixtures("commit_each_turn")
async def test_fork_whose_source_is_deleted_meanwhile_leaves_no_copy(harness):
    runtime = harness.open_runtime()
    for text in ("first", "second", "third"):
        await harness.run_turn(text)
    task = asyncio.create_task(harness.run_slash_command("/fork"))
    await asyncio.sleep(0)
    assert len(runtime.conversations.list_ids()) == 2
    runtime.conversations.delete(harness.conversation_id)
    with pytest.raises(NotFoundError):
        await task
    assert runtime.conversations.list_ids() == []


async def test_forgotten_messages_stay_hidden_in_the_fork(harness):
    index = MemoryService.of(harness.open_runtime("OK", "OK")).index
    await harness.run_turn("My PIN is kept in the blue drawer")
    index.hide_messages(1, [], [(harness.conversation_id, 1)])
    harness.conversation_id = (await harness.run_slash_command("/fork")).switch_to
    await harness.run_turn("Unrelated drawer")
    hits = await MemoryService.of(harness.runtime).searcher.search_conversations("blue drawer")
    assert [hit.text for hit in hits] == ["Unrelated drawer"]


@pytest.mark.parametrize(
    ("argument", "error"), [("1", "no finished turn"), ("999999", "no finished turn"), ("x", "Use /fork")]
)
async def test_invalid_fork_creates_nothing(harness, argument, error):
    runtime = harness.open_runtime("OK")
    await harness.run_turn()
    with pytest.raises(UsageError, match=error):
        await harness.run_slash_command(f"/fork {argument}")
    assert runtime.conversations.list_ids() == [harness.conversation_id]


async def test_cli_forks_by_a_part_of_the_id(harness):
    harness.open_runtime("OK")
    await harness.run_turn("first")
    completed = harness.run_cli("sessions", "fork", harness.conversation_id[-8:], "--json")
    assert list_inputs(harness, json.loads(completed.stdout)["id"]) == ["first"]
