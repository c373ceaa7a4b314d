"""Connections that a command makes while it runs. Every server is on loopback and belongs to the test."""

import asyncio
import json
import re
import socket

import pytest

from support.fake_services import FakeSite, run_attended_turn
from support.polling import wait_until
from support.scripted import make_call
from support.shell import PYTHON, count_processes, make_unique_sleep_command, run_python, run_shell, run_tool
from talaria.core.events import Answered, Input, Need, Notice, Rights, ToolFinished
from talaria.policy import package_indexes
from talaria.tools.terminal import connections, service
from talaria.tools.terminal.service import TerminalService


@pytest.fixture(autouse=True)
async def _runtime(harness, monkeypatch):
    monkeypatch.setattr(package_indexes, "_QUERIES", ())  # asking npm and go for their indexes takes a second
    if not harness.open_runtime().launcher.can_check_connections():
        pytest.skip("needs a sandbox with the egress proxy")


@pytest.fixture
def site():
    with FakeSite() as site:
        yield site


def get_authority(site):
    return site.url.removeprefix("http://").rstrip("/")


def set_script_call(harness, script, *further_steps, **arguments):
    """Make the model run `script` from a file, so that policy cannot infer its hosts."""
    (harness.workspace / "job.sh").write_text(script)
    call = make_call("terminal", command="sh job.sh", **arguments)
    harness.model.set_script(call, *further_steps, "Done.")
    return call


def get_last_result(harness):
    return harness.get_events(ToolFinished)[-1]


async def answer_question(harness, question, choice):
    harness.runtime.submit_answer(harness.conversation_id, Answered(question.nonce, choice))
    await wait_until_idle(harness)


async def wait_until_idle(harness):
    await wait_until(lambda: harness.runtime.conversations.get(harness.conversation_id).phase == "idle")


async def test_command_resumes_after_approval_and_the_wait_is_not_timed(harness, site):
    set_script_call(harness, f"echo run >> runs; echo before; curl -sS {site.url}; curl -sS {site.url}", timeout=1)
    question = await harness.run_until_question()
    await asyncio.sleep(1.1)
    assert question.needs == (Need("host", get_authority(site)),) and not site.requests
    await answer_question(harness, question, "once")
    result = get_last_result(harness)
    assert (result.text, result.error) == ("before\nokok", None) and get_authority(site) in result.untrusted
    assert (harness.workspace / "runs").read_text() == "run\n"


async def test_concurrent_hosts_share_one_question(harness, site):
    with FakeSite() as other_site:
        set_script_call(harness, f"curl -sS {site.url} & curl -sS {other_site.url}; wait")
        (question,) = await run_attended_turn(harness, "once")
    assert len(question.needs) == 2 and get_last_result(harness).text == "okok"


@pytest.mark.parametrize(("choice", "repeat_question_count"), [("once", 1), ("conversation", 0), ("always", 0)])
async def test_answer_lasts_for_its_scope(harness, site, choice, repeat_question_count):
    set_script_call(harness, f"curl -sS {site.url}")
    await run_attended_turn(harness, choice)
    set_script_call(harness, f"curl -sS {site.url}/other")
    assert len(await run_attended_turn(harness, "once")) == repeat_question_count and len(site.requests) == 2


async def test_declined_command_keeps_its_output_and_asks_no_more(harness, site):
    with FakeSite() as mirror:
        set_script_call(harness, f"echo before; curl -sS {site.url} || curl -sS {mirror.url}")
        assert len(await run_attended_turn(harness, "no")) == 1
    result = get_last_result(harness)
    assert result.text.startswith("before\n") and "did not agree" in result.text and "needs=" not in result.text
    assert result.error == "policy" and not (result.untrusted or site.requests or mirror.requests)


async def test_declining_a_later_host_does_not_suggest_a_retry(harness, site):
    with FakeSite() as other_site:
        set_script_call(harness, f"curl -sS {site.url}; echo timed out; curl -sS {other_site.url}")
        assert len(await run_attended_turn(harness, "once", "no")) == 2
    assert "did not agree" in get_last_result(harness).text and "again" not in get_last_result(harness).text


