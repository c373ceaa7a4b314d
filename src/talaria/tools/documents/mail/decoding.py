"""Parses MIME messages, and decodes their headers and text as mail clients do.

The standard library's decoding is too strict for real mail: GB2312 labels on GBK text, characters that are split
between encoded words, and unencoded 8-bit headers are all common.
"""

import binascii
import codecs
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from email.message import Message
from email.parser import BytesFeedParser
from email.policy import Compat32
from typing import cast, override

import webencodings

from talaria.tools.documents.detection import decode_text

_ENCODED_WORD = r"=\?([^?\s*]++)(?:\*[^?\s]*+)?\?([bq])\?([^?]*+)\?="
_ENCODED_WORDS = re.compile(rf"{_ENCODED_WORD}(?:\s*{_ENCODED_WORD})*", re.IGNORECASE)
# ASCII is a subset of UTF-8, and GB2312 and GBK are subsets of GB18030.
_CHARSET_SUPERSETS = {"us-ascii": "utf-8", "ascii": "utf-8", "gb2312": "gb18030", "gbk": "gb18030", "cp936": "gb18030"}
# No such line is a header, a boundary or empty, so one line can replace a run without changing the message's structure.
_BASE64_RUN = re.compile(rb"^[A-Za-z0-9+/]{40,}+(?:\r?\n[A-Za-z0-9+/]++={0,2}(?=\r?\n))++", re.MULTILINE)
_PLACEHOLDER = re.compile(r"^[0-9a-f]{32}(?![^\r\n])", re.MULTILINE)
_MIN_RUN_BYTES = 2**16
_FEED_BYTES = 2**16


class _RawHeaderPolicy(Compat32):
    base64_runs: Mapping[str, memoryview]  # by the placeholder that the parser got

    def __init__(self, base64_runs: Mapping[str, memoryview]) -> None:
        super().__init__()
        vars(self)["base64_runs"] = base64_runs  # a policy rejects assignments

    @override
    def header_fetch_parse(self, name: str, value: str) -> str:
        """Return `value` unfolded, with each byte as the Latin-1 character of the same number."""
        return re.sub(r"\r?\n", "", value).encode("ascii", "surrogateescape").decode("latin-1")


def parse_mime(data: bytes) -> Message:
    """Parse `data`. Only `get_body_bytes` returns the payload of a part, since it may contain placeholders.

    The standard library's parser holds up to ten copies of a payload, so long runs of base64 lines bypass it.
    """
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    runs: dict[str, memoryview] = {}

    def replace_run(match: re.Match[bytes]) -> bytes:
        if match.end() - match.start() < _MIN_RUN_BYTES:
            return match[0]
        placeholder = os.urandom(16).hex()
        runs[placeholder] = memoryview(data)[match.start() : match.end()]
        return placeholder.encode()

    skeleton = _BASE64_RUN.sub(replace_run, data)
    parser = BytesFeedParser(policy=_RawHeaderPolicy(runs))
    for offset in range(0, len(skeleton), _FEED_BYTES):
        parser.feed(skeleton[offset : offset + _FEED_BYTES])
    return parser.close()


def decode_bytes(data: bytes, charset: str, *, html: bool = False) -> str:
    """Decode `data` by the label `charset`, which may also be one that only mail uses, such as UTF-7."""
    charset = _CHARSET_SUPERSETS.get(charset.lower(), charset)
    encoding = webencodings.lookup(charset)
    if charset and (encoding is None or encoding.name == "replacement"):
        with suppress(LookupError, ValueError):
            return data.decode(charset, "replace")
    return decode_text(data, charset, html=html)


def decode_header(value: str, charset: str) -> str:
    """Return the raw header `value` as one line. `charset` applies to the bytes outside encoded words."""
    text = (
        decode_bytes(value.encode("latin-1", "replace"), charset) if not value.isascii() or "\x1b" in value else value
    )
    return " ".join(_ENCODED_WORDS.sub(_decode_encoded_words, text).split())


def _decode_encoded_words(match: re.Match[str]) -> str:
    runs: list[tuple[str, bytearray]] = []
    for charset, encoding, payload in re.findall(_ENCODED_WORD, match[0], re.IGNORECASE):
        try:
            if encoding in "bB":
                data = binascii.a2b_base64(payload.rstrip("=") + "==")
            else:
                data = binascii.a2b_qp(payload.encode(), header=True)
        except ValueError:
            return match[0]
        if runs and runs[-1][0] == charset.lower():
            runs[-1][1].extend(data)
        else:
            runs.append((charset.lower(), bytearray(data)))
    return "".join(decode_bytes(bytes(data), charset) for charset, data in runs)


def get_file_name(part: Message, charset: str) -> str:
    value = part.get_param("filename", header="content-disposition") or part.get_param("name") or ""
    if isinstance(value, tuple):  # RFC 2231
        return " ".join(decode_bytes(value[2].encode("latin-1", "replace"), value[0] or charset).split())
    return decode_header(value, charset)


def get_body_bytes(part: Message) -> bytes:
    if transfer_encoding := part.get("content-transfer-encoding", ""):  # the library ignores a value with a suffix
        part.replace_header("content-transfer-encoding", transfer_encoding := transfer_encoding.strip(' \t;"'))
    runs = cast("_RawHeaderPolicy", part.policy).base64_runs
    text = vars(part)["_payload"]  # `get_payload` would replace its 8-bit bytes
    if runs and isinstance(text, str):
        if transfer_encoding.lower() == "base64" and (run := runs.get(text.strip())):
            with suppress(binascii.Error):  # the library repairs the padding
                return binascii.a2b_base64(run)
        part = copy(part)
        part.set_payload(_PLACEHOLDER.sub(lambda match: str(runs.get(match[0], match[0].encode()), "ascii"), text))
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def get_body_text(part: Message) -> str:
    is_html = part.get_content_type() == "text/html"
    text = decode_bytes(get_body_bytes(part), part.get_content_charset(""), html=is_html).replace("\r\n", "\n")
    if str(part.get_param("format")).lower() == "flowed":
        return _unwrap_flowed_text(text, deletes_space=str(part.get_param("delsp")).lower() == "yes")
    return text


def _unwrap_flowed_text(text: str, *, deletes_space: bool) -> str:
    """Join the soft line breaks of RFC 3676, which may fall inside a URL or a number."""
    output = []
    open_quote = None  # the quote prefix of a line that continues
    for line in text.split("\n"):
        quote = line[: len(line) - len(line.lstrip(">"))]
        content = line[len(quote) :].removeprefix(" ")
        if quote != open_quote:
            output.append(f"\n{quote} " if quote else "\n")
        open_quote = quote if content.endswith(" ") and content != "-- " else None
        output.append(content[:-1] if deletes_space and open_quote is not None else content)
    return "".join(output)[1:]
