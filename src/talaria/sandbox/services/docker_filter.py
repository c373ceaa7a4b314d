"""A filter for the Docker Engine API, which Podman also serves. It passes only requests for status and logs."""

import asyncio
import json
import re

_READING_REQUEST = re.compile(
    rb"(?:GET|HEAD) (?:/v[\d.]+)?(?:/libpod)?/(?:_ping|version|info|events|system/df"
    rb"|containers/(?:json|stats|(?P<inspection>\w[\w.-]*/json)|\w[\w.-]*/(?:logs|stats|top|exists))"
    rb"|images/(?:\w[\w.:@-]*/)*(?:json|history)|(?:networks|volumes)(?:/\w[\w.-]*(?:/json)?)?)(?:\?[!-~]*)?"
)
_MAX_INSPECTION_BYTES = 2**24
_HIDDEN_VALUE = "(hidden without control of the engine)"
_CHUNK_BYTES = 2**16


async def filter_docker_connection(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, engine_path: str, service: str
) -> None:
    """Answer one request. The engine at `engine_path` gets only the request line, without headers or a body."""
    request = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].rpartition(b" ")[0]
    match = _READING_REQUEST.fullmatch(request)
    if not match or b"ps_args" in request or re.search(rb"/top\?.*%", request):  # the engine passes `ps_args` to `ps`
        message = f'Talaria granted only status and logs. To ask for control, run with needs=["service:{service}"].'
        _write_json_response(writer, "403 Forbidden", {"message": message})
        return
    try:
        engine_reader, engine_writer = await asyncio.open_unix_connection(engine_path)
    except OSError as error:
        message = f"Cannot connect to {service} at {engine_path}: {error.strerror}"
        _write_json_response(writer, "502 Bad Gateway", {"message": message})
        return
    # With HTTP/1.0, the response is not chunked and the engine closes the connection after it.
    engine_writer.write(request + b" HTTP/1.0\r\nHost: docker\r\n\r\n")
    client_eof = asyncio.create_task(reader.read(1))
    client_eof.add_done_callback(lambda _: engine_writer.close())  # ends a stream such as `logs --follow`
    try:
        if match["inspection"]:
            await _relay_inspection(engine_reader, writer)
        while chunk := await engine_reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
    finally:
        client_eof.cancel()
        await asyncio.gather(client_eof, return_exceptions=True)


async def _relay_inspection(engine_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Relay a container's description without the values of its environment variables, which often hold secrets."""
    head = await engine_reader.readuntil(b"\r\n\r\n")
    if head.split(b" ")[1:2] != [b"200"]:
        writer.write(head)
        return
    body = bytearray()
    while chunk := await engine_reader.read(_CHUNK_BYTES):
        body += chunk
        if len(body) > _MAX_INSPECTION_BYTES:
            raise ValueError(f"the container's description exceeds {_MAX_INSPECTION_BYTES} bytes")
    container = json.loads(body)
    if config := container.get("Config"):
        config["Env"] = [f"{entry.partition('=')[0]}={_HIDDEN_VALUE}" for entry in config.get("Env") or ()]
        config.pop("CreateCommand", None)  # Podman's copy of the `run` arguments
    _write_json_response(writer, "200 OK", container)


def _write_json_response(writer: asyncio.StreamWriter, status: str, value: object) -> None:
    body = json.dumps(value)
    writer.write(f"HTTP/1.0 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode())
    writer.write(body.encode())
