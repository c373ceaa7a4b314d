"""Writes the search index. It reads the event log from a cursor, so an indexing error never loses a message.

A partition holds the documents of one kind and audience. A passage's id consists of its partition's id, its document's
number and its slot in that document.
"""

import logging
import math
from collections.abc import Callable, Iterable
from itertools import batched, groupby, islice
from operator import itemgetter
from typing import Any, Literal, get_args

from msgspec import structs

from talaria.core.errors import CorruptDatabaseError
from talaria.core.events import Event, Input, Notice, Reply, ToolFinished
from talaria.store.database import Database
from talaria.store.event_log import decode_event
from talaria.store.key_value import KeyValueStore
from talaria.store.search.passages import Passage, build_terms, iter_text_passages, split_passages
from talaria.store.search.segments import merge_after_write
from talaria.store.search.tokenizer import SearchTokenizer

logger = logging.getLogger(__name__)
DocumentKind = Literal["conversation", "fact", "note", "page"]

# The widths of the parts of a passage's id. The schema's triggers depend on them.
SLOT_BITS = 6
DOCUMENT_BITS = 32
AUDIENCE_BITS = 20
MESSAGE_CHARS = 100_000
RESULT_CHARS = 1_000
_BATCH_EVENTS = 300
_BATCH_SIZE = 48_000  # of the event bodies, in ASCII characters or their equivalent in indexing time
_BATCH_PASSAGES = 5  # of an event that is larger than `_BATCH_SIZE`
_MAX_DOCUMENT_SPAN_SECONDS = 12 * 3600
_CURSOR_KEY = "search:cursor"
_PARTIAL_EVENT_KEY = "search:partial_event"  # the id of a partly indexed event, and the index of its next passage
# The results of these tools repeat what is already indexed.
_UNINDEXED_TOOL_PREFIXES = ("memory", "session_search", "knowledge_", "read_result", "load_tools")
_SELECT_EVENTS = (
    "SELECT e.conversation, c.audience, e.id, e.seq, e.at, e.kind,"
    " iif(c.parent IS NULL AND e.kind IN ('input', 'reply', 'tool_finished', 'notice'), e.body, NULL)"
    " FROM events e CROSS JOIN conversations c ON c.id = e.conversation"
)
_SELECT_HIDDEN_SEQS = (  # the parameters are a conversation and a fact
    "SELECT seq FROM hidden_messages h CROSS JOIN events USING (conversation)"
    " WHERE h.conversation = ?1 AND h.fact = ?2 AND seq BETWEEN h.first AND ifnull(h.last, 1 << 62)"
)


def extract_message(event: Event) -> tuple[str, str, str]:
    """Return the role, speaker and searchable text of `event`, or empty strings if it is not indexed."""
    match event:
        case Input() if event.notice:
            return "tool", "", event.text[:RESULT_CHARS]
        case Input():
            return "user", event.actor.name, event.text[:MESSAGE_CHARS]
        case Reply():
            return "assistant", event.speaker, event.text[:MESSAGE_CHARS]
        case Notice(kind="said"):
            return "assistant", "", event.text[:MESSAGE_CHARS]
        case ToolFinished() if not event.name.startswith(_UNINDEXED_TOOL_PREFIXES):
            return "tool", "", event.text[:RESULT_CHARS]
    return "", "", ""


def get_partition_range(kind: DocumentKind) -> tuple[int, int]:
    first = get_args(DocumentKind).index(kind) << AUDIENCE_BITS
    return first, first + (1 << AUDIENCE_BITS) - 1


def expand_id_range(first: int, last: int, bits: int) -> tuple[int, int]:
    """Return the inclusive range of the ids made of a prefix from `first` to `last` and `bits` more bits."""
    return first << bits, ((last + 1) << bits) - 1


