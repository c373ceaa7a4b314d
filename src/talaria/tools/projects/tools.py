"""The `switch_project` tool, with which the model changes the workspace in the middle of a turn."""

import os
from pathlib import Path

from talaria.core.errors import ToolError, UsageError
from talaria.core.events import Need
from talaria.core.tools import Effects, Result, tool
from talaria.runtime import workdir
from talaria.runtime.scope import Context
from talaria.tools.projects.selection import select_project_directory

_MAX_LISTED_ENTRIES = 60


def _resolve_target(ctx: Context, path: str) -> tuple[Path, bool]:
    """Return the directory that the call switches to, and whether the owner has already given it to the model."""
    try:
        base_directory = workdir.get_base_directory(ctx.runtime, ctx.scope.conversation)
        requested = workdir.expand_directory(ctx.runtime, path.strip(), ctx.workspace) if path.strip() else None
        directory = select_project_directory(ctx.scope, requested, base_directory) if requested else base_directory
    except UsageError as error:
        raise ToolError(str(error), "arguments") from None
    return directory, directory in (base_directory, ctx.workspace, ctx.runtime.home.workspace.resolve())


def _get_project_effects(ctx: Context, path: str) -> Effects:
    directory, is_owned = _resolve_target(ctx, path)
    if is_owned:
        return Effects(repeatable=True)
    paths = (directory, *ctx.runtime.policy.get_path_permissions(directory).git_directories)
    return Effects(needs=tuple(Need("write", str(writable_path)) for writable_path in paths), repeatable=True)


@tool(effects=_get_project_effects)
async def switch_project(ctx: Context, path: str = "") -> Result:
    """Make the user's repository or directory the workspace, before you read or change anything there.
    Its instructions load, and later calls start in it. Without a path, go back.
    """
    directory = Path(ctx.needs[0].target) if ctx.needs else _resolve_target(ctx, path)[0]
    if directory == ctx.workspace:
        return Result(
            f"The workspace is still {directory}. Use paths under it, or `workdir`.", loads=(workdir.SWITCH_TOOL_NAME,)
        )
    if Path(os.path.realpath(directory)) != directory:
        raise ToolError(f"{directory} has just been replaced with a link.")
    ctx.scope.conversation = workdir.change_directory(ctx.runtime, ctx.scope.conversation, directory)
    text = f"The workspace is now {directory}. Relative paths and commands start there.\n{_list_entries(directory)}"
    return Result(text, loads=(workdir.SWITCH_TOOL_NAME,))


def _list_entries(directory: Path) -> str:
    with os.scandir(directory) as entries:
        names = sorted(f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name for entry in entries)
    omitted_count = len(names) - _MAX_LISTED_ENTRIES
    suffix = f", and {omitted_count} more" if omitted_count > 0 else ""
    return f"It contains: {', '.join(names[:_MAX_LISTED_ENTRIES]) or 'nothing'}{suffix}"
