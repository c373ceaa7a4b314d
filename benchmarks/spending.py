"""Measure the CPU time of metering a call and of a report as the ledger grows: python benchmarks/spending.py"""

import asyncio
import tempfile
import time
from pathlib import Path

from talaria.config.settings import Settings
from talaria.core.events import Budget, Reply, Usage
from talaria.core.model import ModelInfo, Request, UserMessage
from talaria.models.metering import UsageMeter
from talaria.models.spending import reports
from talaria.store.database import Database

CALL_COUNT = 500
# Rows spread over a year, with a running sum for each turn.
INSERT_ROWS_SQL = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?1)
INSERT INTO ledger SELECT NULL, 0, date('now', (i * 365 / ?1 - 365) || ' days'), 'c' || (i / 50) || ':' || (i / 5),
    'c' || (i / 50), 'chat', 'p', 'm', 'settings', 900, 100, 0, 50, 0, 0.001, 'USD', 0 FROM n
"""
INSERT_SUMS_SQL = """
INSERT INTO ledger_sums SELECT 'turn', account, 'USD', count(*), sum(input), 0, 0, 0, 0, total(cost), 0, 0
FROM ledger GROUP BY account
"""


class InstantModel:
    info = ModelInfo(name="m", provider="p", window=100_000)

    async def complete(self, request, emit):
        return Reply("ok", usage=Usage(1_000, output=10))


async def measure_ledger(row_count: int, directory: Path) -> None:
    db = Database(directory / "state.db")
    db.execute(INSERT_ROWS_SQL, (row_count,))
    db.execute(INSERT_SUMS_SQL)
    meter = UsageMeter(Settings(), db)
    model = meter.wrap_model(InstantModel(), is_free=True)
    request = Request(messages=(UserMessage("Hello"),), conversation="x", budget=Budget(account="x:1"))
    started_at = time.process_time()
    for _ in range(CALL_COUNT):
        await model.complete(request, print)
    metered_at = time.process_time()
    await reports.build_spending_report(meter, "model")
    print(
        f"{row_count:>9,} rows: {(metered_at - started_at) / CALL_COUNT * 1000:.2f} ms a call, "
        f"{(time.process_time() - metered_at) * 1000:.0f} ms for a 30-day report"
    )
    db.close()


if __name__ == "__main__":
    for size in (1_000, 1_000_000):
        with tempfile.TemporaryDirectory() as temp_directory:
            asyncio.run(measure_ledger(size, Path(temp_directory)))
