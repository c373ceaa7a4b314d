"""One model call: compact the request to fit, send it, and compact further after an overflow error."""

import time

from msgspec.structs import replace

from talaria.core import compaction, masking, request
from talaria.core.context_window import WindowEntry
from talaria.core.errors import ModelError
from talaria.core.events import Call, Compacted, Delta, Reply
from talaria.core.model import ModelInfo, Request, ToolSpec
from talaria.core.result_limits import get_working_set_tokens
from talaria.core.turn import TurnContext
from talaria.core.working_set import partition_entries

_MAX_OVERFLOW_RETRIES = 4


def build_request(turn: TurnContext, tools: tuple[ToolSpec, ...] | None = None) -> Request:
    state = turn.log.state
    return replace(
        turn.base_request,
        system=request.build_system_prompt(state),
        tools=tools or turn.tools.get_specs(),
        messages=request.build_messages(state),
    )


def get_max_prompt_tokens(info: ModelInfo) -> int:
    """Return the size of the context window minus the tokens reserved for the reply."""
    return info.window - min(info.window // 5, info.max_output or 8_192)


async def call_model(turn: TurnContext) -> Reply:
    """Send the next request of `turn`, and return the reply with unique call ids, its duration and size estimate."""
    state = turn.log.state
    max_tokens = None
    remaining_retries = _MAX_OVERFLOW_RETRIES
    while True:
        model_request = build_request(turn, await fit_context_window(turn, max_tokens))
        estimated_tokens = request.estimate_request_parts(state, model_request.tools)
        started_at = time.monotonic()
        try:
            reply = await turn.model.complete(model_request, turn.emit)
        except ModelError as error:
            if error.fault != "overflow" or not remaining_retries:
                raise
            remaining_retries -= 1
            max_tokens = sum(estimated_tokens.values()) - state.window.token_count * 2 // 5
            if error.limit:
                max_tokens = min(max_tokens, int(error.limit * 0.8 / state.token_scale))
            turn.emit(Delta.from_status(t"The request did not fit the model's window; making it smaller."))
        else:
            calls = assign_unique_ids(reply.calls, state.call_ids)
            return replace(reply, calls=calls, sent=estimated_tokens, seconds=round(time.monotonic() - started_at, 3))


async def fit_context_window(turn: TurnContext, max_tokens: int | None = None) -> tuple[ToolSpec, ...]:
    """Compact the conversation until it meets its budgets and fits into the window and into `max_tokens`.

    Each compaction step is tried once. Raise `ModelError` if the request is still too large after truncation.
    Return the tool schemas that room was left for.
    """
    log = turn.log
    state = turn.log.state
    tools = turn.tools.get_specs()
    info = turn.model.info
    fixed_tokens = sum(request.estimate_fixed_tokens(state, tools).values())
    prompt_limit = int(get_max_prompt_tokens(info) / state.token_scale)
    available_tokens = min(prompt_limit, max_tokens or prompt_limit) - fixed_tokens
    if entries := masking.select_entries_to_hide(state, turn.budgets, info, turn.limits.steps):
        log.append(Compacted(hidden_handles=_get_handles(entries)))
    if through_seq := compaction.find_summary_point(state, turn.budgets, info.window):
        document_tokens = min(get_working_set_tokens(info.window), available_tokens // 2)
        await summarize_history(turn, through_seq, available_tokens, document_tokens=document_tokens)
    if state.window.token_count <= available_tokens:
        return tools
    if entries := masking.select_entries_to_fit(state, available_tokens):
        log.append(Compacted(hidden_handles=_get_handles(entries)))
    if state.window.token_count > available_tokens and (
        through_seq := compaction.find_forced_summary_point(state, available_tokens)
    ):
        await summarize_history(turn, through_seq, available_tokens, is_forced=True)
    if state.window.token_count > available_tokens:
        if not (max_chars := compaction.find_truncation_length(state, available_tokens)):
            free_tokens = available_tokens + fixed_tokens
            raise ModelError(
                "overflow",
                t"The request cannot be made to fit {turn.model.info.name}: "
                t"about {free_tokens} tokens are free, "
                t"and the system prompt and tools take {fixed_tokens}. /context shows what they hold.",
            )
        log.append(Compacted(clip=max_chars))
    return tools


def _get_handles(entries: list[WindowEntry]) -> tuple[str, ...]:
    return tuple(entry.handle for entry in entries)


async def summarize_history(
    turn: TurnContext, through_seq: int, available_tokens: int, *, is_forced: bool = False, document_tokens: int = 0
) -> Compacted:
    """Summarize the messages through `through_seq`, then log and return the `Compacted` event.

    Up to `document_tokens` of the working set are retained verbatim. If summarization fails, transient results are
    hidden instead; with `is_forced`, extracts replace the messages.
    """
    from talaria.core.summarization import create_summary, format_transcript

    state = turn.log.state
    turn.emit(Delta.from_status(t"Summarising earlier messages."))
    event = await create_summary(
        state, through_seq, await turn.get_summary_model(), turn.base_request, available_tokens
    )
    if event.problem:
        turn.emit(
            Delta.from_status(
                t"No summary ({event.message or event.problem}). The messages are kept and can be searched."
            )
        )
        transient_entries = [entry for entry in partition_entries(state.window).transient if entry.seq <= through_seq]
        event = replace(event, hidden_handles=_get_handles(transient_entries))
        if is_forced:
            older_entries = [entry for entry in state.window.entries if entry.seq <= through_seq]
            transcript = format_transcript(older_entries, max(available_tokens // 5, 50))
            extracts = f"No summary could be written. Extracts:\n{transcript}"
            event = replace(event, cut_through=through_seq, summary=extracts)
    else:
        retained_entries, hidden_entries = compaction.select_retained_rounds(state, through_seq, document_tokens)
        event = replace(
            event, retained_handles=_get_handles(retained_entries), hidden_handles=_get_handles(hidden_entries)
        )
    turn.log.append(event)
    return event


def assign_unique_ids(calls: tuple[Call, ...], used_ids: set[str]) -> tuple[Call, ...]:
    """Return `calls` with ids that are unique and not in `used_ids`. Some servers omit or repeat ids."""
    calls_by_id: dict[str, Call] = {}
    for call in calls:
        call_id = call.id
        suffix = len(used_ids) + len(calls_by_id)
        while not call_id or call_id in used_ids or call_id in calls_by_id:
            suffix += 1
            call_id = f"{call.id[:32]}_{suffix}" if call.id else f"call{suffix:05d}"
        calls_by_id[call_id] = replace(call, id=call_id)
    return tuple(calls_by_id.values())
