"""Run 1,000 tenants in one real gateway, 100 of them active; measure memory, and latency while one tenant floods.

    python benchmarks/tenants.py [--tenants 1000] [--active 100] [--seconds 30] [--pause 15]

The model is a scripted server that takes `--model-seconds` for each reply. Every tenth turn writes a file first.
Tenants are on the example plan `pro`. The flooder runs in a process of its own, and never waits between requests.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.provider import Call, FakeProvider, Reply
from support.tenant_host import write_operator_config
from talaria.config.home import Home
from talaria.tenants.service import TenantService


class DelayedProvider(FakeProvider):
    """A provider that waits `delay` seconds before each reply, and does not retain requests."""

    delay = 0.0

    def handle_completion(self, raw, headers=None):
        time.sleep(self.delay)
        result = super().handle_completion(raw, headers)
        self.requests.clear()
        return result


def build_reply(request):
    if request.messages[-1]["role"] == "user" and "Save" in str(request.messages[-1]["content"]):
        return Reply(calls=[Call("write_file", json.dumps({"path": "note.txt", "content": "A note."}))])
    return Reply("Here is the answer. " * 20)


async def send_chat_request(port, secret, text, conversation, connection=None):
    """Return the response status and the connection. An HTTP client library would use more CPU than the server."""
    connection = connection or await asyncio.open_connection("127.0.0.1", port)
    reader, writer = connection
    body = json.dumps({"messages": [{"role": "user", "content": text}]})
    headers = f"Host: localhost\r\nAuthorization: Bearer {secret}\r\nX-Talaria-Conversation: {conversation}\r\n"
    writer.write(f"POST /v1/chat/completions HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    response_head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    await reader.readexactly(int(response_head.partition("content-length:")[2].split()[0]))
    return int(response_head.split()[1]), connection


async def generate_load(port, secrets, duration, mean_interval):
    """Send requests for each tenant at random times, the same in each phase; return the latency of tool-free turns."""
    started_at = time.monotonic()
    latencies = []
    statuses = Counter()

    async def run_tenant(number, secret):
        rng = random.Random(number)
        offset = rng.uniform(0.1, 1.9) * mean_interval * 0.5
        while offset < duration:
            await asyncio.sleep(started_at + offset - time.monotonic())
            writes_file = rng.random() < 0.1
            sent_at = time.monotonic()
            status, connection = await send_chat_request(
                port, secret, "Save a note." if writes_file else "A question.", "chat"
            )
            connection[1].close()
            statuses[status] += 1
            if not writes_file:
                latencies.append(time.monotonic() - sent_at)
            offset += rng.uniform(0.1, 1.9) * mean_interval

    await asyncio.gather(*(run_tenant(number, secret) for number, secret in enumerate(secrets)))
    latencies.sort()
    return {
        "p50_ms": round(latencies[len(latencies) // 2] * 1000),
        "p95_ms": round(latencies[len(latencies) * 95 // 100] * 1000),
        "statuses": statuses,
    }


def flood_gateway(port, secret, connections, stop, results):
    statuses = Counter()

    async def send_until_stopped(number):
        connection = None
        while not stop.is_set():
            status, connection = await send_chat_request(port, secret, "More!", f"flood{number}", connection)
            statuses[status] += 1

    async def main():
        await asyncio.gather(*map(send_until_stopped, range(connections)))

    asyncio.run(main())
    results.put(statuses)


def get_memory_usage(pid):
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {
        name: round(int(fields[field].split()[0]) / 1024, 1)
        for name, field in (("mib", "VmRSS"), ("peak_mib", "VmHWM"))
    }


def get_cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


async def measure_phase(name, gateway, workload):
    cpu_before = get_cpu_seconds(gateway.pid)
    metrics = await workload
    metrics |= get_memory_usage(gateway.pid) | {
        "cpu_s": round(get_cpu_seconds(gateway.pid) - cpu_before, 1),
        "load": round(os.getloadavg()[0], 1),
    }
    print(name, json.dumps(metrics), flush=True)
    return metrics


async def wait_until_idle(gateway, port):
    """Wait until the gateway accepts connections and is idle, after scanning each home for unfinished work."""
    while True:
        assert gateway.poll() is None, "the gateway exited"
        cpu_before = get_cpu_seconds(gateway.pid)
        await asyncio.sleep(1.5)
        with socket.socket() as probe:
            if get_cpu_seconds(gateway.pid) - cpu_before < 0.05 and probe.connect_ex(("127.0.0.1", port)) == 0:
                return {}


async def run_phases(options, gateway, port, secrets):
    active = secrets[: options.active]

    async def send_burst():
        responses = await asyncio.gather(
            *(send_chat_request(port, secret, "Save a note.", "chat") for secret in active)
        )
        for _, connection in responses:
            connection[1].close()
        return {"statuses": Counter(status for status, _ in responses)}

    await measure_phase("idle", gateway, wait_until_idle(gateway, port))
    burst = await measure_phase("all at once", gateway, send_burst())
    baseline = await measure_phase("calm", gateway, generate_load(port, active, options.seconds, options.pause))
    spawn = multiprocessing.get_context("spawn")
    stop = spawn.Event()
    results = spawn.Queue()
    flooder = spawn.Process(target=flood_gateway, args=(port, secrets[-1], options.connections, stop, results))
    flooder.start()
    try:
        flooded = await measure_phase("flooded", gateway, generate_load(port, active, options.seconds, options.pause))
    finally:
        stop.set()
    print("the flooder got", dict(await asyncio.to_thread(results.get, timeout=120)))
    flooder.join()
    ratio = flooded["p95_ms"] / baseline["p95_ms"]
    print(f"peak {flooded['peak_mib']} MiB (at most 200); p95 rose {ratio:.2f} times (at most 2)")
    return (
        flooded["peak_mib"] < 200
        and ratio <= 2
        and all(set(metrics["statuses"]) == {200} for metrics in (burst, baseline, flooded))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"tenants": 1000, "active": 100, "connections": 200, "seconds": 30.0, "pause": 15.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--model-seconds", type=float, default=0.2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, DelayedProvider() as provider:
        provider.delay = options.model_seconds
        provider.script = build_reply
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        home = Home(Path(directory).resolve())
        write_operator_config(home, provider)
        home.env.write_text(home.env.read_text().replace("PORT=0", f"PORT={port}"))
        with TenantService(home) as service, service.store.transaction():
            names = [service.create_tenant(f"t{number}", "pro").name for number in range(options.tenants)]
            secrets = [service.keys.issue_key(name).secret for name in names]
        environ = {"PATH": os.defpath, "HOME": directory, "TALARIA_HOME": directory, "TALARIA_NO_DISCOVERY": "1"}
        argv = [sys.executable, "-m", "talaria", "gateway", "run"]
        with subprocess.Popen(argv, env=environ, stderr=subprocess.DEVNULL) as gateway:
            try:
                return 0 if asyncio.run(run_phases(options, gateway, port, secrets)) else 1
            finally:
                gateway.terminate()


if __name__ == "__main__":
    sys.exit(main())
