"""`talaria cost`."""

import math
from collections.abc import Callable
from typing import Any

import click
from msgspec.structs import replace

from talaria.cli.common import echo, format_count, json_option, print_json, print_table, with_runtime
from talaria.config.settings import Settings
from talaria.core.i18n import gettext
from talaria.models.selection import inherit_endpoint, select_model_settings
from talaria.models.spending import forecast
from talaria.models.spending.forecast import MONTH_DAYS, MonthlyLoad, TurnProfile, build_price_key
from talaria.models.spending.price_resolver import PriceKey
from talaria.models.spending.pricing import describe_money
from talaria.models.vendors import VENDORS
from talaria.runtime.conversations import ConversationOptions
from talaria.runtime.runtime import Runtime

_DEFAULT_TURNS_PER_DAY = 20
_DEFAULT_TURN = TurnProfile()


def _create_number_option(name: str, help_text: str, maximum: float, minimum: float = 0) -> Callable[[Any], Any]:
    def reject_nan(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
        if value is not None and math.isnan(value):
            raise click.BadParameter(gettext(t"it must be a number"))
        return value

    range_type = (
        click.IntRange(int(minimum), maximum) if isinstance(maximum, int) else click.FloatRange(minimum, maximum)
    )
    return click.option(name, type=range_type, metavar="N", callback=reject_nan, help=help_text)


@click.command("cost")
@click.option("-m", "--model", "models", multiple=True, metavar="[PROVIDER:]NAME", help="Compare this one; repeatable.")
@_create_number_option("--turns", f"Turns a day; by default {_DEFAULT_TURNS_PER_DAY}.", 1e9)
@_create_number_option("--steps", f"Model calls in a turn; by default {_DEFAULT_TURN.steps}.", 10_000, 1)
@_create_number_option("--prefix", f"Tokens of a turn's first request; by default {_DEFAULT_TURN.prefix}.", 10**8)
@_create_number_option("--growth", f"Tokens that each step adds; by default {_DEFAULT_TURN.growth}.", 10**8)
@_create_number_option("--output", f"Tokens written in each step; by default {_DEFAULT_TURN.output}.", 10**8)
@_create_number_option(
    "--cache-share", f"The part of input read from the cache; by default {_DEFAULT_TURN.cache_share}.", 1.0
)
@click.option("--masking/--no-masking", default=None, help="Whether old results shrink; by default as in the settings.")
@_create_number_option("--scheduled", "Add N scheduled runs a day.", 1e9)
@_create_number_option("--scheduled-steps", "Model calls in a scheduled run; by default as in a turn.", 10_000, 1)
@_create_number_option("--rent", "The server's cost a month; by default spending.rent.", 1e12)
@_create_number_option("--days", "Days of history to use; by default 30.", 36_500, 1)
@json_option
@with_runtime
async def command(runtime: Runtime, /, models: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Forecast a month and compare models: from your history, or from the flags that describe a turn."""
    meter = runtime.models.meter
    settings = runtime.settings
    explicit_flags = {name: value for name, value in flags.items() if value is not None}
    hosting_cost = explicit_flags.get("rent", settings.spending.rent)
    turn_flags = explicit_flags.keys() & {"turns", "masking", *TurnProfile.__struct_fields__}
    if turn_flags and "days" in explicit_flags:
        flag = min(turn_flags).replace("_", "-")
        raise click.UsageError(gettext(t"--days uses history, and --{flag} replaces history."))
    if "scheduled_steps" in explicit_flags and "scheduled" not in explicit_flags:
        raise click.UsageError(gettext(t"--scheduled-steps needs --scheduled."))
    turn = _build_turn_profile(settings, explicit_flags)
    spent, days = await forecast.measure_recent_usage(meter, explicit_flags.get("days", 30))
    scheduled_runs = explicit_flags.get("scheduled", 0)
    scheduled_loads: list[MonthlyLoad] = forecast.build_profile_loads(
        replace(turn, steps=explicit_flags.get("scheduled_steps", turn.steps)), scheduled_runs
    )
    report: dict[str, Any]
    if spent.calls and not turn_flags:
        loads = forecast.build_measured_loads(spent, MONTH_DAYS / days)
        rows = [] if scheduled_runs else [forecast.extrapolate_usage(spent, MONTH_DAYS / days, hosting_cost)]
        report = {"basis": "history", "days": days, "measured": spent}
        basis = gettext(
            t"Days of history: {days}. Calls: {spent.calls:,}, with {spent.cache_share:.0%} of input cached."
        )
    else:
        turns = explicit_flags.get("turns", _DEFAULT_TURNS_PER_DAY)
        loads = forecast.build_profile_loads(turn, turns)
        rows = []
        report = {"basis": "flags", "turns_a_day": turns, "turn": turn, "turn_input": sum(turn.prompts)}
        output_tokens = turn.steps * turn.output
        basis = gettext(
            t"A turn of {turn.steps} steps takes {sum(turn.prompts):,} input tokens ({turn.cache_share:.0%} cached) "
            t"and {output_tokens:,} output tokens. Turns a day: {turns:g}."
        )
        if not turn_flags:
            basis = f"{gettext(t'There is no history yet, so this is a guess; see --help.')} {basis}"
    price_keys = [_resolve_price_key(name, runtime) for name in models] or _list_configured_price_keys(runtime)
    rows += [
        await forecast.forecast_month(meter, price_key, loads + scheduled_loads, hosting_cost)
        for price_key in dict.fromkeys(price_keys)
    ]
    rows.sort(key=lambda row: math.inf if row.total is None else row.total)
    if as_json:
        print_json(report | {"scheduled_a_day": scheduled_runs, "months": rows})
        return
    if scheduled_runs:
        basis += " " + gettext(t"Scheduled runs added a day: {scheduled_runs:g}.")
    echo(f"{basis}\n{gettext(t'A month of {MONTH_DAYS} days:')}\n")
    cells = [
        (
            row.model,
            format_count(row.input),
            format_count(row.output),
            *(describe_money(amount, row.currency) for amount in (row.cost, row.rent, row.total)),
        )
        for row in rows
    ]
    print_table(
        (t"model", t"input", t"output", t"calls cost", t"rent", t"total"), cells, t"Name models to price with -m."
    )
    if any(row.cost is None for row in rows):
        echo("\n" + gettext(t"For an unknown price, name the model as PROVIDER:NAME, or set spending.prices."))
    elif rows and not models:
        echo("\n" + gettext(t"Compare other models with -m PROVIDER:NAME."))


def _build_turn_profile(settings: Settings, explicit_flags: dict[str, Any]) -> TurnProfile:
    turn = TurnProfile(
        **{name: value for name, value in explicit_flags.items() if name in TurnProfile.__struct_fields__}
    )
    context = replace(settings.context, masking=explicit_flags.get("masking", settings.context.masking))
    return replace(turn, ceiling=forecast.estimate_max_growth(context, turn.growth, settings.model.context_length))


def _resolve_price_key(name: str, runtime: Runtime) -> PriceKey:
    """Parse `name` as [PROVIDER:]MODEL. A model name may itself contain a colon, as in qwen3:8b."""
    provider, colon, model = name.partition(":")
    if colon and any(provider.lower() in (vendor.id, *vendor.aliases) for vendor in VENDORS):
        return build_price_key(
            select_model_settings(runtime.settings, ConversationOptions(model, provider)), runtime.secrets
        )
    return next(
        (price_key for price_key in _list_configured_price_keys(runtime) if price_key.model == name), PriceKey("", name)
    )


def _list_configured_price_keys(runtime: Runtime) -> list[PriceKey]:
    """Return the price keys of the main model and its fallbacks."""
    main_model = runtime.settings.model
    price_keys = (
        build_price_key(section, runtime.secrets)
        for section in (main_model, *(inherit_endpoint(fallback, main_model) for fallback in runtime.settings.fallback))
    )
    return [price_key for price_key in price_keys if price_key.model or price_key.is_free]
