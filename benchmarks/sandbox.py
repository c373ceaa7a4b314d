"""Measure the cost of starting a command under each sandbox mechanism: python benchmarks/sandbox.py"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.detection import is_mechanism_available
from talaria.sandbox.launcher import Launcher, LaunchSpec

RUN_COUNT = 200
FILE_COUNT = 5_000
TOUCH_COMMAND = f"seq {FILE_COUNT} | xargs touch"


def get_cpu_seconds() -> float:
    return sum(os.times()[:4])


async def measure_mechanism(mechanism: str, directory: str) -> None:
    home = Home(Path(directory).resolve() / "home", dict(os.environ))
    home.create_directories()
    launcher = Launcher(home, TerminalSettings(sandbox=mechanism), Secrets(home))

    async def time_command(command: str) -> float:
        started_at = time.perf_counter()
        process = await launcher.run(LaunchSpec(["bash", "-c", command], home.workspace))
        assert process.status == 0, process
        return time.perf_counter() - started_at

    first = await time_command("echo hi")
    cpu_before = get_cpu_seconds()
    median = statistics.median([await time_command("echo hi") for _ in range(RUN_COUNT)])
    cpu_per_run = (get_cpu_seconds() - cpu_before) / RUN_COUNT
    touch_seconds = await time_command(TOUCH_COMMAND)
    print(
        f"{mechanism:11} first {first * 1e3:5.1f} ms, median {median * 1e3:4.1f} ms, CPU {cpu_per_run * 1e3:4.1f} ms; "
        f"touching {FILE_COUNT:,} files {touch_seconds:.2f} s"
    )
    await launcher.close()


if __name__ == "__main__":
    for name in ("none", *filter(is_mechanism_available, ("landlock", "bubblewrap", "seatbelt"))):
        with tempfile.TemporaryDirectory() as temp_directory:
            asyncio.run(measure_mechanism(name, temp_directory))
