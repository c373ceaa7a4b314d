import asyncio
import os
import signal
import socket
from pathlib import Path

import pytest

from support.polling import wait_until
from support.scripted import make_call
from support.shell import PYTHON, count_processes, make_unique_sleep_command, requires_sandbox, run_shell, run_tool
from talaria.core.events import ToolFinished
from talaria.runtime.owner_requests import KEEP_REQUEST_PATTERN
from talaria.sandbox.detection import is_mechanism_available
from talaria.tools.terminal.kept import records
from talaria.tools.terminal.lifetime import SingleTurnRun

pytestmark = requires_sandbox


@pytest.fixture(autouse=True)
async def _stop_kept_processes(harness):
    yield
    await asyncio.gather(*(files.stop_supervisor() for files in records.list_kept_files(harness.home)))


async def keep_command(harness, command, text="Start it and leave it running.", needs=(), allow=()):
    harness.model.set_script(make_call("terminal", command=command, needs=["keep", *needs]), "Done.")
    await harness.run_turn(text, allow=allow)
    return harness.get_events(ToolFinished)[-1]


def read_log(harness):
    return records.get_kept_process(harness.home, "k1")[0].read_log().decode()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("mechanism", ["landlock", "bubblewrap"])
async def test_server_outlives_runtime_and_is_reachable_without_grant(harness, mechanism):
    if not is_mechanism_available(mechanism):
        pytest.skip(f"needs {mechanism}")
    harness.open_runtime(config=f"terminal: {{sandbox: {mechanism}}}")
    (harness.workspace / "page.txt").write_text("served")
    port = find_free_port()
    assert "[kept process k1: running]" in (await keep_command(harness, f"{PYTHON} -m http.server {port}")).text
    await harness.runtime.close()
    harness.open_runtime()
    waited = await run_tool(harness, "process", action="wait", session_id="k1", pattern="serving")
    assert "The pattern matched" in waited.text
    assert (await run_shell(harness, f"curl -sS http://127.0.0.1:{port}/page.txt")).text == "served"
    other_workspace = harness.workspace.with_name("other")
    other_workspace.mkdir()
    assert harness.runtime.launcher.is_foreign_port(other_workspace, port)
    assert "k1: " in (await run_tool(harness, "process", action="list")).text
    assert "GET /page.txt" in (await harness.run_slash_command("/processes logs k1")).text
    assert "stopped: on request" in (await run_tool(harness, "process", action="kill", session_id="k1")).text
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


async def test_sandbox_and_guard_apply_after_runtime_closes(harness):
    harness.open_runtime()
    harness.runtime.secrets.save("SERVICE_TOKEN", "value-of-the-token")
    outside_path = harness.workspace.with_name("outside.txt")
    with socket.create_server(("127.0.0.1", 0)) as foreign_server:
        (harness.workspace / "job.sh").write_text(
            "until [ -e go ]; do sleep 0.05; done; echo $SERVICE_TOKEN\n"
            f"touch {outside_path}; curl -sm 5 http://127.0.0.1:{foreign_server.getsockname()[1]}\n"
            "echo 'export A=1' > .envrc; sleep 600"
        )
        await keep_command(harness, "sh job.sh", needs=["secret:SERVICE_TOKEN"], allow=["secret:SERVICE_TOKEN"])
        await harness.runtime.close()
        (harness.workspace / "go").touch()
        await wait_until(lambda: ".envrc was changed without approval" in read_log(harness))
    assert not outside_path.exists()
    assert not (harness.workspace / ".envrc").exists()
    assert "refused a connection to 127.0.0.1" in read_log(harness)
    assert "SERVICE_TOKEN" in read_log(harness)
    assert "value-of-the-token" not in read_log(harness)


