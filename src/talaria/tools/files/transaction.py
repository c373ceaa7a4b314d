"""Edits several text files in memory, then writes all of them or none."""

import codecs
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from talaria.core.errors import ToolError
from talaria.runtime.scope import Context
from talaria.sandbox.nofollow import open_directory, open_file, open_file_at, stat_at
from talaria.sandbox.temp_directories import prepare_directory
from talaria.tools.files.atomic_write import get_fingerprint, replace_file
from talaria.tools.files.encoding import BLOCK_CHARS, HEAD_BYTES, detect_encoding, is_binary
from talaria.tools.files.path_resolution import normalize_unicode
from talaria.tools.files.paths import format_path, translate_os_errors

MAX_EDIT_BYTES = 16 * 2**20
_MAX_TOTAL_BYTES = 4 * MAX_EDIT_BYTES


class FileContent:
    """The bytes of a file. They are produced in chunks on demand, so that a large file is in memory only as text."""

    def __init__(self, iterate_chunks: Callable[[], Iterable[bytes]]) -> None:
        self.iterate_chunks = iterate_chunks
        digest = hashlib.sha256()
        self.byte_count = 0
        for chunk in iterate_chunks():
            digest.update(chunk)
            self.byte_count += len(chunk)
        self.digest = digest.digest()


def _encode_chunks(text: str, bom: bytes, codec: str) -> Iterator[bytes]:
    yield bom
    encoder = codecs.getincrementalencoder(codec)("surrogateescape")
    for start in range(1 if bom and text.startswith("\ufeff") else 0, len(text), BLOCK_CHARS):
        yield encoder.encode(text[start : start + BLOCK_CHARS])
    yield encoder.encode("", final=True)


@dataclass
class EditedFile:
    """One file of a transaction. A text of None means that the file does not exist."""

    path: Path
    name: str
    codec: str
    bom: bytes = b""
    old_content: FileContent | None = None
    is_lossless: bool = True  # encoding `old_text` gives the bytes that were read
    old_status: os.stat_result | None = None
    old_text: str | None = None
    text: str | None = None
    mode: int = 0o666  # applies if the file is created
    replacement_count: int = 0
    is_changed: bool = False  # set by the commit

    def encode_text(self, text: str) -> FileContent:
        """Raise `UnicodeError` if `codec` cannot represent `text`."""
        return FileContent(partial(_encode_chunks, text, self.bom, self.codec))


class EditTransaction:
    def __init__(self, ctx: Context, encoding: str) -> None:
        self._ctx = ctx
        self._encoding = encoding
        self._approved_paths = {Path(need.target) for need in ctx.needs if need.kind == "write"}
        self.files: dict[Path, EditedFile] = {}

    def load_file(self, path: Path, *, must_exist: bool) -> EditedFile:
        """Return the file at the resolved `path`, with the edits that this transaction has made so far."""
        name = format_path(self._ctx.workspace, path)
        if path not in self._approved_paths:
            raise ToolError(f"The path {name} has changed since it was checked. Try again.")
        with translate_os_errors(self._ctx, "write", path):
            if (file := self.files.get(path)) is None:
                if normalize_unicode(str(path)) in (normalize_unicode(str(other)) for other in self.files):
                    raise ToolError(f"{name} is spelled in two Unicode forms. Use one.", "arguments")
                file = self.files[path] = self._read_file(path, name)
            if must_exist and file.text is None:
                raise FileNotFoundError
        return file

    def _read_file(self, path: Path, name: str) -> EditedFile:
        try:
            source = open_file(path)
        except FileNotFoundError:
            return EditedFile(path, name, detect_encoding(b"", self._encoding)[1])
        with source:
            status = os.fstat(source.fileno())
            data = source.read(MAX_EDIT_BYTES + 1)
        if len(data) > MAX_EDIT_BYTES or is_binary(data[:HEAD_BYTES], self._encoding):
            raise ToolError(f"{name} is binary or over {MAX_EDIT_BYTES // 2**20} MiB. Change it through the terminal.")
        loaded_bytes = sum(file.old_content.byte_count for file in self.files.values() if file.old_content)
        if len(data) + loaded_bytes > _MAX_TOTAL_BYTES:
            raise ToolError(f"The files are over {_MAX_TOTAL_BYTES // 2**20} MiB together. Use several calls.")
        if any(file.old_status and os.path.samestat(file.old_status, status) for file in self.files.values()):
            raise ToolError(f"{name} is the same file as another path in this call. Use one path.", "arguments")
        bom, codec = detect_encoding(data, self._encoding)
        text = str(memoryview(data)[len(bom) :], codec, "surrogateescape")
        mode = stat.S_IMODE(status.st_mode)
        file = EditedFile(path, name, codec, bom, old_status=status, old_text=text, text=text, mode=mode)
        with suppress(UnicodeError):
            file.old_content = file.encode_text(text)
        if not file.old_content or file.old_content.digest != hashlib.sha256(data).digest():
            file.old_content = FileContent(lambda: [data])
            file.is_lossless = False
        return file

    def commit(self) -> None:
        """Write the changed files. If a write fails, restore the files that were already written."""
        files = sorted(self.files.values(), key=lambda file: file.text is None)  # deletions come last
        writes = [(file, None if file.text is None else file.encode_text(file.text)) for file in files]
        temp_directory = self._ctx.runtime.policy.get_path_permissions(self._ctx.workspace).temp_directory
        if any(file.path.is_relative_to(temp_directory) for file in files):
            prepare_directory(temp_directory)
        try:
            for file, content in writes:
                if (content and content.digest) != (file.old_content and file.old_content.digest):
                    with translate_os_errors(self._ctx, "write", file.path):
                        _write_file(file, content, is_rollback=False)
                    file.is_changed = True
        except ToolError as error:
            if not any(file.is_changed for file in files):
                raise
            raise ToolError(f"{error} {self._roll_back()}") from None

    def _roll_back(self) -> str:
        """Restore the changed files, and return a sentence on the outcome."""
        for file in self.files.values():
            if file.is_changed:
                with suppress(OSError, ToolError):
                    _write_file(file, file.old_content, is_rollback=True)
                    file.is_changed = False
        if names := [file.name for file in self.files.values() if file.is_changed]:
            return f"These files were changed, and could not be restored: {', '.join(names)}."
        return "The other files were restored."


def _write_file(file: EditedFile, content: FileContent | None, *, is_rollback: bool) -> None:
    """Write `content` to `file`, or delete it if `content` is None."""
    name = file.path.name
    with open_directory(file.path.parent, create=content is not None) as directory_fd:
        status = stat_at(directory_fd, name)
        if not is_rollback and get_fingerprint(status) != get_fingerprint(file.old_status):
            raise ToolError(f"{file.name} was changed by someone else just now. It was not written; read it again.")
        if content is None:
            os.unlink(name, dir_fd=directory_fd)
        elif status is None:
            replace_file(directory_fd, name, content.iterate_chunks(), None, file.mode)
        else:
            with open_file_at(directory_fd, name, writable=True) as old:
                replace_file(directory_fd, name, content.iterate_chunks(), old)
