"""Compares a job's code with the version that the owner approved. All functions block, and none uses the store."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote_from_bytes

from msgspec import Struct, field
from msgspec.structs import replace

from talaria.sandbox.nofollow import open_directory
from talaria.sandbox.path_permissions import resolve_path
from talaria.schedules.code_guard.discovery import CodeSet
from talaria.schedules.code_guard.write_periods import WriteHistory, get_file_clock_time

_CACHE_DIRECTORIES = ("__pycache__", ".cache", ".vite")


class CodeVersion(Struct, frozen=True, array_like=True):
    """The state of a file or of a dependency directory."""

    fingerprint: str  # of the metadata, which spares reading unchanged content
    digest: str  # of the content; empty if it has not been read yet
    verified_at: int


class CodeBaseline(Struct, frozen=True):
    approved_at: int
    versions: dict[str, CodeVersion] = field(default_factory=dict)  # the approved versions, by `encode_path`
    # For each path that differs from its approved version, the file to name to the owner
    unapproved: dict[str, str] = field(default_factory=dict)


def encode_path(path: Path | str) -> str:
    """Return `path` as valid text. Only a name that is not UTF-8 is changed."""
    try:
        return os.fsencode(path).decode()
    except UnicodeDecodeError:
        return quote_from_bytes(os.fsencode(path))


def approve_code(code: CodeSet, baseline: CodeBaseline | None, *, keep_unapproved: bool = False) -> CodeBaseline:
    """Return `baseline` with the current state of `code` approved. Dependency directories are read on first use."""
    now = get_file_clock_time()
    baseline = baseline or CodeBaseline(now)
    versions = dict(baseline.versions)
    unapproved = baseline.unapproved if keep_unapproved else {}
    for path in (*code.files, *code.dependency_directories):
        if (key := encode_path(path)) not in unapproved:
            entries = list(_list_entries(path))
            digest = _compute_digest(entries) if path in code.files else ""
            versions[key] = CodeVersion(_compute_fingerprint(entries), digest, now)
    return CodeBaseline(baseline.approved_at if keep_unapproved else now, versions, unapproved)


@dataclass(frozen=True)
class CodeVerifier:
    history: WriteHistory
    job: str
    run_started_at: int | None = None  # the running turn or script of `job` may use the code that it wrote itself

    def verify_code(self, code: CodeSet, baseline: CodeBaseline, *, is_ad_hoc: bool) -> CodeBaseline:
        """Return `baseline` with the owner's edits to `code` approved, and all other changes marked as unapproved.

        `is_ad_hoc` means that `code` belongs to a command which a run composed, so `baseline` may not list its files.
        """
        now = get_file_clock_time()
        versions = dict(baseline.versions)
        unapproved = dict(baseline.unapproved)
        has_owner_edit = False
        old_new_files = {}
        for path in sorted((*code.files, *code.dependency_directories)):
            key = encode_path(path)
            approved = versions.get(key)
            entries = list(_list_entries(path))
            fingerprint = _compute_fingerprint(entries)
            is_unchanged = approved is not None and approved.fingerprint == fingerprint
            digest = approved.digest if approved and is_unchanged and approved.digest else _compute_digest(entries)
            version = CodeVersion(fingerprint, digest, now)
            if approved and (is_unchanged or approved.digest == digest):
                versions[key] = replace(version, verified_at=approved.verified_at) if is_unchanged else version
                unapproved.pop(key, None)
                continue
            changes = list(_list_changes(entries, approved.verified_at if approved else baseline.approved_at))
            if self._is_written_by_run(changes):
                unapproved.pop(key, None)
            elif changed_file := unapproved.get(key) or self._find_agent_change(changes):
                unapproved[key] = changed_file
            elif changes:
                versions[key] = version
                has_owner_edit = True
            elif approved:  # a renamed directory or a symlink put other content at this path
                unapproved[key] = key
            else:
                old_new_files[key] = version
        # Unchanged code refers to an old file for the first time only if a directory was renamed.
        if has_owner_edit or is_ad_hoc:
            versions |= old_new_files
        elif not unapproved:
            unapproved = {key: key for key in old_new_files}
        return replace(baseline, versions=versions, unapproved=unapproved)

    def _find_agent_change(self, changes: list[tuple[str, int]]) -> str:
        for path, changed_at in changes:
            if not self.history.is_known(changed_at) or self.history.find_periods(path, changed_at):
                return encode_path(path)
        return ""

    def _is_written_by_run(self, changes: list[tuple[str, int]]) -> bool:
        if self.run_started_at is None or not changes:
            return False
        for path, changed_at in changes:
            periods = self.history.find_periods(path, changed_at)
            if not periods or any(period.job != self.job or period.start < self.run_started_at for period in periods):
                return False
        return True


def delete_bytecode(code: CodeSet, approved_at: int) -> None:
    """Delete the cached bytecode of `code`, which Python would run in place of the verified source.

    In a dependency directory, the bytecode from before `approved_at` is kept.
    """
    for path in {Path(resolve_path(path)) for path in code.files} | code.files:
        if path.suffix == ".py":
            _delete_cached_files(path.parent, f"{path.stem}.", 0)
    for root in code.dependency_directories:
        for directory, subdirectories, _ in os.walk(root):
            if "__pycache__" in subdirectories:
                subdirectories.remove("__pycache__")
                _delete_cached_files(Path(directory), "", approved_at)


def _delete_cached_files(directory: Path, name_prefix: str, changed_after: int) -> None:
    cache = Path(resolve_path(directory), "__pycache__")
    with suppress(OSError):
        if cache.is_symlink():
            cache.unlink()
            return
        with open_directory(cache, listable=True) as cache_fd:
            is_cache_changed = os.fstat(cache_fd).st_ctime_ns >= changed_after
            for name in os.listdir(cache_fd):  # noqa: PTH208
                if name.startswith(name_prefix) and name.endswith(".pyc"):
                    status = os.lstat(name, dir_fd=cache_fd)
                    if is_cache_changed or status.st_ctime_ns >= changed_after or stat.S_ISLNK(status.st_mode):
                        os.unlink(name, dir_fd=cache_fd)


def _list_entries(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `path` and everything under it, except caches. A symlink to a file is followed by its target."""
    paths = [str(path)]
    for directory, subdirectories, file_names in os.walk(path):
        subdirectories[:] = sorted(name for name in subdirectories if name not in _CACHE_DIRECTORIES)
        paths += [f"{directory}/{name}" for name in (*sorted(file_names), *subdirectories)]
    for entry_path in paths:
        with suppress(OSError):
            status = os.lstat(entry_path)
            yield entry_path, status
            if stat.S_ISLNK(status.st_mode):
                yield resolve_path(entry_path), os.stat(entry_path)  # noqa: PTH116


def _list_changes(entries: list[tuple[str, os.stat_result]], since: int) -> Iterator[tuple[str, int]]:
    """Yield the path and change time of each of `entries` that changed after `since`.

    Directories count only if no file changed, as after a rename: creating a cache also changes them.
    """
    changed = [(path, status) for path, status in entries if status.st_ctime_ns >= since]
    files = [(path, status) for path, status in changed if not stat.S_ISDIR(status.st_mode)]
    return ((path, status.st_ctime_ns) for path, status in files or changed)


def _compute_fingerprint(entries: list[tuple[str, os.stat_result]]) -> str:
    metadata = [
        (path, status.st_ino, status.st_size, status.st_ctime_ns)
        for path, status in entries
        if not stat.S_ISDIR(status.st_mode)
    ]
    return hashlib.sha256(ascii(metadata).encode()).hexdigest()[:32]


def _compute_digest(entries: list[tuple[str, os.stat_result]]) -> str:
    digest = hashlib.sha256()
    for path, status in entries:
        digest.update(os.fsencode(path) + b"\0")
        if stat.S_ISREG(status.st_mode):
            with suppress(OSError), os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
