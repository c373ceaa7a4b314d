"""Reads the events that can have influenced a conversation."""

from collections.abc import Iterator

from msgspec import Struct

from talaria.core.events import Event
from talaria.store.database import Database
from talaria.store.event_log import decode_event

# A conversation, its ancestors and all their subagents, which can repeat what any of them composed.
_RELATED_CONVERSATIONS = """
WITH RECURSIVE
    above(id, parent) AS (
        SELECT id, parent FROM conversations WHERE id = ?1
        UNION SELECT c.id, c.parent FROM conversations c JOIN above ON c.id = above.parent),
    related(id) AS (SELECT id FROM above UNION SELECT c.id FROM conversations c JOIN related ON c.parent = related.id)
"""
_RELATED_EVENTS = f"""{_RELATED_CONVERSATIONS}
SELECT e.id, e.conversation, c.parent IS NOT NULL, e.at, e.body
FROM events e JOIN conversations c ON c.id = e.conversation
WHERE e.id IN (SELECT id FROM events WHERE conversation IN related AND id > ?2) ORDER BY e.id LIMIT ?3
"""


class RelatedEvent(Struct, frozen=True):
    id: int  # increases across conversations
    conversation: str
    is_child: bool  # the conversation is a subagent or a workflow's step
    at: float
    event: Event


def count_related_events(db: Database, conversation: str, last_id: int) -> int:
    """Return the number of events that `iterate_related_events` yields up to and including `last_id`."""
    sql = f"{_RELATED_CONVERSATIONS} SELECT count(*) FROM events WHERE conversation IN related AND id <= ?2"
    return int(db.fetch_value(sql, (conversation, last_id)))


def iterate_related_events(
    db: Database, conversation: str, after_id: int = 0, limit: int = -1
) -> Iterator[RelatedEvent]:
    """Yield the events of `conversation`, its ancestors and their descendants that follow `after_id`, in order."""
    for id, event_conversation, is_child, at, body in db.iter_rows(_RELATED_EVENTS, (conversation, after_id, limit)):
        yield RelatedEvent(id, event_conversation, bool(is_child), at, decode_event(body))
