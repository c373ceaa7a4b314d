"""A filter for a D-Bus message bus. It passes only method calls that read the state of systemd and its daemons."""

import asyncio
import os
import re
import struct
from dataclasses import dataclass

_METHOD_CALL = 1
_ERROR = 3
_NO_REPLY_EXPECTED = 1
_INTERFACE_FIELD = 2
_MEMBER_FIELD = 3
_ERROR_NAME_FIELD = 4
_REPLY_SERIAL_FIELD = 5
_DESTINATION_FIELD = 6
_SIGNATURE_FIELD = 8
_FIXED_HEADER_BYTES = 16
_MAX_CALL_BYTES = 2**16
_MAX_REPLY_BYTES = 2**27  # the limit of the protocol
# Matches "DESTINATION INTERFACE MEMBER".
_READING_CALL = re.compile(
    rb"org\.freedesktop\.DBus org\.freedesktop\.DBus (?:Hello|GetNameOwner|NameHasOwner)"
    rb"|org\.freedesktop\.(systemd1|login1|hostname1|timedate1|timesync1) org\.freedesktop\."
    rb"(?:DBus\.Properties Get(?:All)?|\1(?:\.\w+)? (?:(?:Get|List)[A-Z]\w*|LoadUnit|Describe))"
)


@dataclass(frozen=True)
class _BusMessage:
    data: bytes
    byte_order: str  # a `struct` prefix
    serial: int
    fields_end: int


async def filter_dbus_connection(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, bus_path: str, service: str
) -> None:
    """Relay one client of the bus at `bus_path`. A call that could change something gets an error reply."""
    bus_reader, bus_writer = await asyncio.open_unix_connection(bus_path)
    reply_task = None
    try:
        # The filter authenticates each side itself, so the bus receives no byte that was not parsed as a message.
        bus_writer.write(b"\0AUTH EXTERNAL %s\r\n" % str(os.geteuid()).encode().hex().encode())
        if not (acceptance := await bus_reader.readline()).startswith(b"OK "):
            raise ValueError(f"the bus at {bus_path} rejected the authentication")
        bus_writer.write(b"BEGIN\r\n")
        await _authenticate_client(reader, writer, acceptance)
        reply_task = asyncio.create_task(_relay_replies(bus_reader, writer))
        while True:
            message = await _read_message(reader, _MAX_CALL_BYTES)
            if _is_reading_call(message):
                bus_writer.write(message.data)
                await bus_writer.drain()
            else:
                writer.write(_build_denial(message.serial, service))
                await writer.drain()
    finally:
        bus_writer.close()
        if reply_task:
            reply_task.cancel()
            await asyncio.gather(reply_task, return_exceptions=True)


async def _authenticate_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, acceptance: bytes) -> None:
    await reader.readexactly(1)
    while (words := (await reader.readuntil(b"\r\n")).split()) != [b"BEGIN"]:
        match words:
            case [b"AUTH", b"EXTERNAL"]:
                writer.write(b"DATA\r\n")
            case [b"AUTH", b"EXTERNAL", _] | [b"DATA", *_]:
                writer.write(acceptance)
            case [b"AUTH", *_]:
                writer.write(b"REJECTED EXTERNAL\r\n")
            case _:  # includes NEGOTIATE_UNIX_FD: descriptors are not relayed
                writer.write(b"ERROR\r\n")
        await writer.drain()


async def _relay_replies(bus_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Relay whole messages, so that a denial is never written into the middle of one."""
    try:
        while True:
            writer.write((await _read_message(bus_reader, _MAX_REPLY_BYTES)).data)
            await writer.drain()
    finally:
        writer.close()


async def _read_message(reader: asyncio.StreamReader, max_bytes: int) -> _BusMessage:
    header = await reader.readexactly(_FIXED_HEADER_BYTES)
    byte_order = "<" if header.startswith(b"l") else ">"
    body_size, serial, fields_size = struct.unpack_from(f"{byte_order}III", header, 4)
    remaining_size = _align(fields_size, 8) + body_size
    if header[0] not in b"lB" or header[3] != 1 or remaining_size > max_bytes:
        raise ValueError(f"not a D-Bus message of version 1 and at most {max_bytes} bytes")
    return _BusMessage(header + await reader.readexactly(remaining_size), byte_order, serial, len(header) + fields_size)


def _is_reading_call(message: _BusMessage) -> bool:
    try:
        fields = _parse_header_fields(message)
    except ValueError, IndexError, struct.error:
        return False
    call = b" ".join(fields.get(code, b"") for code in (_DESTINATION_FIELD, _INTERFACE_FIELD, _MEMBER_FIELD))
    return message.data[1] == _METHOD_CALL and bool(_READING_CALL.fullmatch(call))


def _parse_header_fields(message: _BusMessage) -> dict[int, bytes]:
    """Return the header fields of a method call by code. All of them are strings, object paths or signatures."""
    data = message.data[: message.fields_end]
    fields: dict[int, bytes] = {}
    offset = _FIXED_HEADER_BYTES
    while offset < len(data):
        code = data[offset]
        signature = data[offset + 1 : offset + 4]
        if code in fields or signature not in (b"\1s\0", b"\1o\0", b"\1g\0"):
            raise ValueError(f"header field {code} is repeated or has an unexpected type")
        size_format = "B" if signature == b"\1g\0" else f"{message.byte_order}I"
        (size,) = struct.unpack_from(size_format, data, offset + 4)
        start = offset + 4 + struct.calcsize(size_format)
        fields[code] = data[start : start + size]
        offset = _align(start + size + 1, 8)
    return fields


def _build_denial(reply_serial: int, service: str) -> bytes:
    text = f'Talaria granted only status and logs. To ask for control, run with needs=["service:{service}"].'
    body = _pack_string(text)
    # For the error `AccessDenied`, systemctl would not print the text.
    fields = bytes([_ERROR_NAME_FIELD]) + b"\1s\0" + _pack_string("org.freedesktop.DBus.Error.Failed")
    fields = _pad(fields) + struct.pack("<B3sI", _REPLY_SERIAL_FIELD, b"\1u\0", reply_serial)
    fields += bytes([_SIGNATURE_FIELD]) + b"\1g\0\1s\0"
    header = struct.pack("<cBBBIII", b"l", _ERROR, _NO_REPLY_EXPECTED, 1, len(body), 2**32 - 1, len(fields))
    return header + _pad(fields) + body


def _pack_string(text: str) -> bytes:
    return struct.pack("<I", len(text.encode())) + text.encode() + b"\0"


def _pad(data: bytes) -> bytes:
    return data.ljust(_align(len(data), 8), b"\0")


def _align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
