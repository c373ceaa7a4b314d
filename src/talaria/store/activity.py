"""Queries across all conversations, and the mapping from an API client's history to its conversation."""

from talaria.store.database import Database
from talaria.store.ratings import RATINGS_PREFIX

MAX_CHANGES = 200  # a client that is further behind lists the conversations again
_CHANGE_PREFIX = "changed:"  # followed by a zero-padded cursor; the value is the conversation's id as JSON
_IS_CHANGE = f"key > '{_CHANGE_PREFIX}' AND key < '{_CHANGE_PREFIX}a'"


def _format_change_key(cursor: int) -> str:
    return f"{_CHANGE_PREFIX}{cursor:016}"


class ActivityStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get_cursor(self) -> int:
        """Return the id of the newest event or recorded change of any conversation."""
        return int(self._db.fetch_value("SELECT seq FROM sqlite_sequence WHERE name = 'events'") or 0)

    def record_change(self, conversation: str) -> None:
        """Advance the cursor for a change that adds no event, such as a rename. It consumes an event id."""
        with self._db.transaction():
            cursor = self.get_cursor() + 1
            if not self._db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'events'", (cursor,)):
                self._db.execute("INSERT INTO sqlite_sequence VALUES ('events', ?)", (cursor,))
            self._db.execute(
                f"DELETE FROM named_values WHERE {_IS_CHANGE} AND (value = json_quote(?) OR key <= ("
                f" SELECT key FROM named_values WHERE {_IS_CHANGE} ORDER BY key DESC LIMIT 1 OFFSET ?))",
                (conversation, MAX_CHANGES + 1),
            )
            sql = "REPLACE INTO named_values VALUES (?, json_quote(?))"
            self._db.execute(sql, (_format_change_key(cursor), conversation))

    def record_deletion(self) -> None:
        """Advance the cursor, and drop the changes of deleted conversations, whose ids must not be retained."""
        self._db.execute(
            f"DELETE FROM named_values WHERE {_IS_CHANGE} AND value ->> '$' NOT IN (SELECT id FROM conversations)"
        )
        self.record_change("")

    def list_changed_conversations(self, after: int, limit: int) -> list[str]:
        """Return the ids of the conversations that changed after the cursor `after`, most recently changed first.

        An empty id means that a conversation was deleted.
        """
        sql = (
            # The inner query stops at `limit` conversations, however old the cursor is.
            "SELECT conversation FROM (SELECT conversation,"
            " (SELECT id FROM events WHERE conversation = recent.conversation ORDER BY seq DESC LIMIT 1) AS id FROM"
            " (SELECT DISTINCT +conversation AS conversation FROM events WHERE id > ?1 ORDER BY id DESC LIMIT ?3)"
            " recent UNION ALL"
            f" SELECT value ->> '$', CAST(substr(key, {len(_CHANGE_PREFIX) + 1}) AS INTEGER) FROM named_values"
            f" WHERE {_IS_CHANGE} AND key > ?2) GROUP BY +conversation ORDER BY max(id) DESC LIMIT ?3"
        )
        return [id for (id,) in self._db.fetch_all(sql, (after, _format_change_key(after), limit))]

    def list_ended_turns(self, after: int, limit: int) -> list[tuple[int, str, int]]:
        """Return the cursor, conversation and sequence number of each turn that ended after the cursor `after`."""
        sql = "SELECT id, conversation, seq FROM events WHERE id > ? AND kind = 'turn_ended' ORDER BY id LIMIT ?"
        return self._db.fetch_all(sql, (after, limit))

    def count_by_phase(self) -> dict[str, int]:
        """Return the number of conversations that are running, and that are waiting for a user's answer."""
        sql = "SELECT phase, count(*) FROM conversations WHERE phase != 'idle' GROUP BY phase"
        return {"running": 0, "waiting": 0} | dict(self._db.fetch_all(sql))

    def count_queued(self) -> int:
        """Return the number of accepted submissions that are not in an event log yet."""
        return int(self._db.fetch_value("SELECT count(*) FROM inbox WHERE body IS NOT NULL"))

    def count_pending_work(self) -> int:
        """Return the number of running conversations plus queued submissions."""
        return self.count_by_phase()["running"] + self.count_queued()


class ApiHistoryStore:
    """Maps the digest of a Chat Completions history to the conversations that produced it."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, digest: str, conversation: str, seq: int, untrusted: str) -> None:
        self._db.execute("REPLACE INTO api_histories VALUES (?, ?, ?, ?)", (digest, conversation, seq, untrusted))

    def get_untrusted_source(self, digest: str) -> str:
        """Return an untrusted source that any conversation with this `digest` had read, or an empty string."""
        return str(self._db.fetch_value("SELECT max(untrusted) FROM api_histories WHERE digest = ?", (digest,)) or "")

    def find_conversations(self, digest: str) -> list[tuple[str, int]]:
        """Return the id and sequence number of up to two conversations with this `digest`, to detect ambiguity."""
        return self._db.fetch_all("SELECT conversation, seq FROM api_histories WHERE digest = ? LIMIT 2", (digest,))


def list_idle_conversations(db: Database, cutoff: float, limit: int = -1) -> list[str]:
    """Return the ids of the top-level conversations that have been idle since `cutoff`, oldest first.

    A conversation is excluded while it or any descendant was updated later, is not idle, has a queued message, or
    has a rated turn.
    """
    rows = db.fetch_all(
        "SELECT id FROM conversations top WHERE parent IS NULL AND updated_at < ?1 AND NOT EXISTS ("
        " WITH RECURSIVE family(id) AS (SELECT top.id UNION SELECT c.id FROM conversations c"
        "  JOIN family ON c.parent = family.id)"
        " SELECT 1 FROM family JOIN conversations c USING (id) WHERE c.phase != 'idle' OR c.updated_at >= ?1"
        "  OR EXISTS (SELECT 1 FROM inbox WHERE conversation = c.id AND body IS NOT NULL)"
        "  OR EXISTS (SELECT 1 FROM named_values WHERE key = ?3 || c.id)"
        ") ORDER BY updated_at LIMIT ?2",
        (cutoff, limit, RATINGS_PREFIX),
    )
    return [id for (id,) in rows]
