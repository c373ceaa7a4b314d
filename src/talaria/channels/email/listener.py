"""Watches the inbox with IDLE or polling, and persists which messages have been handled."""

import logging
import time

from msgspec import Struct

from talaria.channels.channel import ChannelContext, RetryableError
from talaria.channels.email.receiver import MailReceiver
from talaria.config.sections.mail import MailAccount
from talaria.core.errors import NotFoundError, TalariaError
from talaria.tools.mail.imap_client import MAX_MESSAGE_BYTES, ImapRejectedError
from talaria.tools.mail.imap_session import ImapSession
from talaria.tools.mail.summary import MessageSummary

logger = logging.getLogger(__name__)
IDLE_TIMEOUT_SECONDS = 60  # some servers, such as QQ's, omit notifications
POLL_INTERVAL_SECONDS = 15.0
MIN_RETRY_DELAY_SECONDS = 5.0
MAX_RETRY_DELAY_SECONDS = 900
RETRY_TIMEOUT_SECONDS = 3 * 86_400
# Servers retry a delivery for 5 days. The gateway keeps event ids for 7, so a later replay fails this limit.
MAX_MESSAGE_AGE_SECONDS = 5 * 86_400
_CLOCK_TOLERANCE_SECONDS = 3_600
_BATCH_SIZE = 200


class DeferredMail(Struct, frozen=True):
    first_failed_at: float
    next_attempt_at: float


class InboxState(Struct):
    started_at: float  # of the first connection; earlier mail is never answered
    checked_at: float  # of the last complete check, to within `_CLOCK_TOLERANCE_SECONDS`
    uid_validity: int
    last_uid: int
    min_received_at: float = 0  # set by a UIDVALIDITY change, after which old messages have new UIDs
    last_received_at: float = 0  # the newest INTERNALDATE up to `last_uid`
    deferred: dict[int, DeferredMail] = {}  # by UID


class InboxListener:
    def __init__(
        self, setup: ChannelContext, account: MailAccount, session: ImapSession, receiver: MailReceiver
    ) -> None:
        self._setup = setup
        self._session = session
        self._receiver = receiver
        self._key = f"email_inbox:{setup.name}:{account.imap.host}:{(account.username or account.address).lower()}"

    async def watch_inbox(self) -> None:
        """Handle new messages until cancelled."""
        await self._session.select_mailbox("INBOX")
        state = self._setup.runtime.values.get(self._key, InboxState) or await self._create_state()
        self._setup.connected()
        is_late = True
        while True:
            while await self._handle_next_batch(state, is_late=is_late):
                pass
            is_late = False
            now = time.time()
            if now - state.checked_at > _CLOCK_TOLERANCE_SECONDS:
                state.checked_at = now
                self._save_state(state)
            timeout = IDLE_TIMEOUT_SECONDS if self._session.supports_idle else POLL_INTERVAL_SECONDS
            retry_delays = (max(item.next_attempt_at - now, 0.01) for item in state.deferred.values())
            await self._session.wait_for_change(min((timeout, *retry_delays)))

    async def _create_state(self) -> InboxState:
        session = self._session
        count = session.message_count
        uids = await session.search_uids(str(count), includes_deleted=True) if count else []
        state = InboxState(time.time(), time.time(), session.uid_validity, max(uids, default=0))
        # INTERNALDATE has a resolution of one second.
        state.last_received_at = max((item.received_at + 1 for item in await session.fetch_summaries(uids)), default=0)
        self._save_state(state)
        return state

    async def _handle_next_batch(self, state: InboxState, *, is_late: bool) -> bool:
        """Handle new messages and due retries. Return False if there were none."""
        session = self._session
        await session.select_mailbox("INBOX")
        if session.uid_validity != state.uid_validity:
            logger.warning("the inbox of %s was renumbered", self._setup.name)
            retry_times = (item.first_failed_at - RETRY_TIMEOUT_SECONDS for item in state.deferred.values())
            state.min_received_at = min((state.last_received_at, *retry_times))
            state.uid_validity, state.last_uid, state.deferred = session.uid_validity, 0, {}
            self._save_state(state)
        uids = await session.search_uids("UID", f"{state.last_uid + 1}:*") if session.message_count else []
        new_uids = [uid for uid in uids if uid > state.last_uid][:_BATCH_SIZE]  # `*` always matches the last message
        due_uids = [uid for uid, item in state.deferred.items() if item.next_attempt_at <= time.time()][:_BATCH_SIZE]
        summaries = {summary.reference.uid: summary for summary in await session.fetch_summaries(due_uids + new_uids)}
        for uid in due_uids + new_uids:
            deferred = state.deferred.pop(uid, None)
            if (summary := summaries.get(uid)) and summary.received_at >= state.min_received_at:
                await self._handle_message(state, summary, deferred, is_late=is_late or bool(deferred))
                state.last_received_at = max(state.last_received_at, min(summary.received_at, time.time()))
            state.last_uid = max(state.last_uid, uid)
            self._save_state(state)
        return bool(due_uids or new_uids)

    async def _handle_message(  # untranslated: for the log
        self, state: InboxState, summary: MessageSummary, deferred: DeferredMail | None, *, is_late: bool
    ) -> None:
        """Pass the message to the receiver. After a temporary failure, add it to `state.deferred`."""
        sender = summary.sender_address.lower()
        if summary.is_newsletter:
            return
        if summary.byte_count > MAX_MESSAGE_BYTES:
            self._receiver.report_rejection(sender, f"it exceeds {MAX_MESSAGE_BYTES // 2**20} MiB")
            return
        now = time.time()
        first_failed_at = deferred.first_failed_at if deferred else now
        # A message that is moved back to the inbox keeps its old INTERNALDATE.
        arrived_at = max(summary.received_at, min(state.checked_at, first_failed_at))
        min_sent_at = max(arrived_at - MAX_MESSAGE_AGE_SECONDS, state.started_at - _CLOCK_TOLERANCE_SECONDS)
        try:
            _, source = await self._session.fetch_message(summary.reference)
            with source:
                await self._receiver.receive_message(summary.reference, source, min_sent_at, is_late=is_late)
        except NotFoundError:
            logger.info("the message %s was removed before it was read", summary.reference)
        except (RetryableError, ImapRejectedError) as error:
            if now - first_failed_at > RETRY_TIMEOUT_SECONDS:
                self._receiver.report_rejection(sender, str(error))
                return
            logger.log(logging.INFO if deferred else logging.WARNING, "will retry mail from %r: %s", sender, error)
            delay = min(max(now - first_failed_at, MIN_RETRY_DELAY_SECONDS), MAX_RETRY_DELAY_SECONDS)
            state.deferred[summary.reference.uid] = DeferredMail(first_failed_at, time.time() + delay)
        except TalariaError:  # a connection or store failure; the message is read again after reconnecting
            raise
        except Exception as error:  # one malformed message must not block the inbox
            logger.exception("cannot parse the message %s", summary.reference)
            self._receiver.report_rejection(sender, f"it is malformed ({type(error).__name__})")

    def _save_state(self, state: InboxState) -> None:
        self._setup.runtime.values.set(self._key, state)
