"""The calls of the running turn, read from the log on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from talaria.core.events import Call, Need, Reply, ToolFinished, ToolStarted
from talaria.runtime.scope import Scope


@dataclass
class RecordedCall:
    call: Call
    needs: tuple[Need, ...] = ()
    result: ToolFinished | None = None

    @property
    def command(self) -> str:
        """The command line that the call ran, or ""."""
        return "\n".join(need.target for need in self.needs if need.kind == "run")

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return msgspec.json.decode(self.call.arguments, type=dict[str, Any])


class TurnRecord:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @cached_property
    def calls(self) -> list[RecordedCall]:
        """All calls in order, including those that other tools made."""
        scope = self._scope
        calls: dict[str, RecordedCall] = {}
        for logged in scope.runtime.log.read(scope.conversation.id, scope.state.turn.seq):
            match event := logged.event:
                case Reply():
                    calls |= {call.id: RecordedCall(call) for call in event.calls}
                case ToolStarted(nested=Call() as nested):
                    calls[event.call] = RecordedCall(nested, event.needs)
                case ToolStarted() if event.call in calls:
                    calls[event.call].needs = event.needs
                case ToolFinished() if event.call in calls:
                    calls[event.call].result = event
        return list(calls.values())
