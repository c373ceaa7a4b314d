"""Performs the system calls of a sandboxed command that kernel rules cannot evaluate.

Landlock does not cover a file's mode, owner or timestamps, and a seccomp filter cannot read a socket address. The
command could modify such arguments after they are checked, so the broker copies the arguments, checks the copy, and
performs the call itself. A call may continue only if the checked arguments are integers.
"""

import asyncio
import errno
import fcntl
import os
import select
import stat
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from talaria.sandbox import syscalls
from talaria.sandbox.landlock import SCOPED_ABI
from talaria.sandbox.notification import (
    AT_CWD,
    CONTINUE,
    ID_VALID,
    RECEIVE,
    Syscall,
    close_on_exit,
    inject_descriptor,
    send_response,
)
from talaria.sandbox.path_permissions import AccessLevel, look_up_level
from talaria.sandbox.profile import SandboxProfile
from talaria.sandbox.query_sockets import create_query_socket, is_query_socket
from talaria.sandbox.reaper import find_group_pids, get_process_tag
from talaria.sandbox.seccomp import IPC_SYSCALLS, SIGNAL_SYSCALLS, USER_SYSCALLS
from talaria.sandbox.socket_broker import SOCKET_SYSCALLS, SocketBroker
from talaria.sandbox.staged_paths import CREATION_SYSCALLS, StagedPath, handle_creation_syscall
from talaria.sandbox.workspace_state import WorkspaceState
from talaria.sandbox.write_observer import ENTRY_SYSCALLS, OPEN_SYSCALLS, WriteObserver

_NO_FOLLOW = 0x100
_EMPTY_PATH = 0x1000
_PATH_MAX = 4096

# The attribute that each call changes, then the argument indexes of its descriptor, path, value and flags.
_METADATA_SYSCALLS: dict[str, tuple[str, int | None, int | None, int, int | None]] = {
    "chmod": ("mode", None, 0, 1, None),
    "fchmod": ("mode", 0, None, 1, None),
    "fchmodat": ("mode", 0, 1, 2, None),
    "fchmodat2": ("mode", 0, 1, 2, 3),
    "chown": ("owner", None, 0, 1, None),
    "lchown": ("owner", None, 0, 1, None),
    "fchown": ("owner", 0, None, 1, None),
    "fchownat": ("owner", 0, 1, 2, 4),
    "utime": ("times", None, 0, 1, None),
    "utimes": ("times", None, 0, 1, None),
    "futimesat": ("times", 0, 1, 2, None),
    "utimensat": ("times", 0, 1, 2, 3),
    "truncate": ("size", None, 0, 1, None),
}


