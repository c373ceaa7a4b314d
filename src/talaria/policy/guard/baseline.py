"""The accepted state of the protected files, and the rules for changes that need no approval."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from talaria.policy import gitconfig
from talaria.policy.guard.snapshots import FileSnapshot, restore_snapshot
from talaria.policy.guard.tree import CONTAINER_NAMES, UNWATCHED_GIT_DIRECTORIES, ProtectedTree, ProtectionKind
from talaria.policy.guard.write_scope import WriteScope
from talaria.policy.protected_files import EXECUTED_FILES, iterate_link_chain, list_git_references, list_import_targets
from talaria.sandbox.path_permissions import is_within, resolve_path

_LINKED_GIT_DIRECTORY = re.compile(r"\.git/(modules|worktrees)/.")


class ChangeVerdict(Enum):
    ACCEPT = auto()
    REVERT = auto()
    DEFER = auto()  # it may be one step of a longer operation, and nothing can run from it meanwhile
    VERIFY = auto()  # accept it only if it comes from a trusted commit


class Baseline:
    def __init__(self, tree: ProtectedTree, user_home: Path) -> None:
        self.snapshots: dict[str, FileSnapshot] = {}
        self.version = 0  # increases with each change of `snapshots`
        self._tree = tree
        self._user_home = user_home
        self._kinds: dict[str, ProtectionKind] = {}
        self._project_directories: dict[str, str] = {}
        self._content_counts: Counter[tuple[str, bytes]] = Counter()  # by file name and digest
        self._work_trees: set[str] = set()
        self._stale_work_trees: set[str] = set()
        self._new_references: dict[str, ProtectionKind] = {}

    def judge_change(self, path: str, scopes: Sequence[WriteScope], *, is_final: bool) -> ChangeVerdict:
        """Decide on the difference at `path`, which a process of any of `scopes` may have caused."""
        old, new = self.snapshots.get(path), self._tree.snapshots.get(path)
        is_untrusted = any(scope.distrusts_instructions for scope in scopes)
        kind = self._tree.kinds.get(path) or self._kinds.get(path)
        if (kind is ProtectionKind.INSTRUCTIONS and not is_untrusted) or (
            new and self._is_harmless_change(path, old, new, is_untrusted=is_untrusted)
        ):
            return ChangeVerdict.ACCEPT
        if not is_final and (new is None or new.data == b""):
            return ChangeVerdict.DEFER
        if any(scope.approves_change(path) for scope in scopes):
            return ChangeVerdict.ACCEPT
        is_in_work_tree = ".git" not in path.lower().split("/")
        if new is None:
            is_checkout = is_in_work_tree and any(scope.runs_git and scope.runs_only_git for scope in scopes)
            is_project_gone = path.endswith("/.git") or not os.path.lexists(self._project_directories[path])
            return ChangeVerdict.ACCEPT if is_checkout or is_project_gone else ChangeVerdict.REVERT
        may_be_checkout = is_in_work_tree and any(scope.runs_git for scope in scopes)
        return ChangeVerdict.VERIFY if may_be_checkout else ChangeVerdict.REVERT

    def accept_change(self, path: str) -> None:
        self.set_snapshot(path, self._tree.snapshots.get(path))

    def set_snapshot(self, path: str, snapshot: FileSnapshot | None) -> None:
        directory, _, name = path.rpartition("/")
        self.version += 1
        if old := self.snapshots.pop(path, None):
            self._content_counts.subtract([(name, old.digest)])
            del self._kinds[path], self._project_directories[path]
        if snapshot is None:
            return
        self.snapshots[path] = snapshot
        self._content_counts[name, snapshot.digest] += 1
        kind = self._kinds[path] = self._tree.kinds.get(path, ProtectionKind.EXECUTED)
        self._project_directories[path] = self._find_project_directory(path)
        if snapshot.is_symlink and name != ".git":
            self._add_link_targets(path, kind)
        if kind is ProtectionKind.INSTRUCTIONS:
            for target in list_import_targets([Path(path)], self._user_home):
                if target != path and not os.path.isdir(target):  # noqa: PTH112
                    self._new_references.setdefault(target, kind)
        if name == ".git" or directory.endswith("/.git"):
            self.add_work_tree(directory.removesuffix("/.git"))
        elif path in self._tree.referenced_paths:  # it may be an included config file
            self._stale_work_trees |= self._work_trees

    def add_work_tree(self, directory: str) -> None:
        self._work_trees.add(directory)
        self._stale_work_trees.add(directory)

    def take_new_references(self) -> dict[str, ProtectionKind]:
        """Return the paths that the files accepted since the last call name in a setting or as a link's target."""
        references, self._new_references = self._new_references, {}
        while self._stale_work_trees:
            paths = list_git_references(Path(self._stale_work_trees.pop()), self._user_home)
            references |= dict.fromkeys(paths, ProtectionKind.EXECUTED)
        return references

    def revert_change(self, path: str) -> str:
        """Restore the accepted version of `path`, and describe the result."""
        old = self.snapshots.get(path)
        self._tree.mark_stale([path])
        try:
            held_name = restore_snapshot(path, old)
        except OSError as error:
            self.accept_change(path)
            reason = "its directory was replaced" if isinstance(error, NotADirectoryError) else error.strerror
            return f"the change could NOT be taken back ({reason})"
        outcome = "taken back" if held_name else "its deletion was taken back"
        if old and old.data is None:
            self.set_snapshot(path, None)
            outcome = "the old version was too large to keep, and could NOT be restored"
        return f"{outcome}; the new version is in {held_name}" if held_name else outcome

    def _add_link_targets(self, path: str, kind: ProtectionKind) -> None:
        directory, _, name = path.rpartition("/")
        suffixes = [file.partition("/")[2] for file in EXECUTED_FILES if file.startswith(f"{name}/")] or [""]
        for target in (target for suffix in suffixes for target in iterate_link_chain(Path(path, suffix))):
            is_protected_itself = target == path or is_within(directory, target)
            if not is_protected_itself and self._new_references.get(target) is not ProtectionKind.EXECUTED:
                self._new_references[target] = kind

    def _is_harmless_change(
        self, path: str, old: FileSnapshot | None, new: FileSnapshot, *, is_untrusted: bool
    ) -> bool:
        directory, _, name = path.rpartition("/")
        is_new_project = self._find_project_directory(path).removesuffix("/.git") in self._tree.new_directories
        if old and old.digest == new.digest and old.is_symlink == new.is_symlink:  # git runs only executable hooks
            return is_new_project or directory not in self._tree.kinds or not (old.mode ^ new.mode) & 0o111
        if name == ".git":
            return self._is_protected_git_link(directory, new)
        if old is None and is_new_project and self._content_counts[name, new.digest] > 0:  # a copied or moved project
            return True
        if new.text is None or not (directory in self._tree.git_directories or _LINKED_GIT_DIRECTORY.search(path)):
            return False
        if name == "commondir":
            return new.text == "../..\n" and Path(directory).parent.name == "worktrees"
        return name in ("config", "config.worktree") and not gitconfig.is_risky_change(
            (old.text if old else "") or "",
            new.text,
            allow_new_remotes=not (old and is_untrusted) or directory in self._tree.new_directories,
            is_submodule="/.git/modules/" in path,
        )

    def _is_protected_git_link(self, directory: str, snapshot: FileSnapshot) -> bool:
        """Return whether the `.git` file `snapshot` names the git directory of a worktree or a submodule."""
        if not (match := re.fullmatch(r"gitdir: ([^\0\n]+?)\r?\n?", snapshot.text or "")):
            return False
        target = resolve_path(Path(directory, match[1]))
        is_watched = any(is_within(target, root) for root in self._tree.roots) and not any(
            f"/.git/{name}/" in target for name in UNWATCHED_GIT_DIRECTORIES
        )
        return is_watched and bool(_LINKED_GIT_DIRECTORY.search(target))

    def _find_project_directory(self, path: str) -> str:
        """Return the nearest ancestor of `path` that is a git directory or has no protected name."""
        directory = path.rpartition("/")[0]
        while directory not in self._tree.git_directories and (
            directory in self._tree.kinds or directory.rpartition("/")[2] in CONTAINER_NAMES
        ):
            directory = directory.rpartition("/")[0]
        return directory
