"""The runtimes of one daemon. Each is opened on demand and closed when idle."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from msgspec import Struct

from talaria.config.home import Home
from talaria.core.concurrency import yield_to_event_loop
from talaria.core.errors import DiskError, TalariaError
from talaria.core.events import Role, Submission
from talaria.runtime.crash_recovery import CrashLoopGuard
from talaria.runtime.runtime import Runtime
from talaria.store.inbox import Receipt

logger = logging.getLogger(__name__)
IDLE_SECONDS = 300
_RECOVERY_TIMEOUT_SECONDS = 0.25  # a home that is still busy then stays open
RuntimeListener = Callable[[str, Runtime], None]


class RuntimeFactory(Protocol):
    def __call__(self, home: Home, /, *, crash_loop_guard: CrashLoopGuard) -> Runtime: ...


class SenderIdentity(Struct, frozen=True):
    """The sender of a chat message, with the role that the gateway's allow lists assign."""

    id: str  # such as telegram:42
    address: str
    private: bool
    key: str  # the profile that serves this chat
    role: Role | None  # None for an unknown sender


class SenderRoute(Struct, frozen=True):
    """The key of the home that serves a sender, and the sender's role in it."""

    key: str
    role: Role


class ServiceStatus(Struct, frozen=True):
    state: str
    since: float
    error: str = ""  # the most recent error; it is retained after recovery
    error_at: float = 0


class RuntimePool:
    """Open runtimes by key, which is a profile name.

    Subclasses can override `get_home`, `list_keys`, `resolve_route` and `submit`.
    """

    def __init__(self, home: Home, *, create_runtime: RuntimeFactory, idle_seconds: float = IDLE_SECONDS) -> None:
        self.root = home.get_profile_home("default")
        self.default_key = home.profile  # used when a request specifies no profile
        self.service_statuses: dict[str, ServiceStatus] = {}
        self.open_runtimes: dict[str, Runtime] = {}
        self._create_runtime = create_runtime
        self._idle_seconds = idle_seconds
        self._last_used_at: dict[str, float] = {}
        self._leases: Counter[str] = Counter()
        self._listeners: list[RuntimeListener] = []
        self._crash_loop_guard = CrashLoopGuard()

    def list_keys(self) -> list[str]:
        return self.root.list_profiles()

    def get_home(self, key: str) -> Home:
        """Return the home for `key`. Raise `TalariaError` if there is none."""
        return self.root.get_profile_home(key)

    def resolve_route(self, sender: SenderIdentity) -> SenderRoute | None:
        """Return the home and role for `sender`, or None if the sender is not authorized."""
        return SenderRoute(sender.key, sender.role) if sender.role else None

    def submit(
        self, key: str, conversation: str, submission: Submission, idempotency_key: str | None = None
    ) -> Receipt:
        """Submit to a conversation of the home `key`. All external submissions use this, and it can raise `LimitError`.

        To follow the turn, pass the receipt's key to `Runtime.submit_and_stream`, which then does not submit again.
        """
        return self.get_runtime(key).submit(conversation, submission, idempotency_key)

    def get_runtime(self, key: str) -> Runtime:
        """Return the runtime for `key`. If it is not open, open it and resume its unfinished work.

        Use `lease_runtime` to keep it open across an `await`.
        """
        key = key.lower()
        if key not in self.open_runtimes:
            runtime = self.open_runtimes[key] = self._create_runtime(
                self.get_home(key), crash_loop_guard=self._crash_loop_guard
            )
            self._last_used_at[key] = time.monotonic()
            runtime.release_peer = self.release_runtime
            runtime.spawn_task(runtime.recover_work())
            for listener in list(self._listeners):
                listener(key, runtime)
        self._last_used_at[key] = time.monotonic()
        return self.open_runtimes[key]

    @contextmanager
    def lease_runtime(self, key: str) -> Iterator[Runtime]:
        """Yield the runtime for `key`, and keep it open until the block exits."""
        key = key.lower()
        runtime = self.get_runtime(key)
        self._leases[key] += 1
        try:
            yield runtime
        finally:
            self._leases -= Counter([key])
            self._last_used_at[key] = time.monotonic()

    @contextmanager
    def watch_runtimes(self, listener: RuntimeListener) -> Iterator[None]:
        """Call `listener` for each open runtime, and for each runtime that opens before the block exits."""
        self._listeners.append(listener)
        try:
            for key, runtime in list(self.open_runtimes.items()):
                listener(key, runtime)
            yield
        finally:
            self._listeners.remove(listener)

    def report_status(self, name: str, state: str, error: str = "") -> None:
        """Record the `state` of the service, channel or home `name`, for `talaria gateway status`."""
        now = time.time()
        previous = self.service_statuses.get(name, ServiceStatus("", 0))
        since = previous.since if previous.state == state else now
        self.service_statuses[name] = ServiceStatus(
            state, since, error or previous.error, now if error else previous.error_at
        )

    def get_disk_error(self) -> DiskError | None:
        """Return the unresolved disk write error of any open runtime, or None."""
        return next((runtime.db.disk_error for runtime in self.open_runtimes.values() if runtime.db.disk_error), None)

    async def recover_homes(self) -> None:
        """Open each home once to resume its unfinished work. A home that fails to open does not affect the others."""
        for key in self.list_keys():
            was_closed = key not in self.open_runtimes
            try:
                runtime = self.get_runtime(key)
            except TalariaError as error:
                logger.error("cannot open %s: %s", key, error)
                self.report_status(f"profile {key}", "failed", str(error))
                continue
            last_used_at = self._last_used_at[key]
            await yield_to_event_loop()
            if was_closed and (tasks := runtime.list_tasks()):  # a recovery that finds no work may still use a thread
                await asyncio.wait(tasks, timeout=_RECOVERY_TIMEOUT_SECONDS)
            if was_closed and self._last_used_at.get(key) == last_used_at and not runtime.is_busy:
                await self.release_runtime(key)

    async def release_runtime(self, key: str) -> bool:
        """Close the runtime for `key` unless it is in use. Return whether it was closed."""
        runtime = self.open_runtimes.get(key)
        if runtime is None or runtime.is_busy or runtime.db.disk_error or self._leases[key] or key == self.default_key:
            return False
        del self.open_runtimes[key], self._last_used_at[key]
        await runtime.close()
        return True

    async def close_idle(self) -> None:
        for key, runtime in list(self.open_runtimes.items()):
            if runtime.is_busy:
                self._last_used_at[key] = time.monotonic()
            elif key in self.open_runtimes and time.monotonic() - self._last_used_at[key] >= self._idle_seconds:
                await self.release_runtime(key)

    async def close(self) -> None:
        while self.open_runtimes:
            await self.open_runtimes.popitem()[1].close()
