"""Selects the question that a typed "yes", "no", `/approve` or `/deny` in a chat refers to."""

from contextlib import suppress

from talaria.channels.message_handler import MessageHandler
from talaria.channels.questions import ShownQuestion, ShownQuestionStore
from talaria.core.errors import UsageError


def list_candidate_questions(handler: MessageHandler) -> list[ShownQuestion]:
    """Return the open questions in the chat that the message of `handler` can refer to.

    A reply refers only to the message that it replies to. Any other message refers to the questions that were shown
    before it was sent, except those that the chat has since moved on from.
    """
    event = handler.event
    questions = [
        question
        for question in ShownQuestionStore(handler.chat_state.values).list_questions(str(handler.address))
        if _is_open(handler, question)
    ]
    return [
        question
        for question in questions
        if question.is_answerable_by(event) and (event.is_reply or not _is_outdated(handler, question))
    ]


def _is_open(handler: MessageHandler, question: ShownQuestion) -> bool:
    with suppress(UsageError):  # the profile was deleted
        runtime = handler.pool.get_runtime(question.home_key)
        asked = runtime.conversations.find(question.conversation) and runtime.get_pending_question(
            question.conversation
        )
        return bool(asked and asked.nonce == question.nonce and not runtime.is_answered(asked))
    return False


def _is_outdated(handler: MessageHandler, question: ShownQuestion) -> bool:
    """Return whether the chat's own conversation was started, or has answered, since `question` was shown.

    A "yes" then most likely responds to that conversation, and must not approve a job's earlier request.
    """
    current = handler.find_current_conversation()
    if not current or current.id == question.conversation:
        return False
    turn_end = handler.runtime.log.find_latest(current.id, "turn_ended")
    return (turn_end.at if turn_end else current.started_at) > question.shown_at
