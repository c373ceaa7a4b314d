"""Detects and preserves a text file's encoding, byte order mark (BOM) and line endings."""

import codecs
import io
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, cast

from talaria.config.secrets import Secrets
from talaria.core.errors import ToolError

HEAD_BYTES = 8192
MASKED_LINE = "\ud800"  # replaces a line inside a multi-line secret; decoding never produces this character
UNDECODED = "\udcff"  # replaces bytes that do not decode; unlike U+FFFD, a valid file cannot contain it
BLOCK_CHARS = 2**18
_MAX_PRIVATE_KEY_CHARS = 2**14
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # must precede UTF-16, whose BOM is a prefix of this one
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")
_DECODE_ERROR_HANDLER = "talaria-mark-undecoded"
codecs.register_error(_DECODE_ERROR_HANDLER, lambda error: (UNDECODED, cast("UnicodeDecodeError", error).end))


def detect_encoding(head: bytes, encoding: str = "") -> tuple[bytes, str]:
    """Return the BOM in `head` and its encoding. Without a BOM, use `encoding` or UTF-8; never guess."""
    try:
        " ".encode(encoding or "utf-8")
    except LookupError, ValueError:
        raise ToolError(f"There is no encoding {encoding!r}. Examples: cp1251, gbk, cp1252.", "arguments") from None
    default = b"", codecs.lookup(encoding or "utf-8").name
    return next(((bom, codec) for bom, codec in _ENCODINGS_BY_BOM.items() if head.startswith(bom)), default)


def is_binary(head: bytes, encoding: str = "") -> bool:
    return b"\0" in head and not detect_encoding(head, encoding)[1].startswith(("utf-16", "utf-32"))


def open_as_text(file: BinaryIO, head: bytes, encoding: str = "") -> io.TextIOWrapper:
    """Wrap `file` for display: the BOM is skipped, line endings become LF, and invalid bytes become `UNDECODED`."""
    bom, codec = detect_encoding(head, encoding)
    file.seek(len(bom))
    return io.TextIOWrapper(file, codec, _DECODE_ERROR_HANDLER)


def read_blocks(text: io.TextIOBase) -> Iterator[str]:
    """Yield blocks of bounded size that do not split a private key, or a line unless it is very long."""
    for block in iter(partial(text.read, BLOCK_CHARS), ""):
        block += text.readline(BLOCK_CHARS)
        if block.rfind("-----BEGIN") > block.rfind("-----END"):
            block += text.read(_MAX_PRIVATE_KEY_CHARS) + text.readline(BLOCK_CHARS)
        yield block


def mask_block(block: str, secrets: Secrets) -> str:
    """Mask the secrets in `block`, preserving line numbers. Call this before truncating, which could split a secret."""
    masked_text = secrets.mask_text(block)
    if masked_text is block or masked_text.count("\n") == block.count("\n"):
        return masked_text
    newline_counts = {
        mask: secrets.restore_secrets(mask, block).count("\n") for mask in set(secrets.find_masks(masked_text))
    }
    lines = masked_text.split("\n")
    return "\n".join(
        line + f"\n{MASKED_LINE}" * sum(newline_counts[mask] for mask in secrets.find_masks(line)) for line in lines
    )


def has_undecoded_bytes(text: str) -> bool:
    return not text.isascii() and bool(_SURROGATE_ESCAPE.search(text))


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(text: str) -> list[str]:
    """Split `text`, keeping the line endings. Unlike `splitlines`, do not split at a form feed or U+2028."""
    return io.StringIO(text, newline="").readlines()


def count_lines(text: str) -> int:
    ending_count = text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
    return ending_count + (text[-1:] not in "\r\n")


def detect_line_ending(text: str) -> str:
    crlf_count = text.count("\r\n")
    counts = {"\n": text.count("\n") - crlf_count, "\r\n": crlf_count, "\r": text.count("\r") - crlf_count}
    return max(counts, key=counts.__getitem__)


def restore_line_endings(new: str, old: str, ending: str) -> str:
    """Give each line of `new` the ending that it has in `old`, or else `ending`.

    If `new` contains a CR, its endings are intentional and stay unchanged.
    """
    if "\r" in new or ("\r" not in old and ending == "\n"):
        return new
    old_lines_by_body: defaultdict[str, deque[str]] = defaultdict(deque)
    for line in split_lines(old):
        if (body := line.rstrip("\r\n")) != line:
            old_lines_by_body[body].append(line)
    *complete_lines, last_line = new.split("\n")
    return (
        "".join(
            old_lines.popleft() if (old_lines := old_lines_by_body.get(body)) else body + ending
            for body in complete_lines
        )
        + last_line
    )
