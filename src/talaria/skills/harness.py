"""Runs one code skill inside the sandbox. It reads JSON arguments from stdin, and writes one JSON response to stdout.

It uses only the standard library. A skill imports `SkillError` from it under the module name `talaria_skill`.
"""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any


class SkillError(Exception):
    """A failure that the model can act on. `code` is a word such as not_found, auth or rate_limit."""

    def __init__(
        self, code: str, message: str = "", *, retry_after: float | None = None, valid: Iterable[object] = ()
    ) -> None:
        super().__init__(message or code)
        self.code = code
        self.retry_after = retry_after
        self.valid = [str(value) for value in valid]


def _resolve_coroutine(value: Any) -> Any:
    if not isinstance(value, Coroutine):
        return value
    import asyncio

    return asyncio.run(value)


def _run_skill(module_path: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    sys.path.insert(0, str(module_path.parent))
    module = importlib.import_module(module_path.stem)
    if hasattr(module, "check"):
        for name, allowed_values in (_resolve_coroutine(module.check(**arguments)) or {}).items():
            valid = list(allowed_values)
            if name in arguments and arguments[name] not in valid:
                raise SkillError("invalid_argument", f"{name}: {arguments[name]!r} is not valid", valid=valid)
    return {"output": _resolve_coroutine(module.run(**arguments))}


def main() -> None:
    sys.modules["talaria_skill"] = sys.modules[__name__]
    with os.fdopen(os.dup(1), "w") as response_file:
        os.dup2(2, 1)  # redirect the skill's own output to stderr
        try:
            text = json.dumps(_run_skill(Path(sys.argv[1]), json.load(sys.stdin)), default=str, allow_nan=False)
        except SkillError as error:
            text = json.dumps(vars(error) | {"message": str(error)})
        except Exception as error:  # noqa: BLE001 (whatever a skill raises is its result)
            retry_after = str((getattr(error, "headers", None) or {}).get("Retry-After", ""))
            if getattr(error, "code", None) == 429:  # urllib's HTTPError
                failure = {"code": "rate_limit", "retry_after": int(retry_after) if retry_after.isdecimal() else None}
            else:
                failure = {"code": "not_permitted" if isinstance(error, PermissionError) else "crash"}
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
            text = json.dumps(failure | {"message": message})
        response_file.write(text)


if __name__ == "__main__":
    main()
