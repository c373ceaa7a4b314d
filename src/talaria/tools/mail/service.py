"""The mail state that the tools of one runtime share."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cached_property
from typing import BinaryIO

from talaria.config.sections.mail import MailAccount
from talaria.core.errors import UsageError
from talaria.runtime.service import RuntimeService
from talaria.tools.mail.imap_session import ImapSession, open_imap_session
from talaria.tools.mail.mailboxes import MessageReference
from talaria.tools.mail.query import MailQuery, parse_query
from talaria.tools.mail.summary import MessageSummary

UNTRUSTED_SOURCE = "e-mail"
MAX_CACHED_SUMMARIES = 2_000
MAX_SESSIONS_PER_ACCOUNT = 4  # Dovecot allows 10 by default, including those of other clients


class MailService(RuntimeService):
    @cached_property
    def summaries(self) -> dict[MessageReference, MessageSummary]:
        """The messages that were listed last. The provenance check and approval questions cannot query a server."""
        return {}

    @cached_property
    def _session_semaphores(self) -> defaultdict[str, asyncio.Semaphore]:
        return defaultdict(lambda: asyncio.Semaphore(MAX_SESSIONS_PER_ACCOUNT))

    def cache_summaries(self, summaries: Iterable[MessageSummary]) -> None:
        for summary in summaries:
            self.summaries.pop(summary.reference, None)
            self.summaries[summary.reference] = summary
        while len(self.summaries) > MAX_CACHED_SUMMARIES:
            del self.summaries[next(iter(self.summaries))]

    def parse_query(self, text: str) -> MailQuery:
        return parse_query(text, datetime.now(self.runtime.settings.zone).date())

    def list_account_names(self, selector: str = "") -> list[str]:
        """Return the account whose name or address is `selector`, or all accounts if `selector` is empty."""
        accounts = self.runtime.settings.mail.accounts
        if not accounts:
            raise UsageError(t"No mail account is set up.")
        folded_selector = selector.casefold()
        if matches := [
            name
            for name, account in accounts.items()
            if folded_selector in ("", name.casefold(), account.address.casefold())
        ]:
            return matches
        names = ", ".join(accounts)
        raise UsageError(t"There is no mail account {selector!r}. The accounts: {names}")

    def get_account(self, name: str) -> MailAccount:
        account = self.runtime.settings.mail.accounts[self.list_account_names(name)[0]]
        self.runtime.secrets.add_mask("MAIL_PASSWORD", account.password)
        return account

    @asynccontextmanager
    async def open_session(self, account_name: str) -> AsyncIterator[ImapSession]:
        """Wait while the account has `MAX_SESSIONS_PER_ACCOUNT` sessions, so calls must not be nested."""
        account = self.get_account(account_name)
        async with (
            self._session_semaphores[account.address],
            open_imap_session(self.runtime, account_name, account) as session,
        ):
            yield session

    async def fetch_message(self, reference: MessageReference) -> tuple[MessageSummary, BinaryIO]:
        """Return the summary of a message and a file with its source, which the caller closes."""
        async with self.open_session(reference.account) as session:
            summary, source = await session.fetch_message(reference)
        self.cache_summaries([summary])
        return summary, source
