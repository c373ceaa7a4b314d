"""Exports conversations in the Agent Trajectory Interchange Format (ATIF), which Harbor defines."""

import hashlib
import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from talaria.config.sections.spending import SpendingSettings
from talaria.core.events import (
    Answered,
    Asked,
    Call,
    Compacted,
    Image,
    Input,
    Logged,
    Notice,
    Prompted,
    Reply,
    Resumed,
    ToolFinished,
    ToolStarted,
    TurnEnded,
    Usage,
)
from talaria.runtime.outcome import sum_usage
from talaria.store.conversations import ConversationStore
from talaria.store.database import Database
from talaria.store.event_log import EventLog
from talaria.store.ledger import Ledger, UsageTotals
from talaria.version import __version__

JsonObject = dict[str, Any]

SCHEMA_VERSION = "ATIF-v1.8"
_IMAGE_SUFFIXES = {"image/jpeg": "jpg", "image/png": "png", "image/gif": "gif", "image/webp": "webp"}


@dataclass(frozen=True)
class AtifExporter:
    """ATIF refers to images by path, so they are saved in `directory`/images. Without a directory they are omitted."""

    db: Database
    spending: SpendingSettings
    mask_text: Callable[[str], str]
    directory: Path | None = None

    def export_trajectory(self, conversation_id: str, totals: UsageTotals | None = None) -> JsonObject:
        """Return the trajectory with its subagents. `totals` replaces those that the ledger has for it."""
        trajectory: JsonObject = self._finalize_value(self._build_trajectory(conversation_id, totals)[0])
        return trajectory

    def _build_trajectory(self, conversation_id: str, totals: UsageTotals | None) -> tuple[JsonObject, list[Usage]]:
        """Return the trajectory, and the usage that its log and the logs of its subagents record."""
        log = EventLog(self.db)
        conversations = ConversationStore(self.db)
        children = [child for child in conversations.list_children(conversation_id) if log.get_last_seq(child.id)]
        builder = _StepBuilder(self)
        for logged in log.read(conversation_id):
            builder.add_event(logged)
        subagent_trajectories = []
        usages = builder.usages
        for child in children:
            child_trajectory, child_usages = self._build_trajectory(child.id, None)
            subagent_trajectories.append(child_trajectory)
            usages += child_usages
            builder.link_subagent(child.id, child.started_at)
        # The ledger also has the calls that no log records. It bills a subagent's calls to its parent.
        totals = totals or Ledger(self.db, self.spending).get_totals("conversation", conversation_id)
        metrics = self.build_metrics(totals if totals.calls else sum_usage(usages))
        conversation = conversations.get(conversation_id)
        model_names = (step["model_name"] for step in builder.steps if step.get("model_name"))
        trajectory = {
            "schema_version": SCHEMA_VERSION,
            "session_id": conversation_id,
            "trajectory_id": conversation_id,
            "agent": {"name": "talaria", "version": __version__, "model_name": next(model_names, None)},
            "steps": builder.steps,
            "final_metrics": {
                "extra": metrics.pop("extra"),
                **{f"total_{name}": value for name, value in metrics.items()},
                "total_steps": len(builder.steps),
            },
            "subagent_trajectories": subagent_trajectories or None,
            "extra": {"title": conversation.title, "source": conversation.source, "status": builder.status},
        }
        return trajectory, usages

    def build_metrics(self, usage: Usage | UsageTotals) -> JsonObject:
        rate = self.spending.get_rate(usage.currency)
        cost = None if isinstance(usage, UsageTotals) and usage.unpriced else usage.cost
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "cached_tokens": usage.cache_read,
            "cost_usd": cost / rate if cost is not None and rate else None,
            "extra": {
                "cache_creation_input_tokens": usage.cache_write,
                "reasoning_tokens": usage.reasoning,
                "is_estimated": bool(usage.estimated),
            },
        }

    def build_content(self, text: str, images: Sequence[Image]) -> str | list[JsonObject]:
        return [{"type": "text", "text": text}, *map(self._save_image, images)] if images else text

    def _save_image(self, image: Image) -> JsonObject:
        if not self.directory or image.media_type not in _IMAGE_SUFFIXES:
            return {"type": "text", "text": f"[{image.media_type} omitted]"}
        name = f"images/{hashlib.sha256(image.data).hexdigest()[:16]}.{_IMAGE_SUFFIXES[image.media_type]}"
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(image.data)
        return {"type": "image", "source": {"media_type": image.media_type, "path": name}}

    def _finalize_value(self, value: Any, *, is_verbatim: bool = False) -> Any:
        """Mask the secrets in `value`, and drop its null fields except inside a call's arguments."""
        if isinstance(value, str):
            return self.mask_text(value)
        if isinstance(value, list):
            return [self._finalize_value(item, is_verbatim=is_verbatim) for item in value]
        if isinstance(value, dict):
            return {
                self.mask_text(name): self._finalize_value(item, is_verbatim=is_verbatim or name == "arguments")
                for name, item in value.items()
                if is_verbatim or item is not None
            }
        return value


@dataclass
class _CallRecord:
    step: JsonObject
    started_at: float | None = None
    finished_at: float | None = None
    result: JsonObject | None = None


