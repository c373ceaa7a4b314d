"""The operations of `talaria usage`, `/usage` and `/api/usage`."""

from typing import Annotated

from msgspec import Meta

from talaria.models.metering import Grouping
from talaria.models.spending import reports
from talaria.runtime.operations import READ_ONLY, OperationContext, OperationGroup

USAGE = OperationGroup("usage")
DEFAULT_DAYS = 30
MAX_DAYS = 36_500
Days = Annotated[int, Meta(ge=1, le=MAX_DAYS)]


@USAGE.operation("report", effects=READ_ONLY)
async def get_usage_report(
    context: OperationContext, *, by: Grouping = "day", days: Days = DEFAULT_DAYS
) -> reports.SpendingReport:
    """Show the tokens and money spent, with subagents and background work, and how near the caps are."""
    return await reports.build_spending_report(context.runtime.models.meter, by, days)
