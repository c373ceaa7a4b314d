"""Verifies a message's signatures and extracts its content.

As a process, it gets the message's descriptor as its argument, and uses MessagePack on stdin and stdout.
"""

import sys

import msgspec
from msgspec import Struct

from talaria.channels.email.body import MailBody, split_body
from talaria.channels.email.signatures import DkimSignature, verify_signature
from talaria.core.text import replace_surrogates, truncate_middle
from talaria.tools.documents.mail.decoding import parse_mime
from talaria.tools.documents.mail.message import convert_message
from talaria.tools.documents.worker import read_source
from talaria.tools.mail.attachment_worker import get_attachment_name, limit_resources

MAX_TEXT_CHARS = 200_000  # for each of the own text, the signature and the history


class AttachmentSummary(Struct, frozen=True):
    name: str
    media_type: str
    byte_count: int
    is_inline: bool


class VerifiedContent(Struct, frozen=True):
    signed_headers: frozenset[str]
    body: MailBody
    attachments: list[AttachmentSummary]


def verify_and_extract(source: bytes, signatures: list[DkimSignature]) -> VerifiedContent | None:
    """Return the content of the message `source`, or None if none of `signatures` is valid."""
    if not (signature := next((item for item in signatures if verify_signature(source, item)), None)):
        return None
    email = convert_message(parse_mime(source), prefers_plain_text=True)
    body = split_body(replace_surrogates(email.text))
    own_text, footer, history = (
        truncate_middle(text, MAX_TEXT_CHARS) for text in (body.own_text, body.signature, body.history)
    )
    attachments = [
        AttachmentSummary(
            get_attachment_name(item.name, item.media_type), item.media_type, len(item.data), item.is_inline
        )
        for item in email.attachments
    ]
    return VerifiedContent(
        signature.signed_headers, MailBody(own_text, footer, history, body.is_plain_quote), attachments
    )


def main() -> None:
    limit_resources()
    source = read_source(int(sys.argv[1]))
    signatures = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[DkimSignature])
    sys.stdout.buffer.write(msgspec.msgpack.encode(verify_and_extract(source, signatures)))


if __name__ == "__main__":
    main()
