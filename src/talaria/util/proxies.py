"""Selects the user's upstream proxy, and opens tunnels through it."""

import asyncio
import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit

from talaria.core.i18n import lazy_gettext
from talaria.util.addresses import is_loopback, parse_ip_literal
from talaria.util.certificates import create_ssl_context
from talaria.util.network_variables import normalize_proxy_url

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
STREAM_BUFFER_BYTES = 2**18
DIRECT = "direct"  # in place of a proxy's URL: use no proxy
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SOCKS_ERRORS = {
    1: "general failure",
    2: "not allowed by its rules",
    3: "network unreachable",
    4: "host unreachable",
    5: "connection refused",
    6: "timeout",
}


class ProxyAuthenticationError(ConnectionError):
    """The proxy requires credentials, or rejected them."""


class TunnelRefusedError(ConnectionError):
    """The proxy works, but may not or cannot connect to the destination."""


def select_proxy_url(scheme: str, host: str, port: int, environ: Mapping[str, str], override: str = "") -> str | None:
    """Return the proxy for a destination from curl's variables in either case: `https_proxy`, `http_proxy`,
    `all_proxy`, `no_proxy`. `override`, a URL or `DIRECT`, takes precedence for every destination.
    """
    if override:
        return None if override.strip().lower() == DIRECT else normalize_proxy_url(override)

    def get_variable(name: str) -> str:
        return (environ.get(name) or environ.get(name.upper()) or "").strip()

    proxy = get_variable(f"{scheme}_proxy") or get_variable("all_proxy")
    if not proxy or is_loopback(host):
        return None
    entries = get_variable("no_proxy").lower().replace(",", " ").split()
    if any(_matches_no_proxy(entry.removesuffix(f":{port}"), host) for entry in entries):
        return None
    return normalize_proxy_url(proxy)


def _matches_no_proxy(entry: str, host: str) -> bool:
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*.')}")


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class UpstreamProxy:
    scheme: str
    host: str
    port: int
    username: str = field(repr=False)
    password: str = field(repr=False)
    environ: Mapping[str, str] = field(repr=False)  # has the certificate variables for an https:// proxy
    ca_file: str = ""

    @classmethod
    def parse_url(cls, url: str, environ: Mapping[str, str], ca_file: str = "") -> UpstreamProxy:
        """Raise `OSError` if `url` is invalid. The message omits `url`, which may contain a password."""
        try:
            parts = urlsplit(normalize_proxy_url(url))
            default_port = _DEFAULT_PORTS[parts.scheme]
            if parts.hostname and "@" not in parts.path + parts.query + parts.fragment:
                username, password = unquote(parts.username or ""), unquote(parts.password or "")
                port = parts.port or default_port
                return cls(parts.scheme, parts.hostname, port, username, password, environ, ca_file)
        except ValueError, KeyError:
            pass
        raise OSError(
            lazy_gettext(
                t"The proxy must be an http://, https:// or socks5:// address, "
                t"with / ? # in its password percent-encoded."
            )
        )

    @property
    def display_url(self) -> str:
        """The URL without credentials."""
        return f"{'socks5' if self.is_socks else self.scheme}://{join_host_port(self.host, self.port)}"

    @property
    def is_socks(self) -> bool:
        return self.scheme.startswith("socks")

    def build_auth_headers(self) -> list[tuple[bytes, bytes]]:
        credentials = base64.b64encode(f"{self.username}:{self.password}".encode())
        return [(b"Proxy-Authorization", b"Basic " + credentials)] if self.username else []

    async def open_connection(self) -> Streams:
        is_tls = self.scheme == "https"
        context = await asyncio.to_thread(create_ssl_context, self.environ, self.ca_file) if is_tls else None
        try:
            return await asyncio.open_connection(self.host, self.port, ssl=context, limit=STREAM_BUFFER_BYTES)
        except OSError as error:
            raise OSError(f"the upstream proxy is unreachable: {error}") from error

    async def open_tunnel(self, host: str, port: int) -> Streams:
        reader, writer = await self.open_connection()
        try:
            perform_handshake = self._perform_socks_handshake if self.is_socks else self._perform_http_handshake
            await perform_handshake(reader, writer, host, port)
        except EOFError, asyncio.LimitOverrunError:
            writer.close()
            raise ConnectionError("the upstream proxy sent an incomplete response") from None
        except BaseException:
            writer.close()
            raise
        return reader, writer

    async def _perform_http_handshake(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int
    ) -> None:
        target = join_host_port(host, port).encode()
        headers = b"".join(b"%s: %s\r\n" % header for header in [(b"Host", target), *self.build_auth_headers()])
        writer.write(b"CONNECT %s HTTP/1.1\r\n%s\r\n" % (target, headers))
        status = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3]
        if not status.isdigit():
            raise ConnectionError("the upstream proxy's response is not HTTP")
        if not status.startswith(b"2"):
            error_class = ProxyAuthenticationError if status == b"407" else TunnelRefusedError
            raise error_class(f"the upstream proxy answered {int(status)}")

    async def _perform_socks_handshake(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int
    ) -> None:
        """Perform the handshake of RFC 1928, with the authentication of RFC 1929 if the server selects it."""

        async def exchange_message(message: bytes) -> int:
            writer.write(message)
            version, code = await reader.readexactly(2)
            if version not in (1, 5):
                raise ConnectionError("the upstream proxy's response is not SOCKS5")
            return code

        method = await exchange_message(b"\5\2\0\2" if self.username else b"\5\1\0")
        credentials = b"\1" + _prefix_with_length(self.username) + _prefix_with_length(self.password)
        if method not in (0, 2) or (method == 2 and await exchange_message(credentials)):
            raise ProxyAuthenticationError("the upstream proxy refused the credentials")
        if address := parse_ip_literal(host):
            destination = (b"\1" if address.version == 4 else b"\4") + address.packed
        else:
            destination = b"\3" + _prefix_with_length(host)
        if reply_code := await exchange_message(b"\5\1\0" + destination + port.to_bytes(2)):
            reason = _SOCKS_ERRORS.get(reply_code, "unsupported request")
            raise TunnelRefusedError(f"the upstream proxy refused with SOCKS code {reply_code} ({reason})")
        _, address_type, first_byte = await reader.readexactly(3)
        await reader.readexactly({1: 3, 4: 15}.get(address_type, first_byte) + 2)  # the rest of the bound address


def _prefix_with_length(text: str) -> bytes:
    data = text.encode()[:255]
    return bytes([len(data)]) + data
