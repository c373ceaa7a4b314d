"""The tools that send mail or change a mailbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack
from itertools import groupby
from typing import Any, BinaryIO, Literal

from talaria.core.errors import NotFoundError, ToolError
from talaria.core.events import Need
from talaria.core.i18n import Message, lazy_gettext
from talaria.core.text import truncate_line
from talaria.core.tools import Effects, Result, tool
from talaria.runtime.scope import Context
from talaria.tools.mail.compose_request import ComposeRequest
from talaria.tools.mail.composition import ComposedMessage
from talaria.tools.mail.errors import MailError
from talaria.tools.mail.imap_session import ImapSession
from talaria.tools.mail.mailboxes import MessageReference, get_special_use
from talaria.tools.mail.sent_copies import store_sent_copy
from talaria.tools.mail.service import MailService
from talaria.tools.mail.smtp_session import UnknownDeliveryError, open_smtp_session

type MailMark = Literal["read", "unread", "flagged", "unflagged"]
MAX_UPDATED_MESSAGES = 500
_FLAGS_BY_MARK = {"read": r"\Seen", "unread": r"\Seen", "flagged": r"\Flagged", "unflagged": r"\Flagged"}


def _get_send_effects(ctx: Context, **arguments: Any) -> Effects:
    request = ComposeRequest.parse_arguments(ctx, arguments)
    needs = [*(Need("send", address.lower()) for address in request.mail.recipients), *request.list_read_needs(ctx)]
    repetition = request.open_journal(ctx).describe_repetition()
    descriptions = {Need("consent", str(repetition)): repetition} if repetition else {}
    return Effects(needs=(*needs, *descriptions), descriptions=descriptions)


@tool(effects=_get_send_effects)
async def mail_send(
    ctx: Context,
    to: list[str],
    body: str,
    subject: str = "",
    in_reply_to: str = "",
    cc: list[str] | None = None,
    bcc: list[str] | None = None,
    attachments: list[str] | None = None,
    account: str = "",
) -> Result:
    """Send an email. The user is asked to confirm when that is needed, so do not ask first.

    Args:
        to: For a reply, the original's Reply-To or else its From
        body: Plain text
        in_reply_to: The id of the message to answer. It sets the thread, the account and the default subject
        attachments: File paths, or ids of messages to forward
    """
    request = ComposeRequest.parse_arguments(ctx, locals())
    with ExitStack() as open_files:
        message = await request.build_message(ctx, open_files)
        source = stored_source = await _serialize_message(ctx, message, open_files)
        if request.mail.bcc:
            del message.skeleton["Bcc"]
            source = await _serialize_message(ctx, message, open_files)
        report = await _submit_message(ctx, request, message.skeleton["From"].addresses[0].addr_spec, source)
        ctx.save_partial_output(report)
        try:
            await _update_mailboxes(ctx, request, str(message.skeleton["Message-ID"]), stored_source)
        except (MailError, NotFoundError) as error:
            report += f" Do not send it again. Only storing its copy or flagging the original failed: {error}"
    return Result(report)


async def _serialize_message(ctx: Context, message: ComposedMessage, open_files: ExitStack) -> BinaryIO:
    return open_files.enter_context(await asyncio.to_thread(message.write_spool_file, ctx.runtime.home))


async def _submit_message(ctx: Context, request: ComposeRequest, sender: str, source: BinaryIO) -> str:
    """Send `source` over SMTP, record that in the journal, and return the report for the model."""
    settings = MailService.of(ctx.runtime).get_account(request.account_name)
    journal = request.open_journal(ctx)
    async with open_smtp_session(ctx.runtime, settings) as session:
        await session.transport.run_blocking(session.send_envelope, sender, request.mail.recipients)
        journal.record_start()
        try:
            await session.transport.run_blocking(session.send_data, source)
        except UnknownDeliveryError as error:
            raise ToolError(
                f"The connection failed before the server confirmed the message ({error}). It may have been sent. "
                "Tell the user, and do not send it again unless they ask."
            ) from None
        except MailError:
            journal.record_rejection()
            raise
        journal.record_success()
    return f"Sent from {settings.address} to {', '.join(request.mail.recipients)}."


async def _update_mailboxes(ctx: Context, request: ComposeRequest, message_id: str, source: BinaryIO) -> None:
    """Store the sent copy unless the server does, and flag the parent as answered."""
    service = MailService.of(ctx.runtime)
    account = service.get_account(request.account_name)
    if account.save_sent and account.smtp.host != "smtp.gmail.com":  # Gmail always stores a copy
        await store_sent_copy(ctx.runtime, request.account_name, message_id, source)
    if request.parent:
        async with service.open_session(request.parent.account) as session:
            await session.select_messages([request.parent], is_writable=True)
            await session.store_flag([request.parent.uid], r"\Answered")


def _build_change_effects(description: Message, *other_needs: Need) -> Effects:
    need = Need("persist", str(description))
    return Effects(needs=(need, *other_needs), descriptions={need: description})


def _get_draft_effects(ctx: Context, **arguments: Any) -> Effects:
    request = ComposeRequest.parse_arguments(ctx, arguments)
    description = lazy_gettext(t"mail: save a draft in {request.account_name}")
    return _build_change_effects(description, *request.list_read_needs(ctx))


@tool(effects=_get_draft_effects)
async def mail_draft(
    ctx: Context,
    to: list[str],
    body: str,
    subject: str = "",
    in_reply_to: str = "",
    cc: list[str] | None = None,
    bcc: list[str] | None = None,
    attachments: list[str] | None = None,
    account: str = "",
) -> str:
    """Save an email in Drafts without sending it. The arguments are those of mail_send."""
    request = ComposeRequest.parse_arguments(ctx, locals())
    with ExitStack() as open_files:
        source = await _serialize_message(ctx, await request.build_message(ctx, open_files), open_files)
        async with MailService.of(ctx.runtime).open_session(request.account_name) as session:
            mailbox = await session.resolve_mailbox("drafts", should_create=True)
            await session.append_message(mailbox.name, source, r"\Draft \Seen")
    return f"Saved in {mailbox.name} of {request.account_name}. Nothing was sent."


def _get_update_effects(
    _ctx: Context, ids: list[str], move_to: str, mark: list[MailMark] | None, **_: object
) -> Effects:
    marks = set(mark or ())
    if not 0 < len(ids) <= MAX_UPDATED_MESSAGES:
        raise ToolError(f"ids needs 1 to {MAX_UPDATED_MESSAGES} message ids.", "arguments")
    if not (move_to or marks) or len({_FLAGS_BY_MARK[name] for name in marks}) < len(marks):
        raise ToolError("Give move_to, or mark without opposite values, or both.", "arguments")
    count = len(set(map(MessageReference.parse, ids)))
    mailbox = truncate_line(move_to, 200)
    if move_to:
        return _build_change_effects(lazy_gettext(t"mail: move messages ({count}) to {mailbox}"))
    return _build_change_effects(lazy_gettext(t"mail: change the flags of messages ({count})"))


@tool(effects=_get_update_effects)
async def mail_update(
    ctx: Context, ids: list[str], move_to: str = "", mark: list[MailMark] | None = None, create_mailbox: bool = False
) -> Result:
    """Move, archive, delete, flag or mark emails as read, several at once.

    Args:
        move_to: archive, trash, junk, inbox or a mailbox's name
    """
    service = MailService.of(ctx.runtime)
    references = sorted(set(map(MessageReference.parse, ids)), key=lambda item: (item.account, item.mailbox, item.uid))
    lines = []
    is_failed = False
    for (account_name, mailbox), group in groupby(references, lambda item: (item.account, item.mailbox)):
        try:
            async with service.open_session(account_name) as session:
                async for line in _update_messages(session, list(group), move_to, mark or [], create_mailbox):
                    lines.append(f"{account_name}/{mailbox}: {line}")
        except (MailError, NotFoundError) as error:
            lines.append(f"{account_name}/{mailbox}: failed. {error}")
            is_failed = True
    return Result("\n".join(lines), is_failed)


async def _update_messages(
    session: ImapSession,
    references: list[MessageReference],
    move_to: str,
    marks: list[MailMark],
    should_create: bool,
) -> AsyncIterator[str]:
    """Change messages of one mailbox, and yield a report for each step. A stale reference prevents all steps."""
    await session.select_messages(references, is_writable=True)
    should_create = should_create or bool(get_special_use(move_to))
    destination = await session.resolve_mailbox(move_to, should_create=should_create) if move_to else None
    uids = [reference.uid for reference in references]
    for mark in marks:
        await session.store_flag(uids, _FLAGS_BY_MARK[mark], is_set=mark in ("read", "flagged"))
        yield f"marked {len(uids)} as {mark}."
    if destination and destination.name == session.mailbox:
        yield f"{len(uids)} are in that mailbox already."
    elif destination:
        new_references = await session.move_messages(uids, destination.name)
        new_ids = f" New ids: {', '.join(map(str, new_references))}" if 0 < len(new_references) <= 20 else ""
        yield f"moved {len(uids)} to {destination.name}.{new_ids}"
