"""The search behind a search box: titles, whole words in any form, and words that are not fully typed yet."""

from talaria.memory.service import MemoryService
from talaria.store.search.prefix_search import PrefixSearcher
from talaria.store.search.query import IndexHit


async def search_all_conversations(memory: MemoryService, query: str, limit: int, errors: list[str]) -> list[IndexHit]:
    """Return one hit per conversation of any audience: matching titles, then hits with every word, then the rest."""
    ranked_hits = await memory.searcher.search(query, None, limit, ("conversation",), errors=errors)
    term_count = len(memory.searcher.text_search.parse_query(query).terms)
    complete_hits = [hit for hit in ranked_hits if len(hit.matched) == term_count]
    searcher = PrefixSearcher(memory.index, query)
    message_hits: dict[str, IndexHit] = {}
    for hit in (*complete_hits, *searcher.find_message_hits(limit), *ranked_hits):
        message_hits.setdefault(hit.session_id, hit)
    title_hits = [message_hits.pop(hit.session_id, hit) for hit in await searcher.find_title_hits(limit)]
    return [*title_hits, *message_hits.values()][:limit]
