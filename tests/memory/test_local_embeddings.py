import os
from pathlib import Path

import pytest

pytest.importorskip("tokenizers")

from support.memory import add_past_conversation, get_request_text
from support.tiny_model import write_encoder
from talaria.core.errors import TalariaError
from talaria.memory.embeddings.models import ENGLISH_MODEL, MULTILINGUAL_MODEL, are_english
from talaria.memory.service import MemoryService
from talaria.runtime.transcripts import TranscriptMessage

CONFIG = "memory: {wait_seconds: 30, embeddings: {provider: local}}"
UNRELATED_WORDS = ["rain", "tax", "bus", "lamp", "soup", "desk", "moon", "salt", "fence", "song", "wall", "coat"]
SYNONYM_GROUPS = [("dog", "puppy"), ("car", "sedan"), *zip(UNRELATED_WORDS)]


@pytest.fixture
def cached_models(harness):
    """Write tiny models to the Hugging Face cache, under the names of the built-in models."""
    harness.environ["HF_HUB_OFFLINE"] = "1"
    for model, synonyms in (
        (ENGLISH_MODEL, SYNONYM_GROUPS),
        (MULTILINGUAL_MODEL, [("dog", "puppy", "щенок", "собака"), *SYNONYM_GROUPS[1:]]),
    ):
        directory = harness.user_home / ".cache/huggingface/hub" / f"models--{model.name.replace('/', '--')}"
        write_encoder(directory / "snapshots" / ("a" * 40), layers=0, synonyms=synonyms)
        (directory / "refs").mkdir()
        (directory / "refs/main").write_text("a" * 40)


async def search_session_ids(runtime, query):
    return [hit.session_id for hit in await MemoryService.of(runtime).searcher.search_conversations(query)]


def add_unrelated_conversations(runtime, count=40):
    for n in range(count):
        add_past_conversation(runtime, f"chat{n}", f"{UNRELATED_WORDS[n % 12]} {UNRELATED_WORDS[n * 5 % 11]}")


async def test_each_query_word_is_matched_semantically(harness, cached_models):
    runtime = harness.open_runtime(config=CONFIG)
    add_unrelated_conversations(runtime)
    add_past_conversation(runtime, "both", "puppy sedan rain tax bus lamp soup")
    for n in range(3):
        add_past_conversation(runtime, f"one{n}", "puppy")  # more similar as a whole text
    assert (await search_session_ids(runtime, "dog car"))[:2] == ["both", "one2"]
    runtime.conversations.delete("both")
    assert runtime.db.fetch_value("SELECT count(*) FROM search_words") == 43


async def test_exact_match_on_an_out_of_vocabulary_word_ranks_first(harness, cached_models):
    runtime = harness.open_runtime(config=CONFIG)
    add_unrelated_conversations(runtime)
    for number in (20391, 20392, 20393):
        add_past_conversation(runtime, str(number), f"tax INV{number}")
    assert (await search_session_ids(runtime, "tax INV20392"))[0] == "20392"


async def test_home_switches_to_the_multilingual_model_until_a_reindex(harness, cached_models):
    runtime = harness.open_runtime(config=CONFIG)
    add_unrelated_conversations(runtime, 20)
    embeddings = MemoryService.of(runtime).searcher.embeddings
    add_past_conversation(runtime, "pet", "puppy")
    add_past_conversation(runtime, "cafe", "café")
    assert (await search_session_ids(runtime, "dog"))[0] == "pet"
    assert await search_session_ids(runtime, "собака") == []  # the English model would return arbitrary hits
    assert embeddings.select_model().name == ENGLISH_MODEL.name
    add_past_conversation(runtime, "ru", *(TranscriptMessage("user", text) for text in ("щенок", "привет", "как дела")))
    assert (
        set((await search_session_ids(runtime, "dog"))[:2])
        == set((await search_session_ids(runtime, "собака"))[:2])
        == {"pet", "ru"}
    )
    runtime.conversations.delete("ru")
    assert MULTILINGUAL_MODEL.name in harness.run_cli("memory", "status").stdout
    assert harness.run_cli("memory", "reindex").returncode == 0
    assert ENGLISH_MODEL.name in harness.run_cli("memory", "status").stdout


