"""The objects through which features and tools access their conversation."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from talaria.core.events import Actor, Answered, Asked, Budget, Call, Delta, Input, Need, Rights, ToolFinished
from talaria.core.policy_types import PolicyDecision
from talaria.core.state import ConversationState, OpenCall
from talaria.core.tools import Effects
from talaria.store.conversations import Conversation

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime
    from talaria.runtime.tool_executor import ToolExecutor

_parse_path = lru_cache(maxsize=64)(Path)  # a `Path` caches its string form and hash, which each call needs often


@dataclass
class Scope:
    """A conversation with its runtime and current state. Feature hooks receive it."""

    runtime: Runtime
    conversation: Conversation
    state: ConversationState
    partial: dict[str, str] = field(default_factory=dict)  # partial output of canceled calls, by call id

    @property
    def workspace(self) -> Path:
        return _parse_path(self.conversation.workspace)

    @property
    def actor(self) -> Actor:
        return self.state.turn.input.actor

    @property
    def rights(self) -> Rights:
        return self.state.turn.input.rights

    @property
    def budget(self) -> Budget:
        """The turn's budget. Pass it to any model call or subagent, so that their cost is charged to this turn."""
        input_budget = self.state.turn.input.budget
        account = input_budget.account or f"{self.conversation.id}:{self.state.turn.seq}"
        return replace(input_budget, account=account)

    def find_root(self) -> Scope:
        """Return the scope of the topmost conversation that still exists, following subagents and workflow steps."""
        root = self
        while root.conversation.parent and self.runtime.conversations.find(root.conversation.parent):
            root = self.runtime.get_scope(root.conversation.parent)
        return root

    def get_frozen_section(self, section: str) -> str | None:
        """Return the stored text of the prompt section `section`, or None if it should be rebuilt now."""
        return self.state.prompt_sections.get(section) if self.state.is_prompt_frozen else None

    def emit(self, delta: Delta) -> None:
        self.runtime.event_bus.publish(self.conversation.id, delta)


@dataclass
class Context:
    """The context of one tool call. A tool receives it if its first parameter is named `ctx`."""

    scope: Scope
    tool_executor: ToolExecutor
    call: Call
    handle: str
    needs: tuple[Need, ...] = ()  # the permissions that the call declared, all of which policy has allowed
    effects: Effects = field(default_factory=Effects)
    approved_needs: frozenset[Need] = frozenset()  # approved by the user for this call
    instructions: dict[str, str] = field(default_factory=dict)  # hooks add to it; see `ToolFinished.instructions`
    turn_input: Input = field(init=False)  # its actor and rights apply even if the call's process outlives the turn

    def __post_init__(self) -> None:
        self.turn_input = self.scope.state.turn.input

    @property
    def runtime(self) -> Runtime:
        return self.scope.runtime

    @property
    def workspace(self) -> Path:
        return self.scope.workspace

    @property
    def output_limit(self) -> int:
        """The `Result.limit` for transient output, such as a test run. It grows with the model's context window."""
        return self.tool_executor.result_limits.output_chars

    @property
    def document_limit(self) -> int:
        """The `Result.limit` for a file or document. It grows with the model's context window."""
        return self.tool_executor.result_limits.document_chars

    @property
    def key(self) -> str:
        """An identifier that is unique to this call and stable across restarts."""
        return f"{self.scope.conversation.id}_{self.handle}"

    def save_partial_output(self, output: str) -> None:
        """Save the partial `output` of a call that is being canceled. It is included in the call's result."""
        self.scope.partial[self.call.id] = output

    def allows(self, *needs: Need) -> bool:
        """Return whether policy allows `needs` without approval. Use it for effects that are known only at run time."""
        return self.tool_executor.is_allowed(self, needs)

    def evaluate_needs(self, *needs: Need) -> PolicyDecision:
        """Return the decision for `needs` that this call discovers while it runs, such as a host that it contacts.

        Unlike `allows`, this counts rules for the call's command, its secrets, and answers given for this call.
        """
        return self.tool_executor.evaluate_discovered_needs(self, needs)

    def build_question(self, decision: PolicyDecision) -> Asked:
        """Return the question for an "ask" `decision`. A tool returns it as `Result.asked`."""
        return self.tool_executor.build_question(self, decision)

    def find_open_call(self) -> OpenCall | None:
        """Return the progress of this call, or None if it has finished or another tool made it."""
        return next((call for call in self.scope.state.open_calls if call.call.id == self.call.id), None)

    def find_answer(self, nonce: str) -> Answered | None:
        """Return the user's answer to the question `nonce` that this call returned as `Result.asked`, or None."""
        answer = open_call.answer if (open_call := self.find_open_call()) else None
        return answer if answer and answer.nonce == nonce else None

    async def use(self, name: str, arguments: dict[str, Any]) -> tuple[ToolFinished, str]:
        """Call the tool `name` under the normal policy check, and return its result event and full output.

        A call that would need approval is denied.
        """
        return await self.tool_executor.run_nested_call(self, name, arguments)
