"""A job that is blocked, or had an action denied, is reported as unhealthy."""

import json
from functools import partial

import pytest

from support.jobs import JobHarness
from support.scripted import make_call
from talaria.app.factory import create_runtime
from talaria.core.events import Answered
from talaria.maintenance.doctor import services
from talaria.runtime.pool import RuntimePool
from talaria.schedules.health import get_job_health
from talaria.schedules.heartbeat import open_heartbeat
from talaria.schedules.scheduler import Scheduler


@pytest.fixture
def outside_write(harness):
    return make_call("write_file", path=str(harness.user_home / "report.txt"), content="x")


async def answer_request(schedules, run, choice):
    schedules.runtime.submit_answer(
        run.conversation, Answered(schedules.runtime.get_pending_question(run.conversation).nonce, choice)
    )
    return await schedules.runner.wait_for_run(run)


async def test_blocked_job_is_shown_everywhere_and_reported_once(harness, outside_write):
    schedules = JobHarness(harness, outside_write, "Saved.")
    job = schedules.add_job(name="monitor")
    run = await schedules.run_next(job)
    assert [(await schedules.run_next(job)).status for _ in range(3)] == ["skipped"] * 3
    (notice,) = schedules.drain_messages()
    assert "is blocked" in notice and "report.txt" in notice

    assert "blocked" in harness.run_cli("cron", "list").stdout
    assert "Health: blocked" in harness.run_cli("cron", "show", "monitor").stdout
    results = [result async for result in services.check_gateway(schedules.runtime)]
    assert any("monitor is blocked" in str(result) for result in results)
    homes = RuntimePool(harness.home, create_runtime=partial(create_runtime, model=harness.model))
    scheduler = Scheduler(homes)
    await scheduler.tick()
    assert "monitor" in homes.service_statuses["job health of default"].error

    with open_heartbeat(harness.home):
        status = harness.run_cli("cron", "status", "--json")
        assert status.returncode == 1
        assert json.loads(status.stdout)["blocked"] == ["monitor"]
        assert (await answer_request(schedules, run, "once")).status == "ok"
        assert harness.run_cli("cron", "status").returncode == 0
    await scheduler.tick()
    assert "job health of default" not in homes.service_statuses
    await homes.close()


async def test_run_with_a_declined_action_is_refused_until_a_run_succeeds(harness, outside_write):
    schedules = JobHarness(harness, outside_write, "All done.", "Nothing to write.")
    job = schedules.add_job()
    run = await answer_request(schedules, await schedules.run_next(job), "no")
    assert run.status == "refused"
    result, notice = schedules.drain_messages()
    assert result.startswith("(Incomplete") and result.endswith("All done.")
    assert "write_file was not allowed" in notice
    assert get_job_health(schedules.runtime, schedules.jobs.get_job(job.id)).state == "failing"
    await schedules.run_next(job)
    assert get_job_health(schedules.runtime, schedules.jobs.get_job(job.id)).state == "ok"


async def test_silent_answer_does_not_hide_a_policy_denial(harness):
    config = "approvals: {deny: ['run:git push']}"
    schedules = JobHarness(harness, make_call("terminal", command="git push"), "[SILENT]", config=config)
    job = schedules.add_job()
    assert (await schedules.run_next(job)).status == "refused"
    (notice,) = schedules.drain_messages()
    assert "had an action refused" in notice
    with open_heartbeat(harness.home):
        assert harness.run_cli("cron", "status").returncode == 1
        schedules.jobs.pause_job(job.id)
        assert harness.run_cli("cron", "status").returncode == 0


async def test_denied_change_is_not_requested_again_and_job_stays_failing(harness, outside_write):
    schedules = JobHarness(harness, outside_write, "Not saved.")
    job = schedules.add_job(shell="echo down", on_change=True)
    await answer_request(schedules, await schedules.run_next(job), "no")
    assert (await schedules.run_next(job)).output == "No change."
    assert get_job_health(schedules.runtime, schedules.jobs.get_job(job.id)).state == "failing"
