"""Measure the API's rate, and how a tool step's cost grows with the turn, the workspace and the temporary directory.

    python benchmarks/hot_paths.py [api] [steps] [workspace] [temp]

Each measurement runs in a real gateway, against a scripted model. CPU time is the gateway's own, without its commands.
Linux only.
"""

import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median

from http_api import CHAT_REQUEST, Gateway
from undo import populate_workspace

from support.provider import Call, FakeProvider, Reply

CLIENT_COUNT = 100
BURST_COUNT = 5
STEP_COUNT = 420
SAMPLE_COUNT = 20
MODEL_SECONDS = 0.5  # long enough for the scan between two calls to start


def get_cpu_seconds(gateway: Gateway) -> float:
    """Return the CPU time of the gateway's process, from the clock that `clock_getcpuclockid` would return."""
    return time.clock_gettime(~gateway.process.pid << 3 | 2)


def run_turn(gateway: Gateway, commands: list[str], before_reply=lambda: None) -> list[float]:
    """Run a turn with one step for each of `commands`. Return the CPU seconds of each step."""
    samples = []

    def reply(request):
        assert all(result.startswith("step-") for result in request.results), request.results
        samples.append(get_cpu_seconds(gateway))
        before_reply()
        if len(samples) > len(commands):
            return Reply("Done.")
        return Reply(calls=[Call("terminal", json.dumps({"command": commands[len(samples) - 1]}))])

    gateway.model.script = reply
    status, _ = gateway.send_request("POST", "/v1/chat/completions", CHAT_REQUEST)
    assert status == 200, status
    assert len(samples) == len(commands) + 1, samples
    return [after - before for before, after in pairwise(samples)]


def measure_api(gateway: Gateway) -> None:
    def send_chat(_number: int) -> int:
        return gateway.send_request("POST", "/v1/chat/completions", CHAT_REQUEST)[0]

    rates, costs = [], []
    with gateway.run(), ThreadPoolExecutor(CLIENT_COUNT) as pool:
        gateway.model.set_responses(Reply("Done."))
        send_chat(0)
        for _ in range(BURST_COUNT):
            time.sleep(0.5)
            started_at, cpu_before = time.monotonic(), get_cpu_seconds(gateway)
            assert set(pool.map(send_chat, range(CLIENT_COUNT))) == {200}
            rates.append(CLIENT_COUNT / (time.monotonic() - started_at))
            costs.append((get_cpu_seconds(gateway) - cpu_before) / CLIENT_COUNT)
    print(f"| One API answer, {CLIENT_COUNT} clients | {median(costs) * 1000:.1f} ms | {median(rates):.0f} answers/s |")


def measure_steps(gateway: Gateway) -> None:
    with gateway.run(agent={"max_steps": STEP_COUNT + 1}):
        costs = run_turn(gateway, [f"echo step-{number}" for number in range(STEP_COUNT)])
    for first_step in (20, 100, 400):
        cost = median(costs[first_step : first_step + SAMPLE_COUNT])
        print(f"| One step, after {first_step} others | {cost * 1000:.1f} ms | |")


def measure_turn(gateway: Gateway, command_count: int) -> float:
    """Return the CPU seconds of a turn that writes `command_count` files."""
    commands = [f"date +step-%N | tee file-{number}" for number in range(command_count)]
    started_at = get_cpu_seconds(gateway)
    run_turn(gateway, commands, lambda: time.sleep(MODEL_SECONDS))
    return get_cpu_seconds(gateway) - started_at


def measure_longest_stall(gateway: Gateway) -> tuple[float, float]:
    """Return the most CPU time of the event loop, and the most wall time, that a health check waits for, in ms.

    Meanwhile a turn takes the first checkpoint of the workspace, and moves all of its files.
    """

    def get_loop_milliseconds() -> float:
        return int(Path(f"/proc/{gateway.process.pid}/schedstat").read_text().split()[0]) / 1e6

    cpu_times, latencies = [], []
    with ThreadPoolExecutor(1) as pool:
        commands = ["mv files moved && sleep 0.5 && echo step-1", "mv moved files && echo step-2"]
        turn = pool.submit(run_turn, gateway, commands, lambda: time.sleep(MODEL_SECONDS))
        while not turn.done():
            cpu_before = get_loop_milliseconds()
            latencies.append(gateway.send_request("GET", "/health")[1])
            cpu_times.append(get_loop_milliseconds() - cpu_before)
            time.sleep(0.02)
    turn.result()
    return max(cpu_times), max(latencies)


def measure_workspace(gateway: Gateway) -> None:
    for file_count in (2_000, 20_000):
        gateway.home = gateway.home.with_name(f"home-{file_count}")
        populate_workspace(gateway.home / "workspace/files", file_count)
        with gateway.run():
            run_turn(gateway, [])  # loads most modules
            for label, command_count in (("first turn", 1), ("later turn", 1), ("turn with 5 commands", 5)):
                cost = measure_turn(gateway, command_count)
                print(f"| {file_count:,} files, {label} | {cost * 1000:,.0f} ms | |")
            time.sleep(1)  # the turn's last scan ends
            shutil.rmtree(gateway.home / "undo")
            cpu_time, latency = measure_longest_stall(gateway)
            print(f"| {file_count:,} files, longest event loop stall | {cpu_time:.0f} ms | {latency:.0f} ms wall |")


def measure_temp_directory(gateway: Gateway) -> None:
    temp_directory = gateway.home.with_name("tmp")
    temp_directory.mkdir()
    for number in range(7_000):
        (temp_directory / f"old-{number}").touch()
    changes = {
        "unchanged": lambda: None,
        "one is added": lambda: tempfile.mkdtemp(dir=temp_directory),
        "one is removed": lambda: next(temp_directory.glob("old-*")).unlink(),
    }
    commands = [f"echo step-{number}" for number in range(SAMPLE_COUNT)]
    gateway.environ["TMPDIR"] = str(temp_directory)
    with gateway.run():
        for label, change in changes.items():
            cost = median(run_turn(gateway, commands, change))
            print(f"| One step, 7,000 entries in TMPDIR, {label} | {cost * 1000:.1f} ms | |")


MEASUREMENTS = {
    "api": measure_api,
    "steps": measure_steps,
    "workspace": measure_workspace,
    "temp": measure_temp_directory,
}

if __name__ == "__main__":
    print("| Work | CPU | Other |\n|---|--:|--:|")
    for name in sys.argv[1:] or MEASUREMENTS:
        with tempfile.TemporaryDirectory() as directory, FakeProvider() as model:
            home = Path(directory, "home")
            home.mkdir()
            MEASUREMENTS[name](Gateway(str(home), model))
