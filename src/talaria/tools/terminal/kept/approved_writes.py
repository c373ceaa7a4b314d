"""Tells supervisors which guarded files a tool call may change, so that they do not revert an approved change."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from talaria.core.tools import Effects
from talaria.runtime.scope import Context
from talaria.tools.terminal.kept.records import KeptProcessFiles, list_kept_files

_VALIDITY_SECONDS = 10  # from the start of the call, and again from its end


def announce_writes(ctx: Context, effects: Effects) -> None:
    """Announce the guarded files among the write needs in `effects`, which policy has allowed."""
    paths = [ctx.workspace / need.target for need in effects.needs if need.kind == "write"]
    variants = {variant for path in paths for variant in (os.path.normpath(path), os.path.realpath(path))}
    for files in list_kept_files(ctx.runtime.home):
        if files.is_supervised:
            protected_files = ctx.runtime.policy.get_protected_files(ctx.workspace, True)
            for path in filter(protected_files.get_protection_reason, variants):
                with suppress(OSError):  # the process was removed concurrently
                    _get_marker_path(files, path).touch()


def is_write_announced(files: KeptProcessFiles, path: str) -> bool:
    """Return whether a write to exactly `path` was announced within `_VALIDITY_SECONDS`."""
    with suppress(FileNotFoundError):
        return time.time() - _get_marker_path(files, path).stat().st_mtime < _VALIDITY_SECONDS
    return False


def _get_marker_path(files: KeptProcessFiles, path: str) -> Path:
    return files.directory / f"write-{hashlib.sha256(os.fsencode(path)).hexdigest()}"
