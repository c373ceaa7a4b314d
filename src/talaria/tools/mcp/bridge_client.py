"""The parent side of the bridge. All servers share one bridge process, which runs only while one is connected."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import msgspec

from talaria.core.i18n import join_messages
from talaria.sandbox.child_process import ChildProcess
from talaria.sandbox.environment import build_module_command
from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.tools.mcp.protocol import MAX_LINE_BYTES, BridgeRequest, BridgeResponse

logger = logging.getLogger(__name__)
_RESPONSE_DECODER = msgspec.json.Decoder(BridgeResponse)


class BridgeClient:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._lock = asyncio.Lock()
        self._child: ChildProcess | None = None
        self._reader: asyncio.Task[None] | None = None
        self._listeners: dict[int, Callable[[BridgeResponse], None]] = {}
        self.id_counter = count(1)

    async def register_connection(self, connection_id: int, listener: Callable[[BridgeResponse], None]) -> None:
        async with self._lock:
            if self._child is None:
                argv, env = build_module_command(f"{__package__}.bridge")
                launch_spec = LaunchSpec(
                    argv, self._launcher.home.path, env=env, max_line_bytes=MAX_LINE_BYTES, trusted=True
                )
                self._child = await ChildProcess.start(self._launcher, launch_spec)
                self._reader = asyncio.create_task(self._read_responses(self._child))
            self._listeners[connection_id] = listener

    async def unregister_connection(self, connection_id: int) -> None:
        async with self._lock:
            self._listeners.pop(connection_id, None)
            if not self._listeners and (child := self._child):
                self._child = None
                await child.stop()
            if not self._listeners and self._reader:
                await self._reader

    def send_request(self, request: BridgeRequest) -> None:
        if self._child:
            self._child.send_message(request)

    async def drain_requests(self) -> None:
        if self._child:
            await self._child.drain_stdin()

    async def _read_responses(self, child: ChildProcess) -> None:
        with suppress(ValueError):  # a truncated or oversized line
            while response := await child.receive_message(_RESPONSE_DECODER):
                if response_listener := self._listeners.get(response.connection_id):
                    response_listener(response)
                del response  # otherwise it would stay in memory until the next one arrives
        if self._child is child:
            listeners = self._listeners
            self._listeners = {}
            self._child = None
            await child.stop(1)
            logger.error("the MCP bridge ended: %s", child.stderr_tail[-2_000:])
            reason = join_messages(" ", (t"Talaria's MCP process ended.", child.stderr_tail[-300:]))
            for connection_id, listener in listeners.items():
                listener(BridgeResponse("closed", connection_id, error=reason))
