"""Each protocol adapter against a fake server, and both against the vendor's SDK."""

import asyncio
import json
import time
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Struct

from support import protocols
from support.logs import InMemoryLog, build_turn_context, conversation_logs
from support.protocols import (
    assert_valid,
    build_anthropic_stream,
    build_gigachat_stream,
    build_ollama_stream,
    build_responses_stream,
)
from support.provider import Call, HttpError, JsonDocument, Reply, build_sequence_script, build_sse_stream
from support.provider_harness import SCHEMA, TOOLS
from support.scripted import ScriptedModel
from talaria import tool
from talaria.config.sections.models import ModelSettings
from talaria.core import events
from talaria.core.compaction import ContextBudgets
from talaria.core.errors import ModelError
from talaria.core.events import Image, Usage
from talaria.core.model import AssistantMessage, Request, ResultMessage, UserMessage
from talaria.core.model_call import build_request, fit_context_window
from talaria.models.protocols.anthropic import AnthropicAdapter
from talaria.models.protocols.chat import ChatCompletionsAdapter
from talaria.models.protocols.gigachat import GigaChatAdapter
from talaria.models.protocols.ollama import OllamaAdapter
from talaria.models.protocols.responses import ResponsesAdapter

REASONING = "The clock tool will tell me the time."
CALLS = [("c1", "clock", '{"zone":"Москва"}')]
ARGUMENTS = json.loads(CALLS[0][2])
SDK_MESSAGES = [{"role": "user", "content": "Hi"}]
ADAPTERS = {
    "chat": ChatCompletionsAdapter,
    "anthropic": AnthropicAdapter,
    "responses": ResponsesAdapter,
    "gigachat": GigaChatAdapter,
    "ollama": OllamaAdapter,
}
PROVIDERS = {
    "chat": "custom",
    "anthropic": "anthropic",
    "responses": "openai",
    "gigachat": "gigachat",
    "ollama": "ollama",
}
PATHS = {"anthropic": "/v1/messages", "responses": "/v1/responses", "ollama": "/api/chat"}
STREAMS = {
    "chat": lambda text, calls=(): Reply(text, [Call(name, arguments, id) for id, name, arguments in calls]),
    "anthropic": build_anthropic_stream,
    "responses": build_responses_stream,
    "gigachat": build_gigachat_stream,
    "ollama": build_ollama_stream,
}
every_protocol = pytest.mark.parametrize("protocol", PROVIDERS)


class Style(Struct):
    hours: Literal["12", "24"] = "24"


@tool
def clock(zone: str | None = None, styles: list[Style] | None = None) -> str:
    """The time."""
    return "noon"


def serve_responses(provider_harness, protocol, *steps, **model):
    """Answer `protocol` requests with `steps`. Return a function that lists the request bodies received so far."""
    path = PATHS.get(protocol, "/v1/chat/completions")
    server = provider_harness.server
    server.routes |= protocols.build_ollama_routes() | {path: build_sequence_script(*steps)}
    server.routes["/oauth"] = lambda _: JsonDocument(
        {"access_token": f"t{len(server.routed)}", "expires_at": time.time() * 1e3 + 1e6}
    )
    provider_harness.harness.environ["GIGACHAT_AUTH_URL"] = server.base_url.replace("/v1", "/oauth")
    provider_harness.open_runtime([clock], provider=PROVIDERS[protocol], api_key="the-long-key", **model)
    return lambda: [request.body for request in server.routed if request.path == path]


@every_protocol
async def test_turn_with_a_tool_call_sends_valid_requests(harness, provider_harness, protocol):
    get_bodies = serve_responses(
        provider_harness,
        protocol,
        STREAMS[protocol]("Looking.", CALLS),
        STREAMS[protocol]("Полдень."),
        reasoning="high",
    )
    assert (await harness.run_turn()).text == "Полдень."
    first = harness.get_events(events.Reply)[0]
    assert (first.text, first.calls[0].arguments) == ("Looking.", CALLS[0][2])
    assert not first.usage.estimated
    assert protocol == "chat" or (first.usage.prompt, first.usage.output) == (240, 25)
    assert "noon" in json.dumps(get_bodies()[1])
    for body in get_bodies():
        assert_valid(protocol, body)


