"""Routes inbound events: authorizes the sender, selects the home and conversation, and handles button presses."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from talaria.channels.buttons import ButtonStore
from talaria.channels.channel import InboundEvent
from talaria.channels.chat_state import Bot, ChatStateStore
from talaria.channels.languages import ChatLanguages
from talaria.config.chat_address import Address
from talaria.core.errors import DiskError, StoreError, TalariaError, UsageError
from talaria.core.events import Actor
from talaria.core.i18n import Language, Message, lazy_gettext, lazy_ngettext
from talaria.core.sources import FOREGROUND_SOURCES
from talaria.core.text import truncate_line
from talaria.runtime.admission import build_typed_answer
from talaria.runtime.commands import is_command
from talaria.runtime.conversations import Conversation
from talaria.runtime.delivery import OutboundMessage
from talaria.runtime.pool import RuntimePool, SenderIdentity, SenderRoute

if TYPE_CHECKING:
    from talaria.channels.message_handler import MessageHandler

logger = logging.getLogger(__name__)
MAX_ATTEMPTS = 5
_APPROVAL_COMMANDS = ("/approve", "/deny")
_PAIRING_COMMAND = re.compile(r"/(?:start|pair)\s+(.{1,40})", re.IGNORECASE)


class MessageRouter:
    """Decides whether an inbound event is handled, and by which home and conversation."""

    def __init__(self, pool: RuntimePool, bots: dict[str, Bot], chat_state: ChatStateStore) -> None:
        self._pool = pool
        self._bots = bots
        self._chat_state = chat_state
        self._buttons = ButtonStore(chat_state.values)
        self._languages = ChatLanguages(pool, chat_state.values)

    async def handle_event(self, address: Address, event: InboundEvent, attempt_count: int) -> None:
        """Handle `event` and report any error to its sender. Store errors propagate, so that the event is retried."""
        bot = self._bots[address.channel]
        route = None
        try:
            if event.press:
                await self._handle_button_press(bot, address, event)
            elif route := self._authorize_message(bot, address, event):
                self._record_sender(address, event, route)
                await self._dispatch_message(bot, address, event, route, attempt_count)
        except Exception as error:  # one failing message must not stop the channel
            if isinstance(error, DiskError) or (isinstance(error, StoreError) and attempt_count < MAX_ATTEMPTS):
                raise
            if not isinstance(error, TalariaError):
                logger.exception("cannot handle a message in %s", address)
            if route:
                from talaria.channels.replies import format_alert

                cause = error if isinstance(error, TalariaError) else self._describe_internal_error(route)
                message = OutboundMessage(format_alert(cause), kind="remark", recipient=f"{address.kind}:{event.user}")
                key = f"{address.channel}:{event.id}:failed"
                self._pool.get_runtime("default").delivery.enqueue_message(key, str(address), message)

    def _describe_internal_error(self, route: SenderRoute) -> Message:
        if route.role == "owner" and route.key in self._pool.root.list_profiles():  # a tenant has no /logs
            return lazy_gettext(t"Internal error. Send the message again; /logs shows the details.")
        return lazy_gettext(t"Internal error. Send the message again.")

    def _record_sender(self, address: Address, event: InboundEvent, route: SenderRoute) -> None:
        if not event.bot:
            self._languages.record_sender(address, f"{address.kind}:{event.user}", event.locale, route.key)

    def _resolve_language(self, address: Address, event: InboundEvent, home_key: str = "") -> Language:
        """Return the language for the sender of `event`, who need not be authorized."""
        home_key = home_key or self._chat_state.get_pinned_profile(address) or self._bots[address.channel].home_key
        user_id = f"{address.kind}:{event.user}"
        return self._languages.resolve_language(address, user_id=user_id, locale_tag=event.locale, home_key=home_key)

    def expects_reply(self, address: Address, event: InboundEvent) -> bool:
        """Return whether an authorized user addressed `event` to the bot. This works without a writable disk."""
        bot = self._bots[address.channel]
        if event.bot or not (
            event.private or event.addressed or event.press or bot.access.is_free_response_chat(address)
        ):
            return False
        try:
            return self._resolve_route(bot, address, event) is not None
        except DiskError:  # only the first message of a tenant's linked user causes a write
            return True

    def _resolve_route(self, bot: Bot, address: Address, event: InboundEvent, home_key: str = "") -> SenderRoute | None:
        """Return the home and role for the sender of `event`, or None if the sender is not authorized."""
        role = bot.access.get_role(event.user, "" if event.private or event.bot else address.chat)
        home_key = home_key or self._chat_state.get_pinned_profile(address) or bot.home_key
        return self._pool.resolve_route(
            SenderIdentity(f"{address.kind}:{event.user}", str(address), event.private, home_key, role)
        )

    def _authorize_message(self, bot: Bot, address: Address, event: InboundEvent) -> SenderRoute | None:
        """Return the sender's route, or None to ignore `event`. Redeem a pairing code if `event` contains one."""
        access = bot.access
        user_id = f"{address.kind}:{event.user}"
        name = truncate_line(event.name, 60)
        if not event.private and not event.bot:
            access.check_bot_turn_limit(address, is_bot=False)  # resets the count
        if not (event.private or event.addressed or access.is_free_response_chat(address)):
            return None
        if event.private and not event.bot and (match := _PAIRING_COMMAND.fullmatch(event.text.strip())):
            can_pair = access.get_role(event.user) in (None, "guest")
            if can_pair and (role := access.pairing.redeem_code(user_id, name, match[1])):
                logger.info("%s (%r) was paired as %s", user_id, name, role)
        if not (route := self._resolve_route(bot, address, event)):
            if access.pairing.record_rejection(user_id, name):
                logger.warning("ignored an unauthorized sender: %s (%r) in %s", user_id, name, address)
            return None
        if event.bot and not access.check_bot_turn_limit(address, is_bot=True):
            logger.info("ignored %s: the limit of consecutive bot turns is reached in %s", user_id, address)
            return None
        return route

    @contextmanager
    def _open_handler(
        self, bot: Bot, address: Address, event: InboundEvent, route: SenderRoute
    ) -> Iterator[MessageHandler]:
        from talaria.channels.message_handler import MessageHandler

        display_name = re.sub(r"[<>\[\]:]", "", truncate_line(event.name, 60))
        actor = Actor(f"{address.kind}:{event.user}", route.role, display_name)
        language = self._resolve_language(address, event, route.key)
        with self._pool.lease_runtime(route.key) as runtime:
            yield MessageHandler(self._pool, self._chat_state, bot, address, event, route.key, runtime, actor, language)

    async def _dispatch_message(
        self, bot: Bot, address: Address, event: InboundEvent, route: SenderRoute, attempt_count: int
    ) -> None:
        """Apply the rate and attempt limits, then handle `event` as a command or as input for the agent."""
        from talaria.channels.secret_entry import handle_withheld_message

        text = "/stop" if event.stop else event.text.strip()
        command = text.split()[0].lower() if is_command(text) and not event.forwarded else ""
        if event.has_own_attachments and command != "/queue":  # a caption travels with a file that others wrote
            command = ""
        if route.key == self._chat_state.get_pinned_profile(address):
            route = self._check_pinned_profile(bot, address, event, route, command)
        with self._open_handler(bot, address, event, route) as handler:
            has_rate_limit = route.role != "owner" and command != "/stop"
            if has_rate_limit and not bot.access.check_rate_limit(event.user, event.at or time.time()):
                if bot.access.claim_rate_limit_warning(event.user):
                    handler.send_notice(
                        lazy_gettext(
                            t"Too many messages: I am skipping them for up to a minute. Send yours again then."
                        )
                    )
                return
            if attempt_count >= MAX_ATTEMPTS:
                raise UsageError(t"I was restarted repeatedly while reading this message, and have skipped it.")
            if event.is_undecryptable:
                raise UsageError(
                    t"I could not decrypt your message, because its key did not reach me. Send it again. "
                    t"If that fails too, send `/discardsession` in Element first, "
                    t"and check that your app shares keys with unverified devices."
                )
            if event.withheld_messages and await handle_withheld_message(handler):
                return
            if command and handler.cancel_prompt() and command == "/cancel":
                return
            if command == "/queue" and (queued_text := text[len(command) :].strip()):
                handler.event = replace(event, text=queued_text)
                await handler.handle_message(handler.get_or_create_conversation(), queued=True)
            elif command and attempt_count:  # a command such as /undo must not run twice
                if not handler.runtime.inbox.get_receipt(handler.idempotency_key):
                    handler.send_notice(
                        lazy_gettext(t"I was interrupted during {command}. If it had no effect, send it again.")
                    )
            elif await self._answer_shown_approval(handler, command):
                return
            elif command and not (command in _APPROVAL_COMMANDS and event.reply_to):
                await handler.handle_command(text, handler.get_or_create_conversation())
            elif (replied := self._find_replied_conversation(handler, is_approval_command=bool(command))) is not None:
                replied_route, conversation = replied
                with self._open_handler(bot, address, event, replied_route) as replied_handler:
                    if command:
                        await replied_handler.handle_command(text, conversation)
                    else:
                        await replied_handler.handle_message(conversation)
            elif command:
                await handler.handle_command(text, handler.get_or_create_conversation())
            else:
                await handler.handle_message(handler.get_or_create_conversation())

    async def _answer_shown_approval(self, handler: MessageHandler, command: str) -> bool:
        """Apply a typed yes or no, `/approve` or `/deny` to the approval that it refers to.

        Return False if the message is something else or refers to no approval, so that it needs normal handling.
        """
        bot, address, event = handler.bot, handler.address, handler.event
        if event.forwarded or event.attachments or event.bot:
            return False
        from talaria.runtime.typed_answers import parse_typed_choice

        if not (command in _APPROVAL_COMMANDS or parse_typed_choice(event.text)):
            return False
        from talaria.channels.typed_answers import list_candidate_questions

        candidates = [
            (question, route)
            for question in list_candidate_questions(handler)
            if (route := self._resolve_route(bot, address, event, question.home_key))
            and route.key == question.home_key
            and question.allows_actor(replace(handler.actor, role=route.role))
            and (question.is_approval or not command)
        ]
        if not any(question.is_approval for question, _ in candidates):
            return False
        if len(candidates) > 1:
            count = len(candidates)
            handler.send_notice(
                lazy_ngettext(
                    t"{count} question is open. Reply to it, or press its button.",
                    t"{count} questions are open. Reply to one of them, or press its button.",
                    count,
                )
                if bot.channel.HAS_BUTTONS
                else lazy_gettext(t"Several questions are open. Send the numbered command below the one you mean.")
            )
            return True
        question, route = candidates[0]
        with self._open_handler(bot, address, event, route) as target:
            runtime = target.runtime
            if command:
                await target.handle_command(event.text, runtime.conversations.get(question.conversation))
                return True
            answer = build_typed_answer(runtime.get_pending_question(question.conversation), event.text, target.actor)
            if answer:
                runtime.submit_answer(question.conversation, answer, target.idempotency_key)
            return answer is not None

    def _check_pinned_profile(
        self, bot: Bot, address: Address, event: InboundEvent, route: SenderRoute, command: str
    ) -> SenderRoute:
        """Return `route` if the pinned profile can be opened, and raise `UsageError` otherwise.

        Only `/profile` falls back to the bot's own profile, so that the chat can be unpinned.
        """
        try:
            self._pool.get_home(route.key)
            self._pool.get_runtime(route.key)
        except UsageError as error:
            if command != "/profile":
                if route.role == "owner":
                    raise UsageError(t"This chat's profile cannot be used. {error} /profile clear unpins it.") from None
                raise UsageError(t"This chat's profile cannot be used. Tell the bot's owner.") from None
            return self._resolve_route(bot, address, event, bot.home_key) or route
        return route

    def _find_replied_conversation(
        self, handler: MessageHandler, *, is_approval_command: bool
    ) -> tuple[SenderRoute, Conversation] | None:
        """Return the route and conversation that sent the replied-to message, such as a scheduled job's.

        Except for an approval command, it must be a background conversation with this chat's audience.
        """
        address = handler.address
        event = handler.event
        if not event.reply_to:
            return None
        for home_key in self._chat_state.list_sender_homes(str(address)):
            with suppress(UsageError):  # the profile was deleted
                runtime = self._pool.get_runtime(home_key)
                conversation_id = runtime.delivery.outbox.find_source_conversation(str(address), event.reply_to)
                if not (conversation := runtime.conversations.find(conversation_id or "")):
                    continue
                if conversation.parent and not runtime.get_pending_question(conversation.id):
                    return None  # a subagent's answer would reach no chat
                route = self._resolve_route(handler.bot, address, event, home_key)
                if route and route.key == home_key:
                    is_foreground = conversation.source == address.kind or conversation.source in FOREGROUND_SOURCES
                    if is_approval_command or (conversation.audience == handler.audience and not is_foreground):
                        return route, conversation
                    return None
        return None

    async def _handle_button_press(self, bot: Bot, address: Address, event: InboundEvent) -> None:
        """Apply the pressed button if it is still valid and the sender may press it."""
        from talaria.channels.button_presses import (
            EXPIRED_BUTTON_NOTICE,
            EXPIRED_CHOICE_NOTICE,
            acknowledge_press,
            apply_button_press,
        )

        refusal = EXPIRED_BUTTON_NOTICE
        if pressed := self._buttons.resolve_callback(event.press, str(address)):
            group, value = pressed
            refusal = lazy_gettext(t"This button is not for you.")
            if (route := self._resolve_route(bot, address, event, group.home_key)) and route.key == group.home_key:
                self._record_sender(address, event, self._resolve_route(bot, address, event) or route)
                with self._open_handler(bot, address, event, route) as handler:
                    if group.allows_actor(handler.actor):
                        return await apply_button_press(handler, group, value)
            else:
                logger.warning("ignored an unauthorized button press by %s:%s in %s", address.kind, event.user, address)
        if bot.channel.HAS_BUTTONS:
            return await acknowledge_press(bot.channel, event, refusal.render(self._resolve_language(address, event)))
        if (route := self._resolve_route(bot, address, event)) and bot.access.check_rate_limit(event.user, time.time()):
            with self._open_handler(bot, address, event, route) as handler:
                handler.send_notice(lazy_gettext(t"That choice is not for you.") if pressed else EXPIRED_CHOICE_NOTICE)
        return None
