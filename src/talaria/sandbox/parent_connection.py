"""The child's side of the JSON lines protocol. `child_process` is the parent's side."""

import os
import select
import sys
from collections.abc import AsyncIterator, Iterator

import msgspec


class ParentConnection:
    """Reserves stdout for messages. Whatever else is printed from then on goes to stderr."""

    def __init__(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def send_message(self, message: object) -> None:
        # The first newline ends any partial line that a library printed on import.
        self._output.write(b"\n%b\n" % msgspec.json.encode(message))
        self._output.flush()

    def read_requests[T](self, request_type: type[T], idle_timeout: float | None = None) -> Iterator[T]:
        """Yield requests until stdin closes, or none arrives for `idle_timeout` seconds.

        The parent must wait for each response before it sends another request: `select` does not see buffered input.
        """
        while select.select([sys.stdin], [], [], idle_timeout)[0] and (line := sys.stdin.buffer.readline()):
            yield msgspec.json.decode(line, type=request_type)

    async def stream_requests[T](self, request_type: type[T], max_line_bytes: int) -> AsyncIterator[T]:
        """Yield requests until stdin closes, without blocking the event loop."""
        import asyncio

        reader = asyncio.StreamReader(max_line_bytes)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
        while line := await reader.readline():
            yield msgspec.json.decode(line, type=request_type)
