"""Delivers the outboxes of all homes, in order per chat and one message part at a time."""

import asyncio
import hashlib
import logging
import shutil
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from msgspec.structs import replace

from talaria.channels import send_quota, voice
from talaria.channels.buttons import ButtonStore
from talaria.channels.channel import (
    Button,
    Channel,
    DeliveryDeferredError,
    MessagePart,
    PermanentError,
    RetryableError,
    UnknownOutcomeError,
)
from talaria.channels.chat_state import Bot, ChatStateStore, PendingNotice
from talaria.channels.delivery_attempt import ChatThrottle, DeliveryAttempt, SentPart
from talaria.channels.languages import ChatLanguages
from talaria.channels.questions import ShownQuestionStore
from talaria.channels.typed_buttons import TypedButtonStore
from talaria.config.chat_address import Address
from talaria.core.backoff import Backoff
from talaria.core.errors import DiskError, TalariaError
from talaria.core.i18n import lazy_gettext
from talaria.runtime.delivery import Outbox, OutboxEntry
from talaria.runtime.pool import RuntimePool
from talaria.runtime.runtime import Runtime

logger = logging.getLogger(__name__)
# Each send without a confirmation adds to a part's score. At the maximum, the part is not sent again.
# A crash during a send adds only 1, because it usually happens before the request is transmitted.
MAX_UNCONFIRMED_SCORE = 12
DELIVERY_TIMEOUT_SECONDS = 7 * 86_400
MAX_LOCK_HOLD_SECONDS = 0.5  # how long one send may delay sends to other chats
SHUTDOWN_TIMEOUT_SECONDS = 5  # how long shutdown waits for an in-flight send
DEFERRAL_RECHECK_SECONDS = 0.1
_MAX_INLINE_MARKDOWN_CHARS = 4_000
BURST_PART_COUNT = 3  # parts of one message that are sent without a delay


