"""Scores a document for a query by BM25 (of the document and its best passages), date and vector similarity."""

import math
from collections.abc import Sequence

from msgspec import Struct

from talaria.store.search.passages import QUESTION_MARKER

_BM25_K1 = 1.2
_NEIGHBOR_WEIGHT = 0.5  # the subject of an answer is often only in the message before it
_DOCUMENT_WEIGHT = 0.7
_BEST_PASSAGE_WEIGHT = 0.6
_TOP_PASSAGES_WEIGHT = 1.0  # for the mean of the best three
_DATE_WEIGHT = 12.0
_DATE_DECAY_DAYS = 7.0
_SEMANTIC_WEIGHT = 2.0  # per standard deviation of similarity
MIN_SAMPLE_SIZE = 30  # fewer passages give an unreliable standard deviation
_MIN_DEVIATION = 0.08  # the lower bound of the standard deviation for smaller samples
_LEXICAL_WEIGHT = 0.3  # for matching terms after word-by-word scoring, which already counts them
STOP_WORD_IDF = 1.5  # the weight of a stop word in word-by-word scoring
_PREFIX_MATCH_WEIGHT = 0.5  # a stemmer does not relate "photo" to "photograph"
_MIN_PREFIX_LENGTH = 5
_OTHER_SPEAKER_FACTOR = 0.6  # applies if the query names a different speaker
_QUESTION_FACTOR = 0.85  # a question is less informative than a statement


class QueryTerm(Struct, frozen=True):
    """A query term padded with spaces, and its inverse document frequency (IDF) over documents and over passages."""

    needle: str
    document_idf: float
    passage_idf: float
    forms: tuple[tuple[str, float], ...]  # the substrings to count in a text, with their weights


class QueryWeights(Struct, frozen=True):
    terms: list[QueryTerm]
    pairs: list[str]  # terms that are adjacent in the query
    document_size: float  # the average, in characters
    passage_size: float  # the average, in characters


class SemanticScore(Struct, frozen=True):
    """The bonus that vector similarity adds to a passage's score, and the weight left for its matching terms."""

    bonus: float
    lexical_weight: float


NO_SEMANTIC_SCORE = SemanticScore(0, 1)


def build_term_forms(term: str) -> tuple[tuple[str, float], ...]:
    """Return the substrings to count for `term`, with their weights. An exact match totals 1, a prefix match less."""
    if len(term) < _MIN_PREFIX_LENGTH or not term.isalpha():
        return ((f" {term} ", 1),)
    prefixes = ((f" {term[:length]} ", _PREFIX_MATCH_WEIGHT) for length in range(_MIN_PREFIX_LENGTH, len(term)))
    return (f" {term} ", 1 - _PREFIX_MATCH_WEIGHT), (f" {term}", _PREFIX_MATCH_WEIGHT), *prefixes


def get_score_factor(terms: str, *, is_other_speaker: bool) -> float:
    """Return the multiplier for the score of a passage with these `terms`."""
    speaker_factor = _OTHER_SPEAKER_FACTOR if is_other_speaker else 1
    question_factor = _QUESTION_FACTOR if terms.endswith(QUESTION_MARKER) else 1
    return speaker_factor * question_factor


def compute_idf(match_count: float, total_count: float) -> float:
    return math.log(1 + (max(total_count - match_count, 0) + 0.5) / (match_count + 0.5))


def saturate_frequency(count: float, relative_length: float = 1, length_weight: float = 0) -> float:
    """Return the BM25 term frequency component. `relative_length` is the text's length divided by the average."""
    return count * (_BM25_K1 + 1) / (count + _BM25_K1 * (1 - length_weight + length_weight * relative_length))


def score_date_proximity(at: float, spans: Sequence[tuple[float, float]]) -> float:
    """Return the bonus for a document at the time `at`. People mention a day on it or soon after, less often before."""
    gaps = (max(at - stop, (start - at) * 3, 0) / 86_400 for start, stop in spans)
    return _DATE_WEIGHT * math.exp(-min(gaps) / _DATE_DECAY_DAYS) if spans else 0


