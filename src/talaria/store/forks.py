"""Copies the start of a conversation's log into another conversation."""

from collections.abc import Iterator

from talaria.core.errors import NotFoundError
from talaria.store.database import Database
from talaria.store.event_log import EventLog
from talaria.store.state_snapshots import StateSnapshotStore
from talaria.store.turn_changes import HANDLE_PREFIX

_COPIED_VALUE_PREFIXES = ("shell:", "project.chosen:", "project.start:")
_MIN_EVENTS_PER_STEP = 300


def iterate_copy_steps(db: Database, source: str, target: str, last_seq: int) -> Iterator[None]:
    """Copy the events of `source` through `last_seq` to the empty conversation `target`, with what they refer to.

    These are steps for `run_in_batches`; between two of them, the copy ends with a complete turn. Messages that state a
    forgotten fact stay hidden in the copy. Ledger rows, audit rows and checkpoints record what happened once, so they
    are not copied.
    """
    copied_seq = 0
    while copied_seq < last_seq:
        if copied_seq:
            yield
        sql = "SELECT min(seq) FROM events WHERE conversation = ? AND kind = 'turn_ended' AND seq BETWEEN ? AND ?"
        stop_seq = db.fetch_value(sql, (source, copied_seq + _MIN_EVENTS_PER_STEP, last_seq)) or last_seq
        if EventLog(db).get_last_seq(source) < stop_seq:
            id = source
            raise NotFoundError(t"There is no conversation {id!r}.")
        _copy_events(db, source, target, copied_seq + 1, stop_seq)
        copied_seq = stop_seq
    db.execute(
        "INSERT INTO outputs SELECT ?2, handle, text FROM outputs WHERE conversation = ?1"
        " AND handle GLOB ?4 || '*' AND CAST(substr(handle, length(?4) + 1) AS INTEGER) <= ?3",
        (source, target, last_seq, HANDLE_PREFIX),
    )
    StateSnapshotStore(db).copy(source, target, last_seq)
    for prefix in _COPIED_VALUE_PREFIXES:
        sql = "INSERT INTO named_values SELECT ?2, value FROM named_values WHERE key = ?1"
        db.execute(sql, (prefix + source, prefix + target))


def _copy_events(db: Database, source: str, target: str, first_seq: int, last_seq: int) -> None:
    bindings = (source, target, first_seq, last_seq)
    db.execute(
        "INSERT INTO hidden_messages SELECT ?2, max(first, ?3), min(ifnull(last, ?4), ?4), fact FROM hidden_messages"
        " WHERE conversation = ?1 AND first <= ?4 AND ifnull(last, ?4) >= ?3",
        bindings,
    )
    db.execute(
        "INSERT INTO events (conversation, seq, at, kind, body)"
        " SELECT ?2, seq, at, kind, body FROM events WHERE conversation = ?1 AND seq BETWEEN ?3 AND ?4 ORDER BY seq",
        bindings,
    )
    db.execute(
        "INSERT OR IGNORE INTO outputs SELECT ?2, handle, text FROM outputs WHERE conversation = ?1 AND handle IN"
        " (SELECT body ->> 'handle' FROM events WHERE conversation = ?2 AND kind = 'tool_finished'"
        " AND seq BETWEEN ?3 AND ?4)",
        bindings,
    )
