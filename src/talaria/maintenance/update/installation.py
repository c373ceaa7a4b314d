"""Finds out how Talaria was installed, from the metadata in its virtual environment."""

import json
import os
import re
import shlex
import shutil
import sys
import tomllib
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from talaria.config.home import Home
from talaria.core.errors import TalariaError, UsageError
from talaria.util.files import read_text

DISTRIBUTION_NAME = "talaria-agent"
PIPX_METADATA = "pipx_metadata.json"
UV_RECEIPT = "uv-receipt.toml"
SYSTEM_UNIT_DIRECTORY = Path("/etc/systemd/system")
_ENVIRONMENT_DIRECTORIES = frozenset(("bin", "etc", "include", "lib", "lib64", "man", "share"))
_INSTALLER_PACKAGES = frozenset(("pip", "setuptools", "wheel"))


@dataclass(frozen=True)
class Installation:
    """A virtual environment that holds Talaria."""

    prefix: Path
    distribution: Distribution

    @classmethod
    def from_prefix(cls, prefix: Path) -> Installation:
        for path in prefix.glob("lib/python*/site-packages/talaria_agent-*.dist-info"):
            return cls(prefix, Distribution.at(path))
        raise UsageError(t"{prefix} is not a virtual environment with Talaria in it.")

    @property
    def site_packages(self) -> Path:
        return Path(str(self.distribution.locate_file("")))

    @property
    def origin(self) -> dict[str, Any]:
        """The contents of direct_url.json (PEP 610). It is empty after an installation from an index."""
        return dict(json.loads(self.distribution.read_text("direct_url.json") or "{}"))

    @property
    def checkout(self) -> Path | None:
        """The source directory of an editable installation."""
        is_editable = self.origin.get("dir_info", {}).get("editable")
        return convert_file_url(self.origin["url"]) if is_editable else None

    @property
    def uses_uv(self) -> bool:
        return (self.distribution.read_text("INSTALLER") or "").strip() == "uv"

    @property
    def work_directory(self) -> Path:
        """Holds the other versions. It is outside the directories that pipx and uv list, on the same file system."""
        is_managed = any((self.prefix / name).exists() for name in (PIPX_METADATA, UV_RECEIPT))
        return self.prefix.parents[int(is_managed)] / f".{self.prefix.name.lstrip('.')}-versions"

    def read_changelog(self) -> str:
        """Return the changelog in the installed package. A checkout and older versions have none there."""
        return read_text(self.site_packages / "talaria" / "CHANGELOG.md", "")

    def _list_distributions(self) -> dict[str, Distribution]:
        return {_parse_name(item.name): item for item in distributions(path=[str(self.site_packages)])}

    def list_dependency_files(self) -> list[Path]:
        """Return the files of the packages other than Talaria and the installer, relative to `prefix`."""
        paths = (
            Path(os.path.normpath(self.site_packages / file))
            for name, item in self._list_distributions().items()
            if name not in (DISTRIBUTION_NAME, "pip")
            for file in item.files or ()
        )
        return [path.relative_to(self.prefix) for path in paths if path.is_relative_to(self.prefix)]

    def list_extras(self) -> list[str]:
        """Return the extras whose packages are installed, however they were added."""
        installed = self._list_distributions()
        extras = []
        for extra in self.distribution.metadata.get_all("Provides-Extra") or ():
            pattern = re.compile(f"""extra == ['"]{re.escape(extra)}['"]""")
            requirements = list(filter(pattern.search, self.distribution.requires or ()))
            missing = [item for item in requirements if _parse_name(item) not in installed]
            if missing != requirements and all(re.search("python_(full_)?version", item) for item in missing):
                extras.append(extra)
        return extras

    def list_added_packages(self) -> list[str]:
        """Return the installer's arguments for the packages that no other package requires, such as plugins."""
        installed = self._list_distributions()
        required_names = {
            _parse_name(requirement)
            for item in installed.values()
            for requirement in item.requires or ()
            if "extra ==" not in requirement
        }
        arguments = []
        for name in sorted(installed.keys() - required_names - _INSTALLER_PACKAGES - {DISTRIBUTION_NAME}):
            origin = json.loads(installed[name].read_text("direct_url.json") or "{}")
            subdirectory = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
            if vcs := origin.get("vcs_info"):
                arguments.append(f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{subdirectory}")
            elif origin.get("dir_info", {}).get("editable"):
                arguments += ["-e", str(convert_file_url(origin["url"]))]
            elif origin:
                arguments.append(f"{name} @ {origin['url']}{subdirectory}")
            else:
                arguments.append(f"{name}>={installed[name].version.partition('+')[0]}")
        return arguments

    def list_index_options(self) -> list[str]:
        """Return the index options that pipx or uv recorded at the installation."""
        pipx_package = json.loads(read_text(self.prefix / PIPX_METADATA, "{}")).get("main_package", {})
        arguments = [argument for argument in pipx_package.get("pip_args", ()) if argument not in ("-e", "--editable")]
        options = tomllib.loads(read_text(self.prefix / UV_RECEIPT, "")).get("tool", {}).get("options", {})
        for index in options.get("index", ()):
            arguments += ["--index-url" if index.get("default") else "--extra-index-url", index["url"]]
        for name in ("index-url", "extra-index-url", "find-links"):
            values = options.get(name, [])
            arguments += [f"--{name}={value}" for value in ([values] if isinstance(values, str) else values)]
        return arguments


def _parse_name(requirement: str) -> str:
    """Return the normalized package name at the start of `requirement`."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement, maxsplit=1)[0]).lower()


def convert_file_url(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def locate_prefix(path: Path | None) -> Path:
    """Return the environment that `path` names, as a directory or by its `talaria` command. By default, this one."""
    if path is None:
        return Path(sys.prefix).resolve()
    return path.resolve() if path.is_dir() else path.resolve().parents[1]


def check_replaceable(prefix: Path, home: Home) -> None:
    """Raise `TalariaError` with the manual steps if the updater must not replace the environment `prefix`."""
    if "TALARIA_NEEDS_VOLUME" in home.environ and prefix == Path("/opt/talaria"):  # deploy/Dockerfile sets both
        raise TalariaError(
            t"Talaria runs in a container, which is updated by rebuilding its image. On the host, in deploy/, run:\n"
            t"```\ndocker compose exec talaria talaria backup\ngit pull\ndocker compose up -d --build\n```\n"
            t"On Kubernetes, build and push the image, then set its tag in the manifests."
        )
    python = sys.executable if prefix == Path(sys.prefix).resolve() else str(prefix / "bin" / "python")
    install_command = shlex.join([python, "-m", "pip", "install", "--upgrade", "."])
    units = [path for path in SYSTEM_UNIT_DIRECTORY.glob("talaria*.service") if _runs_as_other_user(path, prefix)]
    if units or not all(os.access(path, os.W_OK) for path in (prefix, prefix.parent)):
        restart_command = shlex.join(["systemctl", "restart", *([path.stem for path in units] or ["talaria"])])
        raise TalariaError(
            t"Talaria is installed system-wide in {prefix}, so an administrator has to update it. "
            t"Make a backup, then run this in a clone of its repository:\n"
            t"```\ngit pull\nsudo {install_command}\nsudo {restart_command}\n```"
        )
    directory_names = {path.name for path in prefix.iterdir() if path.is_dir()}
    if not (prefix / "pyvenv.cfg").exists() or directory_names - _ENVIRONMENT_DIRECTORIES:
        if not Path(python).with_name("pip").exists() and shutil.which("uv"):
            install_command = shlex.join(["uv", "pip", "install", "--python", python, "--upgrade", "."])
        raise TalariaError(
            t"{prefix} holds more than a virtual environment, so it cannot be replaced. Make a backup, run this in a "
            t"clone of Talaria's repository, then restart Talaria:\n```\ngit pull\n{install_command}\n```"
        )


def _runs_as_other_user(unit_path: Path, prefix: Path) -> bool:  # untranslated: unit syntax
    """Return whether the unit runs `prefix` under an account of its own, whose data the updater cannot check."""
    lines = read_text(unit_path, "").splitlines() if os.access(unit_path, os.R_OK) else []
    runs_prefix = any(line.startswith("ExecStart=") and f"{prefix}/" in line for line in lines)
    return runs_prefix and any(line.startswith("User=") for line in lines)
