"""Finds the existing paths that a missing path probably means."""

import os
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from talaria.sandbox.nofollow import open_directory
from talaria.sandbox.path_permissions import PathPermissions
from talaria.tools.files.path_resolution import normalize_unicode
from talaria.tools.files.walk import DirectoryWalker

_MAX_COMPARED_NAMES = 2_000
_MAX_SCANNED_FILES = 10_000
_MAX_SUGGESTIONS = 3


def find_similar_paths(permissions: PathPermissions, path: Path) -> list[Path]:
    """Return paths with a corrected spelling, and workspace files with the same name in another directory.

    Only the workspace and the temporary directory are listed. Elsewhere, permission to read one file is not
    permission to list its directory.
    """
    respelled_paths: list[Path] = []
    for root in (permissions.workspace, permissions.temp_directory):
        if path.is_relative_to(root):
            respelled_paths = _correct_spelling(permissions, root, path.relative_to(root).parts)
    candidates = [*_find_same_name(permissions, path), *respelled_paths]
    candidates.sort(key=lambda candidate: _fold_name(candidate.stem) != _fold_name(path.stem))
    return list(dict.fromkeys(candidates))[:_MAX_SUGGESTIONS]


def _fold_name(name: str) -> str:
    return normalize_unicode(name).casefold()


def _correct_spelling(permissions: PathPermissions, root: Path, parts: tuple[str, ...]) -> list[Path]:
    paths = [root]
    for part in parts:
        paths = [
            candidate
            for directory in paths
            for name in _list_close_names(directory, part)
            if permissions.can_read(candidate := directory / name)
        ][:_MAX_SUGGESTIONS]
    return paths


def _list_close_names(directory: Path, name: str) -> list[str]:
    with (
        suppress(OSError),
        open_directory(directory, listable=True) as directory_fd,
        os.scandir(directory_fd) as entries,
    ):
        if os.path.lexists(directory / name):
            return [name]
        names = {_fold_name(entry.name): entry.name for entry in islice(entries, _MAX_COMPARED_NAMES)}
        return [names[folded_name] for folded_name in get_close_matches(_fold_name(name), names)]
    return []


def _find_same_name(permissions: PathPermissions, path: Path) -> list[Path]:
    """Return the workspace files named like `path`, those with the most directory names in common first."""
    workspace = permissions.workspace
    expected_name = _fold_name(path.name)
    walker = DirectoryWalker(workspace, lambda candidate: not permissions.can_read(candidate), lambda: True)
    matches = []
    with suppress(OSError):
        for _, name, relative_path in islice(walker.walk_files(), _MAX_SCANNED_FILES):
            if _fold_name(name) == expected_name and not permissions.is_received(workspace / relative_path):
                matches.append(workspace / relative_path)
    return sorted(matches, key=lambda match: -len(set(match.parts) & set(path.parts)))
