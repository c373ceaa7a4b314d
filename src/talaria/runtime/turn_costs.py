"""Reads the cost of turns and steps from the ledger, which also has the calls that the log lacks."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from talaria.core.events import Usage
from talaria.core.sources import AUTOMATED_SOURCES
from talaria.runtime.runtime import Runtime
from talaria.runtime.trace import TracedStep, TracedTurn
from talaria.store.conversations import Conversation
from talaria.store.ledger import Charge, Ledger, UsageRow, UsageTotals, sum_usage
from talaria.store.nonblocking import read_in_thread
from talaria.store.turns import list_turn_spans

_STEP_PURPOSES = AUTOMATED_SOURCES | {"chat"}  # preferred if a step and an auxiliary call have equal token counts


class TurnCost(Struct):
    """`spent` includes subagents, retries and stopped calls, and grows while the turn's background work runs."""

    first_seq: int
    last_seq: int | None  # None while the turn runs
    started_at: float
    spent: UsageTotals
    billed_to: str  # the ledger account of another turn, if that turn started this one and pays for it


def list_turn_costs(runtime: Runtime, conversation: str, after: int, limit: int) -> list[TurnCost]:
    """Return the cost of up to `limit` turns that have an event after the sequence number `after`."""
    ledger = runtime.models.meter.ledger
    return [
        TurnCost(
            span.first_seq,
            span.last_seq,
            span.started_at,
            ledger.get_totals("turn", f"{conversation}:{span.first_seq}"),
            span.account,
        )
        for span in list_turn_spans(runtime.db, conversation, after, limit)
    ]


def sum_side_task_costs(runtime: Runtime, children: Sequence[Conversation]) -> UsageTotals:
    """Return the total of those `children` that have their own ledger account, because no turn started them."""
    meter = runtime.models.meter
    totals = (meter.ledger.get_totals("conversation", child.id) for child in children)
    return sum_usage("", (UsageRow.from_total(total, "", "") for total in totals), meter.spending)


async def add_ledger_costs(runtime: Runtime, conversation: str, turns: Sequence[TracedTurn]) -> None:
    """Set the totals of each of `turns`, and the ledger's cost in the usage of each step."""
    ledger = runtime.models.meter.ledger
    own_accounts = [f"{conversation}:{turn.input_seq}" for turn in turns]
    accounts = [*own_accounts, *(turn.billed_to for turn in turns if turn.billed_to)]
    spending = runtime.models.meter.spending
    charges = await read_in_thread(runtime.db, lambda db: Ledger(db, spending).group_account_charges(accounts))
    for turn, account in zip(turns, own_accounts, strict=True):
        if turn.billed_to:
            assigned_charges, _ = _assign_charges(turn.steps, charges.get(turn.billed_to, []))
            turn.shared_spent = ledger.sum_charges(turn.billed_to, assigned_charges)
        charges_by_purpose = defaultdict(list)
        _, remaining_charges = _assign_charges(turn.steps, charges.get(account, []))
        for charge in remaining_charges:
            charges_by_purpose[charge.purpose].append(charge)
        turn.spent = ledger.get_totals("turn", account)
        turn.other_calls = [ledger.sum_charges(purpose, group) for purpose, group in charges_by_purpose.items()]
        await asyncio.sleep(0)


def _assign_charges(steps: Sequence[TracedStep], charges: Sequence[Charge]) -> tuple[list[Charge], list[Charge]]:
    """Copy the usage of each step from the charge with the same token counts. Return the used and unused charges.

    The log does not store a charge's id, and its copy of the cost is outdated once an unpriced call has been priced.
    """
    indexes_by_counts: dict[Usage, deque[int]] = defaultdict(deque)
    for index in sorted(range(len(charges)), key=lambda index: charges[index].purpose not in _STEP_PURPOSES):
        indexes_by_counts[_strip_cost(charges[index].usage)].append(index)
    remaining = dict(enumerate(charges))
    for step in steps:
        if indexes := indexes_by_counts.get(_strip_cost(step.usage)):
            step.usage = remaining.pop(indexes.popleft()).usage
        elif step.is_partial and (index := _find_stopped_charge(step, remaining)) >= 0:
            step.usage = remaining.pop(index).usage
    return [charge for index, charge in enumerate(charges) if index not in remaining], list(remaining.values())


def _find_stopped_charge(step: TracedStep, charges: dict[int, Charge]) -> int:
    """Return the key of the last estimated charge with output that was made before `step`, or -1."""
    indexes = (
        index
        for index, charge in charges.items()
        if charge.usage.estimated and charge.usage.output and charge.at <= step.at
    )
    return max(indexes, default=-1)


def _strip_cost(usage: Usage) -> Usage:
    return replace(usage, cost=None, currency="USD")
