"""The tools that search and read mail. They change no message, but a search removes duplicate sent copies."""

import asyncio
import hashlib
from pathlib import Path

from talaria.config.chat_address import INBOX_DIRECTORY
from talaria.core.errors import NotFoundError, ToolError
from talaria.core.events import Need
from talaria.core.images import parse_image
from talaria.core.text import truncate_line
from talaria.core.tools import Effects, Result, tool
from talaria.runtime.scope import Context
from talaria.sandbox.nofollow import open_directory, stat_at
from talaria.tools.documents.convert import convert_batch
from talaria.tools.documents.document import ReadOptions
from talaria.tools.documents.notation import EXTRACTION_HINT
from talaria.tools.files.atomic_write import replace_file
from talaria.tools.files.paths import format_path, get_approved_path, resolve_path
from talaria.tools.mail.errors import MailError
from talaria.tools.mail.imap_session import ImapSession
from talaria.tools.mail.mailboxes import MailboxInfo, MessageReference
from talaria.tools.mail.parser_process import ExtractedAttachment, extract_attachments
from talaria.tools.mail.query import MailQuery
from talaria.tools.mail.search import list_query_mailboxes, search_page
from talaria.tools.mail.sent_copies import remove_duplicate_copies
from talaria.tools.mail.service import UNTRUSTED_SOURCE, MailService
from talaria.util.file_names import sanitize_file_name

MAX_PAGE_SIZE = 100
MAX_SAVED_ATTACHMENTS = 200
_MAX_LINE_CHARS = 600
_MAX_IN_MEMORY_BYTES = 2**20  # the converter's cache recognizes such a message by its content


@tool(read_only=True)
async def mail_search(ctx: Context, query: str = "", limit: int = 20, cursor: str = "") -> Result:
    """List or search email, newest first. By default it searches the inbox of every account.

    Args:
        query: All terms must match: word "a phrase" from: to: subject: after:2027-01-31 before: newer_than:3d
            is:unread is:flagged is:unanswered is:newsletter has:attachment in:MAILBOX in:all account:NAME, a OR b,
            -term. Words match as substrings, so give the stem of an inflected word
        cursor: From the previous page of the same query
    """
    service = MailService.of(ctx.runtime)
    parsed_query = service.parse_query(query)
    limit = min(limit, MAX_PAGE_SIZE) if limit > 0 else 20
    position = MessageReference.parse(cursor) if cursor else None
    account_names = service.list_account_names(position.account if position else parsed_query.account)

    async def search_account(name: str) -> Result:
        try:
            async with service.open_session(name) as session:
                await remove_duplicate_copies(ctx.runtime, session)
                return Result("\n".join(await _search_mailboxes(ctx, session, parsed_query, limit, position)))
        except (MailError, NotFoundError) as error:
            return Result(f"{name} was not searched. {error}", failed=True)

    results = await asyncio.gather(*map(search_account, account_names))
    text = "\n\n".join(result.text for result in results)
    is_failed = all(result.failed for result in results)
    return Result(text, is_failed, max(ctx.output_limit, limit * _MAX_LINE_CHARS), untrusted=UNTRUSTED_SOURCE)


async def _search_mailboxes(
    ctx: Context, session: ImapSession, query: MailQuery, limit: int, position: MessageReference | None
) -> list[str]:
    service = MailService.of(ctx.runtime)
    mailboxes: list[MailboxInfo] = (
        [await session.resolve_mailbox(position.mailbox)] if position else await list_query_mailboxes(session, query)
    )
    lines = [f"Account {session.account_name} ({service.get_account(session.account_name).address})"]
    for mailbox in mailboxes:
        await session.select_mailbox(mailbox.name)
        if position and position.uid_validity != session.uid_validity:
            raise ToolError("The mailbox was renumbered. Search again without cursor.")
        page = await search_page(session, query, max(limit, 1), position.uid if position else 0)
        if not page.match_count and len(mailboxes) > 1:
            continue
        service.cache_summaries(page.summaries)
        limit -= len(page.summaries)
        count = f"{'' if page.is_count_exact else 'at least '}{page.match_count}{' more' if position else ''}"
        lines.append(f"{mailbox.name}: {count} of {session.message_count} messages match")
        is_outgoing = mailbox.special_use in ("sent", "drafts")
        zone = ctx.runtime.settings.zone
        lines += (summary.format_line(zone, shows_recipients=is_outgoing) for summary in page.summaries)
        if page.summaries and page.match_count > len(page.summaries):
            lines.append(f'Next page: cursor="{page.summaries[-1].reference}"')
    if len(lines) == 1:
        lines.append("No message matches.")
    other_names = [mailbox.name for mailbox in await session.list_mailboxes() if mailbox not in mailboxes]
    if other_names and not position and not any(mailbox.special_use == "all" for mailbox in mailboxes):
        lines.append(f"Not searched: {truncate_line(', '.join(other_names), 1_000)}")
    return lines


