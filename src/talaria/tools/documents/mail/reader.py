"""Reads `.eml`, mbox and MHTML files as documents."""

import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from email.message import Message

from talaria.core.text import truncate_line
from talaria.tools.documents.batch import MAX_CHARS, MAX_IMAGES
from talaria.tools.documents.detection import detect_content_kind
from talaria.tools.documents.document import DocumentPart, DocumentReader, Location, ParsedDocument, ReadOptions
from talaria.tools.documents.html_reader import read_page
from talaria.tools.documents.mail.decoding import decode_bytes, get_body_text, parse_mime
from talaria.tools.documents.mail.message import EmailAttachment, ParsedEmail, convert_message, parse_email
from talaria.tools.documents.notation import EXTRACTION_HINT, format_omission
from talaria.tools.documents.selection import parse_selection

MAX_ATTACHMENT_CHARS = 500_000
MAX_ATTACHMENT_DEPTH = 5
ATTACHMENT_TIMEOUT_SECONDS = 40
_MBOX_SEPARATOR = re.compile(rb"^From \S+ +\w{3},? [^\n]{0,40}\d\d:\d\d[^\n]*\n(?=[\w-]+:)", re.MULTILINE)
_attachment_depth = ContextVar("attachment_depth", default=0)


def read_email(data: bytes, options: ReadOptions, read_document: DocumentReader) -> ParsedDocument:
    """Read a message as part 1 and each attachment as a further part, or a mailbox with one unit per message."""
    selection = parse_selection(options.pages)
    if _MBOX_SEPARATOR.match(data) and len(messages := _MBOX_SEPARATOR.split(data)[1:]) > 1:
        numbers = selection.select_numbers(len(messages), "message")
        return ParsedDocument(_iter_mailbox(messages, numbers, options, read_document), unit="message")
    message = parse_mime(data)
    if page := _find_saved_page(message):
        return _read_saved_page(message, page)
    email = convert_message(message)
    numbers = selection.select_numbers(1 + len(_list_files(email)), "part")
    return ParsedDocument(_iter_message(email, numbers, options, read_document), unit="part")


def _find_saved_page(message: Message) -> Message | None:
    """Return the main page if `message` is an MHTML archive."""
    if message.get_content_type() != "multipart/related" or "to" in message:
        return None
    page = next((part for part in message.walk() if part.get_content_type() == "text/html"), None)
    return page if page and "content-location" in page else None


def _read_saved_page(archive: Message, page: Message) -> ParsedDocument:
    stylesheets = [get_body_text(part) for part in archive.walk() if part.get_content_type() == "text/css"]
    parts: list[DocumentPart] = []
    documents = []
    for part in archive.walk():
        if part.get_content_type() == "text/html":
            url = part.get("content-location", "")
            # A file cannot be read again with `full`, so nothing is removed.
            documents.append(read_page(get_body_text(part), url, True, stylesheets))
            parts += [f"Saved from: {url}\n" if part is page else f"\n## Embedded page {url}\n", *documents[-1].parts]
    return replace(documents[0], parts=parts)


def _list_files(email: ParsedEmail) -> list[EmailAttachment]:
    return sorted(email.attachments, key=lambda attachment: attachment.is_inline)


def _iter_mailbox(
    messages: list[bytes], numbers: list[int], options: ReadOptions, read_document: DocumentReader
) -> Iterator[DocumentPart]:
    for number in numbers:
        yield Location(number)
        yield f"# Message {number} of {len(messages)}"
        email = parse_email(re.sub(rb"(?m)^>(>*From )", rb"\1", messages[number - 1]))
        parts = _iter_message(email, list(range(1, len(email.attachments) + 2)), options, read_document)
        yield from (part for part in parts if not isinstance(part, Location))
        yield ""


def _iter_message(
    email: ParsedEmail, numbers: list[int], options: ReadOptions, read_document: DocumentReader
) -> Iterator[DocumentPart]:
    files = _list_files(email)
    for number in numbers:
        yield Location(number)
        if number == 1:
            yield email.format_headers()
            if files:
                yield f"Attachments: {', '.join(file.name or file.media_type for file in files)}"
            yield f"\n{email.text or '[The message has no text.]'}"
        elif (file := files[number - 2]).is_inline and not options.pages:  # mostly logos and signatures
            yield format_omission("inline image", file.name, f'pages="{number}" reads it')
        else:
            description = f"{file.name or 'no name'} ({file.media_type}, {len(file.data):,} bytes)"
            yield f"\n## Attachment, part {number} of {len(files) + 1}: {description}\n"
            yield from _read_attachment(file, options, read_document)


def _read_text_attachment(attachment: EmailAttachment) -> list[DocumentPart]:
    """Return the text of the first `MAX_CHARS` bytes of `attachment`."""
    text = decode_bytes(attachment.data[:MAX_CHARS], attachment.charset).rstrip()
    omissions = []
    if len(attachment.data) > MAX_CHARS:
        text = text.rstrip("\ufffd")  # an incomplete last character
        omissions.append(f"the attachment's content after the first {MAX_CHARS:,} bytes")
    if "\ufffd" in text:
        omissions.append("the bytes marked \ufffd, whose encoding is unknown")
    return [*(format_omission(omission, hint=EXTRACTION_HINT) for omission in omissions), text]


def _read_attachment(
    attachment: EmailAttachment, options: ReadOptions, read_document: DocumentReader
) -> list[DocumentPart]:
    """Return the content of `attachment`. A failure becomes a marker, so that the rest of the message is still read."""
    kind = detect_content_kind(attachment.data, attachment.media_type)
    if kind == "binary" or _attachment_depth.get() >= MAX_ATTACHMENT_DEPTH:
        return [format_omission("the attachment's content", hint=EXTRACTION_HINT)]
    if kind == "text":
        return _read_text_attachment(attachment)
    parts: list[DocumentPart] = []
    char_count = 0
    deadline = time.monotonic() + ATTACHMENT_TIMEOUT_SECONDS
    options = replace(options, pages="", url="", charset=attachment.charset, full=True)
    with _attachment_depth.set(_attachment_depth.get() + 1):
        try:
            for part in read_document(attachment.data, kind, options).parts:
                if not isinstance(part, Location):
                    parts.append(part)
                    char_count += len(part) if isinstance(part, str) else MAX_ATTACHMENT_CHARS // MAX_IMAGES
                elif char_count >= MAX_ATTACHMENT_CHARS or time.monotonic() > deadline:
                    parts.append(format_omission("the rest of the attachment", hint=EXTRACTION_HINT))
                    break
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 - the readers' libraries raise many types for a damaged file
            cause = truncate_line(str(error) or type(error).__name__, 200)
            parts.append(format_omission(f"the attachment's content ({cause})", hint=EXTRACTION_HINT))
    return parts
