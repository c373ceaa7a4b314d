"""Parses a shell command line into the simple commands that it would run."""

import re
import shlex
import time
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import override

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_CHARS = 1_000_000  # a longer or more deeply nested line is not parsed, and is assumed to do anything
MAX_NESTING = 8
_TRIAL_PARSE_MIN_BYTES = 8_000
SYSTEM_BIN_DIRECTORIES = ("/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
# Programs that run their arguments as a command, mapped to their options that take a value.
_WRAPPERS = {
    "builtin": "", "command": "", "doas": "-u", "env": "-u -C", "exec": "-a", "ionice": "-c -n", "nice": "-n",
    "nohup": "", "setsid": "", "stdbuf": "-i -o -e", "sudo": "-D -g -p -u --group --user", "time": "-f -o",
    "timeout": "-k -s", "xargs": "-a -d -E -I -L -n -P -s", "busybox": "", "pkexec": "--user", "run0": "-D -g -u",
}  # fmt: skip
ELEVATION_PROGRAMS = frozenset({"doas", "pkexec", "run0", "su", "sudo"})
_TRANSPARENT_WRAPPERS = frozenset({"command", "nice", "time", "timeout", "xargs"})
_EXPANSION_NODE_TYPES = frozenset({"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"})
_DISPLAY_VARIABLE = re.compile(r"LC_\w+|LANG|TZ|NO_COLOR|COLUMNS|CI|DEBIAN_FRONTEND|GIT_TERMINAL_PROMPT")
_HARMLESS_VARIABLE = re.compile(rf"(?!npm_)[a-z_][a-z0-9_]*(?<!_proxy)|{_DISPLAY_VARIABLE.pattern}")
_ARITHMETIC = re.compile(rb"[\d\s$()+\-*/%<>=!&|^]*")
_PLAIN_EXPANSION = re.compile(rb"\$\{#?\w+(?:(?::?-|[#%/^,])[^\[@!`$]*)?\}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\([$`"\\])')
_GLOB_OR_BRACE = re.compile(r"(?<!\\)(?:[*?\[]|\{(?!\}))")


class UnexpandedWord(str):
    """The source text of a word that the shell will expand, so its value is unknown."""

    __slots__ = ()


class QuotedExpansion(UnexpandedWord):
    """An `UnexpandedWord` in double quotes, so the shell will not split its value into several words."""

    __slots__ = ()


@dataclass(frozen=True)
class SimpleCommand:
    """One program and its arguments. `is_altered` means that a variable or a wrapper changes its behavior."""

    words: tuple[str, ...]
    is_altered: bool = False
    elevation: tuple[str, ...] = ()  # the words of `sudo` or the like, if nothing else alters the command

    @property
    def name(self) -> str:
        return self.words[0].rpartition("/")[2]

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.words[1:]

    @property
    def operands(self) -> list[str]:
        return [word for word in self.arguments if not word.startswith("-")]

    @property
    def is_literal(self) -> bool:
        return not any(isinstance(word, UnexpandedWord) for word in self.words)

    @property
    def is_standard_program(self) -> bool:
        """Whether `name` identifies the program that runs. It does not for `./ls`, which could be any file."""
        return not self.is_altered and self.words[0].rpartition("/")[0] in ("", *SYSTEM_BIN_DIRECTORIES)

    def has_option(self, *options: str) -> bool:
        """Return whether any of `options` is present, including clustered, abbreviated and `--name=value` forms."""
        for word in self.arguments:
            if word == "--":
                break
            if word.startswith("--"):
                if any(option.startswith(word.partition("=")[0]) for option in options):
                    return True
            elif word.startswith("-") and any(len(option) == 2 and option[1] in word for option in options):
                return True
        return False

    @override
    def __str__(self) -> str:
        return " ".join(word if isinstance(word, UnexpandedWord) else shlex.quote(word) for word in self.words)


@dataclass
class ParsedScript:
    """A parsed command line. `is_opaque` means that it has effects that `commands` does not show."""

    commands: list[SimpleCommand] = field(default_factory=list)
    outputs: list[tuple[int, str]] = field(default_factory=list)  # (count of preceding commands, redirection target)
    inputs: list[str] = field(default_factory=list)
    is_opaque: bool = False
    is_elevated: bool = False  # it runs one of `ELEVATION_PROGRAMS`
    has_unparsed_part: bool = False  # a part exceeded MAX_CHARS, MAX_NESTING or the time limit


