"""Isolates work that may be crashing the process, so that other work is not abandoned along with it."""

import asyncio
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from talaria.core.errors import TalariaError

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

ISOLATION_CRASH_THRESHOLD = 3
MAX_ISOLATION_SECONDS = 300  # how long one suspected turn can block the next
_STAGGER_SECONDS = 0.1
_CLEAN_SHUTDOWN_KEY = "stopped-in-order"


class CrashLoopGuard:
    """Resumes suspected turns one at a time, so that the next crash counts against only one of them."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def wait_for_isolation(self, crash_count: int, isolation: ExitStack) -> None:
        """Wait until work that was interrupted by `crash_count` crashes may resume.

        The caller closes `isolation` once the work has made progress, which lets the next suspected work resume.
        """
        if crash_count < ISOLATION_CRASH_THRESHOLD:
            return
        await asyncio.sleep(crash_count * _STAGGER_SECONDS)  # work with fewer crashes resumes first
        await self._lock.acquire()
        isolation.callback(self._lock.release)
        isolation.callback(asyncio.get_running_loop().call_later(MAX_ISOLATION_SECONDS, isolation.close).cancel)


def record_clean_shutdown(runtime: Runtime) -> None:
    """Record that `runtime` is stopping on request, so that no crash is counted against its open turns."""
    if runtime.is_busy:
        with suppress(TalariaError):  # if the write fails, the shutdown counts as a crash
            runtime.values.set(_CLEAN_SHUTDOWN_KEY, runtime.process_lock.name)


def was_shutdown_clean(runtime: Runtime, conversation: str) -> bool:
    """Return whether the process that last claimed `conversation` shut down cleanly. Call it before claiming."""
    holder = runtime.log.get_holder(conversation)
    return holder is not None and holder == runtime.values.get(_CLEAN_SHUTDOWN_KEY, str)
