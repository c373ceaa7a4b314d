"""Matches paths against globs: `*`, `?`, `**`, character classes, braces and `!`. Case and Unicode form are ignored."""

from collections.abc import Iterator

import regex

from talaria.core.errors import ToolError
from talaria.tools.files.path_resolution import normalize_unicode

_MAX_GLOB_CHARS = 4_000
_MAX_EXPANSIONS = 1_000
_MATCH_TIMEOUT_SECONDS = 1
_WILDCARD = regex.compile(r"[*?\[{]")
_CHARACTER_CLASS = r"\[[!^]?+\]?+(?:\[:\w+:\]|[^\]/])*+\]"
_TOKEN = regex.compile(rf"(?:(?<=^|/)\*\*(?:/|$))++|\*+|\\.|{_CHARACTER_CLASS}|.", regex.DOTALL)
_INNERMOST_BRACES = regex.compile(r"(?<!\\)\{([^{}]*,[^{}]*|\d{1,9}\.\.\d{1,9}|[^{}]+)\}|@\(([^()]*)\)")
# One glob of a list. A space separates only before what clearly starts a glob, because names contain spaces too.
_LIST_ITEM = regex.compile(rf"(?:(\{{(?:[^{{}}]|(?1))*+\}})|\([^()]*\)|{_CHARACTER_CLASS}|(?! +(?:!|\*[.*]))[^,|;])++")


class GlobFilter:
    """A list of globs, separated by commas. A glob without a slash matches a name at any depth."""

    def __init__(self, globs: str, root_prefix: str = "", *, is_anchored: bool = False) -> None:
        """`root_prefix` is the search root's path in the workspace, with which a glob may start.

        With `is_anchored`, `globs` is one glob that matches from the root, and includes matching directories.
        """
        if len(globs) > _MAX_GLOB_CHARS:
            raise ToolError(f"The glob is over {_MAX_GLOB_CHARS:,} characters.", "arguments")
        globs = normalize_unicode(globs).strip()
        items = [globs] if is_anchored else [match[0].strip() for match in _LIST_ITEM.finditer(globs)]
        included = [item.removeprefix("./") for item in items if item and not item.startswith("!")]
        excluded = [item[1:].removeprefix("./") for item in items if item.startswith("!")]
        self._root_prefix = normalize_unicode(root_prefix)
        self._literal_prefixes = [_WILDCARD.split(glob)[0] for item in included for glob in _expand_braces(item)]
        self._included = _compile_globs([_widen_plain_word(item) for item in included], is_anchored, is_anchored)
        self._excluded = _compile_globs(excluded, False, True)

    def matches(self, path: str) -> bool:
        """Return whether the file at `path`, relative to the search root, passes the filter."""
        return (self._included is None or self._match_path(self._included, path)) and not self.excludes(path)

    def excludes(self, path: str) -> bool:
        return self._excluded is not None and self._match_path(self._excluded, path)

    def names_path(self, path: str) -> bool:
        """Return whether a glob spells out `path`. The path of a directory ends with a slash."""
        path = normalize_unicode(path)
        return any(
            prefix.startswith(spelling) if path.endswith("/") else prefix == spelling
            for prefix in self._literal_prefixes
            for spelling in (path, self._root_prefix + path)
        )

    def _match_path(self, pattern: regex.Pattern[str], path: str) -> bool:
        path = normalize_unicode(path)
        try:
            return any(
                pattern.fullmatch(spelling, timeout=_MATCH_TIMEOUT_SECONDS)
                for spelling in {path, self._root_prefix + path}
            )
        except TimeoutError:
            raise ToolError("The glob takes too long to match. Use fewer wildcards.", "arguments") from None


def split_glob_path(path: str) -> tuple[str, str]:
    """Split `path` into its leading directories without a wildcard, and the remaining glob, which may be empty."""
    parts = path.split("/")
    for index, part in enumerate(parts):
        if _WILDCARD.search(regex.sub(r"\$\{[^}]*\}", "", part)):
            return "/".join([*parts[:index], ""]) or ".", "/".join(parts[index:])
    return path, ""


def _widen_plain_word(glob: str) -> str:
    """Make a glob without wildcards match any name that contains it, or any path if it has a slash."""
    if _WILDCARD.search(glob) or "@(" in glob or glob.endswith("/"):
        return glob
    return f"**/*{glob.lstrip('/')}{{*,/**}}" if "/" in glob else f"*{glob}*"


def _expand_braces(glob: str) -> list[str]:
    """Return the alternatives of `glob`, and `glob` itself if it may be a literal name such as `{{project}}`."""
    pending = [glob]
    expansions = {} if "," in glob else {glob: None}
    for _ in range(_MAX_EXPANSIONS * 4):
        if not pending:
            return list(expansions)
        glob = pending.pop()
        if braces := _INNERMOST_BRACES.search(glob):
            pending += [glob[: braces.start()] + option + glob[braces.end() :] for option in _iterate_options(braces)]
        else:
            expansions[glob] = None
    raise ToolError(f"The glob has over {_MAX_EXPANSIONS:,} alternatives. Use wildcards instead.", "arguments")


def _iterate_options(braces: regex.Match[str]) -> Iterator[str]:
    if braces[1] is None:
        yield from braces[2].split("|")
    elif bounds := regex.fullmatch(r"(\d+)\.\.(\d+)", braces[1]):
        first, last = sorted(map(int, bounds.groups()))
        width = len(bounds[1]) if bounds[1].startswith("0") else 0
        yield from (str(number).zfill(width) for number in range(first, last + 1)[: _MAX_EXPANSIONS * 4])
    else:
        yield from map(str.strip, braces[1].split(","))


def _compile_globs(globs: list[str], is_anchored: bool, includes_directories: bool) -> regex.Pattern[str] | None:
    alternatives = []
    for glob in (expansion for item in globs for expansion in _expand_braces(item)):
        prefix = "" if is_anchored or "/" in glob.rstrip("/") else "(?:.*/)?"
        suffix = "/.*" if glob.endswith("/") else "(?:/.*)?" if includes_directories else ""
        alternatives.append(prefix + "".join(map(_translate_token, _TOKEN.findall(glob.strip("/")))) + suffix)
    return regex.compile("|".join(alternatives), regex.IGNORECASE | regex.DOTALL) if alternatives else None


def _translate_token(token: str) -> str:
    if token.startswith("**/"):
        return "(?:.*/)?" if token.endswith("/") else ".*"
    if token.startswith("*"):
        return "[^/]*" if token == "*" else ".*"
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 2:
        members = regex.sub("^!", "^", token[1:-1]).replace("\\", "\\\\")
        literal = regex.escape(token)  # as in app/[id]/page.tsx
        try:
            return f"(?:(?!/){regex.compile(f'[{members}]').pattern}|{literal})"
        except regex.error:
            return literal
    return regex.escape(token.removeprefix("\\") or token)
