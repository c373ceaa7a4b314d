"""Responses in the format of OpenAI's Responses API."""

import time
from contextlib import aclosing
from itertools import count
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from talaria.core.events import Reply
from talaria.server.errors import HttpError
from talaria.server.openai.chunks import ReplyChunks
from talaria.server.openai.request_types import Json
from talaria.server.sse import Frames, encode_frame


class OutputText(Struct):
    text: str
    type: str = "output_text"
    annotations: tuple[()] = ()


class OutputMessage(Struct):
    id: str
    content: list[OutputText]
    status: str = "completed"
    type: str = "message"
    role: str = "assistant"


class ResponseUsage(Struct):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens_details: dict[str, int]


class ResponseObject(Struct):
    id: str
    model: str
    created_at: int = field(default_factory=lambda: int(time.time()))
    status: Literal["in_progress", "completed", "failed", "cancelled"] = "in_progress"
    output: list[OutputMessage] = field(default_factory=list)
    usage: ResponseUsage | None = None
    error: dict[str, str] | None = None
    previous_response_id: str | None = None
    object: str = "response"
    parallel_tool_calls: bool = True
    tool_choice: str = "auto"
    tools: tuple[()] = ()

    @property
    def item_id(self) -> str:
        return f"msg_{self.id.removeprefix('resp_')}"

    def with_reply(self, reply: Reply) -> ResponseObject:
        usage = reply.usage
        output = [OutputMessage(self.item_id, [OutputText(reply.text)])]
        input_details = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
        counts = ResponseUsage(
            usage.prompt, usage.output, usage.total, input_details, {"reasoning_tokens": usage.reasoning}
        )
        return replace(self, status="completed", output=output, usage=counts)

    def with_error(self, error: HttpError) -> ResponseObject:
        code = "rate_limit_exceeded" if error.status == 429 else "server_error"
        status: Any = "cancelled" if error.code == "stopped" else "failed"
        return replace(self, status=status, error={"code": code, "message": str(error)})


class ResponseEventEncoder:
    """Encodes one streamed response as numbered server-sent events."""

    def __init__(self, response: ResponseObject) -> None:
        self._response = response
        self._sequence_numbers = count()
        self._position: Json = {"item_id": response.item_id, "output_index": 0, "content_index": 0}

    async def stream_frames(self, chunks: ReplyChunks) -> Frames:
        response = self._response
        position = self._position
        yield self._encode_event("created", response=response)
        yield self._encode_event("in_progress", response=response)
        yield self._encode_event(
            "output_item.added", output_index=0, item=OutputMessage(response.item_id, [], "in_progress")
        )
        yield self._encode_event("content_part.added", **position, part=OutputText(""))
        async with aclosing(chunks):
            async for chunk in chunks:
                if isinstance(chunk, Reply):
                    completed_response = response.with_reply(chunk)
                    yield self._encode_event("output_text.done", **position, text=chunk.text, logprobs=[])
                    yield self._encode_event("content_part.done", **position, part=OutputText(chunk.text))
                    yield self._encode_event("output_item.done", output_index=0, item=completed_response.output[0])
                    yield self._encode_event("completed", response=completed_response)
                elif chunk.kind == "text":
                    yield self._encode_event("output_text.delta", **position, delta=chunk.text, logprobs=[])

    def encode_failure(self, error: HttpError) -> bytes:
        return self._encode_event("failed", response=self._response.with_error(error))

    def _encode_event(self, name: str, **fields: Any) -> bytes:
        return encode_frame(
            {"type": f"response.{name}", "sequence_number": next(self._sequence_numbers), **fields}, f"response.{name}"
        )
