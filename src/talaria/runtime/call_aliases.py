"""The tool and argument names of other agents, which models trained on them write. `call_translation` applies them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ToolAlias:
    tool: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)  # applied before `ARGUMENT_ALIASES`
    has_millisecond_timeout: bool = False


def _expand_names[T](values: dict[str, T]) -> dict[str, T]:
    return {name: value for names, value in values.items() for name in names.split()}


# Names are in lower case and have no underscores, so that `ReadFile` and `read_file` are the same key.
TOOL_ALIASES = _expand_names(
    {
        "read readfile view viewfile viewimage": ToolAlias("read_file"),
        "write writefile writetofile createfile": ToolAlias("write_file"),
        "edit editfile multiedit replace strreplace applypatch patch": ToolAlias("patch"),
        "grep grepsearch searchfilecontent searchfiles": ToolAlias("search_files"),
        "grepfiles": ToolAlias("search_files", {"output_mode": "files_with_matches"}),
        "glob find findfiles": ToolAlias("search_files", {"target": "files"}),
        "ls listdir listdirectory listfiles": ToolAlias(
            "search_files", {"target": "files", "pattern": "*", "depth": 1}
        ),
        "bash shell shellcommand": ToolAlias("terminal", has_millisecond_timeout=True),
        "exec execcommand executecommand localshell runcommand runshellcommand terminal": ToolAlias("terminal"),
        "bashoutput": ToolAlias("process", {"action": "poll"}),
        "killbash killshell": ToolAlias("process", {"action": "kill"}),
        "writestdin": ToolAlias("process", {"action": "write"}),
        "webfetch": ToolAlias("web_extract"),
        "websearch googlewebsearch": ToolAlias("web_search"),
        "todowrite writetodos todolist updateplan": ToolAlias("todo"),
        "skill activateskill": ToolAlias("skill_view", renames={"skill": "name"}),
        "cronjobmanage": ToolAlias("cronjob"),
    }
)
# These tools select their action with the argument `command`.
EDITOR_TOOLS = frozenset({"strreplaceeditor", "strreplacebasededittool"})
EDITOR_COMMANDS = {"view": "read_file", "create": "write_file", "str_replace": "patch"}

_PATH_ALIASES = {"filepath absolutepath filename file targetfile path": "path"}
# By tool. The target "" drops an argument that does not affect the action. A target that starts with ":" names a
# converter in `call_translation`. An entry is ignored if the tool has a parameter with that name.
ARGUMENT_ALIASES = {
    tool: _expand_names({"description explanation justification": ""} | aliases)
    for tool, aliases in {
        "read_file": _PATH_ALIASES
        | {"startline": "offset", "endline": ":end_line", "viewrange": ":line_range", "pages": ""},
        "write_file": _PATH_ALIASES | {"contents text filetext filecontent": "content"},
        "patch": _PATH_ALIASES
        | {
            "oldtext oldstr": "old_string",
            "newtext newstr": "new_string",
            "allowmultiple": "replace_all",
            "expectedreplacements": "expected_count",
            "input patchtext": "patch",
            "replacements": "edits",
            "instruction": "",
            "mode": ":patch_mode",
        },
        "search_files": {
            "query regex": "pattern",
            "dirpath directory filepath": "path",
            "glob include includepattern filepattern": "file_glob",
            "headlimit maxresults maxentries totalmaxmatches": "limit",
            "-i caseinsensitive": "ignore_case",
            "fixedstrings": "literal",
            "noignore": "include_ignored",
            "-a -b -c after before contextafter contextbefore": ":context",
            "casesensitive": ":case_sensitive",
            "respectgitignore": ":respect_ignore_rules",
            "exclude ignore": ":excluded_globs",
            "type": "file_type",
            "recursive": ":recursive",
            "-n": "",
        },
        "terminal": {
            "cmd": "command",
            "cwd workingdir workingdirectory directory dirpath": "workdir",
            "runinbackground isbackground": "background",
            "tty": "pty",
            "timeoutms": ":milliseconds",
            "timeoutseconds timeoutsec": "timeout",
            "env": ":environment",
            "dangerouslydisablesandbox withescalatedpermissions elevated": ":unsandboxed",
            "login yieldms yieldtimems maxoutputtokens notifyoncomplete": "",
        },
        "process": {"id processid bashid shellid": "session_id", "chars": "data", "yieldtimems maxoutputtokens": ""},
        "web_extract": {"url": "urls", "maxchars": "char_limit", "prompt extractmode": ""},
        "web_search": {"count numresults maxresults": "limit"},
        "todo": {"plan": "todos"},
    }.items()
}
# For the items of an array argument, by tool and argument.
ITEM_ALIASES = {
    ("patch", "edits"): ARGUMENT_ALIASES["patch"],
    ("todo", "todos"): _expand_names({"step description": "content", "activeform priority": ""}),
}
