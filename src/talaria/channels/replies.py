"""Formats a turn's questions and result as chat messages, and selects the chat that receives them."""

from pathlib import Path
from typing import override

from msgspec import Struct

from talaria.core.display import end_sentence, get_display_text
from talaria.core.events import Asked, Input, RetryScheduled, Role, TurnEnded
from talaria.core.i18n import Message, Text, TextSource, join_messages, lazy_gettext
from talaria.core.sources import RUN_SOURCES, ConversationSource
from talaria.core.state import ConversationState
from talaria.core.text import format_inline_code, truncate_middle
from talaria.models.spending.limits import describe_warning
from talaria.runtime.conversations import Conversation
from talaria.runtime.delivery import MAX_CHARS, OutboundMessage
from talaria.runtime.delivery_questions import build_question_message, describe_non_owner_request
from talaria.runtime.delivery_targets import get_home_chat
from talaria.runtime.next_steps import list_next_steps
from talaria.runtime.runtime import Runtime
from talaria.tools.files.media import extract_attachments

_HEADLESS_SOURCES = RUN_SOURCES | {ConversationSource.WEBHOOK}  # sources whose only front end is a chat
_FRONT_END_ACTORS = ("owner", "api", "web", "mcp", "acp")  # their front ends display the answer themselves
ROLE_NAMES: dict[Role, Message] = {
    "owner": lazy_gettext(t"owner"),
    "member": lazy_gettext(t"member"),
    "guest": lazy_gettext(t"guest"),
}


def format_alert(text: TextSource) -> Message:
    return join_messages(" ", ["⚠️", text])


class ReplyTarget(Struct, frozen=True):
    """The chat and message that a turn answers. Its string form is stored in `Input.ref`."""

    address: str
    message_id: str = ""  # set in groups, where the answer is sent as a reply
    is_voice: bool = False

    @override
    def __str__(self) -> str:
        return f"chat#{self.address}#{'voice' if self.is_voice else ''}#{self.message_id}"


def get_reply_target(conversation: Conversation, message: Input) -> ReplyTarget | None:
    """Return the chat that gets the answer to `message`, or None if no chat does.

    That is the chat that `message` came from or, for input that Talaria generated, the conversation's chat.
    """
    if conversation.parent:
        return None
    if message.ref.startswith("chat#"):
        _, address, voice_flag, message_id = message.ref.split("#", 3)
        return ReplyTarget(address, message_id, bool(voice_flag))
    if not conversation.address or conversation.source == ConversationSource.SCHEDULE:
        return None  # a scheduled job handles its own delivery
    actor_kind = message.actor.id.partition(":")[0]
    has_front_end = conversation.source not in _HEADLESS_SOURCES and actor_kind in _FRONT_END_ACTORS
    return None if has_front_end else ReplyTarget(conversation.address)


def enqueue_question(runtime: Runtime, conversation: Conversation, asked: Asked, state: ConversationState) -> None:
    """Enqueue `asked` for the turn's chat. A non-owner's approval request goes to the owner's home chat."""
    delivery = runtime.delivery
    actor = state.turn.input.actor
    target = get_reply_target(conversation, state.turn.input)
    address = ""
    if target:
        address = target.address
    elif conversation.source == ConversationSource.SCHEDULE:
        address = conversation.address
    if not address or conversation.parent:
        return
    key = f"asked:{asked.nonce}"
    respondent_id = _get_chat_sender_id(state.turn.input)  # empty allows any owner
    heading: Text = ""
    if asked.needs:
        is_from_chat = respondent_id or address.startswith(conversation.source)
        heading = lazy_gettext(t"**Approval needed**") if is_from_chat else _describe_background_request(conversation)
        if target and actor.role != "owner":
            heading = describe_non_owner_request(actor)
            respondent_id = ""
            text = lazy_gettext(t"That needs the owner's approval.")
            delivery.enqueue_message(f"{key}:wait", address, OutboundMessage(text, kind="remark", recipient=actor.id))
            address = get_home_chat(runtime)
        elif actor.role != "owner":  # a member's scheduled job
            address = get_home_chat(runtime) or address
    if address:
        delivery.enqueue_message(key, address, build_question_message(asked, heading, respondent_id), conversation.id)


def _describe_background_request(conversation: Conversation) -> Message:
    title = format_inline_code(conversation.title or conversation.id)
    match conversation.source:
        case ConversationSource.SCHEDULE:
            return lazy_gettext(t"**Approval needed** for the schedule {title}")
        case ConversationSource.WORKFLOW:
            return lazy_gettext(t"**Approval needed** for the workflow {title}")
        case ConversationSource.GOAL:
            return lazy_gettext(t"**Approval needed** for the goal {title}")
        case ConversationSource.WEBHOOK:
            return lazy_gettext(t"**Approval needed** for the webhook {title}")
        case _:
            return lazy_gettext(t"**Approval needed** for the conversation {title}")


