"""The MAX channel class: receives updates by long polling or by webhook, and sends messages."""

import asyncio
import json
import logging
from contextlib import suppress
from typing import override

from talaria.channels.channel import (
    Attachment,
    Channel,
    ChannelContext,
    InboundEvent,
    MessagePart,
    PermanentError,
    RetryableError,
    get_upload_size,
)
from talaria.channels.http_client import acquire_listener_lock, parse_updates
from talaria.channels.max import markup
from talaria.channels.max.api import AttachmentNotReadyError, Json, MaxApi
from talaria.channels.max.updates import UPDATE_TYPES, parse_update
from talaria.channels.spans import split_and_render
from talaria.channels.splitting import count_utf16_units
from talaria.channels.webhook import WebhookReceiver
from talaria.config.chat_address import Address
from talaria.core.errors import UsageError

logger = logging.getLogger(__name__)
POLL_TIMEOUT_SECONDS = 25
PAGE_SIZE = 100
MAX_COMMANDS = 32


class MaxChannel(Channel):
    """Does not implement `edit`: an edit cannot disable link previews, so MAX would fetch URLs from model output."""

    USER_ID = r"[0-9]+"

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        self._webhook = WebhookReceiver(setup.runtime.secrets, "MAX_WEBHOOK", default_port=8444, min_secret_length=5)
        if self._webhook.url and not self._webhook.url.startswith("https://"):
            raise UsageError(t"MAX_WEBHOOK_URL must start with https://.")
        self._api = MaxApi(setup.runtime)
        self._bot_user: Json = {}
        self._pending_uploads: dict[Address, tuple[MessagePart, Json]] = {}  # still processing; reused on retry

    @override
    async def listen(self) -> None:
        with acquire_listener_lock(f"{self._api.url} {self._api.token}"):
            bot_user = await self._api.send_request("GET", "/me")
            if not self._bot_user:
                await self._register_commands()
            self._bot_user = bot_user
            for subscription in (await self._api.send_request("GET", "/subscriptions")).get("subscriptions", ()):
                if subscription["url"] != self._webhook.url:  # polling returns nothing while a webhook is set
                    logger.warning("removing a webhook that was set for this bot")
                    await self._api.send_request("DELETE", "/subscriptions", url=subscription["url"])
            await (self._serve_webhook() if self._webhook.url else self._poll_updates())

    @override
    async def identity(self) -> str:
        bot_user = await self._api.send_request("GET", "/me")
        return str(bot_user.get("username") or bot_user["user_id"])

    async def _register_commands(self) -> None:
        menu = [{"name": name, "description": summary[:128]} for name, summary in self.setup.commands]
        try:
            await self._api.send_request("PATCH", "/me/commands", {"commands": menu[:MAX_COMMANDS]})
        except (PermanentError, RetryableError) as error:
            logger.warning("cannot register the command menu: %s", error)

    async def _poll_updates(self) -> None:
        """Long-poll for updates.

        Sending a marker acknowledges all earlier updates, so it is stored, per bot, only after they are persisted.
        """
        values = self.setup.runtime.values
        marker_key = f"marker:{self.setup.name}:{self._bot_user['user_id']}"
        is_catching_up = True
        while True:
            marker = values.get(marker_key, int)
            query = {"marker": marker, "limit": PAGE_SIZE, "timeout": 0 if is_catching_up else POLL_TIMEOUT_SECONDS}
            page = await self._api.send_request(
                "GET", "/updates", None, POLL_TIMEOUT_SECONDS + 15, types=",".join(UPDATE_TYPES), **query
            )
            self._accept_updates(page["updates"], late=is_catching_up)
            if page.get("marker") not in (None, marker):
                values.set(marker_key, page["marker"])
            self.setup.connected()
            is_catching_up = is_catching_up and len(page["updates"]) == PAGE_SIZE

    async def _serve_webhook(self) -> None:
        async def register_webhook() -> None:
            fields = {"url": self._webhook.url, "secret": self._webhook.secret, "update_types": UPDATE_TYPES}
            await self._api.send_request("POST", "/subscriptions", fields)
            self.setup.connected()

        await self._webhook.serve_updates(
            "X-Max-Bot-Api-Secret", lambda update: self._accept_updates([update], late=False), register_webhook
        )

    def _accept_updates(self, updates: list[Json], *, late: bool) -> None:
        self.setup.accept(parse_updates(updates, lambda update: parse_update(update, self._bot_user, late=late)))

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return split_and_render(markdown, markup.MAX_MESSAGE_LENGTH, markup.render_html, count_utf16_units)

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        if to.topic or not to.chat.removeprefix("-").isdecimal():
            raise PermanentError(
                t"A MAX chat id must be a number, without a topic. Send /status in the chat to see it."
            )
        body: Json = {"text": part.markup or markup.escape_mentions(part.text) or None, "notify": not part.silent}
        if part.markup:
            body["format"] = "html"
        if part.file or part.speech:
            pending_part, attachment = self._pending_uploads.pop(to, (None, {}))
            body["attachments"] = [attachment if pending_part == part else await self._upload_attachment(part)]
        elif part.buttons:
            body["attachments"] = [_build_keyboard(part)]
        if part.reply_to:
            with suppress(PermanentError):  # the replied-to message was deleted
                return await self._post_message(to, part, body | {"link": {"type": "reply", "mid": part.reply_to}})
        return await self._post_message(to, part, body)

    async def _post_message(self, to: Address, part: MessagePart, body: Json) -> str:
        # Retry speech here, because `OutboxSender` retries files but not speech. A delay of 0 is the last attempt.
        retry_delays = (1, 2, 4, 0) if part.speech else (0,)
        for delay in retry_delays:
            try:
                sent = await self._api.send_request(
                    "POST", "/messages", body, chat_id=to.chat, disable_link_preview=True
                )
                break
            except AttachmentNotReadyError:
                if not delay:
                    self._pending_uploads[to] = (part, body["attachments"][0])
                    raise
                await asyncio.sleep(delay)
        return str(sent["message"]["body"]["mid"])

    async def _upload_attachment(self, part: MessagePart) -> Json:
        if not (path := part.file):
            return await self._api.upload_file("audio", "voice.ogg", part.speech)
        get_upload_size(path)  # raises if the file is gone
        if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
            with suppress(PermanentError), path.open("rb") as file:
                return await self._api.upload_file("image", path.name, file)
        with path.open("rb") as file:
            return await self._api.upload_file("file", path.name, file)

    @override
    async def typing(self, to: Address) -> None:
        await self._api.send_request("POST", f"/chats/{to.chat}/actions", {"action": "typing_on"}, 5)

    @override
    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        callback_id, message_text = json.loads(press.press_id)
        body: Json = {"notification": text[:200] or None}
        if done:
            body["message"] = {"text": f"{message_text}\n\n{markup.escape_mentions(text)}", "attachments": []}
        await self._api.send_request("POST", "/answers", body, 10, callback_id=callback_id, disable_link_preview=True)

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download_file(attachment.id, limit)

    @override
    async def close(self) -> None:
        await self._api.close()


def _build_keyboard(part: MessagePart) -> Json:
    intents = {"": "default", "success": "positive", "danger": "negative"}
    rows = part.rows(
        lambda button: {
            "type": "callback",
            "text": button.label,
            "payload": button.data,
            "intent": intents[button.style],
        }
    )
    return {"type": "inline_keyboard", "payload": {"buttons": rows}}
