"""Rebuilds conversation state from the log, and caches the latest few states so that a turn does not replay it."""

from talaria.core.state import ConversationState
from talaria.runtime.state_snapshots import load_snapshot
from talaria.store.database import Database
from talaria.store.event_log import EventLog

_LONG_LOG_EVENTS = 300
_MAX_CACHED_STATES = 6  # of long logs, and as many of short ones, so that a burst of those displaces no long one


class StateCache:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._log = EventLog(db)
        self._states: dict[str, tuple[ConversationState, float | None]] = {}

    def pop_state(self, conversation: str) -> ConversationState:
        """Return the current state of `conversation` and remove it from the cache, so the caller may modify it."""
        state, last_event_at = self._states.pop(conversation, (None, None))
        # A different timestamp means that the conversation was deleted and its id was reused.
        if state is None or last_event_at != self._log.get_event_time(conversation, state.seq):
            state = load_snapshot(self._db, conversation)
        for logged in self._log.read(conversation, state.seq):
            state.apply_event(logged.event, logged.at)
        return state

    def store_state(self, conversation: str, state: ConversationState) -> None:
        """Cache `state`, which must reflect committed events only. A short log is not worth its images' memory."""
        if not _is_long(state) and any(getattr(entry.message, "images", ()) for entry in state.window.entries):
            return
        self._states[conversation] = state, self._log.get_event_time(conversation, state.seq)
        similar_ids = [id for id, (other, _) in self._states.items() if _is_long(other) == _is_long(state)]
        if len(similar_ids) > _MAX_CACHED_STATES:
            del self._states[similar_ids[0]]

    def peek_state(self, conversation: str) -> ConversationState:
        """Return the current state of `conversation`. The object is shared, so the caller must not modify it."""
        state = self.pop_state(conversation)
        if _is_long(state):
            self.store_state(conversation, state)
        return state


def _is_long(state: ConversationState) -> bool:
    return state.seq >= _LONG_LOG_EVENTS