@cache
def _load_language() -> Language:
    return Language(tree_sitter_bash.language())


@lru_cache(maxsize=8)
def parse_script(line: str) -> ParsedScript:
    """Parse `line`. The result is cached, because the tool and policy both parse it; callers must not modify it."""
    script = ParsedScript()
    _parse_into(line, script, 0)
    return script


def _is_too_slow_to_parse(source: bytes) -> bool:
    """Return whether a trial parse of `source` exceeds its deadline.

    The grammar takes quadratic time on some invalid input, such as thousands of `)`.
    """
    if len(source) < _TRIAL_PARSE_MIN_BYTES:
        return False
    deadline = time.thread_time() + 0.5 + len(source) / 100_000
    Parser(_load_language()).parse(
        lambda offset, _: source[offset : offset + 256] if time.thread_time() < deadline else b""
    )
    return time.thread_time() >= deadline


def _parse_into(line: str, script: ParsedScript, depth: int) -> None:
    source = line.encode(errors="replace")
    if depth > MAX_NESTING or len(line) > MAX_CHARS or _is_too_slow_to_parse(source):
        script.is_opaque = script.has_unparsed_part = True
        return
    root = Parser(_load_language()).parse(source).root_node
    # The grammar and bash disagree on a carriage return, and on a line break inside a word.
    script.is_opaque |= root.has_error or "\r" in line or bool(re.search(r"\S\\\n\S", line))
    stack: list[tuple[Node, list[Node]]] = [(root, [])]  # a node, with the redirections that follow it
    while stack:
        node, redirects = stack.pop()
        children = node.named_children
        redirected_child = children[-1] if children and node.type in ("pipeline", "list") else None
        if node.type == "redirected_statement":
            redirected_child = node.child_by_field_name("body")
            redirects = redirects + node.children_by_field_name("redirect")
        if node.type == "command":
            _parse_command(node, redirects, script, depth)
        else:
            _inspect_node(node, script)
        stack.extend((child, redirects if child == redirected_child else []) for child in reversed(children))


def _inspect_node(node: Node, script: ParsedScript) -> None:
    match node.type:
        case "file_redirect":
            _parse_redirect(node, script)
        case "variable_assignment" | "for_statement":
            name = node.child_by_field_name("name") or node.child_by_field_name("variable")
            script.is_opaque |= not (name and _HARMLESS_VARIABLE.fullmatch(_get_node_text(name)))
        case "arithmetic_expansion":  # a variable in arithmetic is evaluated, and may run a command
            script.is_opaque |= not _ARITHMETIC.fullmatch(node.text or b"")
        case "expansion":
            script.is_opaque |= not _PLAIN_EXPANSION.fullmatch(node.text or b"")
        case "test_command":
            script.is_opaque |= bool(
                re.search(r"^\(\(|\s-v\s|^\[\[.*\s-(eq|ne|[lg][te])\s", _get_node_text(node), re.DOTALL)
            )
        case "compound_statement":
            script.is_opaque |= _get_node_text(node).startswith("((")
        case "heredoc_redirect":  # the grammar does not parse backquotes inside a heredoc
            delimiter = next((_get_node_text(child) for child in node.children if child.type == "heredoc_start"), "")
            script.is_opaque |= delimiter[:1] not in "'\"" and "`" in _get_node_text(node)
        case "function_definition" | "c_style_for_statement" | "declaration_command" | "unset_command":
            script.is_opaque = True


def _parse_command(node: Node, trailing_redirects: list[Node], script: ParsedScript, depth: int) -> None:
    if (name := node.child_by_field_name("name")) is None:
        return
    parts = [*name.named_children, *node.children_by_field_name("argument")]
    redirects = node.children_by_field_name("redirect") + trailing_redirects
    exported_names = (
        _get_node_text(child).partition("=")[0] for child in node.children if child.type == "variable_assignment"
    )
    script.is_opaque |= not all(map(_DISPLAY_VARIABLE.fullmatch, exported_names))
    heredoc_text = ""
    for redirect in redirects:  # the grammar makes the words after a redirection its children
        parts += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
        heredoc_text += "".join(_get_node_text(child) for child in redirect.children if child.type == "heredoc_body")
    _add_command(SimpleCommand(tuple(map(_parse_word, parts))), script, depth, heredoc_text)


