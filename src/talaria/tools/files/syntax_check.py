"""Finds the syntax error that an edit introduces. Where a file may be a template or a dialect, it reports nothing."""

import json
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from talaria.tools.files.encoding import has_undecoded_bytes, normalize_newlines

_MAX_CHECKED_CHARS = 2**20  # a syntax tree takes about 100 times the memory of its source
_MAX_IN_PROCESS_PYTHON_CHARS = 2**15  # `ast.parse` holds the interpreter lock, so it blocks the event loop
_PYTHON_CHECK_SCRIPT = """
import ast, sys
try:
    ast.parse(sys.stdin.buffer.read().decode())
except SyntaxError as error:
    print(error.lineno or 1, error.msg)
"""
_TIMEOUT_SECONDS = 10
_PYTHON_SOURCE_NAME = "talaria-syntax-check"
_TEMPLATE_TAG = re.compile(r"(?<!\$)\{\{|\{%|<%|^\s*#(?:if|for|foreach)\b|^\s*%\s*(?:if|for) ", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\{\{|\{%|<%|\$[{(A-Za-z_]|@\w+@|%[(s]|__[A-Z_]+__")
_NEWER_PYTHON_SYNTAX = re.compile(r"^\s*lazy (?:import|from) |[\[({]\s*\*{1,2}\w.*\bfor\b")
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_JSON_COMMENT = re.compile(rf"({_JSON_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_JSON_TRAILING_COMMA = re.compile(rf"({_JSON_STRING})|,(?=\s*+[}}\]])")
_JSONC_PATH = re.compile(
    r"\.jsonc$|/\.(?:vscode|devcontainer|zed)/|/(?:[jt]sconfig|deno|biome|turbo|wrangler|bun|renovate|openclaw|"
    r"opencode|\.?devcontainer|\.\w+rc|\w*settings|keybindings|launch|tasks)[^/]*$"
)
_STRICT_JSON_NAMES = frozenset({"package.json", "package-lock.json", "composer.json"})
_SHELL_SHEBANG = re.compile(r"#!\s*\S*/(?:env\s+)?(?:ba|da)?sh\b")
_PYTHON_SHEBANG = re.compile(r"#!.*\bpython3")


class SyntaxProblem(NamedTuple):
    line_number: int
    message: str


type SyntaxChecker = Callable[[Path, str], SyntaxProblem | None]


def find_new_syntax_error(path: Path, old: str | None, new: str) -> SyntaxProblem | None:
    """Return the first syntax error in `new`, unless it may have been in `old`, the file's previous text."""
    check = _select_checker(path, new)
    if not check or max(len(new), len(old or "")) > _MAX_CHECKED_CHARS or has_undecoded_bytes(new) or "{{" in str(path):
        return None
    new = normalize_newlines(new).removeprefix("\ufeff")
    with suppress(RecursionError, MemoryError, ValueError):  # nesting or a number beyond the parser's limits
        if not (problem := check(path, new)):
            return None
        old = normalize_newlines(old or "")
        if not (old.strip() and (old_problem := check(path, old))):
            return problem
        # Fixing one error reveals the next, so only an earlier error on a new line is certainly new.
        is_new_line = _get_line(new, problem.line_number) not in old.split("\n")
        is_earlier = problem.line_number < old_problem.line_number and problem.message != old_problem.message
        return problem if is_new_line and is_earlier else None
    return None


def _select_checker(path: Path, text: str) -> SyntaxChecker | None:
    if _SHELL_SHEBANG.match(text):
        return _check_shell if path.suffix in ("", ".sh", ".bash") else None
    if _PYTHON_SHEBANG.match(text) and not path.suffix:
        return _check_python
    return _CHECKERS_BY_SUFFIX.get(path.suffix.lower())


def _get_line(text: str, line_number: int) -> str:
    return "".join(text.split("\n")[line_number - 1 : line_number])


def _check_python(_: Path, text: str) -> SyntaxProblem | None:
    parse = _parse_python if len(text) <= _MAX_IN_PROCESS_PYTHON_CHARS else _parse_python_in_child
    if not (problem := parse(text)):
        return None
    code = re.sub(r"""(["']).*?(?:\1|$)|#.*""", "", _get_line(text, problem.line_number))
    is_dialect = _PLACEHOLDER.search(code) or _NEWER_PYTHON_SYNTAX.search(code) or re.match(r"#!.*python2", text)
    return None if is_dialect else problem


def _parse_python(text: str) -> SyntaxProblem | None:
    import ast

    warnings.filterwarnings("ignore", module=_PYTHON_SOURCE_NAME)
    try:
        ast.parse(text, _PYTHON_SOURCE_NAME)
    except SyntaxError as error:
        return SyntaxProblem(error.lineno or 1, error.msg)
    return None


def _parse_python_in_child(text: str) -> SyntaxProblem | None:
    process = _run_parser([sys.executable, "-I", "-S", "-X", "utf8", "-c", _PYTHON_CHECK_SCRIPT], text)
    if not (process and process.stdout):
        return None
    line_number, _, message = process.stdout.decode(errors="replace").strip().partition(" ")
    return SyntaxProblem(int(line_number), message)


def _run_parser(argv: list[str], text: str) -> subprocess.CompletedProcess[bytes] | None:
    """Run a program that only parses `text`. Return None if it cannot start or times out."""
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            argv, input=text.encode(), capture_output=True, env={}, cwd="/", timeout=_TIMEOUT_SECONDS, check=False
        )
    return None


def _blank_match(match: re.Match[str]) -> str:
    return match[1] or "\n" * match[0].count("\n")


def _check_json(path: Path, text: str) -> SyntaxProblem | None:
    if path.name not in _STRICT_JSON_NAMES:
        uncommented = _JSON_COMMENT.sub(_blank_match, text)
        if uncommented != text or _JSONC_PATH.search(str(path)):
            text = _JSON_TRAILING_COMMA.sub(_blank_match, uncommented)
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        is_json_lines = error.colno == 1 and text.startswith(("{", "["), error.pos) and _is_json(text[: error.pos])
        is_json5 = path.stem in ("openclaw", "renovate")
        if text.strip() and not (is_json_lines or is_json5 or _PLACEHOLDER.search(re.sub(_JSON_STRING, "", text))):
            return SyntaxProblem(error.lineno, error.msg)
    return None


def _is_json(text: str) -> bool:
    with suppress(json.JSONDecodeError):
        json.loads(text)
        return True
    return False


def _check_yaml(_: Path, text: str) -> SyntaxProblem | None:
    import yaml

    try:
        for _event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            pass  # parsing constructs nothing, so application tags such as !Ref are accepted
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        if not (_TEMPLATE_TAG.search(text) or re.search(r"@\w+@|\$\{(?!\{)", _get_line(text, line_number))):
            return SyntaxProblem(line_number, " ".join(filter(None, [error.problem, error.context])))
    except yaml.YAMLError:  # a control character, which some parsers accept
        return None
    return None


def _check_toml(_: Path, text: str) -> SyntaxProblem | None:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = _get_line(text, error.lineno)
        # TOML 1.1 allows multi-line inline tables, a trailing comma in them, more escapes, and times without seconds.
        is_toml_1_1 = re.search(r"=\s*\{[^}]*$|,\s*\}|\\[ex]|\d\d:\d\d(?!:)", line)
        if not (is_toml_1_1 or _PLACEHOLDER.search(re.sub(_JSON_STRING, "", line))):
            return SyntaxProblem(error.lineno, error.msg)
    return None


def _check_xml(_: Path, text: str) -> SyntaxProblem | None:
    from xml.parsers import expat

    if "<!DOCTYPE" in text or _TEMPLATE_TAG.search(text):  # entities could be expanded without bound
        return None
    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        message = expat.ErrorString(error.code)
        if message in (expat.errors.XML_ERROR_TAG_MISMATCH, expat.errors.XML_ERROR_INVALID_TOKEN):
            return SyntaxProblem(error.lineno, message)
    return None


def _check_shell(_: Path, text: str) -> SyntaxProblem | None:
    """Parse `text` with `bash -n`, which runs nothing. macOS is skipped, because its bash rejects newer syntax."""
    is_other_shell = text.startswith("#!") and not _SHELL_SHEBANG.match(text)
    if sys.platform == "darwin" or is_other_shell or _TEMPLATE_TAG.search(text):
        return None
    if process := _run_parser(["/bin/bash", "--noprofile", "--norc", "-n", "-O", "extglob"], text):
        errors = re.findall(r"line (\d+): (?!warning)(.*)", process.stderr.decode(errors="replace"))
        if process.returncode and errors:
            line_number = int(errors[0][0])
            preceding_text = "\n".join(text.split("\n")[: line_number - 1])
            # The shell never parses a payload after a final `exit` or `exec`.
            if not re.search(r"^(?:exit\b|exec \w)", preceding_text, re.MULTILINE):
                return SyntaxProblem(line_number, errors[0][1])
    return None


_CHECKERS_BY_SUFFIX: dict[str, SyntaxChecker] = {
    **dict.fromkeys((".py", ".pyi", ".pyw"), _check_python),
    **dict.fromkeys((".json", ".jsonc", ".ipynb"), _check_json),
    **dict.fromkeys((".yaml", ".yml"), _check_yaml),
    **dict.fromkeys((".xml", ".svg"), _check_xml),
    **dict.fromkeys((".sh", ".bash"), _check_shell),
    ".toml": _check_toml,
}
