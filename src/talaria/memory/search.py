"""Memory search: updates the index, then combines keyword search with embeddings if they are configured."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from talaria.core.errors import TalariaError, UsageError
from talaria.core.events import Budget
from talaria.core.text import replace_surrogates
from talaria.memory.audience import OWNER
from talaria.memory.directory_indexer import DirectoryIndexer, find_documents
from talaria.memory.embeddings.models import compute_non_english_ratio
from talaria.store.facts import FactStore
from talaria.store.search.indexer import DocumentKind as DocumentKind
from talaria.store.search.indexer import SearchIndex
from talaria.store.search.query import MAX_QUERY_CHARS, IndexSearcher
from talaria.store.search.query import IndexHit as IndexHit
from talaria.store.search.query_types import VectorSearch
from talaria.store.search.tokenizer import is_unspaced_word

if TYPE_CHECKING:
    from talaria.memory.embeddings.client import EmbeddingClient
    from talaria.memory.facts import FactManager
    from talaria.memory.knowledge import KnowledgeBase
    from talaria.runtime.runtime import Runtime

logger = logging.getLogger(__name__)
MAX_HITS = 200
MAX_CHARS_TO_EMBED = 500_000  # before one search; `memory sync` has no limit
_SEARCH_SIMILARITY_FACTOR = 0.5  # an explicit search uses this fraction of the recall threshold
_FIRST_SCAN_TIMEOUT_SECONDS = 15  # a one-shot run has no later turn that would see the files
_SCAN_TIMEOUT_SECONDS = 0.25  # a longer scan continues in the background
_NO_BUDGET = Budget()


class MemorySearcher:
    def __init__(
        self,
        runtime: Runtime,
        index: SearchIndex,
        get_facts: Callable[[str], FactManager],
        get_knowledge: Callable[[], KnowledgeBase],
    ) -> None:
        self._runtime = runtime
        self._index = index
        self._get_facts = get_facts
        self._get_knowledge = get_knowledge
        self._settings = runtime.settings.memory
        self.text_search = IndexSearcher(index, runtime.settings.zone)
        self._note_indexer = DirectoryIndexer(index, "note", self._list_note_directories, str, self._mask_text)
        self._embedding_task: asyncio.Task[None] | None = None
        self._first_scan_deadline = 0.0  # on the monotonic clock

    @cached_property
    def page_indexer(self) -> DirectoryIndexer:
        knowledge = self._get_knowledge()
        return DirectoryIndexer(
            self._index, "page", lambda: filter(Path.is_dir, [knowledge.directory]), knowledge.get_slug, self._mask_text
        )

    @cached_property
    def embeddings(self) -> EmbeddingClient | None:
        if not self._settings.embeddings:
            return None
        from talaria.memory.embeddings.client import EmbeddingClient

        return EmbeddingClient(self._runtime, self._settings.embeddings)

    async def search_conversations(self, query: str, audience: str | None = OWNER, limit: int = 5) -> list[IndexHit]:
        """Return one hit per conversation. `audience=None` searches all audiences, and is only for the owner."""
        return await self.search(query, audience, limit, ("conversation",))

    async def search(
        self,
        query: str,
        audience: str | None = OWNER,
        limit: int = 5,
        kinds: Sequence[DocumentKind] = ("page", "fact", "note", "conversation"),
        *,
        excluded_conversation_id: str = "",
        errors: list[str] | None = None,
        budget: Budget = _NO_BUDGET,
    ) -> list[IndexHit]:
        """Return up to `limit` hits of each kind. If `errors` is given, partial failures are appended, not raised."""
        query = replace_surrogates(query)
        if not query.strip():
            raise UsageError(t"The query is empty.")
        if not 0 < limit <= MAX_HITS:
            raise UsageError(t"The limit must be between 1 and {MAX_HITS}.")
        vector_search = None
        error_messages = await self.refresh_index(audience, kinds)
        try:
            vector_search = await self._embed_query_and_backlog(query, audience, budget, MAX_CHARS_TO_EMBED)
        except TalariaError as error:
            if errors is None:
                raise
            error_messages.append(f"Searched by words alone. {error}")
        if errors is None:
            for message in error_messages:
                logger.warning(message)
        else:
            errors.extend(error_messages)
        parsed_query = self.text_search.parse_query(query)
        min_similarity = vector_search.relevance_threshold * _SEARCH_SIMILARITY_FACTOR if vector_search else 1

        def is_match(hit: IndexHit) -> bool:
            is_in_date_range = any(start <= hit.at < stop for start, stop in parsed_query.spans)
            return (
                (bool(hit.matched) and not _is_partial_word_match(query, hit))
                or hit.similarity >= min_similarity
                or is_in_date_range
            )

        hits: list[IndexHit] = []
        for kind in kinds:
            hits += await self.text_search.find_hits(
                parsed_query,
                kind,
                audience,
                limit,
                vector_search=vector_search,
                skip_conversation=excluded_conversation_id,
                accept=is_match,
            )
        return hits

    async def _embed_query_and_backlog(
        self, query: str, audience: str | None, budget: Budget, max_chars: int
    ) -> VectorSearch | None:
        if not (embeddings := self.embeddings):
            return None
        vector_search = await self.embed_query(query, audience, budget)  # first, since it may switch the model
        model = embeddings.select_model()
        await embeddings.embed_pending(max_chars)
        return vector_search if embeddings.select_model() == model else await self.embed_query(query, audience, budget)

    async def embed_turn_input(self, text: str, audience: str, budget: Budget) -> VectorSearch | None:
        """Embed `text` and one batch of pending passages, and schedule the remainder.

        A one-shot run exits before its messages are embedded, so the next turn has to start on them.
        """
        if self._embedding_task and not self._embedding_task.done():
            return await self.embed_query(text, audience, budget)
        vector_search = await self._embed_query_and_backlog(text, audience, budget, 1)
        self.schedule_embedding()
        return vector_search

    async def embed_query(self, query: str, audience: str | None, budget: Budget = _NO_BUDGET) -> VectorSearch | None:
        """Return a vector search for `query`, or None if embeddings are unavailable for it.

        Speaker names are left to the keyword search, since people do not refer to themselves by name.
        """
        if not self.embeddings:
            return None
        text = query[:MAX_QUERY_CHARS]
        if names := "|".join(map(re.escape, self.text_search.list_recent_speakers(audience))):
            pronouns = ("", "") if compute_non_english_ratio(text) else ("you", "your")
            text = re.sub(rf"\b(?:{names})(['’]s)?\b", lambda match: pronouns[bool(match[1])], text)
        return await self.embeddings.create_vector_search(
            self._runtime.secrets.mask_text(text if text.strip() else query), budget
        )

    async def refresh_index(self, audience: str | None, kinds: Sequence[DocumentKind]) -> list[str]:
        """Index new messages and edited files, and return the read errors."""
        while self._index.index_new_events():
            await asyncio.sleep(0)
        if audience not in (OWNER, None) or set(kinds) == {"conversation"}:
            return []
        self._get_facts(OWNER).sync_from_files()
        return await self.page_indexer.scan_now() + await self._note_indexer.scan_now()

    async def wait_for_scans(self) -> bool:
        """Scan the pages and notes before a recall. Return False if the wait ended with files still to be indexed."""
        indexers = (self.page_indexer, self._note_indexer)
        self._first_scan_deadline = self._first_scan_deadline or time.monotonic() + _FIRST_SCAN_TIMEOUT_SECONDS
        timeout = max(self._first_scan_deadline - time.monotonic(), _SCAN_TIMEOUT_SECONDS)
        await asyncio.wait([self._runtime.spawn_task(indexer.scan_if_due()) for indexer in indexers], timeout=timeout)
        return all(indexer.is_up_to_date for indexer in indexers)

    async def list_skipped_documents(self) -> tuple[Path, ...]:
        return await asyncio.to_thread(find_documents, self._list_note_directories())

    def _list_note_directories(self) -> list[Path]:
        home = self._runtime.home
        user_home = home.environ.get("HOME") or str(Path.home())
        return [home.path / re.sub(r"^~(?=/|$)", lambda _: user_home, directory) for directory in self._settings.notes]

    def _mask_text(self, text: str) -> str:
        return self._runtime.secrets.mask_text(text)

    def schedule_embedding(self) -> None:
        async def embed_backlog() -> None:
            if self.embeddings and not self.embeddings.circuit_breaker.is_open:
                await self.embeddings.embed_pending(MAX_CHARS_TO_EMBED)

        if not self._embedding_task or self._embedding_task.done():
            self._embedding_task = self._runtime.spawn_task(embed_backlog())

    async def rebuild_index(self) -> list[str]:
        """Rebuild the index and all embeddings, and return the read errors."""
        with self._runtime.db.transaction():
            self._index.clear()
            for fact in FactStore(self._runtime.db).list_all_live():
                self._get_facts(fact.audience).index_fact(fact)
        errors = await self.refresh_index(None, get_args(DocumentKind))
        if self.embeddings:
            self.embeddings.vectors.set_model("")  # select the model by language again
            await self.embeddings.embed_pending()
        return errors

    async def close(self) -> None:
        if vars(self).get("embeddings") and self.embeddings:
            await self.embeddings.close()


def _is_partial_word_match(query: str, hit: IndexHit) -> bool:
    """Return whether only one character of a Chinese word matched, which is a different word (备份, 一份)."""
    return len(hit.matched) == 1 == len(hit.matched[0]) and is_unspaced_word(query.strip())
