"""Records when, and where, the agent's calls and processes could write.

A process cannot set a file's change time (ctime). So a change whose time lies in no period was not the agent's,
whichever program made it, and no file needs to be watched. Times are in nanoseconds since the epoch.
"""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from talaria.core.events import Need
from talaria.runtime.runtime import Runtime
from talaria.sandbox.detection import is_sandboxed
from talaria.sandbox.path_permissions import is_within, resolve_path

MAX_PERIODS = 1_000
CLOCK_TICK_NS = 10**7  # the most by which `get_file_clock_time` lags
_UNCONFINED_KINDS = ("unsandboxed", "service", "tool")
_KEY_PREFIX = "write_period:"
_HORIZON_KEY = "write_period_horizon"
_CLOCK_REALTIME_COARSE = 5  # Linux stamps files with this clock, which lags by up to one tick
_COARSE_TIMESTAMP_NS = 2 * 10**9  # the resolution of file systems that store no fraction of a second


def get_file_clock_time() -> int:
    """Return a time that is not later than the change time of any later write."""
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) if sys.platform == "linux" else time.time_ns()


def list_writable_paths(runtime: Runtime, workspace: Path, needs: Sequence[Need]) -> list[str]:
    """Return the paths that a process with the granted `needs` can change."""
    if not is_sandboxed(runtime.settings.terminal) or any(need.kind in _UNCONFINED_KINDS for need in needs):
        return ["/"]
    permissions = runtime.policy.get_path_permissions(workspace)
    granted_paths = (resolve_path(need.target) for need in needs if need.kind == "write")
    return [str(permissions.workspace), str(permissions.temp_directory), *permissions.configured_paths, *granted_paths]


class WritePeriod(Struct, frozen=True):
    start: int
    end: int | None  # None while a process may still be running
    paths: tuple[str, ...]  # the files and directories that were writable
    job: str  # the `Rights.job` of the writer
    holder: str  # the Talaria process that will close the period


class WriteHistory(Struct, frozen=True):
    periods: list[WritePeriod]
    horizon: int  # the periods before this time were deleted
    loaded_at: int  # the periods after this time are missing

    def is_known(self, changed_at: int) -> bool:
        return self.horizon < changed_at <= self.loaded_at

    def find_periods(self, path: str, changed_at: int) -> list[WritePeriod]:
        """Return the periods in which the agent may have changed `path`, whose change time is `changed_at`."""
        latest = changed_at + (0 if changed_at % 10**9 else _COARSE_TIMESTAMP_NS)
        locations = (resolve_path(path), resolve_path(os.path.dirname(path)))  # noqa: PTH120
        return [
            period
            for period in self.periods
            if period.start <= latest
            and (period.end is None or changed_at <= period.end)
            and any(is_within(location, writable) for location in locations for writable in period.paths)
        ]


class WritePeriodStore:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._values = runtime.values

    def open_period(self, paths: Iterable[str], job: str) -> str:
        """Start a period, and return its id."""
        period_id = os.urandom(8).hex()
        writable_paths = tuple(path.encode(errors="replace").decode() for path in dict.fromkeys(paths))
        period = WritePeriod(get_file_clock_time(), None, writable_paths, job, self._runtime.process_lock.name)
        self._values.set(_KEY_PREFIX + period_id, period)
        return period_id

    def close_period(self, period_id: str) -> None:
        if period := self._values.get(_KEY_PREFIX + period_id, WritePeriod):
            self._values.set(_KEY_PREFIX + period_id, replace(period, end=time.time_ns()))

    def delete_period(self, period_id: str) -> None:
        self._values.delete(_KEY_PREFIX + period_id)

    def load_history(self) -> WriteHistory:
        """Return all periods. One whose Talaria process has died is closed now, since its end is unknown."""
        lock = self._runtime.process_lock
        loaded_at = time.time_ns()
        periods = self._values.get_by_prefix(_KEY_PREFIX, WritePeriod)
        for period_id, period in periods.items():
            if period.end is None and period.holder != lock.name and not lock.is_other_live_process(period.holder):
                self.close_period(period_id)
        return WriteHistory(list(periods.values()), self._values.get(_HORIZON_KEY, int) or 0, loaded_at)

    def prune_periods(self, verified_at: int) -> None:
        """Past `MAX_PERIODS`, delete the oldest that ended before `verified_at`, when all code was verified."""
        periods = self._values.get_by_prefix(_KEY_PREFIX, WritePeriod)
        if len(periods) <= MAX_PERIODS:
            return
        ends = sorted((period.end, key) for key, period in periods.items() if period.end and period.end < verified_at)
        with self._runtime.db.transaction():
            for end, period_id in ends[: -MAX_PERIODS // 2]:
                self.delete_period(period_id)
                self._values.set(_HORIZON_KEY, end)
