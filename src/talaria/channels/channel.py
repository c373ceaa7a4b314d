"""The channel interface: an adapter between one messenger's API and the types in this module."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from talaria.config.chat_address import Address
from talaria.core.errors import TalariaError
from talaria.core.i18n import Text, TextSource
from talaria.runtime.runtime import Runtime


class PermanentError(TalariaError):
    """The messenger rejected the request, and a retry would fail too."""


class RetryableError(TalariaError):
    """The request had no effect and may succeed later: a rate limit, an outage or a connection failure.

    `retry_after` is the retry delay that the messenger requested, or 0.
    """

    def __init__(self, message: TextSource, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TokenRejectedError(RetryableError):
    """The messenger does not accept the credentials."""


class DeliveryDeferredError(RetryableError):
    """The chat accepts no message for now. `Channel.get_send_quota` must say so until sending may resume."""


class UnknownOutcomeError(TalariaError):
    """The request was sent but no response arrived, so it may or may not have had an effect."""


class Attachment(Struct, frozen=True, omit_defaults=True):
    id: str  # what `download` needs, or "" if the file is unavailable; it is persisted, so it must not contain a token
    name: str
    kind: Literal["file", "photo", "voice"] = "file"
    size: int = 0
    is_quoted: bool = False  # it belongs to the replied-to message
    transcript: str = ""  # of a voice note, if the messenger provides it; the audio is then not downloaded


class InboundEvent(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A message, a button press or a stop request, in a messenger-independent form."""

    id: str  # deduplication key: stable across redeliveries, and unique per bot
    chat: str
    topic: str = ""  # set only for a real topic or thread, which gets its own conversation
    user: str
    name: str = ""  # the sender's display name
    locale: str = ""  # the language tag of the sender's client, such as `ru` or `zh-hans`, if the messenger reports it
    private: bool = False
    bot: bool = False  # sent by another bot; a channel must drop this bot's own messages
    addressed: bool = False  # in a group: the message mentions this bot or replies to it
    at: float = 0  # Unix time when it was sent
    received_at: float = 0  # Unix time when the gateway stored it; a channel does not set this
    late: bool = False  # sent while this bot was offline
    message: str = ""  # the message id; for a button press, the id of the message with the button
    text: str = ""  # with the mention of this bot removed
    verbatim_text: str = ""  # the text as typed, if `text` has markers for its formatting; it is never stored
    is_edit: bool = False  # `message` was sent earlier, and has been edited
    is_undecryptable: bool = False  # the message is encrypted, and its key did not arrive
    withheld_messages: tuple[str, ...] = ()  # the ids of messages that may hold a secret; a channel does not set this
    attachments: tuple[Attachment, ...] = ()
    forwarded: str = ""  # the original author's name, if `text` and `attachments` were forwarded
    comment: str = ""  # the sender's own text that accompanies a forwarded message
    reply_to: str = ""  # the id of the replied-to message
    quote: str = ""  # the text of the replied-to message
    quoted: str = ""  # the author of `quote`; empty if that is the sender or this bot
    is_own_quote: bool = False  # the sender wrote `quote`
    album: str = ""  # a group id shared by messages that were sent together
    cut: bool = False  # the text is long enough that the client may have split it into several messages
    press: str = ""  # the callback data of the pressed button
    press_id: str = ""  # opaque state that `acknowledge` needs
    stop: bool = False  # the user asked to stop the running turn

    @property
    def has_own_attachments(self) -> bool:
        """Whether `text` is a caption: the message itself has a file, and not only the one that it replies to."""
        return any(not attachment.is_quoted for attachment in self.attachments)

    @property
    def is_reply(self) -> bool:
        """Whether the sender chose a message to reply to. In a Slack thread, `reply_to` is always the thread."""
        return bool(self.reply_to) and self.reply_to != self.topic


class Button(Struct, frozen=True):
    label: str
    data: str  # callback data, at most 32 ASCII characters
    style: Literal["", "success", "danger"] = ""


class MessagePart(Struct, frozen=True):
    """The content of one messenger message: text, a file, or speech in OGG/Opus."""

    text: str = ""  # complete without `markup`, so it includes link targets
    markup: Any = None  # channel-specific formatting from `Channel.pieces` or `Channel.whole`; None is plain text
    file: Path | None = None
    files: tuple[Path, ...] = ()  # attached to `text`, for a channel with `SENDS_FILES_WITH_TEXT`
    speech: bytes = b""
    buttons: tuple[Button, ...] = ()
    reply_to: str = ""
    silent: bool = False
    once: str = ""  # a 24-character idempotency key, for messengers that deduplicate sends

    def rows(self, key: Callable[[Button], Any]) -> list[list[Any]]:
        """Return the buttons, converted by `key`, in rows of two, or one per row if any label is long."""
        column_count = 2 if all(len(button.label) <= 22 for button in self.buttons) else 1
        return [list(map(key, row)) for row in batched(self.buttons, column_count, strict=False)]


