"""Model selection, API keys, retries and fallbacks."""

import pytest

from support.protocols import build_anthropic_stream, build_ollama_routes
from support.provider import HttpError, JsonDocument, Reply
from talaria.core.errors import ModelError, UsageError
from talaria.core.model import Request, UserMessage, discard_delta
from talaria.models.factory import NotSetUpError
from talaria.store.conversations import ConversationOptions

REQUEST = Request(messages=(UserMessage("Hi."),))
UNAVAILABLE = HttpError(503, "down", "Down.", {"Retry-After": "0"})


def enable_discovery(harness, ollama_server, other_server):
    """Turn discovery on, with each address that it probes redirected to a test server."""
    del harness.environ["TALARIA_NO_DISCOVERY"]
    harness.environ |= {"OLLAMA_HOST": f"127.0.0.1:{ollama_server.server_port}"}
    harness.environ |= dict.fromkeys(("LLAMACPP_BASE_URL", "LM_BASE_URL"), other_server.base_url)


async def test_api_key_in_the_environment_selects_the_provider(harness, provider_harness):
    harness.environ |= {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": provider_harness.server.base_url[:-3]}
    provider_harness.server.routes["/v1/messages"] = build_anthropic_stream("Hi.")
    provider_harness.server.routes["/v1/models"] = JsonDocument(
        {"data": [{"id": "claude-x", "max_input_tokens": 500_000, "max_tokens": 8_000}]}
    )
    for _ in range(2):
        model = await provider_harness.open_runtime(provider=None, base_url=None, name="claude-x").get_model()
        assert (await model.complete(REQUEST, discard_delta)).text == "Hi."
        assert model.info.window == 500_000
    assert provider_harness.server.paths.count("/v1/models") == 1
    assert provider_harness.server.routed[-1].body["max_tokens"] == 8_000


async def test_local_server_is_discovered(harness, provider_harness, fallback_server):
    enable_discovery(harness, provider_harness.server, fallback_server)
    fallback_server.routes["/v1/models"] = JsonDocument({"hello": "another program"})
    with pytest.raises(NotSetUpError):
        await provider_harness.open_runtime(provider=None, base_url=None, name=None).get_model()
    fallback_server.routes = {"/props": JsonDocument({"default_generation_settings": {"n_ctx": 6_144}})}
    info = (await provider_harness.get_model()).info
    assert (info.provider, info.name, info.window) == ("llamacpp", "drill-model", 6_144)
    provider_harness.server.routes = build_ollama_routes()
    provider_harness.open_runtime(provider=None, base_url=None, name=None)
    assert (await harness.run_turn()).text == "OK"


def test_one_shot_run_without_a_model_suggests_setup(harness):
    result = harness.run_cli("-z", "hi", env={"HF_TOKEN": "for-downloads-only"})
    assert result.returncode == 2
    assert "talaria setup" in result.stderr


async def test_other_provider_does_not_inherit_key_or_headers(harness, provider_harness, fallback_server):
    harness.environ["DEEPSEEK_BASE_URL"] = fallback_server.base_url
    provider_harness.open_runtime(api_key="mine-and-long", headers={"X-Team": "ours"})
    with pytest.raises(UsageError, match="DEEPSEEK_API_KEY"):
        await provider_harness.get_model(provider="deepseek")
    harness.environ["DEEPSEEK_API_KEY"] = "theirs"
    fallback_server.set_responses(Reply("Hi."))
    await (await provider_harness.get_model(provider="DeepSeek")).complete(REQUEST, discard_delta)
    request = fallback_server.requests[0]
    assert (request.headers["authorization"], request.body["model"]) == ("Bearer theirs", "deepseek-flash")
    assert "x-team" not in request.headers
    assert not provider_harness.server.paths


async def test_api_key_in_an_error_message_is_masked(provider_harness):
    provider_harness.open_runtime(api_key="mine-and-long", retries=4)
    with pytest.raises(ModelError, match="API key") as raised:
        await provider_harness.call_model(HttpError(401, "bad", "Wrong key mine-and-long."))
    assert "mine-and-long" not in str(raised.value)
    assert len(provider_harness.server.requests) == 1


@pytest.mark.parametrize(
    ("model", "expected_error"),
    [
        ({"provider": "opnai"}, "Did you mean 'openai'"),
        ({"base_url": None}, "needs `base_url`"),
        ({"base_url": "localhost:8000/v1"}, "http:// or https://"),
        ({"api_key": "ключ"}, "outside ASCII"),
        ({"provider": None, "base_url": None, "api_key": "key"}, "set without a provider"),
        ({"provider": "local"}, "`base_url` has no effect"),
        (
            {"settings": {"auxiliary": {"summary": {"name": "tiny", "context_length": 2048}}}},
            "auxiliary.summary: its window",
        ),
        ({"settings": {"fallback": [{"provider": "deepseek"}]}}, "fallback.0: DeepSeek needs an API key"),
    ],
)
async def test_invalid_model_settings_are_rejected_before_the_first_call(provider_harness, model, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        await provider_harness.open_runtime(**model).get_model()


async def test_headers_and_extra_body_are_sent_to_a_normalized_base_url(provider_harness):
    extra = {"stream_options": None, "top_k": 5}
    provider_harness.open_runtime(
        base_url=f"{provider_harness.server.base_url}/chat/completions/", headers={"X-Team": "ours"}, extra_body=extra
    )
    await provider_harness.call_model(Reply("Hi."))
    request = provider_harness.server.requests[0]
    assert (request.headers["x-team"], request.body["top_k"]) == ("ours", 5)
    assert "stream_options" not in request.body


async def test_auxiliary_model_inherits_the_key_only_at_the_same_endpoint(provider_harness, fallback_server):
    roles = {"summary": {"name": "small"}, "review": {"name": "far", "base_url": fallback_server.base_url}}
    provider_harness.open_runtime(api_key="mine", settings={"auxiliary": roles})
    for server in (provider_harness.server, fallback_server):
        server.set_responses(Reply("Hi."))
    for role in ("summary", "review", "fast"):
        model = await provider_harness.runtime.models.get_auxiliary_model(role, ConversationOptions(model="chosen"))
        await model.complete(REQUEST, discard_delta)
    requests = provider_harness.server.requests
    models_and_keys = [(request.body["model"], request.headers["authorization"]) for request in requests]
    assert models_and_keys == [("small", "Bearer mine"), ("chosen", "Bearer mine")]
    assert "authorization" not in fallback_server.requests[0].headers


async def test_retries_are_bounded_and_a_long_retry_after_is_not_awaited(provider_harness):
    with pytest.raises(ModelError, match="Down"):
        await provider_harness.open_runtime(retries=3).call_model(UNAVAILABLE)
    with pytest.raises(ModelError, match="delay of 3600 s"):
        await provider_harness.call_model(HttpError(429, "slow", "Slow down.", {"Retry-After": "3600"}))
    assert len(provider_harness.server.requests) == 5


async def test_fallbacks_are_tried_in_order_and_a_failed_model_has_a_cooldown(provider_harness, fallback_server):
    fallbacks = [
        {"name": name, "base_url": fallback_server.base_url, "retries": 0, "context_length": 9_000} for name in "ab"
    ]
    provider_harness.open_runtime(settings={"fallback": fallbacks})
    fallback_server.set_responses(UNAVAILABLE, Reply("Hi."))
    assert (await provider_harness.call_model(UNAVAILABLE)).text == "Hi."
    assert (await provider_harness.call_model()).text == "Hi."
    assert "Falling back to b" in provider_harness.status_text
    assert len(provider_harness.server.requests) == 1
    assert [request.body["model"] for request in fallback_server.requests] == ["a", "b", "b"]
    assert (await provider_harness.get_model()).info.window == 9_000
    fallback_server.set_responses(UNAVAILABLE)
    with pytest.raises(ModelError, match=r"Every model failed. \[b\].*\[m\].*\[a\]"):
        await provider_harness.call_model()
    assert (await provider_harness.call_model(Reply("Back."))).text == "Back."


async def test_explicit_provider_does_not_fall_back(provider_harness, fallback_server):
    provider_harness.open_runtime(settings={"fallback": [{"name": "a", "base_url": fallback_server.base_url}]})
    provider_harness.server.set_responses(UNAVAILABLE)
    with pytest.raises(ModelError):
        await (await provider_harness.get_model(provider="custom")).complete(REQUEST, discard_delta)
    assert not fallback_server.paths
