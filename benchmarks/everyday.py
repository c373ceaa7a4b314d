"""Measure the CPU time of common requests through each interface, in a typical home and one ten times as large.

    python benchmarks/everyday.py [--conversations 300] [--over MS]

A home gets that many conversations of 20 messages, and one long conversation with half as many turns of real tool
calls. It also gets one skill and one fact per 15 conversations, and one schedule per 30. Each result is the minimum of
three runs. CLI commands include Python's start-up; slash commands and HTTP requests run in a running process.
"""

import argparse
import asyncio
import resource
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from search_scale import generate_texts

from support.api_server import run_api_server
from support.runtime_harness import RuntimeHarness
from support.scripted import make_call
from talaria import Agent
from talaria.core.events import Actor, Input, Rights
from talaria.runtime.commands import run_command
from talaria.runtime.transcripts import ConversationTranscript, TranscriptMessage, import_conversation

QUERY = " ".join(generate_texts(7)[3].split()[:4])
CLI_COMMANDS = [
    *("--help", "config show", "sessions list", f"sessions search {QUERY}", "sessions show long", "trace long"),
    *("context long", "usage", "cost", "audit", "diff", "memory list", "memory search fact", "skills list"),
    *("skills stats", "cron list", "workflow list", "profile list", "mcp list", "approvals list", "logs"),
]
SLASH_COMMANDS = [
    "/help",
    "/status",
    "/resume",
    "/usage",
    "/context",
    "/memory",
    "/skills",
    "/cron",
    "/workflow",
    "/diff",
]
API_PATHS = [
    *("conversations", f"search?q={QUERY}", "conversations/long/events", "conversations/long/trace"),
    *("conversations/long/context", "usage", "usage/forecast", "audit", "memory", "skills", "schedules", "workflows"),
]


async def populate_home(server, workspace, conversation_count):
    runtime = server.runtime
    with runtime.db.transaction():
        for number in range(conversation_count):
            start_time = datetime.fromtimestamp(time.time() - 3600 * (number + 1), UTC).isoformat()
            messages = [
                TranscriptMessage(role=("user", "assistant")[index % 2], content=text)
                for index, text in enumerate(generate_texts(number)[:20])
            ]
            transcript = ConversationTranscript(id=f"c{number}", started_at=start_time, messages=messages)
            import_conversation(runtime, transcript)
    for number in range(conversation_count // 15):
        name = f"skill-{number}"
        directory = runtime.home.skills / name
        directory.mkdir(parents=True)
        (directory / "SKILL.md").write_text(
            f"---\nname: {name}\ndescription: {generate_texts(number)[0]}\n---\nDo it.\n"
        )
        await server.request_json("POST /api/memory", {"text": f"A fact: {generate_texts(number)[1]}"})
    for number in range(conversation_count // 30):
        job = {"name": f"job {number}", "schedule": "0 8 * * 1-5", "prompt": "Sum up.", "deliver": "local"}
        await server.request_json("POST /api/schedules", job)
    runtime.create_conversation("cli", id="long", workspace=workspace)
    for number in range(conversation_count // 2):
        server.model.set_script(
            make_call("write_file", path=f"{number % 9}.txt", content=generate_texts(number)[2]), "Done."
        )
        assert (await runtime.submit_and_wait("long", Input(generate_texts(number)[4]))).ok


async def measure_cpu_ms(operation, rusage_target=resource.RUSAGE_SELF):
    """Return the minimum CPU time of three calls of `operation`, in milliseconds."""
    times = []
    for _ in range(3):
        before = sum(resource.getrusage(rusage_target)[:2])
        await operation()
        times.append(sum(resource.getrusage(rusage_target)[:2]) - before)
    return min(times) * 1000


async def measure_requests(harness, conversation_count):
    timings = {}
    config = "model: {provider: custom, name: m, base_url: 'http://127.0.0.1:9/v1'}"  # never called
    async with run_api_server(harness, config=config) as server:
        await populate_home(server, harness.workspace, conversation_count)
        runtime = server.runtime

        async def run_cli_command(line):
            result = harness.run_cli(*line.split(" ", 2))
            assert result.returncode == 0, (line, result.stderr)

        async def run_turn(conversation_id):
            server.model.set_script("Yes.")
            conversation_id = conversation_id or runtime.create_conversation("python").id
            outcome = await runtime.submit_and_wait(conversation_id, Input(QUERY))
            assert outcome.ok

        for line in CLI_COMMANDS:
            timings[f"talaria {line}"] = await measure_cpu_ms(partial(run_cli_command, line), resource.RUSAGE_CHILDREN)
        for line in SLASH_COMMANDS:
            timings[line] = await measure_cpu_ms(partial(run_command, runtime, "long", line, Actor(), Rights()))
        for path in API_PATHS:
            timings[f"GET /api/{path}"] = await measure_cpu_ms(partial(server.request_json, f"GET /api/{path}"))
        timings["a turn in a new conversation"] = await measure_cpu_ms(partial(run_turn, None))
        timings["a turn in the long one"] = await measure_cpu_ms(partial(run_turn, "long"))
    with Agent(harness.home.path) as agent:
        timings["Agent.search"] = await measure_cpu_ms(partial(asyncio.to_thread, agent.search, QUERY))
    return timings


async def main(options):
    columns = []
    for conversation_count in (options.conversations, options.conversations * 10):
        with tempfile.TemporaryDirectory() as directory:
            columns.append(await measure_requests(RuntimeHarness(Path(directory)), conversation_count))
    print("| Request | Usual, ms | Ten times, ms |\n|---|--:|--:|")
    for name, typical_ms in columns[0].items():
        if columns[1][name] >= options.over:
            print(f"| `{name.replace(QUERY, 'WORDS')}` | {typical_ms:.0f} | {columns[1][name]:.0f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--conversations", type=int, default=300)
    parser.add_argument("--over", type=float, default=0, metavar="MS", help="show only requests slower than this")
    asyncio.run(main(parser.parse_args()))
