"""The SQLite connection, its transactions and schema migration."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import apsw

from talaria.core.errors import CorruptDatabaseError, DiskError, StoreError
from talaria.core.i18n import Text, TextSource, join_messages, lazy_gettext
from talaria.store.errors import BUSY_TIMEOUT_SECONDS, REPAIR_HINT, create_newer_format_error, translate_sqlite_errors
from talaria.store.migrations import MIGRATIONS, Migration
from talaria.util.disk import PROBE_BYTES

_SCHEMA_DIRECTORY = Path(__file__).with_name("schema")
_STATEMENT_ERRORS = (apsw.Error, UnicodeEncodeError, OverflowError)  # the last two come from binding a value


def get_damage_marker_path(path: Path) -> Path:
    """Return the path of the file that holds the damage report. While it exists, no process writes to the database."""
    return path.with_name(f"{path.name}-damaged")


class Database:
    """A connection to the database at `path`.

    Only SQLite may open that file: closing any other handle to it would drop the process's locks.
    """

    is_essential = True  # False for a store that can be discarded if it is damaged

    def __init__(self, path: Path, migrations: Sequence[Migration] = MIGRATIONS) -> None:
        self.path = path
        self.format = 1 + len(migrations)
        self._migrations = migrations
        self._damage_message: Text = ""
        self._damage_marker = get_damage_marker_path(path)
        self._commit_callbacks: list[Callable[[], None]] = []
        self._is_durable = False  # of the open transaction
        self._is_sync_due = False
        self.disk_error: DiskError | None = None  # the last failed write, until `verify_writable` succeeds
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        with translate_sqlite_errors(path):
            self.connection = apsw.Connection(str(path))
        try:
            with translate_sqlite_errors(path):
                self.connection.set_busy_timeout(BUSY_TIMEOUT_SECONDS * 1000)
                # otherwise `LIMIT ?` is recompiled on each run
                self.connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
                self._enable_wal()
            self.execute("PRAGMA synchronous=NORMAL; PRAGMA secure_delete=ON; PRAGMA journal_size_limit=8388608")
            if self.fetch_value("PRAGMA user_version") != self.format:
                self._upgrade_schema()
            # Enabled after the upgrade, because a migration that rebuilds a table would trigger cascading deletes.
            self.execute("PRAGMA foreign_keys=ON")
            self._check_damage_marker()
        except BaseException:
            self.connection.close()
            raise

    def _enable_wal(self) -> None:
        """Switch to WAL mode, with retries: this pragma ignores the busy handler when two new processes race."""
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while True:
            try:
                self.connection.pragma("journal_mode", "wal")
                return
            except apsw.BusyError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _upgrade_schema(self) -> None:
        with self.transaction(durable=True):
            version = self.fetch_value("PRAGMA user_version")
            if version == 0:
                if self.fetch_value("SELECT count(*) FROM sqlite_schema"):
                    raise StoreError(t"{self.path} was not written by Talaria. Use another home directory.")
                for script in sorted(_SCHEMA_DIRECTORY.glob("*.sql")):
                    self.execute(script.read_text("utf-8"))
            elif version < self.format:
                self._apply_migrations(version, self._migrations[version - 1 :])
            self.execute(f"PRAGMA user_version={self.format}")

    def _apply_migrations(self, version: int, steps: Sequence[Migration]) -> None:
        """Apply `steps` atomically. The write lock is held from before the backup copy, so the copy is complete."""
        from talaria.store.snapshot import save_backup_copy, verify_database

        backup_path = None
        try:
            backup_path = save_backup_copy(self.path, f"format{version}")
            verify_database(backup_path, version)
            orphan_count = len(self.fetch_all("PRAGMA foreign_key_check"))
            for step in steps:
                if isinstance(step, str):
                    self.execute(step)
                else:
                    step(self)
            if len(self.fetch_all("PRAGMA foreign_key_check")) > orphan_count:
                raise StoreError(t"The migration would violate foreign key constraints.")
        except Exception as error:  # any error rolls the transaction back
            if backup_path:
                backup_path.unlink()
            raise StoreError(
                t"{self.path} could not be migrated from format {version} to {self.format}, and is unchanged. {error}"
            ) from error

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with translate_sqlite_errors(self.path):
                yield
        except CorruptDatabaseError as error:
            # A corrupt search index has a separate error code, and is rebuilt from the passages.
            if not self.is_essential or getattr(error.__cause__, "extendedresult", 0) == apsw.SQLITE_CORRUPT_VTAB:
                raise
            raise CorruptDatabaseError(self._damage_message or self._mark_damaged(str(error.__cause__))) from None
        except StoreError as error:
            if self._damage_message:
                raise CorruptDatabaseError(self._damage_message) from None
            if isinstance(error, DiskError):
                self.disk_error = error
            raise

    def _mark_damaged(self, cause: str) -> Text:
        """Disable writes, which could spread the damage, save a copy and the marker, and return the error message."""
        if not self._check_damage_marker():
            from talaria.store.snapshot import save_backup_copy

            backup_note: TextSource = ""
            with suppress(StoreError, OSError):
                backup_path = save_backup_copy(self.path, "damaged")
                backup_note = t"A copy is in {backup_path}."
            summary = t"{self.path} is damaged ({cause}), so nothing more is written to it."
            self._disable_writes(join_messages(" ", [summary, backup_note, REPAIR_HINT]))
            with suppress(OSError):
                self._damage_marker.write_text(str(self._damage_message), "utf-8")
        return self._damage_message

    def _check_damage_marker(self) -> bool:
        """Disable writes if the damage marker exists. Return whether the database is known to be damaged."""
        if not self._damage_message and os.access(self._damage_marker, os.F_OK):
            self._disable_writes(
                self._damage_marker.read_text("utf-8") or lazy_gettext(t"{self.path} is damaged. {REPAIR_HINT}")
            )
        return bool(self._damage_message)

    def _disable_writes(self, damage_message: Text) -> None:
        self._damage_message = damage_message
        with suppress(apsw.Error):
            self.connection.pragma("query_only", 1)

    def transaction(self, *, durable: bool = False) -> AbstractContextManager[None]:
        """Run a short write transaction, or join the open one. Never await inside it.

        Every commit survives a killed process. A `durable` commit, with all earlier ones, also survives a power
        failure. If it joins a transaction that is not durable, that holds only after `wait_for_sync`.
        """
        if not self.connection.in_transaction:
            return self._run_transaction(durable=durable)
        self._is_sync_due |= durable and not self._is_durable
        return nullcontext()

    @contextmanager
    def _run_transaction(self, *, durable: bool) -> Iterator[None]:
        self._is_durable = durable
        if self._check_damage_marker():
            raise CorruptDatabaseError(self._damage_message)
        try:
            self.execute("PRAGMA synchronous=FULL; BEGIN IMMEDIATE" if durable else "BEGIN IMMEDIATE")
            version = self.fetch_value("PRAGMA user_version")
            if version > self.format:  # a newer release may migrate the file at any time
                raise create_newer_format_error(self.path, version, self.format)
            yield
            self.execute("COMMIT")
        except BaseException:
            self._commit_callbacks.clear()
            if self.connection.in_transaction:
                self.execute("ROLLBACK")
            raise
        finally:
            if durable:  # otherwise later statements outside a transaction would also wait for fsync
                self.execute("PRAGMA synchronous=NORMAL")
        callbacks = self._commit_callbacks
        self._commit_callbacks = []
        for callback in callbacks:
            callback()

    async def wait_for_sync(self) -> None:
        """Sync the durable writes that joined another transaction. Callers in one event loop iteration share a sync."""
        if self._is_sync_due:
            await asyncio.sleep(0)
        if self._is_sync_due:
            with self.transaction(durable=True):
                self.execute(f"PRAGMA user_version={self.format}")  # a commit without a write would not sync
            self._is_sync_due = False

    def verify_writable(self) -> None:
        """Commit a test write and clear `disk_error`, or raise `StoreError`."""
        with self.transaction(durable=True):
            self.execute("REPLACE INTO named_values VALUES ('write_probe', hex(randomblob(?)))", (PROBE_BYTES // 2,))
            self.execute("DELETE FROM named_values WHERE key = 'write_probe'")
        self.disk_error = None

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call `callback` after the open transaction has committed, or immediately if there is none."""
        if self.connection.in_transaction:
            self._commit_callbacks.append(callback)
        else:
            callback()

    def iter_rows(self, sql: str, bindings: Sequence[Any] = ()) -> Iterator[Any]:
        """Yield the rows of `sql`. Exhaust the iterator before the next await."""
        try:
            yield from self.connection.execute(sql, bindings)
        except _STATEMENT_ERRORS:
            with self._translate_errors():
                raise

    def fetch_all(self, sql: str, bindings: Sequence[Any] = ()) -> list[Any]:
        try:
            return self.connection.execute(sql, bindings).fetchall()
        except _STATEMENT_ERRORS:  # this is a hot path, so the context manager is entered only on failure
            with self._translate_errors():
                raise

    def fetch_value(self, sql: str, bindings: Sequence[Any] = ()) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        rows = self.fetch_all(sql, bindings)
        return rows[0][0] if rows else None

    def execute(self, sql: str, bindings: Sequence[Any] = ()) -> int:
        """Execute `sql`, and return the number of changed rows."""
        self.fetch_all(sql, bindings)
        return self.connection.changes()

    def close(self) -> None:
        self.connection.close()
