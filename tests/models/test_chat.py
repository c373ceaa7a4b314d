"""The Chat Completions adapter against servers that deviate from the protocol."""

# ruff: noqa: E501

import asyncio
import json

import pytest

from support.provider import Call, HttpError, JsonDocument, RawStream, Reply, build_sse_stream
from support.provider_harness import build_call_delta, build_chat_stream, build_delta
from talaria import tool
from talaria.core import events
from talaria.core.errors import ModelError
from talaria.core.events import Image, Usage
from talaria.core.model import UserMessage

NORTH = '{"path":"north.txt"}'
SOUTH = '{"path":"south.txt"}'
PARALLEL_CALLS = [("read", NORTH), ("read", SOUTH)]
REASONING = "I should look at the clock before I answer."


@tool
def clock() -> str:
    """The time."""
    return "noon"


def get_valid_calls(reply):
    assert not any(call.fault for call in reply.calls)
    return [(call.name, call.arguments) for call in reply.calls]


def build_http_error(message, status=400):
    return HttpError(status, "error", message)


def test_one_shot_run_sends_one_request(harness, provider_harness):
    provider_harness.server.set_responses(Reply("Привет, 世界", split_characters=True))
    result = harness.run_cli("-z", "hi")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Привет, 世界\n", "")
    assert provider_harness.server.paths == ["/v1/chat/completions"]


@pytest.mark.parametrize(
    "deltas",
    [
        [build_call_delta(0, "a", "read", NORTH), build_call_delta(0, "b", "read", SOUTH)],
        [
            build_call_delta(0, "a", "read"),
            build_call_delta(0, arguments=NORTH),
            build_call_delta(0, "b", "read"),
            build_call_delta(1, arguments=SOUTH),
        ],
        [
            build_call_delta(0, "a", "read"),
            build_call_delta(0, "b", "read"),
            build_call_delta(0, "a", arguments=NORTH),
            build_call_delta(0, "b", arguments=SOUTH),
        ],
        [
            build_call_delta(0, "a", "read"),
            build_call_delta(1, "b", "read"),
            build_call_delta(1, arguments=SOUTH),
            build_call_delta(0, arguments=NORTH),
        ],
        [
            build_call_delta(0, "a", "read", NORTH[:5]),
            build_call_delta(0, "a", None, NORTH[5:]),
            build_call_delta(1, "a", "read"),
            build_call_delta(1, "a", None, SOUTH),
        ],
        [build_call_delta(0, "a", "read", NORTH), build_call_delta(0, "a", "read", SOUTH)],
        [
            build_call_delta(0, None, "read"),
            build_call_delta(0, arguments=NORTH),
            build_call_delta(0, None, "read"),
            build_call_delta(0, arguments=SOUTH),
        ],
        [build_call_delta(name="read", arguments=NORTH), build_call_delta(id="", name="read", arguments=SOUTH)],
        [
            build_call_delta(id="a", name="read"),
            build_call_delta(arguments=NORTH),
            build_call_delta(id="b", name="read"),
            build_call_delta(arguments=SOUTH),
        ],
        [build_call_delta(7, "a", "read", json.loads(NORTH)), build_call_delta(-1, "b", "read", json.loads(SOUTH))],
    ],
)
async def test_parallel_calls_are_not_merged(provider_harness, deltas):
    assert get_valid_calls(await provider_harness.call_model(build_chat_stream(*deltas))) == PARALLEL_CALLS


