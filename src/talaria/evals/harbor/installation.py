"""Builds the source tree and the script that install the running version of Talaria in a container."""

import json
import shlex
import shutil
from importlib.metadata import requires
from pathlib import Path, PurePosixPath

from talaria.version import __version__

_DISTRIBUTION = "talaria-agent"
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_PYPROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "{version}"
dependencies = {dependencies}
scripts.talaria = "talaria.__main__:main"

[tool.hatch.build.targets.wheel]
packages = ["talaria"]
"""
# Everything stays under the installation directory, so the task's own Python and PATH are unchanged.
_INSTALL_SCRIPT = """\
set -eu
cd {directory}
PATH="$PATH:$PWD/uv/bin"
if ! command -v uv >/dev/null && ! python3 -m pip install --quiet --target uv uv; then
    curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$PWD/uv/bin" sh
fi
export UV_PYTHON_INSTALL_DIR="$PWD/python" UV_NO_CACHE=1
uv venv --quiet --clear --python 3.14 venv
uv pip install --quiet --python venv/bin/python ./source
chmod -R a+rX .
venv/bin/talaria --version
"""


def write_source_tree(directory: Path) -> None:
    """Write to `directory` an installable project with this package and its required dependencies."""
    shutil.copytree(_PACKAGE_DIRECTORY, directory / "talaria", ignore=shutil.ignore_patterns("__pycache__"))
    dependencies = [requirement for requirement in requires(_DISTRIBUTION) or () if "extra ==" not in requirement]
    pyproject = _PYPROJECT.format(name=_DISTRIBUTION, version=__version__, dependencies=json.dumps(dependencies))
    (directory / "pyproject.toml").write_text(pyproject)


def build_install_script(directory: PurePosixPath) -> str:
    """Return the script that installs `directory`/source into `directory`/venv."""
    return _INSTALL_SCRIPT.format(directory=shlex.quote(str(directory)))
