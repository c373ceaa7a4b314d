"""Measure the egress proxy's cost per command, per connection and per byte: python benchmarks/egress.py"""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.events import Need
from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.sandbox.network_access import NetworkAccess

RUN_COUNT = 200
LARGE_FILE_BYTES = 2**30
CURL_MODES = {"plain HTTP": "--noproxy ''", "CONNECT": "--noproxy '' --proxytunnel", "direct connect()": ""}


async def allow_need(need: Need) -> str:
    return ""


async def record_loop_delays(delays: list[float]) -> None:
    while True:
        started_at = time.perf_counter()
        await asyncio.sleep(0.005)
        delays.append(time.perf_counter() - started_at - 0.005)


async def measure_proxy(directory: Path, url: str) -> None:
    home = Home(directory / "home", dict(os.environ))
    home.create_directories()
    launcher = Launcher(home, TerminalSettings(), Secrets(home))

    async def run_command(command: str, *, proxied: bool = True, trusted: bool = False) -> list[float]:
        access = NetworkAccess(allow_need) if proxied else None
        launch = LaunchSpec(["bash", "-c", command], home.workspace, network_access=access, trusted=trusted)
        process = await launcher.run(launch)
        assert process.status == 0, process
        return list(map(float, process.stdout.split()))

    durations: dict[bool, list[float]] = {False: [], True: []}
    for proxied in (False, True) * RUN_COUNT:
        started_at = time.perf_counter()
        await run_command(":", proxied=proxied)
        durations[proxied].append(time.perf_counter() - started_at)
    without_proxy, with_proxy = (statistics.median(values) * 1e3 for values in durations.values())
    print(f"A command with no connection: {without_proxy:.2f} ms without the proxy, {with_proxy:.2f} ms with it")
    for name, flags in {"no sandbox": "", **CURL_MODES}.items():
        curl = f"curl -fsS {flags} -o /dev/null -w '%{{time_total}}\\n'"
        trusted = name not in CURL_MODES
        latency = statistics.median(await run_command(f"{curl} '{url}/small?[1-{RUN_COUNT}]'", trusted=trusted))
        delays: list[float] = []
        recorder = asyncio.create_task(record_loop_delays(delays))
        (seconds,) = await run_command(f"{curl} {url}/large", trusted=trusted)
        recorder.cancel()
        print(
            f"{name:17} request {latency * 1e3:.2f} ms, download {LARGE_FILE_BYTES / seconds / 2**20:,.0f} MiB/s, "
            f"longest event loop delay {max(delays) * 1e3:.0f} ms, "
            f"peak RSS {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"
        )
    await launcher.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        Path(temp_directory, "small").touch()
        with Path(temp_directory, "large").open("wb") as large_file:
            large_file.truncate(LARGE_FILE_BYTES)
        argv = [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1", "-d", temp_directory]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                assert server.stdout
                port = server.stdout.readline().partition(" port ")[2].split()[0]
                asyncio.run(measure_proxy(Path(temp_directory).resolve(), f"http://127.0.0.1:{port}"))
            finally:
                server.terminate()
