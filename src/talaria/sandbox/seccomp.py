"""The seccomp filter. It denies the system calls that Landlock does not cover, or forwards them to the broker."""

import ctypes
import errno
import os
import signal
import socket
import struct
from collections.abc import Iterable
from functools import cache
from typing import Literal

from talaria.sandbox import syscalls
from talaria.sandbox.landlock import SCOPED_ABI, TRUNCATE_ABI
from talaria.sandbox.reaper import TAG_RLIMIT
from talaria.sandbox.staged_paths import CREATION_SYSCALLS
from talaria.sandbox.write_observer import ENTRY_SYSCALLS, OPEN_SYSCALLS, WRITE_FLAGS

METADATA_SYSCALLS = "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat"
# The index of each call's signal number argument.
SIGNAL_SYSCALLS = {"kill": 1, "tkill": 1, "tgkill": 2, "rt_sigqueueinfo": 1, "rt_tgsigqueueinfo": 2}
IPC_SYSCALLS = "shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semctl semtimedop"
# The index of each call's effective user id argument.
USER_SYSCALLS = {"setuid": 0, "setreuid": 1, "setresuid": 1}
TIOCGPTPEER = 0x5441
_DENIED_SYSCALLS = """
    add_key request_key keyctl bpf perf_event_open userfaultfd syslog setns file_setattr mq_open mq_unlink
"""
_XATTR_SYSCALLS = "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat"
_DENIED_IOCTLS = (
    0x5412,  # TIOCSTI injects terminal input
    0x541C,  # TIOCLINUX injects terminal input
    0x40086602,  # FS_IOC_SETFLAGS changes file attributes
    0x401C5820,  # FS_IOC_FSSETXATTR changes file attributes
)
# The level and name of each socket option that joins a multicast or anycast group, which is announced on the network.
_MULTICAST_JOIN_OPTIONS = (
    *((socket.IPPROTO_IP, option) for option in (35, 39, 42, 46)),
    *((socket.IPPROTO_IPV6, option) for option in (20, 27, 42, 46)),
)
_PREALLOCATION_IOCTLS = (0x40305828, 0x4030582A, 0x40305839)  # FS_IOC_RESVSP, FS_IOC_RESVSP64, FS_IOC_ZERO_RANGE
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, which frees space
_FASTOPEN = 0x20000000  # MSG_FASTOPEN makes a send connect implicitly
_X32 = 0x40000000  # the bit that marks the system calls of the x32 ABI
_ALL = 0xFFFFFFFF  # a mask that keeps all bits
_NEW_LISTENER = 8  # SECCOMP_FILTER_FLAG_NEW_LISTENER

# BPF opcodes.
_LOAD = 0x20
_AND = 0x54
_JUMP = 0x05
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
_MAX_LINEAR_SEARCH = 4  # system call numbers

# Filter actions.
_ALLOW = 0x7FFF0000
_BROKER = 0x7FC00000
_KILL = 0x80000000
_ERRNO = 0x50000

# How the broker obtains a command's socket: it duplicates it ("borrow") or, if that is forbidden, creates it ("make").
SocketMode = Literal["borrow", "make"] | None
ArgumentCondition = tuple[int, int, int]  # (argument index, mask, expected value of the masked argument)
FilterRule = tuple[str, int, tuple[ArgumentCondition, ...]]
Instruction = tuple[int, int, int, int]  # (opcode, offset if true, offset if false, operand)


def _make_rule(name: str, action: int, *conditions: ArgumentCondition) -> FilterRule:
    return name, action, conditions


