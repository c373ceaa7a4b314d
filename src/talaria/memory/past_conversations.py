"""Builds the note that gives the model the earlier conversation that a question is about."""

from datetime import datetime

from talaria.core.events import Input
from talaria.core.sources import AUTOMATED_SOURCES
from talaria.core.text import strip_untrusted, truncate_middle
from talaria.memory.past_questions import extract_past_topic
from talaria.memory.service import PAST_NOTE_PREFIX, MemoryService
from talaria.runtime.scope import Scope
from talaria.runtime.tool_registry import can_use_any_tool
from talaria.store.search.indexer import extract_message
from talaria.store.search.query import IndexHit

_MAX_CONVERSATIONS = 2
_MAX_MESSAGE_CHARS = 500
_MAX_EXCERPT_CHARS = 1_800


async def build_past_notes(memory: MemoryService, scope: Scope, message: Input, audience: str) -> list[str]:
    """Return a note with the best-matching conversations if `message` asks about the past, or else no note."""
    topic = extract_past_topic(strip_untrusted(message.text))
    if topic is None or not can_use_any_tool(memory.runtime, message.rights, "session_search"):
        return []
    searcher = memory.searcher.text_search
    query = searcher.parse_query(topic, fall_back_to_stop_words=False)

    def is_candidate(hit: IndexHit) -> bool:
        is_same_question = hit.role == "user" and extract_past_topic(hit.text) is not None
        return hit.source not in AUTOMATED_SOURCES and not is_same_question

    hits = await searcher.find_hits(
        query,
        "conversation",
        audience,
        _MAX_CONVERSATIONS,
        skip_conversation=scope.conversation.id,
        accept=is_candidate,
    )
    entries = [await _describe_conversation(memory, hit) for hit in hits if hit.score >= hits[0].score / 2]
    return ["\n".join([PAST_NOTE_PREFIX, *entries])] if entries else []


async def _describe_conversation(memory: MemoryService, hit: IndexHit) -> str:
    """Return the messages from the turn of `hit` on. A decision usually follows the message that names the topic.

    The excerpt ends where the conversation read untrusted content: only a tool's result can carry that taint.
    """
    log = memory.runtime.log
    day = f"{datetime.fromtimestamp(hit.at, memory.runtime.settings.zone):%Y-%m-%d}"
    turn_start = log.find_latest(hit.session_id, "input", hit.message + 1)
    start_seq = turn_start.seq if turn_start else hit.message
    lines = [f"[{day}, session_id {hit.session_id}, around_message_id {hit.message}]"]
    is_tainted = bool(hit.untrusted or await memory.find_untrusted_source(hit.session_id, start_seq))
    for logged in log.read(hit.session_id, start_seq - 1):
        event = logged.event
        is_tainted = is_tainted or bool(getattr(event, "untrusted", ""))
        if is_tainted or sum(map(len, lines)) > _MAX_EXCERPT_CHARS:
            return "\n".join([*lines, "[The rest is not shown. Read it before you say how this ended.]"])
        role, speaker, text = extract_message(event)
        if text and role != "tool" and not memory.index.is_hidden(hit.session_id, logged.seq):
            lines.append(f"{speaker or role}: {truncate_middle(' '.join(text.split()), _MAX_MESSAGE_CHARS)}")
    return "\n".join(lines)
