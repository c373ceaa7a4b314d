"""Ollama's native chat API, the only one in which a request can set its window and forbid silent prompt truncation."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, override

from talaria.core.events import Usage
from talaria.core.model import AssistantMessage, Message, Request, ResultMessage
from talaria.models.endpoint import Endpoint
from talaria.models.protocols.adapter import ProtocolAdapter, encode_image
from talaria.models.protocols.chat import encode_function_tool
from talaria.models.protocols.reply_builder import ReplyBuilder, get_token_count
from talaria.models.protocols.stream_decoder import Json
from talaria.models.protocols.tool_call_parser import dump_json

_LEVELS = {"minimal": "low", "xhigh": "high", "max": "high"}


class OllamaAdapter(ProtocolAdapter):
    path = "/api/chat"
    supports_strict_tools = False
    quirk_patterns: ClassVar[Mapping[str, str]] = {"no_levels": r"think value"}

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.quirks.add("no_forced_choice")

    @override
    def create_event_handler(self, builder: ReplyBuilder) -> Callable[[Json], None]:
        return partial(_handle_event, builder)

    @override
    def encode_request(self, request: Request) -> Json:
        options = {"num_ctx": self.info.window, "num_predict": request.max_output, "temperature": request.temperature}
        system = [{"role": "system", "content": request.system}] if request.system else []
        body: Json = {
            "model": self.info.name,
            "messages": [*system, *map(self._encode_message, request.messages)],
            "stream": True,
            "truncate": False,
            "shift": False,
            "format": request.schema,
            "options": {key: value for key, value in options.items() if value is not None},
        }
        if request.tools and request.tool_choice != "none":
            body["tools"] = [_move_defaults_to_descriptions(encode_function_tool(tool)) for tool in request.tools]
        if effort := request.reasoning:
            body["think"] = effort != "none" and ("no_levels" in self.quirks or _LEVELS.get(effort, effort))
        return body

    def _encode_message(self, message: Message) -> Json:
        if isinstance(message, AssistantMessage):
            reply = message.reply
            calls = [{"function": {"name": call.name, "arguments": json.loads(call.arguments)}} for call in reply.calls]
            extras = {"tool_calls": calls, "thinking": reply.reasoning if reply.origin == self.origin else ""}
            return {"role": "assistant", "content": reply.text} | {key: value for key, value in extras.items() if value}
        role = {"role": "tool", "tool_name": message.name} if isinstance(message, ResultMessage) else {"role": "user"}
        images = {"images": list(map(encode_image, message.images))} if message.images else {}
        return {**role, "content": message.text, **images}


def _move_defaults_to_descriptions(tool: Json) -> Json:
    """Return `tool` with each parameter's `default` in its description, because Ollama drops that keyword."""

    def describe_default(schema: Json) -> Json:
        if not isinstance(schema, dict) or "default" not in schema:
            return schema
        description = f"{schema.get('description', '')} Default: {json.dumps(schema['default'], ensure_ascii=False)}."
        return {key: value for key, value in schema.items() if key != "default"} | {"description": description.strip()}

    parameters = tool["function"]["parameters"]
    properties = {name: describe_default(schema) for name, schema in parameters.get("properties", {}).items()}
    return tool | {"function": tool["function"] | {"parameters": parameters | {"properties": properties}}}


def _handle_event(builder: ReplyBuilder, event: Json) -> None:
    message = event.get("message") or {}
    builder.add_reasoning(message.get("thinking") or "")
    builder.add_text(message.get("content") or "")
    for call in message.get("tool_calls") or ():
        builder.add_call(call.get("id") or "", call["function"]["name"], dump_json(call["function"].get("arguments")))
    if event.get("done"):
        builder.model = event.get("model") or ""
        builder.finish = "length" if event.get("done_reason") == "length" else "stop"
        builder.usage = Usage(
            input=get_token_count(event, "prompt_eval_count"), output=get_token_count(event, "eval_count")
        )
