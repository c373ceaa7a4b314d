"""`read_result` returns hidden results whole, and result limits follow the context window."""

import pytest

from support.scripted import make_call
from talaria import tool
from talaria.core.events import DocumentRange
from talaria.core.tools import Result


@tool(read_only=True)
async def show(ctx, word: str, count: int, is_document: bool = True):
    """Return `word` on `count` lines."""
    if not is_document:
        return f"{word}\n" * count
    return Result(f"{word}\n" * count, limit=ctx.document_limit, document=DocumentRange(f"/{word}"))


@tool
async def edit(word: str):
    """Report that the document `word` has changed."""
    return Result("Edited.", changed=(f"/{word}",))


async def test_several_hidden_results_return_whole_in_one_call_with_a_note_on_edits(harness):
    reads = [make_call("show", word=word, count=5_000) for word in ("alpha", "beta")]
    steps = [*reads, make_call("edit", word="beta"), "Read.", make_call("read_result", handle="r1, R2"), "Done."]
    harness.open_runtime(*steps, tools=[show, edit], window=200_000, config="context: {result_tokens: 100}")
    await harness.run_turn()
    await harness.run_turn("Again.")
    restored_result = harness.model.results[-1]
    assert (restored_result.count("alpha\n"), restored_result.count("beta\n")) == (5_000, 5_000)
    assert "[Edited since it was read: r2." in restored_result


@pytest.mark.parametrize(
    ("window", "word", "count", "is_document", "is_whole"),
    [
        (200_000, "123456789", 20_600, True, True),
        (200_000, "字" * 9, 20_600, True, False),
        (200_000, "123456789", 3_000, False, True),
        (200_000, "123456789", 3_001, False, False),
        (32_000, "123456789", 801, False, False),
    ],
)
async def test_result_limits_follow_the_window(harness, window, word, count, is_document, is_whole):
    call = make_call("show", word=word, count=count, is_document=is_document)
    harness.open_runtime(call, "Done.", tools=[show], window=window)
    await harness.run_turn()
    assert (harness.model.results[0].count(word) == count) is is_whole
