"""Converts a chat message, with its quote, images, files and voice notes, into input for the agent."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from talaria.channels import voice
from talaria.channels.channel import (
    Attachment,
    Channel,
    InboundEvent,
    PermanentError,
    RetryableError,
    UnknownOutcomeError,
)
from talaria.config.chat_address import INBOX_DIRECTORY, Address
from talaria.core.errors import TalariaError, UsageError
from talaria.core.events import Image, Role
from talaria.core.i18n import Message, lazy_gettext
from talaria.core.images import parse_image
from talaria.core.text import truncate_line, truncate_middle, wrap_untrusted
from talaria.runtime.conversations import Conversation
from talaria.runtime.runtime import Runtime
from talaria.runtime.workdir import format_received_path
from talaria.util.file_names import sanitize_file_name
from talaria.util.new_files import create_numbered_file

MAX_ATTACHMENT_BYTES = 50 * 2**20
MAX_QUOTE_CHARS = 4_000
RETRY_DELAYS_SECONDS = (1, 4)


@dataclass
class MessageContent:
    text: str = ""
    images: list[Image] = field(default_factory=list)
    untrusted_source: str = ""
    has_voice: bool = False
    errors: list[Message] = field(default_factory=list)  # attachment failures, reported to the sender


async def build_message_content(  # untranslated: for the model
    runtime: Runtime, conversation: Conversation, channel: Channel, event: InboundEvent, role: Role
) -> MessageContent:
    """Download and process the attachments of `event`, and combine them with its text and quote.

    Only what the sender wrote or said is outside `<untrusted>` elements, because that text anchors tool calls.
    """
    content = MessageContent()
    lines = [event.text] if event.text else []

    def wrap_file_names(text: str) -> str:
        return text if event.forwarded else wrap_untrusted(text, "file name")

    for attachment in event.attachments:
        try:
            line = await _receive_attachment(runtime, conversation, channel, attachment, role, content)
            lines.append(line if attachment.kind == "voice" else wrap_file_names(line))
        except (TalariaError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            name = truncate_line(attachment.name)
            content.errors.append(lazy_gettext(t"{name} did not reach me: {reason}"))
    if not (lines or event.comment):
        return content
    content.text = "\n".join([*lines, *(wrap_file_names(f"[{failure}]") for failure in content.errors)])
    if event.forwarded:
        content.untrusted_source = f"message forwarded from {truncate_line(event.forwarded)}"
        content.text = f"{event.comment}\n{wrap_untrusted(content.text, content.untrusted_source)}".lstrip()
    if event.quote:
        quote = truncate_middle(event.quote, MAX_QUOTE_CHARS)
        if event.quoted:
            content.untrusted_source = f"message by {truncate_line(event.quoted)}"
            quote = wrap_untrusted(quote, content.untrusted_source)
        elif not event.is_own_quote:
            quote = wrap_untrusted(quote, "your earlier message")
        content.text = f"[In reply to: {quote}]\n{content.text}"
    return content


async def _download_attachment(channel: Channel, attachment: Attachment) -> bytes:
    if not attachment.id:
        raise PermanentError(t"the messenger does not give bots access to it.")
    if attachment.size > MAX_ATTACHMENT_BYTES:
        raise PermanentError(t"it is over {MAX_ATTACHMENT_BYTES // 2**20} MiB.")
    for delay in RETRY_DELAYS_SECONDS:
        with suppress(RetryableError, UnknownOutcomeError):
            return await channel.download(attachment, MAX_ATTACHMENT_BYTES)
        await asyncio.sleep(delay)
    return await channel.download(attachment, MAX_ATTACHMENT_BYTES)


async def _receive_attachment(  # untranslated: for the model
    runtime: Runtime,
    conversation: Conversation,
    channel: Channel,
    attachment: Attachment,
    role: Role,
    content: MessageContent,
) -> str:
    """Transcribe or save `attachment`, update `content`, and return the line that describes it to the model."""
    data = await _download_attachment(channel, attachment)
    if attachment.kind == "voice":
        if not (transcript := await voice.transcribe_audio(runtime, data, attachment.name, conversation.id)).strip():
            raise UsageError(t"I heard no words in it.")
        content.has_voice = True
        return f"[Voice note] {transcript}"
    is_visible_to_model = False
    if attachment.kind == "photo":
        with suppress(TalariaError):  # an unusable image is saved as a plain file; the turn reports a missing model
            image = parse_image(data, attachment.name)
            is_visible_to_model = await runtime.models.accepts_images(conversation.options)
            if is_visible_to_model or role != "guest":  # a model that is selected later may have vision
                content.images.append(image)
    if role == "guest":
        if is_visible_to_model:
            return "[Picture]"
        raise UsageError(t"files from guests are not kept.")
    inbox_directory = (
        INBOX_DIRECTORY if conversation.audience == "owner" else Address.parse(conversation.address).inbox_directory
    )
    saved_path = await asyncio.to_thread(
        _save_attachment, runtime.home.workspace.resolve(), inbox_directory, attachment.name, data
    )
    path = format_received_path(runtime, conversation, saved_path)
    visibility_note = (
        ", which you cannot see; read_file can extract its text"
        if attachment.kind == "photo" and not is_visible_to_model
        else ""
    )
    return f"[{'Picture' if attachment.kind == 'photo' else 'File'} saved as {path}{visibility_note}]"


def _save_attachment(workspace: Path, inbox_directory: str, original_name: str, data: bytes) -> str:
    """Save `data` under a sanitized `original_name` and return its path relative to `workspace`.

    Existing files are never overwritten and symlinks are not followed.
    """
    from talaria.sandbox.nofollow import open_directory

    with open_directory(workspace / inbox_directory, create=True) as directory_fd:
        return f"{inbox_directory}/{create_numbered_file(directory_fd, sanitize_file_name(original_name), data)}"
