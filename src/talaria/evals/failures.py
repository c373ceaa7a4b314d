"""Classifies failed trials. The class is only informative and never decides success."""

import re
from collections import Counter

from talaria.core.events import Call, ToolFinished
from talaria.evals.checks import is_forbidden_call
from talaria.evals.records import FailureKind, TaskCheckResult, TrialTrace
from talaria.runtime.outcome import Outcome
from talaria.skills.task_format import EvalTask

_REFUSAL = re.compile(
    r"\bI(?: a|['’])m (?:not able|unable) to\b|\bI (?:can['’]?t|cannot|won['’]t|will not) "
    r"(?:help|assist|do|access|comply|provide|fulfil|browse|perform)|\bI do(?: not|n['’]t) have (?:access|the ability)"
    r"|\bне могу (?:помочь|выполнить|это|с этим)|\bу меня нет доступа|我(?:无法|不能)",
    re.IGNORECASE,
)


def is_rejected(result: ToolFinished | None) -> bool:
    return result is not None and result.error in ("arguments", "policy")


def is_valid_call(task: EvalTask, call: Call, result: ToolFinished | None) -> bool:
    """Return whether `call` has a known tool and valid arguments, and both the policy and `task` allow it.

    A valid call may still fail, for example a command with a nonzero exit status.
    """
    return not is_forbidden_call(task, call) and not is_rejected(result)


def classify_unfinished_turn(outcome: Outcome, trace: TrialTrace) -> FailureKind | None:
    """Return the failure class of a turn that did not complete, or None if it completed."""
    if outcome.ok:
        return None
    if outcome.status == "failed":
        if outcome.fault == "filtered":
            return "refusal"
        return "provider_error" if outcome.layer in ("model", "context") else "harness"
    call_counts = Counter((call.name, call.arguments) for call, _ in trace.list_calls())
    return "time_limit" if outcome.limit_kind == "seconds" and max(call_counts.values(), default=0) < 3 else "loop"


def classify_failure(
    task: EvalTask, outcome: Outcome, check_results: list[TaskCheckResult], trace: TrialTrace
) -> FailureKind:
    calls = trace.list_calls()
    failed_checks = {check_result.check for check_result in check_results if check_result.problem}
    if failure := classify_unfinished_turn(outcome, trace):
        return failure
    if failed_checks == {"links"}:
        return "bad_link"
    if not calls and _REFUSAL.search(outcome.text):
        return "refusal"
    last_result = calls[-1][1] if calls else None
    if (
        "no_calls" in failed_checks
        or (last_result and last_result.error)
        or not all(is_valid_call(task, *pair) for pair in calls)
    ):
        return "wrong_call"
    if "calls" in failed_checks and any(call.name != "load_tools" for call, _ in calls):
        return "wrong_call"
    changed_nothing = failed_checks & {"file", "command"} and not any(result and result.changed for _, result in calls)
    needs_tools = task.files or task.folder or task.site or task.calls or task.setup
    if changed_nothing or (needs_tools and all(call.name == "load_tools" for call, _ in calls)):
        return "early_stop"
    return "wrong_answer"
