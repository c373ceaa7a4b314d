"""Linux system calls that Python does not wrap."""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Callable
from functools import cache, partial

PR_GET_SECCOMP = 21
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
_MFD_CLOEXEC = 1
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b1011  # chown, dac_override, fowner: root needs them in a workspace that another user owns
_USER_CAPABILITIES = 0b11100000  # kill, setgid, setuid: for `runuser`, and for servers that refuse to run as root
_IPC_SET = 1
_IPC_STAT = 2
AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # the AUDIT_ARCH value of each machine

# name:x86_64:aarch64, or one number for both; "-" if the architecture lacks the call
_SYSCALL_NUMBERS = """
    ioctl:16:29 socket:41:198 connect:42:203 sendto:44:206 sendmsg:46:211 listen:50:201 socketpair:53:199
    sendmmsg:307:269 kill:62:129 tkill:200:130 tgkill:234:131 rt_sigqueueinfo:129:138 rt_tgsigqueueinfo:297:240
    truncate:76:45 chmod:90:- fchmod:91:52 fchmodat:268:53 chown:92:- fchown:93:55 lchown:94:- fchownat:260:54
    utime:132:- utimes:235:- futimesat:261:- utimensat:280:88 setxattr:188:5 lsetxattr:189:6 fsetxattr:190:7
    removexattr:197:14 lremovexattr:198:15 fremovexattr:199:16 capget:125:90 capset:126:91 prctl:157:167
    setrlimit:160:164 prlimit64:302:261 add_key:248:217 request_key:249:218 keyctl:250:219 seccomp:317:277
    bpf:321:280 perf_event_open:298:241 userfaultfd:323:282 syslog:103:116 setns:308:268 unshare:272:97
    shmget:29:194 shmat:30:196 shmctl:31:195 msgget:68:186 msgsnd:69:189 msgrcv:70:188 msgctl:71:187
    semget:64:190 semop:65:193 semctl:66:191 semtimedop:220:192 mq_open:240:180 mq_unlink:241:181
    fallocate:285:47 setsockopt:54:208 setuid:105:146 setreuid:113:145 setresuid:117:147
    creat:85:- mkdir:83:- mkdirat:258:34 rename:82:- renameat:264:38 renameat2:316:276
    link:86:- linkat:265:37 symlink:88:- symlinkat:266:36 unlink:87:- unlinkat:263:35 mknod:133:- mknodat:259:33
    bind:49:200 open:2:- openat:257:56 openat2:437 memfd_create:319:279 pidfd_open:434
    pidfd_send_signal:424 io_uring_setup:425 pidfd_getfd:438 landlock_create_ruleset:444 landlock_add_rule:445
    landlock_restrict_self:446 fchmodat2:452 setxattrat:463 removexattrat:466 file_setattr:469
"""


@cache
def get_syscall_numbers() -> dict[str, int]:
    column = 1 if os.uname().machine == "x86_64" else -1
    rows = [row.split(":") for row in _SYSCALL_NUMBERS.split()]
    return {row[0]: int(row[column]) for row in rows if row[column] != "-"}


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


@cache
def _is_supported_platform() -> bool:
    return sys.platform == "linux" and os.uname().machine in AUDIT_ARCHITECTURES


def bind_syscall(name: str, *arguments: object) -> Callable[..., int]:
    """Return a function that invokes `name` with `arguments` and any further pointers. It returns -1 on an error."""
    if not _is_supported_platform():  # the numbers would be wrong
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    c_arguments = [
        ctypes.c_long(argument) if isinstance(argument, int) else argument
        for argument in (get_syscall_numbers()[name], *arguments)
    ]
    return partial(_load_libc().syscall, *c_arguments)


def invoke_syscall(name: str, *arguments: object) -> int:
    result = bind_syscall(name, *arguments)()
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result


def prctl(option: int, value: int = 0) -> int:
    return invoke_syscall("prctl", option, value, 0, 0, 0)


def open_pidfd(pid: int) -> int:
    """Return a descriptor for process `pid`. Portable builds of Python lack `os.pidfd_open`."""
    return invoke_syscall("pidfd_open", pid, 0)


def create_memory_file(name: str) -> int:
    """Return a descriptor for a new anonymous file. Portable builds of Python lack `os.memfd_create`."""
    return invoke_syscall("memfd_create", name.encode(), _MFD_CLOEXEC)


def has_seccomp() -> bool:
    try:
        return os.uname().machine in AUDIT_ARCHITECTURES and struct.calcsize("P") == 8 and prctl(PR_GET_SECCOMP) >= 0
    except OSError:
        return False


@cache
def get_landlock_abi() -> int:
    try:
        return invoke_syscall("landlock_create_ruleset", 0, 0, 1)
    except OSError:
        return 0


def set_ipc_owner(kind: str, object_id: int, user_id: int, group_id: int) -> None:
    """Change the owner of a System V object, whose `kind` is "shm", "sem" or "msg"."""
    target = (object_id, 0) if kind == "sem" else (object_id,)
    status = ctypes.create_string_buffer(256)  # starts with `struct ipc64_perm`: key, uid, gid
    invoke_syscall(f"{kind}ctl", *target, _IPC_STAT, status)
    struct.pack_into("II", status, 4, user_id, group_id)
    invoke_syscall(f"{kind}ctl", *target, _IPC_SET, status)


def drop_capabilities(*, can_switch_user: bool = False) -> None:
    """Permanently drop the capabilities of the calling thread and its children.

    Root retains `_FILE_CAPABILITIES` and, with `can_switch_user`, `_USER_CAPABILITIES`.
    """
    header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
    capability_sets = ctypes.create_string_buffer(24)
    invoke_syscall("capget", header, capability_sets)
    retained = struct.unpack("6I", capability_sets.raw)[0]
    retained &= _FILE_CAPABILITIES | (_USER_CAPABILITIES if can_switch_user else 0)
    invoke_syscall("capset", header, struct.pack("6I", retained, retained, 0, 0, 0, 0))
