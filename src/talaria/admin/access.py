"""Decides who may administer Talaria."""

from typing import TYPE_CHECKING

from talaria.core.errors import UsageError
from talaria.core.events import Actor, Input, Rights
from talaria.core.i18n import Message, lazy_gettext
from talaria.core.sources import AUTOMATED_SOURCES, ConversationSource
from talaria.core.state import ConversationState
from talaria.runtime.runtime import Runtime
from talaria.store.conversations import Conversation

if TYPE_CHECKING:
    from talaria.runtime.operations import OperationContext

# Programs write these conversations in the owner's name, often on behalf of other people.
_PROGRAM_SOURCES = AUTOMATED_SOURCES | {ConversationSource.MCP, ConversationSource.WEBHOOK, ConversationSource.API}


def find_access_error(
    runtime: Runtime,
    actor: Actor,
    conversation: Conversation | None,
    rights: Rights | None = None,
    state: ConversationState | None = None,
) -> Message | None:
    """Return why `actor` may not administer the home from `conversation`, or None if it may.

    A tenant is the owner of its home, but that home is confined, like a sealed profile. Pass the conversation's
    current `state`, if it is at hand, to avoid a scan of its log.
    """
    if runtime.settings.terminal.confined:
        return lazy_gettext(t"The operator of this server manages that, so ask them to change it.")
    if actor.role != "owner" or (rights and rights.job):
        return lazy_gettext(t"Only the owner can administer Talaria.")
    if conversation and not _is_owners_own(runtime, conversation, state):
        return lazy_gettext(t"Talaria is administered only in the owner's private chat, terminal or web app.")
    return None


def _is_owners_own(runtime: Runtime, conversation: Conversation, state: ConversationState | None) -> bool:
    if conversation.audience != "owner" or conversation.parent or conversation.source in _PROGRAM_SOURCES:
        return False
    # A client of the OpenAI-compatible API can continue a conversation of any source.
    if state:
        return not (state.is_active and state.turn.input.ref.startswith("v1#"))
    last_input = runtime.log.find_latest(conversation.id, "input")
    if not (last_input and isinstance(last_input.event, Input) and last_input.event.ref.startswith("v1#")):
        return True
    last_end = runtime.log.find_latest(conversation.id, "turn_ended")
    return last_end is not None and last_end.seq > last_input.seq


def check_access(context: OperationContext) -> None:
    if error_message := find_access_error(context.runtime, context.actor, context.conversation, context.rights):
        raise UsageError(error_message)
