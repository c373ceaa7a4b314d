"""The parent's side of a child process that exchanges JSON lines. `parent_connection` is the child's side."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Self

import msgspec

from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.sandbox.process import Process

_STDERR_TAIL_BYTES = 16 * 1024
_MESSAGE_PREFIXES = (b'{"', b"{}")


class ChildFailedError(Exception):
    """The child exited, or sent an invalid response."""

    def __init__(self, exceeded_limit: str) -> None:
        super().__init__(exceeded_limit or "The child process sent no valid response.")
        self.exceeded_limit = exceeded_limit  # empty unless the launcher killed the child for exceeding a limit


class ChildProcess:
    """One running child: line framing on stdin and stdout, the tail of its stderr, and its shutdown."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self._stderr_tail = b""
        self._stderr_task = asyncio.create_task(self._collect_stderr())

    @classmethod
    async def start(cls, launcher: Launcher, launch: LaunchSpec) -> Self:
        return cls(await launcher.start(replace(launch, stdin=True, stderr=True)))

    @property
    def stderr_tail(self) -> str:
        return self._stderr_tail.decode(errors="replace").strip()

    def write_line(self, line: bytes) -> None:
        """Queue `line` for the child's stdin. It is dropped if that pipe is closed."""
        if self.process.stdin and not self.process.stdin.is_closing():
            self.process.stdin.write(line + b"\n")

    def send_message(self, message: object) -> None:
        self.write_line(msgspec.json.encode(message))

    async def drain_stdin(self) -> None:
        if self.process.stdin:
            with suppress(ConnectionError):
                await self.process.stdin.drain()

    async def receive_message[T](self, decoder: msgspec.json.Decoder[T], timeout: float | None = None) -> T | None:
        """Return the next message, or None at EOF. Other lines, which a library may print on import, are skipped.

        Raises TimeoutError after `timeout` seconds, and ValueError if the message is too long or invalid.
        """
        async with asyncio.timeout(timeout):
            while line := await self.process.stdout.readline():
                if line.startswith(_MESSAGE_PREFIXES):
                    return decoder.decode(line)
        return None

    async def wait_for_exit(self) -> int:
        """Return the exit status once `stderr_tail` is complete."""
        status = await self.process.wait()
        await asyncio.wait([self._stderr_task])
        return status

    async def stop(self, grace_period: float = 0) -> None:
        """Close stdin, wait up to `grace_period` seconds for the child to exit, then terminate its process tree."""
        try:
            if self.process.stdin:
                self.process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.process.wait(), grace_period)
        finally:
            await self.process.stop()
            await asyncio.wait([self._stderr_task], timeout=1)
            self._stderr_task.cancel()
            self.process.close()

    async def _collect_stderr(self) -> None:
        assert self.process.stderr
        while chunk := await self.process.stderr.read(2**16):
            self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]


class ChildClient:
    """Starts a child on demand, and sends it one request at a time, so the next message is always the response."""

    def __init__(self, launcher: Launcher, launch: LaunchSpec) -> None:
        self._launcher = launcher
        self._launch = launch
        self._request_lock = asyncio.Lock()
        self.child: ChildProcess | None = None

    @property
    def is_running(self) -> bool:
        return self.child is not None and not self.child.process.stdout.at_eof()

    async def ensure_started(self) -> ChildProcess:
        if self.child is None:
            self.child = await ChildProcess.start(self._launcher, self._launch)
        return self.child

    async def send_request[T](
        self, request: object, response_type: type[T], timeout: float, *, restart: bool = False
    ) -> T:
        """Return the response, or raise TimeoutError or ChildFailedError.

        With `restart`, a failed request is repeated once in a new child: the old one may have just exited as idle.
        """
        decoder = msgspec.json.Decoder(response_type)
        async with self._request_lock, asyncio.timeout(timeout):
            if restart:
                with suppress(ChildFailedError):
                    return await self._exchange_messages(request, decoder)
            return await self._exchange_messages(request, decoder)

    async def stop(self, grace_period: float = 0) -> None:
        if child := self.child:
            self.child = None
            await child.stop(grace_period)

    async def _exchange_messages[T](self, request: object, decoder: msgspec.json.Decoder[T]) -> T:
        child = await self.ensure_started()
        try:
            child.send_message(request)
            with suppress(ValueError):
                if (response := await child.receive_message(decoder)) is not None:
                    return response
            raise ChildFailedError(child.process.exceeded_limit)
        except BaseException:
            await self.stop()  # otherwise a late response would be matched to the next request
            raise
