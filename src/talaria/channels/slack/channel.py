"""The Slack channel class. A thread is treated as a topic of its parent channel."""

import json
from typing import override

from talaria.channels.channel import (
    Attachment,
    Channel,
    ChannelContext,
    InboundEvent,
    MessagePart,
    get_upload_size,
)
from talaria.channels.http_client import acquire_listener_lock
from talaria.channels.slack import markup
from talaria.channels.spans import split_and_render
from talaria.config.chat_address import Address
from talaria.util.extras import require_extra


class SlackChannel(Channel):
    USER_ID = r"[UWB][A-Z0-9]{2,}"

    def __init__(self, setup: ChannelContext) -> None:
        super().__init__(setup)
        require_extra("Slack", "slack", "slack_sdk", "aiohttp")
        from talaria.channels.slack.api import SlackApi

        self._api = SlackApi(setup.runtime)

    @override
    async def listen(self) -> None:
        from talaria.channels.slack.listener import SlackListener

        with acquire_listener_lock(f"{self._api.url} {self._api.app_token}"):
            await SlackListener(self.setup, self._api).run()

    @override
    async def identity(self) -> str:
        return str((await self._api.call_method("auth.test"))["user"])

    @override
    def pieces(self, markdown: str) -> list[MessagePart]:
        return split_and_render(markdown, markup.MAX_MESSAGE_LENGTH, markup.render_rich_text, markup.measure_block)

    @override
    def pause(self, to: Address) -> float:
        return 1.5

    @override
    async def send(self, to: Address, part: MessagePart) -> str:
        thread = to.topic or None
        if part.speech:
            return await self._api.upload_file(
                "voice.ogg", len(part.speech), part.speech, **_get_upload_destination(to)
            )
        if path := part.file:
            size = get_upload_size(path)
            with path.open("rb") as file:
                return await self._api.upload_file(path.name, size, file, **_get_upload_destination(to))
        fields = markup.build_message_fields(part) | {"unfurl_links": False, "unfurl_media": False, "mrkdwn": False}
        return str((await self._api.call_method("chat.postMessage", channel=to.chat, thread_ts=thread, **fields))["ts"])

    @override
    async def edit(self, to: Address, message_id: str, part: MessagePart) -> None:
        await self._api.call_method(
            "chat.update", channel=to.chat, ts=message_id, **markup.build_message_fields(part, allow_links=False)
        )

    @override
    async def delete(self, to: Address, message_id: str) -> None:
        await self._api.call_method("chat.delete", channel=to.chat, ts=message_id)

    @override
    async def acknowledge(self, press: InboundEvent, text: str, *, done: bool) -> None:
        if done:
            blocks = [markup.remove_links(block) for block in json.loads(press.press_id)]
            blocks.append({"type": "context", "elements": [{"type": "plain_text", "text": text, "emoji": False}]})
            fields = {"channel": press.chat, "ts": press.message, "text": markup.format_notification(text)}
            await self._api.call_method("chat.update", blocks=blocks, **fields)
        else:
            destination = {"channel": press.chat, "user": press.user, "thread_ts": press.topic or None}
            await self._api.call_method("chat.postEphemeral", text=markup.format_notification(text), **destination)

    @override
    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.download_file(attachment.id, limit)

    @override
    async def close(self) -> None:
        await self._api.close()


def _get_upload_destination(to: Address) -> dict[str, str | None]:
    return {"channel_id": to.chat, "thread_ts": to.topic or None}
