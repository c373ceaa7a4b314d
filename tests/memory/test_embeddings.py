import pytest

from support.memory import add_past_conversation, get_request_text, serve_json
from talaria.core.errors import TalariaError
from talaria.memory.service import MemoryService

TOPICS = (("dog", "puppy"), ("car", "sedan"), ("tea", "oolong"))


@pytest.fixture
def endpoint():
    class FakeEmbeddingEndpoint:
        status = 200
        padding = 0

        def __init__(self):
            self.texts = []

        def __call__(self, method, path, body, headers):
            assert path == "/v1/embeddings"
            self.texts += body["input"]
            vectors = [[float(any(word in text for word in topic)) for topic in TOPICS] for text in body["input"]]
            data = [{"index": index, "embedding": vector + [0] * self.padding} for index, vector in enumerate(vectors)]
            return self.status, {"data": data[::-1], "usage": {"prompt_tokens": 7}}

    pytest.importorskip("sqlite_vec")
    with serve_json(endpoint := FakeEmbeddingEndpoint()) as url:
        endpoint.config = (
            f"memory: {{wait_seconds: 30, embeddings: {{provider: openai, model: m, base_url: '{url}/v1'}}}}"
        )
        yield endpoint


async def test_semantic_search_finds_synonyms_within_the_audience_and_records_usage(harness, endpoint):
    runtime = harness.open_runtime(config=endpoint.config)
    searcher = MemoryService.of(runtime).searcher
    add_past_conversation(runtime, "pet", "We adopted a puppy")
    add_past_conversation(runtime, "auto", "Sold the sedan")
    add_past_conversation(runtime, "other", "My puppy", audience="telegram:2")
    assert [hit.session_id for hit in await searcher.search_conversations("dog")] == ["pet"]
    assert runtime.db.fetch_all("SELECT purpose, input FROM ledger") == [("embedding", 7)] * 2
    await harness.run_turn("How is the dog?")
    assert "adopted a puppy" in get_request_text(harness.model.requests[0])
    assert endpoint.texts.count("We adopted a puppy") == 1
    runtime.conversations.delete(harness.conversation_id)
    runtime.conversations.delete("pet")
    assert runtime.db.fetch_value("SELECT count(*) FROM search_vectors") == 2


async def test_turn_recalls_passages_that_an_earlier_run_left_unembedded(harness, endpoint):
    runtime = harness.open_runtime(config=endpoint.config)
    add_past_conversation(runtime, "pet", "We adopted a puppy")
    MemoryService.of(runtime).index.index_new_events()
    await harness.run_turn("How is the dog?")
    assert "adopted a puppy" in get_request_text(harness.model.requests[0])


async def test_first_search_after_a_model_change_uses_new_vectors(harness, endpoint):
    add_past_conversation(harness.open_runtime(config=endpoint.config), "pet", "We adopted a puppy")
    await MemoryService.of(harness.runtime).searcher.search_conversations("dog")
    endpoint.padding = 5
    searcher = MemoryService.of(harness.open_runtime(config=endpoint.config.replace("model: m", "model: n"))).searcher
    assert [hit.session_id for hit in await searcher.search_conversations("dog")] == ["pet"]


async def test_sync_embeds_everything_again_after_a_model_change(harness, endpoint):
    add_past_conversation(harness.open_runtime(config=endpoint.config), "pet", "We adopted a puppy")
    await MemoryService.of(harness.runtime).searcher.search_conversations("dog")
    harness.home.config.write_text(endpoint.config.replace("model: m", "model: n"))
    assert harness.run_cli("memory", "sync").returncode == 0
    assert endpoint.texts.count("We adopted a puppy") == 2


async def test_forgetting_a_fact_deletes_its_vectors(harness, endpoint):
    runtime = harness.open_runtime(config=endpoint.config)
    memory = MemoryService.of(runtime)
    add_past_conversation(runtime, "pet", "We adopted a puppy")
    fact = memory.get_fact_manager().add("Adopted a puppy").fact
    assert len(await memory.searcher.search("dog")) == 2
    memory.get_fact_manager().forget_fact(fact.id)
    assert await memory.searcher.search("dog") == []
    assert runtime.db.fetch_value("SELECT count(*) FROM search_vectors") == 0


async def test_failing_endpoint_is_reported_and_keyword_search_still_works(harness, endpoint):
    endpoint.status = 500
    errors = []
    add_past_conversation(harness.open_runtime(config=endpoint.config), "pet", "We adopted a puppy named Rex")
    searcher = MemoryService.of(harness.runtime).searcher
    await harness.run_turn("What is the puppy called?")
    assert "Rex" in get_request_text(harness.model.requests[0])
    assert await searcher.search("puppy", errors=errors)
    assert "500" in errors[0]
    with pytest.raises(TalariaError, match="500"):
        await searcher.search_conversations("puppy")
