"""Measure agents against a scripted model, interleaved; print a Markdown table and JSON.

Needs Linux (unshare, ip), openssl and tiktoken, with TIKTOKEN_CACHE_DIR holding the
o200k_base vocabulary. See agents.py for the variables that name the executables.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median

import procs
import tokens
from agents import AGENTS, Agent
from botapi import FakeTelegram
from long_runs import LONG_RUNS
from model import ScriptedModel
from scenarios import COMPARISON_SCENARIOS, Harness, Metrics, Scenario, warm_up

SCENARIOS = COMPARISON_SCENARIOS | LONG_RUNS
QUICK_SCENARIOS = ["ping", "loop", "dig", "parallel", "gateway", "cli", "install"]
QUICK_AGENTS = ["hermes+skills", "nanobot", "talaria"]
REPEATED_SCENARIOS = {"ping", "loop", "parallel", "cli"}  # the rest are slow or deterministic, and run once
PRECOMPILED_SCENARIOS = {"gateway", "cli"}  # run once unmeasured per scratch directory, to fill the bytecode cache


@dataclass
class Result:
    scenario: str
    agent: str
    load: float  # the machine's one-minute load average when the run ended
    figures: Metrics = field(default_factory=dict)
    error: str | None = None


def run_scenario(harness: Harness, agent: Agent, scenario: Scenario, save_requests: bool = False) -> Result:
    harness = replace(harness, label=f"{scenario.__name__}-{agent.name}")
    started_at = time.monotonic()
    figures = {}
    error = None
    try:
        figures = scenario(harness, agent)
    except (RuntimeError, OSError, subprocess.TimeoutExpired) as exception:
        error = f"{exception} (see {harness.log})"
    if save_requests:
        harness.save_requests()
    print(f"{harness.label}: {time.monotonic() - started_at:.1f} s {error or ''}", file=sys.stderr)
    return Result(scenario.__name__, agent.name, round(os.getloadavg()[0], 2), figures, error)


def create_template(harness: Harness, agent: Agent, save_requests: bool) -> Result:
    """Warm up a new home, and save a copy as the template from which later runs start."""
    for directory in (agent.home, agent.template):
        shutil.rmtree(directory, ignore_errors=True)
    result = run_scenario(harness, agent, warm_up, save_requests)
    if not result.error:
        shutil.copytree(agent.home, agent.template, symlinks=True)
    return result


def restore_home(agent: Agent) -> None:
    shutil.rmtree(agent.home, ignore_errors=True)
    shutil.copytree(agent.template, agent.home, symlinks=True)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def format_table(results: list[Result], names: list[str]) -> str:
    """Return a Markdown table of each metric's median over the rounds, with a column per agent in `names`."""
    lines = [f"| scenario | figure | {' | '.join(names)} |", "|---|---|" + "--:|" * len(names)]
    rows = dict.fromkeys((result.scenario, metric) for result in results for metric in result.figures)
    for scenario, metric in rows:
        matching = [result for result in results if result.scenario == scenario and metric in result.figures]
        columns = [[result.figures[metric] for result in matching if result.agent == name] for name in names]
        cells = [format_number(median(column)) if column else "-" for column in columns]
        lines.append(f"| {scenario} | {metric} | {' | '.join(cells)} |")
    loads = [result.load for result in results]
    lines += ["", f"Load average {min(loads)} to {max(loads)} on {os.cpu_count()} cores."]
    lines += [f"- FAILED {result.scenario}, {result.agent}: {result.error}" for result in results if result.error]
    return "\n".join(lines)


def format_json(results: list[Result]) -> str:
    return json.dumps([asdict(result) for result in results])


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, help=f"default all, or {QUICK_AGENTS} with --quick")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument(
        "--rounds", type=int, help=f"runs of {sorted(REPEATED_SCENARIOS)}; default 5, or 1 with --quick"
    )
    parser.add_argument("--quick", action="store_true", help="one round, a 5 s idle, no api or gateway_dig")
    parser.add_argument("--scratch", type=Path, default=Path(tempfile.gettempdir()) / "agent-rig")
    parser.add_argument("--json", type=Path, help="write the JSON here instead of printing it")
    parser.add_argument("--reuse-homes", action="store_true", help="skip the warm-up if the scratch has one")
    parser.add_argument("--keep-requests", action="store_true", help="save request bodies beside the logs")
    return parser.parse_args()


def main() -> int:
    args = parse_args()
    procs.isolate()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # PID 1 would ignore it
    tokens.count_tokens("fail now if the vocabulary is missing")
    scratch_directory = args.scratch.resolve()
    for name in ("logs", "cache"):
        (scratch_directory / name).mkdir(parents=True, exist_ok=True)
    harness = Harness(ScriptedModel(), FakeTelegram(scratch_directory), scratch_directory / "logs", args.quick)
    requested = args.agents or (QUICK_AGENTS if args.quick else list(AGENTS))
    agents = [agent for name in requested if (agent := AGENTS[name](scratch_directory)).is_available]
    names = [agent.name for agent in agents]
    if skipped := [name for name in requested if name not in names]:
        print(f"skipped, not installed: {', '.join(skipped)}", file=sys.stderr)
    if not agents:
        return 2

    cold_agents = [agent for agent in agents if not (args.reuse_homes and agent.template.exists())]
    results = [create_template(harness, agent, args.keep_requests) for agent in cold_agents]
    ready_agents = [agent for agent in agents if agent.template.exists()]
    for name in args.scenarios or (QUICK_SCENARIOS if args.quick else SCENARIOS):
        rounds = (args.rounds or (1 if args.quick else 5)) if name in REPEATED_SCENARIOS else 1
        for agent in ready_agents * rounds:
            marker_file = scratch_directory / "cache" / f"{agent.prefix}-{name}.compiled"
            if name in PRECOMPILED_SCENARIOS and not marker_file.exists():
                restore_home(agent)
                run_scenario(replace(harness, quick=True), agent, SCENARIOS[name])
                marker_file.touch()
            restore_home(agent)
            results.append(run_scenario(harness, agent, SCENARIOS[name], args.keep_requests))
            (scratch_directory / "results.json").write_text(format_json(results))  # survives an interrupted run

    print(format_table(results, names))
    if args.json:
        args.json.write_text(format_json(results))
    else:
        print(f"\n```json\n{format_json(results)}\n```")
    return int(any(result.error for result in results))


if __name__ == "__main__":
    sys.exit(main())
