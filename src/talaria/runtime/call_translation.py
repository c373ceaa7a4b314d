"""Translates a call that is written for another agent, by the tables in `call_aliases`."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from talaria.core.argument_coercion import coerce_value
from talaria.core.errors import ToolError
from talaria.runtime.call_aliases import ARGUMENT_ALIASES, EDITOR_COMMANDS, EDITOR_TOOLS, ITEM_ALIASES, TOOL_ALIASES

type Arguments = dict[str, Any]

_MAX_TIMEOUT_SECONDS = 86_400  # of `terminal`, so a larger value can only be in milliseconds
_MILLISECOND_MARKERS = frozenset({"description", "run_in_background"})  # from agents whose timeout is in milliseconds
_SHELL_PROGRAM = re.compile(r"(/usr)?(/bin/)?(ba)?sh")
_PATCH_HEREDOC = re.compile(r"""\s*apply_patch\s*<<\s*(['"]?)(\w+)\1\n(\*\*\* Begin Patch\n.*)\n\2\s*""", re.DOTALL)


def translate_tool(name: str, arguments: Arguments) -> tuple[str, Arguments]:
    """Return Talaria's tool for the unregistered tool `name`, with its arguments. An unknown `name` is unchanged."""
    key = _get_key(name.removeprefix("functions."))
    if key in EDITOR_TOOLS and (tool := EDITOR_COMMANDS.get(str(arguments.get("command")))):
        return tool, {name: value for name, value in arguments.items() if name != "command"}
    if not (alias := TOOL_ALIASES.get(key)):
        return name, arguments
    arguments = {**alias.defaults, **{alias.renames.get(name, name): value for name, value in arguments.items()}}
    return alias.tool, _convert_timeout(arguments, 1_000) if alias.has_millisecond_timeout else arguments


def redirect_patch_command(name: str, arguments: Arguments) -> tuple[str, Arguments]:
    """Return a call of `patch` for a command that only runs `apply_patch`, which is not an installed program."""
    if name != "terminal" or ("cmd" in arguments) == ("command" in arguments):
        return name, arguments
    command = arguments.get("command", arguments.get("cmd"))
    match command:
        case ["apply_patch", str(patch)]:
            pass
        case str(script) | [_, "-c" | "-lc", str(script)] if heredoc := _PATCH_HEREDOC.fullmatch(script):
            patch = heredoc[3]
        case _:
            return name, arguments
    workdir = next((value for key, value in arguments.items() if _resolve_name(name, key) == "workdir"), None)
    return "patch", {"patch": patch} | ({"workdir": workdir} if workdir else {})


def translate_arguments(tool: str, arguments: Arguments, schema: dict[str, Any]) -> Arguments:
    """Return `arguments` with the parameter names in `schema`. Raise a `ToolError` if two of them conflict."""
    if (aliases := ARGUMENT_ALIASES.get(tool)) is None:
        return arguments
    if tool == "terminal":
        arguments = _convert_timeout(
            arguments, _MAX_TIMEOUT_SECONDS + 1 if _MILLISECOND_MARKERS.isdisjoint(arguments) else 1_000
        )
    translated = _rename_arguments(arguments, aliases, schema)
    for name, value in translated.items():
        if item_aliases := ITEM_ALIASES.get((tool, name)):
            items = coerce_value(value, {"type": "array", "items": {"type": "object"}})
            if isinstance(items, list) and all(isinstance(item, dict) for item in items):
                item_schema = schema["properties"][name]["items"]
                translated[name] = [_rename_arguments(item, item_aliases, item_schema) for item in items]
    return translated


def _get_key(name: str) -> str:
    return name.lower().replace("_", "")


def _resolve_name(tool: str, name: str) -> str:
    return ARGUMENT_ALIASES[tool].get(_get_key(name), name)


def _rename_arguments(arguments: Arguments, aliases: Mapping[str, str], schema: dict[str, Any]) -> Arguments:
    parameters = schema.get("properties", {})
    parameters_by_key = {_get_key(name): name for name in parameters}
    renamed: Arguments = {}
    source_names: dict[str, str] = {}
    conversions = []
    for name, value in arguments.items():
        target = parameters_by_key.get(_get_key(name)) or aliases.get(_get_key(name), name)
        if target.startswith(":") and target != name:
            conversions.append((name, _CONVERTERS[target[1:]], value))
        elif target:
            value = _join_list(target, value) if isinstance(value, list) else value
            if target not in renamed or renamed[target] in (None, ""):
                renamed[target] = value
                source_names[target] = name
            elif value not in (None, "", renamed[target]):
                raise ToolError(f"{source_names[target]} and {name} have different values. Send only {target}.")
    for name, convert, value in conversions:
        if value not in (None, ""):
            try:
                renamed |= convert(value, renamed)
            except (TypeError, ValueError) as error:
                raise ToolError(f"{name} is invalid: {error}.") from None
    return renamed


def _join_list(parameter: str, items: list[Any]) -> Any:
    """Return the string form of an argv list or a list of globs. Any other list is unchanged."""
    if not all(isinstance(item, str) for item in items):
        return items
    match parameter, items:
        case "command", [program, "-c" | "-lc", script] if _SHELL_PROGRAM.fullmatch(program):
            return script
        case "command", _:
            return shlex.join(items)
        case "file_glob", _:
            return ",".join(items)
    return items


def _convert_timeout(arguments: Arguments, min_milliseconds: int) -> Arguments:
    timeout = coerce_value(arguments.get("timeout"), {"type": "number"})
    if type(timeout) not in (int, float) or timeout < min_milliseconds:
        return arguments
    # The renamed argument cannot be converted a second time.
    return {name: value for name, value in arguments.items() if name != "timeout"} | _set_once(
        arguments, timeout_ms=timeout
    )


def _set_once(arguments: Arguments, **updates: Any) -> Arguments:
    """Return `updates`. Raise a `ToolError` if `arguments` has another value for one of them."""
    for name, value in updates.items():
        if arguments.get(name) and arguments[name] != value:
            raise ToolError(f"{name} is {arguments[name]!r}, but another argument implies {value!r}. Send only one.")
    return updates


def _parse_boolean(value: Any) -> bool:
    if (parsed := coerce_value(value, {"type": "boolean"})) not in (True, False):
        raise ValueError("expected true or false")
    return bool(parsed)


def _parse_list(value: Any) -> list[Any]:
    if not isinstance(items := coerce_value(value or [], {"type": "array"}), list):
        raise TypeError("expected an array")
    return items


def _convert_end_line(value: Any, arguments: Arguments) -> Arguments:
    first_line = max(int(arguments.get("offset") or 1), 1)
    if 0 < int(value) < first_line:
        raise ValueError(f"the range ends before its first line, {first_line}")
    return _set_once(arguments, limit=int(value) - first_line + 1) if int(value) > 0 else {}


def _convert_line_range(value: Any, arguments: Arguments) -> Arguments:
    first_line, last_line = _parse_list(value)
    start = _set_once(arguments, offset=first_line)
    return start | _convert_end_line(last_line, arguments | start)


def _convert_patch_mode(value: Any, _: Arguments) -> Arguments:
    if value not in ("replace", "patch"):
        raise ValueError('expected "replace" or "patch"')
    return {}


def _convert_excluded_globs(value: Any, arguments: Arguments) -> Arguments:
    globs = [arguments.get("file_glob"), *(f"!{glob}" for glob in _parse_list(value))]
    return {"file_glob": ",".join(filter(None, globs))}


def _convert_environment(value: Any, arguments: Arguments) -> Arguments:
    variables = dict(coerce_value(value, {"type": "object"}))
    if not all(name.isidentifier() and name.isascii() for name in variables):
        raise ValueError("expected an object whose keys are variable names")
    if not (variables and arguments.get("command")):
        return {}
    assignments = " ".join(f"{name}={shlex.quote(str(text))}" for name, text in variables.items())
    return {"command": f"(export {assignments}\n{arguments['command']}\n)"}


_CONVERTERS: dict[str, Callable[[Any, Arguments], Arguments]] = {
    "end_line": _convert_end_line,
    "line_range": _convert_line_range,
    "patch_mode": _convert_patch_mode,
    "excluded_globs": _convert_excluded_globs,
    "environment": _convert_environment,
    "milliseconds": lambda value, arguments: _set_once(arguments, timeout=float(value) / 1_000),
    "context": lambda value, arguments: {"context": max(int(value), int(arguments.get("context") or 0))},
    "case_sensitive": lambda value, arguments: _set_once(arguments, ignore_case=not _parse_boolean(value)),
    "respect_ignore_rules": lambda value, arguments: _set_once(arguments, include_ignored=not _parse_boolean(value)),
    "recursive": lambda value, _: {"depth": 0 if _parse_boolean(value) else 1},
    "unsandboxed": lambda value, arguments: (
        {"needs": [*_parse_list(arguments.get("needs")), "unsandboxed"]} if _parse_boolean(value) else {}
    ),
}
