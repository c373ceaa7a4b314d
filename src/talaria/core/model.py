"""Provider-independent request types, and the interface that a model implements."""

from collections.abc import Callable
from typing import Any, Literal, Protocol

from msgspec import Struct

from talaria.core.events import Budget, Delta, Image, Reply

Reasoning = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Emit = Callable[[Delta], None]


class UserMessage(Struct, frozen=True, tag=True):
    text: str
    images: tuple[Image, ...] = ()


class AssistantMessage(Struct, frozen=True, tag=True):
    reply: Reply


class ResultMessage(Struct, frozen=True, tag=True):
    call: str
    name: str
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ResultMessage


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False  # the server must enforce `parameters`, or the request fails


class Request(Struct, frozen=True, kw_only=True):
    """A model request. The first message is a user message, and tool results follow their calls in order."""

    messages: tuple[Message, ...]
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: str = "auto"  # or "none", "required", a tool's name
    schema: dict[str, Any] | None = None  # the reply must be JSON that matches this schema
    strict: bool = False  # the server must enforce `schema`, or the request fails
    max_output: int | None = None
    temperature: float | None = None
    reasoning: Reasoning | None = None
    purpose: str = "chat"  # chat, subagent, schedule, summary, review, proxy, ...
    conversation: str = ""
    budget: Budget = Budget()
    deferrable: bool = False  # the caller retries transient failures durably, so wrappers report them early
    # By default an image that the model cannot take is omitted. "vision" fails the request instead if the model has no
    # vision; "images" also fails it if the provider rejects one of its images.
    requires: Literal["", "vision", "images"] = ""


class CachePolicy(Struct, frozen=True):
    """How a provider bills its prompt cache. The defaults are typical of automatic prefix caching."""

    read_ratio: float = 0.2  # price of a cached token relative to an uncached one
    write_ratio: float = 1.0

    @property
    def uses_breakpoints(self) -> bool:
        """Whether only explicitly marked prefixes are cached. Providers that charge extra for writes work this way."""
        return self.write_ratio > 1

    @property
    def ttl_seconds(self) -> int:
        """The idle time after which the cache is assumed to have expired."""
        return 300 if self.uses_breakpoints else 3_600


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    provider: str
    window: int
    max_output: int | None = None
    vision: bool = False
    uses_planner: bool = False  # tool calls are emulated with schema-constrained JSON
    cache: CachePolicy = CachePolicy()


class Model(Protocol):
    """A provider adapter, or a wrapper around one. `complete` raises `ModelError` or `LimitError` on failure."""

    @property
    def info(self) -> ModelInfo: ...

    async def complete(self, request: Request, emit: Emit) -> Reply: ...


def discard_delta(_: Delta) -> None:
    """Ignore a delta. Pass this as `emit` if only the complete reply is needed."""


PROBE_MESSAGES = (UserMessage("Reply with the word OK."),)  # the request that tests whether a model answers
