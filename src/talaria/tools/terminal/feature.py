"""Registers the `terminal` and `process` tools, and reports the shell's directory and its background commands."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, override

from talaria.core.events import Input, TurnEnded
from talaria.core.text import truncate_line
from talaria.core.tools import Effects, Result, Tool
from talaria.runtime.feature import Feature, Toolset, get_tool
from talaria.runtime.scope import Context, Scope
from talaria.tools.terminal.service import TerminalService
from talaria.tools.terminal.shell_state import describe_directory, load_shell_state

if TYPE_CHECKING:
    from talaria.tools.terminal.exit_reports import ExitReporter


class TerminalFeature(Feature):
    @override
    def toolsets(self) -> Iterable[Toolset]:
        tools = ("terminal", "process")
        yield Toolset("terminal", "background processes", tools, self._load_tool, always=("terminal",))

    @override
    def prompt(self, scope: Scope) -> dict[str, str]:
        settings = self.runtime.settings.terminal
        backend_notes = {
            "ssh": f"terminal runs on another machine, {settings.ssh_host}. The file tools do not reach it.",
            "docker": "terminal runs each command in a new container. Only the workspace and $TMPDIR last.",
        }
        return {"terminal": backend_notes[settings.backend]} if settings.backend in backend_notes else {}

    @override
    async def notes(self, scope: Scope, message: Input) -> Sequence[str]:
        """Repeat a changed directory, since the result that reported it may be hidden or summarized by now."""
        state = load_shell_state(scope)
        return () if state.directory == state.workspace else (describe_directory(state),)

    @override
    async def after_call(self, ctx: Context, effects: Effects, result: Result) -> Result:
        if (reporter := self._find_reporter()) and not result.asked and ctx.find_open_call():
            await reporter.deliver_reports(ctx.scope.conversation.id, is_between_steps=True)
        return result

    @override
    async def review_answer(self, scope: Scope) -> Sequence[str]:
        reporter = self._find_reporter()
        return [
            f"You have not seen the end of process {job.name} ({truncate_line(job.command)}), and nothing will wake "
            "you for it. If the task depends on it, wait for it with the process tool. Otherwise do not say that it "
            "has finished or will keep running."
            for job in (reporter.list_unawaited_jobs(scope) if reporter else ())
        ]

    @override
    async def turn_ended(self, scope: Scope, ending: TurnEnded) -> None:
        if service := TerminalService.find_existing(self.runtime):
            await service.finish_turn(scope.conversation.id)
        if reporter := self._find_reporter():
            await reporter.finish_turn(scope, ending)

    def _find_reporter(self) -> ExitReporter | None:
        """Return the reporter if any background command has run. Importing it would slow down other turns."""
        if not ((service := TerminalService.find_existing(self.runtime)) and service.jobs):
            return None
        from talaria.tools.terminal.exit_reports import ExitReporter

        return ExitReporter.of(self.runtime)

    def _load_tool(self, name: str) -> Tool:
        if name == "process":
            from talaria.tools.terminal import process_tool

            return get_tool(process_tool, name)
        settings = self.runtime.settings.terminal
        return _load_terminal_tool(settings.timeout, is_stateful=settings.backend == "local")


@lru_cache(maxsize=8)
def _load_terminal_tool(timeout: float, *, is_stateful: bool) -> Tool:
    """Return the `terminal` tool, with a description that matches the settings."""
    from talaria.tools.terminal.tools import terminal

    description = terminal.spec.description.replace("(default 180)", f"(default {timeout:g})")
    if not is_stateful:
        description = description.replace("cd and export persist", "cd and export do not persist")
    return terminal if description == terminal.spec.description else replace(terminal, description=description)
