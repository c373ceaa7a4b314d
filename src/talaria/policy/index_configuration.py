"""Reads the URLs of package indexes from the environment, from configuration files and from the files of tools."""

import configparser
import importlib.util
import json
import mmap
import re
import sysconfig
import tomllib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_INDEX_VARIABLES = """
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL
    UV_FIND_LINKS NPM_CONFIG_REGISTRY YARN_REGISTRY YARN_NPM_REGISTRY_SERVER BUN_CONFIG_REGISTRY GOPROXY CONDA_CHANNELS
    CONDA_CHANNEL_ALIAS
"""
_INDEX_VARIABLE = re.compile("|".join((*_INDEX_VARIABLES.split(), r"CARGO_REGISTRIES_\w+_INDEX")), re.IGNORECASE)
_URL = re.compile(r"""https?://[^\s"'<>,|\\]+""")
_PIP_INDEX_KEYS = ("index-url", "extra-index-url", "find-links")
_TOML_INDEX_KEYS = (*_PIP_INDEX_KEYS, "url", "registry", "index")
_PIP_INDEX_MODULE = "_internal/models/index.py"
_READ_ERRORS = (OSError, ValueError, KeyError, configparser.Error, zipfile.BadZipFile)


def find_urls(text: str) -> list[str]:
    return _URL.findall(text)


def list_configured_urls(
    environ: Mapping[str, str], maven_program: Path | None, is_trusted: Callable[[Path], bool]
) -> list[str]:
    """Return the index URLs in `environ` and in each file for which `is_trusted` holds. An invalid file is skipped."""
    urls = [url for name, value in environ.items() if _INDEX_VARIABLE.fullmatch(name) for url in find_urls(value)]
    for paths, read_urls in _list_sources(environ, maven_program):
        for path in paths:
            with suppress(*_READ_ERRORS):
                if path.is_file() and is_trusted(path):
                    urls += read_urls(path)
    return urls


def _list_sources(
    environ: Mapping[str, str], maven_program: Path | None
) -> Iterator[tuple[list[Path], Callable[[Path], list[str]]]]:
    """Yield groups of paths, each with the function that reads one of them."""
    home = Path(environ.get("HOME") or Path.home())
    config_home = Path(environ.get("XDG_CONFIG_HOME") or home / ".config")
    cargo_home = Path(environ.get("CARGO_HOME") or home / ".cargo")
    rustup_home = Path(environ.get("RUSTUP_HOME") or home / ".rustup")

    def list_named_paths(*names: str) -> list[Path]:
        return [Path(value) for name in names if (value := environ.get(name, "")).startswith("/")]

    pip_directories = (Path("/etc"), Path("/etc/xdg/pip"), home / ".pip", home / "Library/Application Support/pip")
    pip_files = [directory / "pip.conf" for directory in (*pip_directories, config_home / "pip")]
    yield [*pip_files, *list_named_paths("PIP_CONFIG_FILE")], _read_pip_config
    yield _list_pip_distributions(), _read_pip_default_index
    uv_files = [Path("/etc/uv/uv.toml"), config_home / "uv/uv.toml", *list_named_paths("UV_CONFIG_FILE")]
    yield [*uv_files, cargo_home / "config.toml", cargo_home / "config"], _read_toml_config
    npm_files = [home / name for name in (".npmrc", ".yarnrc", ".yarnrc.yml")]
    yield [*npm_files, *list_named_paths("NPM_CONFIG_USERCONFIG")], _read_npm_config
    yield list(cargo_home.glob("registry/index/*/config.json")), _read_cargo_download_url
    yield list(rustup_home.glob("toolchains/*/bin/cargo"))[:1], _read_cargo_default_index
    yield [home / ".m2/settings.xml"], _read_maven_settings
    if maven_program:
        maven_home = maven_program.resolve().parent.parent
        yield [maven_home / "conf/settings.xml"], _read_maven_settings
        yield list(maven_home.glob("**/lib/maven-model-builder*.jar")), _read_maven_default_repository
    apt_patterns = ("sources.list", "sources.list.d/*.list", "sources.list.d/*.sources", "mirrors/*.list")
    yield [path for pattern in apt_patterns for path in Path("/etc/apt").glob(pattern)], _read_apt_sources


def _read_text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")


def _read_pip_config(path: Path) -> list[str]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(_read_text(path))
    settings = (setting for section in parser.values() for setting in section.items())
    return [url for key, value in settings if key.replace("_", "-") in _PIP_INDEX_KEYS for url in find_urls(value)]


def _list_pip_distributions() -> list[Path]:
    """Return wheels of pip, and the module of an installed pip, that define its default index. uv has the same."""
    spec = importlib.util.find_spec("pip")
    package_directories = [*((spec and spec.submodule_search_locations) or ()), "/usr/lib/python3/dist-packages/pip"]
    wheel_directories = (Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels"))
    return [
        *(path for directory in wheel_directories for path in directory.glob("pip-*.whl")),
        *(Path(directory, _PIP_INDEX_MODULE) for directory in package_directories),
    ]


def _read_pip_default_index(path: Path) -> list[str]:
    source = _read_archive_member(path, f"pip/{_PIP_INDEX_MODULE}") if path.suffix == ".whl" else _read_text(path)
    match = re.search(r'^PyPI = PackageIndex\(\s*"([^"]+)",\s*file_storage_domain="([^"]+)"', source, re.MULTILINE)
    return [match[1], f"https://{match[2]}"] if match else []


def _read_archive_member(path: Path, name: str) -> str:
    with zipfile.ZipFile(path) as archive:
        return archive.read(name).decode()


def _read_toml_config(path: Path) -> list[str]:
    return list(_find_index_values(tomllib.loads(_read_text(path))))


def _find_index_values(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for child_key, child in value.items():
            yield from _find_index_values(child, child_key)
    elif isinstance(value, list):
        for child in value:
            yield from _find_index_values(child, key)
    elif isinstance(value, str) and key in _TOML_INDEX_KEYS:
        yield from find_urls(value)


def _read_npm_config(path: Path) -> list[str]:
    lines = re.findall(r"(?m)^[ \t]*(?:(?:@[\w.-]+:)?registry|npmRegistryServer)\b.*", _read_text(path))
    return find_urls("\n".join(lines))


def _read_cargo_download_url(path: Path) -> list[str]:
    """Read the host of the crates from Cargo's copy of an index's `config.json`."""
    config = json.loads(path.read_bytes())
    return find_urls(str(config["dl"])) if isinstance(config, dict) else []


def _read_cargo_default_index(path: Path) -> list[str]:
    """Read the default index from Cargo's executable, because no stable command prints it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        match = re.search(rb"sparse\+(https://[\w.]+/)", contents)
        return [match[1].decode()] if match else []


def _read_maven_settings(path: Path) -> list[str]:
    return _find_maven_repositories(_read_text(path))


def _read_maven_default_repository(path: Path) -> list[str]:
    return _find_maven_repositories(_read_archive_member(path, "org/apache/maven/model/pom-4.0.0.xml"))


def _find_maven_repositories(xml: str) -> list[str]:
    elements = re.findall(r"(?s)<(mirror|repository|pluginRepository)>(.*?)</\1>", re.sub(r"(?s)<!--.*?-->", "", xml))
    active_bodies = (body for _, body in elements if "<blocked>true" not in body)
    return [url for body in active_bodies for url in re.findall(r"<url>\s*(https?://[^\s<]+)", body)]


def _read_apt_sources(path: Path) -> list[str]:
    return find_urls("\n".join(re.findall(r"(?im)^[ \t]*(?:deb|URIs:|https?://)[^#\n]*", _read_text(path))))
