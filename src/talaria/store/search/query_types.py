"""The inputs of a search of the index: the parsed query, its vector and the limits on the work."""

from collections.abc import Callable, Collection
from typing import Protocol

from msgspec import Struct


class IndexQuery(Struct, frozen=True):
    terms: list[str]
    pairs: list[str]  # terms that are adjacent in the query
    spans: list[tuple[float, float]]  # the time ranges that the query mentions
    is_date_only: bool


class SearchBudget(Struct, frozen=True):
    """Limits on the work that one search may do."""

    postings: int  # the total length of all posting lists
    intersections: int  # groups of common terms that are looked up together
    documents: int  # candidates that are scored in full
    passages: int = 0  # passages that are compared with the query word by word
    dated_documents: int = 0  # the best candidates, whose text is checked for the dates of the query


THOROUGH_BUDGET = SearchBudget(16_000, 5, 40, 800, 10)
QUICK_BUDGET = SearchBudget(1_500, 1, 6, 150)


class VectorSearch(Protocol):
    """The cosine similarity of passages to one query, by passage id."""

    @property
    def relevance_threshold(self) -> float: ...
    @property
    def query_words(self) -> Collection[str]: ...
    def find_nearest(self, first: int, last: int, limit: int) -> list[int]: ...
    def get_similarities(self, first: int, last: int) -> dict[int, float]: ...
    async def score_by_word(self, ids: list[int], get_word_weight: Callable[[str], float]) -> dict[int, float]: ...
