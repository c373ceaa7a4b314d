"""Finishes the check of a monitor that was killed while a sandboxed process was running."""

import os
from pathlib import Path

from talaria.policy.guard.baseline import Baseline, ChangeVerdict
from talaria.policy.guard.journal import JournalRecord, iterate_abandoned_records
from talaria.policy.guard.tree import ProtectedTree, ProtectionKind
from talaria.policy.guard.write_scope import WriteScope
from talaria.policy.protected_files import ProtectedFiles
from talaria.sandbox.path_permissions import is_within

# The longest interval between heartbeats, plus the time in which the watchdog kills every sandboxed process.
_SURVIVAL_SECONDS = 5


def revert_abandoned_changes(journal_directory: Path, user_home: Path) -> tuple[list[str], set[str]]:
    """Return a description of each revert, and the git directories whose refs a sandboxed process may have set."""
    reverts: list[str] = []
    git_directories: set[str] = set()
    for record, heartbeat in iterate_abandoned_records(journal_directory):
        tree = ProtectedTree()
        tree.close()  # a single scan needs no notifications
        tree.is_contested = True
        reverts += _revert_changes(tree, record, heartbeat + _SURVIVAL_SECONDS, user_home)
        git_directories |= tree.git_directories
    return reverts, git_directories


def _revert_changes(tree: ProtectedTree, record: JournalRecord, deadline: float, user_home: Path) -> list[str]:
    """Revert the changes made before `deadline`. A later one is the owner's, since no process can forge a ctime."""
    tree.add_references(dict.fromkeys(map(os.fsdecode, record.referenced_paths), ProtectionKind.EXECUTED))
    for root in record.roots:
        tree.add_root(os.fsdecode(root))
    tree.refresh()
    baseline = Baseline(tree, user_home)
    for encoded_path, snapshot in record.baseline.items():
        baseline.set_snapshot(os.fsdecode(encoded_path), snapshot)
    # The record has no list of directories, so a project counts as moved if it has no file in the baseline.
    tree.new_directories -= {str(parent) for path in baseline.snapshots for parent in Path(path).parents}
    scope = WriteScope(ProtectedFiles(Path("/"), (), record.distrusts_instructions, user_home))
    return [
        f"{path}: {baseline.revert_change(path)}"
        for path, snapshot in sorted(tree.snapshots.items())
        if snapshot != baseline.snapshots.get(path)
        and snapshot.changed_at <= deadline
        and not any(is_within(path, os.fsdecode(approved_path)) for approved_path in record.approved_paths)
        and baseline.judge_change(path, [scope], is_final=True) is not ChangeVerdict.ACCEPT
    ]
