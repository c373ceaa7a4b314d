"""The Discord channel class. A thread is treated as a topic of its parent channel."""

from contextlib import suppress
from itertools import batched
from typing import override

from talaria.channels.channel import (
    Attachment,
    Channel,
    ChannelContext,
    InboundEvent,
    MessagePart,
    PermanentError,
    get_upload_size,
)
from talaria.channels.discord import markup
from talaria.channels.discord.api import DiscordApi, Json
from talaria.channels.discord.events import InteractionState
from talaria.channels.http_client import acquire_listener_lock
from talaria.channels.spans import split_and_render
from talaria.channels.splitting import count_utf16_units
from talaria.config.chat_address import Address
from talaria.util.extras import require_extra

MAX_UPLOAD_BYTES = 100 * 2**20  # the limit of a fully boosted server; the default limit is 20 MiB
SUPPRESS_EMBEDS_FLAG = 1 << 2
EPHEMERAL_FLAG = 1 << 6
SUPPRESS_NOTIFICATIONS_FLAG = 1 << 12


class DiscordChannel(Channel):
    USER_ID = r"[0-9]+"

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        require_extra("Discord", "discord", "discord")
        self._api = DiscordApi(setup.runtime)
        self._interactions = InteractionState()

    @override
    async def listen(self) -> None:
        from talaria.channels.discord.listener import DiscordListener

        with acquire_listener_lock(f"{self._api.url} {self._api.token}"):
            await DiscordListener(self.setup, self._api, self._interactions).run()

    @override
    async def identity(self) -> str:
        return str((await self._api.send_request("GET", "/users/@me"))["username"])

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return split_and_render(markdown, markup.MAX_MESSAGE_LENGTH, markup.render_markdown, count_utf16_units)

    @override
    def pause(self, to: Address) -> float:
        return 1.5

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        path = f"{_get_channel_path(to)}/messages"
        body = _build_message_body(part)
        if part.silent:
            body["flags"] |= SUPPRESS_NOTIFICATIONS_FLAG
        if part.once:  # for a few minutes, Discord responds to a duplicate nonce with the original message
            body |= {"nonce": part.once, "enforce_nonce": True}
        if part.reply_to:
            reference = {"message_id": part.reply_to, "fail_if_not_exists": False}
            with suppress(PermanentError):  # a reply requires the Read Message History permission
                return await self._post_message(path, body | {"message_reference": reference}, part)
        return await self._post_message(path, body, part)

    async def _post_message(self, path: str, body: Json, part: MessagePart) -> str:
        if not part.file:
            sent = await self._api.send_request("POST", path, body, ("voice.ogg", part.speech) if part.speech else None)
        elif get_upload_size(part.file) > MAX_UPLOAD_BYTES:
            raise PermanentError(t"The file is too large for Discord.")
        else:
            if not part.file.name.isascii():  # Discord strips other characters from the file name, but shows `title`
                body = body | {"attachments": [{"id": 0, "filename": part.file.name, "title": part.file.stem}]}
            with part.file.open("rb") as file:
                sent = await self._api.send_request("POST", path, body, (part.file.name, file))
        return str(sent["id"])

    @override
    async def edit(self, to: Address, message_id: str, part: MessagePart) -> None:
        await self._api.send_request(
            "PATCH", f"{_get_channel_path(to)}/messages/{message_id}", _build_message_body(part)
        )

    @override
    async def delete(self, to: Address, message_id: str) -> None:
        await self._api.send_request("DELETE", f"{_get_channel_path(to)}/messages/{message_id}")

    @override
    async def typing(self, to: Address) -> None:
        await self._api.send_request("POST", f"{_get_channel_path(to)}/typing")

    @override
    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        async with self._interactions.ack_lock:
            if done:  # use a disabled button, because the message text may be at its length limit
                path = f"/channels/{press.topic or press.chat}/messages/{press.message}"
                row = {
                    "type": 1,
                    "components": [{"type": 2, "style": 2, "label": text, "custom_id": "-", "disabled": True}],
                }
                await self._api.send_request("PATCH", path, {"components": [row], "allowed_mentions": {"parse": []}})
        if not done and (token := dict(self._interactions.tokens).get(press.press_id)):
            body = _build_message_body(MessagePart(text[:900])) | {"flags": SUPPRESS_EMBEDS_FLAG | EPHEMERAL_FLAG}
            await self._api.send_request("POST", f"/webhooks/{token}", body)

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download_file(attachment.id, limit)

    @override
    async def close(self) -> None:
        await self._api.close()


def _get_channel_path(to: Address) -> str:
    if not (to.topic or to.chat).isdecimal():
        raise PermanentError(t"Discord channel and thread ids must be numbers. Send /status in the chat to see them.")
    return f"/channels/{to.topic or to.chat}"


def _build_message_body(part: MessagePart) -> Json:
    styles = {"": 2, "success": 3, "danger": 4}
    buttons = [
        {"type": 2, "style": styles[button.style], "label": button.label, "custom_id": button.data}
        for button in part.buttons
    ]
    return {
        "content": part.markup or _escape_and_truncate(part.text),
        "components": [{"type": 1, "components": list(row)} for row in batched(buttons, 5, strict=False)],
        "allowed_mentions": {"parse": []},
        "flags": SUPPRESS_EMBEDS_FLAG,
    }


def _escape_and_truncate(text: str) -> str:
    """Return as much of the end of `text` as fits in one message once it is escaped. Only a preview can be too long."""
    escaped = markup.escape_markdown(text)
    while (excess := count_utf16_units(escaped) - markup.MAX_MESSAGE_LENGTH) > 0:
        text = text[excess // 2 + 1 :]
        escaped = "…" + markup.escape_markdown(text)
    return escaped
