"""Converts a trial's log to the OpenClaw transcript that the benchmarks' graders read."""

import json
from collections.abc import Iterator
from typing import Any

from talaria.core.events import Call, Event, Input, Reply, ToolFinished, ToolStarted
from talaria.evals.records import TrialTrace

TranscriptEvent = dict[str, Any]

# Graders match tool names, some by substring: a local search must not have a name that counts as a web search.
_OPENCLAW_TOOL_NAMES = {
    "read_file": "read",
    "write_file": "write",
    "patch": "edit",
    "search_files": "grep",
    "terminal": "exec",
    "web_extract": "web_fetch",
    "cronjob": "cron",
    "send_message": "message",
    "session_search": "sessions_history",
    "delegate_task": "sessions_spawn",
}


def build_grader_transcript(trace: TrialTrace) -> list[TranscriptEvent]:
    return [
        {"type": "message", "message": message}
        for log in trace.conversations
        for logged in log
        for message in _convert_event(logged.event)
    ]


def _convert_event(event: Event) -> Iterator[dict[str, Any]]:
    match event:
        case Input():
            yield {"role": "user", "content": [_build_text_block(event.text)]}
        case Reply():
            text_blocks = [_build_text_block(event.text)] if event.text else []
            yield {"role": "assistant", "content": [*text_blocks, *map(_build_call_block, event.calls)]}
        case ToolStarted(nested=Call() as call):
            yield {"role": "assistant", "content": [_build_call_block(call)]}
        case ToolFinished():
            yield {
                "role": "toolResult",
                "toolCallId": event.call,
                "toolName": _OPENCLAW_TOOL_NAMES.get(event.name, event.name),
                "content": [_build_text_block(event.text)],
                "isError": bool(event.error),
            }


def _build_text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _build_call_block(call: Call) -> dict[str, Any]:
    name = _OPENCLAW_TOOL_NAMES.get(call.name, call.name)
    return {"type": "toolCall", "id": call.id, "name": name, "arguments": json.loads(call.arguments)}