class SearchIndex:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.tokenizer = SearchTokenizer()
        self._values = KeyValueStore(db)

    def with_index_rebuild[T](self, operation: Callable[[], T]) -> T:
        """Return `operation()`. If the full-text index is corrupt, rebuild it from the passages and retry once."""
        try:
            return operation()
        except CorruptDatabaseError:
            if self.db.connection.in_transaction:
                raise
            self.repair_terms()
            return operation()

    def repair_terms(self) -> None:
        logger.warning("the search index is damaged; rebuilding it")
        self._rebuild_terms()

    def _rebuild_terms(self) -> None:
        self.db.execute("INSERT INTO search_terms (search_terms) VALUES ('rebuild')")

    def check_integrity(self) -> None:
        """Raise `CorruptDatabaseError` unless the full-text index is consistent with the passages."""
        self.db.execute("INSERT INTO search_terms (search_terms, rank) VALUES ('integrity-check', 1)")

    def clear(self) -> None:
        """Empty the index. `index_new_events` then reads the event log from its start."""
        with self.db.transaction():
            # Without its triggers, a table is emptied in one step, even if the full-text index is corrupt.
            triggers = self.db.fetch_all(
                "SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' AND name GLOB 'search_*'"
            )
            for name, _ in triggers:
                self.db.execute(f"DROP TRIGGER {name}")
            for table in ("words", "vectors", "passages", "documents", "shelves"):
                self.db.execute(f"DELETE FROM search_{table}")
            for _, sql in triggers:
                self.db.execute(sql)
            self._rebuild_terms()
            self._values.delete(_CURSOR_KEY)
            self._values.delete(_PARTIAL_EVENT_KEY)

    def index_new_events(self) -> bool:
        """Index one batch of new events. Return True if more may remain."""
        newest_id = self.db.fetch_value("SELECT max(id) FROM events") or 0
        return newest_id > (self._values.get(_CURSOR_KEY, int) or 0) and self.with_index_rebuild(self._index_batch)

    def index_all_events(self) -> None:
        while self.index_new_events():
            pass

    def _index_batch(self) -> bool:
        with self.db.transaction():
            rows, batch_size = self._read_batch()
            if not rows:
                return False
            if batch_size <= _BATCH_SIZE:
                for _, events in groupby(rows, itemgetter(0)):
                    self._add_events(list(events))
            elif not self._add_large_event(rows[0]):
                return True
            self._values.set(_CURSOR_KEY, rows[-1][2])
            return bool(self.db.fetch_value("SELECT 1 FROM events WHERE id > ? LIMIT 1", (rows[-1][2],)))

    def _read_batch(self) -> tuple[list[Any], int]:
        """Return the next events and the size of their bodies. Only a single event may exceed `_BATCH_SIZE`."""
        rows: list[Any] = []
        batch_size = 0
        sql = f"{_SELECT_EVENTS} WHERE e.id > ? ORDER BY e.id LIMIT {_BATCH_EVENTS}"
        for row in self.db.iter_rows(sql, (self._values.get(_CURSOR_KEY, int) or 0,)):
            body = row[-1] or ""
            body_size = len(body) if body.isascii() else len(body.encode()) * 2  # n-grams multiply the terms
            if rows and batch_size + body_size > _BATCH_SIZE:
                break
            rows.append(row)
            batch_size += body_size
        return rows, batch_size

    def _add_large_event(self, row: Any) -> bool:
        """Index the next passages of one event. Return whether it is complete."""
        _, _, id, *_, body = row
        partial_id, start = self._values.get(_PARTIAL_EVENT_KEY, tuple[int, int]) or (id, 0)
        start = start if partial_id == id else 0
        stop = start + _BATCH_PASSAGES
        self._add_events([row], start, stop)
        if len(list(split_passages(extract_message(decode_event(body))[2]))) > stop:
            self._values.set(_PARTIAL_EVENT_KEY, (id, stop))
            return False
        self._values.delete(_PARTIAL_EVENT_KEY)
        return True

    def _add_events(self, rows: list[Any], start: int = 0, stop: int | None = None) -> None:
        """Index the passages from `start` to `stop` of each of the new events in `rows`, all of one conversation."""
        last_document = self._get_last_document(rows[0][0])
        passages, untrusted_source = self._build_passages(rows, last_document[2], start, stop)
        self._append_passages(rows[0], last_document, passages, untrusted_source)

    def _get_last_document(self, conversation: str) -> Any:
        """Return the id, start time and untrusted source of the newest document of `conversation`."""
        sql = "SELECT id, at, stamp FROM search_documents WHERE conversation = ? ORDER BY id DESC LIMIT 1"
        return next(iter(self.db.fetch_all(sql, (conversation,))), (0, 0, ""))

    def _build_passages(
        self, rows: list[Any], untrusted_source: str, start: int = 0, stop: int | None = None
    ) -> tuple[list[Passage], str]:
        """Return the passages of the events in `rows`, and the conversation's first untrusted source after them."""
        conversation = rows[0][0]
        passages = []
        has_hidden = self._has_hidden_messages(conversation)
        for *_, seq, at, kind, body in rows:
            if has_hidden and kind == "turn_ended":
                sql = "UPDATE hidden_messages SET last = ?2 WHERE conversation = ?1 AND last IS NULL AND first <= ?2"
                self.db.execute(sql, (conversation, seq))
            if not body:
                continue
            event = decode_event(body)
            source = getattr(event, "untrusted", "")
            untrusted_source = untrusted_source or source
            if has_hidden and self.is_hidden(conversation, seq):
                continue
            role, speaker, text = extract_message(event)
            if role != "user":  # later replies and tool results may repeat untrusted content
                source = source or untrusted_source
            for first, last in islice(split_passages(text), start, stop):
                if terms := build_terms(self.tokenizer, speaker, text[first:last]):
                    passages.append(Passage(seq, first, last, at, role, speaker, source, terms, None))
        return passages, untrusted_source

    def _append_passages(
        self, event_row: Any, last_document: Any, passages: list[Passage], untrusted_source: str
    ) -> None:
        """Add `passages` to the conversation of `event_row`, and record its first `untrusted_source`."""
        conversation, audience, _, _, event_at, *_ = event_row
        document, started_at, stored_source = last_document
        slot = self._get_next_slot(document)
        new_passages = []
        for passage in passages:
            is_full = slot >= 1 << SLOT_BITS
            if is_full or abs(passage.at - started_at) > _MAX_DOCUMENT_SPAN_SECONDS or not document:
                started_at = passage.at
                slot = 0
                document = self.create_document(
                    "conversation", audience, conversation, None, untrusted_source, started_at
                )
            new_passages.append((document << SLOT_BITS | slot, passage))
            slot += 1
        self.insert_passages(new_passages)
        if untrusted_source != stored_source and not document:
            self.create_document("conversation", audience, conversation, None, untrusted_source, event_at)
        elif untrusted_source != stored_source:
            self.db.execute("UPDATE search_documents SET stamp = ? WHERE id = ?", (untrusted_source, document))

    def _get_next_slot(self, document: int) -> int:
        first, last = expand_id_range(document, document, SLOT_BITS)
        last_used_id = self.db.fetch_value(
            "SELECT max(id) FROM search_passages WHERE id BETWEEN ? AND ?", (first, last)
        )
        return last_used_id - first + 1 if last_used_id else 0

    def create_document(
        self, kind: DocumentKind, audience: str, conversation: str | None, name: str | None, fingerprint: str, at: float
    ) -> int:
        sql = "UPDATE search_shelves SET documents = documents + 1 WHERE kind = ? AND audience = ? RETURNING id"
        if (partition := self.db.fetch_value(sql, (kind, audience))) is None:
            sql = "SELECT ifnull(max(id), ?1) + 1 FROM search_shelves WHERE id BETWEEN ?1 AND ?2"
            partition = self.db.fetch_value(sql, get_partition_range(kind))
            self.db.execute("INSERT INTO search_shelves VALUES (?, ?, ?, 1, 0, 0)", (partition, kind, audience))
        sql = "SELECT ifnull(max(id), ?1) + 1 FROM search_documents WHERE id BETWEEN ?1 AND ?2"
        id: int = self.db.fetch_value(sql, expand_id_range(partition, partition, DOCUMENT_BITS))
        self.db.execute(
            "INSERT INTO search_documents VALUES (?, ?, ?, ?, ?)", (id, conversation, name, fingerprint, at)
        )
        return id

    def insert_passages(self, passages: list[tuple[int, Passage]]) -> None:
        """Insert `passages` of one partition. Terms come last: most other statements make FTS5 flush a segment."""
        if not passages:
            return
        size = sum(len(passage.terms) for _, passage in passages)
        partition = passages[0][0] >> (SLOT_BITS + DOCUMENT_BITS)
        sql = "UPDATE search_shelves SET passages = passages + ?, size = size + ? WHERE id = ?"
        self.db.execute(sql, (len(passages), size, partition))
        for id, passage in passages:
            self.db.execute(f"INSERT INTO search_passages VALUES ({'?, ' * 10}0)", (id, *structs.astuple(passage)))
        for id, passage in passages:
            self.db.execute("INSERT INTO search_terms (rowid, terms) VALUES (?, ?)", (id, passage.terms))
        merge_after_write(self.db, size)

    def put_fact(self, audience: str, id: int, text: str, at: float) -> None:
        """Index a fact, replacing its previous version."""
        with self.db.transaction():
            self.delete_fact(id)
            for passages in batched(iter_text_passages(self.tokenizer, text, at), 1 << SLOT_BITS, strict=False):
                document = self.create_document("fact", audience, None, str(id), "", at)
                self.insert_passages(list(enumerate(passages, document << SLOT_BITS)))

    def delete_fact(self, id: int) -> None:
        sql = "DELETE FROM search_documents WHERE name = ? AND id BETWEEN ? AND ?"
        self.db.execute(sql, (str(id), *expand_id_range(*get_partition_range("fact"), DOCUMENT_BITS)))

    def count_passages(self) -> dict[str, int]:
        """Return the number of passages of each kind."""
        return dict(self.db.fetch_all("SELECT kind, sum(passages) FROM search_shelves GROUP BY kind"))

    def _has_hidden_messages(self, conversation: str) -> bool:
        sql = "SELECT 1 FROM hidden_messages WHERE conversation = ? LIMIT 1"
        return bool(self.db.fetch_value(sql, (conversation,)))

    def is_hidden(self, conversation: str, seq: int) -> bool:
        sql = "SELECT 1 FROM hidden_messages WHERE conversation = ?1 AND ?2 BETWEEN first AND ifnull(last, ?2)"
        return bool(self.db.fetch_value(sql, (conversation, seq)))

    def hide_messages(self, fact: int, messages: Iterable[tuple[str, int]], turns: Iterable[tuple[str, int]]) -> None:
        """Remove `messages` and `turns` from the index, because they state the forgotten `fact`.

        Both are (conversation, sequence number) pairs. A turn is removed from that event to its end.
        """
        turn_end_sql = "SELECT min(seq) FROM events WHERE conversation = ? AND seq >= ? AND kind = 'turn_ended'"
        spans = [(conversation, seq, seq) for conversation, seq in messages]
        for conversation, seq in turns:
            spans.append((conversation, seq, self.db.fetch_value(turn_end_sql, (conversation, seq))))
        for span in spans:
            self.db.execute("INSERT INTO hidden_messages VALUES (?, ?, ?, ?)", (*span, fact))
        for conversation in {conversation for conversation, *_ in spans}:
            self.db.execute(
                "DELETE FROM search_passages WHERE id IN (SELECT p.id FROM search_documents d CROSS JOIN"
                " search_passages p ON p.id BETWEEN d.id << 6 AND (d.id << 6) + 63"
                f" WHERE d.conversation = ?1 AND p.seq IN ({_SELECT_HIDDEN_SEQS}))",
                (conversation, fact),
            )

    def unhide_messages(self, fact: int) -> None:
        """Index the messages that were hidden only because of `fact`."""
        sql = "SELECT DISTINCT conversation FROM hidden_messages WHERE fact = ?"
        for (conversation,) in self.db.fetch_all(sql, (fact,)):
            self.index_all_events()
            sql = f"{_SELECT_EVENTS} WHERE e.conversation = ?1 AND e.seq IN ({_SELECT_HIDDEN_SEQS}) ORDER BY e.seq"
            rows = self.db.fetch_all(sql, (conversation, fact))
            self.db.execute("DELETE FROM hidden_messages WHERE conversation = ? AND fact = ?", (conversation, fact))
            if rows:
                self._restore_events(rows)

    def _restore_events(self, rows: list[Any]) -> None:
        """Index earlier events of one conversation. Each inherits only an untrusted source that preceded it."""
        conversation = rows[0][0]
        last_document = self._get_last_document(conversation)
        untrusted_source = last_document[2]
        source_seq = (self.find_untrusted_event(conversation, 0, rows[-1][3])[0] or math.inf) if untrusted_source else 0
        passages = []
        for row in rows:
            passages += self._build_passages([row], untrusted_source if row[3] >= source_seq else "")[0]
        self._append_passages(rows[0], last_document, passages, untrusted_source)

    def find_untrusted_event(self, conversation: str, first_seq: int, last_seq: int) -> tuple[int, str]:
        """Return the sequence number and source of the first untrusted event in that range, or 0 and ""."""
        sql = (
            "SELECT seq, body ->> 'untrusted' AS source FROM events"
            " WHERE conversation = ? AND seq BETWEEN ? AND ? AND source != '' ORDER BY seq LIMIT 1"
        )
        return next(iter(self.db.fetch_all(sql, (conversation, first_seq, last_seq))), (0, ""))
