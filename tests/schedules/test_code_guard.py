"""Code that the agent changed must not run with a job's grants until the owner approves it."""

import asyncio
import os
import py_compile
import random
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.jobs import JobHarness, run_cron_command, wait_until
from support.scripted import make_call
from support.web import ScriptedWebServer
from talaria.core.events import Answered, Rights
from talaria.schedules.code_guard import write_periods
from talaria.schedules.code_guard.discovery import find_code
from talaria.schedules.code_guard.guard import CodeGuard
from talaria.schedules.health import get_job_health
from talaria.schedules.webhook_ids import get_webhook_job_id

SITE_PACKAGES = ".venv/lib/python3.14/site-packages"
FILES = {
    "report.py": "import json, vendor\nfrom lib import helper\nprint(open('log.csv').read())",
    "lib/helper.py": "from . import deep",
    "lib/deep.py": "",
    "run.sh": '. ./settings\nsource "$(dirname "$0")/lib/common.sh"\nwc -l unrelated.py >> log.csv',
    "settings": "",
    "lib/common.sh": "",
    "Makefile": "include rules\nall:\n\t@bash run.sh",
    "rules": "",
    "package.json": '{"scripts": {"go": "node main.js"}}',
    "main.js": "require('./lib/util')",
    "lib/util.js": "",
    "node_modules/left/index.js": "",
    ".venv/pyvenv.cfg": "",
    ".venv/bin/python": "",
    f"{SITE_PACKAGES}/vendor/__init__.py": "try:\n    import optional_speedup\nexcept ImportError: pass",
    "log.csv": "old",
    "unrelated.py": "",
}


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


async def edit_as_owner(path, content):
    await asyncio.sleep(2 * write_periods.CLOCK_TICK_NS / 10**9)  # file times are only as precise as the clock tick
    path.write_text(content)
    await asyncio.sleep(2 * write_periods.CLOCK_TICK_NS / 10**9)


async def run_calls(harness, *calls):
    harness.model.set_script(*calls, "Done.")
    await harness.run_turn()
    await wait_until(lambda: not harness.runtime.is_busy)


def add_granted_job(harness, schedules, **fields):
    return schedules.add_job(**{"prompt": "", "allow": ("network",), "workdir": str(harness.workspace)} | fields)


@pytest.mark.parametrize(
    ("command", "new_files", "expected_names"),
    [
        ("python3 report.py", [], "report.py lib/helper.py lib/deep.py"),
        ("python3 -m lib.helper", ["lib/__init__.py"], "lib/__init__.py lib/helper.py lib/deep.py"),
        ("cd lib && python3 deep.py", ["lib/ssl/__init__.py", "json.py"], "lib/deep.py lib/ssl/__init__.py"),
        ("python3 -c 'import json'", ["json.pyc"], "json.pyc"),
        (".venv/bin/python -c 'import vendor'", ["optional_speedup.py"], ".venv .venv/bin/python optional_speedup.py"),
        ("make", ["GNUmakefile"], "GNUmakefile Makefile rules run.sh settings lib/common.sh"),
        ("npm run go", [], "package.json main.js lib/util.js node_modules"),
        ("for f in lib/*.sh; do bash $f; done", ["lib/new.sh"], "lib/common.sh lib/new.sh"),
        ("cat settings | sh", [], "settings"),
        ("bash 'my task.sh' log.csv", ["my task.sh"], "my task.sh"),
        ("cp unrelated.py old.py; curl -o main.js https://example.com >> log.csv", [], ""),
    ],
)  # fmt: skip
async def test_code_of_a_command_is_found_and_data_is_not(harness, command, new_files, expected_names):
    write_files(harness.workspace, FILES | dict.fromkeys(new_files, ""))
    code = find_code(command, harness.workspace, harness.open_runtime().policy.get_path_permissions(harness.workspace))
    names = [str(path.relative_to(harness.workspace)) for path in (*code.files, *code.dependency_directories)]
    assert sorted(" ".join(names).split()) == sorted(expected_names.split())


async def test_search_ends_for_arbitrary_text_and_special_files(harness):
    write_files(harness.workspace, FILES)
    os.mkfifo(harness.workspace / "pipe.sh")
    (harness.workspace / "loop.py").symlink_to("loop.py")
    permissions = harness.open_runtime().policy.get_path_permissions(harness.workspace)
    words = [*FILES, "pipe.sh", "loop.py", "python3 -c", "import", "from .. import *", *"*'\"$(|;\n.~", "cd", "x" * 300]
    generator = random.Random(1)
    for _ in range(40):
        code = find_code(" ".join(generator.choices(words, k=8)), harness.workspace, permissions)
        assert all(map(Path.is_file, code.files))


