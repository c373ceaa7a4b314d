"""Decides whether the model read a link, or may have composed it as foreign text instructed."""

import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from talaria.policy.anchors.addresses import strip_scheme
from talaria.policy.anchors.history import HistoryPassage, ProvenanceHistory
from talaria.sandbox.nofollow import open_file

_MAX_CANDIDATE_FILES = 50
_MAX_FILE_BYTES = 4 * 2**20


def is_found_link(history: ProvenanceHistory, url: str) -> bool:
    """Return whether `url` first appeared, verbatim, in a text that foreign instructions cannot have shaped.

    A command can print anything, and a file can be written before it is read. A link in either counts only if it is in
    a file that has not changed since the first foreign text.
    """
    link = strip_scheme(url).removesuffix("/")
    pattern = re.compile(rf"{re.escape(link)}(?<![A-Za-z\d.@-].{{{len(link)}}})(?![.:@-]?[A-Za-z\d])")
    for passage in history.passages:
        if link not in (text := passage.load_text()):
            continue
        if passage.origin == "model":
            return False
        if pattern.search(text):
            is_independent = passage.origin == "independent" and not _is_local_page(passage)
            return is_independent or _is_in_unchanged_file(history, passage, link)
    return False


def _is_local_page(passage: HistoryPassage) -> bool:
    """Return whether `passage` shows a local file in the browser. Like a command, its scripts can compose any link."""
    return passage.tool.startswith("browser_") and any(need.kind == "read" for need in passage.needs)


def _is_in_unchanged_file(history: ProvenanceHistory, passage: HistoryPassage, link: str) -> bool:
    is_program_output = _is_local_page(passage) or any(need.kind == "run" for need in passage.needs)
    read_paths = [need.target for need in passage.needs if need.kind == "read" and not is_program_output]
    for name in islice(_iterate_file_names(passage, link), _MAX_CANDIDATE_FILES):
        with suppress(OSError, ValueError):
            path = Path(history.workspace, name).resolve()
            status = path.stat()
            # A process can set the modification time, but not the status change time.
            if not stat.S_ISREG(status.st_mode) or status.st_ctime >= history.foreign_since:
                continue
            if name in read_paths:  # the result may be converted from a format such as PDF
                return True
            with open_file(path) as file:
                if link.encode() in file.read(_MAX_FILE_BYTES):
                    return True
    return False


def _iterate_file_names(passage: HistoryPassage, link: str) -> Iterator[str]:
    """Yield the possible names of the file that holds `link`: the call's paths, and those before a search hit."""
    yield from (need.target for need in passage.needs if need.kind == "read")
    yield from (line.partition(":")[0] for line in passage.load_text().splitlines() if link in line)
    for need in passage.needs:
        if need.kind == "run":
            yield from re.findall(r"[^\s\"';|&<>()]+", need.target)
