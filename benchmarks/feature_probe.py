"""The gateway that features.py measures. It answers each line on stdin with its longest stall since the last one.

A stall is the CPU time that the process spends between two ticks of a timer on the event loop. Unlike wall time, it
does not depend on the machine's load, and it includes a thread that holds the interpreter lock.
"""

import asyncio
import ctypes
import faulthandler
import gc
import logging
import os
import signal
import sys
import time
from pathlib import Path

from talaria.config.home import Home
from talaria.gateway.daemon import run_gateway

TICK_SECONDS = 0.02


class StallMonitor:
    def __init__(self, trace_seconds):
        """If `trace_seconds` is not 0, the stacks are written to stderr whenever a stall has lasted that long."""
        self._trace_seconds = trace_seconds
        self._ticked_at = time.process_time()
        self._longest_stall = 0.0

    def run_timer(self):
        self._record_tick()
        asyncio.get_running_loop().call_later(TICK_SECONDS, self.run_timer)

    def report_stall(self):
        """Print the longest stall, and release unused memory so that the next measurement starts without it."""
        if not os.read(sys.stdin.fileno(), 1):
            asyncio.get_running_loop().remove_reader(sys.stdin)
            return
        self._record_tick()
        longest_stall = self._longest_stall
        signal.setitimer(signal.ITIMER_PROF, 0)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        self._record_tick()
        self._longest_stall = 0.0
        print(longest_stall, flush=True)

    def _record_tick(self):
        now = time.process_time()
        self._longest_stall = max(self._longest_stall, now - self._ticked_at)
        self._ticked_at = now
        signal.setitimer(signal.ITIMER_PROF, self._trace_seconds, self._trace_seconds)


async def main():
    logging.disable(logging.INFO)
    faulthandler.register(signal.SIGPROF)
    monitor = StallMonitor(float(sys.argv[1]))
    monitor.run_timer()
    asyncio.get_running_loop().add_reader(sys.stdin, monitor.report_stall)
    await run_gateway(Home(Path(os.environ["TALARIA_HOME"]), dict(os.environ)))


if __name__ == "__main__":
    asyncio.run(main())
