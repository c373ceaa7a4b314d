"""Automatic recall: the memory section of the system prompt, and the relevant items attached to a message."""

import asyncio
from collections.abc import Callable
from datetime import datetime, tzinfo
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

from talaria.core.events import Input
from talaria.core.i18n import gettext
from talaria.core.i18n.dates import describe_date
from talaria.core.sources import AUTOMATED_SOURCES
from talaria.core.text import estimate_tokens, strip_untrusted, truncate_line, truncate_middle
from talaria.memory import file_format
from talaria.memory.audience import OWNER
from talaria.memory.service import MemoryService
from talaria.runtime.scope import Scope
from talaria.store.facts import Fact, FactStore, FactTarget

if TYPE_CHECKING:
    from talaria.store.search.indexer import DocumentKind
    from talaria.store.search.query import IndexHit
    from talaria.store.search.query_types import IndexQuery, VectorSearch
    from talaria.store.search.tokenizer import SearchTokenizer

PRECEDENCE = "When sources disagree, trust the live system, then the repository, then knowledge pages, then memory."
_HEADINGS = {"user": "About the user:", "memory": "Your notes:"}
_RECALL_HEADER = "From your memory (newer facts win; what you can check now wins over all):"
_MAX_ITEM_CHARS = file_format.EXCERPT_CHARS
_INCOMPLETE_INDEX_NOTE = (
    "The user's notes are still being indexed, so some were not recalled. memory_recall waits for all of them."
)


def build_prompt_section(memory: MemoryService, audience: str) -> str:
    fact_manager = memory.get_fact_manager(audience)
    parts = []
    fact_manager.sync_from_files()
    for target in get_args(FactTarget):
        if facts := fact_manager.list_loaded(target):
            parts.append(f"{_HEADINGS[target]}\n{_fit_to_limit(facts, fact_manager.get_char_limit(target))}")
    if audience == OWNER and (memory.runtime.home.path / "knowledge").is_dir():
        parts.append(f"The owner keeps verified pages: see knowledge_read. {PRECEDENCE}")
    return memory.runtime.secrets.mask_text("\n\n".join(parts))


def _fit_to_limit(facts: list[Fact], char_limit: int) -> str:
    """Join the last `facts` that fit in `char_limit`.

    A manually edited file may exceed its limit. It is not modified, and its earlier entries remain recallable.
    """
    texts: list[str] = []
    for fact in reversed(facts):
        if file_format.count_chars([*texts, fact.text]) > char_limit:
            return file_format.SEPARATOR.join(
                [*(texts or [_shorten_entry(fact.text, char_limit)]), "[memory_recall finds more]"]
            )
        texts.insert(0, fact.text)
    return file_format.SEPARATOR.join(texts)


def _shorten_entry(text: str, char_limit: int) -> str:
    """Return the last facts in `text` that fit. Truncating the middle would put lines under the wrong heading."""
    from talaria.memory.outline import split_facts

    facts: list[str] = []
    remaining_chars = char_limit
    for fact in reversed(list(split_facts(text)) or [text]):
        remaining_chars -= len(fact) + 1
        if remaining_chars < 0:
            return "\n".join(reversed(facts)) or truncate_middle(fact, char_limit)
        facts.append(fact)
    return "\n".join(reversed(facts))


def format_hit_label(hit: IndexHit, zone: tzinfo | None) -> str:
    """Return the date and the source of `hit`."""
    day = describe_date(datetime.fromtimestamp(hit.at, zone))
    roles = {"user": t"user", "assistant": t"assistant", "tool": t"tool"}
    speaker = hit.speaker or roles.get(hit.role, hit.role)
    templates = {
        "conversation": t"{day}, {speaker} in conversation {hit.session_id}",
        "fact": t"{day}, fact #{hit.name}",
        "note": t"{day}, note {hit.name}",
        "page": t"{day}, page {hit.name}",
    }
    return gettext(templates[hit.kind])


