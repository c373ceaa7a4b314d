"""Replay a conversation through the current compaction with masking on and off, and print the billed input tokens.

    python benchmarks/context_cost.py ~/.talaria/state.db [CONVERSATION_ID ...]
    python benchmarks/context_cost.py export.jsonl --window 128000 --cache 0.2,1
    python benchmarks/context_cost.py --simulate

The replies and results are the recorded ones, so a step that hiding would have caused is not counted. An export does
not record which results are documents; `read_file` and `web_extract` results are assumed to be.
"""

import argparse
import asyncio
import json
import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from talaria.core.compaction import ContextBudgets
from talaria.core.context_window import estimate_message_tokens
from talaria.core.events import Call, Compacted, DocumentRange, Event, Input, Prompted, Reply, ToolFinished, TurnEnded
from talaria.core.model import CachePolicy, Emit, Message, ModelInfo, Request, ToolSpec, discard_delta
from talaria.core.model_call import build_request, fit_context_window
from talaria.core.output_truncation import truncate_output
from talaria.core.request import estimate_fixed_tokens
from talaria.core.result_limits import ResultLimits
from talaria.core.state import ConversationState
from talaria.core.turn import TurnContext, TurnLimits
from talaria.runtime.transcripts import ConversationTranscript, read_stored_transcripts, read_transcripts
from talaria.store.database import Database
from talaria.store.event_log import EventLog

type TimedEvents = list[tuple[float, Event]]

DEFAULT_TOOL_TOKENS = 800
SUMMARY_TOKENS = 800
OUTPUT_PRICE_RATIO = 5
STEP_WEIGHTS = {  # of a read, an edit, a search and a test run
    "reading": (6, 1, 2, 1),
    "testing": (1, 3, 1, 5),
    "mixed": (3, 3, 2, 2),
}


@dataclass
class CostReplay:
    """Acts as the log, the tool provider and the summary model of a turn, and bills each request."""

    info: ModelInfo
    budgets: ContextBudgets
    state: ConversationState = field(default_factory=ConversationState)
    sent_tokens: int = 0
    billed_tokens: float = 0
    compactions: list[str] = field(default_factory=list)
    _now: float = 0
    _cached_prefix: tuple[str, int] = ("", 0)  # the system prompt and the tokens of the tool schemas
    _cached_messages: tuple[Message, ...] = ()

    def append(self, *events: Event, durable: bool = False) -> None:
        for event in events:
            if isinstance(event, Compacted):
                self.compactions.append(self._describe_compaction(event))
            self.state.apply_event(event, self._now)

    def get_specs(self) -> tuple[ToolSpec, ...]:
        return ()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        token_count = sum(map(estimate_message_tokens, request.messages))
        self.sent_tokens += token_count
        self.billed_tokens += token_count + SUMMARY_TOKENS * OUTPUT_PRICE_RATIO
        return Reply("sum " * SUMMARY_TOKENS)

    async def replay_events(self, events: TimedEvents) -> None:
        async def get_summary_model() -> CostReplay:
            return self

        limits = TurnLimits(steps=max(TurnLimits().steps, sum(isinstance(event, Reply) for _, event in events)))
        turn = TurnContext(
            self, self, self, get_summary_model, None, discard_delta, Request(messages=()), limits, self.budgets
        )
        for at, event in events:
            if isinstance(event, Reply):
                is_expired = self.state.idle_seconds > self.info.cache.ttl_seconds
                await fit_context_window(turn)
                self._bill_request(build_request(turn), event.sent.get("tools", DEFAULT_TOOL_TOKENS), is_expired)
            if not isinstance(event, Compacted):
                self._now = at
                self.append(event)

    def _bill_request(self, request: Request, tool_tokens: int, is_expired: bool) -> None:
        cache = self.info.cache
        fixed_tokens = sum(estimate_fixed_tokens(self.state, ()).values()) + tool_tokens
        message_tokens = list(map(estimate_message_tokens, request.messages))
        pairs = enumerate(zip(self._cached_messages, request.messages, strict=False))
        shared_count = next((index for index, (old, new) in pairs if old != new), len(self._cached_messages))
        if cache.uses_breakpoints and shared_count < len(self._cached_messages):
            shared_count = 0
        is_hit = not is_expired and self._cached_prefix == (request.system, tool_tokens)
        cached_tokens = fixed_tokens + sum(message_tokens[:shared_count]) if is_hit else 0
        token_count = fixed_tokens + sum(message_tokens)
        self.sent_tokens += token_count
        self.billed_tokens += cached_tokens * cache.read_ratio + (token_count - cached_tokens) * cache.write_ratio
        self._cached_prefix = request.system, tool_tokens
        self._cached_messages = request.messages

    def _describe_compaction(self, event: Compacted) -> str:
        window = self.state.window
        hidden = [
            f"{entry.handle} ({Path(entry.document.source).name})" if entry.document else entry.handle
            for entry in window.entries
            if entry.handle in event.hidden_handles
        ]
        action = "summary" if event.cut_through else f"clip to {event.clip}" if event.clip else "hide"
        return f"request {window.request_number + 1} at {window.token_count:,} tokens: {action} {', '.join(hidden)}"