@every_protocol
@pytest.mark.parametrize("choice", ["none", "required", "clock"])
async def test_every_request_field_reaches_the_server(provider_harness, protocol, choice):
    get_bodies = serve_responses(provider_harness, protocol, STREAMS[protocol]("{}"))
    await provider_harness.call_model()
    await provider_harness.call_model(tool_choice=choice)
    await provider_harness.call_model(schema=SCHEMA, tools=(), max_output=777, temperature=0.25, reasoning="low")
    default_body, tool_choice_body, schema_body = get_bodies()
    assert tool_choice_body != default_body
    assert all(fragment in json.dumps(schema_body) for fragment in ('"lines"', "777", '"low"'))
    assert ("0.25" in json.dumps(schema_body)) == (protocol != "anthropic")
    for body in get_bodies():
        assert_valid(protocol, body)


@every_protocol
async def test_stream_without_a_final_event_is_an_error(provider_harness, protocol):
    complete_stream = build_gigachat_stream("Half") if protocol == "chat" else STREAMS[protocol]("Half")
    serve_responses(provider_harness, protocol, type(complete_stream)(complete_stream.chunks[:-2]))
    with pytest.raises(ModelError, match="ended before"):
        await provider_harness.call_model()


@every_protocol
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(log=conversation_logs(), window=st.integers(2048, 20_000), budget=st.integers(500, 12_000))
def test_any_event_log_produces_a_valid_request(provider_harness, protocol, log, window, budget):
    memory_log = InMemoryLog()
    section = ModelSettings(PROVIDERS[protocol], "m", provider_harness.server.base_url, "key")
    encoder = ADAPTERS[protocol](provider_harness.runtime.models.create_endpoint(section))
    turn = build_turn_context(memory_log, ScriptedModel(window=window), ContextBudgets(True, budget, budget))
    for event in log:
        memory_log.append(event)
        last_message = memory_log.state.window.entries[-1].message
        if (
            memory_log.state.is_active
            and not memory_log.state.open_calls
            and not isinstance(last_message, AssistantMessage)
        ):
            asyncio.run(fit_context_window(turn))
            assert_valid(protocol, encoder.build_body(build_request(turn)))


@every_protocol
async def test_history_from_another_provider_is_encoded_validly(provider_harness, protocol):
    ids = ["functions.clock:0", "x" * 90]
    calls = tuple(events.Call(id, "clock", extra={"private": "Zm9v"}) for id in ids)
    foreign_reply = events.Reply("", calls, REASONING, origin="other", native={"private": "Zm9v"})
    results = (ResultMessage(id, "clock", " ", True, (Image("image/png", b"png"),)) for id in ids)
    get_bodies = serve_responses(provider_harness, protocol, STREAMS[protocol]("Hi."), vision=protocol != "gigachat")
    await provider_harness.call_model(
        messages=(UserMessage(""), AssistantMessage(foreign_reply), *results, UserMessage("And?"))
    )
    assert_valid(protocol, get_bodies()[0])
    assert not any(fragment in json.dumps(get_bodies()) for fragment in ("Zm9v", REASONING, "x" * 90))


async def test_openai_sdk_parses_the_fake_chat_stream(provider_harness):
    import openai

    serve_responses(provider_harness, "chat", STREAMS["chat"]("Привет", CALLS))
    client = openai.OpenAI(base_url=provider_harness.server.base_url, api_key="k")
    with client, client.chat.completions.stream(model="m", messages=SDK_MESSAGES) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, json.loads(message.tool_calls[0].function.arguments)) == ("Привет", ARGUMENTS)


