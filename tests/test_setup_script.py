"""`scripts/setup` selects an interpreter and replaces an outdated environment. The installer is a fake uv."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PYTHON = Path(sys.executable).resolve()
FAKE_UV = """#!/bin/sh
case $1 in
venv) mkdir -p "$6/bin"; ln -s "$5" "$6/bin/python"; : >"$6/pyvenv.cfg" ;;
pip) ln -sf "$5" "$(dirname "$5")/talaria" ;;
python) exit 2 ;;
esac
"""


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the set-up files, and a `bin` directory that has no Python."""
    for name in ("scripts", "requirements"):
        (ROOT / name).copy_into(tmp_path)
    (ROOT / "scripts" / "setup").copy(tmp_path / "scripts" / "setup", preserve_metadata=True)
    (ROOT / "pyproject.toml").copy_into(tmp_path)
    write_script(tmp_path / "bin" / "uv", FAKE_UV)
    for name in ("cat", "cksum", "dirname", "ln", "mkdir", "rm"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def run_setup(checkout, **variables):
    environment = {"PATH": os.fspath(checkout / "bin"), **variables}
    return subprocess.run(["scripts/setup", "run"], cwd=checkout, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["python3.14", "python3.15", "python3"])
def test_only_available_interpreter_is_used(checkout, command):
    (checkout / "bin" / command).symlink_to(PYTHON)
    assert run_setup(checkout).returncode == 0
    assert (checkout / ".venv/bin/python").resolve() == PYTHON


def test_second_run_prints_nothing(checkout):
    (checkout / "bin" / "python3").symlink_to(PYTHON)
    run_setup(checkout)
    completed = run_setup(checkout)
    assert (completed.returncode, completed.stdout, completed.stderr) == (0, "", "")


def test_shim_that_fails_inside_the_repository_is_resolved_outside_it(checkout):
    write_script(checkout / "bin" / "python3", f'#!/bin/sh\n[ -e pyproject.toml ] && exit 127\nexec {PYTHON} "$@"\n')
    assert run_setup(checkout).returncode == 0
    assert (checkout / ".venv/bin/python").resolve() == PYTHON


def test_environment_of_an_older_python_is_replaced(checkout):
    (checkout / "bin" / "python3").symlink_to(PYTHON)
    write_script(checkout / ".venv/bin/python", "#!/bin/sh\nexit 1\n")
    (checkout / ".venv/pyvenv.cfg").touch()
    assert "Replacing" in run_setup(checkout).stderr
    assert (checkout / ".venv/bin/python").resolve() == PYTHON


@pytest.mark.parametrize("variables", [{}, {"TALARIA_PYTHON": "python3.9"}])
def test_missing_interpreter_is_reported(checkout, variables):
    completed = run_setup(checkout, **variables)
    assert completed.returncode == 1
    assert "Python 3.14 or later" in completed.stderr