@pytest.mark.parametrize(
    "deltas",
    [
        [
            build_call_delta(0, "a", "read", ""),
            build_call_delta(0, "a", "read", NORTH[:7]),
            build_call_delta(0, "a", "read", NORTH[7:]),
        ],
        [build_call_delta(0, "a", "re"), build_call_delta(0, name="ad"), build_call_delta(0, arguments=NORTH)],
        [build_call_delta(0, arguments=NORTH[:7]), build_call_delta(0, "a", "read", NORTH[7:])],
        [
            build_call_delta(0, "a", "read", NORTH[:7]),
            build_call_delta(0, "b", "read", NORTH[7:9]),
            build_call_delta(0, "c", "", NORTH[9:]),
        ],
        [
            build_call_delta(0, "a", "read", NORTH[:3]),
            build_call_delta(0, arguments=NORTH[:12]),
            build_call_delta(0, arguments=NORTH),
        ],
        [
            build_call_delta(0, "a", "read", NORTH[:7]),
            build_call_delta(0, arguments=NORTH[7:]),
            build_call_delta(0, "a", "read", NORTH),
        ],
        [
            build_call_delta(0, "a", "read", NORTH[:7]),
            build_call_delta(0, arguments=NORTH[7:]),
            build_call_delta(0, arguments=NORTH),
        ],
        [build_call_delta(0, "a", "read", "{}"), build_call_delta(0, arguments=NORTH)],
        [
            build_call_delta(0, "a", "read", NORTH),
            build_call_delta(0, "a", "read", ""),
            build_call_delta(1, "", "", ""),
        ],
        [build_call_delta(0, "a", "read", NORTH[:7]), build_call_delta(1, arguments=NORTH[7:])],
        [build_delta(function_call={"name": "read"}), build_delta(function_call={"arguments": NORTH})],
        [build_call_delta(0, "a", "functions.read<|channel|>commentary", NORTH)],
    ],
)
async def test_irregular_chunks_are_assembled_into_one_call(provider_harness, deltas):
    assert get_valid_calls(await provider_harness.call_model(build_chat_stream(*deltas))) == [("read", NORTH)]


@pytest.mark.parametrize(
    "step", [Reply(calls=[Call("clock", "{}", "t0")]), Reply(calls=[Call("clock", "")], anonymous_calls=True)]
)
async def test_calls_with_duplicate_or_missing_ids_are_executed(harness, provider_harness, step):
    provider_harness.open_runtime([clock]).server.set_responses(step, step, Reply("Noon."))
    assert (await harness.run_turn()).text == "Noon."
    results = [message for message in provider_harness.server.requests[-1].messages if message["role"] == "tool"]
    assert len({message["tool_call_id"] for message in results}) == 2
    assert not provider_harness.server.validation_errors


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"path":"menu,}.txt",}', {"path": "menu,}.txt"}),
        ('{"path":"a\nb","n":[1,2, ]}', {"path": "a\nb", "n": [1, 2]}),
        (json.dumps(NORTH), json.loads(NORTH)),
        (f"```json\n{NORTH}\n```", json.loads(NORTH)),
        ('{"path":"\\ud83e\\udd89 \\ud83e"}', {"path": "🦉 \ufffd"}),
        ("null", {}),
        *(
            (bad, None)
            for bad in (NORTH + SOUTH, NORTH[:-1], "[1]", "{'path': 1}", '{"n":NaN}', "{,}", '{"n":1e999}', "[" * 5000)
        ),
    ],
)
async def test_arguments_are_repaired_only_when_unambiguous(provider_harness, arguments, expected):
    (call,) = (await provider_harness.call_model(build_chat_stream(build_call_delta(0, "a", "read", arguments)))).calls
    assert (json.loads(call.arguments), bool(call.fault)) == (expected or {}, expected is None)


@pytest.mark.parametrize("arguments", ['{"path":"plan.md","content":"Step 1: bu', ""])
async def test_truncated_tool_call_is_marked_invalid(provider_harness, arguments):
    response = Reply(calls=[Call("read", NORTH), Call("read", arguments)], finish="length")
    complete_call, truncated_call = (await provider_harness.call_model(response)).calls
    assert not complete_call.fault
    assert "cut off" in truncated_call.fault


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name":"read","arguments":{"path":"12","lines":3}}</tool_call>',
        '<tool_call>\n{"name":"read","parameters":"{\\"path\\":\\"12\\",\\"lines\\":3}"}',
        "<tool_call>\n<function=read>\n<parameter=path>\n12\n</parameter>\n<parameter=lines>3</parameter></function></tool_call>",
        "<tool_call>read<arg_key>path</arg_key><arg_value>12</arg_value><arg_key>lines</arg_key><arg_value>3</arg_value></tool_call>",
        '<function_calls><invoke name="read"><parameter name="path">12</parameter><parameter name="lines">3</parameter></invoke></function_calls>',
        '<function=read>{"path":"12","lines":3}</function>',
        '[TOOL_CALLS]read[ARGS]{"path":"12","lines":3}',
    ],
)  # fmt: skip
async def test_tool_call_in_text_markup_is_parsed(provider_harness, text):
    reply = await provider_harness.call_model(
        build_chat_stream(*(build_delta(content=character) for character in f"Looking. {text}"))
    )
    assert get_valid_calls(reply) == [("read", '{"path":"12","lines":3}')]
    assert reply.text == provider_harness.displayed_text == "Looking. "


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name":"wipe","arguments":{}}</tool_call>',
        '<tool_call>{"name":"read","arguments":{"path":"a',
        "<tool_call><function=read><parameter=path>a",
        "<tool_call><function=read><parameter=path>a</parameter>",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>?",
    ],
)
async def test_invalid_call_markup_is_reported_to_the_model_and_not_displayed(provider_harness, text):
    reply = await provider_harness.call_model(Reply(text))
    assert reply.calls[0].fault
    assert not reply.text
    assert not provider_harness.displayed_text


