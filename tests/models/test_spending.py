import asyncio
import subprocess
import sys
from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scripted import ScriptedModel, make_call
from talaria import tool
from talaria.config.sections.spending import SpendingSettings
from talaria.core.errors import LimitError, ModelError, UsageError
from talaria.core.events import Actor, Budget, Delta, Input, Reply, Usage
from talaria.core.model import Request, UserMessage, discard_delta
from talaria.models.spending import reports
from talaria.models.spending.price_resolver import PriceKey
from talaria.models.spending.pricing import format_money
from talaria.store.database import Database
from talaria.store.ledger import Charge, Ledger

PRICED_CONFIG = "spending:\n  prices: {scripted: {input: 1, output: 10, cache_read: 0.1, cache_write: 2}}\n"
ONE_DOLLAR_REPLY = Reply("Done.", usage=Usage(990_000, output=1_000))


@tool(read_only=True)
def echo(number: int) -> str:
    """Say it back."""
    return str(number)


def build_endless_call_script():
    numbers = count()
    return lambda _: Reply(calls=(make_call("echo", number=next(numbers)),), usage=ONE_DOLLAR_REPLY.usage)


def get_today_totals(harness):
    meter = harness.runtime.models.meter
    return meter.ledger.get_totals("day", meter.get_day())


def call_outside_turn(harness, step, **fields):
    """Call a metered model outside any turn, as a background job does."""
    model = harness.runtime.models.meter.wrap_model(ScriptedModel(side=step))
    return model.complete(Request(messages=(UserMessage("x" * 400),), **fields), discard_delta)


async def test_each_token_kind_is_priced_and_charges_outlive_the_conversation(harness):
    runtime = harness.open_runtime(Reply("Hi.", usage=Usage(1_000, 10_000, 500, 200, 50)), config=PRICED_CONFIG)
    outcome = await harness.run_turn()
    runtime.conversations.delete(harness.conversation_id)
    totals = get_today_totals(harness)
    assert outcome.usage.cost == totals.cost == pytest.approx(0.005)
    assert (totals.calls, totals.tokens, totals.reasoning, totals.cache_share) == (1, 11_700, 50, 0.8696)


async def test_unknown_price_is_not_zero_and_warns_about_an_explicit_cost_cap(harness):
    runtime = harness.open_runtime("Hi.", config="spending: {day_cost: 1}")
    items = [item async for item in runtime.submit_and_stream(harness.conversation_id, Input("Go."))]
    assert items[-1].usage.cost is None
    assert get_today_totals(harness).cost is None
    assert any(isinstance(item, Delta) and "only token caps apply" in item.text for item in items)
    usage = (await harness.run_slash_command("/usage")).text
    assert "cost unknown" in usage
    assert "Money caps cannot count" in usage
    await call_outside_turn(harness, Reply("x", usage=Usage(5, output=5, cost=0.25)))
    assert reports.format_cost(get_today_totals(harness)) == "$0.25 + unknown"


@pytest.mark.parametrize("span", ["turn", "day", "month"])
@pytest.mark.parametrize(("unit", "limit"), [("cost", 5), ("tokens", 5 * ONE_DOLLAR_REPLY.usage.total)])
async def test_endless_turn_is_warned_once_and_stopped_at_the_cap(harness, span, unit, limit):
    runtime = harness.open_runtime(
        build_endless_call_script(), config=f"{PRICED_CONFIG}  {span}_{unit}: {limit}", tools=[echo]
    )
    items = [item async for item in runtime.submit_and_stream(harness.conversation_id, Input("Go."))]
    [warning] = [item.text for item in items if isinstance(item, Delta) and item.kind == "status"]
    assert "80%" in warning
    assert f"spending.{span}_{unit}" in warning
    assert (items[-1].status, len(harness.model.requests)) == ("limit", 5)
    assert f"spending.{span}_{unit}" in items[-1].reason
    assert "echo ×5" in items[-1].done
    harness.model.set_script("Fine.")
    harness.create_conversation()
    assert (await harness.run_turn()).ok == (span == "turn")


