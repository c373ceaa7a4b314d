"""Reports the progress of a stage, with an estimate of the remaining time."""

import math
import time
from collections.abc import Callable

from talaria.core.i18n import Text, join_messages, lazy_gettext
from talaria.models.local.hub import StatusCallback

_REPORT_INTERVAL_SECONDS = 20


class StageProgress:
    """The first update marks the start, so that work done before a resume does not distort the estimate."""

    def __init__(self, title: Text, on_status: StatusCallback, clock: Callable[[], float] = time.monotonic) -> None:
        self._title = title
        self._on_status = on_status
        self._clock = clock
        self._start: tuple[float, int] | None = None  # the time and the finished count
        self._reported_at = -math.inf

    def update(self, finished_count: int, total: int, loss: float | None = None) -> None:
        now = self._clock()
        self._start = self._start or (now, finished_count)
        if finished_count < total and now - self._reported_at < _REPORT_INTERVAL_SECONDS:
            return
        self._reported_at = now
        started_at, initial_count = self._start
        title = self._title
        parts = [lazy_gettext(t"{title}: {finished_count} of {total}")]
        if loss is not None:
            parts.append(lazy_gettext(t"loss {loss:.3f}"))
        if initial_count < finished_count < total:
            seconds = (now - started_at) / (finished_count - initial_count) * (total - finished_count)
            hours, minutes = divmod(math.ceil(seconds / 60), 60)
            parts.append(lazy_gettext(t"about {hours} h {minutes} min left" if hours else t"about {minutes} min left"))
        self._on_status(join_messages(", ", parts))
