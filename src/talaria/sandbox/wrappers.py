"""The sandboxes that wrap a command in another program: bubblewrap and Seatbelt. Each builds an argv prefix."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from talaria.sandbox.detection import SEATBELT_PATH
from talaria.sandbox.path_permissions import AccessLevel, is_within, look_up_level
from talaria.sandbox.profile import SandboxProfile


def iterate_mounts(profile: SandboxProfile) -> Iterator[tuple[str, AccessLevel]]:
    """Yield the paths to mount and their levels, parents first.

    The writable ancestors of a protected path are mounted too, because a mount point cannot be renamed.
    """
    levels = {
        path: profile.rules[path]
        for path in profile.existing_paths
        if path == "/" or profile.rules[path] != profile.get_inherited_level(path)
    }
    levels |= dict.fromkeys(profile.writable_parents, AccessLevel.WRITE)
    for protected_path in profile.protected_subpaths:
        ancestors = map(str, Path(protected_path).parents)
        levels |= {
            directory: AccessLevel.WRITE
            for directory in ancestors
            if look_up_level(profile.rules, directory) == AccessLevel.WRITE
        }
    for path, level in sorted(levels.items()):
        is_removable = (
            level == AccessLevel.WRITE
            and str(Path(path).parent) in profile.writable_parents
            and path not in profile.writable_parents
        )
        if not is_within(path, "/proc") and path != "/dev" and not is_removable and Path(path).parent != Path("/dev"):
            yield path, level


def _iterate_symlinks(path: Path) -> Iterator[Path]:
    """Yield each symlink involved in resolving `path`. A virtual environment's Python is often a chain of them."""
    for component in filter(Path.is_symlink, (*reversed(path.parents), path)):
        if component.exists():  # false for a symlink loop
            link = component.parent.resolve() / component.name
            yield link
            yield from _iterate_symlinks(link.parent / link.readlink())


def build_bubblewrap_argv(profile: SandboxProfile, cwd: Path, filter_fd: int | None) -> list[str]:
    """Return the `bwrap` prefix for `profile`, with the seccomp filter in `filter_fd`.

    Without `filter_fd`, the caller must run it under the socket broker. The broker then replaces the network namespace,
    which would also separate the command from the servers of earlier commands.
    """
    argv = [shutil.which("bwrap", path=os.defpath) or "bwrap", "--unshare-all", "--cap-drop", "ALL"]
    if filter_fd is not None:
        argv += ["--seccomp", str(filter_fd)]
    if profile.network or filter_fd is None:
        argv.append("--share-net")
    remount_arguments = []
    for path, level in iterate_mounts(profile):
        if level >= AccessLevel.READ:
            argv += ["--bind" if level == AccessLevel.WRITE else "--ro-bind", path, path]
        elif Path(path).is_dir():
            argv += ["--tmpfs", path]
            remount_arguments += ["--remount-ro", path]
        else:
            argv += ["--ro-bind", "/dev/null", path]
        if path == "/":
            argv += ["--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc"]
    if profile.rules["/"] < AccessLevel.READ:
        program_paths = map(Path, ("/bin", "/sbin", "/lib", "/lib64", sys.executable))
        for link in dict.fromkeys(link for program_path in program_paths for link in _iterate_symlinks(program_path)):
            if look_up_level(profile.rules, str(link.parent)) < AccessLevel.READ:
                argv += ["--symlink", str(link.readlink()), str(link)]
    return [*argv, *remount_arguments, "--chdir", str(cwd), "--"]


_SEATBELT_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))"""
_SEATBELT_DEVICES = """(allow file-read* file-read-data (literal "/") (literal "/dev"))
(allow file-read* file-read-data file-write-data file-ioctl
  (subpath "/dev/fd") (literal "/dev/null") (literal "/dev/dtracehelper"))"""
_SEATBELT_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_SEATBELT_CERTIFICATES = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
# A rule for a specific operation overrides a wildcard rule in any order, so every level names the same operations.
_SEATBELT_READS = "file-read-data file-read-xattr"
_SEATBELT_NO_ACCESS = f"(deny {_SEATBELT_READS} file-write* {{0}})"
_SEATBELT_LEVELS = {
    AccessLevel.READ: f"(allow {_SEATBELT_READS} {{0}}) (deny file-write* {{0}})",
    AccessLevel.WRITE: f"(allow {_SEATBELT_READS} file-write* {{0}})",
}


def build_seatbelt_argv(profile: SandboxProfile, proxy_port: int | None = None) -> list[str]:
    """Return the `sandbox-exec` prefix for `profile`. Of an operation's matching rules, the last applies.

    Paths are passed as parameters, so that they cannot inject rules.
    """
    parameters: list[str] = []

    def add_path_filter(path: str, kind: str = "subpath") -> str:
        parameters.append(f"-DP{len(parameters)}={path}")
        return f'({kind} (param "P{len(parameters) - 1}"))'

    lines = [_SEATBELT_BASE, _SEATBELT_NETWORK if profile.network else ""]
    if proxy_port:
        lines += [f'(allow network-outbound (remote ip "localhost:{proxy_port}"))', _SEATBELT_CERTIFICATES]
    for path, level in sorted(profile.rules.items()):
        lines.append(_SEATBELT_LEVELS.get(level, _SEATBELT_NO_ACCESS).format(add_path_filter(path)))
        if level == AccessLevel.WRITE and path.startswith("/dev/tty"):  # the command's own pseudo-terminal
            lines.append(f"(allow file-ioctl {add_path_filter(path, 'literal')})")
    protected_ancestors = {
        str(directory) for protected_path in profile.protected_subpaths for directory in Path(protected_path).parents
    }
    lines += [
        f"(deny file-write-unlink {add_path_filter(directory, 'literal')})" for directory in sorted(protected_ancestors)
    ]
    lines += [
        f"(allow network-bind network-inbound network-outbound {add_path_filter(path)})"
        for path in (profile.temp_directory, *profile.socket_paths)
    ]
    return [SEATBELT_PATH, "-p", "\n".join([*lines, _SEATBELT_DEVICES]), *parameters, "--"]
