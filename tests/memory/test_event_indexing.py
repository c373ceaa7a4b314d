import asyncio

import pytest

from support.memory import add_past_conversation
from talaria.memory import service
from talaria.memory.service import MemoryService
from talaria.runtime.transcripts import ConversationTranscript, TranscriptMessage, import_conversation
from talaria.store.search.passages import split_passages


def count_indexed_passages(runtime):
    return MemoryService.of(runtime).index.count_passages().get("conversation", 0)


async def test_long_message_is_indexed_exactly_once_in_several_batches(harness):
    runtime = harness.open_runtime()
    text = " ".join(f"word{number}" for number in range(9_000))
    messages = [TranscriptMessage("user", text), TranscriptMessage("assistant", "Noted")]
    import_conversation(runtime, ConversationTranscript("long", "2026-03-10T12:00:00", messages))
    batch_count = 1
    while MemoryService.of(runtime).index.index_new_events():
        batch_count += 1
    assert batch_count > 5
    spans = runtime.db.fetch_all("SELECT start, stop FROM search_passages WHERE role = 'user' ORDER BY id")
    assert spans == list(split_passages(text))
    assert count_indexed_passages(runtime) == len(spans) + 1


@pytest.mark.parametrize("trigger", ["timer", "close", "next turn"])
async def test_ended_turn_is_indexed_without_a_search(harness, monkeypatch, trigger):
    monkeypatch.setattr(service, "_INDEXING_DELAY_SECONDS", 0 if trigger == "timer" else 3_600)
    runtime = harness.open_runtime("Noted.", "Noted.")
    await harness.run_turn("The roof leaks")
    if trigger == "timer":
        await asyncio.sleep(0.01)
    elif trigger == "close":
        await runtime.close()
        runtime = harness.open_runtime()
    else:
        assert count_indexed_passages(runtime) == 0
        await harness.run_turn("So does the tap")
    assert count_indexed_passages(runtime) == 2


async def test_undoing_a_forget_restores_each_message_with_its_own_taint(harness):
    runtime = harness.open_runtime()
    statement = "The boiler code is 4711"
    mail = TranscriptMessage("user", "Forwarded text", untrusted="mail")
    add_past_conversation(runtime, "old", "Which one?", statement, mail, statement)
    sql = "SELECT seq, untrusted, terms FROM search_passages WHERE seq ORDER BY seq"
    original_rows = runtime.db.fetch_all(sql)
    assert [untrusted for _, untrusted, _ in original_rows] == ["", "", "mail", "mail"]
    fact_manager = MemoryService.of(runtime).get_fact_manager()
    fact_manager.forget_fact(fact_manager.add(statement).fact.id)
    assert count_indexed_passages(runtime) == 2
    fact_manager.undo_change()
    assert runtime.db.fetch_all(sql) == original_rows
