"""Extracts the text, files and mentions from the content of a Matrix message."""

import json
import re
from html import unescape
from urllib.parse import unquote

from talaria.channels.channel import Attachment
from talaria.channels.inbound_text import get_attachment_kind
from talaria.channels.matrix.api import EVENT_ID_PATTERN, Json

AUTOMATED_FIELD = "org.matrix.msc1767.automated"
VOICE_FIELD = "org.matrix.msc3245.voice"
_FILE_MESSAGE_TYPES = ("m.file", "m.image", "m.audio", "m.video")
# The specification has no marker for a forward. These come from MSC2723, MSC4553, and the clients Sable and Extera.
_FORWARD_FIELDS = (
    "m.forwarded",
    "com.famedly.app.forwarded",
    "org.matrix.msc4553.forwarded",
    "moe.sable.message.forward",
    "xyz.extera.forward",
)
_FORWARD_NOTICE = re.compile(r"<\w+ data-mx-forwarded-notice\b")  # in the HTML, from mautrix bridges
_REPLY_FALLBACK = re.compile(r"> (?:\* )?<@[^\n]*\n(?:>[^\n]*\n)*\n?")  # older clients prepend the replied-to text
_USER_LINK = re.compile(r'<a href="https://matrix\.to/#/([^"?]{1,800})[^"]{0,800}">([^<]{0,300})</a>')


def extract_text(content: Json) -> str:  # untranslated: for the model
    """Return the text as it was typed. For a file, that is its caption."""
    body = content.get("body") or ""
    if "m.in_reply_to" in get_relation(content) and (match := _REPLY_FALLBACK.match(body)):
        body = body[match.end() :]
    match content.get("msgtype"):
        case message_type if message_type in _FILE_MESSAGE_TYPES:
            return body.strip() if content.get("filename", body) != body else ""
        case "m.location":
            return f"[Location: {content['geo_uri'].removeprefix('geo:')}]"
        case "m.emote":
            return f"* {body}"
        case None if "url" in content:
            return f"[Sticker: {body}]"
    return body.strip()


def extract_attachments(room_id: str, event: Json) -> tuple[Attachment, ...]:
    """Return the file of `event`. Its id refers to the event, so that the file's key is not stored."""
    content = event["content"]
    if content.get("msgtype") not in _FILE_MESSAGE_TYPES:
        return ()
    info = content.get("info") or {}
    attachment = Attachment(
        id=json.dumps([room_id, event["event_id"]]),
        name=str(content.get("filename") or content.get("body") or "file"),
        kind="voice" if VOICE_FIELD in content else get_attachment_kind(info.get("mimetype")),
        size=int(info.get("size") or 0),
    )
    return (attachment,)


def get_forward_author(content: Json) -> str:  # untranslated: for the model
    """Return the original author that a forward names, "someone" if it names none, or "" if it has no marker."""
    markers = [content[field] for field in _FORWARD_FIELDS if field in content]
    for marker in markers:
        match marker:
            case {"sender": str(sender)} if sender:
                return sender
    html = str(content.get("formatted_body") or "")
    # Element forwards a copy without the relation, so a forwarded reply still starts with its fallback.
    is_copied_reply = html.startswith("<mx-reply>") and "m.in_reply_to" not in get_relation(content)
    has_notice = _FORWARD_NOTICE.search(html.rpartition("</mx-reply>")[2])
    return "someone" if markers or is_copied_reply or has_notice else ""


def get_relation(content: Json) -> Json:
    relation = content.get("m.relates_to")
    return relation if isinstance(relation, dict) else {}


def get_thread_id(content: Json) -> str:
    relation = get_relation(content)
    thread_id = relation.get("event_id") if relation.get("rel_type") == "m.thread" else ""
    return thread_id if isinstance(thread_id, str) and EVENT_ID_PATTERN.fullmatch(thread_id) else ""


def list_mentioned_users(content: Json) -> list[str]:
    """Return the ids of the mentioned users. Older clients omit `m.mentions`, and only link to each user."""
    if isinstance(mentions := content.get("m.mentions"), dict):
        return list(mentions.get("user_ids") or ())
    return [user_id for user_id, _ in _list_user_links(content)]


def strip_mention(text: str, content: Json, bot_id: str, display_name: str) -> str:
    """Return `text` without a leading mention of the bot, in any of the forms that clients put in the plain text."""
    names = [bot_id, *(label for user_id, label in _list_user_links(content) if user_id == bot_id)]
    if bot_id in list_mentioned_users(content):
        names.append(display_name)
    alternatives = "|".join(re.escape(name) for name in sorted(filter(None, names), key=len, reverse=True))
    pattern = rf"(?:\[@?(?:{alternatives})\]\(https://matrix\.to/\S*?\)|@?(?:{alternatives})(?![\w.-]*\w))[,:]?\s*"
    return text[match.end() :] if (match := re.match(pattern, text)) else text


def _list_user_links(content: Json) -> list[tuple[str, str]]:
    html = str(content.get("formatted_body") or "").rpartition("</mx-reply>")[2]
    return [(unquote(user_id), unescape(label)) for user_id, label in _USER_LINK.findall(html)]
