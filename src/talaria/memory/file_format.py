"""The format of USER.md and MEMORY.md: entries separated by a line that contains only §."""

import re
from collections.abc import Iterable

SEPARATOR = "\n§\n"
FILE_NAMES = {"user": "USER.md", "memory": "MEMORY.md"}
EXCERPT_CHARS = 400
_DIVIDER = re.compile(r"^[^\S\n]*§[^\S\n]*$", re.MULTILINE)
_HEADING = re.compile(r"(#{1,6})\s")
_WORD_CHAR = "[0-9a-zà-ɏа-џ]"  # of the scripts that put spaces between words


def split_entries(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, _DIVIDER.split(text)))))


def split_with_headings(text: str) -> list[str]:
    """Split like `split_entries`, but prefix each heading-only entry to the entries in its section."""
    headings: dict[int, str] = {}  # by level
    entries: list[str] = []
    unused_heading = ""
    for entry in filter(None, map(str.strip, _DIVIDER.split(text))):
        level = len(match[1]) if (match := _HEADING.match(entry)) else 0
        if level:
            if unused_heading and level <= max(headings):
                entries.append("\n".join(headings.values()))
            headings = {outer_level: heading for outer_level, heading in headings.items() if outer_level < level}
        unused_heading = entry if level and "\n" not in entry else ""
        if unused_heading:
            headings[level] = entry
        else:
            entries.append("\n".join([*headings.values(), entry]))
    if unused_heading:
        entries.append("\n".join(headings.values()))
    return list(dict.fromkeys(entries))


def count_chars(entries: Iterable[str]) -> int:
    return len(SEPARATOR.join(entries))


def normalize_entry(text: str) -> str:
    """Return `text` in a form that is read back from a file as one identical entry."""
    return "\n".join(split_entries(re.sub(r"\r\n?", "\n", text).replace("\ufeff", "").replace("\0", "")))


def fold_text(text: str) -> str:
    """Normalize the case and whitespace of `text` for comparison."""
    return " ".join(text.casefold().replace("ё", "е").split())


def compile_quote_pattern(quote: str) -> re.Pattern[str]:
    """Return a pattern that finds `quote` in the output of `fold_text`.

    A single word matches only at word boundaries: `cat` does not match `location`, and `4` does not match `4711`.
    """
    folded_quote = fold_text(quote).strip(".…。\"'“”«» ")
    left_boundary = f"(?<!{_WORD_CHAR})" if " " not in folded_quote and re.match(_WORD_CHAR, folded_quote) else ""
    right_boundary = f"(?!{_WORD_CHAR})" if " " not in folded_quote and re.match(_WORD_CHAR, folded_quote[-1:]) else ""
    return re.compile(left_boundary + re.escape(folded_quote) + right_boundary if folded_quote else "(?!)")


def expand_context(text: str) -> str:
    """Return `text` with one fact per line, each prefixed with its headings, so that an excerpt keeps its context."""
    if "\n" not in text:
        return text
    from talaria.memory.outline import split_facts

    return "\n".join(split_facts(text)) or text


def prepare_for_index(text: str) -> str:
    """Return `text` with its context expanded, unless it fits in one excerpt and so is recalled in full."""
    return expand_context(text) if len(text) > EXCERPT_CHARS else text
