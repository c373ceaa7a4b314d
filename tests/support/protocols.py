"""Fake response streams for the protocols other than Chat Completions, and strict validation of requests."""

import json
import re
from collections.abc import Iterator
from functools import cache

from support.provider import JsonDocument, RawStream, build_sse_stream, find_history_error


def _split_in_half(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def build_anthropic_stream(text="", calls=(), thinking=None, signature="c2ln", stop=None):
    """Return a Messages API stream. `calls` are (id, name, raw arguments) tuples."""
    blocks = []
    if thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": part} for part in _split_in_half(thinking)]
        deltas.append({"type": "signature_delta", "signature": signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if text:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": part} for part in _split_in_half(text)])
        )
    for id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in _split_in_half(arguments)]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, deltas))
    usage = {"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 1}
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-x",
        "content": [],
        "usage": usage,
    }
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop_delta = {"stop_reason": stop or ("tool_use" if calls else "end_turn"), "stop_sequence": None}
    final_usage = {"output_tokens": 25, "output_tokens_details": {"thinking_tokens": 5}}
    return build_sse_stream(
        *events, {"type": "message_delta", "delta": stop_delta, "usage": final_usage}, {"type": "message_stop"}
    )


def build_responses_stream(text="", calls=(), thinking=None, incomplete=None):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-x", "output": [], "tools": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "status": "in_progress"}
    events = [{"type": "response.created", "response": response}]
    items = []

    def add_item(initial_item, final_fields, *item_events):
        position = {"output_index": len(items)}
        events.append({"type": "response.output_item.added", "item": initial_item, **position})
        events.extend({**event, "item_id": initial_item["id"], **position} for event in item_events)
        events.append({"type": "response.output_item.done", "item": initial_item | final_fields, **position})
        items.append(initial_item | final_fields)

    if thinking is not None:
        delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        final_fields = {"summary": [{"type": "summary_text", "text": thinking}], "encrypted_content": "whole"}
        initial_item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "part"}
        add_item(initial_item, final_fields, *(delta | {"delta": part} for part in _split_in_half(thinking)))
    if text:
        part = {"type": "output_text", "text": "", "annotations": []}
        initial_item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "in_progress", "content": []}
        final_fields = {"status": "completed", "content": [part | {"text": text}]}
        final_fields["phase"] = "commentary" if calls else "final_answer"
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        part_added = {"type": "response.content_part.added", "content_index": 0, "part": part}
        add_item(initial_item, final_fields, part_added, *(delta | {"delta": chunk} for chunk in _split_in_half(text)))
    for id, name, arguments in calls:
        initial_item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": ""}
        deltas = (
            {"type": "response.function_call_arguments.delta", "delta": part} for part in _split_in_half(arguments)
        )
        add_item(initial_item, {"arguments": arguments, "status": "completed"}, *deltas)
    usage = {"input_tokens": 240, "output_tokens": 25, "total_tokens": 265}
    usage["input_tokens_details"] = {"cached_tokens": 200, "cache_write_tokens": 30}
    usage["output_tokens_details"] = {"reasoning_tokens": 5}
    status = "incomplete" if incomplete else "completed"
    final_response = {
        "status": status,
        "output": items,
        "usage": usage,
        "incomplete_details": incomplete and {"reason": incomplete},
    }
    events.append({"type": f"response.{status}", "response": response | final_response})
    return build_sse_stream(*(event | {"sequence_number": number} for number, event in enumerate(events)))


def build_gigachat_stream(text="", calls=(), finish=None):
    envelope = {"created": 1, "model": "GigaChat-2:2.0", "object": "chat.completion"}
    final_delta = {"content": ""}
    for _, name, arguments in calls:
        final_delta |= {
            "function_call": {"name": name, "arguments": json.loads(arguments)},
            "functions_state_id": "state-1",
        }
    final_choice = {"index": 0, "delta": final_delta, "finish_reason": finish or ("function_call" if calls else "stop")}
    usage = {"prompt_tokens": 40, "completion_tokens": 25, "total_tokens": 65, "precached_prompt_tokens": 200}
    choices = [{"index": 0, "delta": {"role": "assistant", "content": part}} for part in _split_in_half(text)]
    return build_sse_stream(
        *(envelope | {"choices": [choice]} for choice in choices),
        envelope | {"choices": [final_choice], "usage": usage},
        "[DONE]",
    )


