"""Decides which saved shell state a command starts with, and which of its changes are saved."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from shutil import which

from msgspec.structs import replace

from talaria.policy.shell_parser import parse_script
from talaria.runtime.scope import Context
from talaria.sandbox.detection import is_sandboxed
from talaria.sandbox.temp_directories import prepare_directory
from talaria.tools.terminal import state_script
from talaria.tools.terminal.shell_state import (
    ShellState,
    VariableTemplate,
    describe_directory,
    is_usable_directory,
    load_shell_state,
    save_shell_state,
)

MAX_SAVED_CHARS = 2**17  # of all variables
_MAX_LISTED_NAMES = 8
_VALID_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SHELL_OWNED_NAME = re.compile(r"_|PWD|OLDPWD|SHLVL|PS[12]|talaria_.*")
# Talaria sets these for each command, or policy's reading of a command line depends on them.
_PER_COMMAND_NAME = re.compile(
    r"(?i:(?:https?|all|no)_proxy)|(?:EGRESS|TALARIA|BASH)_.*|HOME|TMPDIR|SSH_AUTH_SOCK|NODE_USE_ENV_PROXY"
    r"|ENV|IFS|CDPATH|GLOBIGNORE|EXECIGNORE|SHELLOPTS|BASHOPTS|POSIXLY_CORRECT|PS4|E?UID|PPID"
)
# These can make one of the programs that policy considers read-only run other code.
_CODE_LOADING_NAME = re.compile(r"(?:LD|DYLD|RIPGREP)_.*|GIT_(?!AUTHOR_|COMMITTER_).*|GCONV_PATH|XDG_CONFIG_HOME")
_LEADING_CD = re.compile(r"\s*cd\s")


def resolve_default_directory(ctx: Context, state: ShellState, command: str) -> Path:
    """Return the directory in which `command` starts if its call has no `workdir`.

    Models repeat `cd src && ...` out of habit, so a leading `cd` that works only from the workspace starts there.
    """
    if state.directory == state.workspace or not is_usable_directory(ctx.scope, state.directory):
        return ctx.workspace
    if _LEADING_CD.match(command) and (commands := parse_script(command).commands) and commands[0].is_literal:
        target = "".join(commands[0].operands[:1])
        if not os.path.isdir(Path(state.directory, target)) and os.path.isdir(ctx.workspace / target):  # noqa: PTH112
            return ctx.workspace
    return Path(state.directory)


def may_replace_programs(state: ShellState, command: str, cwd: Path) -> bool:
    """Return whether the variables of `state` could make a program of `command` run code other than its own."""
    if any(map(_CODE_LOADING_NAME.fullmatch, state.variables)):
        return True
    if "PATH" not in state.variables:
        return False
    entries = os.pathsep.join(state.variables["PATH"] or (".",)).split(os.pathsep)
    search_path = os.pathsep.join(str(cwd / entry) for entry in entries)
    return any(which(simple_command.name, path=search_path) for simple_command in parse_script(command).commands)


class StateTransfer:
    """Carries the saved state into one command of the call `ctx`, and that command's changes back out.

    A privileged command, which has access that other commands lack, neither gets nor saves exported variables: through
    PATH and the like, any earlier command could run code with that access, or a later one could read its secrets.
    """

    def __init__(self, ctx: Context, state: ShellState, command: str, *, is_plain: bool, saves_changes: bool) -> None:
        self._ctx = ctx
        self._variables = state.variables
        self._command = command
        includes_variables = saves_changes and state_script.may_change_variables(command)
        self._is_privileged = bool(state.variables or includes_variables) and (is_plain or _is_privileged(ctx))
        self._notes: list[str] = []
        self.report: state_script.StateReport | None = None
        if not is_usable_directory(ctx.scope, state.directory):
            self._notes.append(reset_directory(ctx, state))
        if self._is_privileged and state.variables and not is_plain:
            self._notes.append(
                f"This command has extra permissions, so it ran without the exported {_format_names(state.variables)}. "
                "If it needs them, set them in the same command."
            )
        if saves_changes and state_script.may_change_state(command) and state_script.find_bash():
            temp_directory = ctx.runtime.launcher.get_path_permissions(ctx.workspace).temp_directory
            prepare_directory(temp_directory)
            self.report = state_script.StateReport(temp_directory, includes_variables=includes_variables)

    def build_statements(self) -> list[str]:
        if self._is_privileged:
            return state_script.build_expansion_statements(self._variables, self._command)
        return state_script.build_export_statements(self._variables, self._command)

    def finish(self, *, has_exited: bool, has_failed: bool) -> list[str]:
        """Save the command's changes if its shell `has_exited` by itself. Return notes for the model."""
        ctx = self._ctx
        notes = self._notes
        snapshot = self.report.read_snapshot() if self.report and has_exited else None
        if self.report:
            self.report.close()
            if not has_exited:
                notes.append("It does not change the directory or the variables of later commands.")
        state = previous_state = load_shell_state(ctx.scope)
        if snapshot:
            state = replace(state, directory=self._select_directory(state, snapshot))
            if snapshot.final_variables:  # a report without `includes_variables` has only the directory
                state = replace(state, variables=self._merge_variables(snapshot))
        if not is_usable_directory(ctx.scope, state.directory):
            return [*notes, reset_directory(ctx, state)]
        if state != previous_state:
            save_shell_state(ctx.scope, state)
        started_in_subdirectory = state.directory == ctx.effects.cwd
        if state.directory != previous_state.directory or (has_failed and started_in_subdirectory):
            notes.append(describe_directory(state))
        return notes

    def _select_directory(self, state: ShellState, snapshot: state_script.ShellSnapshot) -> str:
        ctx = self._ctx
        directory = snapshot.directory
        may_have_started_in_workspace = not ctx.effects.cwd and _LEADING_CD.match(self._command)
        if directory == os.path.realpath(ctx.workspace / ctx.effects.cwd) and not may_have_started_in_workspace:
            return state.directory  # `workdir` applies to one command
        if directory.startswith("/") and self._is_storable(directory) and is_usable_directory(ctx.scope, directory):
            return directory
        if is_usable_directory(ctx.scope, state.directory):
            self._notes.append(f"It ended in a deleted or protected directory. {describe_directory(state)}")
        return state.directory

    def _merge_variables(self, snapshot: state_script.ShellSnapshot) -> dict[str, VariableTemplate]:
        inherited = snapshot.inherited_variables
        if self._is_privileged:
            if changed_names := [name for name, _ in _list_changes({}, snapshot)]:
                self._notes.append(
                    f"Not kept, since this command has extra permissions: {_format_names(changed_names)}"
                )
            return self._variables
        variables = dict(self._variables)
        rejected_names = []
        saved_chars = sum(len(name) + len("".join(parts or ())) for name, parts in variables.items())
        for name, value in _list_changes(self._variables, snapshot):
            variables.pop(name, None)
            if value == inherited.get(name):
                continue
            parts = _build_template(name, value, inherited.get(name, ""))
            text = "".join(parts or ())
            names_proxy = bool(inherited.get("EGRESS_PROXY")) and inherited["EGRESS_PROXY"] in text
            is_too_long = saved_chars + len(name) + len(text) > MAX_SAVED_CHARS
            if _PER_COMMAND_NAME.fullmatch(name) or names_proxy or is_too_long or not self._is_storable(value or ""):
                rejected_names.append(name)
            else:
                variables[name] = parts
                saved_chars += len(name) + len(text)
        if rejected_names:
            self._notes.append(
                f"Not kept for later commands (secret, reserved or too long): {_format_names(rejected_names)}. "
                "Set them in each command that needs them."
            )
        return variables

    def _is_storable(self, text: str) -> bool:
        is_valid_unicode = not re.search("[\ud800-\udfff]", text)
        return is_valid_unicode and self._ctx.runtime.secrets.mask_text(text) == text


