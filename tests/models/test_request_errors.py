"""Recovery from request errors, with the messages of real providers as their users have reported them."""

import json

import pytest

from support import protocols
from support.protocols import build_anthropic_stream, build_responses_stream
from support.provider import HttpError, JsonDocument, Reply
from talaria.config.sections.models import ModelSettings
from talaria.core import events
from talaria.core.errors import ModelError
from talaria.core.model import AssistantMessage, ToolSpec, UserMessage

CHAT = "/v1/chat/completions"
RESPONSES = {
    CHAT: Reply("Hi."),
    "/v1/responses": build_responses_stream("Hi."),
    "/v1/messages": build_anthropic_stream("Hi."),
    "/api/chat": protocols.build_ollama_stream("Hi."),
}


def serve_with_errors(provider_harness, provider, path, get_error, **model):
    """Serve `path`, responding with `get_error(body)` if it is truthy. Return a function that lists the bodies."""
    provider_harness.server.routes |= protocols.build_ollama_routes() | {
        path: lambda request: get_error(request.body) or RESPONSES[path]
    }
    provider_harness.open_runtime(provider=provider, api_key="k", **model)
    return lambda: [request.body for request in provider_harness.server.routed if request.path == path]


def get_effort(body):
    nested = body.get("reasoning") or body.get("output_config") or {}
    return nested.get("effort") or body.get("reasoning_effort") or body.get("think")


@pytest.mark.parametrize(
    ("provider", "path", "error_message", "efforts"),
    [
        ("openai", "/v1/responses", "Unsupported value: 'none' is not supported with the 'm' model.", ["none", "low"]),
        ("openai", "/v1/responses", "Unsupported parameter: 'reasoning.effort'", ["max", "xhigh", "high", None]),
        ("openrouter", CHAT, "Reasoning is mandatory for this endpoint and cannot be disabled.", ["none", "low"]),
        ("gemini", CHAT, "Thinking level MINIMAL is not supported for this model.", ["minimal", "low"]),
        ("groq", CHAT, "`reasoning_effort` must be one of `low`, `medium`, or `high`", ["xhigh", "high"]),
        ("xai", CHAT, "Model m does not support parameter reasoningEffort.", ["low", None]),
        ("anthropic", "/v1/messages", "This model does not support effort level 'xhigh'.", ["xhigh", "high"]),
        ("ollama", "/api/chat", '"m" does not support thinking', ["high", None]),
    ],
)
async def test_unsupported_effort_falls_back_to_the_nearest(provider_harness, provider, path, error_message, efforts):
    error = HttpError(400, "", error_message)
    get_bodies = serve_with_errors(
        provider_harness, provider, path, lambda body: get_effort(body) != efforts[-1] and error, reasoning=efforts[0]
    )
    assert (await provider_harness.call_model()).text == (await provider_harness.call_model()).text == "Hi."
    assert list(map(get_effort, get_bodies())) == [*efforts, efforts[-1]]
    assert (
        f"does not accept the reasoning effort {efforts[0]}; trying {efforts[-1] or 'its default'}."
        in provider_harness.status_text
    )


async def test_field_named_only_in_error_param_is_omitted(provider_harness):
    error = JsonDocument({"error": {"message": "Not available on this route.", "param": "reasoning.summary"}}, 400)
    serve_with_errors(
        provider_harness,
        "openai",
        "/v1/responses",
        lambda body: "summary" in body["reasoning"] and error,
        reasoning="low",
    )
    assert (await provider_harness.call_model()).text == "Hi."


@pytest.mark.parametrize(("rejected_image", "retained_count"), [(b"old", 1), (b"new", 0)])
async def test_rejected_image_is_dropped_from_later_requests(provider_harness, rejected_image, retained_count):
    def build_history(*images):
        user_messages = [UserMessage("Look.", (events.Image("image/png", data),)) for data in images]
        assistant_message = AssistantMessage(events.Reply("Seen."))
        history = [item for message in user_messages for item in (assistant_message, message)]
        return tuple(history[1:])

    error = HttpError(400, "", "At least one of the image dimensions exceed max allowed size: 8000 pixels")
    encoded_bad_image = {b"old": "b2xk", b"new": "bmV3"}[rejected_image]
    get_bodies = serve_with_errors(
        provider_harness, "anthropic", "/v1/messages", lambda body: encoded_bad_image in json.dumps(body) and error
    )
    assert (await provider_harness.call_model(messages=build_history(b"old", b"new"))).text == "Hi."
    assert "8000 pixels" in provider_harness.status_text
    last_body = json.dumps(get_bodies()[-1])
    request_count = len(get_bodies())
    assert (last_body.count("base64"), last_body.count("image left out")) == (retained_count, 2 - retained_count)
    await provider_harness.call_model(messages=build_history(b"old", b"new", b"next"))
    assert len(get_bodies()) == request_count + 1
    assert json.dumps(get_bodies()[-1]).count("base64") == retained_count + 1


