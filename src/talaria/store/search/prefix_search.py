"""Finds conversations by their title, and messages by the start of a word, for a search box."""

from collections.abc import Iterator

from msgspec.structs import replace

from talaria.store.search.indexer import DOCUMENT_BITS, SLOT_BITS, SearchIndex, expand_id_range, get_partition_range
from talaria.store.search.query import IndexHit, load_passage_hit
from talaria.store.search.tokenizer import is_unspaced_text, normalize_text, split_words
from talaria.util.time_slice import TimeSlice

_MAX_WORDS = 8
_MIN_PREFIX_CHARS = 2  # a shorter prefix merges the posting lists of most terms
_MAX_SUFFIX_CHARS = 8  # the longest ending that stemming removes
_MAX_CANDIDATES = 300


class PrefixSearcher:
    """Matches a text if each word of `query` starts one of its words, or in a script without spaces occurs in it."""

    def __init__(self, index: SearchIndex, query: str) -> None:
        self._index = index
        self._tokenizer = index.tokenizer
        self._stems_by_prefix = {
            prefix: stems
            for prefix in split_words(query)[:_MAX_WORDS]
            if (stems := self._tokenizer.extract_terms(prefix))
        }

    async def find_title_hits(self, limit: int) -> list[IndexHit]:
        """Return the top-level conversations with a matching title, newest first. Other forms of a word match too."""
        hits: list[IndexHit] = []
        sql = "SELECT id, title, source, updated_at FROM conversations WHERE parent IS NULL ORDER BY updated_at DESC"
        time_slice = TimeSlice()
        for id, title, source, at in self._index.db.fetch_all(sql):
            await time_slice.yield_if_expired()
            if terms := self._match_text(title):
                hit = IndexHit(
                    kind="conversation",
                    session_id=id,
                    title=title,
                    source=source,
                    at=at,
                    text="",
                    score=0,
                    matched=terms,
                )
                hits.append(hit)
                if len(hits) == limit:
                    break
        return hits

    def find_message_hits(self, limit: int) -> list[IndexHit]:
        """Return the newest matching passage of up to `limit` conversations."""

        def collect_hits() -> list[IndexHit]:
            hits: dict[str, IndexHit] = {}
            for expression in self._build_expressions():
                for id, conversation in self._list_candidates(expression):
                    if len(hits) < limit and conversation not in hits and (hit := self._load_hit(id, conversation)):
                        hits[conversation] = hit
            return list(hits.values())

        return self._index.with_index_rebuild(collect_hits)

    def _match_text(self, text: str) -> tuple[str, ...]:
        """Return the search terms of the matching words in `text`, or none unless every prefix matches."""
        normalized_text = normalize_text(text)
        if not all(
            stems[0][:2] in normalized_text or prefix in normalized_text
            for prefix, stems in self._stems_by_prefix.items()
        ):
            return ()
        words = split_words(text)
        terms: list[str] = []
        for prefix, stems in self._stems_by_prefix.items():
            if is_unspaced_text(prefix):
                matches = stems if prefix in normalized_text else []
            else:
                matches = [
                    term
                    for word in words
                    if word[0] == prefix[0]
                    for term in self._tokenizer.extract_terms(word)
                    if word.startswith(prefix) or term in stems
                ]
            if not matches:
                return ()
            terms += matches
        return tuple(dict.fromkeys(terms))

    def _build_expressions(self) -> Iterator[str]:
        """Yield FTS5 queries for the candidates, the most selective first. Terms have no quotes to escape.

        The index holds stems. A prefix is either the start of a stem, or a stem with the start of an ending.
        """
        narrow_groups = []
        wide_groups = []
        for prefix, stems in self._stems_by_prefix.items():
            if is_unspaced_text(prefix):
                narrow_groups.append(" AND ".join(f'"{gram}"' for gram in stems))
                wide_groups.append(narrow_groups[-1])
            elif len(prefix) >= _MIN_PREFIX_CHARS:
                lengths = range(max(len(prefix) - _MAX_SUFFIX_CHARS, _MIN_PREFIX_CHARS), len(prefix))
                narrow_groups.append(f'("{prefix}"* OR "{stems[0]}")')
                alternatives = [narrow_groups[-1], *(f'"{prefix[:length]}"' for length in lengths)]
                if len(prefix) > _MIN_PREFIX_CHARS + 1:  # stemming may change a letter: happy, замок
                    alternatives.append(f'"{prefix[:-1]}"*')
                wide_groups.append(f"({' OR '.join(alternatives)})")
        yield from filter(None, dict.fromkeys(map(" AND ".join, (narrow_groups, wide_groups))))

    def _list_candidates(self, expression: str) -> list[tuple[int, str]]:
        """Return the id and conversation of the newest passages that match the FTS5 query `expression`."""
        sql = (
            "SELECT passage.id, conversation FROM (SELECT rowid AS id FROM search_terms(?)"
            " WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?) passage"
            f" JOIN search_documents d ON d.id = passage.id >> {SLOT_BITS} ORDER BY d.at DESC, passage.id DESC"
        )
        id_range = expand_id_range(*get_partition_range("conversation"), DOCUMENT_BITS + SLOT_BITS)
        return self._index.db.fetch_all(sql, (expression, *id_range, _MAX_CANDIDATES))

    def _load_hit(self, id: int, conversation: str) -> IndexHit | None:
        hit = load_passage_hit(self._index.db, "conversation", id, conversation)
        return replace(hit, matched=terms) if hit and (terms := self._match_text(hit.text)) else None
