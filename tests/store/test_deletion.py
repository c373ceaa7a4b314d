import asyncio

import pytest

from support.memory import add_past_conversation
from talaria.memory.service import MemoryService
from talaria.store import deletion, nonblocking
from talaria.store.deletion import ConversationDeletion
from talaria.store.search import eraser

TURN_COUNT = 20


@pytest.fixture
def runtime_factory(harness, monkeypatch):
    """Commit after every step, and return a function that opens a runtime with a short and a long conversation."""
    monkeypatch.setattr(nonblocking, "_TRANSACTION_SECONDS", 0)
    monkeypatch.setattr(nonblocking, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(deletion, "_ROWS_PER_STEP", 7)
    monkeypatch.setattr(eraser, "_MAX_PASSAGES_PER_STEP", 7)

    def open_runtime():
        runtime = harness.open_runtime()
        add_past_conversation(runtime, "kept", "A giraffe")
        add_past_conversation(runtime, "long", *(f"A zygomorph giraffe {number}" for number in range(TURN_COUNT * 2)))
        return runtime

    return open_runtime


async def assert_terms_are_erased(harness, runtime):
    memory = MemoryService.of(runtime)
    assert [hit.session_id for hit in await memory.searcher.search_conversations("zygomorph giraffe")] == ["kept"]
    memory.index.check_integrity()
    assert runtime.db.fetch_value("SELECT v FROM search_terms_config WHERE k = 'secure-delete'") == 1
    await runtime.close()
    assert b"ygomorph" not in harness.home.database.read_bytes()


@pytest.mark.parametrize("cost_ratio", [0.01, 500], ids=["in place", "by merging"])
async def test_deletion_leaves_no_term_in_the_database_file(harness, runtime_factory, monkeypatch, cost_ratio):
    monkeypatch.setattr(eraser, "_MERGE_COST_RATIO", cost_ratio)
    runtime = runtime_factory()
    assert await ConversationDeletion(runtime.db, ["long"]).run() == []
    await assert_terms_are_erased(harness, runtime)


async def test_other_tasks_run_during_a_deletion_and_see_only_complete_turns(runtime_factory):
    runtime = runtime_factory()
    task = asyncio.create_task(ConversationDeletion(runtime.db, ["long"]).run())
    lengths = set()
    while not task.done():
        assert not runtime.db.connection.in_transaction
        assert not runtime.state_cache.peek_state("long").is_active
        lengths.add(runtime.log.get_last_seq("long"))
        await asyncio.sleep(0)
    assert len(lengths) > 3
    assert runtime.conversations.find("long") is None


async def test_next_deletion_finishes_an_interrupted_merge(harness, runtime_factory):
    runtime = runtime_factory()
    task = asyncio.create_task(ConversationDeletion(runtime.db, ["long"]).run())
    while runtime.conversations.find("long"):
        await asyncio.sleep(0)
    assert task.cancel()
    assert runtime.values.get(eraser._PENDING_MERGE_KEY, bool)
    await ConversationDeletion(runtime.db, [harness.conversation_id]).run()
    await assert_terms_are_erased(harness, runtime)


async def test_conversation_that_gets_a_turn_meanwhile_is_skipped(harness, runtime_factory):
    runtime = runtime_factory()
    pending_deletion = ConversationDeletion(runtime.db, [harness.conversation_id, "long"])
    await harness.run_turn()
    assert await pending_deletion.run() == [harness.conversation_id]
    assert set(runtime.conversations.list_ids()) == {"kept", harness.conversation_id}


async def test_values_of_descendants_are_deleted_too(harness):
    runtime = harness.open_runtime()
    for id, parent in (("top", None), ("middle", "top"), ("bottom", "middle"), ("other", None)):
        runtime.create_conversation("cli", id=id, parent=parent)
        runtime.values.set(f"shell:{id}", True)
    runtime.conversations.delete("top")
    assert list(runtime.values.get_by_prefix("shell:", bool)) == ["other"]


async def test_change_feed_lists_the_latest_conversations_first(harness):
    runtime = harness.open_runtime()
    for id in ("a", "b", "c", "d"):
        add_past_conversation(runtime, id, "Question", "Answer")
    runtime.conversations.update("b", title="Renamed")
    harness.conversation_id = "a"
    await harness.run_turn()
    await ConversationDeletion(runtime.db, ["d"]).run()
    assert runtime.activity.list_changed_conversations(0, 3) == ["", "a", "b"]
    assert runtime.activity.list_changed_conversations(0, 9) == ["", "a", "b", "c"]
