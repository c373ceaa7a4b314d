"""Snapshots of one workspace's files, and the changes that each turn made to them.

Each workspace has a separate database, used from a thread, because a scan holds its write lock for seconds.
"""

import hashlib
import os
import stat
import time
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, override

from msgspec import msgpack
from msgspec.structs import astuple

from talaria.store.checkpoint_records import (
    ChangeAuthor,
    ChangeSet,
    DirectoryListing,
    FileChange,
    FileEntry,
    is_same_entry,
)
from talaria.store.database import Database
from talaria.store.migrations import FORMAT

CHUNK_BYTES = 2**18
_KEY_BYTES = 16
_MIN_WINDOW_BITS = 10
_SCHEMA = """
CREATE TABLE IF NOT EXISTS chunks (key BLOB PRIMARY KEY, data BLOB NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS listings (folder BLOB PRIMARY KEY, entries BLOB NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS authors (id TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS gaps (text TEXT NOT NULL) STRICT;
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, conversation TEXT NOT NULL, root TEXT NOT NULL, turn INTEGER NOT NULL,
    path BLOB NOT NULL, before BLOB NOT NULL, after BLOB NOT NULL, unsure INTEGER NOT NULL,
    passed INTEGER NOT NULL DEFAULT 0  -- an undo has left it alone
) STRICT;
CREATE INDEX IF NOT EXISTS changes_by_turn ON changes (root, turn, path);
"""
_PLAN_SCHEMA = """
ALTER TABLE changes ADD COLUMN batch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE changes ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0;  -- `before` is content that an undo or redo replaced
ALTER TABLE changes ADD COLUMN started_ns INTEGER NOT NULL DEFAULT 0;
UPDATE changes SET pinned = 1 WHERE turn < 0;
CREATE TABLE pinned_size (bytes INTEGER NOT NULL) STRICT;
CREATE TABLE plans (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, root TEXT NOT NULL, turn INTEGER NOT NULL, batch INTEGER NOT NULL,
    latest_turn INTEGER NOT NULL, keys BLOB NOT NULL, body BLOB NOT NULL, UNIQUE (root, turn, batch)
) STRICT;
"""
_IN_SET = "root = ?1 AND turn = ?2 AND batch = ?3"
_LATEST_TURN = "SELECT ifnull(max(turn), 0) FROM changes WHERE root = ?1 AND turn > 0 AND NOT passed"
_CHUNK_OVERHEAD = 200  # bytes
_listing_decoder = msgpack.Decoder(DirectoryListing)
_entry_decoder = msgpack.Decoder[FileEntry | None](FileEntry | None)


def _compute_key(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_KEY_BYTES]


def _compress_chunk(data: bytes) -> bytes:
    """Compress `data` with a window that just covers it. For a small file, allocating a full one takes the longest."""
    return zlib.compress(data, 1, min(max(len(data).bit_length() + 1, _MIN_WINDOW_BITS), zlib.MAX_WBITS))


def compute_keys(file: BinaryIO, size: int) -> bytes:
    """Return the chunk keys of the first `size` bytes of `file`, without storing them."""
    return b"".join(_compute_key(file.read(CHUNK_BYTES)) for _ in range(0, size, CHUNK_BYTES))


