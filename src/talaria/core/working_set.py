"""Splits the hideable entries of a context window into the working set and transient output.

The working set holds the documents that the model has read and the long arguments that it has written.
"""

from collections import defaultdict
from pathlib import PurePath

from msgspec import Struct

from talaria.core.context_window import ContextWindow, WindowEntry
from talaria.core.events import DocumentRange
from talaria.core.model import AssistantMessage


class EntryPartition(Struct, frozen=True):
    transient: list[WindowEntry]  # oldest first; includes superseded documents
    working_set: list[WindowEntry]  # in eviction order


def partition_entries(window: ContextWindow) -> EntryPartition:
    """Classify each entry of `window` that hiding would shorten."""
    transient: list[WindowEntry] = []
    working_set: list[WindowEntry] = []
    newer_ranges: defaultdict[str, list[DocumentRange]] = defaultdict(list)
    for entry in reversed(window.entries):
        if window.estimate_savings(entry):
            is_retained = _is_working_set_kind(window, entry) and not _is_superseded(entry, newer_ranges)
            (working_set if is_retained else transient).append(entry)
        if entry.document and entry.is_complete and not entry.is_refetch:  # a refetched copy may be outdated
            newer_ranges[entry.document.source].append(entry.document)
    transient.reverse()
    working_set.reverse()
    working_set.sort(key=lambda entry: (is_in_active_use(window, entry), get_last_use(window, entry)))
    return EntryPartition(transient, working_set)


def get_last_use(window: ContextWindow, entry: WindowEntry) -> tuple[int, int]:
    """Return the turn number and the request number at which `entry` or one of its files was last read or edited."""
    uses = (window.source_uses[source] for source in entry.sources)
    return max(((use.turn_number, use.request_number) for use in uses), default=entry.created_at)


def is_in_active_use(window: ContextWindow, entry: WindowEntry) -> bool:
    """Return whether the running turn has edited a file of `entry`, or one of its inputs names that file."""
    return any(
        window.source_uses[source].edit_turn_number == window.turn_number
        or any(PurePath(source).name in message.user_text for message in window.current_inputs)
        for source in entry.sources
    )


def select_excess(window: ContextWindow, entries: list[WindowEntry], max_tokens: int) -> list[WindowEntry]:
    """Return the shortest prefix of `entries` without which hiding the others would free at most `max_tokens`."""
    retained_tokens = 0
    for index in range(len(entries), 0, -1):
        retained_tokens += window.estimate_savings(entries[index - 1])
        if retained_tokens > max_tokens:
            return entries[:index]
    return []


def _is_working_set_kind(window: ContextWindow, entry: WindowEntry) -> bool:
    if isinstance(entry.message, AssistantMessage):
        return True
    if entry.is_refetch and entry.created_at[0] == window.turn_number:
        return True
    if entry.document is None:
        return False
    use = window.source_uses[entry.document.source]
    return bool(use.edit_seq) or use.reread_turn_number == window.turn_number or not entry.is_log_or_data_dump


def _is_superseded(entry: WindowEntry, newer_ranges: dict[str, list[DocumentRange]]) -> bool:
    """Return whether `newer_ranges` include the range that `entry` read, or all of each file that it wrote."""
    if entry.document and entry.document.first_line == entry.document.last_line:
        return False  # a very long line is read in several parts, which all have this range
    ranges = [entry.document] if entry.document else [DocumentRange(source) for source in entry.sources]
    return bool(ranges) and all(
        any(newer.includes_range(older) for newer in newer_ranges.get(older.source, ())) for older in ranges
    )
