"""The `search_files` tool. Every request includes its schema, so its implementation is imported lazily."""

from typing import Literal

from talaria.core.events import Need
from talaria.core.tool_schemas import Unlisted
from talaria.core.tools import Effects, Result, tool
from talaria.runtime.scope import Context
from talaria.tools.files.path_resolution import resolve_path
from talaria.tools.files.search_options import OutputMode, SearchOptions, get_type_glob, split_search_path


def _get_effects(ctx: Context, pattern: str, target: str, path: str, **_: object) -> Effects:
    root = split_search_path(ctx, path, pattern if target == "files" else "")[0]
    return Effects(needs=(Need("read", str(resolve_path(ctx, root))),), read_only=True)


@tool(effects=_get_effects)
async def search_files(
    ctx: Context,
    pattern: str,
    target: Literal["content", "files"] = "content",
    path: str = ".",
    file_glob: str = "",
    limit: int = 0,
    context: int = 0,
    *,
    offset: Unlisted[int] = 0,
    depth: Unlisted[int] = 0,
    encoding: Unlisted[str] = "",
    file_type: Unlisted[str] = "",
    output_mode: Unlisted[OutputMode] = "content",
    ignore_case: Unlisted[bool] = False,
    literal: Unlisted[bool] = False,
    multiline: Unlisted[bool] = False,
    include_ignored: Unlisted[bool] = False,
) -> Result:
    """Search contents by regex, or file names by glob."""
    from talaria.tools.files.searcher import FileSearch

    _, path_glob, name_pattern = split_search_path(ctx, path, pattern if target == "files" else "")
    options = SearchOptions(
        pattern,
        match_names=target == "files",
        path_glob=path_glob,
        file_globs=tuple(filter(None, (file_glob, name_pattern, get_type_glob(file_type)))),
        limit=limit,
        offset=offset,
        context=context,
        depth=depth,
        encoding=encoding,
        output_mode=output_mode,
        ignore_case=ignore_case,
        literal=literal,
        multiline=multiline,
        include_ignored=include_ignored,
    )
    return await FileSearch(ctx, options).run()
