"""Jobs and chat messages while the model is unavailable."""

import asyncio
import time

import pytest

from support.jobs import CHAT, JobHarness, wait_until
from support.provider import FakeProvider, HttpError
from support.scripted import ScriptedModel, make_call
from talaria.core.errors import LimitError, ModelError
from talaria.core.events import RetryScheduled
from talaria.core.model import Request, discard_delta
from talaria.models.retry import FallbackModel
from talaria.runtime import outages
from talaria.schedules.health import get_job_health
from talaria.schedules.service import SchedulesService
from talaria.store.jobs import JobCreator, JobSpec

REMINDER = "Выключи духовку"
OUTAGE = ModelError("server", "Overloaded.")
NO_CREDIT = ModelError("quota", "Out of credit.")


@pytest.fixture(autouse=True)
def shorten_backoff(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_DELAY_SECONDS", 0.01)


def build_rate_limit(retry_after):
    return ModelError("rate_limit", "Too many requests.", retry_after=retry_after)


async def start_retrying_run(schedules, job):
    run = schedules.runner.trigger_job(job.id, job.next_at, job.next_at)
    await wait_until(lambda: get_job_health(schedules.runtime, job).state == "retrying")
    return run


@pytest.mark.parametrize("fault", ["rate_limit", "server", "network"])
async def test_one_off_job_survives_an_outage_and_repeats_no_tool_call(harness, fault):
    failures = [ModelError(fault, "Unavailable.")] * 3
    schedules = JobHarness(harness, make_call("terminal", command="echo ran >> count"), *failures, "Finished.")
    run = await schedules.run_next(schedules.add_job("in 1 hour"))
    assert run.status == "ok"
    assert (harness.home.workspace / "count").read_text() == "ran\n"
    notice, result = schedules.drain_messages()
    assert "is delayed: Unavailable." in notice
    assert result == "Finished."


async def test_retry_continues_after_a_restart_and_honors_retry_after(harness, monkeypatch):
    schedules = JobHarness(harness, build_rate_limit(600))
    run = await start_retrying_run(schedules, schedules.add_job("in 1 hour", REMINDER))
    (notice,) = schedules.drain_messages()
    assert notice.startswith(REMINDER) and "Too many requests." in notice
    await schedules.runtime.close()
    schedules = JobHarness(harness, "Духовка!")
    await schedules.runtime.recover_work()
    resumed = await wait_until(lambda: schedules.runtime.log.find_latest(run.conversation, "resumed"))
    assert resumed.event.excused and harness.model.requests == []
    await schedules.runtime.close()
    monkeypatch.setattr(time, "time", lambda get_time=time.time: get_time() + 600)
    schedules = JobHarness(harness, "Духовка!")
    await schedules.runtime.recover_work()
    assert (await schedules.runner.wait_for_run(run)).status == "ok"
    assert schedules.drain_messages() == ["Духовка!"]


async def test_one_off_job_that_finally_fails_is_reported_in_the_home_chat(harness):
    schedules = JobHarness(harness, make_call("terminal", command="true"), OUTAGE, config="agent: {retry_seconds: 0.1}")
    job = schedules.add_job("in 1 hour", "Rotate the logs.", deliver="local")
    run = await schedules.run_next(job)
    assert run.status == "failed" and "Gave up after" in run.error
    report = schedules.drain_messages()[-1]
    assert "Rotate the logs." in report and f"/cron run {job.id}" in report


async def test_repeating_job_does_not_retry_past_its_next_due_time(harness):
    schedules = JobHarness(harness, build_rate_limit(600))
    assert (await schedules.run_next(schedules.add_job("every 1m"))).status == "failed"


async def test_workflow_step_of_a_job_survives_an_outage(harness):
    directory = harness.home.path / "workflows"
    directory.mkdir()
    (directory / "hello.yaml").write_text("steps:\n  - id: greet\n    prompt: Greet.\n")
    schedules = JobHarness(harness, *[OUTAGE] * 4, "Hello.")
    run = await schedules.run_next(schedules.add_job("in 1 hour", "", workflow="hello"))
    assert run.status == "ok" and "Hello." in run.output


async def test_terminal_turn_and_manual_run_fail_without_waiting(harness):
    schedules = JobHarness(harness, build_rate_limit(600))
    assert (await harness.run_turn()).status == "failed"
    assert harness.get_events(RetryScheduled) == []
    assert (await schedules.runner.wait_for_run(schedules.runner.run_now(schedules.add_job().id))).status == "failed"


async def test_retry_after_header_is_deferred_instead_of_awaited_inside_the_call(harness):
    with FakeProvider() as provider:
        provider.set_responses(HttpError(429, "rate_limit", "Slow down", headers={"Retry-After": "100"}))
        schedules = JobHarness(
            harness, real=True, config=f"model: {{provider: custom, name: m, base_url: '{provider.base_url}'}}"
        )
        run = await start_retrying_run(schedules, schedules.add_job("in 1 hour", REMINDER))
        assert len(provider.turns) == 1
    assert schedules.runtime.log.find_latest(run.conversation, "retry_scheduled").event.delay == 100
    assert schedules.drain_messages()[0].startswith(REMINDER)


async def test_fallback_chain_is_retryable_if_any_model_may_recover():
    async def build_fallback():
        return ScriptedModel(side=build_rate_limit(40))

    with pytest.raises(ModelError) as raised:
        model = FallbackModel(ScriptedModel(side=NO_CREDIT), [build_fallback])
        await model.complete(Request(messages=()), discard_delta)
    assert raised.value.is_transient and raised.value.retry_after == 40


@pytest.mark.parametrize("error", [NO_CREDIT, ModelError("auth", "Bad key."), LimitError("The daily cap was reached.")])
async def test_reminder_text_arrives_with_the_cause(harness, error):
    schedules = JobHarness(harness, error)
    assert (await schedules.run_next(schedules.add_job("in 1 hour", REMINDER))).status == "failed"
    (message,) = schedules.drain_messages()
    assert message.startswith(REMINDER) and str(error) in message


async def test_reminder_text_arrives_with_no_model_configured(harness):
    schedules = JobHarness(harness, real=True)
    await schedules.run_next(schedules.add_job("in 1 hour", "关掉烤箱"))
    (message,) = schedules.drain_messages()
    assert message.startswith("关掉烤箱") and "No model is set up" in message


async def test_reminder_text_arrives_once_while_the_provider_hangs(harness):
    schedules = JobHarness(harness, lambda _: asyncio.Event().wait())
    job = schedules.add_job("in 1 hour", REMINDER)
    schedules.runner.run_due_jobs(job.next_at)
    await wait_until(lambda: harness.model.requests)
    for delay in (61, 122):
        schedules.runner.run_due_jobs(job.next_at + delay)
    (message,) = schedules.drain_messages()
    assert message.startswith(REMINDER) and "has not answered" in message


@pytest.mark.parametrize(
    ("schedule", "first_run", "expected_count"),
    [
        ("every 1m", ["Духовка!"], 3),
        ("every 1h", [], 3),
        ("every 1m", [], 1),
        ("every 1h", ["[SILENT]"], 0),
        ("every 1h", [make_call("terminal", command="true"), "Checked."], 0),
    ],
)
async def test_history_decides_how_often_a_repeating_job_sends_its_prompt(harness, schedule, first_run, expected_count):
    schedules = JobHarness(harness, *first_run, NO_CREDIT)
    job = schedules.add_job(schedule, REMINDER)
    if first_run:
        await schedules.run_next(job)
        schedules.drain_messages()
    for _ in range(3):
        await schedules.run_next(job)
    messages = schedules.drain_messages()
    assert sum(REMINDER in message for message in messages) == expected_count
    assert len(messages) == max(expected_count, 1)


async def test_other_targets_get_the_reminder_without_the_provider_error(harness):
    schedules = JobHarness(harness, NO_CREDIT)
    spec = JobSpec(schedule="in 1 hour", prompt=REMINDER, deliver="telegram:-100")
    await schedules.run_next(schedules.jobs.create_job(spec, JobCreator(address=CHAT)))
    assert schedules.drain_messages("telegram:-100") == [REMINDER]
    assert "Out of credit." in schedules.drain_messages()[0]


async def test_no_agent_reminder_is_sent_verbatim_also_after_an_edit(harness):
    schedules = JobHarness(
        harness, make_call("cronjob", action="create", schedule="every 1h", prompt=REMINDER, no_agent=True), "Set."
    )
    await harness.run_turn()
    (job,) = schedules.jobs.list_jobs()
    harness.model.set_script(NO_CREDIT)
    await schedules.run_next(job)
    schedules.jobs.update_job(job.id, {"prompt": "Silent"})
    assert (await schedules.run_next(job)).status == "ok"
    assert schedules.drain_messages() == [REMINDER, "Silent"]
    assert harness.model.requests == []


async def test_chat_message_is_answered_after_an_outage_with_one_notice(gateway):
    await gateway.start(OUTAGE, OUTAGE, OUTAGE, "Hello.")
    owner = gateway.messenger.owner
    await gateway.send_and_wait(owner, "Hi")
    notice, answer = gateway.get_texts(gateway.messenger.get_private_chat(owner))
    assert "Overloaded." in notice and "/stop" in notice
    assert answer == "Hello."


async def test_stop_command_ends_the_retries_of_a_chat_message_and_of_a_job(gateway):
    await gateway.start(build_rate_limit(600))
    bot = gateway.messenger
    chat = bot.get_private_chat(bot.owner)
    bot.send_user_message(bot.owner, "Hi")
    await gateway.wait_for_message(chat, "keep retrying")
    assert "Stopped on request." in (await gateway.send_and_wait(bot.owner, "/stop")).text
    await gateway.send_and_wait(bot.owner, "/cron add in 1 hour Call the bank")
    schedules = SchedulesService.of(gateway.runtime)
    run = await start_retrying_run(schedules, schedules.jobs.list_jobs()[0])
    bot.send_user_message(bot.owner, "/stop")
    assert (await schedules.runner.wait_for_run(run)).status == "interrupted"
    assert len(gateway.model.requests) == 2