async def test_approved_edit_of_guarded_file_is_not_reverted(harness):
    harness.open_runtime()
    await keep_command(harness, "while :; do touch heartbeat; sleep 0.1; done")
    path = harness.workspace / ".envrc"
    await run_tool(harness, "write_file", [f"write:{path}"], path=".envrc", content="export A=1\n")
    await harness.run_slash_command("/processes stop k1")
    assert path.read_text() == "export A=1\n"


async def test_killed_supervisor_leaves_no_process(harness):
    harness.open_runtime()
    command = make_unique_sleep_command()
    await keep_command(harness, f"echo $PPID; exec {command}")
    supervisor_pid = int(read_log(harness))
    if b"process_supervisor" not in Path(f"/proc/{supervisor_pid}/cmdline").read_bytes():
        pytest.skip("needs a sandbox without a PID namespace")
    os.kill(supervisor_pid, signal.SIGKILL)
    await wait_until(lambda: not count_processes(command))
    assert "its supervisor was killed" in (await harness.run_slash_command("/processes")).text


async def test_memory_limit_applies_after_runtime_closes(harness):
    harness.open_runtime(config="terminal: {memory_mb: 100}")
    (harness.workspace / "allocate.py").write_text("import time\ndata = b'a' * 200 * 2**20\ntime.sleep(60)\n")
    await keep_command(harness, f"until [ -e go ]; do sleep 0.05; done; {PYTHON} allocate.py")
    await harness.runtime.close()
    (harness.workspace / "go").touch()
    harness.open_runtime()
    result = await run_tool(harness, "process", action="wait", session_id="k1", timeout=30)
    assert "more than 100 MB (terminal.memory_mb)" in result.text


async def test_failure_at_start_is_reported(harness):
    harness.open_runtime()
    result = await keep_command(harness, "echo port in use; exit 3")
    assert (result.text, result.error) == ("port in use\n[kept process k1: exit code 3]", "tool")


async def test_keep_needs_approval_unless_owner_asked(harness):
    harness.open_runtime()
    result = await keep_command(harness, "sleep 600", "Summarize the README.")
    assert "keep this command running" in result.text
    assert result.hint == "To permit this, pass --allow persist:process"
    assert not records.list_kept_files(harness.home)


async def test_confined_home_cannot_keep(harness):
    harness.open_runtime(config="terminal: {confined: true}")
    assert "cannot keep" in (await keep_command(harness, "sleep 600", allow=["all"])).text


async def test_single_turn_run_corrects_answer_about_background_command(harness):
    call = make_call("terminal", command="nohup sleep 600 >/dev/null &")
    SingleTurnRun.of(harness.open_runtime(call, "The server is running.", "It was stopped."))
    assert (await harness.run_turn()).text == "It was stopped."
    assert 'needs=["keep"]' in harness.get_events(ToolFinished)[-1].text


def test_log_size_is_bounded(tmp_path):
    files = records.KeptProcessFiles(tmp_path)
    for index in range(100):
        files.append_log(b"x" * 2**16 + b"%d\n" % index)
    assert records.MAX_LOG_FILE_BYTES <= len(files.read_log()) <= 2 * records.MAX_LOG_FILE_BYTES + 2**17
    assert files.read_log().endswith(b"x99\n")


def test_stale_records_are_removed(harness):
    for number in range(1, 21):
        (harness.home.path / "run" / "kept" / f"k{number}").mkdir(parents=True)
    os.utime(harness.home.path / "run" / "kept" / "k20", (0, 0))
    records.remove_stale_records(harness.home)
    names = [files.directory.name for files in records.list_kept_files(harness.home)]
    assert names == [f"k{number}" for number in range(5, 20)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Start the dev server", True),
        ("Run app.py on port 8000 and keep it up", True),
        ("Подними сервер и оставь его работать", True),
        ("启动服务", True),
        ("Run the API tests", False),
        ("Keep the answer short", False),
        ("Почини тесты", False),
    ],
)
def test_keep_request_is_detected(text, expected):
    assert bool(KEEP_REQUEST_PATTERN.search(text)) == expected
