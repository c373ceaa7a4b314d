"""An index of what the owner wrote, for exact matches and for restatements in other grammatical forms."""

import re
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING

from talaria.policy.anchors.addresses import (
    UNSPACED_RANGES,
    WORD_CHARACTER,
    AddressMention,
    WebLocation,
    iterate_addresses,
)
from talaria.policy.anchors.vocabulary import FRAMING_WORDS, NEGATION_PATTERN

if TYPE_CHECKING:
    from talaria.store.search.tokenizer import SearchTokenizer

_UNSPACED_PATTERN = re.compile(f"[{UNSPACED_RANGES}]+")
_TOKEN_PATTERN = re.compile(rf"[{UNSPACED_RANGES}]+|[^\W_{UNSPACED_RANGES}]+")
_SENTENCE_END_PATTERN = re.compile(r"[.!?;](?:\s+|\Z)|[\n。！？；]")
_UNSPACED_SENTENCE_PATTERN = re.compile(r"(?<=[a-z]{2})\.(?=[A-Z][a-z]+\s)")  # a full stop with no space after it
_NUMBER_PATTERN = re.compile(r"(?<![A-Za-z\d.,:/-])(?:\d{1,3}(?:[ ,\u00a0]\d{3})+|\d+)(?:[.,]\d{1,2})?(?![.,:/-]?\d)")
_LEFT_BOUNDARY = re.compile(rf"(?<!{WORD_CHARACTER})(?<!{WORD_CHARACTER}[.@+/:-])")
_RIGHT_BOUNDARY = rf"(?![.@+/:-]?{WORD_CHARACTER})"
_RUSSIAN_WORD_PATTERN = re.compile(r"([а-яё]{3,}?)[аяйь]?")
_RUSSIAN_CASE_ENDING = "(?:[аяйьуюеиы]|[оеё][ймю])?"
DATE_TIME_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:?\d\d)?)?|\b\d\d?:\d\d(?::\d\d)?\b"
)


def split_tokens(text: str) -> list[str]:
    """Return the runs of letters and digits in `text`, in lower case."""
    return _TOKEN_PATTERN.findall(text.lower())


def has_token(text: str, token: str) -> bool:
    """Return `token in split_tokens(text)` for the lower-case `text`, without splitting all of a long text."""
    spans = (match.span() for match in re.finditer(re.escape(token), text))
    return any(token in _TOKEN_PATTERN.findall(text, max(start - 1, 0), end + 1) for start, end in spans)