def _get_chat_sender_id(message: Input) -> str:
    """Return the id of the user who sent `message` in a chat, or "" if it has another origin."""
    return message.actor.id if message.ref.startswith("chat#") else ""


def enqueue_retry_notice(
    runtime: Runtime, conversation: Conversation, retry: RetryScheduled, state: ConversationState
) -> None:
    """Tell the chat, once per turn, why its answer is delayed. Only an owner sees the provider's error."""
    if target := get_reply_target(conversation, state.turn.input):
        is_owner = state.turn.input.actor.role == "owner"
        cause = get_display_text(retry) if is_owner else lazy_gettext(t"The model is unavailable.")
        text = lazy_gettext(t"⚠️ {cause}\n\nI will keep retrying and answer when it is back. /stop cancels.")
        recipient = _get_chat_sender_id(state.turn.input)
        message = OutboundMessage(text, kind="remark", reply_to=target.message_id, recipient=recipient)
        runtime.delivery.enqueue_message(
            f"retry:{conversation.id}:{state.turn.seq}", target.address, message, conversation.id
        )


def _extract_answer(
    runtime: Runtime, conversation: Conversation, state: ConversationState
) -> tuple[str, tuple[str, ...]]:
    """Return the text of the turn's answer and the files that its tools and `MEDIA:` lines attach."""
    turn = state.turn
    workspace = Path(runtime.conversations.get(conversation.id).workspace)  # the turn may have changed it
    started_at = next(iter(runtime.log.read(conversation.id, turn.seq - 1, 1))).at
    is_quoted = bool(turn.input.call and state.untrusted)  # a workflow's result may be a verbatim web page
    return extract_attachments(
        runtime,
        turn.answer,
        workspace,
        turn.input.actor.role,
        turn.input.rights,
        started_at,
        quoted=is_quoted,
        created_files=turn.attachments,
    )


def _describe_incomplete_turn(turn_end: TurnEnded, role: Role) -> Message:
    """Return why a turn did not complete, and what it had done. Only an owner sees the cause of a failure."""
    reason = get_display_text(turn_end)
    if turn_end.status == "failed" and role != "owner":
        reason = lazy_gettext(t"That failed. The owner can see why in the log.")
    icon = "" if turn_end.status == "interrupted" else "⚠️"
    return join_messages(" ", [icon, end_sentence(reason), turn_end.done_message or turn_end.done])


def enqueue_turn_result(
    runtime: Runtime, conversation: Conversation, turn_end: TurnEnded, state: ConversationState
) -> None:
    """Enqueue the answer or the error of a finished turn, followed by any new spending warnings."""
    delivery = runtime.delivery
    key = f"ended:{conversation.id}:{state.seq}"
    if target := get_reply_target(conversation, state.turn.input):
        answer, files = _extract_answer(runtime, conversation, state)
        actor = state.turn.input.actor
        is_bare_stop = turn_end.status == "interrupted" and not (answer or files)  # no later conversation needs it
        text: Text = truncate_middle(answer, MAX_CHARS)
        if len(answer) > MAX_CHARS:
            text = join_messages("\n\n", [text, t"The middle of this long answer is left out. Ask for it as a file."])
        menu: tuple[tuple[Text, str], ...] = ()
        if turn_end.status != "completed":
            text = join_messages("\n\n", [text, _describe_incomplete_turn(turn_end, actor.role)])
            is_current_conversation = runtime.values.get(f"chat:{target.address}", str) == conversation.id
            if is_current_conversation and _get_chat_sender_id(state.turn.input):
                can_administer = conversation.audience == "owner" and not runtime.settings.terminal.confined
                menu = list_next_steps(turn_end, can_administer=can_administer)
        message = OutboundMessage(
            text if text or files else lazy_gettext(t"(No answer.)"),
            files,
            "remark" if is_bare_stop else "answer",
            state.untrusted,
            target.message_id,
            menu=menu,
            actor=_get_chat_sender_id(state.turn.input),
            spoken=target.is_voice and turn_end.status == "completed",
        )
        delivery.enqueue_message(key, target.address, message, conversation.id)
    meter = runtime.models.meter
    is_cap_reported = turn_end.limit_kind == "spending" and target and conversation.audience == "owner"
    if conversation.parent is None and not is_cap_reported and any(map(describe_warning, caps := meter.get_caps())):
        address = target.address if target and conversation.audience == "owner" else get_home_chat(runtime)
        if address and (warnings := meter.collect_new_warnings(address, caps)):
            notice = OutboundMessage(format_alert(join_messages("\n", warnings)), kind="remark")
            delivery.enqueue_message(f"{key}:caps", address, notice)
