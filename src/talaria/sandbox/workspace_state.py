"""The state that the running commands of one workspace share: their tags, IPC objects and additional users."""

import os
import stat
import struct
from contextlib import suppress
from pathlib import Path

from talaria.sandbox import reaper, syscalls
from talaria.sandbox.notification import Syscall, close_on_exit
from talaria.sandbox.system_v_ipc import IpcRegistry

_ACL_ATTRIBUTE = "system.posix_acl_access"
_ACL_VERSION = 2
_ACL_USER_OBJ = 0x01
_ACL_USER = 0x02
_ACL_GROUP_OBJ = 0x04
_ACL_MASK = 0x10
_ACL_OTHER = 0x20
_ACL_UNDEFINED_ID = 0xFFFFFFFF
_MAX_ADDITIONAL_USERS = 16

# By temporary directory, which identifies a home and a workspace. An entry exists only while one of its commands runs.
_states: dict[str, WorkspaceState] = {}


class WorkspaceState:
    def __init__(self, temp_directory: str) -> None:
        self.ipc_registry = IpcRegistry()
        self._temp_directory = Path(temp_directory)
        self._accepts_signals: dict[int, bool] = {}  # by the tag of each running command
        self._user_ids: set[int] = set()

    @classmethod
    def register_command(cls, temp_directory: str, process_tag: int, *, shares_signals: bool) -> WorkspaceState:
        """Return the state of the workspace. Commands with `shares_signals` may signal each other."""
        state = _states.setdefault(temp_directory, cls(temp_directory))
        state._accepts_signals[process_tag] = shares_signals
        return state

    def unregister_command(self, process_tag: int) -> None:
        del self._accepts_signals[process_tag]
        if self._accepts_signals:
            return
        del _states[str(self._temp_directory)]
        self.ipc_registry.remove_all_objects()
        if self._user_ids:
            self._unshare_temp_directory()

    def signal_other_command(self, syscall: Syscall, sender_tag: int) -> bool:
        """Perform the `kill` call `syscall` if its target belongs to another command. Return whether it does."""
        target = syscall.get_int_argument(0)
        tags = {tag for tag, accepts in self._accepts_signals.items() if accepts and tag != sender_tag}
        if not tags or not self._accepts_signals[sender_tag] or target in (0, -1) or syscall.is_in_pid_namespace():
            return False
        was_sent = False
        for pid in [target] if target > 0 else reaper.find_group_pids(-target):
            # Opening the descriptor first prevents a signal to a process that reuses `pid` after the check.
            with suppress(OSError), close_on_exit(syscalls.open_pidfd(pid)) as pidfd:
                if reaper.get_process_tag(pid) in tags:
                    syscalls.invoke_syscall("pidfd_send_signal", pidfd, syscall.get_int_argument(1), 0, 0)
                    was_sent = True
        return was_sent

    def share_temp_directory(self, user_id: int) -> None:
        """Let `user_id`, to which a root command switches, use the temporary directory as it would use /tmp."""
        if user_id <= 0 or user_id in self._user_ids or len(self._user_ids) >= _MAX_ADDITIONAL_USERS:
            return
        self._user_ids.add(user_id)
        entries = [
            (_ACL_USER_OBJ, 0o7, _ACL_UNDEFINED_ID),
            *((_ACL_USER, 0o7, shared_id) for shared_id in sorted(self._user_ids)),
            (_ACL_GROUP_OBJ, 0, _ACL_UNDEFINED_ID),
            (_ACL_MASK, 0o7, _ACL_UNDEFINED_ID),
            (_ACL_OTHER, 0, _ACL_UNDEFINED_ID),
        ]
        acl = struct.pack("<I", _ACL_VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
        with suppress(OSError):  # without ACL support, the directory stays private
            os.setxattr(self._temp_directory, _ACL_ATTRIBUTE, acl)
            self._temp_directory.chmod(0o770 | stat.S_ISVTX)  # with an ACL, the group bits are its mask
            self._temp_directory.parent.chmod(0o711)

    def _unshare_temp_directory(self) -> None:
        with suppress(OSError):
            self._temp_directory.chmod(0o700)
            os.removexattr(self._temp_directory, _ACL_ATTRIBUTE)
        parent = self._temp_directory.parent
        with suppress(OSError):  # the sticky bit marks a directory that is still shared, possibly by another process
            if not any(path.lstat().st_mode & stat.S_ISVTX for path in parent.iterdir()):
                parent.chmod(0o700)
