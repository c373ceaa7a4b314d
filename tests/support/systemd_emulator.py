"""Runs Python code under a unit's restrictions, without a service manager: systemd_emulator.py UNIT STATE CODE.

Start it as root in its own mount namespace. It applies the user, the capabilities, the read-only system, the hidden
processes, the address families and the system call filter, using systemd's own syscall lists.
"""

import ctypes
import errno
import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

NOBODY = 65534
SCMP_ACT_ALLOW = 0x7FFF0000
SCMP_ACT_ERRNO = 0x50000
PR_SET_NO_NEW_PRIVS = 38
PR_CAPBSET_DROP = 24
PR_SET_DUMPABLE = 4
SCMP_CMP_EQ = 4


class Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("how", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


@cache
def expand_syscall_group(name):
    if not name.startswith("@"):
        return [name]
    result = subprocess.run(["systemd-analyze", "syscall-filter", name], capture_output=True, text=True, check=True)
    entries = [line.strip() for line in result.stdout.splitlines()[1:]]
    return [call for entry in entries if entry and not entry.startswith("#") for call in expand_syscall_group(entry)]


def install_seccomp_filter(library, default, rules):
    context = ctypes.c_void_p(library.seccomp_init(default))
    for action, name, *tests in rules:
        if (number := library.seccomp_syscall_resolve_name(name.encode())) >= 0:
            library.seccomp_rule_add_array(context, action, number, len(tests), (Comparison * len(tests))(*tests))
    assert library.seccomp_load(context) == 0


def expose_paths(*paths):
    """Make `paths` accessible to any user, by hiding their owner-only ancestors and bind-mounting them back."""
    handles = {path: os.open(path, os.O_PATH) for path in map(Path, paths)}
    private_directories = {parent for path in handles for parent in path.parents if not parent.stat().st_mode & 1}
    for directory in sorted(private_directories):
        if not private_directories.intersection(directory.parents):
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "cover", directory], check=True)
    for path, handle in sorted(handles.items()):
        path.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-c", "--bind", f"/proc/{os.getpid()}/fd/{handle}", path], check=True)


def main(unit, state, code):
    pairs = [line.split("=", 1) for line in Path(unit).read_text().splitlines() if "=" in line and line[0] != "#"]
    directives = {key: [token for name, value in pairs if name == key for token in value.split()] for key, _ in pairs}
    allowed = [call for token in directives["SystemCallFilter"] for call in expand_syscall_group(token)]
    families = {getattr(socket, name) for name in directives["RestrictAddressFamilies"]}
    libc = ctypes.CDLL(None)
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    os.umask(0o022)
    expose_paths(sys.base_prefix, sys.prefix, Path(__file__).parents[2], state)
    script = f"""
        mount -t proc -o hidepid=invisible proc /proc
        mount -t tmpfs -o uid={NOBODY},mode=700 state {state}
        mount -o remount,bind,ro /"""
    subprocess.run(["sh", "-ec", script], check=True)
    for capability in range(64):
        libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    os.umask(int(directives["UMask"][0], 8))
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    other_families = [Comparison(0, SCMP_CMP_EQ, family, 0) for family in range(1, 46) if family not in families]
    deny_rules = [(SCMP_ACT_ERRNO | errno.EAFNOSUPPORT, "socket", comparison) for comparison in other_families]
    if "RestrictSUIDSGID" in directives:
        deny_rules.append((SCMP_ACT_ERRNO | errno.ENOSYS, "openat2"))
    install_seccomp_filter(library, SCMP_ACT_ALLOW, deny_rules)
    install_seccomp_filter(library, SCMP_ACT_ERRNO | errno.EPERM, [(SCMP_ACT_ALLOW, name) for name in allowed])
    os.chdir(state)
    os.execve(sys.executable, [sys.executable, "-c", code], {"PATH": os.defpath, "HOME": state, "TMPDIR": state})


if __name__ == "__main__":
    main(*sys.argv[1:])
