"""Helpers that call the terminal tool through a scripted model."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from support.scripted import make_call
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.events import ToolFinished
from talaria.sandbox import restricted_spawn, syscalls
from talaria.sandbox.detection import is_mechanism_available, is_sandboxed

requires_sandbox = pytest.mark.skipif(
    sys.platform != "linux" or not is_sandboxed(TerminalSettings()), reason="needs Linux with Landlock or bubblewrap"
)
PYTHON = shlex.quote(sys.executable)


def select_mechanism(variant, monkeypatch):
    """Return the sandbox mechanism of `variant`, or skip the test. A suffix after `-` emulates an old kernel."""
    mechanism, _, old_kernel = variant.partition("-")
    if not is_mechanism_available(mechanism):
        pytest.skip(f"{mechanism} does not work here")
    if old_kernel:
        abi = min(syscalls.get_landlock_abi(), 2)
        monkeypatch.setattr(syscalls, "get_landlock_abi", lambda: abi)
        monkeypatch.setattr(restricted_spawn, "can_borrow_sockets", lambda: False)
    return mechanism


async def run_tool(harness, tool, allow=(), **arguments):
    harness.model.set_script(make_call(tool, **arguments), "Done.")
    await harness.run_turn(allow=allow)
    return harness.get_events(ToolFinished)[-1]


async def run_shell(harness, command, allow=(), **arguments):
    return await run_tool(harness, "terminal", allow, command=command, **arguments)


async def run_python(harness, code, allow=(), **arguments):
    """Run `code` from a file, so that only the sandbox, not the policy's analysis of the command, can block it."""
    (harness.workspace / "job.py").write_text(code)
    return await run_shell(harness, f"{PYTHON} job.py", allow, **arguments)


def get_process_name(result):
    return re.search(r"\[process (p\S+):", result.text)[1]


def make_unique_sleep_command():
    """Return a command line that no other process has."""
    return f"sleep 600.{int.from_bytes(os.urandom(4))}"


def count_processes(command_line):
    count = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            count += path.read_bytes() == command_line.replace(" ", "\0").encode() + b"\0"
        except OSError:
            continue
    return count
