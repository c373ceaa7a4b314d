"""Tracks the servers that commands started, which other commands in the same workspace may connect to."""

import errno
import os
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Literal

from talaria.sandbox.path_permissions import is_within
from talaria.sandbox.profile import SandboxProfile
from talaria.sandbox.shared_sockets import is_socket_shared, share_sockets

_MAX_REGISTERED_SOCKETS = 4096
_TCP_TABLES: dict[int, str] = {socket.AF_INET: "tcp", socket.AF_INET6: "tcp6"}
_LISTEN_STATE = "0A"
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_NLM_F_DUMP = 0x300
_NLMSG_DONE = 3


class ListeningSockets:
    def __init__(self, kept_directory: Path) -> None:
        self._kept_directory = kept_directory
        self.shared_directory: Path | None = None  # set by the supervisor of a kept process, to its own directory
        # Pairs of a workspace's temporary directory, which identifies it, and a socket's inode or address.
        self._registered: deque[tuple[str, object]] = deque(maxlen=_MAX_REGISTERED_SOCKETS)

    def listen(self, server: socket.socket, backlog: int, profile: SandboxProfile) -> None:
        if server.family != socket.AF_UNIX and not profile.network and not _get_bound_device(server):
            server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # restricts even 0.0.0.0 to loopback
        if server.family != socket.AF_UNIX and not profile.network and _get_bound_device(server) != b"lo":
            raise OSError(errno.ENETUNREACH, "")
        server.listen(backlog)
        self.register_socket(os.fstat(server.fileno()).st_ino, profile)

    def register_socket(self, inode: int, profile: SandboxProfile) -> None:
        self._registered.append((profile.temp_directory, inode))
        with suppress(OSError, struct.error):  # not a Unix socket
            self._registered.append((profile.temp_directory, _get_unix_address(inode)))
        if self.shared_directory:
            share_sockets(self.shared_directory, self._registered.copy())

    def get_port_owner(
        self, port: int, profile: SandboxProfile, *, ipv6_only: bool = False
    ) -> Literal["workspace", "other"] | None:
        """Return who started the servers on the local TCP `port`, or None if nothing listens on it."""
        if not (inodes := _find_listening_inodes(port, [socket.AF_INET6] if ipv6_only else _TCP_TABLES)):
            return None
        return "workspace" if all(self._is_registered(inode, profile) for inode in inodes) else "other"

    def authorize_unix_connect(
        self, name: bytes, profile: SandboxProfile, open_path: Callable[[bytes], int]
    ) -> int | None:
        """Raise `OSError` unless `profile` may connect to `name`. For a socket file, return its descriptor."""
        if name.startswith(b"\0"):
            if self._is_registered(name, profile):
                return None
            raise OSError(errno.EACCES, "")
        descriptor = open_path(name.partition(b"\0")[0])
        path = str(Path(f"/proc/self/fd/{descriptor}").readlink())
        file_status = os.fstat(descriptor)
        file_id = (os.major(file_status.st_dev) << 20 | os.minor(file_status.st_dev), file_status.st_ino & 0xFFFFFFFF)
        if (
            is_within(path, profile.temp_directory)
            or path in profile.socket_paths
            or self._is_registered(file_id, profile)
        ):
            return descriptor
        os.close(descriptor)
        raise OSError(errno.EACCES, "")

    def _is_registered(self, socket_id: object, profile: SandboxProfile) -> bool:
        entry = (profile.temp_directory, socket_id)
        return entry in self._registered or is_socket_shared(self._kept_directory, entry)


def _get_bound_device(server: socket.socket) -> bytes:
    return server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0")


def is_connected(inode: int) -> bool:
    return any(row[3] == "01" and int(row[9]) == inode for family in _TCP_TABLES for row in _read_socket_table(family))


def _read_socket_table(family: int) -> Iterator[list[str]]:
    with suppress(FileNotFoundError), Path("/proc/net", _TCP_TABLES[family]).open() as rows:
        yield from map(str.split, islice(rows, 1, None))


def _find_listening_inodes(port: int, families: Iterable[int]) -> list[int]:
    with suppress(OSError):  # this is much faster than /proc, but a kernel may lack it
        return [inode for family in families for inode in _query_listeners(family, port)]
    inodes: list[int] = []
    for family in families:
        # The kernel lists the listening sockets first.
        rows = takewhile(lambda row: row[3] == _LISTEN_STATE, _read_socket_table(family))
        inodes += (int(row[9]) for row in rows if int(row[1][-4:], 16) == port)
    return inodes


def _send_diagnostic_request(request: bytes, flags: int = 0) -> socket.socket:
    """Send `request` to sock_diag(7), and return the socket that has the response."""
    with ExitStack() as cleanup:
        netlink = cleanup.enter_context(
            socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG)
        )
        netlink.send(struct.pack("IHH8x", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST | flags) + request)
        cleanup.pop_all()
    return netlink


def _query_listeners(family: int, port: int) -> Iterator[int]:
    """Yield the inode of each TCP socket of `family` that listens on `port`."""
    request = struct.pack("BB2xI2s46x", family, socket.IPPROTO_TCP, 1 << int(_LISTEN_STATE, 16), port.to_bytes(2))
    with _send_diagnostic_request(request, _NLM_F_DUMP) as netlink:
        while True:
            response = netlink.recv(2**15)
            offset = 0
            while offset < len(response):
                size, message_type, error = struct.unpack_from("IH10xi", response, offset)
                if message_type == _NLMSG_DONE and not error:
                    return
                if message_type != _SOCK_DIAG_BY_FAMILY:
                    raise OSError(errno.ENOTSUP, "")
                local_port, inode = struct.unpack_from("20x2s62xI", response, offset)
                if int.from_bytes(local_port) == port:
                    yield inode
                offset += (size + 3) // 4 * 4


def _get_unix_address(inode: int) -> tuple[int, int] | bytes:
    """Return the abstract name of the Unix socket `inode`, or its file's device and inode, which survive a rename."""
    show_name_and_file = 3
    request = struct.pack("BB2xIIIq", socket.AF_UNIX, 0, 0xFFFFFFFF, inode, show_name_and_file, -1)
    with _send_diagnostic_request(request) as netlink:
        response = netlink.recv(512)
    if struct.unpack_from("H", response, 4)[0] != _SOCK_DIAG_BY_FAMILY:
        raise OSError(errno.ENOTSUP, "")
    (size,) = struct.unpack_from("H", response, 32)
    if (name := response[36 : 32 + size]).startswith(b"\0"):
        return name
    file_inode, device = struct.unpack_from("II", response, 36 + (size + 3) // 4 * 4)
    return device, file_inode
