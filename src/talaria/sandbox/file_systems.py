"""Detects file systems on which a Landlock rule does not match the directory that it names.

Landlock attaches a rule to an inode object. WSL2's Windows drives (9p) and Docker Desktop's bind mounts (fakeowner)
can create another object for the same directory, so the sandbox would deny all access to a workspace there.
"""

import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from talaria.sandbox import syscalls
from talaria.sandbox.path_permissions import is_within, resolve_path

_SHARED_FILE_SYSTEM_TYPES = ("9p", "drvfs", "fakeowner", "virtiofs", "fuse", "vboxsf", "prl_fs")
_ACCESS_READ_DIR = 8
_RULE_PATH_BENEATH = 1


@lru_cache(maxsize=256)
def supports_landlock(directory: Path) -> bool:
    """Return whether a Landlock rule for `directory` takes effect. Only a shared file system is tested."""
    file_system_type = get_file_system_type(directory).partition(".")[0]
    return file_system_type not in _SHARED_FILE_SYSTEM_TYPES or is_readable_under_rule(directory)


def get_file_system_type(directory: Path) -> str:
    """Return the type of the file system that contains `directory`, or "" if the mount table is unreadable."""
    try:
        mount_table = os.fsdecode(Path("/proc/self/mounts").read_bytes())
    except OSError:
        return ""
    return find_mount_type(mount_table, resolve_path(directory))


def find_mount_type(mount_table: str, path: str) -> str:
    """Return the type of the innermost mount in `mount_table` that contains `path`."""
    types_by_mount_point = {}
    for line in filter(None, mount_table.split("\n")):
        _, escaped_mount_point, file_system_type, *_ = line.split(" ")
        mount_point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped_mount_point)
        if is_within(path, mount_point):
            types_by_mount_point[mount_point] = file_system_type
    return types_by_mount_point.get(max(types_by_mount_point, key=len, default=""), "")


def is_readable_under_rule(directory: Path) -> bool:
    """Return whether a thread that is restricted to `directory` can list it. The restriction ends with the thread."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(_restrict_and_list, directory).result()


def _restrict_and_list(directory: Path) -> bool:
    attributes = struct.pack("Q", _ACCESS_READ_DIR)
    ruleset = syscalls.invoke_syscall("landlock_create_ruleset", attributes, len(attributes), 0)
    try:
        descriptor = os.open(directory, os.O_PATH)
        try:
            rule = struct.pack("=Qi", _ACCESS_READ_DIR, descriptor)
            syscalls.invoke_syscall("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)
        syscalls.prctl(syscalls.PR_SET_NO_NEW_PRIVS, 1)
        syscalls.invoke_syscall("landlock_restrict_self", ruleset, 0)
        os.scandir(directory).close()
    except OSError:
        return False
    finally:
        os.close(ruleset)
    return True
