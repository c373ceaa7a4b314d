"""Creates the sockets that a command without network access uses only to inspect this machine.

Java lists network interfaces through a UDP socket, Gradle binds one before it starts, and `ss` queries netlink.
"""

import ctypes
import errno
import socket
import struct
from contextlib import suppress

from talaria.sandbox.notification import CONTINUE, Syscall, inject_descriptor, send_response
from talaria.sandbox.path_permissions import AccessLevel
from talaria.sandbox.profile import SandboxProfile

_SOCKET_TYPE_MASK = 0xF
_SO_ATTACH_FILTER = 26
_SO_LOCK_FILTER = 44
_DROP_ALL_FILTER = struct.pack("HBBI", 0x06, 0, 0, 0)  # the BPF instruction "return 0"


def is_query_socket(syscall: Syscall, profile: SandboxProfile) -> bool:
    if syscall.name != "socket":
        return False
    is_datagram = syscall.arguments[1] & _SOCKET_TYPE_MASK == socket.SOCK_DGRAM
    return syscall.get_int_argument(0) == socket.AF_NETLINK or (is_datagram and not profile.network)


def create_query_socket(notify_fd: int, syscall: Syscall, profile: SandboxProfile) -> None:
    """Respond to the `socket` call `syscall`. A UDP socket that it returns can neither send nor receive."""
    family = syscall.get_int_argument(0)
    if profile.rules["/"] < AccessLevel.READ:  # a confined home must not see or occupy the ports of others
        raise OSError(errno.EACCES if family == socket.AF_NETLINK else errno.ENETUNREACH, "")
    if family == socket.AF_NETLINK:  # NETLINK_SOCK_DIAG shows what /proc/net shows
        send_response(notify_fd, syscall, flags=CONTINUE)
        return
    with socket.socket(family, syscall.get_int_argument(1)) as udp_socket:
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        code = ctypes.create_string_buffer(_DROP_ALL_FILTER)
        udp_socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(code)))
        udp_socket.setsockopt(socket.SOL_SOCKET, _SO_LOCK_FILTER, 1)
        with suppress(OSError):  # Linux returns ENOTCONN, but still disables sending permanently
            udp_socket.shutdown(socket.SHUT_WR)
        inject_descriptor(notify_fd, syscall, udp_socket.fileno(), syscall.arguments[1])
