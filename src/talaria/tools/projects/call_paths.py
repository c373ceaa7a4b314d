"""Finds the paths that a tool call touches, and the granted directories outside the workspace that contain them."""

import os
from pathlib import Path

from talaria.core.tools import Effects
from talaria.policy.grants import apply_needs
from talaria.policy.lasting_grants import find_grantable_path
from talaria.runtime.scope import Context
from talaria.sandbox.path_permissions import resolve_paths
from talaria.tools.files.paths import get_granted_permissions


def list_call_paths(ctx: Context, effects: Effects) -> list[Path]:
    """Return the real paths that the call declares, and those that its command runs in or has as operands."""
    paths = [Path(need.target) for need in effects.needs if need.kind in ("read", "write")]
    command_line = "\n".join(need.target for need in effects.needs if need.kind == "run")
    if command_line and ctx.runtime.settings.terminal.backend != "ssh":
        from talaria.policy.shell_effects import list_input_paths

        cwd = ctx.workspace / effects.cwd
        operands = list_input_paths(command_line, cwd, ctx.runtime.home.environ)
        # Most operands are plain words. As missing entries of `cwd`, they would add no directory.
        paths += [cwd, *(path for path in operands if os.path.lexists(path) or path.parent != cwd)]
    return list(dict.fromkeys(map(Path, resolve_paths(dict.fromkeys(paths)))))


def find_granted_directories(ctx: Context, effects: Effects, paths: list[Path]) -> dict[Path, Path]:
    """Map each of `paths` that is outside the workspace, and that the call may change, to its repository or directory.

    A directory that is too broad to be a project is omitted, and so is one in Talaria's own temporary directory.
    """
    permissions = ctx.runtime.policy.get_path_permissions(ctx.workspace)
    excluded_directories = (permissions.workspace, permissions.temp_directory)
    external_paths = [path for path in paths if not any(map(path.is_relative_to, excluded_directories))]
    if not external_paths or permissions.confined or ctx.scope.actor.role != "owner":
        return {}
    granted_permissions = apply_needs(get_granted_permissions(ctx), effects.needs)
    directories = {}
    for path in filter(granted_permissions.can_write, external_paths):
        existing_path = next(filter(os.path.exists, (path, *path.parents)))
        if (directory := find_grantable_path(str(existing_path), permissions)) and Path(directory).is_dir():
            directories[path] = Path(directory)
    return directories
