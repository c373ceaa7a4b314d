"""Reports the PIDs of background commands, which other commands cannot look up by port or by open file.

Landlock denies access to the links in /proc/PID of another command, so `lsof`, `fuser` and `ss -p` find nothing.
"""

import re

from talaria.policy.shell_parser import SimpleCommand, parse_script
from talaria.runtime.scope import Context
from talaria.sandbox.detection import select_workspace_mechanism
from talaria.tools.terminal.permissions import UNSANDBOXED_NEED
from talaria.tools.terminal.running_command import RunningCommand, list_listening_ports
from talaria.tools.terminal.service import TerminalService

_MAX_LISTED_PIDS = 8
_PROC_LINK = re.compile(r"/proc/(?!self/|\$\$/)[^/\s]+/(?:cwd|exe|fd)\b")
_PROCESS_OPTION = re.compile(r"-[a-zA-Z]*p[a-zA-Z]*|--processes|--program")


def describe_process_ids(ctx: Context, job: RunningCommand) -> str:
    """Return notes with the PIDs of `job` if it still runs, and those of other jobs if it tried to look them up."""
    settings = ctx.runtime.settings.terminal
    has_lookup = UNSANDBOXED_NEED not in job.granted_needs and _has_process_lookup(job.command)
    if not (job.name or has_lookup) or settings.backend != "local":
        return ""
    if select_workspace_mechanism(settings, ctx.workspace) != "landlock":  # bubblewrap has a PID namespace per command
        return ""
    notes = []
    if job.name and (description := _describe_job(job)):
        notes.append(f"[{description}]")
    if has_lookup:
        jobs = TerminalService.of(ctx.runtime).get_jobs(ctx.scope.conversation.id).values()
        descriptions = [description for other in jobs if other is not job and (description := _describe_job(other))]
        notes.append(
            "[The sandbox hides the sockets, open files and directory of processes that this command did not start; "
            f"ps and pgrep still list them. Your background commands: {'; '.join(descriptions) or 'none'}.]"
        )
    return "\n".join(notes)


def _has_process_lookup(script: str) -> bool:
    return bool(_PROC_LINK.search(script)) or any(map(_is_lookup_command, parse_script(script).commands))


def _is_lookup_command(command: SimpleCommand) -> bool:
    if command.name in ("ss", "netstat"):
        return any(map(_PROCESS_OPTION.fullmatch, command.arguments))
    return command.name in ("lsof", "fuser", "pwdx")


def _describe_job(job: RunningCommand) -> str:
    """Return the PIDs and listening ports of `job`, or "" if it has exited."""
    ports = {pid: list_listening_ports(pid) for pid in job.process.list_live_pids() if pid > 0}
    pids = sorted(ports, key=lambda pid: (not ports[pid], pid))[:_MAX_LISTED_PIDS]
    items = [f"{pid} (port {', '.join(map(str, ports[pid]))})" if ports[pid] else str(pid) for pid in pids]
    return f"{job.name} has PID {', '.join(items)}" if items else ""
