"""Unnamed files that hold messages, so that the main process keeps none of them in memory."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from talaria.config.home import Home

CHUNK_BYTES = 2**16


def create_spool_file(home: Home) -> tuple[BinaryIO, BinaryIO]:
    """Return a writer and a reader of one new file. It is in `home`, because /tmp is often in memory.

    The reader is read-only and unbuffered, so a parser process can inherit it.
    """
    home.cache.mkdir(parents=True, exist_ok=True)
    descriptor, path = tempfile.mkstemp(prefix="mail-", dir=home.cache)
    try:
        return os.fdopen(descriptor, "wb"), Path(path).open("rb", buffering=0)
    finally:
        Path(path).unlink()


def get_file_size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def iterate_chunks(file: BinaryIO, chunk_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Yield the content of `file` from its start."""
    file.seek(0)
    while chunk := file.read(chunk_bytes):
        yield chunk
