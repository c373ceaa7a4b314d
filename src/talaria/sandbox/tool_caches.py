"""Redirects the directories that development tools write under the user's home to the temporary directory.

Code planted in the user's own caches would later run outside the sandbox, so those stay read-only.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from talaria.sandbox.nofollow import open_directory
from talaria.sandbox.path_permissions import AccessLevel, PathPermissions, resolve_path
from talaria.util.copy_tree import remove_tree

# The location of each directory in `$TMPDIR/cache`. Most other tools follow XDG_CACHE_HOME.
_CACHE_SUBDIRECTORIES = {
    "XDG_CACHE_HOME": "",
    "XDG_STATE_HOME": "state",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "BUNDLE_USER_CACHE": "bundler",
    "CCACHE_DIR": "ccache",
    "CHROME_CONFIG_HOME": "chrome",
    "CONDA_PKGS_DIRS": "conda",
    "DOTNET_CLI_HOME": "dotnet",
    "GEM_SPEC_CACHE": "gem-specs",
    "GRADLE_USER_HOME": "gradle",
    "IPYTHONDIR": "ipython",
    "JUPYTER_RUNTIME_DIR": "jupyter",
    "MAVEN_USER_HOME": "maven",
    "MPLCONFIGDIR": "matplotlib",
    "npm_config_cache": "npm",
    "TEXMFVAR": "texmf",
    "UV_TOOL_DIR": "uv-tools",
    "YARN_GLOBAL_FOLDER": "yarn",
}
# The caches that commands use read-only at their default location in the user's home.
_READ_ONLY_CACHES = {"PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright", "GRADLE_RO_DEP_CACHE": ".gradle/caches"}
_CARGO_LINKS = ("bin", "config", "config.toml", "credentials.toml", "env")
# Only immutable downloads are linked. A tool must be able to rewrite its locks and status files.
_GO_SUFFIXES = (".info", ".mod", ".zip", ".ziphash")
_MAVEN_SUFFIXES = (".jar", ".pom", ".zip", ".exe", "maven-metadata-local.xml", "maven-metadata-central.xml")
_MAX_LINKED_FILES = 50_000
# The result only selects a cache and grants no access, so it may be outdated.
_resolve_cache_path = lru_cache(maxsize=64)(resolve_path)


def redirect_caches(permissions: PathPermissions, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that redirect each cache. A location in `environ` that commands can write is kept."""
    cache = f"{permissions.temp_directory}/cache"
    variables = {
        name: f"{cache}/{subdirectory}".rstrip("/")
        for name, subdirectory in _CACHE_SUBDIRECTORIES.items()
        if not (name in environ and _is_writable_cache(permissions, environ[name]))
    }
    variables["TMUX_TMPDIR"] = str(permissions.temp_directory)
    if permissions.confined:
        return variables | {"CARGO_HOME": f"{cache}/cargo", "GOPATH": f"{cache}/go"}
    for name, relative_path in _READ_ONLY_CACHES.items():
        if name not in environ and os.access(path := f"{permissions.user_home}/{relative_path}", os.R_OK):
            variables[name] = path
    return variables | _redirect_cargo(permissions, environ) | _redirect_go(permissions, environ)


def prepare_maven_repository(permissions: PathPermissions) -> str | None:
    """Return the local repository that Maven must use, or None if commands can write the user's own."""
    user_repository = f"{permissions.user_home}/.m2/repository"
    if not permissions.confined and _is_writable_cache(permissions, user_repository):
        return None
    repository = f"{permissions.temp_directory}/cache/maven/repository"
    _link_downloads(permissions, "pom.xml", user_repository, repository, _MAVEN_SUFFIXES)
    return repository


def _is_writable_cache(permissions: PathPermissions, directory: str) -> bool:
    return permissions.get_level(_resolve_cache_path(directory)) == AccessLevel.WRITE


def _redirect_cargo(permissions: PathPermissions, environ: Mapping[str, str]) -> dict[str, str]:
    user_directory = environ.get("CARGO_HOME") or f"{permissions.user_home}/.cargo"
    if _is_writable_cache(permissions, user_directory):
        return {}
    directory = f"{permissions.temp_directory}/cache/cargo"
    _link_entries(user_directory, directory, _CARGO_LINKS)
    for name in ("registry/cache", "registry/index"):
        _link_downloads(permissions, "Cargo.toml", f"{user_directory}/{name}", f"{directory}/{name}", ("",))
    # `cargo install` must not report success for a program that is deleted with the temporary directory.
    return {"CARGO_HOME": directory, "CARGO_INSTALL_ROOT": environ.get("CARGO_INSTALL_ROOT", user_directory)}


def _redirect_go(permissions: PathPermissions, environ: Mapping[str, str]) -> dict[str, str]:
    user_directory = environ.get("GOPATH", "").partition(os.pathsep)[0] or f"{permissions.user_home}/go"
    if _is_writable_cache(permissions, user_directory):
        return {}
    directory = f"{permissions.temp_directory}/cache/go"
    _link_entries(user_directory, directory, ("bin", "src"))
    user_modules = environ.get("GOMODCACHE") or f"{user_directory}/pkg/mod"
    modules = f"{directory}/pkg/mod"
    _link_downloads(permissions, "go.mod", f"{user_modules}/cache/download", f"{modules}/cache/download", _GO_SUFFIXES)
    return {"GOPATH": directory, "GOMODCACHE": modules}


def _link_entries(source: str, destination: str, names: tuple[str, ...]) -> None:
    for name in names if os.access(source, os.F_OK) else ():
        if os.access(f"{source}/{name}", os.F_OK) and not os.access(f"{destination}/{name}", os.F_OK):
            with suppress(OSError), open_directory(Path(destination), create=True) as directory_fd:
                os.symlink(Path(source, name), name, dir_fd=directory_fd)


def _link_downloads(
    permissions: PathPermissions, manifest_name: str, source: str, destination: str, suffixes: tuple[str, ...]
) -> None:
    """Create `destination` with links to the packages in `source`, so that a project still builds offline.

    This is done once, and only if the workspace or a parent of it has a file called `manifest_name`.
    """
    if not os.access(source, os.F_OK) or os.access(destination, os.F_OK) or not permissions.can_read(source):
        return
    workspace = permissions.workspace
    if not any(os.access(f"{path}/{manifest_name}", os.F_OK) for path in (workspace, *workspace.parents)):
        return
    with suppress(OSError):
        # Commands cannot access the staging directory, so they cannot redirect these writes with a symlink.
        staging_directory = Path(tempfile.mkdtemp(dir=permissions.temp_directory.parent))
        try:
            for count, (path, is_mutable) in enumerate(_iterate_downloads(Path(source), suffixes)):
                if count == _MAX_LINKED_FILES:
                    break
                target = staging_directory / path.relative_to(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                if is_mutable and not path.is_symlink() and permissions.can_read(path):
                    shutil.copyfile(path, target)
                else:
                    target.symlink_to(path)
            with open_directory(Path(destination).parent, create=True) as directory_fd:
                os.rename(staging_directory, Path(destination).name, dst_dir_fd=directory_fd)
        finally:
            remove_tree(staging_directory)


def _iterate_downloads(source: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[Path, bool]]:
    """Yield each file in `source` with one of `suffixes`, and whether Maven may overwrite it."""
    installed_artifacts = set()  # the directories of the artifacts that `mvn install` wrote
    for directory, _, names in source.walk():
        if "maven-metadata-local.xml" in names:
            installed_artifacts.add(directory)
        for name in names:
            if name.endswith(suffixes):
                yield directory / name, name.startswith("maven-metadata") or directory.parent in installed_artifacts
