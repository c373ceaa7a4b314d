"""Creates all HTTP clients. The import is slow, so import this module only when a request is about to be made."""

import io
from collections.abc import Mapping
from typing import Any, Protocol

import httpx2

from talaria.util.http_transport import ProxyRoutingTransport
from talaria.version import __version__


def create_client(
    environ: Mapping[str, str], *, ca_file: str = "", proxy: str = "", **options: Any
) -> httpx2.AsyncClient:
    """Create a client that uses the proxies in `environ` and also trusts `ca_file`. `options` are passed to httpx2.

    `proxy` is a URL or `DIRECT`. It overrides the proxies in `environ` for every destination.
    """
    options["headers"] = {"User-Agent": f"talaria/{__version__}", **options.get("headers", {})}
    options.setdefault("timeout", httpx2.Timeout(30, connect=15))
    return httpx2.AsyncClient(transport=ProxyRoutingTransport(environ, ca_file, proxy), trust_env=False, **options)


class StreamDecryptor(Protocol):
    """Decrypts a body chunk by chunk. `finalize` returns the remainder, or raises `ValueError` if it is damaged."""

    def update(self, data: bytes, /) -> bytes: ...

    def finalize(self) -> bytes: ...


async def read_limited_body(
    response: httpx2.Response, limit: int, decryptor: StreamDecryptor | None = None
) -> bytes | None:
    """Return the decompressed body of the streamed `response`, or None as soon as it exceeds `limit` bytes."""
    body = io.BytesIO()  # unlike a `bytearray`, it becomes `bytes` without a copy
    async for chunk in response.aiter_bytes():
        body.write(decryptor.update(chunk) if decryptor else chunk)
        if body.tell() > limit:
            return None
    if decryptor:
        body.write(decryptor.finalize())
    return body.getvalue()
