"""Splits a text into passages, the unit that the index stores and a search returns."""

from collections.abc import Iterator

from msgspec import Struct

from talaria.store.search.tokenizer import SearchTokenizer

PASSAGE_CHARS = 1_000
QUESTION_MARKER = "? "  # appended to the terms of a passage that is a question; FTS5 ignores it


class Passage(Struct):
    seq: int
    start: int
    stop: int
    at: float
    role: str
    speaker: str
    untrusted: str
    terms: str  # each has a space on both sides, so that a substring test matches only complete terms
    text: str | None


def split_passages(text: str) -> Iterator[tuple[int, int]]:
    """Yield spans of at most `PASSAGE_CHARS` that end at a paragraph, sentence or word boundary where possible."""
    start = 0
    while start < len(text):
        stop = min(start + PASSAGE_CHARS, len(text))
        if stop < len(text):
            ends = (
                text.rfind(separator, start + PASSAGE_CHARS // 2, stop) for separator in ("\n\n", "\n", ". ", "。", " ")
            )
            stop = next((end + 1 for end in ends if end > 0), stop)
        yield start, stop
        start = stop


def build_terms(tokenizer: SearchTokenizer, speaker: str, text: str) -> str:
    """Return the value of `Passage.terms` for `text`, which is empty if it has no term."""
    if not (terms := tokenizer.extract_terms(f"{speaker} {text}")):
        return ""
    marker = QUESTION_MARKER if text.rstrip().endswith(("?", "？")) else ""
    return f" {' '.join(terms)} {marker}"


def iter_text_passages(tokenizer: SearchTokenizer, text: str, at: float, title: str = "") -> Iterator[Passage]:
    """Yield the passages of a fact or a file. The terms of `title` are added to each."""
    for start, stop in split_passages(text):
        if terms := build_terms(tokenizer, title, text[start:stop]):
            yield Passage(0, start, stop, at, "", title, "", terms, text[start:stop])