async def test_cap_warning_is_returned_once_per_recipient(harness):
    meter = harness.open_runtime(ONE_DOLLAR_REPLY, config=f"{PRICED_CONFIG}  day_cost: 1.2").models.meter
    budget = Budget(account=(await harness.run_turn()).account)
    assert list(map(str, meter.collect_new_warnings("telegram:1", meter.get_caps(budget)))) == [
        "Spent $1.00: 83% of today's cap of $1.20 (spending.day_cost)."
    ]
    assert meter.collect_new_warnings("telegram:1", meter.get_caps(budget)) == []


async def test_concurrent_subagents_share_the_parent_budget(harness):
    harness.open_runtime(config=PRICED_CONFIG)

    async def reply_slowly(_):
        await asyncio.sleep(0.01)
        return Reply("x", usage=Usage(100, output=1))

    fields = {"purpose": "subagent", "conversation": "child", "budget": Budget(tokens=350, account="parent:1")}
    results = await asyncio.gather(
        *(call_outside_turn(harness, reply_slowly, **fields) for _ in range(8)), return_exceptions=True
    )
    assert sum(isinstance(result, LimitError) for result in results) == 5
    [row] = (await reports.build_spending_report(harness.runtime.models.meter, "conversation")).rows
    assert (row.name, row.calls, row.tokens, row.estimated) == ("parent", 3, 303, 0)


@pytest.mark.parametrize(
    ("step", "calls"),
    [
        (Reply("No counts came."), 1),
        (ModelError("empty", "nothing"), 1),
        (ModelError("network", "cut", status=200), 1),
        (ModelError("network", "unreachable"), 0),
        (ModelError("rate_limit", "later", status=429), 0),
    ],
)
async def test_billed_call_without_token_counts_is_estimated(harness, step, calls):
    harness.open_runtime(config=PRICED_CONFIG)
    await asyncio.gather(call_outside_turn(harness, step), return_exceptions=True)
    totals = get_today_totals(harness)
    assert (totals.calls, totals.estimated, totals.input >= 100, totals.cost > 0) == (calls, calls, calls, calls)


async def test_call_is_counted_while_running_and_after_cancellation(harness):
    harness.open_runtime(config=PRICED_CONFIG)
    task = asyncio.create_task(call_outside_turn(harness, lambda _: asyncio.Event().wait()))
    await asyncio.sleep(0)
    assert get_today_totals(harness).calls == 1
    task.cancel()
    await asyncio.wait([task])
    assert (get_today_totals(harness).calls, get_today_totals(harness).estimated) == (1, 1)


async def test_costs_in_different_currencies_are_summed_and_require_a_rate(harness):
    prices = "prices: {scripted: {input: 100, output: 100}}"
    with pytest.raises(UsageError, match=r"rates needs 'RUB'"):
        harness.open_runtime(config=f"spending: {{currency: RUB, {prices}}}")
    meter = harness.open_runtime(
        Reply("Да.", usage=Usage(9_000, output=1_000)),
        config=f"spending: {{currency: rub, rates: {{RUB: 80}}, {prices}}}",
    ).models.meter
    await harness.run_turn()
    await meter.record_usage(PriceKey("openai", "tts-1"), Usage(cost=0.5), "speech")
    assert reports.format_cost(get_today_totals(harness)) == "41.00 RUB"
    assert meter.get_caps()[0].limit == 50 * 80


async def test_free_model_is_exempt_from_cost_caps(harness):
    meter = harness.open_runtime(ONE_DOLLAR_REPLY, config="spending: {day_cost: 0}").models.meter
    assert (await harness.run_turn()).status == "limit"
    reply = await meter.wrap_model(ScriptedModel(), is_free=True).complete(
        Request(messages=(UserMessage("Hi"),)), discard_delta
    )
    assert reply.usage.cost == 0


