"""The Matrix channel class. A thread is treated as a topic of its room."""

import io
import json
import mimetypes
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, override

from talaria.channels.channel import (
    Attachment,
    Channel,
    ChannelContext,
    InboundEvent,
    MessagePart,
    PermanentError,
    get_upload_size,
)
from talaria.channels.http_client import acquire_listener_lock
from talaria.channels.inbound_text import get_attachment_kind
from talaria.channels.matrix import markup
from talaria.channels.matrix.api import USER_ID_PATTERN, Json, MatrixApi, build_path
from talaria.channels.matrix.content import AUTOMATED_FIELD, VOICE_FIELD
from talaria.channels.matrix.reactions import ReactionMenu, ReactionMenuStore, assign_emojis, format_legend
from talaria.channels.spans import StyledSpan, split_and_render
from talaria.config.chat_address import Address
from talaria.core.errors import TalariaError
from talaria.util.extras import require_extra

if TYPE_CHECKING:
    from talaria.channels.matrix.client import MatrixClient

TYPING_TIMEOUT_SECONDS = 25
MAX_OFFERED_REACTIONS = 5  # each counts against the server's rate limit, which is a burst of 10 events in Synapse


class MatrixChannel(Channel):
    USER_ID = USER_ID_PATTERN

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        self._api = MatrixApi(setup.runtime)
        self._typing_times: dict[str, float] = {}  # by room id

    @cached_property
    def _client(self) -> MatrixClient:
        _require_encryption_library()
        from talaria.channels.matrix.client import MatrixClient

        return MatrixClient(self._api, self.setup.runtime)

    @property
    def _menus(self) -> ReactionMenuStore:
        return ReactionMenuStore(self.setup.runtime.values)

    @override
    async def listen(self) -> None:
        _require_encryption_library()
        from talaria.channels.matrix.listener import MatrixListener

        with acquire_listener_lock(f"{self._api.user_id} {self.setup.runtime.secrets.get('MATRIX_HOMESERVER')}"):
            await MatrixListener(self.setup, self._client).run()

    @override
    async def identity(self) -> str:
        _require_encryption_library()
        await self._api.check_credentials()
        return self._api.user_id

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return split_and_render(markdown, markup.MAX_MESSAGE_SIZE, tuple, markup.measure_spans)

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        if not to.chat.startswith("!"):
            raise PermanentError(t"A Matrix chat is a room id, such as !abc:example.org. Send !status there to see it.")
        spans = part.markup or (StyledSpan(part.text),)
        if part.file or part.speech:
            content = await self._upload_attachment(to.chat, part)
        else:
            content = await self._build_text_content(to.chat, part.text, spans, format_legend(part.buttons))
            content["msgtype"] = "m.notice" if part.silent else "m.text"
        if relation := _build_relation(to.topic, part.reply_to):
            content["m.relates_to"] = relation
        event_id = await self._send_message(to.chat, content, part.once)
        if part.buttons:
            self._menus.save_menu(
                event_id, ReactionMenu(to.chat, to.topic, part.buttons, part.text, spans, time.time())
            )
        with suppress(TalariaError):  # the message is delivered, and users can also add a reaction themselves
            if self._typing_times.pop(to.chat, None):
                await self._set_typing(to.chat, {"typing": False})
            for emoji in list(assign_emojis(part.buttons))[:MAX_OFFERED_REACTIONS]:
                annotation = {"rel_type": "m.annotation", "event_id": event_id, "key": emoji}
                transaction_id = part.once and f"{part.once}-{emoji.encode().hex()}"
                await self._client.send_event(to.chat, "m.reaction", {"m.relates_to": annotation}, transaction_id)
        return event_id

    @override
    async def edit(self, to: Address, message_id: str, part: MessagePart) -> None:
        await self._replace_text(to.chat, message_id, part.text, part.markup or (StyledSpan(part.text),))

    @override
    async def delete(self, to: Address, message_id: str) -> None:
        await self._api.send_request(
            "PUT", build_path("rooms", to.chat, "redact", message_id, os.urandom(12).hex()), {}
        )

    @override
    async def draft(self, to: Address, text: str) -> None:
        """Show only the typing indicator: each edit is a rate-limited event, and a deletion leaves a placeholder."""
        await self.typing(to)

    @override
    async def typing(self, to: Address) -> None:
        now = time.monotonic()
        if to.chat not in self._typing_times or now - self._typing_times[to.chat] > TYPING_TIMEOUT_SECONDS / 3:
            self._typing_times[to.chat] = now
            with suppress(PermanentError):  # the caller would fall back to edits
                await self._set_typing(to.chat, {"typing": True, "timeout": TYPING_TIMEOUT_SECONDS * 1000})

    @override
    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        """In a group, a refusal is not shown, because Matrix has no messages that only one member sees."""
        if done and (menu := self._menus.find_menu(press.chat, press.message)):
            await self._replace_text(press.chat, press.message, menu.text, menu.spans, text)
        elif press.private and text:
            await self.send(Address("matrix", press.chat, press.topic), MessagePart(text, silent=True))

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        room_id, event_id = json.loads(attachment.id)
        return await self._client.download_file(room_id, event_id, limit)

    @override
    async def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()
        await self._api.close()

    async def _send_message(self, room_id: str, content: Json, transaction_id: str = "") -> str:
        """Send `content`. An empty `m.mentions` stops names and `@room` in its text from notifying anyone."""
        content = content | {"m.mentions": {}, AUTOMATED_FIELD: True}
        return await self._client.send_event(room_id, "m.room.message", content, transaction_id)

    async def _build_text_content(self, room_id: str, text: str, spans: Sequence[StyledSpan], footer: str) -> Json:
        if footer:
            text = f"{text}\n\n{footer}"
            spans = (*spans, StyledSpan(f"\n\n{footer}"))
        html = markup.render_html(spans, suppress_previews=not await self._client.is_encrypted(room_id))
        return {"msgtype": "m.text", "body": text, "format": "org.matrix.custom.html", "formatted_body": html}

    async def _replace_text(
        self, room_id: str, event_id: str, text: str, spans: Sequence[StyledSpan], footer: str = ""
    ) -> None:
        """Edit the message `event_id`, which removes its list of buttons."""
        self._menus.delete_menu(event_id)
        last_line = (footer or text).rpartition("\n")[2]
        content = {
            "msgtype": "m.notice",
            "body": f"* {last_line[:200]}",  # for clients without edits; a full copy could exceed the size limit
            "m.new_content": await self._build_text_content(room_id, text, spans, footer) | {"m.mentions": {}},
            "m.relates_to": {"rel_type": "m.replace", "event_id": event_id},
        }
        await self._send_message(room_id, content)

    async def _upload_attachment(self, room_id: str, part: MessagePart) -> Json:
        name = part.file.name if part.file else "voice.ogg"
        size = get_upload_size(part.file) if part.file else len(part.speech)
        media_type, encoding = mimetypes.guess_file_type(name)
        media_type = media_type if media_type and not encoding else "application/octet-stream"
        content: Json = {"body": name, "filename": name, "info": {"mimetype": media_type, "size": size}}
        if part.file:
            content["msgtype"] = "m.image" if get_attachment_kind(media_type) == "photo" else "m.file"
        else:
            content |= {"msgtype": "m.audio", VOICE_FIELD: {}, "org.matrix.msc1767.audio": {}}
        with part.file.open("rb") if part.file else io.BytesIO(part.speech) as file:
            return content | await self._client.upload_file(room_id, file, size, media_type)

    async def _set_typing(self, room_id: str, body: Json) -> None:
        await self._api.send_request("PUT", build_path("rooms", room_id, "typing", self._api.user_id), body, timeout=5)


def _require_encryption_library() -> None:
    """Not called by the constructor, whose error would also stop the chat from which Matrix is being set up."""
    require_extra("Matrix", "matrix", "nio", "vodozemac", "peewee")


def _build_relation(thread_id: str, replied_id: str) -> Json:
    if thread_id:
        reply = {"m.in_reply_to": {"event_id": replied_id or thread_id}, "is_falling_back": not replied_id}
        return {"rel_type": "m.thread", "event_id": thread_id, **reply}
    return {"m.in_reply_to": {"event_id": replied_id}} if replied_id else {}
