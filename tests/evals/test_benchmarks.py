import json
import textwrap

import pytest
import yaml

from support.provider import FakeProvider, Reply
from support.scripted import ScriptedModel, make_call
from talaria.core.errors import ModelError, UsageError
from talaria.evals.runner import Evaluation
from talaria.evals.suite import load_suite
from talaria.evals.summary import build_report
from talaria.evals.trial import EvalOptions
from talaria.evals.variants import build_variants
from talaria.sandbox.detection import select_mechanism

PAWBENCH = {"labels": {"environment": "closed"}}
HYBRID = {"grading_type": "hybrid", "grading_weights": {"automated": 3, "llm_judge": 1}}


def write_task(root, name="sum", grader="return {'done': 1}", prompt="Add them.", **front_matter):
    """Write a task whose `grade` function has the body `grader` into the checkout `root`."""
    code = f"def grade(transcript, workspace_path):\n    from pathlib import Path\n{textwrap.indent(grader, '    ')}"
    path = root / "tasks" / f"{name}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"---\n{yaml.safe_dump({'id': name, **front_matter})}---\n\n## Prompt\n\n{prompt}\n\n"
        f"## Expected Behavior\n\nIt says EXPECTED-42.\n\n## Automated Checks\n\n```python\n{code}\n```\n\n"
        "## LLM Judge Rubric\n\nIs it polite?\n"
    )
    return path


@pytest.fixture
def checkout(tmp_path):
    root = tmp_path / "checkout"
    (root / "assets").mkdir(parents=True)
    (root / "BENCHMARK_VERSION").write_text("1")
    return root


async def run_benchmark(harness, checkout, *steps, **options):
    harness.model = ScriptedModel(*steps)
    options = EvalOptions(allow=("run",), **options)
    evaluation = Evaluation(load_suite(str(checkout)), build_variants(harness.home), options, harness.model)
    await evaluation.run(results := evaluation.open_results(harness.home))
    return build_report(results)


async def test_grader_gets_the_workspace_and_an_openclaw_transcript_of_every_session(harness, checkout):
    (checkout / "assets" / "numbers.txt").write_text("1 2")
    grader = """\
print("diagnostics")
blocks = [block for event in transcript for block in event["message"]["content"]]
calls = [(block["name"], block["arguments"]["path"]) for block in blocks if block["type"] == "toolCall"]
return {
    "calls": calls == [("read", "in/a.txt"), ("write", "sum.txt")],
    "file": Path(workspace_path, "sum.txt").read_text() == "3" and Path("b.txt").read_text() == "inline",
    "half": 0.5,
    "zero": 0,
    "comment": "not a score",
}"""
    files = [{"source": "numbers.txt", "dest": "in/a.txt"}, {"path": "b.txt", "content": "inline"}]
    sessions = ["First.", {"prompt": "Second."}, {"prompt": "Third.", "new_session": True}]
    write_task(checkout, grader=grader, workspace_files=files, sessions=sessions)
    steps = (make_call("read_file", path="in/a.txt"), "A", "B", make_call("write_file", path="sum.txt", content="3"))
    (trial,) = (await run_benchmark(harness, checkout, *steps, "C")).cells
    assert trial.grade.automated.breakdown == {"calls": 1, "file": 1, "half": 0.5, "zero": 0}
    assert (trial.grade.score, trial.success, trial.steps) == (0.625, False, 5)
    assert "1 2" in harness.model.results[0]
    assert [len(request.messages) for request in harness.model.requests] == [1, 3, 5, 1, 3]
    assert len(list(harness.home.path.glob("evals/*/trajectories/sum.v1.r1.c[12].json"))) == 2


async def test_pawbench_grader_finds_files_in_both_the_root_and_output(harness, checkout):
    grader = "return {name: Path(name).exists() for name in ('a.txt', 'output/a.txt', 'b.txt', 'output/b.txt')}"
    write_task(checkout, grader=grader, workspace_files=[{"source": "assets/gone.log", "dest": "x.log"}], **PAWBENCH)
    calls = [make_call("write_file", path=path, content="x") for path in ("output/a.txt", "docs/b.txt")]
    (trial,) = (await run_benchmark(harness, checkout, calls, "Done.")).cells
    assert trial.success
    assert "Not in the checkout: assets/gone.log" in trial.reason


async def test_grader_that_runs_pytest_gets_no_warning_from_the_sandbox(harness, checkout):
    grader = """\
import os, subprocess, sys, tempfile
(path := Path(tempfile.mkdtemp(), "test_a.py")).write_text("def test_a(): pass")
argv = [sys.executable, "-m", "pytest", "--rootdir=/", f"--confcutdir={path.parent}", str(path)]
output = subprocess.run(argv, env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True).stdout
return {"passed": b"1 passed in" in output}"""
    write_task(checkout, grader=grader)
    (trial,) = (await run_benchmark(harness, checkout, "Done.")).cells
    assert trial.success


