"""Finds the files that a Python program may import, without running it."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

# The interpreter and the standard library import these on their own, so a local module with such a name may run.
IMPLICIT_MODULES = sys.stdlib_module_names | {"sitecustomize", "usercustomize"}
MODULE_SUFFIXES = (".py", ".pyc", ".so")
_FROM_IMPORT = re.compile(r"\bfrom[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]{0,2000}\)|[^\n;]{0,2000})")
_PLAIN_IMPORT = re.compile(r"""(?:^|[;:"'])[ \t]{0,80}import[ \t]+([\w., \t]+)""", re.MULTILINE)
_NAMED_MODULE = re.compile(r"""(?:(?:import_module|__import__|run_module)\(\s*["']|[\s"']-m[\s"',]*)([\w.]+)""")
_TOP_LEVEL_IMPORT = re.compile(rb"^[ \t]*(?:from|import) (\w+)", re.MULTILINE)
_SYSTEM_PREFIXES = ("/usr", "/usr/local", "/opt/homebrew")


def list_imported_names(text: str) -> Iterator[str]:
    """Yield the dotted names that the source `text` may import. A relative name keeps its leading dots."""
    text = text.replace("\\\n", " ")
    for module, members in _FROM_IMPORT.findall(text):
        yield module
        separator = "" if module.endswith(".") else "."
        yield from (f"{module}{separator}{member}" for member in re.findall(r"\w+|\*", members))
    for modules in _PLAIN_IMPORT.findall(text):
        yield from (words[0] for module in modules.split(",") if (words := module.split()))
    for module in _NAMED_MODULE.findall(text):
        yield f"{module}.__main__"


def match_module_files(entry_names: Iterable[str], module_name: str) -> list[str]:
    """Return those of `entry_names` that implement the undotted `module_name`, which may be "*"."""
    return [
        name for name in entry_names if name.endswith(MODULE_SUFFIXES) and module_name in (name.partition(".")[0], "*")
    ]


def list_site_directories(environments: Iterable[Path], user_home: Path) -> list[Path]:
    """Return the package directories of the virtual `environments`, of the user and of this machine."""
    prefixes = (*environments, user_home / ".local", Path(sys.prefix), *map(Path, _SYSTEM_PREFIXES))
    return list(dict.fromkeys(path for prefix in prefixes for path in prefix.glob("lib/python3*/*-packages")))


def list_editable_roots(environment: Path) -> Iterator[Path]:
    """Yield the source directories of the packages that are installed into `environment` in editable mode."""
    for site_directory in environment.glob("lib/python3*/site-packages"):
        for path in (*site_directory.glob("*.pth"), *site_directory.glob("__editable__*.py")):
            with suppress(OSError):
                text = path.read_text(errors="replace") if path.is_file() else ""
                yield from map(Path, re.findall(r"^/.+", text, re.MULTILINE))
                yield from (Path(package).parent for package in re.findall(r": '(/[^']+)'", text))


def expand_installed_imports(names: Iterable[str], site_directories: list[Path]) -> set[str]:
    """Return the top-level `names` and all that their installed packages import, optional dependencies included."""
    found_names = set(names)
    pending = list(found_names - IMPLICIT_MODULES)
    while pending:
        name = pending.pop()
        for path in (directory / file_name for directory in site_directories for file_name in (name, f"{name}.py")):
            with suppress(OSError):
                new_names = _scan_installed_package(path, path.stat().st_mtime_ns) - found_names
                found_names |= new_names
                pending += new_names - IMPLICIT_MODULES
    return found_names


@lru_cache(maxsize=256)
def _scan_installed_package(path: Path, _modified_ns: int) -> frozenset[str]:
    sources = [path]
    for directory, subdirectories, file_names in os.walk(path):
        subdirectories[:] = [name for name in subdirectories if name not in ("tests", "__pycache__")]
        sources += [Path(directory, name) for name in file_names if name.endswith(".py")]
    names = set()
    for source in filter(Path.is_file, sources):
        with suppress(OSError):
            names.update(_TOP_LEVEL_IMPORT.findall(source.read_bytes()))
    return frozenset(name.decode() for name in names)