async def test_non_english_notes_select_the_multilingual_model(harness, cached_models):
    runtime = harness.open_runtime(config=CONFIG.replace("wait_seconds: 30", f"notes: ['{harness.workspace}']"))
    add_unrelated_conversations(
        runtime,
        120,
    )
    searcher = MemoryService.of(runtime).searcher
    await searcher.search("dog")
    for n in range(30):
        (harness.workspace / f"{n}.md").write_text(f"щенок {n}", "utf-8")
    assert len(await searcher.search("dog", kinds=["note"])) == 5
    assert searcher.embeddings.select_model().name == MULTILINGUAL_MODEL.name


async def test_configured_model_is_used_for_any_language(harness, cached_models):
    runtime = harness.open_runtime(config=f"memory: {{embeddings: {{model: {ENGLISH_MODEL.name}}}}}")
    add_past_conversation(runtime, "ru", "щенок")
    assert await search_session_ids(runtime, "щенок") == ["ru"]
    assert MemoryService.of(runtime).searcher.embeddings.select_model().name == ENGLISH_MODEL.name


async def test_only_the_first_turn_waits_for_model_startup(harness, cached_models):
    runtime = harness.open_runtime(config=CONFIG)
    add_past_conversation(runtime, "pet", "puppy")
    embeddings = MemoryService.of(runtime).searcher.embeddings
    assert embeddings.startup_seconds > 0
    await search_session_ids(runtime, "rain")
    assert embeddings.startup_seconds == 0
    await harness.run_turn("dog?")
    assert "puppy" in get_request_text(harness.model.requests[0])


@pytest.mark.parametrize(
    ("text", "english"),
    [("It’s “fine” — 5 € 👍", True), ("", True), ("Das ist für dich", False), ("你好", False), ("ok, да", False)],
)
def test_language_detection_ignores_symbols(text, english):
    assert are_english([text]) == english


@pytest.mark.parametrize(
    ("missing_file", "expected_name"), [("tokenizer.json", "tokenizer.json"), ("model.safetensors", "model.onnx")]
)
async def test_missing_model_file_is_reported(harness, missing_file, expected_name):
    write_encoder(harness.workspace)
    (harness.workspace / missing_file).unlink()
    runtime = harness.open_runtime(config=f"memory: {{embeddings: {{model: '{harness.workspace}'}}}}")
    with pytest.raises(TalariaError, match=f"has no .*{expected_name}"):
        await search_session_ids(runtime, "dog")


async def test_missing_model_directory_is_not_looked_up_on_the_hub(harness):
    with pytest.raises(TalariaError, match=r"no directory .*/models/e5"):
        await search_session_ids(harness.open_runtime(config="memory: {embeddings: {model: ~/models/e5}}"), "dog")


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("model", "pet", "tax", "query"),
    [
        ("", "We adopted a puppy", "The invoice is overdue", "dog"),
        ("", "Мы взяли щенка", "Счёт просрочен", "собака"),
        ("", "我们领养了一只小狗", "发票已经过期", "宠物"),
        ("Xenova/all-MiniLM-L6-v2", "We adopted a puppy", "The invoice is overdue", "dog"),
    ],
)
async def test_real_embedding_models_match_synonyms(harness, model, pet, tax, query):
    harness.environ |= {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    harness.environ["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    runtime = harness.open_runtime(config=f"memory: {{embeddings: {{model: '{model}'}}}}")
    add_past_conversation(runtime, "pet", pet)
    add_past_conversation(runtime, "tax", tax)
    assert await search_session_ids(runtime, query) == ["pet"]
