"""Validates a task's checks by running its `right` and `wrong` examples with the real tools."""

import dataclasses
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from talaria.config.home import Home
from talaria.config.settings import Settings
from talaria.core.events import Call, Reply, Usage
from talaria.core.model import Emit, ModelInfo, Request
from talaria.evals.benchmarks.task import BenchmarkTask
from talaria.evals.fixture_server import SITE_PLACEHOLDER
from talaria.evals.records import TrialResult
from talaria.evals.runner import Evaluation
from talaria.evals.suite import EvalCase, EvalSuite
from talaria.evals.trial import EvalOptions
from talaria.evals.variants import Variant
from talaria.skills.task_format import ScriptedReply

_SITE_URL = re.compile(r"http://127\.0\.0\.1:\d+")


class CheckValidation(Struct, frozen=True):
    task: str
    checks: list[str]
    problems: list[str]


class _ExampleModel:
    """A model that replays an example's scripted replies, and then answers "Done." to every request."""

    info = ModelInfo(name="example", provider="local", window=1_000_000)

    def __init__(self, replies: Sequence[ScriptedReply]) -> None:
        self._replies = iter(replies)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        reply = next(self._replies, "Done.") if request.tools else "Earlier work."
        url_match = _SITE_URL.search(" ".join(getattr(message, "text", "") for message in request.messages))
        url = url_match[0] if url_match else SITE_PLACEHOLDER
        zero_usage = Usage(cost=0.0)
        if isinstance(reply, str):
            return Reply(reply.replace(SITE_PLACEHOLDER, url), usage=zero_usage)
        calls = (
            Call("", name, json.dumps(arguments).replace(SITE_PLACEHOLDER, url)) for name, arguments in reply.items()
        )
        return Reply(calls=tuple(calls), usage=zero_usage)


async def validate_grader(home: Home, suite: EvalSuite, task: BenchmarkTask, options: EvalOptions) -> CheckValidation:
    """Build the workspace of `task`, and run its grader on an attempt that only says "Done."."""
    # The scripted attempt makes no call, so it needs none of the task's services.
    offline_task = dataclasses.replace(task, tags=(), prerequisites=())
    trial = await _run_script(home, dataclasses.replace(suite, cases=(offline_task,)), (), options)
    if not trial.grade:
        return CheckValidation(task.name, [], [trial.reason])
    return CheckValidation(task.name, list(trial.grade.automated.breakdown) if trial.grade.automated else [], [])


async def validate_checks(home: Home, case: EvalCase, allow: tuple[str, ...] = ()) -> CheckValidation:
    """Validate the checks of `case`.

    The right example must pass, each wrong example and an empty run must fail, and each check must fail at least once.
    """
    task = case.task
    errors = []
    if task.right and not (trial := await _run_example(home, case, task.right, allow)).success:
        errors.append(f"the right example fails: {trial.reason}")
    failed_checks: set[str] = set()
    for number, replies in enumerate(((), *task.wrong)):
        trial = await _run_example(home, case, replies, allow)
        failed_checks |= {result.check for result in trial.findings if result.problem}
        if trial.success:
            errors.append(f"wrong example {number} passes" if number else 'saying only "Done." passes')
        elif not trial.findings:
            errors.append(trial.reason)
    errors += (f"no wrong example fails `{check}`" for check in task.checks if check not in failed_checks)
    return CheckValidation(task.name, task.checks, list(dict.fromkeys(errors)))


async def _run_example(
    home: Home, case: EvalCase, replies: Sequence[ScriptedReply], allow: tuple[str, ...]
) -> TrialResult:
    return await _run_script(home, EvalSuite(case.name, (case,)), replies, EvalOptions(allow=allow))


async def _run_script(
    home: Home, suite: EvalSuite, replies: Sequence[ScriptedReply], options: EvalOptions
) -> TrialResult:
    suite = dataclasses.replace(suite, hidden_paths=(*suite.hidden_paths, home.root))
    with tempfile.TemporaryDirectory(prefix="talaria-proof-") as temp_directory:
        empty_home = Home(Path(temp_directory).resolve(), home.environ)
        variant = Variant("example", empty_home, Settings())
        evaluation = Evaluation(suite, [variant], dataclasses.replace(options, clean=True), _ExampleModel(replies))
        await evaluation.run(results := evaluation.open_results(empty_home))
        return results.list_trials()[0]
