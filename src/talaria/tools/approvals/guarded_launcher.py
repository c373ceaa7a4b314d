"""The runtime's launcher. It has the protected files watched for as long as a process that can write them lives."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, override

from talaria.policy.guard.write_scope import WriteScope, current_write_scope
from talaria.sandbox.launcher import CompletedProcess, Launcher, LaunchSpec
from talaria.sandbox.path_permissions import AccessLevel, is_within, resolve_path
from talaria.sandbox.write_observer import WriteObserver
from talaria.tools.approvals.guard_service import GuardService

if TYPE_CHECKING:
    from talaria.policy.guard.monitor import ProtectedFileMonitor, WritingProcess
    from talaria.runtime.runtime import Runtime
    from talaria.sandbox.process import Process

MONITOR_IDLE_SECONDS = 120  # the index is kept this long, so that a turn's next command needs no scan
_OWNERS_EDIT_SECONDS = 3  # a command that has run this long may overlap with an edit by the owner


class GuardedLauncher(Launcher):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.home, runtime.settings.terminal, runtime.secrets, runtime.settings.web.fake_ip_ranges)
        self._service = GuardService.of(runtime)
        self._guard_tasks: dict[asyncio.Task[None], Process] = {}
        self._stop_tasks: set[asyncio.Task[None]] = set()
        self._starting_count = 0
        self._idle_timer: asyncio.TimerHandle | None = None

    @override
    async def start(self, launch: LaunchSpec) -> Process:
        scope = current_write_scope.get()
        if not (roots := self._list_writable_roots(launch, scope)):
            if launch.trusted and scope and scope.command_line and self._service.monitor:
                await self._service.monitor.synchronize(is_final=False)
            return await super().start(launch)
        from talaria.policy.guard.monitor import WritingProcess

        await self._service.recover_changes()
        if scope is None:
            scope = self._service.create_scope(launch.workspace)
            scope.is_open = False
        writing_process = WritingProcess(scope, roots)
        monitor = self._get_monitor()
        if not launch.trusted and (launch.stdin or scope.may_outlive_call):  # observing slows each file creation
            writing_process.observer = WriteObserver(partial(monitor.record_write, writing_process))
        self._starting_count += 1
        try:
            await monitor.add_process(writing_process)
            process = await super().start(replace(launch, write_observer=writing_process.observer))
        except BaseException:
            await monitor.remove_process(writing_process)
            raise
        finally:
            self._starting_count -= 1
            self._restart_idle_timer()
        writing_process.stop = partial(self._stop_process, process)
        task = asyncio.create_task(self._release_after_exit(monitor, process, writing_process))
        self._guard_tasks[task] = process
        task.add_done_callback(self._guard_tasks.pop)
        return process

    @override
    async def run(
        self, launch: LaunchSpec, input: bytes = b"", *, timeout: float = 60, limit: int = 2**22
    ) -> CompletedProcess:
        completed = await super().run(launch, input, timeout=timeout, limit=limit)
        if not launch.grants.read_only:  # the monitor's own git commands must not wait for the monitor
            await self._wait_for_released_processes()
        return completed

    @override
    async def close(self) -> None:
        await asyncio.gather(*(process.stop() for process in self._guard_tasks.values()), *self._stop_tasks)
        await self._wait_for_released_processes()
        await super().close()
        for task in self._guard_tasks:
            task.cancel()
        self._close_monitor()
        self._service.send_notices()

    def _list_writable_roots(self, launch: LaunchSpec, scope: WriteScope | None) -> list[str]:
        """Return the paths that `launch` can write, except devices and its temporary directory."""
        if launch.grants.read_only and AccessLevel.WRITE not in launch.grants.path_levels.values():
            return []
        if launch.trusted and not (self.settings.backend == "docker" and scope and scope.command_line):
            return []
        permissions = self.get_launch_permissions(launch)
        temp_directory = str(permissions.temp_directory)
        paths = [path for path, level in permissions.rules.items() if level == AccessLevel.WRITE]
        if launch.trusted and scope:  # the Docker client, whose container mounts the granted paths
            paths += map(resolve_path, scope.write_paths)
        return [path for path in paths if not (is_within(path, "/dev") or is_within(path, temp_directory))]

    def _get_monitor(self) -> ProtectedFileMonitor:
        from talaria.policy.guard.monitor import ProtectedFileMonitor

        service = self._service
        if service.monitor is None:
            service.monitor = ProtectedFileMonitor(
                self.home, service.user_home, service.create_history(), service.tool_writes, self._report_revert
            )
        return service.monitor

    def _report_revert(self, path: str, outcome: str, suspects: list[WritingProcess]) -> None:
        is_long_running = any(time.monotonic() - process.started_at > _OWNERS_EDIT_SECONDS for process in suspects)
        scopes = list(dict.fromkeys(process.scope for process in suspects))
        self._service.report_revert(path, outcome, scopes, may_be_owners_edit=is_long_running)

    def _stop_process(self, process: Process) -> None:
        task = asyncio.create_task(process.stop())
        self._stop_tasks.add(task)
        task.add_done_callback(self._stop_tasks.discard)

    async def _release_after_exit(
        self, monitor: ProtectedFileMonitor, process: Process, writing_process: WritingProcess
    ) -> None:
        await asyncio.wait([process.supervisor_task])
        await monitor.remove_process(writing_process)
        self._restart_idle_timer()

    async def _wait_for_released_processes(self) -> None:
        if tasks := [task for task, process in self._guard_tasks.items() if process.supervisor_task.done()]:
            await asyncio.wait(tasks)

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(MONITOR_IDLE_SECONDS, self._close_idle_monitor)

    def _close_idle_monitor(self) -> None:
        if (monitor := self._service.monitor) and not monitor.processes and not self._starting_count:
            self._close_monitor()

    def _close_monitor(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if monitor := self._service.monitor:
            self._service.monitor = None
            monitor.close()
