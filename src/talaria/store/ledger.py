"""The ledger: the tokens and cost of each model call, and their running sums."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

from msgspec import Struct, json, structs

from talaria.config.sections.spending import SpendingSettings
from talaria.core.events import Usage
from talaria.store.database import Database

Span = Literal["turn", "conversation", "day", "month"]
Grouping = Literal["day", "month", "model", "purpose", "conversation"]
_GROUP_EXPRESSIONS = {
    "month": "substr(day, 1, 7)",
    "model": "provider || ':' || model",
    "conversation": "+conversation",  # otherwise SQLite scans that column's whole index instead of the range of days
}
_COUNT_COLUMNS = ("calls", "input", "cache_read", "cache_write", "output", "reasoning", "cost", "unpriced", "estimated")
_SUM_EXPRESSIONS = (
    "count(*), sum(input), sum(cache_read), sum(cache_write), sum(output), sum(reasoning), total(cost),"
    " sum(cost IS NULL), sum(estimated)"
)
_IS_UNPRICED = "cost IS NULL AND input + cache_read + cache_write + output > 0"  # speech may have no tokens to price
_UPSERT_SUMS = (
    f"INSERT INTO ledger_sums SELECT column1, column2, {', '.join('?' * 10)}"
    " FROM (VALUES ('turn', ?), ('conversation', ?), ('day', ?), ('month', ?)) WHERE column2 != ''"
    f" ON CONFLICT DO UPDATE SET {', '.join(f'{name} = {name} + excluded.{name}' for name in _COUNT_COLUMNS)}"
)
_SELECT_SUMS = f"SELECT currency, {', '.join(_COUNT_COLUMNS)} FROM ledger_sums WHERE span = ? AND name = ?"


class Charge(Struct, frozen=True):
    """The ledger entry for one call."""

    at: float
    day: str
    account: str
    conversation: str
    purpose: str
    provider: str
    model: str
    source: str
    usage: Usage


class UsageTotals(Struct, frozen=True):
    """The totals of a group of calls. `cost` excludes the `unpriced` calls, and is None if no call had a price."""

    name: str = ""
    calls: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    cost: float | None = 0
    unpriced: int = 0
    estimated: int = 0  # the number of calls whose token counts are estimates
    currency: str = "USD"
    tokens: int = 0
    cache_share: float = 0  # the fraction of input tokens that was read from the cache

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class PlanChange(Struct, frozen=True):
    at: float
    plan: str


class LedgerCursor(Struct, frozen=True):
    """Covers the charges within both bounds. `last_at` guards against a recreated ledger, whose ids restart."""

    last_id: int = 0
    last_at: float = 0


class UsageRow(Struct, frozen=True):
    """The sum of the calls that are equal in every field but `counts`."""

    plan: str
    day: str
    purpose: str
    model: str
    conversation: str | None  # None if summed over all conversations
    currency: str
    counts: tuple[int | float, ...]  # in the order of `_COUNT_COLUMNS`

    @classmethod
    def from_total(cls, total: UsageTotals, plan: str, placeholder: str) -> Self:
        """Return a row for a monthly `total`, with `placeholder` as its purpose and model."""
        counts = tuple(getattr(total, name) or 0 for name in _COUNT_COLUMNS)
        return cls(plan, total.name, placeholder, placeholder, None, total.currency, counts)


def _decode_charge(row: Any) -> Charge:
    values: list[Any] = [*row[1:9], structs.replace(Usage(*row[9:-1]), estimated=bool(row[-1]))]
    return Charge(*values)


def _list_counts(usage: Usage) -> tuple[int | float, ...]:
    """Return the values of `_COUNT_COLUMNS` for one call."""
    return (1, *structs.astuple(usage)[:5], usage.cost or 0, usage.cost is None, usage.estimated)


class Ledger:
    def __init__(self, db: Database, spending: SpendingSettings) -> None:
        self._db = db
        self._spending = spending

    def add_charge(self, charge: Charge) -> int:
        values = (*structs.astuple(charge)[:-1], *structs.astuple(charge.usage))
        with self._db.transaction():
            self._update_sums(charge, 1)
            sql = f"INSERT INTO ledger VALUES (NULL{', ?' * len(values)}) RETURNING id"
            return int(self._db.fetch_value(sql, values))

    def remove_charge(self, id: int) -> None:
        with self._db.transaction():
            for row in self._db.fetch_all("DELETE FROM ledger WHERE id = ? RETURNING *", (id,)):
                self._update_sums(_decode_charge(row), -1)

    def iterate_unpriced_charges(self, provider: str, model: str) -> Iterator[tuple[int, Charge]]:
        """Yield the id and the charge of each call of `model` that has no cost. The caller may price them meanwhile."""
        condition = f"id > ? AND {_IS_UNPRICED} AND provider = ? AND model = ?"
        sql = f"SELECT * FROM ledger WHERE {condition} ORDER BY id LIMIT 1000"
        last_id = 0
        while rows := self._db.fetch_all(sql, (last_id, provider, model)):
            yield from ((row[0], _decode_charge(row)) for row in rows)
            last_id = rows[-1][0]

    def list_unpriced_models(self, after_id: int) -> list[tuple[str, str]]:
        """Return the provider and the model of the calls without a cost whose id is above `after_id`."""
        sql = f"SELECT DISTINCT provider, model FROM ledger WHERE id > ? AND {_IS_UNPRICED}"
        return [(provider, model) for provider, model in self._db.fetch_all(sql, (after_id,))]

    def has_unpriced_calls(self) -> bool:
        return bool(self._db.fetch_value("SELECT 1 FROM ledger_sums WHERE span = 'month' AND unpriced > 0 LIMIT 1"))

    def set_cost(self, id: int, priced_charge: Charge) -> None:
        """Store the cost of `priced_charge` in the unpriced charge `id`, and update the sums."""
        usage = priced_charge.usage
        with self._db.transaction():
            for row in self._db.fetch_all("SELECT * FROM ledger WHERE id = ? AND cost IS NULL", (id,)):
                sql = "UPDATE ledger SET source = ?, cost = ?, currency = ? WHERE id = ?"
                self._db.execute(sql, (priced_charge.source, usage.cost, usage.currency, id))
                self._update_sums(_decode_charge(row), -1)
                self._update_sums(priced_charge, 1)

    def _update_sums(self, charge: Charge, sign: int) -> None:
        counts = [sign * count for count in _list_counts(charge.usage)]
        span_names = charge.account, charge.conversation, charge.day, charge.day[:7]
        self._db.execute(_UPSERT_SUMS, (charge.usage.currency, *counts, *span_names))

    def get_totals(self, span: Span, name: str) -> UsageTotals:
        """Return the running sums for `name` in constant time: an account, a conversation id, 2027-01-31 or 2027-01."""
        return _sum_counts(name, self._db.fetch_all(_SELECT_SUMS, (span, name)), self._spending)

    def get_grouped_totals(
        self, by: Grouping | None, first_day: str, last_day: str, purpose: str | None = None
    ) -> list[UsageTotals]:
        """Return the totals from `first_day` to `last_day` inclusive: one per group, or one in all if `by` is None."""
        sql = (
            f"SELECT {_GROUP_EXPRESSIONS.get(by, by) if by else repr('')}, currency, {_SUM_EXPRESSIONS} FROM ledger"
            " WHERE day BETWEEN ? AND ? AND ifnull(purpose = ?, 1) GROUP BY 1, 2"
        )
        groups: dict[str, list[Any]] = {}
        for name, *row in self._db.iter_rows(sql, (first_day, last_day, purpose)):
            groups.setdefault(name, []).append(row)
        return [_sum_counts(name, rows, self._spending) for name, rows in groups.items()]

    def get_purpose_totals(self, conversation: str, purpose: str) -> UsageTotals:
        """Return the totals of the calls for `purpose` that were billed to `conversation`."""
        sql = f"SELECT currency, {_SUM_EXPRESSIONS} FROM ledger WHERE conversation = ? AND purpose = ? GROUP BY 1"
        return _sum_counts(purpose, self._db.fetch_all(sql, (conversation, purpose)), self._spending)

    def read_usage(
        self, plans: Sequence[PlanChange], after: LedgerCursor, month: str = "", *, by_conversation: bool = False
    ) -> list[UsageRow]:
        """Return the usage after the cursor `after`, in `month` if given, oldest first.

        The first of `plans` also covers the calls before it.
        """
        later_plans = plans[:0:-1]
        plan_sql = f"CASE {'WHEN at >= ? THEN ? ' * len(later_plans)} ELSE ? END" if later_plans else "?"
        conversation_sql = "conversation" if by_conversation else "NULL"
        sql = (
            f"SELECT {plan_sql}, day, purpose, {_GROUP_EXPRESSIONS['model']}, {conversation_sql},"
            f" currency, {_SUM_EXPRESSIONS} FROM ledger WHERE day BETWEEN ? AND ? AND (id > ? OR at > ?)"
            " GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY min(id)"
        )
        bindings = [value for change in later_plans for value in (change.at, change.plan)]
        bindings.append(plans[0].plan)
        bindings += (f"{month}-01", f"{month}-31") if month else ("0", "9")
        bindings += (after.last_id, after.last_at)
        return [
            UsageRow(plan, day, purpose, model, conversation, currency, tuple(counts))
            for plan, day, purpose, model, conversation, currency, *counts in self._db.iter_rows(sql, bindings)
        ]

    def get_end_cursor(self) -> LedgerCursor:
        return LedgerCursor(*self._db.fetch_all("SELECT ifnull(max(id), 0), ifnull(max(at), 0.0) FROM ledger")[0])

    def get_last_id(self) -> int:
        """Return the id of the newest charge, or 0 if there is none."""
        return int(self._db.fetch_value("SELECT max(id) FROM ledger") or 0)

    def list_charges(self, conversation: str, after: int = 0) -> list[Charge]:
        """Return the charges billed to `conversation` with an id above `after`, oldest first."""
        sql = "SELECT * FROM ledger WHERE conversation = ? AND id > ? ORDER BY id"
        return [_decode_charge(row) for row in self._db.fetch_all(sql, (conversation, after))]

    def group_account_charges(self, accounts: Sequence[str]) -> dict[str, list[Charge]]:
        """Return the charges of the turn accounts `accounts`, by account and oldest first."""
        conversations = sorted({account.rpartition(":")[0] for account in accounts})  # only this column is indexed
        sql = (
            "SELECT * FROM ledger WHERE conversation IN (SELECT value FROM json_each(?))"
            " AND account IN (SELECT value FROM json_each(?)) ORDER BY +id"
        )
        groups: dict[str, list[Charge]] = {}
        for row in self._db.fetch_all(sql, (json.encode(conversations).decode(), json.encode(accounts).decode())):
            charge = _decode_charge(row)
            groups.setdefault(charge.account, []).append(charge)
        return groups

    def sum_charges(self, name: str, charges: Iterable[Charge]) -> UsageTotals:
        rows = ((charge.usage.currency, *_list_counts(charge.usage)) for charge in charges)
        return _sum_counts(name, rows, self._spending)

    def get_first_day(self, since: str) -> str | None:
        day: str | None = self._db.fetch_value("SELECT min(day) FROM ledger WHERE day >= ?", (since,))
        return day


def sum_usage(name: str, rows: Iterable[UsageRow], spending: SpendingSettings) -> UsageTotals:
    return _sum_counts(name, ((row.currency, *row.counts) for row in rows), spending)


def _sum_counts(name: str, rows: Iterable[Any], spending: SpendingSettings) -> UsageTotals:
    sums: list[Any] = [0] * len(_COUNT_COLUMNS)
    for currency, calls, *token_counts, amount, unpriced, estimated in rows:
        cost = spending.convert_amount(amount, currency)
        counts = calls, *token_counts, cost or 0, calls if cost is None else unpriced, estimated
        sums = list(map(operator.add, sums, counts, strict=True))
    calls, input_tokens, cache_read, cache_write, output, reasoning, total_cost, unpriced, estimated = sums
    prompt = input_tokens + cache_read + cache_write
    return UsageTotals(
        name,
        calls,
        input_tokens,
        cache_read,
        cache_write,
        output,
        reasoning,
        None if 0 < calls == unpriced else abs(round(total_cost, 10)),
        unpriced,
        estimated,
        currency=spending.currency.upper(),
        tokens=prompt + output,
        cache_share=round(cache_read / max(prompt, 1), 4),
    )
