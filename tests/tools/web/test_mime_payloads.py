"""`parse_mime` returns the payloads of the standard library's parser, without its copies of large ones."""

import base64
import email
import random
import tracemalloc
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from talaria.tools.documents.batch import MAX_CHARS
from talaria.tools.documents.dispatch import read_document
from talaria.tools.documents.document import ReadOptions
from talaria.tools.documents.mail import decoding
from talaria.tools.documents.mail.message import parse_email

MULTIPART_HEADER = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n"
OTHER_LINES = (
    *(b"", b"--b", b"--b--", b"=", b"QQ", b"QQ=", b"QQ==", b"Q", b" folded", b"caf\xe9", b"0" * 32, b"a=\r"),
    b"--b\nContent-Transfer-Encoding: base64\n",
    b"--b\nContent-Transfer-Encoding: quoted-printable\n",
    b"--b\nContent-Type: message/rfc822\n",
    b"--b\nContent-Type: message/delivery-status\n",
)
lines = st.sampled_from(OTHER_LINES) | st.binary(min_size=60, max_size=200).map(
    lambda data: base64.encodebytes(data).rstrip()
)


def build_source(data, media_type=b"application/zip"):
    headers = b"Content-Type: %b; name=data\r\nContent-Transfer-Encoding: base64\r\n\r\n" % media_type
    return MULTIPART_HEADER + b"--b\r\n" + headers + base64.encodebytes(data).replace(b"\n", b"\r\n") + b"--b--\r\n"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(lines, max_size=8), st.sampled_from([b"\n", b"\r\n"]), st.sampled_from(OTHER_LINES[-4:]))
def test_payloads_equal_those_of_the_standard_library(body_lines, line_ending, first_part):
    source = MULTIPART_HEADER + b"\n".join([first_part, *body_lines]).replace(b"\n", line_ending)
    expected = [part.get_payload(decode=True) or b"" for part in email.message_from_bytes(source).walk()]
    with patch.multiple(decoding, _MIN_RUN_BYTES=0, _FEED_BYTES=7):
        assert [decoding.get_body_bytes(part) for part in decoding.parse_mime(source).walk()] == expected


def test_a_large_attachment_is_allocated_once():
    data = random.Random(1).randbytes(2**21 + 1)
    source = build_source(data)
    tracemalloc.start()
    try:
        [attachment] = parse_email(source).attachments
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert attachment.data == data and peak_bytes < 1.5 * len(data)


def test_a_long_text_attachment_is_truncated_between_characters():
    source = build_source(b"a" + "я".encode() * (MAX_CHARS // 2), b"text/plain; charset=utf-8")
    *_, omission, text = read_document(source, "eml", ReadOptions()).parts
    assert f"after the first {MAX_CHARS:,} bytes" in omission and text == "a" + "я" * (MAX_CHARS // 2 - 1)
