"""Searches a long text window by window, because one search holds the interpreter lock until it ends."""

import re

_WINDOW_CHARS = 2**16


def search_by_window(
    pattern: re.Pattern[str], text: str, start: int, end: int, max_match_chars: int
) -> re.Match[str] | None:
    """Return `pattern.search(text, start, end)`, for a `pattern` that examines at most `max_match_chars` at once."""
    for window_start in range(start, end, _WINDOW_CHARS):
        window_end = window_start + _WINDOW_CHARS
        match = pattern.search(text, window_start, min(window_end + max_match_chars, end))
        if match and match.start() < window_end:
            return match
    return None
