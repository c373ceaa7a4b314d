"""Fair sharing of one server: a rate limit per tenant, and a semaphore for concurrent model calls."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class TokenBuckets:
    """One token bucket per name, stored as the time at which it is full again. A full bucket uses no memory."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def try_consume(self, name: str, per_minute: int) -> float:
        """Consume one token and return 0, or return the seconds until a token is available."""
        now = time.monotonic()
        full_at = max(self._full_at.get(name, now), now) + 60 / per_minute
        burst = max(per_minute // 6, min(per_minute, 10))  # a full minute's burst would delay other tenants
        if (retry_after := full_at - now - burst * 60 / per_minute) > 1e-6:
            return retry_after
        self._full_at[name] = full_at
        return 0

    def prune_full_buckets(self) -> None:
        now = time.monotonic()
        self._full_at = {name: full_at for name, full_at in self._full_at.items() if full_at > now}


class FairSemaphore:
    """A semaphore that grants a free slot to the waiting tenant with the fewest slots, then to the longest waiting."""

    def __init__(self, slot_count: int) -> None:
        self._free_slot_count = slot_count
        self._held_counts: Counter[str] = Counter()
        self._waiters: dict[str, deque[tuple[asyncio.Future[None], int]]] = {}

    @asynccontextmanager
    async def acquire_slot(self, name: str, max_slots: int) -> AsyncIterator[None]:
        """Hold one slot for the tenant `name`, which may hold at most `max_slots` at a time."""
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(name, deque()).append((waiter, max_slots))
        self._grant_slots()
        try:
            await waiter
            yield
        finally:
            if waiter.done() and not waiter.cancelled():
                self._free_slot_count += 1
                self._held_counts -= Counter([name])
                self._grant_slots()

    def _grant_slots(self) -> None:
        while self._free_slot_count:
            eligible_names = (name for name, queue in self._waiters.items() if self._held_counts[name] < queue[0][1])
            if (name := min(eligible_names, key=self._held_counts.__getitem__, default=None)) is None:
                return
            queue = self._waiters.pop(name)
            waiter, _ = queue.popleft()
            if queue:
                self._waiters[name] = queue  # reinserting moves the tenant to the end of the order
            if not waiter.cancelled():
                self._free_slot_count -= 1
                self._held_counts[name] += 1
                waiter.set_result(None)
