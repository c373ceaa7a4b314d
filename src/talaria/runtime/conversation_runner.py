"""Runs one conversation: moves submissions from its inbox to its log, and executes its turns."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from talaria.config.settings import Settings
from talaria.core.compaction import ContextBudgets
from talaria.core.concurrency import yield_to_event_loop
from talaria.core.errors import DiskError, ModelError, StoreError, TalariaError
from talaria.core.events import Answered, Budget, Input, Notice, Prompted, Reply, Resumed, Stop, TurnEnded
from talaria.core.loop import run_turn
from talaria.core.model import Request
from talaria.core.result_limits import ResultLimits
from talaria.core.sources import AUTOMATED_SOURCES, ConversationSource
from talaria.core.text import strip_untrusted, truncate_line
from talaria.core.turn import TurnContext, TurnLimits
from talaria.core.turn_end import MAX_RESUMES, build_closing_events
from talaria.runtime.admission import find_next_admission
from talaria.runtime.answer_review import review_answer
from talaria.runtime.crash_recovery import ISOLATION_CRASH_THRESHOLD, was_shutdown_clean
from talaria.runtime.direct_call import DirectCallModel
from talaria.runtime.log_writer import LogWriter
from talaria.runtime.normalizing_model import CallNormalizingModel
from talaria.runtime.outages import get_remaining_delay, get_retry_timeout, plan_retry, wait_for_retry
from talaria.runtime.prompt import build_prompt_sections
from talaria.runtime.provenance_service import ProvenanceService
from talaria.runtime.scope import Scope
from talaria.runtime.tool_executor import ToolExecutor
from talaria.store.conversations import Conversation

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

logger = logging.getLogger(__name__)
_MIN_PRELOADED_EVENTS = 1_000  # a shorter log is read at once, when a provenance check needs it
STOP_POLL_SECONDS = 0.5  # a stop request from another process is visible only by polling the inbox
STOPPED_EVENT = TurnEnded.from_reason("interrupted", t"Stopped on request.")


class ConversationRunner:
    """The only writer of a conversation. Creating it claims the conversation, and `run_until_idle` releases it."""

    def __init__(self, runtime: Runtime, conversation: Conversation) -> None:
        self.runtime = runtime
        self.conversation_id = conversation.id
        self._was_shutdown_clean = was_shutdown_clean(runtime, self.conversation_id)
        self._isolation = ExitStack()  # holds the crash-loop guard's lock while this turn runs in isolation
        self.log_writer = LogWriter(runtime, conversation)
        self.state = self.log_writer.state
        self.scope = Scope(runtime, conversation, self.state)
        self._current_task: asyncio.Task[TurnEnded | None] | None = None

    async def run_until_idle(self) -> None:
        """Run turns until the conversation is idle or waiting for the user, then release it."""
        with self._isolation:
            if self.log_writer.phase == "running":
                await self._resume_turn()
            while True:
                await self._admit_pending()
                if self.log_writer.phase == "running":
                    await self._execute_turn()
                    continue
                # in one transaction, so nothing arrives between the check and the release
                with self.runtime.db.transaction():
                    if find_next_admission(self.state, self.runtime.inbox.list_pending(self.conversation_id)) is None:
                        self.log_writer.release_claim()
                        return

    async def _resume_turn(self) -> None:
        """Log the restart of an interrupted turn, and end the turn if it has crashed too often.

        The restart is logged only after any wait for isolation, because a waiting turn cannot cause the next crash.
        """
        if get_remaining_delay(self.state.turn) or self._is_waiting_for_children():
            self.log_writer.append(Resumed(excused=True))
            return
        resumed = Resumed(excused=self._was_shutdown_clean)
        crash_count = self.state.get_crash_count_after(resumed).weighted_total
        if ISOLATION_CRASH_THRESHOLD <= crash_count <= MAX_RESUMES:
            logger.warning(
                "%s may be what crashes this process; resuming it in isolation from other suspected turns",
                self.conversation_id,
            )
            guard = self.runtime.crash_loop_guard
            wait_task = await self._run_stoppable(guard.wait_for_isolation(crash_count, self._isolation))
            if wait_task.cancelled():
                return
        self.log_writer.append(resumed)
        if crash_count > MAX_RESUMES:
            reason = t"Gave up after {self.state.turn.resume_count} restarts in mid-turn."
            await self._end_turn(TurnEnded.from_reason("failed", reason, "runtime"))

    def _is_waiting_for_children(self) -> bool:
        """Return whether the turn only waits for subagents or workflow steps, which count their own crashes."""
        if self.state.turn.input.call and self.runtime.conversations.list_children(self.conversation_id):
            return True
        started_tools = {open_call.call.name for open_call in self.state.open_calls if open_call.is_started}
        delegating_tools = {
            name for toolset in self.runtime.list_toolsets() if toolset.delegates for name in toolset.tools
        }
        return bool(started_tools) and started_tools <= delegating_tools

    def cancel_if_stop_requested(self) -> None:
        pending = self.runtime.inbox.list_pending(self.conversation_id)
        stops = (row for row in pending if isinstance(row.submission, Stop))
        if self._current_task and not self._current_task.cancelling() and next(stops, None):
            self._current_task.cancel()

    async def _admit_pending(self) -> None:
        """Move every admissible submission from the inbox to the log."""
        runtime = self.runtime
        if not (self.state.is_active and self.state.turn.crash_count.weighted_total):
            self._isolation.close()
        while admission := find_next_admission(self.state, runtime.inbox.list_pending(self.conversation_id)):
            submission = admission.submission
            if isinstance(submission, Stop):
                if self._current_task:  # called from inside the turn: cancel it, and `run_until_idle` handles the stop
                    raise asyncio.CancelledError
                reason = submission.reason
                await self._end_turn(TurnEnded.from_reason("interrupted", reason) if reason else STOPPED_EVENT)
                submission = None
            elif isinstance(submission, Input):
                submission = await self._add_feature_notes(submission)
            with runtime.db.transaction():
                if admission.row_id is not None and not runtime.inbox.is_pending(admission.row_id):
                    continue  # its sender cancelled it while the features added their notes
                if isinstance(submission, Answered):
                    self._save_lasting_grants(submission)
                if isinstance(submission, Input) and not self.state.seq and not self.scope.conversation.title:
                    title = truncate_line(runtime.secrets.mask_text(strip_untrusted(submission.text)), 60)
                    runtime.conversations.update(self.conversation_id, title=title)
                if submission:
                    self.log_writer.append(submission)
                if admission.row_id is not None:
                    runtime.inbox.acknowledge(admission.row_id, self.state.seq if submission else 0)

    async def _prepare_step(self) -> None:
        """Admit steering messages, and rebuild the prompt if a tool has changed the workspace."""
        await self._admit_pending()
        if self.scope.conversation.workspace != self.log_writer.conversation.workspace:
            self.log_writer.conversation = self.scope.conversation
            self.log_writer.append(Prompted(build_prompt_sections(self.scope)))

    def _save_lasting_grants(self, answer: Answered) -> None:
        asked = self.state.pending_question
        if asked is None or answer.choice not in asked.scopes:
            return
        if answer.choice == "always":
            self.runtime.policy.save_rules(asked.lasting_grants, answer.actor)
        elif answer.choice == "job" and (job := self.scope.rights.job):
            self.runtime.policy.save_rules(asked.lasting_grants, answer.actor, job)

    async def _add_feature_notes(self, message: Input) -> Input:
        if not self.state.is_active:  # a command such as /model may have changed the options since the last turn
            conversation = self.runtime.conversations.get(self.conversation_id)
            self.scope.conversation = conversation
            self.log_writer.conversation = conversation
        notes = list(message.notes)
        for feature in self.runtime.features:
            try:
                notes += await feature.notes(self.scope, message)
            except Exception as error:  # a failing feature must not prevent the reply
                logger.exception("%s could not add its notes", type(feature).__name__)
                notes.append(f"{type(feature).__name__} failed, so context may be missing: {error}")
        return replace(message, notes=tuple(notes))

    async def _run_stoppable(
        self, coroutine: Coroutine[None, None, TurnEnded | None]
    ) -> asyncio.Task[TurnEnded | None]:
        """Run `coroutine` until it finishes or a stop request cancels it. Return the finished task."""
        task = self._current_task = asyncio.create_task(coroutine)
        try:
            while not (await asyncio.wait([task], timeout=STOP_POLL_SECONDS))[0]:
                self.cancel_if_stop_requested()
        finally:  # at shutdown the turn stays open in the log, and the next start resumes it
            self._current_task = None
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
        return task

    async def _execute_turn(self) -> None:
        task = await self._run_stoppable(self._run_with_retries())
        if task.cancelled():  # `_admit_pending` finds the stop request and ends the turn
            return
        if (error := task.exception()) is None:
            end_event = task.result()
        elif not self.log_writer.is_synced or isinstance(error, DiskError):  # the turn stays open, to be resumed
            raise error
        elif self.runtime.settings.terminal.confined and (
            isinstance(error, StoreError) or not isinstance(error, TalariaError)
        ):  # the error's text may hold the host's paths
            logger.error("internal error in %s", self.conversation_id, exc_info=error)
            reason = t"Internal error. If it happens again, tell the operator of this server."
            end_event = TurnEnded.from_reason("failed", reason, "runtime")
        elif isinstance(error, TalariaError):
            end_event = TurnEnded.from_reason("failed", error, "runtime")
        else:
            logger.error("internal error in %s", self.conversation_id, exc_info=error)
            end_event = TurnEnded.from_reason(
                "failed", t"Internal error: {error!r}. The log has the details.", "runtime"
            )
        if end_event:
            await self._end_turn(end_event)

    async def _run_with_retries(self) -> TurnEnded | None:
        sections = build_prompt_sections(self.scope)
        if sections != self.state.prompt_sections or not self.state.is_prompt_frozen:
            self.log_writer.append(Prompted(sections))
        while True:
            await wait_for_retry(self.state.turn)
            started_at = time.monotonic()
            try:
                return await self._run_attempt()
            except ModelError as error:
                event = plan_retry(self.scope, error, time.monotonic() - started_at)
            if isinstance(event, TurnEnded):
                return event
            logger.warning("%s: %s Retrying in %.0f s.", self.conversation_id, event.reason, event.delay)
            self.log_writer.append(event)

    async def _run_attempt(self) -> TurnEnded | None:
        context = await self.build_turn_context()
        try:
            return await run_turn(context)
        finally:
            if provenance := ProvenanceService.find_existing(self.runtime):
                provenance.release_history(context.tools, self.conversation_id)

    async def build_turn_context(self) -> TurnContext:
        runtime = self.runtime
        scope = self.scope
        limits, budgets = resolve_limits(runtime.settings, scope.budget)
        source = scope.conversation.source
        call = self.state.turn.input.call
        model = DirectCallModel(scope, call) if call else await runtime.models.get_model(scope.conversation.options)
        for feature in runtime.features:
            model = feature.wrap_model(scope, self.log_writer, model)
        tools = ToolExecutor(scope, self.log_writer, ResultLimits.from_window(model.info.window))
        return TurnContext(
            log=self.log_writer,
            tools=tools,
            model=CallNormalizingModel(
                model, lambda call: tools.registry.normalize_call(call)
            ),  # MCP replaces the registry
            get_summary_model=partial(runtime.models.get_auxiliary_model, "summary", scope.conversation.options),
            admit_pending_inputs=self._prepare_step,
            emit=scope.emit,
            base_request=Request(
                messages=(),
                reasoning=scope.conversation.options.reasoning,
                purpose=source if source in AUTOMATED_SOURCES | {ConversationSource.SUBAGENT} else "chat",
                conversation=self.conversation_id,
                budget=scope.budget,
                deferrable=get_retry_timeout(scope) is not None,
            ),
            limits=limits,
            budgets=budgets,
            review_answer=partial(review_answer, scope),
            consult_advisor=self._consult_advisor if runtime.settings.auxiliary.advisor and not call else None,
            preload_history=tools.preload_history if self.state.seq >= _MIN_PRELOADED_EVENTS else None,
        )

    async def _consult_advisor(self, context: TurnContext) -> Notice | None:
        from talaria.runtime.advisor import consult_advisor

        return await consult_advisor(self.scope, context)

    async def _end_turn(self, end_event: TurnEnded) -> None:
        events = build_closing_events(self.state, end_event, self.scope.partial)
        streamed_text = self.runtime.event_bus.get_partial_reply(self.conversation_id).rstrip()
        if streamed_text and end_event.status != "completed" and not self.state.open_calls:
            events.insert(0, Reply(streamed_text, is_partial=True))
        self.log_writer.append(*events)
        self.scope.partial.clear()
        if self.scope.conversation.address:
            await yield_to_event_loop()  # the reply is sent to the chat before the hooks below run
        logger.info(
            "%s %s after %d steps. %s",
            self.conversation_id,
            end_event.status,
            self.state.turn.step_count,
            end_event.reason,
        )
        for feature in self.runtime.features:
            try:
                await feature.turn_ended(self.scope, end_event)
            except Exception:  # the turn has ended, so a failing hook cannot change its outcome
                logger.exception("%s failed after the turn", type(feature).__name__)


def resolve_limits(settings: Settings, budget: Budget) -> tuple[TurnLimits, ContextBudgets]:
    """Return the limits and context budgets of a turn. Values in `budget` override `settings`."""
    agent = settings.agent
    context = settings.context
    limits = TurnLimits(
        budget.steps or agent.max_steps,
        budget.seconds or agent.max_seconds,
        agent.max_output_tokens,
        steps_source=budget.steps_source if budget.steps else None,
        seconds_source=budget.seconds_source if budget.seconds else None,
    )
    return limits, ContextBudgets(context.masking, context.result_tokens, context.history_tokens)
