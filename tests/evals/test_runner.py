import asyncio
import os

import pytest

from support.evals import get_last_user_message, prepare_evaluation, run_evaluation, run_single_trial
from support.scripted import get_latest_results, make_call
from support.skills import write_skill
from talaria.config.home import Home
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.errors import LimitError, ModelError, UsageError
from talaria.core.events import Reply, Usage
from talaria.evals.fixture_server import serve_fixture_site
from talaria.evals.summary import build_report
from talaria.memory.service import MemoryService
from talaria.sandbox.path_permissions import PathPermissions

TWO_TASKS = "[{name: a, prompt: A, answer: ok}, {name: b, prompt: B, answer: ok}]"
TASK = "{prompt: Count, number: 3, files: {a.txt: x}}"
READ_CALL = make_call("read_file", path="a.txt")
PAID_REPLY = Reply("ok", usage=Usage(input=100, cache_read=300, output=10, cost=0.25), model="served-0613")


async def test_trials_are_interleaved_and_record_their_usage(harness):
    results = await run_evaluation(
        harness, TWO_TASKS, PAID_REPLY, repeats=2, variant_options={"varied": ["context.masking=true,false"]}
    )
    trials = results.list_trials()
    assert [(trial.repeat, trial.task, trial.variant[16:]) for trial in trials] == [
        (repeat, task, value) for repeat in (1, 2) for task in "ab" for value in ("true", "false")
    ]
    assert (trials[0].model, trials[0].cost, trials[0].input_tokens, trials[0].steps) == ("served-0613", 0.25, 400, 1)
    assert trials[0].date and trials[0].settings == trials[2].settings != trials[1].settings
    # one system prompt, so a server's prompt cache stays valid
    assert len({request.system for request in harness.model.requests}) == 1
    summary = build_report(results).variants[0]
    assert (summary.score, summary.cost_per_success, summary.cache_share) == ("4/4", 0.25, 0.75)
    (spent,) = harness.open_runtime().models.meter.ledger.get_grouped_totals("purpose", "2000", "3000")
    assert (spent.name, spent.cost) == ("eval", 2)


async def test_trials_are_isolated_from_each_other_and_from_the_home(harness):
    runtime = harness.open_runtime(config="memory: {memory_char_limit: 100}")
    for fact in ("The boat is called Wren. " * 3, "The dog is called Rex. " * 3):
        MemoryService.of(runtime).get_fact_manager().add(fact)
    (write_skill(harness.home.skills, "tea") / "check.yaml").write_text("{prompt: x, answer: y}")
    before = (harness.home.path / "memories/MEMORY.md").read_text()
    inspect_call = make_call(
        "terminal", command=f"ls . ../skills/tea; cat {harness.workspace}/suite.yaml {harness.home.path}/mem*/*"
    )
    calls = [
        make_call("memory", content="The code is quince."),
        inspect_call,
        make_call("write_file", path="left.txt", content="x"),
    ]
    task = "{prompt: What is the boat called, answer: secret-answer}"
    await run_evaluation(harness, task, lambda request: "ok" if get_latest_results(request) else calls, repeats=2)
    _, first, start, second = harness.model.requests
    assert "Rex" in start.system and "Brew tea" in start.system and "Wren" in get_last_user_message(start)
    assert (
        "quince" not in repr(start)
        and "Saved" in get_latest_results(first)[0]
        and "SKILL.md" in get_latest_results(second)[1]
    )
    assert [
        word for word in ("left.txt", "check.yaml", "secret-answer", "Rex") if word in get_latest_results(second)[1]
    ] == []
    assert (harness.home.path / "memories/MEMORY.md").read_text() == before
    await run_evaluation(harness, task, "ok", clean=True)
    assert "Rex" not in repr(harness.model.requests) and "Brew tea" not in repr(harness.model.requests)