async def test_default_caps_allow_heavy_use(harness):
    meter = harness.open_runtime().models.meter
    usage = Usage(25_000, output=600, cost=0.14)  # an expensive model without caching
    for _ in range(100):
        meter.enforce_caps(Budget(account="long:1"), usage)
        await meter.record_usage(PriceKey("a", "b"), usage, "chat", budget=Budget(account="long:1"))
    usage_of_3000_turns = Usage(6_000 * 10_000, output=6_000 * 200, cost=20)
    await meter.record_usage(PriceKey("a", "b"), usage_of_3000_turns, "chat")
    meter.enforce_caps()
    assert meter.collect_new_warnings("me", meter.get_caps()) == []


async def test_usage_command_shows_members_only_their_conversation(harness):
    harness.open_runtime(ONE_DOLLAR_REPLY, config=PRICED_CONFIG)
    await harness.run_turn()
    assert "**Today**: cost $1.00" in (await harness.run_slash_command("/usage")).text
    assert "`test:scripted`: cost $1.00" in (await harness.run_slash_command("/usage Model")).text
    member = Actor("telegram:2", "member")
    assert "Today" not in (await harness.run_slash_command("/usage", member)).text
    with pytest.raises(UsageError, match="Only the owner"):
        await harness.run_slash_command("/usage conversation", member)


async def test_catalog_prices_are_cached_and_match_genai_prices(harness):
    import genai_prices

    prices = harness.open_runtime().models.meter.prices
    for provider, model in (("anthropic", "claude-sonnet-4-5"), ("deepseek", "deepseek-v4-pro")):
        price_key = PriceKey(provider, model)
        assert prices.get_cached(price_key) is None
        pricing = await prices.resolve_pricing(price_key)
        assert harness.open_runtime().models.meter.prices.get_cached(price_key) == pricing
        for hour, size in ((0, 1_000), (2, 1_000), (7, 300_000), (12, 300_000)):
            timestamp = datetime(2027, 1, 5, hour, tzinfo=UTC)
            usage = genai_prices.Usage(input_tokens=size + 700, cache_read_tokens=700, output_tokens=90)
            expected = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=timestamp)
            cost = pricing.compute_cost(Usage(size, 700, 0, 90), timestamp.timestamp())
            assert cost == pytest.approx(float(expected.total_price))
    assert prices.get_cached(PriceKey("chatgpt", "gpt-4o", "https://api.openai.com/v1")).source == "subscription"
    assert not prices.get_cached(PriceKey("custom", "gpt-4o", "http://127.0.0.1:8000/v1")).rates
    assert not prices.get_cached(PriceKey("", "")).rates  # no model is configured


def test_metering_does_not_import_genai_prices():
    code = "import sys, talaria.models.metering, talaria.cli.commands.cost; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_running_sums_equal_the_rows(tmp_path):
    ledger = Ledger(Database(tmp_path / "db"), SpendingSettings(rates={"RUB": 80}))
    number = st.integers(0, 10**6)
    cost = st.none() | st.integers(0, 999).map(lambda cents: cents / 100)
    usages = st.builds(Usage, number, number, number, number, number, cost, st.sampled_from(["USD", "RUB", "CNY"]))

    @given(usages, st.booleans())
    def check_sums(usage, is_removed):
        charge = Charge(0, "2027-01-02", "c:1", "c", "chat", "p", "m", "none", usage)
        ledger.add_charge(charge)
        if is_removed:
            ledger.remove_charge(ledger.add_charge(charge))
        [rows] = ledger.get_grouped_totals("month", "2027", "2028")
        sums = ledger.get_totals("month", "2027-01")
        assert (sums.calls, sums.tokens, sums.unpriced) == (rows.calls, rows.tokens, rows.unpriced)
        assert sums.cost == pytest.approx(rows.cost)

    check_sums()


def test_small_amount_is_not_formatted_as_zero():
    amounts = (0, 1e-7, 0.0123, 1234.5, None)
    expected = ["$0.00", "<$0.0001", "$0.0123", "$1,234.50", "unknown"]
    assert [format_money(amount, "USD") for amount in amounts] == expected
