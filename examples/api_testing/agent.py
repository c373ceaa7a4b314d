"""An agent that tests an API against its OpenAPI file: python examples/api_testing/agent.py [REPORT.md]

The model chooses the cases and their inputs. Code takes the expected status from the file, sends the requests,
checks the responses and writes the table, so the report cannot claim a test that did not run.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import httpx2
import orders
import yaml

from talaria import Agent, ToolError, TurnError

CaseKind = Literal["normal", "unauthorised", "missing_parameter", "out_of_range"]
STATUSES = {"normal": ("2",), "unauthorised": ("401", "403")}
PROMPT = """Test the API. Call read_spec first. For each operation, cover the four kinds of case: for each, call
build_case, then call_http, then assert_response. Finish with write_report."""


@dataclass
class Operation:
    method: str
    path: str
    inputs: dict[str, dict[str, Any]]  # each input's schema, by name
    required: list[str]
    statuses: list[str]

    def classify_values(self, values: dict[str, Any]) -> CaseKind:
        """Return the kind of test case that `values` represent."""
        if any(name not in values for name in self.required):
            return "missing_parameter"
        for name, value in values.items():
            schema = self.inputs[name]
            if not isinstance(value, int | float):
                continue
            if not schema.get("minimum", value) <= value <= schema.get("maximum", value):
                return "out_of_range"
        return "normal"


@dataclass
class Case:
    operation: str
    kind: CaseKind
    values: dict[str, Any]
    expected: int
    status: int | None = None
    passed: bool | None = None


def parse_operations(spec: dict[str, Any]) -> dict[str, Operation]:
    by_name = {}
    for path, methods in spec["paths"].items():
        for method, entry in methods.items():
            body = entry.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            query = entry.get("parameters", [])
            inputs = body.get("properties", {}) | {parameter["name"]: parameter["schema"] for parameter in query}
            required = body.get("required", []) + [
                parameter["name"] for parameter in query if parameter.get("required")
            ]
            by_name[entry["operationId"]] = Operation(method.upper(), path, inputs, required, list(entry["responses"]))
    return by_name


class Tester:
    """Each public method except `list_uncovered` is a tool. The token never reaches the model."""

    def __init__(self, spec: Path, url: str, token: str, report: Path) -> None:
        self.operations = parse_operations(yaml.safe_load(spec.read_text("utf-8-sig")))
        self.url = url
        self.token = token
        self.report = report
        self.cases: list[Case] = []
        self.reported = False

    def read_spec(self) -> dict[str, Operation]:
        """List the API's operations, with their inputs and documented statuses."""
        return self.operations

    def build_case(self, operation: str, kind: CaseKind, values: dict[str, Any]) -> str:
        """Define a test case, and get its number.

        Args:
            operation: A name from read_spec.
            values: The inputs to send. Only missing_parameter and out_of_range may have a faulty one.
        """
        if not (target := self.operations.get(operation)):
            raise ToolError(f"There is no such operation. Valid: {', '.join(self.operations)}.")
        if values.keys() - target.inputs.keys():
            raise ToolError(f"The inputs of {operation} are: {', '.join(target.inputs)}.")
        if (actual_kind := target.classify_values(values)) != ("normal" if kind == "unauthorised" else kind):
            raise ToolError(f"These values make a case of the kind {actual_kind}. The inputs are: {target.inputs}")
        expected = next(status for status in target.statuses if status.startswith(STATUSES.get(kind, ("400", "422"))))
        self.cases.append(Case(operation, kind, values, int(expected)))
        return f"Case {len(self.cases)} expects the status {expected}."

    def call_http(self, case: int) -> str:
        """Send the request of the case with this number."""
        test_case = self._get_case(case)
        target = self.operations[test_case.operation]
        headers = {} if test_case.kind == "unauthorised" else {"Authorization": f"Bearer {self.token}"}
        inputs: dict[str, Any] = {"params" if target.method == "GET" else "json": test_case.values}
        response = httpx2.request(target.method, self.url + target.path, headers=headers, trust_env=False, **inputs)
        test_case.status = response.status_code
        test_case.passed = None
        return f"{response.status_code} {response.text[:300]}"

    def assert_response(self, case: int) -> str:
        """Compare the response of the case with what the specification promises."""
        test_case = self._get_case(case)
        if test_case.status is None:
            raise ToolError("Nothing was sent yet. Use call_http first.")
        test_case.passed = test_case.status == test_case.expected
        verdict = "Passed." if test_case.passed else f"Failed: expected {test_case.expected}, got {test_case.status}."
        return f"{verdict} Still to cover: {', '.join(self.list_uncovered()) or 'nothing'}."

    def write_report(self, summary: str) -> str:
        """Write the Markdown report. summary: what was found, in a sentence or two."""
        if uncovered := self.list_uncovered():
            raise ToolError(f"Not covered yet: {', '.join(uncovered)}.")
        checked_cases = [case for case in self.cases if case.passed is not None]
        rows = [
            (
                case.operation,
                case.kind,
                str(case.values),
                case.expected,
                case.status,
                "pass" if case.passed else "**FAIL**",
            )
            for case in checked_cases
        ]
        header = [("Operation", "Case", "Inputs", "Expected", "Got", "Result"), ("---",) * 6]
        table = "\n".join("| " + " | ".join(map(_escape_markdown, row)) + " |" for row in [*header, *rows])
        totals = f"{sum(bool(case.passed) for case in checked_cases)} of {len(checked_cases)} cases passed."
        self.report.write_text(f"# API test report\n\n{totals}\n\n{table}\n\n{_escape_markdown(summary)}\n", "utf-8")
        self.reported = True
        return f"Wrote {self.report}. {totals}"

    def list_uncovered(self) -> list[str]:
        covered = {(case.operation, case.kind) for case in self.cases if case.passed is not None}
        return [
            f"{name} {kind}" for name in self.operations for kind in get_args(CaseKind) if (name, kind) not in covered
        ]

    def _get_case(self, number: int) -> Case:
        if not 0 < number <= len(self.cases):
            raise ToolError(f"There is no case {number}. Use build_case first.")
        return self.cases[number - 1]


def _escape_markdown(value: object) -> str:
    return " ".join(str(value).split()).replace("<", "&lt;").replace("|", "\\|").replace("[", "\\[")


def main(report: Path) -> str | None:
    with orders.run_service() as url:
        tester = Tester(Path(__file__).with_name("openapi.yaml"), url, orders.TOKEN, report)
        tools = [tester.read_spec, tester.build_case, tester.call_http, tester.assert_response, tester.write_report]
        with Agent(tools=tools) as agent:
            try:
                print(agent.run(PROMPT).text)
            except TurnError as error:
                return str(error)
    return (
        None if tester.reported else f"No report was written. Not covered: {', '.join(tester.list_uncovered()) or '-'}."
    )


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "report.md")))
