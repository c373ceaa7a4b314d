"""Recognizes commands that change only the files that they name, so that policy has seen every changed path."""

import re
from collections.abc import Sequence

from talaria.policy.shell_parser import UnexpandedWord, parse_script

_FILE_PROGRAMS = frozenset(
    {"cat", "cd", "chmod", "cp", "echo", "ln", "ls", "mkdir", "mv", "printf", "rm", "rmdir", "tee", "touch"}
)
_LINK_PROGRAMS = frozenset({"cp", "ln", "mv"})  # they could put a symbolic link into a path that is used later
_NON_SEQUENTIAL_SYNTAX = re.compile(r"(?<![&>])&(?![&>])|[|({]|\bdone\b")


def is_plain_command(command: str) -> bool:
    """Return whether `command` consists only of simple file operations on literal paths."""
    script = parse_script(command)
    if script.is_opaque:
        return False
    words = [word for simple_command in script.commands for word in simple_command.words]
    words += [word for _, word in script.outputs]
    if not all(map(_is_predictable_word, words)):
        return False
    for simple_command in script.commands:
        is_file_command = simple_command.name in _FILE_PROGRAMS or (
            simple_command.name == "sed" and _is_substitution(simple_command.words[1:])
        )
        if not (is_file_command and simple_command.is_standard_program):
            return False
    may_create_link = [simple_command.name in _LINK_PROGRAMS for simple_command in script.commands]
    if _NON_SEQUENTIAL_SYNTAX.search(command):
        return not any(may_create_link)
    return not any(may_create_link[:-1])


def _is_predictable_word(word: str) -> bool:
    if isinstance(word, UnexpandedWord) and not re.fullmatch(r"(~|\$HOME)/[\w./ -]*", word):
        return False
    return not re.search(r"[^./]/+\.\.(/|$)", word)  # after a symbolic link, ".." can resolve to any directory


def _is_substitution(arguments: Sequence[str]) -> bool:
    """Whether sed's `arguments` are `-i`, one `s` command and file names."""
    if len(arguments) < 3 or arguments[0] != "-i":
        return False
    match = re.fullmatch(r"s([/|#])(?:(?:(?!\1)[^\n\\])*\1){2}g?", arguments[1])
    return match is not None and not any(argument.startswith("-") for argument in arguments[2:])
