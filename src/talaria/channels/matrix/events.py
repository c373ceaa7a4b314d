"""Converts Matrix room events to `InboundEvent`."""

import re

from msgspec.structs import replace

from talaria.channels.channel import InboundEvent
from talaria.channels.inbound_text import EDIT_PREFIX, MAX_EDIT_AGE_SECONDS, UNLISTED_COMMANDS, attach_quoted_files
from talaria.channels.matrix import content as message_content
from talaria.channels.matrix.api import Json
from talaria.channels.matrix.client import MatrixClient
from talaria.channels.matrix.reactions import ReactionMenuStore
from talaria.channels.matrix.rooms import RoomState
from talaria.core.events import Actor
from talaria.runtime.commands import build_command_table, is_command
from talaria.runtime.runtime import Runtime
from talaria.tools.documents.notation import format_omission

EVENT_TYPES = ("m.room.message", "m.room.encrypted", "m.reaction", "m.sticker")


class RoomEventParser:
    """Its methods raise `KeyError`, `TypeError`, `AttributeError` or `ValueError` for a malformed event."""

    def __init__(self, client: MatrixClient, runtime: Runtime) -> None:
        self._client = client
        self._runtime = runtime
        self._menus = ReactionMenuStore(runtime.values)
        self._bot_id = client.api.user_id

    async def parse_event(self, room_id: str, event: Json) -> InboundEvent | None:
        """Return the `InboundEvent` for the decrypted `event`, or None to ignore it."""
        content = event["content"]
        if not content or event["type"] not in EVENT_TYPES:
            return None
        room = await self._client.rooms.fetch_state(room_id)
        base = self._build_base_event(room_id, room, event)
        relation = message_content.get_relation(content)
        if event["type"] == "m.reaction":
            return self._parse_press(base, relation["event_id"], relation["key"])
        if relation.get("rel_type") == "m.replace":
            return await self._parse_edit(base, room, content["m.new_content"], relation["event_id"])
        if content.get("msgtype") == "m.key.verification.request":
            return None
        message = self._parse_text(base, room, content)
        message = replace(message, attachments=message_content.extract_attachments(room_id, event))
        if not (message.text or message.attachments):
            return None
        if not (replied_id := relation.get("m.in_reply_to", {}).get("event_id")):
            return message
        is_fallback = bool(message.topic and relation.get("is_falling_back"))
        is_typed_reply = not (is_fallback or message.attachments or message.forwarded)
        if is_typed_reply and (press := self._parse_press(base, replied_id, message.text)):
            return press
        replied = await self._client.fetch_event(room_id, replied_id)
        if is_fallback:  # `replied` is only the thread's previous message
            is_for_others = bool(message_content.list_mentioned_users(content))
            if replied and replied["sender"] == self._bot_id and not is_for_others:
                message = replace(message, addressed=True)
            if replied_id != message.topic:
                return message
        return self._attach_quote(replace(message, reply_to=replied_id), room, replied)

    async def parse_undecryptable_event(self, room_id: str, event: Json) -> InboundEvent | None:
        """Return an event that reports the failure to the sender: in a group, only once for each session."""
        if message_content.get_relation(event["content"]).get("rel_type") in ("m.annotation", "m.reference"):
            return None
        base = self._build_base_event(room_id, await self._client.rooms.fetch_state(room_id), event)
        event_id = base.id if base.private else f"{self._bot_id}:{base.user}:{event['content'].get('session_id')}"
        return replace(base, id=event_id, addressed=True, is_undecryptable=True)

    def _build_base_event(self, room_id: str, room: RoomState, event: Json) -> InboundEvent:
        sender_id = event["sender"]
        content = event["content"]
        return InboundEvent(
            id=f"{self._bot_id}:{event['event_id']}",
            chat=room_id,
            topic=message_content.get_thread_id(content),
            user=sender_id,
            name=room.display_names.get(sender_id) or sender_id[1:].partition(":")[0],
            private=room.is_private_chat(self._bot_id, sender_id),
            bot=content.get("msgtype") == "m.notice" or content.get(message_content.AUTOMATED_FIELD) is True,
            at=event["origin_server_ts"] / 1000,
            message=event["event_id"],
        )

    def _parse_text(self, base: InboundEvent, room: RoomState, content: Json) -> InboundEvent:
        full_text = message_content.extract_text(content)
        if forward_author := message_content.get_forward_author(content):
            return replace(base, text=full_text, forwarded=forward_author)
        display_name = room.display_names.get(self._bot_id, "")
        text = message_content.strip_mention(full_text, content, self._bot_id, display_name)
        is_addressed = text != full_text or self._bot_id in message_content.list_mentioned_users(content)
        if (match := re.match(r"!([\w-]+)(?=\s|$)", text)) and self._is_command_name(match[1].lower()):
            text = "/" + text[1:]  # clients intercept the / prefix
        return replace(base, text=text or full_text, addressed=is_addressed)

    def _is_command_name(self, name: str) -> bool:
        if name in UNLISTED_COMMANDS:
            return True
        return name.replace("_", "-") in build_command_table(self._runtime, Actor(), include_discovered=True)

    def _parse_press(self, base: InboundEvent, message_id: str, choice: str) -> InboundEvent | None:
        menu = self._menus.find_menu(base.chat, message_id)
        if not (menu and (data := menu.find_callback_data(choice))):
            return None
        return replace(base, topic=menu.topic, message=message_id, press=data)

    async def _parse_edit(
        self, base: InboundEvent, room: RoomState, new_content: Json, original_id: str
    ) -> InboundEvent | None:
        """Return the event for a sender's correction of their own recent message. A command must not run twice."""
        original = await self._client.fetch_event(base.chat, original_id)
        if not original or original["sender"] != base.user:
            return None
        edit = self._parse_text(base, room, new_content)
        is_recent = base.at - original["origin_server_ts"] / 1000 <= MAX_EDIT_AGE_SECONDS
        if not (edit.text and is_recent) or is_command(edit.text):
            return None
        topic = message_content.get_thread_id(original["content"])
        forward_author = edit.forwarded or message_content.get_forward_author(original["content"])
        text = f"{EDIT_PREFIX} {edit.text}"
        return replace(edit, topic=topic, message=original_id, is_edit=True, text=text, forwarded=forward_author)

    def _attach_quote(self, message: InboundEvent, room: RoomState, replied: Json | None) -> InboundEvent:
        if not replied or replied["type"] == "m.room.encrypted":
            return replace(message, quote=format_omission("message"))
        author_id = replied["sender"]
        is_by_bot = author_id == self._bot_id
        forward_author = message_content.get_forward_author(replied["content"])
        is_own_quote = author_id == message.user and not forward_author
        author_name = forward_author or room.display_names.get(author_id) or author_id
        quote, quoted_files = attach_quoted_files(
            message_content.extract_text(replied["content"]),
            message_content.extract_attachments(message.chat, replied),
            should_download=not (is_by_bot or message.attachments),
            is_own_quote=is_own_quote,
        )
        return replace(
            message,
            addressed=message.addressed or (is_by_bot and message.is_reply),
            attachments=message.attachments or quoted_files,
            quote=quote,
            is_own_quote=is_own_quote,
            quoted="" if is_by_bot or is_own_quote else author_name,
        )
