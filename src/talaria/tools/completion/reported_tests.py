"""Checks an answer's claim that the tests pass against the turn's last test run."""

import re

from talaria.core.text import truncate_line
from talaria.core.text_heuristics import split_sentences
from talaria.tools.completion.turn_record import RecordedCall, TurnRecord

_PASS_CLAIM = re.compile(
    r"\b(?:tests?|suite|specs?|checks)\b[^.\n]{0,40}?\b(?:pass(?:es|ed|ing)?|green|succeed(?:s|ed)?)\b"
    r"|\ball\b[^.\n]{0,20}\b(?:pass(?:es|ed|ing)?|green)\b|\b\d+ passed\b"
    r"|\bpass(?:es|ing) (?:all|the)\b[^.\n]{0,20}tests"
    r"|тест\w*[^.\n]{0,40}?(?:прох[оа]дя?и?т|прош[её]?л[иа]?|пройден\w*|зел[её]н\w+)|测试[^。\n]{0,20}通过|通过了?[^。\n]{0,10}测试",
    re.IGNORECASE,
)
_QUALIFICATION = re.compile(
    r"n['’]t\b|\b(?:not|should|if|once|until|except|but)\b|\b(?:не|кроме|если|должн\w+|но)\b|未|没|不|除", re.IGNORECASE
)
_REPORTED_FAILURE = re.compile(
    r"(?<!\b0 )(?<!\bno )(?:\bstill fail|\b(?:fails?|failures?)\b|\b\d+ (?:tests? )?(?:failed|failing|errors?)\b)"
    r"|pre-?existing|unrelated|\bпадает|\bпадают|не прох[оа]д|不通过|未通过|仍.{0,6}失败|个.{0,4}失败",
    re.IGNORECASE,
)
_TEST_COMMAND = re.compile(
    r"(?:^|[;&|(\n]|\b(?:run|exec|npx|timeout \S+|time|-m))\s*(?:\w+=\S*\s+)*(?:\S*/)?"
    r"(?:py\.?test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats|(?:run[_-]?)?tests?(?:\.sh)?(?=\s*(?:$|[|;]|2>|-[qvx]\b))"
    r"|(?:npm|pnpm|yarn|bun|deno|go|cargo|make|just|mvnw?|gradlew?|dotnet|mix|swift|rake)\s+(?:-\S+\s+|run\s+)*(?:test|check|verify)"
    r"|node\s+--test|python[\d.]*\s+(?:\S*/)?(?:test_\w+\.py|\w+_test\.py|manage\.py\s+test))(?![\w./-])"
)
# A runner's summary. It decides when a pipe or a later command has replaced the exit status.
_FAILURE_SUMMARY = re.compile(
    r"\b[1-9]\d* (?:failed|failing|failures?)\b|\b[1-9]\d* errors? in \d|^FAILED\b|^(?:--- )?FAIL\b|test result: FAILED"
    r"|^\W*fail [1-9]|BUILD FAIL|Failures: [1-9]",
    re.MULTILINE,
)
_SUCCESS_SUMMARY = re.compile(r"\b\d+ (?:passed|passing)\b|^OK\b|^ok\s|test result: ok|BUILD SUCCESS", re.MULTILINE)


def check_test_claim(answer: str, record: TurnRecord) -> list[str]:
    """Return a sentence if `answer` says that the tests pass, although the last run in `record` failed."""
    claims = (sentence for sentence in split_sentences(answer) if _PASS_CLAIM.search(sentence))
    if all(map(_QUALIFICATION.search, claims)) or _REPORTED_FAILURE.search(answer):
        return []
    command = ""
    has_failed = False
    for recorded in record.calls:
        if recorded.call.name != "process" and _TEST_COMMAND.search(recorded.command):
            command = recorded.command
            has_failed = _has_failed(recorded)
        elif command and recorded.call.name == "process" and (outcome := _read_summary(recorded)) is not None:
            has_failed = outcome
    if not has_failed:
        return []
    return [f"Your answer says that the tests pass, but the last run failed: `{truncate_line(command, 200)}`."]


def _has_failed(recorded: RecordedCall) -> bool:
    outcome = _read_summary(recorded)
    return bool(recorded.result and recorded.result.error) if outcome is None else outcome


def _read_summary(recorded: RecordedCall) -> bool | None:
    """Return whether the last summary line in the call's output reports a failure, or None if there is none."""
    lines = recorded.result.text.splitlines() if recorded.result else []
    for line in reversed(lines):
        if _FAILURE_SUMMARY.search(line):
            return True
        if _SUCCESS_SUMMARY.search(line):
            return False
    return None
