"""The Feishu channel class. A thread is a topic of its chat, identified by the id of its first message."""

import json
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import override
from urllib.parse import quote

from talaria.channels.channel import (
    Attachment,
    Channel,
    ChannelContext,
    InboundEvent,
    MessagePart,
    PermanentError,
    get_upload_size,
)
from talaria.channels.feishu import markup
from talaria.channels.feishu.api import FeishuApi, Json, ReplyTargetError, build_message_path
from talaria.channels.feishu.chats import FeishuChatStore
from talaria.channels.feishu.connection import run_connection
from talaria.channels.feishu.listener import FeishuListener
from talaria.channels.feishu.typing_indicator import TypingReactions
from talaria.channels.http_client import acquire_listener_lock
from talaria.channels.spans import split_and_render
from talaria.config.chat_address import Address
from talaria.core.errors import TalariaError, UsageError

logger = logging.getLogger(__name__)
MAX_FILE_BYTES = 30 * 2**20
MAX_IMAGE_BYTES = 10 * 2**20
MAX_REUSED_PREVIEW_AGE_SECONDS = 60
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_ESSENTIAL_SCOPES = {  # each with the scopes that include it
    "im:message.p2p_msg:readonly": ("im:message.p2p_msg",),
    "im:message:send_as_bot": ("im:message", "im:message:send"),
}


