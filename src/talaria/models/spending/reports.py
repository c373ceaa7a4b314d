"""Spending reports, as data and as Markdown in the current language, which is English during a turn."""

from datetime import date, timedelta

from msgspec import Struct

from talaria.core.i18n import gettext, join_clauses, join_messages, ngettext, translate_text
from talaria.core.i18n.dates import describe_date
from talaria.models.metering import UsageMeter
from talaria.models.spending.limits import Cap
from talaria.models.spending.pricing import describe_money
from talaria.store.ledger import Grouping, Ledger, UsageTotals
from talaria.store.nonblocking import read_in_thread


class SpendingReport(Struct, frozen=True):
    first_day: str
    last_day: str
    by: Grouping
    rows: list[UsageTotals]  # days and months in order; other groups by descending cost
    total: UsageTotals
    caps: list[Cap]


def get_day_range(meter: UsageMeter, days: int) -> tuple[str, str]:
    """Return the first and last ISO date of the `days` days that end today."""
    today = date.fromisoformat(meter.get_day())
    return (today - timedelta(days - 1)).isoformat(), today.isoformat()


async def _read_totals(meter: UsageMeter, by: Grouping | None, first_day: str, last_day: str) -> list[UsageTotals]:
    return await read_in_thread(
        meter.db, lambda db: Ledger(db, meter.spending).get_grouped_totals(by, first_day, last_day)
    )


async def get_total_usage(meter: UsageMeter, first_day: str, last_day: str) -> UsageTotals:
    totals = await _read_totals(meter, None, first_day, last_day)
    return totals[0] if totals else UsageTotals(currency=meter.spending.currency.upper())


async def build_spending_report(meter: UsageMeter, by: Grouping = "day", days: int = 30) -> SpendingReport:
    first_day, last_day = get_day_range(meter, days)
    rows = await _read_totals(meter, by, first_day, last_day)
    if by not in ("day", "month"):
        rows.sort(key=lambda row: (-(row.cost or 0), -row.tokens))
    total = await get_total_usage(meter, first_day, last_day)
    return SpendingReport(first_day, last_day, by, rows, total, meter.get_caps())


def format_cost(totals: UsageTotals) -> str:
    """Format the cost of `totals`, with `+ unknown` appended if some calls had no price."""
    cost = describe_money(totals.cost, totals.currency)
    return gettext(t"{cost} + unknown") if totals.unpriced and totals.cost is not None else translate_text(cost)


def format_usage_summary(meter: UsageMeter, conversation: str, *, include_home_totals: bool) -> str:
    """Return the Markdown for `/usage`."""
    lines = [_format_totals(gettext(t"This conversation"), meter.ledger.get_totals("conversation", conversation))]
    if (advisor_totals := meter.ledger.get_purpose_totals(conversation, "advisor")).calls:
        lines.append(_format_totals(gettext(t"Of that, the advisor"), advisor_totals))
    if include_home_totals:
        day = meter.get_day()
        month_totals = meter.ledger.get_totals("month", day[:7])
        lines.append(_format_totals(gettext(t"Today"), meter.ledger.get_totals("day", day)))
        lines += [_format_totals(gettext(t"This month"), month_totals), "", format_caps(meter.get_caps())]
        if month_totals.unpriced:
            lines.append(gettext(t"Money caps cannot count a model with an unknown price. Give one with /price."))
    return "\n".join(lines)


def _format_totals(label: str, totals: UsageTotals) -> str:
    cost = format_cost(totals)
    calls = ngettext(t"{totals.calls:,} call", t"{totals.calls:,} calls", totals.calls)
    tokens = gettext(t"{totals.prompt:,} tokens in ({totals.cache_share:.0%} cached), {totals.output:,} out")
    if totals.estimated:
        return gettext(t"- **{label}**: cost {cost}; {calls}, about {tokens}")
    return gettext(t"- **{label}**: cost {cost}; {calls}, {tokens}")


def format_caps(caps: list[Cap]) -> str:
    shares = join_clauses(map(_format_share, caps))
    return gettext(t"Caps used: {shares}." if shares else t"No cap is set for a day or a month.")


def _format_share(cap: Cap) -> str:
    share = cap.used / cap.limit if cap.limit else 1
    amount = cap.describe_amount(cap.limit)
    templates = {
        "turn": t"{share:.0%} of {amount} a turn",
        "day": t"{share:.0%} of {amount} a day",
        "month": t"{share:.0%} of {amount} a month",
    }
    return gettext(templates[cap.span])


def format_spending_report(report: SpendingReport, limit: int = 20) -> str:
    """Return the Markdown for `/usage model` and the like. It is a list, because messengers cannot render tables."""
    rows = report.rows[-limit:] if report.by in ("day", "month") else report.rows[:limit]
    first_day = describe_date(date.fromisoformat(report.first_day))
    cost = format_cost(report.total)
    footer = [t"Cost since {first_day}: {cost}."]
    if (row_count := len(report.rows)) > limit:
        footer.append(t"{limit} of {row_count} are shown.")
    return "\n".join([*map(_format_row, rows), "", translate_text(join_messages(" ", footer))]).strip()


def _format_row(row: UsageTotals) -> str:
    name = row.name or "-"
    cost = format_cost(row)
    return gettext(t"- `{name}`: cost {cost}; {row.tokens:,} tokens, {row.cache_share:.0%} of input cached")
