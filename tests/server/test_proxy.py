"""The model proxy, tested with the official OpenAI client against a fake provider."""

import json

import openai
import pytest

from support.protocols import (
    assert_valid,
    build_anthropic_stream,
    build_ollama_routes,
    build_ollama_stream,
    build_responses_stream,
)
from support.provider import FakeProvider, HttpError, JsonDocument, RawStream, Reply, build_sequence_script

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": WEATHER}]
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
CALLS = [("call_a", "weather", '{"city":"Москва"}'), ("call_b", "weather", '{"city":"北京"}')]
STREAMS = {
    "responses": ("/v1/responses", build_responses_stream),
    "anthropic": ("/v1/messages", build_anthropic_stream),
}


@pytest.fixture
def upstream():
    with FakeProvider() as server:
        yield server


@pytest.fixture
def proxy(serve, upstream):
    async def start(protocol="responses", proxy=None, **settings):
        model = {"provider": "custom", "name": "m", "base_url": upstream.base_url, "protocol": protocol, "retries": 0}
        config = {"model": model, "server": {"proxy": {"enabled": True, **(proxy or {})}}, **settings}
        start.server = await serve(
            config=json.dumps(config), use_configured_model=True, env="API_SERVER_PROXY_KEY=for-programs"
        )
        return start.server.create_openai_client("/proxy/v1", "for-programs", max_retries=0)

    return start


async def request_completion(client, stream=False, **fields):
    fields = {"model": "m", "messages": MESSAGES, **fields}
    if not stream:
        return await client.chat.completions.create(**fields)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    async for chunk in await client.chat.completions.create(
        **fields, stream=True, stream_options={"include_usage": True}
    ):
        state.handle_chunk(openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict()))
    return state.get_final_completion()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", STREAMS)
async def test_tool_call_round_trip(proxy, upstream, protocol, stream):
    path, build_reply = STREAMS[protocol]
    upstream.routes[path] = build_sequence_script(
        build_reply(calls=CALLS, thinking="Hm."), build_reply("Snow, and sun.")
    )
    client = await proxy(protocol)
    (first,) = (await request_completion(client, stream, tools=TOOLS, tool_choice="required")).choices
    assert first.finish_reason == "tool_calls"
    assert [(call.id, call.function.name, call.function.arguments) for call in first.message.tool_calls] == CALLS
    results = [
        {"role": "tool", "tool_call_id": call_id, "content": f"result of {call_id}"} for call_id, *_ in CALLS[::-1]
    ]
    second = await request_completion(
        client, stream, tools=TOOLS, messages=[*MESSAGES, first.message.to_dict(), *results]
    )
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Snow, and sun.", "stop")
    first_body, second_body = (request.body for request in upstream.routed if request.path == path)
    assert_valid(protocol, first_body)
    assert_valid(protocol, second_body)
    assert first_body["tools"][0]["name"] == "weather" and first_body["tool_choice"] in ("required", {"type": "any"})
    assert (
        "result of call_a" in str(second_body)
        and "previous_response_id" not in second_body
        and not second_body.get("store")
    )
    assert protocol != "responses" or (
        second_body["store"] is False and "encrypted_content" in str(second_body["input"])
    )
    (usage_row,) = (await proxy.server.request_json("GET /api/usage?by=purpose"))["rows"]
    assert (usage_row["name"], usage_row["calls"], usage_row["tokens"]) == ("proxy", 2, 2 * second.usage.total_tokens)
    assert proxy.server.runtime.conversations.list_ids() == []


