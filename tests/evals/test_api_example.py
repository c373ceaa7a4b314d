import json
import subprocess
import sys
from pathlib import Path

from support.provider import MODEL, Call, FakeProvider, Reply

EXAMPLE = Path(__file__).parents[2] / "examples/api_testing/agent.py"
KINDS = ("normal", "unauthorised", "missing_parameter", "out_of_range")
ORDER = {"item": "tea", "quantity": 2}
VALUES = {
    "createOrder": (ORDER, ORDER, {"item": "tea"}, ORDER | {"quantity": 101}),
    "listOrders": ({"limit": 5}, {"limit": 5}, {}, {"limit": 51}),
}


def test_api_example_finds_the_bug_and_refuses_an_incomplete_report(harness):
    steps = [("read_spec", {}), ("write_report", {"summary": "All fine."})]
    steps.append(("build_case", {"operation": "createOrder", "kind": "out_of_range", "values": ORDER}))
    cases = [(name, *case) for name, values in VALUES.items() for case in zip(KINDS, values, strict=True)]
    for number, (name, kind, values) in enumerate(cases, 1):
        steps.append(("build_case", {"operation": name, "kind": kind, "values": values}))
        steps += [("call_http", {"case": number}), ("assert_response", {"case": number})]
    steps.append(("write_report", {"summary": "The maximum is not enforced."}))
    replies = iter([Reply(calls=[Call(name, json.dumps(arguments)) for name, arguments in steps]), Reply("One bug.")])
    with FakeProvider() as provider:
        provider.script = lambda _: next(replies)
        harness.home.config.write_text(f"model: {{provider: custom, name: {MODEL}, base_url: '{provider.base_url}'}}")
        result = subprocess.run(
            [sys.executable, EXAMPLE], env=harness.environ, cwd=harness.workspace, capture_output=True
        )
        provider.shutdown()
    assert (result.returncode, result.stderr) == (0, b"")
    last_request = provider.requests[-1]
    report = (harness.workspace / "report.md").read_text()
    assert (
        "Not covered yet" in last_request.results[1]
        and "kind normal" in last_request.results[2]
        and "demo-token" not in last_request.text()
    )
    assert "7 of 8 cases passed." in report and "101} | 400 | 201 | **FAIL** |" in report
