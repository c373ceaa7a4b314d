"""Deleting a conversation's own output, creating granted paths, and running outside the sandbox."""

import asyncio
import os
import signal
import socket
import stat

import pytest

from support.fake_services import run_attended_turn
from support.scripted import make_call
from support.shell import PYTHON, count_processes, make_unique_sleep_command, requires_sandbox, run_shell, run_tool
from talaria.core.events import ToolFinished
from talaria.sandbox.detection import select_mechanism
from talaria.tools.terminal.hints import list_sandbox_hints
from talaria.tools.terminal.permissions import UNSANDBOXED_NEED
from talaria.tools.undo.entries import get_birth_time

pytestmark = requires_sandbox
TIMESTAMP_GAP_SECONDS = 0.03  # separates the user's changes from a call's on a coarse clock


@pytest.fixture(autouse=True)
async def _runtime(harness):
    harness.open_runtime()


@pytest.fixture
async def user_files(harness):
    if not get_birth_time(-1, str(harness.workspace), harness.workspace.stat()):
        pytest.skip("the file system has no birth times")
    (harness.workspace / "src").mkdir()
    for name in ("src/main.c", "notes.txt"):
        (harness.workspace / name).write_text("mine")
    await asyncio.sleep(TIMESTAMP_GAP_SECONDS)


@pytest.fixture
def output_directory(harness):
    (directory := harness.user_home / "out").mkdir()
    (directory / "sibling").write_text("mine")
    return directory


@pytest.mark.parametrize(
    "commands",
    [
        ["mkdir -p node_modules/a && echo x > node_modules/a/b.js", "rm -rf node_modules"],
        ["mkdir build && touch build/a && rm -rf build"],
        ["mkdir build; touch build/a", "touch build/b; mv build/a build/c", "rm -r build"],
        ["mkdir build; touch build/a build/b", "rm -r build/*"],
        ["cp -r src copy && ln -s ../src copy/link && ln notes.txt copy/hard", "rm -rf copy"],
        ["mkdir src/build", "cd src && rm -rf build"],
    ],
)
async def test_deleting_own_output_does_not_ask(harness, user_files, commands):
    for command in commands:
        assert not (await run_shell(harness, command)).error
    assert (harness.workspace / "src/main.c").exists() and (harness.workspace / "notes.txt").exists()


async def test_deleting_what_a_file_tool_created_does_not_ask(harness, user_files):
    await run_tool(harness, "write_file", path="draft/a.txt", content="x")
    await run_tool(harness, "write_file", path="scratch.py", content="x")
    assert not (await run_shell(harness, "rm -rf draft scratch.py")).error
    assert not (harness.workspace / "draft").exists()


async def test_deleting_a_user_file_that_a_file_tool_edited_asks(harness, user_files):
    assert not (await run_tool(harness, "patch", path="src/main.c", old_string="mine", new_string="ours")).error
    assert (await run_shell(harness, "rm -rf src/*")).error == "policy"


@pytest.mark.parametrize(
    "commands",
    [
        ["mkdir build", "rm -rf build src"],
        ["touch src/a.o", "rm -rf src/*"],
        ["sed -i s/m/M/ src/main.c", "rm -rf src/*"],
        ["mkdir build && mv notes.txt build", "rm -rf build"],
        ["mkdir build && mv src build && rm -rf build"],
        ["mkdir build", "sed -i s/m/M/ notes.txt", "mv notes.txt build", "rm -rf build"],
        ["mkdir build && cp notes.txt build", "rm notes.txt", "rm -rf build"],
        ["ln -s src link && rm -rf link/"],
        ["ln -s src link", "rm -rf link/"],
        ["cd missing; rm -rf src"],
        ["mkdir a", "(cd a && true) && rm -rf src"],
        ["mkdir build", "rm -rf build; git reset --hard"],
        ["mkdir build", "rm -rf build $name"],
    ],
)
async def test_deleting_user_files_asks(harness, user_files, commands):
    results = [await run_shell(harness, command) for command in commands]
    assert [result.error for result in results] == [None] * (len(commands) - 1) + ["policy"]


@pytest.mark.parametrize("name", ["added.txt", "created.txt"])
async def test_deleting_what_the_user_added_or_edited_asks(harness, user_files, name):
    await run_shell(harness, "mkdir -p .venv/lib && touch .venv/lib/created.txt")
    await asyncio.sleep(TIMESTAMP_GAP_SECONDS)
    (harness.workspace / ".venv/lib" / name).write_text("mine")
    assert (await run_shell(harness, "rm -rf .venv")).error == "policy"


async def test_deleting_another_conversations_output_asks(harness, user_files):
    await run_shell(harness, "mkdir build")
    harness.create_conversation()
    assert (await run_shell(harness, "rm -rf build")).error == "policy"


