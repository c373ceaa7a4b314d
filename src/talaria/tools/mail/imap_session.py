"""The mailbox operations of one IMAP connection."""

import asyncio
import imaplib
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import BinaryIO

from talaria.config.home import Home
from talaria.config.sections.mail import MailAccount
from talaria.core.errors import NotFoundError
from talaria.core.text import truncate_line
from talaria.runtime.runtime import Runtime
from talaria.tools.mail.errors import MailError
from talaria.tools.mail.imap_client import MAX_MESSAGE_BYTES, ImapArgument, ImapClient, ImapResponse, quote_text
from talaria.tools.mail.mailboxes import (
    MailboxInfo,
    MessageReference,
    decode_mailbox_name,
    encode_mailbox_name,
    find_mailbox,
    get_special_use,
)
from talaria.tools.mail.spool import create_spool_file
from talaria.tools.mail.summary import SUMMARY_ITEMS, MessageSummary, parse_summary
from talaria.tools.mail.transport import build_connection_error, open_transport

_LIST_PATTERN = re.compile(r'\((.*?)\) +(?:"\\?(.)"|NIL) +(.*)', re.IGNORECASE)


class ImapSession:
    """Message operations apply to the mailbox that was selected last."""

    def __init__(self, client: ImapClient, account_name: str, home: Home) -> None:
        self._client = client
        self._home = home
        self._mailboxes: list[MailboxInfo] = []
        self.account_name = account_name
        self.mailbox = ""
        self.uid_validity = 0
        self.message_count = 0
        self._has_unread_notification = False  # an EXISTS response has arrived since the mailbox was selected

    @property
    def supports_idle(self) -> bool:
        return "IDLE" in self._client.capabilities

    async def list_mailboxes(self) -> list[MailboxInfo]:
        if not self._mailboxes:
            response = await self._run_command("LIST", '""', '"*"')
            for text, literal in response.iterate_records("LIST"):
                if match := _LIST_PATTERN.fullmatch(text.decode(errors="replace")):
                    attributes = frozenset(match[1].replace("\\", "").lower().split())
                    name = literal.decode(errors="replace") or _unquote_text(match[3])
                    if attributes.isdisjoint(("noselect", "nonexistent")):
                        self._mailboxes.append(MailboxInfo(decode_mailbox_name(name), attributes, match[2] or "/"))
        return self._mailboxes

    async def resolve_mailbox(self, name: str, *, should_create: bool = False) -> MailboxInfo:
        mailboxes = await self.list_mailboxes()
        if mailbox := find_mailbox(mailboxes, name):
            return mailbox
        if not should_create:
            names = truncate_line(", ".join(mailbox.name for mailbox in mailboxes), 2_000)
            raise NotFoundError(t"{self.account_name} has no mailbox {name!r}. Its mailboxes: {names}")
        name = name.title() if name == get_special_use(name) else name
        if len(mailboxes) > 1 and all(mailbox.name.startswith("INBOX") for mailbox in mailboxes):
            name = f"INBOX{mailboxes[0].delimiter}{name}"  # the server's personal namespace
        await self._run_command("CREATE", _quote_mailbox(name))
        with suppress(MailError):  # only clients that hide unsubscribed mailboxes need it
            await self._run_command("SUBSCRIBE", _quote_mailbox(name))
        mailboxes.append(MailboxInfo(name))
        return mailboxes[-1]

    async def select_mailbox(self, name: str, *, is_writable: bool = False) -> None:
        self._client.is_readonly = not is_writable
        response = await self._run_command("SELECT" if is_writable else "EXAMINE", _quote_mailbox(name))
        self._client.state = "SELECTED"
        self.mailbox = name
        self.uid_validity = int(response.untagged.get("UIDVALIDITY", [0])[-1])
        self.message_count = int(response.untagged.get("EXISTS", [0])[-1])
        self._has_unread_notification = False

    async def wait_for_change(self, timeout: float) -> None:
        """Wait until the selected mailbox may have changed, at most for `timeout` seconds. Without IDLE, sleep."""
        if self._has_unread_notification:
            return
        if not self.supports_idle:
            await asyncio.sleep(timeout)
            return
        try:
            await self._client.transport.run_blocking(self._client.wait_in_idle, timeout)
        except (OSError, imaplib.IMAP4.abort) as error:
            raise build_connection_error(self._client.endpoint, error) from None
        except imaplib.IMAP4.error:  # the server announces IDLE, but rejects it
            self._client.capabilities = tuple(name for name in self._client.capabilities if name != "IDLE")

    async def select_messages(
        self, references: Sequence[MessageReference], *, is_writable: bool = False
    ) -> list[MessageSummary]:
        """Select the mailbox that all `references` share, and return their summaries. Raise if one is stale."""
        await self.select_mailbox(references[0].mailbox, is_writable=is_writable)
        summaries = await self.fetch_summaries(reference.uid for reference in references)
        if stale_references := set(references) - {summary.reference for summary in summaries}:
            ids = ", ".join(sorted(map(str, stale_references)))
            raise NotFoundError(t"These messages were moved, deleted or renumbered. Search again: {ids}")
        return summaries

    async def search_uids(self, *criteria: ImapArgument, includes_deleted: bool = False) -> list[int]:
        """Return the matching UIDs in ascending order."""
        charset = ("CHARSET", "UTF-8") if any(isinstance(criterion, bytes) for criterion in criteria) else ()
        response = await self._run_command(
            "UID", "SEARCH", *charset, "ALL" if includes_deleted else "UNDELETED", *criteria
        )
        return sorted(int(uid) for text, _ in response.iterate_records("SEARCH") for uid in text.split())

    async def fetch_summaries(self, uids: Iterable[int]) -> list[MessageSummary]:
        """Return the summaries of those `uids` that exist, in ascending order."""
        return [
            parse_summary(MessageReference(self.account_name, self.mailbox, self.uid_validity, uid), *record)
            for uid, record in sorted((await self._fetch_records(uids, SUMMARY_ITEMS)).items())
        ]

    async def fetch_message(self, reference: MessageReference) -> tuple[MessageSummary, BinaryIO]:
        """Return the summary of a message and a file with its source, which the caller closes. It stays unread."""
        [summary] = await self.select_messages([reference])
        if summary.byte_count > MAX_MESSAGE_BYTES:
            raise MailError(t"The message exceeds the limit of {MAX_MESSAGE_BYTES:,} bytes.")
        writer, reader = create_spool_file(self._home)
        with writer, ExitStack() as on_failure:
            on_failure.enter_context(reader)
            if reference.uid not in await self._fetch_records([reference.uid], "(UID BODY.PEEK[])", writer):
                ids = str(reference)
                raise NotFoundError(t"These messages were moved, deleted or renumbered. Search again: {ids}")
            on_failure.pop_all()
        return summary, reader

    async def store_flag(self, uids: Iterable[int], flag: str, *, is_set: bool = True) -> None:
        operation = "+FLAGS.SILENT" if is_set else "-FLAGS.SILENT"
        await self._run_command("UID", "STORE", _format_uids(uids), operation, f"({flag})")

    async def move_messages(self, uids: Sequence[int], destination: str) -> list[MessageReference]:
        """Move `uids`, and return their new references if the server reports them."""
        command = "MOVE" if "MOVE" in self._client.capabilities else "COPY"
        response = await self._run_command("UID", command, _format_uids(uids), _quote_mailbox(destination))
        if command == "COPY":
            await self.delete_messages(uids)
        references = []
        for text, _ in response.iterate_records("COPYUID"):
            uid_validity, _, new_uids = text.split()
            for start, end in re.findall(rb"(\d+)(?::(\d+))?", new_uids):
                for uid in range(int(start), int(end or start) + 1)[: len(uids)]:
                    references.append(MessageReference(self.account_name, destination, int(uid_validity), uid))
        return references

    async def delete_messages(self, uids: Sequence[int]) -> None:
        await self.store_flag(uids, r"\Deleted")
        # A plain EXPUNGE would also remove messages that other clients flagged.
        if "UIDPLUS" in self._client.capabilities:
            await self._run_command("UID", "EXPUNGE", _format_uids(uids))

    async def append_message(self, mailbox: str, source: BinaryIO, flags: str) -> None:
        await self._run_command("APPEND", _quote_mailbox(mailbox), f"({flags})", source)

    async def _fetch_records(
        self, uids: Iterable[int], items: str, output: BinaryIO | None = None
    ) -> dict[int, tuple[bytes, bytes]]:
        if not (uid_set := _format_uids(uids)):
            return {}
        response = await self._run_command("UID", "FETCH", uid_set, items, output=output)
        return {
            int(match[1]): (text, literal)
            for text, literal in response.iterate_records("FETCH")
            if b"BODY[" in text and (match := re.search(rb"[( ]UID (\d+)", text))  # others are flag notifications
        }

    async def _run_command(self, name: str, *arguments: ImapArgument, output: BinaryIO | None = None) -> ImapResponse:
        try:
            response = await self._client.transport.run_blocking(
                self._client.run_command, name, *arguments, output=output
            )
        except (OSError, imaplib.IMAP4.error) as error:
            raise build_connection_error(self._client.endpoint, error) from None
        self._has_unread_notification |= "EXISTS" in response.untagged
        return response


@asynccontextmanager
async def open_imap_session(runtime: Runtime, account_name: str, account: MailAccount) -> AsyncIterator[ImapSession]:
    async with open_transport(runtime, account.imap) as transport:
        try:
            client = await transport.run_blocking(ImapClient, transport)
            await transport.run_blocking(client.log_in, account)
        except (OSError, imaplib.IMAP4.error) as error:
            raise build_connection_error(account.imap, error) from None
        try:
            yield ImapSession(client, account_name, runtime.home)
        finally:
            transport.close_socket(client.sock)


def _quote_mailbox(name: str) -> ImapArgument:
    return quote_text(encode_mailbox_name(name))


def _unquote_text(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


def _format_uids(uids: Iterable[int]) -> str:
    return ",".join(map(str, uids))