def _add_command(command: SimpleCommand, script: ParsedScript, depth: int, heredoc_text: str = "") -> None:
    if not command.words or depth > MAX_NESTING:
        script.is_opaque = True
        script.has_unparsed_part |= bool(command.words)
        return
    name = command.name
    arguments = command.arguments
    script.is_elevated |= name in ELEVATION_PROGRAMS
    if (
        name in _WRAPPERS
        and not (name == "command" and arguments[:1] in (("-v",), ("-V",)))
        and (wrapped_words := _get_wrapped_words(command))
    ):
        options = command.words[1 : -len(wrapped_words)]
        is_transparent = (
            command.is_standard_program and name in _TRANSPARENT_WRAPPERS and (name != "time" or not options)
        )
        is_transparent &= not any(isinstance(word, UnexpandedWord) or word.startswith("--") for word in options)
        stdin_arguments = (UnexpandedWord("…"),) if name == "xargs" else ()
        wrapped_command = SimpleCommand((*wrapped_words, *stdin_arguments), not is_transparent)
        if name in ELEVATION_PROGRAMS and command.is_standard_program:
            significant_options = (word for word in options if not _is_insignificant_sudo_option(word))
            wrapped_command = replace(wrapped_command, elevation=(name, *significant_options))
        _add_command(wrapped_command, script, depth + 1, heredoc_text)
        return
    if name in _SHELLS and command.operands and command.has_option("-c"):
        script.is_opaque |= not (
            command.is_standard_program and command.is_literal and len(arguments) == 2 and arguments[0] == "-c"
        )
        for text in command.operands:
            _parse_into(text, script, depth + 1)
        return
    script.commands.append(command)
    if name == "eval" or (name in _SHELLS and heredoc_text):
        _parse_into(" ".join(arguments) if name == "eval" else heredoc_text, script, depth + 1)
    elif name == "su" and "-c" in arguments[:-1]:
        _parse_into(arguments[arguments.index("-c") + 1], script, depth + 1)
    elif name == "find":
        exec_indexes = [index for index, word in enumerate(arguments) if word in ("-exec", "-execdir", "-ok", "-okdir")]
        for start in exec_indexes[:MAX_NESTING]:
            end = next((end for end in range(start, len(arguments)) if arguments[end] in (";", "+")), len(arguments))
            words = (UnexpandedWord("…") if "{}" in word else word for word in arguments[start + 1 : end])
            _add_command(SimpleCommand(tuple(words)), script, depth + 1)


def _is_insignificant_sudo_option(word: str) -> bool:
    return word in ("-n", "--non-interactive") or bool(_DISPLAY_VARIABLE.fullmatch(word.rpartition("=")[0]))


def _get_wrapped_words(wrapper: SimpleCommand) -> tuple[str, ...]:
    words = wrapper.words
    index = 1
    while index < len(words) and (words[index].startswith("-") or "=" in words[index]):
        index += 2 if words[index] in _WRAPPERS[wrapper.name].split() else 1
    if wrapper.name == "timeout":
        index += 1  # the duration operand
    return words[index:]


def _parse_redirect(node: Node, script: ParsedScript) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    if not (targets := node.children_by_field_name("destination")):
        return
    target = _parse_word(targets[0])
    duplicates_descriptor = operator.endswith("&") and target.rstrip("-").isdigit()
    if duplicates_descriptor or target in ("/dev/null", "/dev/stdout", "/dev/stderr"):
        return
    if ">" in operator:
        script.outputs.append((len(script.commands), target))
    else:
        script.inputs.append(target)


def _parse_word(node: Node) -> str:
    """Return the text of `node` after quote removal, as an `UnexpandedWord` if the shell would expand it."""
    text = _get_node_text(node)
    match node.type:
        case "word" | "number":
            return UnexpandedWord(text) if _GLOB_OR_BRACE.search(text) else _ESCAPE.sub(r"\1", text)
        case "raw_string":
            return text[1:-1]
        case "string":
            has_expansion = any(child.type in _EXPANSION_NODE_TYPES for child in node.named_children)
            return QuotedExpansion(text[1:-1]) if has_expansion else _QUOTED_ESCAPE.sub(r"\1", text[1:-1])
        case "concatenation" if text == "{}":
            return text
        case "concatenation":
            parts = [_parse_word(child) for child in node.children]
            has_unexpanded_part = any(isinstance(part, UnexpandedWord) for part in parts)
            return UnexpandedWord("".join(parts)) if has_unexpanded_part else "".join(parts)
    return UnexpandedWord(text)


def _get_node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
