import shutil

import pytest

from support.shell import PYTHON, get_process_name, requires_sandbox, run_shell, run_tool
from talaria.sandbox.detection import is_mechanism_available
from talaria.tools.terminal.interactive import encode_keys, is_prompt

pytestmark = requires_sandbox


async def submit_line(harness, name, data, action="submit"):
    return (await run_tool(harness, "process", action=action, session_id=name, data=data)).text


@pytest.mark.parametrize("mechanism", ["landlock", "bubblewrap"])
async def test_python_repl_answers_and_takes_control_keys(harness, mechanism):
    if not is_mechanism_available(mechanism):
        pytest.skip(f"needs {mechanism}")
    harness.open_runtime(config=f"terminal: {{sandbox: {mechanism}}}")
    started = await run_shell(harness, f"{PYTHON} -q", pty=True)
    name = get_process_name(started)
    assert started.text.startswith(">>> \n")
    assert (await submit_line(harness, name, "6 * 7")).startswith("42\n>>> \n")
    assert "running" in await submit_line(harness, name, "", "wait")  # it returns at the prompt
    assert "Error" in await submit_line(harness, name, "open('/etc/talaria-test', 'w')")
    assert (await submit_line(harness, name, "print('x', file=open('/dev/stderr', 'w'))")).startswith("x\n")
    await run_tool(
        harness, "process", action="submit", session_id=name, data="__import__('time').sleep(99)", timeout=0.2
    )
    assert "KeyboardInterrupt" in await submit_line(harness, name, "^C")
    await submit_line(harness, name, "", "close")
    assert "it has ended" in await submit_line(harness, name, "1")


async def test_password_prompt_uses_controlling_terminal(harness):
    harness.open_runtime()
    for _ in range(2):  # the second terminal reuses the number of the first
        command = f"{PYTHON} -c 'import getpass; print(len(getpass.getpass()))' >/dev/stdout"
        started = await run_shell(harness, command, pty=True)
        assert started.text.startswith("Password: \n")
        text = await submit_line(harness, get_process_name(started), "пароль")
        assert text.split()[0] == "6"
        assert "exit code 0" in text


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
async def test_node_repl_output_has_no_escape_sequences(harness):
    harness.open_runtime()
    name = get_process_name(await run_shell(harness, "node", pty=True))
    assert (await submit_line(harness, name, "6 * 7")).startswith("6 * 7\n42\n> \n")


async def test_line_over_canonical_limit_is_refused(harness):
    harness.open_runtime()
    name = get_process_name(await run_shell(harness, "read -p 'Name: ' name; echo ${#name}", pty=True))
    assert "Nothing was sent" in await submit_line(harness, name, "x" * 4096)
    assert (await submit_line(harness, name, "x" * 4095)).startswith("4095\n")


@pytest.mark.parametrize("separator", ["\n", "\r", "\x15"])
async def test_shell_input_is_checked_by_policy(harness, separator):
    harness.open_runtime()
    (harness.workspace / "data").mkdir()
    (harness.workspace / "data" / "rows.csv").write_text("1")
    name = get_process_name(await run_shell(harness, "bash --norc", pty=True))
    assert "Refused" in await submit_line(harness, name, f"echo a{separator}rm -rf data")
    assert (harness.workspace / "data").exists()


async def test_missing_terminal_gets_hint(harness):
    harness.open_runtime()
    for command in (f"{PYTHON} -c 'input()'", PYTHON, "read -p 'Name: ' a; echo $a", "printf 'name: (a) '; read a"):
        assert "pty=true" in (await run_shell(harness, command)).text
    for command in ("echo EOFError", "read -p 'Name: ' a <<< b", "echo Error:; false"):
        assert "pty=true" not in (await run_shell(harness, command)).text


@pytest.mark.parametrize(
    ("data", "expected"),
    [("^C", b"\x03"), ("Ctrl-D", b"\x04"), ("\x03", b"\x03"), ("\\x03", b"\x03"), ("a\r\nb", b"a\rb\r"), ("", b"\r")],
)
def test_keys_are_encoded(data, expected):
    assert encode_keys(data, appends_enter=True) == expected


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        (b"db=# ", True),
        (b"name: (app) ", True),
        (b"\x1b[1m> \x1b[3G", True),
        (b"Result:\r\n", False),
        (b"Wait... ", False),
    ],
)
def test_prompt_is_detected(tail, expected):
    assert is_prompt(tail) == expected
