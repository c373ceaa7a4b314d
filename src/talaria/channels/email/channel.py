"""The email channel class. A chat is a correspondent's address, and a topic is a thread."""

import asyncio
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, override

from talaria.channels.access import AccessControl
from talaria.channels.channel import (
    Attachment,
    Channel,
    ChannelContext,
    MessagePart,
    PermanentError,
    RetryableError,
    TokenRejectedError,
    UnknownOutcomeError,
)
from talaria.channels.email.account import read_account
from talaria.channels.email.events import AttachmentLocator, compute_source_digest
from talaria.channels.email.headers import ADDRESS_PATTERN
from talaria.channels.email.key_lookup import DkimKeyResolver
from talaria.channels.email.listener import InboxListener
from talaria.channels.email.markup import render_html
from talaria.channels.email.receiver import MailReceiver
from talaria.channels.email.threads import MailThreadStore, build_message_id
from talaria.channels.http_client import acquire_listener_lock
from talaria.channels.spans import format_plain_text
from talaria.channels.styled_text import convert_markdown
from talaria.config.chat_address import Address
from talaria.config.sections.mail import MailAccount
from talaria.core.errors import NotFoundError, ToolError, UsageError
from talaria.core.i18n import convert_to_message
from talaria.core.text import truncate_line
from talaria.tools.mail import composition
from talaria.tools.mail.errors import MailError, MailLoginError
from talaria.tools.mail.imap_session import open_imap_session
from talaria.tools.mail.parser_process import extract_attachments
from talaria.tools.mail.smtp_session import SmtpRejectedError, UnknownDeliveryError, open_smtp_session
from talaria.tools.mail.spool import get_file_size

LOGIN_RETRY_DELAY_SECONDS = 300  # providers lock an account after frequent failed logins
_MAX_SUBJECT_CHARS = 70


