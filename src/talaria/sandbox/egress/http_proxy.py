"""Serves the HTTP proxy protocol on one connection: CONNECT tunnels, and plain HTTP requests.

Each plain request is parsed, authorized and sent on its own connection, so a later request cannot inherit its route.
"""

import asyncio
import select
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from talaria.sandbox.egress.relay import relay_streams
from talaria.sandbox.egress.router import EgressDeniedError, EgressRoute, EgressRouter, normalize_host
from talaria.sandbox.egress.ssh_wrapper import SSH_USER_AGENT
from talaria.util.proxies import STREAM_BUFFER_BYTES, Streams, join_host_port

MAX_HEAD_BYTES = 2**18
_HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"proxy-authenticate")


class _HttpPeer:
    """One side of the proxy: a connection and its HTTP state."""

    def __init__(self, role: type[h11.CLIENT | h11.SERVER], streams: Streams) -> None:
        self.state = h11.Connection(role, MAX_HEAD_BYTES)
        self.streams = streams

    def has_disconnected(self) -> bool:
        reader, writer = self.streams
        if reader.at_eof() or writer.is_closing():
            return True
        poll = select.poll()  # on Linux, this detects an EOF that follows unread data
        poll.register(writer.get_extra_info("socket"), getattr(select, "POLLRDHUP", 0))
        return bool(poll.poll(0))

    async def receive_event(self) -> object:
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.streams[0].read(STREAM_BUFFER_BYTES))
        return event

    async def send_event(self, event: h11.Event) -> None:
        self.streams[1].write(self.state.send(event) or b"")
        await self.streams[1].drain()

    async def forward_body(self, destination: _HttpPeer) -> None:
        while isinstance(event := await self.receive_event(), h11.Data):
            await destination.send_event(event)
        await destination.send_event(h11.EndOfMessage())


async def serve_proxy_client(streams: Streams, router: EgressRouter) -> None:
    client = _HttpPeer(h11.SERVER, streams)
    destination = "the server"
    try:
        while isinstance(request := await client.receive_event(), h11.Request):
            host, port, path = parse_target(request.method, request.target.decode("ascii"))
            destination = join_host_port(host, port)
            is_tunnel = request.method == b"CONNECT"
            route = await router.find_route("https" if is_tunnel else "http", host, port)
            if client.has_disconnected():  # it timed out during the decision, and may have sent the request again
                break
            if is_tunnel:
                await _serve_tunnel(client, request, route, router)
            else:
                await _forward_request(client, request, path, route, router)
            if client.state.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                break
            client.state.start_next_cycle()
    except EgressDeniedError as error:
        await _send_error(client, HTTPStatus.FORBIDDEN, f"Talaria blocked the connection to {destination}: {error}")
    except (ValueError, h11.ProtocolError) as error:
        await _send_error(client, HTTPStatus.BAD_REQUEST, f"Talaria's proxy got an invalid request: {error}.")
    except OSError as error:
        await _send_error(client, HTTPStatus.BAD_GATEWAY, f"No response from {destination}: {error.strerror or error}.")


def parse_target(method: bytes, target: str) -> tuple[str, int, str]:
    """Return the normalized host, the port and the path of a request's `target`. Raise `ValueError` if invalid."""
    is_tunnel = method == b"CONNECT"
    parts = urlsplit(f"//{target}" if is_tunnel else target)
    if is_tunnel and (parts.netloc != target or "@" in target or not parts.port):
        raise ValueError("the target of CONNECT must be HOST:PORT")
    if not is_tunnel and (parts.scheme != "http" or parts.port == 0):
        raise ValueError("the target must be an http:// URL; other protocols must use CONNECT")
    path = target.partition("//")[2].removeprefix(parts.netloc)
    return normalize_host(parts.hostname or ""), parts.port or 80, path if path.startswith("/") else f"/{path}"