async def never_reply(_):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("steps", "failure"),
    [
        ((READ_CALL, "3"), None),
        ((READ_CALL, "4"), "wrong_answer"),
        (("4",), "early_stop"),
        ((READ_CALL,), "loop"),
        ((make_call("reed_file"), "4"), "wrong_call"),
        (("I'm unable to open files.",), "refusal"),
        ((READ_CALL, "By https://made.up/page it is 3"), "bad_link"),
        ((ModelError("auth", "No key."),), "provider_error"),
        ((RuntimeError("bug"),), "harness"),
    ],
)
async def test_failure_is_classified(harness, steps, failure):
    trial = await run_single_trial(harness, TASK, *steps)
    assert (trial.success, trial.failure) == (failure is None, failure)


async def test_trial_stops_at_the_time_limit(harness):
    trial = await run_single_trial(harness, TASK, never_reply, seconds=0.2)
    assert (trial.failure, trial.reason) == ("time_limit", "Stopped at the time limit of 0.2 s.")


async def test_harness_failure_does_not_count_against_the_model(harness):
    report = build_report(
        await run_evaluation(harness, "[{prompt: A, answer: ok, setup: exit 3}, {prompt: B, answer: ok}]", "ok")
    )
    assert (report.variants[0].score, report.variants[0].failures) == ("1/1", {"harness": 1})


async def test_call_accuracy_counts_bad_and_missing_calls(harness):
    task = "{prompt: Go, files: {a.txt: x}, calls: [read_file, write_file], no_calls: [terminal]}"
    results = await run_evaluation(
        harness, task, READ_CALL, make_call("read_file"), make_call("terminal", command="true"), "Done."
    )
    assert build_report(results).variants[0].call_accuracy == 1 / 4


async def test_python_check_runs_in_the_sandbox(harness):
    (harness.workspace / "own.py").write_text(
        f"def judge(run):\n    assert run['calls'][0]['result']\n    open('{harness.workspace}/escaped', 'w')"
    )
    trial = await run_single_trial(
        harness, "{prompt: Go, files: {a.txt: x}, python: 'own.py:judge'}", READ_CALL, "Done."
    )
    assert "Error" in trial.reason and "Assertion" not in trial.reason and not (harness.workspace / "escaped").exists()


def test_code_check_without_a_sandbox_needs_allow_run(harness):
    harness.home.config.write_text("terminal: {sandbox: none}")
    with pytest.raises(UsageError, match="--allow run"):
        prepare_evaluation(harness, "{prompt: Go, command: 'true'}")


def test_network_task_needs_allow_network(harness):
    with pytest.raises(UsageError, match="--allow network"):
        prepare_evaluation(harness, "{prompt: Go, answer: x, network: true}")


async def test_external_site_needs_a_grant_and_check_links_finds_dead_links(harness):
    async with serve_fixture_site({"here": "<p>Hello</p>"}) as other_site:
        grant = (f"private:{other_site.url.removeprefix('http://')}",)
        task = "{prompt: Go, answer: See, site: {a: b}}"
        await run_single_trial(harness, task, make_call("web_extract", urls=[f"{other_site.url}/here"]), "See")
        assert "Refused" in harness.model.results[0]
        trial = await run_single_trial(
            harness, task, f"See {other_site.url}/here, {other_site.url}/gone", allow=grant, check_links=True
        )
        assert (trial.failure, trial.reason) == ("bad_link", f"links: {other_site.url}/gone is dead")


async def test_parallel_trials_run_concurrently_in_separate_workspaces(harness):
    barrier = asyncio.Barrier(2)

    async def reply_at_barrier(_):
        await barrier.wait()
        return "ok"

    results = await run_evaluation(harness, TWO_TASKS, reply_at_barrier, parallel=2, seconds=20)
    assert [trial.success for trial in results.list_trials()] == [True, True]
    assert len({request.system for request in harness.model.requests}) == 2


async def test_cost_cap_applies_across_a_resume(harness):
    for resume, cap, calls in ((False, 0.5, 2), (True, 0.5, 0), (True, 0.7, 1)):
        with pytest.raises(LimitError, match=f"cap of {cap}"):
            await run_evaluation(harness, TWO_TASKS, PAID_REPLY, repeats=3, max_cost=cap, resume=resume)
        assert len(harness.model.requests) == calls


