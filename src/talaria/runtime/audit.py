"""Derives audit entries from logged events, in the same transaction as each event."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, override

from msgspec.structs import replace

from talaria.core.events import Answered, Asked, Call, Logged, Need, Reply, ToolFinished, ToolStarted
from talaria.core.state import ConversationState
from talaria.core.text import replace_surrogates, truncate_line, truncate_middle
from talaria.runtime.feature import Feature
from talaria.store.audit import AuditEntry, AuditLog, AuditOutcome
from talaria.store.conversations import Conversation

MAX_VALUE_CHARS = 4_000
_OUTCOMES: dict[str | None, AuditOutcome] = {None: "ok", "policy": "refused", "arguments": "invalid"}


class AuditFeature(Feature):
    @override
    def committed(self, conversation: Conversation, logged: Logged, state: ConversationState) -> None:
        event = logged.event
        if isinstance(event, Answered):
            call_id = next(
                (
                    open_call.call.id
                    for open_call in state.round_calls
                    if open_call.asked and open_call.asked.nonce == event.nonce
                ),
                "",
            )
        elif isinstance(event, Asked | ToolStarted | ToolFinished):
            call_id = event.call
        else:
            return
        audit_log = AuditLog(self.runtime.db)
        entry = audit_log.get_latest_entry(conversation.id, call_id)
        if entry is None:
            entry = self._build_initial_entry(conversation, logged, state, call_id)
        audit_log.append(replace(entry, at=logged.at, **_get_entry_updates(event, entry)))

    def _build_initial_entry(
        self, conversation: Conversation, logged: Logged, state: ConversationState, call_id: str
    ) -> AuditEntry:
        call = logged.event.nested if isinstance(logged.event, ToolStarted) else None
        call = call or next((open_call.call for open_call in state.round_calls if open_call.call.id == call_id), None)
        if call is None:  # the call was denied, and its result has just closed the round
            reply = self.runtime.log.find_latest(conversation.id, "reply")
            calls = reply.event.calls if reply and isinstance(reply.event, Reply) else ()
            fallback = Call(call_id, getattr(logged.event, "name", ""))
            call = next((candidate for candidate in calls if candidate.id == call_id), fallback)
        actor = state.turn.input.actor
        return AuditEntry(
            at=logged.at,
            conversation=conversation.id,
            call=call_id,
            source=conversation.source,
            actor=actor.id,
            role=actor.role,
            tool=call.name,
            arguments=truncate_arguments(call.arguments),
            outcome="started",
        )


def _get_entry_updates(event: Asked | Answered | ToolStarted | ToolFinished, previous: AuditEntry) -> dict[str, Any]:
    match event:
        case Asked():
            return {"outcome": "asked", "detail": truncate_middle(event.text, MAX_VALUE_CHARS)}
        case Answered(choice="no"):
            return {
                "outcome": "declined",
                "approved_by": "",
                "detail": f"declined by {event.actor.id}. {event.text}".strip(),
            }
        case Answered():
            return {"outcome": "approved", "approved_by": f"{event.actor.id} ({event.choice})", "detail": ""}
        case ToolStarted():
            approved_by = previous.approved_by or truncate_middle(event.approved_by, MAX_VALUE_CHARS)
            return {"outcome": "started", "approved_by": approved_by, "detail": format_needs(event.needs)}
    if previous.outcome == "declined":
        return {}
    # The tool's output is not stored, because audit entries remain after a conversation is deleted.
    outcome = _OUTCOMES.get(event.error, "failed")
    return {
        "outcome": outcome,
        "detail": truncate_line(event.text, 300) if outcome in ("refused", "invalid") else previous.detail,
    }


def format_needs(needs: Iterable[Need]) -> str:
    return truncate_middle(
        "; ".join(truncate_line(f"{need.kind} {need.target}", 300) for need in needs if need.kind != "run"),
        MAX_VALUE_CHARS,
    )


def truncate_arguments(text: str) -> str:
    """Truncate each long value in the JSON object `text`, such as a file's content, and add its SHA-256 digest."""
    try:
        values = json.loads(text)
    except ValueError, RecursionError:  # masking a secret that is a number makes the JSON invalid
        values = {"text": text}
    for name, value in values.items():
        full_text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(full_text) > MAX_VALUE_CHARS:
            digest = hashlib.sha256(replace_surrogates(full_text).encode()).hexdigest()
            values[name] = truncate_middle(full_text, MAX_VALUE_CHARS, f"sha256 {digest}")
    return replace_surrogates(json.dumps(values, ensure_ascii=False))
