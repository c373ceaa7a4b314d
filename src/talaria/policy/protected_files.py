"""Files whose changes require approval: they run outside the sandbox later, or instruct later conversations."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from talaria.core.i18n import Text, lazy_gettext
from talaria.policy import gitconfig
from talaria.policy.instruction_files import (
    INSTRUCTION_FILES,
    list_imported_paths,
    list_instruction_directories,
    list_instruction_files,
)
from talaria.sandbox.git_directories import find_repository_root
from talaria.sandbox.path_permissions import is_within, resolve_path

# Matched at any depth of a path. `.git` is handled separately, because git itself must write most of it.
EXECUTED_FILES = (
    ".envrc", ".githooks", ".husky", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml",
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".devcontainer", ".mcp.json",
    ".cursor/mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".hg/hgrc", ".mise.toml", "mise.toml",
    ".exrc", ".nvim.lua", ".dir-locals.el", ".bashrc", ".bash_profile", ".zshrc", ".zshenv", ".profile", ".gitconfig",
    ".agents/skills",
)  # fmt: skip
PROTECTED_GIT_FILES = ("hooks", "config", "config.worktree", "commondir")
HELD_SUFFIX = ".held"  # appended to the name of an unapproved version when the change is reverted
_PROTECTED_GIT_PATH = re.compile(r"/\.git/((modules|worktrees)/.+/)?(hooks/|(config|config\.worktree|commondir)/$)")
_INCLUDE_KEY = re.compile(r"include(if\..+)?\.path", re.DOTALL)
_MAX_INCLUDED_FILES = 100
_MAX_LINK_DEPTH = 40
# Protected by name when `core.hooksPath` is the work tree itself.
_HOOK_NAMES = (
    "applypatch-msg", "commit-msg", "post-applypatch", "post-checkout", "post-commit", "post-index-change",
    "post-merge", "post-rewrite", "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push",
    "pre-rebase", "prepare-commit-msg", "reference-transaction",
)  # fmt: skip


class ProtectedFiles:
    """The protected files, as seen from one workspace. Results are cached, so create a new instance for each call."""

    def __init__(
        self, workspace: Path, configured_names: tuple[str, ...], untrusted: bool, user_home: Path | None = None
    ) -> None:
        self.workspace = workspace
        self.untrusted = untrusted
        self.user_home = user_home or Path.home()
        self._configured_names = configured_names
        self._directories: dict[str, list[Path]] = {}
        self._references: dict[Path, list[str]] = {}
        self._imports: dict[Path, set[str]] = {}

    @cached_property
    def configured_paths(self) -> list[str]:
        """The resolved paths of `approvals.guarded`."""
        paths = (resolve_path(self.workspace / _expand_user(name, self.user_home)) for name in self._configured_names)
        return [path for path in paths if not is_within(str(self.workspace), path)]

    @cached_property
    def inherited_imports(self) -> list[str]:
        """The files that the instruction files above the workspace, in its repository, import or link to."""
        if (root := find_repository_root(self.workspace)) is None:
            return []
        directories = self.workspace.parents[: len(self.workspace.parts) - len(root.parts)]
        files = [file for directory in directories for file in list_instruction_files(directory)]
        return list_import_targets(files, self.user_home)

    def get_protection_reason(self, path: str) -> Text:
        """Return why a change to the absolute `path` requires approval, or "". Symlinks are not followed."""
        if path == str(self.workspace):
            return ""
        # The match is case-insensitive, as on macOS, and ignores the workspace's own ancestors.
        normalized_path = f"/{path.removeprefix(f'{self.workspace}/').lower()}/"
        directories = self._list_directories(path.rpartition("/")[0] or "/")
        if (
            _PROTECTED_GIT_PATH.search(normalized_path)
            or _contains_any_name(normalized_path, EXECUTED_FILES)
            or _defines_git_directory(Path(path))
            or any(is_within(path, configured_path) for configured_path in self.configured_paths)
            or any(is_within(path, target) for directory in directories for target in self._list_references(directory))
        ):
            return lazy_gettext(t"it is run later, outside the sandbox")
        if self.untrusted and (
            _contains_any_name(normalized_path, INSTRUCTION_FILES)
            or any(path in _list_targets_of_links(directory, INSTRUCTION_FILES) for directory in directories)
            or self._is_imported(path, directories)
        ):
            return lazy_gettext(t"later conversations follow it, and this one has read untrusted content")
        return ""

    def _list_directories(self, parent: str) -> list[Path]:
        """Return the workspace, `parent` and the ancestors of both. An edit of many files repeats most parents."""
        if parent not in self._directories:
            chain = (self.workspace, *self.workspace.parents, Path(parent), *Path(parent).parents)
            self._directories[parent] = list(dict.fromkeys(chain))
        return self._directories[parent]

    def _is_imported(self, path: str, directories: Iterable[Path]) -> bool:
        """Return whether an instruction file in one of `directories`, or elsewhere in the project, imports `path`."""
        root = find_repository_root(Path(path))
        if root is None or self.user_home.is_relative_to(root):
            root = self.workspace if is_within(path, str(self.workspace)) else None
        for directory in (*directories, *(list_instruction_directories(root) if root else ())):
            if directory not in self._imports:
                self._imports[directory] = set(list_import_targets(list_instruction_files(directory), self.user_home))
            if path in self._imports[directory]:
                return True
        return False

    def _list_references(self, directory: Path) -> list[str]:
        if directory not in self._references:
            paths = [
                *list_git_references(directory, self.user_home),
                *_list_targets_of_links(directory, EXECUTED_FILES),
            ]
            self._references[directory] = [path for path in paths if not is_within(str(self.workspace), path)]
        return self._references[directory]


def resolve_git_directories(work_tree: Path) -> list[Path]:
    """Return the git directory of `work_tree`, then its common directory if that differs. Empty if it has no `.git`."""
    if not os.access(work_tree / ".git", os.F_OK):
        return []
    directories = [work_tree / (_read_path(work_tree / ".git").removeprefix("gitdir: ") or ".git")]
    if common_directory := _read_path(directories[0] / "commondir"):
        directories.append(directories[0] / common_directory)
    return [Path(resolve_path(directory)) for directory in directories]


def list_git_references(work_tree: Path, user_home: Path) -> list[str]:
    """Return the paths that git runs or reads settings from in `work_tree`, with the targets of their symlinks."""
    if not (git_directories := resolve_git_directories(work_tree)):
        return []
    paths = [directory / name for directory in git_directories for name in PROTECTED_GIT_FILES]
    hook_directories = [directory / "hooks" for directory in git_directories]
    config_files = [path for path in paths if path.name.startswith("config")]
    config_files += [user_home / ".gitconfig", user_home / ".config/git/config"]
    for config_file in config_files:  # grows with each included file
        for key, value in gitconfig.parse_config(gitconfig.read_config(config_file)):
            if not value or "\0" in value:
                continue
            if key == "core.hookspath":
                hook_directories.append(work_tree / _expand_user(value, user_home))
            elif _INCLUDE_KEY.fullmatch(key) and len(config_files) < _MAX_INCLUDED_FILES:
                config_files.append(config_file.parent / _expand_user(value, user_home))
    for directory in hook_directories:
        if is_within(str(work_tree), resolve_path(directory)):
            paths += [directory / name for name in _HOOK_NAMES]
        else:
            paths.append(directory)
            with suppress(OSError), os.scandir(directory) as hooks:
                paths += [
                    Path(hook.path) for hook in hooks if hook.is_symlink() and not hook.name.endswith(HELD_SUFFIX)
                ]
    return [target for path in dict.fromkeys((*paths, *config_files)) for target in iterate_link_chain(path)]


def list_import_targets(files: list[Path], user_home: Path) -> list[str]:
    """Return the instruction `files` and the paths that they import, with the targets of their symlinks."""
    paths = (*files, *list_imported_paths(files, user_home))
    return [target for path in paths for target in iterate_link_chain(path)]


def iterate_link_chain(path: Path) -> Iterator[str]:
    """Yield `path` with its parent resolved, then each target through which it leads if it is a symlink."""
    for _ in range(_MAX_LINK_DEPTH):
        path = Path(os.path.normpath(Path(resolve_path(path.parent), path.name)))
        yield str(path)
        try:
            path = path.parent / path.readlink()
        except OSError:
            return


def _list_targets_of_links(directory: Path, names: tuple[str, ...]) -> list[str]:
    paths = (f"{directory}/{name}" for name in names)
    existing_paths = (Path(path) for path in paths if os.access(path, os.F_OK, follow_symlinks=False))
    targets = (target for path in existing_paths for target in iterate_link_chain(path))
    return [target for target in targets if not is_within(str(directory), target)]


def _defines_git_directory(path: Path) -> bool:
    """Return whether `path` redirects git to another directory, or configures a git directory not named `.git`."""
    if path.name.lower() == ".git":
        return not path.is_dir()
    if path.name == "HEAD" and not os.path.lexists(path):
        return any(os.path.lexists(path.with_name(name)) for name in PROTECTED_GIT_FILES)
    return any(name in PROTECTED_GIT_FILES for name in path.parts) and any(
        entry.name in PROTECTED_GIT_FILES and os.path.lexists(entry.with_name("HEAD"))
        for entry in (path, *path.parents)
    )


def _read_path(file: Path) -> str:
    return gitconfig.read_config(file).partition("\0")[0].rstrip("\r\n")


def _expand_user(path: str, user_home: Path) -> Path:
    return user_home / path[2:] if path.startswith("~/") else Path(path)


def _contains_any_name(normalized_path: str, names: tuple[str, ...]) -> bool:
    return any(f"/{name.lower()}/" in normalized_path for name in names)
