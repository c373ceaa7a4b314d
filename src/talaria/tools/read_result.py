"""The `read_result` tool, which returns or searches text that was hidden, truncated or summarized."""

import asyncio
import re
from collections.abc import Iterable, Iterator

from talaria.core.errors import ToolError
from talaria.core.events import DocumentRange, Input, Logged, Notice, Reply, ToolFinished
from talaria.core.tools import Result, tool
from talaria.core.windowed_search import search_by_window
from talaria.runtime.scope import Context

MAX_HANDLES = 100
_HISTORY_HANDLE = "history"
_EXCERPT_CONTEXT_CHARS = 150  # on each side of a match


@tool(read_only=True)
async def read_result(ctx: Context, handle: str, offset: int = 0, pattern: str = "") -> Result:
    """Read hidden or cut results ("r3,r5") whole, from a character offset, or find text in them.
    Handle "history" is this conversation.
    """
    handles = list(dict.fromkeys(re.findall(r"[\w.]+", handle.lower()))) or [handle]
    if len(handles) > MAX_HANDLES:
        raise ToolError(f"`handle` names {len(handles)} results; the maximum is {MAX_HANDLES}.", "arguments")
    offset = max(offset, 0)
    is_history = _HISTORY_HANDLE in handles
    entries = _read_history(ctx) if is_history else [_find_entry(ctx, name) for name in handles]
    sources = dict.fromkeys(source for entry in entries if (source := getattr(entry.event, "untrusted", "")))
    texts = [_get_label_and_text(ctx, entry, in_full=bool(pattern) or not is_history) for entry in entries]
    window = ctx.scope.state.window
    visible_handles = {entry.handle for entry in window.entries if not entry.is_hidden}
    is_hidden = bool(window.summarized_through) if is_history else not visible_handles.issuperset(handles)
    results = (
        [] if is_history or pattern else [entry.event for entry in entries if isinstance(entry.event, ToolFinished)]
    )
    documents = [result.document for result in results if result.document]
    note = ""
    if pattern:
        text = await asyncio.to_thread(
            _format_matches, texts, pattern, offset if len(entries) == 1 else 0, ctx.output_limit
        )
    else:
        text = "\n".join(f"[{label}] {body}" if len(entries) > 1 else body for label, body in texts if body)
        is_oversized_output = len(entries) == 1 and not documents and len(text) - offset > ctx.document_limit
        page_chars = ctx.output_limit if is_history or is_oversized_output else ctx.document_limit
        end = offset + ctx.tool_executor.result_limits.clamp_limit(page_chars, text[offset : offset + page_chars])
        note = f"[of {len(text)} characters; next offset={end}]" if end < len(text) else ""
        text = text[offset:end]
    text = text or "Nothing there: the offset is past the end."
    result = Result(
        text,
        limit=ctx.document_limit * 2,  # `text` is already paged
        images=tuple(image for result in results for image in result.images) if is_hidden and not offset else (),
        untrusted=next(iter(sources), "") if is_history else " ".join(sources),
        refetch=is_hidden,
        # The range is specific to this call, so that no other result supersedes a page or a set of several documents.
        document=DocumentRange(ctx.handle) if documents else None,
    )
    return result.append_note(note).append_note("" if is_history else _format_outdated_note(ctx, entries))


def _read_history(ctx: Context) -> list[Logged]:
    entries = ctx.runtime.log.read(ctx.scope.conversation.id)
    return [entry for entry in entries if getattr(entry.event, "name", "") != "read_result"]


def _find_entry(ctx: Context, handle: str) -> Logged:
    log = ctx.runtime.log
    conversation_id = ctx.scope.conversation.id
    if re.fullmatch(r"m\d{1,9}", handle):
        entry = next(iter(list(log.read(conversation_id, int(handle[1:]) - 1, 1))), None)
    else:
        entry = log.find_tool_result(conversation_id, handle)
    if entry is None:
        raise ToolError(f'There is no handle {handle!r}. Handles look like "r12"; or use "history".', "arguments")
    return entry


def _format_outdated_note(ctx: Context, entries: list[Logged]) -> str:
    """Return a note that names the `entries` whose file was edited after it was read, or "" if there are none."""
    handles = [
        event.handle
        for entry in entries
        if isinstance(event := entry.event, ToolFinished)
        and event.document
        and ctx.scope.state.window.is_edited_after(event.document.source, entry.seq)
    ]
    return f"[Edited since it was read: {', '.join(handles)}. Read the file for its current text.]" if handles else ""


def _get_label_and_text(ctx: Context, logged: Logged, *, in_full: bool) -> tuple[str, str]:
    match event := logged.event:
        case ToolFinished():
            text = ctx.runtime.log.get_full_output(ctx.scope.conversation.id, event) if in_full else event.text[:200]
            return f"{event.handle} {event.name}", text
        case Reply():
            return f"m{logged.seq} you", " ".join(
                [event.text, *(f"{call.name}({call.arguments})" for call in event.calls)]
            )
        case Input() | Notice():
            return f"m{logged.seq} {'user' if isinstance(event, Input) and not event.notice else 'note'}", event.text
    return "", ""


def _format_matches(texts: Iterable[tuple[str, str]], pattern: str, start: int, max_chars: int) -> str:
    """Return excerpts that match `pattern`: literal phrases separated by `|`, or failing that their words."""
    texts = list(texts)
    phrases = [part.strip().replace("\\", "") for part in pattern.split("|")]
    for terms in (phrases, [word for word in re.findall(r"\w+", pattern) if len(word) > 3]):
        lines: list[str] = []
        remaining_chars = max_chars
        for line in _find_excerpts(texts, [term for term in terms if term], start):
            if (remaining_chars := remaining_chars - len(line) - 1) < 0:
                return "\n".join([*lines, "[more matches: narrow the pattern, or give an offset]"])
            lines.append(line)
        if lines:
            return "\n".join(lines)
    return f"No match for {pattern!r}. The pattern is plain text, with | between alternatives."


def _find_excerpts(texts: list[tuple[str, str]], terms: list[str], start: int) -> Iterator[str]:
    regex = re.compile("|".join(map(re.escape, terms)), re.IGNORECASE)
    for label, text in texts if terms else ():
        position = start
        while match := search_by_window(regex, text, position, len(text), max(map(len, terms))):
            excerpt_start = max(match.start() - _EXCERPT_CONTEXT_CHARS, 0)
            max_end = match.end() + _EXCERPT_CONTEXT_CHARS
            excerpt_start = max(excerpt_start, text.rfind("\n", excerpt_start, match.start()) + 1)
            position = line_end if (line_end := text.find("\n", match.end(), max_end)) >= 0 else max_end
            yield f"[{label} @{excerpt_start}] {text[excerpt_start:position]}"
