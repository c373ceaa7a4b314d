"""The child process that runs the MCP SDK. It reads requests from stdin, and exits when stdin closes."""

import asyncio
import logging
import warnings

import msgspec

from talaria.sandbox.parent_connection import ParentConnection
from talaria.tools.mcp.protocol import MAX_LINE_BYTES, BridgeRequest, ConnectionOptions
from talaria.tools.mcp.session import BridgeSession


async def main() -> None:
    parent = ParentConnection()
    sessions: dict[int, BridgeSession] = {}
    async for request in parent.stream_requests(BridgeRequest, MAX_LINE_BYTES):
        if request.kind == "open":
            sessions[request.connection_id] = BridgeSession(
                request, msgspec.convert(request.value, ConnectionOptions), parent.send_message
            )
        elif session := sessions.get(request.connection_id):
            session.handle_request(request)
        finished_ids = [id for id, session in sessions.items() if session.task.done()]
        for connection_id in finished_ids:
            del sessions[connection_id]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()  # the SDK logs URLs and tokens; failures are reported as responses
    asyncio.run(main())
