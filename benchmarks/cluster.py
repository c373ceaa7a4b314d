"""Run two front ends and three shards on a real Temporal server, without faults (calm) and with them (storm).

python benchmarks/cluster.py [--messages 2000] [--tenants 10] [--only calm|storm]
It needs `temporal` on PATH. The model is scripted and answers immediately; each message runs one real command.
The faults are killed processes, a frozen worker and a tenant move.
"""

import argparse
import asyncio
import json
import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.cluster import start_cluster, wait_until
from support.cluster_chaos import MUST_BE_ZERO, ChaosScenario

PEAK_TO_MEAN_RATIO = 3  # load in the busiest hour, relative to the mean
TARGET_UTILIZATION = 0.6  # of each core, at the peak


async def run_scenario(directory: Path, message_count: int, tenant_count: int, *, inject_faults: bool) -> dict:
    with start_cluster(directory) as cluster:
        scenario = ChaosScenario(cluster, message_count, tenant_count)
        fault_plan = []
        await scenario.start()
        if inject_faults:
            standby = cluster.start_worker("b")
            await wait_until(lambda: standby.search_log("standing by"))
            fault_plan = [
                (0.05, scenario.kill_frontend),
                (0.15, partial(scenario.kill_worker, "a")),
                (0.35, partial(scenario.freeze_worker, "b", standby)),
                (0.55, scenario.kill_frontend),
                (0.65, partial(scenario.kill_worker, "c")),
                (0.80, partial(scenario.move_tenant, "t00", "b")),
            ]
        report = await scenario.run(fault_plan)
        report["messages a second"] = round(report["messages"] / report["seconds"], 1)
        report["peak MiB"] = {kind: processes[-1].measure_peak_mib() for kind, processes in cluster.processes.items()}
        database_bytes = sum(path.stat().st_size for path in directory.glob("*/tenants/*/state.db"))
        return report | {"load": round(os.getloadavg()[0], 1), "shards' stores, MiB": round(database_bytes / 2**20, 1)}


def print_projection(cpu_ms_per_message: dict[str, float]) -> None:
    print(
        f"\nA PROJECTION from the CPU times above: a peak of {PEAK_TO_MEAN_RATIO} times the mean, "
        f"cores {TARGET_UTILIZATION:.0%} busy.\n"
    )
    print("| Requests a day | At the peak, a second | Cores: fronts | Cores: shards | Cores: Temporal |")
    print("|--:|--:|--:|--:|--:|")
    for daily_requests in (10**6, 10**8):
        rate = daily_requests / 86_400 * PEAK_TO_MEAN_RATIO
        cores = (
            math.ceil(rate * cpu_ms_per_message[kind] / 1000 / TARGET_UTILIZATION)
            for kind in ("front", "shards", "temporal")
        )
        print(f"| {daily_requests:,} | {rate:,.0f} | {' | '.join(map(str, cores))} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=2000)
    parser.add_argument("--tenants", type=int, default=10)
    parser.add_argument("--only", choices=("calm", "storm"))
    parser.add_argument("--keep", type=Path, help="keep the logs and data in this directory")
    options = parser.parse_args()
    failed = False
    for name in [options.only] if options.only else ["calm", "storm"]:
        with tempfile.TemporaryDirectory() as temp_directory:
            directory = (options.keep or Path(temp_directory)).resolve() / name
            directory.mkdir(parents=True)
            report = asyncio.run(
                run_scenario(directory, options.messages, options.tenants, inject_faults=name == "storm")
            )
        print(name, json.dumps(report, indent=1), flush=True)
        failed |= any(report[counter] for counter in MUST_BE_ZERO)
        if name == (options.only or "calm"):
            print_projection(report["CPU ms a message"])
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
