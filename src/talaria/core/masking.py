"""Selects the window entries to replace by stubs, and weighs the saving against rewriting the prompt cache."""

from talaria.core.compaction import (
    DEFAULT_RESULT_TOKENS,
    MAX_UNUSED_TURNS,
    PROTECTED_RESULT_COUNT,
    ContextBudgets,
    find_protected_start,
    get_budget_multiplier,
)
from talaria.core.context_window import ContextWindow, WindowEntry
from talaria.core.model import CachePolicy, ModelInfo
from talaria.core.result_limits import get_working_set_tokens
from talaria.core.state import ConversationState
from talaria.core.working_set import EntryPartition, get_last_use, is_in_active_use, partition_entries, select_excess

_FOLLOW_UP_SECONDS = 3_600  # after a longer pause, a new turn is probably about something else
_CARRY_OVER_TOKENS = 5_000  # documents that are retained when a follow-up is unlikely or retaining is expensive
_MAX_CHEAP_READ_RATIO = 0.5
_CHEAP_REWRITE_TOKENS = 10_000
_MIN_SELECTED_SAVINGS_TOKENS = 1_000  # a smaller saving does not cover the risk of one step spent on a refetch
_EXPECTED_REQUESTS_AT_TURN_START = 6
# A turn is expected to continue for this share of its steps so far. The estimate is deliberately low: a rewrite just
# before the end of a turn is a loss, whereas a late one only forgoes a part of the saving.
_EXPECTED_REMAINING_RATIO = 0.2
_CAUTIOUS_REMAINING_RATIO = 0.1  # applies if the rewrite can include the working set or the whole request


def select_entries_to_hide(
    state: ConversationState, budgets: ContextBudgets, info: ModelInfo, max_steps: int
) -> list[WindowEntry]:
    """Return the entries to hide before the next request of a turn that is limited to `max_steps`."""
    window = state.window
    is_turn_start = not state.turn.step_count
    result_tokens = DEFAULT_RESULT_TOKENS if budgets.result_tokens is None else budgets.result_tokens
    min_savings = result_tokens * (0.4 if is_turn_start else get_budget_multiplier(state))
    if not budgets.masking or _sum_savings(window, window.entries) <= min_savings:
        return []
    if budgets.result_tokens is None:
        partition = partition_entries(window)
    else:  # a configured budget applies to all results
        partition = EntryPartition([entry for entry in window.entries if window.estimate_savings(entry)], [])
    if is_turn_start:
        candidates = select_excess(window, partition.transient, result_tokens // 5)
        savings = _sum_savings(window, partition.transient)
        expired_documents = _select_expired_documents(state, partition.working_set, info)
        savings += _sum_savings(window, expired_documents)
        candidates += expired_documents
    else:
        excess_documents = select_excess(window, partition.working_set, _get_document_budget(state, info))
        older_entries = set(window.entries[: find_protected_start(state, PROTECTED_RESULT_COUNT)])
        candidates = [entry for entry in partition.transient + excess_documents if entry in older_entries]
        savings = _sum_savings(window, candidates)
    if savings <= min_savings:
        return []
    is_cheap_rewrite = is_turn_start and window.token_count - _sum_savings(window, candidates) <= _CHEAP_REWRITE_TOKENS
    if budgets.result_tokens is not None or is_cheap_rewrite or state.is_cache_cold(info.cache.ttl_seconds):
        return candidates
    is_expensive_rewrite = info.cache.uses_breakpoints or bool(partition.working_set)
    ratio = _CAUTIOUS_REMAINING_RATIO if is_expensive_rewrite else _EXPECTED_REMAINING_RATIO
    remaining_requests = min(state.turn.step_count * ratio, max_steps - state.turn.step_count)
    expected_requests = _EXPECTED_REQUESTS_AT_TURN_START if is_turn_start else max(remaining_requests, 1)
    selected = _select_profitable_entries(window, candidates, info.cache, expected_requests)
    return selected if _sum_savings(window, selected) >= _MIN_SELECTED_SAVINGS_TOKENS else []


def select_entries_to_fit(state: ConversationState, available_tokens: int) -> list[WindowEntry]:
    """Return the entries to hide when the window is full, so that a fifth of `available_tokens` becomes free.

    Older transient output is always hidden. The working set and then the latest results follow as far as necessary.
    """
    window = state.window
    partition = partition_entries(window)
    older_entries = set(window.entries[: find_protected_start(state, PROTECTED_RESULT_COUNT)])
    last_round = set(window.entries[find_protected_start(state, 1) :])
    selected = [entry for entry in partition.transient if entry in older_entries]
    token_count = window.token_count - _sum_savings(window, selected)
    remaining_entries = [entry for entry in partition.transient if entry not in older_entries] + partition.working_set
    for entry in sorted(remaining_entries, key=lambda entry: entry not in older_entries):
        if token_count > available_tokens * 0.8 and entry not in last_round:
            selected.append(entry)
            token_count -= window.estimate_savings(entry)
    return selected


def _sum_savings(window: ContextWindow, entries: list[WindowEntry]) -> int:
    return sum(map(window.estimate_savings, entries))


def _get_document_budget(state: ConversationState, info: ModelInfo) -> int:
    """Return the estimated tokens of documents to retain. Refetching hidden results raises a small budget."""
    return max(get_working_set_tokens(info.window), DEFAULT_RESULT_TOKENS * get_budget_multiplier(state))


def _select_expired_documents(
    state: ConversationState, working_set: list[WindowEntry], info: ModelInfo
) -> list[WindowEntry]:
    """Return the entries of `working_set` that the turn which is starting will probably not need."""
    window = state.window
    expired = {
        entry: None
        for entry in working_set
        if window.turn_number - get_last_use(window, entry)[0] > MAX_UNUSED_TURNS
        and not is_in_active_use(window, entry)
    }
    recent = [entry for entry in working_set if entry not in expired]
    expired |= dict.fromkeys(select_excess(window, recent, _get_document_budget(state, info)))
    if state.idle_seconds > _FOLLOW_UP_SECONDS or info.cache.read_ratio > _MAX_CHEAP_READ_RATIO:
        unnamed = [entry for entry in recent if not is_in_active_use(window, entry)]
        expired |= dict.fromkeys(select_excess(window, unnamed, _CARRY_OVER_TOKENS))
    return list(expired)


def _select_profitable_entries(
    window: ContextWindow, candidates: list[WindowEntry], cache: CachePolicy, expected_requests: float
) -> list[WindowEntry]:
    """Return the latest `candidates` for which the saving exceeds the cost of the cache rewrite by the most.

    Hiding an entry invalidates the cache from that entry on, or entirely if the cache uses breakpoints. An entry's
    saving counts for at most as many requests as it has been sent in, which spaces out the rewrites of a long turn.
    """
    candidate_set = set(candidates)
    rewrite_ratio = max(cache.write_ratio - cache.read_ratio, 0)
    selected: list[WindowEntry] = []
    best_count = 0
    best_profit = 0.0
    profit = 0.0
    for entry in reversed(window.entries):
        savings = window.estimate_savings(entry) if entry in candidate_set else 0
        request_count = window.request_number - entry.created_at[1]
        if request_count:  # newer entries are not cached yet
            profit -= (entry.token_count - savings) * rewrite_ratio
        if savings:
            selected.append(entry)
            profit += savings * cache.read_ratio * min(expected_requests, request_count + 1)
            if profit > best_profit:
                best_profit, best_count = profit, len(selected)
    if cache.uses_breakpoints:
        return selected if profit > 0 else []
    return selected[:best_count]
