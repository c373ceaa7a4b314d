"""Parses untrusted messages in a sandboxed process."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from talaria.runtime.runtime import Runtime
from talaria.sandbox.environment import build_module_command
from talaria.sandbox.grants import Grants
from talaria.sandbox.launcher import LaunchSpec
from talaria.tools.documents.convert import KILLED_STATUSES, TIMEOUT_SECONDS
from talaria.tools.mail.errors import MailError
from talaria.tools.mail.imap_client import MAX_MESSAGE_BYTES
from talaria.tools.mail.spool import CHUNK_BYTES, create_spool_file


@dataclass(frozen=True)
class ExtractedAttachment:
    name: str  # safe as a file name
    is_inline: bool
    offset: int  # of the content in `spool_file`
    byte_count: int
    spool_file: BinaryIO

    def iterate_chunks(self, chunk_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
        end = self.offset + self.byte_count
        for offset in range(self.offset, end, chunk_bytes):
            yield os.pread(self.spool_file.fileno(), min(chunk_bytes, end - offset), offset)

    def read_bytes(self) -> bytes:
        return b"".join(self.iterate_chunks(MAX_MESSAGE_BYTES))


async def run_parser_process(
    runtime: Runtime, module_name: str, files: Sequence[BinaryIO], stdin: bytes = b""
) -> bytes:
    """Return the stdout of `module_name`, which gets the descriptors of `files` as arguments. Raise if it fails."""
    descriptors = [file.fileno() for file in files]
    argv, env = build_module_command(module_name, *map(str, descriptors))
    spec = LaunchSpec(argv, Path(__file__).parent, grants=Grants(read_only=True), env=env, pass_fds=descriptors)
    completed = await runtime.launcher.run(spec, stdin, timeout=TIMEOUT_SECONDS, limit=2 * MAX_MESSAGE_BYTES)
    if completed.status in KILLED_STATUSES:
        raise MailError(t"The message could not be parsed: the machine has too little free memory.")
    if completed.status != 0:
        raise MailError(t"The message could not be parsed: the parser's exit status is {completed.status}.")
    return completed.stdout


@asynccontextmanager
async def extract_attachments(runtime: Runtime, source: BinaryIO) -> AsyncIterator[list[ExtractedAttachment]]:
    """Yield the attachments of the message `source`. Their contents are readable until the context ends."""
    writer, reader = create_spool_file(runtime.home)
    with writer, reader:
        output = await run_parser_process(runtime, f"{__package__}.attachment_worker", [source, writer])
        records = msgspec.msgpack.decode(output, type=list[tuple[str, bool, int, int]])
        yield [ExtractedAttachment(*record, reader) for record in records]
