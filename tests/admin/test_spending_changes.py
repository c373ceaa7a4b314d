"""`/limit` and `/price`."""

import random

import pytest

from support.scripted import make_call
from talaria.admin.spending_arguments import parse_spending_arguments
from talaria.core.errors import UsageError
from talaria.core.events import Rights, ToolFinished, Usage
from talaria.models.spending.price_resolver import PriceKey
from talaria.schedules.service import SchedulesService
from talaria.store.jobs import JobSpec, JobStore
from talaria.workflows.goal_service import GoalBudget, GoalRunService


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("300 ₽", (300, "RUB", None)),
        ("300р. в день", (300, "RUB", "day")),
        ("1\u00a0000,50 рублей в месяц", (1000.5, "RUB", "month")),
        ("5 тыс руб", (5000, "RUB", None)),
        ("$1,000.50/month", (1000.5, "USD", "month")),
        ("turn 0,125 usd", (0.125, "USD", "turn")),
        ("每天５０元", (50, "CNY", "day")),
        ("￥1万 每月", (10_000, "CNY", "month")),
        ("20 chf", (20, "CHF", None)),
        ("5 month", (5, "", "month")),
    ],
)
def test_amount_is_parsed_as_people_write_it(text, expected):
    arguments = parse_spending_arguments(text)
    assert (*arguments.amounts, arguments.currency, arguments.span) == expected


def test_grouped_amounts_round_trip():
    generator = random.Random(1)
    for _ in range(200):
        amount = generator.randrange(10 ** generator.randint(1, 11)) / 100
        for symbols in (",.", " ,", ".,", " ."):
            text = f"{amount:,.2f}".translate(str.maketrans(",.", symbols))
            assert parse_spending_arguments(f"{text} ₽").amounts == [amount]


@pytest.mark.parametrize("text", ["-5", "1,500", "5 week", "5 6", "5 $ ₽", "nan", "5 ₽ rate 0", "5 off", "1.2.3", "₽"])
async def test_unclear_limit_changes_nothing(harness, text):
    harness.open_runtime(config="")
    with pytest.raises(UsageError):
        await harness.run_slash_command(f"/limit {text}")
    assert harness.home.config.read_text() == ""


async def test_new_currency_asks_for_a_rate_and_keeps_the_meaning_of_other_amounts(harness):
    runtime = harness.open_runtime(config="spending: {month_cost: 100, prices: {m: {input: 1, output: 2}}}")
    before = runtime.settings.spending
    await runtime.models.meter.record_usage(PriceKey("custom", "m"), Usage(input=1_000_000), "chat")
    question = await harness.run_slash_command("/limit 300 ₽")
    assert runtime.settings.spending == before
    await harness.run_slash_command(f"{question.secret_command} 92,5")
    spending = runtime.settings.spending
    assert (spending.currency, spending.day_cost, spending.month_cost) == ("RUB", 300, 9250)
    assert spending.prices["m"].currency == "USD"
    assert "Cap per day: 300.00 RUB. Spent: 92.50 RUB." in (await harness.run_slash_command("/limit")).text
    await harness.run_slash_command("/limit $2 turn")
    assert runtime.settings.spending.turn_cost == 185
    for _ in range(2):
        await harness.run_slash_command("/config undo")
    assert runtime.settings.spending == before


@pytest.mark.parametrize("line", ["/limit off", "/limit 5"])
async def test_reached_cap_can_be_lifted(harness, line):
    runtime = harness.open_runtime("Done.", config="spending: {day_cost: 1}")
    await runtime.models.meter.record_usage(PriceKey("custom", "m"), Usage(input=1, cost=2), "chat")
    assert (await harness.run_turn()).status != "completed"
    assert (await harness.run_slash_command("/limit")).menu[0][1] == "/limit 4 USD day"
    assert "stays stopped" in (await harness.run_slash_command("/limit 1.5")).text
    await harness.run_slash_command(line)
    assert (await harness.run_turn()).status == "completed"


