"""Helpers for backups and exports: atomic file creation, and safe reading of untrusted tar archives."""

import io
import json
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from talaria.config.archive_keys import ArchiveDecryptor, ArchiveEncryptor
from talaria.config.archive_registry import EXPORT_TAR_NAME, register_archive
from talaria.config.restore_journal import sync_directory
from talaria.config.staging import create_staging_directory
from talaria.core.errors import UsageError
from talaria.util.source_files import copy_content

ENCRYPTED_SUFFIX = ".encrypted"
_ENCRYPTED_HEADERS = {"comment": "encrypted by Talaria"}  # a user's file may have the suffix too
_SPOOL_BYTES = 2**22


@contextmanager
def create_file_atomically(target: Path, prefix: str, root: Path) -> Iterator[Path]:
    """Yield an empty private file that replaces `target` if the block succeeds.

    The file is in a staging directory that is registered in the data directory `root`.
    """
    with create_staging_directory(target.parent, prefix, root) as staging_directory:
        temp_path = staging_directory / EXPORT_TAR_NAME  # gzip stores this name, which identifies an export
        temp_path.touch(0o600)
        yield temp_path
        register_archive(root, target)
        publish_file(temp_path, target)


def publish_file(temp_path: Path, target: Path) -> None:
    """Flush `temp_path` to disk, then rename it to `target`."""
    with temp_path.open("rb") as file:
        os.fsync(file.fileno())
    temp_path.replace(target)
    sync_directory(target.parent)


def add_tar_member(
    archive: tarfile.TarFile,
    member: tarfile.TarInfo,
    source: IO[bytes],
    spool_directory: Path,
    encryptor: ArchiveEncryptor | None = None,
) -> None:
    """Read `source` completely before writing the header, so a file that shrinks or fails cannot corrupt `archive`."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(spool_directory)) as spool:
        if encryptor:
            member.name += ENCRYPTED_SUFFIX
            member.pax_headers = dict(_ENCRYPTED_HEADERS)
            copy_encrypted_content(source, spool, spool_directory, encryptor)
        else:
            copy_content(source, spool)
        member.size = spool.tell()
        spool.seek(0)
        archive.addfile(member, spool)


def copy_encrypted_content(
    source: IO[bytes], target: IO[bytes], spool_directory: Path, encryptor: ArchiveEncryptor
) -> None:
    """Like `copy_content`, but encrypt. The plaintext spool has no name, so no command can open it."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(spool_directory)) as spool:
        copy_content(source, spool)
        spool.seek(0)
        encryptor.encrypt_stream(spool, target)


def get_member_name(member: tarfile.TarInfo) -> str:
    """Return the name of the file in `member`, without the suffix that encryption added."""
    return member.name.removesuffix(ENCRYPTED_SUFFIX) if _is_encrypted(member) else member.name


def should_omit_member(member: tarfile.TarInfo, decryptor: ArchiveDecryptor) -> bool:
    """Return whether `member` is a secret that `decryptor` omits, and record it there if so."""
    if is_omitted := decryptor.omits_secrets and _is_encrypted(member):
        decryptor.omitted_names.append(get_member_name(member).partition("/")[2])
    return is_omitted


def extract_tar_member(
    archive: tarfile.TarFile, member: tarfile.TarInfo, target: IO[bytes], decryptor: ArchiveDecryptor
) -> None:
    """Write the content of the regular file `member` to `target`."""
    content = archive.extractfile(member)
    assert content
    if _is_encrypted(member):
        decryptor.decrypt_stream(content, target)
    else:
        shutil.copyfileobj(content, target)


def _is_encrypted(member: tarfile.TarInfo) -> bool:
    return _ENCRYPTED_HEADERS.items() <= member.pax_headers.items()


def add_origin_member(archive: tarfile.TarFile, top_directory: str, home_path: Path) -> None:
    """Record where the home was, so that an import can rewrite the paths that lead into it."""
    from talaria.config.relocation import ORIGIN_FILE, get_path_aliases

    content = json.dumps(get_path_aliases(home_path)).encode()
    member = tarfile.TarInfo(f"{top_directory}/{ORIGIN_FILE}")
    member.size = len(content)
    member.mtime = int(time.time())
    archive.addfile(member, io.BytesIO(content))


def iterate_tar_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Iterate in constant memory: `TarFile` would cache every header, each with up to 1 MiB of names."""
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        yield member


@contextmanager
def open_import_archive(source: Path) -> Iterator[tarfile.TarFile]:
    """Open the .tar.gz file `source`. Corruption, or a `ValueError` in the block, is raised as a `UsageError`."""
    try:
        with tarfile.open(source, "r:gz", tarinfo=_BoundedTarInfo) as archive:
            yield archive
    except (tarfile.TarError, EOFError, zlib.error, OSError, ValueError, RecursionError) as error:
        raise UsageError(t"Cannot import {source}: {error}.") from None
    except MemoryError:
        raise UsageError(t"Cannot import {source}: it needs more memory than this process may use.") from None


class _BoundedTarInfo(tarfile.TarInfo):
    """Rejects oversized headers. `tarfile` would read a long name or an extended header of any size into memory."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size > 2**20 and not self.isreg():
            raise tarfile.TarError("a header is larger than 1 MiB")
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return member