class CheckpointStore(Database):
    is_essential = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not self._has_plan_schema():
            with self.transaction():
                if not self._has_plan_schema():
                    self.execute(_PLAN_SCHEMA)

    def _has_plan_schema(self) -> bool:
        return bool(self.fetch_value("SELECT 1 FROM sqlite_schema WHERE name = 'plans'"))

    @override
    def _upgrade_schema(self) -> None:
        self.execute("PRAGMA synchronous=OFF; PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
        with self.transaction():
            self.execute(f"{_SCHEMA} PRAGMA user_version={FORMAT}")

    def get_size(self) -> int:
        """Return the bytes that count against the disk budget. Pinned content does not."""
        page_count, free_page_count, page_size = (
            self.fetch_value(f"PRAGMA {name}") for name in ("page_count", "freelist_count", "page_size")
        )
        pinned_bytes = self.fetch_value("SELECT bytes FROM pinned_size") or 0
        return int((page_count - free_page_count) * page_size - pinned_bytes)

    def store_content(self, file: BinaryIO, size: int) -> tuple[bytes, int]:
        """Store the first `size` bytes of `file`. Return their chunk keys and the approximate bytes added on disk."""
        keys = bytearray()
        added_bytes = 0
        for _ in range(0, size, CHUNK_BYTES):
            data = file.read(CHUNK_BYTES)
            key = _compute_key(data)
            keys += key
            if not self._has_chunk(key):
                compressed = _compress_chunk(data)
                self.execute("INSERT INTO chunks VALUES (?, ?)", (key, compressed))
                added_bytes += len(compressed) + _CHUNK_OVERHEAD
        return bytes(keys), added_bytes

    def has_copy(self, entry: FileEntry) -> bool:
        return entry.content is not None and (not stat.S_ISREG(entry.mode) or self.has_chunks(entry.content))

    def has_chunks(self, keys: bytes) -> bool:
        return all(map(self._has_chunk, _split_keys(keys)))

    def _has_chunk(self, key: bytes) -> bool:
        return bool(self.fetch_all("SELECT 1 FROM chunks WHERE key = ?", (key,)))

    def read_content(self, keys: bytes) -> Iterator[bytes]:
        """Yield the decompressed chunks for `keys`."""
        for key in _split_keys(keys):
            yield zlib.decompress(self.fetch_value("SELECT data FROM chunks WHERE key = ?", (key,)))

    def get_listing(self, directory: str) -> DirectoryListing | None:
        """Return the entries of `directory`, or None if it was never listed.

        A directory's name ends with a slash, and the workspace root is the empty string.
        """
        data = self.fetch_value("SELECT entries FROM listings WHERE folder = ?", (os.fsencode(directory),))
        return None if data is None else _listing_decoder.decode(data)

    def set_listing(self, directory: str, entries: DirectoryListing) -> None:
        self.execute("REPLACE INTO listings VALUES (?, ?)", (os.fsencode(directory), msgpack.encode(entries)))

    def iter_listings(self, directory: str) -> Iterator[tuple[str, DirectoryListing]]:
        """Yield the name and listing of `directory` and of each directory below it."""
        sql = "SELECT * FROM listings WHERE folder >= ? AND folder < ?"
        for name, entries in self.iter_rows(sql, _get_subtree_range(directory)):
            yield os.fsdecode(name), _listing_decoder.decode(entries)

    def delete_listings(self, directory: str) -> None:
        """Delete the listings of `directory` and of each directory below it."""
        self.execute("DELETE FROM listings WHERE folder >= ? AND folder < ?", _get_subtree_range(directory))

    def get_authors(self) -> list[ChangeAuthor]:
        return [msgpack.decode(body, type=ChangeAuthor) for (body,) in self.fetch_all("SELECT body FROM authors")]

    def set_authors(self, authors: Iterable[ChangeAuthor]) -> None:
        self.execute("DELETE FROM authors")
        for author in authors:
            self.execute("REPLACE INTO authors VALUES (?, ?)", (author.id, msgpack.encode(author)))

    def get_gaps(self) -> list[str]:
        """Return the stored descriptions of what the checkpoints do not cover."""
        return [text for (text,) in self.fetch_all("SELECT text FROM gaps")]

    def set_gaps(self, gaps: Iterable[str]) -> None:
        self.execute("DELETE FROM gaps")
        for text in gaps:
            self.execute("INSERT INTO gaps VALUES (?)", (text,))

    def record_change(self, author: ChangeAuthor, change: FileChange) -> None:
        self._insert_change(ChangeSet(author.root, author.turn), change, author.conversation, author.started_ns)

    def _insert_change(
        self,
        change_set: ChangeSet,
        change: FileChange,
        conversation: str,
        started_ns: int = 0,
        *,
        passed: bool = False,
        pinned: bool = False,
    ) -> None:
        entries = os.fsencode(change.path), msgpack.encode(change.before), msgpack.encode(change.after)
        self.execute(
            "INSERT INTO changes (root, turn, batch, path, before, after, unsure, passed, pinned, conversation,"
            " started_ns, at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*astuple(change_set), *entries, change.unsure, passed, pinned, conversation, started_ns, time.time()),
        )

    def record_inverse(self, change_set: ChangeSet, changes: list[FileChange], pinned_paths: Collection[str]) -> None:
        """Record an undo or redo. It joins the previous batch if that has the same turn and no path in common."""
        sql = "SELECT ifnull(max(batch), 0) FROM changes WHERE root = ? AND turn = ?"
        batch = self.fetch_value(sql, (change_set.root, change_set.turn))
        latest = ChangeSet(change_set.root, change_set.turn, batch)
        paths = {
            os.fsdecode(path)
            for (path,) in self.fetch_all(f"SELECT path FROM changes WHERE {_IN_SET}", astuple(latest))
        }
        is_previous = self.list_change_sets(change_set.root, undone=change_set.is_undo, passed=True)[:1] == [latest]
        if paths and not (is_previous and paths.isdisjoint(change.path for change in changes)):
            batch += 1
        change_set = ChangeSet(change_set.root, change_set.turn, batch)
        for change in changes:
            self._insert_change(change_set, change, change_set.root, pinned=change.path in pinned_paths)

    def get_last_change_id(self) -> int:
        return int(self.fetch_value("SELECT max(id) FROM changes") or 0)

    def delete_changes_since(self, path: str, since: int) -> None:
        """Delete the changes to `path` with an id above `since`, which a scan during an edit misattributed."""
        self.execute("DELETE FROM changes WHERE id > ? AND path = ?", (since, os.fsencode(path)))

    def list_change_sets(self, root: str, *, undone: bool, passed: bool) -> list[ChangeSet]:
        """Return the change sets to undo or, with `undone`, to redo, latest first.

        `passed` includes the changes that an earlier undo skipped.
        """
        sql = (
            "SELECT turn, batch FROM changes WHERE root = ?1 AND (turn < 0) = ?2 AND passed <= ?3"
            " GROUP BY turn, batch ORDER BY max(id) DESC"
        )
        return [ChangeSet(root, turn, batch) for turn, batch in self.fetch_all(sql, (root, undone, passed))]

    def get_change_time(self, change_set: ChangeSet) -> float:
        """Return when the latest change of `change_set` was recorded."""
        return float(self.fetch_value(f"SELECT max(at) FROM changes WHERE {_IN_SET}", astuple(change_set)) or 0)

    def get_start_time(self, change_set: ChangeSet) -> int:
        """Return when the turn began to change files, in ns, or 0 if that is unknown."""
        return int(self.fetch_value(f"SELECT min(started_ns) FROM changes WHERE {_IN_SET}", astuple(change_set)) or 0)

    def is_pinned(self, change_set: ChangeSet) -> bool:
        return bool(self.fetch_value(f"SELECT max(pinned) FROM changes WHERE {_IN_SET}", astuple(change_set)))

    def get_net_changes(self, change_set: ChangeSet, *, passed: bool) -> list[FileChange]:
        """Return the net change of each path.

        A change is `unsure` if another author changed the path between two of the turn's changes. Both sides can be
        equal: the children of a replaced directory are needed to move the original back.
        """
        net_changes: dict[bytes, FileChange] = {}
        sql = f"SELECT path, before, after, unsure FROM changes WHERE {_IN_SET} AND passed <= ?4"
        rows = self.iter_rows(f"{sql} ORDER BY path, id", (*astuple(change_set), passed))
        for path, before_data, after_data, unsure in rows:
            before = _entry_decoder.decode(before_data)
            after = _entry_decoder.decode(after_data)
            if earlier := net_changes.get(path):
                unsure = (
                    unsure
                    or earlier.unsure
                    or not (is_same_entry(earlier.after, before) or is_same_entry(earlier.after, after))
                )
                before = earlier.before
            net_changes[path] = FileChange(os.fsdecode(path), before, after, bool(unsure))
        return [change for change in net_changes.values() if change.before or change.after]

    def replace_reverted_changes(self, change_set: ChangeSet, remaining: Iterable[FileChange], *, passed: bool) -> None:
        """Replace the reverted changes with the `remaining` ones, and drop unpinned remainders of later turns."""
        pinned = self.is_pinned(change_set)
        self.execute(f"DELETE FROM changes WHERE {_IN_SET} AND passed <= ?4", (*astuple(change_set), passed))
        for change in remaining:
            self._insert_change(change_set, change, change_set.root, passed=True, pinned=pinned)
        if not change_set.is_undo:
            self.execute(
                "DELETE FROM changes WHERE root = ?1 AND turn > ?2 AND passed"
                " AND turn NOT IN (SELECT turn FROM changes WHERE root = ?1 AND pinned)"
                " AND turn NOT IN (SELECT turn FROM plans WHERE root = ?1)",
                (change_set.root, change_set.turn),
            )

    def add_plan(self, change_set: ChangeSet, body: bytes, entries: Iterable[FileEntry]) -> None:
        """Store a plan, and pin the content of `entries` until it is deleted."""
        keys = b"".join(map(_get_keys, entries))
        sql = f"INSERT INTO plans VALUES (NULL, ?4, ?1, ?2, ?3, ({_LATEST_TURN}), ?5, ?6)"
        self.execute(sql, (*astuple(change_set), time.time(), keys, body))

    def find_plan(self, root: str, *, include_superseded: bool) -> bytes | None:
        """Return the latest unfinished plan. It is superseded while a turn that ran after it is not undone."""
        sql = f"SELECT body FROM plans WHERE root = ?1 AND (?2 OR latest_turn >= ({_LATEST_TURN})) ORDER BY id DESC"
        body: bytes | None = self.fetch_value(f"{sql} LIMIT 1", (root, include_superseded))
        return body

    def has_plan(self, change_set: ChangeSet) -> bool:
        return bool(self.fetch_value(f"SELECT 1 FROM plans WHERE {_IN_SET}", astuple(change_set)))

    def delete_plan(self, change_set: ChangeSet) -> bool:
        return bool(self.execute(f"DELETE FROM plans WHERE {_IN_SET}", astuple(change_set)))

    def list_changed_files(self, conversation: str) -> list[str]:
        sql = "SELECT path, before, after FROM changes WHERE conversation = ? AND turn > 0 ORDER BY path"
        return list(
            dict.fromkeys(
                os.fsdecode(path)
                for path, *sides in self.iter_rows(sql, (conversation,))
                if any(entry and not stat.S_ISDIR(entry.mode) for entry in map(_entry_decoder.decode, sides))
            )
        )

    def list_roots(self, *, undone: bool = False) -> list[str]:
        """Return the conversations that have changes, ordered by latest change or, with `undone`, by latest undo."""
        sql = (
            "SELECT root FROM changes GROUP BY root"
            " ORDER BY (SELECT max(at) FROM plans WHERE root = changes.root) > max(at) IS 1 DESC,"
            " max(id * ((turn < 0) = ?)) DESC"
        )
        return [root for (root,) in self.fetch_all(sql, (undone,))]

    def has_pinned_content(self, since: float) -> bool:
        """Return whether an undo or redo after the time `since` has replaced content, or is unfinished."""
        sql = "SELECT 1 FROM changes WHERE pinned AND at >= ?1 UNION ALL SELECT 1 FROM plans WHERE at >= ?1 LIMIT 1"
        return bool(self.fetch_value(sql, (since,)))

    def prune_turns(self, deleted_roots: Iterable[str], cutoff: float, target_bytes: int) -> None:
        """Delete the turns of `deleted_roots` and those changed before the time `cutoff`.

        Then delete the oldest turns until the store fits in `target_bytes` or one turn is left. A turn with pinned
        content or an unfinished plan is never deleted for its size.
        """
        dropped_count = 0
        for root in deleted_roots:
            self.execute("DELETE FROM plans WHERE root = ?", (root,))
            dropped_count += self.execute("DELETE FROM changes WHERE root = ?", (root,))
        evictable = []
        for root, turn, changed_at, pinned in self.fetch_all(
            "SELECT root, turn, max(at), max(pinned) FROM changes GROUP BY root, turn"
            " HAVING (root, turn) NOT IN (SELECT root, turn FROM plans) ORDER BY 3"
        ):
            if changed_at < cutoff:
                dropped_count += self._delete_turn(root, turn)
            elif not pinned:
                evictable.append((root, turn))
        if dropped_count or self.get_size() > target_bytes:
            self._collect_garbage()
        while len(evictable) > 1 and self.get_size() > target_bytes:
            count = max(len(evictable) // 4, 1)
            for root, turn in evictable[:count]:
                self._delete_turn(root, turn)
            del evictable[:count]
            self._collect_garbage()

    def _delete_turn(self, root: str, turn: int) -> int:
        return self.execute("DELETE FROM changes WHERE root = ? AND turn = ?", (root, turn))

    def release_chunks(self, target_bytes: int) -> None:
        """Delete the unreferenced chunks if the store exceeds `target_bytes` after an undo or redo."""
        self._measure_pinned()
        if self.get_size() > target_bytes:
            self._collect_garbage()

    def _measure_pinned(self) -> None:
        sql = "SELECT length(data) + ? FROM chunks WHERE key = ?"
        total = sum(self.fetch_value(sql, (_CHUNK_OVERHEAD, key)) or 0 for key in set(self._list_pinned_keys()))
        self.execute("DELETE FROM pinned_size; INSERT INTO pinned_size VALUES (?)", (total,))

    def _list_pinned_keys(self) -> Iterator[bytes]:
        for (before,) in self.iter_rows("SELECT before FROM changes WHERE pinned"):
            yield from _split_keys(_get_keys(_entry_decoder.decode(before)))
        for (keys,) in self.iter_rows("SELECT keys FROM plans"):
            yield from _split_keys(keys)

    def _collect_garbage(self) -> None:
        """Delete the chunks that no listing, change or plan references."""
        self.execute("CREATE TEMP TABLE wanted (key BLOB PRIMARY KEY) WITHOUT ROWID")
        self.connection.executemany(
            "INSERT OR IGNORE INTO wanted VALUES (?)", ((key,) for key in self._iter_referenced_keys())
        )
        self.execute("DELETE FROM chunks WHERE key NOT IN wanted; DROP TABLE wanted; PRAGMA incremental_vacuum")
        self._measure_pinned()

    def _iter_referenced_keys(self) -> Iterator[bytes]:
        listed_entries = (entry for _, entries in self.iter_listings("") for entry in entries.values())
        changed_entries = (
            _entry_decoder.decode(side)
            for sides in self.iter_rows("SELECT before, after FROM changes")
            for side in sides
        )
        for entries in (listed_entries, changed_entries):
            for entry in entries:
                yield from _split_keys(_get_keys(entry))
        yield from self._list_pinned_keys()


def _get_keys(entry: FileEntry | None) -> bytes:
    return entry.content if entry and entry.content and stat.S_ISREG(entry.mode) else b""


def _split_keys(keys: bytes) -> Iterator[bytes]:
    return (keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES))


def _get_subtree_range(directory: str) -> tuple[bytes, bytes]:
    return os.fsencode(directory), os.fsencode(directory) + b"\xff" * 256