def _generate_rules(
    abi: int,
    network: bool,
    brokers_files: bool,
    socket_mode: SocketMode,
    brokers_creation: bool,
    reports_writes: bool,
    has_ipc_namespace: bool,
) -> Iterable[FilterRule]:
    """Yield the filter's rules. The first matching rule applies.

    `brokers_files`, `socket_mode`, `brokers_creation` and `reports_writes` select the calls that the broker handles. An
    `abi` of 0 means bubblewrap without a broker.
    """
    deny = _ERRNO | errno.EPERM
    yield from (_make_rule(name, deny) for name in _DENIED_SYSCALLS.split())
    yield from (_make_rule(name, _ERRNO | errno.ENOTSUP) for name in _XATTR_SYSCALLS.split())
    yield _make_rule("io_uring_setup", _ERRNO | errno.ENOSYS)
    yield from (_make_rule("ioctl", deny, (1, _ALL, request)) for request in _DENIED_IOCTLS)
    yield _make_rule("setrlimit", deny, (0, _ALL, TAG_RLIMIT))
    yield _make_rule("prlimit64", _ALLOW, (2, _ALL, 0), (-2, _ALL, 0))
    yield _make_rule("prlimit64", deny, (1, _ALL, TAG_RLIMIT))
    yield _make_rule("prlimit64", _ALLOW, (0, _ALL, 0))
    yield _make_rule("prlimit64", deny)
    if brokers_files:
        yield from (_make_rule(name, _BROKER) for name in METADATA_SYSCALLS.split())
        yield _make_rule("ioctl", _BROKER, (1, _ALL, TIOCGPTPEER))
        for name, index in USER_SYSCALLS.items():
            yield from (_make_rule(name, _ALLOW, (index, _ALL, user_id)) for user_id in (os.geteuid(), _ALL))
            yield _make_rule(name, _BROKER)
        yield _make_rule("kill", _ALLOW, (1, _ALL, signal.SIGURG))  # PostgreSQL sends it for every wake-up
        yield _make_rule("kill", _BROKER)
    if abi and not has_ipc_namespace:
        yield from (_make_rule(name, _BROKER if brokers_files else deny) for name in IPC_SYSCALLS.split())
    if 0 < abi < TRUNCATE_ABI:
        yield _make_rule("truncate", _BROKER if brokers_files else deny)
        yield _make_rule("openat2", _ERRNO | errno.ENOSYS)
        for name, index in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, 3):
                yield _make_rule(name, deny, (index, os.O_TRUNC | 3, os.O_TRUNC | mode))
    if brokers_creation:
        for name, index in (("open", 1), ("openat", 2)):
            yield _make_rule(name, _BROKER, (index, os.O_CREAT, os.O_CREAT))
        yield from (_make_rule(name, _BROKER) for name in CREATION_SYSCALLS if name not in ("open", "openat"))
    if reports_writes:
        for name, index in OPEN_SYSCALLS.items():
            yield from (_make_rule(name, _BROKER, (index, flag, flag)) for flag in WRITE_FLAGS)
        yield from (_make_rule(name, _BROKER) for name in ENTRY_SYSCALLS)
    if 0 < abi < SCOPED_ABI and brokers_files:
        yield _make_rule("pidfd_send_signal", _ERRNO | errno.ENOSYS)
        for name, index in SIGNAL_SYSCALLS.items():
            yield from (
                _make_rule(name, _ALLOW, (index, _ALL, harmless_signal)) for harmless_signal in (0, signal.SIGURG)
            )
            yield _make_rule(name, _BROKER)
    socket_action = _BROKER if socket_mode == "make" else _ALLOW
    for socket_type in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):  # a datagram socket can send without `connect`
        yield _make_rule("socketpair", _ALLOW, (0, _ALL, socket.AF_UNIX), (1, 0xF, socket_type))
        if socket_mode:
            yield _make_rule("socket", socket_action, (0, _ALL, socket.AF_UNIX), (1, 0xF, socket_type))
    yield _make_rule("socket", _ALLOW, (0, _ALL, 16), (2, _ALL, 0))  # NETLINK_ROUTE, to list addresses
    if socket_mode:
        yield _make_rule("socket", _BROKER, (0, _ALL, 16), (2, _ALL, 4))  # NETLINK_SOCK_DIAG, to list sockets
    # NETLINK_AUDIT. PAM fails on any error except the one that a kernel without auditing returns.
    yield _make_rule("socket", _ERRNO | errno.EPROTONOSUPPORT, (0, _ALL, 16), (2, _ALL, 9))
    for family in (socket.AF_INET, socket.AF_INET6):
        if network and socket_mode == "borrow":  # the broker records that datagrams may have been sent
            for socket_type in (socket.SOCK_DGRAM, socket.SOCK_RAW):
                yield _make_rule("socket", _BROKER, (0, _ALL, family), (1, 0xF, socket_type))
        if network or not abi:
            yield _make_rule("socket", _ALLOW, (0, _ALL, family))
        elif socket_mode:
            for protocol in (0, socket.IPPROTO_UDP):  # see `create_query_socket`
                yield _make_rule("socket", _BROKER, (0, _ALL, family), (1, 0xF, socket.SOCK_DGRAM), (2, _ALL, protocol))
            for protocol in (0, socket.IPPROTO_TCP):
                yield _make_rule(
                    "socket", socket_action, (0, _ALL, family), (1, 0xF, socket.SOCK_STREAM), (2, _ALL, protocol)
                )
        yield _make_rule("socket", _ERRNO | errno.ENETUNREACH, (0, _ALL, family))
    yield from (_make_rule(name, _ERRNO | errno.EACCES) for name in ("socket", "socketpair"))
    if socket_mode:
        yield _make_rule("connect", _BROKER)
        yield _make_rule("listen", _BROKER)
        if socket_mode == "make":
            yield _make_rule("bind", _BROKER)
        for level, option in () if network else _MULTICAST_JOIN_OPTIONS:
            yield _make_rule("setsockopt", _ERRNO | errno.ENETUNREACH, (1, _ALL, level), (2, _ALL, option))
        fast_open_action = _BROKER if network else _ERRNO | errno.ENOTSUP
        for name, index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            yield _make_rule(name, fast_open_action, (index, _FASTOPEN, _FASTOPEN))


