"""The events in a conversation's log. These types define the stored format."""

from typing import Any, Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from talaria.core.errors import Fault, Layer, LimitKind
from talaria.core.i18n import Message, TextSource, convert_to_message, join_messages

Role = Literal["owner", "member", "guest"]
Status = Literal["completed", "failed", "limit", "interrupted"]
Choice = Literal["once", "conversation", "job", "always", "no"]
Finish = Literal["stop", "length", "filtered"]
CLOCK_NOTE_PREFIX = "Now: "  # starts the entry of `Input.notes` that gives the time; part of the stored format

NeedKind = Literal[
    "read",  # target: an absolute path
    "write",  # target: an absolute path
    "run",  # target: a shell command line
    "host",  # a connection by a command; target: the host, with the port unless that is 80 or 443
    "packages",  # connections by a command to the configured package indexes; target: ""
    "network",  # unrestricted network for one process; target: ""
    "service",  # target: a service of this machine, such as "docker", or "docker:read" for its status and logs only
    "unsandboxed",  # the call's command runs outside the sandbox; target: ""
    "secret",  # target: its name
    "destroy",  # target: what would be lost
    "fetch",  # target: a URL that Talaria itself requests
    "private",  # target: a private or link-local host
    "send",  # target: a recipient
    "persist",  # target: data that outlives the conversation, such as memory, a skill or a schedule
    "consent",  # target: something that always needs the owner's approval, even without untrusted input
    "administer",  # a change to Talaria itself, which no rule grants; target: its summary and the digest of its diff
    "tool",  # target: the name of a third-party tool that may change things
]


class Record(Struct, frozen=True, omit_defaults=True):
    """An immutable record. Default values are not stored, so changing a default changes the stored format."""


class Actor(Record, frozen=True):
    """The sender of a message. `id` is "owner", `<channel>:<user id>`, `schedule:<name>` or similar."""

    id: str = "owner"
    role: Role = "owner"
    name: str = ""


class Rights(Record, frozen=True):
    """The permissions of a turn. They are part of its input, not of the process state."""

    attended: bool = False  # a person can answer questions; otherwise calls that need approval are denied
    allow: tuple[str, ...] = ()  # permission rules granted in advance, in the syntax of `--allow`
    tools: tuple[str, ...] | None = None  # restricts the turn to these tools or toolsets
    read_only: bool = False
    job: str = ""  # the id of the scheduled job that this turn runs for; that job's saved rules apply


class Budget(Record, frozen=True):
    """Limits for one turn that override those in the settings."""

    steps: int | None = None
    seconds: float | None = None
    tokens: int | None = None
    cost: float | None = None
    account: str = ""  # the turn whose spending caps are charged; a subagent uses its parent's account
    # The currency of `cost` and its units per US dollar. `Runtime.submit` sets them, since the settings can change.
    currency: str = ""
    exchange_rate: float = 1
    # The setting, flag or field that `steps` and `seconds` come from. The message about a reached limit names it.
    steps_source: str = ""
    seconds_source: str = ""


class Need(Record, frozen=True):
    """One permission that a tool call requires. Policy evaluates it."""

    kind: NeedKind
    target: str = ""


class Image(Record, frozen=True):
    media_type: str
    data: bytes


