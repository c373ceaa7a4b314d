"""The change history of skills, changes pending the owner's approval, and usage counts."""

import time
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from talaria.store.database import Database

SkillChangeState = Literal["pending", "applied", "rejected"]
FilesBeforeAfter = tuple[dict[str, bytes], dict[str, bytes]]
MAX_CHANGES_PER_SKILL = 50  # pending changes do not count


class SkillChange(Struct, frozen=True, kw_only=True):
    id: int = 0
    name: str
    state: SkillChangeState = "pending"
    at: float = 0
    action: str  # create, edit, remove, install, update, rollback or fact
    author: str = "owner"  # or agent, or review
    folder: str = ""  # relative to the home's skills/ directory
    reason: str = ""  # for the action `fact`, the fact's text
    evidence: str = ""  # external evidence of success
    conversation: str = ""
    warnings: tuple[str, ...] = ()
    evaluation: str = ""  # the result of the skill's check


class SkillUsage(Struct, frozen=True):
    uses: int = 0
    tokens: int = 0
    last_at: float = 0


class SkillStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add_change(self, change: SkillChange, files: FilesBeforeAfter) -> SkillChange:
        """Store `change` with its `files`, and return it with its id. Old changes that are not pending are pruned."""
        change = replace(change, at=time.time())
        with self._db.transaction():
            id = self._db.fetch_value(
                "INSERT INTO skill_changes (name, state, body, files) VALUES (?, ?, ?, ?) RETURNING id",
                (change.name, change.state, msgspec.json.encode(change).decode(), msgspec.msgpack.encode(files)),
            )
            self._db.execute(
                "DELETE FROM skill_changes WHERE id IN (SELECT id FROM skill_changes"
                " WHERE name = ? AND state != 'pending' ORDER BY id DESC LIMIT -1 OFFSET ?)",
                (change.name, MAX_CHANGES_PER_SKILL),
            )
        return replace(change, id=id)

    def save_change(self, change: SkillChange) -> SkillChange:
        sql = "UPDATE skill_changes SET state = ?, body = ? WHERE id = ?"
        self._db.execute(sql, (change.state, msgspec.json.encode(change).decode(), change.id))
        return change

    def delete_change(self, id: int) -> None:
        self._db.execute("DELETE FROM skill_changes WHERE id = ?", (id,))

    def find_changes(
        self, *, id: int | None = None, name: str | None = None, state: SkillChangeState | None = None
    ) -> list[SkillChange]:
        """Return the changes that match all given arguments, oldest first."""
        rows = self._db.fetch_all(
            "SELECT id, body FROM skill_changes WHERE (?1 IS NULL OR id = ?1) AND (?2 IS NULL OR name = ?2)"
            " AND (?3 IS NULL OR state = ?3) ORDER BY id",
            (id, name, state),
        )
        return [replace(msgspec.json.decode(body, type=SkillChange), id=id) for id, body in rows]

    def get_change_files(self, id: int) -> FilesBeforeAfter:
        files: FilesBeforeAfter = msgspec.msgpack.decode(
            self._db.fetch_value("SELECT files FROM skill_changes WHERE id = ?", (id,)), type=FilesBeforeAfter
        )
        return files

    def record_use(self, name: str, tokens: int) -> None:
        self._db.execute(
            "INSERT INTO skill_uses VALUES (?1, 1, ?2, ?3)"
            " ON CONFLICT DO UPDATE SET uses = uses + 1, tokens = tokens + ?2, last_at = ?3",
            (name, tokens, time.time()),
        )

    def get_usage(self) -> dict[str, SkillUsage]:
        rows = self._db.fetch_all("SELECT name, uses, tokens, last_at FROM skill_uses")
        return {name: SkillUsage(*values) for name, *values in rows}

    def delete_history(self, name: str) -> None:
        with self._db.transaction():
            self._db.execute("DELETE FROM skill_changes WHERE name = ?", (name,))
            self._db.execute("DELETE FROM skill_uses WHERE name = ?", (name,))
