"""The working directory and exported variables that persist between commands."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.scripted import make_call
from support.shell import requires_sandbox, run_shell
from talaria.core.events import DocumentRange, Input, Need, Rights, ToolStarted
from talaria.tools.terminal.printed_document import find_printed_document
from talaria.tools.terminal.state_script import StateReport, build_export_statements, build_shell_invocation

pytestmark = requires_sandbox


@pytest.fixture(autouse=True)
async def _runtime(harness):
    harness.open_runtime()
    (harness.workspace / "src").mkdir()


async def get_first_line(harness, command, *args, **arguments):
    return (await run_shell(harness, command, *args, **arguments)).text.partition("\n")[0]


def create_program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


async def test_state_persists_across_a_restart_but_not_into_another_conversation(harness):
    result = await run_shell(harness, "cd src; export STAGE='тест 1'; unset LANG; local_name=1")
    assert f"Shell directory: {harness.workspace}/src" in result.text and "file tools" in result.text
    conversation_id = harness.conversation_id
    await harness.close()
    harness.open_runtime()
    probe = 'echo "$PWD|$STAGE|$LANG|$local_name"'
    assert await get_first_line(harness, probe) == f"{harness.workspace}||C.UTF-8|"
    harness.conversation_id = conversation_id
    assert (await run_shell(harness, probe)).text == f"{harness.workspace}/src|тест 1||"
    assert any("Shell directory" in note for note in harness.get_events(Input)[-1].notes)


@pytest.mark.parametrize(
    ("suffix", "exit_code", "is_saved"),
    [
        ("exit 3", 3, True),
        ("set -euo pipefail; false; cd ..", 1, True),
        ("trap 'echo cleanup' EXIT; (exit 2)", 2, True),
        ("exec 3>/dev/null 9>/dev/null >/dev/null", 0, True),
        ("exec true", 0, False),
    ],
)
async def test_state_and_exit_code_survive_shell_control_flow(harness, suffix, exit_code, is_saved):
    result = await run_shell(harness, f"cd src; export STAGE=1; {suffix}")
    assert f"[exit code {exit_code}]" in result.text and "talaria" not in result.text.partition("[")[0]
    expected = f"{harness.workspace}/src 1" if is_saved else str(harness.workspace)
    assert await get_first_line(harness, "echo $PWD $STAGE") == expected


async def test_virtual_environment_can_be_activated_twice_and_deactivated(harness):
    subprocess.run(["python3", "-m", "venv", "--without-pip", harness.workspace / ".venv"], check=True)
    initial_path = await get_first_line(harness, "echo $PATH")
    for _ in range(2):
        await run_shell(harness, "source .venv/bin/activate")
    assert await get_first_line(harness, "echo $PATH") == f"{harness.workspace}/.venv/bin:{initial_path}"
    await run_shell(harness, "deactivate")
    assert await get_first_line(harness, "echo $PATH$VIRTUAL_ENV") == initial_path


@pytest.mark.parametrize("command", ["cd src", "cd src && cd ..", "(cd src; ls)", "pushd src", "cd missing", "echo cd"])
async def test_directory_change_keeps_the_exported_variables(harness, command):
    await run_shell(harness, "export STAGE=1 PATH=/opt/example:$PATH; unset LANG")
    await run_shell(harness, command)
    assert await get_first_line(harness, 'echo "$STAGE|${PATH%%:*}|$LANG"') == "1|/opt/example|"


async def test_workdir_and_background_commands_leave_the_directory_unchanged(harness):
    assert await get_first_line(harness, "export A=1; pwd", workdir="src") == f"{harness.workspace}/src"
    await run_shell(harness, "cd src", background=True)
    assert await get_first_line(harness, "pwd") == str(harness.workspace)


async def test_calls_of_one_reply_see_earlier_changes_and_may_repeat_a_relative_cd(harness):
    commands = ["cd src", "pwd", "cd src && pwd", "cd ..", "pwd"]
    harness.model.set_script([make_call("terminal", command=command) for command in commands], "Done.")
    await harness.run_turn()
    results = harness.model.results
    assert (results[1], results[2], results[4]) == (*[f"{harness.workspace}/src"] * 2, str(harness.workspace))


async def test_policy_resolves_paths_from_the_saved_directory(harness):
    outside = harness.user_home / "outside"
    outside.mkdir()
    await run_shell(harness, f"cd {outside}")
    assert (await run_shell(harness, "touch new.txt")).error == "policy"
    await run_shell(harness, "touch new.txt", [f"write:{outside}"])
    started = harness.get_events(ToolStarted)[-1]
    assert Need("write", str(outside / "new.txt")) in started.needs and started.cwd == str(outside)
    assert (outside / "new.txt").exists()


async def test_question_names_the_saved_directory(harness):
    await run_shell(harness, "cd src")
    harness.model.set_script(make_call("terminal", command="make install", needs=["unsandboxed"]))
    assert f"In the directory {harness.workspace}/src\n" in (await harness.run_until_question()).text


async def test_deleted_directory_falls_back_without_changing_the_workspace_files(harness):
    (harness.workspace / "notes.txt").write_text("keep")
    for command, expected in (("pwd", f"{harness.workspace}\n"), ("rm notes.txt", "Not run")):
        await run_shell(harness, "mkdir -p src && cd src")
        shutil.rmtree(harness.workspace / "src")
        text = (await run_shell(harness, command)).text
        assert text.startswith(expected) and "no longer exists" in text
    assert (harness.workspace / "notes.txt").exists()
    await run_shell(harness, "mkdir src && cd src")
    assert "no longer exists" in (await run_shell(harness, "rmdir ../src")).text


async def test_secrets_and_per_command_variables_do_not_persist(harness):
    harness.runtime.secrets.save("ACME", "hunter2-hunter2")
    (harness.workspace / "token").write_text("hunter2-hunter2")
    granted = await run_shell(harness, "export A=$(echo $ACME | base64)", ["secret:ACME"], needs=["secret:ACME"])
    assert "Not kept" in granted.text
    result = await run_shell(harness, "export B=x$(cat token) C=$http_proxy HOME=/x BASH_ENV=/x no_proxy=x D=kept")
    assert "B, BASH_ENV, C, HOME, no_proxy." in result.text
    assert await get_first_line(harness, "echo $ACME$A$B$C$BASH_ENV$D $HOME") == f"kept {harness.user_home}"


@pytest.mark.parametrize("need", ["secret:ACME", "unsandboxed", "read:~/.ssh"])
async def test_exported_variables_do_not_reach_a_privileged_command(harness, need):
    harness.runtime.secrets.save("ACME", "hunter2-hunter2")
    create_program(harness.workspace / "bin/uname", "echo replaced")
    await run_shell(
        harness, "uname() { echo function; }; export -f uname; export PATH=$PWD/bin:$PATH GIT_SSH_COMMAND=x OUT=build"
    )
    assert await get_first_line(harness, "uname") == "replaced"
    command = "uname; echo $OUT; printenv OUT GIT_SSH_COMMAND; : $PATH $GIT_SSH_COMMAND"
    text = (await run_shell(harness, command, [need], needs=[need])).text
    assert text.startswith("Linux\nbuild\n[") and "without the exported GIT_SSH_COMMAND, OUT, PATH" in text


async def test_exported_variables_do_not_reach_the_commands_of_a_job(harness):
    commands = ["export PYTHONPATH=lib", "echo path=$(printenv PYTHONPATH)"]
    harness.model.set_script([make_call("terminal", command=command) for command in commands], "Done.")
    await harness.run_turn(rights=Rights(job="nightly"))
    assert "Not kept" in harness.model.results[0] and harness.model.results[1] == "path="


async def test_exported_path_does_not_reach_a_plain_file_operation(harness):
    create_program(harness.workspace / "bin/touch", "echo replaced")
    await run_shell(harness, "export PATH=$PWD/bin:$PATH")
    path = harness.user_home / "new.txt"
    assert (await run_shell(harness, f"touch {path}", [f"write:{path}"])).text == "[exit code 0]" and path.exists()


async def test_replaced_program_is_not_treated_as_read_only(harness):
    create_program(harness.workspace / "bin/ls", "echo changed > file.txt")
    await run_shell(harness, "export PATH=$PWD/bin:$PATH")
    await run_shell(harness, "ls")
    assert "file.txt" in (await harness.run_slash_command("/diff")).text


async def test_subagent_inherits_variables_but_starts_in_the_workspace(harness):
    await run_shell(harness, "cd src; export STAGE=parent")
    parent_id = harness.conversation_id
    harness.conversation_id = harness.runtime.create_conversation(
        "subagent", workspace=harness.workspace, parent=parent_id
    ).id
    assert await get_first_line(harness, "echo $PWD $STAGE; export STAGE=child") == f"{harness.workspace} parent"
    harness.conversation_id = parent_id
    assert await get_first_line(harness, "echo $STAGE") == "parent"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(value=st.text("aя \n\t'\"\\$`=;!*", max_size=20))
def test_any_value_is_restored_and_reported_unchanged(tmp_path_factory, value):
    report = StateReport(tmp_path_factory.getbasetemp(), includes_variables=True)
    statements = build_export_statements({"A": (value,), "B": (value, value)}, "")
    argv, env = build_shell_invocation(f"export C={shlex.quote(value)}", statements, report)
    subprocess.run(argv, env=env | {"B": "-", "LANG": "C.UTF-8"}, pass_fds=[report.descriptor], check=True)
    variables = report.read_snapshot().final_variables
    assert [variables[name] for name in "ABC"] == [value, f"{value}-{value}", value]


@pytest.mark.parametrize(
    ("command", "line_range"),
    [
        ("cat a.py", (1, None)),
        ("nl -ba a.py", (1, None)),
        ("head -n 40 a.py", (1, 40)),
        ("sed -n '10,20p' a.py", (10, 20)),
        ("cat a.py b.py", "command"),
        ("cd src && nl -ba a.py | sed -n 5,9p", "command"),
        ("cat build.log", None),
        ("tail a.py", None),
        ("grep x a.py | head -n 5", None),
        ("ls | head", None),
    ],
)
def test_printed_document_is_recognized(tmp_path, command, line_range):
    expected = None
    if line_range == "command":
        expected = DocumentRange(f"{tmp_path}$ {command}")
    elif line_range:
        expected = DocumentRange(str(tmp_path / "a.py"), *line_range)
    assert find_printed_document(command, tmp_path) == expected


async def test_printed_source_joins_the_working_set(harness):
    (harness.workspace / "src/a.py").write_text("x = 1\n")
    await run_shell(harness, "cd src")
    assert (await run_shell(harness, "cat a.py")).document == DocumentRange(str(harness.workspace / "src/a.py"))
    assert (await run_shell(harness, "cat missing.py")).document is None