@pytest.mark.parametrize(
    "text",
    [
        'So:\n```xml\n<tool_call>{"name":"clock","arguments":{}}</tool_call>\n```',
        'Write `<tool_call>{"name":"clock"}</tool_call>` or `<think>`.',
        'So:\n\n    <tool_call>{"name":"clock"}</tool_call>\n\n> <tool_call>{"name":"clock"}</tool_call>',
        "The <tool_call> tag opens a call, and <think> a thought; </think> ends it.",
    ],
)
async def test_quoted_call_markup_stays_text(provider_harness, text):
    reply = await provider_harness.call_model(Reply(text))
    assert (reply.text, reply.calls) == (text, ())


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_and_signatures_are_replayed_after_a_restart(harness, provider_harness, field):
    signature_fields = {"google": {"thought_signature": "Zm9v"}}
    details = [{"type": "reasoning.text", "index": 0, "text": part} for part in (REASONING[:9], REASONING[9:])]
    details.append({"type": "reasoning.text", "index": 0, "signature": "c2ln"})
    thinking = [build_delta(**{field: detail.get("text")}, reasoning_details=[detail]) for detail in details]
    provider_harness.open_runtime([clock]).server.set_responses(
        build_chat_stream(*thinking, build_call_delta(0, "a", "clock", "{}", extra_content=signature_fields)),
        Reply("Noon."),
    )
    await harness.run_turn()
    conversation = harness.conversation_id
    provider_harness.open_runtime([clock])
    harness.conversation_id = conversation
    await harness.run_turn("Again.")
    sent_message = provider_harness.server.requests[-1].messages[2]
    assert sent_message[field] == REASONING
    assert sent_message["tool_calls"][0]["extra_content"] == signature_fields
    assert sent_message["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": REASONING, "signature": "c2ln"}
    ]
    assert repr(harness.get_events(events.Reply)[0]).count(REASONING) == 1


async def test_history_is_reencoded_for_the_fallback_model(harness, provider_harness, fallback_server):
    def require_reasoning_and_signature(request):
        call = request.messages[2]["tool_calls"][0]
        if "reasoning_content" not in request.messages[2]:
            return build_http_error("The reasoning_content in the thinking mode must be passed back to the API.")
        if "extra_content" not in call:
            return build_http_error("Function call is missing a thought_signature")
        return Reply("Noon.")

    first_response = build_chat_stream(
        build_delta(reasoning_content=REASONING), build_call_delta(0, "a", "clock", "{}", extra_content={"own": "Zm9v"})
    )
    provider_harness.open_runtime([clock], {"fallback": [{"name": "other", "base_url": fallback_server.base_url}]})
    provider_harness.server.set_responses(first_response, build_http_error("Down.", 503))
    fallback_server.set_responses(require_reasoning_and_signature)
    assert (await harness.run_turn()).text == "Noon."
    assert not any(REASONING in request.raw.decode() or b"Zm9v" in request.raw for request in fallback_server.requests)
    assert harness.get_events(events.Reply)[0].calls[0].extra == {"extra_content": {"own": "Zm9v"}}


