"""Completes a sandboxed command's `connect` call with a connection to its proxy, or to an authorized address."""

import asyncio
import errno
import socket
import struct
from collections.abc import Callable
from contextlib import closing

from talaria.core.events import Need
from talaria.sandbox.egress.command_proxy import CommandProxy
from talaria.sandbox.egress.router import EgressDeniedError, EgressRoute
from talaria.util.addresses import IpAddress, format_authority
from talaria.util.proxies import Streams

_ACCEPT_TIMEOUT_SECONDS = 5
# Starts connecting the command's socket to a packed address, and responds to its call with the result.
type CompleteConnect = Callable[[bytes], None]


async def redirect_to_proxy(
    proxy: CommandProxy,
    client: socket.socket,
    complete_connect: CompleteConnect,
    ip_version: int = 4,
    server: Streams | None = None,
) -> None:
    """Connect `client` to `proxy`, through a listener that accepts only `client` and is then closed."""
    host = "127.0.0.1" if ip_version == 4 else "::1"
    with client, socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setblocking(False)
        complete_connect(_pack_loopback_address(client.family, host, listener.getsockname()[1]))
        async with asyncio.timeout(_ACCEPT_TIMEOUT_SECONDS):
            while True:
                connection, (peer_host, peer_port, *_) = await asyncio.get_running_loop().sock_accept(listener)
                client_host, client_port, *_ = client.getsockname()
                if (peer_host, peer_port) == (client_host.removeprefix("::ffff:"), client_port):
                    break
                connection.close()
    await proxy.serve_connection(connection, server)


async def authorize_address(proxy: CommandProxy, host: IpAddress, port: int) -> None:
    try:
        await proxy.router.authorize_need(Need("host", format_authority(str(host), port)))
    except EgressDeniedError:
        raise OSError(errno.EACCES, "") from None


async def relay_to_address(
    proxy: CommandProxy, client: socket.socket, complete_connect: CompleteConnect, host: IpAddress, port: int
) -> None:
    """Relay `client`, which is bound to the loopback device, to an authorized address outside this machine."""
    server = await proxy.router.open_route(EgressRoute(str(host), port, [host]))
    with closing(server[1]):
        await redirect_to_proxy(proxy, client, complete_connect, host.version, server)


def _pack_loopback_address(family: int, host: str, port: int) -> bytes:
    prefix = struct.pack("H", family) + port.to_bytes(2)
    if family == socket.AF_INET:
        return prefix + socket.inet_aton(host) + bytes(8)
    return prefix + bytes(4) + socket.inet_pton(socket.AF_INET6, host if ":" in host else f"::ffff:{host}") + bytes(4)
