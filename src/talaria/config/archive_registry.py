"""Identifies backups and exports, so that the agent needs approval to read them: by recorded path, or by content."""

import fcntl
import json
import os
import stat
from contextlib import suppress
from pathlib import Path

from talaria.util.files import read_text

MAX_ARCHIVES = 1_000
_REGISTRY_FILE = "run/archives.json"
BACKUP_MANIFEST_FILE = "talaria-backup.json"  # the last member of a backup, in every layout
EXPORT_TAR_NAME = "talaria-export.tar"  # the file name in the gzip header of an export
_GZIP_NAME_OFFSET = 10
_SIGNATURE_BYTES = 256  # covers the last entry of a zip's directory, and the records after it


def register_archive(root: Path, archive: Path) -> None:
    """Add `archive`, which need not exist yet, to the registry of the data directory `root`, if that is writable."""
    archive = archive.resolve()
    if archive.is_relative_to(root.resolve()) or (archive.exists() and not archive.is_file()):
        return
    registry_path = root / _REGISTRY_FILE
    with suppress(OSError):
        registry_path.parent.mkdir(mode=0o700, exist_ok=True)
        with registry_path.with_suffix(".lock").open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            # A missing file in another directory may be on a disk that is not mounted now.
            paths = [
                path
                for path in map(Path, list_archives(root))
                if path != archive and (path.parent != archive.parent or path.exists())
            ]
            temp_path = registry_path.with_suffix(".new")  # a fixed name, so that kills do not accumulate files
            temp_path.write_text(json.dumps([str(path) for path in (*paths, archive)][-MAX_ARCHIVES:]), "ascii")
            temp_path.replace(registry_path)


def list_archives(root: Path) -> list[str]:
    """Return the real paths of the registered archives, oldest first."""
    try:
        return list(json.loads(read_text(root / _REGISTRY_FILE, "[]")))
    except OSError, ValueError:
        return []


def has_archive_signature(path: str) -> bool:
    """Return whether the file at `path` is a backup or an export, whatever its name."""
    with suppress(OSError, ValueError):
        if not stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116 (`Path` is slower)
            return False
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            head = file.read(_SIGNATURE_BYTES) or b""
            if head.startswith(b"PK"):
                file.seek(max(status.st_size - _SIGNATURE_BYTES, 0))
                return BACKUP_MANIFEST_FILE.encode() in file.read(_SIGNATURE_BYTES)
            return head.startswith(b"\x1f\x8b") and head.startswith(EXPORT_TAR_NAME.encode(), _GZIP_NAME_OFFSET)
    return False


def get_registry_version(root: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever an archive is registered."""
    try:
        status = os.stat(f"{root}/{_REGISTRY_FILE}")  # noqa: PTH116 (`Path` is slower, and each tool call runs this)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
