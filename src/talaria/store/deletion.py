"""Deletes long or many conversations in short transactions."""

from collections.abc import Iterator, Sequence

from talaria.store.conversations import ConversationStore
from talaria.store.database import Database
from talaria.store.nonblocking import run_in_batches
from talaria.store.search.eraser import PassageEraser

_ROWS_PER_STEP = 300
_OUTPUTS_PER_STEP = 20


class ConversationDeletion:
    """Deletes the conversations `ids` with their descendants.

    A conversation is skipped if it is claimed after this object is created and before its own deletion starts. If the
    process dies, a long conversation may be left without its search passages and its last turns.
    """

    def __init__(self, db: Database, ids: Sequence[str]) -> None:
        self._db = db
        self._conversations = ConversationStore(db)
        self._original_epochs = {id: self._conversations.get_family_epochs(id) for id in ids}
        self._eraser = PassageEraser(db, "d.conversation = ?", ids)
        self._skipped_ids: list[str] = []

    async def run(self) -> list[str]:
        """Delete the conversations, and return the ids that were skipped."""
        await run_in_batches(self._db, self._iterate_steps())
        return self._skipped_ids

    def _iterate_steps(self) -> Iterator[None]:
        for id, original_epochs in self._original_epochs.items():
            current_epochs = self._conversations.get_family_epochs(id)
            if not current_epochs.items() <= original_epochs.items():
                self._skipped_ids.append(id)
                continue
            for member_id in reversed(current_epochs):
                yield from self._delete_conversation(member_id)
                yield
        yield from self._eraser.iterate_merge_steps()

    def _delete_conversation(self, id: str) -> Iterator[None]:
        """Delete the numerous rows of the conversation `id` in steps, and the rest by cascade."""
        db = self._db
        yield from self._eraser.iterate_delete_steps(id)
        # The log is truncated after a turn's end, so that it is valid at each commit.
        sql = (
            "SELECT seq FROM events WHERE conversation = ?1 AND kind = 'turn_ended'"
            " AND seq <= (SELECT max(seq) FROM events WHERE conversation = ?1) - ?2 ORDER BY seq DESC LIMIT 1"
        )
        while last_seq := db.fetch_value(sql, (id, _ROWS_PER_STEP)):
            db.execute("DELETE FROM events WHERE conversation = ? AND seq > ?", (id, last_seq))
            yield
        sql = "DELETE FROM outputs WHERE rowid IN (SELECT rowid FROM outputs WHERE conversation = ? LIMIT ?)"
        while db.execute(sql, (id, _OUTPUTS_PER_STEP)) == _OUTPUTS_PER_STEP:
            yield
        self._conversations.delete(id)
