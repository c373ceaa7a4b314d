"""One HTTP/1.1 client connection: h11's state machine on an asyncio transport."""

import asyncio
import select
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import cast, override

import h11
import httpx2

_BUFFER_BYTES = 2**18  # in each direction
_MAX_HEADER_BYTES = 100 * 1024


class HttpConnection(asyncio.Protocol):
    """Sends one request at a time. After a protocol upgrade, `read`, `write` and `aclose` serve httpx2's WebSockets.

    It is a protocol, not a stream, because a stream discards the response that arrived before a connection reset.
    """

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer  # closes the transport when it is garbage-collected
        self._transport = cast("asyncio.Transport", writer.transport)
        self._transport.set_protocol(self)
        self._parser = h11.Connection(h11.CLIENT, _MAX_HEADER_BYTES)
        self._chunks: deque[bytes] = deque()
        self._buffered_bytes = 0
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._is_closed = self._transport.is_closing()
        self._error: Exception | None = None

    @override
    def data_received(self, data: bytes) -> None:
        self._chunks.append(data)
        self._buffered_bytes += len(data)
        self._readable.set()
        if self._buffered_bytes > _BUFFER_BYTES:
            self._transport.pause_reading()

    @override
    def pause_writing(self) -> None:
        self._writable.clear()

    @override
    def resume_writing(self) -> None:
        self._writable.set()

    @override
    def eof_received(self) -> None:
        self._is_closed = True
        self._readable.set()
        self._writable.set()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._error = exc
        self.eof_received()

    def close(self) -> None:
        self._transport.abort()

    async def aclose(self) -> None:
        self.close()

    async def read(self, max_bytes: int = _BUFFER_BYTES) -> bytes:
        """Return the next received bytes, whatever `max_bytes` is, or b"" once the connection is closed."""
        while not self._chunks:
            if self._is_closed:
                return b""
            self._readable.clear()
            if not self._transport.is_closing():
                self._transport.resume_reading()
            await self._readable.wait()
        self._buffered_bytes -= len(self._chunks[0])
        return self._chunks.popleft()

    async def write(self, data: bytes | memoryview) -> None:
        """Send `data`. A closed connection discards it, and the next `read` reports the closure."""
        if not self._transport.is_closing():
            self._transport.write(data)
            await self._writable.wait()

    def is_reusable(self) -> bool:
        """Return whether the server has neither closed this idle connection nor sent anything on it."""
        if self._chunks or self._transport.is_closing():
            return False
        poller = select.poll()  # for what arrived after the event loop last polled
        poller.register(self._transport.get_extra_info("socket"), select.POLLIN)
        return not poller.poll(0)

    def finish_exchange(self) -> bool:
        """Prepare for the next request. Return False if the connection cannot carry one."""
        if self._parser.our_state is not h11.DONE or self._parser.their_state is not h11.DONE:
            return False
        self._parser.start_next_cycle()
        return not self._parser.trailing_data[0]

    async def send_request(
        self,
        request: httpx2.Request,
        target: bytes,
        extra_headers: Sequence[tuple[bytes, bytes]],
        release: Callable[[], None],
    ) -> httpx2.Response:
        """Return the response as soon as its headers have arrived. Closing the response calls `release`."""
        timeouts: Mapping[str, float | None] = request.extensions.get("timeout", {})
        try:
            head = h11.Request(method=request.method, target=target, headers=[*request.headers.raw, *extra_headers])
            await self._write_request(head, cast("httpx2.AsyncByteStream", request.stream), timeouts.get("write"))
        except h11.LocalProtocolError as error:
            raise httpx2.LocalProtocolError(str(error)) from error
        except TimeoutError as error:
            raise httpx2.WriteTimeout("") from error
        while True:
            event = await self.read_event(timeouts.get("read"))
            if isinstance(event, h11.Response | h11.InformationalResponse) and (
                event.status_code >= 200 or event.status_code == 101
            ):
                break
        if event.status_code == 101 and (first_frames := self._parser.trailing_data[0]):
            self._chunks.appendleft(first_frames)
            self._buffered_bytes += len(first_frames)
        return httpx2.Response(
            event.status_code,
            headers=event.headers.raw_items(),
            stream=_ResponseBody(self, timeouts.get("read"), release),
            extensions={
                "http_version": b"HTTP/" + event.http_version,
                "reason_phrase": event.reason,
                "network_stream": self,
            },
        )

    async def _write_request(self, head: h11.Request, body: httpx2.AsyncByteStream, timeout: float | None) -> None:
        """Write the request in pieces of `_BUFFER_BYTES`, so that a small one takes a single system call."""
        pending = bytearray(self._parser.send(head))
        async for chunk in body:
            for offset in range(0, len(chunk), _BUFFER_BYTES):
                pending += self._parser.send(h11.Data(chunk[offset : offset + _BUFFER_BYTES]))
                if len(pending) >= _BUFFER_BYTES:
                    async with asyncio.timeout(timeout):
                        await self.write(bytes(pending))
                    pending.clear()
                    await asyncio.sleep(0)  # lets the loop receive an early response, such as 413
                    if self._transport.is_closing():
                        return
        pending += self._parser.send(h11.EndOfMessage())
        async with asyncio.timeout(timeout):
            await self.write(bytes(pending))

    async def read_event(self, timeout: float | None) -> h11.Event | type[h11.PAUSED]:
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                async with asyncio.timeout(timeout):
                    data = await self.read()
                if not data and self._error:
                    raise httpx2.ReadError(str(self._error)) from self._error
                if not data and self._parser.their_state is h11.SEND_RESPONSE:
                    # untranslated: like the texts of h11 and the OS; models/transport_errors.py has the translations
                    raise httpx2.RemoteProtocolError("the server closed the connection without a response")
                self._parser.receive_data(data)
        except h11.RemoteProtocolError as error:
            raise httpx2.RemoteProtocolError(str(error)) from error
        except TimeoutError as error:
            raise httpx2.ReadTimeout("") from error
        return cast("h11.Event | type[h11.PAUSED]", event)


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, connection: HttpConnection, timeout: float | None, release: Callable[[], None]) -> None:
        self._connection = connection
        self._timeout = timeout
        self._release: Callable[[], None] | None = release

    @override
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while isinstance(event := await self._connection.read_event(self._timeout), h11.Data):
                yield bytes(event.data)
        finally:
            await self.aclose()

    @override
    async def aclose(self) -> None:
        release, self._release = self._release, None
        if release:
            release()