async def test_fields_are_forwarded_or_rejected(proxy, upstream):
    upstream.routes["/v1/responses"] = build_responses_stream(calls=CALLS)
    client = await proxy()
    named_tool = {"type": "function", "function": {"name": "weather"}}
    fields = {"store": True, "top_p": 0.5, "max_tokens": 99, "presence_penalty": 0, "parallel_tool_calls": False}
    answer = await request_completion(client, model="other", tools=TOOLS, tool_choice=named_tool, **fields)
    expected = {"model": "other", "store": True, "top_p": 0.5, "max_output_tokens": 99}
    assert expected.items() <= upstream.routed[-1].body.items() and len(answer.choices[0].message.tool_calls) == 1
    assert upstream.routed[-1].body["tool_choice"] == {"type": "function", "name": "weather"}
    orphan_tool_result = [*MESSAGES, {"role": "tool", "tool_call_id": "x", "content": "?"}]
    for invalid_fields in (
        {"stop": "END"},
        {"n": 2},
        {"extra_body": {"enable_thinking": False}},
        {"tool_choice": named_tool},
        {"messages": orphan_tool_result},
    ):
        with pytest.raises(openai.BadRequestError):
            await request_completion(client, **invalid_fields)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (HttpError(500, "down", "It is down."), 502),
        (HttpError(401, "invalid_api_key", "Wrong key."), 502),
        (HttpError(429, "rate_limit_exceeded", "Slow down.", {"Retry-After": "7"}), 429),
        (HttpError(400, "context_length_exceeded", "The maximum context length is 8192 tokens."), 400),
        (build_responses_stream(), 502),
        (build_responses_stream(calls=[("c", "weather", '{"city": ')]), 502),
    ],
)
async def test_upstream_error_is_mapped_to_an_http_status(proxy, upstream, stream, fault, status):
    upstream.routes["/v1/responses"] = fault
    with pytest.raises(openai.APIStatusError) as raised:
        await request_completion(await proxy(), stream, tools=TOOLS)
    assert raised.value.status_code == status
    assert raised.value.response.headers.get("retry-after") == ("7" if status == 429 else None)


async def test_truncated_upstream_stream_ends_in_an_error(proxy, upstream):
    upstream.routes["/v1/responses"] = RawStream(build_responses_stream("Half of it").chunks[:4], cut=True)
    received = []
    with pytest.raises(openai.APIError, match="Lost the model"):
        async for chunk in await (await proxy()).chat.completions.create(model="m", messages=MESSAGES, stream=True):
            received.append((chunk.choices[0].delta.content, chunk.choices[0].finish_reason))
    assert received == [("Half ", None)]


async def test_spending_caps_are_enforced(proxy, upstream):
    upstream.set_responses(Reply("Hi."))
    client = await proxy("chat", spending={"day_tokens": 60})
    await request_completion(client, stop="END")
    assert upstream.requests[0].body["stop"] == ["END"]
    for request in (request_completion(client), client.embeddings.create(model="e", input="word " * 50)):
        with pytest.raises(openai.RateLimitError, match=r"spending\.day_tokens"):
            await request
    assert len(upstream.requests) == 1


async def test_embeddings_use_the_configured_embedding_provider(proxy, upstream):
    with FakeProvider() as embedding_provider:
        embedding_provider.routes["/v1/embeddings"] = JsonDocument(
            {"data": [{"embedding": [0.5, 1]}], "usage": {"prompt_tokens": 3}}
        )
        client = await proxy(
            proxy={"embeddings": {"base_url": embedding_provider.base_url, "name": "e", "api_key": "second-key"}}
        )
        for api_client in (client, proxy.server.create_openai_client()):
            assert (await api_client.embeddings.create(model="default", input=["a"])).data[0].embedding == [0.5, 1]
    assert (embedding_provider.routed[0].body["model"], embedding_provider.routed[0].headers["authorization"]) == (
        "e",
        "Bearer second-key",
    )
    assert (await proxy.server.request_json("GET /api/usage"))["total"]["input"] == 6 and not upstream.paths
    assert [model.id async for model in client.models.list()] == ["default", "m"]


async def test_proxy_is_disabled_by_default(serve):
    server = await serve()
    for request in (
        request_completion(server.create_openai_client("/proxy/v1")),
        server.create_openai_client().embeddings.create(model="e", input="a"),
    ):
        with pytest.raises(openai.NotFoundError, match=r"server\.proxy\.enabled"):
            await request


