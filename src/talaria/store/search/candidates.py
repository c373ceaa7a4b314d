"""Selects the documents that a search scores in full, from posting lists of bounded length."""

import heapq
from collections.abc import Iterable

import msgspec

from talaria.store.database import Database
from talaria.store.search import ranking
from talaria.store.search.indexer import DOCUMENT_BITS, SLOT_BITS, DocumentKind, expand_id_range, get_partition_range
from talaria.store.search.query_types import IndexQuery, SearchBudget

_decode_ids = msgspec.json.Decoder(list[int]).decode


class CandidateFinder:
    """Reads the partition of `kind` and `audience`, or those of all audiences if `audience` is None."""

    def __init__(self, db: Database, kind: DocumentKind, audience: str | None) -> None:
        self._db = db
        sql = "SELECT min(id), max(id), total(documents), total(passages), total(size) FROM search_shelves WHERE"
        if audience is None:
            rows = db.fetch_all(f"{sql} id BETWEEN ? AND ?", get_partition_range(kind))
        else:
            rows = db.fetch_all(f"{sql} kind = ? AND audience = ?", (kind, audience))
        first, last, self._document_count, self.passage_count, self._size = rows[0]
        self._document_range = expand_id_range(first or 0, last or 0, DOCUMENT_BITS)
        self.passage_range = expand_id_range(*self._document_range, SLOT_BITS)

    def find_documents(
        self, query: IndexQuery, count: int, budget: SearchBudget, skip_conversation: str = ""
    ) -> tuple[set[int], ranking.QueryWeights]:
        """Return the ids of the `count` likeliest documents and of some from the query's dates, and the term weights.

        The partition must not be empty.
        """
        postings, terms = self._load_postings(query, budget)
        estimates = _estimate_scores(postings, terms)
        for (id,) in self._db.fetch_all("SELECT id FROM search_documents WHERE conversation = ?", (skip_conversation,)):
            estimates.pop(id, None)
        sql = "SELECT id FROM search_documents WHERE at >= ? AND at < ? AND +id BETWEEN ? AND ? ORDER BY at DESC"
        ids_in_period = [
            id
            for span in query.spans
            for (id,) in self._db.fetch_all(f"{sql} LIMIT 2000", (*span, *self._document_range))
        ]
        ids = {*select_top(estimates, estimates, count), *select_top(ids_in_period, estimates, count // 2)}
        average_sizes = (self._size / self._document_count, self._size / self.passage_count)
        return ids, ranking.QueryWeights(terms, query.pairs, *average_sizes)

    def find_passage_ids(self, terms: Iterable[str], limit: int) -> list[int]:
        """Return the ids of the newest passages with all `terms`, which contain no quotes and so need no escaping."""
        sql = "SELECT rowid FROM search_terms(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?"
        bindings = (" ".join(f'"{term}"' for term in terms), *self.passage_range, limit)
        return _decode_ids(self._db.fetch_value(f"SELECT json_group_array(rowid) FROM ({sql})", bindings))

    def _load_postings(self, query: IndexQuery, budget: SearchBudget) -> tuple[list[set[int]], list[ranking.QueryTerm]]:
        """Return the passage ids and the statistics of each term of `query`."""
        max_postings = budget.postings // max(len(query.terms), 4)
        postings = {}
        terms = []
        common_terms = set()
        for term in query.terms:
            ids = self.find_passage_ids([term], max_postings)
            scale = 1.0
            if len(ids) == max_postings:  # the list is truncated, so extrapolate from the newest documents
                sql = "SELECT count(*) FROM search_documents WHERE id BETWEEN ? AND ?"
                newest_count = self._db.fetch_value(sql, (min(ids) >> SLOT_BITS, self._document_range[1]))
                scale = self._document_count / max(newest_count, 1)
                common_terms.add(term)
            document_frequency = len({id >> SLOT_BITS for id in ids}) * scale
            postings[term] = set(ids)
            document_idf = ranking.compute_idf(document_frequency, self._document_count)
            passage_idf = ranking.compute_idf(len(ids) * scale, self.passage_count)
            terms.append(ranking.QueryTerm(f" {term} ", document_idf, passage_idf, ranking.build_term_forms(term)))
        rarest = [
            term.needle.strip()
            for term in sorted(terms, key=lambda term: -term.passage_idf)
            if postings[term.needle.strip()]
        ]
        groups = [rarest[:4], rarest[:2], rarest[:3:2], rarest[1:3], rarest[:4:3]]
        intersections = dict.fromkeys(
            tuple(group) for group in groups if len(group) > 1 and common_terms.intersection(group)
        )
        for group in list(intersections)[: budget.intersections]:  # finds passages older than the truncated lists
            ids = self.find_passage_ids(group, max_postings // 4)
            for term in group:
                postings[term].update(ids)
        return list(postings.values()), terms


def _estimate_scores(postings: list[set[int]], terms: list[ranking.QueryTerm]) -> dict[int, float]:
    """Return a cheap score for each document, from the IDF of the terms in it and in its best passage."""
    document_scores: dict[int, float] = {}
    passage_scores: dict[int, float] = {}
    for ids, term in zip(postings, terms, strict=True):
        for id in ids:
            passage_scores[id] = passage_scores.get(id, 0) + term.passage_idf
        for id in {id >> SLOT_BITS for id in ids}:
            document_scores[id] = document_scores.get(id, 0) + term.document_idf / 2
    best_passage_scores = {
        id >> SLOT_BITS: passage_scores[id] for id in sorted(passage_scores, key=passage_scores.__getitem__)
    }
    return {id: value + best_passage_scores[id] for id, value in document_scores.items()}


def select_top(ids: Iterable[int], scores: dict[int, float], count: int) -> list[int]:
    """Return the `count` ids with the highest `scores`. Ties go to the newest."""
    return heapq.nlargest(count, ids, key=lambda id: (scores.get(id, 0), id))
