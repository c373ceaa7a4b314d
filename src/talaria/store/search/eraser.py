"""Deletes many passages in short steps, and leaves none of their terms in the database file.

FTS5's secure-delete option erases a passage's terms in place, at 5 to 10 µs for each character. Merging the whole index
erases them too, and is far cheaper per character. So a large deletion writes tombstones and then merges the index.
"""

from collections.abc import Iterable, Iterator

from talaria.store.database import Database
from talaria.store.key_value import KeyValueStore
from talaria.store.search.indexer import SLOT_BITS
from talaria.store.search.segments import merge_after_write, run_index_command

_MERGE_COST_RATIO = 500  # the characters that are merged in the time that erasing one in place takes
_ERASED_CHARS_PER_STEP = 1_500
_TOMBSTONE_CHARS_PER_STEP = 30_000
_MAX_PASSAGES_PER_STEP = 300
_MERGED_PAGES_PER_STEP = 50
_MIN_EARLY_MERGE_CHARS = 1_000_000
_PENDING_MERGE_KEY = "search:merge_pending"  # lets the next deletion finish a merge that was interrupted


class PassageEraser:
    """Deletes the passages of documents. Run its steps with `run_in_batches`, and `iterate_merge_steps` last.

    `condition` selects the rows `d` of search_documents. It has one parameter, for which `keys` lists all the values.
    """

    def __init__(self, db: Database, condition: str, keys: Iterable[str | int]) -> None:
        self._db = db
        self._values = KeyValueStore(db)
        self._select_sql = (
            "SELECT p.id, length(p.terms) FROM search_documents d CROSS JOIN search_passages p"
            f" ON p.id BETWEEN d.id << {SLOT_BITS} AND ((d.id + 1) << {SLOT_BITS}) - 1 WHERE {condition}"
        )
        self._uses_tombstones = self._is_merge_faster(keys)
        self._tombstone_chars = 0  # since the last merge

    def _get_index_chars(self) -> float:
        return float(self._db.fetch_value("SELECT total(size) FROM search_shelves"))

    def _is_merge_faster(self, keys: Iterable[str | int]) -> bool:
        remaining_chars = self._get_index_chars() / _MERGE_COST_RATIO
        for key in keys:
            for _, char_count in self._db.iter_rows(self._select_sql, (key,)):
                remaining_chars -= char_count
                if remaining_chars < 0:
                    return True
        return False

    def iterate_delete_steps(self, *keys: str | int) -> Iterator[None]:
        """Delete the passages for `keys`. There is no yield between finding that none is left and returning."""
        while char_counts := self._select_step_passages(keys):
            if self._uses_tombstones:
                self._values.set(_PENDING_MERGE_KEY, True)
                run_index_command(self._db, "secure-delete", 0)
            sql = "DELETE FROM search_passages WHERE id IN (SELECT value FROM json_each(?))"
            self._db.execute(sql, (str(list(char_counts)),))
            run_index_command(
                self._db, "secure-delete", 1
            )  # this also flushes the deletions, so the step includes them
            if self._uses_tombstones:
                merge_after_write(self._db, sum(char_counts.values()))
                self._tombstone_chars += sum(char_counts.values())
            yield
            # A merge step ends after it has written enough pages, so it is long if most of its input is deleted.
            if self._tombstone_chars > max(self._get_index_chars(), _MIN_EARLY_MERGE_CHARS):
                yield from self.iterate_merge_steps()

    def _select_step_passages(self, keys: Iterable[str | int]) -> dict[int, int]:
        """Return the length of the terms of each passage that the next step deletes, by id."""
        remaining_chars = _TOMBSTONE_CHARS_PER_STEP if self._uses_tombstones else _ERASED_CHARS_PER_STEP
        char_counts = {}
        for key in keys:
            for id, char_count in self._db.iter_rows(self._select_sql, (key,)):
                char_counts[id] = char_count
                remaining_chars -= char_count
                if remaining_chars <= 0 or len(char_counts) == _MAX_PASSAGES_PER_STEP:
                    return char_counts
        return char_counts

    def iterate_merge_steps(self) -> Iterator[None]:
        """Merge the index if this or an interrupted deletion left tombstones."""
        self._tombstone_chars = 0
        if not self._values.get(_PENDING_MERGE_KEY, bool):
            return
        page_count = -_MERGED_PAGES_PER_STEP  # a negative count starts a merge of all segments
        while run_index_command(self._db, "merge", page_count) >= 2:  # fewer changes mean that no work was left
            page_count = _MERGED_PAGES_PER_STEP
            yield
        self._values.delete(_PENDING_MERGE_KEY)