async def test_open_weight_model_fields_are_forwarded(proxy, upstream):
    upstream.routes["/v1/chat/completions"] = Reply("Hi.")
    fields = {"enable_thinking": False, "top_k": 20, "chat_template_kwargs": {"enable_thinking": False}}
    await request_completion(await proxy("chat"), extra_body=fields)
    assert fields.items() <= upstream.routed[-1].body.items()


OUTPUT_SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
STRICT_TOOLS = [{"type": "function", "function": WEATHER | {"strict": True}}]
STRICT_RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": OUTPUT_SCHEMA, "strict": True}}


@pytest.mark.parametrize(("protocol", "strict_count"), [("chat", 2), ("responses", 2), ("anthropic", 1)])
async def test_strict_and_user_fields_are_forwarded(proxy, upstream, protocol, strict_count):
    """Anthropic's output format has no `strict` field, because it is always enforced."""
    path, reply = STREAMS.get(protocol, ("/v1/chat/completions", Reply))
    upstream.routes[path] = reply("{}")
    await request_completion(
        await proxy(protocol), tools=STRICT_TOOLS, response_format=STRICT_RESPONSE_FORMAT, user="anna-7"
    )
    upstream_body = upstream.routed[-1].body
    assert_valid(protocol, upstream_body)
    assert json.dumps(upstream_body).count('"strict": true') == strict_count and "anna-7" in json.dumps(upstream_body)


async def test_rejected_strict_schema_is_an_error_and_does_not_affect_later_requests(proxy, upstream):
    schema_error = HttpError(400, "invalid_request_error", "Invalid schema for response_format.")
    upstream.routes["/v1/chat/completions"] = build_sequence_script(schema_error, Reply("{}"))
    client = await proxy("chat")
    with pytest.raises(openai.BadRequestError, match="Invalid schema"):
        await request_completion(client, response_format=STRICT_RESPONSE_FORMAT)
    await request_completion(client, response_format=STRICT_RESPONSE_FORMAT)
    assert upstream.routed[-1].body["response_format"]["json_schema"]["strict"] is True


async def test_ollama_gets_sampling_options_and_rejects_strict_tools(proxy, upstream):
    upstream.routes |= build_ollama_routes() | {"/api/chat": build_ollama_stream("{}")}
    client = await proxy("ollama")
    await request_completion(client, seed=0, stop="END", temperature=0.5, response_format=STRICT_RESPONSE_FORMAT)
    upstream_body = upstream.routed[-1].body
    assert_valid("ollama", upstream_body)
    assert {"seed": 0, "stop": ["END"], "temperature": 0.5}.items() <= upstream_body["options"].items()
    assert upstream_body["format"] == OUTPUT_SCHEMA
    with pytest.raises(openai.BadRequestError, match="`strict` in `tools`"):
        await request_completion(client, tools=STRICT_TOOLS)


async def test_unsupported_field_is_rejected_by_name(proxy, upstream):
    planner = {"provider": "custom", "name": "p", "base_url": upstream.base_url, "tool_mode": "planner"}
    client = await proxy(auxiliary={"fast": planner})
    unsupported = {
        "top_a": {"top_a": 0.5},
        "seed": {"seed": 1},
        "service_tier": {"service_tier": "priority"},
        "defer": {"tools": [{"type": "function", "function": WEATHER | {"defer": True}}]},
        "stict": {"response_format": {"type": "json_schema", "json_schema": {"schema": OUTPUT_SCHEMA, "stict": True}}},
        "strict": {"model": "fast", "tools": STRICT_TOOLS},
    }
    for name, fields in unsupported.items():
        with pytest.raises(openai.BadRequestError, match=name):
            await request_completion(client, extra_body=fields)
    with pytest.raises(openai.BadRequestError, match="truncate"):
        await client.embeddings.create(model="e", input="a", extra_body={"truncate": True})
    assert not upstream.requests and not upstream.routed
