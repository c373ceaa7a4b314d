"""Reports the free disk space, the largest consumers of it, and how to trim each."""

import asyncio
import os
import shlex
import shutil
import stat
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from talaria.config.chat_address import INBOX_DIRECTORY, UPLOADS_DIRECTORY
from talaria.config.home import Home
from talaria.core.errors import StoreError, UsageError
from talaria.core.i18n import gettext
from talaria.maintenance.doctor.result import Diagnostic
from talaria.maintenance.trim import RUN_CACHE_NAMES
from talaria.maintenance.update.installation import Installation, locate_prefix
from talaria.models.local.cache import ModelCache
from talaria.runtime.runtime import Runtime
from talaria.sandbox.path_permissions import get_private_temp_root
from talaria.store.disk_space import ContentKind, estimate_content_sizes

LOW_DISK_BYTES = 500 * 2**20
MAX_SCANNED_ENTRIES = 20_000  # of each `FileCategory`
MIN_REPORTED_BYTES = 2**20
MAX_REPORTED_CONSUMERS = 8


class DiskConsumer(Struct, frozen=True):
    label: str
    fix: str
    size_bytes: int
    is_lower_bound: bool = False  # the scan stopped at `MAX_SCANNED_ENTRIES`


class FileCategory(Struct, frozen=True):
    """The files under `paths`, except those under a path of another category."""

    label: str
    fix: str
    paths: Sequence[Path]


async def check_disk(runtime: Runtime) -> AsyncIterator[Diagnostic]:
    home = runtime.home
    free_bytes = shutil.disk_usage(home.path).free
    free_space = _describe_size(free_bytes)
    # A backup, an update and `trim database` each need space for up to two copies of the database.
    if free_bytes < max(LOW_DISK_BYTES, 2 * home.database.stat().st_size):
        fix = gettext(t"Free some space, or enlarge the disk. When it is full, Talaria cannot answer.")
        yield Diagnostic("warn", gettext(t"only {free_space} of disk space is free"), fix)
    else:
        yield Diagnostic("ok", gettext(t"{free_space} of disk space is free"))
    consumers = await asyncio.to_thread(_measure_categories, list(_iterate_categories(home)), home.database)
    with suppress(StoreError):  # the `store` check reports it
        consumers += [_describe_content(kind, size) for kind, size in estimate_content_sizes(runtime.db).items()]
    consumers.sort(key=lambda consumer: -consumer.size_bytes)
    for index, consumer in enumerate(consumers):
        label = consumer.label
        size = _describe_size(consumer.size_bytes)
        if consumer.is_lower_bound:
            yield Diagnostic("ok", gettext(t"{label}: at least {size} (too many files to count)"), consumer.fix)
        elif index < MAX_REPORTED_CONSUMERS and consumer.size_bytes >= MIN_REPORTED_BYTES:
            yield Diagnostic("ok", gettext(t"{label}: {size}"), consumer.fix)


def _describe_size(size_bytes: int) -> str:
    if size_bytes >= 2**30:
        return gettext(t"{size_bytes / 2**30:,.1f} GiB")
    return gettext(t"{size_bytes / 2**20:,.1f} MiB")


def _describe_content(kind: ContentKind, size_bytes: int) -> DiskConsumer:
    conversations_fix = gettext(
        t"Run `talaria sessions prune --older-than 180` or set sessions.keep_days, then run `talaria trim database`."
    )
    descriptions: dict[ContentKind, tuple[str, str]] = {
        "conversations": (gettext(t"conversations in the database"), conversations_fix),
        "results": (gettext(t"long tool results in the database"), conversations_fix),
        "search_index": (gettext(t"the search index in the database"), conversations_fix),
        "embeddings": (gettext(t"embeddings in the database"), conversations_fix),
        "audit": (
            gettext(t"the audit trail in the database"),
            gettext(t"Run `talaria audit prune --before 180d`, then `talaria trim database`."),
        ),
        "usage": (
            gettext(t"usage records in the database"),
            gettext(t"Delete old conversations, then run `talaria trim usage --older-than 180`."),
        ),
        "job_runs": (
            gettext(t"scheduled runs in the database"),
            gettext(t"Lower cron.keep_days. Expired runs are deleted as new ones start."),
        ),
        "other_rows": (gettext(t"facts, skill history and message queues in the database"), ""),
        "free_pages": (gettext(t"free pages in the database"), gettext(t"Run `talaria trim database`.")),
    }
    return DiskConsumer(*descriptions[kind], size_bytes)


