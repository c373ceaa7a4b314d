"""The document worker process.

It reads a MessagePack list of `WorkerRequest`s, and writes a length-prefixed `WorkerResponse` for each that it handles.
"""

import io
import re
import resource
import sys
import time
from contextlib import suppress

import msgspec

from talaria.core.text import truncate_line
from talaria.tools.documents.batch import DocumentBatch, render_batch
from talaria.tools.documents.detection import ContentKind
from talaria.tools.documents.dispatch import read_document
from talaria.tools.documents.document import ReadOptions, UnreadableDocumentError
from talaria.tools.documents.selection import SelectionError, parse_selection

LENGTH_PREFIX_BYTES = 4
_ACCEPT_SECONDS = 5  # no request is started later, so that each one has almost the whole timeout
MEMORY_MB = 600
MAX_FILE_MB = 300
# Native libraries report a failed allocation only in the text of another error, or on stderr before they abort.
ALLOCATION_FAILURE = re.compile(
    r"(?i)MemoryError|memory allocation|bad_alloc|out of memory|allocate memory|map segment"
)
OUT_OF_MEMORY_MESSAGE = (
    f"Reading the document needs more than {MEMORY_MB} MiB of memory. "
    "Select less with `pages`, or process the file with a program in the terminal."
)


class WorkerRequest(msgspec.Struct):
    source: bytes | int  # the document, or an inherited file descriptor from which to read it
    kind: ContentKind
    options: ReadOptions


class WorkerResponse(msgspec.Struct):
    batch: DocumentBatch | None = None
    error: str = ""


def read_source(source: bytes | int) -> bytes:
    if isinstance(source, bytes):
        return source
    with open(source, "rb", closefd=False) as file:
        if file.seek(0, io.SEEK_END) > MAX_FILE_MB * 2**20:
            raise UnreadableDocumentError(f"The file is over {MAX_FILE_MB} MiB. Use a program that reads it.")
        file.seek(0)
        return file.read()


def handle_request(request: WorkerRequest) -> WorkerResponse:
    options = request.options
    try:
        document = read_document(read_source(request.source), request.kind, options)
        return WorkerResponse(render_batch(document, parse_selection(options.pages), options.min_line_count))
    except (UnreadableDocumentError, SelectionError) as error:
        return WorkerResponse(error=str(error))
    except MemoryError:
        return WorkerResponse(error=OUT_OF_MEMORY_MESSAGE)
    except RecursionError:
        return WorkerResponse(error="The document's elements are nested too deeply to read.")
    except Exception as error:  # noqa: BLE001 (parsers raise arbitrary exceptions on malformed input)
        cause = truncate_line(f"{type(error).__name__}: {error}", 200)
        if ALLOCATION_FAILURE.search(cause):
            return WorkerResponse(error=OUT_OF_MEMORY_MESSAGE)
        if isinstance(error, ImportError):
            return WorkerResponse(error=f"The reader for this format cannot be loaded. Reinstall Talaria. {cause}")
        return WorkerResponse(error=f"The document is damaged, or uses a feature that the reader lacks. {cause}")


def main() -> None:
    with suppress(ValueError, OSError):  # the hard limit is already lower
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_MB * 2**20,) * 2)
    sys.setrecursionlimit(10_000)  # unclosed tags nest deeply
    output = sys.stdout.buffer
    sys.stdout = sys.stderr  # a library that prints must not corrupt the response
    deadline = time.monotonic() + _ACCEPT_SECONDS
    for request in msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[WorkerRequest]):
        response = msgspec.msgpack.encode(handle_request(request))
        output.write(len(response).to_bytes(LENGTH_PREFIX_BYTES) + response)
        output.flush()
        if time.monotonic() > deadline:
            break


if __name__ == "__main__":
    main()
