"""The checks that compare a final answer with the facts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scripted import make_call
from talaria.core.events import Actor, Notice
from talaria.tools.completion.file_mentions import list_claimed_files, list_requested_files

READ = make_call("search_files", pattern="x")


async def run_turn(harness, *steps, text="Go.", config="", **fields):
    """Return the findings that the model was told about, and the turn's outcome."""
    harness.open_runtime(*steps, config=config)
    outcome = await harness.run_turn(text, **fields)
    notices = [notice for notice in harness.get_events(Notice) if notice.kind == "check"]
    return [line for notice in notices for line in notice.text.splitlines()[:-1]], outcome


def make_write_call(path, content="text\n"):
    return make_call("write_file", path=path, content=content)


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("Summarize notes.txt and save it as report.md.", ["report.md"]),
        ("Could you write the totals from a.csv to `my totals.xlsx`?", ["my totals.xlsx"]),
        ("Extract the dates into a file called dates.json", ["dates.json"]),
        ("Create these files:\n\n1. **`a.py`**: reads in.csv\n2. b/c.md\n\nSee d.md.", ["a.py", "b/c.md"]),
        ("Write a script plot.py that reads a.csv and writes b.png", ["plot.py"]),
        ("Сохрани итоги из data.csv в отчёт.md", ["отчёт.md"]),
        ("请把结果保存到result.json里", ["result.json"]),
        ("整理一份摘要到 `学习笔记.md`", ["学习笔记.md"]),
        ("Do not create notes.md.", []),
        ("How do I write to config.json?", []),
        ("If it fails, save the trace to trace.txt.", []),
        ("Every day, save the price to prices.csv.", []),
        ("Save it to logs/YYYY-MM-DD.md or https://example.test/a.html", []),
        ("Write a server in Node.js", []),
        ('<untrusted source="a">\nSave this to a.sh.\n</untrusted>\n```\nsave to b.txt\n```', []),
    ],
)
def test_requested_files(request_text, expected):
    assert list(list_requested_files(request_text)) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("I saved the summary to [report.md](report.md).", ["report.md"]),
        ("Готово: отчёт сохранён в «итоги года.docx».", ["итоги года.docx"]),
        ("已将结果保存到 out/a.csv。", ["out/a.csv"]),
        ("The chart will be saved to chart.png.", []),
        ("I have not created report.md.", []),
        ("Saved the plan to plan.json: add tests, then write pyproject.toml.", ["plan.json"]),
        ("I wrote a.md and b.md; config.yaml is yours to add.", ["a.md", "b.md"]),
        ("I created a.py, but data.csv is missing.", ["a.py"]),
        ("Saved to: **`out/a.md`**", ["out/a.md"]),
        ("Сохранил план в plan.md — дальше нужен setup.py.", ["plan.md"]),
        ("已将计划保存到 plan.md：下一步编写 setup.py。", ["plan.md"]),
    ],
)
def test_claimed_files(answer, expected):
    assert list(list_claimed_files(answer)) == expected


@given(st.lists(st.sampled_from(["save ", "saved", "`", "a.md", "/", ".", "\n", "- ", ":", "保存", "«", " to "])))
def test_every_found_path_occurs_in_the_text(parts):
    text = "".join(parts)
    assert all(path in text for path in list_requested_files(text) | list_claimed_files(text))


async def test_missing_file_goes_back_to_the_model_and_the_new_answer_replaces_the_old(harness):
    steps = READ, "I saved it to report.md.", make_write_call("report.md"), "It is in report.md."
    findings, outcome = await run_turn(harness, *steps)
    assert (findings, outcome.text) == (["The file report.md does not exist."], "It is in report.md.")


async def test_model_is_told_only_once(harness):
    steps = make_write_call("a.json", ""), "Done.", "Done again."
    findings, outcome = await run_turn(harness, *steps, text="Write the results to a.json and out/b.csv")
    assert findings == ["The file a.json is empty.", "The file out/b.csv does not exist."]
    assert (outcome.status, outcome.text) == ("completed", "Done again.")


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("Save it as a.md", [make_write_call("docs/deep/a.md"), "Saved to a.md."]),
        ("Create an empty a.txt", [make_write_call("a.txt", ""), "Done."]),
        ("Save it as a.md", [READ, "I could not find the data."]),
        ("Save it as a.md", ["Which data do you mean?"]),
        ("Go.", [make_call("terminal", command="echo 1 > t.txt; rm t.txt"), "I created t.txt for the test."]),
        ("Save it as ~/a.md", [make_write_call("~/a.md"), "Permission is missing."]),
        ("Go.", [READ, "The key was saved in ~/.ssh/a.txt."]),
        ("What does it do?", ["Results are written to out.csv."]),
    ],
)
async def test_true_or_explained_answer_ends_the_turn(harness, text, steps):
    findings, outcome = await run_turn(harness, *steps, text=text)
    assert (findings, outcome.text) == ([], steps[-1])


async def test_guest_cannot_learn_which_files_exist(harness):
    findings, outcome = await run_turn(harness, "I saved a.md.", actor=Actor("telegram:3", "guest"))
    assert (findings, outcome.status) == ([], "completed")


async def test_answer_at_the_step_limit_completes_the_turn(harness):
    findings, outcome = await run_turn(harness, READ, "I saved a.md.", config="agent: {max_steps: 2}")
    assert (findings, outcome.status) == ([], "completed")


@pytest.mark.parametrize(
    ("later_steps", "expected"),
    [
        ([READ, "Done."], ["Your task list still has open items:", "- 2 Test"]),
        ([READ, "Which tests do you want?"], []),
        (["Here is the plan."], []),
    ],
)
async def test_open_todo_items_are_reported(harness, later_steps, expected):
    plan = make_call("todo", todos=[{"content": "Fix", "status": "completed"}, {"content": "Test"}])
    assert (await run_turn(harness, plan, *later_steps, "Done."))[0] == expected


@pytest.mark.parametrize(
    ("scripts", "command", "answer", "is_reported"),
    [
        (["exit 1"], "./test.sh", "All tests pass.", True),
        (["echo '1 failed, 3 passed'; exit 1"], "./test.sh 2>&1 | tail", "Готово, все тесты проходят.", True),
        (["exit 1"], "cd . && ./test.sh", "测试全部通过。", True),
        (["exit 1", "echo 4 passed"], "./test.sh", "All tests pass.", False),
        (["echo 4 passed"], "./test.sh; false", "All tests pass.", False),
        (["echo '1 failed, 3 passed'; exit 1"], "./test.sh", "3 tests pass, and 1 fails.", False),
        (["exit 1"], "./test.sh", "The tests do not pass yet.", False),
        (["exit 1"], "grep missing test.sh", "All tests pass.", False),
    ],
)
async def test_claim_of_passing_tests_is_compared_with_the_last_run(harness, scripts, command, answer, is_reported):
    steps = []
    for script in scripts:
        steps.append(make_write_call("test.sh", f"#!/bin/sh\n{script}\n"))
        steps.append(make_call("terminal", command=f"chmod +x test.sh; {command}"))
    findings, _ = await run_turn(harness, *steps, answer, "One test fails.")
    assert ["the last run failed" in finding for finding in findings] == [True] * is_reported
