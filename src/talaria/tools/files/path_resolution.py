"""Resolves a path argument: expands `~` and variables, and finds Unicode-equivalent file names."""

import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from talaria.core.errors import ToolError
from talaria.runtime.scope import Context
from talaria.sandbox.path_permissions import PathPermissions

_DIRECTORY_PREFIX = re.compile(r"(?:~|\$(HOME|TMPDIR)|\$\{(HOME|TMPDIR)(?::?-[^{}]*)?\})(?:/+|$)")
# Names such as `$id.tsx` and `Outer$Inner.class` are common, so a name in lower case is a variable only at the start.
_VARIABLE = re.compile(r"\$(?:\{[^}]*\}|\([^)]*\)|[A-Z_][A-Z0-9_]+\b)")
_LEADING_VARIABLE = re.compile(r"\$[A-Za-z_]\w*|~[a-z_][\w-]*")
_ESCAPED_DOLLAR = "\\$"


def normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def resolve_path(ctx: Context, path: str) -> Path:
    return Path(os.path.realpath(expand_path(ctx.runtime.policy.get_path_permissions(ctx.workspace), path)))


def expand_path(permissions: PathPermissions, path: str) -> Path:
    """Return the argument `path` as an absolute path. Raise a `ToolError` if it has a variable that is not expanded."""
    if not path.strip() or "\0" in path:
        raise ToolError("The path is empty or holds a NUL character.", "arguments")
    resolved = permissions.workspace
    if prefix := _DIRECTORY_PREFIX.match(path):
        # A confined command's HOME is its temporary directory.
        is_temp = "TMPDIR" in prefix.groups() or permissions.confined
        resolved = permissions.temp_directory if is_temp else permissions.user_home
        path = path[prefix.end() :]
    parts = Path(path).parts
    for index, name in enumerate(parts):
        if not os.path.lexists(resolved / name):
            _reject_variable(name, is_leading=index == 0 and len(parts) > 1 and not (prefix or path.startswith("./")))
            name = _find_equivalent_name(resolved, name.replace(_ESCAPED_DOLLAR, "$"))
        resolved /= name
    return resolved


def _reject_variable(name: str, *, is_leading: bool) -> None:
    unescaped = name.replace(_ESCAPED_DOLLAR, "")
    if variable := _VARIABLE.search(unescaped) or (is_leading and _LEADING_VARIABLE.fullmatch(unescaped)):
        raise ToolError(
            f"{variable[0]} is not expanded in a path; only a leading ~, $HOME or $TMPDIR is. Write its value instead. "
            f"If it is a part of the name, write $ as {_ESCAPED_DOLLAR}, or start a ~ name with ./",
            "arguments",
        )


def _find_equivalent_name(directory: Path, name: str) -> str:
    """Return the entry of `directory` that is canonically equivalent to `name`, or else `name`."""
    if name.isascii():
        return name
    matches = []
    normalized_name = normalize_unicode(name)
    with suppress(OSError), os.scandir(directory) as entries:
        matches = [entry.name for entry in entries if normalize_unicode(entry.name) == normalized_name]
    if len(matches) > 1 and name not in matches:
        raise ToolError(f"Several files are named {name}, in different Unicode forms. Use the terminal.", "arguments")
    return matches[0] if len(matches) == 1 else name
