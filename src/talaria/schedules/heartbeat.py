"""The scheduler's heartbeat: a file that it keeps locked and touches at each tick, so other processes can detect it."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from talaria.config.home import Home
from talaria.util.locks import is_locked


def _get_heartbeat_path(home: Home) -> Path:
    return home.root / "run" / "ticker"


@contextmanager
def open_heartbeat(home: Home) -> Iterator[Callable[[], None]]:
    """Lock the heartbeat file, and yield a function that updates its modification time."""
    _get_heartbeat_path(home).parent.mkdir(parents=True, exist_ok=True)
    with _get_heartbeat_path(home).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield partial(os.utime, file.fileno())


def get_last_tick(home: Home) -> float | None:
    """Return the time of the scheduler's last tick, or None if no scheduler is running."""
    return _get_heartbeat_path(home).stat().st_mtime if is_locked(_get_heartbeat_path(home)) else None
