"""The sandboxed child that runs a task's grader. It reads a JSON request on stdin and writes a JSON response.

It may run under another interpreter, so it uses only the standard library of Python 3.10.
"""

from __future__ import annotations

import ast
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_UNJUDGED_DIRECTORIES = {"__pycache__", "node_modules", "skills"}
_UNJUDGED_FILES = {f"{name}.md" for name in ("AGENTS", "BOOTSTRAP", "HEARTBEAT", "IDENTITY", "SOUL", "TOOLS", "USER")}


def list_imports(node: ast.AST) -> Iterator[str]:
    """Yield the packages that `node` imports, also in embedded test files, but not as a fallback in a handler."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module.partition(".")[0]
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "def test_" in node.value:
        with suppress(SyntaxError, ValueError):
            yield from list_imports(ast.parse(node.value))
    elif not isinstance(node, ast.ExceptHandler):
        for child in ast.iter_child_nodes(node):
            yield from list_imports(child)


def find_missing_libraries(request: dict[str, Any]) -> list[str]:
    """Return the grader's imports that are neither installed nor modules of the task.

    Graders catch `ImportError` and return zeros, so running them would not reveal a missing library.
    """
    task_modules = {path.stem for path in Path.cwd().rglob("*") if path.suffix == ".py" or path.is_dir()}
    return sorted(
        name
        for name in set(list_imports(ast.parse(request["code"])))
        if name not in task_modules and f"{name}.py" not in request["prompt"] and not importlib.util.find_spec(name)
    )


def collect_outputs(workspace: Path) -> None:
    """Copy the files of the top three levels into `output/` by name, as each of PawBench's agent adapters does."""
    for pattern in ("*", "*/*", "*/*/*"):
        for source in sorted(workspace.glob(pattern)):
            target = workspace / "output" / source.name
            is_skipped = source.suffix == ".pyc" or {"output", "site-packages"} & {*source.relative_to(workspace).parts}
            with suppress(OSError):
                if not is_skipped and not source.is_symlink() and has_content(source) and not has_content(target):
                    target.parent.mkdir(exist_ok=True)
                    shutil.copy(source, target)


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def flatten_workspace(workspace: Path) -> None:
    """Copy `output/` over the workspace's root, and `workspace/` where the root has no content, as PawBench does."""
    for name, overwrites in (("output", True), ("workspace", False)):
        for source in sorted((workspace / name).rglob("*")):
            target = workspace / source.relative_to(workspace / name)
            with suppress(OSError):  # PawBench also skips what it cannot copy
                if source.is_file() and not target.is_dir() and (overwrites or not has_content(target)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(source, target)


def run_grader(request: dict[str, Any]) -> dict[str, float]:
    workspace = Path.cwd()
    if request["flattens_workspace"]:
        collect_outputs(workspace)
        flatten_workspace(workspace)
    with tempfile.TemporaryDirectory() as directory:
        namespace: dict[str, Any] = {}
        if request["answer_key"]:
            key_path = Path(directory, "answer_key.json")
            key_path.write_text(request["answer_key"], encoding="utf-8")
            namespace["_PINCHBENCH_PRIVATE_IMAGE_KEY_PATH"] = str(key_path)
        exec(compile(request["code"], "grader", "exec", dont_inherit=True), namespace)
        scores = namespace["grade"](request["transcript"], str(workspace))
    return {str(name): float(value) for name, value in scores.items() if isinstance(value, int | float)}


def read_text_files(_: dict[str, Any]) -> dict[str, str]:
    """Return the workspace's text files that PinchBench shows to its judge."""
    files = {}
    for path in sorted(Path().rglob("*")):
        is_skipped = any(part.startswith(".") or part in _UNJUDGED_DIRECTORIES for part in path.parts)
        with suppress(OSError, UnicodeDecodeError):
            if not is_skipped and path.name not in _UNJUDGED_FILES and path.is_file():
                files[str(path)] = path.read_text(encoding="utf-8")
    return files


def main() -> None:
    request = json.load(sys.stdin.buffer)
    actions = {"find_missing_libraries": find_missing_libraries, "grade": run_grader, "read_files": read_text_files}
    with os.fdopen(os.dup(1), "w") as response_file:
        os.dup2(2, 1)  # graders print diagnostics
        json.dump(actions[request["action"]](request), response_file, allow_nan=False)


if __name__ == "__main__":
    main()
