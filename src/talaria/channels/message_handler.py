"""Handles one message from an authorized sender: runs a command, or submits input to a conversation."""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from talaria.channels.attachments import MessageContent, build_message_content
from talaria.channels.channel import InboundEvent
from talaria.channels.chat_state import Bot, ChatStateStore
from talaria.channels.inbound_text import inline_transcripts
from talaria.channels.questions import ShownQuestionStore
from talaria.channels.replies import ROLE_NAMES, ReplyTarget, format_alert
from talaria.channels.secret_filter import ValuePrompt, ValuePromptStore, is_sensitive_line
from talaria.config.chat_address import Address, is_email_id
from talaria.core.chat_advice import adapt_advice_to_chat
from talaria.core.errors import TalariaError, UsageError
from talaria.core.events import Actor, Input, Notice, Rights
from talaria.core.i18n import Language, Text, join_messages, lazy_gettext, translate_text, use_language
from talaria.core.text import strip_untrusted
from talaria.runtime.admission import build_typed_answer, is_deferred_by
from talaria.runtime.commands import run_command
from talaria.runtime.conversations import Conversation
from talaria.runtime.delivery import OutboundMessage
from talaria.runtime.delivery_targets import CHANNEL_PREFIX, FIRST_CHAT_PREFIX
from talaria.runtime.feature import Response
from talaria.runtime.mail_approvals import describe_approval_routes
from talaria.runtime.pool import RuntimePool
from talaria.runtime.runtime import Runtime
from talaria.runtime.workdir import get_chat_directory

CHAT_RIGHTS = Rights(attended=True)
VALUE_TIMEOUT_SECONDS = 600
CANCEL_MENU = ((lazy_gettext(t"Cancel"), "/cancel"),)
_NOT_AN_ANSWER_NOTICE = lazy_gettext(
    t"The request is still open: your message was sent before it, or replies to another message."
)


