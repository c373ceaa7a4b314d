"""The latest encoded state of each long conversation. As a row of `outputs`, it is deleted with the conversation."""

from talaria.store.database import Database

_HANDLE_PREFIX = "state:"  # followed by the sequence number of its last event; no tool result has such a handle
IS_SNAPSHOT = f"handle GLOB '{_HANDLE_PREFIX}*'"


class StateSnapshotStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def find(self, conversation: str) -> str | None:
        sql = f"SELECT text FROM outputs WHERE conversation = ? AND {IS_SNAPSHOT}"
        text: str | None = self._db.fetch_value(sql, (conversation,))
        return text

    def save(self, conversation: str, seq: int, text: str) -> None:
        with self._db.transaction():
            self._db.execute(f"DELETE FROM outputs WHERE conversation = ? AND {IS_SNAPSHOT}", (conversation,))
            self._db.execute("INSERT INTO outputs VALUES (?, ?, ?)", (conversation, f"{_HANDLE_PREFIX}{seq}", text))

    def copy(self, source: str, target: str, last_seq: int) -> None:
        """Copy the snapshot of `source` to its fork `target`, unless it includes an event after `last_seq`."""
        self._db.execute(
            f"INSERT INTO outputs SELECT ?, handle, text FROM outputs WHERE conversation = ? AND {IS_SNAPSHOT}"
            f" AND CAST(substr(handle, {len(_HANDLE_PREFIX) + 1}) AS INTEGER) <= ?",
            (target, source, last_seq),
        )
