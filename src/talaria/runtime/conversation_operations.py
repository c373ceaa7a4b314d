"""The operations of `talaria sessions`, `talaria trace`, `talaria context` and `/api/conversations`.

They take exact ids. `/resume`, `/title` and `/context` call them too; the group has no slash command of its own.
Exporting needs no runtime, so that it works on a read-only home: see `transcripts.read_stored_transcripts`.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from talaria.core.errors import UsageError
from talaria.core.events import Logged, TurnEnded
from talaria.core.i18n import gettext
from talaria.core.sources import AUTOMATED_SOURCES
from talaria.core.text import truncate_line
from talaria.core.turn_end import build_closing_events
from talaria.core.updates import FieldChange, diff_fields
from talaria.runtime import transcripts
from talaria.runtime.context_usage import ContextUsage, measure_context_usage
from talaria.runtime.conversations import Conversation, generate_conversation_id
from talaria.runtime.operations import READ_ONLY, CommandLineHint, OperationContext, OperationGroup
from talaria.runtime.runtime import Runtime
from talaria.runtime.trace import TracedTurn, build_trace
from talaria.runtime.turn_costs import add_ledger_costs
from talaria.store.activity import list_idle_conversations
from talaria.store.deletion import ConversationDeletion
from talaria.store.forks import iterate_copy_steps
from talaria.store.nonblocking import run_in_batches
from talaria.store.turns import find_page_start

SESSIONS = OperationGroup("sessions")
_SECONDS_PER_DAY = 86_400
_TRACE_BATCH_TURNS = 25  # read between two iterations of the event loop


class ConversationBusyError(UsageError):
    """A conversation cannot be deleted, because a live process is running it or one of its subagents."""


class ConversationImportResult(Struct):
    total_count: int
    skipped_ids: list[str]  # these ids already existed


@SESSIONS.operation("list", role="member", effects=READ_ONLY, interfaces=("cli", "rest"))
async def list_conversations(
    context: OperationContext, *, limit: int | None = None, offset: int = 0, source: str | None = None
) -> list[Conversation]:
    """List conversations, newest first."""
    # A chat lists only its own audience, so that a private conversation is never shown in a group.
    audience = context.conversation.audience if context.conversation else None
    return context.runtime.conversations.list_recent(limit or -1, offset=offset, audience=audience, source=source)


@SESSIONS.operation("show", effects=READ_ONLY, interfaces=("cli",))
async def get_transcript(context: OperationContext, id: str) -> transcripts.ConversationTranscript:
    """Return the messages of a conversation."""
    return transcripts.export_conversation(context.runtime, id)


@SESSIONS.operation("rename", role="member", interfaces=("cli", "rest"))
async def rename_conversation(context: OperationContext, id: str, title: str | None) -> list[FieldChange]:
    """Give a conversation a title."""
    if title is not None and not title.strip():
        raise UsageError(t"The title is empty, so nothing was changed.")
    runtime = context.runtime
    before = runtime.conversations.get(id).title
    after = runtime.secrets.mask_text(title or "")  # None removes the title
    runtime.conversations.update(id, title=after)
    return diff_fields({"title": before}, {"title": after})


def _render_fork(_context: OperationContext, fork: Conversation) -> str:
    return gettext(t"Created the fork {fork.id}. Continue it with `talaria -r {fork.id}`.")


@SESSIONS.operation("fork", aliases=("branch",), role="member", render=_render_fork, interfaces=("cli", "rest"))
async def fork_conversation(
    context: OperationContext,
    id: str,
    *,
    back: Annotated[int, Meta(ge=0), CommandLineHint("Leave out the last N turns.", "N")] = 0,
    before: Annotated[Annotated[int, Meta(ge=1, le=2**53)] | None, CommandLineHint(omit=True)] = None,
) -> Conversation:
    """Copy the finished turns of a conversation into a new one. Files are not copied or reverted."""
    runtime = context.runtime
    source = runtime.conversations.resolve_name(id, context.conversation.audience if context.conversation else None)
    if source.parent or source.source in AUTOMATED_SOURCES:
        raise UsageError(t"Only a conversation with a person can be forked, and {source.id} is an automated run.")
    if before and back:
        raise UsageError(t"Give either `back` or `before`, not both.")
    if before and before > runtime.log.get_last_seq(source.id) + 1:
        raise UsageError(t"The conversation has no event {before}.")
    last_seq = before - 1 if before else _find_turn_end(runtime, source.id, back)
    fork_id = generate_conversation_id()

    def iterate_steps() -> Iterator[None]:
        fork = runtime.create_conversation(
            source.source,
            id=fork_id,
            workspace=Path(source.workspace),
            title=f"↳ {source.title.removeprefix('↳ ') or source.id}",
            audience=source.audience,
            options=source.options,
        )
        yield from iterate_copy_steps(runtime.db, source.id, fork.id, last_seq)
        if before:
            _close_open_turn(runtime, fork)

    try:
        await run_in_batches(runtime.db, iterate_steps(), durable=True)
    except BaseException:
        if runtime.conversations.find(fork_id):  # an earlier batch was committed
            runtime.conversations.delete(fork_id)
        raise
    return runtime.conversations.get(fork_id)


def _find_turn_end(runtime: Runtime, id: str, skipped_count: int) -> int:
    """Return the sequence number of the end of the last finished turn, not counting the last `skipped_count`."""
    turn_end = runtime.log.find_latest(id, "turn_ended")
    for _ in range(skipped_count):
        if not (turn_end := turn_end and runtime.log.find_latest(id, "turn_ended", turn_end.seq)):
            break
    if turn_end is None:
        raise UsageError(t"The fork would have no finished turn. Use /new for an empty conversation.")
    return turn_end.seq


def _close_open_turn(runtime: Runtime, fork: Conversation) -> None:
    """End the turn in the middle of which `fork` was cut, so that it is not resumed."""
    state = runtime.state_cache.peek_state(fork.id)
    if not state.is_active:
        return
    # `LogWriter` is bypassed, since its hooks would deliver and audit this ending as if the turn had run here.
    epoch = runtime.log.claim_conversation(fork.id, runtime.process_lock.name)
    end_event = TurnEnded.from_reason("interrupted", t"The conversation was forked here.")
    for seq, event in enumerate(build_closing_events(state, end_event, {}), state.seq + 1):
        runtime.log.append(fork.id, epoch, Logged(seq, time.time(), event), "idle")
    runtime.log.release_conversation(fork.id, epoch)


@SESSIONS.operation("delete", interfaces=("cli", "rest"))
async def delete_conversations(context: OperationContext, ids: Sequence[str], *, dry_run: bool = False) -> None:
    """Delete conversations permanently. The audit trail and the cost ledger keep their rows."""
    runtime = context.runtime
    for id in ids:
        child_ids = [child.id for child in runtime.conversations.list_children(id)]
        if any(_is_in_use(runtime, conversation_id) for conversation_id in (id, *child_ids)):
            raise ConversationBusyError(t"{id} is in mid-turn. Stop it first.")
    if not dry_run and (skipped_ids := await ConversationDeletion(runtime.db, ids).run()):
        id = skipped_ids[0]
        raise ConversationBusyError(t"{id} is in mid-turn. Stop it first.")


def _is_in_use(runtime: Runtime, id: str) -> bool:
    """Return whether another live process holds the conversation, or this one is running a turn in it."""
    holder_name = runtime.log.get_holder(id)
    if holder_name is None:
        return False
    if runtime.process_lock.is_other_live_process(holder_name):
        return True
    return holder_name == runtime.process_lock.name and runtime.conversations.get(id).phase == "running"


@SESSIONS.operation("prune", interfaces=("cli",))
async def prune_conversations(context: OperationContext, *, older_than_days: int, dry_run: bool = False) -> list[str]:
    """Delete old conversations."""
    ids = list_idle_conversations(context.runtime.db, time.time() - older_than_days * _SECONDS_PER_DAY)
    await delete_conversations(context, ids, dry_run=dry_run)
    return ids


def _render_import_result(_context: OperationContext, result: ConversationImportResult) -> str:
    imported_count = result.total_count - len(result.skipped_ids)
    lines = [gettext(t"Imported {imported_count} of {result.total_count} conversations.")]
    if ids := truncate_line(", ".join(result.skipped_ids), 300):
        lines.append(gettext(t"Already here, and left as they are: {ids}"))
    return "\n".join(lines)


# CLI only: `file` is an arbitrary path on the host.
@SESSIONS.operation("import", render=_render_import_result, interfaces=("cli",))
async def import_conversations(context: OperationContext, file: Path) -> ConversationImportResult:
    """Add the conversations in FILE, keeping their ids. If any line is wrong, nothing is added."""
    if not file.is_file():
        raise UsageError(t"{file} is not a regular file. It must be read twice, so save it to a file first.")
    id_counts = Counter(transcript.id for transcript in transcripts.read_transcripts(file))
    if len(id_counts) < id_counts.total():
        raise UsageError(t"{file} has several conversations with the id {id_counts.most_common(1)[0][0]!r}.")
    try:
        skipped_ids = [
            transcript.id
            for transcript in transcripts.read_transcripts(file)
            if not transcripts.import_conversation(context.runtime, transcript)
        ]
    except MemoryError:
        raise UsageError(
            t"A conversation in {file} needs more memory than this process may use. Those before it were imported."
        ) from None
    return ConversationImportResult(len(id_counts), skipped_ids)


# `trace` and `context` are top-level commands in the CLI, so `talaria sessions` must not generate them.
@SESSIONS.operation("trace", effects=READ_ONLY, interfaces=("rest",))
async def trace_conversation(
    context: OperationContext, id: str, *, limit: int | None = None, before: int | None = None
) -> list[TracedTurn]:
    """Return the last `limit` turns below the sequence number `before`, with their steps, duration, tokens and cost."""
    runtime = context.runtime
    runtime.conversations.get(id)
    before = before or runtime.log.get_last_seq(id) + 1
    turns: list[TracedTurn] = []
    while before > 1 and (limit is None or len(turns) < limit):
        turn_count = min(limit - len(turns), _TRACE_BATCH_TURNS) if limit else _TRACE_BATCH_TURNS
        first_seq = find_page_start(runtime.db, id, before, turn_count)
        turns[:0] = build_trace(runtime.log.read(id, first_seq - 1, before - first_seq))
        before = first_seq
        await asyncio.sleep(0)
    await add_ledger_costs(runtime, id, turns)
    return turns


@SESSIONS.operation("context", role="member", effects=READ_ONLY, interfaces=("rest",))
async def measure_context(context: OperationContext, id: str) -> ContextUsage:
    """Estimate the tokens in each part of a conversation's next request."""
    return measure_context_usage(context.runtime.get_scope(id))
