"""Shares the listening sockets of a kept process with the other Talaria processes of its home."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from talaria.util.locks import is_locked

KEPT_DIRECTORY = "run/kept"  # relative to the home; it has one subdirectory for each kept process
SUPERVISOR_LOCK_NAME = "lock"  # locked exclusively for as long as the supervisor lives
_SOCKETS_NAME = "sockets"

type SocketEntry = tuple[str, object]  # a workspace's temporary directory, and a socket's inode or address


def share_sockets(process_directory: Path, entries: Iterable[SocketEntry]) -> None:
    """Replace the entries that are stored in `process_directory`, atomically."""
    staged_path = process_directory / f"{_SOCKETS_NAME}.new"
    with suppress(OSError):  # on a full disk, other commands need a grant to connect
        staged_path.write_text("\n".join(map(ascii, entries)))
        staged_path.replace(process_directory / _SOCKETS_NAME)


def is_socket_shared(kept_directory: Path, entry: SocketEntry) -> bool:
    """Return whether a live supervisor under `kept_directory` has shared `entry`."""
    for path in kept_directory.glob(f"*/{_SOCKETS_NAME}"):
        with suppress(OSError):  # it was removed concurrently
            is_listed = ascii(entry) in path.read_text().splitlines()
            if is_listed and is_locked(path.with_name(SUPERVISOR_LOCK_NAME), exclusively=True):
                return True
    return False
