"""A feature plugin: a prompt section, a log reader and a slash command. Enable it with `plugins: [tally]`."""

from collections.abc import Iterable
from typing import override

from talaria.core.events import Logged, ToolFinished
from talaria.core.state import ConversationState
from talaria.runtime.conversations import Conversation
from talaria.runtime.feature import Command, Feature, Invocation
from talaria.runtime.scope import Scope

COUNT_KEY = "tally:tool_calls"


class TallyFeature(Feature):
    @override
    def prompt(self, scope: Scope) -> dict[str, str]:
        return {"tally": "The user can type /tally to see how many tool calls were made."}

    @override
    def committed(self, conversation: Conversation, logged: Logged, state: ConversationState) -> None:
        """Runs in the transaction that stores the event, so the count stays correct after a crash."""
        if isinstance(logged.event, ToolFinished):
            self.runtime.values.set(COUNT_KEY, self._get_count() + 1)

    @override
    def commands(self) -> Iterable[Command]:
        yield Command("tally", "Show the number of tool calls", self._show_count)

    async def _show_count(self, invocation: Invocation) -> str:
        return f"Tool calls so far: {self._get_count()}"

    def _get_count(self) -> int:
        return self.runtime.values.get(COUNT_KEY, int) or 0