async def _serve_tunnel(client: _HttpPeer, request: h11.Request, route: EgressRoute, router: EgressRouter) -> None:
    if not isinstance(await client.receive_event(), h11.EndOfMessage):
        raise ValueError("CONNECT must have no body")
    # Many proxies refuse port 22. Outside the sandbox, ssh would have connected directly.
    is_ssh = (b"user-agent", SSH_USER_AGENT.encode()) in request.headers
    server = await router.open_route(route, is_proxy_optional=is_ssh)
    with closing(server[1]):
        await client.send_event(h11.Response(status_code=200, headers=[], reason="Connection established"))
        server[1].write(client.state.trailing_data[0])
        await relay_streams(client.streams, server)


async def _forward_request(
    client: _HttpPeer, request: h11.Request, path: str, route: EgressRoute, router: EgressRouter
) -> None:
    authority = join_host_port(route.host, route.port).removesuffix(":80")
    headers = [(b"Host", authority.encode()), *_filter_headers(request, b"host")]
    is_upgrade = any(name == b"upgrade" for name, _ in request.headers)
    headers.append((b"Connection", b"Upgrade" if is_upgrade else b"close"))
    if route.upstream and not route.upstream.is_socks:
        path = f"http://{authority}{path}"
        headers += route.upstream.build_auth_headers()
    server = _HttpPeer(h11.CLIENT, await router.open_route(route, tunnel=False))

    async def forward_upload() -> None:
        try:
            await client.forward_body(server)
        except OSError, h11.ProtocolError:
            if client.state.their_state is h11.ERROR or client.streams[1].is_closing():
                server.streams[1].close()  # otherwise the server stopped reading, and may still have responded

    with closing(server.streams[1]):
        await server.send_event(h11.Request(method=request.method, target=path, headers=headers))
        upload = asyncio.create_task(forward_upload())
        try:
            await _forward_response(server, client, upload, can_tunnel=not route.upstream or route.upstream.is_socks)
        except h11.ProtocolError as error:
            raise OSError(f"its response was incomplete or not HTTP ({type(error).__name__})") from None
        finally:
            upload.cancel()


async def _forward_response(
    server: _HttpPeer, client: _HttpPeer, upload: asyncio.Task[None], *, can_tunnel: bool
) -> None:
    while isinstance(response := await server.receive_event(), h11.InformationalResponse):
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            if not can_tunnel:  # unparsed bytes must never reach an upstream proxy outside a tunnel
                raise OSError("a protocol upgrade behind an upstream proxy must use CONNECT")
            await upload
            await client.send_event(response)
            client.streams[1].write(server.state.trailing_data[0])
            server.streams[1].write(client.state.trailing_data[0])
            await relay_streams(client.streams, server.streams)
            return
        await client.send_event(response)
    if not isinstance(response, h11.Response):
        raise OSError("it closed the connection")
    if response.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        raise OSError("the upstream proxy answered 407")
    headers = _filter_headers(response)
    await client.send_event(h11.Response(status_code=response.status_code, headers=headers, reason=response.reason))
    await server.forward_body(client)


def _filter_headers(message: h11.Request | h11.Response, *dropped_names: bytes) -> list[tuple[bytes, bytes]]:
    """Return the headers of `message` to forward. An ambiguous body length would allow request smuggling."""
    dropped = {*_HOP_HEADERS, *dropped_names}
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


async def _send_error(client: _HttpPeer, status: HTTPStatus, message: str) -> None:
    """Send `message` as the body, and also as the reason phrase, which is all that many clients show of a tunnel."""
    if client.state.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        return
    body = f"{message}\n".encode(errors="replace")
    reason = " ".join("".join(char if " " <= char <= "~" else " " for char in message[:500]).split())
    head = (
        f"HTTP/1.1 {status.value} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    reader, writer = client.streams
    with suppress(OSError):
        writer.write(head.encode() + body)
        writer.write_eof()
        async with asyncio.timeout(5):  # closing with unread input would reset the connection and lose the response
            while await reader.read(STREAM_BUFFER_BYTES):
                pass
