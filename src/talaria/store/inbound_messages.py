"""Messages that channels have received and the gateway has not handled yet."""

import time
from collections.abc import Iterable

from msgspec import Struct

from talaria.store.database import Database

RETENTION_DAYS = 7  # longer than any messenger retries a delivery


class InboundMessage(Struct, frozen=True):
    id: int
    at: float
    attempt_count: int  # the number of attempts to handle it
    body: bytes


class InboundMessageStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def enqueue(self, key: str, address: str, body: bytes) -> bool:
        """Store a received message. Return False if `key` is a duplicate."""
        sql = "INSERT INTO arrivals (key, address, at, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        return bool(self._db.execute(sql, (key, address, time.time(), body)))

    def list_pending_addresses(self) -> list[str]:
        sql = "SELECT DISTINCT address FROM arrivals WHERE body IS NOT NULL"
        return [address for (address,) in self._db.fetch_all(sql)]

    def list_pending(self, address: str, limit: int) -> list[InboundMessage]:
        sql = "SELECT id, at, tries, body FROM arrivals WHERE address = ? AND body IS NOT NULL ORDER BY id LIMIT ?"
        return [InboundMessage(*row) for row in self._db.fetch_all(sql, (address, limit))]

    def record_attempt(self, id: int) -> None:
        self._db.execute("UPDATE arrivals SET tries = tries + 1 WHERE id = ?", (id,))

    def mark_handled(self, ids: Iterable[int]) -> None:
        """Drop the bodies of the messages with these `ids`. Their keys stay, to reject duplicates."""
        with self._db.transaction():
            for id in ids:
                self._db.execute("UPDATE arrivals SET body = NULL WHERE id = ?", (id,))

    def delete_expired(self) -> None:
        self._db.execute("DELETE FROM arrivals WHERE body IS NULL AND at < ?", (time.time() - RETENTION_DAYS * 86_400,))
