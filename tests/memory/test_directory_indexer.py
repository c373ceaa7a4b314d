import asyncio

import pytest

from support.memory import get_request_text
from talaria.memory import directory_indexer, search
from talaria.memory.service import MemoryService
from talaria.store import nonblocking
from talaria.store.search import eraser, file_index

SECTION_COUNT = 6


@pytest.fixture
def open_memory(harness, monkeypatch):
    """Write a note of `SECTION_COUNT` parts. Return a function that opens a runtime, which commits after each step."""
    monkeypatch.setattr(file_index, "_BATCH_CHARS", 100)
    monkeypatch.setattr(nonblocking, "_TRANSACTION_SECONDS", 0)
    monkeypatch.setattr(nonblocking, "_PAUSE_SECONDS", 0)
    sections = (f"zygomorph{number} " + "filler " * 130 for number in range(SECTION_COUNT))
    (harness.workspace / "long.md").write_text("\n\n".join(sections))
    return lambda: MemoryService.of(
        harness.open_runtime("Noted.", config=f"memory: {{notes: ['{harness.workspace}']}}")
    )


def count_note_passages(memory):
    return memory.index.count_passages().get("note", 0)


async def assert_note_is_indexed_once(memory):
    for number in range(SECTION_COUNT):
        assert len(await memory.searcher.search(f"zygomorph{number}")) == 1
    assert count_note_passages(memory) == SECTION_COUNT
    memory.index.check_integrity()


async def test_note_whose_indexing_was_interrupted_is_indexed_again(open_memory):
    memory = open_memory()
    task = asyncio.create_task(memory.searcher.search("filler"))
    while not count_note_passages(memory):
        await asyncio.sleep(0)
    task.cancel()
    assert count_note_passages(memory) < SECTION_COUNT
    await assert_note_is_indexed_once(memory)


async def test_concurrent_scans_index_a_note_once(harness, open_memory):
    memory = open_memory()
    indexers = [
        directory_indexer.DirectoryIndexer(memory.index, "note", lambda: [harness.workspace], str, str)
        for _ in range(3)
    ]
    await asyncio.gather(*(indexer.scan_now() for indexer in indexers))
    assert count_note_passages(memory) == SECTION_COUNT
    await assert_note_is_indexed_once(memory)


@pytest.mark.parametrize("cost_ratio", [0.01, 500], ids=["in place", "by merging"])
async def test_deleted_note_leaves_no_term_in_the_database_file(harness, open_memory, monkeypatch, cost_ratio):
    monkeypatch.setattr(eraser, "_MERGE_COST_RATIO", cost_ratio)
    memory = open_memory()
    await assert_note_is_indexed_once(memory)
    (harness.workspace / "long.md").unlink()
    assert await memory.searcher.search("filler") == []
    memory.index.check_integrity()
    await memory.runtime.close()
    assert b"ygomorph" not in harness.home.database.read_bytes()


async def test_edited_note_is_indexed_despite_a_corrupt_index(harness, open_memory):
    memory = open_memory()
    await assert_note_is_indexed_once(memory)
    memory.runtime.db.execute("UPDATE search_terms_data SET block = x'ffffffffffffffffffffffff' WHERE id >= 10")
    await memory.runtime.close()
    (harness.workspace / "long.md").write_text("giraffe")
    memory = open_memory()
    assert [hit.text for hit in await memory.searcher.search("giraffe filler")] == ["giraffe"]
    memory.index.check_integrity()


@pytest.mark.parametrize("timeout", [0, 60])
async def test_first_turn_recalls_a_note_or_says_that_indexing_is_unfinished(
    harness, open_memory, monkeypatch, timeout
):
    monkeypatch.setattr(search, "_SCAN_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(search, "_FIRST_SCAN_TIMEOUT_SECONDS", timeout)
    open_memory()
    await harness.run_turn("What is zygomorph5?")
    request_text = get_request_text(harness.model.requests[-1])
    assert ("zygomorph5 filler" in request_text) == bool(timeout)
    assert ("still being indexed" in request_text) == (not timeout)


async def test_truncated_note_is_reported_by_every_scan(harness, monkeypatch):
    monkeypatch.setattr(directory_indexer, "MAX_FILE_CHARS", 12)
    note = harness.workspace / "long.md"
    note.write_text("router admin page on port 8443")
    config = f"memory: {{notes: ['{harness.workspace}']}}"
    for _ in range(2):
        errors = []
        await MemoryService.of(harness.open_runtime(config=config)).searcher.search("router", errors=errors)
        assert errors == [f"Only the first 12 characters of {note} are indexed. Split the file."]
