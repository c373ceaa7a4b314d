"""Recognizes a command line that only prints files, whose output belongs to the model's working set."""

import os
import re
from pathlib import Path

from talaria.core.events import DocumentRange
from talaria.policy.command_options import parse_arguments
from talaria.policy.shell_parser import SimpleCommand, parse_script

_PRINTING_PROGRAMS = frozenset({"cat", "head", "nl", "sed", "tail"})
_SEPARATOR_PROGRAMS = frozenset({"cd", "echo", "printf", "pwd", "ls", "wc"})
_GREP_PRINTING_OPTIONS = frozenset({"-H", "-h", "-n", "-r"})
_VALUE_OPTIONS = {"head": ("-n", "-c"), "nl": ("-b", "-n", "-s", "-v", "-w"), "tail": ("-n", "-c", "--lines")}
_TRANSIENT_PATH = re.compile(r"^/(?:dev|proc|sys|var/log)(?:/|$)|(?:\.(?:log|out|err|raw|pid)|/log)(?:\.\d+)?$")
_SED_RANGE = re.compile(r"(\d{1,9})(?:,(\d{1,9}|\$))?p")
_TAIL_START_LINE = re.compile(r"(?:-n ?|--lines[= ])\+(\d{1,9})")
_DEFAULT_HEAD_LINES = 10


def find_printed_document(command_line: str, cwd: Path) -> DocumentRange | None:
    """Return what the read-only `command_line` prints, or None if its output is transient.

    If it prints several files or an unknown range, the source is the command itself, so only a repeat supersedes it.
    """
    commands = parse_script(command_line).commands
    printing_commands = [command for command in commands if _is_printing_command(command)]
    other_commands = [
        command for command in commands if not _is_printing_command(command) and command.name not in _SEPARATOR_PROGRAMS
    ]
    # In `find . | xargs cat`, the listing is not printed: it supplies operands that are unknown until the command runs.
    has_unknown_operands = not all(command.is_literal for command in printing_commands)
    if other_commands and not (has_unknown_operands and all(map(_is_listing_command, other_commands))):
        return None
    words = [word for command in printing_commands for word in _list_document_operands(command)]
    listed_paths = [word for command in other_commands for word in command.operands]
    if not words or any(_TRANSIENT_PATH.search(str(cwd / word)) for word in words + listed_paths):
        return None
    is_single_file = len(commands) == 1 and len(words) == 1 and commands[0].is_literal
    if is_single_file and (line_range := _find_line_range(commands[0])):
        return DocumentRange(os.path.realpath(cwd / words[0]), *line_range)
    return DocumentRange(f"{cwd}$ {command_line}")


def _is_printing_command(command: SimpleCommand) -> bool:
    """Return whether `command` prints files. `grep` does if its pattern matches every nonempty line."""
    if command.name != "grep":
        return command.name in _PRINTING_PROGRAMS
    arguments = parse_arguments(command.arguments)
    return arguments.has_only_options(_GREP_PRINTING_OPTIONS) and arguments.operands[:1] in ([""], ["."], ["^"])


def _is_listing_command(command: SimpleCommand) -> bool:
    """Return whether `command` can produce or sort a list of file names."""
    return command.name in ("find", "sort") or (command.name == "git" and command.arguments[:1] == ("ls-files",))


def _list_document_operands(command: SimpleCommand) -> list[str]:
    """Return the files that `command` prints, except for `tail` without `-n +LINE`, which usually reads a log."""
    arguments = parse_arguments(command.arguments, _VALUE_OPTIONS.get(command.name, ()))
    if command.name == "tail" and not arguments.get_value("-n", "--lines").startswith("+"):
        return []
    return arguments.operands[1:] if command.name in ("grep", "sed") else arguments.operands


def _find_line_range(command: SimpleCommand) -> tuple[int, int | None] | None:
    match command.name, command.arguments[:-1]:
        case "cat" | "nl", () | ("-n",) | ("-ba",):
            return 1, None
        case "head", ():
            return 1, _DEFAULT_HEAD_LINES
        case "head", options if count := re.fullmatch(r"-(?:n ?)?(\d{1,9})", " ".join(options)):
            return 1, int(count[1])
        case "tail", options if start_line := _TAIL_START_LINE.fullmatch(" ".join(options)):
            return int(start_line[1]), None
        case "sed", ("-n", script) if bounds := _SED_RANGE.fullmatch(script):
            return int(bounds[1]), None if bounds[2] == "$" else int(bounds[2] or bounds[1])
    return None