def measure_cost(events: TimedEvents, window: int, cache: CachePolicy, *, masking: bool) -> CostReplay:
    replay = CostReplay(
        ModelInfo(name="replay", provider="replay", window=window, cache=cache), ContextBudgets(masking)
    )
    asyncio.run(replay.replay_events(events))
    return replay


def convert_transcript(transcript: ConversationTranscript, window: int) -> Iterator[tuple[float, Event]]:
    """Yield the events of `transcript`. It holds whole results, so they are truncated to the limits for `window`."""
    limits = ResultLimits.from_window(window)
    calls: dict[str, Call] = {}
    for message in transcript.messages:
        at = message.at or 0
        if message.role == "user":
            yield at, Input(message.text)
        elif message.role == "assistant":
            new_calls = []
            for tool_call in message.tool_calls or ():
                arguments = tool_call.function.arguments
                encoded = arguments if isinstance(arguments, str) else json.dumps(arguments)
                new_calls.append(calls.setdefault(tool_call.id, Call(tool_call.id, tool_call.function.name, encoded)))
            yield at, Reply(message.text, tuple(new_calls))
            if not new_calls:
                yield at, TurnEnded("completed")
        elif call := calls.get(message.tool_call_id or ""):
            document = DocumentRange(call.arguments) if call.name in ("read_file", "web_extract") else None
            handle = f"r{list(calls).index(call.id) + 1}"
            text = truncate_output(message.text, limits.document_chars if document else limits.output_chars, handle)
            yield at, ToolFinished(call.id, call.name, text, handle, document=document)


def load_conversations(path: Path, names: list[str], window: int) -> dict[str, TimedEvents]:
    if path.suffix in (".json", ".jsonl"):
        transcripts = (transcript for transcript in read_transcripts(path) if not names or transcript.id in names)
        return {transcript.id: list(convert_transcript(transcript, window)) for transcript in transcripts}
    conversation_ids = [transcript.id for transcript in read_stored_transcripts(path, names)]
    with closing(Database(path)) as database:
        log = EventLog(database)
        return {id: [(logged.at, logged.event) for logged in log.read(id)] for id in conversation_ids}