def reset_directory(ctx: Context, state: ShellState) -> str:
    """Save `state` with the workspace in place of its unusable directory. Return a note for the model."""
    new_state = replace(state, directory=state.workspace)
    save_shell_state(ctx.scope, new_state)
    return f"The directory {state.directory} no longer exists. {describe_directory(new_state)}"


def _is_privileged(ctx: Context) -> bool:
    """Return whether the command of `ctx` has a credential, or access that was not granted to every command."""
    # A job's grants cover only the code that its command lines reveal, which a saved PYTHONPATH would bypass.
    if ctx.scope.rights.job or not is_sandboxed(ctx.runtime.settings.terminal):
        return True
    path_permissions = ctx.runtime.policy.get_path_permissions(ctx.workspace)
    return any(
        need.kind in ("secret", "service", "unsandboxed", "send")
        or (need.kind == "read" and not path_permissions.can_read(need.target))
        or (need.kind in ("write", "network") and not ctx.allows(need))
        for need in ctx.needs
    )


def _list_changes(
    restored: Mapping[str, VariableTemplate], snapshot: state_script.ShellSnapshot
) -> Iterator[tuple[str, str | None]]:
    """Yield each variable that the command changed after `restored` was applied, with its value or None."""
    inherited = snapshot.inherited_variables
    initial: dict[str, str | None] = {**inherited}
    initial |= {
        name: None if parts is None else inherited.get(name, "").join(parts) for name, parts in restored.items()
    }
    for name in sorted(initial.keys() | snapshot.final_variables.keys()):
        value = snapshot.final_variables.get(name)
        if value != initial.get(name) and _VALID_NAME.fullmatch(name) and not _SHELL_OWNED_NAME.fullmatch(name):
            yield name, value


def _build_template(name: str, value: str | None, inherited_value: str) -> VariableTemplate:
    if value is None:
        return None
    is_list = name.endswith(("PATH", "_OPTS", "_OPTIONS"))
    if not (is_list and inherited_value and inherited_value in value):
        return (value,)
    prefix, _, suffix = value.partition(inherited_value)
    if name == "PATH" and prefix.endswith(os.pathsep):  # each `source activate` would add its directory again
        prefix = "".join(entry + os.pathsep for entry in dict.fromkeys(prefix[:-1].split(os.pathsep)))
    return prefix, suffix


def _format_names(names: Mapping[str, object] | list[str]) -> str:
    overflow_note = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(list(names)[:_MAX_LISTED_NAMES]) + overflow_note
