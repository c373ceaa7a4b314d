"""Finds skills on disk. Parsed skills are cached by file time and size, so that startup only needs `stat` calls."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from talaria.core.errors import UsageError
from talaria.core.text import replace_surrogates
from talaria.skills.directory import (
    IGNORED_NAMES,
    MAX_TEXT_BYTES,
    ORIGIN_FILE,
    check_module,
    compute_digest,
    parse_skill,
    read_files,
    read_metadata_files,
)
from talaria.skills.format import METADATA_FILES, Skill, SkillSource, normalize_name
from talaria.skills.origin import SkillOrigin
from talaria.skills.ranking import build_index_terms
from talaria.util.files import write_text
from talaria.version import __version__

MAX_DIRECTORIES = 50_000
MAX_DEPTH = 8
_MAX_CACHED_ROOTS = 32
_CACHE_FORMAT = 3  # increment it when the same files parse to a different entry
_MISNAMED_SKILL_FILE = re.compile(r"(?i)skills?( ?\(\d+\))?(\.(md|txt|markdown)){1,2}")
# Excludes README.md, LICENSE.md and similar files.
_TOP_LEVEL_SKILL_FILE = re.compile(r"(?!\.|(?i:readme)|[A-Z_]+\.md).+\.(?i:md|zip|skill)")


class SkillEntry(Struct, frozen=True, array_like=True):
    skill: Skill
    terms: str = ""  # for ranking
    digest: str = ""  # of SKILL.md and the manifest
    fingerprint: str = ""


def find_skill_directories(
    root: Path, *, follow_symlinks: bool, misplaced_files: list[Path] | None = None, boundary: Path | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each skill directory under `root`, with a fingerprint that changes when its metadata may have.

    Files that look like skills but will not be loaded are appended to `misplaced_files`. A symlink that leads out
    of `boundary` is not followed.
    """
    stack = [(str(root), 0)]
    visited_targets = set()
    for _ in range(MAX_DIRECTORIES):
        if not stack:
            return
        directory, depth = stack.pop()
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
            metadata_stats = [
                entry.stat(follow_symlinks=entry.is_file()) for entry in entries if entry.name.lower() in METADATA_FILES
            ]
        except OSError as error:
            if depth and isinstance(error, PermissionError):
                yield directory, ""
            continue
        if metadata_stats:
            versions = (f"{status.st_ctime_ns}:{status.st_mtime_ns}:{status.st_size}" for status in metadata_stats)
            module_names = (replace_surrogates(entry.name) for entry in entries if entry.name.endswith(".py"))
            yield directory, " ".join([*versions, *module_names])
            continue
        if misplaced_files is not None:
            misplaced_pattern = _MISNAMED_SKILL_FILE if depth else _TOP_LEVEL_SKILL_FILE
            misplaced_files += (
                Path(entry.path) for entry in entries if misplaced_pattern.fullmatch(entry.name) and entry.is_file()
            )
        for entry in entries if depth < MAX_DEPTH else ():
            if entry.name.startswith(".") or entry.name in IGNORED_NAMES:
                continue
            if (
                follow_symlinks
                and entry.is_symlink()
                and (link_target := os.path.realpath(entry.path)) not in visited_targets
                and (boundary is None or Path(link_target).is_relative_to(boundary))
            ):
                visited_targets.add(link_target)
                stack.append((entry.path, depth + 1))
            elif entry.is_dir(follow_symlinks=False):
                stack.append((entry.path, depth + 1))
    raise UsageError(t"{root} holds more than {MAX_DIRECTORIES:,} subdirectories. Is it a directory of skills?")