class EmailChannel(Channel):
    """Reads its variables on first use, so that an incomplete setup does not stop the other channels."""

    USER_ID = ADDRESS_PATTERN
    HAS_BUTTONS = False
    HAS_GROUPS = False
    HAS_LENGTH_LIMIT = False
    SENDS_FILES_WITH_TEXT = True

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        self._threads = MailThreadStore(setup.runtime.values, setup.name)
        self._access = AccessControl(setup.runtime, "email", self.USER_ID)
        self._pending_downloads: dict[str, bytes] = {}  # the remaining attachments of one message, by id

    @cached_property
    def _account(self) -> MailAccount:
        return read_account(self.setup.runtime)

    @override
    async def listen(self) -> None:
        account = self._account
        receiver = MailReceiver(self.setup, self._access, account.address)
        lock_name = f"{account.imap} {account.username or account.address}"
        with acquire_listener_lock(lock_name), _map_mail_errors():
            async with open_imap_session(self.setup.runtime, "email", account) as session:
                await InboxListener(self.setup, account, session, receiver).watch_inbox()

    @override
    async def identity(self) -> str:
        runtime = self.setup.runtime
        account = self._account
        with _map_mail_errors():
            async with open_imap_session(runtime, "email", account) as session, open_smtp_session(runtime, account):
                await session.select_mailbox("INBOX")
        await DkimKeyResolver(runtime).fetch_key_record(f"_domainkey.{account.address.rpartition('@')[2]}")
        return account.address

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return [MessagePart(format_plain_text(convert_markdown(markdown)), render_html(markdown) or None)]

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        if not re.fullmatch(ADDRESS_PATTERN, to.chat) or not (
            self._access.get_role(to.chat) or self._threads.list_messages(to.chat)
        ):
            raise PermanentError(t"{to.chat} is not an allowed user, and has never written to the agent's mailbox.")
        runtime = self.setup.runtime
        with _map_mail_errors(), ExitStack() as open_files:
            message = await self._build_message(to, part, open_files)
            source = open_files.enter_context(await asyncio.to_thread(message.write_spool_file, runtime.home))
            async with open_smtp_session(runtime, self._account) as session:
                await session.transport.run_blocking(
                    session.send_envelope, message.skeleton["From"].addresses[0].addr_spec, [to.chat]
                )
                await session.transport.run_blocking(session.send_data, source)
        return str(message.skeleton["Message-ID"])

    async def _build_message(
        self, to: Address, part: MessagePart, open_files: ExitStack
    ) -> composition.ComposedMessage:
        attachments = _open_attachments([part.file] if part.file else list(part.files), open_files)
        if part.speech:
            attachments.append(("voice.ogg", io.BytesIO(part.speech)))
        parent = self._threads.find_parent(to, part.reply_to)
        title = part.text.strip().partition("\n")[0] or ", ".join(name for name, _ in attachments)
        subject = "" if parent else truncate_line(title, _MAX_SUBJECT_CHARS)
        mail = composition.OutgoingMail(composition.parse_recipients([to.chat]), [], [], subject, part.text)
        message = await asyncio.to_thread(
            composition.build_message, self._account, mail, parent, attachments, part.markup or ""
        )
        # A retry has the same Message-ID, by which receiving servers drop a duplicate.
        headers = message.skeleton
        domain = headers["From"].addresses[0].domain
        del headers["Message-ID"]
        headers.set_raw("Message-ID", build_message_id(to.topic, part.once or os.urandom(12).hex(), domain))
        headers["Auto-Submitted"] = "auto-replied" if parent else "auto-generated"
        headers["X-Auto-Response-Suppress"] = "All"  # Exchange ignores Auto-Submitted
        return message

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        if (data := self._pending_downloads.pop(attachment.id, None)) is not None:
            return data
        runtime = self.setup.runtime
        locator = AttachmentLocator.parse(attachment.id)
        with _map_mail_errors():
            async with open_imap_session(runtime, "email", self._account) as session:
                _, source = await session.fetch_message(locator.message)
            with source:
                if await compute_source_digest(source) != locator.source_digest:
                    raise PermanentError(t"the message has changed on the server.")
                async with extract_attachments(runtime, source) as items:
                    self._pending_downloads = {
                        str(AttachmentLocator(locator.message, locator.source_digest, index)): await asyncio.to_thread(
                            item.read_bytes
                        )
                        for index, item in enumerate(items)
                        if index > locator.index and item.byte_count <= limit
                    }
                    return await asyncio.to_thread(items[locator.index].read_bytes)


def _open_attachments(paths: list[Path], open_files: ExitStack) -> list[tuple[str, BinaryIO]]:
    try:
        attachments: list[tuple[str, BinaryIO]] = [
            (path.name, open_files.enter_context(path.open("rb"))) for path in paths
        ]
    except FileNotFoundError:
        raise PermanentError(t"The outbox copy of the file no longer exists.") from None
    if sum(get_file_size(file) for _, file in attachments) > composition.MAX_ATTACHMENT_BYTES:
        raise PermanentError(t"it is over {composition.MAX_ATTACHMENT_BYTES // 2**20} MiB.")
    return attachments


@contextmanager
def _map_mail_errors() -> Iterator[None]:
    """Convert the errors of `tools.mail` to those that `Channel` methods raise."""
    try:
        yield
    except UnknownDeliveryError as error:
        raise UnknownOutcomeError(convert_to_message(error)) from None
    except MailLoginError as error:
        raise TokenRejectedError(t"{error} The password is in EMAIL_BOT_PASSWORD.", LOGIN_RETRY_DELAY_SECONDS) from None
    except SmtpRejectedError as error:
        raise (RetryableError if error.code < 500 else PermanentError)(convert_to_message(error)) from None
    except (MailError, UsageError) as error:
        raise RetryableError(convert_to_message(error)) from None
    except (NotFoundError, ToolError) as error:
        raise PermanentError(convert_to_message(error)) from None
