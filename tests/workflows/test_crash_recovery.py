"""Recovery after SIGKILL of a real process. The scenarios are those of benchmarks/long_jobs.py, with a shorter goal."""

import runpy
from pathlib import Path

DRILLS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "long_jobs.py"))


def test_parallel_workflow_finishes_without_repeating_a_step():
    metrics = DRILLS["workflow"]()
    assert metrics == {"before the kill": 9, "in all": 15, "run twice": 0, "model calls, less those cut off": 14}


def test_parent_with_three_subagents_finishes_without_repeating_a_step():
    assert DRILLS["subagents"]() == {"before the kill": 6, "in all": 15, "run twice": 0, "completed reports": 3}


def test_goal_finishes_and_its_request_size_stays_bounded():
    metrics = DRILLS["goal"](75)
    assert (metrics["in all"], metrics["run twice"]) == (75, 0)
    max_request_sizes = metrics["largest request bytes by fifth"]
    assert max(max_request_sizes[3:]) < max(max_request_sizes[:2]) * 1.15
