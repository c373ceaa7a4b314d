"""Measure search and start-up times in a home with a large number of messages.

    python benchmarks/search_scale.py FOLDER [--messages 1000000]

FOLDER is populated on the first run and reused later. Words are synthetic and follow Zipf's law, as real ones do,
in messages of 5 to 45 words and conversations of 25 messages. A query is two to six words sampled uniformly from
one message, so most queries contain very common words.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import subprocess
import sys
import time
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path

from talaria import Agent
from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.events import Input
from talaria.memory.feature import MemoryFeature

MESSAGES_PER_CONVERSATION = 25
QUERY_COUNT = 300
VOCABULARY = ["".join("bdfgkmnprtvz"[n // 12**i % 12] + "aou"[i % 3] for i in range(5)) for n in range(60_000)]
WEIGHTS = list(accumulate(1 / (rank + 2.7) for rank in range(len(VOCABULARY))))


def generate_texts(seed):
    """Return the message texts of one conversation. The same `seed` gives the same texts."""
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(VOCABULARY, cum_weights=WEIGHTS, k=rng.randint(5, 45)))
        for _ in range(MESSAGES_PER_CONVERSATION)
    ]


def measure_cli_cpu(home, *arguments):
    """Run a CLI command in `home`, and return its CPU time in seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "talaria", *arguments]
    environ = os.environ | {"TALARIA_HOME": str(home)}
    subprocess.run(command, env=environ, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def populate_home(home, conversation_count):
    home.mkdir(parents=True)
    with (home / "import.jsonl").open("w") as file:
        for number in range(conversation_count):
            started_at = (datetime(2022, 1, 1) + timedelta(hours=number)).isoformat()
            messages = [
                {"role": ("user", "assistant")[index % 2], "content": text}
                for index, text in enumerate(generate_texts(number))
            ]
            print(json.dumps({"id": f"c{number}", "started_at": started_at, "messages": messages}), file=file)
    print(f"import: {measure_cli_cpu(home, 'sessions', 'import', file.name):.0f} s of CPU")
    Path(file.name).unlink()


def print_percentiles(name, durations):
    median, p95, maximum = (
        sorted(durations)[int((len(durations) - 1) * quantile)] * 1000 for quantile in (0.5, 0.95, 1)
    )
    print(f"{name}: median {median:.1f} ms, p95 {p95:.1f} ms, most {maximum:.1f} ms")


async def measure_recall(home, queries):
    async with create_runtime(Home.locate(home)) as runtime:
        scope = runtime.get_scope(runtime.create_conversation("python").id)
        times = []
        for _, query in queries:
            started_at = time.process_time()
            await MemoryFeature.of(runtime).notes(scope, Input(query))
            times.append(time.process_time() - started_at)
        runtime.conversations.delete(scope.conversation.id)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", metavar="FOLDER", type=Path)
    parser.add_argument("--messages", type=int, default=1_000_000)
    options = parser.parse_args()
    home = options.directory / "full"
    conversation_count = options.messages // MESSAGES_PER_CONVERSATION
    rng = random.Random(0)
    if not home.exists():
        populate_home(home, conversation_count)
    print(f"state.db: {(home / 'state.db').stat().st_size / 2**20:.0f} MiB")
    queries = []
    for number in rng.choices(range(conversation_count), k=QUERY_COUNT):
        terms = rng.choice(generate_texts(number)).split()
        queries.append((f"c{number}", " ".join(rng.sample(terms, min(rng.randint(2, 6), len(terms))))))
    cpu_times = []
    wall_times = []
    full_match_count = 0
    with Agent(home) as agent:
        for _, query in queries:
            cpu_start = time.process_time()
            wall_start = time.perf_counter()
            hits = agent.search(query)
            cpu_times.append(time.process_time() - cpu_start)
            wall_times.append(time.perf_counter() - wall_start)
            full_match_count += any(set(query.split()) <= set(hit.text.split()) for hit in hits)
    print_percentiles("search, CPU", cpu_times)
    print_percentiles("search, wall clock", wall_times)
    print(f"a message with every word of the query is among five hits: {full_match_count / QUERY_COUNT:.1%}")
    print_percentiles("recall for one turn, CPU", asyncio.run(measure_recall(home, queries)))
    for name in ("empty", "full"):
        cpu_seconds = min(measure_cli_cpu(options.directory / name, "sessions", "list") for _ in range(5))
        print(f"start-up, {name} home: {cpu_seconds:.3f} s")


if __name__ == "__main__":
    main()