async def test_reasoning_is_omitted_after_the_server_rejects_it(harness, provider_harness):
    def reject_reasoning(request):
        if "reasoning" in request.messages[2]:
            return build_http_error("property 'reasoning' is unsupported")
        return Reply("Noon.")

    provider_harness.open_runtime([clock]).server.set_responses(
        build_chat_stream(build_delta(reasoning=REASONING), build_call_delta(0, "a", "clock", "{}")), reject_reasoning
    )
    assert (await harness.run_turn()).text == "Noon."


@pytest.mark.parametrize("chunks", [["<thi", "nk>maybe 7</th", "ink>It is 9."], ["maybe 7", "</think>\n\nIt is 9."]])
async def test_think_tags_are_parsed_as_reasoning(provider_harness, chunks):
    reply = await provider_harness.call_model(build_chat_stream(*(build_delta(content=chunk) for chunk in chunks)))
    assert (reply.text, provider_harness.displayed_text, reply.reasoning) == ("It is 9.", "It is 9.", "maybe 7")


@pytest.mark.parametrize("empty_response", [Reply(" \n"), build_chat_stream(build_delta(reasoning_content="Hm."))])
async def test_empty_replies_are_retried_then_reported(harness, provider_harness, empty_response):
    provider_harness.open_runtime([clock], retries=4).server.set_responses(
        Reply(calls=[Call("clock", "{}")]), empty_response
    )
    outcome = await harness.run_turn()
    assert outcome.status == "failed"
    assert "clock ×1" in str(outcome)
    assert len(provider_harness.server.requests) == 4
    assert len(harness.get_events(events.Reply)) == 1


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (b'data: {"error":{"code":429,"message":"slow down"}}\n\n', "rate_limit"),
        (b"event: error\ndata: upstream went away\n\n", "server"),
        (b'error: {"code":400,"message":"the request exceeds the available context size"}\n\n', "overflow"),
        (b'{"error":"invalid api key"}', "auth"),
        (b'[{\n"error": {"code": 503, "message": "overloaded"}\n}]', "server"),
        (b'data: {"choices":[{"delta":{"content":"x"},"finish_reason":"error"}]}\n\ndata: [DONE]\n\n', "server"),
        (b"<html>\n\n<p>Welcome to nginx</p>", "request"),
        (b'data: {"choices":"none"}\n\n', "server"),
        (b'data: {"choices":[{"delta":{"content":"a\n\ndata: [DONE]\n\n', "network"),
    ],
)
async def test_error_inside_http_200_is_raised(provider_harness, body, fault):
    with pytest.raises(ModelError) as raised:
        await provider_harness.call_model(RawStream([body]))
    assert raised.value.fault == fault


@pytest.mark.parametrize(
    "broken_stream",
    [
        build_sse_stream(build_delta(content="The total is"), cut=True),
        build_sse_stream(build_delta(content="The total is")),
        build_sse_stream(
            build_delta(content="The total is"), *[build_delta(content="")] * 200, build_delta("stop"), pause=0.05
        ),
    ],
)
async def test_dropped_or_stalled_stream_is_retried_without_duplicate_text(provider_harness, broken_stream):
    provider_harness.open_runtime(retries=1, stall_timeout=0.3)
    reply = await provider_harness.call_model(broken_stream, Reply("The total is 9."))
    assert reply.text == provider_harness.displayed_text == "The total is 9."
    assert "Trying again" in provider_harness.status_text


async def test_first_token_timeout_is_independent_of_stall_timeout(provider_harness):
    slow_stream = RawStream(
        [b": waiting\n\n"] * 6 + [b"".join(build_chat_stream(build_delta(content="Hi.")).chunks)], pause=0.05
    )
    assert (await provider_harness.open_runtime(stall_timeout=0.1).call_model(slow_stream)).text == "Hi."
    with pytest.raises(ModelError, match=r"sent nothing for 0\.1 s"):
        await provider_harness.open_runtime(first_token_timeout=0.1).call_model(slow_stream)


async def test_usage_is_the_last_nonzero_total(provider_harness):
    def build_usage(output, **fields):
        return {"usage": {"prompt_tokens": 100, "completion_tokens": output, **fields}}

    cached = build_usage(15, prompt_tokens_details={"cached_tokens": 60}, completion_tokens_details=None, cost=0.5)
    chunks = [
        {"choices": []},
        build_delta(content="a") | build_usage(4),
        build_delta(content="b") | build_usage(9),
        build_delta("stop"),
        cached,
    ]
    reply = await provider_harness.call_model(build_sse_stream(*chunks, {"usage": {"prompt_tokens": 0}}))
    assert reply.usage == Usage(40, 60, 0, 15, cost=0.5)


