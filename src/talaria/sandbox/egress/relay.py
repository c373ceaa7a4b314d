"""Copies bytes between two connections, with backpressure."""

import asyncio
from contextlib import suppress

from talaria.util.proxies import STREAM_BUFFER_BYTES, Streams


async def relay_streams(client: Streams, server: Streams) -> None:
    """Copy in both directions until both have ended or one fails. A half-close is forwarded."""
    await asyncio.gather(_copy_stream(client[0], server[1]), _copy_stream(server[0], client[1]))


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(STREAM_BUFFER_BYTES):
            writer.write(chunk)
            await writer.drain()
    except OSError:
        writer.close()  # flushes the buffer, and then ends the opposite direction
        return
    if writer.can_write_eof():
        with suppress(OSError):
            writer.write_eof()
    else:
        writer.close()