def extract_excerpt(hit: IndexHit, tokenizer: SearchTokenizer, limit: int = _MAX_ITEM_CHARS) -> str:
    """Return, on one line, the `limit` characters of `hit` that contain the most matched terms."""
    text = " ".join(hit.text.split())
    matched_terms = set(hit.matched)
    starts = range(0, max(len(text) - limit // 2, 1), limit // 4) if len(text) > limit else [0]
    start = max(
        starts,
        key=lambda start: len(
            matched_terms.intersection(tokenizer.extract_terms(text[start : start + limit * 3 // 4]))
        ),
    )
    start = start and (text.find(" ", start, start + 20) + 1 or start)
    prefix = _get_line_prefix(hit.text, start, limit // 4) if hit.kind in ("fact", "page") else ""
    return (f"{prefix}…" if start else "") + truncate_line(text[start:], limit - len(prefix))


def _get_line_prefix(text: str, offset: int, limit: int) -> str:
    """Return the start of the line that contains `offset`, since it has the context of an excerpt from there."""
    for line in filter(None, (" ".join(line.split()) for line in text.split("\n"))):
        if offset <= len(line):
            return line[: min(offset, limit)]
        offset -= len(line) + 1
    return ""


def _estimate_word_count(terms: Any) -> float:
    """Count `terms` as words. Chinese has a term per character and per pair, and a word is about two characters."""
    word_count = 0.0
    for term in terms:
        if term[0] < "\u3040":
            word_count += 1
        elif len(term) == 1:
            word_count += 0.5
    return word_count


class _RecallFilter:
    """Decides whether a hit is relevant and new enough to attach to `message`."""

    def __init__(
        self,
        memory: MemoryService,
        scope: Scope,
        message: Input,
        query: IndexQuery,
        vector_search: VectorSearch | None,
        get_prompt_section: Callable[[], str],
    ) -> None:
        self._settings = memory.runtime.settings.memory
        self._tokenizer = memory.index.tokenizer
        self._facts = FactStore(memory.runtime.db)
        self._query = query
        self._is_question = strip_untrusted(message.text).rstrip().endswith(("?", "？"))
        self._vector_search = vector_search
        self._memory = memory
        self._scope = scope
        self._get_prompt_section = get_prompt_section

    @cached_property
    def _visible_texts(self) -> list[str]:
        message_texts = (getattr(entry.message, "text", "") for entry in self._scope.state.window.entries[-200:])
        if self._memory.runtime.models.is_small_model(self._scope.conversation.options):
            return list(message_texts)  # a small model overlooks a fact in the system prompt, and invents another
        return [" ".join(self._get_prompt_section().split()), *message_texts]

    def is_new(self, text: str) -> bool:
        return not any(text.strip("…") in visible_text for visible_text in self._visible_texts)

    def __call__(self, hit: IndexHit) -> bool:
        if hit.untrusted or hit.role == "tool" or hit.source in AUTOMATED_SOURCES or not self._is_relevant(hit):
            return False
        if hit.kind == "fact" and "\n" in hit.text:  # its indexed form may differ from its form in the prompt
            stored_text = self._facts.get(self._scope.conversation.audience, int(hit.name)).text
            if not self.is_new(" ".join(stored_text.split())):
                return False
        if hit.kind == "conversation":
            new_keywords = set(self._tokenizer.extract_keywords(hit.text)).difference(self._query.terms)
            is_short_question = hit.role == "user" and hit.text.endswith(("?", "？")) and len(hit.text) < 100
            # A turn from which a fact was saved is recalled through that fact.
            if not new_keywords or is_short_question or self._facts.has_fact_from_turn(hit.session_id, hit.message):
                return False
        return self.is_new(extract_excerpt(hit, self._tokenizer))

    def _is_relevant(self, hit: IndexHit) -> bool:
        settings = self._settings
        matched_count = _estimate_word_count(hit.matched)
        if self._vector_search and hit.similarity >= self._vector_search.relevance_threshold:
            return True
        query_coverage = matched_count / (_estimate_word_count(self._query.terms) or 1)
        if hit.kind == "fact":  # a fact is short, so a long message may cover most of it
            fact_coverage = matched_count / (_estimate_word_count(self._tokenizer.extract_keywords(hit.text)) or 1)
            coverage = max(query_coverage, fact_coverage) if matched_count >= 2 else query_coverage
            return coverage >= settings.recall_threshold * 2 / 3
        return query_coverage >= settings.recall_threshold and (matched_count >= 2 or self._is_question)


async def build_recall_notes(
    memory: MemoryService, scope: Scope, message: Input, audience: str, get_prompt_section: Callable[[], str]
) -> list[str]:
    """Return a note with the memory items relevant to `message`, or no note.

    Untrusted items are never recalled automatically: that would either drop their taint or taint the conversation.
    """
    runtime = memory.runtime
    tokenizer = memory.index.tokenizer
    text = strip_untrusted(message.text)[:2_000]
    if tokenizer.is_small_talk(text):
        return []
    from talaria.store.search.query_types import QUICK_BUDGET

    settings = runtime.settings.memory
    searcher = memory.searcher
    memory.get_fact_manager(audience).sync_from_files()
    kinds: list[DocumentKind] = ["fact", "conversation"]
    warnings = []
    if audience == OWNER and (settings.notes or (runtime.home.path / "knowledge").is_dir()):
        if not await searcher.wait_for_scans():
            warnings.append(_INCOMPLETE_INDEX_NOTE)
        kinds = ["page", "fact", "note", "conversation"]
    embedding_task = provider_task = None
    timeouts = []
    if searcher.embeddings and not searcher.embeddings.circuit_breaker.is_open:
        timeouts.append(searcher.embeddings.circuit_breaker.slow_call_seconds + searcher.embeddings.startup_seconds)
        embedding_task = runtime.spawn_task(searcher.embed_turn_input(text, audience, message.budget))
    if memory.provider_sync and not memory.provider_sync.circuit_breaker.is_open:
        provider_task = runtime.spawn_task(memory.provider_sync.recall_facts(audience, text, settings.recall_items))
        timeouts.append(memory.provider_sync.circuit_breaker.slow_call_seconds)
    if tasks := [task for task in (embedding_task, provider_task) if task]:
        await asyncio.gather(
            *(asyncio.wait([task], timeout=timeout) for task, timeout in zip(tasks, timeouts, strict=True))
        )
    passage_counts = memory.index.count_passages()
    kinds = [kind for kind in kinds if passage_counts.get(kind)]
    if not kinds and not provider_task:
        return warnings
    query = searcher.text_search.parse_query(text, fall_back_to_stop_words=False)
    vector_search = _get_result_if_ready(embedding_task)
    conversation_id = scope.conversation.id
    recall_filter = _RecallFilter(memory, scope, message, query, vector_search, get_prompt_section)
    max_items = settings.recall_items
    local_items = dict[str, tuple[str, Any]]()
    for kind in kinds:
        hits = await searcher.text_search.find_hits(
            query,
            kind,
            audience,
            max_items,
            budget=QUICK_BUDGET,
            vector_search=vector_search,
            skip_conversation=conversation_id,
            accept=recall_filter,
        )
        if kind == "fact":
            hits = sorted(hits, key=lambda hit: -hit.at)
        for hit in hits[: 1 if kind == "page" else max_items]:
            local_items.setdefault(extract_excerpt(hit, tokenizer), (format_hit_label(hit, runtime.settings.zone), hit))
    provider_items = {
        truncate_line(text, _MAX_ITEM_CHARS): (settings.provider, None)
        for text in _get_result_if_ready(provider_task) or ()
    }
    max_local_items = max_items - 1 if provider_items else max_items  # reserve one item for the provider
    items = [
        *list(local_items.items())[:max_local_items],
        *((excerpt, details) for excerpt, details in provider_items.items() if excerpt not in local_items),
    ]
    notes: list[str] = []
    available_tokens = settings.recall_tokens - estimate_tokens(_RECALL_HEADER)
    for excerpt, (source, local_hit) in items:
        line = f"- [{source}] {excerpt}"
        if len(notes) < max_items and estimate_tokens(line) <= available_tokens and recall_filter.is_new(excerpt):
            notes.append(line)
            available_tokens -= estimate_tokens(line)
            if local_hit and local_hit.kind == "fact":
                FactStore(runtime.db).mark_used(int(local_hit.name))
    return ["\n".join([_RECALL_HEADER, *notes]), *warnings] if notes else warnings


def _get_result_if_ready(task: asyncio.Task[Any] | None) -> Any:
    """Return the result of `task`, or None if it is unfinished or failed. The runtime logs a failure."""
    return task.result() if task and task.done() and not task.cancelled() and not task.exception() else None