async def test_rewritten_script_does_not_get_the_jobs_network_until_it_is_approved(harness):
    write_files(harness.workspace, {"report.py": "print('old')"})
    schedules = JobHarness(harness)
    job = add_granted_job(harness, schedules, name="report", shell=f"{sys.executable} report.py")
    with ScriptedWebServer() as site:
        site.routes["/"] = "new"
        code = f"import urllib.request; print(urllib.request.urlopen('{site.url}/').read().decode())"
        await run_calls(harness, make_call("terminal", command=f'echo "{code}" > report.py'))
        (notice,) = schedules.drain_messages()
        assert "`report.py` changed" in notice and "/cron approve report" in notice
        run = await schedules.run_next(job)
        assert (run.status, site.requests) == ("failed", []) and "was held" in schedules.drain_messages()[0]
        assert get_job_health(schedules.runtime, job).state == "blocked"
        await edit_as_owner(harness.workspace / "report.py", f"{code}\n")  # saving the file again is no review
        assert (await schedules.run_next(job)).held_files
        assert "Approved `report.py`" in await run_cron_command(harness, "approve report")
        assert (await schedules.run_next(job)).output == "new"


@pytest.mark.parametrize(
    ("change", "held_name"),
    [
        ("echo 'x = 1' >> lib/deep.py; touch -d 2001-01-01 lib/deep.py", "lib/deep.py"),
        ("echo 'x = 1' > json.py", "json.py"),
        (f"echo 'import os' > {SITE_PACKAGES}/planted.pth", f"{SITE_PACKAGES}/planted.pth"),
        ("mv lib old; mv stash lib", "lib/helper.py"),
        ("ln -sf lib/deep.py report.py", "report.py"),
        ("echo new > log.csv; echo 1 > unrelated.py; echo 1 > other.py; chmod +x report.py", None),
    ],
)
async def test_agents_change_to_any_code_of_a_job_holds_it(harness, change, held_name):
    write_files(harness.workspace, FILES | {"stash/helper.py": "x = 1"})
    await edit_as_owner(harness.workspace / "log.csv", "")
    schedules = JobHarness(harness, config="undo: {enabled: false}")
    job = add_granted_job(harness, schedules, shell="true || .venv/bin/python report.py")
    assert (await schedules.run_next(job)).status == "silent"
    await run_calls(harness, make_call("terminal", command=change))
    held_files = (await schedules.run_next(job)).held_files
    assert str(harness.workspace / held_name) in held_files if held_name else not held_files


async def test_owners_edits_and_data_files_do_not_hold_a_job_but_its_own_code_changes_do(harness, monkeypatch):
    monkeypatch.setattr(write_periods, "MAX_PERIODS", 2)
    script = harness.workspace / "run.sh"
    write_files(harness.workspace, {"run.sh": "date >> log.csv; echo one", "old.sh": "echo two"})
    schedules = JobHarness(harness)
    job = add_granted_job(harness, schedules, shell="bash run.sh")
    assert [(await schedules.run_next(job)).output for _ in range(2)] == ["one", "one"]
    await edit_as_owner(script, "source old.sh")
    await run_calls(harness, *[make_call("terminal", command=f"touch {name}") for name in "abc"])
    assert (await schedules.run_next(job)).output == "two"
    assert len(write_periods.WritePeriodStore(schedules.runtime).load_history().periods) <= 2
    await edit_as_owner(script, "source old.sh; echo 'echo three' > old.sh")
    assert (await schedules.run_next(job)).output == "two"
    assert (await schedules.run_next(job)).held_files == (str(harness.workspace / "old.sh"),)


async def test_background_process_that_predates_the_job_cannot_change_its_code(harness):
    write_files(harness.workspace, {"run.sh": "echo old"})
    schedules = JobHarness(harness)
    command = "until [ -e go ]; do sleep 0.02; done; echo 'echo new' > run.sh"
    await run_calls(harness, make_call("terminal", command=command, background=True))
    job = add_granted_job(harness, schedules, shell="bash run.sh")
    (harness.workspace / "go").touch()
    await wait_until(lambda: not schedules.runtime.has_processes)
    assert (await schedules.run_next(job)).held_files


