"""Manages the facts of one audience.

The owner's USER.md and MEMORY.md determine which facts are loaded into the prompt. The database adds the other facts,
the sources and the history.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from msgspec import Struct
from msgspec.structs import replace

from talaria.core.errors import NotFoundError, UsageError
from talaria.core.text import replace_surrogates
from talaria.core.updates import FieldChange, diff_fields
from talaria.memory import file_format
from talaria.memory.audience import OWNER
from talaria.store.facts import (
    LIVE_STATES,
    Fact,
    FactRevision,
    FactSource,
    FactState,
    FactStore,
    FactTarget,
    FactTransition,
)
from talaria.store.search.indexer import SearchIndex
from talaria.util.disk import to_disk_error
from talaria.util.files import read_text, write_text

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

MAX_FACT_CHARS = 20_000
_MAX_EDITOR_SESSION_SECONDS = 3_600  # how long a file may plausibly stay open in an editor
_MAX_HIDDEN_MESSAGES = 50
_MAX_SIMILAR_FACTS = 8
_OWNER_ORIGIN = FactSource()


class FactSaveResult(Struct, frozen=True):
    fact: Fact
    already_existed: bool = False
    evicted: tuple[Fact, ...] = ()  # moved out of the file to stay within its limit
    changes: tuple[FieldChange, ...] = ()  # relative to the replaced fact


def _get_fields(fact: Fact) -> dict[str, str]:
    return {"text": fact.text, "target": fact.target, "state": fact.state}


def _inherit_source(origin: FactSource, previous: Fact | None) -> FactSource:
    """Return `origin`, linked to the source message of `previous` unless it has its own conversation."""
    if previous is None or origin.conversation:
        return origin
    return replace(origin, conversation=previous.origin.conversation, seq=previous.origin.seq)


def _are_similar(first: set[str], second: set[str]) -> bool:
    return len(first & second) * 2 >= max(min(len(first), len(second)), 1)


class FactManager:
    """Adds, finds, forgets and restores the facts of `audience`, and keeps the files and the index in sync."""

    def __init__(self, runtime: Runtime, index: SearchIndex, audience: str, on_change: Callable[[], None]) -> None:
        self._runtime = runtime
        self._index = index
        self.audience = audience
        self._on_change = on_change
        self._db = runtime.db
        self._store = FactStore(runtime.db)
        self._directory = runtime.home.path / "memories"

    @property
    def _eviction_marker(self) -> Path:
        """This file exists from before an eviction is written to a file until its transaction commits."""
        return self._directory / ".making-room"

    def get_char_limit(self, target: FactTarget) -> int:
        settings = self._runtime.settings.memory
        return settings.user_char_limit if target == "user" else settings.memory_char_limit

    def get(self, id: int) -> Fact:
        return self._store.get(self.audience, id)

    def list_facts(self, *states: FactState) -> list[Fact]:
        """Return the facts in `states`, oldest first. The default is the live and the pending facts."""
        self.sync_from_files()
        return self._store.list_by_state(self.audience, *states or (*LIVE_STATES, "pending"))[::-1]

    def list_changes(self, limit: int = 20) -> list[FactRevision]:
        self.sync_from_files()
        return self._store.list_revisions(self.audience, limit)

    def list_loaded(self, target: FactTarget) -> list[Fact]:
        """Return the loaded facts of `target`, in file order."""
        facts = [fact for fact in self._store.list_by_state(self.audience, "loaded")[::-1] if fact.target == target]
        if len(facts) < 2:
            return facts
        positions = {text: index for index, text in enumerate(self._read_entries(target) or ())}
        return sorted(facts, key=lambda fact: positions.get(fact.text, len(positions)))

    def find_similar(self, text: str) -> list[Fact]:
        """Return the live facts that share most keywords with `text`, best match first."""
        from talaria.store.search.query import IndexSearcher

        keywords = self._extract_keywords(text)
        overlaps = {}
        for id in IndexSearcher(self._index).find_related_fact_ids(text, self.audience, _MAX_SIMILAR_FACTS):
            fact = self.get(id)
            fact_keywords = self._extract_keywords(fact.text)
            if fact.text != text and _are_similar(fact_keywords, keywords):
                overlaps[fact] = len(fact_keywords & keywords) / len(fact_keywords | keywords)
        return sorted(overlaps, key=lambda fact: (overlaps[fact], fact.id), reverse=True)

    def _extract_keywords(self, text: str) -> set[str]:
        extract_keywords = self._index.tokenizer.extract_keywords
        return set(extract_keywords(text)).difference(extract_keywords("user пользователь 用户"))

    def add(
        self,
        text: str,
        target: FactTarget = "memory",
        origin: FactSource = _OWNER_ORIGIN,
        *,
        replaces: int = 0,
        accepted: bool = False,
    ) -> FactSaveResult:
        """Save and commit a fact, superseding the fact with the ID `replaces`.

        If `origin` is untrusted, the fact stays pending unless `accepted` is true.
        """
        text = file_format.normalize_entry(self._runtime.secrets.mask_text(replace_surrogates(text)))
        if not text or len(text) > MAX_FACT_CHARS:
            raise UsageError(
                t"A fact needs between 1 and {MAX_FACT_CHARS:,} characters. Longer text belongs in a note."
            )
        state: FactState = "pending" if origin.untrusted and not accepted else "loaded"

        def save_fact() -> FactSaveResult:
            duplicates = [
                fact
                for fact in self._store.find_by_text(self.audience, text)
                if fact.state in (*LIVE_STATES, state, "pending")
            ]
            previous = self.get(replaces) if replaces else None
            if previous and duplicates[:1] == [previous] and previous.target != target and state == "loaded":
                fact = self._store.add(self.audience, target, text, previous.origin)  # a new row, so it can be undone
            elif duplicates:
                fact = duplicates[0]
            else:
                fact = self._store.add(self.audience, target, text, _inherit_source(origin, previous))
            superseded = [previous] if previous and previous.id != fact.id and state == "loaded" else []
            self._store.mark_used(fact.id)
            new_states = {} if fact.state in LIVE_STATES and state == "pending" else {fact: state}
            # A pending fact changes nothing yet, so it is no revision that `undo_change` could select.
            action = "" if state == "pending" else "replace" if superseded else "add"
            evicted = self._apply_states(action, new_states | dict.fromkeys(superseded, "superseded"), origin)
            saved = self.get(fact.id)
            is_applied = state == "loaded"
            changes = diff_fields(_get_fields(previous), _get_fields(saved)) if previous and is_applied else []
            return FactSaveResult(saved, fact.state in LIVE_STATES, evicted, tuple(changes))

        return self._run_transaction(save_fact)

    def accept_fact(self, id: int) -> Fact:
        """Load a pending or evicted fact into the prompt."""
        if not self.get(id).text:
            raise NotFoundError(t"Fact {id} was purged.")
        self._run_transaction(lambda: self._apply_states("accept", {self.get(id): "loaded"}))
        return self.get(id)

    def forget_fact(
        self, id: int, origin: FactSource = _OWNER_ORIGIN, *, purge: bool = False, remaining_text: str = ""
    ) -> Fact:
        """Remove a fact from its file and from every index, and hide its source messages from search.

        `purge` also erases its text, which prevents an undo. `remaining_text` is saved as a separate fact.
        """

        def apply_forget() -> Fact:
            fact = self.get(id)
            if fact.state == "forgotten" and not (purge and fact.text):
                raise NotFoundError(t"Fact {id} is forgotten already.")
            new_states: dict[Fact, FactState] = {fact: "forgotten"}
            if remaining_text and not any(
                duplicate.state in LIVE_STATES for duplicate in self._store.find_by_text(self.audience, remaining_text)
            ):
                new_states[self._store.add(self.audience, fact.target, remaining_text, fact.origin)] = fact.state
            self._apply_states("forget", new_states, origin)
            if fact.state != "forgotten":
                self._hide_source_messages(fact, origin, remaining_text)
            for duplicate in self._store.find_by_text(self.audience, fact.text) if purge else ():
                if duplicate.state not in LIVE_STATES:
                    self._store.erase_text(duplicate.id)
            return fact

        return self._run_transaction(apply_forget)

    def undo_change(self, id: int | None = None) -> FactRevision:
        """Revert the change `id`, or by default the latest change that has not been undone."""

        def revert_change() -> FactRevision:
            if not (revisions := self._store.list_revisions(self.audience, 1, id, undone=False)):
                raise NotFoundError(t"There is no such change to undo." if id else t"There is nothing to undo.")
            revision = revisions[0]
            transitions = [(self.get(fact_id), before, after) for fact_id, before, after in revision.moves]
            main_fact = transitions[0][0]
            is_purged = not main_fact.text
            if is_purged and id:
                raise UsageError(t"Fact {main_fact.id} was purged, so that change cannot be undone.")
            previous_states = {
                fact: before
                for fact, before, after in transitions
                if fact.text and (fact.state == after or {fact.state, after} <= {*LIVE_STATES})
            }
            if not is_purged and main_fact not in previous_states:
                raise UsageError(t"Fact {main_fact.id} has changed since. Undo the later change first.")
            self._store.mark_undone(revision.id)
            if is_purged:
                return revert_change()
            self._apply_states("", previous_states)
            return revision

        return self._run_transaction(revert_change)

    def sync_from_files(self) -> None:
        """Import the owner's manual edits to the files."""
        if any(map(self._is_file_edited, get_args(FactTarget))):
            self._run_transaction(lambda: None)

    def _run_transaction[T](self, operation: Callable[[], T]) -> T:
        """Import file edits, then run `operation`, in one transaction. Its write lock also protects the files."""

        def run_locked() -> T:
            with self._db.transaction(durable=True):
                if transitions := [
                    transition
                    for target in filter(self._is_file_edited, get_args(FactTarget))
                    for transition in self._import_file_edits(target)
                ]:
                    self._store.record_revision(self.audience, "edit by hand", transitions)
                return operation()

        try:
            result = self._index.with_index_rebuild(run_locked)
        except OSError as error:
            if disk_error := to_disk_error(error, self._directory):
                raise disk_error from None
            raise UsageError(t"Memory was not changed: cannot write {error.filename}: {error.strerror}.") from None
        if self.audience == OWNER:
            self._db.after_commit(lambda: self._eviction_marker.unlink(missing_ok=True))
        self._db.after_commit(self._on_change)
        return result

    def _get_file_path(self, target: FactTarget) -> Path:
        name = file_format.FILE_NAMES[target]
        path = self._directory / name
        if os.access(path, os.F_OK) or not os.access(self._directory, os.F_OK):
            return path
        return next((sibling for sibling in self._directory.glob("*") if sibling.name.lower() == name.lower()), path)

    def _read_entries(self, target: FactTarget) -> list[str] | None:
        """Return the entries in the file for `target`, or None if the audience is not the owner and so has no files."""
        return file_format.split_entries(read_text(self._get_file_path(target), "")) if self.audience == OWNER else None

    def _is_file_edited(self, target: FactTarget) -> bool:
        return self._read_entries(target) not in (None, [fact.text for fact in self.list_loaded(target)])

    def _import_file_edits(self, target: FactTarget) -> list[FactTransition]:
        """Update the database to match the file for `target`, and return the state transitions."""
        file_entries = self._read_entries(target) or []
        loaded = {fact.text: fact for fact in self.list_loaded(target)}
        added_texts = [text for text in file_entries if text not in loaded]
        origin = FactSource(file_format.FILE_NAMES[target])
        needs_rewrite = False
        was_interrupted = self._eviction_marker.exists()  # if so, the missing entries were evicted, not deleted
        transitions = []
        removed_texts = loaded.keys() - file_entries
        all_file_entries = {
            text for file_target in get_args(FactTarget) for text in self._read_entries(file_target) or ()
        }
        added_keywords = [self._extract_keywords(text) for text in added_texts if removed_texts]
        for text in added_texts:
            existing = [fact for fact in self._store.find_by_text(self.audience, text) if fact.target == target]
            transitions.append(
                self._set_state(
                    existing[0] if existing else self._store.add(self.audience, target, text, origin), "loaded"
                )
            )
        for fact in (fact for text, fact in loaded.items() if text in removed_texts):
            is_reworded = any(map(partial(_are_similar, self._extract_keywords(fact.text)), added_keywords))
            is_recent = fact.origin.source != origin.source and time.time() - fact.at < _MAX_EDITOR_SESSION_SECONDS
            if added_texts and is_recent and not (is_reworded or was_interrupted or fact.text in all_file_entries):
                needs_rewrite = True  # an editor overwrote the file with a copy from before this fact
                continue
            state: FactState
            if was_interrupted:
                state = "stored"
            elif is_reworded:
                state = "superseded"
            else:
                state = "forgotten"
            transitions.append(self._set_state(fact, state))
            if state == "forgotten" and fact.text not in all_file_entries:
                self._hide_source_messages(fact, origin)
        if needs_rewrite:
            self._write_file(target)
        return transitions

    def _apply_states(
        self, action: str, new_states: dict[Fact, FactState], origin: FactSource = _OWNER_ORIGIN
    ) -> tuple[Fact, ...]:
        """Apply `new_states`, evict facts from files that exceed their limit, and return the evicted facts.

        All transitions are recorded as one revision, unless `action` is empty.
        """
        transitions = []
        evicted = []
        for fact, state in new_states.items():
            if state == "loaded" and len(fact.text) > self.get_char_limit(fact.target) and action:
                state = "stored"
            if state != fact.state:
                transitions.append(self._set_state(fact, state))
        newly_loaded_ids = {id for id, _, state in transitions if state == "loaded"}
        for target in {self.get(id).target for id, *states in transitions if "loaded" in states}:
            loaded = self.list_loaded(target)
            char_count = file_format.count_chars(fact.text for fact in loaded)
            for fact in sorted(loaded, key=lambda fact: (fact.id in newly_loaded_ids, fact.used_at, fact.id)):
                if not newly_loaded_ids or fact.id in newly_loaded_ids or char_count <= self.get_char_limit(target):
                    break
                char_count -= len(fact.text + file_format.SEPARATOR)
                transitions.append(self._set_state(fact, "stored"))
                evicted.append(fact)
                if self.audience == OWNER:
                    self._eviction_marker.touch()
            self._write_file(target)
        if transitions and action:
            self._store.record_revision(self.audience, action, transitions)
        return tuple(evicted)

    def _set_state(self, fact: Fact, state: FactState) -> FactTransition:
        self._store.set_state(fact.id, state)
        if state not in LIVE_STATES:
            self._index.delete_fact(fact.id)
        elif fact.state not in LIVE_STATES:
            self.index_fact(fact)
        if fact.state == "forgotten":
            self._index.unhide_messages(fact.id)
        return fact.id, fact.state, state

    def index_fact(self, fact: Fact) -> None:
        text = file_format.prepare_for_index(self._runtime.secrets.mask_text(fact.text))
        self._index.put_fact(fact.audience, fact.id, text, fact.at)

    def _hide_source_messages(self, fact: Fact, origin: FactSource, remaining_text: str = "") -> None:
        """Hide from search the messages that state `fact`, and the turns that saved and removed it."""
        from talaria.store.search.query import IndexSearcher

        self._index.index_all_events()
        keywords = self._extract_keywords(fact.text) - self._extract_keywords(remaining_text)
        messages = IndexSearcher(self._index).find_messages_with_terms(
            sorted(keywords), self.audience, _MAX_HIDDEN_MESSAGES
        )
        turns = [
            (source.conversation, source.seq) for source in (fact.origin, origin) if source.conversation and source.seq
        ]
        self._index.hide_messages(fact.id, messages, turns)

    def _write_file(self, target: FactTarget) -> None:
        """Write the loaded facts of `target`. This runs in the transaction, so a write error rolls the change back."""
        if self.audience == OWNER:
            write_text(
                self._get_file_path(target), file_format.SEPARATOR.join(fact.text for fact in self.list_loaded(target))
            )
