"""The state of a conversation. It is derived only by applying the events of its log in order."""

from collections import Counter

from msgspec import Struct, field

from talaria.core.context_window import ContextWindow
from talaria.core.events import (
    CLOCK_NOTE_PREFIX,
    Answered,
    Asked,
    Call,
    Compacted,
    Event,
    Input,
    Need,
    Notice,
    Prompted,
    Reply,
    Resumed,
    RetryScheduled,
    ToolFinished,
    ToolStarted,
    TurnEnded,
)
from talaria.core.model import UserMessage
from talaria.core.text import label_as_note

_PARTIAL_REPLY_NOTE = "Your last reply was stopped before its end."


class OpenCall(Struct):
    """A tool call of the latest reply, and its progress."""

    call: Call
    handle: str
    is_started: bool = False
    asked: Asked | None = None
    answer: Answered | None = None
    is_question_relayed: bool = False  # `asked` was forwarded by the running call, and is not about approving it
    approved_needs: frozenset[Need] = frozenset()
    result: ToolFinished | None = None


class CrashCount(Struct, frozen=True):
    """The crashes that a turn may have caused."""

    during_calls: int = 0  # since a call last succeeded
    between_calls: int = 0  # since a call last succeeded or the model last replied

    @property
    def weighted_total(self) -> int:
        """The crash count. A crash between calls counts half, because the turn is then mostly waiting for the model."""
        return self.during_calls + self.between_calls // 2


class TurnState(Struct):
    """The state of the running turn, or of the last turn if none is running."""

    input: Input = field(default_factory=lambda: Input(""))  # the latest input, whose rights apply
    seq: int = 0  # sequence number of the turn's first input
    step_count: int = 0
    elapsed_seconds: float = 0
    output_tokens: int = 0
    answer: str = ""
    final_reply: Reply | None = None  # set while the last message is a reply without tool calls
    stalled_step_count: int = 0  # consecutive steps without a new result
    resume_count: int = 0
    retry_count: int = 0  # durable retries since the last reply
    retry_seconds: float = 0  # total time spent on those retries
    retry_delay: float = 0  # delay of the latest retry
    retry_at: float = 0
    crash_count: CrashCount = field(default_factory=CrashCount)
    refetch_count: int = 0
    notice_counts: Counter[str] = field(default_factory=Counter)
    call_counts: Counter[str] = field(default_factory=Counter)
    failure_count: int = 0
    # Failures since the advisor was last consulted. Denied and interrupted calls do not count.
    failed_step_count: int = 0  # consecutive steps in which every call failed
    call_failure_counts: Counter[int] = field(default_factory=Counter)  # by the hash of a call, until it succeeds
    changed_files: dict[str, None] = field(default_factory=dict)
    attachments: list[str] = field(default_factory=list)
    result_hashes: set[int] = field(default_factory=set)