class Usage(Record, frozen=True):
    """The token counts of one model call. `input` excludes both cache counts; `output` includes `reasoning`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    cost: float | None = None  # None means unknown, not zero
    currency: str = "USD"
    estimated: bool = False  # the server reported no token counts

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output


class Call(Record, frozen=True):
    """A tool call. `arguments` is always a valid JSON object; a call with a `fault` never runs."""

    id: str
    name: str
    arguments: str = "{}"
    fault: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # provider fields to send back unchanged
    invented_arguments: tuple[str, ...] = ()  # if these caused the `fault`: arguments with no source in the request


class Input(Record, frozen=True, tag="input"):
    """A message for the agent."""

    text: str
    images: tuple[Image, ...] = ()
    actor: Actor = Actor()
    rights: Rights = Rights()
    budget: Budget = Budget()
    notes: tuple[str, ...] = ()  # context added for the model, such as the time and recalled facts
    untrusted: str = ""  # the source of third-party content in the message, if any
    queued: bool = False  # wait for a new turn instead of steering the running one
    ref: str = ""  # the sender's identifier for the message, such as a chat message id
    call: Call | None = None  # run this call without a model; its result is the turn's answer
    # The part of this input that the sender wrote. None means all of `text` outside <untrusted> elements.
    own_words: str | None = None
    foreign: str = ""  # the source of text that is not wrapped as untrusted but anchors nothing, such as a file
    notice: str = ""  # set if Talaria wrote this input: the summary that interfaces show instead of `text`
    message: Message | None = None  # `notice` in a form that front ends translate


class Prompted(Record, frozen=True, tag="prompted"):
    """The system prompt for the following requests, by section name."""

    sections: dict[str, str]


class Reply(Record, frozen=True, tag="reply"):
    """One response from a model."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning: str = ""
    finish: Finish = "stop"
    usage: Usage = Usage()
    model: str = ""  # as the server reported it
    origin: str = ""  # the provider and model that `native`, `reasoning` and `Call.extra` belong to
    native: Any = None  # what the adapter needs to replay this reply to the same origin
    speaker: str = ""  # the name on an imported message
    seconds: float = 0
    sent: dict[str, int] = field(default_factory=dict)  # estimated tokens of the request, by part
    is_partial: bool = False  # the text streamed before the turn was stopped; only the ledger has its usage


class ToolStarted(Record, frozen=True, tag="tool_started"):
    call: str
    needs: tuple[Need, ...] = ()
    approved_by: str = ""  # an actor or a rule; empty when nothing had to be granted
    nested: Call | None = None  # set when another tool, not the model, made the call
    cwd: str = ""  # see `Effects.cwd`


class DocumentRange(Record, frozen=True):
    """The part of a document that a result shows. A newer result that includes the range supersedes it."""

    source: str  # an absolute path or a URL
    first_line: int = 1
    last_line: int | None = None  # None means the end of the document

    def includes_range(self, other: DocumentRange) -> bool:
        includes_end = self.last_line is None or (other.last_line is not None and other.last_line <= self.last_line)
        return self.source == other.source and self.first_line <= other.first_line and includes_end


class ToolFinished(Record, frozen=True, tag="tool_finished"):
    """The result of a tool call as sent to the model. The full text of a long result is stored under `handle`."""

    call: str
    name: str
    text: str
    handle: str = ""
    error: Layer | None = None
    seconds: float = 0
    size: int = 0  # length of the full result in characters, if `text` is truncated
    images: tuple[Image, ...] = ()
    untrusted: str = ""
    pin: str = ""  # the latest result with this key is never compacted
    loads: tuple[str, ...] = ()  # tools whose schemas are included in later requests
    refetch: bool = False  # the call retrieved a hidden result
    diff: str = ""  # shown to the user, not to the model
    changed: tuple[str, ...] = ()  # paths of changed files
    attachments: tuple[str, ...] = ()  # absolute paths of new files that are delivered with the turn's answer
    hint: str = ""  # shown to the user only, such as the flag that would allow a denied call
    # Set if the text is (a part of) a file or document that the task works on, rather than transient output.
    document: DocumentRange | None = None
    is_waiting: bool = False  # the call waited for a process that is still alive, which counts as progress
    note: str = ""  # the suffix of `text` that Talaria wrote; the model gets it outside the <untrusted> element
    instructions: dict[str, str] = field(default_factory=dict)  # project instructions by file path; never compacted
    message: Message | None = None  # `hint` in a form that front ends translate
    line_counts: tuple[int, int] | None = None  # lines added and removed; `diff` may be truncated


class Asked(Record, frozen=True, tag="asked"):
    """A tool call is waiting for the user: for approval if `needs` is set, otherwise for an answer."""

    call: str
    nonce: str
    text: str
    needs: tuple[Need, ...] = ()
    choices: tuple[str, ...] = ()
    expires: float = 0
    scopes: tuple[Choice, ...] = ("conversation", "always")  # the lasting answers that an approval offers
    grants: tuple[Need, ...] | None = None  # the rules that a lasting answer grants, if they differ from `needs`
    restarts_call: bool = False  # the call had started but changed nothing, so it is treated as not started
    message: Message | None = None  # `text` in a form that front ends translate
    diff: str = ""  # what the call would change in files
    # By path: the start of each file that a command may replace.
    old_contents: dict[str, str] = field(default_factory=dict)

    @property
    def lasting_grants(self) -> tuple[Need, ...]:
        return self.needs if self.grants is None else self.grants

    def prepend_text(self, prefix: TextSource, separator: str = " ") -> Asked:
        """Return a copy whose question starts with `prefix`, such as the name of the subagent that asks it."""
        message = join_messages(separator, [prefix, self.message or self.text])
        return replace(self, text=str(message), message=message)


