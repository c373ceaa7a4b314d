import asyncio
import random
import socket
import struct
from contextlib import asynccontextmanager

import httpx2
import pytest

from talaria.util import http_transport
from talaria.util.http_client import create_client

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@asynccontextmanager
async def start_server(respond):
    """Yield a client and the server's writers. `respond(reader, writer, head)` runs for each request's head."""
    writers = []

    async def handle_connection(reader, writer):
        writers.append(writer)
        try:
            while not writer.is_closing():
                await respond(reader, writer, await reader.readuntil(b"\r\n\r\n"))
        except OSError, EOFError:
            writer.close()

    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    async with create_client({}, base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as client:
        yield client, writers
    server.close()
    server.abort_clients()


def respond_with(response, *, close=False):
    async def respond(reader, writer, head):
        writer.write(response)
        if close:
            writer.close()

    return respond


async def test_connection_is_reused_and_concurrent_requests_get_their_own():
    async with start_server(respond_with(OK)) as (client, writers):
        assert [(await client.get("/")).text for _ in range(3)] == ["ok"] * 3
        assert len(writers) == 1
        await asyncio.gather(*(client.get("/") for _ in range(4)))
        assert len(writers) == 4


@pytest.mark.parametrize("unsolicited", [b"", b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
@pytest.mark.parametrize("delay", [None, 0.01])
async def test_idle_connection_that_the_server_used_or_closed_is_replaced(unsolicited, delay):
    async with start_server(respond_with(OK)) as (client, writers):
        await client.get("/")
        writers[0].write(unsolicited) if unsolicited else writers[0].write_eof()
        if delay:
            await asyncio.sleep(delay)
        assert (await client.post("/")).status_code == 200
        assert len(writers) == 2


async def test_idle_connection_expires(monkeypatch):
    monkeypatch.setattr(http_transport, "_IDLE_TIMEOUT_SECONDS", 0.01)
    async with start_server(respond_with(OK)) as (client, writers):
        await client.get("/")
        await writers[0].wait_closed()
        assert (await client.get("/")).text == "ok"


async def test_unfinished_or_cancelled_response_never_reaches_the_next_request():
    async def respond(reader, writer, head):
        if b"/partial" in head:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nfirst")
        elif b"/silent" not in head:
            writer.write(OK + b"surplus" * (b"/surplus" in head))

    async with start_server(respond) as (client, writers):
        async with client.stream("GET", "/partial"):
            pass
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.get("/silent"), 0.2)
        assert [(await client.get(path)).text for path in ("/surplus", "/")] == ["ok", "ok"]
        assert len(writers) == 4


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 600_000,
    ],
    ids=["empty", "other protocol", "truncated", "truncated chunks", "endless header"],
)
async def test_broken_response_is_an_error(response):
    async with start_server(respond_with(response, close=True)) as (client, _):
        with pytest.raises(httpx2.RemoteProtocolError):
            await client.get("/")


async def test_reset_is_not_taken_for_the_end_of_a_body():
    async def respond(reader, writer, head):
        writer.write(b"HTTP/1.1 200 OK\r\n\r\ncut")
        await asyncio.sleep(0.02)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()

    async with start_server(respond) as (client, _):
        with pytest.raises(httpx2.ReadError):
            await client.get("/")


async def test_informational_response_is_skipped_and_a_body_may_end_with_the_connection():
    response = b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\nbody"
    async with start_server(respond_with(response, close=True)) as (client, _):
        assert (await client.get("/")).text == "body"


async def test_rejection_of_an_unfinished_upload_is_returned():
    async def respond(reader, writer, head):
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await asyncio.sleep(0.02)
        writer.transport.abort()

    async with start_server(respond) as (client, _):
        assert (await client.post("/", content=bytes(30 * 2**20))).status_code == 413


@pytest.mark.parametrize(("size", "error_class"), [(0, httpx2.ReadTimeout), (30 * 2**20, httpx2.WriteTimeout)])
async def test_unresponsive_server_times_out(size, error_class):
    async def respond(reader, writer, head):
        await writer.wait_closed()

    async with start_server(respond) as (client, _):
        with pytest.raises(error_class):
            await client.post("/", content=bytes(size), timeout=httpx2.Timeout(0.1, connect=30))


async def test_bodies_of_any_size_arrive_unchanged():
    async def echo_body(reader, writer, head):
        body = await reader.readexactly(int(head.split(b"Content-Length: ")[1].split()[0]))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    generator = random.Random(1)
    async with start_server(echo_body) as (client, writers):
        for size in [0, 1, 2**18 - 1, 2**18, 2**18 + 1, *(generator.randrange(2**22) for _ in range(5))]:
            body = generator.randbytes(size)
            async with client.stream("POST", "/", content=body) as response:
                await asyncio.sleep(0.005)  # the read buffer fills
                assert await response.aread() == body
        assert len(writers) == 1


async def test_invalid_requests_raise_transport_errors():
    async with start_server(respond_with(OK)) as (client, _):
        with pytest.raises(httpx2.LocalProtocolError):
            await client.get("/", headers={"X": "a\r\nInjected: b"})
        with pytest.raises(httpx2.UnsupportedProtocol):
            await client.get("ftp://127.0.0.1/")
        with socket.socket() as unused_socket:
            unused_socket.bind(("127.0.0.1", 0))
            with pytest.raises(httpx2.ConnectError):
                await client.get(f"http://127.0.0.1:{unused_socket.getsockname()[1]}/")
