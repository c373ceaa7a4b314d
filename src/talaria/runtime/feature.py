"""The plugin interface: features add tools, prompt sections, commands and event hooks to the runtime."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Self

from talaria.core.events import Actor, Asked, Input, Logged, Need, Rights, Role, TurnEnded
from talaria.core.i18n import Text
from talaria.core.model import Model
from talaria.core.state import ConversationState
from talaria.core.tools import Effects, Result, Tool
from talaria.store.conversations import Conversation

if TYPE_CHECKING:
    from talaria.core.policy_types import UnanchoredValue
    from talaria.core.turn import TurnLog
    from talaria.policy.anchors.checker import AnchorChecker
    from talaria.runtime.runtime import Runtime
    from talaria.runtime.scope import Context, Scope


@dataclass(frozen=True)
class Toolset:
    """A group of tools that are loaded together. Only those in `always` have their schema in the first request."""

    name: str
    summary: str  # keep it short: it is included in every request
    tools: tuple[str, ...]
    load: Callable[[str], Tool]
    always: tuple[str, ...] = ()
    when: Callable[[Scope], bool] | None = None
    delegates: bool = False  # its calls wait for other conversations, which count their own crashes


def get_tool(module: ModuleType, name: str) -> Tool:
    """Return the `@tool` function `name` of `module`. For a `Toolset.load` that imports the module on first use."""
    tool: Tool = getattr(module, name)
    return tool


@dataclass(frozen=True)
class Invocation:
    """One use of a slash command. `argument` is the text after the command's name."""

    runtime: Runtime
    conversation: Conversation
    actor: Actor
    rights: Rights
    argument: str


@dataclass(frozen=True)
class Response:
    """The result of a command. The front end shows `text`, switches to `switch_to`, then submits `prompt`."""

    text: str = ""  # Markdown
    switch_to: str = ""
    prompt: str = ""
    menu: tuple[tuple[str, str], ...] = ()  # pairs of a label and the command line that it runs
    is_stop_acknowledgement: bool = False  # a front end that reports the turn's end may omit `text`
    # If set, the front end reads one value that it does not show, store or send to a model, and then runs this command
    # line with a space and the value appended.
    secret_command: str = ""


@dataclass(frozen=True)
class Command:
    """A slash command."""

    name: str
    summary: Text
    run: Callable[[Invocation], Awaitable[Response | str]]
    usage: str = ""  # not translated, like the names of commands
    aliases: tuple[str, ...] = ()
    role: Role = "owner"  # the minimum role
    # False for a skill: it is autocompleted, but omitted from /help and menus, and loses name conflicts
    listed: bool = True
    is_sensitive: bool = False  # its argument may hold a secret, so a front end keeps no copy of the line
    # For a sensitive command: takes the runtime, `name` and an argument, and returns whether that holds no secret.
    is_plain_argument: Callable[[Runtime, str, str], bool] | None = None


class Feature:
    """The base class of features. Each runtime has one instance of each feature.

    Feature modules are imported at every start, so they should import expensive dependencies lazily.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        """Return the instance of this feature in `runtime`."""
        return next(feature for feature in runtime.features if isinstance(feature, cls))

    def toolsets(self) -> Iterable[Toolset]:
        return ()

    def get_setup_hint(self, keywords: str) -> str:
        """Return setup instructions for the model if the lower-case `keywords` ask for an unconfigured toolset."""
        return ""

    def commands(self) -> Iterable[Command]:
        return ()

    def discover_commands(self) -> Iterable[Command]:
        """Return commands that are slow to find, such as one for each skill. They are never `listed`."""
        return ()

    def prompt(self, scope: Scope) -> dict[str, str]:
        """Return named sections of the system prompt. Called on every turn; a change invalidates the prompt cache."""
        return {}

    async def notes(self, scope: Scope, message: Input) -> Sequence[str]:
        """Return context to attach to `message`. Use this instead of `prompt` for text that changes between turns."""
        return ()

    def get_retry_timeout(self, scope: Scope) -> float | None:
        """Return the seconds for which this turn may wait for an unavailable provider, if this feature delivers its
        result asynchronously. `agent.retry_seconds` caps the value. If every feature returns None, the turn fails.
        """
        return None

    def wrap_model(self, scope: Scope, log: TurnLog, model: Model) -> Model:
        """Return the turn's `model`, or a wrapper around it. Called at the start and each resumption of a turn."""
        return model

    def extend_effects(self, ctx: Context, effects: Effects) -> Effects:
        """Return `effects`, or a copy with further needs that policy must allow before the call in `ctx` runs."""
        return effects

    def extend_question(self, ctx: Context, asked: Asked) -> Asked:
        """Return `asked`, or a copy with details that help the user decide on the call in `ctx`."""
        return asked

    def check_provenance(self, ctx: Context, need: Need, checker: AnchorChecker) -> list[UnanchoredValue] | None:
        """Return the unanchored values for `need` of this feature's own call `ctx`, or None for the generic check."""
        return None

    async def before_call(self, ctx: Context, effects: Effects) -> None:
        """Run before each allowed tool call. Raise `ToolError` to reject the call."""

    async def after_call(self, ctx: Context, effects: Effects, result: Result) -> Result:
        """Run after each tool call that returned, and return its `result` or a replacement."""
        return result

    def committed(self, conversation: Conversation, logged: Logged, state: ConversationState) -> None:
        """Run inside the transaction that stores `logged`, so that derived rows are committed atomically with it."""

    async def review_answer(self, scope: Scope) -> Sequence[str]:
        """Return the facts that contradict the final answer in `scope.state.turn.answer`, as sentences for the model.

        If there are any, the model gets them and answers again. That happens at most once in a turn.
        """
        return ()

    async def turn_ended(self, scope: Scope, ending: TurnEnded) -> None:
        """Run after `ending` is stored. Use `runtime.spawn_task` for slow work."""

    async def recover(self) -> None:
        """Resume the work that a previous process left unfinished. Called when a daemon opens the runtime."""

    async def close(self) -> None:
        """Stop the tasks and processes that this feature started."""
