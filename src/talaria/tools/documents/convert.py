"""Runs the document parsers in a worker process without network or write access."""

import io
import os
import signal
from collections.abc import Hashable, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

import msgspec

from talaria.core.errors import ToolError
from talaria.core.text import truncate_line
from talaria.runtime.runtime import Runtime
from talaria.sandbox.environment import build_module_command
from talaria.sandbox.grants import Grants
from talaria.sandbox.launcher import CompletedProcess, LaunchSpec
from talaria.tools.documents.batch import MAX_CHARS, DocumentBatch
from talaria.tools.documents.detection import ContentKind
from talaria.tools.documents.document import ReadOptions
from talaria.tools.documents.service import DocumentService
from talaria.tools.documents.worker import (
    ALLOCATION_FAILURE,
    LENGTH_PREFIX_BYTES,
    OUT_OF_MEMORY_MESSAGE,
    WorkerRequest,
    WorkerResponse,
)

TIMEOUT_SECONDS = 90
KILLED_STATUSES = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the kernel's out-of-memory killer sends SIGKILL


async def convert_batch(
    runtime: Runtime, source: bytes | int, kind: ContentKind, options: ReadOptions
) -> DocumentBatch:
    """Return the first batch of `options.pages`. `source` is the document, or a file descriptor of it."""
    [response] = await convert_batches(runtime, [WorkerRequest(source, kind, options)])
    if response.batch is None:
        raise ToolError(response.error)
    return response.batch


async def convert_batches(runtime: Runtime, requests: Sequence[WorkerRequest]) -> list[WorkerResponse]:
    """Return a response for each of the first requests: for at least one, and for as many as one worker handles.

    A batch that was converted recently comes from the cache.
    """
    service = DocumentService.of(runtime)
    keys = [_build_cache_key(request) for request in requests]
    responses = {}
    for index, (request, key) in enumerate(zip(requests, keys, strict=True)):
        batch = service.cache.get_batch(key)
        if batch and not (batch.next_pages and batch.line_count < request.options.min_line_count):
            responses[index] = WorkerResponse(batch)
    if pending := [index for index in range(len(requests)) if index not in responses]:
        async with service.worker_semaphore:
            new_responses = await _run_worker(runtime, [requests[index] for index in pending])
        for index, response in zip(pending, new_responses, strict=False):
            responses[index] = response
            if response.batch:
                service.cache.put_batch(keys[index], response.batch)
    return [responses[index] for index in takewhile(responses.__contains__, range(len(requests)))]


def _build_cache_key(request: WorkerRequest) -> Hashable:
    options = replace(request.options, min_line_count=0)
    if isinstance(request.source, bytes):
        return sha256(request.source).digest(), request.kind, options
    status = os.fstat(request.source)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, request.kind, options


async def _run_worker(runtime: Runtime, requests: list[WorkerRequest]) -> list[WorkerResponse]:
    argv, env = build_module_command(f"{__package__}.worker")
    descriptors = [request.source for request in requests if isinstance(request.source, int)]
    launch_spec = LaunchSpec(argv, Path(__file__).parent, grants=Grants(read_only=True), env=env, pass_fds=descriptors)
    completed = await runtime.launcher.run(
        launch_spec, msgspec.msgpack.encode(requests), timeout=TIMEOUT_SECONDS, limit=8 * MAX_CHARS
    )
    responses = []
    output = io.BytesIO(completed.stdout)
    while (length := int.from_bytes(output.read(LENGTH_PREFIX_BYTES))) and len(frame := output.read(length)) == length:
        responses.append(msgspec.msgpack.decode(frame, type=WorkerResponse))
    if completed.status != 0 or not responses:
        responses.append(WorkerResponse(error=_describe_failure(completed)))
    return responses


def _describe_failure(completed: CompletedProcess) -> str:
    if completed.status is None:
        return f"Reading the document timed out after {TIMEOUT_SECONDS} s. Select less with `pages`."
    stderr = completed.stderr.decode(errors="replace").strip()
    if completed.status in KILLED_STATUSES:
        return (
            "The machine has too little free memory to read the document. Select less with `pages`, or tell the user."
        )
    if ALLOCATION_FAILURE.search(stderr):  # native code aborts when an allocation fails
        return OUT_OF_MEMORY_MESSAGE
    last_line = truncate_line(stderr.rpartition("\n")[2], 200)
    return f"The document reader crashed with exit status {completed.status}. {last_line}".strip()
