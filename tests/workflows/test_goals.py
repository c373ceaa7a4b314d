"""`/goal`. A goal succeeds only if its check passes."""

import pytest

from support.scripted import make_call
from support.subagent_scripts import get_initial_input, list_announcements, wait_until
from talaria.core.errors import ModelError, UsageError
from talaria.workflows.service import WorkflowsService


async def wait_for_announcement(harness, count=1):
    return (await wait_until(lambda: list_announcements(harness)[count - 1 :]))[0]


async def test_goal_continues_with_its_notes_until_the_check_passes(harness):
    notes = make_call("goal_notes", plan="1. write it", notes="use the name done")
    harness.open_runtime(notes, "All tests pass!", make_call("write_file", path="done", content="x"), "Finished.")
    await harness.run_slash_command("/goal Make the file —check `cat done`")
    text = await wait_for_announcement(harness)
    assert "is reached: `cat done` passes" in text and "Rounds: 2" in text and "Files changed: done" in text
    second_round_request = harness.model.requests[2]
    assert len(second_round_request.messages) == 1
    assert all(
        part in get_initial_input(second_round_request)
        for part in ("Make the file", "1. write it", "use the name done", "No such file")
    )


async def test_goal_stops_at_its_budget_and_resumes_with_a_new_one(harness):
    harness.open_runtime(lambda _: make_call("terminal", command=f"echo {len(harness.model.requests)} >> log"))
    await harness.run_slash_command("/goal Count --steps 3 --check test $(wc -l < log) -ge 5")
    assert "not reached: its 3 steps are used up" in await wait_for_announcement(harness)
    await harness.run_slash_command("/goal steer Count in Russian")
    await harness.run_slash_command("/goal resume --steps 2")
    assert "is reached" in await wait_for_announcement(harness, 2) and len(harness.model.requests) == 5
    assert "Count in Russian" in get_initial_input(harness.model.requests[-1])


@pytest.mark.parametrize(
    ("step", "flags", "expected_reason"),
    [
        ("I did it.", "", "3 rounds in a row did nothing"),
        (ModelError("auth", "The key is wrong."), "", "The key is wrong."),
        (make_call("read_file", path="x"), "--tokens 3000", "cap of 3,000 tokens"),
    ],
)
async def test_goal_without_progress_stops(harness, step, flags, expected_reason):
    harness.open_runtime(step)
    await harness.run_slash_command(f"/goal Do it {flags} --check false")
    assert expected_reason in await wait_for_announcement(harness) and len(harness.model.requests) <= 3


async def test_denied_check_ends_the_goal_and_an_approved_check_is_not_asked_again(harness):
    harness.open_runtime(
        make_call("write_file", path="f", content="x"),
        "Done.",
        config="approvals: {deny: ['run:false'], ask: ['run:cat']}",
    )
    await harness.run_slash_command("/goal Do it --check false")
    assert "check cannot be run" in await wait_for_announcement(harness) and not harness.model.requests
    await harness.run_slash_command("/goal Do it --check cat f")
    assert "/goal approve" in await wait_for_announcement(harness, 2)
    await harness.run_slash_command("/goal approve all")
    assert "is reached" in await wait_for_announcement(harness, 3)


async def test_goal_survives_more_restarts_than_a_single_turn_allows(harness):
    def write_next_file(_):
        return make_call("write_file", path=f"f{len(list(harness.workspace.iterdir()))}", content="x")

    harness.open_runtime(write_next_file)
    await harness.run_slash_command("/goal Make files --check test -e f20")
    for count in range(1, 9):
        await wait_until(lambda count=count: len(list(harness.workspace.iterdir())) >= count)
        await harness.runtime.close()
        await harness.open_runtime(write_next_file).recover_work()
    goals = WorkflowsService.of(harness.runtime).goals
    assert (await goals.wait_for_run(goals.list_runs()[0].id)).status == "completed"


@pytest.mark.parametrize(
    "line", ["Do it", "--check true", "Do it --check", "x --steps 0 --check y", "x --cost y --check y"]
)
async def test_goal_requires_text_a_check_and_valid_limits(harness, line):
    harness.open_runtime()
    with pytest.raises(UsageError):
        await harness.run_slash_command(f"/goal {line}")
    assert not WorkflowsService.of(harness.runtime).goals.list_runs()


async def test_empty_goal_notes_keep_the_old_text(harness):
    steps = [
        make_call("goal_notes", plan="1. write it", notes="first"),
        make_call("goal_notes", plan="", notes="second"),
    ]
    harness.open_runtime(*steps, "Done.")
    await harness.run_slash_command("/goal Plan --check false")
    await wait_for_announcement(harness)
    next_round = get_initial_input(harness.model.requests[3])
    assert "1. write it" in next_round and "second" in next_round


async def test_resume_keeps_the_limits_that_are_not_given(harness):
    harness.open_runtime(lambda _: make_call("terminal", command=f"echo {len(harness.model.requests)}"))
    await harness.run_slash_command("/goal Count --steps 2 --tokens 3000 --check false")
    await wait_for_announcement(harness)
    await harness.run_slash_command("/goal resume --steps 50")
    assert "cap of 3,000 tokens" in await wait_for_announcement(harness, 2)
