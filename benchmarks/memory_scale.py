"""Measure the CPU time of memory operations in a large home, and how long each blocks the event loop.

    python benchmarks/memory_scale.py [--scale 10] [--only TEXT]

Scale 1 is 2,000 notes of about 200 words, 200 knowledge pages, 300 facts and a conversation of 1,000 messages. Words
are synthetic and follow Zipf's law. The longest block is the most CPU time that one iteration of the event loop took.
"""

import argparse
import asyncio
import random
import shutil
import tempfile
import time
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from recall import populate_home
from search_scale import VOCABULARY, WEIGHTS, measure_cli_cpu

from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.events import Actor, Input, Logged
from talaria.memory import knowledge_operations, operations
from talaria.memory.directory_indexer import MAX_FILE_CHARS
from talaria.memory.feature import MemoryFeature
from talaria.memory.service import MemoryService
from talaria.runtime.operations import OperationContext
from talaria.store.search.indexer import MESSAGE_CHARS

CHINESE_CHARACTERS = [chr(0x4E00 + offset) for offset in range(3_000)]
CHINESE_WEIGHTS = list(accumulate(1 / (rank + 10) for rank in range(len(CHINESE_CHARACTERS))))
RNG = random.Random(0)


def generate_words(word_count):
    return " ".join(RNG.choices(VOCABULARY, cum_weights=WEIGHTS, k=word_count))


def generate_chinese(char_count):
    return "".join(RNG.choices(CHINESE_CHARACTERS, cum_weights=CHINESE_WEIGHTS, k=char_count))


def write_notes(directory, note_count):
    for number in range(note_count):
        path = directory / str(number // 100) / f"{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(generate_words(RNG.randint(20, 380)))


@contextmanager
def measure_operation(name):
    """Print a table row with the CPU time of the body, and that of the longest iteration of the event loop."""
    loop = asyncio.get_running_loop()
    started_at = time.process_time()
    last_tick_at = time.thread_time()
    longest_seconds = 0

    def record_tick():
        nonlocal timer, last_tick_at, longest_seconds
        longest_seconds = max(longest_seconds, time.thread_time() - last_tick_at)
        last_tick_at = time.thread_time()
        timer = loop.call_later(0.003, record_tick)

    timer = loop.call_later(0, record_tick)
    yield
    timer.cancel()
    longest_seconds = max(longest_seconds, time.thread_time() - last_tick_at)
    print(f"| {name} | {time.process_time() - started_at:.2f} | {longest_seconds * 1000:.0f} |", flush=True)


async def recall_for_message(runtime, text):
    scope = runtime.get_scope(runtime.create_conversation("python").id)
    await MemoryFeature.of(runtime).notes(scope, Input(text))


async def measure_notes(context, scale):
    runtime = context.runtime
    searcher = MemoryService.of(runtime).searcher
    directory = runtime.home.path / "notes"
    write_notes(directory, 2_000 * scale)
    query = generate_words(4)
    with measure_operation(f"First search of {2_000 * scale:,} notes"):
        await searcher.search(query)
    with measure_operation("The next search"):
        await searcher.search(query)
    seconds = measure_cli_cpu(runtime.home.path, "memory", "search", query)
    print(f"| The same with `talaria memory search` | {seconds:.2f} | |")
    with measure_operation("Recall for a message"):
        await recall_for_message(runtime, generate_words(10))
    for name in ("new", "rewritten"):
        (directory / "long.md").write_text(generate_words(MAX_FILE_CHARS // 11))
        with measure_operation(f"Search with a {name} note of 1 MB"):
            await searcher.search(query)
    shutil.rmtree(directory)
    directory.mkdir()
    with measure_operation("Search after all notes were deleted"):
        await searcher.search(query)


async def measure_pages(context, scale):
    write_notes(context.runtime.home.path / "knowledge", 200 * scale)
    await MemoryService.of(context.runtime).searcher.search("page")
    with measure_operation(f"Save one of {200 * scale:,} knowledge pages"):
        await knowledge_operations.save_page(context, "people/anna", generate_words(200))


async def measure_facts(context, scale):
    runtime = context.runtime
    fact_manager = MemoryService.of(runtime).get_fact_manager()
    with runtime.db.transaction():
        facts = [fact_manager.add(generate_words(15)).fact for _ in range(300 * scale)]
    with measure_operation(f"Add to {300 * scale:,} facts, and find similar ones"):
        fact_manager.find_similar((await operations.add_fact(context, generate_words(15))).saved.fact.text)
    with measure_operation("Forget a fact by a quote"):
        await operations.forget_fact(context, facts[0].text[10:-10])
    texts = [generate_words(15) for _ in range(30 * scale)]
    for name, entries in (("pasted into", texts), ("deleted from", [])):
        (runtime.home.path / "memories/USER.md").write_text("\n§\n".join(entries))
        with measure_operation(f"Recall after {len(texts)} facts were {name} USER.md"):
            await recall_for_message(runtime, generate_words(10))


async def measure_conversation(context, scale):
    runtime = context.runtime
    (hit,) = await MemoryService.of(runtime).searcher.search_conversations(generate_words(10), limit=1)
    fact = (await operations.add_fact(context, hit.text)).saved.fact
    with measure_operation(f"Forget a fact that a conversation of {1_000 * scale:,} messages states"):
        await operations.forget_fact(context, fact.id)
    with measure_operation("Undo that"):
        await operations.undo_change(context)
    with measure_operation("Recall for a question about that conversation"):
        await recall_for_message(runtime, f"What did we decide about {generate_words(4)}?")


async def measure_long_messages(context, scale):
    runtime = context.runtime
    searcher = MemoryService.of(runtime).searcher
    for _ in range(scale):
        logged = Logged(1, time.time(), Input(generate_chinese(MESSAGE_CHARS)))
        runtime.log.append(runtime.create_conversation("python").id, 0, logged, "idle")
    with measure_operation(f"Index {scale} Chinese messages of {MESSAGE_CHARS:,} characters"):
        await searcher.refresh_index(None, ["conversation"])
    with measure_operation("Search them"):
        await searcher.search_conversations(generate_chinese(20))
    message = generate_chinese(MESSAGE_CHARS)
    with measure_operation("Recall for another such message"):
        await recall_for_message(runtime, message)


async def run_measurements(home, scale, name_filter):
    (home / "notes").mkdir()
    (home / "config.yaml").write_text("memory: {notes: [notes]}")
    print("| Operation | CPU, s | Longest block, ms |\n|---|--:|--:|")
    async with create_runtime(Home.locate(home)) as runtime:
        for measure in (measure_notes, measure_pages, measure_facts, measure_conversation, measure_long_messages):
            if name_filter in measure.__name__:
                await measure(OperationContext(runtime, Actor()), scale)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=int, default=10)
    parser.add_argument("--only", default="", metavar="TEXT", help="notes, pages, facts, conversation or messages")
    options = parser.parse_args()
    messages = [
        {"role": ("user", "assistant")[index % 2], "content": generate_words(25)}
        for index in range(1_000 * options.scale)
    ]
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        populate_home(home, [{"id": "long", "started_at": "2026-01-01T12:00:00", "messages": messages}], None)
        asyncio.run(run_measurements(home, options.scale, options.only))


if __name__ == "__main__":
    main()
