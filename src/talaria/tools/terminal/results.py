"""Builds the result of a `terminal` or `process` call from a command's output and state."""

import re

from msgspec.structs import replace

from talaria.core.tools import Result
from talaria.policy.shell_parser import parse_script
from talaria.runtime.scope import Context
from talaria.sandbox.detection import is_sandboxed
from talaria.tools.terminal.exit_reports import ExitReporter
from talaria.tools.terminal.hints import explain_harmless_errors, list_sandbox_hints
from talaria.tools.terminal.interactive import INPUT_NOTE, list_terminal_hints
from talaria.tools.terminal.lifetime import describe_lifetime
from talaria.tools.terminal.printed_document import find_printed_document
from talaria.tools.terminal.running_command import RunningCommand
from talaria.tools.terminal.service import TerminalService
from talaria.tools.terminal.shell_state import is_model_call

_TIMEOUT_ERROR = re.compile(
    r"timed out|timeout ?(?:error|exception|was reached|exceeded)|ETIMEDOUT|deadline exceeded", re.IGNORECASE
)
_SIGNALING_PROGRAMS = frozenset({"kill", "killall", "pkill"})
_WAKEUP_NOTE = "If you need its result, use process wait, or end your turn: its end starts a new one."
_WAIT_NOTE = "If you need its result, use process wait before you answer."


async def build_terminal_result(ctx: Context, job: RunningCommand, *, background: bool) -> Result:
    """Save the shell state of `job`, track it if it still runs, and return the result of its `terminal` call."""
    reporter = ExitReporter.of(ctx.runtime)
    conversation_id = ctx.scope.conversation.id
    programs = {command.name for command in parse_script(job.command).commands}
    if not programs.isdisjoint(_SIGNALING_PROGRAMS):
        reporter.expect_signal(conversation_id)
    notes = []
    has_exited = job.shell_task.done()
    if job.name and is_model_call(ctx):
        reporter.track_job(ctx, job)
        if not (background or has_exited):
            notes.append("It outlasted the timeout and moved to the background.")
        is_server = job.is_server()
        if job.process.terminal:
            notes.append(INPUT_NOTE)
        elif not is_server:  # waiting for the end of a server would waste the timeout
            notes.append(_WAKEUP_NOTE if reporter.will_wake(job) else _WAIT_NOTE)
        if is_server or not job.process.terminal:
            notes.append(describe_lifetime(ctx))
    if job.state_transfer:
        notes += job.state_transfer.finish(has_exited=has_exited and not job.stop_reason, has_failed=job.has_failed)
    result = await build_result(ctx, job, is_process_call=False)
    has_only_read = ctx.effects.read_only and not (job.has_failed or job.name)
    if has_only_read and (document := find_printed_document(job.command, ctx.workspace / ctx.effects.cwd)):
        result = replace(result, document=document, limit=max(ctx.document_limit, ctx.output_limit))
    if "sleep" in programs:  # the model polls a background command by itself
        other_jobs = TerminalService.of(ctx.runtime).get_jobs(conversation_id).values()
        result = replace(result, is_waiting=any(other is not job and not other.has_ended for other in other_jobs))
    return result.append_note("\n".join(f"[{note}]" for note in notes))


async def build_result(ctx: Context, job: RunningCommand, *, is_process_call: bool) -> Result:
    """Return the new output of `job`, followed by notes on its state, its refused connections and the sandbox."""
    runtime = ctx.runtime
    settings = runtime.settings.terminal
    is_running = job.is_running
    text = explain_harmless_errors(job.output.drain_text(final=not is_running))
    ExitReporter.of(runtime).record_observation(ctx, job, is_running=is_running)
    notes = []
    if is_running or is_process_call:
        notes.append(f"process {job.name}: {job.describe_state()}")
    elif job.has_failed or not text:
        notes.append(job.describe_state())
    if is_running and job.connections.is_blocked.is_set() and not job.is_server():
        notes.append("It is waiting to connect to a new host. To ask the user, call process with wait.")
    refusal_notes, hint = job.connections.drain_refusals()
    notes += [*refusal_notes, *list_terminal_hints(job, text)]
    may_have_timed_out = job.has_waited_for_approval and job.has_failed and _TIMEOUT_ERROR.search(text)
    if job.was_approved_late or (may_have_timed_out and not refusal_notes):
        notes.append(_keep_approval(ctx, job))
    elif is_sandboxed(settings) and not refusal_notes and (job.has_failed or re.search(r"[|;\n]", job.command)):
        path_permissions = runtime.policy.get_path_permissions(ctx.workspace)
        has_proxy = runtime.launcher.can_check_connections()
        notes += list_sandbox_hints(text, job.granted_needs, path_permissions, settings.memory_mb, has_proxy=has_proxy)
    has_failed = job.has_failed and not is_process_call
    return Result(
        text,
        has_failed,
        ctx.output_limit,
        untrusted=await job.find_untrusted_source(),
        loads=("process",) if is_running and not is_process_call else (),
        hint=hint,
        refused=has_failed and bool(refusal_notes),
    ).append_note("\n".join(f"[{note}]" for note in notes))


def _keep_approval(ctx: Context, job: RunningCommand) -> str:
    """Pass the approvals that `job` could not use to the next identical call of this turn. Return a note about it."""
    gate = job.connections
    TerminalService.of(ctx.runtime).unused_approvals[ctx.scope.conversation.id, gate.ctx.needs] = gate.approved_needs
    job.was_approved_late = job.has_waited_for_approval = False
    return (
        "It seems to have given up on a connection while the user was being asked. The user agreed: "
        "run the same command again, unchanged, unless that would repeat something that it already did."
    )
