"""History backfill after a disconnect, for messengers that do not queue updates for a bot."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from talaria.channels.channel import ChannelContext, InboundEvent, RetryableError, UnknownOutcomeError

MAX_BACKFILL_SECONDS = 86_400
OVERLAP_SECONDS = 60  # messages can arrive out of timestamp order; duplicates are dropped
_MAX_ATTEMPTS = 5


class BackfillCursor:
    """The persisted timestamp up to which all messages have been saved.

    Call `accept_missed` before the first `accept_live`.
    """

    def __init__(self, context: ChannelContext, bot_id: str) -> None:
        self._context = context
        self._values = context.runtime.values
        self._cursor_key = f"heard:{context.name}:{bot_id}"
        if self._values.get(self._cursor_key, float) is None:  # messages from before the first start are ignored
            self._values.set(self._cursor_key, time.time())

    @property
    def start_time(self) -> float:
        """The timestamp from which history must be read."""
        cursor = self._values.get(self._cursor_key, float) or 0
        return max(cursor - OVERLAP_SECONDS, time.time() - MAX_BACKFILL_SECONDS)

    def accept_missed(self, events: Sequence[InboundEvent]) -> None:
        self.accept_live([replace(event, late=True) for event in sorted(events, key=lambda event: event.at)])

    def accept_live(self, events: Sequence[InboundEvent]) -> None:
        self._context.accept(events)
        if events and events[-1].at > (self._values.get(self._cursor_key, float) or 0):
            self._values.set(self._cursor_key, events[-1].at)


async def call_with_retries[T](call: Callable[..., Awaitable[T]], *arguments: Any, **options: Any) -> T:
    """Await `call`, retrying transient errors up to `_MAX_ATTEMPTS` times in total.

    Use it to read history, where failing at a rate limit would restart the backfill and hit the limit again.
    """
    for attempt in range(1, _MAX_ATTEMPTS):
        retry_after = 0.0
        with suppress(UnknownOutcomeError):
            try:
                return await call(*arguments, **options)
            except RetryableError as error:
                retry_after = error.retry_after
        await asyncio.sleep(retry_after or attempt)
    return await call(*arguments, **options)


async def run_until_first_done(*awaitables: Awaitable[None]) -> None:
    """Run `awaitables` concurrently until one returns or raises, then cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