@pytest.mark.parametrize(
    "error_message",
    [
        "tools.function.parameters is not a valid moonshot flavored json schema",
        "Unknown name \"additionalProperties\" at 'tools[0].function_declarations[0].parameters'",
        "Unable to generate parser for this template. JSON schema conversion failed",
    ],
)
async def test_rejected_tool_schema_is_simplified(provider_harness, error_message):
    properties = {"any": {}, "id": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}
    tool = ToolSpec("find", "Find.", {"type": "object", "properties": properties, "additionalProperties": False})
    simplified = {
        "type": "object",
        "properties": {"any": {"type": "string"}, "id": {"type": "integer"}},
        "required": [],
    }
    error = HttpError(400, "", error_message)
    serve_with_errors(
        provider_harness,
        "custom",
        CHAT,
        lambda body: body["tools"][0]["function"]["parameters"] != simplified and error,
    )
    assert (await provider_harness.call_model(tools=(tool,))).text == "Hi."


async def test_openrouter_low_credit_reduces_max_tokens(provider_harness):
    message = "This request requires more credits, or fewer max_tokens. You requested up to 65536 tokens, but can only"
    error = HttpError(402, "", f"{message} afford 30104.")
    get_bodies = serve_with_errors(
        provider_harness, "openrouter", CHAT, lambda body: body.get("max_tokens", 65_536) > 30_104 and error
    )
    assert (await provider_harness.call_model()).text == (await provider_harness.call_model()).text == "Hi."
    # The limit is not cached, because it depends on the remaining credit.
    assert [body.get("max_tokens") for body in get_bodies()] == [None, 30_104] * 2


async def test_nvidia_request_has_a_default_max_tokens(provider_harness):
    get_bodies = serve_with_errors(provider_harness, "nvidia", CHAT, lambda _: None)
    await provider_harness.call_model()
    await provider_harness.call_model(max_output=20_000)
    assert [body["max_tokens"] for body in get_bodies()] == [16_384, 20_000]


async def test_unsupported_region_is_not_reported_as_an_invalid_key(provider_harness):
    with pytest.raises(ModelError, match=r"^The provider does not serve this region"):
        await provider_harness.call_model(
            HttpError(403, "unsupported_country_region_territory", "Country not supported")
        )


async def test_ollama_cloud_model_has_its_full_context_window(provider_harness):
    provider_harness.server.routes = protocols.build_ollama_routes(largest=131_072)
    model = await provider_harness.open_runtime(provider="ollama", name="gpt-oss:120b-cloud").get_model()
    assert model.info.window == 131_072


@pytest.mark.parametrize(
    ("section", "url"),
    [
        ({"provider": "minimax", "base_url": "https://api.minimax.io/anthropic"}, "/anthropic/v1/messages"),
        ({"protocol": "anthropic", "base_url": "https://api.z.ai/api/anthropic/"}, "/api/anthropic/v1/messages"),
        ({"protocol": "anthropic", "base_url": "https://example.org"}, "example.org/v1/messages"),
        ({"protocol": "anthropic", "base_url": "https://example.org/own/messages"}, "example.org/own/messages"),
        ({"provider": "anthropic"}, "api.anthropic.com/v1/messages"),
        ({"provider": "kimi-coding", "api_key": "sk-kimi-abc"}, "api.kimi.com/coding/v1/messages"),
        ({"provider": "kimi"}, "api.moonshot.ai/v1/chat/completions"),
        ({"base_url": "https://generativelanguage.googleapis.com/v1beta"}, "/v1beta/openai/chat/completions"),
    ],
)
def test_published_base_url_resolves_to_the_api_endpoint(provider_harness, section, url):
    endpoint = provider_harness.runtime.models.create_endpoint(ModelSettings(**{"api_key": "k", **section}))
    assert endpoint.build_url("messages" if endpoint.protocol == "anthropic" else "chat/completions").endswith(url)
