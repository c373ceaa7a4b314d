"""Parses the arguments of `mail_send` and `mail_draft`, and loads what they refer to."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.runtime.scope import Context
from talaria.sandbox.nofollow import open_file
from talaria.tools.files.paths import resolve_path, translate_os_errors
from talaria.tools.mail.composition import (
    MAX_ATTACHMENT_BYTES,
    MAX_RECIPIENTS,
    ComposedMessage,
    OutgoingMail,
    build_message,
    parse_recipients,
)
from talaria.tools.mail.mailboxes import MessageReference
from talaria.tools.mail.send_journal import SendJournal
from talaria.tools.mail.service import MailService
from talaria.tools.mail.spool import get_file_size
from talaria.util.file_names import sanitize_file_name


@dataclass(frozen=True)
class ComposeRequest:
    """The validated arguments of `mail_send` or `mail_draft`."""

    account_name: str
    mail: OutgoingMail
    parent: MessageReference | None
    forwarded: list[MessageReference]
    file_names: list[str]

    @classmethod
    def parse_arguments(cls, ctx: Context, arguments: dict[str, Any]) -> ComposeRequest:
        to, cc, bcc = (parse_recipients(arguments.get(name)) for name in ("to", "cc", "bcc"))
        mail = OutgoingMail(to, cc, bcc, arguments["subject"], arguments["body"])
        if not 0 < len(mail.recipients) <= MAX_RECIPIENTS:
            raise ToolError(f"A message needs 1 to {MAX_RECIPIENTS} recipients.", "arguments")
        parent = MessageReference.parse(arguments["in_reply_to"]) if arguments["in_reply_to"] else None
        names = MailService.of(ctx.runtime).list_account_names(
            arguments["account"] or (parent.account if parent else "")
        )
        if len(names) > 1:
            raise ToolError(f"Give account, the sender: one of {', '.join(names)}.", "arguments")
        references = {entry: MessageReference.try_parse(entry) for entry in arguments["attachments"] or () if entry}
        accounts = ctx.runtime.settings.mail.accounts
        forwarded = {entry: item for entry, item in references.items() if item and item.account in accounts}
        file_names = [entry for entry in references if entry not in forwarded]
        return cls(names[0], mail, parent, list(forwarded.values()), file_names)

    def list_read_needs(self, ctx: Context) -> list[Need]:
        return [Need("read", str(resolve_path(ctx, name))) for name in self.file_names]

    def open_journal(self, ctx: Context) -> SendJournal:
        return SendJournal(ctx, self.mail, [*self.file_names, *map(str, (self.parent, *self.forwarded))])

    async def build_message(self, ctx: Context, open_files: ExitStack) -> ComposedMessage:
        """Return the message. Its attachments are readable until `open_files` is closed."""
        service = MailService.of(ctx.runtime)
        attachments = []
        for reference in self.forwarded:
            summary, source = await service.fetch_message(reference)
            name = sanitize_file_name(f"{summary.subject.replace('/', '_') or 'message'}.eml")
            attachments.append((name, open_files.enter_context(source)))
            _check_total_size(attachments)
        for path in (Path(need.target) for need in ctx.needs if need.kind == "read"):
            with translate_os_errors(ctx, "read", path):
                attachments.append((path.name, open_files.enter_context(open_file(path))))
            _check_total_size(attachments)
        parent = None
        if self.parent:
            async with service.open_session(self.parent.account) as session:
                [parent] = await session.select_messages([self.parent])
        account = service.get_account(self.account_name)
        forwarded_files = [file for _, file in attachments[: len(self.forwarded)]]
        return await asyncio.to_thread(
            build_message, account, self.mail, parent, attachments, forwarded_files=forwarded_files
        )


def _check_total_size(attachments: list[tuple[str, BinaryIO]]) -> None:
    if sum(get_file_size(file) for _, file in attachments) > MAX_ATTACHMENT_BYTES:
        raise ToolError(f"The attachments exceed {MAX_ATTACHMENT_BYTES // 2**20} MiB.", "arguments")
