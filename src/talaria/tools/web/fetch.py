"""Performs one HTTP request and follows its redirects, with size and time limits."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, override

import httpx2

from talaria.core.errors import ToolError
from talaria.runtime.scope import Context
from talaria.tools.web.egress_policy import EgressPolicy
from talaria.tools.web.urls import get_authority, get_host, parse_url
from talaria.util import http_client
from talaria.util.http_transport import ProxyRoutingTransport
from talaria.util.proxies import DIRECT
from talaria.version import __version__

MAX_REDIRECTS = 10
USER_AGENT = f"Mozilla/5.0 (compatible; talaria/{__version__})"
_FALLBACK_CONNECT_TIMEOUT_SECONDS = 4


@dataclass(frozen=True)
class FetchResult:
    response: httpx2.Response  # already closed; `url` is the final URL
    body: bytes
    duration: float
    redirects: tuple[str, ...]

    @property
    def media_type(self) -> str:
        return self.response.headers.get("content-type", "").partition(";")[0].strip().lower()


class _PinnedTransport(httpx2.AsyncBaseTransport):
    """Connects to the IP address that was authorized, so that DNS rebinding cannot redirect the request."""

    def __init__(self, egress_policy: EgressPolicy) -> None:
        self._egress_policy = egress_policy
        self._proxied = ProxyRoutingTransport(egress_policy.environ)
        self._direct = ProxyRoutingTransport(egress_policy.environ, proxy=DIRECT)

    @override
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (addresses := await self._egress_policy.authorize_url(parse_url(str(request.url)))):
            return await self._proxied.handle_async_request(request)
        for address in addresses[:-1]:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._send_to_address(request, str(address), _FALLBACK_CONNECT_TIMEOUT_SECONDS)
        return await self._send_to_address(request, str(addresses[-1]), None)

    async def _send_to_address(
        self, request: httpx2.Request, address: str, connect_timeout: float | None
    ) -> httpx2.Response:
        headers = request.headers.copy()
        headers["Connection"] = "close"  # the pool is keyed by IP, but a certificate is valid for one name
        extensions = {"sni_hostname": get_host(request.url), "timeout": {"connect": connect_timeout}}
        url = request.url.copy_with(host=address)
        pinned_request = httpx2.Request(
            request.method, url, headers=headers, stream=request.stream, extensions=extensions
        )
        return await self._direct.handle_async_request(pinned_request)

    @override
    async def aclose(self) -> None:
        await self._direct.aclose()
        await self._proxied.aclose()


async def fetch_url(
    ctx: Context, url: str, method: str = "GET", headers: Mapping[str, str] | None = None, body: bytes | None = None
) -> FetchResult:
    """Fetch `url`. `headers` and `body` are not sent to another site after a redirect."""
    settings = ctx.runtime.settings.web
    egress_policy = EgressPolicy(ctx)
    initial_url = parse_url(url)
    started_at = time.monotonic()
    options: dict[str, Any] = {
        "mounts": {"all://": _PinnedTransport(egress_policy)},
        "headers": {"User-Agent": USER_AGENT},
        "timeout": None,
    }
    redirects: list[str] = []
    with translate_http_errors(get_authority(initial_url), settings.timeout):
        async with (
            asyncio.timeout(settings.timeout),
            http_client.create_client(egress_policy.environ, **options) as client,
        ):
            request = client.build_request(method, initial_url, headers=headers, content=body)
            while len(redirects) <= MAX_REDIRECTS:
                async with aclosing(await _send_request(client, request, redirected=bool(redirects))) as response:
                    next_request = response.next_request
                    if next_request and not _is_same_site(initial_url, next_request.url):
                        is_safe_method = next_request.method in ("GET", "HEAD")
                        next_request = (
                            client.build_request(next_request.method, next_request.url) if is_safe_method else None
                        )
                    if next_request is None:
                        data = await read_body(response, settings.max_mb)
                        return FetchResult(response, data, time.monotonic() - started_at, tuple(redirects))
                redirects.append(str(request.url))
                request = next_request
    raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times.")


async def _send_request(client: httpx2.AsyncClient, request: httpx2.Request, *, redirected: bool) -> httpx2.Response:
    try:
        return await client.send(request, stream=True)
    except ToolError as error:
        if not redirected:
            raise
        # A plain ToolError: the first request has been sent, so the call cannot restart after a question.
        raise ToolError(f"It redirects to {request.url}\n{error}", error.layer) from None


def _is_same_site(initial_url: httpx2.URL, next_url: httpx2.URL) -> bool:
    return (initial_url.host, initial_url.port) == (next_url.host, next_url.port) and next_url.scheme in (
        initial_url.scheme,
        "https",
    )


async def read_body(response: httpx2.Response, max_mb: int) -> bytes:
    """Return the body of `response`, up to `max_mb`. A larger Content-Length raises before any read."""
    content_length = response.headers.get("content-length", "")
    limit = max_mb * 2**20
    is_too_large = content_length.isdecimal() and int(content_length) > limit and response.request.method != "HEAD"
    if is_too_large or (body := await http_client.read_limited_body(response, limit)) is None:
        raise ToolError(t"The answer is larger than {max_mb} MiB (web.max_mb). Download it with curl in the terminal.")
    return body


@contextmanager
def translate_http_errors(server_name: str, timeout: float) -> Iterator[None]:
    try:
        yield
    except TimeoutError, httpx2.TimeoutException:
        raise ToolError(t"{server_name} did not finish answering in {timeout:g} s (web.timeout).") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(f"The request to {server_name} failed: {str(error) or type(error).__name__}") from None
