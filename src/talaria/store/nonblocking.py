"""Runs long reads and writes of the store without blocking the event loop or other processes."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from talaria.store.database import Database

_TRANSACTION_SECONDS = 0.025
_PAUSE_SECONDS = 0.025  # SQLite's busy handler retries at least this often during its first 0.1 s


async def read_in_thread[T](db: Database, read: Callable[[Database], T]) -> T:
    """Return the result of `read`, called in a thread with a second connection, which sees only committed rows."""

    def open_and_read() -> T:
        with closing(Database(db.path)) as thread_db:
            return read(thread_db)

    return await asyncio.to_thread(open_and_read)


async def run_in_batches(db: Database, steps: Iterator[None], *, durable: bool = False) -> None:
    """Exhaust `steps` inside transactions. Each of its yields is a point at which the transaction may commit."""
    while True:
        with db.transaction(durable=durable):
            deadline = time.monotonic() + _TRANSACTION_SECONDS
            for _ in steps:
                if time.monotonic() >= deadline:
                    break
            else:
                return
        await asyncio.sleep(_PAUSE_SECONDS)