async def test_browser_background_host_is_refused_without_a_question_unless_requested(harness, site, monkeypatch):
    monkeypatch.setattr(connections, "_BROWSER_BACKGROUND_HOSTS", {"127.0.0.1"})
    set_script_call(harness, f"curl -s {site.url}; echo rendered")
    assert not await run_attended_turn(harness, "once") and not site.requests
    result = get_last_result(harness)
    assert "background requests" in result.text and result.error is None
    set_script_call(harness, f"curl -sS {site.url}", needs=[f"host:{get_authority(site)}"])
    assert len(await run_attended_turn(harness, "once")) == 1 and get_last_result(harness).text == "ok"


async def test_superseding_message_releases_the_command(harness, site):
    set_script_call(harness, f"echo before; curl -sS {site.url}", "Noted.")
    await harness.run_until_question()
    await harness.runtime.submit_and_wait(harness.conversation_id, Input("Skip it.", rights=Rights(attended=True)))
    assert get_last_result(harness).text.startswith("before\n") and not site.requests
    assert not harness.runtime.launcher.running_processes


async def test_stop_during_the_question_ends_the_command_and_keeps_its_output(harness, site):
    sleep_command = make_unique_sleep_command()
    set_script_call(harness, f"echo before; {sleep_command} & curl -sS {site.url}")
    await harness.run_until_question()
    harness.runtime.stop_turn(harness.conversation_id)
    await wait_until(lambda: harness.get_events(Notice))
    assert "before" in harness.get_events(Notice)[0].text and count_processes(sleep_command) == 0
    assert not site.requests


async def test_expired_question_ends_the_command(harness, site, monkeypatch):
    monkeypatch.setattr(service, "SUSPENSION_POLL_SECONDS", 0.05)
    harness.open_runtime(config="approvals: {timeout: 1}")
    set_script_call(harness, f"echo before; curl -sS {site.url}")
    await harness.run_until_question()
    await wait_until(lambda: not harness.runtime.launcher.running_processes)
    harness.runtime.schedule_conversation(harness.conversation_id)
    await wait_until_idle(harness)
    assert get_last_result(harness).text.startswith("before\n") and not site.requests


async def test_command_is_not_repeated_after_a_restart(harness, site):
    set_script_call(harness, f"echo run >> runs; curl -sS {site.url}")
    question = await harness.run_until_question()
    conversation_id = harness.conversation_id
    await harness.runtimes.pop().close()
    harness.open_runtime("Done.")
    harness.conversation_id = conversation_id
    await answer_question(harness, question, "once")
    assert "Outcome unknown" in get_last_result(harness).text and (harness.workspace / "runs").read_text() == "run\n"


async def test_approval_that_came_too_late_applies_to_the_next_identical_call(harness, site):
    script = (
        f"curl -sS {site.url} & while kill -0 $! 2>&- && ! rm give-up 2>&-; do sleep 0.05; done; kill $! 2>&-; wait"
    )
    set_script_call(harness, script, make_call("terminal", command="sh job.sh"))
    question = await harness.run_until_question()
    (harness.workspace / "give-up").touch()
    await wait_until(lambda: not harness.runtime.launcher.running_processes)
    await answer_question(harness, question, "once")
    first_result, second_result = harness.get_events(ToolFinished)
    assert "run the same command again" in first_result.text and second_result.text == "ok"
    assert not TerminalService.of(harness.runtime).unused_approvals


async def test_unattended_refusal_names_a_flag_that_works(harness, site):
    (harness.workspace / "job.sh").write_text(f"curl -sS {site.url}")
    refused = await run_shell(harness, "sh job.sh")
    assert refused.error == "policy" and not refused.untrusted and not site.requests
    assert (await run_shell(harness, "sh job.sh", re.findall(r"--allow '?([^' ]+)", refused.hint))).text == "ok"


async def test_refusal_does_not_fail_a_command_that_succeeds(harness, site):
    (harness.workspace / "job.sh").write_text(f"curl -s {site.url}; echo built")
    result = await run_shell(harness, "sh job.sh")
    assert result.text.startswith("built\n") and get_authority(site) in result.text and not result.error


async def test_script_refusal_names_needs_that_work(harness, site):
    code = f"import urllib.request; urllib.request.urlopen({site.url!r})"
    harness.model.set_script(make_call("execute_code", code=code), "Done.")
    assert not await run_attended_turn(harness) and get_last_result(harness).error == "policy"
    needs = json.loads(re.search(r"needs=(\[.*?\])", get_last_result(harness).text)[1])
    set_script_call(harness, f"curl -sS {site.url}", needs=needs)
    assert len(await run_attended_turn(harness, "once")) == 1 and get_last_result(harness).text == "ok"
    allowed = await run_tool(harness, "execute_code", needs, code=code)
    assert not allowed.error and allowed.untrusted