def get_upload_size(path: Path) -> int:
    """Return the size in bytes of a `MessagePart.file`, or raise `PermanentError` if it is gone."""
    if not path.is_file():
        raise PermanentError(t"The outbox copy of the file no longer exists.")
    return path.stat().st_size


@dataclass(frozen=True)
class ChannelContext:
    """What the gateway provides to a channel."""

    name: str  # the channel part of its addresses
    runtime: Runtime  # for secrets, settings, `home.environ` and `values`; open while the channel exists
    # Persists events and drops duplicates. Acknowledge them to the messenger only after it returns.
    accept: Callable[[Sequence[InboundEvent]], None]
    connected: Callable[[], None]  # call whenever the messenger has responded; sending starts after the first call
    commands: tuple[tuple[str, str], ...]  # (name, summary) pairs for the messenger's command menu
    # The same pairs with untranslated summaries, for a messenger that has a menu per language.
    translatable_commands: tuple[tuple[str, Text], ...] = ()


class Channel(ABC):
    """An adapter for one messenger.

    Methods raise `PermanentError`, `RetryableError` or `UnknownOutcomeError`; retries and rate limit delays are the
    caller's job. Outgoing text is model output, so it must never mention users or make the messenger fetch a URL.
    """

    USER_ID: ClassVar[str] = r"\S+"  # a regular expression that validates allow list entries
    # If False, `send` ignores `MessagePart.buttons`: the text already lists them as numbered commands.
    HAS_BUTTONS: ClassVar[bool] = True
    HAS_GROUPS: ClassVar[bool] = True  # False if every chat is private
    LOGIN_ADVICE: ClassVar[Text] = ""  # how to renew rejected credentials, if the user cannot just enter new ones
    HAS_LENGTH_LIMIT: ClassVar[bool] = True  # False if `pieces` always returns one part
    # If True, an entry's files are first tried as `MessagePart.files` of its only text part, and then one by one.
    SENDS_FILES_WITH_TEXT: ClassVar[bool] = False

    def __init__(self, setup: ChannelContext) -> None:
        """Validate the settings without doing I/O. Raise `UsageError` if they are invalid."""
        self.setup = setup

    @abstractmethod
    async def listen(self) -> None:
        """Connect and receive events until cancelled. On failure, release resources and raise; the caller retries."""

    async def identity(self) -> str:
        """Authenticate without side effects and return the bot's name, or "" if the channel cannot check it."""
        return ""

    @abstractmethod
    def pieces(self, markdown: str) -> list[MessagePart]:
        """Split `markdown` into well-formed parts within the messenger's limits. The result must be deterministic."""

    def whole(self, markdown: str) -> MessagePart | None:
        """Render `markdown` as one rich message to try first. If it is None or rejected, `pieces` is used."""
        return None

    @abstractmethod
    async def send(self, to: Address, part: MessagePart) -> str:
        """Send `part` to the chat `to` and return the message id.

        If a part with `markup` is rejected, the caller retries without it. `talaria send` calls this without `listen`.
        """

    async def edit(self, to: Address, message_id: str, part: MessagePart) -> None:
        """Replace a message's text and buttons. A channel that implements this must also implement `delete`."""
        raise PermanentError(t"This channel cannot edit messages.")

    async def delete(self, to: Address, message_id: str) -> None:
        raise PermanentError(t"This channel cannot delete messages.")

    async def draft(self, to: Address, text: str) -> None:
        """Show `text` as an ephemeral preview. On `PermanentError`, the caller edits a regular message instead."""
        raise PermanentError(t"This channel has no drafts.")

    async def typing(self, to: Address) -> None:
        """Show the typing indicator for a few seconds."""
        return

    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        """Show `text` only to the user who pressed. If `done`, `text` is one line that replaces the buttons."""
        return

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        """Return the attachment's content. Reject one over `limit` bytes without reading all of it."""
        raise PermanentError(t"This channel cannot receive files.")

    def get_send_quota(self, to: Address) -> int | None:
        """Return how many messages `to` accepts until its user writes again, or None if there is no such limit."""
        return None

    def pause(self, to: Address) -> float:
        """Return the delay in seconds between preview updates, and between the parts of a long answer."""
        return 1.0

    async def close(self) -> None:
        return
