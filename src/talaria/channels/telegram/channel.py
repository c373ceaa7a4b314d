"""The Telegram channel class: receives updates by long polling or by webhook, and sends messages."""

import asyncio
import json
import logging
import re
import zlib
from contextlib import suppress
from typing import Any, override

from talaria.channels.channel import (
    Attachment,
    Button,
    Channel,
    ChannelContext,
    InboundEvent,
    MessagePart,
    PermanentError,
    RetryableError,
    get_upload_size,
)
from talaria.channels.http_client import acquire_listener_lock, parse_updates
from talaria.channels.splitting import count_utf16_units
from talaria.channels.telegram import markup
from talaria.channels.telegram.api import TelegramApi, TelegramRequestError
from talaria.channels.telegram.command_menus import register_command_menus
from talaria.channels.telegram.content import Json
from talaria.channels.telegram.updates import UPDATE_TYPES, parse_update
from talaria.channels.webhook import WebhookReceiver
from talaria.config.chat_address import Address

logger = logging.getLogger(__name__)
POLL_TIMEOUT_SECONDS = 25
PAGE_SIZE = 100
MAX_PHOTO_BYTES = 10 * 10**6
MAX_UPLOAD_BYTES = 50 * 10**6
_NO_LINK_PREVIEW = {"is_disabled": True}  # a preview would make Telegram fetch a URL from model output


