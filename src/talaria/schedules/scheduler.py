"""The gateway's scheduler. It opens a home's runtime only when a job is due there."""

import asyncio
import logging
import math
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from talaria.core.errors import TalariaError
from talaria.core.text import truncate_line
from talaria.runtime.clock import StableClock
from talaria.runtime.pool import RuntimePool
from talaria.runtime.runtime import Runtime
from talaria.schedules.heartbeat import open_heartbeat
from talaria.schedules.rescheduling import find_corrections
from talaria.schedules.service import SchedulesService
from talaria.store.database import Database
from talaria.store.jobs import JobStore

logger = logging.getLogger(__name__)
HOMES_PER_SECOND = 200  # with more homes than this, the tick interval grows beyond one second
COMMIT_DELAY_SECONDS = 5  # a write changes the file's modification time before it is committed
RETRY_DELAY_SECONDS = 60
MAX_STARTS_PER_TICK = 4  # per home, to avoid a burst of runs after a long outage
MAX_OPEN_HOMES = 32  # runtimes that the scheduler itself keeps open at a time


@dataclass
class _HomeSchedule:
    """The scheduler's cached state for one home."""

    database: Path
    modified_at: float = -1  # the database's modification time when it was last read
    due: float = math.inf
    retry_at: float = 0
    needs_reschedule: bool | None = None  # None until the store has been checked


class Scheduler:
    """Polls the database of each home in `homes`, and starts the jobs that are due."""

    def __init__(self, homes: RuntimePool) -> None:
        self._homes = homes
        self._schedules: dict[str, _HomeSchedule] = {}
        self._opened: set[str] = set()
        self._clock = StableClock()
        self._last_time = 0.0
        self._last_system_time = 0.0

    async def tick(self, now: float | None = None) -> float:
        """Start the due jobs of every home, and return the seconds until the next tick."""
        await self._close_finished()
        keys = self._homes.list_keys()
        now = now or self._clock.get_time()
        system_time = time.time()  # other processes schedule by it, even during a jump that `now` ignores
        if now < self._last_time - 1 or system_time < self._last_system_time - 1:
            self._schedules.clear()
        self._last_time = now
        self._last_system_time = system_time
        self._schedules = {key: self._schedules[key] for key in keys if key in self._schedules}
        next_tick_at = now + max(1, len(keys) / HOMES_PER_SECOND)
        for key in keys:
            try:
                due = await self._process_home(key, now)
            except Exception as error:  # one broken home must not stop the others
                logger.error("cannot run the jobs of %s: %s", key, error, exc_info=not isinstance(error, TalariaError))
                self._homes.report_status(f"jobs of {key}", "failed", str(error))
                self._schedules.setdefault(key, _HomeSchedule(Path())).retry_at = now + RETRY_DELAY_SECONDS
            else:
                next_tick_at = min(next_tick_at, due if due > now else now + 1)
        return next_tick_at - now

    async def _process_home(self, key: str, now: float) -> float:
        """Start the due jobs of the home `key`, and return its next due time."""
        schedule = self._schedules.get(key)
        if schedule and schedule.retry_at > now:
            return math.inf
        if not schedule or schedule.retry_at:
            schedule = self._schedules[key] = _HomeSchedule(self._homes.get_home(key).database)
            if f"jobs of {key}" in self._homes.service_statuses:
                self._homes.report_status(f"jobs of {key}", "running")
        if (modified_at := _get_modification_time(schedule.database)) != schedule.modified_at:
            if modified_at:
                self._read_store(key, schedule, now)
            else:
                schedule.due = math.inf
            schedule.modified_at = modified_at if abs(time.time() - modified_at) > COMMIT_DELAY_SECONDS else -1
            await asyncio.sleep(0)
        if schedule.due <= now and (key in self._homes.open_runtimes or len(self._opened) < MAX_OPEN_HOMES):
            self._opened |= {key} - self._homes.open_runtimes.keys()
            with self._homes.lease_runtime(key) as runtime:
                runner = SchedulesService.of(runtime).runner
                if schedule.needs_reschedule:
                    runner.reschedule_jobs(now)
                    schedule.needs_reschedule = False
                runner.run_due_jobs(now, MAX_STARTS_PER_TICK)
                self._read_store(key, schedule, now)
                schedule.modified_at = -1
            await asyncio.sleep(0)
        return schedule.due

    def _read_store(self, key: str, schedule: _HomeSchedule, now: float) -> None:
        """Update `schedule` and the gateway's status from the database of the home `key`, without opening a runtime."""
        runtime = self._homes.open_runtimes.get(key)
        with nullcontext(runtime.db) if runtime else closing(Database(schedule.database)) as db:
            if schedule.needs_reschedule is None:
                schedule.needs_reschedule = bool(find_corrections(db, now))
            schedule.due = now if schedule.needs_reschedule else JobStore(db).get_next_wakeup_time() or math.inf
            self._report_health(key, JobStore(db).list_unhealthy_names())

    def _report_health(self, key: str, unhealthy_names: list[str]) -> None:
        status_name = f"job health of {key}"
        if not unhealthy_names:
            self._homes.service_statuses.pop(status_name, None)
            return
        error = f"Blocked or failing: {truncate_line(', '.join(unhealthy_names), 300)}. See `talaria cron status`."
        if status_name not in self._homes.service_statuses or self._homes.service_statuses[status_name].error != error:
            self._homes.report_status(status_name, "unhealthy", error)

    async def _close_finished(self) -> None:
        """Close the idle runtimes that the scheduler opened.

        The pool closes those that have queued messages or that a user has started to use.
        """
        for key in list(self._opened):
            runtime = self._homes.open_runtimes.get(key)
            if not (runtime and runtime.is_busy):
                self._opened.discard(key)
                with suppress(TalariaError):
                    if runtime and not runtime.delivery.outbox.count_pending():
                        await self._homes.release_runtime(key)


def _get_modification_time(database: Path) -> float:
    """Return when `database` last changed, without opening it, or 0 if it does not exist.

    An empty write-ahead log is ignored, because a reader also creates one.
    """
    latest = 0.0
    for path in (database, database.with_name(f"{database.name}-wal")):
        with suppress(FileNotFoundError):
            file_status = path.stat()
            latest = max(latest, file_status.st_mtime if file_status.st_size else 0)
    return latest


async def run_scheduler(homes: RuntimePool) -> None:
    """Tick until cancelled."""

    def register_scheduler(_: str, runtime: Runtime) -> None:
        SchedulesService.of(runtime).has_local_scheduler = True

    scheduler = Scheduler(homes)
    with open_heartbeat(homes.root) as touch_heartbeat, homes.watch_runtimes(register_scheduler):
        while True:
            delay = await scheduler.tick()
            touch_heartbeat()
            homes.report_status("schedules", f"running, last tick {time.strftime('%H:%M')}")
            await asyncio.sleep(delay)