def simulate_task(kind: str, step_count: int, window: int, seed: int) -> TimedEvents:
    """Return a coding turn whose steps are drawn with `STEP_WEIGHTS[kind]`. The first fifth favors reads."""
    rng = random.Random(f"{kind} {step_count} {seed}")
    limits = ResultLimits.from_window(window)
    file_sizes = {f"/src/module_{index}.py": rng.randint(2_000, 24_000) for index in range(step_count // 2)}
    events: list[Event] = [Prompted({"base": "rule " * 200}), Input("Implement the feature and make the tests pass.")]
    read_paths: list[str] = []
    for step in range(1, step_count + 1):
        weights = STEP_WEIGHTS["reading" if step <= step_count // 5 else kind]
        name = (
            rng.choices(("read_file", "patch", "search_files", "terminal"), weights)[0] if read_paths else "read_file"
        )
        path = rng.choice(read_paths if name == "patch" else list(file_sizes))
        arguments = {"path": path}
        fields = {}
        if name == "read_file":
            read_paths.append(path)
            size = file_sizes[path]
            fields["document"] = DocumentRange(path)
        elif name == "patch":
            arguments["new_string"] = "x" * rng.randint(100, 3_000)
            size = 400
            fields["changed"] = (path,)
        else:
            size = min(int(rng.lognormvariate(7.5 if name == "search_files" else 8.3, 1)), limits.output_chars)
        text = f"value = step_{step:04d}\n" * (size // 18)
        events.append(Reply(calls=(Call(f"c{step}", name, json.dumps(arguments)),)))
        events.append(ToolFinished(f"c{step}", name, text, f"r{step}", **fields))
    return [(index * 5.0, event) for index, event in enumerate([*events, Reply("Done."), TurnEnded("completed")])]


def print_simulation(caches: list[CachePolicy], seed_count: int) -> None:
    print("Billed tokens with masking on, relative to masking off: mean (worst)")
    step_counts = (25, 60, 150)
    print(f"{'cache':10} {'window':>9} {'task':8}", *(f"{f'{count} steps':>12}" for count in step_counts))
    for cache, window, kind in product(caches, (32_000, 128_000, 1_000_000), STEP_WEIGHTS):
        cells = []
        for step_count in step_counts:
            tasks = [simulate_task(kind, step_count, window, seed) for seed in range(seed_count)]
            ratios = [
                measure_cost(events, window, cache, masking=True).billed_tokens
                / measure_cost(events, window, cache, masking=False).billed_tokens
                for events in tasks
            ]
            cells.append(f"{sum(ratios) / len(ratios):6.2f} ({max(ratios):.2f})")
        print(f"{f'{cache.read_ratio},{cache.write_ratio}':10} {window:9,} {kind:8}", *cells)


def print_conversation_cost(name: str, events: TimedEvents, window: int, caches: list[CachePolicy]) -> None:
    print(f"{name}: {sum(isinstance(event, Reply) for _, event in events)} requests, window {window:,}")
    for cache, masking in product(caches, (True, False)):
        replay = measure_cost(events, window, cache, masking=masking)
        print(
            f"  cache read {cache.read_ratio}, write {cache.write_ratio}, masking {'on' if masking else 'off'}: "
            f"{replay.billed_tokens:,.0f} billed of {replay.sent_tokens:,} sent"
        )
        for description in replay.compactions:
            print(f"    {description}")


def parse_cache_policy(text: str) -> CachePolicy:
    read_ratio, write_ratio = map(float, text.split(","))
    return CachePolicy(read_ratio, write_ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", nargs="?", type=Path, help="a home's database, or a JSON Lines export")
    parser.add_argument("conversations", nargs="*", help="conversation ids; by default all")
    parser.add_argument("--window", type=int, default=200_000)
    parser.add_argument("--cache", type=parse_cache_policy, action="append", metavar="READ_RATIO,WRITE_RATIO")
    parser.add_argument("--simulate", action="store_true", help="replay generated coding tasks instead of `path`")
    parser.add_argument("--seeds", type=int, default=5, help="generated tasks per table cell")
    options = parser.parse_args()
    caches = options.cache or [CachePolicy(0.1, 1.25), CachePolicy(0.2, 1)]
    if options.simulate:
        print_simulation(caches, options.seeds)
    elif options.path is None or not options.path.is_file():
        parser.error("`path` must be an existing file unless --simulate is given")
    else:
        for name, events in load_conversations(options.path, options.conversations, options.window).items():
            print_conversation_cost(name, events, options.window, caches)


if __name__ == "__main__":
    main()
