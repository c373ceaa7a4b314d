"""Searches the index: parses a query, scores the candidate documents in full, and loads the hits."""

import heapq
import math
from collections.abc import Callable
from datetime import datetime, time, tzinfo
from itertools import pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from talaria.store.database import Database
from talaria.store.event_log import decode_event
from talaria.store.search import ranking
from talaria.store.search.candidates import CandidateFinder, select_top
from talaria.store.search.date_parser import Period, extract_periods
from talaria.store.search.indexer import SLOT_BITS, DocumentKind, SearchIndex, expand_id_range, extract_message
from talaria.store.search.query_types import THOROUGH_BUDGET, IndexQuery, SearchBudget, VectorSearch
from talaria.util.time_slice import TimeSlice

MAX_QUERY_CHARS = 2_000
_MAX_TERMS = 32
_PASSAGES_PER_DOCUMENT = 3  # the best passages of a document, one of which becomes its hit


class IndexHit(Struct, frozen=True, kw_only=True):
    """The best-matching passage of a conversation, a fact or a file."""

    kind: DocumentKind
    session_id: str = ""
    name: str = ""  # a fact's id, a note's path or a page's slug
    title: str = ""
    source: str = ""  # where the conversation began
    message: int = 0  # its sequence number in the conversation's log
    role: str = ""
    speaker: str = ""
    at: float
    text: str
    untrusted: str = ""
    score: float
    matched: tuple[str, ...] = ()  # the query's terms that this passage contains
    similarity: float = 0


class _ScoredDocument(Struct):
    id: int
    conversation: str | None
    name: str | None
    at: float
    content_score: float
    date_score: float
    passages: list[tuple[int, str, float]]  # the id, terms and similarity of the best ones, best first

    @property
    def score(self) -> float:
        return self.content_score + self.date_score


