"""Runs one kept process with the broker, egress proxy, limits and file guard that any other command has."""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from dataclasses import replace
from typing import override

from msgspec import structs

from talaria.core.errors import TalariaError
from talaria.core.events import Need
from talaria.core.policy_types import PolicyDecision
from talaria.runtime.runtime import Runtime
from talaria.sandbox import temp_directories
from talaria.sandbox.network_access import NetworkAccess
from talaria.sandbox.process import Process
from talaria.tools.approvals.guard_service import GuardService
from talaria.tools.terminal.kept.approved_writes import is_write_announced
from talaria.tools.terminal.kept.records import KeptProcessFiles
from talaria.tools.terminal.kept.startup import SupervisorSpec
from talaria.tools.terminal.network import decide_connection, get_index_authorities

logger = logging.getLogger(__name__)
_HOUSEKEEPING_SECONDS = 5
_DRAIN_TIMEOUT_SECONDS = 2
_READ_BYTES = 2**16
_MAX_LOGGED_REFUSALS = 200


class KeptProcessSupervisor:
    def __init__(self, runtime: Runtime, spec: SupervisorSpec) -> None:
        self._runtime = runtime
        self._spec = spec
        self._record = spec.record
        self._access = NetworkAccess(self._authorize_connection)
        self._refused_hosts: set[str] = set()
        self._stop_requested = asyncio.Event()

    async def start_process(self, stop_fifo_fd: int) -> Process:
        spec = self._spec
        request = spec.policy_request
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop_requested.set)
        loop.add_reader(stop_fifo_fd, self._handle_stop_request, stop_fifo_fd)
        logging.getLogger("talaria").addHandler(_KeptLogHandler(spec.files))
        self._runtime.launcher.listening_sockets.shared_directory = spec.files.directory
        scope = GuardService.of(self._runtime).create_scope(request.workspace, untrusted=bool(request.untrusted))
        scope.conversation_id = spec.conversation_id
        scope.write_paths = tuple(need.target for need in request.effects.needs if need.kind == "write")
        scope.is_write_allowed = self._is_write_allowed
        with scope.activate():
            process = await self._runtime.launcher.start(replace(spec.launch, network_access=self._access))
        spec.files.save_record(self._record)
        return process

    async def supervise_process(self, process: Process) -> None:
        """Log the output of `process` until its tree exits, a stop is requested, or its home is deleted."""
        reader_task = asyncio.create_task(self._copy_output(process))
        stop_task = asyncio.create_task(self._stop_requested.wait())
        temp_directory = self._runtime.launcher.get_path_permissions(self._spec.launch.workspace).temp_directory
        tasks = [process.supervisor_task, stop_task]
        while not any(task.done() for task in tasks) and self._spec.files.lock_path.exists():
            with suppress(TalariaError):  # this renews the directory, which is removed when it is stale
                temp_directories.prepare_directory(temp_directory)
            await asyncio.wait(tasks, timeout=_HOUSEKEEPING_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        stop_task.cancel()
        stop_reason = process.exceeded_limit or ("" if process.supervisor_task.done() else "on request")
        await process.stop()
        await asyncio.wait([reader_task], timeout=_DRAIN_TIMEOUT_SECONDS)
        process.close()
        state = f"stopped: {stop_reason}" if stop_reason else f"exit code {process.returncode}"
        self._update_record(state=state, is_running=False)

    def _handle_stop_request(self, stop_fifo_fd: int) -> None:
        os.read(stop_fifo_fd, _READ_BYTES)
        self._stop_requested.set()

    async def _copy_output(self, process: Process) -> None:
        """Append the output to the log with secrets masked. With granted secrets, a partial line is held back."""
        pending = b""
        while data := await process.stdout.read(_READ_BYTES):
            pending += data
            holds_partial_line = self._spec.launch.grants.secret_names and len(pending) < 2 * _READ_BYTES
            end_offset = pending.rfind(b"\n") + 1 if holds_partial_line else len(pending)
            await self._append_output(pending[:end_offset])
            pending = pending[end_offset:]
        await self._append_output(pending)

    async def _append_output(self, data: bytes) -> None:
        hosts = set(self._access.contacted_hosts)
        if hosts and not self._record.untrusted and hosts - await get_index_authorities(self._runtime):
            self._update_record(untrusted=f"the kept process {self._record.id}, which used the network")
        text = self._runtime.secrets.mask_text(data.decode(errors="surrogateescape"))
        self._spec.files.append_log(text.encode(errors="surrogateescape"))

    def _update_record(self, **changes: object) -> None:
        self._record = structs.replace(self._record, **changes)
        with suppress(OSError, TalariaError):  # the disk is full
            if self._spec.files.lock_path.exists():
                self._spec.files.save_record(self._record)

    def _evaluate_need(self, need: Need) -> PolicyDecision:
        request = self._spec.policy_request
        effects = structs.replace(request.effects, needs=(*request.effects.needs, need))
        return self._runtime.policy.evaluate_request(structs.replace(request, effects=effects, discovered=(need,)))

    def _is_write_allowed(self, path: str) -> bool:
        is_announced = is_write_announced(self._spec.files, path)
        return is_announced or self._evaluate_need(Need("write", path)).action == "allow"

    async def _authorize_connection(self, need: Need) -> str:
        decision = await decide_connection(self._runtime, self._evaluate_need, need)
        if decision.action == "allow":
            return ""
        reason = (
            decision.text
            if decision.action == "deny"
            else f'a kept process cannot ask. Start it again with "{need.kind}:{need.target}" in needs.'
        )
        if need.target not in self._refused_hosts and len(self._refused_hosts) < _MAX_LOGGED_REFUSALS:
            self._refused_hosts.add(need.target)
            logger.warning("refused a connection to %s: %s", need.target, reason)
        return reason


class _KeptLogHandler(logging.Handler):
    """Appends Talaria's warnings, such as refused connections and reverted files, to the log of the process."""

    def __init__(self, files: KeptProcessFiles) -> None:
        super().__init__(logging.WARNING)
        self._files = files

    @override
    def emit(self, record: logging.LogRecord) -> None:
        self._files.append_log(f"[talaria: {self.format(record)}]\n".encode(errors="replace"))