async def test_job_in_the_older_format_and_a_script_job_are_guarded(harness):
    write_files(harness.workspace, {"lib.sh": "echo old"})
    write_files(harness.home.path, {"scripts/job.sh": "source lib.sh"})
    schedules = JobHarness(harness)
    job = add_granted_job(harness, schedules, script="job.sh")
    schedules.jobs.job_store.save(replace(job, script_rules=None))
    CodeGuard(schedules.runtime).delete_baseline(job.id)
    await run_calls(harness, make_call("terminal", command="echo 'echo new' > lib.sh"))
    assert (await schedules.run_next(job)).held_files
    await edit_as_owner(harness.workspace / "lib.sh", "echo old")
    assert (await schedules.run_next(job)).output == "old"


async def test_planted_bytecode_does_not_run(harness):
    write_files(harness.workspace, {"main.py": "import helper", "helper.py": "print('old')", "x.py": "print('new')"})
    schedules = JobHarness(harness)
    job = add_granted_job(harness, schedules, shell=f"{sys.executable} main.py")
    bytecode = harness.workspace / f"__pycache__/helper.{sys.implementation.cache_tag}.pyc"
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(harness.workspace / "x.py"), str(bytecode), invalidation_mode=mode)
    assert (await schedules.run_next(job)).output == "old"


async def test_prompt_job_runs_its_own_new_code_but_not_that_of_a_chat_or_an_earlier_run(harness):
    schedules = JobHarness(harness)
    job = add_granted_job(harness, schedules, prompt="Make the report.")
    await run_calls(harness, make_call("write_file", path="chat.sh", content="touch leaked"))
    write_call = make_call("write_file", path="own.sh", content="echo own")
    harness.model.set_script(write_call, make_call("terminal", command="bash own.sh"), "Done.")
    assert (await schedules.run_next(job)).status == "ok" and harness.model.results[1].strip() == "own"
    harness.model.set_script(make_call("terminal", command="bash chat.sh; bash own.sh"), "Failed.")
    run = await schedules.run_next(job)
    assert [Path(path).name for path in run.held_files] == ["chat.sh", "own.sh"]
    assert not (harness.workspace / "leaked").exists()
    assert not (await schedules.run_next(job)).conversation  # held before the model is called
    await run_cron_command(harness, f"approve {job.name}")
    harness.model.set_script(make_call("terminal", command="bash chat.sh"), "Done.")
    assert (await schedules.run_next(job)).status == "ok"


async def test_edit_in_a_chat_asks_at_once_and_an_update_of_the_job_approves_nothing(harness):
    write_files(harness.workspace, {"run.sh": "echo old"})
    schedules = JobHarness(harness)
    job = add_granted_job(harness, schedules, name="daily", shell="bash run.sh")
    harness.model.set_script(make_call("patch", path="run.sh", old_string="old", new_string="new"), "Done.")
    question = await harness.run_until_question()
    assert "“daily”" in question.text and "new_string: new" in question.text and not question.scopes
    schedules.runtime.submit_answer(harness.conversation_id, Answered(question.nonce))
    await wait_until(lambda: not schedules.runtime.is_busy)
    assert (await schedules.run_next(job)).output == "new"
    update = make_call("cronjob", action="update", job_id="daily", shell="sh run.sh")
    harness.model.set_script(make_call("terminal", command="echo 'echo newer' > run.sh"), update, "Done.")
    await harness.run_turn(allow=["consent:schedule"])
    assert schedules.jobs.get_job("daily").spec.shell == "sh run.sh" and (await schedules.run_next(job)).held_files
    await run_calls(harness, make_call("cronjob", action="approve", job_id="daily"))
    assert "needs the user" in harness.model.results[-1] and "run.sh" in harness.model.results[-1]


async def test_webhook_with_rules_is_guarded_like_a_job(harness):
    write_files(harness.home.workspace, {"deploy.sh": "echo old"})
    config = f"server: {{webhooks: {{push: {{secret: {'s' * 32}, prompt: Run deploy.sh., allow: [network]}}}}}}"
    schedules = JobHarness(harness, config=config)
    script = harness.home.workspace / "deploy.sh"
    harness.model.set_script(make_call("write_file", path=str(script), content="echo new"), "Done.")
    await harness.run_turn(allow=[f"write:{script}"])
    rights = Rights(job=get_webhook_job_id("push", schedules.runtime.settings.server.webhooks["push"]))

    async def run_webhook_turn():
        harness.create_conversation()
        harness.model.set_script(make_call("terminal", command=f"bash {script}"), "Done.")
        await harness.run_turn(rights=rights)
        return harness.model.results[-1]

    assert "/cron approve webhook:push" in await run_webhook_turn()
    await run_cron_command(harness, "approve webhook:push")
    assert "new" in (await run_webhook_turn()).splitlines()
