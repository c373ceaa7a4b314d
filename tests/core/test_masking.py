"""Which results stay in the context window, and when the others are hidden."""

import asyncio
import json
import random
import re

import pytest

from support.logs import InMemoryLog, build_turn_context
from support.scripted import ScriptedModel
from talaria.core.compaction import ContextBudgets
from talaria.core.content_kind import is_log_or_data_dump
from talaria.core.events import Call, Compacted, DocumentRange, Input, Reply, ToolFinished, TurnEnded
from talaria.core.masking import select_entries_to_hide
from talaria.core.model import AssistantMessage, CachePolicy, ModelInfo, ResultMessage
from talaria.core.model_call import fit_context_window, get_max_prompt_tokens
from talaria.core.output_truncation import truncate_output
from talaria.core.request import build_messages
from talaria.core.working_set import partition_entries

SOURCE_LINE = "def handle(request): return request.field\n"
LOG_LINE = "12:00:01 INFO worker finished its request\n"
NO_CACHE = CachePolicy(1, 1)
BREAKPOINT_CACHE = CachePolicy(0.1, 1.25)


@pytest.mark.parametrize("offset", range(65_528, 65_538, 3))
def test_failure_is_found_at_the_boundary_of_a_search_window(offset):
    text = f"{' ' * offset}ERRORS are none{' ' * (65_536 - 15)}FAILED test_total{' ' * 70_000}"
    assert "FAILED test_total" in truncate_output(text, 3_000, "")


def append_step(log, text, name="read_file", arguments=None, **fields):
    handle = f"r{len(log.state.call_ids) + 1}"
    call = Call(handle, name, json.dumps(arguments or {}))
    log.append(Reply(calls=(call,)), ToolFinished(handle, name, text, handle, **fields))
    return handle


def append_read(log, path, line=SOURCE_LINE, line_count=400, lines=()):
    return append_step(log, line * line_count, arguments={"path": path}, document=DocumentRange(path, *lines))


def append_short_steps(log, step_count=4):
    for _ in range(step_count):
        append_step(log, "ok", "terminal")


def select_handles(log, window=200_000, cache=NO_CACHE, **budgets):
    info = ModelInfo(name="test", provider="test", window=window, cache=cache)
    return {entry.handle for entry in select_entries_to_hide(log.state, ContextBudgets(**budgets), info, 100)}


@pytest.fixture
def log():
    log = InMemoryLog()
    log.append(Input("Change the code."))
    return log


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (LOG_LINE, True),
        ('17|10.0.0.1 - - [08/Jan/2027:16:27:22 +0000] "GET / HTTP/1.1" 200 512\n', True),
        ("Jan  8 16:27:22 host sshd[4122]: Connection closed\n", True),
        ("[info] compiling module\n", True),
        ("4711,Ann Lee,Berlin,12.50\n", True),
        ('{"id": 1, "name": "Ann"}\n', True),
        (SOURCE_LINE, False),
        ('    logger.info("started at %s", now)\n', False),
        ("    call(first, second, third),\n", False),
        ("[00:12:03] Speaker 1: Well, we agreed, I think, on the budget.\n", False),
        ("08.01.2027, 16:27 - Анна: да, конечно, давай завтра\n", False),
    ],
)
def test_logs_and_data_dumps_are_recognized_by_content(line, expected):
    assert is_log_or_data_dump(line * 1_000) is expected


def test_logs_and_superseded_reads_are_hidden_but_source_and_written_files_stay(log):
    superseded = append_read(log, "/a.py", lines=(10, 409))
    append_read(log, "/b.py")
    append_read(log, "/b.py", lines=(5, 404))
    append_step(log, "Written.", "write_file", {"content": SOURCE_LINE * 400}, changed=("/c.py",))
    logs = {append_read(log, f"/notes{index}.md", LOG_LINE) for index in range(2)}
    append_read(log, "/a.py")
    append_short_steps(log)
    assert select_handles(log) == {superseded, *logs}


def test_log_that_is_read_again_after_it_was_hidden_joins_the_working_set(log):
    log.append(Compacted(hidden_handles=(append_read(log, "/app.log", LOG_LINE),)))
    handle = append_read(log, "/app.log", LOG_LINE)
    assert [entry.handle for entry in partition_entries(log.state.window).working_set] == [handle]


def test_eviction_is_least_recently_used_and_spares_edited_files(log):
    append_read(log, "/edited.py")
    append_step(log, "Patched.", "patch", changed=("/edited.py",))
    handles = [append_read(log, f"/{index}.py") for index in range(7)]
    append_short_steps(log)
    assert select_handles(log, window=66_000) == set(handles[:3])


def test_rewrite_depends_on_cache_prices_and_expiry(log):
    handle = append_step(log, LOG_LINE * 1_200, "terminal")
    for index in range(10):
        append_read(log, f"/{index}.py")
    assert select_handles(log, cache=NO_CACHE) == {handle}
    assert select_handles(log, cache=BREAKPOINT_CACHE) == set()
    log.state.apply_event(Input("Go on."), at=301)
    assert select_handles(log, cache=BREAKPOINT_CACHE) == {handle}


def test_configured_budget_applies_to_documents_at_any_price(log):
    handle = append_read(log, "/a.py")
    append_short_steps(log)
    assert select_handles(log, cache=BREAKPOINT_CACHE, result_tokens=1_000) == {handle}


@pytest.mark.parametrize(("idle_seconds", "hidden_count"), [(60, 0), (900, 0), (7_200, 4)])
def test_follow_up_keeps_documents_and_a_long_pause_keeps_the_named_and_the_latest(log, idle_seconds, hidden_count):
    handles = [append_read(log, f"/module_{index}.py") for index in range(6)]
    log.append(Reply("Done."), TurnEnded("completed"))
    log.state.apply_event(Input("Now simplify module_0.py"), at=idle_seconds)
    assert select_handles(log, cache=BREAKPOINT_CACHE) == set(handles[1 : 1 + hidden_count])


