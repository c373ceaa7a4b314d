"""An audience is the person or group that a memory belongs to."""

from talaria.core.events import Actor
from talaria.store.conversations import Conversation

OWNER = "owner"


def get_audience(conversation: Conversation, actor: Actor) -> str | None:
    """Return the audience whose memory `actor` may use, or None for a non-owner in an owner's conversation."""
    return None if conversation.audience == OWNER and actor.role != "owner" else conversation.audience
