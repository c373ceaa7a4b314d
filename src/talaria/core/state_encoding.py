"""Encodes the state of an idle conversation, so that a long log need not be replayed from its start."""

from collections import Counter
from dataclasses import fields
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Struct

from talaria.core.context_window import ContextWindow, SourceUse, WindowEntry
from talaria.core.state import ConversationState, TurnState
from talaria.version import __version__

# Another version may derive a different state from the same log. The field names also separate unreleased builds.
_LAYOUT = " ".join(
    [
        __version__,
        *(name for struct in (ConversationState, TurnState, ContextWindow) for name in struct.__struct_fields__),
        *(field.name for dataclass in (WindowEntry, SourceUse) for field in fields(dataclass)),
    ]
)


class _EncodedState(Struct):
    layout: str
    last_event_at: float | None
    state: ConversationState


def encode_state(state: ConversationState, last_event_at: float | None) -> str:
    """Return `state` as JSON. It must be idle, because a running turn holds hashes that differ between processes."""
    return msgspec.json.encode(_EncodedState(_LAYOUT, last_event_at, state)).decode()


def decode_state(text: str) -> tuple[ConversationState, float | None] | None:
    """Return the arguments of `encode_state`, or None if `text` is damaged or another version wrote it."""
    try:
        encoded = msgspec.json.decode(text, type=_EncodedState, dec_hook=_decode_counter)
    except msgspec.DecodeError:
        return None
    if encoded.layout != _LAYOUT:
        return None
    encoded.state.window.restore_shared_entries()
    return encoded.state, encoded.last_event_at


def _decode_counter(type_: Any, value: Any) -> Any:
    if get_origin(type_) is not Counter:
        raise NotImplementedError(type_)
    [key_type] = get_args(type_)
    return Counter({key_type(key): count for key, count in value.items()})
