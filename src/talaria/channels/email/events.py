"""Converts a verified message to an `InboundEvent`, in which only the sender's own words are trusted."""

import asyncio
import hashlib
import re
from io import FileIO
from typing import BinaryIO, Self, cast, override

from msgspec import Struct
from msgspec.structs import replace

from talaria.channels.channel import Attachment, InboundEvent
from talaria.channels.email.body import MailBody
from talaria.channels.email.commands import find_short_command
from talaria.channels.email.headers import MailHeaders
from talaria.channels.email.threads import is_own_message_id
from talaria.channels.email.worker import VerifiedContent
from talaria.channels.inbound_text import get_attachment_kind, join_lines
from talaria.core.text import wrap_untrusted
from talaria.runtime.commands import is_command
from talaria.runtime.runtime import Runtime
from talaria.tools.documents.notation import format_omission
from talaria.tools.mail.mailboxes import MessageReference

MAX_ATTACHMENTS = 100
_HASH_CHUNK_BYTES = 2**16
_ATTRIBUTION_CHARS = 400  # at the start of quoted history
_FORWARD_PREFIX_PATTERN = re.compile(r"\[?(?:fwd?|wg|tr|rv|пересл|转发|轉寄) ?[:：]", re.IGNORECASE)
_REPLY_PREFIX_PATTERN = re.compile(r"(?:re|aw|отв|ответ|回复|答复)(?:\[\d+\])? ?[:：]", re.IGNORECASE)


class AttachmentLocator(Struct, frozen=True):
    message: MessageReference
    source_digest: str  # of the message that was verified
    index: int

    @override
    def __str__(self) -> str:
        return f"{self.message} {self.source_digest} {self.index}"

    @classmethod
    def parse(cls, text: str) -> Self:
        reference, source_digest, index = text.rsplit(" ", 2)
        return cls(MessageReference.parse(reference), source_digest, int(index))


async def compute_source_digest(source: BinaryIO) -> str:
    """Return the SHA-256 digest of the file `source`."""
    source.seek(0)
    return (await asyncio.to_thread(hashlib.file_digest, cast("FileIO", source), "sha256")).hexdigest()


def compute_event_id(source: BinaryIO, headers: MailHeaders, content: VerifiedContent) -> str:
    """Hash only signed data, so that a replay with another unsigned Message-ID or other spacing is a duplicate."""
    message_id = headers.message_id if "message-id" in content.signed_headers else ""
    digest = hashlib.sha256(repr((headers.sender, headers.sent_at, headers.subject, message_id)).encode())
    source.seek(headers.body_offset)
    while chunk := source.read(_HASH_CHUNK_BYTES):
        digest.update(chunk.translate(None, b" \t\r\n"))
    return digest.hexdigest()[:32]


def fill_event(  # untranslated: for the model
    runtime: Runtime,
    event: InboundEvent,
    headers: MailHeaders,
    content: VerifiedContent,
    locator: AttachmentLocator,
    own_address: str,
) -> InboundEvent:
    """Return `event` with the text and attachments of `content`. `locator` identifies the message."""
    body = content.body
    subject = headers.subject
    is_reply_to_agent = is_own_message_id(headers.parent_id)
    is_forward = bool(_FORWARD_PREFIX_PATTERN.match(subject))
    has_attached_mail = any(item.name.lower().endswith((".eml", ".msg")) for item in content.attachments)
    if is_forward and not (body.history or has_attached_mail):  # the forwarded text has no recognized separator
        body = MailBody("", history=join_lines([body.own_text, body.signature]))
    # The subject of a reply or a forward may have been written by someone else.
    own_subject = "" if is_forward or headers.ancestor_ids or _REPLY_PREFIX_PATTERN.match(subject) else subject
    is_own_history = is_reply_to_agent and own_address in body.history[:_ATTRIBUTION_CHARS].lower()
    is_foreign = is_forward or (bool(body.history) and not is_own_history)
    text = body.own_text or own_subject
    if not is_foreign:
        text = find_short_command(runtime, text) or find_short_command(runtime, own_subject) or text
    is_command_line = not is_foreign and (is_command(text) or bool(find_short_command(runtime, text)))
    if own_subject and body.own_text and not is_command_line:
        text = f"Subject: {own_subject}\n\n{text}"
    attachments = tuple(
        Attachment(str(replace(locator, index=index)), item.name, get_attachment_kind(item.media_type), item.byte_count)
        for index, item in enumerate(content.attachments[:MAX_ATTACHMENTS])
        if not (item.is_inline and is_command_line)  # a signature's logo must not make the command a caption
    )
    if not is_command_line:
        omitted_count = len(content.attachments[MAX_ATTACHMENTS:])
        omission = format_omission(f"{omitted_count} more attachments") if omitted_count else ""
        signature = wrap_untrusted(body.signature, "mail signature") if body.signature else ""
        text = join_lines([text, omission, signature])
    if is_foreign:
        foreign_text = join_lines(["" if own_subject else f"Subject: {subject}", body.history])
        return replace(event, comment=text, text=foreign_text, forwarded="another mail", attachments=attachments)
    # The conversation already has the agent's message, so a plain quote of it adds nothing.
    quote = "" if body.is_plain_quote or is_command_line else body.history
    return replace(event, text=text, quote=quote, attachments=attachments)
