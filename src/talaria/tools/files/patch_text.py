"""Parses and applies the `*** Begin Patch` format that models trained on Codex write."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from talaria.core.errors import ToolError
from talaria.tools.files.edit_matcher import describe_nearest_matches
from talaria.tools.files.encoding import detect_line_ending, normalize_newlines, restore_line_endings

_FILE_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File: *(\S.*)")
_MOVE_PREFIX = "*** Move to:"
_LINE_NUMBER_HEADER = re.compile(r"-\d+(?:,\d+)? \+\d+(?:,\d+)? @@.*")
_ACTIONS: dict[str, Literal["add", "update", "delete"]] = {"Add": "add", "Update": "update", "Delete": "delete"}


@dataclass
class PatchHunk:
    anchors: list[str] = field(default_factory=list)  # lines that precede the hunk, such as its function's header
    old: str = ""
    new: str = ""
    is_at_end: bool = False


@dataclass
class PatchSection:
    action: Literal["add", "update", "delete"]
    path: str
    destination: str = ""
    hunks: list[PatchHunk] = field(default_factory=list)


def parse_patch(text: str) -> list[PatchSection]:
    lines = normalize_newlines(text).strip().split("\n")
    if lines[0].strip() != "*** Begin Patch" or lines[-1].strip() != "*** End Patch" or len(lines) < 3:
        raise ToolError(
            'patch must have "*** Begin Patch", file sections and "*** End Patch". Or use old_string and new_string.',
            "arguments",
        )
    sections: list[PatchSection] = []
    blank_count = 0  # a blank line is context inside a hunk, and a separator at its end
    for line_number, line in enumerate(lines[1:-1], 2):
        if not line:
            blank_count += 1
            continue
        if header := _FILE_HEADER.fullmatch(line.rstrip()):
            sections.append(PatchSection(_ACTIONS[header[1]], header[2]))
        elif not (sections and _add_line(sections[-1], line, blank_count)):
            raise ToolError(f"Line {line_number} of patch is not valid there: {line[:200]!r}", "arguments")
        blank_count = 0
    if not sections:
        raise ToolError("patch has no file section.", "arguments")
    return sections


def _add_line(section: PatchSection, line: str, blank_count: int) -> bool:
    """Add `line`, which follows `blank_count` blank lines, to `section`. Return False if it is not valid there."""
    if section.action == "delete" or (section.action == "add" and not line.startswith("+")):
        return False
    if line.startswith(_MOVE_PREFIX):
        section.destination = line.removeprefix(_MOVE_PREFIX).strip()
        return True
    if not section.hunks or (line.startswith("@@") and (section.hunks[-1].old or section.hunks[-1].new)):
        section.hunks.append(PatchHunk())
    hunk = section.hunks[-1]
    if line.startswith("@@"):
        if (anchor := line[2:].strip()) and not _LINE_NUMBER_HEADER.fullmatch(anchor):
            hunk.anchors.append(anchor.removesuffix("@@").strip())
    elif line.rstrip() == "*** End of File":
        hunk.is_at_end = True
    elif line[0] in " +-":
        hunk.old += "\n" * blank_count + ("" if line[0] == "+" else line[1:] + "\n")
        hunk.new += "\n" * blank_count + ("" if line[0] == "-" else line[1:] + "\n")
    else:
        return False
    return True


def apply_hunks(text: str, hunks: list[PatchHunk], mask: Callable[[str], str]) -> str:
    """Return `text` with `hunks` applied in order. A hunk without an anchor must match once in the remaining text."""
    source = "\n" + normalize_newlines(text)  # so that every line follows a newline
    lacks_final_newline = not source.endswith("\n")
    source += "\n" * lacks_final_newline
    parts = []
    position = 1
    for number, hunk in enumerate(hunks, 1):
        try:
            start = _locate_hunk(source, hunk, position, mask)
        except ToolError as error:
            raise ToolError(f"Hunk {number} of {len(hunks)}: {error}", "arguments") from None
        parts += [source[position:start], hunk.new]
        position = start + len(hunk.old)
    new = "".join([*parts, source[position:]])
    return restore_line_endings(new.removesuffix("\n") if lacks_final_newline else new, text, detect_line_ending(text))


def _locate_hunk(source: str, hunk: PatchHunk, position: int, mask: Callable[[str], str]) -> int:
    """Return the offset of the old lines of `hunk` in `source`, at or after `position`."""
    anchor_end = position
    for anchor in hunk.anchors:
        pattern = re.compile(rf"^[ \t]*{re.escape(anchor)}(?!(?<=\w)\w).*\n", re.MULTILINE)
        # Consecutive hunks may repeat the header of the function that holds both.
        if not (match := pattern.search(source, anchor_end) or pattern.search(source, 0, position)):
            raise ToolError(f"no line starts with {mask(anchor)!r}.")
        position = max(position, match.start())
        anchor_end = max(anchor_end, match.end())
    if not hunk.old:
        if hunk.anchors and not hunk.is_at_end:
            raise ToolError("it has no context line, so its position is ambiguous. Add the line before it.")
        return len(source)
    needle = "\n" + hunk.old
    start = source.find(needle, max(position - 1, len(source) - len(needle) if hunk.is_at_end else 0))
    if start < 0:
        if needle in source:
            raise ToolError("its lines precede its @@ line or the previous hunk, or do not end the file.")
        raise ToolError(f"its lines are not in the file. {describe_nearest_matches(mask(source[1:]), mask(hunk.old))}")
    if not hunk.anchors and source.find(needle, start + 1) >= 0:
        raise ToolError("its lines are in several places. Add context lines, or an @@ line with the enclosing header.")
    return start + 1
