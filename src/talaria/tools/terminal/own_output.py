"""Recognizes a command line that deletes only what its own conversation created, which needs no approval.

An inode belongs to the conversation if it was created, and last changed, while one of the conversation's calls ran.
The event log has those intervals, so this also covers directories that undo does not copy. A file that is moved keeps
its birth time, and a file that the user adds or edits between calls has a timestamp outside the intervals.
"""

import glob
import os
import re
import stat
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from talaria.core.events import Asked, Need, Resumed, ToolFinished, ToolStarted
from talaria.policy.known_programs import is_read_only, list_bulk_deleted_paths
from talaria.policy.shell_effects import infer_effects
from talaria.policy.shell_parser import SimpleCommand, UnexpandedWord, parse_script
from talaria.runtime.scope import Context
from talaria.sandbox.nofollow import open_directory
from talaria.sandbox.path_permissions import is_within, resolve_path
from talaria.tools.undo.entries import get_birth_time

MAX_ENTRIES = 200_000  # a larger tree is not examined, so deleting it asks
_TIMESTAMP_LAG_SECONDS = 0.005  # file timestamps come from a coarse clock
_TRANSFER_PROGRAMS = frozenset({"cp", "install", "ln", "mv", "rename", "rsync"})
_DIRECTORY_COMMANDS = ("cd", "pushd", "popd")
_HUNK_OF_NEW_FILE = re.compile(r"^@@ -0,0 ", re.MULTILINE)

type _Interval = tuple[float, float]


@dataclass(frozen=True)
class _PastCall:
    interval: _Interval
    needs: tuple[Need, ...]
    diff: str
    cwd: str  # empty for the workspace

    @property
    def command_lines(self) -> list[str]:
        return [need.target for need in self.needs if need.kind == "run"]


def deletes_only_own_output(ctx: Context, command_line: str, cwd: Path) -> bool:
    """Return whether all data that `command_line` destroys was created by the conversation of `ctx`."""
    paths = _list_deleted_paths(command_line, cwd)
    if not paths:
        return False
    temp_directory = str(ctx.runtime.policy.get_path_permissions(ctx.workspace).temp_directory)
    disposable_paths = [*paths, temp_directory]
    if _may_move_files_into(disposable_paths, command_line, cwd):
        return False
    existing_paths = list(filter(os.path.lexists, paths))
    if not existing_paths:
        return True
    calls = _list_calls(ctx)
    if any(_was_replaced(path, calls) for path in existing_paths):
        return False
    intervals = [call.interval for call in calls if not _may_hold_user_data(call, ctx.workspace, disposable_paths)]
    try:
        return _was_created_during(existing_paths, intervals)
    except OSError:
        return False


def _list_deleted_paths(command_line: str, cwd: Path) -> list[str] | None:
    """Return every path that `command_line` may delete in bulk, or None if it destroys anything unknown."""
    script = parse_script(command_line)
    directories = _list_working_directories(command_line, cwd)
    if script.has_unparsed_part or directories is None:
        return None
    paths = []
    for command, command_directories in zip(script.commands, directories, strict=True):
        words = list_bulk_deleted_paths(command)
        if not words and any(need.kind == "destroy" for need in infer_effects(str(command), cwd).needs):
            return None
        for word in words:
            if (word_paths := _expand_word(word, command_directories)) is None:
                return None
            paths += word_paths
    return paths


def _list_working_directories(command_line: str, cwd: Path) -> list[list[Path]] | None:
    """Return the possible working directories of each command in `command_line`, or None if they are unknown."""
    commands = parse_script(command_line).commands
    # Outside a chain of `&&`, a `cd` may fail or apply only to a subshell.
    is_chain = not re.search(r"[;|&(`\n]|\s-c\s", re.sub(r"&&|>&|&>", "", command_line.strip()))
    if sum(command.name in _DIRECTORY_COMMANDS for command in commands) > 4:
        return None
    current = [cwd]
    directories = []
    for command in commands:
        directories.append(current)
        if command.name in _DIRECTORY_COMMANDS:
            if len(command.arguments) != 1 or not command.operands or not command.is_literal:
                return None
            if (paths := _expand_word(command.operands[0], current)) is None:
                return None
            current = [*([] if is_chain else current), *map(Path, paths)]
    return directories


def _expand_word(word: str, directories: Sequence[Path]) -> list[str] | None:
    """Return the resolved paths that `word` names in any of `directories`, or None if they are unknown."""
    is_pattern = isinstance(word, UnexpandedWord)
    if word.startswith("~") or (is_pattern and re.search(r"[$`{(…\\]|\*\*|\.\.", word)):
        return None
    if not is_pattern:
        return [resolve_path(directory / word) for directory in directories]
    paths = []
    for directory in directories:
        matches = glob.glob(word, root_dir=directory, include_hidden=word.rpartition("/")[2][:1] == ".")  # noqa: PTH207
        paths += [resolve_path(directory / match) for match in matches or [word]]
    return paths


def _is_transfer(command: SimpleCommand) -> bool:
    return command.name in _TRANSFER_PROGRAMS or (command.name == "git" and "mv" in command.arguments)


def _is_within_any(path: str, directories: Sequence[str]) -> bool:
    return any(is_within(path, directory) for directory in directories)