def build_ollama_stream(text="", calls=(), thinking=""):
    messages = [{"content": "", "thinking": thinking}, *({"content": part} for part in _split_in_half(text))]
    for _, name, arguments in calls:
        messages.append(
            {"content": "", "tool_calls": [{"function": {"name": name, "arguments": json.loads(arguments)}}]}
        )
    lines = [{"model": "qwen", "message": {"role": "assistant", **message}, "done": False} for message in messages]
    final_fields = {"done": True, "done_reason": "stop", "prompt_eval_count": 240, "eval_count": 25}
    lines.append({"model": "qwen", "message": {"role": "assistant", "content": ""}, **final_fields})
    return RawStream([json.dumps(line).encode() + b"\n" for line in lines], pause=0)


def build_ollama_routes(largest=131_072, loaded=4_096, parameters=""):
    description = {"model_info": {"qwen.context_length": largest}, "parameters": parameters, "capabilities": ["tools"]}
    return {
        "/api/tags": JsonDocument({"models": [{"name": "nomic-embed-text:latest"}, {"name": "qwen:latest"}]}),
        "/api/show": JsonDocument(description),
        "/api/ps": JsonDocument({"models": [{"name": "qwen:latest", "context_length": loaded}]}),
        "/api/chat": build_ollama_stream("OK"),
    }


@cache
def _get_validator(protocol):
    from pydantic import TypeAdapter

    if protocol == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif protocol == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    elif protocol == "gigachat":
        from gigachat.models import Chat as Params
    elif protocol == "ollama":
        from ollama._types import ChatRequest as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    return TypeAdapter(Params)


def _find_dropped_keys(sent, validated, path=""):
    """Yield the path of each key of `sent` that is missing from `validated`.

    Pydantic validates lists only as they are iterated, and silently drops unknown keys.
    """
    validated = validated.model_dump(by_alias=True) if hasattr(validated, "model_dump") else validated
    if isinstance(sent, dict):
        for key, value in sent.items():
            yield from (
                _find_dropped_keys(value, validated[key], f"{path}.{key}") if key in validated else [f"{path}.{key}"]
            )
    elif isinstance(sent, list):
        for sent_item, validated_item in zip(
            sent, list(validated) if isinstance(validated, Iterator) else validated, strict=True
        ):
            yield from _find_dropped_keys(sent_item, validated_item, path)


def assert_valid(protocol, body, extensions=()):
    """Validate `body` against the vendor's SDK types, and then against the rules that types cannot express."""
    allowed_extras = {"ollama": (".truncate", ".shift")}.get(protocol, ())
    unknown_keys = set(_find_dropped_keys(body, _get_validator(protocol).validate_python(body))) - {
        *allowed_extras,
        *extensions,
    }
    assert not unknown_keys, unknown_keys
    _RULES[protocol](body)


def _check_chat_rules(body):
    assert find_history_error(body["messages"]) is None
    assert all(message["content"] or message.get("tool_calls") for message in body["messages"])


def _check_anthropic_rules(body):
    messages = body["messages"]
    open_call_ids = []
    assert [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    assert json.dumps(body).count('"cache_control"') <= 4 and "temperature" not in body
    for message in messages:
        blocks = message["content"]
        assert blocks and [block.get("tool_use_id") for block in blocks[: len(open_call_ids)]] == open_call_ids
        assert sum(block["type"] == "tool_result" for block in blocks) == len(open_call_ids)
        inner = [part for block in blocks for part in block.get("content", [block])]
        assert all(part["text"].strip() for part in inner if part["type"] == "text")
        open_call_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in open_call_ids)


def _check_responses_rules(body):
    open_call_ids = []
    assert body["store"] is False
    for item, next_item in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item.get("type") == "function_call":
            open_call_ids.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            open_call_ids.remove(item["call_id"])
        elif item.get("type") == "reasoning":
            assert next_item.get("id")
        else:
            assert not open_call_ids and item["role"] != "system"
    assert not open_call_ids


def _check_gigachat_rules(body):
    messages = body["messages"]
    assert all(message["role"] != "system" for message in messages[1:])
    for message, next_message in zip(messages, [*messages[1:], {}], strict=True):
        assert ("function_call" in message) == (next_message.get("role") == "function")
        assert message["role"] != "function" or isinstance(json.loads(message["content"]), dict)
    assert not re.search(r'"(anyOf|\$ref)"', json.dumps(body.get("functions")))


def _check_ollama_rules(body):
    from ollama import Message, Options

    for message in body["messages"]:
        assert set(message) <= set(Message.model_fields)
        Message.model_validate({**message, "images": [{"value": image} for image in message.get("images", ())]})
    assert set(body["options"]) <= set(Options.model_fields)
    call_count = sum(len(message.get("tool_calls", ())) for message in body["messages"])
    assert call_count == sum(message["role"] == "tool" for message in body["messages"])


_RULES = {
    "chat": _check_chat_rules,
    "anthropic": _check_anthropic_rules,
    "responses": _check_responses_rules,
    "gigachat": _check_gigachat_rules,
    "ollama": _check_ollama_rules,
}
