"""The only writer of conversation logs. It masks secrets before events reach the model, a chat or the disk."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from talaria.core.display import transform_parameters
from talaria.core.events import Event, Logged
from talaria.core.i18n import Message
from talaria.core.text import replace_surrogates
from talaria.runtime.state_snapshots import save_snapshot_if_due
from talaria.store.conversations import Conversation, Phase

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

_UNMASKED_FIELDS = frozenset({"status", "choice", "kind", "role", "finish", "error", "layer", "id", "call", "nonce"})


def redact_value[T](value: T, mask: Callable[[str], str]) -> T:
    """Return `value` with `mask` applied to every string in it, and lone surrogates replaced."""
    redacted: Any = value
    if isinstance(value, str):
        redacted = mask(replace_surrogates(value))
    elif isinstance(value, Message):
        redacted = transform_parameters(value, lambda text: mask(replace_surrogates(text)))
    elif isinstance(value, Struct):
        fields = {
            name: redact_value(field_value, mask)
            for name in value.__struct_fields__
            if (field_value := getattr(value, name)) and name not in _UNMASKED_FIELDS
        }
        redacted = structs.replace(value, **fields)
    elif isinstance(value, dict):
        redacted = {key: redact_value(item, mask) for key, item in value.items()}
    elif isinstance(value, (tuple, list)):
        redacted = type(value)([redact_value(item, mask) for item in value])
    return redacted  # type: ignore[no-any-return]


class LogWriter:
    """Claims a conversation and appends to its log.

    After a failed append, `state` is ahead of the stored log and the writer must not be used again.
    """

    def __init__(self, runtime: Runtime, conversation: Conversation) -> None:
        self._runtime = runtime
        self.conversation = conversation
        self._epoch = runtime.log.claim_conversation(conversation.id, runtime.process_lock.name)
        self.state = runtime.state_cache.pop_state(conversation.id)

    @property
    def phase(self) -> Phase:
        if self.state.pending_question:
            return "waiting"
        return "running" if self.state.is_active else "idle"

    @property
    def is_synced(self) -> bool:
        return self.state.seq == self._runtime.log.get_last_seq(self.conversation.id)

    def append(self, *events: Event, at: float | None = None, durable: bool = False) -> None:
        runtime = self._runtime
        conversation_id = self.conversation.id
        with runtime.db.transaction(durable=durable):
            for event in events:
                logged = Logged(self.state.seq + 1, at or time.time(), redact_value(event, runtime.secrets.mask_text))
                self.state.apply_event(logged.event, logged.at)
                runtime.log.append(conversation_id, self._epoch, logged, self.phase)
                for feature in runtime.features:
                    feature.committed(self.conversation, logged, self.state)
                runtime.db.after_commit(partial(runtime.event_bus.publish, conversation_id, logged))

    def release_claim(self) -> None:
        if self.is_synced:
            save_snapshot_if_due(self._runtime.db, self.conversation.id, self.state)
            self._runtime.state_cache.store_state(self.conversation.id, self.state)
        self._runtime.log.release_conversation(self.conversation.id, self._epoch)
