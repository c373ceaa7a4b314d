"""Stores a monitor's baseline, so that the next start can finish the check if Talaria is killed."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from talaria.policy.guard.snapshots import FileSnapshot
from talaria.util.locks import try_lock

logger = logging.getLogger(__name__)


class JournalRecord(Struct, frozen=True):
    """Paths are bytes, because they need not be valid UTF-8."""

    roots: list[bytes]
    baseline: dict[bytes, FileSnapshot]
    referenced_paths: list[bytes]
    approved_paths: list[bytes]
    distrusts_instructions: bool


class GuardJournal:
    """A lock file and a record. The lock file is non-empty while a process may write, and its mtime is a heartbeat."""

    def __init__(self, directory: Path) -> None:
        self._lock_path = directory / f"{os.urandom(8).hex()}.lock"
        self._lock_file: BinaryIO | None = None
        self._saved_record: JournalRecord | None = None
        self._is_active = False

    def save_record(self, record: JournalRecord) -> None:
        """Store `record`. A failure is only logged, so that a command can still free a full disk."""
        if record == self._saved_record:
            return
        draft_path = self._lock_path.with_suffix(".draft")
        try:
            if self._lock_file is None:
                self._lock_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock_file = draft_path.open("wb", buffering=0)
                try_lock(self._lock_file)
                draft_path.rename(self._lock_path)  # only now, so that a free lock means a dead process
            with draft_path.open("wb") as file:
                file.write(msgspec.msgpack.encode(record))
                file.flush()
                os.fsync(file.fileno())
            draft_path.replace(self._lock_path.with_suffix(".record"))
            self._saved_record = record
        except OSError as error:
            logger.warning("the baseline of guarded files was not saved: %s", error)

    def write_heartbeat(self, *, is_active: bool) -> None:
        if self._lock_file:
            with suppress(OSError):
                if is_active != self._is_active:
                    os.ftruncate(self._lock_file.fileno(), int(is_active))
                    self._is_active = is_active
                os.utime(self._lock_file.fileno())

    def close(self) -> None:
        if self._lock_file:
            _remove_journal(self._lock_path)
            self._lock_file.close()
            self._lock_file = None
            self._is_active = False


def iterate_abandoned_records(directory: Path) -> Iterator[tuple[JournalRecord, float]]:
    """Yield the record and last heartbeat of each monitor that was killed while active, then delete its journal."""
    for lock_path in directory.glob("*.lock"):
        with suppress(FileNotFoundError), lock_path.open("rb") as lock_file:
            if not try_lock(lock_file):
                continue
            status = os.fstat(lock_file.fileno())
            if status.st_size:
                try:
                    record = msgspec.msgpack.decode(lock_path.with_suffix(".record").read_bytes(), type=JournalRecord)
                except (OSError, msgspec.DecodeError) as error:
                    logger.warning("the baseline of guarded files is unreadable: %s", error)
                else:
                    yield record, status.st_mtime
            _remove_journal(lock_path)


def _remove_journal(lock_path: Path) -> None:
    for suffix in (".record", ".draft", ".lock"):
        with suppress(OSError):
            lock_path.with_suffix(suffix).unlink()
