"""Forecasts the monthly cost from a described workload or from the ledger."""

import time
from collections.abc import Iterable
from datetime import date

from msgspec import Struct

from talaria.config.secrets import Secrets
from talaria.config.sections.agent import ContextSettings
from talaria.config.sections.models import ModelSettings
from talaria.core.compaction import DEFAULT_HISTORY_TOKENS, DEFAULT_RESULT_TOKENS, PROTECTED_RESULT_COUNT
from talaria.core.events import Usage
from talaria.core.result_limits import MAX_WORKING_SET_TOKENS, get_working_set_tokens
from talaria.models.metering import UsageMeter
from talaria.models.selection import get_base_url, select_vendor
from talaria.models.spending.price_resolver import PriceKey
from talaria.models.spending.pricing import Pricing
from talaria.models.spending.reports import get_day_range, get_total_usage
from talaria.store.ledger import UsageTotals

MONTH_DAYS = 30


class TurnProfile(Struct, frozen=True, kw_only=True):
    """The token counts of a typical turn."""

    steps: int = 8
    prefix: int = 3_000  # the size of the first request
    growth: int = 1_500  # the tokens that each step adds
    output: int = 300  # per step
    cache_share: float = 0.7
    ceiling: int | None = None  # the maximum growth past the prefix; None is unlimited

    @property
    def prompts(self) -> list[int]:
        """The prompt size of each step."""
        growths = (self.growth * step for step in range(self.steps))
        return [self.prefix + (growth if self.ceiling is None else min(growth, self.ceiling)) for growth in growths]


class MonthlyLoad(Struct, frozen=True):
    """The total `usage` of `calls` model calls, which recurs `times` times a month."""

    times: float
    usage: Usage
    calls: int = 1


class Forecast(Struct, frozen=True):
    """The forecast for one month on one model. `cost` and `total` are None if the price is unknown."""

    model: str
    input: int
    output: int
    cost: float | None
    rent: float
    total: float | None
    currency: str


def estimate_max_growth(context: ContextSettings, growth: int, window: int | None) -> int | None:
    """Return how many tokens a request can grow past its prefix, or None if masking is off.

    The latest results stay in full. Older results and messages fill their budgets and are then dropped, so they use
    half on average. During a task, each default budget is that of the working set in a context window of `window`
    tokens. If `window` is unknown, the largest such budget is assumed.
    """
    if not context.masking:
        return None
    working_set_tokens = get_working_set_tokens(window) if window else MAX_WORKING_SET_TOKENS
    result_tokens = context.result_tokens
    if result_tokens is None:
        result_tokens = max(DEFAULT_RESULT_TOKENS, working_set_tokens)
    history_tokens = context.history_tokens or max(DEFAULT_HISTORY_TOKENS, working_set_tokens)
    return PROTECTED_RESULT_COUNT * growth + (result_tokens + history_tokens) // 2


def build_profile_loads(turn: TurnProfile, turns_per_day: float) -> list[MonthlyLoad]:
    """Return a load for each step of `turn`. With caching, input that is not read from the cache is written to it."""
    loads = []
    for prompt in turn.prompts:
        cache_read = round(prompt * turn.cache_share)
        if cache_read:
            usage = Usage(0, cache_read, prompt - cache_read, turn.output)
        else:
            usage = Usage(prompt, output=turn.output)
        loads.append(MonthlyLoad(turns_per_day * MONTH_DAYS, usage))
    return loads


async def measure_recent_usage(meter: UsageMeter, days: int = 30) -> tuple[UsageTotals, int]:
    """Return the usage of the last `days` days, and the number of days since the first call in that range."""
    first_day, last_day = get_day_range(meter, days)
    first_call_day = meter.ledger.get_first_day(first_day) or last_day
    day_count = (date.fromisoformat(last_day) - date.fromisoformat(first_call_day)).days + 1
    return await get_total_usage(meter, first_day, last_day), max(day_count, 1)


def build_measured_loads(totals: UsageTotals, times: float) -> list[MonthlyLoad]:
    """Return the load of running the calls in `totals` a total of `times` times a month."""
    usage = Usage(totals.input, totals.cache_read, totals.cache_write, totals.output)
    return [MonthlyLoad(times, usage, totals.calls)] if totals.calls else []


def extrapolate_usage(totals: UsageTotals, times: float, hosting_cost: float = 0) -> Forecast:
    """Forecast the usage in `totals` multiplied by `times`, with the same models at the prices that were paid."""
    cost = None if totals.unpriced or totals.cost is None else totals.cost * times
    return _build_forecast(
        "as measured", totals.prompt * times, totals.output * times, cost, hosting_cost, totals.currency
    )


def build_price_key(section: ModelSettings, secrets: Secrets) -> PriceKey:
    """Return the key under which the price of the model in `section` is looked up. No API key is required."""
    if (vendor := select_vendor(section, secrets)) is None:
        return PriceKey("", section.name)
    base_url = section.base_url or get_base_url(vendor, secrets)
    return PriceKey(vendor.id, section.name or vendor.model, base_url, vendor.is_free(section.name))


async def forecast_month(
    meter: UsageMeter, price_key: PriceKey, loads: list[MonthlyLoad], hosting_cost: float = 0
) -> Forecast:
    pricing = await meter.prices.resolve_pricing(price_key)
    cost = _compute_cost(pricing, loads)
    return _build_forecast(
        f"{price_key.provider}:{price_key.model}".lstrip(":"),
        sum(load.times * load.usage.prompt for load in loads),
        sum(load.times * load.usage.output for load in loads),
        None if cost is None else meter.spending.convert_amount(cost, pricing.currency),
        hosting_cost,
        meter.spending.currency.upper(),
    )


def _compute_cost(pricing: Pricing, loads: Iterable[MonthlyLoad]) -> float | None:
    """Return the cost of `loads`, or None without rates. A price that depends on the hour is averaged over the day."""
    if not pricing.rates:
        return None
    hour_count = 24 if any(rate.hours for rate in pricing.rates) else 1
    timestamps = [time.time() + 3600 * hour for hour in range(hour_count)]
    costs = (
        load.times * (pricing.compute_cost(load.usage, at, load.calls) or 0) for load in loads for at in timestamps
    )
    return sum(costs) / hour_count


def _build_forecast(
    model: str, input: float, output: float, cost: float | None, hosting_cost: float, currency: str
) -> Forecast:
    cost = None if cost is None else round(cost, 6)
    total = None if cost is None else cost + hosting_cost
    return Forecast(model, round(input), round(output), cost, hosting_cost, total, currency)
