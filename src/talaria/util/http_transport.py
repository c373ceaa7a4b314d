"""The transport under httpx2: a connection pool that routes each request directly or through the user's proxy.

httpx2's default transport would add 4 MiB, an eighth of the start-up time, and a second implementation of proxies.
"""

import asyncio
import ssl
from collections.abc import Mapping
from functools import cached_property, partial
from typing import NamedTuple, override

import httpx2

from talaria.core.errors import UsageError
from talaria.util.certificates import CertificateFileError, create_ssl_context
from talaria.util.http_connection import HttpConnection
from talaria.util.proxies import UpstreamProxy, select_proxy_url

_MAX_IDLE_CONNECTIONS = 32  # requests never wait for a connection, so there is no limit on active ones
_IDLE_TIMEOUT_SECONDS = 50
_HAPPY_EYEBALLS_DELAY_SECONDS = 0.25


class ProxyConnectError(httpx2.ConnectError):
    """A connection to the proxy at `proxy_url`, or through it, failed or timed out."""

    def __init__(self, message: str, proxy_url: str) -> None:
        super().__init__(message)
        self.proxy_url = proxy_url


class _ConnectionKey(NamedTuple):
    host: str
    port: int
    tls_hostname: str | None  # None for plain HTTP
    proxy_url: str | None


def get_port(url: httpx2.URL) -> int:
    if url.port is not None:
        return url.port
    return 443 if url.scheme in ("https", "wss") else 80


def select_proxy(url: httpx2.URL, environ: Mapping[str, str], override: str = "") -> str | None:
    return select_proxy_url(url.scheme, url.host, get_port(url), environ, override)


class ProxyRoutingTransport(httpx2.AsyncBaseTransport):
    def __init__(self, environ: Mapping[str, str], ca_file: str = "", proxy: str = "") -> None:
        self._environ = environ
        self._ca_file = ca_file
        self._proxy_override = proxy
        self._active: set[HttpConnection] = set()
        self._idle: dict[HttpConnection, tuple[_ConnectionKey, asyncio.TimerHandle]] = {}

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return create_ssl_context(self._environ, self._ca_file)

    @override
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        if url.scheme not in ("http", "https", "ws", "wss") or not url.raw_host:
            raise httpx2.UnsupportedProtocol("the URL must start with http:// or https://")  # untranslated: protocol
        host = url.raw_host.decode()
        tls_hostname = request.extensions.get("sni_hostname", host) if url.scheme in ("https", "wss") else None
        key = _ConnectionKey(host, get_port(url), tls_hostname, select_proxy(url, self._environ, self._proxy_override))
        try:
            proxy = UpstreamProxy.parse_url(key.proxy_url, self._environ, self._ca_file) if key.proxy_url else None
            context = self._ssl_context if tls_hostname else None
        except OSError as error:
            raise UsageError(error) from None
        # An HTTP proxy forwards a plain request itself. Every other request goes through a tunnel.
        forwarder = proxy if proxy and not proxy.is_socks and not context else None
        connection = self._take_idle_connection(key) or await _open_connection(
            key, proxy, context, request.extensions.get("timeout", {}).get("connect")
        )
        self._active.add(connection)
        release = partial(self._release_connection, connection, key)
        target = b"http://" + url.netloc + url.raw_path if forwarder else url.raw_path
        try:
            response = await connection.send_request(
                request, target, forwarder.build_auth_headers() if forwarder else (), release
            )
        except BaseException:
            release()
            raise
        if forwarder and response.status_code == 407:
            await response.aclose()
            raise httpx2.ProxyError(_append_proxy_location("407 Proxy Authentication Required", forwarder))
        return response

    def _take_idle_connection(self, key: _ConnectionKey) -> HttpConnection | None:
        for connection, (idle_key, timer) in reversed(list(self._idle.items())):
            if idle_key == key:
                if connection.is_reusable():
                    timer.cancel()
                    del self._idle[connection]
                    return connection
                self._close_idle_connection(connection)
        return None

    def _release_connection(self, connection: HttpConnection, key: _ConnectionKey) -> None:
        if connection in self._active and connection.finish_exchange():
            close = partial(self._close_idle_connection, connection)
            self._idle[connection] = key, asyncio.get_running_loop().call_later(_IDLE_TIMEOUT_SECONDS, close)
            if len(self._idle) > _MAX_IDLE_CONNECTIONS:
                self._close_idle_connection(next(iter(self._idle)))
        else:
            connection.close()
        self._active.discard(connection)

    def _close_idle_connection(self, connection: HttpConnection) -> None:
        _, timer = self._idle.pop(connection)
        timer.cancel()
        connection.close()

    @override
    async def aclose(self) -> None:
        for connection in list(self._idle):
            self._close_idle_connection(connection)
        while self._active:
            self._active.pop().close()
        await asyncio.sleep(0)  # a transport closes its socket in the loop's next iteration


async def _open_connection(
    key: _ConnectionKey, proxy: UpstreamProxy | None, context: ssl.SSLContext | None, timeout: float | None
) -> HttpConnection:
    """Connect, or raise an httpx2 error. It names `proxy`, since it would otherwise blame the destination."""
    try:
        async with asyncio.timeout(timeout):
            if not proxy:
                _, writer = await asyncio.open_connection(
                    key.host, key.port, happy_eyeballs_delay=_HAPPY_EYEBALLS_DELAY_SECONDS
                )
            elif context or proxy.is_socks:
                try:
                    _, writer = await proxy.open_tunnel(key.host, key.port)
                except ConnectionError as error:  # the proxy is reachable, and refused
                    raise httpx2.ProxyError(_append_proxy_location(str(error), proxy)) from error
            else:
                _, writer = await proxy.open_connection()
            try:
                if context:
                    await writer.start_tls(context, server_hostname=key.tls_hostname)
            except BaseException:
                writer.transport.abort()
                raise
            return HttpConnection(writer)
    except CertificateFileError as error:
        raise UsageError(error) from None
    except (OSError, UnicodeError, OverflowError) as error:
        if proxy:
            raise ProxyConnectError(
                _append_proxy_location(str(error) or "timeout", proxy), proxy.display_url
            ) from error
        error_class = httpx2.ConnectTimeout if isinstance(error, TimeoutError) else httpx2.ConnectError
        raise error_class(str(error)) from error


def _append_proxy_location(message: str, proxy: UpstreamProxy) -> str:
    return f"{message.removesuffix('.')} (through the proxy {proxy.display_url})"  # untranslated: after the OS's text
