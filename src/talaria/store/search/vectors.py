"""Stores the embeddings of passages, quantized to one byte per dimension, and those of their words."""

import asyncio
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import pairwise

from msgspec import Struct

from talaria.store.database import Database
from talaria.store.event_log import decode_event
from talaria.store.key_value import KeyValueStore
from talaria.store.nonblocking import run_in_batches
from talaria.store.search.indexer import SLOT_BITS, extract_message
from talaria.store.search.passages import PASSAGE_CHARS
from talaria.util.extras import require_extra

MAX_SCANNED_PASSAGES = 30_000  # a nearest-neighbor search scans only this many of the newest passages
_MODEL_KEY = "search:model"
_DELETED_VECTORS_PER_STEP = 50
_DISTANCE = "vec_distance_cosine(vec_int8(vector), vec_int8(?1))"


class TextEmbedding(Struct):
    embedding: list[float]
    index: int = 0
    words: dict[str, list[float]] = {}  # for a query, the vector of each word
    packed: bytes = b""  # for a passage, its packed word vectors


def quantize_vector(vector: Sequence[float]) -> bytes:
    scale = 127 / (max(map(abs, vector)) or 1)
    return array("b", [round(value * scale) for value in vector]).tobytes()


@dataclass(frozen=True)
class SqliteVectorSearch:
    """A `VectorSearch` that compares the query's `vector` with the stored ones, using sqlite-vec."""

    db: Database
    vector: bytes
    query_words: Mapping[str, Sequence[float]]
    relevance_threshold: float

    def find_nearest(self, first: int, last: int, limit: int) -> list[int]:
        newest_sql = (
            f"SELECT id, {_DISTANCE} AS distance FROM search_vectors WHERE id BETWEEN ?2 AND ?3 ORDER BY id DESC"
        )
        sql = (
            f"SELECT id FROM ({newest_sql} LIMIT {MAX_SCANNED_PASSAGES})"
            " WHERE distance IS NOT NULL ORDER BY distance LIMIT ?4"
        )
        return [id for (id,) in self.db.fetch_all(sql, (self.vector, first, last, limit))]

    def get_similarities(self, first: int, last: int) -> dict[int, float]:
        sql = f"SELECT id, ifnull(1 - {_DISTANCE}, 0) FROM search_vectors WHERE id BETWEEN ?2 AND ?3"
        return dict(self.db.fetch_all(sql, (self.vector, first, last)))

    async def score_by_word(self, ids: list[int], get_word_weight: Callable[[str], float]) -> dict[int, float]:
        sql = "SELECT id, vectors FROM search_words WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"
        if not (vectors_by_id := dict(self.db.fetch_all(sql, (str(ids),)))):
            return {}
        weights = list(map(get_word_weight, self.query_words))
        return await asyncio.to_thread(self._score_word_vectors, vectors_by_id, weights)

    def _score_word_vectors(self, vectors_by_id: dict[int, bytes], weights: list[float]) -> dict[int, float]:
        from talaria.store.search.word_vectors import compute_max_similarities, score_passages

        cosines = compute_max_similarities(list(self.query_words.values()), list(vectors_by_id.values()))
        is_next_adjacent = [
            id + 1 == next_id and id >> SLOT_BITS == next_id >> SLOT_BITS for id, next_id in pairwise(vectors_by_id)
        ]
        scores = score_passages(cosines, weights, is_next_adjacent)
        return dict(zip(vectors_by_id, scores, strict=True))


