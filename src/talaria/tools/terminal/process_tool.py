"""The `process` tool."""

import asyncio
from typing import Any, Literal

from msgspec.structs import replace

from talaria.core.errors import ToolError
from talaria.core.events import Asked
from talaria.core.text import format_suggestion, truncate_line
from talaria.core.tools import Effects, Result, tool
from talaria.policy.shell_effects import infer_effects
from talaria.runtime.scope import Context
from talaria.tools.terminal import interactive
from talaria.tools.terminal.kept.records import KEPT_ID_PATTERN
from talaria.tools.terminal.kept.tool_calls import list_kept_lines, run_kept_action
from talaria.tools.terminal.output_pattern import OutputPattern
from talaria.tools.terminal.permissions import adapt_connection_needs
from talaria.tools.terminal.results import build_result
from talaria.tools.terminal.running_command import RunningCommand
from talaria.tools.terminal.service import TerminalService
from talaria.tools.terminal.tools import INITIAL_OUTPUT_SECONDS, MAX_TIMEOUT_SECONDS, can_ask_user

_PATTERN_POLL_SECONDS = 0.1


def _get_process_effects(ctx: Context, action: str, session_id: str, data: str, **_: Any) -> Effects:
    """Return the effects of `process`. Input can use all of a job's grants, so writing requires them again."""
    if action not in ("write", "submit") or KEPT_ID_PATTERN.fullmatch(session_id.strip().lower()):
        return Effects(read_only=action in ("list", "poll", "wait"), repeatable=True)
    job = _get_job(ctx, session_id)
    is_shell = job.command.split()[0].rpartition("/")[2] in ("sh", "bash", "dash", "zsh")
    data = interactive.split_at_control_keys(data) if job.process.terminal else data
    cwd = job.connections.ctx.effects.cwd
    environ = ctx.runtime.home.environ
    input_needs = infer_effects(data, ctx.workspace / cwd, environ, workspace=ctx.workspace).needs if is_shell else ()
    # Input cannot widen the sandbox of a running process, and the proxy checks each new connection.
    input_needs = tuple(need for need in input_needs if need.kind not in ("host", "packages", "service", "unsandboxed"))
    job_needs = (*job.connections.ctx.needs, *sorted(job.connections.approved_needs, key=repr))
    return Effects(needs=adapt_connection_needs(ctx, (*job_needs, *input_needs)), cwd=cwd)


def _get_job(ctx: Context, name: str) -> RunningCommand:
    jobs = TerminalService.of(ctx.runtime).get_jobs(ctx.scope.conversation.id)
    if job := jobs.get(name.strip().lower()):
        return job
    hint = format_suggestion(name, jobs) or "Processes end when Talaria does."
    raise ToolError(f"There is no process {name!r} in this conversation. {hint}", "arguments")


@tool(effects=_get_process_effects)
async def process(
    ctx: Context,
    action: Literal["list", "poll", "wait", "kill", "write", "submit", "close"],
    session_id: str = "",
    data: str = "",
    timeout: float = 0,
    pattern: str = "",
) -> Result:
    """Follow or stop a background command. poll and wait give new output; write sends data to its input,
    submit adds a newline, close ends the input.

    Args:
        session_id: Such as p3
        timeout: Seconds to wait
        pattern: wait returns as soon as the output matches this regex, such as a server's "listening"
    """
    if action == "list":
        jobs = TerminalService.of(ctx.runtime).get_jobs(ctx.scope.conversation.id)
        lines = [f"{name}: {truncate_line(job.command)} [{job.describe_state()}]" for name, job in jobs.items()]
        lines += await list_kept_lines(ctx)
        return Result("\n".join(lines) or "No background commands.")
    timeout = min(max(timeout, 0), MAX_TIMEOUT_SECONDS)
    wait_timeout = timeout or ctx.runtime.settings.terminal.timeout
    if KEPT_ID_PATTERN.fullmatch(session_id.strip().lower()):
        return await run_kept_action(ctx, action, session_id, wait_timeout, pattern)
    job = _get_job(ctx, session_id)
    output_pattern = OutputPattern(pattern, job.output) if pattern and action == "wait" else None
    if action == "kill":
        await job.stop("killed")
    elif action in ("wait", "poll"):
        job.waiter_count += 1
        try:
            if question := await _follow_job(ctx, job, wait_timeout if action == "wait" else 0, output_pattern):
                return Result("", asked=question)
        finally:
            job.waiter_count -= 1
    elif job.process.terminal:
        await interactive.send_keys(job, action, data, timeout)
    elif action == "close":
        await _write_input(job, None)
    else:
        await _write_input(job, data + "\n" if action == "submit" else data)
    if not job.is_running:
        await asyncio.wait([job.reader_task], timeout=1)
    result = await build_result(ctx, job, is_process_call=True)
    if output_pattern:
        result = result.append_note("[The pattern matched.]" if output_pattern.search() else "[No match so far.]")
    has_waited = action == "wait" and not (output_pattern and output_pattern.has_matched)
    return replace(result, is_waiting=has_waited and not (job.has_ended or interactive.is_at_prompt(job)))


async def _follow_job(ctx: Context, job: RunningCommand, timeout: float, pattern: OutputPattern | None) -> Asked | None:
    """Wait up to `timeout` seconds for `job` to end or print `pattern`. Return a question if it needs an approval."""
    gate = job.connections
    if gate.question and (answer := ctx.find_answer(gate.question.nonce)):
        job.apply_answer(answer)
        timeout = max(timeout, INITIAL_OUTPUT_SECONDS)
    gate.can_ask |= can_ask_user(ctx)
    jobs = TerminalService.of(ctx.runtime).get_jobs(ctx.scope.conversation.id).values()
    if job.process.terminal and timeout and not pattern:
        await interactive.wait_for_response(job, timeout, requires_prompt=True)
        timeout = 0
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        remaining_seconds = max(deadline - asyncio.get_running_loop().time(), 0)
        if pattern and pattern.search():
            return None
        step_seconds = min(remaining_seconds, _PATTERN_POLL_SECONDS) if pattern else remaining_seconds
        if await job.wait_for_exit_or_block(step_seconds, include_children=True):
            return None
        if gate.is_blocked.is_set():
            if job.is_server() or not can_ask_user(ctx):
                gate.refuse_blocked()
            elif any(other_job.connections.question for other_job in jobs):  # a concurrent call is asking
                return None
            elif question := gate.build_question(ctx):
                return question
        if not remaining_seconds:
            return None


async def _write_input(job: RunningCommand, text: str | None) -> None:
    """Write `text` to the stdin of `job`, or close its stdin if `text` is None."""
    stdin = job.process.stdin
    if stdin is None or stdin.is_closing() or job.process.stderr:
        raise ToolError(f"{job.name} takes no input. Only a running local command started with background does.")
    if stdin.transport.get_write_buffer_size():
        raise ToolError(f"{job.name} has not read its earlier input yet.")
    if text is None:
        stdin.close()
    else:
        job.output.unsearched.clear()
        stdin.write(text.encode())
    await job.wait_for_exit(INITIAL_OUTPUT_SECONDS)