def _may_move_files_into(paths: Sequence[str], command_line: str, cwd: Path) -> bool:
    """Return whether `command_line` itself may move or link a file from outside `paths` before it deletes them."""
    commands = parse_script(command_line).commands
    for command, directories in zip(commands, _list_working_directories(command_line, cwd) or (), strict=True):
        if _is_transfer(command) and command.name not in ("cp", "install"):
            has_target_option = command.has_option("-t", "--target-directory")
            for word in command.operands if has_target_option else command.operands[:-1]:
                sources = _expand_word(word, directories)
                if sources is None or not all(_is_within_any(source, paths) for source in sources):
                    return True
    return False


def _list_calls(ctx: Context) -> list[_PastCall]:
    """Return the conversation's calls that may have created files, in order. Such calls do not overlap."""
    started: dict[str, tuple[float, ToolStarted]] = {}
    calls = []
    for logged in ctx.runtime.log.read(ctx.scope.conversation.id):
        match event := logged.event:
            case ToolStarted(nested=None):
                started[event.call] = logged.at, event
            case Resumed():  # the end of the interrupted calls is unknown
                started.clear()
            case ToolFinished() | Asked() if event.call in started:
                started_at, start_event = started.pop(event.call)
                if _may_create_files(start_event.needs):
                    diff = event.diff if isinstance(event, ToolFinished) else ""
                    interval = started_at - _TIMESTAMP_LAG_SECONDS, logged.at
                    calls.append(_PastCall(interval, start_event.needs, diff, start_event.cwd))
    return calls


def _was_replaced(path: str, calls: Sequence[_PastCall]) -> bool:
    """Return whether the first call that wrote the file `path` was an atomic edit, which gives it a new birth time."""
    call = next((call for call in calls if Need("write", path) in call.needs), None)
    if call is None or not Path(path).is_file():
        return False
    if commands := [command for line in call.command_lines for command in parse_script(line).commands]:
        return any(command.name == "sed" for command in commands)
    return not _HUNK_OF_NEW_FILE.search(call.diff)


def _may_create_files(needs: Sequence[Need]) -> bool:
    scripts = [parse_script(need.target) for need in needs if need.kind == "run"]
    return any(need.kind == "write" for need in needs) or any(
        script.is_opaque or script.outputs or not all(map(is_read_only, script.commands)) for script in scripts
    )


def _may_hold_user_data(call: _PastCall, workspace: Path, deleted_paths: Sequence[str]) -> bool:
    """Return whether an inode that `call` created may be the only copy of a file from outside `deleted_paths`.

    An atomic edit, a copy and a move between file systems all create an inode. That matters once the original is gone.
    """
    destroyed_paths = {need.target for need in call.needs if need.kind == "destroy"}
    sources = [need.target for need in call.needs if need.kind == "write" and need.target not in destroyed_paths]
    for command_line in call.command_lines:
        commands = parse_script(command_line).commands
        if any(command.name == "git" and "stash" in command.arguments for command in commands):
            return True  # it recreates uncommitted files
        if not any(map(_is_transfer, commands)):
            continue
        if (directories := _list_working_directories(command_line, workspace / call.cwd)) is None:
            return True
        for command, command_directories in zip(commands, directories, strict=True):
            if _is_transfer(command) and command.name != "ln":
                if command.name != "cp" and not command.is_literal:
                    return True
                for word in command.operands[:-1]:
                    paths = _expand_word(word, command_directories) or []
                    sources += [] if any(map(os.path.lexists, paths)) else paths
    return any(
        not os.path.lexists(source) and not _is_within_any(resolve_path(source), deleted_paths) for source in sources
    )


def _was_created_during(paths: Sequence[str], intervals: Sequence[_Interval]) -> bool:
    def is_covered(timestamp_ns: int) -> bool:
        timestamp = timestamp_ns / 10**9
        index = bisect_right(intervals, timestamp, key=lambda interval: interval[0])
        return index > 0 and timestamp <= intervals[index - 1][1]

    # The deleted links of each foreign inode. If another link remains, as in a package cache, nothing is lost.
    link_counts: Counter[tuple[int, int]] = Counter()
    for entry_count, (directory_fd, name) in enumerate(_walk_entries(paths), 1):
        status = os.stat(name, dir_fd=directory_fd, follow_symlinks=False)
        is_directory = stat.S_ISDIR(status.st_mode)
        if entry_count > MAX_ENTRIES:
            return False
        if is_covered(get_birth_time(directory_fd, name, status)) and (is_directory or is_covered(status.st_ctime_ns)):
            continue
        link_counts[status.st_dev, status.st_ino] += 1
        if is_directory or link_counts[status.st_dev, status.st_ino] >= status.st_nlink:
            return False
    return True


def _walk_entries(paths: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield a directory descriptor and a name for each of `paths`, and for everything under them."""

    def raise_error(error: OSError) -> None:
        raise error

    for path in map(Path, dict.fromkeys(paths)):
        with open_directory(path.parent) as parent_fd:
            yield parent_fd, path.name
        if path.is_dir():
            for _, directory_names, file_names, directory_fd in os.fwalk(path, onerror=raise_error):
                yield from ((directory_fd, name) for name in (*directory_names, *file_names))