class TelegramChannel(Channel):
    USER_ID = r"[0-9]+"

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        self._webhook = WebhookReceiver(
            setup.runtime.secrets, "TELEGRAM_WEBHOOK", default_port=8443, min_secret_length=1
        )
        self._api = TelegramApi(setup.runtime)
        self._bot_user: Json = {}
        self._conflict_count = 0

    @override
    async def listen(self) -> None:
        with acquire_listener_lock(f"{self._api.url} {self._api.token}"):
            bot_user = await self._api.call_method("getMe", {})
            if not self._bot_user:
                await register_command_menus(self._api, self.setup, bot_user["id"])
            self._bot_user = bot_user
            await (self._serve_webhook() if self._webhook.url else self._poll_updates())

    @override
    async def identity(self) -> str:
        return f"@{(await self._api.call_method('getMe', {}))['username']}"

    async def _poll_updates(self) -> None:
        """Long-poll `getUpdates` until cancelled.

        The offset is not persisted, so it cannot become stale: Telegram redelivers unacknowledged updates, and the
        inbound queue drops duplicates.
        """
        offset = None
        is_catching_up = True  # true while reading the updates that were queued before this call
        while True:
            fields = {"offset": offset, "limit": PAGE_SIZE, "timeout": 0 if is_catching_up else POLL_TIMEOUT_SECONDS}
            try:
                updates = await self._api.call_method(
                    "getUpdates", fields | {"allowed_updates": UPDATE_TYPES}, None, POLL_TIMEOUT_SECONDS + 15
                )
            except TelegramRequestError as error:
                if error.code != 409:
                    raise
                raise await self._handle_poll_conflict(error) from None
            self._accept_updates(updates, late=is_catching_up)
            self.setup.connected()
            if not is_catching_up:
                self._conflict_count = 0
            offset = max(update["update_id"] for update in updates) + 1 if updates else None
            if not updates and not is_catching_up:  # avoid a busy loop if the server ignores the long-poll timeout
                await asyncio.sleep(0.05)
            is_catching_up = is_catching_up and len(updates) == PAGE_SIZE

    async def _handle_poll_conflict(self, error: TelegramRequestError) -> RetryableError:
        """Handle a 409 response, caused by a webhook or by another poller, and return the error to raise."""
        if "webhook" in error.description:
            await self._api.call_method("deleteWebhook", {"drop_pending_updates": False})
            return RetryableError(t"A webhook was set for this bot. It has been removed, and its backlog kept.")
        # The first conflicts may be with the previous process's last poll. Later, let the other poller's request end.
        self._conflict_count += 1
        retry_after = 0 if self._conflict_count < 3 else POLL_TIMEOUT_SECONDS + 5
        return RetryableError(t"Conflict (409): another program is polling with this bot's token.", retry_after)

    async def _serve_webhook(self) -> None:
        async def register_webhook() -> None:
            fields = {"url": self._webhook.url, "secret_token": self._webhook.secret, "allowed_updates": UPDATE_TYPES}
            await self._api.call_method("setWebhook", fields | {"max_connections": 1})  # one preserves the order
            self.setup.connected()

        await self._webhook.serve_updates(
            "X-Telegram-Bot-Api-Secret-Token",
            lambda update: self._accept_updates([update], late=False),
            register_webhook,
        )

    def _accept_updates(self, updates: list[Json], *, late: bool) -> None:
        """Parse `updates` and pass the resulting events to the inbound queue."""
        self.setup.accept(parse_updates(updates, lambda update: parse_update(update, self._bot_user, late=late)))

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return markup.split_markdown(markdown)

    @override
    def whole(self, markdown: str) -> MessagePart | None:
        if not self.setup.runtime.settings.gateway.rich_messages:
            return None
        from talaria.channels.telegram.rich_message import render_rich_message

        return render_rich_message(markdown)

    @override
    def pause(self, to: Address) -> float:
        return 1.0 if to.chat.isdecimal() else 3.0  # groups have negative ids and a lower rate limit

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        fields = _get_chat_fields(to) | {"disable_notification": part.silent or None}
        if part.reply_to:
            fields["reply_parameters"] = {"message_id": int(part.reply_to), "allow_sending_without_reply": True}
        await self._api.rate_limiter()
        try:
            sent_message = await self._send_part(fields, part)
        except TelegramRequestError as error:
            if new_chat_id := error.parameters.get("migrate_to_chat_id"):  # the group was upgraded to a supergroup
                sent_message = await self._send_part(fields | {"chat_id": new_chat_id}, part)
            elif to.topic and re.search("thread not found|topic_(closed|deleted)", error.description):
                sent_message = await self._send_part(fields | {"message_thread_id": None}, part)
            else:
                raise
        if not isinstance(sent_message, dict):
            raise PermanentError(t"Telegram's response contains no message.")
        return str(sent_message["message_id"])

    async def _send_part(self, fields: Json, part: MessagePart) -> Any:
        if part.speech:
            return await self._api.call_method("sendVoice", fields, {"voice": ("voice.ogg", part.speech)}, 120)
        if not (path := part.file):
            content = _build_content_fields(part)
            return await self._api.call_method(
                "sendMessage" if "text" in content else "sendRichMessage", fields | content
            )
        if (size := get_upload_size(path)) > MAX_UPLOAD_BYTES and self._api.url.endswith("api.telegram.org"):
            raise PermanentError(t"Telegram accepts files of up to 50 MB from bots.")
        if path.suffix.lower() in (".jpg", ".jpeg", ".png") and size <= MAX_PHOTO_BYTES:
            with suppress(TelegramRequestError), path.open("rb") as file:  # a rejected photo is sent as a document
                return await self._api.call_method("sendPhoto", fields, {"photo": (path.name, file)}, 120)
        with path.open("rb") as file:
            return await self._api.call_method("sendDocument", fields, {"document": (path.name, file)}, 300)

    @override
    async def edit(self, to: Address, message_id: str, part: MessagePart) -> None:
        await self._api.rate_limiter()
        try:
            await self._api.call_method(
                "editMessageText", _get_message_fields(to.chat, message_id) | _build_content_fields(part)
            )
        except TelegramRequestError as error:
            if "not modified" not in error.description:  # untranslated: protocol
                raise

    @override
    async def delete(self, to: Address, message_id: str) -> None:
        await self._api.call_method("deleteMessage", _get_message_fields(to.chat, message_id))

    @override
    async def draft(self, to: Address, text: str) -> None:
        if not to.chat.isdecimal():
            raise PermanentError(t"Only private chats have drafts.")
        first_part = next(iter(markup.split_markdown(text)), MessagePart())
        fields = {"draft_id": zlib.crc32(str(to).encode()) % 2**30 + 1, "text": first_part.text, "can_stop": True}
        await self._api.call_method(
            "sendMessageDraft", _get_chat_fields(to) | fields | (first_part.markup or {}), timeout_seconds=5
        )

    @override
    async def typing(self, to: Address) -> None:
        await self._api.call_method("sendChatAction", _get_chat_fields(to) | {"action": "typing"}, timeout_seconds=5)

    @override  # the callback query may have expired during a restart
    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        callback_id, message_text, entities = json.loads(press.press_id)
        with suppress(TelegramRequestError):  # after a restart it is too old
            await self._api.call_method(
                "answerCallbackQuery", {"callback_query_id": callback_id, "text": text[:100]}, timeout_seconds=10
            )
        if not (done and press.message):
            return
        address = Address(self.setup.name, press.chat, press.topic)
        extended_text = f"{message_text}\n\n{text}"
        if message_text and count_utf16_units(extended_text) <= markup.MAX_UTF16_UNITS:
            await self.edit(address, press.message, MessagePart(extended_text, {"entities": entities}))
        else:  # a rich message, or one at the length limit
            await self._api.call_method(
                "editMessageReplyMarkup", _get_message_fields(press.chat, press.message), timeout_seconds=10
            )
            await self.send(address, MessagePart(text, reply_to=press.message, silent=True))

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download_file(attachment.id, limit)

    @override
    async def close(self) -> None:
        await self._api.close()


def _parse_chat_id(chat: str) -> int | str:
    return int(chat) if chat.removeprefix("-").isdecimal() else chat


def _get_chat_fields(address: Address) -> Json:
    return {
        "chat_id": _parse_chat_id(address.chat),
        "message_thread_id": int(address.topic) if address.topic not in ("", "1") else None,
    }


def _get_message_fields(chat: str, message_id: str) -> Json:
    return {"chat_id": _parse_chat_id(chat), "message_id": int(message_id)}


def _build_content_fields(part: MessagePart) -> Json:
    fields: Json = dict(part.markup or {})
    if "rich_message" not in fields:
        fields = {"text": part.text, "link_preview_options": _NO_LINK_PREVIEW} | fields
    if part.buttons:
        fields["reply_markup"] = {"inline_keyboard": part.rows(_build_button)}
    return fields


def _build_button(button: Button) -> Json:
    fields = {"text": button.label, "callback_data": button.data}
    if button.style:
        fields["style"] = button.style
    return fields
