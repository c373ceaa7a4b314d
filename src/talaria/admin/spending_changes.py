"""Plans changes to spending caps and model prices."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from talaria.admin.access import check_access
from talaria.admin.changes import ChangeOutcome, ChangePlan
from talaria.admin.settings_changes import plan_settings_change
from talaria.admin.spending_arguments import SpendingArguments, parse_spending_arguments
from talaria.admin.unpriced_model import describe_unpriced_model
from talaria.config.currency import round_amount
from talaria.config.sections.spending import SpendingSettings
from talaria.config.writer import NULL, SettingKey
from talaria.core.errors import UsageError
from talaria.core.i18n import Message, Text, join_messages, lazy_gettext, lazy_ngettext
from talaria.models.spending.pricing import describe_money
from talaria.runtime.operations import OperationContext
from talaria.store.ledger import Span

_LIMIT_USAGE = lazy_gettext(t"Use `/limit 5 $`, `/limit 3000 ₽ month`, `/limit 2 $ turn` or `/limit off`.")
_PRICE_USAGE = lazy_gettext(
    t"Use `/price INPUT OUTPUT [CURRENCY]` with the prices of a million tokens, such as `/price 0.3 1.2 $`. "
    t"Put a model's name first to price another model."
)


class MissingRateError(UsageError):
    """An amount is in a currency that has no exchange rate."""

    def __init__(self, currency: str) -> None:
        super().__init__(t"Providers bill in US dollars, so an exchange rate is needed. How many {currency} is $1?")


def plan_limit_change(context: OperationContext, text: str) -> ChangePlan:
    """Plan the cap that `text` describes. The first amount in another currency than USD makes that the home's."""
    check_access(context)
    arguments = _parse_arguments(text, _LIMIT_USAGE, is_price=False)
    if len(arguments.amounts) != (0 if arguments.keyword else 1) or (arguments.is_tokens and arguments.currency):
        raise UsageError(_LIMIT_USAGE)
    span = arguments.span or "day"
    key = ("spending", f"{span}_{'tokens' if arguments.is_tokens else 'cost'}")
    changes: dict[SettingKey, Any]
    limit: Message
    if arguments.keyword:
        changes = {key: NULL if arguments.keyword == "off" else None}
        limit = lazy_gettext(t"no cap") if arguments.keyword == "off" else lazy_gettext(t"the default")
    elif arguments.is_tokens:
        count = round(arguments.amounts[0])
        changes = {key: count}
        limit = lazy_ngettext(t"{count:,} token", t"{count:,} tokens", count)
    else:
        spending = context.runtime.settings.spending
        amount = arguments.amounts[0]
        currency = arguments.currency or spending.currency.upper()
        rate, changes = _resolve_rate(spending, currency, arguments.rate)
        limit = describe_money(amount, currency)
        if spending.currency.upper() == "USD" and currency != "USD":
            changes["spending", "currency"] = currency
        elif currency != spending.currency.upper():
            amount = amount / rate * (spending.get_rate(spending.currency) or 1)
        changes[key] = round_amount(amount)
    plan = plan_settings_change(context, changes)

    async def build_note() -> Text:
        runtime = context.runtime
        is_cost_cap = not (arguments.keyword or arguments.is_tokens)
        warning = await describe_unpriced_model(runtime, runtime.settings.model) if is_cost_cap else ""
        return join_messages(" ", [warning, _describe_reached_caps(context)])

    return _add_summary(plan, describe_cap(span, limit), build_note)


def describe_cap(span: Span, limit: Text) -> Message:
    if span == "turn":
        return lazy_gettext(t"Cap per turn: {limit}.")
    return lazy_gettext(t"Cap per day: {limit}.") if span == "day" else lazy_gettext(t"Cap per month: {limit}.")


def _describe_reached_caps(context: OperationContext) -> Message:
    reached = (cap for cap in context.runtime.models.meter.get_caps() if cap.used >= cap.limit)
    return join_messages(" ", (t"The model stays stopped by {cap.describe_limit()}." for cap in reached))


def plan_price_change(context: OperationContext, model: str, text: str) -> ChangePlan:
    """Plan to set the price of `model` from `text`: input, output, and optionally cache read and cache write."""
    check_access(context)
    arguments = _parse_arguments(text, _PRICE_USAGE, is_price=True)
    spending = context.runtime.settings.spending
    model = next((name for name in spending.prices if name.lower() == model.lower()), model)
    key = ("spending", "prices", model)
    if model and arguments.keyword and not arguments.amounts:
        return _add_summary(plan_settings_change(context, {key: None}), lazy_gettext(t"No own price for {model}."))
    if not model or not 2 <= len(arguments.amounts) <= 4 or arguments.keyword or arguments.span:
        raise UsageError(_PRICE_USAGE)
    currency = arguments.currency or spending.currency.upper()
    _, changes = _resolve_rate(spending, currency, arguments.rate)
    prices = zip(("input", "output", "cache_read", "cache_write"), map(round_amount, arguments.amounts), strict=False)
    changes[key] = dict(prices) | {"currency": currency}
    summary = describe_price(model, arguments.amounts[0], arguments.amounts[1], currency)
    return _add_summary(plan_settings_change(context, changes), summary)


def describe_price(model: str, input_amount: float, output_amount: float, currency: str) -> Message:
    input_price = describe_money(input_amount, currency)
    output_price = describe_money(output_amount, currency)
    return lazy_gettext(t"{model}: {input_price} for a million input tokens, {output_price} for output.")


def _parse_arguments(text: str, usage: Message, *, is_price: bool) -> SpendingArguments:
    try:
        return parse_spending_arguments(text, is_price=is_price)
    except UsageError as error:
        raise UsageError(join_messages(" ", [error, usage])) from None


def _resolve_rate(
    spending: SpendingSettings, currency: str, new_rate: float | None
) -> tuple[float, dict[SettingKey, Any]]:
    """Return the exchange rate of `currency`, and the change that stores `new_rate`."""
    if new_rate is not None:
        name = next((name for name in spending.rates if name.upper() == currency), currency)
        return new_rate, {("spending", "rates", name): round_amount(new_rate)}
    if (rate := spending.get_rate(currency)) is None:
        raise MissingRateError(currency)
    return rate, {}


def _add_summary(
    plan: ChangePlan, summary: Message, build_note: Callable[[], Awaitable[Text]] | None = None
) -> ChangePlan:
    """Return `plan` with `summary`, which also starts its outcome. `build_note` runs after the change."""

    async def apply_plan() -> ChangeOutcome:
        outcome = await plan.apply()
        note = await build_note() if build_note else ""
        return structs.replace(outcome, message=join_messages(" ", [summary, outcome.message, note]))

    return replace(plan, summary=summary, apply=apply_plan)
