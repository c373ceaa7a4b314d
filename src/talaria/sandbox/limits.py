"""The resource limits of a child process."""

import os
import resource
import sys
from contextlib import suppress
from io import FileIO

from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox import reaper

_CONFINED_NICENESS = 10  # the gateway, which serves every tenant, runs first


def measure_used_memory(pid: int) -> int:
    """Return the bytes of `pid` that are resident or swapped out, excluding file mappings. Return 0 after its exit."""
    try:
        status = reaper.read_process_status(pid)
    except OSError:
        return 0
    return sum(int(status.get(field, b"0").split()[0]) for field in (b"RssAnon", b"RssShmem", b"VmSwap")) * 1024


def apply_limits(pid: int, process_tag: int, settings: TerminalSettings | None) -> bool:
    """Give `pid` the `process_tag` and the limits in `settings`, if any. Return whether the tag was set."""
    if sys.platform != "linux":
        return False
    limits = {resource.RLIMIT_CORE: 0}
    with suppress(OSError), FileIO(f"/proc/{pid}/oom_score_adj", "w") as file:
        file.write(b"500")  # the OOM killer prefers it to Talaria
    if settings:
        if settings.confined:  # it counts reserved address space, so sanitizers cannot start under it
            limits[resource.RLIMIT_DATA] = settings.memory_mb * 2**20
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, pid, _CONFINED_NICENESS)
        if settings.max_file_mb:
            limits[resource.RLIMIT_FSIZE] = settings.max_file_mb * 2**20
        # RLIMIT_NPROC counts all of the user's threads, so add the existing ones.
        with suppress(OSError), FileIO("/proc/loadavg") as file:
            thread_count = int(file.read(256).split()[3].partition(b"/")[2])
            limits[resource.RLIMIT_NPROC] = thread_count + settings.max_processes * 4
    for resource_id, value in (*limits.items(), (reaper.TAG_RLIMIT, process_tag)):
        with suppress(OSError, ValueError):  # the current limit is lower, or an outer sandbox forbids the change
            if not 0 <= resource.getrlimit(resource_id)[1] < value:
                resource.prlimit(pid, resource_id, (value, value))
    return reaper.get_process_tag(pid) == process_tag