class IndexSearcher:
    def __init__(self, index: SearchIndex, zone: tzinfo | None = None) -> None:
        self._index = index
        self._db = index.db
        self._tokenizer = index.tokenizer
        self._zone = zone

    def parse_query(self, text: str, *, fall_back_to_stop_words: bool = True) -> IndexQuery:
        """Parse `text`. With `fall_back_to_stop_words`, a query of only stop words searches for those."""
        text = text[:MAX_QUERY_CHARS]
        periods, text_without_date = extract_periods(text, datetime.now(self._zone).date())
        all_terms = self._tokenizer.extract_terms(text)
        terms = self._tokenizer.extract_keywords(text)
        if not terms and fall_back_to_stop_words:
            terms = list(dict.fromkeys(all_terms))
        terms = terms[:_MAX_TERMS]
        pairs = [f" {left} {right} " for left, right in pairwise(all_terms) if left in terms and right in terms]
        spans = list(map(self._to_span, periods))
        is_date_only = bool(periods) and not self._tokenizer.extract_keywords(text_without_date)
        return IndexQuery(terms, pairs[:_MAX_TERMS], spans, is_date_only)

    def _to_span(self, period: Period) -> tuple[float, float]:
        first, last = (datetime.combine(day, time(), self._zone).timestamp() for day in period)
        return first, last

    async def find_hits(
        self,
        query: IndexQuery,
        kind: DocumentKind,
        audience: str | None,
        limit: int,
        *,
        budget: SearchBudget = THOROUGH_BUDGET,
        vector_search: VectorSearch | None = None,
        skip_conversation: str = "",
        accept: Callable[[IndexHit], bool] | None = None,
    ) -> list[IndexHit]:
        """Return one hit per conversation, fact or file, best first. If `audience` is None, search all audiences."""
        finder = CandidateFinder(self._db, kind, audience)
        if not finder.passage_count or not query.terms:
            return []
        time_slice = TimeSlice()
        count = max(budget.documents, limit * 2)
        ids, weights = self._index.with_index_rebuild(
            lambda: finder.find_documents(query, count, budget, skip_conversation)
        )
        if vector_search:
            await time_slice.yield_if_expired()
            ids.update(id >> SLOT_BITS for id in vector_search.find_nearest(*finder.passage_range, count))
        documents = await self._score_documents(sorted(ids), query, weights, vector_search, budget, time_slice)
        documents = _sort_documents([document for document in documents if document.conversation != skip_conversation])
        for document in documents[: budget.dated_documents if query.spans else 0]:
            await time_slice.yield_if_expired()
            document.date_score = max(document.date_score, self._score_date_mentions(kind, document, query))
        hits: dict[str | None, IndexHit] = {}
        for document in _sort_documents(documents):
            key = document.conversation or document.name
            if len(hits) < limit and key not in hits:
                await time_slice.yield_if_expired()
                document_hits = (self._load_hit(kind, query, document, passage) for passage in document.passages)
                if hit := next(filter(accept, filter(None, document_hits)), None):
                    hits[key] = hit
        return list(hits.values())

    async def _score_documents(
        self,
        ids: list[int],
        query: IndexQuery,
        weights: ranking.QueryWeights,
        vector_search: VectorSearch | None,
        budget: SearchBudget,
        time_slice: TimeSlice,
    ) -> list[_ScoredDocument]:
        similarities: dict[int, float] = {}
        rows_by_document = {}
        document_sql = "SELECT id, conversation, name, at FROM search_documents WHERE id = ?"
        passage_sql = "SELECT id, terms, iif(seq, speaker, '') FROM search_passages WHERE id BETWEEN ? AND ?"
        for id in ids:
            await time_slice.yield_if_expired()
            span = expand_id_range(id, id, SLOT_BITS)
            for document in self._db.fetch_all(document_sql, (id,)):
                if rows := self._db.fetch_all(passage_sql, span):
                    rows_by_document[document] = rows
            if vector_search:
                similarities |= vector_search.get_similarities(*span)
        all_rows = [row for rows in rows_by_document.values() for row in rows]
        semantic_scores = ranking.score_similarities(similarities)
        if vector_search and vector_search.query_words and len(semantic_scores) >= ranking.MIN_SAMPLE_SIZE:
            word_scores = await self._score_words(vector_search, semantic_scores, all_rows, weights, budget, time_slice)
            semantic_scores = ranking.apply_word_scores(word_scores, semantic_scores)
        query_speakers = {name for name in {row[2] for row in all_rows} if self._is_speaker_in_query(name, query)}
        documents = []
        for (id, conversation, name, at), rows in rows_by_document.items():
            await time_slice.yield_if_expired()
            passage_ids, passage_terms, _ = zip(*rows, strict=True)
            bonuses = [semantic_scores.get(passage_id, ranking.NO_SEMANTIC_SCORE) for passage_id in passage_ids]
            factors = [
                ranking.get_score_factor(terms, is_other_speaker=bool(query_speakers) and speaker not in query_speakers)
                for _, terms, speaker in rows
            ]
            score, passage_scores = ranking.score_document(passage_terms, bonuses, factors, weights)
            passages = [
                (passage_ids[index], passage_terms[index], similarities.get(passage_ids[index], 0))
                for index in heapq.nlargest(_PASSAGES_PER_DOCUMENT, range(len(rows)), key=passage_scores.__getitem__)
            ]
            if query.is_date_only:
                score *= 0.1
            date_score = ranking.score_date_proximity(at, query.spans)
            documents.append(_ScoredDocument(id, conversation, name, at, score, date_score, passages))
        return documents

    async def _score_words(
        self,
        vector_search: VectorSearch,
        semantic_scores: dict[int, ranking.SemanticScore],
        passage_rows: list[Any],
        weights: ranking.QueryWeights,
        budget: SearchBudget,
        time_slice: TimeSlice,
    ) -> dict[int, float]:
        """Compare the likeliest passages with the query word by word, and return their scores by id."""
        idfs = {term.needle: term.passage_idf for term in weights.terms}
        estimates = {}
        for id, terms, _ in passage_rows:
            if id in semantic_scores:
                await time_slice.yield_if_expired()
                estimates[id] = semantic_scores[id].bonus + sum(idf for needle, idf in idfs.items() if needle in terms)

        def get_word_weight(word: str) -> float:
            terms = self._tokenizer.extract_terms(word)
            return max((idfs.get(f" {term} ", ranking.STOP_WORD_IDF) for term in terms), default=0)

        return await vector_search.score_by_word(select_top(estimates, estimates, budget.passages), get_word_weight)

    def _score_date_mentions(self, kind: DocumentKind, document: _ScoredDocument, query: IndexQuery) -> float:
        """Return the date score of the best passages by their text: "last month", written in April, means March."""
        scores = [0.0]
        for id, _, _ in document.passages:
            if hit := load_passage_hit(self._db, kind, id, document.conversation, document.name):
                periods, _ = extract_periods(hit.text, datetime.fromtimestamp(hit.at, self._zone).date())
                scores += (ranking.score_date_mention(self._to_span(period), query.spans) for period in periods[:1])
        return max(scores)

    def _is_speaker_in_query(self, speaker: str, query: IndexQuery) -> bool:
        """Return whether `query` names `speaker`. A single character of a Chinese name does not count."""
        return any(len(term) > 1 and term in query.terms for term in self._tokenizer.extract_terms(speaker))

    def _load_hit(
        self, kind: DocumentKind, query: IndexQuery, document: _ScoredDocument, passage: tuple[int, str, float]
    ) -> IndexHit | None:
        """Return the hit for `passage`, or None if it has just been deleted."""
        id, terms, similarity = passage
        if not (hit := load_passage_hit(self._db, kind, id, document.conversation, document.name)):
            return None
        matched = tuple(term for term in query.terms if f" {term} " in terms)
        return replace(hit, score=round(document.score, 3), matched=matched, similarity=round(similarity, 3))

    def find_related_fact_ids(self, text: str, audience: str, limit: int) -> list[int]:
        """Return the ids of the `limit` facts that share the most rare terms with `text`, in no particular order."""
        finder = CandidateFinder(self._db, "fact", audience)
        if not finder.passage_count:
            return []
        query = replace(self.parse_query(text), spans=[])
        ids, _ = self._index.with_index_rebuild(lambda: finder.find_documents(query, limit, THOROUGH_BUDGET))
        sql = "SELECT DISTINCT name FROM search_documents WHERE id IN (SELECT value FROM json_each(?))"
        return [int(name) for (name,) in self._db.fetch_all(sql, (str(list(ids)),))]

    def find_messages_with_terms(self, terms: list[str], audience: str, max_matches: int) -> list[tuple[str, int]]:
        """Return the conversation and sequence number of the messages that contain three quarters of `terms`.

        Return none if there are more than `max_matches`, because the terms are then a common phrase.
        """
        finder = CandidateFinder(self._db, "conversation", audience)
        terms = terms[:_MAX_TERMS]
        if not finder.passage_count or not terms:
            return []
        required_count = math.ceil(len(terms) * 0.75)
        group_count = len(terms) - required_count + 1  # a passage that lacks fewer terms has all those of one group
        groups = {tuple(terms), *(tuple(terms[start::group_count]) for start in range(group_count))}
        max_postings = THOROUGH_BUDGET.postings // len(terms)
        ids = {id for group in groups for id in finder.find_passage_ids(group, max_postings)}
        match_count_sql = " + ".join(["sign(instr(terms, ?))"] * len(terms))
        rows = self._db.fetch_all(
            "SELECT conversation, seq FROM search_passages p CROSS JOIN search_documents d ON d.id = p.id >> 6"
            f" WHERE p.id IN (SELECT value FROM json_each(?)) AND {match_count_sql} >= ?",
            (str(list(ids)), *(f" {term} " for term in terms), required_count),
        )
        return rows if len(rows) <= max_matches else []

    def list_recent_speakers(self, audience: str | None) -> list[str]:
        """Return the distinct speaker names of the newest messages."""
        sql = "SELECT speaker FROM search_passages WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 200"
        span = CandidateFinder(self._db, "conversation", audience).passage_range
        rows = self._db.fetch_all(f"SELECT DISTINCT speaker FROM ({sql}) WHERE speaker != ''", span)
        return [name for (name,) in rows]


