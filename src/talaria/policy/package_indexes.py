"""Discovers the package indexes that a "packages" grant reaches.

They come from the installed tools and from the user's and the system's configuration. A file or a program that a
command can change is never used, because it could name any host.
"""

import asyncio
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from talaria.core.errors import ToolError
from talaria.sandbox.grants import Grants
from talaria.sandbox.launcher import Launcher, LaunchSpec

_CACHE_SECONDS = 600
_QUERY_TIMEOUT_SECONDS = 10
_CONDA_PROGRAMS = ("conda", "mamba", "micromamba")
_QUERIES = (
    ("npm", "config", "get", "registry"),
    ("yarn", "config", "get", "registry"),
    ("go", "env", "GOPROXY", "GOSUMDB"),
    ("gem", "sources", "--list"),
    *((program, "info", "--json") for program in _CONDA_PROGRAMS),
)


@dataclass
class _CachedIndexes:
    authorities: frozenset[str] = frozenset()
    expiry_time: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_CACHE: WeakKeyDictionary[Launcher, _CachedIndexes] = WeakKeyDictionary()


async def list_index_authorities(launcher: Launcher) -> frozenset[str]:
    """Return the authorities of the configured indexes, in the form of "host" needs. The result is cached."""
    cached = _CACHE.setdefault(launcher, _CachedIndexes())
    async with cached.lock:
        if time.monotonic() >= cached.expiry_time:
            cached.authorities = await _discover_authorities(launcher)
            cached.expiry_time = time.monotonic() + _CACHE_SECONDS
    return cached.authorities


def get_url_authorities(urls: Sequence[str]) -> frozenset[str]:
    """Return the authorities of `urls`, each of which may also be a bare `HOST[:PORT]`."""
    from talaria.policy.network_programs import format_authorities, parse_url_endpoint

    return frozenset(format_authorities(map(parse_url_endpoint, urls)))


async def _discover_authorities(launcher: Launcher) -> frozenset[str]:
    from talaria.policy.index_configuration import list_configured_urls

    environ = launcher.home.environ
    is_trusted = _build_trust_check(launcher)
    directories = map(Path, environ.get("PATH", os.defpath).split(os.pathsep))
    search_path = os.pathsep.join(str(directory) for directory in directories if is_trusted(directory))
    maven_program = shutil.which("mvn", path=search_path)
    url_lists = await asyncio.gather(
        asyncio.to_thread(list_configured_urls, environ, Path(maven_program) if maven_program else None, is_trusted),
        *(_query_tool(launcher, argv, search_path) for argv in _QUERIES if shutil.which(argv[0], path=search_path)),
    )
    return get_url_authorities([url for urls in url_lists for url in urls])


def _build_trust_check(launcher: Launcher) -> Callable[[Path], bool]:
    """Return a predicate that tells whether a path is beyond the reach of commands, in every known workspace."""
    workspaces = {launcher.home.workspace, *launcher.list_workspaces()}
    all_permissions = [launcher.get_path_permissions(workspace) for workspace in workspaces]
    return lambda path: path.is_absolute() and not any(permissions.can_write(path) for permissions in all_permissions)


async def _query_tool(launcher: Launcher, argv: tuple[str, ...], search_path: str) -> list[str]:
    """Return the URLs that `argv` prints. It runs in the sandbox, in a directory that belongs to no project."""
    from talaria.policy.index_configuration import find_urls

    # A workspace of its own gives the tool a temporary directory, and so caches, that no command has written to.
    launch = LaunchSpec(argv, Path("/"), grants=Grants(read_only=True), env={"PATH": search_path})
    try:
        result = await launcher.run(launch, timeout=_QUERY_TIMEOUT_SECONDS)
        output = result.stdout.decode(errors="replace") if result.status == 0 else ""
        if argv[0] in _CONDA_PROGRAMS:
            output = str(json.loads(output)["channels"])
    except ToolError, ValueError, LookupError, TypeError:
        return []
    if argv[0] == "go":  # GOSUMDB is `HOST[+KEY] [URL]` or `off`
        checksum_host = output.partition("\n")[2].partition("+")[0].strip()
        return [*find_urls(output), *([checksum_host] if "." in checksum_host else [])]
    return find_urls(output)
