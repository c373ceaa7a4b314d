"""Starts the detached supervisor of a kept process."""

import asyncio
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

from talaria.config.home import Home
from talaria.config.settings import Settings
from talaria.core.errors import ToolError
from talaria.core.policy_types import PolicyRequest
from talaria.runtime.runtime import Runtime
from talaria.sandbox.launcher import LaunchSpec
from talaria.sandbox.shared_sockets import KEPT_DIRECTORY
from talaria.tools.terminal.kept.records import (
    KeptProcess,
    KeptProcessFiles,
    count_running_processes,
    list_kept_files,
    remove_stale_records,
)
from talaria.util.locks import try_lock

MAX_KEPT_PROCESSES = 16  # running at once in one home
READY_MESSAGE = b"ready"  # the supervisor's only output after a successful start
_SUPERVISOR_MODULE = "talaria.app.process_supervisor"
_COUNTER_KEY = "kept_process_count"
_START_TIMEOUT_SECONDS = 60
_PROBE_TIMEOUT_SECONDS = 5
_MAX_ERROR_CHARS = 1_000


@dataclass(frozen=True)
class SupervisorSpec:
    """The input of a supervisor. It is pickled to a pipe, so the environment in `home` is never stored."""

    home: Home
    settings: Settings
    launch: LaunchSpec
    policy_request: PolicyRequest  # of the call that started the process; it decides the process's connections
    conversation_id: str
    files: KeptProcessFiles
    record: KeptProcess


async def start_supervisor(
    runtime: Runtime, command: str, launch: LaunchSpec, request: PolicyRequest, conversation_id: str, prefix: list[str]
) -> KeptProcessFiles:
    """Start `launch` under a new supervisor, whose argv begins with `prefix`. Return once the command has started."""
    home = runtime.home
    remove_stale_records(home)
    if count_running_processes(home) >= MAX_KEPT_PROCESSES:
        raise ToolError(f"{MAX_KEPT_PROCESSES} kept processes are running already. Stop one with the process tool.")
    files = _create_files(runtime)
    masked_command = runtime.secrets.mask_text(command)
    record = KeptProcess(files.directory.name, masked_command, str(launch.workspace), time.time())
    spec = SupervisorSpec(home, runtime.settings, launch, request, conversation_id, files, record)
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, files.directory, ignore_errors=True)  # a supervisor exits without its files
        # The supervisor inherits the lock and a reader of the FIFO, so it can be stopped from its first moment.
        os.mkfifo(files.stop_fifo_path, 0o600)
        with files.lock_path.open("wb") as lock_file, files.stop_fifo_path.open("r+b", buffering=0) as fifo:
            try_lock(lock_file)
            argv = [*prefix, sys.executable, "-P", "-m", _SUPERVISOR_MODULE, str(fifo.fileno())]
            supervisor = await asyncio.create_subprocess_exec(
                *argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd="/",
                pass_fds=(lock_file.fileno(), fifo.fileno()),
                start_new_session=True,
            )
        try:
            output, _ = await asyncio.wait_for(supervisor.communicate(pickle.dumps(spec)), _START_TIMEOUT_SECONDS)
        except TimeoutError:
            raise ToolError(f"The supervisor did not start within {_START_TIMEOUT_SECONDS} s.") from None
        if not output.endswith(READY_MESSAGE):
            raise ToolError(f"It was not started: {output.decode(errors='replace').strip()[-_MAX_ERROR_CHARS:]}")
        cleanup.pop_all()
    return files


def _create_files(runtime: Runtime) -> KeptProcessFiles:
    """Create the directory for an id that no earlier process had, even if the database was restored since."""
    existing_numbers = [int(files.directory.name[1:]) for files in list_kept_files(runtime.home)]
    with runtime.db.transaction():
        number = max([runtime.values.get(_COUNTER_KEY, int) or 0, *existing_numbers]) + 1
        runtime.values.set(_COUNTER_KEY, number)
    directory = runtime.home.path / KEPT_DIRECTORY / f"k{number}"
    directory.mkdir(mode=0o700, parents=True)
    return KeptProcessFiles(directory)


async def find_scope_prefix(home: Home) -> list[str] | None:
    """Return the argv prefix that leaves Talaria's systemd service, whose control group is killed when it stops.

    Return [] outside a service, and None if systemd does not let this user create a scope.
    """
    if "INVOCATION_ID" not in home.environ:
        return []
    if not (program := shutil.which("systemd-run", path=os.defpath)):
        return None
    prefix = [program, *(["--user"] if os.geteuid() else []), "--scope", "--quiet", "--collect", "--"]
    try:
        await asyncio.to_thread(
            subprocess.run, [*prefix, "true"], capture_output=True, check=True, timeout=_PROBE_TIMEOUT_SECONDS
        )
    except subprocess.SubprocessError:
        return None
    return prefix
