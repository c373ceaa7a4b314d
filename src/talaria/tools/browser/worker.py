"""The browser worker process. It reads requests and writes responses as JSON lines, and runs Chromium's proxy."""

import asyncio
import os
import socket
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import Error, ProxySettings, async_playwright

from talaria.sandbox.parent_connection import ParentConnection
from talaria.tools.browser.driver import PageDriver
from talaria.tools.browser.protocol import RECORD_BYTES, BrowserRequest, BrowserResponse

_CHROMIUM_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # DNS prefetching would bypass the proxy
)
_HANDSHAKE_TIMEOUT_SECONDS = 5
_MAX_REQUEST_BYTES = 2**28


class SocksProxy:
    """A SOCKS5 proxy that forwards each connection to the parent, but only for hosts that a page requested.

    Chromium also contacts its vendor's services, regardless of its flags.
    """

    def __init__(self, tunnel_socket: socket.socket) -> None:
        self._tunnel_socket = tunnel_socket
        self._loop = asyncio.get_running_loop()
        self._allowed_hosts: defaultdict[str | None, asyncio.Event] = defaultdict(asyncio.Event)
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.setblocking(False)
        self.url = f"socks5://127.0.0.1:{self._server.getsockname()[1]}"

    def allow_host(self, url: str) -> None:
        with suppress(ValueError):
            self._allowed_hosts[urlsplit(url).hostname].set()

    async def accept_connections(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(self._forward_connection((await self._loop.sock_accept(self._server))[0]))

    async def _forward_connection(self, client: socket.socket) -> None:
        with client, suppress(OSError, IndexError, ValueError):
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
                await self._loop.sock_recv(client, RECORD_BYTES)
                await self._loop.sock_sendall(client, b"\5\0")
                request = await self._loop.sock_recv(client, RECORD_BYTES)  # Chromium always sends the host as a name
                host = request[5 : 5 + request[4]].decode("ascii")
                port = int.from_bytes(request[-2:])
                await self._allowed_hosts[host].wait()
            socket.send_fds(self._tunnel_socket, [f"{host} {port}".encode().ljust(RECORD_BYTES)], [client.fileno()])


async def run_browser(program: str, tunnel_socket: socket.socket, timeout: float, parent: ParentConnection) -> None:
    proxy = SocksProxy(tunnel_socket)
    proxy_task = asyncio.create_task(proxy.accept_connections())
    async with async_playwright() as playwright:
        try:
            proxy_settings = ProxySettings(server=proxy.url, bypass="<-loopback>")
            browser = await playwright.chromium.launch(
                executable_path=program, args=_CHROMIUM_FLAGS, proxy=proxy_settings
            )
            context = await browser.new_context(accept_downloads=False, service_workers="block")
        except Error as error:
            return parent.send_message(BrowserResponse(error=_format_launch_error(error.message)))
        driver = PageDriver(context, timeout, proxy.allow_host)
        async for request in parent.stream_requests(BrowserRequest, _MAX_REQUEST_BYTES):
            response = await driver.handle_request(request)
            response.text, response.error = (
                text.encode(errors="replace").decode() for text in (response.text, response.error)
            )
            parent.send_message(response)
        await browser.close()
    proxy_task.cancel()
    return None


def _format_launch_error(message: str) -> str:
    """Return the first line of Playwright's `message`, and Chromium's last stderr lines."""
    first_line, *log = message.splitlines() or [""]
    stderr_lines = dict.fromkeys(line.partition("[err] ")[2][:300] for line in log if "[err] " in line)
    return "\n".join([first_line, *list(stderr_lines)[-4:]])


def main(program: str, tunnel_fd: str, timeout: str) -> None:
    parent = ParentConnection()
    os.set_inheritable(int(tunnel_fd), False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_CACHE_HOME=home)
        asyncio.run(run_browser(program, socket.socket(fileno=int(tunnel_fd)), float(timeout), parent))


if __name__ == "__main__":
    main(*sys.argv[1:])
