"""Validates and builds an outgoing message."""

import base64
import mimetypes
import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid
from typing import BinaryIO, Protocol

from talaria.config.home import Home
from talaria.config.sections.mail import MailAccount
from talaria.core.errors import ToolError
from talaria.core.text import replace_surrogates, truncate_line
from talaria.tools.mail.spool import create_spool_file, iterate_chunks

MAX_RECIPIENTS = 100
MAX_ATTACHMENT_BYTES = 50 * 2**20
_MAX_REFERENCES = 20
_MAX_LINE_BYTES = 1_000  # with its CRLF (RFC 2045, section 2.7)
_SEVEN_BIT_LINES = re.compile(rb"(?:[^\0\r\n\x80-\xff]{0,%d}+\r\n)++" % (_MAX_LINE_BYTES - 2))
_BASE64_CHUNK_BYTES = 1_024 * 57  # whole lines of 76 characters
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ADDRESS_PATTERN = re.compile(rf"({_ATOM}(?:\.{_ATOM})*)@([\w-]+(?:\.[\w-]+)*)")
# 7-bit output needs no SMTP extension. Raw headers are not refolded, which would encode a long message id.
_POLICY = policy.SMTP.clone(cte_type="7bit")
_OUTPUT_POLICY = _POLICY.clone(refold_source="none")


class ParentMessage(Protocol):
    """The headers of a message that is answered."""

    @property
    def subject(self) -> str: ...
    @property
    def message_id(self) -> str: ...
    @property
    def ancestor_ids(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class OutgoingMail:
    to: list[Address]
    cc: list[Address]
    bcc: list[Address]
    subject: str
    body: str

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(address.addr_spec for address in (*self.to, *self.cc, *self.bcc)))


@dataclass(frozen=True)
class ComposedMessage:
    """A message whose attachments stay in their files until it is serialized."""

    skeleton: EmailMessage  # the payload of each attachment is a line with `placeholder`
    placeholder: str
    attachment_files: Sequence[BinaryIO]
    unencoded_files: Container[BinaryIO]  # those of `attachment_files` that need no base64

    def iterate_chunks(self) -> Iterator[bytes]:
        first_part, *other_parts = self.skeleton.as_bytes(policy=_OUTPUT_POLICY).split(
            f"{self.placeholder}\r\n".encode()
        )
        yield first_part
        for file, part in zip(self.attachment_files, other_parts, strict=True):
            for chunk in iterate_chunks(file, _BASE64_CHUNK_BYTES):
                yield chunk if file in self.unencoded_files else base64.encodebytes(chunk).replace(b"\n", b"\r\n")
            yield part

    def write_spool_file(self, home: Home) -> BinaryIO:
        """Return a file with the message's source, which the caller closes."""
        writer, reader = create_spool_file(home)
        try:
            with writer:
                writer.writelines(self.iterate_chunks())
        except BaseException:
            reader.close()
            raise
        return reader


def parse_recipients(texts: list[str] | None) -> list[Address]:
    """Parse entries such as "Ann <ann@example.org>". An entry may also be a list with commas or semicolons."""
    addresses = []
    for text in filter(str.strip, texts or ()):
        pairs = getaddresses([text.replace(";", ",").strip(", ")]) if text.isprintable() and len(text) < 9_000 else []
        for name, address in pairs or [("", "")]:
            addresses.append(_build_address(name, address, text))
    return addresses


def build_message(
    account: MailAccount,
    mail: OutgoingMail,
    parent: ParentMessage | None,
    attachments: Sequence[tuple[str, BinaryIO]],
    html: str = "",
    forwarded_files: Iterable[BinaryIO] = (),
) -> ComposedMessage:
    """Return the message, with its Bcc header. It answers `parent`, and `html` is an alternative to its body.

    `forwarded_files` are those of `attachments` that are messages. Base64 would enlarge them by a third, past the size
    that the server accepted when it received them, so it is used only for those that are not 7-bit text.
    """
    message = EmailMessage(_POLICY)
    sender = _build_address(account.name, account.address, account.address)
    message["From"] = sender
    for name, addresses in (("To", mail.to), ("Cc", mail.cc), ("Bcc", mail.bcc)):
        if addresses:
            message[name] = addresses
    subject = mail.subject
    if parent and not subject:
        subject = parent.subject if re.match(r"(?i)re:", parent.subject) else f"Re: {parent.subject}"
    message["Subject"] = _sanitize_header_text(subject)
    message["Date"] = formatdate(localtime=True)
    message.set_raw("Message-ID", make_msgid(domain=sender.domain))
    if parent and parent.message_id:
        ancestor_ids = parent.ancestor_ids
        references = (*ancestor_ids[:1], *ancestor_ids[1:][-_MAX_REFERENCES:], parent.message_id)
        message.set_raw("In-Reply-To", parent.message_id)
        message.set_raw("References", "\n ".join(references))
    message.set_content(replace_surrogates(mail.body))
    if html:
        message.add_alternative(replace_surrogates(html), subtype="html")
    placeholder = os.urandom(16).hex()
    unencoded_files = list(filter(_is_seven_bit_text, forwarded_files))
    for file_name, file in attachments:
        media_type, encoding = mimetypes.guess_file_type(file_name)
        if not media_type or encoding or media_type.startswith(("message/", "multipart/")):
            media_type = "application/octet-stream"  # RFC 2046 forbids base64 for the composite types
        main_type, subtype = media_type.split("/")
        message.add_attachment(b"", main_type, subtype, filename=_sanitize_header_text(file_name))
        *_, attachment = message.iter_parts()
        attachment.set_payload(f"{placeholder}\r\n")
        if file in unencoded_files:
            attachment.replace_header("Content-Type", "message/rfc822")
            attachment.replace_header("Content-Transfer-Encoding", "7bit")
    return ComposedMessage(message, placeholder, [file for _, file in attachments], unencoded_files)


def _is_seven_bit_text(file: BinaryIO) -> bool:
    rest = b""
    for chunk in iterate_chunks(file):
        text = rest + chunk
        rest = text[match.end() :] if (match := _SEVEN_BIT_LINES.match(text)) else text
        if len(rest) >= _MAX_LINE_BYTES:
            return False
    return not rest


def _build_address(name: str, address: str, source_text: str) -> Address:
    try:
        if (match := _ADDRESS_PATTERN.fullmatch(address)) and "=?" not in address:
            return Address(_sanitize_header_text(name), match[1], match[2].encode("idna").decode().lower())
    except UnicodeError:
        pass
    raise ToolError(f"{truncate_line(source_text)!r} is not a valid email address.", "arguments")


def _sanitize_header_text(text: str) -> str:
    """Return `text` as one line without encoded words, which the library would decode, possibly to line breaks."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", replace_surrogates(text)).split()).replace("=?", "= ?")
