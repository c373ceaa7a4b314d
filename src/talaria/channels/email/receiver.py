"""Decides whether a received message is answered, and passes it to the gateway."""

import asyncio
import logging
import time
from typing import BinaryIO

from talaria.channels.access import AccessControl
from talaria.channels.channel import ChannelContext, InboundEvent
from talaria.channels.email import threads
from talaria.channels.email.events import AttachmentLocator, compute_event_id, compute_source_digest, fill_event
from talaria.channels.email.headers import MAX_HEADER_BYTES, MailHeaders, RejectedMailError, parse_headers
from talaria.channels.email.key_lookup import DkimKeyResolver
from talaria.channels.email.threads import MailThreadStore, ReceivedMail
from talaria.channels.email.verification import verify_message
from talaria.channels.replies import format_alert
from talaria.channels.secret_filter import is_sensitive_line
from talaria.config.chat_address import Address
from talaria.core.text import format_inline_code, truncate_line
from talaria.runtime.delivery import OutboundMessage
from talaria.runtime.delivery_targets import get_approval_chat
from talaria.tools.mail.mailboxes import MessageReference

logger = logging.getLogger(__name__)
MAX_CLOCK_SKEW_SECONDS = 86_400
_MAX_STORED_ANCESTORS = 4  # in addition to the thread's root


class MailReceiver:
    def __init__(self, setup: ChannelContext, access: AccessControl, own_address: str) -> None:
        self._setup = setup
        self._access = access
        self._own_address = own_address.lower()
        self._resolver = DkimKeyResolver(setup.runtime)
        self._threads = MailThreadStore(setup.runtime.values, setup.name)

    async def receive_message(  # untranslated: for the log
        self, reference: MessageReference, source: BinaryIO, min_sent_at: float, *, is_late: bool
    ) -> None:
        """Accept or ignore `source`. Raise `RetryableError` if its sender cannot be verified yet.

        A message that is dated before `min_sent_at` is ignored, since it may be a replay.
        """
        sender = ""
        try:
            headers = parse_headers(source.read(MAX_HEADER_BYTES + len(b"\r\n")))
            sender = headers.sender
            if headers.is_automatic or sender == self._own_address:
                logger.info("ignored automatic mail from %s", sender)
                return
            if not min_sent_at <= headers.sent_at <= time.time() + MAX_CLOCK_SKEW_SECONDS:
                raise RejectedMailError("its Date header is too old or in the future")
            await self._accept_message(reference, source, headers, is_late=is_late)
        except RejectedMailError as error:
            self.report_rejection(sender, str(error))

    def report_rejection(self, sender: str, reason: str) -> None:
        """Log `reason`. If `sender` has a role, notify the owner's messenger daily. Mail would be backscatter."""
        runtime = self._setup.runtime
        has_role = bool(self._access.get_role(sender))
        logger.log(logging.WARNING if has_role else logging.INFO, "ignored mail from %r: %s", sender, reason)
        if has_role and (chat := get_approval_chat(runtime)):
            address, cause = format_inline_code(sender), format_inline_code(reason)
            text = format_alert(t"I ignored an email from {address}, because I could not verify it: {cause}")
            key = f"{self._setup.name}:unverified:{sender}:{time.time() // 86_400}"
            runtime.delivery.enqueue_message(key, chat, OutboundMessage(text, kind="remark"))

    async def _accept_message(
        self, reference: MessageReference, source: BinaryIO, headers: MailHeaders, *, is_late: bool
    ) -> None:
        runtime = self._setup.runtime
        sender = headers.sender
        content = await verify_message(runtime, self._resolver, source, headers, self._own_address)
        source_digest = await compute_source_digest(source)
        event_id = await asyncio.to_thread(compute_event_id, source, headers, content)
        if any(message.event_id == event_id for message in self._threads.list_messages(sender)):
            return
        topic = self._threads.resolve_topic(headers, event_id)
        if self._threads.is_over_limit(sender, topic):
            self._report_rate_limit(Address(self._setup.name, sender, topic))
            return
        event = InboundEvent(
            id=event_id,
            chat=sender,
            topic=topic,
            user=sender,
            name=headers.sender_name,
            private=True,
            late=is_late,
            message=headers.message_id or event_id,
            reply_to=headers.parent_id if threads.is_own_message_id(headers.parent_id) else "",
        )
        locator = AttachmentLocator(reference, source_digest, 0)
        event = fill_event(runtime, event, headers, content, locator, self._own_address)
        ancestor_ids = (*headers.ancestor_ids[:1], *headers.ancestor_ids[1:][-_MAX_STORED_ANCESTORS:])
        subject = truncate_line(runtime.secrets.mask_text(headers.subject), 250)
        if is_sensitive_line(runtime, subject):
            subject = subject.split()[0]
        with runtime.db.transaction(durable=True):
            self._setup.accept([event])
            self._threads.add_message(
                sender, ReceivedMail(event_id, topic, headers.message_id, ancestor_ids, subject, time.time())
            )

    def _report_rate_limit(self, address: Address) -> None:
        """Send at most one notice a day per sender, so that the notices cannot sustain a loop."""
        logger.warning("ignored mail in %s: the rate limit is reached", address)
        if self._access.get_role(address.chat):
            hourly_limit, daily_limit = threads.MAX_MESSAGES_PER_THREAD_HOUR, threads.MAX_MESSAGES_PER_SENDER_DAY
            text = format_alert(
                t"I skipped your message. To prevent mail loops, my limits are {hourly_limit} an hour in a thread and "
                t"{daily_limit} a day from a sender. Send it again later, or in a new thread."
            )
            key = f"{address.channel}:limit:{address.chat}:{time.time() // 86_400}"
            self._setup.runtime.delivery.enqueue_message(key, str(address), OutboundMessage(text, kind="remark"))
