"""Tells the model when a background command ends, and how to keep it running."""

import re
from collections.abc import Sequence

from talaria.core.text import truncate_line
from talaria.runtime.scope import Context, Scope
from talaria.runtime.service import RuntimeService
from talaria.tools.terminal.service import TerminalService

_KEEP_NEED = "keep"
_RUNNING_WORDS = re.compile(
    r"\b(?:running|runs|started|listening|serv(?:ing|ed|er)|live|is up|background|localhost|127\.0\.0\.1|0\.0\.0\.0)\b"
    r"|запущен|запустил|работает|доступен|поднят|в фоне|сервер|运行|启动|后台",
    re.IGNORECASE,
)
# An answer that already says that a command ends. "To stop it" does not count.
_STOP_WORDS = re.compile(
    r"\b(?:stopped|stops|will (?:stop|end|exit)|terminated|остановлен|остановится|завершится)"
    r"|(?:已|会|将).{0,4}(?:停止|终止)",
    re.IGNORECASE,
)


class SingleTurnRun(RuntimeService):
    """Marks a runtime that closes when its turn ends, as that of `talaria -z` does."""


def split_keep_need(need_texts: Sequence[str]) -> tuple[bool, tuple[str, ...]]:
    """Return whether `need_texts` has "keep", and its other items."""
    other_texts = tuple(text for text in need_texts if text.strip().lower() != _KEEP_NEED)
    return len(other_texts) < len(need_texts), other_texts


def describe_lifetime(ctx: Context) -> str:
    """Return the note for a call whose command is still running."""
    is_single_turn = SingleTurnRun.find_existing(ctx.runtime) is not None
    note = (
        "It is stopped when you give your final answer, so do not report it as running."
        if is_single_turn
        else "It is stopped when Talaria exits or restarts."
    )
    return note + _describe_keep_option(ctx.scope)


def review_running_commands(scope: Scope) -> list[str]:
    """Return a correction if the answer of a single-turn run may describe a command that is about to be stopped."""
    service = TerminalService.find_existing(scope.runtime)
    if not (service and SingleTurnRun.find_existing(scope.runtime)) or scope.conversation.parent:
        return []
    jobs = [job for job in service.get_jobs(scope.conversation.id).values() if job.is_running]
    answer = scope.state.turn.answer
    if not jobs or not _RUNNING_WORDS.search(answer) or _STOP_WORDS.search(answer):
        return []
    commands = ", ".join(f"{job.name} ({truncate_line(scope.runtime.secrets.mask_text(job.command))})" for job in jobs)
    return [
        f"This run ends with your answer, which stops {commands}. "
        f"Wait for it if its result matters, or say that it was stopped.{_describe_keep_option(scope)}"
    ]


def _describe_keep_option(scope: Scope) -> str:
    settings = scope.runtime.settings.terminal
    if settings.confined or settings.backend != "local":
        return ""
    return f' If the user wants it left running, kill it and run it again with needs=["{_KEEP_NEED}"].'
