"""The Temporal workflows. They are replayed from history, so they do no I/O and use only Temporal's clock."""

import asyncio
from datetime import timedelta
from typing import Any

from msgspec import Struct, field
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

FRONTEND_QUEUE = "talaria-fronts"  # the task queue of the tenant workflows
HEARTBEAT_TIMEOUT = timedelta(seconds=10)  # without a heartbeat for this long, the activity is retried
MAX_QUEUED_REQUESTS = 1_000  # per tenant
MAX_QUEUED_BYTES = 8 * 2**20  # per tenant
MAX_BATCH_REQUESTS = 50
MAX_BATCH_BYTES = 2**19  # Temporal limits a payload to 2 MB
REQUESTS_PER_RUN = 100  # then the workflow continues as new, to keep its replay short
_NO_TIMEOUT = timedelta(days=36_500)
_RETRY_POLICY = RetryPolicy(timedelta(seconds=0.1), 2, timedelta(seconds=2))


def get_shard_queue(shard: str) -> str:
    """Return the task queue that only the leader of `shard` polls."""
    return f"talaria-shard/{shard}"


def get_election_queue(shard: str) -> str:
    """Return the task queue that all workers of `shard` poll, including standbys."""
    return f"talaria-lead/{shard}"


class QueuedRequest(Struct, frozen=True):
    """A POST request accepted by a frontend. Its delivery is idempotent."""

    id: str
    at: float
    peer: str
    target: str  # path and query
    headers: list[tuple[bytes, bytes]]
    body: bytes

    @property
    def size(self) -> int:
        return len(self.body) + len(self.target) + sum(len(name) + len(value) for name, value in self.headers)


class TenantQueue(Struct):
    tenant: str
    shard: str
    requests: list[QueuedRequest] = field(name="letters")


@workflow.defn(name="TalariaTenant")
class TenantWorkflow:
    """Records a tenant's shard in its memo, and queues the tenant's requests in order until they are delivered."""

    @workflow.init
    def __init__(self, queue: TenantQueue) -> None:
        self._queue = queue
        self._accepted_count = len(queue.requests)
        self._accepted_bytes = sum(request.size for request in queue.requests)

    @workflow.run
    async def run(self, queue: TenantQueue) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(queue.requests) or self._is_history_large())
            if (
                self._is_history_large()
                and len(self._get_next_batch()) == len(queue.requests)
                and self._count_queued_bytes() <= MAX_BATCH_BYTES
            ):
                workflow.continue_as_new(queue, memo={"shard": queue.shard})
            await self._deliver_batch(queue.shard)

    def _is_history_large(self) -> bool:
        info = workflow.info()
        has_many_requests = self._accepted_count >= REQUESTS_PER_RUN or self._accepted_bytes > 4 * MAX_BATCH_BYTES
        return has_many_requests or info.get_current_history_length() > 20 * REQUESTS_PER_RUN

    def _count_queued_bytes(self) -> int:
        return sum(request.size for request in self._queue.requests)

    def _get_next_batch(self) -> list[QueuedRequest]:
        batch: list[QueuedRequest] = []
        size = 0
        for request in self._queue.requests[:MAX_BATCH_REQUESTS]:
            size += request.size
            if size > MAX_BATCH_BYTES and batch:
                break
            batch.append(request)
        return batch

    async def _deliver_batch(self, shard: str) -> None:
        """Deliver the next batch to `shard`.

        Waiting for an unavailable shard uses activity retries, which add nothing to the history.
        """
        delivery = workflow.start_activity(
            "deliver",
            args=[self._queue.tenant, self._get_next_batch()],
            result_type=int,
            task_queue=get_shard_queue(shard),
            start_to_close_timeout=timedelta(minutes=5),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY_POLICY,
        )
        await workflow.wait_condition(lambda: delivery.done() or self._queue.shard != shard)
        if not delivery.done():  # the tenant has moved
            delivery.add_done_callback(lambda task: task.cancelled() or task.exception())
            delivery.cancel()
        elif not delivery.exception():
            del self._queue.requests[: delivery.result()]

    @workflow.update(name="post")
    def enqueue_request(self, request: QueuedRequest) -> None:
        self._queue.requests.append(request)
        self._accepted_count += 1
        self._accepted_bytes += request.size

    @enqueue_request.validator
    def validate_capacity(self, request: QueuedRequest) -> None:
        if (
            self._accepted_count >= MAX_QUEUED_REQUESTS + REQUESTS_PER_RUN
            or self._accepted_bytes + request.size > MAX_QUEUED_BYTES
        ):
            raise ApplicationError("Too many requests of this account are waiting.")

    @workflow.update(name="place")
    def set_shard(self, shard: str) -> None:
        self._queue.shard = shard
        workflow.upsert_memo({"shard": shard})

    @workflow.query(name="held")
    def list_queued_ids(self) -> list[str]:
        return [request.id for request in self._queue.requests]


@workflow.defn(name="TalariaPointer")
class TenantLookupWorkflow:
    """Maps one API key or chat to a tenant, through its memo, for as long as it runs."""

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)


@workflow.defn(name="TalariaShard")
class ShardWorkflow:
    """Elects a leader: the worker that runs the `lead` activity. If its heartbeats stop, Temporal picks another."""

    @workflow.run
    async def run(self, lease_seconds: float) -> None:
        lease = timedelta(seconds=lease_seconds)
        new_lease_seconds = await workflow.execute_activity(
            "lead",
            result_type=float,
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=lease,
            retry_policy=_RETRY_POLICY,
        )
        workflow.continue_as_new(new_lease_seconds)  # a worker configured with a different lease took the activity


class TenantMove(Struct, frozen=True):
    id: str
    tenant: str
    source: str
    target: str


@workflow.defn(name="TalariaMove")
class TenantMoveWorkflow:
    """Moves a tenant while its requests stay queued. Files go directly between the shards, never through Temporal."""

    @workflow.run
    async def run(self, move: TenantMove) -> None:
        try:
            state = await self._run_step(move.source, "pack", move, timeout=timedelta(hours=6))
            await self._run_step(move.target, "fetch", move, timeout=timedelta(hours=6))
        except ActivityError as error:
            await asyncio.gather(self._run_step(move.source, "resume", move), self._run_step(move.target, "drop", move))
            reason = getattr(error.cause, "message", "") or error.message
            raise ApplicationError(f"{move.tenant} stays on {move.source}. {reason}") from None
        await self._run_step(move.target, "settle", move, state)
        await self._run_step(move.source, "drop", move)

    async def _run_step(self, shard: str, name: str, *args: Any, timeout: timedelta = _NO_TIMEOUT) -> Any:
        return await workflow.execute_activity(
            name,
            args=args,
            task_queue=get_shard_queue(shard),
            schedule_to_close_timeout=timeout,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY_POLICY,
        )