async def test_nested_command_is_refused_instead_of_blocked(harness, site):
    (harness.workspace / "job.sh").write_text(f"curl -sS {site.url}")
    harness.model.set_script(make_call("execute_code", code="tools.terminal(command='sh job.sh')"), "Done.")
    assert not await run_attended_turn(harness) and "call terminal directly" in get_last_result(harness).text


async def test_background_command_asks_during_wait(harness, site):
    wait_call = make_call("process", action="wait", session_id="p1")
    set_script_call(harness, f"curl -sS {site.url}", wait_call, background=True)
    (question,) = await run_attended_turn(harness, "once")
    assert "sh job.sh" in question.text and get_last_result(harness).text == "ok\n[process p1: exit code 0]"
    assert get_last_result(harness).untrusted


async def test_background_command_is_released_when_the_turn_ends(harness, site):
    set_script_call(harness, f"curl -sS {site.url}", background=True)
    assert not await run_attended_turn(harness)
    await wait_until(lambda: not harness.runtime.launcher.running_processes)
    assert get_authority(site) in (await run_tool(harness, "process", action="poll", session_id="p1")).text


async def test_telemetry_of_a_server_is_reported_once_and_never_asks(harness, site):
    (harness.workspace / "server.py").write_text(
        "import os, socket\nserver = socket.create_server(('127.0.0.1', 0))\n"
        f"while True: os.system('curl -s {site.url}; touch refused; sleep 0.1')"
    )
    wait_call = make_call("process", action="wait", session_id="p1", timeout=1)
    set_script_call(harness, f"{PYTHON} -S server.py", wait_call, wait_call, background=True)
    assert not await run_attended_turn(harness) and (harness.workspace / "refused").exists()
    assert sum(get_authority(site) in result.text for result in harness.get_events(ToolFinished)) == 1


async def test_output_is_trusted_without_a_contact(harness, site):
    assert not (await run_shell(harness, "echo local", ["network"])).untrusted
    assert (await run_shell(harness, f"curl -sS {site.url}", ["network"])).untrusted


async def test_package_index_needs_only_packages_and_is_trusted(harness, site):
    harness.environ["PIP_INDEX_URL"] = f"{site.url}/simple"
    harness.open_runtime()
    set_script_call(harness, f"curl -sS {site.url}/simple")
    (question,) = await run_attended_turn(harness, "once")
    result = get_last_result(harness)
    assert question.needs == (Need("packages"),) and (result.text, result.untrusted) == ("ok", "")
    harness.open_runtime(config=f"approvals: {{allow: [packages], deny: ['host:{get_authority(site)}']}}")
    assert (await run_shell(harness, "sh job.sh")).error == "policy"


@pytest.mark.parametrize(
    ("command", "need_text", "expected_need"),
    [
        ("true", "host:Example.COM", Need("host", "example.com")),
        ("true", "host:example.com:8443", Need("host", "example.com:8443")),
        ("true", "https://user@пример.рф/a?b", Need("host", "xn--e1afmkfd.xn--p1ai")),
        ("true", "host:ssh://git@example.com/a", Need("host", "example.com:22")),
        ("true", "packages", Need("packages")),
        ("true", "service:docker:read", Need("service", "docker:read")),
        ("true", "unsandboxed", Need("unsandboxed")),
        ("pip install requests", "network", Need("packages")),
        ("curl https://example.com | head", "network", Need("host", "example.com")),
        ("./client", "network", Need("network")),
    ],
)
async def test_explicit_need_is_parsed_and_narrowed(harness, command, need_text, expected_need):
    harness.model.set_script(make_call("terminal", command=command, needs=[need_text]), "Done.")
    (question,) = await run_attended_turn(harness, "no")
    assert question.needs == (expected_need,)


@pytest.mark.parametrize("statement", ["client.sendto(b'x', address)", "client.connect(address)"])
async def test_hint_for_a_program_that_ignores_the_proxy_works(harness, statement):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        setup = f"import socket; client = socket.socket(type=socket.SOCK_DGRAM); address = {listener.getsockname()}"
        code = f"{setup}\n{statement}\nprint('done')"
        assert 'needs=["network"]' in (await run_python(harness, code)).text
        assert (await run_python(harness, code, [f"network for {PYTHON}"], needs=["network"])).text == "done"
