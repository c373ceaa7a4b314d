"""A reduced version of benchmarks/cluster.py."""

from functools import partial

import pytest

from support.cluster import wait_until
from support.cluster_chaos import MUST_BE_ZERO, ChaosScenario


@pytest.mark.timeout(600)
async def test_messages_and_jobs_run_exactly_once_and_in_order_despite_kills_and_a_freeze(cluster):
    scenario = ChaosScenario(cluster, messages=36, tenants=3)
    await scenario.start()
    standby = cluster.start_worker("b")
    await wait_until(lambda: standby.search_log("standing by"))
    faults = scenario.combine_faults(
        scenario.kill_frontend, partial(scenario.kill_worker, "a"), partial(scenario.freeze_worker, "b", standby)
    )
    report = await scenario.run([(0.2, faults)])
    assert {name: report[name] for name in MUST_BE_ZERO} == dict.fromkeys(MUST_BE_ZERO, 0)
    assert (report["messages"], report["jobs"], len(report["recovery, s"])) == (36, 3, 2)
