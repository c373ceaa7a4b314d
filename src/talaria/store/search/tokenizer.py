"""Converts text to search terms: stems for Russian and English, and n-grams for scripts without spaces.

The index stores these terms, so a change here requires `talaria memory reindex`.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import Stemmer  # type: ignore[import-not-found, unused-ignore]

from talaria.store.search.wordlists import IRREGULAR_FORMS, SMALL_TALK_WORDS, STOP_WORDS, UNSPACED_STOP_WORDS

_UNSPACED = "\u0e01-\u0e4e\u3040-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_CYRILLIC = "\u0400-\u04ff"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|([{_CYRILLIC}]+|[^\W_{_UNSPACED}{_CYRILLIC}]+)")
_ASCII_TOKEN = re.compile("[a-z0-9]+")  # equivalent for normalized ASCII text, and faster
_CLITIC = re.compile(r"['’](?<=[a-z].)(?:s|d|m|t|ll|re|ve)\b")
_ACCENT = re.compile("[\u0300-\u0305\u0307-\u036f\u00ad\u200b-\u200d]|(?<!и)\u0306")  # й is not an accented и
_FLEETING_VOWEL = re.compile("(?<=..[бвгджзклмнпрстфхцчшщ])[ое](?=[кц]$)")  # замок, замка
_MAX_WORD_LENGTH = 64


class SearchTokenizer:
    """Extracts search terms. It is not thread-safe; create one for each thread, which is cheap."""

    def __init__(self, max_cached_stems: int = 5_000) -> None:
        self._max_cached_stems = max_cached_stems
        self._english = Stemmer.Stemmer("english", 0)
        self._russian = Stemmer.Stemmer("russian", 0)
        self._stems: dict[str, str] = {}

    def extract_terms(self, text: str) -> list[str]:
        """Return every term of `text` for indexing, in order and with duplicates."""
        text = normalize_text(text)
        if text.isascii():
            return [self._stems.get(word) or self._stem_word(word) for word in _ASCII_TOKEN.findall(text)]
        terms: list[str] = []
        for unspaced, word in _TOKEN.findall(text):
            if word:
                terms.append(self._stems.get(word) or self._stem_word(word))
            else:
                terms += _build_ngrams(unspaced)
        return terms

    def extract_keywords(self, text: str) -> list[str]:
        """Return the distinct terms of `text` for searching, without stop words."""
        terms: list[str] = []
        for unspaced, word in _TOKEN.findall(normalize_text(text)):
            if unspaced:
                terms += (gram for part in re.split(UNSPACED_STOP_WORDS, unspaced) for gram in _build_ngrams(part))
            elif word not in STOP_WORDS:
                terms.append(self._stem_word(word))
        return list(dict.fromkeys(terms))

    def is_small_talk(self, text: str) -> bool:
        return self._small_talk_terms.issuperset(self.extract_keywords(text))

    @cached_property
    def _small_talk_terms(self) -> set[str]:
        return set(self.extract_terms(SMALL_TALK_WORDS))

    def _stem_word(self, word: str) -> str:
        stem = IRREGULAR_FORMS.get(word, word[:_MAX_WORD_LENGTH])
        if "а" <= stem[0] <= "я":
            # One pass gives кредит and кредита different stems, because it treats -ит as a verb ending.
            stem = self._russian.stemWord(stem)
            while 3 < len(shorter := self._russian.stemWord(stem)) < len(stem):
                stem = shorter
            stem = _FLEETING_VOWEL.sub("", stem)
        elif stem.isalpha():
            stem = self._english.stemWord(stem)
        if len(self._stems) >= self._max_cached_stems:
            self._stems.clear()
        self._stems[word] = stem
        return stem


def iter_word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each word in `text`. In a script without spaces, each character is a word."""
    for match in _TOKEN.finditer(text):
        if match[1]:
            yield from pairwise(range(match.start(), match.end() + 1))
        else:
            yield match.span()


def is_unspaced_word(text: str) -> bool:
    """Return whether `text` is a single word of a script without spaces: 2 to 4 characters, and no stop word."""
    return bool(re.fullmatch(f"[{_UNSPACED}]{{2,4}}", text)) and not re.search(UNSPACED_STOP_WORDS, text)


def is_unspaced_text(text: str) -> bool:
    """Return whether `text` starts in a script without spaces."""
    return bool(re.match(f"[{_UNSPACED}]", text))


def split_words(text: str) -> list[str]:
    """Return the normalized words of `text`, without stemming. A run of a script without spaces is one word."""
    return [unspaced or word for unspaced, word in _TOKEN.findall(normalize_text(text))]


def normalize_text(text: str) -> str:
    """Return `text` in lowercase, without accents and English clitics."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return _CLITIC.sub("", text.lower())


def _build_ngrams(text: str) -> list[str]:
    """Return the unigrams and bigrams of `text`, because most Chinese words have one or two characters."""
    return [*text, *(text[start : start + 2] for start in range(len(text) - 1))]