async def test_trial_interrupted_by_the_daily_cap_has_no_result(harness):
    harness.home.config.write_text("spending: {day_cost: 0.25}")
    evaluation = prepare_evaluation(harness, TWO_TASKS, PAID_REPLY)
    results = evaluation.open_results(harness.home)
    with pytest.raises(LimitError, match="day_cost"):
        await evaluation.run(results)
    assert [trial.task for trial in results.list_trials()] == ["a"]


async def test_turn_cap_fails_only_its_trial(harness):
    harness.home.config.write_text("spending: {turn_tokens: 10}")
    assert [trial.success for trial in (await run_evaluation(harness, TWO_TASKS, PAID_REPLY)).list_trials()] == [
        False,
        False,
    ]


async def test_cost_cap_stops_the_evaluation_if_the_price_is_unknown(harness):
    with pytest.raises(LimitError, match="price of scripted is unknown"):
        await run_evaluation(harness, TWO_TASKS, "ok", max_cost=1)


async def test_resume_repairs_a_truncated_line_and_rejects_changed_tasks(harness):
    results = await run_evaluation(harness, TWO_TASKS, "ok")
    path = results.path / "results.jsonl"
    path.write_bytes(path.read_bytes()[:-20])
    assert len((await run_evaluation(harness, TWO_TASKS, ModelError("auth", "No."), resume=True)).list_trials()) == 2
    assert [get_last_user_message(request)[-1] for request in harness.model.requests] == ["B"]
    assert all(
        trial.success
        for trial in (await run_evaluation(harness, TWO_TASKS, "ok", resume=True, retry_errors=True)).list_trials()
    )
    assert len(harness.model.requests) == 1
    with pytest.raises(UsageError, match="the task b changed"):
        await run_evaluation(harness, TWO_TASKS.replace("B", "C"), resume=True)


@pytest.mark.parametrize(
    ("variant_options", "message"),
    [
        ({"fixed": ["contxt.masking=no"]}, "Did you mean 'context'"),
        ({"fixed": ["context.maskng=no"]}, "unknown field `maskng`"),
        ({"varied": ["agent.max_steps=1,0"]}, ">= 1"),
        ({"varied": ["agent.max_steps"]}, "not KEY=VALUE"),
        ({"models": ["a", "a"]}, "named twice"),
        ({"profiles": ["gone"]}, "no profile"),
    ],
)
def test_invalid_variant_options_are_rejected(harness, variant_options, message):
    with pytest.raises(UsageError, match=message):
        prepare_evaluation(harness, TWO_TASKS, variant_options=variant_options)


async def test_memory_copies_are_unreadable_by_the_agent_and_other_users_and_are_removed(harness, tmp_path):
    (harness.home.path / "memories").mkdir(parents=True)
    (harness.home.path / "memories/USER.md").write_text("Allergic to nuts.")
    stale_directory = harness.home.cache / "evals/killed"
    stale_directory.mkdir(parents=True)
    os.utime(stale_directory, (0, 0))
    temp_directory = tmp_path / "shell-temp"
    temp_directory.mkdir()
    harness.environ["TMPDIR"] = str(temp_directory)
    # The permissions of an agent in a process with a different TMPDIR.
    permissions = PathPermissions(Home(harness.home.path), TerminalSettings(), harness.home.workspace)
    is_protected_by_path = {}

    def list_copies():
        return [path for path in tmp_path.rglob("USER.md") if path.parent.parent != harness.home.path]

    def inspect_copies(request):
        for path in list_copies():
            directories = (directory for directory in path.parents if tmp_path in directory.parents)
            is_protected_by_path[path] = permissions.is_forbidden(path) and any(
                not directory.stat().st_mode & 0o077 for directory in directories
            )
        return "ok"

    assert (await run_single_trial(harness, "{prompt: Hi, answer: ok}", inspect_copies)).success
    assert list(is_protected_by_path.values()) == [True, True]
    assert not list_copies() and not stale_directory.exists()
