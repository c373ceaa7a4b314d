"""The interfaces that the agent loop depends on. The runtime implements them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from msgspec import Struct, field

from talaria.core.compaction import ContextBudgets
from talaria.core.events import Asked, Event, Notice, ToolFinished, ToolStarted
from talaria.core.i18n import Message, lazy_gettext, lazy_ngettext
from talaria.core.model import Emit, Model, Request, ToolSpec
from talaria.core.state import ConversationState, OpenCall


class TurnLog(Protocol):
    @property
    def state(self) -> ConversationState: ...

    def append(self, *events: Event, durable: bool = False) -> None:
        """Commit `events` atomically and apply them to `state`. With `durable`, they also survive a power failure."""


class PreparedCall(Struct, frozen=True):
    """A tool call that has passed validation and policy.

    `run` calls its argument when only the tool itself is left to run. The caller logs `start_event` there, so that a
    crash during preparations, such as a checkpoint, does not make the outcome unknown.
    """

    start_event: ToolStarted
    run: Callable[[Callable[[], object]], Awaitable[ToolFinished | Asked]]
    read_only: bool = False
    repeatable: bool = False


class ToolProvider(Protocol):
    def get_specs(self) -> tuple[ToolSpec, ...]: ...

    def prepare_call(self, call: OpenCall) -> PreparedCall | Asked | ToolFinished:
        """Validate `call` and evaluate policy. This has no side effects, so it can be repeated."""


class TurnLimits(Struct, frozen=True):
    steps: int = 100
    seconds: float = 3600
    output_tokens: int = 200_000
    # As in `Budget`. None means that the limit comes from the `agent` settings.
    steps_source: str | None = None
    seconds_source: str | None = None

    def describe_step_limit(self) -> Message:
        steps = self.steps
        if (source := self.steps_source) is None:  # a literal setting name, so that the filter for tenants removes it
            return lazy_ngettext(
                t"Stopped at the limit of {steps} step (agent.max_steps).",
                t"Stopped at the limit of {steps} steps (agent.max_steps).",
                steps,
            )
        if source:
            return lazy_ngettext(
                t"Stopped at the limit of {steps} step ({source}).",
                t"Stopped at the limit of {steps} steps ({source}).",
                steps,
            )
        return lazy_ngettext(t"Stopped at the limit of {steps} step.", t"Stopped at the limit of {steps} steps.", steps)

    def describe_time_limit(self) -> Message:
        max_seconds = self.seconds
        if (source := self.seconds_source) is None:
            return lazy_gettext(t"Stopped at the time limit of {max_seconds:g} s (agent.max_seconds).")
        if source:
            return lazy_gettext(t"Stopped at the time limit of {max_seconds:g} s ({source}).")
        return lazy_gettext(t"Stopped at the time limit of {max_seconds:g} s.")


class TurnContext(Struct, frozen=True):
    """The collaborators and limits of one turn."""

    log: TurnLog
    tools: ToolProvider
    model: Model
    get_summary_model: Callable[[], Awaitable[Model]]
    admit_pending_inputs: Callable[[], Awaitable[None]]  # moves steering messages from the inbox to the log
    emit: Emit
    base_request: Request  # the fields that every request of this turn shares
    limits: TurnLimits = field(default_factory=TurnLimits)
    budgets: ContextBudgets = field(default_factory=ContextBudgets)
    review_answer: Callable[[], Awaitable[Sequence[str]]] | None = None  # returns facts that contradict the answer
    consult_advisor: Callable[[TurnContext], Awaitable[Notice | None]] | None = None  # None if none is configured
    preload_history: Callable[[], Awaitable[None]] | None = None  # awaited before calls are prepared