@tool(read_only=True)
async def mail_read(ctx: Context, id: str, pages: str = "") -> Result:
    """Read an email with the text of its attachments. It stays unread.

    Args:
        pages: "1" is the message alone, "2" its first attachment
    """
    accepts_images = await ctx.runtime.models.accepts_images(ctx.scope.conversation.options)
    _, source = await MailService.of(ctx.runtime).fetch_message(MessageReference.parse(id))
    try:
        with source:
            data = source.read(_MAX_IN_MEMORY_BYTES)
            document = data if len(data) < _MAX_IN_MEMORY_BYTES else source.fileno()
            batch = await convert_batch(ctx.runtime, document, "eml", ReadOptions(pages, vision=accepts_images))
    except ToolError as error:  # its text can quote the message
        return Result(str(error), failed=True, untrusted=UNTRUSTED_SOURCE)
    images = tuple(parse_image(data, "The attachment") for _, data in batch.images)
    text = batch.text.replace(EXTRACTION_HINT, "mail_save_attachments saves it as a file")
    return Result(text, limit=ctx.document_limit, images=images, untrusted=UNTRUSTED_SOURCE)


def _get_save_effects(ctx: Context, id: str, **_: object) -> Effects:
    """The directory is under inbox/, whose files count as untrusted when they are read later."""
    digest = hashlib.sha256(str(MessageReference.parse(id)).encode()).hexdigest()[:10]
    return Effects(needs=(Need("write", str(resolve_path(ctx, f"{INBOX_DIRECTORY}/mail/{digest}"))),))


@tool(effects=_get_save_effects)
async def mail_save_attachments(ctx: Context, id: str, name: str = "") -> Result:
    """Save an email's attachments as files, and return their paths.

    Args:
        name: Only the attachment with this file name
    """
    _, source = await MailService.of(ctx.runtime).fetch_message(MessageReference.parse(id))
    with source:
        async with extract_attachments(ctx.runtime, source) as attachments:
            return await _save_attachments(ctx, attachments, name)


async def _save_attachments(ctx: Context, attachments: list[ExtractedAttachment], name: str) -> Result:
    if name:
        selected = [item for item in attachments if sanitize_file_name(name).casefold() == item.name.casefold()]
    else:
        selected = [item for item in attachments if not item.is_inline] or attachments
    if not 0 < len(selected) <= MAX_SAVED_ATTACHMENTS:
        names = truncate_line(", ".join(item.name for item in attachments), 2_000) or "none"
        text = f"Nothing was saved: {len(selected)} attachments were selected. Its attachments: {names}"
        return Result(text, failed=True, untrusted=UNTRUSTED_SOURCE)
    directory = get_approved_path(ctx)
    lines = []
    for attachment in selected:
        path = await asyncio.to_thread(_write_new_file, directory, attachment)
        lines.append(f"Saved {format_path(ctx.workspace, path)} ({attachment.byte_count:,} bytes)")
    return Result("\n".join(lines), untrusted=UNTRUSTED_SOURCE)


def _write_new_file(directory: Path, attachment: ExtractedAttachment) -> Path:
    """Write `attachment` to `directory`, with a numeric suffix if its name exists."""
    path = base_path = directory / attachment.name
    with open_directory(directory, create=True) as directory_fd:
        number = 1
        while stat_at(directory_fd, path.name):
            number += 1
            path = base_path.with_stem(f"{base_path.stem}-{number}")
        replace_file(directory_fd, path.name, attachment.iterate_chunks(), None)
    return path
