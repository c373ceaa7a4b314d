"""Renders the messages in a response. It is English unless the request names a language, as the web pages do."""

from typing import Any

from msgspec import Struct, structs
from starlette.requests import Request

from talaria.core.events import Asked, Delta, Input, Notice, Prompted, Reply, RetryScheduled, ToolFinished, TurnEnded
from talaria.core.i18n import Language, Message, select_language, translate_text
from talaria.models.metering import UsageTotals
from talaria.runtime.outcome import Outcome

LANGUAGE_HEADER = "x-talaria-language"
# For each type, the fields that hold a translatable message, and the text field that each one is rendered into.
MESSAGE_FIELDS: dict[type, dict[str, str]] = {
    Asked: {"message": "text"},
    Delta: {"message": "text"},
    Input: {"message": "notice"},
    Notice: {"message": "text"},
    Outcome: {"message": "reason", "done_message": "done", "hint_messages": "hints"},
    RetryScheduled: {"message": "reason"},
    ToolFinished: {"message": "hint"},
    TurnEnded: {"message": "reason", "done_message": "done"},
}


def get_request_language(request: Request) -> Language:
    """Return the language that `request` asks for. The setting and `Accept-Language` must not affect API clients."""
    return select_language(request.headers.get(LANGUAGE_HEADER, ""))


def render_messages(value: Any) -> Any:
    """Return `value` with each message as text in the current language, and without the fields in `MESSAGE_FIELDS`."""
    match value:
        case str() | Reply() | Prompted() | UsageTotals():  # frequent or large, and without messages
            return value
        case Message():
            return translate_text(value)
        case Struct():
            return _render_struct(value)
        case list() | tuple():
            items = list(map(render_messages, value))
            return items if isinstance(value, list) else tuple(items)
        case dict():
            return {key: render_messages(item) for key, item in value.items()}
    return value


def _render_struct(value: Struct) -> Any:
    fields = {name: render_messages(item) for name, item in structs.asdict(value).items()}
    message_fields = MESSAGE_FIELDS.get(type(value), {})
    for name, text_field in message_fields.items():
        fields[text_field] = fields[name] or fields[text_field]
        fields[name] = None
    if message_fields and not value.__struct_config__.omit_defaults:
        return {name: item for name, item in fields.items() if name not in message_fields}
    changes = {name: item for name, item in fields.items() if item != getattr(value, name)}
    return structs.replace(value, **changes) if changes else value
