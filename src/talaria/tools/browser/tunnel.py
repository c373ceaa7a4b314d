"""The browser's only network access. The worker forwards each connection; the parent authorizes and relays it."""

import asyncio
import os
import socket
from contextlib import closing, suppress

from talaria.core.errors import ToolError
from talaria.sandbox.egress.relay import relay_streams
from talaria.tools.browser.local_files import FILE_HOST, LocalFileServer
from talaria.tools.browser.protocol import RECORD_BYTES, SOCKS_CONNECTED, SOCKS_REFUSED
from talaria.tools.web.egress_policy import EgressPolicy
from talaria.tools.web.own_servers import ConfinedRequestError
from talaria.tools.web.urls import get_authority, get_host, parse_url
from talaria.util.http_transport import get_port, select_proxy
from talaria.util.proxies import Streams, UpstreamProxy

MAX_CONNECTIONS = 128
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_ERRORS = 5


class BrowserTunnel:
    def __init__(self, egress_policy: EgressPolicy, file_server: LocalFileServer | None) -> None:
        """With a `file_server`, no connection reaches the network: the model may have written the page's scripts."""
        self.egress_policy = egress_policy
        self.needs_unconfined_access = False  # a page of an own server was refused another host
        self._file_server = file_server
        self._parent_socket, self.child_socket = socket.socketpair()
        self._parent_socket.setblocking(False)
        self._relays: set[asyncio.Task[None]] = set()
        self._errors: dict[str, None] = {}
        asyncio.get_running_loop().add_reader(self._parent_socket, self._receive_connection)

    def pop_errors(self) -> list[str]:
        """Return and clear the errors of the connections that failed since the last call."""
        errors = list(self._errors)
        self._errors = {}
        return errors

    async def drop_connections(self) -> None:
        """Close all relayed connections, because the grants that authorized them may have ended."""
        relays = list(self._relays)
        for relay in relays:
            relay.cancel()
        await asyncio.gather(*relays, return_exceptions=True)

    async def close(self) -> None:
        if self._parent_socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._parent_socket)
        self._parent_socket.close()
        self.child_socket.close()
        await self.drop_connections()

    def _receive_connection(self) -> None:
        record = b""
        descriptors: list[int] = []
        with suppress(OSError):
            record, descriptors, _, _ = socket.recv_fds(self._parent_socket, RECORD_BYTES, 1)
        if not record:
            asyncio.get_running_loop().remove_reader(self._parent_socket)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            try:
                client = socket.socket(fileno=descriptor)
            except OSError:
                os.close(descriptor)
                continue
            if len(self._relays) >= MAX_CONNECTIONS:
                client.close()
                continue
            relay = asyncio.create_task(self._relay_connection(client, record))
            self._relays.add(relay)
            relay.add_done_callback(self._relays.discard)

    async def _relay_connection(self, client: socket.socket, record: bytes) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        host, _, port = record.decode("ascii", "replace").strip().partition(" ")
        with closing(writer):
            if self._file_server and (host, port) == (FILE_HOST, "80"):
                writer.write(SOCKS_CONNECTED)
                try:
                    await self._file_server.serve_connection((reader, writer))
                except ToolError as error:
                    self._record_error(error)
                return
            try:
                upstream_reader, upstream_writer = await self._connect_upstream(host, port)
            except ToolError as error:
                if isinstance(error, ConfinedRequestError):
                    self.needs_unconfined_access = True
                    error = ToolError(f"{error} If the page needs it, navigate to the page again: the user is asked.")
                self._record_error(error)
                writer.write(SOCKS_REFUSED)
                return
            with closing(upstream_writer):
                writer.write(SOCKS_CONNECTED)
                await relay_streams((reader, writer), (upstream_reader, upstream_writer))

    def _record_error(self, error: ToolError) -> None:
        if len(self._errors) < _MAX_ERRORS:
            self._errors[str(error)] = None

    async def _connect_upstream(self, host: str, port: str) -> Streams:
        if self._file_server:
            raise ToolError(f"No connection to {host}: a local page has no network access.")
        url = parse_url(f"{'http' if port == '80' else 'https'}://{f'[{host}]' if ':' in host else host}:{port}")
        error_message = ""
        addresses = await self.egress_policy.authorize_url(url)
        for address in [*addresses] if addresses else [None]:
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                    if address is None:
                        environ = self.egress_policy.environ
                        proxy = UpstreamProxy.parse_url(select_proxy(url, environ) or "", environ)
                        return await proxy.open_tunnel(get_host(url), get_port(url))
                    return await asyncio.open_connection(str(address), get_port(url))
            except OSError as error:
                error_message = str(error) or "it did not answer"
        raise ToolError(f"No connection to {get_authority(url)}: {error_message}.")
