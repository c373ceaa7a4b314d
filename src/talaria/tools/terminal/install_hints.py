"""Tells the model how to install a package, since the sandbox keeps the system's package directories read-only."""

import os
import re

from talaria.sandbox.path_permissions import PathPermissions

PYTHON_INSTALL_COMMAND = (
    "python3 -m venv --system-site-packages $TMPDIR/venv && . $TMPDIR/venv/bin/activate && pip install"
)
NPM_INSTALL_COMMAND = "npm install -g --prefix $TMPDIR/npm"
_PYTHON_INSTALL_ERROR = re.compile(
    r"Could not install packages due to an OSError: \[Errno (?:13|30)\]|error: externally-managed-environment"
    r"|No virtual environment found|The interpreter at \S+ is externally managed"
    r"|Consider using the `--user` option|hint: See PEP 668"  # the last lines, which remain after `| tail`
)
_NPM_GLOBAL_INSTALL_ERROR = re.compile(r"\b(?:EACCES|EROFS)\b[^\n']*'[^\n']*/lib/node_modules\b")
_MISSING_MODULE_ERROR = re.compile(r"^(?:ModuleNotFoundError|\S*python[\d.]*): No module named '?(\w+)", re.MULTILINE)


def find_install_hint(output: str, path_permissions: PathPermissions) -> str:
    """Return a hint if `output` shows a blocked install, or a missing module that leads to one. Otherwise return ""."""
    permanent_install_hint = (
        "" if path_permissions.confined else ' Only if the user wants it installed for good, use needs=["unsandboxed"].'
    )
    if _PYTHON_INSTALL_ERROR.search(output):
        return (
            "The sandbox keeps the system's and the user's Python packages read-only. Use the project's virtual "
            f"environment, or `{PYTHON_INSTALL_COMMAND} NAME`.{permanent_install_hint}"
        )
    if _NPM_GLOBAL_INSTALL_ERROR.search(output):
        return (
            "The sandbox keeps global npm packages read-only. Use npx, a local install, or "
            f"`{NPM_INSTALL_COMMAND} NAME` (programs go to $TMPDIR/npm/bin).{permanent_install_hint}"
        )
    if (match := _MISSING_MODULE_ERROR.search(output)) and _needs_virtual_environment(match[1], path_permissions):
        return f"The system's Python is read-only here. To add a package: `{PYTHON_INSTALL_COMMAND} NAME`."
    return ""


def _needs_virtual_environment(module: str, path_permissions: PathPermissions) -> bool:
    """Return whether `module` is not part of the project, and there is no virtual environment to install it in."""
    workspace = path_permissions.workspace
    environments = (workspace / ".venv", workspace / "venv", path_permissions.temp_directory / "venv")
    sources = (directory / name for directory in (workspace, workspace / "src") for name in (module, f"{module}.py"))
    return not any(map(os.path.lexists, (*environments, *sources)))
