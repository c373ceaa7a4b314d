"""Declares the paths of file tools to policy, classifies paths as trusted or untrusted, and formats errors."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.core.text import replace_surrogates
from talaria.core.tools import Effects
from talaria.policy.skill_locations import find_project_roots
from talaria.runtime.scope import Context
from talaria.sandbox.path_permissions import AccessLevel, PathPermissions
from talaria.tools.files.path_resolution import resolve_path as resolve_path

# Trusted, because anyone who can write here already controls the machine.
_SYSTEM_DIRECTORIES = ("/etc", "/private/etc", "/usr", "/proc", "/sys")


def make_path_effects(kind: Literal["read", "write"], *, repeatable: bool = False) -> Callable[..., Effects]:
    """Return the effects function for a tool that reads or writes its `path` argument."""

    def get_effects(ctx: Context, path: str, **_: object) -> Effects:
        needs = (Need(kind, str(resolve_path(ctx, path))),)
        return Effects(needs=needs, read_only=kind == "read", repeatable=repeatable)

    return get_effects


def get_approved_path(ctx: Context) -> Path:
    """Return the path that policy allowed. Resolving the argument again could produce a different one."""
    return Path(ctx.needs[0].target)


def format_path(workspace: Path, path: Path) -> str:
    return replace_surrogates(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path))


def make_hidden_predicate(ctx: Context) -> Callable[[Path], bool]:
    """Return a function that tests whether a resolved path is unreadable for this call."""
    from talaria.policy.grants import apply_needs

    path_permissions = apply_needs(ctx.runtime.policy.get_path_permissions(ctx.workspace), ctx.needs)
    return lambda path: path_permissions.get_level(str(path)) < AccessLevel.READ


def get_granted_permissions(ctx: Context) -> PathPermissions:
    """Return the workspace's permissions with the directories that rules grant. It reads the store."""
    from talaria.policy.grants import apply_needs

    policy = ctx.runtime.policy
    needs = policy.list_persistent_grants(ctx.scope.rights, ctx.scope.state.granted_needs)
    return apply_needs(policy.get_path_permissions(ctx.workspace), (need for need in needs if need.kind == "write"))


def find_untrusted_input(
    path_permissions: PathPermissions, command_line: str, cwd: Path, environ: Mapping[str, str]
) -> str:
    """Return the untrusted-source label of the first untrusted file that `command_line` names, or ""."""
    from talaria.policy.shell_effects import list_input_paths

    for path in list_input_paths(command_line, cwd, environ):
        # Outside the workspace, directories and executables are skipped: they are only listed or run.
        with suppress(OSError):
            is_data_file = (
                path.is_file()
                and not os.access(path, os.X_OK)
                and not path.is_relative_to(path_permissions.temp_directory)
            )
            is_in_workspace = path.is_relative_to(path_permissions.workspace) and path.exists()
            if (is_data_file or is_in_workspace) and (source := get_taint_source(path_permissions, path)):
                return source
    return ""


def get_taint_source(path_permissions: PathPermissions, path: Path) -> str:
    """Return the untrusted-source label for `path` if a third party may have written it, or else "".

    A directory that the owner granted for writing counts as a part of the workspace.
    """
    workspace = path_permissions.workspace
    skill_directories = (path_permissions.skills_directory, path_permissions.built_in_skills_directory)
    is_trusted = (
        path.is_relative_to(workspace)
        or path_permissions.get_level(str(path)) == AccessLevel.WRITE
        or any(map(path.is_relative_to, (*_SYSTEM_DIRECTORIES, *skill_directories)))
        or any(path.is_relative_to(root.path) for root in find_project_roots(workspace))
    )
    return "" if is_trusted and not path_permissions.is_received(path) else f"file {format_path(workspace, path)}"


@contextmanager
def translate_os_errors(ctx: Context, verb: str, path: Path) -> Iterator[None]:
    """Convert an `OSError` on `path` to a `ToolError` that suggests a fix. That may scan the workspace."""
    name = format_path(ctx.workspace, path)
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{name} does not exist.{_format_path_suggestions(ctx, path)}", "arguments") from None
    except IsADirectoryError:
        raise ToolError(f'{name} is a directory. List it with search_files(target="files").', "arguments") from None
    except OSError as error:
        raise ToolError(f"Cannot {verb} {name}: {error.strerror}.") from None


def _format_path_suggestions(ctx: Context, path: Path) -> str:
    from talaria.tools.files.similar_paths import find_similar_paths

    if ctx.scope.actor.role != "owner":  # other roles may not be allowed to list directories
        return ""
    paths = find_similar_paths(ctx.runtime.policy.get_path_permissions(ctx.workspace), path)
    return f" Did you mean {' or '.join(format_path(ctx.workspace, path) for path in paths)}?" if paths else ""
