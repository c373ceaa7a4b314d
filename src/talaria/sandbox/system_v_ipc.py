"""Gives each workspace its own System V shared memory, semaphores and message queues.

The broker creates every object without a key and remembers the key itself, so a command can neither find nor occupy the
key of another program. A call that names an object by its id runs only if the workspace created that object.
"""

import errno
import os
from contextlib import suppress
from typing import NamedTuple

from talaria.sandbox import syscalls
from talaria.sandbox.notification import CONTINUE, Syscall, send_response

MAX_OBJECTS = 256  # for each workspace; the system allows 4,096 shared memory segments in total
_IPC_PRIVATE = 0
_IPC_CREAT = 0o1000
_IPC_EXCL = 0o2000
_IPC_RMID = 0
_FLAGS_INDEXES = {"shmget": 2, "semget": 2, "msgget": 1}
# The index of the command argument, and the allowed commands. The others take an index into the system's table.
_CONTROL_COMMANDS = {"shmctl": (1, {1, 2, 11, 12}), "semctl": (2, {1, 2, *range(11, 18)}), "msgctl": (1, {1, 2})}


class IpcObjectId(NamedTuple):
    kind: str  # "shm", "sem" or "msg"
    id: int


class IpcObject(NamedTuple):
    key: int
    size: int  # in bytes or semaphores; 0 for a message queue


class IpcRegistry:
    """The System V objects that the commands of one workspace created."""

    def __init__(self) -> None:
        self._objects: dict[IpcObjectId, IpcObject] = {}

    def handle_syscall(self, notify_fd: int, syscall: Syscall) -> None:
        if syscall.name in _FLAGS_INDEXES:
            send_response(notify_fd, syscall, value=self._get_or_create_object(syscall))
            return
        object_id = IpcObjectId(syscall.name[:3], syscall.get_int_argument(0))
        if object_id not in self._objects:
            raise OSError(errno.EINVAL, "")
        if syscall.name in _CONTROL_COMMANDS:
            command_index, allowed_commands = _CONTROL_COMMANDS[syscall.name]
            command = syscall.get_int_argument(command_index)
            if command == _IPC_RMID:
                self._remove_object(object_id)
                send_response(notify_fd, syscall)
                return
            if command not in allowed_commands:
                raise OSError(errno.EINVAL, "")
        send_response(notify_fd, syscall, flags=CONTINUE)  # the checked arguments are integers that cannot change

    def remove_all_objects(self) -> None:
        for object_id in list(self._objects):
            with suppress(OSError):
                self._remove_object(object_id)

    def _remove_object(self, object_id: IpcObjectId) -> None:
        del self._objects[object_id]
        syscalls.invoke_syscall(f"{object_id.kind}ctl", object_id.id, _IPC_RMID, _IPC_RMID, 0)

    def _get_or_create_object(self, syscall: Syscall) -> int:
        kind = syscall.name[:3]
        key = syscall.get_int_argument(0)
        flags_index = _FLAGS_INDEXES[syscall.name]
        flags = syscall.get_int_argument(flags_index)
        size = {"shm": syscall.arguments[1], "sem": syscall.get_int_argument(1), "msg": 0}[kind]
        if key != _IPC_PRIVATE:
            for object_id, existing in self._objects.items():
                if (object_id.kind, existing.key) == (kind, key):
                    if flags & _IPC_CREAT and flags & _IPC_EXCL:
                        raise OSError(errno.EEXIST, "")
                    if size > existing.size:
                        raise OSError(errno.EINVAL, "")
                    return object_id.id
            if not flags & _IPC_CREAT:
                raise OSError(errno.ENOENT, "")
        if len(self._objects) >= MAX_OBJECTS:
            raise OSError(errno.ENOSPC, "")
        owner = syscall.get_effective_ids()
        object_id = IpcObjectId(kind, syscalls.invoke_syscall(syscall.name, 0, *syscall.arguments[1 : flags_index + 1]))
        self._objects[object_id] = IpcObject(key, size)
        if owner != (os.geteuid(), os.getegid()):
            syscalls.set_ipc_owner(kind, object_id.id, *owner)
        return object_id.id
