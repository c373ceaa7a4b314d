"""Checks that the files which a turn was asked for, or claims to have made, exist and are not empty."""

import asyncio
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from talaria.core.text_heuristics import admits_failure, asks_question
from talaria.runtime.scope import Scope
from talaria.sandbox.path_permissions import PathPermissions
from talaria.tools.completion.file_mentions import list_claimed_files, list_requested_files
from talaria.tools.completion.turn_record import RecordedCall, TurnRecord

_MAX_CHECKED_FILES = 30
_MAX_SEARCHED_ENTRIES = 20_000  # in each directory tree
_LOCAL_TOOLS = ("terminal", "process", "execute_code", "write_file", "patch", "read_file", "search_files", "todo")
_REMOTE_KINDS = ("service", "unsandboxed", "send")
_REMOVING_PROGRAM = re.compile(r"\b(?:rm|mv|unlink|ssh|scp|rsync|docker|kubectl|zip|tar|gzip)\b")
_FIRST_PERSON_OPENING = re.compile(
    r"\W*(?:(?:I|я|done|saved|created|готово|сохранила?|создала?)\b|我|已)", re.IGNORECASE
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w:/])(?:~|/[\w.-]+)(?:/[\w.-]+)+")


async def check_deliverables(scope: Scope, record: TurnRecord) -> list[str]:
    """Return a sentence for each promised file that is missing or empty."""
    runtime = scope.runtime
    if scope.actor.role != "owner" or runtime.settings.terminal.backend == "ssh":
        return []
    answer = scope.state.turn.answer
    requests = [entry.user_text for entry in scope.state.window.current_inputs]
    # Without a call, the answer may describe earlier turns or a program, unless it speaks in the first person.
    describes_own_work = scope.state.turn.call_counts or _FIRST_PERSON_OPENING.match(answer)
    files = list_claimed_files(answer) if describes_own_work else {}
    is_waiting_for_user = asks_question(answer) and not scope.state.turn.changed_files
    if _can_write(scope) and not is_waiting_for_user and not admits_failure(answer):
        for request in requests:
            files |= list_requested_files(request)
    if not files:
        return []
    names = [name for name in files if not any(_explains_absence(call, name) for call in record.calls)]
    locator = _FileLocator(runtime.policy.get_path_permissions(scope.workspace), record, [*requests, answer])

    def check_files() -> list[str]:
        findings = (locator.check_file(name, may_be_empty=files[name]) for name in names[:_MAX_CHECKED_FILES])
        return list(filter(None, findings))

    return await asyncio.to_thread(check_files)


def _can_write(scope: Scope) -> bool:
    return scope.rights.tools is None and not scope.runtime.policy.is_read_only(scope.rights)


def _explains_absence(recorded: RecordedCall, name: str) -> bool:
    """Return whether `recorded` removed the file `name`, was refused it, or used it on another system."""
    if Path(name).name not in str(recorded.arguments):
        return False
    if recorded.call.name == "delegate_task":
        return False
    if recorded.result and recorded.result.error == "policy":  # the model must not be urged to work around it
        return True
    return (
        recorded.call.name not in _LOCAL_TOOLS
        or any(need.kind in _REMOTE_KINDS for need in recorded.needs)
        or any(
            _REMOVING_PROGRAM.search(part) for part in re.split(r"[;&|\n]", recorded.command) if Path(name).name in part
        )
    )


class _FileLocator:
    """Looks for a file wherever the turn worked. It never reveals a path that the agent may not read."""

    def __init__(self, permissions: PathPermissions, record: TurnRecord, texts: list[str]) -> None:
        self._permissions = permissions
        paths = [need.target for call in record.calls for need in call.needs if need.kind == "write"]
        for text in (*texts, *(call.command for call in record.calls)):
            paths += _ABSOLUTE_PATH.findall(text)[:_MAX_CHECKED_FILES]
        self._mentioned_paths = list(dict.fromkeys(map(self._expand_path, paths)))
        self._entries: list[os.DirEntry[str]] | None = None
        self._is_search_complete = True

    def check_file(self, name: str, *, may_be_empty: bool) -> str:
        """Return what is wrong with the file `name`, or "" if nothing is or it cannot be known."""
        path = self._expand_path(name)
        if not self._permissions.can_read(path):
            return ""
        candidates = [path] if os.path.exists(path) else list(self._find_elsewhere(name))  # noqa: PTH110
        if not candidates:
            return f"The file {name} does not exist." if self._is_search_complete or "/" in name else ""
        with suppress(OSError):
            if not may_be_empty and all(candidate.stat().st_size == 0 for candidate in candidates):
                return f"The file {name} is empty."
        return ""

    def _expand_path(self, name: str) -> Path:
        permissions = self._permissions
        return permissions.user_home / name[2:] if name.startswith("~/") else permissions.workspace / name

    def _find_elsewhere(self, name: str) -> Iterator[Path]:
        """Yield the files that `name` may mean: under another directory of the turn, or in another Unicode form."""
        relative_name = name.removeprefix("./")
        for mentioned_path in self._mentioned_paths:
            for path in (mentioned_path / relative_name, mentioned_path.parent / relative_name):
                if os.path.exists(path) and self._permissions.can_read(path):  # noqa: PTH110
                    yield path
        if self._entries is None:
            self._entries = []
            for root in (self._permissions.workspace, self._permissions.temp_directory):
                entries = list(islice(self._walk_breadth_first(root), _MAX_SEARCHED_ENTRIES))
                self._is_search_complete &= len(entries) < _MAX_SEARCHED_ENTRIES or root != self._permissions.workspace
                self._entries += entries
        suffix = unicodedata.normalize("NFC", "/" + relative_name.removeprefix("/"))
        yield from (Path(entry) for entry in self._entries if unicodedata.normalize("NFC", entry.path).endswith(suffix))

    def _walk_breadth_first(self, root: Path) -> Iterator[os.DirEntry[str]]:
        directories = deque([str(root)])
        while directories:
            directory = directories.popleft()
            if not self._permissions.can_read(directory):
                continue
            with suppress(OSError), os.scandir(directory) as entries:
                for entry in entries:
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and entry.name not in (".git", ".venv", "node_modules"):
                        directories.append(entry.path)
