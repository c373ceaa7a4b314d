"""What the `terminal` and `process` tools do for kept processes."""

import asyncio
import time
from dataclasses import replace

from msgspec import structs

from talaria.core.errors import NotFoundError, ToolError, UsageError
from talaria.core.events import Need
from talaria.core.policy_types import PolicyRequest
from talaria.core.tools import Effects, Result
from talaria.policy.grants import find_missing_paths
from talaria.runtime.operations import OperationContext
from talaria.runtime.scope import Context
from talaria.tools.terminal.kept import operations
from talaria.tools.terminal.kept.records import KeptProcessFiles, get_kept_process
from talaria.tools.terminal.kept.startup import find_scope_prefix, start_supervisor
from talaria.tools.terminal.launch import prepare_command
from talaria.tools.terminal.output import OutputBuffer
from talaria.tools.terminal.output_pattern import OutputPattern

_INITIAL_WAIT_SECONDS = 1.5  # most failures at start-up, such as a port that is in use, happen within this time
_MAX_LOG_LINES = 100
_SEARCHED_BYTES = 2**16
_PATTERN_POLL_SECONDS = 0.2


def add_keep_need(ctx: Context, command: str, effects: Effects, *, pty: bool) -> Effects:
    """Return `effects` with the need to keep `command` running. Raise `ToolError` if it cannot be kept."""
    settings = ctx.runtime.settings.terminal
    if settings.confined:
        raise ToolError("This home cannot keep a process running after Talaria exits. Tell the user.")
    if settings.backend != "local":
        raise ToolError(f'"keep" needs terminal.backend local, and it is {settings.backend}. Tell the user.')
    if pty:
        raise ToolError('A kept process takes no input. Give pty or "keep", not both.', "arguments")
    return structs.replace(effects, needs=(*effects.needs, Need("persist", f"process: {command}")), read_only=False)


async def start_kept_command(ctx: Context, command: str) -> Result:
    """Start `command` under a supervisor, and return its first output."""
    if missing_paths := find_missing_paths(ctx.runtime.launcher.get_path_permissions(ctx.workspace), ctx.needs):
        raise ToolError(f"Create {missing_paths[0]} first: a kept process can be granted only paths that exist.")
    request = PolicyRequest(
        tool=ctx.call.name,
        effects=ctx.effects,
        workspace=ctx.workspace,
        actor=ctx.turn_input.actor,
        rights=ctx.turn_input.rights,
        granted=ctx.scope.state.granted_needs,
        untrusted=ctx.scope.state.untrusted,
        approved=ctx.approved_needs,
        find_unanchored=_list_no_values,
    )
    prepared = prepare_command(ctx, command, background=True)
    launch = replace(prepared.launch, stdin=False, releases_daemons=False)
    prefix = await find_scope_prefix(ctx.runtime.home)
    files = await start_supervisor(ctx.runtime, command, launch, request, ctx.scope.conversation.id, prefix or [])
    try:
        has_exited = await files.wait_for_exit(_INITIAL_WAIT_SECONDS)
    except asyncio.CancelledError:  # the turn was stopped before anybody learned the id
        await files.stop_supervisor()
        raise
    process_id = files.directory.name
    result = await _build_log_result(ctx, process_id, reports_failure=True)
    if transfer := prepared.state_transfer:
        notes = transfer.finish(has_exited=False, has_failed=has_exited)
        result = result.append_note("\n".join(f"[{note}]" for note in notes))
    if has_exited:
        return result
    end_event = "a restart of the machine" if prefix is not None else "a restart of Talaria's systemd service"
    return structs.replace(result, loads=("process",)).append_note(
        f"[It outlives Talaria, until {end_event}. "
        f"Tell the user that `talaria processes stop {process_id}` or `/processes stop {process_id}` stops it.]"
    )


async def list_kept_lines(ctx: Context) -> list[str]:
    if ctx.scope.actor.role != "owner":
        return []
    records = await operations.list_processes(OperationContext.from_tool_context(ctx))
    return [operations.format_process(record) for record in records]


async def run_kept_action(ctx: Context, action: str, process_id: str, timeout: float, pattern: str) -> Result:
    """Perform the `process` tool's `action` on the kept process `process_id`."""
    try:
        operations.read_process_log.check_role(ctx.scope.actor)
        files, record = get_kept_process(ctx.runtime.home, process_id)
    except (NotFoundError, UsageError) as error:
        raise ToolError(str(error), "arguments") from None
    has_matched = False
    if action == "kill":
        await operations.stop_process(OperationContext.from_tool_context(ctx), record.id)
    elif action == "wait" and pattern:
        has_matched = await _wait_for_pattern(files, pattern, timeout)
    elif action == "wait":
        await files.wait_for_exit(timeout)
    elif action != "poll":
        raise ToolError(f"{record.id} is a kept process, which takes no input.", "arguments")
    result = await _build_log_result(ctx, record.id, reports_failure=False)
    if action == "wait" and pattern:
        result = result.append_note("[The pattern matched.]" if has_matched else "[No match so far.]")
    return structs.replace(result, is_waiting=action == "wait" and files.is_supervised and not has_matched)


async def _wait_for_pattern(files: KeptProcessFiles, pattern: str, timeout: float) -> bool:
    """Wait up to `timeout` seconds until the end of the log matches `pattern`. Return whether it does."""
    output = OutputBuffer(files.directory)
    output_pattern = OutputPattern(pattern, output)
    deadline = time.monotonic() + timeout
    while True:
        is_last_search = not files.is_supervised or time.monotonic() >= deadline
        output.unsearched[:] = files.read_log()[-_SEARCHED_BYTES:]
        if output_pattern.search() or is_last_search:
            return output_pattern.has_matched
        await asyncio.sleep(_PATTERN_POLL_SECONDS)


async def _build_log_result(ctx: Context, process_id: str, *, reports_failure: bool) -> Result:
    # The caller has checked the role, or is the call that started the process.
    context = OperationContext.from_tool_context(ctx)
    text = await operations.read_process_log.function(context, process_id, lines=_MAX_LOG_LINES)
    _, record = get_kept_process(ctx.runtime.home, process_id)
    range_note = f"; only its last {_MAX_LOG_LINES} lines are shown" if text.count("\n") + 1 >= _MAX_LOG_LINES else ""
    has_failed = reports_failure and not record.is_running
    result = Result(text, has_failed, ctx.output_limit, untrusted=record.untrusted)
    return result.append_note(f"[kept process {record.id}: {record.state}{range_note}]")


def _list_no_values(_need: Need) -> tuple[()]:
    """Replace the default of `PolicyRequest.find_unanchored`, which cannot be pickled."""
    return ()
