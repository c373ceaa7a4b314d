"""Walks the files under a directory for a search, skipping hidden and ignored ones."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from talaria.sandbox.nofollow import open_directory, open_file_at

SKIPPED_DIRECTORIES = frozenset({".git", ".hg", ".svn", "node_modules", ".venv", "__pycache__"})
_MAX_GITIGNORE_BYTES = 2**16
IgnoreRules = tuple[tuple[int, GitIgnoreSpec], ...]  # innermost first, with the directory prefix's length


@dataclass
class DirectoryWalker:
    root: Path
    is_hidden: Callable[[Path], bool]
    should_continue: Callable[[], bool]
    is_requested: Callable[[str], bool] = lambda _: False  # overrides the ignore rules for a relative path
    is_excluded: Callable[[str], bool] = lambda _: False  # for a directory, which is then skipped silently
    max_depth: int = 0  # directories at this depth are yielded instead of entered; 0 means no limit
    hidden_count: int = 0
    ignored_paths: list[str] = field(default_factory=list)
    unreadable_count: int = 0

    def walk_files(self) -> Iterator[tuple[int, str, str]]:
        """Yield (directory descriptor, name, relative path) of each file, sorted by name. Symlinks are not followed."""
        pending: list[tuple[str, IgnoreRules]] = [("", ())]
        while pending and self.should_continue():
            prefix, rules = pending.pop()
            try:
                with open_directory(self.root / prefix, listable=True) as directory_fd:
                    with os.scandir(directory_fd) as listing:
                        entries = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing)
                    rules = (*_read_ignore_rules(directory_fd, prefix), *rules)
                    subdirectories = []
                    for name, is_directory in entries:
                        path = f"{prefix}{name}/" if is_directory else prefix + name
                        if not self.should_continue() or (is_directory and self.is_excluded(path)):
                            continue
                        if self.is_hidden(self.root / path):
                            self.hidden_count += 1
                        elif (name in SKIPPED_DIRECTORIES or _is_ignored(rules, path)) and not self.is_requested(path):
                            self.ignored_paths.append(path)
                        elif is_directory and path.count("/") != self.max_depth:
                            subdirectories.append((path, rules))
                        else:
                            yield directory_fd, name, path
                    pending += reversed(subdirectories)
            except OSError:
                if not prefix:
                    raise
                self.unreadable_count += 1


def _read_ignore_rules(directory_fd: int, prefix: str) -> IgnoreRules:
    with suppress(OSError, ValueError), open_file_at(directory_fd, ".gitignore") as file:
        lines = file.read(_MAX_GITIGNORE_BYTES).decode("utf-8-sig", "replace").splitlines()
        # Each `*` multiplies the matching time, and the matcher has no timeout.
        return ((len(prefix), GitIgnoreSpec.from_lines(line for line in lines if line.count("*") <= 4)),)
    return ()


def _is_ignored(rules: IgnoreRules, path: str) -> bool:
    results = (spec.check_file(path[start:]).include for start, spec in rules)
    return next((result for result in results if result is not None), False)
