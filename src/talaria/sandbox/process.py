"""A child process and all its descendants."""

import asyncio
import os
import signal
import subprocess
import threading
from contextlib import ExitStack, suppress
from itertools import count
from typing import IO, TYPE_CHECKING

from talaria.core.backoff import Backoff
from talaria.sandbox import syscalls
from talaria.sandbox.limits import measure_used_memory
from talaria.sandbox.reaper import GRACE_SECONDS, find_group_pids, find_tagged_pids, read_process_stat, send_signal

if TYPE_CHECKING:
    from talaria.sandbox.pseudo_terminal import PseudoTerminal

MAX_LINE_BYTES = 16 * 2**20  # the longest line that `stdout.readline()` accepts
_INPUT_CHUNK_BYTES = 2**18
_CHECK_INTERVAL_SECONDS = 0.5
_IDLE_CHECK_INTERVAL_SECONDS = 3
_FREQUENT_CHECK_SECONDS = 30
_MIN_CHECK_INTERVAL_SECONDS = 0.05
_MAX_ALLOCATION_MB_PER_SECOND = 4096  # about the rate at which one process can fault in pages


class Process:
    stdout: asyncio.StreamReader
    stdin: asyncio.StreamWriter | None = None
    stderr: asyncio.StreamReader | None = None
    should_name_settings = True  # in `exceeded_limit`; False if its reader cannot change the settings

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        tag: int | None,
        max_processes: int,
        cleanup: ExitStack,
        memory_mb: int | None = None,
        terminal: PseudoTerminal | None = None,
    ) -> None:
        self.pid = child.pid
        self.tag = tag
        self.terminal = terminal
        self.exceeded_limit = ""  # describes the limit, if the process was killed for exceeding one
        self._child = child
        self._max_processes = max_processes
        self._memory_mb = memory_mb
        self._cleanup = cleanup
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._stopped = asyncio.Event()
        self._pipes: list[asyncio.BaseTransport] = []
        self._watch_exit()
        self.supervisor_task = asyncio.create_task(self._supervise_tree())  # finishes when the last descendant exits

    @property
    def returncode(self) -> int | None:
        return self._child.returncode

    async def wait(self) -> int:
        """Wait for the process itself and return its exit status. Its descendants keep running until `stop`."""
        await self._exited.wait()
        return self._child.wait()

    async def write_input(self, data: bytes) -> None:
        """Write `data` to stdin and close it. It goes in chunks, since the transport would copy all of it."""
        if self.stdin is None:
            return
        with suppress(ConnectionError):  # the process does not read all of its input
            for offset in range(0, len(data), _INPUT_CHUNK_BYTES):
                self.stdin.write(data[offset : offset + _INPUT_CHUNK_BYTES])
                await self.stdin.drain()
        self.stdin.close()

    async def stop(self) -> None:
        """Terminate the process tree: send SIGTERM, then SIGKILL after a grace period, and reap the processes."""
        try:
            # The tag of a setuid program such as sudo is unreadable, so its process group identifies it.
            group_pids = find_group_pids(self.pid) if self.returncode is None else []
            send_signal(list({*self.list_live_pids(), *(group_pids if self.tag else ())}), signal.SIGTERM)
            await self._wait_for_tree_exit(GRACE_SECONDS, 0)
        finally:
            send_signal(self.list_live_pids(), signal.SIGKILL)
        await self._wait_for_tree_exit(GRACE_SECONDS * 5, signal.SIGKILL)
        self._stopped.set()
        await asyncio.wait([self.supervisor_task], timeout=GRACE_SECONDS)

    def close(self) -> None:
        """Close the pipes, discarding unread output."""
        for pipe in self._pipes:
            pipe.close()

    def list_live_pids(self) -> list[int]:
        """Return the running processes of the tree. An untagged tree is returned as its negated process group id."""
        if self.supervisor_task.done():
            return []
        if self.tag is None:
            try:
                os.killpg(self.pid, 0)
            except OSError:
                return []
            return [-self.pid]
        return [pid for pid in find_tagged_pids(range(self.tag, self.tag + 1)) if self._is_alive(pid)]

    async def connect_pipes(self, *, stdin: bool, limit: int) -> None:
        assert self._child.stdin
        input_file, output_file = self._child.stdin, self._child.stdout
        if self.terminal:
            input_file.close()
            input_file, output_file = self.terminal.open_master(), self.terminal.open_master()
        assert output_file
        self.stdout = await self._create_reader(output_file, limit)
        self.stderr = await self._create_reader(self._child.stderr, limit) if self._child.stderr else None
        if stdin:
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
            transport, _ = await self._loop.connect_write_pipe(lambda: protocol, input_file)
            self.stdin = asyncio.StreamWriter(transport, protocol, None, self._loop)
            self._pipes.append(transport)
        else:
            input_file.close()

    async def _create_reader(self, pipe: IO[bytes], limit: int) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(limit)
        protocol: asyncio.Protocol
        if self.terminal:
            from talaria.sandbox.pseudo_terminal import TerminalReaderProtocol

            protocol = TerminalReaderProtocol(reader, self.terminal)
        else:
            protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await self._loop.connect_read_pipe(lambda: protocol, pipe)
        self._pipes.append(transport)
        return reader

    def _is_alive(self, pid: int) -> bool:
        if not (fields := read_process_stat(pid)):
            return False
        if fields[0] != b"Z" or int(fields[17]) > 1:  # the main thread can be a zombie while other threads run
            return True
        if pid != self.pid:
            with suppress(ChildProcessError):  # as PID 1 or a subreaper, this process adopts orphans
                os.waitpid(pid, os.WNOHANG)
        return False

    async def _wait_for_tree_exit(self, timeout: float, signal_number: int) -> None:
        deadline = self._loop.time() + timeout
        delays = map(Backoff(0.004, 0.05).get_delay, count())
        while (live_pids := self.list_live_pids()) and self._loop.time() < deadline:
            send_signal(live_pids, signal_number)
            await asyncio.sleep(next(delays))

    def _watch_exit(self) -> None:
        def reap_in_thread() -> None:
            self._child.wait()
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._exited.set)

        def handle_exit() -> None:
            self._loop.remove_reader(pidfd)
            os.close(pidfd)
            self._child.wait()
            self._exited.set()

        try:
            pidfd = syscalls.open_pidfd(self.pid)
        except OSError:
            threading.Thread(target=reap_in_thread, daemon=True).start()
        else:
            self._loop.add_reader(pidfd, handle_exit)

    def _record_limit(self, description: str) -> None:
        """Store `description`, which ends with a setting's name in parentheses, as `exceeded_limit`."""
        self.exceeded_limit = description if self.should_name_settings else description.rpartition(" (")[0]

    def _get_check_interval(self, elapsed_seconds: float, used_mb: int) -> float:
        """Return the seconds until the next check: before the largest process, at `used_mb`, can reach its limit."""
        is_long_running = elapsed_seconds > _FREQUENT_CHECK_SECONDS
        interval = _IDLE_CHECK_INTERVAL_SECONDS if is_long_running else _CHECK_INTERVAL_SECONDS
        if self._memory_mb is None:
            return interval
        seconds_to_limit = (self._memory_mb - used_mb) / _MAX_ALLOCATION_MB_PER_SECOND
        return min(interval, max(seconds_to_limit, _MIN_CHECK_INTERVAL_SECONDS))

    async def _supervise_tree(self) -> None:
        """Wait for the tree to exit, and kill it if it exceeds a limit."""
        with self._cleanup:
            checks_since_exit = 0
            start_time = self._loop.time()
            used_mb = 0
            while True:
                interval = self._get_check_interval(self._loop.time() - start_time, used_mb)
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await self._exited.wait()
                live_pids = self.list_live_pids()
                used_mb = max(map(measure_used_memory, live_pids), default=0) // 2**20 if self._memory_mb else 0
                if len(live_pids) > self._max_processes:  # RLIMIT_NPROC does not apply to root
                    self._record_limit(f"it ran more than {self._max_processes} processes (terminal.max_processes)")
                elif self._memory_mb and used_mb > self._memory_mb:
                    self._record_limit(f"a process used more than {self._memory_mb} MB (terminal.memory_mb)")
                if self.exceeded_limit:
                    send_signal(live_pids, signal.SIGKILL)
                if self._exited.is_set():
                    if not live_pids:
                        return
                    with suppress(TimeoutError):
                        await asyncio.wait_for(
                            self._stopped.wait(), Backoff(0.02, interval).get_delay(checks_since_exit)
                        )
                    checks_since_exit += 1
                    self._stopped.clear()
