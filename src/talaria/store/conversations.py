"""Conversation metadata. The messages are in the event log."""

import os
import time
from typing import Any, Literal

import msgspec
from msgspec import Struct

from talaria.core.errors import NotFoundError, UsageError
from talaria.core.model import Reasoning
from talaria.store.activity import ActivityStore
from talaria.store.database import Database
from talaria.store.ratings import RATINGS_PREFIX

Phase = Literal["idle", "running", "waiting"]
# The keys in the key-value store that end with the id of a conversation, and are deleted with it.
_VALUE_PREFIXES = (
    "shell:",
    "project.chosen:",
    "project.start:",
    "undo.directories:",
    "undo.failed:",
    "cron.used:",
    "image_billing_unknown:",
    RATINGS_PREFIX,
)
_COLUMNS = "id, source, title, workspace, started_at, updated_at, audience, address, parent, phase, options"


class ConversationOptions(Struct, frozen=True, omit_defaults=True):
    """Per-conversation overrides of the model settings."""

    model: str = ""
    provider: str = ""
    reasoning: Reasoning | None = None
    role: str = ""  # selects an auxiliary model, such as fast or subagent, instead of the main one
    # The model, provider and reasoning that a second /fast restores.
    before_fast: tuple[str, str, Reasoning | None] | None = None


class Conversation(Struct, frozen=True):
    id: str
    source: str
    title: str
    workspace: str
    started_at: float
    updated_at: float
    audience: str = "owner"
    address: str = ""
    parent: str | None = None
    phase: Phase = "idle"
    options: ConversationOptions = ConversationOptions()


def generate_conversation_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(4).hex()}"


def _decode_conversation(row: Any) -> Conversation:
    values: list[Any] = [*row[:-1], msgspec.json.decode(row[-1], type=ConversationOptions)]
    return Conversation(*values)


class ConversationStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, conversation: Conversation) -> bool:
        """Insert `conversation`. Return False if its id already exists."""
        values = (
            *msgspec.structs.astuple(conversation)[:-1],
            msgspec.json.encode(conversation.options).decode(),
        )
        placeholders = ", ".join("?" * len(values))
        sql = f"INSERT INTO conversations ({_COLUMNS}) VALUES ({placeholders}) ON CONFLICT DO NOTHING"
        return bool(self._db.execute(sql, values))

    def find(self, id: str) -> Conversation | None:
        return next(iter(self._select_conversations("id = ?", id)), None)

    def get(self, id: str) -> Conversation:
        if conversation := self.find(id):
            return conversation
        raise NotFoundError(t"There is no conversation {id!r}.")

    def resolve_name(self, name: str, audience: str | None = None) -> Conversation:
        """Return the conversation whose id, title, id prefix or id suffix is `name`, limited to `audience` if given."""
        for condition in (
            "id = ?1",
            "title = ?1",
            "substr(id, 1, length(?1)) = ?1 OR substr(id, -length(?1)) = ?1",
        ):
            matches = self._select_conversations(f"({condition}) AND ifnull(audience = ?2, 1) LIMIT 5", name, audience)
            if len(matches) == 1 and name:
                return matches[0]
            if matches:
                ids = ", ".join(match.id for match in matches)
                raise UsageError(t"{name!r} matches several conversations: {ids}.")
        raise NotFoundError(t"There is no conversation {name!r}.")

    def list_recent(
        self, limit: int = 20, *, offset: int = 0, audience: str | None = None, source: str | None = None
    ) -> list[Conversation]:
        """Return top-level conversations that have events, most recently updated first."""
        return self._select_conversations(
            "parent IS NULL AND ifnull(audience = ?, 1) AND ifnull(source = ?, 1)"
            " AND EXISTS (SELECT 1 FROM events WHERE conversation = conversations.id)"
            " ORDER BY updated_at DESC LIMIT ? OFFSET ?",
            *(audience, source, limit, offset),
        )

    def list_ids(self) -> list[str]:
        """Return the id of every conversation, oldest first."""
        return [id for (id,) in self._db.fetch_all("SELECT id FROM conversations ORDER BY started_at, rowid")]

    def list_children(self, id: str) -> list[Conversation]:
        return self._select_conversations("parent = ? ORDER BY rowid", id)

    def list_unfinished(self) -> list[Conversation]:
        """Return the conversations that are in a turn or have a pending submission in their inbox."""
        return self._select_conversations(
            "id IN (SELECT id FROM conversations WHERE phase != 'idle'"
            " UNION SELECT conversation FROM inbox WHERE body IS NOT NULL) ORDER BY updated_at"
        )

    def update(
        self,
        id: str,
        *,
        title: str | None = None,
        address: str | None = None,
        workspace: str | None = None,
        options: ConversationOptions | None = None,
    ) -> None:
        self._db.execute(
            "UPDATE conversations SET title = ifnull(?, title), address = ifnull(?, address),"
            " workspace = ifnull(?, workspace), options = ifnull(?, options) WHERE id = ?",
            (title, address, workspace, options and msgspec.json.encode(options).decode(), id),
        )
        if title is not None or workspace is not None:
            ActivityStore(self._db).record_change(id)

    def delete(self, id: str) -> None:
        """Delete the conversation with its events, its children and every row that references them.

        This is one transaction, whose time grows with the conversation's length. See `ConversationDeletion`.
        """
        with self._db.transaction():
            keys = [prefix + member_id for member_id in self.get_family_epochs(id) for prefix in _VALUE_PREFIXES]
            sql = "DELETE FROM named_values WHERE key IN (SELECT value FROM json_each(?))"
            self._db.execute(sql, (msgspec.json.encode(keys).decode(),))
            self._db.execute("DELETE FROM conversations WHERE id = ?", (id,))
            ActivityStore(self._db).record_deletion()

    def get_family_epochs(self, id: str) -> dict[str, int]:
        """Return the epoch of the conversation `id` and of each descendant, parents first. A claim increments it."""
        sql = (
            "WITH RECURSIVE family(id, epoch) AS (SELECT id, epoch FROM conversations WHERE id = ? UNION ALL"
            " SELECT c.id, c.epoch FROM conversations c JOIN family ON c.parent = family.id) SELECT * FROM family"
        )
        return dict(self._db.fetch_all(sql, (id,)))

    def _select_conversations(self, where: str, *bindings: Any) -> list[Conversation]:
        rows = self._db.fetch_all(f"SELECT {_COLUMNS} FROM conversations WHERE {where}", bindings)
        return list(map(_decode_conversation, rows))
