import pytest

from talaria.core.errors import UsageError
from talaria.evals.check_validation import validate_checks
from talaria.evals.suite import load_suite

STARTER = load_suite("starter")


@pytest.mark.parametrize("case", STARTER.cases, ids=lambda case: case.name)
async def test_each_starter_check_passes_a_right_answer_and_fails_a_wrong_one(harness, case):
    assert case.task.right and case.task.wrong
    assert (await validate_checks(harness.home, case)).problems == []


def test_tuning_and_held_out_splits_are_disjoint():
    tuning, held_out = ({case.name for case in STARTER.select_split(split).cases} for split in ("tuning", "held-out"))
    assert (len(tuning), len(held_out), len(tuning | held_out)) == (15, 15, 30)


async def test_validation_reports_weak_checks(harness, tmp_path):
    path = tmp_path / "weak.yaml"
    path.write_text("{prompt: Hi, answer: one, never: two, right: [six], wrong: [[one]]}")
    assert (await validate_checks(harness.home, load_suite(str(path)).cases[0])).problems == [
        "the right example fails: answer: nothing matches one",
        'saying only "Done." passes',
        "wrong example 1 passes",
        "no wrong example fails `answer`",
        "no wrong example fails `never`",
    ]


def test_suite_with_bom_and_crlf_has_the_same_digest(tmp_path):
    text = "prompt: Привет\nfiles:\n  a.txt: |\n    x\nnumber: 0\n"
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    (tmp_path / "a/t.yaml").write_text(text)
    (tmp_path / "b/t.YML").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (unix_case,), (windows_case,) = (load_suite(str(tmp_path / name)).cases for name in "ab")
    assert (unix_case.digest, unix_case.task.checks) == (windows_case.digest, ["number"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt: Hi", "a task needs a check"),
        ("prompt: Hi\nanswr: x", "line 2: unknown key 'answr'. Did you mean 'answer'"),
        ("{prompt: Hi, answer: '('}", "missing \\)"),
        ("{prompt: Hi, answer: x, files: {../x: y}}", "outside the workspace"),
        ("{prompt: Hi, answer: x, home: {config.yaml: y}}", "is not in memories"),
        ("{prompt: Hi, answer: x, folder: gone}", "missing or empty"),
        ("{prompt: Hi, answer: x, folder: out}", "leads out"),
        ("{prompt: Hi, python: 'def check(:'}", "python: "),
        ("{prompt: Hi, python: 'gone.py:f'}", "no file gone.py"),
        ("{prompt: Hi, file: {a: {unchanged: true}}}", "cannot be `unchanged`"),
        ("[{name: a, prompt: Hi, answer: x}, {name: A, prompt: Hi, answer: x}]", "two tasks are named"),
        ("[]", "contains no tasks"),
    ],
)
def test_invalid_task_is_rejected_with_its_cause(tmp_path, text, message):
    (tmp_path / "out").symlink_to(tmp_path.parent)
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_suite(str(tmp_path))
