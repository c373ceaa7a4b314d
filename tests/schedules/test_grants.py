"""The permissions of a job: inferred at creation, saved by an answer, and enforced for its script."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.jobs import CHAT, JobHarness, run_cron_command, wait_until
from support.scripted import make_call
from support.web import ScriptedWebServer, build_redirect
from talaria.core.events import Answered, Rights
from talaria.schedules import job_grants
from talaria.schedules.views import build_job_view
from talaria.store.jobs import JobSpec

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


@pytest.fixture
def site():
    with ScriptedWebServer() as server:
        server.routes["/"] = "The site is up."
        yield server


@pytest.fixture
def log_path(harness):
    (harness.user_home / "monitor").mkdir()
    return harness.user_home / "monitor" / "log.csv"


async def create_job_with_consent(harness, schedules, **arguments):
    """Let the model create a job, approve its one question, and return the job and the question."""
    harness.model.set_script(make_call("cronjob", action="create", schedule="every 1h", **arguments), "Done.")
    question = await harness.run_until_question()
    schedules.runtime.submit_answer(harness.conversation_id, Answered(question.nonce))
    await wait_until(lambda: not schedules.runtime.is_busy)
    (job,) = schedules.jobs.list_jobs()
    return job, question


async def test_prompt_job_asks_once_however_its_runs_are_written(harness, site, log_path):
    schedules = JobHarness(harness)
    prompt = f"Check {site.url}/ and append the status to {log_path}. Tell me if it is down."
    job, question = await create_job_with_consent(harness, schedules, prompt=prompt)
    assert f"private address {site.authority}" in question.text and "change anything in ~/monitor" in question.text
    for calls in (
        [make_call("terminal", command=f"curl -so /dev/null -w '%{{http_code}}\\n' {site.url}/ >> {log_path}")],
        [make_call("web_extract", urls=[f"{site.url}/"]), make_call("terminal", command=f"echo up >> {log_path}")],
        [
            make_call("terminal", command=f"curl -s {site.url}/?again"),
            make_call("write_file", path=str(log_path.with_name("last.txt")), content="up"),
        ],
    ):
        harness.model.set_script(*calls, "[SILENT]")
        assert (await schedules.run_next(job)).status == "silent"
    assert log_path.read_text() == "200\nup\n" and log_path.with_name("last.txt").exists() and len(site.requests) == 3


@pytest.mark.parametrize("is_in_file", [False, True])
async def test_shell_job_asks_once_and_creates_its_directory(harness, site, is_in_file):
    schedules = JobHarness(harness)
    log_path = harness.user_home / "new" / "log.csv"
    shell = f'URL={site.url}/\nLOG={log_path}\ncurl -so /dev/null -w "%{{http_code}}\\n" "$URL" >> "$LOG"'
    if is_in_file:
        (harness.home.workspace / "check.sh").write_text(shell)
    job, _ = await create_job_with_consent(harness, schedules, shell="bash check.sh" if is_in_file else shell)
    assert [(await schedules.run_next(job)).status for _ in range(2)] == ["silent", "silent"]
    assert log_path.read_text() == "200\n200\n"


@pytest.mark.parametrize(
    ("prompt", "expected_rules"),
    [
        ("Check https://example.com/a, append it to {0}/log.csv.", "host:example.com host:www.example.com write:{0}"),
        ("Проверь https://a.example.com и допиши статус в {0}/log.csv", "host:a.example.com write:{0}"),
        ("检查https://a.example.com:8443并把状态追加到{0}/log.csv里", "host:a.example.com:8443 write:{0}"),
        ("Save a summary of {0}/app.log as summary.txt", ""),
        ("Summarize https://example.com/news", ""),
        ("Remind me to add the numbers to {0}/budget.csv", ""),
        ("Append a line to ~/.bashrc and to ~/.ssh/authorized_keys", ""),
        ("Call /api/v1/status and record the result", ""),
    ],
)
async def test_rules_are_inferred_from_a_prompt(harness, log_path, prompt, expected_rules):
    spec = JobSpec(schedule="every 1h", prompt=prompt.format(log_path.parent))
    grants = job_grants.infer_grants(JobHarness(harness).runtime, spec, is_reviewed=True)
    assert " ".join(grants.run_rules) == expected_rules.format(log_path.parent)


async def test_reminder_asks_nothing_and_an_unattended_creation_grants_nothing(harness, site, log_path):
    prompt = f"Append {site.url}/ to {log_path}"
    schedules = JobHarness(harness)
    for arguments, rights in (({"no_agent": True}, Rights(attended=True)), ({}, Rights())):
        harness.model.set_script(make_call("cronjob", action="create", schedule="1h", prompt=prompt, **arguments), "OK")
        await harness.run_turn(rights=rights)
    assert len(schedules.jobs.list_jobs()) == 2 and not schedules.runtime.policy.saved_rules.list_records()


async def test_rule_saved_for_a_job_applies_only_to_it_and_is_deleted_with_it(harness, log_path):
    schedules = JobHarness(harness)
    runtime = schedules.runtime

    async def run_append(job):
        harness.model.set_script(make_call("terminal", command=f"date >> {log_path}"), "Done.")
        return await schedules.run_next(job)

    job = schedules.add_job(name="log")
    run = await run_append(job)
    question = runtime.get_pending_question(run.conversation)
    assert "job" in question.scopes
    runtime.submit_answer(run.conversation, Answered(question.nonce, choice="job"))
    assert (await schedules.runner.wait_for_run(run)).status == (await run_append(job)).status == "ok"
    rule = f"write:{log_path.parent}"
    assert rule in await run_cron_command(harness, "show log")
    assert [record.rule for record in build_job_view(runtime, job).saved_rules] == [rule]
    harness.model.set_script(make_call("cronjob", action="update", job_id="log", prompt="Erase it."), "Done.")
    await harness.run_turn(allow=["all"])
    assert "needs the user" in harness.model.results[0] and "~/monitor" in harness.model.results[0]
    schedules.jobs.remove_job("log")
    assert not runtime.policy.saved_rules.list_records()
    assert schedules.runner.is_awaiting_approval(await run_append(schedules.add_job(name="log")))


async def test_refused_redirect_fails_the_run_until_the_owner_allows_its_host(harness, site):
    schedules = JobHarness(harness)
    with ScriptedWebServer() as front:
        front.routes["/"] = build_redirect(f"{site.url}/")
        job = schedules.add_job(prompt="", shell=f"curl -fsL {front.url}/ || echo down")
        run = await schedules.run_next(job)
        assert (run.status, run.missing_rules, site.requests) == ("failed", (f"host:{site.authority}",), [])
        ((_, command),) = schedules.outbox.get_next_pending(CHAT).message.menu
        assert command in run.error
        await run_cron_command(harness, command.removeprefix("/cron "))
        run = await schedules.run_next(job)
        assert run.output == "The site is up." and run.untrusted
        assert "none" in await run_cron_command(harness, f"revoke {job.name} host:{site.authority}")
        assert (await schedules.run_next(job)).status == "failed"
        schedules.jobs.job_store.save(replace(schedules.jobs.get_job(job.id), script_rules=None))  # the older format
        assert (await schedules.run_next(job)).output == "The site is up."


async def test_output_is_trusted_if_no_host_was_contacted(harness):
    schedules = JobHarness(harness)
    run = await schedules.run_next(schedules.add_job(prompt="", shell="echo local", allow=("network",)))
    assert (run.output, run.untrusted) == ("local", "")


async def test_job_typed_by_the_owner_shows_its_rules_and_keeps_the_conversations_tools(harness, site, log_path):
    schedules = JobHarness(harness)
    line = f"add every 1h Append {site.url}/ to {log_path} --name a --toolsets terminal,web_extract,read_file"
    reply = await run_cron_command(harness, line, Rights(attended=True, tools=("web_extract", "file")))
    assert f"host:{site.authority}" in reply and f"write:{Path(log_path).parent}" in reply
    assert schedules.jobs.get_job("a").spec.toolsets == ("web_extract", "read_file")