@pytest.mark.parametrize(
    ("name", "command", "is_directory"),
    [
        ("flag", "touch $P", False),
        ("new/report", f"{PYTHON} -S -c \"open('$P', 'x').write('x')\"", False),
        ("v1.2", "mkdir $P && echo x > $P/a", True),
        ("copy.d", "mkdir a && echo x > a/a && cp -r a $P", True),
        ("moved", "echo x > a && mv a $P", False),
    ],
)
async def test_missing_path_gets_the_type_that_the_command_creates(
    harness, output_directory, name, command, is_directory
):
    if select_mechanism(harness.runtime.settings.terminal) != "landlock":
        pytest.skip("needs Landlock")
    path = output_directory / name
    (harness.workspace / "job.sh").write_text(
        f"umask 027; P={path}; {command} && ! echo x > {output_directory}/sibling"
    )
    result = await run_shell(harness, "sh job.sh", [f"write:{path}"], needs=[f"write:{path}"])
    assert not result.error and (path / "a" if is_directory else path).is_file()
    assert stat.S_IMODE(path.stat().st_mode) == (0o750 if is_directory else 0o640)
    assert sorted(entry.name for entry in output_directory.iterdir()) == sorted([name.partition("/")[0], "sibling"])


@pytest.mark.parametrize("sandbox", ["auto", "bubblewrap"])
async def test_missing_path_is_created_only_if_used(harness, output_directory, sandbox):
    if not select_mechanism(harness.open_runtime(config=f"terminal: {{sandbox: {sandbox}}}").settings.terminal):
        pytest.skip(f"needs {sandbox}")
    needs = [f"write:{output_directory}/{name}" for name in ("unused/file", "flag", "v1.2")]
    command = f"uname; touch {output_directory}/flag; mkdir -p {output_directory}/v1.2/a"
    assert not (await run_shell(harness, command, needs, needs=needs)).error
    assert {entry.name: entry.is_dir() for entry in output_directory.iterdir()} == {
        "flag": False,
        "sibling": False,
        "v1.2": True,
    }


async def test_hints_for_paths_and_sockets_work(harness, output_directory):
    path = output_directory / "app.sock"
    (harness.workspace / "job.sh").write_text(f"echo x > {output_directory}/sibling")
    connect = f"{PYTHON} -S -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""
    with socket.create_server(str(path), family=socket.AF_UNIX):
        for command, need in (("sh job.sh", f"write:{output_directory}/sibling"), (connect, f"write:{path}")):
            assert 'needs=["write:PATH"]' in (await run_shell(harness, command)).text
            assert not (await run_shell(harness, command, [need], needs=[need])).error


async def test_hint_for_the_shared_temp_directory_works(harness):
    (harness.workspace / "job.sh").write_text(f"echo x > $1/talaria-test-{os.getpid()}")
    assert "Use $TMPDIR" in (await run_shell(harness, "sh job.sh /tmp")).text
    assert not (await run_shell(harness, "sh job.sh $TMPDIR")).error


async def test_hint_for_privileges_works(harness):
    command = "grep -q 'NoNewPrivs:.1' /proc/self/status && echo 'This must be run as root' && exit 1; echo done"
    assert 'needs=["unsandboxed"]' in (await run_shell(harness, command)).text
    assert (await run_shell(harness, command, ["all"], needs=["unsandboxed"])).error == "policy"
    harness.model.set_script(make_call("terminal", command=command, needs=["unsandboxed"]), "Done.")
    assert len(await run_attended_turn(harness, "once")) == 1
    assert harness.get_events(ToolFinished)[-1].text == "done"


def test_password_prompt_hint_does_not_suggest_a_retry(harness):
    path_permissions = harness.runtime.policy.get_path_permissions(harness.workspace)
    output = "sudo: a terminal is required to read the password"
    (hint,) = list_sandbox_hints(output, [UNSANDBOXED_NEED], path_permissions, 1, has_proxy=True)
    assert "NOPASSWD" in hint and "needs=" not in hint


async def test_unsandboxed_command_ignores_writable_path_entries_and_its_daemon_survives(harness):
    (planted_program := harness.workspace / "setsid").write_text("#!/bin/sh\necho planted")
    planted_program.chmod(0o755)
    harness.environ["PATH"] = f"{harness.workspace}:.:{harness.environ['PATH']}"
    sleep_command = make_unique_sleep_command()
    command = f"setsid {sleep_command} >/dev/null 2>&1 & echo $!; sleep 0.2"
    harness.open_runtime(make_call("terminal", command=command, needs=["unsandboxed"]), "Done.")
    await run_attended_turn(harness, "once")
    daemon_pid = int(harness.get_events(ToolFinished)[-1].text)
    try:
        await harness.close()
        assert count_processes(sleep_command) == 1
    finally:
        os.kill(daemon_pid, signal.SIGKILL)