class _StepBuilder:
    """Converts the events of one conversation. A tool result joins the step that made its call."""

    def __init__(self, exporter: AtifExporter) -> None:
        self._exporter = exporter
        self._calls: dict[str, _CallRecord] = {}
        self._timestamp = 0.0
        self.steps: list[JsonObject] = []
        self.usages: list[Usage] = []
        self.status = "unfinished"

    def add_event(self, logged: Logged) -> None:
        self._timestamp = logged.at
        match event := logged.event:
            case Prompted():
                self._add_step("system", "\n\n".join(filter(None, event.sections.values())), "system_prompt")
            case Input():
                self.status = "unfinished"
                step = self._add_step(
                    "system" if event.notice else "user", self._exporter.build_content(event.text, event.images)
                )
                step["extra"] = {"notes": list(event.notes)} if event.notes else None
                if event.call:
                    self._add_dispatch(event.call)
            case Reply():
                self._add_reply(event)
            case ToolStarted():
                self._start_call(event)
            case ToolFinished():
                self._add_result(event)
            case Asked():
                self._add_step("system", event.text, "question")
            case Answered():
                self._add_step("user", event.text or event.choice, "answer")
            case Notice():
                self._add_step("system", event.text, "notice")
            case Compacted():
                self._add_compaction(event)
            case Resumed():
                self._add_step("system", "The turn was resumed after a restart.", "resumed")
            case TurnEnded():
                self.status = event.status
                if event.status != "completed":
                    self._add_step("system", event.reason or event.status, f"turn_{event.status}")

    def _add_step(self, source: str, message: str | list[JsonObject], kind: str = "") -> JsonObject:
        step = {
            "step_id": len(self.steps) + 1,
            "timestamp": datetime.fromtimestamp(self._timestamp, UTC).isoformat(),
            "source": source,
            "message": message,
            "extra": {"kind": kind} if kind else None,
        }
        self.steps.append(step)
        return step

    def _add_reply(self, reply: Reply) -> None:
        self.usages.append(reply.usage)
        step = self._add_step("agent", reply.text)
        step["model_name"] = reply.model or None
        step["reasoning_content"] = reply.reasoning or None
        step["metrics"] = self._exporter.build_metrics(reply.usage) if reply.usage.total else None
        step["llm_call_count"] = 1
        for call in reply.calls:
            self._add_call(step, call)

    def _add_call(self, step: JsonObject, call: Call) -> None:
        tool_call = {"tool_call_id": call.id, "function_name": call.name, "arguments": json.loads(call.arguments)}
        step.setdefault("tool_calls", []).append(tool_call)
        self._calls[call.id] = _CallRecord(step)

    def _add_dispatch(self, call: Call) -> None:
        """Add a step for `call`, which a command or another tool made instead of the model."""
        step = self._add_step("agent", "")
        step["llm_call_count"] = 0
        self._add_call(step, call)

    def _start_call(self, event: ToolStarted) -> None:
        if event.nested:
            self._add_dispatch(event.nested)
        if (record := self._calls.get(event.call)) and record.started_at is None:
            record.started_at = self._timestamp

    def _add_result(self, event: ToolFinished) -> None:
        if event.call not in self._calls:  # a nested call that was denied before it started
            self._add_dispatch(Call(event.call, event.name))
        record = self._calls[event.call]
        record.finished_at = self._timestamp
        record.result = {
            "source_call_id": event.call,
            "content": self._exporter.build_content(event.text, event.images),
            "extra": {"error": event.error} if event.error else None,
        }
        _append_result(record.step, record.result)

    def _add_compaction(self, event: Compacted) -> None:
        self.usages.append(event.usage)
        has_summary = bool(event.cut_through)
        step = self._add_step("system", "The context was summarized." if has_summary else "Old results were hidden.")
        step["extra"] = {
            "context_management": {
                "type": "compaction" if has_summary else "pruning",
                "boundary": "replace" if has_summary else None,
            },
            "metrics": self._exporter.build_metrics(event.usage) if event.usage.total else None,
        }
        if event.summary:
            _append_result(step, {"content": event.summary})

    def link_subagent(self, child_id: str, started_at: float) -> None:
        """Refer to `child_id` from the call that was running when it started."""
        running_calls = [
            (call_id, record)
            for call_id, record in self._calls.items()
            if record.started_at is not None and record.started_at <= started_at <= (record.finished_at or started_at)
        ]
        if not running_calls:
            return
        call_id, record = max(running_calls, key=lambda item: item[1].started_at or 0)
        if record.result is None:
            record.result = {"source_call_id": call_id}
            _append_result(record.step, record.result)
        record.result.setdefault("subagent_trajectory_ref", []).append({"trajectory_id": child_id})


def _append_result(step: JsonObject, result: JsonObject) -> None:
    step.setdefault("observation", {"results": []})["results"].append(result)


def read_stored_trajectories(
    database_path: Path,
    names: Sequence[str],
    spending: SpendingSettings,
    mask_text: Callable[[str], str],
    directory: Path | None,
) -> Generator[JsonObject]:
    """Yield the non-empty conversations that `names` identify, or all but subagents, which their parents embed."""
    with closing(Database(database_path)) as db:
        conversations = ConversationStore(db)
        exporter = AtifExporter(db, spending, mask_text, directory)
        for id in [conversations.resolve_name(name).id for name in names] or conversations.list_ids():
            if EventLog(db).get_last_seq(id) and (names or conversations.get(id).parent is None):
                yield exporter.export_trajectory(id)
