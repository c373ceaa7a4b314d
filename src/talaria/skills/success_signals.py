"""Detects external evidence that a task succeeded. The model's own claim and the task's length are not evidence."""

import re
from collections.abc import Iterable

import msgspec

from talaria.core.events import Logged, Reply, ToolFinished
from talaria.core.text import truncate_line

_CHECK_COMMAND = re.compile(
    r"(?:^|&&|;)\s*(?:\w+=\S* )*(?:uv run |poetry run |npx |\S*python\S* -m )?\S*?\b"
    r"(?:pytest|unittest|tox|jest|vitest|phpunit|rspec|ctest|nginx -t|curl -\w*f\w*|sha256sum -c"
    r"|(?:npm|pnpm|yarn|make|go|cargo|mvn|gradlew?|dotnet)(?: run)? (?:test|check|verify))(?![\w./-])"
    r"(?![^;|]*--(?:version|help))[^;|\n]*$"  # after `|` or `;` the exit status is another command's
)
_CONFIRMATION = re.compile(
    r"\b(it|that|this) (works|worked|fixed it)\b|\bworks (now|great|fine)\b|^\W*perfect\b|\bexactly what\b"
    r"|\b(за|с)?работает\b|\b(за|с)работало\b|\bполучилось\b|то,? что (нужно|надо)|\bидеально\b"
    r"|可以了|成功了|搞定了|完美",
    re.IGNORECASE,
)
_NEGATION_OR_QUESTION = re.compile(
    r"[?？]|\b(not|never|but|if|how|until|check|make|ensure|не|но|если|как|проверь|убедись)\b|n['’]t\b|[不没但吗]",
    re.IGNORECASE,
)
_CORRECTION = re.compile(
    r"^\W*(no[,.!] (?!thank)|wrong\b|that['’]?s (wrong|not right)"
    r"|нет[,.!] (?!спасибо)|неверно|неправильно|не так\b|不对|错了)"
    r"|\bi (already )?told you\b|\b(from now on|next time)\b|\bя же (говорил|просил)|\b(впредь|в следующий раз)\b"
    r"|我说过|以后(请|要|都|不要|别)|下次(请|要|不要|别)",
    re.IGNORECASE,
)
_MAX_CHARS = 400  # a longer message is a new task


def is_confirmation(message: str) -> bool:
    return (
        len(message) < _MAX_CHARS and bool(_CONFIRMATION.search(message)) and not _NEGATION_OR_QUESTION.search(message)
    )


def is_correction(message: str) -> bool:
    return len(message) < _MAX_CHARS and bool(_CORRECTION.search(message))


def describe_passed_check(events: Iterable[Logged]) -> str:
    """Describe the last test or probe command if it passed and no file changed afterwards, or else return ""."""
    commands: dict[str, str] = {}
    evidence = ""
    for logged in events:
        match event := logged.event:
            case Reply():
                for call in event.calls:
                    command = str(msgspec.json.decode(call.arguments).get("command", "")).strip()
                    if call.name == "terminal" and len(command) < _MAX_CHARS and _CHECK_COMMAND.search(command):
                        commands[call.id] = command
            case ToolFinished() if event.call in commands:
                evidence = "" if event.error else f"`{truncate_line(commands[event.call])}` passed"
            case ToolFinished() if event.changed:
                evidence = ""
    return evidence
