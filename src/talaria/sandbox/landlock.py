"""Builds Landlock rulesets.

Landlock has only allow rules. To deny one path, the ruleset allows its siblings and the siblings of each ancestor.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

from talaria.sandbox import syscalls
from talaria.sandbox.path_permissions import AccessLevel, is_within
from talaria.sandbox.profile import SandboxProfile

_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_DIR = 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_FILE_ACCESS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = (1 << 15) - 1 & ~_MAKE_DEVICES
_ACCESS_BY_LEVEL = {AccessLevel.READ: _READ, AccessLevel.WRITE: _WRITE}
_SCOPES = 0b11  # abstract sockets and signals stay inside the sandbox
_RULE_PATH_BENEATH = 1
SCOPED_ABI = 6
TRUNCATE_ABI = 3
MAX_DIRECTORY_ENTRIES = 10_000
_MAX_CACHED_RULESETS = 8

type PathRule = tuple[str, int, int]  # the path, its inode number, and the allowed access


class Ruleset:
    """The ruleset of one profile. It follows the entries of the directories that need a rule for each."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._change_times: dict[str, int] = {}  # of the directories that were listed
        self._rule_hashes: set[int] = set()  # a crowded /tmp has thousands of rules, so they are not retained

    def get_current_descriptor(self, profile: SandboxProfile) -> int:
        """Return the descriptor of the ruleset, after adding the rules for new entries.

        A rule cannot be removed, and it follows its inode to a closed directory. So a missing entry causes a rebuild.
        """
        if self._descriptor is not None and _get_change_times(self._change_times) == self._change_times:
            return self._descriptor
        split_directories = _find_split_directories(profile)
        change_times = _get_change_times(split_directories[AccessLevel.READ] | split_directories[AccessLevel.WRITE])
        rules = {hash(rule): rule for rule in _generate_rules(profile, split_directories)}
        if self._descriptor is None or not self._rule_hashes <= rules.keys():
            self.close()
            self._descriptor = _create_ruleset()
        _add_rules(self._descriptor, (rule for key, rule in rules.items() if key not in self._rule_hashes))
        self._rule_hashes = set(rules)
        self._change_times = change_times
        return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self._rule_hashes = set()


class RulesetCache:
    """Caches the rulesets of the latest profiles, because each takes milliseconds to build."""

    def __init__(self) -> None:
        self._rulesets: dict[object, Ruleset] = {}

    def get_ruleset(self, profile: SandboxProfile) -> int:
        key = (
            tuple((path, profile.rules[path], inode) for path, inode in profile.existing_paths.items()),
            profile.writable_parents,
        )
        ruleset = self._rulesets.pop(key) if key in self._rulesets else Ruleset()
        self._rulesets[key] = ruleset
        if len(self._rulesets) > _MAX_CACHED_RULESETS:
            self._rulesets.pop(next(iter(self._rulesets))).close()
        return ruleset.get_current_descriptor(profile)

    def close(self) -> None:
        while self._rulesets:
            self._rulesets.popitem()[1].close()


def _get_change_times(directories: Iterable[str]) -> dict[str, int]:
    return {directory: os.lstat(directory).st_ctime_ns for directory in directories}


def _find_split_directories(profile: SandboxProfile) -> dict[AccessLevel, set[str]]:
    """Return, for each level, the directories that contain a more restricted path and so need a rule per entry."""
    split_directories: dict[AccessLevel, set[str]] = {AccessLevel.READ: set(), AccessLevel.WRITE: set()}
    for path in profile.existing_paths:
        level = profile.rules[path]
        if level < profile.get_inherited_level(path) and (
            level > AccessLevel.CLOSED or os.access(path, os.R_OK) or os.access(path, os.X_OK)
        ):
            for split_level, directories in split_directories.items():
                if level < split_level:
                    directories.update(map(str, PurePath(path).parents))
    return split_directories


def _generate_rules(profile: SandboxProfile, split_directories: dict[AccessLevel, set[str]]) -> Iterator[PathRule]:
    def allow_entries(directory: str, level: AccessLevel) -> Iterator[PathRule]:
        access = _ACCESS_BY_LEVEL[level]
        nested_directories = split_directories[level]
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in islice(entries, MAX_DIRECTORY_ENTRIES):
                if (path := entry.path) in profile.rules or entry.is_symlink():
                    continue
                if path in nested_directories:
                    yield from allow_entries(path, level)
                else:
                    yield path, entry.inode(), access if entry.is_dir() else access & _FILE_ACCESS

    for path, inode in profile.existing_paths.items():
        if (level := profile.rules[path]) < AccessLevel.READ:
            continue
        is_directory = os.path.isdir(path)  # noqa: PTH112 (it also returns False on a permission error)
        if path in split_directories[level]:
            yield from allow_entries(path, level)
        else:
            yield path, inode, _ACCESS_BY_LEVEL[level] if is_directory else _ACCESS_BY_LEVEL[level] & _FILE_ACCESS
        if is_directory and profile.rules["/"] < AccessLevel.READ and is_within(path, "/etc"):
            yield path, inode, _READ_DIR
    if profile.rules["/"] >= AccessLevel.READ:
        yield "/", 0, _READ_DIR  # build tools list every ancestor directory of their project
    for directory in profile.writable_parents:
        with suppress(OSError):
            yield directory, os.lstat(directory).st_ino, _WRITE & ~_READ


def _get_handled_access() -> int:
    abi = syscalls.get_landlock_abi()
    return (1 << 13) - 1 | (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= TRUNCATE_ABI else 0)


def _create_ruleset() -> int:
    scopes = _SCOPES if syscalls.get_landlock_abi() >= SCOPED_ABI else 0
    attributes = struct.pack("3Q", _get_handled_access(), 0, scopes)
    return syscalls.invoke_syscall("landlock_create_ruleset", attributes, len(attributes), 0)


def _add_rules(ruleset: int, rules: Iterable[PathRule]) -> None:
    """Add `rules` to `ruleset`. A path that is missing, inaccessible or no longer a directory stays denied."""
    handled_access = _get_handled_access()
    add_rule = syscalls.bind_syscall("landlock_add_rule", ruleset, _RULE_PATH_BENEATH)
    for path, _, access in rules:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        add_rule(struct.pack("=Qi", access & handled_access, descriptor), None)
        os.close(descriptor)
