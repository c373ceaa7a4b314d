"""Times requests on a copy of a simulated home. `year.py` is the command."""

import asyncio
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.api_server import run_api_server
from support.provider import MODEL, FakeProvider, Reply
from support.runtime_harness import RuntimeHarness
from support.scripted import make_call
from support.soak import GatewayProcess
from talaria import Agent
from talaria.core.events import Actor, Input, Rights
from talaria.runtime.commands import run_command
from talaria.store.snapshot import create_snapshot

QUERY = "резервная копия файла"
CLI_COMMANDS = [
    *("--help", "-r chat-ru -z Thanks", f"-z '{QUERY}'", "-c -z Thanks", "sessions list", f"sessions search {QUERY}"),
    *("sessions show", "sessions show chat-ru", "trace", "context chat-ru", "usage", "cost", "audit", "memory list"),
    *(f"memory search {QUERY}", "skills list", "cron list", "cron status", "cron runs", "gateway status"),
    "doctor --offline",
]
MAINTENANCE_COMMANDS = [
    *("sessions export sessions.jsonl", "sessions export --format atif --session-id chat-ru trajectory.jsonl"),
    *("sessions export --session-id chat-zh chat.jsonl", "sessions delete chat-zh", "sessions import chat.jsonl"),
    *("audit verify", "doctor --offline --full", "backup -o backup.zip", "restore --force backup.zip"),
    *("sessions prune --yes --older-than 358", "sessions prune --yes --older-than 270", "audit prune --before 270d"),
    *("trim usage --yes --older-than 270", "trim database"),
]
SLASH_COMMANDS = [
    *("/status", "/resume", "/resume chat-en", "/usage", "/usage conversation", "/context", "/memory"),
    *(f"/memory search {QUERY}", "/memory history", "/skills", "/skills stats", "/cron", "/cron runs", "/workflow"),
    *("/agents", "/approvals", "/diff", "/project", "/rate good", "/limit", "/config history"),
]
_CONVERSATION_PATHS = [
    *("", "/events", "/costs", "/next-steps", "/project", "/trace?limit=30", "/trace", "/outputs/r1"),
    "/stream?follow=false",
]
API_PATHS = [
    *("conversations", "conversations?source=api", "conversations?offset=10000", "changes?after=0", "questions"),
    *(f"search?q={QUERY}", "search?q=fi", *(f"conversations/chat-ru{path}" for path in _CONVERSATION_PATHS)),
    *("conversations/chat-en/context", "usage", "usage?by=model&days=365", "usage?by=conversation&days=365"),
    *("usage/forecast?days=365", "audit", "audit?text=absent", "audit?tool=absent", "audit/verify", "memory"),
    *("memory-changes", "skills", "schedules", "schedule-runs", "workflow-runs", "ratings/list", "files/locations"),
]
_PROBE_INTERVAL_SECONDS = 0.005
# A child's peak memory includes that of the process that started it, so a small process starts the command.
_MEASURE_COMMAND_CODE = """
import resource, subprocess, sys
result = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print((usage.ru_utime + usage.ru_stime) * 1000, usage.ru_maxrss / 1024)
sys.exit(result.returncode)
"""


class ResultTable:
    """Prints a Markdown row for each measurement that matches `pattern` and takes at least `min_cpu_ms`."""

    def __init__(self, pattern, min_cpu_ms=0):
        self._pattern = pattern
        self._min_cpu_ms = min_cpu_ms
        print("| Request | CPU, ms | Longest event loop step, ms | Peak MiB |\n|---|--:|--:|--:|")

    def is_selected(self, name):
        return re.search(self._pattern, name) is not None

    def print_row(self, name, cpu_ms, step_ms=None, peak_mib=None):
        if cpu_ms >= self._min_cpu_ms:
            cells = ("" if value is None else f"{value:,.0f}" for value in (cpu_ms, step_ms, peak_mib))
            print(f"| `{name.replace(QUERY, 'WORDS')}` | {' | '.join(cells)} |", flush=True)

    def measure_command(self, harness, line):
        if not self.is_selected(name := f"talaria {line}"):
            return
        argv = [sys.executable, "-S", "-c", _MEASURE_COMMAND_CODE, sys.executable, "-m", "talaria", *shlex.split(line)]
        result = subprocess.run(argv, env=harness.environ, cwd=harness.workspace, capture_output=True, text=True)
        assert result.returncode == 0 or line.endswith("status"), (line, result.stderr)  # no gateway is running
        cpu_ms, peak_mib = map(float, result.stdout.split())
        self.print_row(name, cpu_ms, peak_mib=peak_mib)

    async def measure_call(self, name, call):
        """Measure `call`. A step of the event loop is measured in CPU time, so that other processes do not count."""
        if not self.is_selected(name):
            return
        started_at = time.process_time()
        task = asyncio.ensure_future(call())
        longest_step = 0
        while not task.done():
            probed_at = time.thread_time()
            await asyncio.wait([task], timeout=_PROBE_INTERVAL_SECONDS)
            longest_step = max(longest_step, time.thread_time() - probed_at)
        task.result()
        self.print_row(name, (time.process_time() - started_at) * 1000, longest_step * 1000)


