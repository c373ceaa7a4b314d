"""Adds files to the search index and removes them, in short transactions.

A file is stored as one document for each of its parts. Their stamp is the file's fingerprint only once the last part is
stored, so a file whose indexing was interrupted looks changed. An empty stamp marks a document for deletion.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched

from msgspec import Struct

from talaria.core.errors import CorruptDatabaseError
from talaria.store.nonblocking import run_in_batches
from talaria.store.search.eraser import PassageEraser
from talaria.store.search.indexer import (
    DOCUMENT_BITS,
    SLOT_BITS,
    DocumentKind,
    SearchIndex,
    expand_id_range,
    get_partition_range,
)
from talaria.store.search.passages import Passage

_BATCH_CHARS = 50_000  # of terms, in one part and in one transaction
_DOCUMENTS_PER_STEP = 20


class FilePart(Struct):
    name: str
    fingerprint: str
    at: float
    index: int
    passages: list[Passage]
    char_count: int = 0  # of the terms of `passages`
    is_last: bool = False


def split_file(name: str, fingerprint: str, at: float, passages: Iterable[Passage]) -> Iterator[FilePart]:
    """Yield the parts of a file. An empty file has one."""
    part = FilePart(name, fingerprint, at, 0, [])
    for passage in passages:
        if len(part.passages) == 1 << SLOT_BITS or part.char_count >= _BATCH_CHARS:
            yield part
            part = FilePart(name, fingerprint, at, part.index + 1, [])
        part.passages.append(passage)
        part.char_count += len(passage.terms)
    part.is_last = True
    yield part


def take_batch(parts: Iterator[FilePart]) -> list[FilePart]:
    """Return the next `parts` that make one transaction, or an empty list at their end."""
    batch = []
    char_count = 0
    for part in parts:
        batch.append(part)
        char_count += max(part.char_count, _BATCH_CHARS // 100)
        if char_count >= _BATCH_CHARS:
            break
    return batch


class FileIndex:
    """The indexed files of one `kind`. Several processes may update it at the same time."""

    def __init__(self, index: SearchIndex, kind: DocumentKind, audience: str) -> None:
        self._index = index
        self._db = index.db
        self._kind = kind
        self._audience = audience
        self._id_range = expand_id_range(*get_partition_range(kind), DOCUMENT_BITS)

    def get_fingerprints(self) -> dict[str, str]:
        """Return the fingerprint of each file by name. That of an incomplete file matches no version of it."""
        sql = "SELECT name, stamp FROM search_documents WHERE id BETWEEN ? AND ?"
        return dict(self._db.iter_rows(sql, self._id_range))

    def add_parts(self, parts: list[FilePart]) -> None:
        """Store each of `parts` if exactly the preceding parts are stored. Otherwise another process has its file."""
        self._index.with_index_rebuild(lambda: self._insert_parts(parts))

    def _insert_parts(self, parts: list[FilePart]) -> None:
        where = "WHERE name = ?1 AND +id BETWEEN ?2 AND ?3"
        passages: list[tuple[int, Passage]] = []
        with self._db.transaction():
            for part in parts:
                bindings = (part.name, *self._id_range)
                partial_stamp = f"partial {part.fingerprint}"
                stamps = self._db.fetch_all(f"SELECT stamp FROM search_documents {where}", bindings)
                if stamps != [(partial_stamp,)] * part.index:
                    continue
                stamp = part.fingerprint if part.is_last else partial_stamp
                if part.is_last and part.index:
                    self._db.execute(f"UPDATE search_documents SET stamp = ?4 {where}", (*bindings, stamp))
                id = self._index.create_document(self._kind, self._audience, None, part.name, stamp, part.at)
                passages += enumerate(part.passages, id << SLOT_BITS)
            self._index.insert_passages(passages)

    async def delete_files(self, fingerprints: Mapping[str, str]) -> None:
        """Delete the files that still have these `fingerprints`."""
        try:
            await run_in_batches(self._db, self._iterate_delete_steps(fingerprints))
        except CorruptDatabaseError:
            self._index.repair_terms()
            await run_in_batches(self._db, self._iterate_delete_steps(fingerprints))

    def _iterate_delete_steps(self, fingerprints: Mapping[str, str]) -> Iterator[None]:
        ids = []
        sql = (
            "UPDATE search_documents SET stamp = ''"
            " WHERE name = ? AND stamp IN (?, '') AND +id BETWEEN ? AND ? RETURNING id"
        )
        for name, fingerprint in fingerprints.items():
            ids += [id for (id,) in self._db.fetch_all(sql, (name, fingerprint, *self._id_range))]
            yield
        eraser = PassageEraser(self._db, "d.id = ? AND d.stamp = ''", ids)
        for step_ids in batched(ids, _DOCUMENTS_PER_STEP, strict=False):
            yield from eraser.iterate_delete_steps(*step_ids)
            for id in step_ids:
                self._db.execute("DELETE FROM search_documents WHERE id = ? AND stamp = ''", (id,))
            yield
        yield from eraser.iterate_merge_steps()
