"""The `write_file` and `patch` tools. Every request includes their schemas, so `editor` is imported lazily."""

from typing import Any

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.core.tool_schemas import Unlisted
from talaria.core.tools import Effects, Result, tool
from talaria.runtime.scope import Context
from talaria.tools.files.paths import make_path_effects
from talaria.tools.files.replacement import Replacement


@tool(effects=make_path_effects("write", repeatable=True))
def write_file(ctx: Context, path: str, content: str, encoding: str = "") -> Result:
    """Create or overwrite a file."""
    from talaria.tools.files.editor import FileEditor

    if path.endswith("/"):
        raise ToolError(
            f"{path} names a directory. Give a file; its parent directories are created as needed.", "arguments"
        )
    return FileEditor(ctx, encoding).write_content(content)


def _get_patch_effects(ctx: Context, encoding: str, **arguments: Any) -> Effects:
    from talaria.tools.files.edit_plan import plan_edits

    paths = (path for step in plan_edits(ctx, **arguments) for path in (step.path, step.destination) if path)
    return Effects(needs=tuple(Need("write", str(path)) for path in dict.fromkeys(paths)))


@tool(effects=_get_patch_effects)
def patch(
    ctx: Context,
    path: str = "",
    old_string: str | None = None,
    new_string: str | None = None,
    replace_all: bool = False,
    edits: tuple[Replacement, ...] = (),
    encoding: str = "",
    expected_count: Unlisted[int] = 0,
    patch: Unlisted[str] = "",
    workdir: Unlisted[str] = "",
) -> Result:
    """Replace exact, unique text in a file. edits: several, all or none."""
    from talaria.tools.files.edit_plan import plan_edits
    from talaria.tools.files.editor import FileEditor

    steps = plan_edits(ctx, path, old_string, new_string, replace_all, edits, expected_count, patch, workdir)
    return FileEditor(ctx, encoding).apply_steps(steps)
