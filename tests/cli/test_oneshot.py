import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from support.provider import MODEL, Call, FakeProvider, HttpError, Reply


@pytest.fixture
def provider(harness):
    server = FakeProvider()
    server.script = lambda _: Reply("Привет.")
    harness.home.config.write_text(f"model: {{provider: custom, name: {MODEL}, base_url: '{server.base_url}'}}\n")
    yield server
    server.shutdown()
    server.server_close()


def start_cli(harness, *args, **options):
    argv = [sys.executable, "-m", "talaria", *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}
    return subprocess.Popen(argv, env=harness.environ, cwd=harness.workspace, **pipes | options)


def test_oneshot_prints_only_the_answer_and_can_be_continued(harness, provider):
    result = harness.run_cli("-z", "Remember 17", input="\ufeffpiped\r\nlines\r\n")
    assert (result.returncode, result.stdout, result.stderr) == (0, "Привет.\n", "")
    assert '<untrusted source="piped input">\npiped\nlines\n</untrusted>' in provider.turns[0].text("user")
    outcome = json.loads(harness.run_cli("-c", "-z", "And?", "--json").stdout)
    assert (outcome["status"], outcome["text"]) == ("completed", "Привет.")
    assert "Remember 17" in provider.turns[1].text("user")


def test_idle_stdin_pipe_times_out(harness, provider):
    reader, writer = os.pipe()
    stdout, stderr = start_cli(harness, "-z", "Hi", stdin=reader).communicate()
    os.close(reader)
    os.close(writer)
    assert stdout == "Привет.\n" and "--stdin" in stderr


def test_model_failure_exits_1_and_trace_names_the_layer(harness, provider):
    provider.script = lambda _: HttpError(402, "insufficient_quota", "No credit.")
    result = harness.run_cli("-z", "Hi")
    assert (result.returncode, result.stdout) == (1, "")
    assert "No credit." in result.stderr
    assert "step 1, layer model" in harness.run_cli("trace").stdout
    assert "failed after 0 steps" in harness.run_cli("logs").stdout


def test_step_limit_exits_3_and_lists_the_tool_calls(harness, provider):
    provider.script = lambda _: Reply(calls=[Call("context_usage", "{}")])
    result = harness.run_cli("-z", "Hi", "--max-steps", "2")
    assert (result.returncode, result.stdout) == (3, "")
    assert "limit of 2 steps" in result.stderr and "context_usage ×2" in result.stderr


def test_ctrl_c_exits_130(harness, provider):
    request_received = threading.Event()
    release = threading.Event()

    def reply_when_released(_request):
        request_received.set()
        release.wait()
        return Reply("Late.")

    provider.script = reply_when_released
    process = start_cli(harness, "-z", "Hi")
    request_received.wait()
    process.send_signal(signal.SIGINT)
    stdout, _ = process.communicate()
    release.set()
    assert (process.returncode, stdout) == (130, "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--json"], "needs -z"),
        (["-z", " "], "empty"),
        (["-z", "Hi", "-t", "contxt"], "Did you mean 'context'"),
        (["-z", "Hi", "-r", "nothing"], "no conversation 'nothing'"),
        (["-z", "Hi", "-p", "nobody"], "no profile 'nobody'"),
        (["-z", "Hi", "--allow", "netwrok"], "network"),
        (["-m", "x", "sessions", "list"], "does nothing"),
        (["sesions"], "Did you mean 'sessions'"),
    ],
)
def test_invalid_flags_exit_2(harness, provider, args, message):
    result = harness.run_cli(*args)
    assert (result.returncode, result.stdout, provider.requests) == (2, "", [])
    assert message in result.stderr


HEAVY_MODULES = {"pydantic", "rich", "prompt_toolkit", "numpy", "starlette", "uvicorn", "genai_prices", "mcp", "ruamel"}


@pytest.mark.parametrize(
    ("args", "forbidden_modules"),
    [(["--version"], {"click", "typing"}), (["--help"], {"asyncio", "apsw", "yaml"}), (["-z", "Hi"], set())],
)
def test_heavy_modules_are_imported_lazily(harness, provider, args, forbidden_modules):
    report = "import atexit, sys; start = set(sys.modules); atexit.register(lambda: print(*set(sys.modules) - start))"
    argv = [sys.executable, "-c", f"{report}; from talaria.__main__ import main; main()", *args]
    result = subprocess.run(argv, input="", env=harness.environ, cwd=harness.workspace, capture_output=True, text=True)
    imported = set(result.stdout.splitlines()[-1].split())
    assert "talaria" in imported
    assert not imported & (HEAVY_MODULES | forbidden_modules)


def test_first_request_is_under_1700_tokens(harness, provider):
    harness.run_cli("-z", "are you there?")
    assert len(provider.requests) == 1
    assert len(provider.requests[0].raw) < 1700 * 4
