"""One connection to one MCP server, including the process of a local server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from talaria.core.errors import TalariaError
from talaria.core.i18n import Text, TextSource, convert_to_message
from talaria.sandbox.child_process import ChildProcess
from talaria.tools.mcp.bridge_client import BridgeClient
from talaria.tools.mcp.protocol import MAX_MESSAGE_BYTES, BridgeRequest, BridgeResponse, CallKind

_CLOSE_TIMEOUT_SECONDS = 2
_MAX_QUEUED_RESPONSES = 100
_MAX_MESSAGE_MIB = MAX_MESSAGE_BYTES // 2**20


class McpError(TalariaError):
    """A server is unreachable or did not respond. The message may contain text from the server."""


class McpServerError(McpError):
    """The server responded with an error, so it is reachable."""


class McpSessionExpiredError(McpError):
    """The server did not run the call, so it can be sent again on a new connection."""


@dataclass(frozen=True)
class SignInBrowser:
    """A browser for OAuth sign-in. `open_page` opens a URL, and returns the final callback URL."""

    redirect_uri: str
    open_page: Callable[[str], Awaitable[str]]


@dataclass(frozen=True)
class McpCall:
    connection: McpConnection
    id: int
    responses: asyncio.Queue[BridgeResponse] = field(default_factory=asyncio.Queue)

    async def wait_for_response(
        self, timeout: float, on_progress: Callable[[str], None] | None = None
    ) -> BridgeResponse:
        """Return the "done" or "ask" response. After "ask", the call waits for `send_reply` or `cancel_request`."""
        clock = asyncio.get_running_loop().time
        stays_open = False
        deadline = clock() + timeout
        try:
            while True:
                async with asyncio.timeout_at(deadline):
                    response = await self.responses.get()
                if response.kind == "progress":
                    if on_progress:
                        on_progress(response.text)
                elif response.kind == "sign_in" and self.connection.browser:
                    self.send_reply(await self.connection.browser.open_page(response.text))
                    deadline = clock() + timeout
                elif response.kind in ("done", "ask"):
                    stays_open = response.kind == "ask"
                    return response
                elif response.kind == "expired":
                    self.connection.mark_closed(response.reason)
                    raise McpSessionExpiredError(response.reason)
                else:
                    raise (McpServerError if response.kind == "refused" else McpError)(response.reason)
        except TimeoutError:
            raise McpError(t"It gave no answer within {timeout:g} seconds.") from None
        finally:
            if not stays_open:
                self.cancel_request()

    def send_reply(self, value: Any) -> None:
        self.connection.bridge.send_request(BridgeRequest("reply", self.connection.id, self.id, value))

    def cancel_request(self) -> None:
        if self.connection.calls.pop(self.id, None):
            self.connection.bridge.send_request(BridgeRequest("cancel", self.connection.id, self.id))


class McpConnection:
    def __init__(self, bridge: BridgeClient, hide_secret: Callable[[str], None], browser: SignInBrowser | None) -> None:
        self.bridge = bridge
        self.id = next(bridge.id_counter)
        self.browser = browser
        self._hide_secret = hide_secret
        self.calls: dict[int, McpCall] = {}
        self.child: ChildProcess | None = None
        self.is_unauthorized = False  # the server asked for credentials
        self.close_reason: Text = ""  # empty while the connection is open
        self.has_stale_tools = False  # the server reported that its tool list changed
        self.state_changed = asyncio.Event()  # set when `close_reason` or `has_stale_tools` changes
        self._closed = asyncio.Event()
        self._relay_task: asyncio.Task[None] | None = None

    def attach_process(self, child: ChildProcess) -> None:
        self.child = child
        self._relay_task = asyncio.create_task(self._relay_stdout(child))

    def start_call(self, kind: CallKind, value: Any = None) -> McpCall:
        if self.close_reason:
            raise McpError(self.close_reason)
        call = McpCall(self, next(self.bridge.id_counter))
        self.calls[call.id] = call
        self.bridge.send_request(BridgeRequest(kind, self.id, call.id, value))
        return call

    def handle_response(self, response: BridgeResponse) -> None:
        self.is_unauthorized |= response.is_unauthorized
        if response.kind == "line" and self.child:
            self.child.write_line(response.text.encode())
        elif response.kind == "secret":
            self._hide_secret(response.text)
        elif response.kind == "changed":
            self.has_stale_tools = True
            self.state_changed.set()
        elif response.kind == "closed":
            self._closed.set()
            self.mark_closed(response.reason or t"The connection was closed.")
        elif (call := self.calls.get(response.call_id)) and (
            response.kind != "progress" or call.responses.qsize() < _MAX_QUEUED_RESPONSES
        ):
            call.responses.put_nowait(response)

    def mark_closed(self, reason: TextSource) -> None:
        self.close_reason = self.close_reason or convert_to_message(reason)
        self.state_changed.set()
        for call in self.calls.values():
            call.responses.put_nowait(BridgeResponse("failed", self.id, error=convert_to_message(self.close_reason)))

    async def close(self, *, graceful: bool) -> None:
        self.mark_closed(t"The connection was closed.")
        self.bridge.send_request(BridgeRequest("close", self.id))
        timeout = _CLOSE_TIMEOUT_SECONDS if graceful else 0
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), timeout)
        finally:
            if self.child and self._relay_task:
                self._relay_task.cancel()
                await self.child.stop(timeout / 2)
            await self.bridge.unregister_connection(self.id)

    async def _relay_stdout(self, child: ChildProcess) -> None:
        try:
            while line := await child.process.stdout.readline():
                self.bridge.send_request(BridgeRequest("line", self.id, value=line.decode(errors="replace")))
                del line  # otherwise it would stay in memory until the next line arrives
                await self.bridge.drain_requests()
        except ValueError:
            self.mark_closed(t"It sent a message of over {_MAX_MESSAGE_MIB} MiB.")
            return
        # The server's last response may still be in transit through the bridge.
        with suppress(TimeoutError):
            await asyncio.wait_for(child.process.wait(), 1)
        await asyncio.sleep(0.2)
        reason = child.process.exceeded_limit or t"status {child.process.returncode}"
        self.mark_closed(t"Its process ended ({reason}).")


def decode_value(response: BridgeResponse) -> Any:
    return msgspec.json.decode(response.value)