async def test_openai_sdk_and_adapter_agree_on_the_fake_responses_stream(provider_harness):
    import openai

    serve_responses(provider_harness, "responses", build_responses_stream("Привет", CALLS, REASONING))
    client = openai.OpenAI(base_url=provider_harness.server.base_url, api_key="k")
    with client, client.responses.stream(model="m", input="Hi") as stream:
        response = stream.get_final_response()
    assert (response.output_text, json.loads(response.output[2].arguments)) == ("Привет", ARGUMENTS)
    reply = await provider_harness.call_model()
    assert response.output[0].summary[0].text == reply.reasoning
    assert response.usage.input_tokens == reply.usage.prompt
    assert reply.usage == Usage(10, 200, 30, 25, 5)


async def test_anthropic_sdk_and_adapter_agree_on_the_fake_stream_and_headers(provider_harness):
    import anthropic

    serve_responses(provider_harness, "anthropic", build_anthropic_stream("Привет", CALLS, REASONING))
    server = provider_harness.server
    client = anthropic.Anthropic(base_url=server.base_url.removesuffix("/v1"), api_key="the-long-key")
    with client.messages.stream(model="m", max_tokens=9, messages=SDK_MESSAGES) as stream:
        thinking, text, call = stream.get_final_message().content
    assert (thinking.thinking, thinking.signature, text.text, call.input) == (REASONING, "c2ln", "Привет", ARGUMENTS)
    sdk_headers = server.routed[-1].headers
    assert (await provider_harness.call_model()).usage == Usage(10, 200, 30, 25, 5)
    assert all(server.routed[-1].headers[name] == sdk_headers[name] for name in ("authorization", "anthropic-version"))


async def test_gigachat_sdk_parses_the_fake_stream(provider_harness):
    import gigachat

    serve_responses(provider_harness, "gigachat", build_gigachat_stream("Привет", CALLS))
    with gigachat.GigaChat(base_url=provider_harness.server.base_url, access_token="t", model="m") as client:
        deltas = [chunk.choices[0].delta for chunk in client.stream("Hi")]
    assert "".join(delta.content for delta in deltas) == "Привет"
    assert deltas[-1].function_call.arguments == ARGUMENTS


async def test_ollama_sdk_parses_the_fake_stream(provider_harness):
    import ollama

    serve_responses(provider_harness, "ollama", build_ollama_stream("Привет", CALLS))
    client = ollama.Client(provider_harness.server.base_url.removesuffix("/v1"))
    messages = [chunk.message for chunk in client.chat("m", SDK_MESSAGES, stream=True)]
    assert "".join(message.content for message in messages) == "Привет"
    assert messages[-2].tool_calls[0].function.arguments == ARGUMENTS


def get_thinking_blocks(body):
    return [block for message in body["messages"] for block in message["content"] if block["type"] == "thinking"]


async def test_anthropic_thinking_is_replayed_only_after_an_unchanged_prefix(provider_harness):
    get_bodies = serve_responses(provider_harness, "anthropic", build_anthropic_stream("", CALLS, REASONING))
    history = [UserMessage("Hi.")]

    async def run_step(tools=TOOLS):
        reply = await provider_harness.call_model(messages=tuple(history), tools=tools, system="Be brief.")
        assert repr(reply).count(REASONING) == 1
        history.extend([AssistantMessage(reply), ResultMessage("c1", "clock", "noon")])
        assert_valid("anthropic", get_bodies()[-1])
        return get_thinking_blocks(get_bodies()[-1])

    block = {"type": "thinking", "thinking": REASONING, "signature": "c2ln"}
    assert [await run_step(), await run_step(), await run_step()] == [[], [block], [block] * 2]
    history[4] = ResultMessage("c1", "clock", "[hidden]")
    assert [await run_step(), await run_step()] == [[block] * 2, [block] * 3]
    assert [await run_step(TOOLS[1:]), await run_step(TOOLS[1:])] == [[], [block]]
    assert json.dumps(get_bodies()[-1]).count("cache_control") == 3


async def test_anthropic_retries_without_rejected_thinking_blocks(harness, provider_harness):
    def reject_thinking(request):
        if get_thinking_blocks(request.body):
            return HttpError(400, "", "Invalid `signature` in `thinking` block")
        return build_anthropic_stream("Noon.")

    get_bodies = serve_responses(provider_harness, "anthropic", build_anthropic_stream("", CALLS, ""), reject_thinking)
    assert (await harness.run_turn()).ok
    assert (await harness.run_turn()).ok
    assert len(get_bodies()) == 4


