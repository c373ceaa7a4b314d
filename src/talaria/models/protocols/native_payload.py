"""Stores `Reply.native` with references into the reply's text and reasoning, so that the log holds each only once."""

from typing import Any

from talaria.core.events import Reply
from talaria.models.protocols.tool_call_parser import repair_surrogates

_MIN_REFERENCE_CHARS = 24


def pack_native(value: Any, reply: Reply) -> Any:
    """Return `value` with each long string that occurs in the text or reasoning of `reply` replaced by a reference."""
    if isinstance(value, dict):
        return {key: pack_native(item, reply) for key, item in value.items()}
    if isinstance(value, list):
        return [pack_native(item, reply) for item in value]
    if isinstance(value, str) and len(value := repair_surrogates(value)) >= _MIN_REFERENCE_CHARS:
        for field in ("reasoning", "text"):
            full_text = getattr(reply, field)
            if (start := full_text.find(value)) >= 0:
                return {"@": [field, start, start + len(value), len(full_text)]}
    return value


def unpack_native(reply: Reply) -> Any:
    """Return `reply.native` with its references resolved.

    Return None if there is nothing to replay, or if masking a secret has changed the referenced text.
    """
    try:
        return _resolve_references(reply.native, reply)
    except LookupError:
        return None


def _resolve_references(value: Any, reply: Reply) -> Any:
    match value:
        case {"@": [("reasoning" | "text") as field, int(start), int(end), int(length)]}:
            if len(full_text := getattr(reply, field)) != length:
                raise LookupError(field)
            return full_text[start:end]
        case dict():
            return {key: _resolve_references(item, reply) for key, item in value.items()}
        case list():
            return [_resolve_references(item, reply) for item in value]
    return value
