"""Watches the protected files while sandboxed processes run, and attributes each change to them or to the owner."""

import asyncio
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from talaria.config.home import Home
from talaria.core.errors import TalariaError
from talaria.policy.guard.baseline import Baseline, ChangeVerdict
from talaria.policy.guard.git_history import GitHistory
from talaria.policy.guard.journal import GuardJournal, JournalRecord
from talaria.policy.guard.snapshots import FileSnapshot, is_open_for_writing, restore_snapshot
from talaria.policy.guard.tree import ProtectedTree, ProtectionKind
from talaria.policy.guard.write_scope import GUARD_DIRECTORY, WriteScope
from talaria.sandbox.path_permissions import get_private_temp_root, is_within, resolve_path
from talaria.sandbox.write_observer import WriteObserver

logger = logging.getLogger(__name__)
_ACTIVE_CHECK_SECONDS = 0.25  # the interval of periodic checks after an observed write
_IDLE_CHECK_SECONDS = 1.0
_MAX_CHECK_SECONDS = 2.0
_MAX_BLOCKING_SCAN_SECONDS = 0.02
_MAX_VERIFICATION_ROUNDS = 5
_WRITE_WINDOW_SECONDS = 0.5  # for how long an observed process counts as writing after a system call
_MAX_REVERTS_PER_FILE = 5


@dataclass(eq=False)
class WritingProcess:
    """A sandboxed process tree that can write under `roots`."""

    scope: WriteScope
    roots: list[str]
    observer: WriteObserver | None = None
    stop: Callable[[], object] = lambda: None
    started_at: float = field(default_factory=time.monotonic)
    last_write_at: float | None = None  # None while no observed write can be in progress
    revert_counts: Counter[str] = field(default_factory=Counter)

    @property
    def may_be_writing(self) -> bool:
        return not (self.observer and self.observer.is_attached) or self.last_write_at is not None

    def can_write(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)


RevertHandler = Callable[[str, str, list[WritingProcess]], None]  # (path, outcome, the processes that may be its cause)