class SyscallBroker:
    """Handles the seccomp notifications of one sandboxed command."""

    def __init__(
        self,
        notify_fd: int,
        profile: SandboxProfile,
        socket_broker: SocketBroker,
        process_tag: int,
        staged_paths: Sequence[StagedPath] = (),
        write_observer: WriteObserver | None = None,
        *,
        shares_signals: bool = False,
    ) -> None:
        """`shares_signals` lets the command signal, and be signalled by, the workspace's other such commands."""
        self._staged_paths = staged_paths
        self._write_observer = write_observer
        if write_observer:
            write_observer.is_attached = True
        self._workspace_state = WorkspaceState.register_command(
            profile.temp_directory, process_tag, shares_signals=shares_signals
        )
        self._fd = notify_fd
        self._sandbox_profile = profile
        self._socket_broker = socket_broker
        self._process_tag = process_tag
        self._syscall_names = {number: name for name, number in syscalls.get_syscall_numbers().items()}
        self._poll = select.poll()
        self._loop = asyncio.get_running_loop()
        self._poll.register(notify_fd, select.POLLIN)
        self._loop.add_reader(notify_fd, self._handle_notification)

    def close(self) -> None:
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1
            self._workspace_state.unregister_command(self._process_tag)
        self._socket_broker.close()

    def _handle_notification(self) -> None:
        events = dict(self._poll.poll(0)).get(self._fd, 0)
        if not events & select.POLLIN:  # receiving would block
            if events & select.POLLHUP:
                self.close()
            return
        with suppress(FileNotFoundError, InterruptedError):  # the caller died or was interrupted
            record = bytearray(80)
            fcntl.ioctl(self._fd, RECEIVE, record)
            notification_id, thread_id, syscall_number, *arguments = struct.unpack("QI4xi12x6Q", record)
            syscall = Syscall(notification_id, thread_id, self._syscall_names[syscall_number], tuple(arguments))
            try:
                self._handle_syscall(syscall)
            except OSError as error:
                send_response(self._fd, syscall, error=error.errno or errno.EACCES)
            except ValueError, OverflowError, IndexError, struct.error:
                send_response(self._fd, syscall, error=errno.EINVAL)

    def _handle_syscall(self, syscall: Syscall) -> None:
        is_entry_syscall = syscall.name in OPEN_SYSCALLS or syscall.name in ENTRY_SYSCALLS
        if self._write_observer and (is_entry_syscall or syscall.name in _METADATA_SYSCALLS):
            self._write_observer.handle_write()
        if syscall.name in SIGNAL_SYSCALLS:
            self._handle_signal(syscall)
        elif syscall.name in USER_SYSCALLS:  # the kernel decides whether the caller may switch
            if os.geteuid() == 0 and self._sandbox_profile.rules["/"] >= AccessLevel.READ:
                self._workspace_state.share_temp_directory(syscall.get_int_argument(USER_SYSCALLS[syscall.name]))
            send_response(self._fd, syscall, flags=CONTINUE)
        elif syscall.name in IPC_SYSCALLS.split():
            self._workspace_state.ipc_registry.handle_syscall(self._fd, syscall)
        elif syscall.name in CREATION_SYSCALLS and self._staged_paths:
            handle_creation_syscall(self._fd, syscall, self._staged_paths)
        elif is_query_socket(syscall, self._sandbox_profile):
            create_query_socket(self._fd, syscall, self._sandbox_profile)
        elif syscall.name in SOCKET_SYSCALLS:
            self._socket_broker.handle_syscall(self._fd, syscall)
        elif syscall.name == "ioctl":  # TIOCGPTPEER; /dev/pts itself is denied, because it has the user's terminals
            fdinfo = Path(f"/proc/{syscall.thread_id}/fdinfo/{syscall.get_int_argument(0)}").read_text()
            pty_index = int(fdinfo.partition("tty-index:")[2].split()[0])
            with close_on_exit(os.open(f"/dev/pts/{pty_index}", os.O_RDWR | os.O_NOCTTY)) as peer:
                inject_descriptor(self._fd, syscall, peer, syscall.arguments[2])
        elif syscall.name in _METADATA_SYSCALLS:
            self._change_metadata(syscall)
            send_response(self._fd, syscall)
        elif is_entry_syscall:  # Landlock still checks it
            send_response(self._fd, syscall, flags=CONTINUE)
        else:
            raise OSError(errno.ENOTSUP, "")

    def _handle_signal(self, syscall: Syscall) -> None:
        target = syscall.get_int_argument(0)
        if syscall.name == "kill":
            if syscall.get_int_argument(1) == 0 and not syscall.is_in_pid_namespace():
                # Programs check a pid file this way, and take EPERM to mean that the lock is stale.
                os.kill(target, 0)
                send_response(self._fd, syscall)
                return
            if self._workspace_state.signal_other_command(syscall, self._process_tag):
                send_response(self._fd, syscall)
                return
        if syscalls.get_landlock_abi() < SCOPED_ABI:  # otherwise the kernel keeps signals inside the sandbox
            pids = find_group_pids(-target) if target < -1 else [target or syscall.thread_id]
            if target == -1 or any(get_process_tag(pid) != self._process_tag for pid in pids):
                raise OSError(errno.EPERM, "")
            if not pids:
                raise OSError(errno.ESRCH, "")
        send_response(self._fd, syscall, flags=CONTINUE)  # its arguments are integers that cannot change

    def _change_metadata(self, syscall: Syscall) -> None:
        attribute, fd_index, path_index, value_index, flags_index = _METADATA_SYSCALLS[syscall.name]
        if syscall.name == "lchown":
            flags = _NO_FOLLOW
        else:
            flags = 0 if flags_index is None else syscall.get_int_argument(flags_index)
        has_path = path_index is not None and syscall.arguments[path_index] != 0
        path = syscall.read_memory(path_index or 0, _PATH_MAX).partition(b"\0")[0] if has_path else b""
        if has_path and not path and not flags & _EMPTY_PATH:
            raise OSError(errno.ENOENT, "")
        directory_fd = AT_CWD if fd_index is None else syscall.get_int_argument(fd_index)
        with close_on_exit(syscall.open_path(path, directory_fd, follow=not flags & _NO_FOLLOW)) as descriptor:
            fd_path = f"/proc/self/fd/{descriptor}"
            file_status = os.fstat(descriptor)
            real_path = str(Path(fd_path).readlink())
            is_shared = real_path == "/dev/shm" or stat.S_ISCHR(file_status.st_mode)
            if (
                real_path.startswith("/")
                and file_status.st_nlink
                and (is_shared or look_up_level(self._sandbox_profile.rules, real_path) < AccessLevel.WRITE)
            ):
                raise OSError(errno.EACCES, "")
            fcntl.ioctl(self._fd, ID_VALID, struct.pack("Q", syscall.id))
            if attribute == "mode":
                Path(fd_path).chmod(syscall.arguments[value_index] & 0o7777)
            elif attribute == "owner":
                os.chown(fd_path, syscall.get_int_argument(value_index), syscall.get_int_argument(value_index + 1))
            elif attribute == "size":
                os.truncate(fd_path, syscall.arguments[value_index])
            else:
                syscalls.invoke_syscall("utimensat", AT_CWD, fd_path.encode(), _read_timespecs(syscall, value_index), 0)


def _read_timespecs(syscall: Syscall, index: int) -> bytes | None:
    if not syscall.arguments[index]:
        return None
    if syscall.name == "utime":
        access_time, modification_time = struct.unpack("2q", syscall.read_memory(index, 16))
        return struct.pack("4q", access_time, 0, modification_time, 0)
    times = struct.unpack("4q", syscall.read_memory(index, 32))
    nanoseconds_per_unit = 1 if syscall.name == "utimensat" else 1000
    return struct.pack("4q", times[0], times[1] * nanoseconds_per_unit, times[2], times[3] * nanoseconds_per_unit)
