"""Connects the screen to the runtime: handles typed messages, commands, answers and keys."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from talaria.cli.chat import pickers, rendering
from talaria.cli.chat.follower import ConversationFollower
from talaria.cli.chat.input import ChatCompleter, LogHistory
from talaria.cli.chat.local_commands import (
    append_local_help,
    describe_commands,
    is_verbose,
    read_live_output,
    run_verbose_command,
    split_command,
)
from talaria.cli.chat.question_prompt import QuestionPrompt
from talaria.cli.chat.screen import ChatScreen, Picker
from talaria.cli.chat.transcript import TranscriptView
from talaria.cli.workspace_notice import format_workspace_notice
from talaria.core.errors import TalariaError
from talaria.core.events import (
    Actor,
    Answered,
    Asked,
    Budget,
    Input,
    Rights,
)
from talaria.core.i18n import Text, get_locale_tag, gettext, select_language, set_language
from talaria.runtime.commands import build_command_table, is_command, run_command
from talaria.runtime.feature import Response
from talaria.runtime.runtime import Runtime
from talaria.runtime.settings_reload import reload_if_changed
from talaria.version import describe_version

logger = logging.getLogger(__name__)
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class ChatSession:
    def __init__(self, runtime: Runtime, conversation_id: str, rights: Rights, budget: Budget) -> None:
        self._runtime = runtime
        self._rights = rights
        self._budget = budget
        completer = ChatCompleter(
            partial(describe_commands, runtime),
            lambda: Path(runtime.conversations.get(self._conversation_id).workspace),
        )
        self._screen = ChatScreen(self, LogHistory(runtime, self._is_sensitive), completer)
        self._transcript = TranscriptView(runtime.secrets.mask_text, self._screen.get_width)
        self._transcript.is_verbose = is_verbose(runtime)
        self._follower = self._create_follower(conversation_id)
        self._secret_command = ""  # set while the input is a hidden value for this command line
        self._long_running_tasks: list[asyncio.Task[Any] | None] = []
        self._input_queue: asyncio.Queue[str] = asyncio.Queue()
        self._event_task: asyncio.Task[None] | None = None
        self._input_task: asyncio.Task[None] | None = None
        self._question_prompt: QuestionPrompt | None = None
        self._menu: Picker | None = None
        self._interrupted_at = -10.0

    async def run(self) -> int:
        app = self._screen.app
        loop = asyncio.get_running_loop()
        self._transcript.add_heading(
            f"Talaria {describe_version()}",  # untranslated: a name
            self._runtime.conversations.get(self._conversation_id).workspace,
        )
        if workspace_notice := format_workspace_notice(self._runtime, self._conversation_id, self._rights):
            self._transcript.add_notice(workspace_notice)
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(signal_number, self.exit_chat, 130)

        def start_background_tasks() -> None:
            self._long_running_tasks = [
                asyncio.current_task(),
                app.create_background_task(self._process_input_queue()),
                app.create_background_task(self._run_timer()),
            ]

        try:
            status = await app.run_async(pre_run=start_background_tasks)
        except EOFError, OSError:  # the terminal was closed
            status = 130
        if await self._detach_conversation():
            self._transcript.add_notice(t"To continue: talaria -r {self._conversation_id}", "dim")
        with suppress(OSError):
            self._flush_transcript()
        return status

    @property
    def _conversation_id(self) -> str:
        return self._follower.conversation_id

    @property
    def picker(self) -> Picker | None:
        return self._menu or (self._question_prompt.picker if self._question_prompt else None)

    @property
    def is_input_hidden(self) -> bool:
        return bool(self._secret_command)

    def render_preview(self) -> list[str]:
        if self._transcript.is_verbose and (lines := read_live_output(self._runtime, self._conversation_id)):
            return self._transcript.render_live_output(lines)
        return self._transcript.render_preview()

    def format_activity(self) -> list[str]:
        lines = ["  " + gettext(t"waiting to be read: {text}") for text in self._follower.queued_messages[-3:]]
        now = time.monotonic()
        spinner = _SPINNER[int(now * 5) % len(_SPINNER)]
        if self._follower.busy_since is not None and not self._follower.pending_question:
            seconds = now - self._follower.busy_since
            return [f"{spinner} {gettext(t'{seconds:.0f}s')} {self._transcript.activity}", *lines]
        return [f"{spinner} {gettext(t'Working')}"] if self._input_task else lines

    def format_status(self, width: int) -> str:
        if time.monotonic() - self._interrupted_at < 2:
            return gettext(t"Press Ctrl-C again to leave.")
        if self._secret_command:
            return gettext(t"The value is hidden, and the model does not get it. Enter saves, Esc cancels.")
        hint = gettext(t"Ctrl-C stops") if self._follower.pending_question else gettext(t"Ctrl-C stops, typing steers")
        return self._follower.status.format_line(width, "/help" if self._follower.busy_since is None else hint)

    def submit_input(self, text: str) -> bool:
        """Handle the entered `text`. Return False to leave it in the input."""
        self._menu = None
        if text.lower() in ("/exit", "/quit"):
            self.exit_chat()
        elif self._question_prompt and not (self._secret_command or is_command(text)):
            return self._question_prompt.picker.accepts_input and self._answer_or_steer(self._question_prompt, text)
        else:
            self._input_queue.put_nowait(text)
        return True

    def _answer_or_steer(self, prompt: QuestionPrompt, text: str) -> bool:
        """Answer `prompt` with `text`, or steer the turn with it. Return False to leave it in the input."""
        if prompt.is_input_premature:
            self._screen.typing_started_at = time.monotonic()
            self._transcript.add_notice(t"You began typing before this question. Press Enter again to send it.", "dim")
            self._flush_transcript()
            return False
        if not prompt.answer_with_text(text):
            self._input_queue.put_nowait(text)
        return True

    def handle_interrupt(self) -> None:
        if self._input_task:
            self._input_task.cancel()
        elif self._menu or self._secret_command:
            self.dismiss_prompt()
        elif self._follower.busy_since is not None:
            self._call_reporting_errors(partial(self._runtime.stop_turn, self._conversation_id))
        elif self._screen.buffer.text:
            self._screen.clear_input(append_to_history=True)
        elif time.monotonic() - self._interrupted_at < 2:
            self.exit_chat(130)
        else:
            self._interrupted_at = time.monotonic()
            asyncio.get_running_loop().call_later(2, self._screen.app.invalidate)

    def dismiss_prompt(self) -> None:
        """Close the menu, and cancel the entry of a hidden value."""
        self._menu = None
        if self._secret_command:
            self._screen.clear_input(append_to_history=False)
            self._secret_command = ""
            self._transcript.add_notice(t"Cancelled. Nothing was saved.", "dim")
            self._flush_transcript()

    def exit_chat(self, status: int = 0) -> None:
        if self._screen.app.is_running and not self._screen.app.is_done:
            self._screen.app.exit(result=status)

    def _flush_transcript(self) -> None:
        self._screen.print_lines(self._transcript.drain_lines())

    def _call_reporting_errors(self, action: Callable[[], object]) -> None:
        try:
            action()
        except TalariaError as error:
            self._transcript.add_notice(error, "red")
        self._flush_transcript()

    async def _run_timer(self) -> None:
        """Animate the spinner and poll the conversation, which expires questions and takes over from a dead process."""
        while True:
            for _ in range(10):
                await asyncio.sleep(0.2)
                if self._input_task or self._follower.is_working:
                    self._screen.app.invalidate()
            if self._follower.busy_since is not None:
                self._call_reporting_errors(partial(self._runtime.schedule_conversation, self._conversation_id))

    async def _process_input_queue(self) -> None:
        """Process input sequentially, so that a message typed after /new goes to the new conversation."""
        handler: Callable[[], Awaitable[None]] = self._attach_conversation
        while True:
            self._input_task = task = self._screen.app.create_background_task(self._await_reporting_errors(handler))
            await asyncio.wait([task])
            self._input_task = None
            self._flush_transcript()
            handler = partial(self._handle_input, await self._input_queue.get())

    async def _await_reporting_errors(self, handler: Callable[[], Awaitable[None]]) -> None:
        try:
            await handler()
        except TalariaError as error:
            self._transcript.add_notice(error, "red")
        except Exception as error:  # a failing command must not end the chat
            logger.exception("the chat failed")
            self._transcript.add_notice(t"Internal error: {error!r}. /logs has the details.", "red")
        self._flush_transcript()

    def _apply_language_setting(self) -> None:
        """Select the configured language in each task of the chat, and for drawing and key handling."""
        language = select_language(self._runtime.settings.language or "", get_locale_tag(os.environ))
        set_language(language)
        tasks = filter(None, (*self._long_running_tasks, self._event_task))
        for context in filter(None, (self._screen.app.context, *(task.get_context() for task in tasks))):
            context.run(set_language, language)

    def _is_sensitive(self, line: str) -> bool:
        """Return whether `line` may hold a secret, and so must stay out of the history and the scrollback."""
        if self._secret_command:
            return True
        name, argument = split_command(line)
        command = build_command_table(self._runtime, Actor()).get(name) if argument else None
        return bool(command and command.is_sensitive)

    async def _run_command(self, line: str) -> Response:
        name, argument = split_command(line)
        if name == "verbose":
            text = run_verbose_command(self._runtime, argument)
            self._transcript.is_verbose = is_verbose(self._runtime)
            return Response(text)
        response = await run_command(self._runtime, self._conversation_id, line, Actor(), self._rights)
        self._apply_language_setting()
        if name not in ("help", "commands") or argument:
            return response
        return replace(response, text=append_local_help(response.text))

    async def _handle_input(self, line: str) -> None:
        if reload_notice := await reload_if_changed(self._runtime):
            self._transcript.add_notice(reload_notice)
        self._apply_language_setting()
        if self._secret_command:
            line, self._secret_command = f"{self._secret_command} {line}", ""
            line = await self._handle_command(line)
        elif is_command(line):
            visible_line = f"{line.split()[0]} …" if self._is_sensitive(line) else line
            self._transcript.add_content(rendering.render_user_message(self._runtime.secrets.mask_text(visible_line)))
            self._flush_transcript()
            line = await self._handle_command(line)
        if line:
            try:
                self._runtime.submit(self._conversation_id, Input(line, rights=self._rights, budget=self._budget))
            except TalariaError:
                self._screen.restore_input(line)
                raise
        self._follower.refresh_state()

    async def _handle_command(self, line: str) -> str:
        """Run the command `line` and show its response. Return the prompt to submit, or ""."""
        response = await self._run_command(line)
        self._transcript.add_markdown(response.text)
        self._secret_command = response.secret_command
        if response.switch_to and response.switch_to != self._conversation_id:
            await self._detach_conversation()
            self._follower = self._create_follower(response.switch_to)
            await self._attach_conversation()
        if response.menu:
            self._menu = pickers.create_menu_picker(response.menu, self._select_menu_item)
        with suppress(TalariaError):  # the command may be the one that repairs the model's settings
            await self._follower.load_model_info()
        return response.prompt

    def _select_menu_item(self, line: str) -> None:
        self._secret_command = ""
        self.submit_input(line)

    def _create_follower(self, conversation_id: str) -> ConversationFollower:
        return ConversationFollower(
            self._runtime,
            conversation_id,
            self._transcript,
            self._flush_transcript,
            self._show_question,
            self._offer_menu,
        )

    async def _attach_conversation(self) -> None:
        """Print the last turns of the conversation, and follow its new events."""
        follower = self._follower
        last_seq = follower.add_recap()

        async def follow_until_deleted() -> None:
            await follower.follow_events(last_seq)
            self.exit_chat(1)

        self._event_task = self._screen.app.create_background_task(self._await_reporting_errors(follow_until_deleted))
        follower.measure_context()
        follower.refresh_state()
        await asyncio.sleep(0)  # let the event task subscribe before the first delta
        self._runtime.schedule_conversation(follower.conversation_id)
        await follower.load_model_info()

    async def _detach_conversation(self) -> bool:
        """Return False if the conversation was empty and has been deleted."""
        if self._event_task:
            self._event_task.cancel()
        self._question_prompt = None
        return await self._follower.leave_conversation()

    def _offer_menu(self, menu: Sequence[tuple[Text, str]]) -> None:
        """Show the `menu` of an event, unless the user is answering something else."""
        if menu and not (self._follower.pending_question or self._secret_command):
            self._menu = pickers.create_menu_picker(menu, self._select_menu_item)

    def _show_question(self, question: Asked | None) -> None:
        self._question_prompt = QuestionPrompt(question, self._screen, self._submit_answer) if question else None
        self._menu = None

    def _submit_answer(self, answer: Answered) -> None:
        self._question_prompt = None
        self._call_reporting_errors(partial(self._runtime.submit_answer, self._conversation_id, answer))
