"""Builds a virtual environment beside the installed one, ready to take its path."""

import json
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from talaria.maintenance.update.installation import DISTRIBUTION_NAME, PIPX_METADATA, Installation
from talaria.maintenance.update.programs import ProgramRunner
from talaria.util.files import read_text, write_text
from talaria.util.machine_memory import get_memory_limit

if TYPE_CHECKING:
    from talaria.maintenance.update.sources import FetchedVersion

MIN_RESOLUTION_MEMORY_BYTES = 512 * 2**20  # pip needs over 200 MiB to resolve all packages, beside the running gateway


def get_python(prefix: Path) -> Path:
    return prefix / "bin" / "python"


class EnvironmentBuilder:
    """Installs into `prefix` with the installer of `installation`, whose configuration names the user's index."""

    def __init__(self, installation: Installation, runner: ProgramRunner, prefix: Path) -> None:
        self.installation = installation
        self.runner = runner
        self.prefix = prefix
        self._uv = shutil.which("uv", path=runner.environ.get("PATH")) if installation.uses_uv else None

    def unpack_package(self, requirement: str, directory: Path) -> None:
        self._run_installer("--no-deps", "--target", directory, requirement)

    def install_version(self, version: FetchedVersion) -> None:
        """Install `version` with the extras and the added packages of the current installation."""
        installation = self.installation
        extras = f"[{','.join(names)}]" if (names := installation.list_extras()) else ""
        name, is_from_index, number = version.requirement.partition("==")
        if installation.checkout:
            arguments: list[str | Path] = ["-e", f"{version.requirement}{extras}"]
            for stamp in installation.prefix.glob(".installed-*"):  # scripts/setup names the pins that it installed
                pins = Path(version.requirement, "requirements", f"{stamp.name.removeprefix('.installed-')}.txt")
                arguments += ["-r", pins] if pins.exists() else []
        elif is_from_index and name == DISTRIBUTION_NAME:
            arguments = [f"{name}{extras}=={number}"]
        else:
            url = version.requirement if "://" in version.requirement else Path(version.requirement).as_uri()
            arguments = [f"{DISTRIBUTION_NAME}{extras} @ {url}"]
        if not self._uv and get_memory_limit() < MIN_RESOLUTION_MEMORY_BYTES:
            self._copy_dependencies()
        self._run_installer(*arguments, *installation.list_added_packages())
        if origin := installation.origin if installation.checkout else version.origin:
            metadata_directory = next(self.prefix.glob("lib/python*/site-packages/talaria_agent-*.dist-info"))
            write_text(metadata_directory / "direct_url.json", json.dumps(origin), 0o644)
        self._copy_manager_files(version)
        self._relocate_scripts()

    def _copy_dependencies(self) -> None:
        """Copy the installed packages, so that pip resolves only the requirements that they do not satisfy."""
        installation = self.installation
        if not get_python(self.prefix).exists():
            self._create_environment()
        if not (self.prefix / installation.site_packages.relative_to(installation.prefix)).is_dir():
            return  # they are for another version of Python
        for path in installation.list_dependency_files():
            (self.prefix / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(installation.prefix / path, self.prefix / path)

    def _run_installer(self, *arguments: str | Path) -> None:
        python = get_python(self.prefix)
        if not python.exists():
            self._create_environment()
        installer: list[str | Path] = (
            [self._uv, "pip", "install", "--python", python, "--refresh-package", DISTRIBUTION_NAME]
            if self._uv
            else [python, "-P", "-m", "pip", "install", "--disable-pip-version-check"]
        )
        self.runner.run_program(*installer, "--quiet", *self.installation.list_index_options(), *arguments)

    def _create_environment(self) -> None:
        """Use the interpreter of this process: the installation's own, unless another installation is updated."""
        config = read_text(self.installation.prefix / "pyvenv.cfg")
        options = ["--system-site-packages"] if "include-system-site-packages = true" in config else []
        if self._uv:
            options += ["--seed"] if (self.installation.site_packages / "pip").exists() else []
            self.runner.run_program(self._uv, "venv", "-q", "--no-project", "-p", sys.executable, *options, self.prefix)
        else:
            self.runner.run_program(sys.executable, "-P", "-m", "venv", *options, self.prefix)

    def _copy_manager_files(self, version: FetchedVersion) -> None:
        """Copy the files that the new environment lacks, such as the records by which pipx and uv manage it."""
        for path in self.installation.prefix.iterdir():
            if path.is_file() and not (self.prefix / path.name).exists():
                shutil.copy2(path, self.prefix / path.name)
        if metadata := json.loads(read_text(self.prefix / PIPX_METADATA, "{}")):
            metadata["main_package"]["package_version"] = version.number
            write_text(self.prefix / PIPX_METADATA, json.dumps(metadata, indent=4), 0o644)

    def _relocate_scripts(self) -> None:
        """Make the scripts name the installation's path. `bin/python -m` works at either path."""
        for path in (self.prefix / "bin").iterdir():
            if path.is_file() and not path.is_symlink() and b"\0" not in (content := path.read_bytes()):
                path.write_bytes(content.replace(bytes(self.prefix), bytes(self.installation.prefix)))
        for path in self.installation.prefix.glob("bin/python3.*"):  # a service file may name the previous version
            if not (link := self.prefix / "bin" / path.name).exists():
                link.symlink_to("python")
