"""Helpers that run coroutines concurrently, or until a signal arrives."""

import asyncio
import signal
from collections.abc import Coroutine, Iterable
from typing import Any


async def run_all(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run `coroutines` concurrently. The first exception cancels the rest and is raised without a group."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def yield_to_event_loop() -> None:
    """Yield for enough iterations that a new task, and one that it starts, run until they wait for I/O."""
    for _ in range(3):
        await asyncio.sleep(0)


async def run_until_signaled(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine`, and cancel it on SIGTERM or SIGINT. A second signal does not interrupt its cleanup."""
    task = asyncio.create_task(coroutine)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, lambda: task.cancelling() or task.cancel())
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