def _generate_preallocation_rules() -> Iterable[FilterRule]:
    """Yield rules that deny taking disk space without writing. That is too fast to meter, and can pass RLIMIT_FSIZE.

    Programs then write zeros, as on a file system without preallocation.
    """
    yield _make_rule("fallocate", _ALLOW, (1, _ALL, _PUNCH_HOLE))
    yield _make_rule("fallocate", _ERRNO | errno.ENOTSUP)
    yield from (_make_rule("ioctl", _ERRNO | errno.ENOTSUP, (1, _ALL, request)) for request in _PREALLOCATION_IOCTLS)


@cache
def compile_filter(
    abi: int,
    network: bool,
    brokers_files: bool = False,
    socket_mode: SocketMode = None,
    *,
    brokers_creation: bool = False,
    reports_writes: bool = False,
    has_ipc_namespace: bool = False,
    can_preallocate: bool = True,
) -> bytes:
    numbers = syscalls.get_syscall_numbers()
    code = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, syscalls.AUDIT_ARCHITECTURES[os.uname().machine]),
        (_RETURN, 0, 0, _KILL),
    ]
    code += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), (_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    rules = [
        *_generate_rules(abi, network, brokers_files, socket_mode, brokers_creation, reports_writes, has_ipc_namespace),
        *(() if can_preallocate else _generate_preallocation_rules()),
    ]
    blocks: dict[int, list[Instruction]] = {}
    for name, action, conditions in rules:
        if name in numbers:
            blocks.setdefault(numbers[name], []).extend(_compile_rule(action, conditions))
    code += _compile_search(sorted(blocks.items()))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def _compile_rule(action: int, conditions: tuple[ArgumentCondition, ...]) -> list[Instruction]:
    """Return code that returns `action` if all `conditions` hold, and otherwise continues after its end."""
    code = [(_RETURN, 0, 0, action)]
    for index, mask, value in conditions:
        offset = 16 + 8 * abs(index) + (4 if index < 0 else 0)  # a negative index selects the upper 32 bits
        masking = [] if mask == _ALL else [(_AND, 0, 0, mask)]
        code[:0] = [(_LOAD, 0, 0, offset), *masking, (_IF_EQUAL, 0, len(code), value)]
    return code


def _compile_search(blocks: list[tuple[int, list[Instruction]]]) -> list[Instruction]:
    """Return a binary search that runs the block for the loaded system call number. `blocks` is sorted by number.

    At each installation the kernel emulates the filter for every number, which is slow with a linear search.
    """
    if len(blocks) > _MAX_LINEAR_SEARCH:
        middle = len(blocks) // 2
        lower_half = _compile_search(blocks[:middle])
        branch = [(_IF_AT_LEAST, 0, 1, blocks[middle][0]), (_JUMP, 0, 0, len(lower_half))]
        return [*branch, *lower_half, *_compile_search(blocks[middle:])]
    allow = (_RETURN, 0, 0, _ALLOW)
    code = []
    for number, block in blocks:
        body = block[:1] if block[0][0] == _RETURN else [*block, allow]
        code += [(_IF_EQUAL, 0, len(body), number), *body]
    return [*code, allow]


def install_filter(code: bytes, *, listen: bool) -> int:
    """Install the filter `code` on the calling thread. With `listen`, return the broker's notification descriptor."""
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    return syscalls.invoke_syscall("seccomp", 1, _NEW_LISTENER if listen else 0, header)
