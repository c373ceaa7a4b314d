"""Makes granted paths that do not exist yet writable, although a sandbox can grant only existing ones."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from talaria.core.events import Need
from talaria.policy.grants import find_missing_paths
from talaria.policy.shell_parser import parse_script
from talaria.runtime.scope import Context
from talaria.sandbox.detection import select_mechanism
from talaria.sandbox.launcher import LaunchSpec
from talaria.sandbox.path_permissions import AccessLevel, is_within, resolve_path

# Commands that create a directory. Each also accepts an empty one, except `mkdir` without `-p`.
_DIRECTORY_CREATORS = frozenset({"mkdir", "git", "tar", "unzip", "venv", "virtualenv"})


def find_allowed_parents(ctx: Context) -> list[Need]:
    """Return a "write" need for the nearest existing ancestor of each missing path, if the user's grants cover it."""
    path_permissions = ctx.runtime.policy.get_path_permissions(ctx.workspace)
    protected_paths = [path for path, level in path_permissions.rules.items() if level < AccessLevel.WRITE]
    needs = []
    for path in find_missing_paths(path_permissions, ctx.needs):
        parent = resolve_path(next(filter(Path.exists, path.parents)))
        contains_protected_path = any(is_within(protected_path, parent) for protected_path in protected_paths)
        if not contains_protected_path and ctx.allows(Need("write", parent)):
            needs.append(Need("write", parent))
    return needs


def prepare_missing_paths(
    ctx: Context, launch: LaunchSpec, command: str, need_texts: Sequence[str], cleanup: ExitStack
) -> LaunchSpec:
    """Return `launch` with access to the call's missing paths. `cleanup` removes what the command leaves unused."""
    launcher = ctx.runtime.launcher
    path_permissions = launcher.get_path_permissions(ctx.workspace)
    granted_permissions = path_permissions.override_levels(launch.grants.path_levels)
    paths = [Path(resolve_path(path)) for path in find_missing_paths(path_permissions, ctx.needs)]
    paths = [path for path in dict.fromkeys(paths) if not granted_permissions.can_write(path.parent)]
    if not paths:
        return launch
    can_stage = (
        launcher.settings.backend == "local"
        and select_mechanism(launcher.settings) == "landlock"
        and not launcher.build_sandbox_profile(launch).protected_subpaths
    )
    for path in paths:
        with suppress(OSError):  # the command gets the same error, and reports it
            for parent in reversed(path.parents):
                if not parent.exists():
                    parent.mkdir()
                    cleanup.callback(_remove_empty_directory, parent)
            if can_stage:
                launch = _stage_path(launch, path, path_permissions.temp_directory.parent, cleanup)
            else:
                _create_placeholder(path, is_directory=_is_used_as_directory(path, command, need_texts))
                cleanup.callback(_remove_unused_placeholder, path)
    return launch


def _stage_path(launch: LaunchSpec, path: Path, private_directory: Path, cleanup: ExitStack) -> LaunchSpec:
    from talaria.sandbox.staged_paths import StagedPath

    staged = StagedPath.create(path, private_directory)
    cleanup.callback(staged.remove_unused)
    staged_levels = dict.fromkeys(map(str, (staged.file, staged.directory)), AccessLevel.WRITE)
    grants = replace(launch.grants, path_levels={**launch.grants.path_levels, **staged_levels})
    return replace(launch, grants=grants, staged_paths=(*launch.staged_paths, staged))


def _is_used_as_directory(path: Path, command: str, need_texts: Sequence[str]) -> bool:
    """Return whether `command` or `need_texts` treat `path` as a directory."""
    if any(re.search(rf"(?<![\w.-]){re.escape(path.name)}/", text) for text in (command, *need_texts)):
        return True
    script = parse_script(command)
    for simple_command in script.commands:
        for index, word in enumerate(simple_command.words):
            if Path(word).name == path.name:
                preceding_words = simple_command.words[:index]
                is_archive = simple_command.name == "tar" and preceding_words[-1:] != ("-C",)
                return not is_archive and not _DIRECTORY_CREATORS.isdisjoint(preceding_words)
    return False


def _create_placeholder(path: Path, *, is_directory: bool) -> None:
    """Create `path` with an mtime of 0, by which `_remove_unused_placeholder` recognizes it."""
    if is_directory:
        path.mkdir()
    else:
        path.touch(exist_ok=False)
    os.utime(path, (0, 0))


def _remove_unused_placeholder(path: Path) -> None:
    with suppress(OSError):
        if path.lstat().st_mtime == 0:
            path.rmdir() if path.is_dir() else path.unlink()


def _remove_empty_directory(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()
