"""Endpoints for spending, spending caps and the monthly forecast."""

from msgspec import Struct

from talaria.models.metering import Grouping
from talaria.models.spending import forecast, reports
from talaria.runtime.usage_operations import DEFAULT_DAYS, USAGE, Days, get_usage_report
from talaria.server.operation_adapter import OperationRoutes, create_context
from talaria.server.route import RequestContext, route

_ROUTES = OperationRoutes(USAGE, "/api/usage")


class UsageForecastResponse(Struct):
    """`month` extrapolates the last `days` at the prices that were paid. It is null if they had no model call."""

    days: int
    month: forecast.Forecast | None


@_ROUTES.route(get_usage_report, "GET /api/usage", operation_id="usage_usage")
async def get_usage(call: RequestContext, by: Grouping = "day", days: Days = DEFAULT_DAYS) -> reports.SpendingReport:
    """Get tokens, cost and cache share by group, and the spending caps. A null `cost` means unknown, not free."""
    return await get_usage_report(create_context(call), by=by, days=days)


@route("GET /api/usage/forecast", "read", operation_id="usage_outlook")
async def get_forecast(call: RequestContext, days: Days = DEFAULT_DAYS) -> UsageForecastResponse:
    """Forecast a month's cost from the usage of the last `days`."""
    meter = call.runtime.models.meter
    totals, measured_days = await forecast.measure_recent_usage(meter, days)
    month = forecast.extrapolate_usage(totals, forecast.MONTH_DAYS / measured_days, meter.spending.rent)
    return UsageForecastResponse(measured_days, month if totals.calls else None)


# The route table reads a module's global variables.
globals().update(_ROUTES.generate_routes(__name__))