class ProtectedFileMonitor:
    """A change that no process in `processes` can have made is the owner's, and becomes part of the baseline."""

    def __init__(
        self,
        home: Home,
        user_home: Path,
        history: GitHistory,
        tool_writes: Mapping[WriteScope, Collection[str]],
        handle_revert: RevertHandler,
    ) -> None:
        """`tool_writes` has the paths that Talaria's own tools may be writing, with permission."""
        self._home = home
        self.processes: list[WritingProcess] = []
        self._tool_writes = tool_writes
        self._journal = GuardJournal(home.path / GUARD_DIRECTORY)
        self._history = history
        self._handle_revert = handle_revert
        self._tree = ProtectedTree()
        self._baseline = Baseline(self._tree, user_home)
        self._lock = asyncio.Lock()
        self._is_scanning = False  # a thread is using `_tree`
        self._unverified: dict[str, FileSnapshot] = {}
        self._unrecorded_repositories: dict[str, set[WritingProcess]] = {}
        self._journal_state: object = None
        self._wakeup = asyncio.Event()
        self._watch_task: asyncio.Task[None] | None = None

    async def add_process(self, process: WritingProcess) -> None:
        """Bring the baseline up to date, then hold `process` responsible for changes. Call it before the start."""
        await asyncio.shield(self._add_roots(process))
        self.processes.append(process)
        self._save_journal()
        if self._watch_task is None:
            self._watch_task = asyncio.create_task(self._watch_changes())
            self._update_reader()

    async def remove_process(self, process: WritingProcess) -> None:
        """Check the last changes of `process`, whose whole tree has exited."""
        try:
            await self.synchronize()
        finally:
            with suppress(ValueError):
                self.processes.remove(process)
            if not self.processes:
                self._stop_watching()
            if not any(other.may_be_writing for other in self.processes):
                self._tree.new_directories.clear()
            if not any(other.observer for other in self.processes):
                self._tree.opened_paths.clear()
            self._save_journal()

    def record_write(self, process: WritingProcess) -> None:
        """Note that `process` is about to write. The changes that are already queued are not from this call."""
        if process.last_write_at is None and not self._is_scanning:
            self._handle_notification(timeout=math.inf)
            self._journal.write_heartbeat(is_active=True)
        process.last_write_at = time.monotonic()

    async def synchronize(self, *, is_final: bool = True) -> None:
        """Accept or revert every change so far. Unless `is_final`, a deletion or an empty file may stay undecided."""
        await asyncio.shield(self._synchronize(is_final=is_final))

    def close(self) -> None:
        self._stop_watching()
        self._tree.close()
        self._journal.close()

    async def _add_roots(self, process: WritingProcess) -> None:
        async with self._lock:
            await self._check_changes(is_final=not self.processes)
            protected_files = process.scope.protected_files
            self._add_references(dict.fromkeys(protected_files.inherited_imports, ProtectionKind.INSTRUCTIONS))
            self._add_references(dict.fromkeys(protected_files.configured_paths, ProtectionKind.EXECUTED))
            if new_roots := [root for root in process.roots if root not in self._tree.roots]:
                for root in new_roots:
                    self._tree.add_root(root)
                    for directory in Path(root).parents:  # an enclosing repository may keep its hooks under `root`
                        self._baseline.add_work_tree(str(directory))
                await self._check_changes(is_final=False)

    async def _synchronize(self, *, is_final: bool) -> None:
        async with self._lock:
            await self._check_changes(is_final=is_final)

    async def _check_changes(self, *, is_final: bool) -> None:
        self._read_events()
        if self._tree.is_scan_slow:
            self._is_scanning = True
            self._update_reader()
            try:
                await asyncio.to_thread(self._scan_tree)
            finally:
                self._is_scanning = False
                self._update_reader()
        else:
            self._scan_tree()
        self._judge_changes(is_final=is_final)
        for _ in range(_MAX_VERIFICATION_ROUNDS):
            if not (self._unverified or self._unrecorded_repositories):
                break
            await self._verify_checkouts()
            self._judge_changes(is_final=is_final)

    def _scan_tree(self) -> None:
        self._tree.poll()
        self._tree.refresh()

    def _read_events(self) -> None:
        self._tree.is_contested = any(process.may_be_writing for process in self.processes)
        self._tree.read_events()

    def _handle_notification(self, timeout: float = _MAX_BLOCKING_SCAN_SECONDS) -> None:
        """Judge the queued changes. If reading them takes more than `timeout` seconds, a thread continues."""
        self._read_events()
        if self._tree.refresh(timeout):
            self._judge_changes(is_final=False)
        if self._unverified or not self._tree.is_complete:
            self._wakeup.set()

    def _list_suspects(self, path: str) -> list[WritingProcess]:
        is_open = path in self._tree.opened_paths
        return [
            process for process in self.processes if (is_open or process.may_be_writing) and process.can_write(path)
        ]

    def _judge_changes(self, *, is_final: bool) -> None:
        tree, baseline = self._tree, self._baseline
        tree.refresh()
        while tree.changed_repositories:
            repository = tree.changed_repositories.pop()
            self._unrecorded_repositories.setdefault(repository, set()).update(self._list_suspects(repository))
        # Deletions come last, so that a moved file is still in the baseline when its new path is judged.
        for path in sorted(tree.changed_paths, key=lambda path: (path not in tree.snapshots, path)):
            if self._judge_path(path, is_final=is_final):
                tree.changed_paths.discard(path)
        while references := baseline.take_new_references():
            self._add_references(references)
        if self.processes:
            self._save_journal()

    def _add_references(self, references: Mapping[str, ProtectionKind]) -> None:
        """Protect the paths in `references`, and accept the files that are already there."""
        tree = self._tree
        if references.items() <= tree.referenced_paths.items():
            return
        tree.refresh()
        known_paths = tree.snapshots.keys() | self._baseline.snapshots.keys()
        tree.add_references(references)
        tree.refresh()
        for path in tree.snapshots.keys() - known_paths:
            if path.rpartition("/")[0] not in tree.new_directories:
                self._baseline.accept_change(path)

    def _judge_path(self, path: str, *, is_final: bool) -> bool:
        """Accept or revert the change at `path`. Return False if the decision is postponed."""
        old, new = self._baseline.snapshots.get(path), self._tree.snapshots.get(path)
        if old == new and not (old and new and old.link_count != new.link_count):
            return True
        is_tool_write = any(path in paths for paths in self._tool_writes.values())
        suspects = [] if is_tool_write else self._list_suspects(path)
        verdict = ChangeVerdict.ACCEPT
        if suspects and old != new:
            verdict = self._baseline.judge_change(path, [process.scope for process in suspects], is_final=is_final)
        if verdict is ChangeVerdict.ACCEPT:
            self._accept_change(path, suspects)
        elif verdict is ChangeVerdict.REVERT:
            self._revert_change(path, suspects)
        elif verdict is ChangeVerdict.VERIFY and new:
            self._unverified[path] = new
        return verdict in (ChangeVerdict.ACCEPT, ChangeVerdict.REVERT)

    def _accept_change(self, path: str, suspects: Collection[WritingProcess]) -> None:
        old, new = self._baseline.snapshots.get(path), self._tree.snapshots.get(path)
        if old and old != new and "/.git/" not in path:
            with suppress(TalariaError):  # the disk is full
                self._history.record_version(path, old)
        self._baseline.accept_change(path)
        if suspects and new and new.data is not None and new.link_count > (old.link_count if old else 1):
            # A new hard link would let a later process write the file without a grant for its directory.
            with suppress(OSError):
                restore_snapshot(path, new, keep_current=False)

    def _revert_change(self, path: str, suspects: list[WritingProcess]) -> None:
        outcome = self._baseline.revert_change(path)
        for process in suspects:
            process.revert_counts[path] += 1
            if process.revert_counts[path] == _MAX_REVERTS_PER_FILE:
                process.stop()
                outcome += f"; a process was stopped, because the file was changed {_MAX_REVERTS_PER_FILE} times"
        self._handle_revert(path, outcome, suspects)

    async def _verify_checkouts(self) -> None:
        snapshots: Mapping[str, FileSnapshot] = dict(self._unverified)
        repositories, self._unrecorded_repositories = self._unrecorded_repositories, {}
        trusted_paths: set[str] = set()
        try:
            for repository, suspects in repositories.items():
                await self._record_refs(repository, suspects)
            trusted_paths = await self._history.select_trusted_files(snapshots)
        except TalariaError as error:
            logger.warning("the origin of checked-out files was not verified: %s", error)
        self._read_events()
        self._tree.refresh()
        for path, snapshot in snapshots.items():
            self._unverified.pop(path, None)
            if self._tree.snapshots.get(path) == snapshot != self._baseline.snapshots.get(path):
                if path in trusted_paths:
                    self._accept_change(path, self._list_suspects(path))
                else:
                    self._revert_change(path, self._list_suspects(path))

    async def _record_refs(self, repository: str, suspects: set[WritingProcess]) -> None:
        if repository not in self._tree.git_directories:
            return
        suspects.update(self._list_suspects(repository))
        is_new = repository in self._tree.new_directories
        is_fetched = any(
            process.scope.runs_git and (process.scope.only_fetches_refs or (is_new and process.scope.runs_clone))
            for process in suspects
        )
        await self._history.record_refs(
            repository,
            is_by_owner=not suspects,
            is_remote_trusted=partial(self._is_remote_trusted, repository) if is_fetched else None,
        )

    def _is_remote_trusted(self, repository: str, url: str) -> bool:
        """Return whether `url` is on another machine, or is a directory that no watched process can write."""
        path = url.removeprefix("file://")
        if ":" in path.partition("/")[0]:
            return True
        path = resolve_path(Path(repository).parent / path)
        return not any(is_within(path, root) for root in (*self._tree.roots, str(get_private_temp_root(self._home))))

    async def _watch_changes(self) -> None:
        scan_seconds = 0.0
        while True:
            has_recent_write = any(process.last_write_at for process in self.processes) or self._tree.opened_paths
            interval = _ACTIVE_CHECK_SECONDS if has_recent_write else _IDLE_CHECK_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(min(max(interval, scan_seconds * 20), _MAX_CHECK_SECONDS)):
                    await self._wakeup.wait()
            self._wakeup.clear()
            started_at = time.monotonic()
            try:
                await asyncio.shield(self._run_periodic_check(started_at))
            except Exception:
                logger.exception("the check of guarded files failed")
            scan_seconds = time.monotonic() - started_at

    async def _run_periodic_check(self, started_at: float) -> None:
        def list_quiet_processes() -> list[WritingProcess]:
            deadline = started_at - _WRITE_WINDOW_SECONDS
            return [process for process in self.processes if (process.last_write_at or deadline) < deadline]

        async with self._lock:
            tree = self._tree
            if not tree.is_complete:
                await self._check_changes(is_final=False)
            self._read_events()
            # A process that holds a file open can write it without an observed call, and without an event if mapped.
            held_paths = {
                path
                for path in tree.opened_paths & tree.snapshots.keys()
                if any(process.observer for process in self.processes) and is_open_for_writing(path, tree.read_events)
            }
            closed_paths = tree.opened_paths - held_paths
            tree.mark_stale(held_paths)
            await self._check_changes(is_final=bool(list_quiet_processes()))
            for process in list_quiet_processes():
                process.last_write_at = None
            if not any(process.may_be_writing for process in self.processes):
                tree.opened_paths -= closed_paths
                tree.new_directories.clear()
            self._write_heartbeat()

    def _stop_watching(self) -> None:
        if self._watch_task:
            self._watch_task.cancel()
            self._watch_task = None
            self._update_reader()

    def _update_reader(self) -> None:
        """Handle notifications as they arrive only while a process runs. Otherwise the kernel queues them."""
        if notifier := self._tree.notifier:
            if self._watch_task and not self._is_scanning:
                asyncio.get_running_loop().add_reader(notifier.fd, self._handle_notification)
            else:
                asyncio.get_running_loop().remove_reader(notifier.fd)

    def _save_journal(self) -> None:
        scopes = [process.scope for process in self.processes]
        approved_paths = [os.fsencode(path) for scope in scopes for path in scope.approved_paths]
        is_untrusted = any(scope.distrusts_instructions for scope in scopes)
        state = (self._baseline.version, len(self._tree.roots), approved_paths, is_untrusted)
        if scopes and state != self._journal_state and not self._is_scanning:
            self._journal_state = state
            tree = self._tree
            references = [path for path, kind in tree.referenced_paths.items() if kind is ProtectionKind.EXECUTED]
            self._journal.save_record(
                JournalRecord(
                    roots=list(map(os.fsencode, tree.roots)),
                    baseline={os.fsencode(path): snapshot for path, snapshot in self._baseline.snapshots.items()},
                    referenced_paths=list(map(os.fsencode, references)),
                    approved_paths=approved_paths,
                    distrusts_instructions=is_untrusted,
                )
            )
        self._write_heartbeat()

    def _write_heartbeat(self) -> None:
        is_active = any(process.may_be_writing for process in self.processes)
        self._journal.write_heartbeat(is_active=is_active or bool(self.processes and self._tree.opened_paths))