def _sort_documents(documents: list[_ScoredDocument]) -> list[_ScoredDocument]:
    """Return `documents` by descending score. Ties go to the latest time, then to the highest id."""
    return sorted(documents, key=lambda document: (document.score, document.at, document.id), reverse=True)


def load_passage_hit(
    db: Database, kind: DocumentKind, id: int, conversation: str | None, name: str | None = None
) -> IndexHit | None:
    """Return an unscored hit for the passage `id`, or None if it was deleted, even if its id is in use again."""
    rows = db.fetch_all(
        "SELECT p.seq, p.start, p.stop, p.at, p.role, p.speaker, p.untrusted, p.text, e.body, c.title, c.source"
        f" FROM search_passages p CROSS JOIN search_documents d ON d.id = p.id >> {SLOT_BITS}"
        " LEFT JOIN events e ON e.conversation = ?1 AND e.seq = p.seq LEFT JOIN conversations c ON c.id = ?1"
        " WHERE p.id = ?2 AND d.conversation IS ?1 AND d.name IS ?3 AND ifnull(p.text, e.body) IS NOT NULL",
        (conversation, id, name),
    )
    if not rows:
        return None
    seq, start, stop, at, role, speaker, untrusted, text, body, title, source = rows[0]
    return IndexHit(
        kind=kind,
        session_id=conversation or "",
        name=name or "",
        title=(title or "") if conversation else speaker,
        source=source or "",
        message=seq,
        role=role,
        speaker=speaker if conversation else "",
        at=at,
        text=(extract_message(decode_event(body))[2][start:stop] if body else text).strip(),
        untrusted=untrusted,
        score=0,
    )
