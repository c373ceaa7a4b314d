"""A key-value store for small JSON values that need no table, such as model capabilities, offsets and pins."""

from typing import Any

import msgspec

from talaria.store.database import Database


class KeyValueStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get[T](self, key: str, type_: type[T]) -> T | None:
        stored = self._db.fetch_value("SELECT value FROM named_values WHERE key = ?", (key,))
        return None if stored is None else msgspec.json.decode(stored, type=type_)

    def get_by_prefix[T](self, prefix: str, type_: type[T]) -> dict[str, T]:
        """Return the values whose key starts with `prefix`, keyed by the remainder of the key."""
        sql = "SELECT key, value FROM named_values WHERE key >= ?1 AND key < ?1 || char(0x10FFFF) ORDER BY key"
        rows = self._db.fetch_all(sql, (prefix,))
        return {key[len(prefix) :]: msgspec.json.decode(value, type=type_) for key, value in rows}

    def set(self, key: str, value: Any) -> None:
        self._db.execute("REPLACE INTO named_values VALUES (?, ?)", (key, msgspec.json.encode(value).decode()))

    def delete(self, key: str) -> bool:
        return bool(self._db.execute("DELETE FROM named_values WHERE key = ?", (key,)))