async def test_cost_cap_warns_until_the_model_has_a_price(harness):
    harness.open_runtime(config="model: {provider: custom, name: m, base_url: 'http://127.0.0.1:9/v1'}")
    warning = "Cost caps do not apply to `m`"
    assert warning in (await harness.run_slash_command("/limit 5 $")).text
    assert warning not in (await harness.run_slash_command("/limit 5m tokens")).text
    await harness.run_slash_command("/price m 1 2 $")
    assert warning not in (await harness.run_slash_command("/limit 6 $")).text


async def test_price_is_set_shown_and_applied_to_unpriced_calls(harness):
    runtime = harness.open_runtime()
    await runtime.models.meter.record_usage(PriceKey("custom", "qwen3.5"), Usage(input=1_000_000), "chat")
    await harness.run_slash_command("/price qwen3.5 100 300 ₽ rate 100")
    assert (
        "100.00 RUB for a million input tokens, 300.00 RUB" in (await harness.run_slash_command("/price qwen3.5")).text
    )
    assert runtime.models.meter.get_caps()[0].used == 1
    with pytest.raises(UsageError, match="lose its rate"):
        await harness.run_slash_command("/config undo")


async def test_model_is_told_to_ask_for_the_rate(harness):
    proposals = [make_call("administer", action="limit", value=value) for value in ("300 ₽", "300 ₽ rate 90")]
    harness.open_runtime(*proposals, "Done.")
    asked = await harness.run_until_question()
    assert "never guess" in harness.get_events(ToolFinished)[0].text
    assert "+ spending.rates.RUB: 90" in asked.text and "+ spending.day_cost: 300" in asked.text


async def test_currency_setting_converts_the_amounts_of_other_sections(harness):
    voice = "voice: {transcription: {provider: custom, model: m, price_per_minute: 0.01}}"
    runtime = harness.open_runtime(
        config=f"spending: {{rates: {{CNY: 7}}}}\n{voice}\ntenants: {{plans: {{a: {{day_cost: 2}}}}}}"
    )
    await harness.run_slash_command("/config set spending.currency CNY")
    settings = runtime.settings
    assert (settings.voice.transcription.price_per_minute, settings.tenants.plans["a"].day_cost) == (0.07, 14)


async def test_currency_change_and_its_undo_convert_the_cost_limits_of_jobs(harness):
    jobs = SchedulesService.of(harness.open_runtime()).jobs
    jobs.create_job(JobSpec(name="digest", schedule="every 1h", prompt="Summarize.", max_cost=0.5))
    assert "converted to RUB: digest." in (await harness.run_slash_command("/limit 300 ₽ rate 90")).text
    assert JobStore(harness.runtime.db).find("digest").spec.max_cost == 45
    await harness.run_slash_command("/config undo")
    assert JobStore(harness.runtime.db).find("digest").spec.max_cost == 0.5


@pytest.mark.parametrize(
    ("setup_line", "change_line", "expected_limit"),
    [("/limit 5", "/limit 300 ₽ rate 90", 8100), ("/limit 300 ₽ rate 90", "/config undo", 1)],
)
async def test_goal_budget_keeps_its_value_in_a_new_currency(harness, setup_line, change_line, expected_limit):
    runtime = harness.open_runtime(*["Working."] * 20)
    await harness.run_slash_command(setup_line)
    goals = GoalRunService(runtime)
    run = goals.start_run("Fix it.", "false", GoalBudget(steps=1, cost=90), rights=Rights(allow=("all",)))
    assert await runtime.wait_for([run.id], lambda: runtime.is_idle(run.id), 30)
    await harness.run_slash_command(change_line)
    turn_cap = runtime.models.meter.get_caps(runtime.get_scope(run.id).budget)[0]
    assert (turn_cap.span, turn_cap.limit) == ("turn", pytest.approx(expected_limit))
    goals.retry_run(run.id)
    assert await runtime.wait_for([run.id], lambda: runtime.is_idle(run.id), 30)
    assert runtime.get_scope(run.id).budget.cost == pytest.approx(expected_limit)
