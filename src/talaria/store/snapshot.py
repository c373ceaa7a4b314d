"""Copies and verifies a database that may be in use. SQLite reads it where possible, so that no lock is dropped."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from talaria.core.errors import CorruptDatabaseError, StoreError
from talaria.store.errors import BUSY_TIMEOUT_SECONDS, create_newer_format_error, translate_sqlite_errors
from talaria.store.migrations import FORMAT
from talaria.util.source_files import SourceReadError, copy_content, open_source_file

JOURNAL_SUFFIXES = ("-wal", "-journal")  # files beside a database that can hold part of its committed state
_COPY_ATTEMPTS = 3
_STORE_TABLES = ("conversations", "events", "inbox", "named_values", "ledger", "facts", "jobs")  # in every format


@contextmanager
def open_connection(path: Path, timeout_seconds: float = BUSY_TIMEOUT_SECONDS) -> Iterator[apsw.Connection]:
    """Open `path` without creating or migrating it. It is opened by URI, which can hold a non-UTF-8 name."""
    flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
    with translate_sqlite_errors(path), closing(apsw.Connection(path.absolute().as_uri(), flags=flags)) as connection:
        connection.set_busy_timeout(int(timeout_seconds * 1000))
        yield connection


def is_writable(path: Path) -> bool:
    """Return whether SQLite could write to the database at `path` and create its journal."""
    return os.access(path.resolve().parent, os.W_OK) and (os.access(path, os.W_OK) or not path.exists())


def create_snapshot(source: Path, target: Path, timeout_seconds: float = BUSY_TIMEOUT_SECONDS) -> None:
    """Write a consistent page-level copy of `source` and its WAL commits to `target`, without blocking writers."""
    os.close(os.open(target, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        is_shared = _can_open_shared(source, timeout_seconds)
        if not is_shared and not is_writable(source):
            _snapshot_read_only(source, target)
            return
        with open_connection(source, timeout_seconds) as original:
            original.pragma("locking_mode", "normal" if is_shared else "exclusive")
            with open_connection(target) as copy, copy.backup("main", original, "main") as backup:
                backup.step()
    except BaseException:
        remove_database_files(target)
        raise


def _can_open_shared(path: Path, timeout_seconds: float) -> bool:
    """Return whether `path` opens in shared mode.

    That needs a `-shm` file, which cannot be created on a full or read-only disk. Exclusive mode needs none.
    """
    with open_connection(path, timeout_seconds) as connection:
        try:
            connection.pragma("schema_version")
        except apsw.IOError, apsw.FullError, apsw.CantOpenError, apsw.ReadOnlyError:
            return False
    return True


def _snapshot_read_only(source: Path, target: Path) -> None:
    """Copy the files of `source`, which SQLite cannot open in place, and apply the journal to the copy.

    Opening it with `immutable=1` would ignore the WAL.
    """
    if not copy_database_files(source, target):
        raise StoreError(t"{source} is read-only and changed during each of {_COPY_ATTEMPTS} attempts to copy it.")
    checkpoint_database(target)


def checkpoint_database(path: Path) -> None:
    """Apply the journals of a private copy, so that it becomes a single file."""
    with open_connection(path) as connection:
        connection.pragma("schema_version")
        connection.pragma("wal_checkpoint", "TRUNCATE")


def copy_database_files(source: Path, target: Path) -> bool:
    """Copy a database and its journals byte for byte. Return False if they changed during every attempt.

    Use it only on a database that SQLite cannot open: closing the file drops this process's locks on it.
    """
    source = source.resolve()
    for _ in range(_COPY_ATTEMPTS):
        remove_database_files(target)
        versions = _get_file_versions(source)
        for suffix in ("", *JOURNAL_SUFFIXES):
            try:
                with open_source_file(Path(f"{source}{suffix}")) as file, Path(f"{target}{suffix}").open("xb") as copy:
                    os.fchmod(copy.fileno(), 0o600)
                    copy_content(file, copy)
            except SourceReadError as error:
                if not (suffix and error.is_missing):
                    raise
        if versions == _get_file_versions(source):
            return True
    return False


def _get_file_versions(database: Path) -> dict[str, tuple[int, int, int]]:
    versions = {}
    for suffix in ("", *JOURNAL_SUFFIXES):
        with suppress(OSError):
            status = Path(f"{database}{suffix}").stat()
            versions[suffix] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return versions


def remove_database_files(path: Path) -> None:
    for suffix in ("", "-shm", *JOURNAL_SUFFIXES):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def save_backup_copy(source: Path, label: str) -> Path:
    """Snapshot `source` atomically into the backups/ directory beside it, and return the new path."""
    from talaria.config.archives import publish_file
    from talaria.config.staging import create_staging_directory

    backup_directory = source.with_name("backups")
    backup_directory.mkdir(mode=0o700, exist_ok=True)
    target = backup_directory / f"{source.stem}-{label}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.db"
    with create_staging_directory(backup_directory, ".backup-", source.parent) as staging_directory:
        create_snapshot(source, staging_directory / "draft")
        publish_file(staging_directory / "draft", target)
    return target


def verify_database(path: Path, max_format: int | None = FORMAT, *, allow_empty: bool = True) -> None:
    """Raise unless the integrity check passes and the file is a Talaria store with a format up to `max_format`.

    If `max_format` is None, only the integrity is checked. `allow_empty` accepts a database without tables, which a
    first start leaves if it is killed.
    """
    with open_connection(path) as connection:
        if (result := connection.execute("PRAGMA integrity_check(1)").get) != "ok":
            raise CorruptDatabaseError(t"{path.name} is damaged: {' '.join(result.split())}")
        if max_format is None:
            return
        version = connection.pragma("user_version")
        if not version and not connection.execute("SELECT count(*) FROM sqlite_schema").get:
            if allow_empty:
                return
            raise StoreError(t"{path.name} is empty.")
        if version > max_format and connection.table_exists("main", "conversations"):
            raise create_newer_format_error(Path(path.name), version, max_format)
        if version < 1 or not all(connection.table_exists("main", table) for table in _STORE_TABLES):
            raise StoreError(t"{path.name} was not written by Talaria as a profile's store.")


def copy_verified_store(source: Path, target: Path) -> None:
    """Snapshot `source`, and raise unless it is a complete store of a supported format."""
    try:
        create_snapshot(source, target)
        with open_connection(target) as connection:
            page_size = connection.pragma("page_size")
        if source.stat().st_size % page_size:  # SQLite would read the missing bytes as zeros
            raise StoreError(t"{source.name} is truncated.")
        verify_database(target, allow_empty=False)
    except CorruptDatabaseError as error:
        raise CorruptDatabaseError(t"{source.name} is truncated or damaged ({error.__cause__ or error}).") from None


def is_open(path: Path) -> bool:
    """Return whether any connection to the database at `path` is open, even an idle one."""
    with suppress(StoreError):
        return _is_busy(path, "PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK", 200)
    return False


def is_locked(path: Path) -> bool:
    """Return whether a write to `path` would block, without waiting for the full busy timeout."""
    return path.exists() and _is_busy(path, "BEGIN IMMEDIATE; ROLLBACK", 100)


def _is_busy(path: Path, sql: str, timeout_ms: int) -> bool:
    with open_connection(path) as connection, suppress(apsw.BusyError):
        connection.set_busy_timeout(timeout_ms)
        connection.execute(sql).fetchall()
        return False
    return True
