"""Detects a file system that refuses writes."""

import os
from pathlib import Path

from talaria.core.errors import DISK_FAILURES, DiskError

PROBE_BYTES = 256 * 1024


def to_disk_error(error: BaseException, default_path: Path) -> DiskError | None:
    """Convert an `OSError` that the disk's state caused. `default_path` is named if `error` has no file name."""
    if isinstance(error, OSError) and error.errno in DISK_FAILURES:
        return DiskError(error.filename if isinstance(error.filename, str | Path) else default_path, error.errno)
    return None


def probe_directory(directory: Path, byte_count: int = PROBE_BYTES) -> DiskError | None:
    """Write `byte_count` bytes to a temporary file in `directory`, and return the disk's refusal, if any."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            while file.tell() < byte_count:
                file.write(os.urandom(2**16))  # random, because some file systems compress
    except OSError as error:
        if error.errno in DISK_FAILURES:
            return DiskError(directory, error.errno)
    return None
