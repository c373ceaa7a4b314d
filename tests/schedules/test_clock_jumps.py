"""The scheduler and retention under a system clock that jumps."""

import time
from datetime import UTC, datetime
from functools import partial

import pytest

from support.jobs import JobHarness, wait_until
from support.scripted import ScriptedModel, make_call
from support.system_clock import FakeSystemClock
from talaria.app.factory import create_runtime
from talaria.runtime.clock import JUMP_CONFIRMATION_SECONDS
from talaria.runtime.pool import RuntimePool
from talaria.schedules.scheduler import Scheduler

HOUR = 3600
DAY = 86_400
JUMP = 30 * DAY


class SchedulerDriver:
    def __init__(self, harness, monkeypatch):
        self.system_clock = FakeSystemClock(monkeypatch)
        self.system_clock.advance(datetime(2031, 3, 3, 12, 0, 10, tzinfo=UTC).timestamp() - time.time())
        self.schedules = JobHarness(harness, config="timezone: UTC\ncron: {keep_days: 7}")
        self.homes = RuntimePool(harness.home, create_runtime=partial(create_runtime, model=ScriptedModel("Done.")))
        self.scheduler = Scheduler(self.homes)

    async def tick_after(self, delay):
        self.system_clock.advance(delay)
        await self.scheduler.tick()
        await wait_until(lambda: not self.schedules.jobs.run_store.list_unfinished())

    async def apply_persistent_jump(self, offset):
        self.system_clock.jump(offset)
        await self.tick_after(0)
        await self.tick_after(JUMP_CONFIRMATION_SECONDS)

    def get_job(self, job):
        return self.schedules.jobs.get_job(job.id)

    def count_runs(self, job):
        return len(self.schedules.jobs.list_runs(job.id))


@pytest.fixture
async def driver(harness, monkeypatch):
    driver = SchedulerDriver(harness, monkeypatch)
    await driver.tick_after(0)
    yield driver
    await driver.homes.close()


@pytest.mark.parametrize("jump", [JUMP, -JUMP])
async def test_brief_jump_changes_no_job(driver, jump):
    jobs = [driver.schedules.add_job(schedule) for schedule in ("every 1m", "0 9 * * *", "in 2 hours")]
    driver.system_clock.jump(jump)
    await driver.tick_after(0)
    await driver.tick_after(8)
    driver.system_clock.jump(-jump)
    await driver.tick_after(1)
    assert [driver.get_job(job) for job in jobs] == jobs
    await driver.tick_after(60)
    assert [driver.count_runs(job) for job in jobs] == [1, 0, 0]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("schedule", "repeat"),
    [("every 1h", None), ("0 9 * * *", None), ("in 2 hours", None), ("every 1h", 1), ("@daily", 3)],
)
async def test_job_started_by_a_persistent_jump_runs_again_at_its_real_time(driver, schedule, repeat, restart):
    job = driver.schedules.add_job(schedule, repeat=repeat)
    await driver.apply_persistent_jump(JUMP)
    assert driver.count_runs(job) == 1
    if restart:
        driver.system_clock.jump(-JUMP)
        driver.scheduler = Scheduler(driver.homes)
        await driver.tick_after(0)
    else:
        await driver.apply_persistent_jump(-JUMP)
    assert driver.get_job(job) == job
    driver.schedules.drain_messages()
    await driver.tick_after(job.next_at - time.time() + 1)
    assert driver.schedules.drain_messages() == ["Done."]
    assert driver.get_job(job).fired == 1


async def test_job_created_during_a_brief_jump_is_rescheduled(driver):
    driver.system_clock.jump(JUMP)
    job = driver.schedules.add_job("every 1m")
    await driver.tick_after(0)
    driver.system_clock.jump(-JUMP)
    await driver.tick_after(8)
    await driver.tick_after(60)
    assert driver.count_runs(job) == 1


@pytest.mark.parametrize("schedule", ["every 1h", "30 * * * *"])
async def test_repeating_job_keeps_running_after_a_persistent_backward_jump(driver, schedule):
    job = driver.schedules.add_job(schedule)
    for _ in range(3):
        await driver.tick_after(driver.get_job(job).next_at - time.time() + 1)
    await driver.apply_persistent_jump(-2 * HOUR)
    await driver.tick_after(HOUR)
    assert driver.count_runs(job) == 4


async def test_step_back_over_one_due_time_does_not_repeat_its_run(driver):
    job = driver.schedules.add_job("0 13 * * *")
    await driver.tick_after(HOUR)
    await driver.apply_persistent_jump(-HOUR)
    await driver.tick_after(HOUR)
    assert driver.count_runs(job) == 1
    assert driver.get_job(job).next_at == job.next_at + DAY


async def test_clock_that_is_temporarily_behind_replays_no_finished_job(driver):
    jobs = [driver.schedules.add_job(schedule) for schedule in ("in 1 hour", "in 5 hours", "0 17 * * *")]
    await driver.tick_after(5 * HOUR + 1)
    expected = [driver.get_job(job) for job in jobs]
    await driver.apply_persistent_jump(-JUMP)
    await driver.apply_persistent_jump(JUMP)
    assert [driver.get_job(job) for job in jobs] == expected
    assert [driver.count_runs(job) for job in jobs] == [1, 1, 1]


async def test_forward_jump_prunes_no_runs(driver):
    job = driver.schedules.add_job("every 1m")
    for _ in range(3):
        await driver.tick_after(60)
    await driver.apply_persistent_jump(JUMP)
    await driver.tick_after(60)
    assert driver.count_runs(job) == 5


async def test_process_started_during_a_jump_deletes_no_conversation(harness, monkeypatch):
    system_clock = FakeSystemClock(monkeypatch)
    harness.open_runtime(config="sessions: {keep_days: 7}")
    conversation_id = (await harness.run_turn()).session_id
    system_clock.jump(JUMP)
    runtime = harness.open_runtime()
    await harness.run_turn()
    assert runtime.conversations.find(conversation_id)
    system_clock.advance(HOUR)
    await harness.run_turn()
    assert not runtime.conversations.find(conversation_id)


async def test_brief_jump_expires_no_approval_request(harness, monkeypatch):
    system_clock = FakeSystemClock(monkeypatch)
    schedules = JobHarness(
        harness, make_call("write_file", path=str(harness.user_home / "report.txt"), content="x"), "Not saved."
    )
    run = await schedules.run_next(schedules.add_job())
    await wait_until(lambda: not schedules.runtime.is_busy)
    system_clock.jump(JUMP)
    schedules.runtime.schedule_conversation(run.conversation)
    assert not schedules.runtime.is_busy
    system_clock.advance(JUMP_CONFIRMATION_SECONDS)
    schedules.runtime.schedule_conversation(run.conversation)
    await wait_until(lambda: schedules.jobs.list_runs()[0].status == "refused")
