"""Formats a trial's trace for reading."""

from collections.abc import Iterator

from talaria.evals.records import TrialTrace
from talaria.runtime.trace import build_trace


def format_trace(trial_trace: TrialTrace) -> Iterator[tuple[str, str]]:
    """Yield a (speaker, text) pair for each message, tool call and result in `trial_trace`."""
    for index, log in enumerate(trial_trace.conversations):
        if index:
            yield "talaria", "A new conversation begins."
        for turn in build_trace(log):
            yield "user", turn.input
            for step in turn.steps:
                yield from (("talaria", notice) for notice in step.notices)
                yield from (line for line in (("thought", step.reasoning), ("model", step.text)) if line[1])
                for action in step.actions:
                    yield "call", f"{action.tool} {action.arguments}"
                    yield "error" if action.error else "result", action.observation or ""
            if turn.ending and turn.ending.reason:
                yield "talaria", turn.ending.reason
