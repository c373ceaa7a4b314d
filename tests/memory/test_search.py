import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.memory import add_past_conversation
from support.scripted import ScriptedModel, make_call
from talaria import Agent, tool
from talaria.core.errors import UsageError
from talaria.memory.service import MemoryService
from talaria.runtime.transcripts import TranscriptMessage
from talaria.store.search.passages import PASSAGE_CHARS, split_passages
from talaria.store.search.query_types import SearchBudget


async def search_session_ids(runtime, query, audience="owner"):
    return [hit.session_id for hit in await MemoryService.of(runtime).searcher.search_conversations(query, audience)]


async def test_search_matches_chinese_russian_and_english_word_forms(harness):
    runtime = harness.open_runtime()
    add_past_conversation(runtime, "zh", "请检查redis发票记录")
    add_past_conversation(runtime, "ru", "Оплата по договору прошла")
    add_past_conversation(runtime, "en", "She bought two bicycles")
    for query, id in {"发票": "zh", "redis": "zh", "договор": "ru", "buying a bicycle": "en"}.items():
        assert await search_session_ids(runtime, query) == [id]
    assert await search_session_ids(runtime, "submarine") == []


async def test_punctuation_is_not_parsed_as_query_syntax(harness):
    runtime = harness.open_runtime()
    texts = {"o'clock": "Five o'clock tea", "src/app.py": "Fixed src/app.py", "15%": "Up 15%", "NOT": "Do NOT deploy"}
    for number, text in enumerate(texts.values()):
        add_past_conversation(runtime, str(number), text)
    add_past_conversation(runtime, "apart", "py files of the app lie in src")
    for number, query in enumerate(texts):
        assert (await search_session_ids(runtime, query))[0] == str(number)
    for query in ('"', "*", "a:b OR (", "NEAR(x y)", "\0", "\udcff", "^-+", "word " * 5_000):
        assert await search_session_ids(runtime, query) == []
    with pytest.raises(UsageError, match="empty"):
        await search_session_ids(runtime, " ")


async def test_date_in_the_query_ranks_and_selects_conversations(harness):
    runtime = harness.open_runtime(config="timezone: UTC")
    add_past_conversation(runtime, "march", "The dentist found nothing", at="2026-03-10T12:00:00")
    add_past_conversation(runtime, "june", "The dentist pulled a tooth", at="2026-06-10T12:00:00")
    add_past_conversation(runtime, "lately", "Painted the fence", at=(datetime.now(UTC) - timedelta(1)).isoformat())
    assert (await search_session_ids(runtime, "dentist in March 2026"))[0] == "march"
    assert (await search_session_ids(runtime, "dentist 10 июня"))[0] == "june"
    assert (await search_session_ids(runtime, "what was there yesterday?"))[0] == "lately"


@pytest.mark.parametrize(
    ("query", "better", "worse"),
    [
        ("boat", TranscriptMessage("user", "The boat sank."), TranscriptMessage("user", "The boat sank?")),
        (
            "Anna boat",
            TranscriptMessage("user", "Boris, a boat", "Anna"),
            TranscriptMessage("user", "Anna, a boat", "Boris"),
        ),
        ("boat photo", TranscriptMessage("user", "boat photographs"), TranscriptMessage("user", "boat manuscripts")),
    ],
)
async def test_statement_named_speaker_and_prefix_match_rank_higher(harness, query, better, worse):
    runtime = harness.open_runtime()
    add_past_conversation(runtime, "better", better)
    add_past_conversation(runtime, "worse", worse)  # on a tie, the later conversation would rank first
    assert await search_session_ids(runtime, query) == ["better", "worse"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("We visited the museum last month", "museum in January 2026"),
        ("В прошлом месяце мы были в музее", "музей в январе 2026"),
        ("我们上个月去了博物馆", "2026年1月 博物馆"),
    ],
)
async def test_date_in_a_message_is_resolved_against_the_time_of_the_message(harness, text, query):
    runtime = harness.open_runtime(config="timezone: UTC")
    add_past_conversation(runtime, "january", text, at="2026-02-25T12:00:00")
    add_past_conversation(runtime, "march", text, at="2026-04-25T12:00:00")
    add_past_conversation(runtime, "undated", "museum музей 博物馆", at="2026-02-15T12:00:00")
    assert (await search_session_ids(runtime, query))[0] == "january"


