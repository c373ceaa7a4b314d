"""Publishes events and token deltas to subscribers in this process, and polls for the writes of other processes."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from talaria.core.backoff import Backoff
from talaria.core.errors import TalariaError
from talaria.core.events import Delta, Logged, Reply, TurnEnded
from talaria.store.conversations import ConversationStore
from talaria.store.event_log import EventLog

BusItem = Logged | Delta | TalariaError
POLL_INTERVAL_SECONDS = 0.5  # how often a subscriber checks for events that another process wrote
_POLL_BACKOFF = Backoff(0.005, POLL_INTERVAL_SECONDS)
_PAGE_SIZE = 200
_MAX_QUEUE_SIZE = 10_000  # a slower subscriber loses deltas, and reads the missed events from the log


class EventBus:
    def __init__(self) -> None:
        self._subscribers: dict[str, set[asyncio.Queue[BusItem]]] = {}
        self.listeners: list[Callable[[str, Logged], None]] = []  # get the stored events of every conversation
        self._partial_replies: dict[str, list[str]] = {}
        self._release_waiters: dict[str, set[asyncio.Future[TalariaError | None]]] = {}

    def get_partial_reply(self, conversation: str) -> str:
        """Return the text streamed so far for the current reply in `conversation`."""
        return "".join(self._partial_replies.get(conversation, ()))

    def has_subscribers(self, conversation: str) -> bool:
        return conversation in self._subscribers

    def publish(self, conversation: str, item: BusItem) -> None:
        match item:
            case Delta(kind="text"):
                self._partial_replies.setdefault(conversation, []).append(item.text)
            case Delta(kind="reset") | Logged(event=Reply() | TurnEnded()) | TalariaError():
                self._partial_replies.pop(conversation, None)
        for queue in self._subscribers.get(conversation, ()):
            if queue.qsize() < _MAX_QUEUE_SIZE:
                queue.put_nowait(item)
        if isinstance(item, Logged):
            for listener in self.listeners:
                listener(conversation, item)

    def publish_release(self, conversation: str, error: TalariaError | None) -> None:
        """Announce that this process has stopped running `conversation`, because of `error` if that is set."""
        for waiter in self._release_waiters.get(conversation, ()):
            if not waiter.done():
                waiter.set_result(error)

    async def wait_for_release(self, conversations: Iterable[str], timeout: float) -> None:
        """Wait up to `timeout` seconds for the release of any of `conversations`, and raise its error, if any."""
        waiter: asyncio.Future[TalariaError | None] = asyncio.get_running_loop().create_future()
        conversation_ids = set(conversations)
        for conversation in conversation_ids:
            self._release_waiters.setdefault(conversation, set()).add(waiter)
        try:
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            for conversation in conversation_ids:
                self._release_waiters[conversation].discard(waiter)
                if not self._release_waiters[conversation]:
                    del self._release_waiters[conversation]
        if waiter.done() and (error := waiter.result()):
            raise error

    async def wait_until[T](
        self,
        conversations: Collection[str],
        check: Callable[[], T],
        timeout: float | None,
        *,
        on_poll: Callable[[str], None],
    ) -> T:
        """Return the first truthy result of `check`, or its last result once `timeout` seconds have passed.

        Between checks, call `on_poll` with each of `conversations`, and wait for a release or the next poll.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        attempt = 0
        while not (result := check()):
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                break
            for conversation in conversations:
                on_poll(conversation)
            await self.wait_for_release(conversations, min(_POLL_BACKOFF.get_delay(attempt), remaining_seconds))
            attempt += 1
        return result

    @contextmanager
    def subscribe(self, conversation: str) -> Iterator[asyncio.Queue[BusItem]]:
        queue: asyncio.Queue[BusItem] = asyncio.Queue()
        subscribers = self._subscribers.setdefault(conversation, set())
        subscribers.add(queue)
        try:
            yield queue
        finally:
            subscribers.discard(queue)
            if not subscribers:
                del self._subscribers[conversation]

    async def follow_log(
        self, log: EventLog, conversations: ConversationStore, conversation: str, after: int
    ) -> AsyncGenerator[Logged | Delta]:
        """Yield the deltas and the events above the sequence number `after`. Unpublished events are read from `log`."""
        with self.subscribe(conversation) as queue:
            partial_reply = self.get_partial_reply(conversation)
            is_behind = True
            while True:
                while is_behind and (page := list(log.read(conversation, after, _PAGE_SIZE))):
                    after = page[-1].seq
                    for logged in page:
                        yield logged
                if partial_reply:
                    yield Delta("text", partial_reply)
                partial_reply = ""
                is_behind = False
                try:
                    async with asyncio.timeout(POLL_INTERVAL_SECONDS if queue.empty() else None):
                        item = await queue.get()
                except TimeoutError:
                    conversations.get(conversation)  # raises if the conversation was deleted
                    is_behind = True
                    continue
                if isinstance(item, TalariaError):
                    raise item
                if isinstance(item, Delta):
                    yield item
                elif item.seq == after + 1:
                    after = item.seq
                    yield item
                else:
                    is_behind = item.seq > after
