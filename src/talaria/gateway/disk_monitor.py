"""Reports an unwritable disk, and resumes the interrupted work once it is writable again."""

import asyncio
import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from talaria.core.backoff import Backoff
from talaria.core.errors import DiskError, StoreError
from talaria.gateway.status import STORAGE_PART
from talaria.runtime.pool import RuntimePool
from talaria.runtime.runtime import Runtime
from talaria.util.disk import PROBE_BYTES, probe_directory

logger = logging.getLogger(__name__)
CHECK_INTERVAL_SECONDS = 1
MAX_RETRY_SECONDS = 30
RELAPSE_SECONDS = 10  # a failure this soon after a recovery doubles the delay before the next one
RECOVERY_BYTES = 4 * PROBE_BYTES  # above the failure threshold, so that a nearly full disk does not oscillate


async def monitor_disk(pool: RuntimePool) -> None:
    reported_error: DiskError | None = None
    recovered_at = -math.inf
    relapse_count = 0
    while True:
        root = pool.get_runtime("default")
        if not root.db.disk_error and _may_be_unwritable(root.home.path):
            root.db.disk_error = await asyncio.to_thread(probe_directory, root.home.path)
        error = pool.get_disk_error()
        if error and not reported_error:
            is_relapse = time.monotonic() - recovered_at < RELAPSE_SECONDS
            relapse_count = relapse_count + 1 if is_relapse else 0
        if error and str(error) != str(reported_error):
            logger.error("%s", error)
            pool.report_status(STORAGE_PART, "failed", str(error))
        reported_error = error
        if not error:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            continue
        await asyncio.sleep(Backoff(CHECK_INTERVAL_SECONDS, MAX_RETRY_SECONDS).get_delay(relapse_count))
        for runtime in list(pool.open_runtimes.values()):
            _resume_if_writable(runtime)
        if not pool.get_disk_error():
            logger.info("the disk accepts writes again")
            pool.report_status(STORAGE_PART, "running")
            reported_error = None
            recovered_at = time.monotonic()


def _may_be_unwritable(directory: Path) -> bool:
    """Check without writing. An exceeded quota does not show here; the first failed write reveals it."""
    status = os.statvfs(directory)
    is_out_of_inodes = status.f_files > 0 and status.f_favail == 0
    is_out_of_space = status.f_blocks > 0 and status.f_bavail * status.f_frsize < PROBE_BYTES
    return is_out_of_inodes or is_out_of_space or bool(status.f_flag & os.ST_RDONLY)


def _resume_if_writable(runtime: Runtime) -> None:
    if (error := runtime.db.disk_error) is None:
        return
    if probe_directory(error.path if error.path.is_dir() else error.path.parent, RECOVERY_BYTES):
        return
    with suppress(StoreError):  # `disk_error` is then set, and the next check tries again
        runtime.db.verify_writable()
        runtime.resume_unfinished()