async def test_long_conversation_is_one_hit_with_the_matching_passage(harness):
    runtime = harness.open_runtime()
    add_past_conversation(
        runtime, "long", *["About the garden"] * 150, "filler " * 3_000 + "the garden key is under the gnome"
    )
    (hit,) = await MemoryService.of(runtime).searcher.search_conversations("garden gnome")
    assert hit.text.endswith("under the gnome")
    assert len(hit.text) <= PASSAGE_CHARS


async def test_old_passage_with_two_common_terms_is_found_beyond_the_scan_budget(harness):
    runtime = harness.open_runtime()
    add_past_conversation(runtime, "old", "red boat")
    for number in range(40):
        add_past_conversation(runtime, str(number), ("red car", "blue boat")[number % 2])
    search = MemoryService.of(runtime).searcher.text_search
    hits = await search.find_hits(
        search.parse_query("red boat"), "conversation", "owner", 1, budget=SearchBudget(16, 1, 2)
    )
    assert [hit.session_id for hit in hits] == ["old"]


async def test_only_a_bounded_part_of_a_tool_result_is_indexed(harness):
    @tool
    def dump():
        """Print much."""
        return "segfault in parser\n" + " ".join(f"w{n}" for n in range(30_000))

    runtime = harness.open_runtime(make_call("dump"), "Done.", tools=[dump])
    await harness.run_turn()
    assert await search_session_ids(runtime, "segfault") == [harness.conversation_id]
    assert runtime.db.fetch_value("SELECT sum(length(terms) + length(ifnull(text, ''))) FROM search_passages") < 1_200


async def test_deleted_conversation_leaves_no_term_in_the_database_file(harness):
    runtime = harness.open_runtime()
    add_past_conversation(runtime, "kept", "A giraffe")
    add_past_conversation(runtime, "gone", "A zygomorph giraffe")
    runtime.conversations.delete("gone")
    assert await search_session_ids(runtime, "zygomorph giraffe") == ["kept"]
    MemoryService.of(runtime).index.check_integrity()
    await runtime.close()
    assert b"ygomorph" not in harness.home.database.read_bytes()


@pytest.mark.parametrize("first", ["write", "search", "reindex"])
async def test_corrupt_index_is_rebuilt_from_the_rows(harness, first):
    runtime = harness.open_runtime()
    add_past_conversation(runtime, "old", "The boiler was serviced")
    runtime.db.execute("UPDATE search_terms_data SET block = x'ffffffffffffffffffffffff' WHERE id >= 10")
    await runtime.close()
    runtime = harness.open_runtime("Noted.", config="memory: {recall_items: 0}")
    if first == "write":
        assert (await harness.run_turn("The roof leaks")).ok
        assert await search_session_ids(runtime, "roof") == [harness.conversation_id]
    elif first == "reindex":
        await MemoryService.of(runtime).searcher.rebuild_index()
    assert await search_session_ids(runtime, "boiler") == ["old"]
    MemoryService.of(runtime).index.check_integrity()


async def test_cli_and_python_api_search_imported_conversations(harness):
    line = {
        "id": "trip",
        "started_at": "2026-05-08T10:00:00Z",
        "messages": [{"role": "user", "content": "在北京 --yes"}],
    }
    file = harness.workspace / "in.jsonl"
    file.write_text(json.dumps(line))
    assert harness.run_cli("sessions", "import", file).returncode == 0
    (hit,) = json.loads(harness.run_cli("sessions", "search", "北京", "--json").stdout)
    assert (hit["session_id"], hit["at"]) == ("trip", "2026-05-08T10:00:00Z")
    with Agent(harness.home.path, ScriptedModel()) as agent:
        assert [hit.session_id for hit in agent.search("北京", limit=5)] == ["trip"]


@given(st.lists(st.sampled_from(["word ", "。", "\n\n", "x" * 700])).map("".join))
def test_passages_cover_the_text_and_are_bounded(text):
    spans = list(split_passages(text))
    assert "".join(text[start:stop] for start, stop in spans) == text
    assert all(0 < stop - start <= PASSAGE_CHARS for start, stop in spans)
