"""Measure the scheduler's cost with many idle homes: `python benchmarks/schedules.py [HOMES]`."""

import asyncio
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.runtime.pool import RuntimePool
from talaria.schedules.scheduler import Scheduler
from talaria.schedules.service import SchedulesService
from talaria.store.jobs import JobSpec


async def main(count: int, root: Path) -> None:
    async with create_runtime(Home(root, dict(os.environ))) as runtime:
        SchedulesService.of(runtime).jobs.create_job(JobSpec(schedule="every 1d", shell="true"))
    for number in range(count - 1):
        directory = root / "profiles" / f"p{number}"
        directory.mkdir(parents=True)
        os.utime(shutil.copy(root / "state.db", directory), (1e9, 1e9))
    pool = RuntimePool(runtime.home, create_runtime=create_runtime)
    scheduler = Scheduler(pool)
    started_at = time.process_time()
    await scheduler.tick()
    first_ms = (time.process_time() - started_at) * 1000
    started_at = time.process_time()
    delays = [await scheduler.tick() for _ in range(20)]
    mean_ms = (time.process_time() - started_at) / 20 * 1000
    print(f"{count} homes: first tick {first_ms:.0f} ms of CPU, then {mean_ms:.1f} ms every {delays[-1]:.0f} s")
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"homes open: {len(pool.open_runtimes)}; peak memory {peak_mib:.0f} MiB; load {os.getloadavg()[0]:.1f}")


with tempfile.TemporaryDirectory() as temp_directory:
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(temp_directory)))