@contextmanager
def copy_home(source):
    """Yield a harness whose home is a copy of `source`, with a scripted model server."""
    with tempfile.TemporaryDirectory() as directory, FakeProvider() as provider:
        harness = RuntimeHarness(Path(directory))
        shutil.copytree(source, harness.home.path, ignore=shutil.ignore_patterns("state.db*"), dirs_exist_ok=True)
        create_snapshot(source / "state.db", harness.home.database)
        harness.home.path.chmod(0o700)
        provider.script = lambda _: Reply("Yes.")
        model = {"provider": "custom", "name": MODEL, "base_url": provider.base_url, "context_length": 128_000}
        with harness.home.config.open("a") as file:
            file.write(f"model: {json.dumps(model)}\n")
        yield harness


async def measure_server(table, harness):
    async with run_api_server(harness) as server:
        runtime = server.runtime

        async def send_request(method, path):
            async with server.http.stream(method, f"/api/{path}") as response:
                assert response.is_success, await response.aread()
                async for _ in response.aiter_raw():
                    pass

        async def run_turn(conversation_id):
            assert (await runtime.submit_and_wait(conversation_id, Input(QUERY))).ok

        await server.request_json("GET /openapi.json")  # imports the routes
        for number in (1, 2):
            conversation_id = runtime.create_conversation("web").id
            await table.measure_call(f"turn in new conversation {number}", partial(run_turn, conversation_id))
        for number in (1, 2):
            await table.measure_call(f"turn {number} in chat-ru", partial(run_turn, "chat-ru"))
        server.model.set_script(make_call("memory", content=QUERY), "Saved.")  # its check loads the provenance history
        await table.measure_call("turn that saves a fact in chat-ru", partial(run_turn, "chat-ru"))
        for line in SLASH_COMMANDS:
            await table.measure_call(line, partial(run_command, runtime, "chat-ru", line, Actor(), Rights()))
        for path in API_PATHS:
            await table.measure_call(f"GET /api/{path}", partial(send_request, "GET", path))
        await table.measure_call("/fork", partial(run_command, runtime, "chat-ru", "/fork", Actor(), Rights()))
        for path in (f"conversations/{conversation_id}", "conversations/chat-zh"):
            name = f"DELETE /api/{path.replace(conversation_id, 'SHORT')}"
            await table.measure_call(name, partial(send_request, "DELETE", path))


def measure_gateway_start(table, harness):
    """Measure a gateway process until it has connected to a Telegram stand-in, and for one more second."""
    if table.is_selected(name := "talaria gateway run"):
        config = harness.home.config.read_text()
        with GatewayProcess(harness, lambda _: Reply("Yes.")) as gateway:  # it replaces the settings
            gateway.start()
            time.sleep(1)
            sample = gateway.sample_resources()
        harness.home.config.write_text(config)
        table.print_row(name, sample["CPU, s"] * 1000, peak_mib=sample["RSS, MiB"])


async def time_requests(source, pattern, min_cpu_ms):
    table = ResultTable(pattern, min_cpu_ms)
    with copy_home(source) as harness:
        for line in CLI_COMMANDS:
            table.measure_command(harness, line)
        with Agent(harness.home.path) as agent:
            await table.measure_call("Agent.search", partial(asyncio.to_thread, agent.search, QUERY))
            await table.measure_call("Agent.run", partial(agent.arun, QUERY))
        measure_gateway_start(table, harness)
        await measure_server(table, harness)  # last, because it forks and deletes conversations


def time_maintenance(source, pattern):
    table = ResultTable(pattern)
    with copy_home(source) as harness:
        original_mib = harness.home.database.stat().st_size / 2**20
        for line in MAINTENANCE_COMMANDS:
            table.measure_command(harness, line)
        print(f"\nThe store went from {original_mib:,.0f} to {harness.home.database.stat().st_size / 2**20:,.0f} MiB.")
