"""A scripted, agent-neutral OpenAI Chat Completions server on 127.0.0.1.

The server keeps no conversation state. The step number is encoded in the tool-call
ids, so any number of conversations can run at once and a retry replays its step.
"""

import json
import re
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

Json = dict[str, Any]
Ability = Literal["shell", "read"]

MODEL = "scripted"
MODEL_1M = "scripted-1m"
WINDOWS = {MODEL: 200_000, MODEL_1M: 1_048_576}

# Ability -> (tool names, argument names), both in order of preference.
TOOL_NAMES: dict[Ability, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "shell": (("terminal", "exec", "bash", "shell", "run_command"), ("command", "cmd")),
    "read": (("read_file", "read"), ("path", "file_path")),
}
AUXILIARY_REPLY = "Nothing to save. " * 120  # as long as a real summary, so that summaries are not free
CALL_ID = re.compile(r"call(\d{3})x")
TICKET = re.compile(r"ticket\d+")


@dataclass(frozen=True)
class Action:
    """One tool call, and text that its result must contain for the run to count."""

    ability: Ability
    argument: str
    expected: str = ""


@dataclass(frozen=True)
class Script:
    """A user prompt, the tool calls of each model response, and the final answer."""

    prompt: str
    steps: tuple[tuple[Action, ...], ...] = ()
    answer: str = "Yes"


@dataclass
class Request:
    """A recorded chat request. Times are `time.monotonic()`."""

    arrived: float
    body: Json
    step: int | None  # None for an auxiliary request: title, review, compression
    answered: float = 0.0


def get_text(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


def find_tool(body: Json, ability: Ability) -> tuple[str, str] | None:
    """Return the agent's (tool name, argument name) for an ability."""
    tools_by_name = {tool["function"]["name"]: tool["function"] for tool in body.get("tools") or []}
    names, arguments = TOOL_NAMES[ability]
    for name in names:
        properties = tools_by_name.get(name, {}).get("parameters", {}).get("properties", {})
        for argument in arguments:
            if argument in properties:
                return name, argument
    return None


def split_turn(body: Json) -> tuple[Json, list[Json]]:
    """Return the last assistant message (or {}) and the messages after it."""
    messages: list[Json] = body.get("messages", [])
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "assistant":
            return messages[index], messages[index + 1 :]
    return {}, messages


def find_step_index(body: Json, script: Script) -> int | None:
    """Return the script step that a request asks for, or None if it is auxiliary.

    A main-loop request offers a shell tool, and what is new in it is either the
    scripted prompt or the results of scripted calls.
    """
    if find_tool(body, "shell") is None:
        return None
    assistant, new_messages = split_turn(body)
    for call in assistant.get("tool_calls") or []:
        if match := CALL_ID.search(call["id"]):
            return int(match[1]) + 1
    has_prompt = any(message["role"] == "user" and script.prompt in get_text(message) for message in new_messages)
    return 0 if has_prompt else None


def build_reply(request: Request, script: Script) -> Json:
    """Return the assistant message that answers a request."""
    if request.step is None:
        return {"role": "assistant", "content": AUXILIARY_REPLY}
    if request.step >= len(script.steps):
        # Echo the newest ticket, so that a chat client can match the reply to its message.
        user_text = " ".join(get_text(message) for message in split_turn(request.body)[1] if message["role"] == "user")
        return {"role": "assistant", "content": " ".join([script.answer, *sorted(TICKET.findall(user_text))[-1:]])}
    calls = []
    for index, action in enumerate(script.steps[request.step]):
        tool = find_tool(request.body, action.ability)
        if tool is None:
            return {"role": "assistant", "content": f"No {action.ability} tool was offered."}
        function = {"name": tool[0], "arguments": json.dumps({tool[1]: action.argument})}
        calls.append({"id": f"call{request.step:03d}x{index}", "type": "function", "function": function})
    return {"role": "assistant", "content": None, "tool_calls": calls}


class LoopbackServer(ThreadingHTTPServer):
    """A threaded HTTP server on a free loopback port, serving from creation."""

    request_queue_size = 512

    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # agents disconnect when they exit
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def send_payload(self, payload: Json | str, status: int = 200) -> None:
        """Send a JSON object, or a string as an event stream."""
        is_stream = isinstance(payload, str)
        data = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class ModelHandler(Handler):
    server: ScriptedModel

    def do_GET(self) -> None:
        self.server.probes.append(f"GET {self.path}")
        models = {
            name: {"id": name, "object": "model", "context_length": size, "max_model_len": size}
            for name, size in WINDOWS.items()
        }
        if self.path == "/v1/models":
            self.send_payload({"object": "list", "data": list(models.values())})
        elif model := models.get(self.path.removeprefix("/v1/models/")):
            self.send_payload(model)
        else:
            self.send_payload({"error": {"message": "not found"}}, 404)

    def do_POST(self) -> None:
        arrived = time.monotonic()
        raw = self.read_body()
        if self.path != "/v1/chat/completions":
            self.server.probes.append(f"POST {self.path}")
            self.send_payload({"error": {"message": "not found"}}, 404)
            return
        body = json.loads(raw)
        script = self.server.script
        request = Request(arrived, body, find_step_index(body, script))
        self.server.requests.append(request)
        message = build_reply(request, script)
        finish_reason = "tool_calls" if "tool_calls" in message else "stop"
        # An estimate keeps responses fast; reports count the tokens afterwards.
        input_tokens = len(raw) // 4
        output_tokens = len(json.dumps(message)) // 4
        usage = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        envelope = {"id": f"chatcmpl-{time.monotonic_ns()}", "created": int(time.time()), "model": body["model"]}
        payload: Json | str
        if body.get("stream"):
            for index, call in enumerate(message.get("tool_calls", [])):
                call["index"] = index
            chunks: list[Json] = [
                {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
                {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
                {"choices": [], "usage": usage},
            ]
            events = [json.dumps({**envelope, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
            payload = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
        else:
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            payload = {**envelope, "object": "chat.completion", "choices": [choice], "usage": usage}
        request.answered = time.monotonic()
        self.send_payload(payload)


class ScriptedModel(LoopbackServer):
    """Runs one script at a time and records every request."""

    def __init__(self) -> None:
        self.set_script(Script(""))
        super().__init__(ModelHandler)
        self.base_url = f"{self.origin}/v1"

    def set_script(self, script: Script) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.probes: list[str] = []  # every request that is not a chat completion

    @property
    def main_requests(self) -> list[Request]:
        return [request for request in self.requests if request.step is not None]

    @property
    def auxiliary_requests(self) -> list[Request]:
        return [request for request in self.requests if request.step is None]