class FeishuChannel(Channel):
    USER_ID = r"ou_\w+"

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        self._api = FeishuApi(setup.runtime)
        self._chats = FeishuChatStore(setup, self._api)
        self._reactions = TypingReactions(self._api)
        self._listener: FeishuListener | None = None
        # The id and monotonic send time of each chat's last message, while that may be a preview.
        self._latest_previews: dict[str, tuple[str, float]] = {}

    @override
    async def listen(self) -> None:
        bot = await self._fetch_bot()
        if scope := await self._find_missing_scope():
            logger.warning("%s: %s", self.setup.name, self._api.build_scope_error(scope))
        with acquire_listener_lock(f"{self._api.url} {self._api.app_id}"):
            self._listener = FeishuListener(self.setup, self._api, self._chats, bot["open_id"], self._record_message)
            await run_connection(self._api, self._listener.handle_connection)

    @override
    async def identity(self) -> str:
        try:
            bot = await self._fetch_bot()
            if scope := await self._find_missing_scope():
                raise self._api.build_scope_error(scope)
        except PermanentError as error:  # the credentials are valid, but the app is misconfigured
            raise UsageError(error) from None
        return str(bot["app_name"])

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return split_and_render(markdown, markup.MAX_CONTENT_BYTES, markup.render_markdown, markup.measure_content)

    @override
    def whole(self, markdown: str) -> MessagePart | None:
        return markup.render_with_tables(markdown)

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        await self._validate_topic(to)
        message_type, content = await self._build_content(to, part)
        body = {"msg_type": message_type, "content": markup.encode_json(content)}
        message_id = await self._post_message(to, part.reply_to, body | ({"uuid": part.once} if part.once else {}))
        self._latest_previews.pop(to.chat, None)
        if part.silent and not part.once:
            self._latest_previews[to.chat] = (message_id, time.monotonic())
        return message_id

    @override
    async def edit(self, to: Address, message_id: str, part: MessagePart) -> None:
        await self._update_card(message_id, _build_card(to, part))

    @override
    async def delete(self, to: Address, message_id: str) -> None:
        """Recall the message, unless it is a recent preview with nothing below it, which the caller then edits.

        A recall leaves a notice in the chat. It pays off only if the user has left and needs a notification.
        """
        preview_id, sent_at = self._latest_previews.get(to.chat, ("", 0))
        if preview_id == message_id and time.monotonic() - sent_at < MAX_REUSED_PREVIEW_AGE_SECONDS:
            raise PermanentError(t"This channel cannot delete messages.")
        await self._api.call_endpoint("DELETE", build_message_path(message_id))

    @override
    async def typing(self, to: Address) -> None:
        self._reactions.refresh_reaction(to)

    @override
    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        if self._listener:  # Feishu reverts an update of the card that precedes the response to its callback
            await self._listener.answer_callback(press.press_id, "" if done else text)
        if done:
            try:
                card = json.loads((await self._api.fetch_messages(press.message))[0]["body"]["content"])
                card["body"]["elements"][1:] = [markup.build_text_element(text)]
                await self._update_card(press.message, card)
            except PermanentError, KeyError, ValueError:
                destination = Address(self.setup.name, press.chat, press.topic)
                await self.send(destination, MessagePart(text, reply_to=press.message))

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        message_id, resource_type, key = attachment.id.split(" ", 2)
        path = f"{build_message_path(message_id)}/resources/{quote(key, safe='')}?type={resource_type}"
        return await self._api.download_resource(path, limit)

    @override
    async def close(self) -> None:
        await self._reactions.remove_reactions()
        await self._api.client.aclose()

    def _record_message(self, event: InboundEvent) -> None:
        self._latest_previews.pop(event.chat, None)
        self._reactions.record_message(event)

    async def _fetch_bot(self) -> Json:
        return dict((await self._api.call_endpoint("GET", "bot/v3/info"))["bot"])

    async def _find_missing_scope(self) -> str:
        """Return an essential scope that is not granted, or "". Without one, Feishu silently delivers no events."""
        with suppress(TalariaError, KeyError):
            scopes = (await self._api.call_endpoint("GET", "application/v6/scopes"))["scopes"]
            granted = {scope["scope_name"] for scope in scopes if scope["grant_status"] == 1}
            return next((name for name, others in _ESSENTIAL_SCOPES.items() if granted.isdisjoint((name, *others))), "")
        return ""

    async def _validate_topic(self, to: Address) -> None:
        """Reject a topic of another chat. A reply names only its parent, so it would be delivered to that chat."""
        if not to.topic:
            return
        if thread := self._chats.find_thread(to.topic):
            chat = thread.chat
        else:
            chat = (await self._api.fetch_messages(to.topic))[0]["chat_id"]
        if chat != to.chat:
            raise PermanentError(t"The Feishu thread {to.topic} is not in the chat {to.chat}.")

    async def _post_message(self, to: Address, reply_to: str, body: Json) -> str:
        """Reply to `reply_to`, or else in the thread, or else send to the chat, skipping a recalled target."""
        for parent_id in filter(None, dict.fromkeys((reply_to, to.topic))):
            with suppress(ReplyTargetError):
                path = f"{build_message_path(parent_id)}/reply"
                data = await self._api.call_endpoint("POST", path, json=body | {"reply_in_thread": bool(to.topic)})
                return str(data["message_id"])
        query = {"receive_id_type": "open_id" if _is_user_address(to) else "chat_id"}
        data = await self._api.call_endpoint(
            "POST", "im/v1/messages", params=query, json=body | {"receive_id": to.chat}
        )
        return str(data["message_id"])

    async def _update_card(self, message_id: str, card: Json) -> None:
        await self._api.call_endpoint(
            "PATCH", build_message_path(message_id), json={"content": markup.encode_json(card)}
        )

    async def _build_content(self, to: Address, part: MessagePart) -> tuple[str, Json]:
        """Return the message type and content for `part`, uploading its file or speech."""
        if part.speech:
            from talaria.channels.voice.remote import get_opus_duration

            duration = str(round(1000 * get_opus_duration(part.speech)))
            fields = {"file_type": "opus", "file_name": "voice.ogg", "duration": duration}
            return "audio", await self._api.upload_content("file", fields, "voice.ogg", part.speech)
        if part.file:
            return await self._upload_file(part.file)
        return "interactive", _build_card(to, part)

    async def _upload_file(self, path: Path) -> tuple[str, Json]:
        if not 0 < (size := get_upload_size(path)) <= MAX_FILE_BYTES:
            raise PermanentError(
                t"Feishu accepts only files that are not empty and at most {MAX_FILE_BYTES // 2**20} MiB."
            )
        with path.open("rb") as file:
            if path.suffix.lower() in _IMAGE_SUFFIXES and size <= MAX_IMAGE_BYTES:
                with suppress(PermanentError):  # an image that is too large in pixels is still a valid file
                    return "image", await self._api.upload_content("image", {"image_type": "message"}, path.name, file)
            fields = {"file_type": "stream", "file_name": path.name}
            return "file", await self._api.upload_content("file", fields, path.name, file)


def _is_user_address(to: Address) -> bool:
    return to.chat.startswith("ou_")


def _build_card(to: Address, part: MessagePart) -> Json:
    """Return the card for `part`. Its buttons carry the parts of `to` that a callback does not report."""
    callback_fields = {"user": to.chat} if _is_user_address(to) else {"topic": to.topic} if to.topic else {}
    return markup.build_card(part, callback_fields)
