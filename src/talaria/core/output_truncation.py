"""Truncates long tool output at line ends, retaining its start, its first failure and its end."""

import re

from talaria.core.windowed_search import search_by_window

_FAILURE = re.compile(
    r"^(?:E {3}|Traceback \(most|not ok |--- FAIL|=+ (?:FAILURES|ERRORS) =)|"
    r"\b(?:FAIL|FAILED|FATAL|ERROR|AssertionError|panicked)\b|\b(?:error|panic)(?:\[\w+\]| TS\d+)?: ",
    re.MULTILINE,
)
_MAX_FAILURE_MATCH_CHARS = 1_000
_MARKER_CHARS = 100  # upper bound for one omission marker without its hint
_FAILURE_CONTEXT_RATIO = 0.2  # share of the failure excerpt that precedes the failure


def truncate_output(text: str, limit: int, hint: str, *, find_failure: bool = True) -> str:
    """Cut `text` to `limit` characters. Each omission is replaced by a marker with its exact range and `hint`."""
    if len(text) <= limit:
        return text
    part_chars = max(limit - 2 * (_MARKER_CHARS + len(hint)), 0) // 3
    tail_start = _align_start(text, len(text) - part_chars, part_chars)
    failure = search_by_window(_FAILURE, text, 0, tail_start, _MAX_FAILURE_MATCH_CHARS) if find_failure else None
    excerpt_start = failure.start() - int(part_chars * _FAILURE_CONTEXT_RATIO) if failure else 0
    if excerpt_start <= part_chars:
        spans = [(0, _align_end(text, 2 * part_chars, part_chars))]
    else:
        excerpt_start = _align_start(text, excerpt_start, int(part_chars * _FAILURE_CONTEXT_RATIO))
        excerpt_end = min(_align_end(text, excerpt_start + part_chars, part_chars), tail_start)
        spans = [(0, _align_end(text, part_chars, part_chars)), (excerpt_start, excerpt_end)]
    parts = []
    position = 0
    for start, end in [*spans, (tail_start, len(text))]:
        if start > position:
            parts.append(_format_marker(text, position, start, hint))
        parts.append(text[start:end])
        position = end
    return "".join(parts)


def _align_start(text: str, index: int, span_chars: int) -> int:
    """Move `index` forward to the start of a line, unless that would drop over half of `span_chars`."""
    return text.find("\n", index - 1, index + span_chars // 2) + 1 or index


def _align_end(text: str, index: int, span_chars: int) -> int:
    """Move `index` back to the end of a line, unless that would drop over half of `span_chars`."""
    return text.rfind("\n", index - span_chars // 2, index) + 1 or index


def _format_marker(text: str, start: int, end: int, hint: str) -> str:
    first_line = text.count("\n", 0, start) + 1
    last_line = first_line + text.count("\n", start, end - 1)
    separator = "" if text[start - 1 : start] == "\n" else "\n"
    return f"{separator}[lines {first_line}-{last_line}, characters {start}-{end} of {len(text)} left out; {hint}]\n"
