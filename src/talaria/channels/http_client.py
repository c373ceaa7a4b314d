"""HTTP helpers for channels: error mapping, rate limiting, downloads and the per-bot listener lock."""

import asyncio
import hashlib
import logging
import os
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import httpx2

from talaria.channels.channel import PermanentError, RetryableError, UnknownOutcomeError
from talaria.util.http_client import StreamDecryptor, read_limited_body
from talaria.util.locks import hold_lock_file

logger = logging.getLogger(__name__)
MAX_REQUESTS_PER_SECOND = 28  # Telegram and MAX each allow about 30
_UPLOAD_CHUNK_BYTES = 2**18


@contextmanager
def map_http_errors(service: str) -> Iterator[None]:
    """Convert transport errors to `RetryableError` or `UnknownOutcomeError`.

    The error message omits the URL, which may contain a token.
    """
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.PoolTimeout) as error:
        raise RetryableError(t"Cannot reach {service}: {str(error) or type(error).__name__}") from None
    except httpx2.RequestError as error:
        raise UnknownOutcomeError(t"No answer from {service}: {type(error).__name__}") from None


@contextmanager
def acquire_listener_lock(identity: str) -> Iterator[None]:
    """Hold a machine-wide lock on the bot `identity`, because two listeners would each get part of its updates."""
    digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
    path = Path(tempfile.gettempdir(), f"talaria-{os.getuid()}-{digest}.lock")
    with hold_lock_file(path) as is_held:
        if not is_held:
            raise RetryableError(t"Another gateway on this machine uses this bot's token.")
        yield


@contextmanager
def skip_malformed_update() -> Iterator[None]:
    """Log and suppress a parsing error, so that one malformed update does not block the following ones."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        logger.warning("skipped a malformed update: %r", error)


def parse_updates[U, E](updates: Iterable[U], parse_update: Callable[[U], E | None]) -> list[E]:
    """Return the events of `updates`, skipping each update that is malformed or has no event."""
    events = []
    for update in updates:
        with skip_malformed_update():
            if event := parse_update(update):
                events.append(event)
    return events


class RequestRateLimiter:
    """Delays callers to `MAX_REQUESTS_PER_SECOND`, after a small initial burst."""

    _next_request_at = 0.0

    async def __call__(self) -> None:
        now = time.monotonic()
        self._next_request_at = max(self._next_request_at, now - 0.1) + 1 / MAX_REQUESTS_PER_SECOND
        if self._next_request_at > now:
            await asyncio.sleep(self._next_request_at - now)


async def download_file(
    client: httpx2.AsyncClient,
    url: str,
    limit: int,
    service: str,
    decryptor: StreamDecryptor | None = None,
    **options: Any,
) -> bytes:
    """Return the body of `url`, as `read_attachment` does."""
    with map_http_errors(service):
        async with client.stream("GET", url, **options) as response:
            if response.status_code != 200:
                is_transient = response.status_code >= 500 or response.status_code == 429
                error_class = RetryableError if is_transient else PermanentError
                raise error_class(t"{service} answered {response.status_code}.")
            return await read_attachment(response, limit, decryptor)


async def read_attachment(response: httpx2.Response, limit: int, decryptor: StreamDecryptor | None = None) -> bytes:
    """Return the plaintext of the streamed `response`, or raise `PermanentError` if it exceeds `limit` bytes."""
    if (data := await read_limited_body(response, limit, decryptor)) is None:
        raise PermanentError(t"it is over {limit // 2**20} MiB.")
    return data


def read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _UPLOAD_CHUNK_BYTES), b"")


async def stream_upload(chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
    """Yield `chunks` as a request body, letting other tasks run between them."""
    for chunk in chunks:
        yield chunk
        await asyncio.sleep(0)
