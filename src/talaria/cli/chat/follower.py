"""Follows one conversation: prints its events, and tracks the state that the screen shows."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from talaria.cli.chat.local_commands import split_command
from talaria.cli.chat.status import StatusLine
from talaria.cli.chat.transcript import TranscriptView
from talaria.core.display import get_display_text
from talaria.core.errors import TalariaError
from talaria.core.events import Actor, Asked, Compacted, Delta, Input, Notice, Reply, TurnEnded
from talaria.core.i18n import Text, gettext, translate_text
from talaria.core.text import truncate_line
from talaria.runtime.commands import build_command_table
from talaria.runtime.context_usage import measure_context_usage
from talaria.runtime.next_steps import list_next_steps
from talaria.runtime.runtime import Runtime

RECAP_TURNS = 3
RECAP_EVENTS = 60
STOP_TIMEOUT_SECONDS = 5


@dataclass
class ConversationFollower:
    runtime: Runtime
    conversation_id: str
    transcript: TranscriptView
    flush_transcript: Callable[[], None]
    on_question: Callable[[Asked | None], None]  # called when `pending_question` has changed
    on_menu: Callable[[Sequence[tuple[Text, str]]], None]
    status: StatusLine = field(default_factory=StatusLine)
    pending_question: Asked | None = None
    queued_messages: list[str] = field(default_factory=list)  # messages that the running turn has not read yet
    busy_since: float | None = None

    @property
    def is_working(self) -> bool:
        """Whether a turn is running, and is not waiting for an answer."""
        return self.busy_since is not None and not self.pending_question

    def add_recap(self) -> int:
        """Add the last turns to the transcript, and return the sequence number of the last event."""
        log = self.runtime.log
        conversation_id = self.conversation_id
        last_seq = log.get_last_seq(conversation_id)
        start_seq = last_seq + 1
        for _ in range(RECAP_TURNS):
            if previous_input := log.find_latest(conversation_id, "input", start_seq):
                start_seq = previous_input.seq
        start_seq = max(start_seq, last_seq - RECAP_EVENTS)
        if last_seq:
            omitted_input = log.find_latest(conversation_id, "input", start_seq)
            self.transcript.add_heading(
                self.runtime.conversations.get(conversation_id).title or conversation_id,
                gettext(t"(its last messages)") if omitted_input else "",
            )
        for logged in list(log.read(conversation_id, start_seq - 1, last_seq - start_seq + 1)):
            self.transcript.handle_event(logged.event)
        return last_seq

    async def follow_events(self, cursor: int) -> None:
        """Print the events after `cursor`, until the conversation is deleted."""
        while self.runtime.conversations.find(self.conversation_id):
            try:
                async with aclosing(self.runtime.subscribe(self.conversation_id, cursor)) as items:
                    async for item in items:
                        if isinstance(item, Delta):
                            self.transcript.handle_delta(item)
                        else:
                            cursor = item.seq
                            self.transcript.handle_event(item.event)
                            await self._update_status(item.event)
                        self.flush_transcript()
            except TalariaError as error:
                self.transcript.end_stream()
                self.transcript.add_notice(error, "red")
                self.flush_transcript()
                await asyncio.sleep(1)

    async def _update_status(self, event: object) -> None:
        if isinstance(event, Reply):
            self.status.context_tokens = event.usage.total or self.status.context_tokens
            if self.status.model and self.status.model.provider == "local":
                with suppress(TalariaError):  # its name and window are final only once it has loaded
                    await self.load_model_info()
        elif isinstance(event, Compacted) and self.busy_since is None:
            self.measure_context()
        self.refresh_state()
        if isinstance(event, TurnEnded) and (steps := list_next_steps(event, can_administer=True)):
            table = build_command_table(self.runtime, Actor())
            self.on_menu([(label, line) for label, line in steps if split_command(line)[0] in table])
        elif isinstance(event, Notice):
            self.on_menu(event.menu)

    def measure_context(self) -> None:
        self.status.context_tokens = measure_context_usage(self.runtime.get_scope(self.conversation_id)).total

    async def load_model_info(self) -> None:
        options = self.runtime.conversations.get(self.conversation_id).options
        model = await self.runtime.models.get_model(options)
        self.status.model = model.info

    def refresh_state(self) -> None:
        runtime = self.runtime
        conversation_id = self.conversation_id
        pending = [row.submission for row in runtime.inbox.list_pending(conversation_id)]
        is_running = runtime.conversations.get(conversation_id).phase != "idle"
        self.queued_messages = [
            truncate_line(translate_text(get_display_text(submission)) or submission.text)
            for submission in pending
            if isinstance(submission, Input) and is_running
        ]
        self.busy_since = (self.busy_since or time.monotonic()) if is_running or pending else None
        self.status.spent = runtime.models.meter.ledger.get_totals("conversation", conversation_id)
        if (question := runtime.get_pending_question(conversation_id)) != self.pending_question:
            self.pending_question = question
            self.on_question(question)

    async def leave_conversation(self) -> bool:
        """Stop any turn that this process runs, leaving a pending question open.

        Return False if the conversation was empty and has been deleted.
        """
        runtime = self.runtime
        conversation_id = self.conversation_id
        self.transcript.end_stream()
        self.pending_question = self.busy_since = None
        if runtime.log.get_holder(conversation_id) == runtime.process_lock.name:
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                    while runtime.log.get_holder(conversation_id):  # a queued message starts another turn
                        runtime.stop_turn(conversation_id)
                        await runtime.wait_for(
                            [conversation_id], lambda: not runtime.log.get_holder(conversation_id), 0.1
                        )
            if turn_end := runtime.log.find_latest(conversation_id, "turn_ended"):
                self.transcript.handle_event(turn_end.event)
        if runtime.log.get_last_seq(conversation_id) or runtime.inbox.list_pending(conversation_id):
            return True
        runtime.conversations.delete(conversation_id)
        return False
