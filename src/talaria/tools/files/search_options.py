"""The options of a file search, and the split of its path arguments into a directory and globs."""

import os
from dataclasses import dataclass
from typing import Literal

from talaria.runtime.scope import Context
from talaria.tools.files.path_resolution import expand_path

type OutputMode = Literal["content", "files_with_matches", "files_only", "count"]

# ripgrep's type names that are not simply the extension
_EXTENSIONS_BY_TYPE = {
    "py": "py,pyi",
    "python": "py,pyi",
    "js": "js,jsx,mjs,cjs,vue",
    "javascript": "js,jsx,mjs,cjs",
    "ts": "ts,tsx,mts,cts",
    "typescript": "ts,tsx,mts,cts",
    "rust": "rs",
    "ruby": "rb",
    "kotlin": "kt,kts",
    "csharp": "cs",
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,hh,hxx,h",
    "markdown": "md,markdown,mdx",
    "yaml": "yaml,yml",
    "html": "html,htm",
    "sh": "sh,bash,zsh",
}


@dataclass(frozen=True)
class SearchOptions:
    pattern: str
    match_names: bool = False
    path_glob: str = ""  # matches from the search root
    file_globs: tuple[str, ...] = ()  # a file must pass each of them
    limit: int = 0
    offset: int = 0
    context: int = 0
    depth: int = 0
    encoding: str = ""
    output_mode: OutputMode = "content"
    ignore_case: bool = False
    literal: bool = False
    multiline: bool = False
    include_ignored: bool = False


def get_type_glob(file_type: str) -> str:
    return file_type and f"*.{{{_EXTENSIONS_BY_TYPE.get(file_type.lower(), file_type)}}}"


def split_search_path(ctx: Context, path: str, name_pattern: str) -> tuple[str, str, str]:
    """Return the search root, the glob that matches from it, and the remaining pattern for names.

    `path` may contain a glob, and `name_pattern` may be a glob with an absolute path.
    """
    from talaria.tools.files.globs import split_glob_path

    if name_pattern.startswith(("/", "~/", "../", "$HOME/", "$TMPDIR/", "${")):
        path = f"{path or '.'}/{name_pattern}" if name_pattern.startswith("../") else name_pattern
        name_pattern = "*"
    root, glob = split_glob_path(path or ".")
    if not glob or os.path.lexists(expand_path(ctx.runtime.policy.get_path_permissions(ctx.workspace), path)):
        return path or ".", "", name_pattern
    return root, f"**/{glob}" if "/" not in path else glob, name_pattern
