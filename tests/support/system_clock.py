"""A fake system clock and uptime that tests can change."""

import time

from talaria.runtime import clock


class FakeSystemClock:
    def __init__(self, monkeypatch):
        self._time_offset = 0
        self._uptime_offset = 0
        get_real_time = time.time
        get_real_uptime = clock.get_uptime
        monkeypatch.setattr(time, "time", lambda: get_real_time() + self._time_offset)
        monkeypatch.setattr(clock, "get_uptime", lambda: get_real_uptime() + self._uptime_offset)

    def jump(self, seconds):
        """Change the wall clock only, as a faulty time source does."""
        self._time_offset += seconds

    def advance(self, seconds):
        """Simulate elapsed time."""
        self._time_offset += seconds
        self._uptime_offset += seconds
