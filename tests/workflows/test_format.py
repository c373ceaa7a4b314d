"""Reading, validating and saving workflow files."""

import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.config import typed_yaml
from talaria.core.errors import UsageError
from talaria.workflows import expressions, quoting
from talaria.workflows.schema import Workflow, WorkflowStep, dump_workflow
from talaria.workflows.service import WorkflowsService

TEXT = st.text(st.characters(exclude_categories=("Cs",), exclude_characters="\0"), max_size=30)


@pytest.fixture
async def library(harness):
    return WorkflowsService.of(harness.open_runtime()).library


@pytest.mark.parametrize(
    ("steps", "expected_error"),
    [
        ("", "0 steps"),
        ("{id: a}", "exactly one of"),
        ("{id: a, run: x, prompt: y}", "prompt and run"),
        ("{id: a, promt: x}", "Did you mean 'prompt'"),
        ("{id: a, run: x}, {id: a, run: y}", "two steps"),
        ("{id: a-b, run: x}", "letters, digits"),
        ("{id: a, run: x, model: m}", "`model` does nothing"),
        ("{id: a, run: x, concurrency: 2}", "needs `for_each`"),
        ("{id: a, tool: reed_file}", "Did you mean 'read_file'"),
        ("{id: a, tool: read_file}", "needs 'path'"),
        ("{id: a, tool: read_file, with: {path: x, file: y}}", "no argument 'file'"),
        ("{id: a, tool: run_workflow, with: {name: x}}", "no tool"),
        ("{id: a, skill: none, prompt: x}", "none"),
        ("{id: a, prompt: x, tools: [nope]}", "no tool or toolset"),
        ("{id: a, prompt: '{{ inputs.x }}'}", "no input 'x'"),
        ("{id: a, prompt: '{{ item }}'}", "no name 'item'"),
        ("{id: a, prompt: '{{ inputs'}", "not closed"),
        ("{id: a, prompt: '{{ steps.b.output }}'}, {id: b, run: x}", "runs later"),
        ("{id: p, parallel: [{id: a, run: x}, {id: b, prompt: '{{ steps.a.ok }}'}]}", "beside this step"),
        ("{id: a, run: x}, {id: b, when: steps.a.output.n, run: x}", "no output of a named 'n'"),
        ("{id: a, when: '__import__(\"os\")', run: x}", "the functions are"),
        ("{id: a, when: '9 ** 9', run: x}", "only names"),
    ],
)
async def test_invalid_workflow_is_rejected_with_the_cause(library, steps, expected_error):
    with pytest.raises(UsageError, match=re.escape(expected_error)):
        library.save_workflow("job", f"steps: [{steps}]")
    assert not library.directory.exists()


async def test_every_error_has_its_line_number(library):
    with pytest.raises(UsageError) as error:
        library.validate_source("steps:\n  - id: a\n  - id: b\n    run: x\n    when: nope\n")
    assert re.findall(r"line (\d)", str(error.value)) == ["2", "3"]


async def test_library_accepts_bom_crlf_and_any_name_case_and_lists_broken_files(library):
    library.directory.mkdir()
    (library.directory / "Отчёт.YML").write_bytes(
        "\ufeffsteps:\r\n  - id: шаг\r\n    prompt: |\r\n      no\r\n".encode()
    )
    (library.directory / "broken.yaml").write_text("steps:\n\t- id: a")
    assert library.load_workflow("отчёт").steps == (WorkflowStep("шаг", prompt="no\n"),)
    assert [(summary.name, "tabs" in summary.problem) for summary in library.list_workflows()] == [
        ("broken", True),
        ("consensus", False),
        ("отчёт", False),
    ]
    with pytest.raises(UsageError, match="no name"):
        library.save_workflow("../config", library.read_source("отчёт"))


async def test_documentation_examples_are_valid(library):
    page = (Path(__file__).parents[2] / "docs" / "workflows.md").read_text("utf-8")
    examples = re.findall(r"^```yaml\n(# workflows/.*?)^```", page, re.M | re.S)
    assert examples and all(library.validate_source(text).steps for text in examples)


@given(TEXT.filter(bool), TEXT)
def test_dump_and_parse_round_trip(prompt, value):
    nested_step = WorkflowStep("b", tool="t", arguments={"text": value, "n": 1, "yes": "no"})
    workflow = Workflow(steps=(WorkflowStep("a", prompt=prompt, tools=()), WorkflowStep("p", parallel=(nested_step,))))
    assert typed_yaml.parse_yaml(dump_workflow(workflow), Workflow, "dumped") == workflow


@given(st.text("ab.[]()'\"01 -<=,ifnotlen{}", max_size=20))
def test_any_expression_evaluates_or_raises_value_error(text):
    try:
        value = expressions.evaluate_expression(text, {"a": {"b": [1]}, "b": "x"})
    except ValueError as error:
        assert str(error)
    else:
        assert isinstance(expressions.to_text(value), str)


@given(st.text("a'\"`$() \n;\\*я", max_size=12))
def test_any_value_reaches_a_command_unchanged(value):
    command = 'v={{ x }}; printf %s "$v" a{{ x }} "$(printf %s. {{ x }})"'
    quoting.check_command(command)
    rendered = quoting.render_arguments("terminal", {"command": command}, {"x": value})["command"]
    assert subprocess.run(["bash", "-c", rendered], capture_output=True).stdout.decode() == f"{value}a{value}{value}."


@pytest.mark.parametrize(
    "command",
    [
        'echo "{{ x }}"',
        "echo '{{ x }}'",
        "echo `echo {{ x }}`",
        "echo $(( {{ x }} + 1 ))",
        "(( {{ x }} ))",
        "[[ {{ x }} -gt 1 ]]",
        "cat <<E\n{{ x }}\nE",
        "echo # {{ x }}",
        "echo \\{{ x }}",
        "echo ${{ x }}",
        'echo "${a:-{{ x }}}"',
    ],
)
def test_placeholder_is_rejected_where_quoting_would_not_protect_it(command):
    with pytest.raises(ValueError, match="bare word"):
        quoting.check_command(command)
