"""Builds the bash code that restores exported variables before a command, and reports the shell's state after it."""

import fcntl
import os
import re
import shlex
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from shutil import which

from talaria.tools.terminal.shell_state import VariableTemplate

_MAX_ARGUMENT_BYTES = 100_000  # Linux limits one argument or variable to 128 KiB
_CHUNK_CHARS = 25_000
_MAX_REPORT_BYTES = 2**22
_MIN_REPORT_DESCRIPTOR = 100  # scripts redirect the low ones, and bash allocates its own from 10
# These patterns only spare most commands the cost of a report, so a false match is harmless.
_DIRECTORY_SYNTAX = re.compile(r"(?<![\w./-])(?:cd|pushd|popd)(?![\w./-])")
_VARIABLE_SYNTAX = re.compile(
    r"(?<![\w./-])(?:export|unset|source|eval|declare|typeset|deactivate|allexport|set\s+-[a-z]*a[a-z]*)(?![\w./-])"
    r"|(?:^|[;&|{)]|\b(?:then|else|do))\s{0,80}(?:\.\s|[A-Za-z_]\w*\+?=)",
    re.MULTILINE,
)
# Functions do not persist, so this replaces the one that a virtual environment's `activate` script defines.
_DEACTIVATE_FUNCTION = (
    'deactivate() { PATH=":$PATH:"; PATH=${PATH//":$VIRTUAL_ENV/bin:"/:}; PATH=${PATH#:}; PATH=${PATH%:}; '
    "unset VIRTUAL_ENV VIRTUAL_ENV_PROMPT; }"
)


@dataclass(frozen=True)
class ShellSnapshot:
    directory: str  # empty if it was deleted
    inherited_variables: dict[str, str]  # before the saved variables were restored
    final_variables: dict[str, str]


class StateReport:
    """An unlinked file to which one shell writes its final state. Its content is as untrusted as the command."""

    def __init__(self, temp_directory: Path, *, includes_variables: bool) -> None:
        self.includes_variables = includes_variables
        with tempfile.TemporaryFile(dir=temp_directory) as file:
            self.descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _MIN_REPORT_DESCRIPTOR)
        self.close = weakref.finalize(self, os.close, self.descriptor)  # also runs if the command never finishes

    def build_setup(self) -> str:
        """Return code that writes the inherited variables now, and the directory and variables when the shell exits."""
        variables = "/usr/bin/env -0; " if self.includes_variables else ""
        redirection = f">&{self.descriptor} 2>/dev/null"
        return (
            f"{{ {variables}printf '\\0'; }} {redirection}; talaria_report() {{ talaria_report() {{ :; }}; "
            f"{{ builtin pwd -P || :; builtin printf '.\\0\\0'; {variables}builtin printf '\\0end'; }} {redirection}; "
            "}; trap '{ talaria_report; } 2>/dev/null' EXIT"
        )

    def read_snapshot(self) -> ShellSnapshot | None:
        """Return the reported state, or None if the shell was replaced or killed before it reported all of it."""
        size = min(os.fstat(self.descriptor).st_size, _MAX_REPORT_BYTES)
        sections: list[list[str]] = [[]]
        for record in os.fsdecode(os.pread(self.descriptor, size, 0)).split("\0"):
            if record:
                sections[-1].append(record)
            else:
                sections.append([])
        match sections:
            case [inherited, [directory], final, ["end"]] if bool(inherited and final) == self.includes_variables:
                path = directory.removesuffix(".").removesuffix("\n")
                return ShellSnapshot(path, _parse_variables(inherited), _parse_variables(final))
        return None


def _parse_variables(records: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (record.partition("=") for record in records)}


@cache
def find_bash() -> str | None:
    return which("bash", path="/bin:/usr/bin:/usr/local/bin:/run/current-system/sw/bin")


def may_change_variables(command: str) -> bool:
    return bool(_VARIABLE_SYNTAX.search(command))


def may_change_state(command: str) -> bool:
    return bool(_DIRECTORY_SYNTAX.search(command)) or may_change_variables(command)


def build_export_statements(variables: Mapping[str, VariableTemplate], command: str) -> list[str]:
    statements = [
        f"unset {name}" if parts is None else f"export {name}=" + f'"${name}"'.join(map(shlex.quote, parts))
        for name, parts in variables.items()
    ]
    return (
        [*statements, _DEACTIVATE_FUNCTION] if variables.get("VIRTUAL_ENV") and "deactivate" in command else statements
    )


def build_expansion_statements(variables: Mapping[str, VariableTemplate], command: str) -> list[str]:
    """Return assignments that let `command` expand the `variables` that it names, without exporting them.

    Otherwise `rm -r $BUILD/` would mean the root directory. Arithmetic would run a command substitution in a value.
    """
    expanded_names = set(re.findall(r"\$\{?(\w+)", command))
    return [
        f'[ -n "${{{name}+set}}" ] || {name}={shlex.quote("".join(parts))}'
        for name, parts in variables.items()
        if parts and name in expanded_names and not re.search(r"\$\(|`", "".join(parts))
    ]


def build_shell_invocation(
    command: str, statements: list[str], report: StateReport | None
) -> tuple[list[str], dict[str, str]]:
    """Return the argv and the environment variables that run `statements` and then `command` in bash.

    The code is passed in variables, so that values stay out of the process list and line numbers are unchanged.
    """
    shell = find_bash() or "sh"
    if not (statements or report) and len(command.encode()) <= _MAX_ARGUMENT_BYTES:
        return [shell, "-c", command], {}
    env: dict[str, str] = {}

    def pass_text(text: str) -> str:
        first_index = len(env)
        for offset in range(0, len(text), _CHUNK_CHARS):
            env[f"TALARIA_{len(env)}"] = text[offset : offset + _CHUNK_CHARS]
        return "".join(f"$TALARIA_{index}" for index in range(first_index, len(env)))

    setup = "; ".join([report.build_setup(), *statements] if report else statements)
    script = f'talaria_setup="{pass_text(setup)}" talaria_command="{pass_text(command)}"; unset {" ".join(env)}; '
    script += 'eval "$talaria_setup"; eval "$talaria_command"'
    if report:  # the command may have replaced the EXIT trap
        script += '; { talaria_status=$?; set +x; talaria_report; } 2>/dev/null; exit "$talaria_status"'
    return [shell, "-c", script], env