class ConversationState(Struct, eq=False):
    """Everything that the agent loop knows about a conversation. `apply_event` advances it."""

    seq: int = 0
    window: ContextWindow = field(default_factory=ContextWindow)
    turn: TurnState = field(default_factory=TurnState)
    is_active: bool = False
    round_calls: list[OpenCall] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    prompt_sections: dict[str, str] = field(default_factory=dict)
    is_prompt_frozen: bool = False  # reset by a summary, which invalidates the prompt cache anyway
    loaded_tools: dict[str, None] = field(default_factory=dict)
    image_descriptions: dict[str, str] = field(default_factory=dict)  # by image id
    granted_needs: frozenset[Need] = frozenset()
    untrusted: str = ""  # the first untrusted source that the conversation has read
    token_scale: float = 1.0  # the server's token count divided by the local estimate
    summary_failure_seq: int = 0
    clock_note_at: float = 0.0  # when an input last included the current time
    asked_at: float = 0.0
    snapshot_seq: int = 0  # the value of `seq` when this object was last stored as a snapshot
    idle_seconds: float = 0.0  # from the last reply to the latest event
    _replied_at: float = 0.0
    _is_prefix_changed: bool = False  # the system prompt or the tool list has changed since the last reply
    _result_count: int = 0

    @property
    def open_calls(self) -> list[OpenCall]:
        return [open_call for open_call in self.round_calls if open_call.result is None]

    @property
    def pending_question(self) -> Asked | None:
        return next(
            (open_call.asked for open_call in self.open_calls if open_call.asked and not open_call.answer), None
        )

    def is_cache_cold(self, ttl_seconds: float) -> bool:
        """Return whether the next request misses the provider's prompt cache even if no message changes."""
        return self._is_prefix_changed or self.idle_seconds > ttl_seconds

    def get_crash_count_after(self, event: Resumed) -> CrashCount:
        """Return the turn's crash count as it will be once `event` is applied."""
        crash_count = self.turn.crash_count
        if event.excused:
            return crash_count
        if any(open_call.is_started for open_call in self.open_calls):
            return CrashCount(crash_count.during_calls + 1, crash_count.between_calls)
        return CrashCount(crash_count.during_calls, crash_count.between_calls + 1)

    def apply_event(self, event: Event, at: float = 0) -> None:
        self.seq += 1
        if isinstance(event, Reply):
            self._replied_at = at
            self._is_prefix_changed = False
        self.idle_seconds = at - self._replied_at
        if isinstance(event, Input | Reply | Notice | TurnEnded):
            self._close_round()
        match event:
            case Input():
                self._apply_input(event, at)
            case Reply():
                self._apply_reply(event)
            case ToolStarted() if open_call := self._find_open_call(event.call):
                open_call.is_started = True
            case ToolFinished():
                self._apply_tool_result(event)
            case Asked() if open_call := self._find_open_call(event.call):
                open_call.asked = event
                open_call.answer = None
                self.asked_at = at
                open_call.is_started &= not event.restarts_call
                open_call.is_question_relayed = open_call.is_started
            case Answered():
                self._apply_answer(event)
            case Notice():
                self._apply_notice(event)
            case Prompted():
                self._is_prefix_changed |= event.sections != self.prompt_sections
                self.prompt_sections = event.sections
                self.is_prompt_frozen = True
            case Compacted():
                self.window.apply_compaction(event, self.untrusted)
                if event.cut_through:
                    self.is_prompt_frozen = False
                if event.problem:
                    self.summary_failure_seq = self.seq
            case Resumed():
                self.turn.resume_count += 1
                self.turn.crash_count = self.get_crash_count_after(event)
            case RetryScheduled():
                self.turn.retry_count += 1
                self.turn.retry_seconds += event.attempt_seconds + event.delay
                self.turn.retry_delay = event.delay
                self.turn.retry_at = at + event.delay
            case TurnEnded():
                if self.turn.final_reply and self.turn.final_reply.is_partial:
                    self.window.add_user_message(self.seq, UserMessage(label_as_note(_PARTIAL_REPLY_NOTE)))
                self.is_active = False
                self.window.current_inputs = []

    def _find_open_call(self, call_id: str) -> OpenCall | None:
        return next((open_call for open_call in self.open_calls if open_call.call.id == call_id), None)

    def _apply_input(self, event: Input, at: float) -> None:
        if not self.is_active:
            self.is_active = True
            self.turn = TurnState(seq=self.seq)
            self.window.turn_number += 1
        self.turn.input = event
        self.turn.final_reply = None
        self.turn.stalled_step_count = 0
        self.turn.answer = ""
        self._record_untrusted_source(event.untrusted)
        if any(note.startswith(CLOCK_NOTE_PREFIX) for note in event.notes):
            self.clock_note_at = at
        notes = "<context>\n" + "\n".join(event.notes) + "\n</context>\n" if event.notes else ""
        name_prefix = f"{event.actor.name}: " if event.actor.name else ""
        message = UserMessage(notes + name_prefix + event.text, event.images)
        self.window.current_inputs.append(self.window.add_user_message(self.seq, message, event.text))

    def _apply_reply(self, event: Reply) -> None:
        turn = self.turn
        turn.step_count += 1
        turn.retry_count = 0
        turn.retry_seconds = 0
        turn.retry_delay = 0
        turn.crash_count = CrashCount(turn.crash_count.during_calls)
        turn.elapsed_seconds += event.seconds
        turn.output_tokens += event.usage.output
        turn.answer = "" if event.calls else turn.answer + event.text
        turn.final_reply = None if event.calls else event
        if event.sent and event.usage.prompt and not event.usage.estimated:
            self.token_scale = min(max(event.usage.prompt / max(sum(event.sent.values()), 1), 1.0), 3.0)
        self.window.add_reply(self.seq, event)
        for call in event.calls:
            self._result_count += 1
            self.call_ids.add(call.id)
            self.round_calls.append(OpenCall(call, f"r{self._result_count}"))

    def _record_untrusted_source(self, source: str) -> None:
        self.untrusted = self.untrusted or source

    def _apply_tool_result(self, event: ToolFinished) -> None:
        turn = self.turn
        self._record_untrusted_source(event.untrusted)
        turn.changed_files.update(dict.fromkeys(event.changed))
        turn.attachments += event.attachments
        self.window.record_edits(self.seq, event.changed)
        if (open_call := self._find_open_call(event.call)) is None:  # a nested call, made by another tool
            return
        open_call.result = event
        turn.call_counts[event.name] += 1
        turn.failure_count += bool(event.error)
        turn.refetch_count += event.refetch
        if not event.error:
            turn.crash_count = CrashCount()
        self._is_prefix_changed |= any(name not in self.loaded_tools for name in event.loads)
        self.loaded_tools.update(dict.fromkeys(event.loads))
        if not self.open_calls:
            self._close_round()

    def _close_round(self) -> None:
        """Add the round's results to the window in call order, regardless of the order in which they finished."""
        if not self.round_calls:
            return
        turn = self.turn
        has_new_result = False
        max_duration = 0.0
        for open_call in self.round_calls:
            call = open_call.call
            result = open_call.result or ToolFinished(call.id, call.name, "No result was recorded.", error="runtime")
            self.window.add_result(self.seq, call, result)
            result_hash = hash((call.name, call.arguments, result.text.replace(f'"{open_call.handle}"', "")))
            has_new_result |= result_hash not in turn.result_hashes and result.error != "arguments"
            has_new_result |= result.is_waiting
            turn.result_hashes.add(result_hash)
            max_duration = max(max_duration, result.seconds)
        self._count_failures()
        turn.elapsed_seconds += max_duration
        turn.stalled_step_count = 0 if has_new_result else turn.stalled_step_count + 1
        self.round_calls = []

    def _count_failures(self) -> None:
        turn = self.turn
        has_failed_by_call = {
            hash((open_call.call.name, open_call.call.arguments)): open_call.result is not None
            and open_call.result.error in ("tool", "arguments")
            for open_call in self.round_calls
        }
        turn.failed_step_count = turn.failed_step_count + 1 if all(has_failed_by_call.values()) else 0
        for call_hash, has_failed in has_failed_by_call.items():
            if has_failed:
                turn.call_failure_counts[call_hash] += 1
            else:
                turn.call_failure_counts.pop(call_hash, None)

    def _apply_answer(self, event: Answered) -> None:
        for open_call in self.open_calls:
            if open_call.asked and open_call.asked.nonce == event.nonce:
                open_call.answer = event
                if event.choice != "no":
                    open_call.approved_needs |= frozenset(open_call.asked.needs)
                if event.choice == "conversation":
                    self.granted_needs |= frozenset(open_call.asked.lasting_grants)

    def _apply_notice(self, event: Notice) -> None:
        self._record_untrusted_source(event.untrusted)
        if event.image_id:
            self.image_descriptions[event.image_id] = event.text
            return
        self.turn.notice_counts[event.kind] += 1
        self.turn.final_reply = None
        if event.kind in ("promise", "check"):
            self.turn.answer = ""
        elif event.kind == "advice":
            self.turn.stalled_step_count = self.turn.failed_step_count = 0
            self.turn.call_failure_counts.clear()
        text = f"[You sent the user this message]\n{event.text}" if event.kind == "said" else label_as_note(event.text)
        self.window.add_user_message(self.seq, UserMessage(text))
