"""Finds the git directory that a commit in a workspace writes to, if it is outside the workspace."""

import os
import re
from pathlib import Path

from talaria.sandbox.nofollow import open_file

_MAX_FILE_BYTES = 2**16
_WORKTREE_SETTING = re.compile(r'^\s*worktree\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)


def find_repository_root(workspace: Path) -> Path | None:
    """Return the nearest directory at or above the absolute path `workspace` that has a `.git` entry."""
    directory = str(workspace).rstrip("/")  # each turn and each command calls this, and `Path.parents` is slow
    while not os.path.lexists(f"{directory}/.git"):
        if not directory:
            return None
        directory = directory.rpartition("/")[0]
    return Path(directory or "/")


def find_git_directories(workspace: Path) -> list[Path]:
    """Return the git directories outside the resolved path `workspace` that belong to its repository."""
    if (root := find_repository_root(workspace)) is None or (root / ".git").is_symlink():
        return []
    try:
        directory = root / ".git" if (root / ".git").is_dir() else _follow_git_file(root)
    except OSError, ValueError:
        return []
    if directory is None or directory.is_relative_to(workspace) or workspace.is_relative_to(directory):
        return []
    return [directory] if os.access(directory / "HEAD", os.F_OK) and os.access(directory / "objects", os.F_OK) else []


def _follow_git_file(root: Path) -> Path | None:
    """Return the git directory of the linked worktree or submodule at `root`.

    A command can write a `.git` file that names any repository, so the target must refer back to `root`.
    """
    target = (root / _read_text(root / ".git").removeprefix("gitdir:").strip()).resolve()
    if target.is_relative_to(root):
        return None
    if target.parent.name == "worktrees":
        return target.parents[1] if (target / _read_text(target / "gitdir")).resolve() == root / ".git" else None
    setting = _WORKTREE_SETTING.search(_read_text(target / "config"))
    return target if setting and (target / setting[1]).resolve() == root else None


def _read_text(path: Path) -> str:
    with open_file(path) as file:
        return os.fsdecode(file.read(_MAX_FILE_BYTES)).strip()
