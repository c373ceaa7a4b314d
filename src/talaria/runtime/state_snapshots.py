"""Stores the state of a long conversation now and then, so that a new process replays only the end of its log."""

from talaria.core.state import ConversationState
from talaria.store.database import Database
from talaria.store.event_log import EventLog
from talaria.store.state_snapshots import StateSnapshotStore

SNAPSHOT_INTERVAL_EVENTS = 500


def load_snapshot(db: Database, conversation: str) -> ConversationState:
    """Return the latest stored state of `conversation`, or the initial state if there is no valid one."""
    if text := StateSnapshotStore(db).find(conversation):
        from talaria.core.state_encoding import decode_state

        if decoded := decode_state(text):
            state, last_event_at = decoded
            if last_event_at == EventLog(db).get_event_time(conversation, state.seq):
                return state
    return ConversationState()


def save_snapshot_if_due(db: Database, conversation: str, state: ConversationState) -> None:
    """Store `state`, which must reflect the whole log, if it is idle and enough events have been added."""
    if state.seq - state.snapshot_seq < SNAPSHOT_INTERVAL_EVENTS or state.is_active or state.round_calls:
        return
    if not state.window.summarized_through:  # the snapshot would repeat the whole log
        return
    from talaria.core.state_encoding import encode_state

    state.snapshot_seq = state.seq
    text = encode_state(state, EventLog(db).get_event_time(conversation, state.seq))
    StateSnapshotStore(db).save(conversation, state.seq, text)