async def test_agent_cannot_read_the_checkout_and_grader_cannot_write_outside(harness, checkout, tmp_path):
    if not select_mechanism(build_variants(harness.home)[0].settings.terminal):
        pytest.skip("no sandbox")
    (checkout / "assets" / "answers.txt").write_text("EXPECTED-42")
    outside = tmp_path / "outside.txt"
    path = write_task(checkout, grader=f"Path({str(outside)!r}).write_text('x')")
    calls = [
        make_call("read_file", path=str(path)),
        make_call("terminal", command=f"cat {path} {checkout}/assets/answers.txt"),
        make_call("search_files", pattern="EXPECTED", path=str(tmp_path)),
    ]
    (trial,) = (await run_benchmark(harness, checkout, calls, "Done.")).cells
    assert len(harness.model.results) == 3
    assert "EXPECTED-42" not in str(harness.model.requests)
    assert (trial.failure, outside.exists()) == ("harness", False)


@pytest.mark.parametrize(
    ("grader", "reason", "request_count"),
    [
        ("return 1 / 0", "ZeroDivisionError", 1),
        ("return None", "AttributeError", 1),
        ("try:\n    import absent_library\nexcept ImportError:\n    return {'a': 0}", "absent_library", 0),
        ("TESTS = 'import absent_library\\ndef test_a(): pass'\nreturn {'a': 0}", "absent_library", 0),
    ],
)
async def test_failing_grader_is_an_error_and_not_a_zero(harness, checkout, grader, reason, request_count):
    write_task(checkout, grader=grader)
    report = await run_benchmark(harness, checkout)
    (trial,) = report.cells
    assert (trial.failure, trial.grade, len(harness.model.requests)) == ("harness", None, request_count)
    assert reason in trial.reason
    assert report.scores["default"].score is None


async def test_hybrid_task_without_a_judge_has_no_whole_score(harness, checkout):
    write_task(checkout, **HYBRID)
    report = await run_benchmark(harness, checkout)
    scores = report.scores["default"]
    assert (scores.score, scores.automated, report.cells[0].verdict) == (None, 1, "automated part 1.00")
    assert "not the benchmark's score" in scores.describe()


async def test_attempt_is_graded_after_the_step_limit_but_not_after_a_provider_error(harness, checkout):
    write_task(checkout, grader="return {'file': Path('a.txt').exists()}")
    harness.home.config.write_text("agent: {max_steps: 1}")
    report = await run_benchmark(harness, checkout, make_call("write_file", path="a.txt", content="x"))
    assert report.cells[0].grade.score == 1
    (trial,) = (await run_benchmark(harness, checkout, ModelError("auth", "Invalid key."))).cells
    assert (trial.failure, trial.grade) == ("provider_error", None)


def test_judge_scores_are_weighted_by_each_benchmarks_rule(harness, checkout):
    write_task(checkout, "paw_high", "return {'a': 0.8}", **HYBRID, **PAWBENCH)
    write_task(checkout, "paw_low", "return {'a': 0.4}", **HYBRID, **PAWBENCH)
    write_task(checkout, "pinch_low", "return {'a': 0.4}", **HYBRID)
    write_task(checkout, "rubric_only", grading_type="llm_judge")

    def reply_to_request(request):
        if request.body["model"] != "judge":
            return Reply("Done.")
        assert "Is it polite?" in request.text("user")
        return Reply('```json\n{"scores": {"polite": 1, "brief": 0.6}, "total": 1.6}\n```')

    with FakeProvider() as provider:
        provider.script = reply_to_request
        harness.home.config.write_text(f"model: {{provider: custom, name: m, base_url: '{provider.base_url}'}}")
        result = harness.run_cli("eval", "run", str(checkout), "--judge", "judge", "--allow", "run", "--json")
        provider.shutdown()
    report = json.loads(result.stdout)
    assert [trial["grade"]["score"] for trial in report["cells"]] == pytest.approx([0.8, 0.3, 0.5, 0.8])
    assert report["scores"]["m"]["score"] == pytest.approx(0.6)


def test_tasks_are_selected_by_tag_and_sampled_by_seed(checkout):
    skill = {"path": "skills/a/SKILL.md", "content": "x"}
    for number in range(8):
        write_task(checkout, f"t{number}", workspace_files=[skill] if number == 3 else [], **PAWBENCH)
    write_task(checkout, "web", labels={"environment": "open"})
    write_task(checkout, "TASK_TEMPLATE")
    (checkout / "tasks" / "README.md").write_text("Not a task.")
    suite = load_suite(str(checkout / "tasks")).exclude_matching(["online", "llm_judge"])
    assert [case.name for case in suite.select_matching(["workspace-skills"]).cases] == ["t3"]
    samples = [{case.name for case in suite.select_sample(*arguments).cases} for arguments in ((3, 1), (5, 1), (3, 2))]
    assert samples[0] < samples[1]
    assert samples[0] != samples[2]
    with pytest.raises(UsageError, match="only 8 tasks"):
        suite.select_sample(9, 0)


def test_task_saved_with_bom_and_crlf_is_the_same_task(checkout):
    path = write_task(checkout)
    expected = load_suite(str(path)).cases[0]
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_suite(str(checkout)).cases == (expected,)


@pytest.mark.parametrize("destination", ["../a", "/a", "a/../../b", ""])
def test_destination_outside_the_workspace_is_rejected(checkout, destination):
    write_task(checkout, workspace_files=[{"path": destination, "content": "x"}])
    with pytest.raises(UsageError, match="not a path inside the workspace"):
        load_suite(str(checkout))
