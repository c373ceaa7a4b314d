"""Detects which sandbox mechanisms work on this machine."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from talaria.config.sections.terminal import TerminalSettings
from talaria.core.errors import ToolError

SEATBELT_PATH = "/usr/bin/sandbox-exec"


def is_sandboxed(settings: TerminalSettings) -> bool:
    """Return whether the `terminal` tool's commands run in a sandbox. Commands that run over SSH do not."""
    return settings.backend == "docker" or (settings.backend == "local" and bool(select_mechanism(settings)))


def select_mechanism(settings: TerminalSettings) -> str:
    """Return the name of the mechanism that sandboxes local processes, or "" if none is available."""
    candidates = ("landlock", "bubblewrap", "seatbelt") if settings.sandbox == "auto" else (settings.sandbox,)
    return next(filter(is_mechanism_available, candidates), "")


def select_workspace_mechanism(settings: TerminalSettings, workspace: Path) -> str:
    """Return the mechanism for processes in `workspace`, or "" if none is available on this machine.

    Raise `ToolError` if only Landlock is, and it does not work on the workspace's file system. Policy has allowed the
    command on the premise of a sandbox, so it must not run without one.
    """
    if (mechanism := select_mechanism(settings)) != "landlock":
        return mechanism
    from talaria.sandbox import file_systems

    if file_systems.supports_landlock(workspace):
        return mechanism
    if settings.sandbox == "auto" and is_mechanism_available("bubblewrap"):
        return "bubblewrap"
    remedy = (
        "install bubblewrap" if settings.sandbox == "auto" else "set terminal.sandbox to auto and install bubblewrap"
    )
    raise ToolError(
        f"Nothing was run: Landlock does not work on the {file_systems.get_file_system_type(workspace)} file system of "
        f"{workspace}. Move the workspace to a Linux file system (in Docker, a named volume), or {remedy}."
    )


@cache
def is_mechanism_available(name: str) -> bool:
    if name == "seatbelt":
        return sys.platform == "darwin" and os.access(SEATBELT_PATH, os.X_OK)
    if sys.platform != "linux" or name == "none":
        return False
    from talaria.sandbox import syscalls

    if not syscalls.has_seccomp():
        return False
    if name == "landlock":
        return syscalls.get_landlock_abi() > 0
    import subprocess

    if not (bwrap := shutil.which("bwrap", path=os.defpath)):
        return False
    probe_argv = [bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
    return subprocess.run(probe_argv, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