class SkillScanner:
    """Scans directories of skills, and caches the parsed entries in a file. Several threads may scan at once."""

    def __init__(self, cache_directory: Path) -> None:
        self._cache_path = cache_directory / f"skills-{__version__}-{_CACHE_FORMAT}.json"
        self._roots: dict[str, dict[str, SkillEntry]] | None = None

    def scan_root(self, root: Path, source: SkillSource, boundary: Path | None = None) -> list[SkillEntry]:
        misplaced_files: list[Path] = []
        try:
            fingerprints = dict(
                find_skill_directories(root, follow_symlinks=True, misplaced_files=misplaced_files, boundary=boundary)
            )
        except UsageError as error:
            return [SkillEntry(Skill(root.name, path=str(root), source=source, error=str(error)))]
        entries = self._load_entries(root, source, fingerprints) if fingerprints else []
        names = {entry.skill.name for entry in entries}
        misplaced_skills = (_describe_misplaced_file(root, path, source) for path in misplaced_files)
        return entries + [SkillEntry(skill) for skill in misplaced_skills if skill.name not in names]

    def _load_entries(self, root: Path, source: SkillSource, fingerprints: dict[str, str]) -> list[SkillEntry]:
        roots = self._load_cache()
        key = f"{source}:{root}"
        cached_entries = roots.get(key, {})
        entries = {}
        for directory, fingerprint in fingerprints.items():
            entry = cached_entries.get(directory)
            if not entry or entry.fingerprint != fingerprint:
                entry = _read_entry(root, directory, source, fingerprint)
            entries[directory] = entry
        roots.pop(key, None)  # the most recently used root is last
        roots[key] = entries
        if entries != cached_entries:
            for old_key in list(roots)[:-_MAX_CACHED_ROOTS]:
                roots.pop(old_key, None)
            with suppress(OSError, UnicodeError):  # a missing cache only slows the next start
                write_text(self._cache_path, msgspec.json.encode(roots).decode())
        return list(entries.values())

    def _load_cache(self) -> dict[str, dict[str, SkillEntry]]:
        if self._roots is None:
            self._roots = {}
            with suppress(OSError, msgspec.DecodeError):
                self._roots = msgspec.json.decode(self._cache_path.read_bytes(), type=dict[str, dict[str, SkillEntry]])
        return self._roots


def _describe_misplaced_file(root: Path, path: Path, source: SkillSource) -> Skill:
    if path.parent == root:
        name = path.stem
        hint = f"A skill is a directory: run `talaria skills install {shlex.quote(str(path))}`."
    else:
        name = path.parent.name
        hint = "Rename it to SKILL.md."
    return Skill(
        normalize_name(replace_surrogates(name)),
        path=replace_surrogates(str(path)),
        source=source,
        error=replace_surrogates(f"{path.name} is not read. {hint}"),
    )


def _read_entry(root: Path, directory: str, source: SkillSource, fingerprint: str) -> SkillEntry:
    path = Path(directory)
    try:
        if replace_surrogates(directory) != directory:
            raise UsageError(t"The directory name is not valid UTF-8. Rename it.")
        files = read_metadata_files(path)
        skill = parse_skill(files, path.name)
        check_module(path, files)
    except (UsageError, OSError) as error:
        invalid_skill = Skill(
            normalize_name(replace_surrogates(path.name)),
            path=replace_surrogates(directory),
            source=source,
            error=replace_surrogates(str(error)),
        )
        return SkillEntry(invalid_skill, fingerprint=fingerprint)
    skill = replace(skill, path=directory, source=source, category="/".join(path.relative_to(root).parts[:-1]))
    if source == "home" and _has_marketplace_origin(path):
        skill = replace(skill, trusted=False, from_marketplace=True)
    return SkillEntry(skill, build_index_terms(skill), compute_digest(files), fingerprint)


def _has_marketplace_origin(path: Path) -> bool:
    with suppress(UsageError, msgspec.DecodeError):
        if data := read_files(path, [ORIGIN_FILE], MAX_TEXT_BYTES).get(ORIGIN_FILE):
            return msgspec.json.decode(data, type=SkillOrigin).kind == "marketplace"
    return False
