"""A sandboxed process that extracts the attachments of a message.

Its arguments are the descriptors of the message and of the file that receives the attachments' contents. It writes
their names and positions to stdout as MessagePack.
"""

import mimetypes
import os
import resource
import sys
from contextlib import suppress

import msgspec

from talaria.tools.documents.mail.message import parse_email
from talaria.tools.documents.worker import MEMORY_MB, read_source
from talaria.util.file_names import sanitize_file_name

_MAX_OUTPUT_MB = 200


def get_attachment_name(name: str, media_type: str) -> str:
    return sanitize_file_name(name or f"attachment{mimetypes.guess_extension(media_type) or ''}")


def limit_resources() -> None:
    for kind, limit_mb in ((resource.RLIMIT_DATA, MEMORY_MB), (resource.RLIMIT_FSIZE, _MAX_OUTPUT_MB)):
        with suppress(ValueError, OSError):  # the hard limit is already lower
            resource.setrlimit(kind, (limit_mb * 2**20,) * 2)


def main() -> None:
    limit_resources()
    source_descriptor, output_descriptor = map(int, sys.argv[1:])
    records = []
    with os.fdopen(output_descriptor, "wb") as output:
        for item in parse_email(read_source(source_descriptor)).attachments:
            name = get_attachment_name(item.name, item.media_type)
            records.append((name, item.is_inline, output.tell(), len(item.data)))
            output.write(item.data)
    sys.stdout.buffer.write(msgspec.msgpack.encode(records))


if __name__ == "__main__":
    main()
