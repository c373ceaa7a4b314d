"""The PIDs that the model is given for its background commands."""

import re

import pytest

from support.shell import PYTHON, get_process_name, run_shell, run_tool
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.detection import select_mechanism

pytestmark = pytest.mark.skipif(select_mechanism(TerminalSettings()) != "landlock", reason="needs Landlock")
SERVER = """
import os, socket, time
server = socket.create_server(("127.0.0.1", 0))
print(f"pid={os.getpid()} port={server.getsockname()[1]} ready", flush=True)
time.sleep(60)
"""


@pytest.fixture(autouse=True)
async def _runtime(harness):
    harness.open_runtime()


async def test_reported_pid_accepts_a_signal_from_another_command(harness):
    result = await run_shell(harness, "exec sleep 60", background=True)
    pid = re.search(r"has PID (\d+)", result.text)[1]
    assert not (await run_shell(harness, f"kill -HUP {pid}")).error
    result = await run_tool(harness, "process", action="wait", session_id=get_process_name(result))
    assert "SIGHUP" in result.text or "exit code 129" in result.text


async def test_lookup_is_answered_with_pids_and_ports(harness):
    (harness.workspace / "server.py").write_text(SERVER)
    result = await run_shell(harness, f"{PYTHON} server.py", background=True)
    name = get_process_name(result)
    if "ready" not in result.text:
        result = await run_tool(harness, "process", action="wait", session_id=name, pattern="ready")
    pid, port = re.search(r"pid=(\d+) port=(\d+)", result.text).groups()
    for command in (f"echo $(lsof -p {pid} -t)", f"ss -ltnp 'sport = {port}'", f"readlink /proc/{pid}/cwd"):
        assert f"{name} has PID {pid} (port {port})" in (await run_shell(harness, command)).text


@pytest.mark.parametrize("command", ["echo lsof", "ls /proc/self/fd", "ss -h"])
async def test_other_commands_get_no_note(harness, command):
    assert "background commands" not in (await run_shell(harness, command)).text
