"""Keeps the provenance history of each running turn, and of a few long conversations between their turns."""

import asyncio
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from talaria.runtime.service import RuntimeService

if TYPE_CHECKING:
    from talaria.policy.anchors.history import ProvenanceHistory
    from talaria.runtime.runtime import Runtime
    from talaria.runtime.scope import Context

_PRELOAD_BATCH_SIZE = 500
_INDEX_BATCH_SIZE = 100
_LARGE_HISTORY_PASSAGES = 1_000  # a smaller history is loaded again in each turn
_MAX_RETAINED_HISTORIES = 3


class ProvenanceService(RuntimeService):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        # By the turn's tool executor.
        self._histories: WeakKeyDictionary[object, ProvenanceHistory] = WeakKeyDictionary()
        self._retained_histories: dict[str, ProvenanceHistory] = {}  # by conversation, least recently used first

    def release_history(self, tool_executor: object, conversation_id: str) -> None:
        """Detach the history from a turn, whose executor a background process can keep alive. Retain a large one."""
        history = self._histories.pop(tool_executor, None)
        if history and len(history.passages) >= _LARGE_HISTORY_PASSAGES:
            from talaria.util.machine_memory import release_free_memory

            history.owner_words.clear_text_caches()
            self._retained_histories[conversation_id] = history
            if len(self._retained_histories) > _MAX_RETAINED_HISTORIES:
                del self._retained_histories[next(iter(self._retained_histories))]
            release_free_memory()

    async def preload_history(self, ctx: Context) -> None:
        """Load and index the history in batches, so that a check does not block the event loop on a long log."""
        previous_id = -1
        while (history := self.load_history(ctx, _PRELOAD_BATCH_SIZE)).last_event_id > previous_id:
            previous_id = history.last_event_id
            await asyncio.sleep(0)
        has_unindexed_texts = bool(history.get_foreign_source())  # without foreign text, no check uses the indexes
        while has_unindexed_texts:
            has_unindexed_texts = history.owner_words.extend_indexes(_INDEX_BATCH_SIZE)
            await asyncio.sleep(0)

    def load_history(self, ctx: Context, limit: int = -1) -> ProvenanceHistory:
        """Return the history of the conversation of `ctx` and its relatives, after adding up to `limit` new events."""
        from talaria.policy.anchors.history import ProvenanceHistory
        from talaria.store.provenance import iterate_related_events

        actor_id = ctx.turn_input.actor.id
        history = self._histories.get(ctx.tool_executor)
        if history is None or history.actor_id != actor_id:
            history = self._pop_retained_history(ctx) or ProvenanceHistory(
                ctx.workspace.resolve(), actor_id, self.runtime.log.get_full_output
            )
            self._histories[ctx.tool_executor] = history
        for related in iterate_related_events(self.runtime.db, ctx.scope.conversation.id, history.last_event_id, limit):
            history.apply_event(related)
        return history

    def _pop_retained_history(self, ctx: Context) -> ProvenanceHistory | None:
        """Return the history of an earlier turn, if loading the same events for `ctx` would give an equal one."""
        from talaria.store.provenance import count_related_events, iterate_related_events

        db, conversation_id = self.runtime.db, ctx.scope.conversation.id
        history = self._retained_histories.pop(conversation_id, None)
        if not history or (history.actor_id, history.workspace) != (ctx.turn_input.actor.id, ctx.workspace.resolve()):
            return None
        # Events are immutable. A deletion lowers their count, and only a rollback lets another event reuse an ID.
        last_id = history.last_event_id
        if count_related_events(db, conversation_id, last_id) != history.event_count:
            return None
        return (
            history
            if list(iterate_related_events(db, conversation_id, last_id - 1, 1)) == [history.last_event]
            else None
        )
