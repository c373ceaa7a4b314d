"""Synchronizes the search index with directories of text files: the owner's notes and the knowledge pages."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from talaria.core.errors import UsageError
from talaria.core.text import replace_surrogates
from talaria.memory.audience import OWNER
from talaria.memory.file_format import prepare_for_index
from talaria.store.search.file_index import FileIndex, FilePart, split_file, take_batch
from talaria.store.search.indexer import DocumentKind, SearchIndex
from talaria.store.search.passages import iter_text_passages
from talaria.store.search.tokenizer import SearchTokenizer
from talaria.util.files import read_text

NOTE_SUFFIXES = (".md", ".markdown", ".txt", ".rst", ".org")
DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".epub", ".xls", ".xlsx", ".ods", ".ppt", ".pptx", ".odp")
MAX_FILES = 50_000
MAX_FILE_CHARS = 1_000_000
MAX_RESCANNED_FILES = 1_000  # up to this number, the files are checked for changes before every recall
_MAX_SCAN_AGE_SECONDS = 30  # for a larger number
_MAX_CACHED_STEMS = 50_000  # about 8 MiB at most, which is released after the scan
_TRUNCATED_SUFFIX = " truncated"  # in a fingerprint, so that each scan reports the file without reading it again


def find_text_files(directory: Path, suffixes: tuple[str, ...] = NOTE_SUFFIXES) -> list[os.DirEntry[str]]:
    """Return the matching regular files under `directory`. Hidden files and symlinks are skipped."""
    files = []
    pending_directories = [str(directory)]
    while pending_directories:
        with suppress(OSError), os.scandir(pending_directories.pop()) as entries:
            for entry in entries:
                if entry.name[0] == "." or entry.name == "node_modules" or replace_surrogates(entry.path) != entry.path:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending_directories.append(entry.path)
                elif entry.is_file(follow_symlinks=False) and entry.name.lower().endswith(suffixes):
                    files.append(entry)
        if len(files) > MAX_FILES:
            raise UsageError(
                t"{directory} contains over {MAX_FILES:,} notes. List smaller directories in memory.notes."
            )
    return files


def find_documents(directories: Iterable[Path]) -> tuple[Path, ...]:
    """Return the documents in the note `directories`, which are not indexed. The scan of notes reports any error."""
    paths: list[Path] = []
    for directory in directories:
        with suppress(UsageError):
            paths += map(Path, find_text_files(directory, DOCUMENT_SUFFIXES))
    return tuple(sorted(paths))


class _ChangedFile(Struct, frozen=True, gc=False):
    path: str
    fingerprint: str
    modified_at: float


class _DirectoryScan(Struct):
    changed_files: dict[str, _ChangedFile] = {}  # new and edited ones, by document name
    current_names: set[str] = set()  # of the files whose indexed version is current
    errors: list[str] = []


class DirectoryIndexer:
    """Indexes the files of one `kind`. Scans run one at a time, so each sees the changes made before its call."""

    def __init__(
        self,
        index: SearchIndex,
        kind: DocumentKind,
        list_directories: Callable[[], Iterable[Path]],
        get_document_name: Callable[[str], str],
        mask: Callable[[str], str],
    ) -> None:
        self._files = FileIndex(index, kind, OWNER)
        self._kind = kind
        self._list_directories = list_directories
        self._get_document_name = get_document_name
        self._mask = mask
        self._lock = asyncio.Lock()
        self._next_scan_at = 0.0  # on the monotonic clock
        self.is_up_to_date = False  # False until the first scan ends, and while changed files are being indexed

    async def scan_if_due(self) -> None:
        """Scan, unless the latest scan is recent and found more than `MAX_RESCANNED_FILES` files."""
        async with self._lock:
            if time.monotonic() >= self._next_scan_at:
                await self._index_directories()

    async def scan_now(self) -> list[str]:
        """Index new and changed files, remove deleted ones from the index, and return the read errors."""
        async with self._lock:
            return await self._index_directories()

    async def _index_directories(self) -> list[str]:
        """Read and tokenize the files in a thread, and write the index in short transactions."""
        fingerprints = self._files.get_fingerprints()
        directories = list(self._list_directories())
        scan = await asyncio.to_thread(self._scan_files, directories, fingerprints) if directories else _DirectoryScan()
        if scan.changed_files:
            self.is_up_to_date = False
        if outdated_names := fingerprints.keys() - scan.current_names:
            await self._files.delete_files({name: fingerprints[name] for name in outdated_names})
        parts = self._read_files(scan)
        while scan.changed_files and (batch := await asyncio.to_thread(take_batch, parts)):
            self._files.add_parts(batch)
        self.is_up_to_date = True
        file_count = len(scan.current_names) + len(scan.changed_files)
        self._next_scan_at = time.monotonic() + _MAX_SCAN_AGE_SECONDS if file_count > MAX_RESCANNED_FILES else 0
        return scan.errors

    def _scan_files(self, directories: list[Path], indexed_fingerprints: dict[str, str]) -> _DirectoryScan:
        scan = _DirectoryScan()
        for directory in directories:
            try:
                if not directory.is_dir():
                    raise UsageError(t"memory.notes names {directory}, which is not a directory.")
                for entry in find_text_files(directory, NOTE_SUFFIXES if self._kind == "note" else (".md",)):
                    name = self._get_document_name(entry.path)
                    with suppress(FileNotFoundError):
                        _compare_file(scan, name, entry.path, indexed_fingerprints.get(name))
            except (UsageError, OSError) as error:
                scan.errors.append(str(error))
        return scan

    def _read_files(self, scan: _DirectoryScan) -> Iterator[FilePart]:
        """Yield the parts of the changed files, and add the read errors to `scan`."""
        tokenizer = SearchTokenizer(_MAX_CACHED_STEMS)
        for name, file in scan.changed_files.items():
            path = Path(file.path)
            try:
                text = read_text(path)
            except UsageError as error:
                scan.errors.append(str(error))
                continue
            fingerprint = file.fingerprint
            if len(text) > MAX_FILE_CHARS:
                fingerprint += _TRUNCATED_SUFFIX
                scan.errors.append(_describe_truncation(file.path))
            text = self._mask(text[:MAX_FILE_CHARS])
            if self._kind == "page":
                text = prepare_for_index(text)
            passages = iter_text_passages(tokenizer, text, file.modified_at, path.stem)
            yield from split_file(name, fingerprint, file.modified_at, passages)


def _compare_file(scan: _DirectoryScan, name: str, path: str, indexed_fingerprint: str | None) -> None:
    """Add the file at `path` to `scan` as current or as changed."""
    status = os.lstat(path)
    fingerprint = f"{status.st_size} {status.st_mtime_ns}"
    if indexed_fingerprint == fingerprint:
        scan.current_names.add(name)
    elif indexed_fingerprint == fingerprint + _TRUNCATED_SUFFIX:
        scan.current_names.add(name)
        scan.errors.append(_describe_truncation(path))
    else:
        scan.changed_files[name] = _ChangedFile(path, fingerprint, status.st_mtime)


def _describe_truncation(path: str) -> str:
    return f"Only the first {MAX_FILE_CHARS:,} characters of {path} are indexed. Split the file."
