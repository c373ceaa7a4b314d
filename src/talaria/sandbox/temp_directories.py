"""The private temporary directories: one for each workspace of each home, under a parent that others cannot list."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from talaria.core.errors import ToolError
from talaria.util.copy_tree import remove_tree

__all__ = ["RETENTION_DAYS", "prepare_directory", "remove_stale_directories", "remove_tree"]
RETENTION_DAYS = 7


def prepare_directory(temp_directory: Path) -> None:
    try:
        parent = temp_directory.parent
        if not (is_present := os.access(temp_directory, os.F_OK)):
            parent.mkdir(mode=0o700, exist_ok=True)
        parent_status = parent.lstat()
        if (
            not stat.S_ISDIR(parent_status.st_mode)
            or parent_status.st_uid != os.geteuid()
            or parent_status.st_mode & 0o066  # `WorkspaceState.share_temp_directory` makes it searchable
        ):
            raise ToolError(f"{parent} is not private to this user. Remove it, or set TMPDIR to another directory.")
        if not (is_present and temp_directory.is_dir()):
            temp_directory.mkdir(mode=0o700, exist_ok=True)
        os.utime(temp_directory)
    except OSError as error:
        raise ToolError(
            f"Cannot make the temporary directory {temp_directory}: {error.strerror}. Set TMPDIR."
        ) from None


def remove_stale_directories(used_directories: Sequence[Path]) -> None:
    """Remove the siblings of `used_directories` that have not been used for `RETENTION_DAYS` days."""
    for root in {temp_directory.parent for temp_directory in used_directories}:
        with suppress(OSError):
            if root.is_symlink() or root.stat().st_uid != os.geteuid():
                continue
            for directory in root.iterdir():
                if (
                    directory not in used_directories
                    and directory.lstat().st_mtime < time.time() - RETENTION_DAYS * 86_400
                ):
                    with suppress(OSError):
                        remove_tree(directory)
