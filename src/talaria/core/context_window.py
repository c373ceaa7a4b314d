"""The messages that are sent to the model, and how compaction events change them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from talaria.core.content_kind import is_log_or_data_dump
from talaria.core.events import Call, Compacted, DocumentRange, Reply, ToolFinished
from talaria.core.model import AssistantMessage, Message, ResultMessage, UserMessage
from talaria.core.text import (
    IMAGE_TOKENS,
    estimate_tokens,
    iterate_strings,
    strip_untrusted,
    truncate_line,
    truncate_middle,
    wrap_untrusted,
)
from talaria.core.text_heuristics import extract_instructions

HIDDEN_RESULT_PREFIX = "[hidden: "
HIDDEN_ARGUMENT = "[long argument hidden to save space; it was sent in full]"
MAX_OLD_ARGUMENT_CHARS = 1_000
MAX_INSTRUCTION_CHARS = 6_000
_MESSAGE_OVERHEAD_TOKENS = 5
_MAX_UNHIDDEN_CHARS = 240
_SUBJECT_ARGUMENTS = ("command", "pattern", "query", "path", "urls", "url", "handle")  # in order of preference


def estimate_message_tokens(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        reply = message.reply
        call_tokens = sum(
            estimate_tokens(call.name + call.arguments) + _MESSAGE_OVERHEAD_TOKENS for call in reply.calls
        )
        return estimate_tokens(reply.text) + estimate_tokens(reply.reasoning) + call_tokens + _MESSAGE_OVERHEAD_TOKENS
    return estimate_tokens(message.text) + IMAGE_TOKENS * len(message.images) + _MESSAGE_OVERHEAD_TOKENS


def format_fetch_hint(handle: str) -> str:
    return f'read_result(handle="{handle}")'


@dataclass
class SourceUse:
    """When a file or URL was last read or edited. Zero means never."""

    turn_number: int = 0
    request_number: int = 0
    edit_seq: int = 0
    edit_turn_number: int = 0
    reread_turn_number: int = 0  # the last turn that read a range again after it had been hidden
    hidden_range: DocumentRange | None = None  # the range that was hidden last


@dataclass(eq=False)
class WindowEntry:
    """A message, and the shorter form that replaces it when it is hidden."""

    seq: int
    message: Message
    short_message: Message
    handle: str
    pin: str = ""
    user_text: str = ""  # the input's text without notes; empty for other messages
    created_at: tuple[int, int] = (0, 0)  # the turn number and the request number
    document: DocumentRange | None = None
    sources: tuple[str, ...] = ()  # the document that a result shows, or the files that a reply's calls changed
    is_complete: bool = True  # false once any of the text is truncated or hidden
    is_hidden: bool = False
    is_refetch: bool = False
    legacy_short_message: Message | None = None  # the short form for `Compacted.hide_through`, if it differs
    token_count: int = field(init=False)
    short_token_count: int = field(init=False)

    def __post_init__(self) -> None:
        self.set_messages(self.message, self.short_message)

    @cached_property
    def is_log_or_data_dump(self) -> bool:
        return isinstance(self.message, ResultMessage) and is_log_or_data_dump(self.message.text)

    def set_messages(self, message: Message, short_message: Message) -> None:
        self.message = message
        self.token_count = estimate_message_tokens(message)
        self.short_message = short_message
        self.short_token_count = estimate_message_tokens(short_message)
        if self.short_token_count >= self.token_count:
            self.short_message = message
            self.short_token_count = self.token_count


class ContextWindow(Struct, eq=False):
    """The entries of the next request, after all compaction so far."""

    entries: list[WindowEntry] = msgspec.field(default_factory=list)
    # By file path: the seq of the result, and the text.
    instructions: dict[str, tuple[int, str]] = msgspec.field(default_factory=dict)
    turn_number: int = 0
    request_number: int = 0
    source_uses: dict[str, SourceUse] = msgspec.field(default_factory=dict)
    _last_reply: WindowEntry | None = None
    summarized_through: int = 0
    summary: str = ""
    user_instructions: list[str] = msgspec.field(default_factory=list)
    pinned_entries: dict[str, WindowEntry] = msgspec.field(default_factory=dict)
    current_inputs: list[WindowEntry] = msgspec.field(default_factory=list)  # the user's messages in the running turn

    @property
    def token_count(self) -> int:
        return sum(entry.token_count for entry in self.entries)

    def restore_shared_entries(self) -> None:
        """After decoding, make each reference to a member of `entries` the same object as that member again."""
        entries = {(entry.seq, entry.handle): entry for entry in self.entries}
        for key, entry in self.pinned_entries.items():
            self.pinned_entries[key] = entries.get((entry.seq, entry.handle), entry)
        if reply := self._last_reply:
            self._last_reply = entries.get((reply.seq, reply.handle), reply)

    def add_user_message(self, seq: int, message: UserMessage, user_text: str = "") -> WindowEntry:
        short_message = UserMessage(f"{message.text}\n[image no longer shown]") if message.images else message
        return self._append_entry(WindowEntry(seq, message, short_message, f"m{seq}", user_text=user_text))

    def add_reply(self, seq: int, reply: Reply) -> None:
        self.request_number += 1
        handle = f"m{seq}"
        placeholder = f"{HIDDEN_ARGUMENT} handle {handle}"
        short_message = AssistantMessage(_shorten_reply(reply, None, MAX_OLD_ARGUMENT_CHARS, "", placeholder))
        self._last_reply = self._append_entry(WindowEntry(seq, AssistantMessage(reply), short_message, handle))
        if short_message.reply is not reply:
            legacy_reply = _shorten_reply(reply, None, MAX_OLD_ARGUMENT_CHARS, "")
            self._last_reply.legacy_short_message = AssistantMessage(legacy_reply)

    def add_result(self, seq: int, call: Call, result: ToolFinished) -> None:
        text = _format_result_text(result)
        instructions = "".join(f"\n\n{block}" for block in result.instructions.values())
        self.instructions.update((path, (seq, block)) for path, block in result.instructions.items())
        message = ResultMessage(result.call, result.name, text + instructions, bool(result.error), result.images)
        short_message = message
        legacy_short_message = None
        document = None if result.error else result.document
        if len(text) > _MAX_UNHIDDEN_CHARS or result.images:
            label = f"{HIDDEN_RESULT_PREFIX}{result.size or len(result.text)} chars, handle {result.handle}]"
            preview = "" if result.untrusted else f" {truncate_line(result.text, 48)}"
            legacy_short_message = replace(message, text=label + preview, images=())
            stub = f"{label} {_describe_call(call)}{f' ->{preview}' if preview and not document else ''}"
            short_message = replace(message, text=stub + instructions, images=())
        entry = WindowEntry(
            seq,
            message,
            short_message,
            result.handle,
            result.pin,
            document=document,
            sources=(document.source,) if document else (),
            is_complete=not result.size,
            is_refetch=result.refetch,
            legacy_short_message=legacy_short_message,
        )
        self._append_entry(entry)
        if result.pin:
            self.pinned_entries[result.pin] = entry
        if document:
            use = self._record_use(document.source)
            if use.hidden_range and use.hidden_range.includes_range(document):
                use.reread_turn_number = self.turn_number

    def record_edits(self, seq: int, paths: tuple[str, ...]) -> None:
        """Record that a call of the latest reply changed the files at `paths`."""
        for path in paths:
            use = self._record_use(path)
            use.edit_seq = seq
            use.edit_turn_number = self.turn_number
        if self._last_reply:
            self._last_reply.sources += paths

    def is_edited_after(self, source: str, seq: int) -> bool:
        return source in self.source_uses and self.source_uses[source].edit_seq > seq

    def _append_entry(self, entry: WindowEntry) -> WindowEntry:
        entry.created_at = self.turn_number, self.request_number
        self.entries.append(entry)
        return entry

    def _record_use(self, source: str) -> SourceUse:
        use = self.source_uses.setdefault(source, SourceUse())
        use.turn_number = self.turn_number
        use.request_number = self.request_number
        return use

    def estimate_savings(self, entry: WindowEntry) -> int:
        """Return the tokens that hiding `entry` would free. Pinned results and current inputs are never hidden."""
        is_pinned = self.pinned_entries.get(entry.pin) is entry
        is_protected = is_pinned or (bool(entry.user_text) and entry in self.current_inputs)
        return 0 if is_protected else entry.token_count - entry.short_token_count

    def apply_compaction(self, event: Compacted, untrusted: str) -> None:
        """Apply `event`. A summary is marked as untrusted if `untrusted` names a source."""
        hidden_handles = set(event.hidden_handles)
        for entry in self.entries:
            if entry.seq <= event.hide_through and entry.legacy_short_message:
                entry.set_messages(entry.message, entry.legacy_short_message)
            if (entry.seq <= event.hide_through or entry.handle in hidden_handles) and self.estimate_savings(entry):
                self._hide_entry(entry)
        if event.cut_through:
            self._replace_with_summary(event, untrusted)
        if event.clip:
            for entry in self.entries:
                message = truncate_message(entry, entry.message, event.clip)
                entry.is_complete &= message == entry.message
                entry.set_messages(message, truncate_message(entry, entry.short_message, event.clip))
                if entry.legacy_short_message:
                    entry.legacy_short_message = truncate_message(entry, entry.legacy_short_message, event.clip)

    def _hide_entry(self, entry: WindowEntry) -> None:
        entry.set_messages(entry.short_message, entry.short_message)
        entry.legacy_short_message = None
        entry.is_hidden = True
        entry.is_complete = False
        if entry.document:
            self.source_uses[entry.document.source].hidden_range = entry.document

    def _replace_with_summary(self, event: Compacted, untrusted: str) -> None:
        through_seq = event.cut_through
        summary = event.summary
        retained_handles = set(event.retained_handles)
        for entry in self.entries:
            if entry.seq <= through_seq:
                new_instructions = extract_instructions(strip_untrusted(entry.user_text))
                self.user_instructions = list(dict.fromkeys([*self.user_instructions, *new_instructions]))
        # Drop from the middle: the oldest and the newest instructions matter most.
        while sum(map(len, self.user_instructions)) > MAX_INSTRUCTION_CHARS:
            del self.user_instructions[len(self.user_instructions) // 2]
        self.summarized_through = through_seq
        self.summary = summary
        parts = [
            f"Earlier messages are summarised below. {format_fetch_hint('history')} with a pattern searches them all.",
            wrap_untrusted(summary, untrusted) if untrusted else summary,
        ]
        if self.user_instructions:
            parts.append(
                "Instructions that the user gave earlier, word for word:\n- " + "\n- ".join(self.user_instructions)
            )
        for key, entry in self.pinned_entries.items():
            if (
                entry.seq <= through_seq
                and entry.handle not in retained_handles
                and isinstance(entry.message, ResultMessage)
            ):
                parts.append(f"Still in force ({key}):\n{entry.message.text}")
        parts += [block for seq, block in self.instructions.values() if seq <= through_seq]
        if request_texts := [entry.user_text for entry in self.current_inputs if entry.seq <= through_seq]:
            parts.append("The user's current request, word for word:\n" + "\n".join(request_texts))
        preface = UserMessage("\n\n".join(parts))
        retained_entries = [
            entry for entry in self.entries if entry.seq > through_seq or entry.handle in retained_handles
        ]
        self.entries = [WindowEntry(through_seq, preface, preface, "history"), *retained_entries]


def _describe_call(call: Call) -> str:
    """Return the tool name of `call` and its most descriptive argument, such as the path or the command."""
    arguments: dict[str, Any] = msgspec.json.decode(call.arguments)
    subject = next((arguments[name] for name in _SUBJECT_ARGUMENTS if arguments.get(name)), arguments)
    return f"{call.name} {truncate_line(next(iterate_strings(subject), ''))}".rstrip()


def _format_result_text(result: ToolFinished) -> str:
    """Return the text of `result` for the model. Untrusted output is wrapped, and `result.note` follows the element."""
    if not result.untrusted:
        return result.text or "(no output)"
    element = wrap_untrusted(result.text.removesuffix(result.note), result.untrusted)
    return f"{element}\n{result.note.lstrip()}" if result.note else element


def truncate_message(entry: WindowEntry, message: Message, limit: int) -> Message:
    """Return `message` cut to `limit` characters, with a hint on how to fetch the full text of `entry`."""
    fetch_hint = format_fetch_hint(entry.handle)
    if isinstance(message, AssistantMessage):
        return AssistantMessage(_shorten_reply(message.reply, limit, limit, fetch_hint))
    images = message.images if limit >= IMAGE_TOKENS * 4 * len(message.images) else ()
    image_notice = "\n[image left out: the window is too small]" if images != message.images else ""
    return replace(message, text=truncate_middle(message.text, limit, fetch_hint) + image_notice, images=images)


def _shorten_reply(
    reply: Reply, text_limit: int | None, argument_limit: int, fetch_hint: str, placeholder: str = HIDDEN_ARGUMENT
) -> Reply:
    calls = tuple(_hide_long_arguments(call, argument_limit, placeholder) for call in reply.calls)
    short_reply = replace(reply, calls=calls)
    if text_limit:
        short_reply = replace(
            short_reply,
            text=truncate_middle(reply.text, text_limit, fetch_hint),
            reasoning=reply.reasoning[:text_limit],
        )
    return reply if short_reply == reply else replace(short_reply, native=None)


def _hide_long_arguments(call: Call, limit: int, placeholder: str) -> Call:
    """Replace argument values over `limit` bytes with `placeholder`, so that the arguments stay valid JSON."""
    if len(call.arguments) <= limit:
        return call
    arguments: dict[str, Any] = msgspec.json.decode(call.arguments)
    short_arguments = {
        name: placeholder if len(msgspec.json.encode(value)) > limit else value for name, value in arguments.items()
    }
    return (
        call if short_arguments == arguments else replace(call, arguments=msgspec.json.encode(short_arguments).decode())
    )