@pytest.mark.parametrize(
    ("effort", "rejected_type", "expected"),
    [
        ("none", "disabled", {"type": "adaptive", "display": "summarized"}),
        ("low", "adaptive", {"type": "enabled", "budget_tokens": 2048}),
    ],
)
async def test_anthropic_retries_with_a_supported_thinking_type(provider_harness, effort, rejected_type, expected):
    error = HttpError(400, "", f"thinking.type.{rejected_type} is not supported for this model")
    get_bodies = serve_responses(provider_harness, "anthropic", error, build_anthropic_stream("Hi."), reasoning=effort)
    await provider_harness.call_model()
    assert [body["thinking"] for body in get_bodies()][1:] == [expected]


@pytest.mark.parametrize(
    ("protocol", "stream"),
    [
        ("anthropic", build_anthropic_stream("", [("c", "read", '{"path":"a')], stop="max_tokens")),
        ("responses", build_responses_stream("", [("c", "read", '{"path":"a')], incomplete="max_output_tokens")),
    ],
)
async def test_truncated_tool_call_is_marked_invalid(provider_harness, protocol, stream):
    serve_responses(provider_harness, protocol, stream)
    assert "cut off" in (await provider_harness.call_model()).calls[0].fault


@pytest.mark.parametrize(
    ("protocol", "stream", "fault"),
    [
        (
            "anthropic",
            build_sse_stream({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
            "server",
        ),
        ("anthropic", build_anthropic_stream("", CALLS, stop="refusal"), "filtered"),
        ("anthropic", build_anthropic_stream("", CALLS, stop="schema_enforcement_failed"), "server"),
        (
            "responses",
            build_sse_stream({"type": "error", "code": "rate_limit_exceeded", "message": "Slow"}),
            "rate_limit",
        ),
        (
            "responses",
            build_sse_stream(
                {
                    "type": "response.failed",
                    "response": {"error": {"code": "subscription_sharing_usage_limit_exceeded"}},
                }
            ),
            "quota",
        ),
        ("gigachat", build_gigachat_stream(finish="blacklist"), "filtered"),
        ("ollama", JsonDocument({"error": "the input length exceeds the context length"}, 400), "overflow"),
    ],
)
async def test_protocol_specific_errors_are_classified(provider_harness, protocol, stream, fault):
    serve_responses(provider_harness, protocol, stream)
    with pytest.raises(ModelError) as raised:
        await provider_harness.call_model()
    assert raised.value.fault == fault


async def test_responses_replays_completed_output_items(harness, provider_harness):
    get_bodies = serve_responses(
        provider_harness,
        "responses",
        build_responses_stream("Looking.", CALLS, REASONING),
        build_responses_stream("Noon."),
    )
    await harness.run_turn()
    _, reasoning, message, call, result = get_bodies()[1]["input"]
    assert (reasoning["encrypted_content"], reasoning["summary"][0]["text"]) == ("whole", REASONING)
    assert (message["phase"], call["id"], result["call_id"]) == ("commentary", "fc_c1", "c1")
    assert get_bodies()[1]["prompt_cache_key"] == harness.conversation_id
    assert_valid("responses", get_bodies()[1])


async def test_masked_secret_does_not_corrupt_a_replayed_reply(harness, provider_harness):
    text = "The key is the-long-key, and here is what follows it."
    get_bodies = serve_responses(
        provider_harness, "responses", build_responses_stream(text, CALLS, REASONING), build_responses_stream("Noon.")
    )
    await harness.run_turn()
    assert get_bodies()[1]["input"][1] == {
        "role": "assistant",
        "content": text.replace("the-long-key", "[secret:api_key]"),
    }


async def test_openai_switches_to_chat_completions_without_a_responses_endpoint(provider_harness):
    provider_harness.open_runtime(provider="openai", api_key="k")
    assert (await provider_harness.call_model(Reply("Hi."))).text == (await provider_harness.call_model()).text
    assert provider_harness.server.paths == ["/v1/responses", "/v1/chat/completions", "/v1/chat/completions"]


async def test_gigachat_reuses_its_token_until_it_is_rejected(harness, provider_harness):
    expired = JsonDocument({"status": 401, "message": "Token has expired"}, 401)
    get_bodies = serve_responses(
        provider_harness, "gigachat", build_gigachat_stream("", CALLS), expired, build_gigachat_stream("Noon.")
    )
    assert (await harness.run_turn()).ok
    assert get_bodies()[-1]["messages"][2]["functions_state_id"] == "state-1"
    basic = "Basic the-long-key"
    authorizations = [request.headers["authorization"] for request in provider_harness.server.routed]
    assert authorizations == [basic, "Bearer t1", "Bearer t1", basic, "Bearer t4"]


@pytest.mark.parametrize(
    ("server", "model", "window"),
    [
        ({}, {}, 16_384),
        ({"loaded": 32_768}, {}, 32_768),
        ({"largest": 8_192}, {"context_length": 64_000}, 8_192),
        ({"parameters": "num_ctx    6000"}, {}, 6_000),
        ({}, {"context_length": 64_000}, 64_000),
    ],
)
async def test_ollama_request_sets_the_reported_context_window(provider_harness, server, model, window):
    provider_harness.server.routes = protocols.build_ollama_routes(**server)
    info = (await provider_harness.open_runtime(provider="ollama", name=None, **model).get_model()).info
    await provider_harness.call_model()
    body = provider_harness.server.routed[-1].body
    assert (info.name, info.window, body["options"]["num_ctx"], body["truncate"]) == (
        "qwen:latest",
        window,
        window,
        False,
    )


@pytest.mark.parametrize(
    ("provider", "effort", "fields"),
    [
        ("openrouter", "high", {"reasoning": {"effort": "high"}, "session_id": "c"}),
        ("deepseek", "medium", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("gemini", "max", {"reasoning_effort": "high"}),
        ("alibaba", "none", {"enable_thinking": False}),
        ("vllm", "none", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
async def test_reasoning_effort_is_encoded_for_each_vendor(provider_harness, provider, effort, fields):
    provider_harness.open_runtime(provider=provider, api_key="k", reasoning=effort)
    await provider_harness.call_model(Reply("Hi."), conversation="c")
    body = provider_harness.server.requests[0].body
    extra_keys = body.keys() - {"model", "messages", "stream", "stream_options", "tools"}
    assert {key: body[key] for key in extra_keys} == fields
    assert_valid("chat", body, [f".{key}" for key in fields])


async def test_yandex_request_includes_the_project_id(harness, provider_harness):
    harness.environ |= {"YANDEX_API_KEY": "key", "YANDEX_FOLDER_ID": "b1g"}
    await provider_harness.open_runtime(provider="yandex", name=None).call_model(Reply("Hi."))
    body = provider_harness.server.requests[0].body
    headers = provider_harness.server.requests[0].headers
    assert (body["model"], headers["authorization"], headers["openai-project"]) == (
        "gpt://b1g/yandexgpt/latest",
        "Api-Key key",
        "b1g",
    )


async def test_litellm_runs_a_turn_and_classifies_errors(harness, provider_harness, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    pytest.importorskip("litellm", reason="the litellm extra is not installed")
    provider_harness.server.routes["/v1/messages"] = build_sequence_script(
        build_anthropic_stream("", CALLS), build_anthropic_stream("Noon."), HttpError(429, "", "Slow.")
    )
    provider_harness.open_runtime(
        [clock], provider="litellm", name="anthropic/m", api_key="k", base_url=provider_harness.server.base_url[:-3]
    )
    assert (await harness.run_turn()).text == "Noon."
    assert harness.get_events(events.Reply)[0].usage.prompt == 240
    with pytest.raises(ModelError) as raised:
        await (await provider_harness.get_model()).complete(Request(messages=(UserMessage("Hi."),)), print)
    assert raised.value.fault == "rate_limit"