class OutboxSender:
    """Runs one task per home and chat that sends the pending outbox entries, with retries."""

    def __init__(
        self, pool: RuntimePool, bots: dict[str, Bot], chat_state: ChatStateStore, tasks: asyncio.TaskGroup
    ) -> None:
        self.pool = pool
        self.bots = bots
        self.chat_state = chat_state
        self.tasks = tasks
        self.languages = ChatLanguages(pool, chat_state.values)
        self._buttons = ButtonStore(chat_state.values)
        self._typed_buttons = TypedButtonStore(chat_state.values)
        self._questions = ShownQuestionStore(chat_state.values)
        self._throttles: dict[tuple[str, str], ChatThrottle] = {}
        self._channel_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._active_chats: set[tuple[str, str]] = set()
        self._unrecorded_sends: dict[tuple[str, str], SentPart] = {}  # by home key and address

    @contextmanager
    def use_throttle(self, address: Address) -> Iterator[ChatThrottle]:
        """Yield the throttle of the chat at `address`. It is discarded when it is unused and not blocked."""
        throttle = self._throttles.setdefault((address.channel, address.chat), ChatThrottle())
        throttle.reference_count += 1
        try:
            yield throttle
        finally:
            throttle.reference_count -= 1
            if not throttle.reference_count and not throttle.remaining_delay:
                del self._throttles[address.channel, address.chat]

    def schedule_pending(self, home_key: str, runtime: Runtime) -> None:
        """Schedule every chat that has pending entries in the outbox of `runtime`."""
        for address in runtime.delivery.outbox.count_pending():
            self.schedule_chat(home_key, address)

    def schedule_chat(self, home_key: str, address: str) -> None:
        """Start a task that sends the home's pending messages to `address`, unless one is running."""
        if (home_key, address) not in self._active_chats:
            self._active_chats.add((home_key, address))
            self.tasks.create_task(self._drain_chat(home_key, address))

    async def _drain_chat(self, home_key: str, address: str) -> None:
        """Send the home's pending entries for `address` in order, retrying transient errors with backoff."""
        try:
            with (
                self.pool.lease_runtime(home_key) as runtime,
                self.use_throttle(destination := Address.parse(address)) as throttle,
            ):
                outbox = runtime.delivery.outbox
                failure_count = 0
                if sent_part := self._unrecorded_sends.get((home_key, address)):
                    outbox.record_delivery(sent_part.row_id, address, sent_part.message_id, sent_part.part_count)
                    del self._unrecorded_sends[home_key, address]
                while entry := outbox.get_next_pending(address):
                    if not (bot := self.bots.get(destination.channel)):  # untranslated: stored status
                        outbox.record_delay(entry.id, f"The gateway has no channel {destination.channel}.")
                        return
                    await bot.online.wait()
                    if not (entry := send_quota.select_entry(runtime, bot.channel, destination, entry)):
                        if await self._defer_chat(home_key, outbox, bot.channel, destination):
                            return
                        continue
                    recipient = entry.message.recipient or entry.message.actor
                    language = self.languages.resolve_language(destination, user_id=recipient, home_key=home_key)
                    attempt = DeliveryAttempt(
                        home_key, runtime, outbox, entry, destination, bot.channel, throttle, self._questions, language
                    )
                    try:  # untranslated: stored status
                        await self._deliver_message(attempt)
                        failure_count = 0
                    except DiskError:  # the entry stays queued, and a delivered part is not sent again
                        if attempt.unrecorded_part:
                            self._unrecorded_sends[home_key, address] = attempt.unrecorded_part
                        raise
                    except DeliveryDeferredError as error:  # the entry stays queued, however long that takes
                        outbox.record_delay(entry.id, str(error))
                        await asyncio.sleep(DEFERRAL_RECHECK_SECONDS)
                    except (RetryableError, UnknownOutcomeError) as error:
                        failure_count += 1
                        self._report_error(destination, str(error))
                        outbox.record_delay(entry.id, str(error))
                        throttle.block_for(
                            getattr(error, "retry_after", 0) or Backoff(0.5, 60).get_delay(failure_count - 1)
                        )
                        if runtime.clock.get_time() - entry.at > DELIVERY_TIMEOUT_SECONDS:
                            daily_key = f"{destination}:{time.time() // 86_400}"  # one notice for a whole backlog
                            attempt.enqueue_failure_notice(daily_key)
                            self._finish_delivery(runtime, entry, destination, f"Gave up after a week: {error}")
                    except Exception as error:  # one failing message must not block the following ones
                        logger.exception("cannot deliver to %s", address)
                        attempt.enqueue_failure_notice()
                        self._finish_delivery(runtime, entry, destination, f"Internal error: {error!r}")
        except TalariaError:  # the entries stay queued until the next reconciliation
            logger.exception("the outbox of %s cannot be used", home_key)
        finally:
            self._active_chats.discard((home_key, address))

    async def _defer_chat(self, home_key: str, outbox: Outbox, channel: Channel, address: Address) -> bool:
        """Leave the chat's entries queued until `schedule_chat` is called. Return False if its quota grew meanwhile."""
        self.chat_state.add_sender_home(str(address), home_key)
        outbox.record_deferral(str(address), str(send_quota.DEFERRAL_REASON))
        if channel.get_send_quota(address) != send_quota.NOTICE_RESERVE:
            return True
        language = self.languages.resolve_language(address, home_key=home_key)
        with self.use_throttle(address) as throttle:
            async with throttle.lock:
                await send_quota.announce_backlog(channel, address, language)
        return send_quota.is_quota_exhausted(channel, address)

    def resume_chat(self, address: Address) -> None:
        """Schedule the deferred entries for `address`, whose user has just renewed its quota."""
        if self.bots[address.channel].channel.get_send_quota(address) is not None:
            for home_key in self.chat_state.list_sender_homes(str(address)):
                self.schedule_chat(home_key, str(address))

    async def _deliver_message(self, attempt: DeliveryAttempt) -> None:  # untranslated: for the model
        """Send the remaining text parts and files of an outbox entry, then mark it as finished."""
        entry = attempt.entry
        message = entry.message
        address = str(attempt.address)
        self.chat_state.add_sender_home(address, attempt.home_key)
        buttons = self._buttons.create_buttons(attempt.home_key, address, entry, attempt.language)
        markdown = self._append_typed_buttons(attempt, buttons)
        parts: list[MessagePart] = []
        if markdown.strip():
            parts = await _render_markdown(attempt.channel.pieces, markdown) or [MessagePart(markdown[:1000])]
            parts[0] = replace(parts[0], reply_to=message.reply_to)
            parts[-1] = replace(parts[-1], buttons=buttons)
            parts = [replace(part, silent=message.is_silent) for part in parts]
        sent_count = entry.delivered_part_count
        text_part_count = len(parts)
        parts += [MessagePart(file=attempt.runtime.home.path / name) for name in message.files]
        if (
            not sent_count
            and text_part_count
            and (rich_part := await _render_markdown(attempt.channel.whole, markdown))
        ):
            with suppress(PermanentError):
                rich_part = replace(rich_part, reply_to=message.reply_to, buttons=buttons, silent=message.is_silent)
                await self._send_part(attempt, replace(rich_part, once=_derive_part_key(entry, -1)), text_part_count)
                sent_count = text_part_count
        if not sent_count and message.files and text_part_count <= 1 and attempt.channel.SENDS_FILES_WITH_TEXT:
            files = tuple(part.file for part in parts if part.file)
            bundle = replace(
                parts[0], file=None, files=files, reply_to=message.reply_to, once=_derive_part_key(entry, 0)
            )
            with suppress(PermanentError):
                await self._send_part(attempt, bundle, len(parts))
                sent_count = len(parts)
        for index, part in enumerate(parts[sent_count:]):
            if index >= BURST_PART_COUNT:
                attempt.throttle.block_for(attempt.channel.pause(attempt.address))
            idempotency_key = _derive_part_key(entry, sent_count + index)
            try:
                await self._send_with_plain_fallback(attempt, replace(part, once=idempotency_key))
            except PermanentError as error:
                attempt.error_message = str(error)
                if not part.file:
                    attempt.enqueue_failure_notice()
                    break
                failure = lazy_gettext(t"{part.file.name} could not be sent: {error}")
                with suppress(PermanentError):
                    await self._send_part(attempt, MessagePart(f"⚠️ {failure.render(attempt.language)}"))
        if message.kind != "remark" and not attempt.error_message and self._is_from_other_conversation(attempt):
            text = "\n".join([str(message.text), *(f"[File: {part.file.name}]" for part in parts if part.file)])
            notice = PendingNotice(f"{attempt.home_key}:{entry.key}", entry.conversation, text, message.untrusted)
            self.chat_state.add_pending_notice(address, notice)
        self._finish_delivery(attempt.runtime, entry, attempt.address, attempt.error_message)
        if message.spoken and not attempt.error_message:
            await self._send_voice_reply(attempt)

    def _append_typed_buttons(self, attempt: DeliveryAttempt, buttons: tuple[Button, ...]) -> str:
        """Return the entry's text, followed by `buttons` as numbered commands if the channel has no buttons."""
        if attempt.channel.HAS_BUTTONS or not buttons:
            return attempt.text
        asked = attempt.entry.message.asked
        is_approval = bool(asked and asked.needs)
        listing = self._typed_buttons.format_buttons(
            attempt.address, buttons, attempt.language, is_approval=is_approval
        )
        return f"{attempt.text}\n\n{listing}"

    def _is_from_other_conversation(self, attempt: DeliveryAttempt) -> bool:
        """Return whether the message originates outside the chat's current conversation."""
        source_id = attempt.entry.conversation
        return not source_id or source_id != attempt.runtime.values.get(f"chat:{attempt.address}", str)

    async def _send_with_plain_fallback(self, attempt: DeliveryAttempt, part: MessagePart) -> None:
        try:
            await self._send_part(attempt, part)
        except PermanentError:
            if part.markup is None:
                raise
            await self._send_part(attempt, replace(part, markup=None))

    async def _send_part(self, attempt: DeliveryAttempt, part: MessagePart, part_count: int = 1) -> None:
        """Send `part` once the throttle allows it, and record `part_count` parts as delivered."""
        message_id = ""
        async with attempt.throttle.lock:
            while attempt.throttle.remaining_delay:
                await asyncio.sleep(attempt.throttle.remaining_delay)
            send_quota.require_quota(attempt.channel, attempt.address)
            if attempt.unconfirmed_score >= MAX_UNCONFIRMED_SCORE:  # untranslated: stored status
                attempt.error_message = "It was sent several times with no confirmation, so it may not have arrived."
                attempt.enqueue_failure_notice()
            elif not (message_id := await self._clear_preview(attempt, part)):
                async with self._serialize_sends(attempt.address.channel):
                    await _send_shielded(attempt.transmit_part(part, part_count))
                return
        attempt.record_sent(message_id, part_count)
        if message_id:
            attempt.record_question(part, message_id)

    @asynccontextmanager
    async def _serialize_sends(self, channel: str) -> AsyncIterator[None]:
        """Allow one in-flight send per `channel`, because a crash duplicates every in-flight message.

        A slow send releases the lock after `MAX_LOCK_HOLD_SECONDS`.
        """
        lock = self._channel_locks[channel]
        await lock.acquire()
        with ExitStack() as stack:
            stack.callback(lock.release)
            timer = asyncio.get_running_loop().call_later(MAX_LOCK_HOLD_SECONDS, stack.close)
            try:
                yield
            finally:
                timer.cancel()

    async def _clear_preview(self, attempt: DeliveryAttempt, part: MessagePart) -> str:
        """Delete the chat's preview message, so that the answer triggers a notification.

        If it cannot be deleted, edit it to show `part` and return its id. Otherwise return "".
        """
        key = f"preview:{attempt.address}"
        reused_id = ""
        if preview_id := self.chat_state.values.get(key, str):
            try:
                await attempt.channel.delete(attempt.address, preview_id)
            except PermanentError:
                with suppress(PermanentError):
                    await attempt.channel.edit(attempt.address, preview_id, part if part.text else MessagePart("…"))
                    reused_id = preview_id if part.text else ""
            self.chat_state.values.delete(key)
        return reused_id

    async def _send_voice_reply(self, attempt: DeliveryAttempt) -> None:
        """Send the message as speech. A failure is only reported, because the text has been delivered."""
        try:
            if speech := await voice.synthesize_speech(attempt.runtime, attempt.text, attempt.entry.conversation or ""):
                async with attempt.throttle.lock:
                    await attempt.channel.send(attempt.address, MessagePart(speech=speech))
        except TalariaError as error:
            self._report_error(attempt.address, f"No spoken reply: {error}")  # untranslated: stored status

    def _finish_delivery(self, runtime: Runtime, entry: OutboxEntry, address: Address, error_message: str) -> None:
        """Mark `entry` as sent, or as failed if `error_message` is set, and delete the copies of its files."""
        runtime.delivery.outbox.mark_finished(entry.id, runtime.secrets.mask_text(error_message))
        for name in entry.message.files:
            shutil.rmtree((runtime.home.path / name).parent, ignore_errors=True)
        if error_message:
            self._report_error(address, f"Not delivered: {error_message}")  # untranslated: stored status

    def _report_error(self, address: Address, error_message: str) -> None:
        logger.warning("%s: %s", address, error_message)
        self.pool.report_status(
            address.channel, self.pool.service_statuses[address.channel].state, f"{address}: {error_message}"
        )


async def _render_markdown[T](render: Callable[[str], T], markdown: str) -> T:
    """Return `render(markdown)`. A long text is rendered in a thread, so that it does not block the event loop."""
    return await asyncio.to_thread(render, markdown) if len(markdown) > _MAX_INLINE_MARKDOWN_CHARS else render(markdown)


def _derive_part_key(entry: OutboxEntry, part_index: int) -> str:
    """Return the idempotency key of a part of `entry`. The index -1 stands for the whole text as one rich message."""
    return hashlib.sha256(f"{entry.key} {entry.at} {part_index}".encode()).hexdigest()[:24]


async def _send_shielded(send: Coroutine[None, None, None]) -> None:
    """Await `send`. On cancellation, give it time to finish, so that the next start does not repeat it."""
    task = asyncio.create_task(send)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        with suppress(Exception):  # the entry stays queued, and the next start sends it
            await asyncio.wait_for(task, SHUTDOWN_TIMEOUT_SECONDS)
        raise
