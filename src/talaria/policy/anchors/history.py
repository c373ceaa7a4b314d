"""Sorts the events of a conversation and its subagents into the owner's words, the model's text and foreign text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from talaria.core.events import (
    Answered,
    Asked,
    Call,
    Input,
    Need,
    Notice,
    Prompted,
    Reply,
    ToolFinished,
    ToolStarted,
)
from talaria.core.text import strip_untrusted, truncate_line
from talaria.policy.anchors.addresses import WebLocation
from talaria.policy.anchors.owner_words import OwnerWords
from talaria.policy.anchors.parameters import ParameterRole, decode_arguments, iterate_parameters
from talaria.policy.anchors.text_archive import TextArchive
from talaria.store.provenance import RelatedEvent

# Their results repeat earlier conversations and notes, including any file or command output in them.
_RECALL_TOOLS = frozenset({"session_search", "memory_recall", "memory_reflect"})
# Unless marked as untrusted, their results are documents that the owner wrote, installed or approved.
_OWNER_DOCUMENT_TOOLS = frozenset({"knowledge_read", "skill_view"})
_OUTWARD_KINDS = frozenset({"fetch", "send", "persist", "tool", "consent", "host"})
_QUOTATION_PATTERN = re.compile(r'<untrusted source="([^"]+)"')
_PROJECT_SOURCE = "the project's instructions"


@dataclass(frozen=True, slots=True)
class HistoryPassage:
    """A text that the model read or wrote."""

    # "independent": the model had no way to determine it. "local": a file or a command's output, which it may have.
    origin: Literal["independent", "local", "model"]
    load_text: Callable[[], str]
    source: str = ""  # for foreign text, where it came from
    tool: str = ""  # for a result, the tool that returned it
    needs: tuple[Need, ...] = ()  # for a result, the needs of the call


class ProvenanceHistory:
    """The texts of related conversations. `apply_event` must receive their events in the order they were stored."""

    def __init__(self, workspace: Path, actor_id: str, load_output: Callable[[str, ToolFinished], str]) -> None:
        """The words of `actor_id` count as the owner's. `load_output` returns the full text of a truncated result."""
        self.workspace = workspace
        self.actor_id = actor_id
        self._load_output = load_output
        self.last_event: RelatedEvent | None = None
        self.event_count = 0
        self.owner_words = OwnerWords()
        self.owner_documents: list[str] = []
        self.approved_words = OwnerWords()
        self.approved_values: set[tuple[ParameterRole, str]] = set()
        self.approved_recipients: set[str] = set()  # the owner approved sending data to them, not only a fetch
        self.approved_calls: set[tuple[str, str]] = set()  # tool names with their arguments
        self.passages: list[HistoryPassage] = []
        self.foreign_source = ""  # the first one
        self.foreign_since = 0.0  # files that have not changed since then are not the work of foreign text
        # Most checks read only the foreign texts, so those are compressed separately.
        self._foreign_texts = TextArchive()
        self._other_texts = TextArchive()
        self._may_have_changed_files = False
        self._calls: dict[tuple[str, str], Call] = {}
        self._uninfluenced_calls: set[tuple[str, str]] = set()
        self._running_calls: dict[tuple[str, str], tuple[tuple[Need, ...], float]] = {}
        self._questions: dict[tuple[str, str], Asked] = {}

    @property
    def last_event_id(self) -> int:
        return self.last_event.id if self.last_event else 0

    def is_influenced(self, conversation_id: str, call_id: str) -> bool:
        """Return whether foreign text had been read when the call was composed."""
        if (conversation_id, call_id) in self._uninfluenced_calls:
            return False
        return bool(self.foreign_source or self._find_running_script())

    def get_foreign_source(self) -> str:
        return self.foreign_source or self._find_running_script()

    def iterate_foreign_passages(self) -> Iterator[HistoryPassage]:
        return (passage for passage in self.passages if passage.source)

    def iterate_pages(self, site: str) -> Iterator[HistoryPassage]:
        """Yield the results that came from `site` and from no other site."""
        for passage in self.iterate_foreign_passages():
            urls = [need.target for need in passage.needs if need.kind == "fetch"] or [passage.source]
            if passage.origin == "independent" and all(WebLocation.parse(url).site == site for url in urls):
                yield passage

    def apply_event(self, related: RelatedEvent) -> None:
        self.last_event = related
        self.event_count += 1
        conversation_id = related.conversation
        match event := related.event:
            case Input():
                self._apply_input(related, event)
            case Prompted():
                if project_text := event.sections.get("project"):
                    self._add_instructions(project_text, _PROJECT_SOURCE, related.at)
                if quotation := _QUOTATION_PATTERN.search(skills_text := event.sections.get("skills", "")):
                    self._add_instructions(skills_text, quotation[1], related.at)
            case Reply():
                self._add_model_text(event.text)
                for call in event.calls:
                    self._add_call(conversation_id, call)
                    if not self.get_foreign_source():
                        self._uninfluenced_calls.add((conversation_id, call.id))
            case ToolStarted():
                if event.nested:
                    self._add_call(conversation_id, event.nested)
                self._running_calls[conversation_id, event.call] = event.needs, related.at
                if self.foreign_source and any(need.kind in ("run", "write") for need in event.needs):
                    self._may_have_changed_files = True
            case ToolFinished():
                self._apply_result(related, event)
                for text in event.instructions.values():
                    self._add_instructions(text, _PROJECT_SOURCE, related.at)
            case Asked():
                self._questions[conversation_id, event.nonce] = event
            case Answered() if asked := self._questions.pop((conversation_id, event.nonce), None):
                self._apply_answer(conversation_id, asked, event)
            case Notice():
                source = event.untrusted or ("a message sent to this chat" if event.kind == "said" else "")
                is_composed = bool(event.untrusted or self.foreign_source)
                load_text = self._archive_text(event.text, source)
                passage = HistoryPassage("model" if is_composed else "independent", load_text, source)
                self._add_passage(passage, related.at)

    def _add_instructions(self, text: str, source: str, at: float) -> None:
        origin: Literal["independent", "local"] = "local" if self._may_have_changed_files else "independent"
        self._add_passage(HistoryPassage(origin, self._archive_text(text, source), source), at)

    def _apply_input(self, related: RelatedEvent, event: Input) -> None:
        is_principal = event.actor.role == "owner" or event.actor.id == self.actor_id
        text = "\n".join((event.text, *event.notes))
        own_words = event.own_words
        if own_words is None:
            # An untrusted input without an <untrusted> element does not show which part is foreign.
            is_unmarked = bool(event.untrusted) and strip_untrusted(text) == text
            own_words = "" if related.is_child or is_unmarked else strip_untrusted(event.text)
            if event.call and own_words and not event.untrusted:
                own_words += "\n" + _join_arguments(event.call)
        if own_words and is_principal:
            self.owner_words.add_text(own_words)
        quotation = _QUOTATION_PATTERN.search(text)
        source = event.untrusted or event.foreign or (quotation[1] if quotation else "")
        source = source or ("" if is_principal else f"a message by {event.actor.id}")
        is_generated = related.is_child or (event.own_words is not None and not source)
        if related.is_child and self.foreign_source:
            source = ""  # it is inherited, and the passage that first held the text is already known
        origin: Literal["independent", "model"] = "model" if is_generated and self.foreign_source else "independent"
        self._add_passage(HistoryPassage(origin, self._archive_text(text, source), source), related.at)

    def _apply_result(self, related: RelatedEvent, event: ToolFinished) -> None:
        needs, started_at = self._running_calls.pop((related.conversation, event.call), ((), related.at))
        self._calls.pop((related.conversation, event.call), None)
        kinds = {need.kind for need in needs}
        source = event.untrusted or self._describe_local_source(event, needs)
        origin: Literal["independent", "local", "model"] = "model"
        if "run" in kinds:
            origin = "independent" if event.untrusted and not self.foreign_source else "local"
        elif event.error:
            origin = "model" if self.foreign_source else "independent"  # an error message can repeat the arguments
        elif "read" in kinds:
            origin = "local" if self._may_have_changed_files else "independent"
        elif event.untrusted:
            origin = "independent"
        elif event.name in _OWNER_DOCUMENT_TOOLS:
            origin = "independent"
            if event.text not in self.owner_documents:
                self.owner_documents.append(event.text)
        elif not self.foreign_source:
            origin = "independent"
        # A local command may run a repository's code, which can write any file before the model reads anything.
        is_local_command = origin == "local" and "run" in kinds
        self._may_have_changed_files |= is_local_command
        load_text = self._archive_text(event.text, source)
        if event.size:
            reference = ToolFinished(event.call, event.name, "", event.handle, size=event.size)
            load_text = partial(_load_full_text, partial(self._load_output, related.conversation, reference), load_text)
        passage = HistoryPassage(origin, load_text, source, event.name, needs)
        self._add_passage(passage, started_at if is_local_command else related.at)

    def _describe_local_source(self, event: ToolFinished, needs: tuple[Need, ...]) -> str:
        for need in needs:
            if need.kind == "run":
                return _describe_command(need.target)
        for need in needs:
            is_quoted_in_error = need.kind == "write" and event.error == "arguments"
            if (need.kind == "read" and not event.error) or is_quoted_in_error:
                path = Path(need.target)
                if path == self.workspace:
                    return "the workspace's files"
                return str(path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path)
        if event.name == "switch_project" and not event.error:
            return "the project's file names"
        if any(need.kind == "tool" for need in needs):
            return f"the result of {event.name}"
        return "earlier conversations and notes" if event.name in _RECALL_TOOLS else ""

    def _apply_answer(self, conversation_id: str, asked: Asked, answer: Answered) -> None:
        if answer.choice == "no" or not (answer.actor.role == "owner" or answer.actor.id == self.actor_id):
            return
        if not asked.needs:
            self.owner_words.add_text(answer.text)
            return
        outward_needs = [need for need in asked.needs if need.kind in _OUTWARD_KINDS]
        call = self._calls.get((conversation_id, asked.call))
        # A running call only relays the question of a subagent, or asks about a host. Its arguments were not shown.
        if not outward_needs or not call or (conversation_id, asked.call) in self._running_calls:
            return
        self.approved_calls.add((call.name, call.arguments))
        targets = [f"https://{need.target}" if need.kind == "host" else need.target for need in outward_needs]
        self.approved_words.add_text("\n".join((_join_arguments(call), *targets)))
        parameters = iterate_parameters(decode_arguments(call.arguments))
        self.approved_values.update((parameter.role, parameter.text) for parameter in parameters)
        self.approved_recipients.update(need.target for need in outward_needs if need.kind in ("send", "host"))

    def _find_running_script(self) -> str:
        """Describe a running command, which can pass the text of any file to the tools that it calls."""
        needs = (need for needs, _ in self._running_calls.values() for need in needs if need.kind == "run")
        return next((_describe_command(need.target) for need in needs), "")

    def _add_call(self, conversation_id: str, call: Call) -> None:
        self._calls[conversation_id, call.id] = call
        self._add_model_text(_join_arguments(call) if "\\" in call.arguments else call.arguments)

    def _add_model_text(self, text: str) -> None:
        if text:
            self.passages.append(
                HistoryPassage("model" if self.get_foreign_source() else "independent", self._archive_text(text))
            )

    def _archive_text(self, text: str, source: str = "") -> Callable[[], str]:
        return (self._foreign_texts if source else self._other_texts).add_text(text)

    def _add_passage(self, passage: HistoryPassage, at: float) -> None:
        self.passages.append(passage)
        if passage.source and not self.foreign_source:
            self.foreign_source = passage.source
            self.foreign_since = at


def _load_full_text(load_output: Callable[[], str], load_truncated_text: Callable[[], str]) -> str:
    """Return the saved output of a truncated result, or its truncated text if no output is saved."""
    return load_output() or load_truncated_text()


def _describe_command(command_line: str) -> str:
    return f"the output of `{truncate_line(command_line, 60)}`"


def _join_arguments(call: Call) -> str:
    return "\n".join(parameter.text for parameter in iterate_parameters(decode_arguments(call.arguments)))
