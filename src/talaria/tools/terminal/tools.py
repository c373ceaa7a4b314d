"""The `terminal` tool."""

import asyncio
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from talaria.core.errors import ToolError
from talaria.core.events import Asked
from talaria.core.text import wrap_untrusted
from talaria.core.tools import Effects, Result, tool
from talaria.runtime.scope import Context
from talaria.tools.terminal.lifetime import split_keep_need
from talaria.tools.terminal.service import TerminalService
from talaria.tools.terminal.shell_state import is_model_call

if TYPE_CHECKING:
    from talaria.tools.terminal.running_command import RunningCommand

MAX_TIMEOUT_SECONDS = 86_400
MAX_RUNNING_JOBS = 32  # background commands in one conversation
INITIAL_OUTPUT_SECONDS = 0.3
_MIN_WAIT_SECONDS = 0.2


def _get_terminal_effects(
    ctx: Context, command: str, background: bool, workdir: str, needs: tuple[str, ...], pty: bool, **_: Any
) -> Effects:
    from talaria.tools.terminal.permissions import get_command_effects

    if job := TerminalService.of(ctx.runtime).suspended_commands.get(ctx.key):  # the call only resumes it
        return replace(job.connections.ctx.effects, repeatable=True)
    is_kept, needs = split_keep_need(needs)
    effects = get_command_effects(ctx, command, workdir, needs, background=background or pty)
    if is_kept:
        from talaria.tools.terminal.kept.tool_calls import add_keep_need

        return add_keep_need(ctx, command, effects, pty=pty)
    return effects


@tool(effects=_get_terminal_effects)
async def terminal(
    ctx: Context,
    command: str,
    timeout: float = 0,
    background: bool = False,
    workdir: str = "",
    needs: tuple[str, ...] = (),
    pty: bool = False,
) -> Result:
    """Run a bash command, without input. cd and export persist. After some seconds (default 180) it moves to the
    background. Sandbox: writes only in the workspace and $TMPDIR, so pip needs a venv. Network works; the user is
    asked when necessary.

    Args:
        timeout: Kill it after these seconds instead
        needs: Ask for more: read:PATH, write:PATH, secret:NAME (becomes $NAME), unsandboxed, keep (outlive Talaria)
    """
    from talaria.tools.terminal.connections import ConnectionGate
    from talaria.tools.terminal.interactive import RESPONSE_TIMEOUT_SECONDS, wait_for_response
    from talaria.tools.terminal.launch import start_command
    from talaria.tools.terminal.process_ids import describe_process_ids
    from talaria.tools.terminal.results import build_terminal_result

    service = TerminalService.of(ctx.runtime)
    conversation_id = ctx.scope.conversation.id
    if not 0 <= timeout <= MAX_TIMEOUT_SECONDS:
        raise ToolError(f"timeout is in seconds, at most {MAX_TIMEOUT_SECONDS}.", "arguments")
    is_kept, needs = split_keep_need(needs)
    if is_kept:
        from talaria.tools.terminal.kept.tool_calls import start_kept_command

        return await start_kept_command(ctx, command)
    if (background or pty) and _has_maximum_jobs(ctx):
        raise ToolError(f"{MAX_RUNNING_JOBS} commands are running already. Stop one with the process tool.")
    if (job := service.resume_command(ctx)) is None:
        # Read-only calls run concurrently, and a conversation has one open question at a time.
        can_ask = can_ask_user(ctx) and not ctx.effects.read_only
        approved_needs = service.unused_approvals.pop((conversation_id, ctx.needs), ())
        gate = ConnectionGate(ctx, can_ask=can_ask, approved_needs=approved_needs)
        job = await start_command(ctx, command, workdir, needs, gate, background=background or pty, pty=pty)
    try:
        if pty:
            await wait_for_response(job, timeout or RESPONSE_TIMEOUT_SECONDS)
        elif background:
            await job.wait_for_exit(INITIAL_OUTPUT_SECONDS)
        elif question := await _wait_for_command(
            ctx, job, timeout or ctx.runtime.settings.terminal.timeout, is_deadline=bool(timeout)
        ):
            service.suspend_command(ctx, job)
            return Result("", asked=question)
    except asyncio.CancelledError:
        await job.stop("interrupted")
        text = job.output.drain_text()
        source = await job.find_untrusted_source()
        ctx.save_partial_output(wrap_untrusted(text, source) if source else text)
        raise
    if job.is_running:
        service.register_job(ctx, job)
        if background and timeout:
            ctx.runtime.spawn_task(_stop_after_timeout(job, timeout))
    else:
        job.process.close()
    result = await build_terminal_result(ctx, job, background=background or pty)
    return result.append_note(describe_process_ids(ctx, job)) if is_model_call(ctx) else result


def _has_maximum_jobs(ctx: Context) -> bool:
    jobs = TerminalService.of(ctx.runtime).get_jobs(ctx.scope.conversation.id)
    return sum(job.is_running for job in jobs.values()) >= MAX_RUNNING_JOBS


def can_ask_user(ctx: Context) -> bool:
    """Return whether the call `ctx` can return a question: its turn is attended, and no other tool made it."""
    return ctx.scope.rights.attended and ctx.find_open_call() is not None


async def _wait_for_command(ctx: Context, job: RunningCommand, timeout: float, *, is_deadline: bool) -> Asked | None:
    """Wait up to `timeout` for the shell of `job`. Return early with a question about its connections.

    At `timeout` the command keeps running, unless `is_deadline` is set or its caller cannot follow it.
    """
    while not await job.wait_for_exit_or_block(max(job.get_remaining_seconds(timeout), 0)):
        if job.connections.is_blocked.is_set():
            if question := job.connections.build_question(ctx):
                return question
        elif job.get_remaining_seconds(timeout) <= 0:
            if is_deadline or not is_model_call(ctx) or _has_maximum_jobs(ctx) or not _can_follow_jobs(ctx):
                await job.stop_at_timeout(timeout)
            break
    return None


def _can_follow_jobs(ctx: Context) -> bool:
    return "process" in ctx.tool_executor.registry.get_available_tools()


async def _stop_after_timeout(job: RunningCommand, timeout: float) -> None:
    while (remaining_seconds := job.get_remaining_seconds(timeout)) > 0:
        if await job.wait_for_exit(max(remaining_seconds, _MIN_WAIT_SECONDS), include_children=True):
            return
    await job.stop_at_timeout(timeout)
