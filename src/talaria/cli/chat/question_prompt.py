"""The prompt for one question or approval, which the user answers with its picker or by typing."""

import time
import unicodedata
from collections.abc import Callable
from functools import partial

from talaria.cli.chat import pickers
from talaria.cli.chat.screen import ChatScreen
from talaria.cli.typed_answers import correct_keyboard_layout
from talaria.core.events import Actor, Answered, Asked, Choice
from talaria.runtime.admission import build_typed_answer


class QuestionPrompt:
    def __init__(self, question: Asked, screen: ChatScreen, submit_answer: Callable[[Answered], None]) -> None:
        self._question = question
        self._screen = screen
        self._submit_answer = submit_answer
        self._shown_at = time.monotonic()
        self.picker = (
            pickers.create_approval_picker(question, self._select_choice)
            if question.needs
            else pickers.create_answer_picker(question, partial(self._submit_choice, "once"))
        )

    @property
    def is_input_premature(self) -> bool:
        """Whether this is an approval, and the user began typing before it was shown."""
        return bool(self._question.needs) and (self._screen.typing_started_at or 0) < self._shown_at

    def answer_with_text(self, text: str) -> bool:
        """Submit the answer that `text` gives. Return False if it is neither a yes nor a no to an approval."""
        question = self._question
        if not question.needs:
            choices_by_number = {str(number): choice for number, choice in enumerate(question.choices, 1)}
            if text not in question.choices:
                text = choices_by_number.get(unicodedata.normalize("NFKC", text), text)
            self._submit_choice("once", text)
            return True
        if answer := build_typed_answer(question, correct_keyboard_layout(text), Actor()):
            self._submit_choice(answer.choice)
        return answer is not None

    def _select_choice(self, choice: Choice) -> None:
        self._submit_choice(choice, self._screen.pop_input().strip() if choice == "no" else "")

    def _submit_choice(self, choice: Choice, text: str = "") -> None:
        self._submit_answer(Answered(self._question.nonce, choice, text))