@pytest.mark.parametrize(
    "response",
    [
        JsonDocument({"choices": [{"message": {"content": "Hi 🦉"}}]}),
        build_sse_stream(build_delta(content="Hi \ud83e"), build_delta(content="\udd89"), "[DONE]"),
        build_sse_stream(build_delta("", content="Hi"), "ping", build_delta("stop", content=" 🦉"), cut=True),
        build_chat_stream(
            build_delta(content=[{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "Hi 🦉"}])
        ),
        build_chat_stream(build_delta(content="Hi 🦉"), {"choices": [{"delta": {}, "message": {"content": "Hi 🦉"}}]}),
        build_chat_stream(build_delta(content="Hi 🦉", tool_calls=None, role=None) | {"error": None, "usage": None}),
    ],
)
async def test_nonstandard_text_responses_are_parsed(provider_harness, response):
    assert (await provider_harness.call_model(response)).text == provider_harness.displayed_text == "Hi 🦉"


async def test_max_output_above_the_model_limit_is_reduced_and_cached(harness, provider_harness):
    def limit_max_tokens(request):
        message = "max_tokens is too large: 50000. This model supports at most 4096 completion tokens."
        return Reply("Hi.") if request.body["max_tokens"] <= 4096 else build_http_error(message)

    provider_harness.server.set_responses(limit_max_tokens)
    for _ in range(2):
        provider_harness.open_runtime(max_output=50_000)
        assert (await harness.run_turn()).ok
        assert not harness.get_events(events.Compacted)
    assert [request.body["max_tokens"] for request in provider_harness.server.requests] == [50_000, 4096, 4096]


async def test_context_window_from_an_overflow_error_is_cached(harness, provider_harness):
    def limit_context(request):
        if len(request.raw) >= 64_000:
            return build_http_error("This model's maximum context length is 16000 tokens.")
        return Reply("Hi.")

    provider_harness.open_runtime(context_length=200_000).server.set_responses(limit_context)
    assert (await harness.run_turn("word " * 20_000)).ok
    assert (await provider_harness.open_runtime(context_length=200_000).get_model()).info.window == 16_000
    assert (await provider_harness.open_runtime(context_length=32_000).get_model()).info.window == 32_000


async def test_rejected_fields_are_omitted_from_later_requests(provider_harness):
    def reject_new_fields(request):
        if "stream_options" in request.body:
            return build_http_error("Unknown field: stream_options", 422)
        if "max_tokens" in request.body:
            return build_http_error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return build_http_error("image input is not supported", 500) if b"image_url" in request.raw else Reply("Hi.")

    messages = (UserMessage("See?", (Image("image/png", b"png"),)),)
    for _ in range(2):
        assert (await provider_harness.call_model(reject_new_fields, max_output=99, messages=messages)).text == "Hi."
    assert len(provider_harness.server.requests) == 5
    assert "does not accept images" in provider_harness.status_text
    assert "cannot see images" in provider_harness.server.requests[-1].text()
    assert not (await provider_harness.get_model()).info.vision


async def test_server_without_tool_support_switches_to_planner_mode(provider_harness):
    def reject_tools(request):
        if request.is_turn:
            return build_http_error("m does not support tools")
        return Reply('{"thought":"","tool":"clock","args":{}}')

    assert get_valid_calls(await provider_harness.call_model(reject_tools)) == [("clock", "{}")]
    assert "planner" in provider_harness.status_text
    with pytest.raises(ModelError, match="does not support tools"):
        await provider_harness.open_runtime(tool_mode="native").call_model(reject_tools)


async def test_connections_are_reused_and_concurrent_requests_succeed(provider_harness):
    for _ in range(5):
        await provider_harness.call_model(Reply("Hi."))
    assert provider_harness.server.connections == 1
    replies = await asyncio.gather(*(provider_harness.call_model() for _ in range(100)))
    assert {reply.text for reply in replies} == {"Hi."}
