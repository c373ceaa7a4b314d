"""Buffers a command's output in bounded memory, and converts it to text for the model."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from talaria.core.text import OMISSION_MARKER

RETAINED_BYTES = 2**18  # each of the head and the tail
MAX_SPILL_BYTES = 2**24
_MAX_SPILL_FILES = 5
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_UNFINISHED_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,32})?\Z")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class OutputBuffer:
    """Retains the head and the tail of a command's output.

    Truncated or undecodable output is also saved raw in `spill_directory`, unless the command has `secrets`.
    """

    def __init__(self, spill_directory: Path, secrets: Iterable[str] = ()) -> None:
        self._spill_directory = spill_directory
        self._secrets = [value.encode() for value in secrets]
        self._head = bytearray()
        self._tail = bytearray()
        self._total_bytes = 0
        self._spill_file: BinaryIO | None = None
        self._spill_path = ""
        self.unsearched = bytearray()  # the latest output, read or not, since `process wait` last matched a pattern

    def append_bytes(self, data: bytes) -> None:
        self.unsearched += data
        del self.unsearched[:-RETAINED_BYTES]
        head_capacity = RETAINED_BYTES - len(self._head)
        if self._total_bytes <= 2 * RETAINED_BYTES < self._total_bytes + len(data):
            self._start_spill(bytes(self._head + self._tail))
        if self._spill_file and self._total_bytes < MAX_SPILL_BYTES:
            with suppress(OSError):
                self._spill_file.write(data[: MAX_SPILL_BYTES - self._total_bytes])
        self._total_bytes += len(data)
        self._head += data[:head_capacity]
        self._tail += data[head_capacity:]
        del self._tail[:-RETAINED_BYTES]

    def drain_text(self, *, final: bool = True) -> str:
        """Return the output since the last call. Unless `final`, keep an incomplete suffix for the next call."""
        data = bytes(self._head + self._tail)
        dropped_count = self._total_bytes - len(self._head) - len(self._tail)
        incomplete_count = 0 if final else self._count_incomplete_bytes(data)
        incomplete_suffix = data[len(data) - incomplete_count :]
        data = data[: len(data) - incomplete_count]
        if dropped_count:  # cut at line ends: a split character would be invalid, and a split secret unmasked
            head = data[:RETAINED_BYTES]
            tail = data[RETAINED_BYTES:]
            head = head[: head.rfind(b"\n", -4096) + 1] or head.decode(errors="ignore").encode()
            tail = tail[tail.find(b"\n", 0, 4096) + 1 :].lstrip(bytes(range(0x80, 0xC0)))
            omitted_count = self._total_bytes - incomplete_count - len(head) - len(tail)
            data = head + f"\n{OMISSION_MARKER.format(byte_count=omitted_count)}\n".encode() + tail
        text, decode_warning = decode_output(data)
        if decode_warning and not self._spill_file:
            self._start_spill(data)
        notes = [decode_warning, f"{self._total_bytes:,} bytes in all" if dropped_count or decode_warning else ""]
        if self._spill_file:
            limit_note = f" (the first {MAX_SPILL_BYTES:,})" if self._total_bytes > MAX_SPILL_BYTES else ""
            notes.append(f"raw bytes{limit_note} in {self._spill_path}")
        self.close()
        self._head = bytearray(incomplete_suffix)
        self._tail = bytearray()
        self._total_bytes = len(incomplete_suffix)
        return "\n".join(filter(None, [text, f"[{'; '.join(filter(None, notes))}]" if any(notes) else ""]))

    def peek_text(self) -> str:
        """Return the retained output that `drain_text` has not returned yet, without consuming it."""
        return decode_output(bytes(self._head + self._tail))[0]

    def close(self) -> None:
        if self._spill_file:
            self._spill_file.close()
            self._spill_file = None

    def _count_incomplete_bytes(self, data: bytes) -> int:
        """Count the trailing bytes of `data` that may begin a character, an escape sequence or a secret."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        decoder.decode(data[-3:])
        escape = _UNFINISHED_ESCAPE.search(data[-40:])
        secret_prefix_sizes = (
            size for secret in self._secrets for size in range(1, len(secret)) if data.endswith(secret[:size])
        )
        split_offset = len(data) - max(
            len(decoder.getstate()[0]), len(escape[0]) if escape else 0, *secret_prefix_sizes
        )
        spanning_secret_offsets = (
            data.find(secret, max(split_offset - len(secret) + 1, 0)) for secret in self._secrets
        )
        return len(data) - min([split_offset, *(start for start in spanning_secret_offsets if start >= 0)])

    def _start_spill(self, data: bytes) -> None:
        if self._secrets:
            return
        with suppress(OSError):  # on a full disk, only the spill file is lost
            spill_paths = sorted(self._spill_directory.glob("output-*.raw"), key=lambda path: path.lstat().st_mtime)
            for path in spill_paths[: 1 - _MAX_SPILL_FILES]:
                path.unlink()
            descriptor, self._spill_path = tempfile.mkstemp(".raw", "output-", self._spill_directory)
            self._spill_file = os.fdopen(descriptor, "wb", buffering=0)
            self._spill_file.write(data)


def decode_output(data: bytes) -> tuple[str, str]:
    """Return `data` as text without escape sequences, and a warning if it is binary or not UTF-8."""
    text = data.decode(errors="replace")
    has_invalid_utf8 = text.count("\ufffd") > data.count("\ufffd".encode())
    if "\0" in text and (has_invalid_utf8 or text.count("\0") > len(text) // 2 + 1):
        return "", f"binary data, not shown; it begins {data[:12].hex(' ')}"
    lines = _ESCAPE_SEQUENCE.sub("", text).replace("\0", "\n").split("\n")
    # Keep only the text after a line's last CR, which is the final state of a progress bar.
    visible_text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    warning = "not UTF-8: convert it with iconv" if has_invalid_utf8 else ""
    return _CONTROL_CHARACTER.sub("", visible_text).rstrip("\n"), warning
