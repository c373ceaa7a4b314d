"""Wall-clock readings that a temporary jump of the system clock does not affect."""

import logging
import time

from msgspec import Struct

from talaria.store.key_value import KeyValueStore

logger = logging.getLogger(__name__)
MIN_JUMP_SECONDS = 60  # a smaller step is accepted at once
JUMP_CONFIRMATION_SECONDS = 30
RETENTION_CONFIRMATION_SECONDS = 3_600
_RETENTION_KEY = "retention-clock"


def get_uptime() -> float:
    """Return monotonic seconds that include system suspend, so that a resume is not taken for a jump."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class StableClock:
    """Follows a jump of the system clock only after the jump has lasted `JUMP_CONFIRMATION_SECONDS`."""

    def __init__(self) -> None:
        self._offset = time.time() - get_uptime()
        self._jump_detected_at: float | None = None

    def get_time(self) -> float:
        """Return `time.time()`, or during an unconfirmed jump the time that the clock would show without it."""
        now = time.time()
        uptime = get_uptime()
        jump_seconds = now - uptime - self._offset
        if abs(jump_seconds) >= MIN_JUMP_SECONDS:
            if self._jump_detected_at is None:
                self._jump_detected_at = uptime
                logger.warning("the system clock jumped by %+.0f s", jump_seconds)
            if uptime - self._jump_detected_at < JUMP_CONFIRMATION_SECONDS:
                return uptime + self._offset
        self._offset = now - uptime
        self._jump_detected_at = None
        return now

    def is_jump_pending(self) -> bool:
        self.get_time()
        return self._jump_detected_at is not None


class _RetentionReadings(Struct, frozen=True):
    confirmed: float  # the clock later advanced `RETENTION_CONFIRMATION_SECONDS` past this reading
    candidate: float


def get_retention_time(values: KeyValueStore, now: float | None = None) -> float:
    """Return the time against which stored data expires: never later than now, and never far past a confirmed reading.

    The readings are stored, so this also holds in a process that starts while the clock is wrong.
    """
    now = now or time.time()
    stored = values.get(_RETENTION_KEY, _RetentionReadings)
    readings = stored or _RetentionReadings(now, now)
    if now < readings.candidate:
        readings = _RetentionReadings(min(readings.confirmed, now), now)
    elif now >= readings.candidate + RETENTION_CONFIRMATION_SECONDS:
        readings = _RetentionReadings(readings.candidate, now)
    if readings != stored:
        values.set(_RETENTION_KEY, readings)
    return min(now, readings.confirmed + RETENTION_CONFIRMATION_SECONDS)