class VectorStore:
    def __init__(self, db: Database) -> None:
        require_extra("memory.embeddings", "embeddings", "sqlite_vec")
        sqlite_vec = import_module("sqlite_vec")
        self._db = db
        self._values = KeyValueStore(db)
        db.connection.enable_load_extension(True)
        db.connection.load_extension(sqlite_vec.loadable_path())
        db.connection.enable_load_extension(False)

    @property
    def model(self) -> str:
        """The name of the model that produced the stored vectors."""
        return (self._values.get(_MODEL_KEY, str) or "").rpartition(" ")[0]

    def set_model(self, model: str, dimensions: int = 0) -> None:
        """Record `model`. If it changed, delete all vectors, because those of different models are not comparable."""
        if self._values.get(_MODEL_KEY, str) != f"{model} {dimensions}":
            with self._db.transaction():
                self._delete_vectors(-1)
                self._values.set(_MODEL_KEY, f"{model} {dimensions}")

    async def switch_model(self, model: str) -> None:
        """Record `model` unless it is the current one, and delete the vectors in short transactions."""

        def iterate_steps() -> Iterator[None]:
            while self.model != model:  # another task may complete the same switch
                if not self._delete_vectors(_DELETED_VECTORS_PER_STEP):
                    self.set_model(model)
                yield

        if self.model != model:
            await run_in_batches(self._db, iterate_steps())

    def _delete_vectors(self, limit: int) -> int:
        """Delete up to `limit` vectors, or all if it is negative, and return their count."""
        selection = "id IN (SELECT id FROM search_vectors ORDER BY id LIMIT ?)"
        self._db.execute(f"UPDATE search_passages SET embedded = 0 WHERE {selection}", (limit,))
        return self._db.execute(f"DELETE FROM search_vectors WHERE {selection}", (limit,))

    def list_recent_user_texts(self, limit: int) -> list[str]:
        """Return the first `PASSAGE_CHARS` characters of the newest user messages."""
        rows = self._db.fetch_all("SELECT body FROM events WHERE kind = 'input' ORDER BY id DESC LIMIT ?", (limit,))
        return [extract_message(decode_event(body))[2][:PASSAGE_CHARS] for (body,) in rows]

    def list_unembedded(self, limit: int) -> list[tuple[int, str, str]]:
        """Return the id, terms and text of passages without a vector: files and facts, then the newest messages."""

        @cache  # a long message has many passages
        def load_message_text(conversation: str, seq: int) -> str:
            sql = "SELECT body FROM events WHERE conversation = ? AND seq = ?"
            body = self._db.fetch_value(sql, (conversation, seq))
            return extract_message(decode_event(body))[2] if body else ""

        rows = self._db.fetch_all(
            "SELECT p.id, p.terms, p.start, p.stop, p.text, d.conversation, p.seq FROM search_passages p"
            " CROSS JOIN search_documents d ON d.id = p.id >> 6"
            " WHERE NOT embedded AND role != 'tool' ORDER BY p.id DESC LIMIT ?",
            (limit,),
        )
        return [
            (id, terms, text or load_message_text(conversation, seq)[start:stop])
            for id, terms, start, stop, text, conversation, seq in rows
        ]

    def count_unembedded(self) -> int:
        return int(self._db.fetch_value("SELECT count(*) FROM search_passages WHERE NOT embedded AND role != 'tool'"))

    def save_embeddings(
        self, model: str, passages: Sequence[tuple[int, str, str]], embeddings: Sequence[TextEmbedding]
    ) -> None:
        """Store an embedding for each of `passages`, except those that were deleted or replaced in the meantime."""
        with self._db.transaction():
            self.set_model(model, len(embeddings[0].embedding))
            for (id, terms, _), embedding in zip(passages, embeddings, strict=True):
                if self._db.execute("UPDATE search_passages SET embedded = 1 WHERE id = ? AND terms = ?", (id, terms)):
                    self._db.execute(
                        "REPLACE INTO search_vectors VALUES (?, ?)", (id, quantize_vector(embedding.embedding))
                    )
                    if embedding.packed:
                        self._db.execute("REPLACE INTO search_words VALUES (?, ?)", (id, embedding.packed))

    def create_search(self, model: str, query: TextEmbedding, relevance_threshold: float) -> SqliteVectorSearch:
        self.set_model(model, len(query.embedding))
        return SqliteVectorSearch(self._db, quantize_vector(query.embedding), query.words, relevance_threshold)
