"""Heartbeats and cancellation handling for Temporal activities."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from temporalio import activity

HEARTBEAT_INTERVAL_SECONDS = 0.5


@asynccontextmanager
async def send_heartbeats() -> AsyncIterator[None]:
    """Send activity heartbeats during the block. A frozen worker sends none, so Temporal reassigns the activity."""

    async def run_heartbeat_loop() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            activity.heartbeat()

    task = asyncio.create_task(run_heartbeat_loop())
    try:
        yield
    finally:
        task.cancel()


async def run_shielded(coroutine: Coroutine[Any, Any, object]) -> None:
    """Run `coroutine` to completion. A cancellation that arrives in the meantime is raised afterward."""
    task = asyncio.create_task(coroutine)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    task.result()
    if cancellation:
        raise cancellation
