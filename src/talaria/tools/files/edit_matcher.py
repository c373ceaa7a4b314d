"""Finds the exact location of an edit, or explains why there is none. There is no fuzzy replacement."""

import re
import unicodedata
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from heapq import nlargest
from itertools import islice, pairwise

from talaria.core.errors import ToolError
from talaria.tools.files.encoding import detect_line_ending, normalize_newlines, restore_line_endings

_LINE_NUMBER_PREFIX = re.compile(r"^ *(\d{1,12})[|│→]", re.MULTILINE)
_LINE = re.compile(r"^.*", re.MULTILINE)
_MAX_CANDIDATES = 5
_MAX_COMPARED_LINES = 300
_MAX_LINE_CHARS = 200


def replace_text(
    text: str, old: str, new: str, *, replace_all: bool, mask: Callable[[str], str] = str
) -> tuple[str, int]:
    """Return `text` with `old` replaced by `new`, and the match count. Line endings and Unicode form may differ."""
    normalized_text = normalize_newlines(text)
    search_text = _select_unicode_form(normalized_text, normalize_newlines(old))
    starts = array(
        "q",
        _find_offsets(normalized_text, search_text, len(search_text))
        if replace_all
        else islice(_find_offsets(normalized_text, search_text, 1), _MAX_CANDIDATES),
    )
    if not starts:
        hint = describe_nearest_matches(mask(normalized_text), mask(search_text))
        raise ToolError(f"old_string is not in the file. {hint}", "arguments")
    if len(starts) > 1 and not replace_all:
        masked_text = mask(normalized_text)  # masked first, so that no excerpt contains part of a secret
        offsets = islice(_find_offsets(masked_text, mask(search_text), 1), _MAX_CANDIDATES)
        excerpts = _format_excerpts(masked_text, offsets, search_text)
        hint = "Add the text around the one you mean, or set replace_all"
        raise ToolError(f"old_string is in several places. {hint}:\n{excerpts}", "arguments")
    if "\r" not in text:
        return text.replace(search_text, new), len(starts)
    del normalized_text  # a copy of the file
    crlf_offsets = array("q", (match.start() - index for index, match in enumerate(re.finditer("\r\n", text))))
    parts = []
    position = 0
    default_ending = detect_line_ending(text)
    for start in starts:
        match_start, match_end = (
            offset + bisect_left(crlf_offsets, offset) for offset in (start, start + len(search_text))
        )
        ending = detect_line_ending(text[match_start:match_end]) if "\n" in search_text else default_ending
        parts += [text[position:match_start], restore_line_endings(new, text[match_start:match_end], ending)]
        position = match_end
    return "".join([*parts, text[position:]]), len(starts)


def _select_unicode_form(text: str, search_text: str) -> str:
    """Return `search_text`, or its composed or decomposed form if only that occurs in `text`."""
    forms = (search_text, *(unicodedata.normalize(form, search_text) for form in ("NFC", "NFD")))
    return next((form for form in dict.fromkeys(forms) if form in text), search_text)


def _find_offsets(text: str, search_text: str, step: int) -> Iterator[int]:
    start = text.find(search_text)
    while start >= 0:
        yield start
        start = text.find(search_text, start + step)


def describe_nearest_matches(text: str, search_text: str) -> str:
    if has_line_numbers(search_text, min_lines=1):
        return "Leave out the line numbers that read_file shows."
    search_lines = [" ".join(line[:_MAX_LINE_CHARS].split()) for line in search_text.split("\n")]
    longest_line = max(search_lines, key=len)
    trigrams = {
        longest_line[index : index + 3] for index in range(0, len(longest_line), max(len(longest_line) // 12, 1))
    }
    ranked_lines = nlargest(
        _MAX_COMPARED_LINES, _LINE.finditer(text), key=lambda line: sum(map(line[0].__contains__, trigrams))
    )
    lines_by_offset = {line.start(): " ".join(line[0][:_MAX_LINE_CHARS].split()) for line in ranked_lines}
    close_matches = get_close_matches(longest_line, set(lines_by_offset.values()), _MAX_CANDIDATES)
    offsets = [offset for line in close_matches for offset in lines_by_offset if lines_by_offset[offset] == line]
    if not offsets:
        return "Read the file again, and copy the text exactly."
    excerpts = _format_excerpts(text, offsets[:_MAX_CANDIDATES], search_text, search_lines.index(longest_line))
    return f"Copy the text exactly, with its spaces and tabs. Nearest:\n{excerpts}"


def _format_excerpts(text: str, offsets: Iterable[int], search_text: str, preceding_count: int = 0) -> str:
    """Return numbered excerpts of `text`. Each starts `preceding_count` lines before the line of one of `offsets`."""
    line_count = min(search_text.rstrip("\n").count("\n") + 1, 12)
    excerpts = []
    for start in dict.fromkeys(_find_line_start(text, offset, preceding_count) for offset in offsets):
        lines = enumerate(islice(_LINE.finditer(text, start), line_count), text.count("\n", 0, start) + 1)
        excerpts.append("\n".join(f"{number}|{line[0][:_MAX_LINE_CHARS]}" for number, line in lines))
    return "\n--\n".join(excerpts)


def _find_line_start(text: str, offset: int, preceding_count: int) -> int:
    """Return the start of the line that is `preceding_count` lines before the one at `offset`, or else 0."""
    for _ in range(preceding_count + 1):
        if (offset := text.rfind("\n", 0, offset)) < 0:
            break
    return offset + 1


def has_line_numbers(text: str, min_lines: int = 2) -> bool:
    """Return whether most lines of `text` start with consecutive line numbers, as `read_file` shows them."""
    numbers = [int(number) for number in _LINE_NUMBER_PREFIX.findall(text)]
    consecutive_count = sum(after == before + 1 for before, after in pairwise(numbers)) + bool(numbers)
    return consecutive_count >= min_lines and consecutive_count * 2 > text.strip().count("\n") + 1


def reject_line_numbers(new: str, old: str, min_lines: int) -> None:
    if has_line_numbers(new, min_lines) and not _LINE_NUMBER_PREFIX.search(old):
        raise ToolError(
            "The text carries read_file's line numbers (N|). Send it without them."
            " If they are really data, write it through the terminal.",
            "arguments",
        )