class OwnerWords:
    """A growing collection of texts. Each index is built when it is first needed."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts = list(texts)
        self._address_keys: set[str] = set()
        self._sites: set[str] = set()
        self._address_text_count = 0
        self._tokens: set[str] = set()
        self._token_text_count = 0
        self._terms_by_text: list[tuple[str, ...]] = []  # a tuple takes a fraction of the memory of a set

    def add_text(self, text: str) -> None:
        self._texts.append(text)
        self.clear_text_caches()

    def clear_text_caches(self) -> None:
        for name in ("_joined_text", "_lowercase_text"):
            vars(self).pop(name, None)

    def extend_indexes(self, batch_size: int) -> bool:
        """Add up to `batch_size` texts to each index ahead of its use. Return whether any text remains."""
        end = min(self._address_text_count, self._token_text_count, len(self._terms_by_text)) + batch_size
        self._index_addresses(end)
        self._index_tokens(end)
        self._index_terms(end)
        return end < len(self._texts)

    def get_recent_words(self, text_count: int) -> OwnerWords:
        return OwnerWords(self._texts[-text_count:])

    def contains_address(self, mention: AddressMention) -> bool:
        self._index_addresses()
        if mention.key in self._address_keys:
            return True
        return mention.kind == "account" and self.contains_phrase(mention.key)

    def names_site(self, location: WebLocation) -> bool:
        self._index_addresses()
        return location.site in self._sites

    def contains_pattern(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(self._joined_text) is not None

    def contains_phrase(self, phrase: str, *, is_case_sensitive: bool = False) -> bool:
        """Return whether `phrase` occurs whole, and not as a part of a longer word, number, date or address."""
        words = (phrase if is_case_sensitive else phrase.lower()).split()
        if len(phrase) > 2 * len(self._joined_text):  # spares compiling a long pattern that cannot match
            return False
        if not words or (len(words) == 1 and len(words[0]) == 1 and not words[0].isdigit()):
            return False
        pattern = r"\s+".join(map(re.escape if is_case_sensitive else _build_inflection_pattern, words))
        text = self._joined_text if is_case_sensitive else self._lowercase_text
        return any(_LEFT_BOUNDARY.match(text, match.start()) for match in re.finditer(pattern + _RIGHT_BOUNDARY, text))

    def contains_token(self, token: str) -> bool:
        """Return whether `token`, an element of `split_tokens`, occurs."""
        if _UNSPACED_PATTERN.match(token):
            return token in self._lowercase_text
        self._index_tokens()
        return token in self._tokens

    def contains_number(self, number: Decimal) -> bool:
        """Return whether `number` occurs, with any digit grouping and either decimal separator."""
        return any(
            Decimal(re.sub(r"[ \u00a0]|,(?=\d{3})", "", match[0]).replace(",", ".")) == number
            for match in _NUMBER_PATTERN.finditer(self._joined_text)
        )

    def extract_keywords(self, text: str) -> set[str]:
        """Return the stems of the words in `text` that carry its meaning."""
        return set(self._tokenizer.extract_keywords(DATE_TIME_PATTERN.sub(" ", text))) - self._framing_terms

    def shares_keyword(self, text: str) -> bool:
        keywords = {keyword for keyword in self.extract_keywords(text) if len(keyword) > 1}
        self._index_terms()
        return any(not keywords.isdisjoint(terms) for terms in self._terms_by_text)

    def is_restated_by(self, text: str, is_foreign_term: Callable[[str], bool], context: str = "") -> bool:
        """Return whether `text` says what one or two of the texts say, or what `context` says.

        Up to a third of the keywords of each sentence may be new, unless they hold digits or satisfy `is_foreign_term`.
        """
        keywords = self.extract_keywords(text)
        if not keywords:
            return False
        known_terms = set(self._tokenizer.extract_terms(context))
        matched_texts = [context]
        self._index_terms()
        terms_by_text = self._terms_by_text
        for _ in range(2):
            missing_terms = keywords - known_terms
            scores = ((len(missing_terms.intersection(terms)), index) for index, terms in enumerate(terms_by_text))
            score, index = max(scores, default=(0, 0))
            if score:
                known_terms.update(terms_by_text[index])
                matched_texts.append(self._texts[index])
        if re.search(NEGATION_PATTERN, text) and not re.search(NEGATION_PATTERN, "\n".join(matched_texts)):
            return False
        new_terms: set[str] = set()
        for sentence in _SENTENCE_END_PATTERN.split(text):
            terms = self.extract_keywords(sentence)
            words = {term for term in terms if not _is_unspaced_bigram(term)}
            new_words = words - known_terms
            if len(new_words) * 3 > len(words) or any(re.search(r"\d", word) for word in new_words):
                return False
            # A single Chinese character occurs in almost any long text, so it is looked up with its neighbor.
            new_terms |= {word for word in new_words if not _UNSPACED_PATTERN.match(word)}
            new_terms |= {term for term in terms - words if not new_words.isdisjoint(term)}
        return not any(map(is_foreign_term, new_terms))

    def _index_addresses(self, end: int | None = None) -> None:
        for text in self._texts[self._address_text_count : end]:
            for mention in iterate_addresses(_UNSPACED_SENTENCE_PATTERN.sub(". ", text)):
                self._address_keys.add(mention.key)
                if mention.kind == "link":
                    # Chinese words after a URL may be a part of it, or the rest of the sentence.
                    for url in (mention.text, _UNSPACED_PATTERN.split(mention.text)[0]):
                        location = WebLocation.parse(url)
                        self._address_keys.add(location.key)
                        self._sites.add(location.site)
            self._address_text_count += 1

    def _index_tokens(self, end: int | None = None) -> None:
        for text in self._texts[self._token_text_count : end]:
            self._tokens.update(sys.intern(token) for token in split_tokens(text) if not _UNSPACED_PATTERN.match(token))
            self._token_text_count += 1

    def _index_terms(self, end: int | None = None) -> None:
        for text in self._texts[len(self._terms_by_text) : end]:
            self._terms_by_text.append(tuple(map(sys.intern, set(self._tokenizer.extract_terms(text)))))

    @cached_property
    def _joined_text(self) -> str:
        return "\n\0\n".join(self._texts)

    @cached_property
    def _lowercase_text(self) -> str:
        return self._joined_text.lower()

    @cached_property
    def _tokenizer(self) -> SearchTokenizer:
        from talaria.store.search.tokenizer import SearchTokenizer

        return SearchTokenizer()

    @cached_property
    def _framing_terms(self) -> frozenset[str]:
        return frozenset(self._tokenizer.extract_terms(FRAMING_WORDS))


def _build_inflection_pattern(word: str) -> str:
    """Return a pattern for `word` that, for a Russian noun, also matches its other grammatical cases."""
    match = _RUSSIAN_WORD_PATTERN.fullmatch(word)
    return match[1] + _RUSSIAN_CASE_ENDING if match else re.escape(word)


def _is_unspaced_bigram(term: str) -> bool:
    return len(term) == 2 and bool(_UNSPACED_PATTERN.match(term))