def _iterate_categories(home: Home) -> Iterator[FileCategory]:
    def create_category(label: str, path: Path) -> FileCategory:
        return FileCategory(label, gettext(t"Delete what you no longer need in {path}."), [path])

    received = [home.workspace / name for name in (INBOX_DIRECTORY, UPLOADS_DIRECTORY)]
    command = shlex.join(["find", *(str(path) for path in received if path.exists()), "-type", "f"])
    fix = gettext(t"To delete those older than 90 days, run: {command} -mtime +90 -delete")
    yield FileCategory(gettext(t"attachments and uploads"), fix, received)
    yield create_category(gettext(t"the workspace"), home.workspace)
    fix = gettext(t"Lower undo.keep_days or undo.max_mb. They apply after the next turn that changes a file.")
    yield FileCategory(gettext(t"undo checkpoints"), fix, [home.path / "undo"])
    yield create_category(gettext(t"backups"), home.path / "backups")
    yield create_category(gettext(t"logs"), home.logs)
    yield FileCategory(gettext(t"the cache"), gettext(t"Run `talaria trim cache`."), [home.cache])
    training_cache, evaluation_cache = (home.cache / name for name in RUN_CACHE_NAMES)
    fix = gettext(t"See `talaria train list`, and run `talaria train delete ID`.")
    yield FileCategory(gettext(t"training runs"), fix, [home.path / "training", training_cache])
    yield create_category(gettext(t"evaluation results"), home.path / "evals")
    yield create_category(gettext(t"working copies of evaluations"), evaluation_cache)
    yield create_category(gettext(t"other files in the data directory"), home.path)
    yield from _iterate_shared_categories(home)


def _iterate_shared_categories(home: Home) -> Iterator[FileCategory]:
    """Yield the categories that are outside `home`, or that hold other homes."""
    for name in home.list_profiles():
        if name != home.profile:
            fix = gettext(t"Run `talaria -p {name} doctor --offline` to see what takes the space.")
            yield FileCategory(gettext(t"the profile {name}"), fix, [home.get_profile_home(name).path])
    deleted_profiles = sorted(home.root.glob("profiles/.deleted-*"))
    command = shlex.join(["rm", "-rf", *map(str, deleted_profiles)])
    fix = gettext(t"If you will not restore them, run: {command}")
    yield FileCategory(gettext(t"deleted profiles"), fix, deleted_profiles)
    fix = gettext(t"See `talaria tenant list`. Lower disk_mb in their plans, or run `talaria tenant delete NAME`.")
    yield FileCategory(gettext(t"tenants"), fix, [home.root / "tenants"])
    path = get_private_temp_root(home)
    fix = gettext(t"Stop Talaria, and delete {path}.")
    yield FileCategory(gettext(t"temporary files and package caches of commands"), fix, [path])
    path = ModelCache(home.environ).directory
    fix = gettext(t"Delete the models that you no longer use in {path}.")
    yield FileCategory(gettext(t"local models"), fix, [path])
    hub_home = Path(home.environ.get("HF_HOME") or path.parents[1] / "huggingface")
    path = Path(home.environ.get("HF_HUB_CACHE") or hub_home / "hub")
    fix = gettext(t"Delete the models that you no longer use in {path}.")
    yield FileCategory(gettext(t"Hugging Face downloads, which other programs share"), fix, [path])
    with suppress(UsageError):  # only a virtual environment has other versions
        path = Installation.from_prefix(locate_prefix(None)).work_directory
        fix = gettext(t"If you will not need `talaria update --rollback`, delete {path}.")
        yield FileCategory(gettext(t"the previous version of Talaria"), fix, [path])


def _measure_categories(categories: Sequence[FileCategory], database: Path) -> list[DiskConsumer]:
    roots = [[os.path.realpath(path) for path in category.paths] for category in categories]
    database_paths = (f"{os.path.realpath(database)}{suffix}" for suffix in ("", "-wal", "-shm"))
    excluded_paths = {*database_paths, *(path for paths in roots for path in paths)}
    return [
        DiskConsumer(category.label, category.fix, *_measure_directories(paths, excluded_paths))
        for category, paths in zip(categories, roots, strict=True)
    ]


def _measure_directories(directories: Sequence[str], excluded_paths: Collection[str]) -> tuple[int, bool]:
    """Return the allocated bytes under `directories`, and whether the scan stopped at `MAX_SCANNED_ENTRIES`.

    The scan is breadth-first, follows no symlink, and counts a file with several links once.
    """
    pending = deque(directories)
    sizes_by_inode: dict[tuple[int, int], int] = {}
    entry_count = 0
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                entry_count += 1
                if entry_count > MAX_SCANNED_ENTRIES:
                    return sum(sizes_by_inode.values()), True
                if entry.path in excluded_paths:
                    continue
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    sizes_by_inode[status.st_dev, status.st_ino] = status.st_blocks * 512
                    if stat.S_ISDIR(status.st_mode):
                        pending.append(entry.path)
    return sum(sizes_by_inode.values()), False
