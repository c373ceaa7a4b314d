"""Deletes the conversations that are older than `sessions.keep_days`."""

import asyncio
from typing import TYPE_CHECKING, override

from talaria.core.events import TurnEnded
from talaria.runtime.clock import get_retention_time
from talaria.runtime.feature import Feature
from talaria.store.activity import list_idle_conversations

if TYPE_CHECKING:
    from talaria.runtime.scope import Scope

MAX_DELETIONS_PER_TURN = 10  # so that a large backlog does not delay a turn


class RetentionFeature(Feature):
    _deletion_task: asyncio.Task[object] | None = None

    @override
    async def turn_ended(self, scope: Scope, ending: TurnEnded) -> None:
        if task := self.prune_conversations():
            await asyncio.wait([task])  # a one-shot run would cancel it on exit

    def prune_conversations(self) -> asyncio.Task[object] | None:
        """Start deleting some expired conversations. Return the new task, or None if none was started."""
        runtime = self.runtime
        days = runtime.settings.sessions.keep_days
        if not days or (self._deletion_task and not self._deletion_task.done()):
            return None
        self._deletion_task = None
        cutoff = get_retention_time(runtime.values) - days * 86_400
        if ids := list_idle_conversations(runtime.db, cutoff, MAX_DELETIONS_PER_TURN):
            from talaria.store.deletion import ConversationDeletion

            self._deletion_task = runtime.spawn_task(ConversationDeletion(runtime.db, ids).run())
        return self._deletion_task
