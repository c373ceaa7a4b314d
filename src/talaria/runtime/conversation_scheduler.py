"""Decides when a conversation runs in this process, and starts its runner."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from talaria.core.errors import TalariaError, UsageError
from talaria.runtime.event_bus import POLL_INTERVAL_SECONDS

if TYPE_CHECKING:
    from talaria.runtime.conversation_runner import ConversationRunner
    from talaria.runtime.runtime import Runtime

logger = logging.getLogger(__name__)
_RELEASE_TIMEOUT_SECONDS = 5
type ExclusiveTask = Callable[[ConversationRunner], Awaitable[None]]


class ConversationScheduler:
    """The running conversations of one runtime. `Runtime` exposes and documents its operations."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._runners: dict[str, ConversationRunner] = {}
        self._expiry_timers: dict[str, asyncio.TimerHandle] = {}  # by conversation
        self._is_closed = False

    def schedule_conversation(self, conversation: str, *, take_over: bool = False) -> None:
        if runner := self._runners.get(conversation):
            runner.cancel_if_stop_requested()
        elif self._has_work(conversation):
            self._claim_conversation(conversation, None, take_over)
        else:
            self._update_expiry_timer(conversation)

    async def schedule_periodically(self, conversation: str) -> None:
        """Poll `conversation`, to resume it if its process dies and to expire its pending question."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS * 4)
            self.schedule_conversation(conversation)

    async def run_exclusive(self, conversation: str, exclusive_task: ExclusiveTask) -> None:
        await self.wait_for_release(conversation)
        is_idle = conversation not in self._runners and self._runtime.conversations.get(conversation).phase == "idle"
        task = self._claim_conversation(conversation, exclusive_task, take_over=False) if is_idle else None
        if task is None:
            raise UsageError(t"The conversation is in mid-turn. Wait for it, or /stop it.")
        if error := await task:
            raise error

    async def wait_for_release(self, conversation: str) -> None:
        """Wait for the features' `turn_ended` hooks, which run after the turn's end is stored."""

        def is_released() -> bool:
            runner = self._runners.get(conversation)
            return runner is None or runner.log_writer.phase != "idle"

        with suppress(TalariaError):  # the turn has ended, so a later error does not change its outcome
            await self._runtime.wait_for([conversation], is_released, _RELEASE_TIMEOUT_SECONDS)

    def _update_expiry_timer(self, conversation: str) -> None:
        """Schedule `conversation` for the time when its question expires, since no caller may be polling it."""
        if timer := self._expiry_timers.pop(conversation, None):
            timer.cancel()
        record = None if self._is_closed else self._runtime.conversations.find(conversation)
        if record and not record.parent and (asked := self._runtime.get_pending_question(conversation)):
            delay = max(asked.expires - self._runtime.clock.get_time(), 0) + POLL_INTERVAL_SECONDS
            timer = asyncio.get_running_loop().call_later(delay, self.schedule_conversation, conversation)
            self._expiry_timers[conversation] = timer

    def _has_work(self, conversation: str) -> bool:
        if self._is_closed or (record := self._runtime.conversations.find(conversation)) is None:
            return False
        asked = self._runtime.get_pending_question(conversation)
        return record.phase == "running" or bool(
            self._runtime.inbox.list_pending(conversation) or (asked and asked.expires < self._runtime.clock.get_time())
        )

    def _claim_conversation(
        self, conversation_id: str, exclusive_task: ExclusiveTask | None, take_over: bool
    ) -> asyncio.Task[TalariaError | None] | None:
        """Claim the conversation and return the task that runs it, or None if another live process has claimed it."""
        from talaria.runtime.conversation_runner import ConversationRunner

        runtime = self._runtime
        with runtime.db.transaction():
            if runtime.process_lock.is_other_live_process(runtime.log.get_holder(conversation_id)) and not take_over:
                return None
            runner = ConversationRunner(runtime, runtime.conversations.get(conversation_id))
        self._runners[conversation_id] = runner
        return runtime.spawn_task(self._run_conversation(runner, exclusive_task))

    async def _run_conversation(
        self, runner: ConversationRunner, exclusive_task: ExclusiveTask | None
    ) -> TalariaError | None:
        failure = None
        try:
            if exclusive_task:
                await exclusive_task(runner)
            await runner.run_until_idle()
            self._update_expiry_timer(runner.conversation_id)
        except Exception as error:  # the error could not be written to the log, so publish it to the subscribers
            logger.exception("conversation %s was left unfinished", runner.conversation_id)
            failure = error if isinstance(error, TalariaError) else TalariaError(t"Internal error: {error!r}")
            self._runtime.event_bus.publish(runner.conversation_id, failure)
            with suppress(TalariaError):
                runner.log_writer.release_claim()
        finally:
            del self._runners[runner.conversation_id]
            self._runtime.event_bus.publish_release(runner.conversation_id, failure)
        return failure

    def close(self) -> None:
        """Schedule nothing from now on. The runtime cancels the running conversations."""
        self._is_closed = True
        for timer in self._expiry_timers.values():
            timer.cancel()