def score_date_mention(period: tuple[float, float], spans: Sequence[tuple[float, float]]) -> float:
    """Return the bonus for a passage that mentions `period`, in proportion to the part of it that lies in `spans`."""
    first, last = period
    overlap = max(min(last, stop) - max(first, start) for start, stop in spans)
    return _DATE_WEIGHT * overlap / (last - first) if overlap > 0 else 0


def _standardize_scores(values: dict[int, float], min_deviation: float = 0) -> dict[int, float]:
    """Convert `values` to weighted z-scores, so that all embedding models share one scale."""
    mean = sum(values.values()) / (len(values) or 1)
    deviation = math.sqrt(sum((value - mean) ** 2 for value in values.values()) / (len(values) or 1))
    return {id: _SEMANTIC_WEIGHT * (value - mean) / max(deviation, min_deviation, 1e-6) for id, value in values.items()}


def score_similarities(similarities: dict[int, float]) -> dict[int, SemanticScore]:
    min_deviation = _MIN_DEVIATION if len(similarities) < MIN_SAMPLE_SIZE else 0
    return {id: SemanticScore(bonus, 1) for id, bonus in _standardize_scores(similarities, min_deviation).items()}


def apply_word_scores(
    word_scores: dict[int, float], semantic_scores: dict[int, SemanticScore]
) -> dict[int, SemanticScore]:
    """Replace `semantic_scores` with the finer `word_scores`. A passage without a word score gets the lowest one."""
    if len(word_scores) < MIN_SAMPLE_SIZE:
        return semantic_scores
    bonuses = _standardize_scores(word_scores)
    min_bonus = min(bonuses.values())
    return {id: SemanticScore(bonuses.get(id, min_bonus), _LEXICAL_WEIGHT) for id in semantic_scores}


def score_document(
    passages: Sequence[str], semantic_scores: Sequence[SemanticScore], factors: Sequence[float], weights: QueryWeights
) -> tuple[float, list[float]]:
    """Return the score of a document, given the terms of its `passages`, and the score of each passage."""
    document_terms = "".join(passages)
    document_score = 0.0
    scores = [semantic_score.bonus for semantic_score in semantic_scores]
    for term in weights.terms:
        if (prefix := term.needle[: _MIN_PREFIX_LENGTH + 1]) not in document_terms:
            continue
        matching_forms = [form for form in term.forms if form[0] in document_terms]
        count = sum(document_terms.count(needle) * weight for needle, weight in matching_forms)
        relative_length = len(document_terms) / weights.document_size
        document_score += term.document_idf * saturate_frequency(count, relative_length, 0.5)
        term_scores: dict[int, float] = {}
        for index, terms in enumerate(passages):
            if prefix in terms and (count := sum(terms.count(needle) * weight for needle, weight in matching_forms)):
                term_score = saturate_frequency(count, len(terms) / weights.passage_size, 0.2)
                for target_index, value in (
                    (index - 1, term_score * _NEIGHBOR_WEIGHT),
                    (index, term_score),
                    (index + 1, term_score * _NEIGHBOR_WEIGHT),
                ):
                    term_scores[target_index] = max(term_scores.get(target_index, 0), value)
        for index, value in term_scores.items():
            if 0 <= index < len(scores):
                lexical_weight = semantic_scores[index].lexical_weight
                scores[index] += value * lexical_weight * (term.document_idf + term.passage_idf) / 2
    for pair in filter(document_terms.__contains__, weights.pairs):
        scores = [value + (pair in terms) for value, terms in zip(scores, passages, strict=True)]
    scores = [value * factor for value, factor in zip(scores, factors, strict=True)]
    top_scores = sorted(scores, reverse=True)[:3]
    document_score *= min(semantic_score.lexical_weight for semantic_score in semantic_scores)
    total_score = (
        _DOCUMENT_WEIGHT * document_score
        + _BEST_PASSAGE_WEIGHT * top_scores[0]
        + _TOP_PASSAGES_WEIGHT * sum(top_scores) / len(top_scores)
    )
    return total_score, scores
