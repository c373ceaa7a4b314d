"""The billing tables of the tenant database: plan histories, and the usage of removed tenants."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from talaria.store.database import Database
from talaria.store.ledger import LedgerCursor, PlanChange, UsageRow, UsageTotals

UNKNOWN = "(unknown)"
_SCHEMA = """
CREATE TABLE plan_changes (
    tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE, at REAL NOT NULL, plan TEXT NOT NULL
) STRICT;
CREATE INDEX plan_changes_by_tenant ON plan_changes (tenant);
-- A tenant's charges up to its cursor are in archived_usage, or were made by another server.
CREATE TABLE ledger_cursors (
    tenant TEXT PRIMARY KEY REFERENCES tenants ON DELETE CASCADE, last_id INTEGER NOT NULL, last_at REAL NOT NULL
) STRICT;
-- created_at distinguishes two tenants that had the same name.
CREATE TABLE archived_usage (
    tenant TEXT NOT NULL, created_at REAL NOT NULL, month TEXT NOT NULL, body TEXT NOT NULL
) STRICT;
CREATE INDEX archived_usage_by_tenant ON archived_usage (tenant, month);
"""


class ArchivedUsage(Struct, frozen=True):
    created_at: float  # of the tenant
    row: UsageRow


class BillingRecords:
    """Reads and writes the billing tables. Each method joins an open transaction of the tenant database."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get_plan_history(self, tenant: str) -> list[PlanChange]:
        rows = self._db.fetch_all("SELECT at, plan FROM plan_changes WHERE tenant = ? ORDER BY rowid", (tenant,))
        return [PlanChange(*row) for row in rows]

    def record_plan(self, tenant: str, change: PlanChange) -> None:
        """Append `change`, unless the tenant is on that plan already."""
        sql = "SELECT plan FROM plan_changes WHERE tenant = ? ORDER BY rowid DESC LIMIT 1"
        if self._db.fetch_value(sql, (tenant,)) != change.plan:
            self._db.execute("INSERT INTO plan_changes VALUES (?, ?, ?)", (tenant, change.at, change.plan))

    def prepend_plan_history(self, tenant: str, earlier_changes: Iterable[PlanChange]) -> None:
        changes = [*earlier_changes, *self.get_plan_history(tenant)]
        self._db.execute("DELETE FROM plan_changes WHERE tenant = ?", (tenant,))
        for change in changes:
            self.record_plan(tenant, change)

    def get_cursor(self, tenant: str) -> LedgerCursor:
        rows = self._db.fetch_all("SELECT last_id, last_at FROM ledger_cursors WHERE tenant = ?", (tenant,))
        return LedgerCursor(*rows[0]) if rows else LedgerCursor()

    def set_cursor(self, tenant: str, cursor: LedgerCursor) -> None:
        self._db.execute("REPLACE INTO ledger_cursors VALUES (?, ?, ?)", (tenant, cursor.last_id, cursor.last_at))

    def archive_usage(self, tenant: str, created_at: float, rows: Iterable[UsageRow]) -> None:
        for row in rows:
            values = (tenant, created_at, row.day[:7], msgspec.json.encode(row).decode())
            self._db.execute("INSERT INTO archived_usage VALUES (?, ?, ?, ?)", values)

    def get_archived_usage(self, tenant: str, month: str) -> list[ArchivedUsage]:
        sql = "SELECT created_at, body FROM archived_usage WHERE tenant = ? AND month = ? ORDER BY rowid"
        rows = self._db.fetch_all(sql, (tenant, month))
        return [ArchivedUsage(created_at, msgspec.json.decode(body, type=UsageRow)) for created_at, body in rows]

    def list_archived_tenants(self) -> list[str]:
        return [name for (name,) in self._db.fetch_all("SELECT DISTINCT tenant FROM archived_usage")]

    def has_tenant_created_at(self, created_at: float) -> bool:
        """Return whether a live tenant, or a removed one with usage, was created at `created_at`, under any name."""
        live = (json.loads(body)["created_at"] for (body,) in self._db.fetch_all("SELECT body FROM tenants"))
        sql = "SELECT 1 FROM archived_usage WHERE created_at = ? LIMIT 1"
        return created_at in live or bool(self._db.fetch_value(sql, (created_at,)))


def add_billing_tables(db: Database) -> None:
    """Migrate the tenant database from format 1.

    In that format, only the audit log has the plan changes and the monthly totals of deleted tenants.
    """
    db.execute(_SCHEMA)
    records = BillingRecords(db)
    histories: dict[str, list[PlanChange]] = {}
    deletions: dict[str, list[tuple[list[PlanChange], Any]]] = {}
    sql = (
        "SELECT at, actor, tool, arguments FROM audit"
        " WHERE tool IN ('tenant create', 'tenant import', 'tenant change', 'tenant delete') ORDER BY id"
    )
    for at, actor, action, arguments in db.iter_rows(sql):
        details = json.loads(arguments)
        name = details["tenant"]
        if action == "tenant import" and deletions.get(name):  # its ledger was restored, with the same charges
            histories[name], _ = deletions[name].pop()
        if details.get("plan"):
            histories.setdefault(name, []).append(PlanChange(at, details["plan"]))
        if action == "tenant delete":
            history = histories.pop(name, [PlanChange(at, UNKNOWN)])
            if actor != "cluster":  # the shard that it moved to reports its whole ledger
                deletions.setdefault(name, []).append((history, details.get("spent", [])))
    for name, plan in db.fetch_all("SELECT name, body ->> 'plan' FROM tenants"):
        for change in histories.get(name, [PlanChange(0, plan)]):
            records.record_plan(name, change)
    for name, deleted_tenants in deletions.items():
        for history, totals in deleted_tenants:
            rows = (_convert_monthly_total(total, history) for total in msgspec.convert(totals, list[UsageTotals]))
            records.archive_usage(name, history[0].at, rows)


def _convert_monthly_total(total: UsageTotals, history: list[PlanChange]) -> UsageRow:
    """Convert `total` to a row. It cannot be split, so it names each plan of its month, joined by `+`."""
    month = total.name
    change_months = [f"{datetime.fromtimestamp(change.at, UTC):%Y-%m}" for change in history]
    plans = [(change.plan, change_month) for change, change_month in zip(history, change_months, strict=True)]
    earlier_plans = [plan for plan, change_month in plans if change_month < month]
    month_plans = [plan for plan, change_month in plans if change_month == month]
    plan = "+".join(dict.fromkeys(earlier_plans[-1:] + month_plans)) or history[0].plan
    return UsageRow.from_total(total, plan, UNKNOWN)
