"""Finds a directory's instruction files, such as AGENTS.md, and the files that they import with `@path`."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from talaria.sandbox.nofollow import open_file
from talaria.sandbox.path_permissions import resolve_path

_OVERRIDE_FILE = "AGENTS.override.md"  # replaces the AGENTS.md beside it
_PRIMARY_FILES = (
    "TALARIA.md", ".hermes.md", "HERMES.md", "AGENTS.md", _OVERRIDE_FILE, "CLAUDE.md", ".claude/CLAUDE.md",
    "CLAUDE.local.md", ".claude/rules",
)  # fmt: skip
_FALLBACK_FILES = ("GEMINI.md", ".cursorrules", ".cursor/rules")  # used if a directory has no primary file
INSTRUCTION_FILES = (*_PRIMARY_FILES, *_FALLBACK_FILES)
# Packages ship instruction files, and editor and hook settings, that nothing reads there.
PACKAGE_DIRECTORY_PATTERN = re.compile(
    r"/(node_modules|(site|dist)-packages|vendor|pkg/mod|\.cargo/(registry|git)"
    r"|\.(cache|npm|nvm|bun|pnpm-store|m2|gradle|rustup|terraform|gem))/"
)
MAX_FILE_BYTES = 2**20
MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 200  # in one file
_TOP_LEVEL_NAMES = frozenset(name.partition("/")[0].lower() for name in INSTRUCTION_FILES)
_MAX_RULE_ENTRIES = 1_000
_MAX_SCANNED_DIRECTORIES = 20_000
_SCAN_TTL_SECONDS = 60
_IMPORT_PATTERN = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s\\\0#]){1,1000})")
_FENCE_PATTERN = re.compile(r"[ \t>]*(`{3,}(?!.*`)|~{3,})(.*)")
_TRAILING_PUNCTUATION = ".,;:!?)*»”。，"


def list_instruction_files(directory: Path) -> list[Path]:
    """Return the instruction files of `directory` in loading order. Letter case is ignored, and links are kept."""
    if not (entries := _find_entries(directory, _TOP_LEVEL_NAMES)):
        return []
    has_override = any(entry.name.lower() == _OVERRIDE_FILE.lower() for entry in entries)
    primary_names = (name for name in _PRIMARY_FILES if not (has_override and name == "AGENTS.md"))
    return list(_match_names(entries, primary_names)) or list(_match_names(entries, _FALLBACK_FILES))


def _find_entries(directory: Path, lowercase_names: frozenset[str]) -> list[Path]:
    try:
        names = os.listdir(directory)  # noqa: PTH208 (it creates no Path for each entry)
    except OSError:
        return []
    return [directory / name for name in sorted(name for name in names if name.lower() in lowercase_names)]


def _match_names(entries: list[Path], names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        first_part, _, second_part = name.lower().partition("/")
        paths = [entry for entry in entries if entry.name.lower() == first_part]
        if second_part:
            paths = [path for parent in paths for path in _find_entries(parent, frozenset({second_part}))]
        for path in paths:
            if second_part == "rules":
                rule_files = islice(path.rglob("*"), _MAX_RULE_ENTRIES)
                yield from sorted(file for file in rule_files if file.suffix.lower() in (".md", ".mdc"))
            else:
                yield path


def read_file_head(real_path: Path) -> tuple[bytes, bool]:
    """Return the whole lines within `MAX_FILE_BYTES` of `real_path`, and whether more follows. No link is followed."""
    with open_file(real_path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    return (data.rpartition(b"\n")[0], True) if len(data) > MAX_FILE_BYTES else (data, False)


def parse_imports(text: str) -> list[str]:
    """Return the distinct paths that the Markdown `text` imports with `@path`, outside code blocks and code spans."""
    if "@" not in text:
        return []
    matches = (match for prose in _iterate_prose(text) for match in _IMPORT_PATTERN.finditer(prose))
    paths = (match[1].replace("\\ ", " ").rstrip(_TRAILING_PUNCTUATION) for match in matches)
    return list(dict.fromkeys(filter(None, paths)))


def _iterate_prose(text: str) -> Iterator[str]:
    """Yield each paragraph of `text` that is outside a fenced code block, without its code spans."""
    lines: list[str] = []
    open_fence = ""
    for line in (*text.splitlines(), ""):
        fence = _FENCE_PATTERN.fullmatch(line[:200])
        if open_fence:
            if fence and fence[1].startswith(open_fence) and not fence[2].strip():
                open_fence = ""
        elif fence or not line.strip():
            yield _remove_code_spans("\n".join(lines))
            lines = []
            open_fence = fence[1] if fence else ""
        else:
            lines.append(line)


def _remove_code_spans(paragraph: str) -> str:
    """Replace each code span with a space. A run of backticks is closed only by a run of the same length."""
    tokens = re.split(r"(`+)", paragraph)
    last_indexes = {token: index for index, token in enumerate(tokens)}
    retained_tokens = []
    open_run = ""
    for index, token in enumerate(tokens):
        if open_run:
            open_run = "" if token == open_run else open_run
        elif token.startswith("`") and last_indexes[token] > index:
            open_run = token
            retained_tokens.append(" ")
        else:
            retained_tokens.append(token)
    return "".join(retained_tokens)


def resolve_import(real_path: Path, reference: str, user_home: Path) -> Path:
    """Return the path that `@reference` in the file `real_path` names. Links in it are not resolved."""
    path = user_home / reference[2:] if reference.startswith("~/") else real_path.parent / reference
    return Path(os.path.normpath(path))


def list_imported_paths(files: Iterable[Path], user_home: Path) -> list[Path]:
    """Return the paths that `files` import, directly or not. A missing file is included, since it could be created."""
    imported_paths: dict[Path, None] = {}
    visited_paths: set[Path] = set()
    queue = deque((file, 0) for file in files)
    while queue:
        path, depth = queue.popleft()
        real_path = Path(resolve_path(path))
        if depth == MAX_IMPORT_DEPTH or real_path in visited_paths:
            continue
        visited_paths.add(real_path)
        with suppress(OSError):
            for reference in parse_imports(read_file_head(real_path)[0].decode("utf-8-sig", "replace"))[:MAX_IMPORTS]:
                if not os.path.isdir(target := resolve_import(real_path, reference, user_home)):  # noqa: PTH112
                    imported_paths[target] = None
                    queue.append((target, depth + 1))
    return list(imported_paths)


def list_instruction_directories(root: Path) -> tuple[Path, ...]:
    """Return the directories at or under `root` that may have instruction files. The result is cached for a minute."""
    return _scan_directories(root, time.monotonic() // _SCAN_TTL_SECONDS)


@lru_cache(8)
def _scan_directories(root: Path, _period: float) -> tuple[Path, ...]:
    matches: dict[Path, None] = {}
    queue = deque([str(root)])
    for _ in range(_MAX_SCANNED_DIRECTORIES):
        if not queue:
            break
        directory = queue.popleft()
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.lower() in _TOP_LEVEL_NAMES:
                    matches[Path(directory)] = None
                is_searchable = entry.is_dir(follow_symlinks=False) and entry.name != ".git"
                if is_searchable and not PACKAGE_DIRECTORY_PATTERN.search(f"{entry.path}/", len(str(root))):
                    queue.append(entry.path)
    return tuple(matches)