def test_documents_are_hidden_after_three_turns_that_do_not_use_them(log):
    handles = {append_read(log, f"/module_{index}.py") for index in range(6)}
    selections = []
    for _ in range(4):
        log.append(Reply("Done."), TurnEnded("completed"), Input("Something else."))
        selections.append(select_handles(log, cache=BREAKPOINT_CACHE))
    assert selections == [set(), set(), set(), handles]


@pytest.mark.parametrize(("window", "is_summarized"), [(200_000, False), (32_000, True)])
def test_summary_waits_on_large_window_and_retains_unedited_documents(log, window, is_summarized):
    turn = build_turn_context(log, ScriptedModel(window=window), ContextBudgets())
    reference = append_read(log, "/reference.py")
    edited = append_read(log, "/edited.py")
    for _ in range(70):
        append_step(log, "Patched.", "patch", {"new_string": "x" * 800}, changed=("/edited.py",))
        asyncio.run(fit_context_window(turn))
    visible_handles = {entry.handle for entry in log.state.window.entries if not entry.is_hidden}
    assert bool(log.state.window.summary) is is_summarized
    assert (reference in visible_handles, edited in visible_handles) == (True, not is_summarized)


@pytest.mark.parametrize(
    ("event", "expected_suffix"),
    [(Compacted(hide_through=3), " " + "x" * 47 + "…"), (Compacted(hidden_handles=("r1",)), " read_file /a.py")],
)
def test_stub_names_the_call_and_earlier_logs_keep_their_stub(log, event, expected_suffix):
    append_read(log, "/a.py", "x")
    log.append(event)
    assert build_messages(log.state)[-1].text == "[hidden: 400 chars, handle r1]" + expected_suffix


@pytest.mark.parametrize("seed", range(12))
def test_random_tasks_fit_keep_calls_paired_and_replay_identically(log, seed):
    rng = random.Random(seed)
    model = ScriptedModel(window=rng.choice([8_000, 32_000, 128_000, 1_000_000]))
    turn = build_turn_context(log, model, ContextBudgets(history_tokens=rng.choice([None, 2_000])))
    latest_reads = {}
    for _ in range(80):
        path = f"/{rng.randrange(8)}.py"
        match rng.choices(["read", "edit", "run", "end"], [4, 3, 4, 0.3])[0]:
            case "read":
                latest_reads[path] = append_read(log, path, line_count=rng.randint(10, 300))
            case "edit":
                append_step(log, "Patched.", "patch", {"text": "x" * rng.randint(1, 2_000)}, changed=(path,))
                latest_reads.pop(path, None)
            case "run":
                append_step(log, LOG_LINE * rng.randint(1, 600), "terminal")
            case "end":
                log.append(Reply("Done."), TurnEnded("completed"), Input("Next."))
                latest_reads.clear()
        asyncio.run(fit_context_window(turn))
        window = log.state.window
        messages = build_messages(log.state)
        assert window.token_count <= get_max_prompt_tokens(model.info)
        assert not window.entries[-1].is_hidden
        assert [message.call for message in messages if isinstance(message, ResultMessage)] == [
            call.id for message in messages if isinstance(message, AssistantMessage) for call in message.reply.calls
        ]
        if model.info.window == 1_000_000:
            assert {entry.handle for entry in window.entries if entry.is_complete} >= set(latest_reads.values())
    replayed_log = InMemoryLog()
    replayed_log.append(*log.events)
    assert build_messages(replayed_log.state) == build_messages(log.state)


def test_truncated_output_keeps_whole_lines_the_first_failure_and_the_end():
    lines = [f"test_{index} passed\n" for index in range(5_000)]
    lines[2_000] = "E   assert 1 == 2\n"
    output_lines = truncate_output("".join(lines), 8_000, "hint").splitlines(keepends=True)
    assert {lines[0], lines[1_999], lines[2_000], lines[-1]} <= set(output_lines)
    assert len(set(output_lines) - set(lines)) == 2


@pytest.mark.parametrize("seed", range(40))
def test_omission_markers_name_exactly_the_missing_text(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(["a" * 30, "字" * 900, "\n", "\r\n", " FAILED "], [60, seed % 3, seed, 1, 0.3], k=2_000))
    limit = rng.randint(1_000, 9_000)
    output = truncate_output(text, limit, "hint")

    def restore_text(match):
        first_line, start, end = map(int, match.group(2, 3, 4))
        assert first_line == text.count("\n", 0, start) + 1
        return (match[1] if text[start - 1] == "\n" else "") + text[start:end]

    assert len(output) <= limit
    assert (
        re.sub(r"(\n)\[lines (\d+)-\d+, characters (\d+)-(\d+) of \d+ left out; hint\]\n", restore_text, output) == text
    )


@pytest.mark.parametrize(("line_count", "expected"), [(25, set()), (250, {"r3"})])
def test_recent_result_is_hidden_alone_only_for_a_substantial_saving(log, line_count, expected):
    append_step(log, LOG_LINE * 1_500, "terminal")
    append_read(log, "/src/app.py", line_count=1_500)
    append_step(log, LOG_LINE * line_count, "terminal")
    calls = tuple(Call(f"r{number}", "terminal", "{}") for number in range(4, 8))
    log.append(Reply(calls=calls), *(ToolFinished(call.id, call.name, "ok", call.id) for call in calls))
    assert select_handles(log, cache=CachePolicy(0.2, 1)) == expected