class Answered(Record, frozen=True, tag="answered"):
    nonce: str
    choice: Choice = "once"
    text: str = ""
    actor: Actor = Actor()
    cause: Literal["expired", "superseded"] | None = None  # set if nobody chose this answer; `text` is for the model


class Notice(Record, frozen=True, tag="notice"):
    """A message from Talaria to the model. The kind `said` records a message sent to the user outside a turn."""

    kind: Literal["stuck", "promise", "continue", "said", "info", "check", "advice"]
    text: str
    untrusted: str = ""
    message: Message | None = None  # for `said`: `text` in a form that front ends translate
    menu: tuple[tuple[Message, str], ...] = ()  # for `said`: a label and a command line for each button
    image_id: str = ""  # if set, `text` is no message: it describes this image for a model without vision
    job: str = ""  # for `said`: the id of the scheduled job that sent it


class Compacted(Record, frozen=True, tag="compacted"):
    """Later requests include less of the log. The `*_through` fields are inclusive sequence numbers."""

    hide_through: int = 0  # results up to here are replaced by stubs; only logs of earlier versions use it
    cut_through: int = 0  # messages up to here are replaced by `summary`
    summary: str = ""
    clip: int = 0  # every earlier message is truncated to this many characters
    problem: str = ""  # the error, if summarization failed
    usage: Usage = Usage()
    hidden_handles: tuple[str, ...] = ()  # these results and long arguments are replaced by stubs
    retained_handles: tuple[str, ...] = ()  # these replies and results are exempt from `cut_through`
    message: Message | None = None  # `problem` in a form that front ends translate


class Resumed(Record, frozen=True, tag="resumed"):
    """The process exited during this turn, and another process has resumed it."""

    excused: bool = False  # the turn cannot have caused the exit, so no crash is counted


class RetryScheduled(Record, frozen=True, tag="retry_scheduled"):
    """The model provider is unavailable, and the turn calls it again after `delay` seconds."""

    reason: str
    delay: float
    attempt_seconds: float = 0  # duration of the failed attempt
    message: Message | None = None  # `reason` in a form that front ends translate


class Stop(Record, frozen=True, tag="stop"):
    """A request to end the running turn. It is stored in the inbox only, never in the log."""

    actor: Actor = Actor()
    reason: Message | None = None  # replaces the default reason of the turn's end


class TurnEnded(Record, frozen=True, tag="turn_ended"):
    status: Status
    reason: str = ""
    layer: Layer | None = None
    done: str = ""  # a description of the tool calls made, if the turn did not complete
    limit_kind: LimitKind | None = None  # set when `status` is "limit"
    fault: Fault | None = None  # set when a model call failed
    message: Message | None = None  # `reason` in a form that front ends translate
    done_message: Message | None = None  # likewise for `done`

    @classmethod
    def from_reason(
        cls,
        status: Status,
        reason: TextSource,
        layer: Layer | None = None,
        *,
        limit_kind: LimitKind | None = None,
        fault: Fault | None = None,
    ) -> Self:
        message = convert_to_message(reason)
        return cls(status, str(message), layer, limit_kind=limit_kind, fault=fault, message=message)


Event = (
    Input
    | Prompted
    | Reply
    | ToolStarted
    | ToolFinished
    | Asked
    | Answered
    | Notice
    | Compacted
    | Resumed
    | RetryScheduled
    | TurnEnded
)
Submission = Input | Answered | Notice | Stop


class Logged(Struct, frozen=True):
    """An event with its position in the log. `seq` starts at 1 and serves as a cursor."""

    seq: int
    at: float
    event: Event


class Delta(Struct, frozen=True, tag="delta"):
    """A streamed update that is not stored. `reset` discards the text so far; `status` is a progress message."""

    kind: Literal["text", "reasoning", "reset", "status"]
    text: str = ""
    message: Message | None = None  # the `text` of a status in a form that front ends translate

    @classmethod
    def from_status(cls, text: TextSource) -> Self:
        message = convert_to_message(text)
        return cls("status", str(message), message)
