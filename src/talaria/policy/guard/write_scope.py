"""What one tool call or job script, and the processes that it starts, may do to protected files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from talaria.sandbox.path_permissions import is_within, resolve_path

if TYPE_CHECKING:
    from talaria.policy.protected_files import ProtectedFiles
    from talaria.policy.shell_parser import SimpleCommand

GUARD_DIRECTORY = "run/guard"  # the journals of the monitors, relative to the home
_MAX_LISTED_REVERTS = 20
_DETACHING_SYNTAX = re.compile(r"(?<![&>|<])&(?![&>])|\b(nohup|setsid|tmux|screen|pg_ctl|daemon\w*|start)\b")
_GIT_PROGRAM = re.compile(r"\b(git|gh|glab)\b")
current_write_scope: ContextVar[WriteScope | None] = ContextVar("current_write_scope", default=None)


@dataclass(eq=False)
class WriteScope:
    """The launcher applies `current_write_scope` to each process that it starts."""

    protected_files: ProtectedFiles
    command_line: str = ""
    write_paths: tuple[str, ...] = ()  # the targets of the call's allowed `write` needs
    is_write_allowed: Callable[[str], bool] = lambda _: False  # whether a rule grants the given protected path
    is_untrusted: Callable[[], bool] = lambda: False  # whether the conversation has read untrusted content by now
    conversation_id: str = ""
    is_open: bool = True  # the caller is still running, and will report `reverts`
    reverts: list[str] = field(default_factory=list)

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = current_write_scope.set(self)
        try:
            yield
        finally:
            current_write_scope.reset(token)
            self.is_open = False

    @property
    def distrusts_instructions(self) -> bool:
        return self.protected_files.untrusted or self.is_untrusted()

    @property
    def may_outlive_call(self) -> bool:
        return not self.command_line or bool(_DETACHING_SYNTAX.search(self.command_line))

    @property
    def runs_git(self) -> bool:
        return bool(_GIT_PROGRAM.search(self.command_line))

    @cached_property
    def approved_paths(self) -> list[str]:
        """The `write_paths` that policy treated as protected. A grant for a directory covers no protected file."""
        paths = filter(self.protected_files.get_protection_reason, self.write_paths)
        return [variant for path in paths for variant in (path, resolve_path(path))]

    def approves_change(self, path: str) -> bool:
        if any(is_within(path, approved_path) for approved_path in self.approved_paths):
            return True
        return bool(self.protected_files.get_protection_reason(path)) and self.is_write_allowed(path)

    @cached_property
    def runs_only_git(self) -> bool:
        """Whether each command on the line is git itself or changes nothing."""
        from talaria.policy import git, known_programs
        from talaria.policy.shell_parser import parse_script

        script = parse_script(self.command_line)
        return (
            bool(script.commands)
            and not (script.is_opaque or script.outputs)
            and all(
                (command.name == "git" and command.is_standard_program and not git.has_config_overrides(command))
                or known_programs.is_read_only(command)
                for command in script.commands
            )
        )

    @cached_property
    def runs_clone(self) -> bool:
        return any("clone" in command.operands[:2] for command in self._list_git_commands())

    @cached_property
    def only_fetches_refs(self) -> bool:
        """Whether the line can set a remote-tracking ref only to a commit that a configured remote has."""
        from talaria.policy import git

        return self.runs_only_git and all(
            git.is_read_only(command) or (git.is_checkout(command) and not _has_custom_refspec(command))
            for command in self._list_git_commands()
        )

    def _list_git_commands(self) -> list[SimpleCommand]:
        from talaria.policy import git
        from talaria.policy.shell_parser import parse_script

        return [
            git.strip_global_options(command) if command.name == "git" else command
            for command in parse_script(self.command_line).commands
            if _GIT_PROGRAM.fullmatch(command.name)
        ]


def format_reverts(reverts: list[str]) -> str:
    """Return the list `reverts` as text, one on each line."""
    lines = [f"- {revert}" for revert in reverts[:_MAX_LISTED_REVERTS]]
    if omitted_count := len(reverts) - len(lines):
        lines.append(f"- and {omitted_count} more")
    return "\n".join(lines)


def _has_custom_refspec(command: SimpleCommand) -> bool:
    if command.operands[:1] == ["clone"]:
        return False
    has_override = command.has_option("--refmap", "--upload-pack", "--stdin", "--exec", "-x")
    return has_override or not command.is_literal or any(":" in word or "refs/" in word for word in command.arguments)
