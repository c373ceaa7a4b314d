"""Keeps exactly one copy of a sent message in the sent mailbox, whether or not the server stores its own."""

import asyncio
import logging
import time
from typing import BinaryIO

from msgspec import Struct

from talaria.core.errors import NotFoundError
from talaria.runtime.runtime import Runtime
from talaria.tools.mail.errors import MailError
from talaria.tools.mail.imap_session import ImapSession
from talaria.tools.mail.service import MailService

logger = logging.getLogger(__name__)
POLL_INTERVAL_SECONDS = 2.0
SLOW_SERVER_POLL_COUNT = 15  # for a server whose own copy has arrived late before; others get one poll
RECHECK_DELAYS_SECONDS: tuple[float, ...] = (10, 50, 240, 1_500)
RECORD_TTL_SECONDS = 1_800
_RECENT_MESSAGE_COUNT = 10
_MAX_COMPARED_MESSAGES = 500


class StoredCopy(Struct, frozen=True):
    """A copy that Talaria appended. The server may still add its own."""

    mailbox: str
    uid_validity: int
    min_uid: int  # of both copies
    stored_at: float


async def store_sent_copy(runtime: Runtime, account_name: str, message_id: str, source: BinaryIO) -> None:
    """Append `source` to the sent mailbox unless the server has stored it, and schedule checks for a duplicate."""
    async with MailService.of(runtime).open_session(account_name) as session:
        await remove_duplicate_copies(runtime, session)
        mailbox = (await session.resolve_mailbox("sent", should_create=True)).name
        is_slow_server = runtime.values.get(_get_slow_server_key(account_name), bool)
        uids: list[int] = []
        for index in range(1 + (SLOW_SERVER_POLL_COUNT if is_slow_server else 1)):
            await asyncio.sleep(POLL_INTERVAL_SECONDS if index else 0)
            await session.select_mailbox(mailbox)
            count = session.message_count
            uids = await session.search_uids(f"{max(count - _RECENT_MESSAGE_COUNT, 0) + 1}:{count}") if count else []
            # The ids are compared locally, because some servers do not implement SEARCH HEADER.
            if any(summary.message_id == message_id for summary in await session.fetch_summaries(uids)):
                return
        record = StoredCopy(mailbox, session.uid_validity, max(uids, default=0) + 1, time.time())
        runtime.values.set(_get_record_prefix(account_name) + message_id, record)
        runtime.values.delete(_get_slow_server_key(account_name))
        await session.append_message(mailbox, source, r"\Seen")
    runtime.spawn_task(_recheck_copy(runtime, account_name, message_id))


async def remove_duplicate_copies(runtime: Runtime, session: ImapSession) -> None:
    """Keep only the first copy of each message that Talaria stored recently. A failure leaves the rest for later."""
    prefix = _get_record_prefix(session.account_name)
    try:
        for message_id, record in runtime.values.get_by_prefix(prefix, StoredCopy).items():
            duplicate_uids = await _find_duplicate_uids(session, message_id, record)
            if duplicate_uids:
                await session.delete_messages(duplicate_uids)
                runtime.values.set(_get_slow_server_key(session.account_name), True)
            if duplicate_uids or time.time() - record.stored_at >= RECORD_TTL_SECONDS:
                runtime.values.delete(prefix + message_id)
    except MailError as error:
        logger.info("cannot check the sent mailbox of %s for duplicates: %s", session.account_name, error)


async def _find_duplicate_uids(session: ImapSession, message_id: str, record: StoredCopy) -> list[int]:
    if not any(mailbox.name == record.mailbox for mailbox in await session.list_mailboxes()):
        return []
    await session.select_mailbox(record.mailbox, is_writable=True)
    if session.uid_validity != record.uid_validity or not session.message_count:
        return []
    uids = await session.search_uids("UID", f"{record.min_uid}:*")
    summaries = await session.fetch_summaries(uids[:_MAX_COMPARED_MESSAGES])
    return [summary.reference.uid for summary in summaries if summary.message_id == message_id][1:]


async def _recheck_copy(runtime: Runtime, account_name: str, message_id: str) -> None:
    for delay in RECHECK_DELAYS_SECONDS:
        await asyncio.sleep(delay)
        if account_name not in runtime.settings.mail.accounts:
            return
        if not runtime.values.get(_get_record_prefix(account_name) + message_id, StoredCopy):
            return
        try:
            async with MailService.of(runtime).open_session(account_name) as session:
                await remove_duplicate_copies(runtime, session)
        except (MailError, NotFoundError) as error:
            logger.info("cannot check the sent mailbox of %s for duplicates: %s", account_name, error)


def _get_record_prefix(account_name: str) -> str:
    return f"mail-copy:{account_name}:"


def _get_slow_server_key(account_name: str) -> str:
    return f"mail-slow-copies:{account_name}"
