"""The runs of subagents, workflows and goals, and their recorded steps."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from talaria.store.database import Database

ChildRunKind = Literal["subagent", "workflow", "goal"]


class ChildRun(Struct, frozen=True):
    id: str  # the id of the run's conversation
    kind: ChildRunKind
    name: str
    origin: str = ""  # the conversation that started it, if any
    body: str = ""  # its initial input, in a format that depends on `kind`
    owed: bool = False  # its result has not been delivered to `origin` yet


class ChildRunStore:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, run: ChildRun) -> None:
        self._db.execute(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", msgspec.structs.astuple(run)
        )

    def find(self, id: str) -> ChildRun | None:
        return next(iter(self._select_runs("id = ?", id)), None)

    def list_recent(self, kind: ChildRunKind, limit: int = -1, *, name: str | None = None) -> list[ChildRun]:
        return self._select_runs("kind = ? AND ifnull(name = ?, 1) ORDER BY rowid DESC LIMIT ?", kind, name, limit)

    def list_by_origin(self, origin: str, kind: ChildRunKind) -> list[ChildRun]:
        """Return the runs of `kind` that the conversation `origin` started, oldest first."""
        return self._select_runs("origin = ? AND kind = ? ORDER BY rowid", origin, kind)

    def list_report_pending(self, kind: ChildRunKind) -> list[ChildRun]:
        """Return the runs of `kind` whose result has not been delivered to their origin yet."""
        return self._select_runs("owed AND kind = ?", kind)

    def set_report_pending(self, id: str, is_pending: bool) -> None:
        self._db.execute("UPDATE runs SET owed = ? WHERE id = ?", (is_pending, id))

    def get_steps[T](self, run: str, type_: type[T]) -> dict[str, T]:
        rows = self._db.fetch_all("SELECT path, body FROM run_steps WHERE run = ? ORDER BY rowid", (run,))
        return {path: msgspec.json.decode(body, type=type_) for path, body in rows}

    def get_step[T](self, run: str, path: str, type_: type[T]) -> T | None:
        body = self._db.fetch_value("SELECT body FROM run_steps WHERE run = ? AND path = ?", (run, path))
        return None if body is None else msgspec.json.decode(body, type=type_)

    def set_step(self, run: str, path: str, value: Any) -> None:
        sql = "INSERT INTO run_steps VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body"
        self._db.execute(sql, (run, path, msgspec.json.encode(value).decode()))

    def _select_runs(self, where: str, *bindings: Any) -> list[ChildRun]:
        rows = self._db.fetch_all(f"SELECT * FROM runs WHERE {where}", bindings)
        return [
            ChildRun(id, kind, name, origin, body, bool(is_report_pending))
            for id, kind, name, origin, body, is_report_pending in rows
        ]
