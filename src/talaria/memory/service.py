"""The per-runtime state of memory: facts, knowledge pages, the search index and the external provider."""

import asyncio
import logging
from functools import cached_property
from typing import TYPE_CHECKING, override

from talaria.core.errors import TalariaError, UsageError
from talaria.memory.audience import OWNER
from talaria.runtime.service import RuntimeService
from talaria.util.time_slice import TimeSlice

if TYPE_CHECKING:
    from talaria.config.settings import Settings
    from talaria.memory.facts import FactManager
    from talaria.memory.knowledge import KnowledgeBase
    from talaria.memory.provider_sync import ProviderSync
    from talaria.memory.search import MemorySearcher
    from talaria.store.search.indexer import SearchIndex

PAST_NOTE_PREFIX = "Earlier conversations that may be meant. session_search reads more."
_INDEXING_DELAY_SECONDS = 0.02  # the reply is sent first, and turns that end together are indexed together
_MAX_FLUSHED_BATCHES = 30  # enough for a message of the maximum length
_EVENTS_PER_SCAN = 1_000


class MemoryService(RuntimeService):
    _indexing_timer: asyncio.TimerHandle | None = None
    _unindexed_turn_count = 0

    def get_fact_manager(self, audience: str = OWNER) -> FactManager:
        from talaria.memory.facts import FactManager

        return FactManager(self.runtime, self.index, audience, self.schedule_provider_sync)

    @cached_property
    def searcher(self) -> MemorySearcher:
        from talaria.memory.search import MemorySearcher

        return MemorySearcher(self.runtime, self.index, self.get_fact_manager, lambda: self.knowledge)

    @cached_property
    def knowledge(self) -> KnowledgeBase:
        from talaria.memory.knowledge import KnowledgeBase

        return KnowledgeBase(self.runtime.home.path / "knowledge")

    @cached_property
    def seen_page_versions(self) -> dict[tuple[str, str], str]:
        """The `KnowledgePage.version` that the model last read or wrote, by conversation id and slug."""
        return {}

    @cached_property
    def index(self) -> SearchIndex:
        from talaria.store.search.indexer import SearchIndex

        return SearchIndex(self.runtime.db)

    @cached_property
    def provider_sync(self) -> ProviderSync | None:
        if not self.runtime.settings.memory.provider:
            return None
        from talaria.memory.provider_sync import ProviderSync

        return ProviderSync(self.runtime)

    def schedule_indexing(self) -> None:
        """Index the turn that has just ended after a short delay, one batch at a time."""
        self._unindexed_turn_count += 1
        if not self._indexing_timer:
            self._start_indexing_timer()

    def _start_indexing_timer(self) -> None:
        self._indexing_timer = asyncio.get_running_loop().call_later(_INDEXING_DELAY_SECONDS, self._index_batch)

    def _index_batch(self) -> None:
        self._indexing_timer = None
        try:
            if self.index.index_new_events():
                self._start_indexing_timer()
            else:
                self._unindexed_turn_count = 0
        except TalariaError:  # the turn is already stored; the next search retries and reports the error
            logging.getLogger(__name__).exception("failed to index new conversation events")

    async def flush_indexing(self, max_batches: int = _MAX_FLUSHED_BATCHES) -> None:
        """Do the scheduled indexing now, but no more than `max_batches` of it."""
        time_slice = TimeSlice()
        while self._indexing_timer and max_batches:
            self._indexing_timer.cancel()
            self._index_batch()
            max_batches -= 1
            await time_slice.yield_if_expired()

    async def find_untrusted_source(self, conversation: str, last_seq: int) -> str:
        """Return the first untrusted source that `conversation` read up to the event `last_seq`, or ""."""
        for first_seq in range(1, last_seq + 1, _EVENTS_PER_SCAN):
            stop_seq = min(first_seq + _EVENTS_PER_SCAN - 1, last_seq)
            if source := self.index.find_untrusted_event(conversation, first_seq, stop_seq)[1]:
                return source
            await asyncio.sleep(0)
        return ""

    def schedule_provider_sync(self) -> None:
        if self.provider_sync:
            self.provider_sync.schedule_send()

    async def sync_provider(self) -> None:
        """Send unsent changes to the external provider, if one is configured, and wait for the result."""
        if self.provider_sync:
            await self.provider_sync.send_pending()

    def require_enabled(self) -> None:
        if not self.runtime.settings.memory.enabled:
            raise UsageError(t"Memory is turned off (memory.enabled), so the fact would never be used.")

    async def apply_settings(self, previous: Settings) -> None:
        settings = self.runtime.settings
        if (previous.memory, previous.timezone) != (settings.memory, settings.timezone):
            await self._close_clients()
            for name in ("searcher", "provider_sync"):
                vars(self).pop(name, None)

    @override
    async def close(self) -> None:
        # An import is indexed in full. An older backlog, such as that of a repaired database, does not delay the exit.
        await self.flush_indexing(_MAX_FLUSHED_BATCHES + self._unindexed_turn_count)
        if self._indexing_timer:
            self._indexing_timer.cancel()
        await self._close_clients()

    async def _close_clients(self) -> None:
        if "searcher" in vars(self):
            await self.searcher.close()
        if vars(self).get("provider_sync") and self.provider_sync:
            await self.provider_sync.close()
