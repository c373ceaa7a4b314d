"""Decides when and how far to summarize or truncate the context window. `masking` selects the results to hide.

Each function inspects the state and proposes one compaction step. Between steps a request is only appended to, so the
provider's prompt cache stays valid.
"""

from itertools import islice

from msgspec import Struct

from talaria.core.context_window import WindowEntry, estimate_message_tokens, truncate_message
from talaria.core.model import AssistantMessage, ResultMessage
from talaria.core.result_limits import get_working_set_tokens
from talaria.core.state import ConversationState
from talaria.core.working_set import partition_entries, select_excess

DEFAULT_RESULT_TOKENS = 10_000
DEFAULT_HISTORY_TOKENS = 10_000
PROTECTED_RESULT_COUNT = 4
MAX_UNUSED_TURNS = 3  # documents that this many turns did not use leave the working set
MIN_TRUNCATION_CHARS = 200
_MAX_BUDGET_MULTIPLIER = 8
_SUMMARY_RETRY_EVENT_COUNT = 20


class ContextBudgets(Struct, frozen=True):
    """The `context` settings. A budget of None is derived from the model's window and cache prices."""

    masking: bool = True
    result_tokens: int | None = None
    history_tokens: int | None = None


def get_budget_multiplier(state: ConversationState) -> int:
    """Return the factor for the budgets. It doubles after every second refetch of a hidden result."""
    return min(1 << (state.turn.refetch_count // 2), _MAX_BUDGET_MULTIPLIER)


def _find_round_start(entries: list[WindowEntry], index: int) -> int:
    """Move `index` back to the reply that made the calls, so that a call is never separated from its result."""
    while index > 0 and isinstance(entries[index].message, ResultMessage):
        index -= 1
    return index


def find_protected_start(state: ConversationState, result_count: int) -> int:
    """Return the index of the first entry that must not be compacted.

    The last message and the latest `result_count` results of the running turn are protected.
    """
    entries = state.window.entries
    result_indexes = (
        index
        for index in reversed(range(len(entries)))
        if isinstance(entries[index].message, ResultMessage) and entries[index].seq > state.turn.seq
    )
    start = min(islice(result_indexes, result_count if state.is_active else 0), default=len(entries) - 1)
    return _find_round_start(entries, start)


def _get_last_seq(entries: list[WindowEntry], end: int) -> int:
    return max((entry.seq for entry in entries[:end]), default=0)


def _get_history_budget(state: ConversationState, budgets: ContextBudgets, window_tokens: int) -> int:
    """Return the tokens of older messages that trigger a summary. The default is higher while a task is under way."""
    if budgets.history_tokens is not None:
        return budgets.history_tokens * get_budget_multiplier(state)
    min_tokens = DEFAULT_HISTORY_TOKENS * get_budget_multiplier(state)
    is_task_open = state.turn.step_count or any(
        entry.sources and not entry.is_hidden and state.window.turn_number - entry.created_at[0] <= MAX_UNUSED_TURNS
        for entry in state.window.entries
    )
    return max(min_tokens, get_working_set_tokens(window_tokens)) if is_task_open else min_tokens


def find_summary_point(state: ConversationState, budgets: ContextBudgets, window_tokens: int) -> int:
    """Return the sequence number through which messages should be summarized, or 0."""
    entries = state.window.entries
    failed_recently = state.summary_failure_seq and state.seq - state.summary_failure_seq < _SUMMARY_RETRY_EVENT_COUNT
    if not entries or failed_recently:
        return 0
    history_tokens = _get_history_budget(state, budgets, window_tokens)
    end = find_protected_start(state, PROTECTED_RESULT_COUNT)
    retained_tokens = sum(entry.short_token_count for entry in entries[end:])
    while end > 0:
        retained_tokens += entries[end - 1].short_token_count
        if retained_tokens >= history_tokens / 5:
            break
        end -= 1
    end = _find_round_start(entries, end)
    older_tokens = sum(
        entry.short_token_count for entry in entries[:end] if entry.seq > state.window.summarized_through
    )
    return _get_last_seq(entries, end) if older_tokens > history_tokens else 0


def select_retained_rounds(
    state: ConversationState, through_seq: int, max_tokens: int
) -> tuple[list[WindowEntry], list[WindowEntry]]:
    """Return the entries that a summary through `through_seq` must not replace, and those among them to hide.

    A document is retained with the reply that requested it and that reply's other results. One that was edited after
    it was read is not, because it would look current once the summary has replaced the edits.
    """
    window = state.window
    documents = [
        entry
        for entry in partition_entries(window).working_set
        if entry.seq <= through_seq
        and entry.document
        and not entry.is_refetch
        and not window.is_edited_after(entry.document.source, entry.seq)
    ]
    retained_documents = set(documents) - set(select_excess(window, documents, max_tokens))
    rounds: list[list[WindowEntry]] = []
    for entry in window.entries:
        if isinstance(entry.message, AssistantMessage):
            rounds.append([entry])
        elif isinstance(entry.message, ResultMessage):
            rounds[-1].append(entry)
    retained = [entry for entries in rounds if not retained_documents.isdisjoint(entries) for entry in entries]
    return retained, [entry for entry in retained if entry not in retained_documents and window.estimate_savings(entry)]


def find_forced_summary_point(state: ConversationState, available_tokens: int) -> int:
    """Return the sequence number before the last round, or 0 if a summary would free too few tokens."""
    entries = state.window.entries
    end = find_protected_start(state, 1)
    older_tokens = sum(entry.token_count for entry in entries[:end] if entry.handle != "history")
    return _get_last_seq(entries, end) if older_tokens > available_tokens / 4 else 0


def find_truncation_length(state: ConversationState, available_tokens: int) -> int:
    """Return the largest per-message character limit that fits into `available_tokens`, or 0 if none does."""

    def fits_with_limit(limit: int) -> bool:
        messages = (truncate_message(entry, entry.message, limit) for entry in state.window.entries)
        return sum(map(estimate_message_tokens, messages)) <= available_tokens

    low = MIN_TRUNCATION_CHARS
    high = available_tokens * 4
    if not fits_with_limit(low):
        return 0
    while high - low > 16:
        middle = (low + high) // 2
        if fits_with_limit(middle):
            low = middle
        else:
            high = middle
    return low