@dataclass
class MessageHandler:
    """One inbound event, with the runtime and actor that the router resolved for it."""

    pool: RuntimePool
    chat_state: ChatStateStore
    bot: Bot
    address: Address
    event: InboundEvent
    home_key: str
    runtime: Runtime
    actor: Actor
    language: Language

    @property
    def idempotency_key(self) -> str:
        """The key of all effects of this message, so that handling it again after a crash repeats none of them."""
        return f"{self.address.channel}:{self.event.id}"

    @property
    def audience(self) -> str:
        """The audience of this chat, which determines whose memory and history are visible in it."""
        if not self.event.private:
            return f"group:{self.address.kind}:{self.address.chat}"
        return "owner" if self.actor.role == "owner" else self.actor.id

    @property
    def is_email(self) -> bool:
        return is_email_id(self.actor.id)

    @property
    def reply_message_id(self) -> str:
        """The message that a response refers to. A messenger's private chat needs no reference."""
        event = self.event
        return event.message if self.is_email or not (event.private or event.press) else ""

    @property
    def prompts(self) -> ValuePromptStore:
        return ValuePromptStore(self.chat_state.values)

    def cancel_prompt(self) -> bool:
        """Stop waiting for a value in this chat, and say so. Return False if none was awaited."""
        if not self.prompts.find_prompt(self.address):
            return False
        text = lazy_gettext(t"I am no longer waiting for the value. Your next message goes to the model.")
        self.send_notice(text, "cancelled")
        self.prompts.delete_prompt(self.address)
        return True

    def translate_error(self, error: TalariaError) -> str:
        with adapt_advice_to_chat(is_confined=self.runtime.settings.terminal.confined):
            return translate_text(error, self.language)

    def find_current_conversation(self) -> Conversation | None:
        return self.runtime.conversations.find(self.runtime.values.get(f"chat:{self.address}", str) or "")

    def get_or_create_conversation(self) -> Conversation:
        """Return the chat's current conversation. Create one if there is none, or if the audience has changed."""
        runtime = self.runtime
        address = str(self.address)
        current = self.find_current_conversation()
        if current and current.audience == self.audience:
            return current if current.address == address else self.switch_conversation(current.id)
        with runtime.db.transaction():
            runtime.values.set(CHANNEL_PREFIX + self.address.channel, True)
            if self.audience == "owner" and not runtime.values.get(FIRST_CHAT_PREFIX + self.address.kind, str):
                runtime.values.set(FIRST_CHAT_PREFIX + self.address.kind, address)
            workspace = get_chat_directory(runtime, self.audience, self.address)
            created = runtime.create_conversation(
                self.address.kind, workspace=workspace, audience=self.audience, address=address
            )
            return self.switch_conversation(created.id)

    def switch_conversation(self, conversation_id: str) -> Conversation:
        """Make `conversation_id` the chat's current conversation, and return it."""
        with self.runtime.db.transaction():
            self.runtime.values.set(f"chat:{self.address}", conversation_id)
            self.runtime.conversations.update(conversation_id, address=str(self.address))
        return self.runtime.conversations.get(conversation_id)

    def send_notice(
        self, text: Text, key_suffix: str = "", menu: tuple[tuple[Text, str], ...] = (), conversation_id: str = ""
    ) -> None:
        """Enqueue a system message for this chat. `key_suffix` distinguishes several notices for one event."""
        message = OutboundMessage(text, kind="remark", reply_to=self.reply_message_id, menu=menu, actor=self.actor.id)
        self.runtime.delivery.enqueue_message(
            f"{self.idempotency_key}:{key_suffix}", str(self.address), message, conversation_id or None
        )

    async def handle_command(self, command_line: str, conversation: Conversation) -> None:
        command_name = command_line.split()[0].lower()
        if self.is_email:
            from talaria.channels.email.commands import check_command_allowed

            check_command_allowed(self.runtime, command_line)
        if command_name == "/approve" and self.actor.role == "owner" and self._has_unseen_question(conversation.id):
            return self.send_notice(_NOT_AN_ANSWER_NOTICE)
        with use_language(self.language), adapt_advice_to_chat(is_confined=self.runtime.settings.terminal.confined):
            response = await run_command(self.runtime, conversation.id, command_line, self.actor, CHAT_RIGHTS)
        text: Text = response.text
        if response.switch_to:
            conversation = self.switch_conversation(response.switch_to)
            if not self.runtime.log.get_last_seq(conversation.id):  # a new conversation inherits no earlier message
                self.chat_state.clear_pending_notices(str(self.address))
        if command_name == "/status":
            role = ROLE_NAMES[self.actor.role]
            identity = t"This chat is `{self.address}`. You are `{self.actor.id}`, with the role {role}."
            text = join_messages("\n\n", [text, identity])
        if response.secret_command:
            self._request_value(response, conversation)
        elif (text or response.menu) and not response.is_stop_acknowledgement:
            self.send_notice(text or lazy_gettext(t"Choose:"), menu=response.menu, conversation_id=conversation.id)
        if response.prompt:
            self.submit_input(conversation, MessageContent(response.prompt), queued=True)
        return None

    def _request_value(self, response: Response, conversation: Conversation) -> None:
        """Show `response`, and make the chat's next message the value for its `secret_command`."""
        if not self.event.private:
            raise UsageError(t"That command asks for a value, so use it in a private chat with me.")
        is_sensitive = is_sensitive_line(self.runtime, response.secret_command)
        prompt = ValuePrompt(response.secret_command, is_sensitive, time.time() + VALUE_TIMEOUT_SECONDS)
        self.prompts.save_prompt(self.address, prompt)
        text = response.text or lazy_gettext(t"Send the value as your next message.")
        self.send_notice(text, menu=(*response.menu, *CANCEL_MENU), conversation_id=conversation.id)

    def _has_unseen_question(self, conversation_id: str) -> bool:
        """Return whether the conversation's question is still unsent, or is not the one that the event refers to."""
        if not (asked := self.runtime.get_pending_question(conversation_id)):
            return False
        if shown := ShownQuestionStore(self.chat_state.values).find_question(asked.nonce):
            return not shown.is_answerable_by(self.event)
        status = self.runtime.delivery.outbox.get_status(f"asked:{asked.nonce}")
        return bool(status and status.state != "sent")

    async def handle_message(self, conversation: Conversation, *, queued: bool = False) -> None:
        """Build the agent's input from the event and submit it, unless it has already been submitted."""
        if self.runtime.inbox.get_receipt(self.idempotency_key):
            return
        if self.is_email and self._is_typed_approval(conversation.id):
            self.send_notice(describe_approval_routes(self.runtime, conversation.id), conversation_id=conversation.id)
            return
        event = inline_transcripts(self.event)
        content = await build_message_content(self.runtime, conversation, self.bot.channel, event, self.actor.role)
        if content.errors:
            self.send_notice(format_alert(join_messages("\n", content.errors)), "files")
        if content.text:
            self.submit_input(conversation, content, queued=queued)

    def _is_typed_approval(self, conversation_id: str) -> bool:
        asked = self.runtime.get_pending_question(conversation_id)
        answer = build_typed_answer(asked, strip_untrusted(self.event.text), self.actor)
        return bool(answer and answer.choice != "no")

    def submit_input(self, conversation: Conversation, content: MessageContent, *, queued: bool = False) -> None:
        """Submit the chat's pending notices, and then `content`, to `conversation`."""
        address = str(self.address)
        event = self.event
        actor = self.actor
        is_current_conversation = conversation.id == self.runtime.values.get(f"chat:{address}", str)
        if is_current_conversation and (pending_notices := self.chat_state.list_pending_notices(address)):
            for pending in pending_notices:
                if pending.conversation != conversation.id:
                    notice = Notice("said", pending.text, pending.untrusted)
                    self.runtime.submit(conversation.id, notice, f"said:{pending.id}")
            self.chat_state.clear_pending_notices(address)
        # In a group, an owner's turn reads the others' messages while it has the owner's tools.
        is_untrusted_sender = event.bot or not (event.private or actor.role == "owner")
        sender_source = f"{actor.id} in a group" if is_untrusted_sender else ""  # untranslated: for the model
        message = Input(
            content.text,
            tuple(content.images),
            replace(actor, name="") if self.audience == "owner" else actor,
            CHAT_RIGHTS,
            untrusted=content.untrusted_source or sender_source,
            queued=queued or self._should_queue(conversation.id),
            ref=str(ReplyTarget(address, self.reply_message_id, content.has_voice)),
        )
        asked = self.runtime.get_pending_question(conversation.id)
        is_blocked_by_question = asked and self.runtime.get_scope(conversation.id).actor.id != actor.id
        # The default home has synced this message in its inbound queue, so a second sync would only delay the reply.
        with self.runtime.db.transaction(durable=self.runtime is not self.pool.open_runtimes.get("default")):
            self.pool.submit(self.home_key, conversation.id, message, self.idempotency_key)
        if is_blocked_by_question:
            self.send_notice(
                lazy_gettext(t"Your message is next, after the open question is answered or an owner sends /stop."),
                "held",
            )
        elif asked and not self.runtime.is_answered(asked) and is_deferred_by(asked, message):
            self.send_notice(
                _NOT_AN_ANSWER_NOTICE if actor.role == "owner" else lazy_gettext(t"Only an owner can approve."), "held"
            )

    def _should_queue(self, conversation_id: str) -> bool:
        """Return whether the message must wait for its own turn instead of steering the running one.

        That is the case if it was sent while the bot was offline, or if it would overtake a queued message.
        """
        if self.runtime.get_pending_question(conversation_id):
            return False
        submissions = (row.submission for row in self.runtime.inbox.list_pending(conversation_id))
        return self.event.late or any(isinstance(submission, Input) and submission.queued for submission in submissions)
