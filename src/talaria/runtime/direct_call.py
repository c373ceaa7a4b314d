"""Replaces the model in a turn whose input specifies a single tool call.

Workflow steps and goal checks use it, so they get the same policy, approvals, logging and recovery as other calls.
"""

from talaria.core.errors import TalariaError
from talaria.core.events import Call, Reply, ToolFinished
from talaria.core.model import Emit, ModelInfo, Request
from talaria.runtime.scope import Scope


class DirectCallModel:
    """A model that issues `call`, then returns its result as the answer or raises it as an error."""

    info = ModelInfo(name="no model", provider="talaria", window=10**9, vision=True)

    def __init__(self, scope: Scope, call: Call) -> None:
        self._scope = scope
        self._call = call

    async def complete(self, request: Request, emit: Emit) -> Reply:
        if not self._scope.state.turn.step_count:
            return Reply(calls=(self._call,))
        last_result = self._scope.runtime.log.find_latest(self._scope.conversation.id, "tool_finished")
        assert last_result and isinstance(last_result.event, ToolFinished)
        if last_result.event.error:
            raise TalariaError(last_result.event.text)
        return Reply(last_result.event.text or "Done.")
