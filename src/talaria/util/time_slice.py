"""Cooperative scheduling for long computations on the event loop."""

import asyncio
import time

_SLICE_SECONDS = 0.01


class TimeSlice:
    """Tracks how long a coroutine has run since it last yielded to the event loop."""

    def __init__(self) -> None:
        self._started_at = time.monotonic()

    async def yield_if_expired(self) -> None:
        if time.monotonic() - self._started_at >= _SLICE_SECONDS:
            await asyncio.sleep(0)
            self._started_at = time.monotonic()
