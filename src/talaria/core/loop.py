"""The agent loop: inspect the conversation state, run the next step, and append its events to the log.

Crash recovery runs the same loop on a log that ends in the middle of a turn.
"""

import asyncio

from talaria.core.concurrency import run_all
from talaria.core.errors import LimitError, ModelError
from talaria.core.events import Asked, Notice, ToolFinished, TurnEnded
from talaria.core.model_call import call_model
from talaria.core.state import OpenCall
from talaria.core.turn import PreparedCall, TurnContext
from talaria.core.turn_end import check_turn_end

MAX_PARALLEL_CALLS = 16
_UNKNOWN_OUTCOME_MESSAGE = (
    "Outcome unknown: Talaria was restarted while this call ran. It may have been done in full, in part or "
    "not at all. Check before you repeat it, and tell the user."
)


async def run_turn(turn: TurnContext) -> TurnEnded | None:
    """Run `turn` and return its `TurnEnded` event, or None if it is waiting for the user."""
    max_seconds = turn.limits.seconds
    try:
        async with asyncio.timeout(max_seconds - turn.log.state.turn.elapsed_seconds) as timeout:
            return await _run_steps(turn)
    except TimeoutError:
        if not timeout.expired():
            raise
        return TurnEnded.from_reason("limit", turn.limits.describe_time_limit(), limit_kind="seconds")
    except LimitError as error:
        return TurnEnded.from_reason("limit", error, limit_kind=error.kind)
    except ModelError as error:
        if turn.base_request.deferrable and error.is_transient:
            raise
        return TurnEnded.from_reason(
            "failed", error, "context" if error.fault == "overflow" else "model", fault=error.fault
        )


async def _run_steps(turn: TurnContext) -> TurnEnded | None:
    log = turn.log
    state = turn.log.state
    while not state.pending_question:
        if state.open_calls:
            await _execute_tool_calls(turn)
            continue
        if state.turn.final_reply is None:
            await turn.admit_pending_inputs()
        match await check_turn_end(turn):
            case TurnEnded() as end_event:
                return end_event
            case Notice() as notice:
                log.append(notice)
        log.append(await call_model(turn))
    return None


async def _execute_tool_calls(turn: TurnContext) -> None:
    """Execute the next open call. Consecutive read-only calls run concurrently."""
    if turn.preload_history:
        await turn.preload_history()
    batch: list[PreparedCall] = []
    for call in turn.log.state.open_calls[:MAX_PARALLEL_CALLS]:
        prepared = _prepare_call(turn, call)
        if batch and not (isinstance(prepared, PreparedCall) and prepared.read_only):
            break
        if not isinstance(prepared, PreparedCall):
            turn.log.append(prepared)
            return
        batch.append(prepared)
        if not prepared.read_only:
            break

    async def run_and_log(prepared: PreparedCall) -> None:
        def log_start() -> None:
            if not prepared.read_only:
                turn.log.append(prepared.start_event, durable=True)

        outcome = await prepared.run(log_start)
        # Only one question can be pending. A concurrent call stays open, and runs again after the answer.
        if not (isinstance(outcome, Asked) and outcome.restarts_call and turn.log.state.pending_question):
            turn.log.append(outcome)

    if batch[0].read_only:  # safe to repeat, so one commit starts them all
        turn.log.append(*(prepared.start_event for prepared in batch))
    await run_all(map(run_and_log, batch))


def _prepare_call(turn: TurnContext, call: OpenCall) -> PreparedCall | Asked | ToolFinished:
    """Prepare `call`. If a restart interrupted it and it is not safe to repeat, return an error result."""
    prepared = turn.tools.prepare_call(call)
    if call.is_started and not (isinstance(prepared, PreparedCall) and (prepared.read_only or prepared.repeatable)):
        return ToolFinished(call.call.id, call.call.name, _UNKNOWN_OUTCOME_MESSAGE, call.handle, error="runtime")
    return prepared
