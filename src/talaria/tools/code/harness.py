"""Runs one script inside the sandbox. This module imports only the standard library.

Tool calls are written to the original stdout, and their results are read from stdin, as JSON lines. The script's own
output goes to stderr.
"""

import json
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, override

SCRIPT_FILENAME = "<script>"


class ToolError(Exception):
    """A call failed or was refused."""


class ToolsModule(ModuleType):
    """The script's `tools` module. Each attribute is a function that calls the tool of that name."""

    ToolError = ToolError

    def __init__(self) -> None:
        super().__init__("talaria_tools")
        self._in = os.fdopen(os.dup(0), "rb")
        self._out = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Any:
        return json.loads(self._in.readline())

    @override
    def __getattr__(self, name: str) -> Callable[..., str]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call_tool(*positional: Any, **named: Any) -> str:
            line = json.dumps({"tool": name, "positional": positional, "named": named}, default=os.fspath)
            with self._lock:
                self._out.write(line.encode() + b"\n")
                self._out.flush()
                failed, text = self.receive()
            if failed:
                raise ToolError(text)
            return str(text)

        return call_tool


def main() -> None:
    tools = sys.modules["talaria_tools"] = ToolsModule()
    code = tools.receive()
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(tools=tools, ToolError=ToolError)
    linecache.cache[SCRIPT_FILENAME] = len(code), None, code.splitlines(keepends=True), SCRIPT_FILENAME
    sys.path.append(os.getcwd())  # noqa: PTH109 (pathlib would slow every start)
    try:
        exec(compile(code, SCRIPT_FILENAME, "exec"), vars(script))
    except Exception as error:  # noqa: BLE001 (whatever the script raises is its result)
        script_traceback = traceback.TracebackException.from_exception(error)
        script_traceback.stack[:] = [frame for frame in script_traceback.stack if frame.filename != __file__]
        sys.exit("".join(script_traceback.format()).rstrip())


if __name__ == "__main__":
    main()
