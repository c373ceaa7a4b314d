"""Starts a command with the sockets, files and environment variables of the services in its grants."""

import asyncio
import json
import logging
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from talaria.sandbox import temp_directories
from talaria.sandbox.grants import READ_SUFFIX
from talaria.sandbox.path_permissions import AccessLevel, resolve_path
from talaria.sandbox.process import Process
from talaria.sandbox.services.dbus_filter import filter_dbus_connection
from talaria.sandbox.services.docker_filter import filter_docker_connection
from talaria.sandbox.services.endpoints import JOURNAL_DIRECTORIES, ServiceEndpoints

if TYPE_CHECKING:
    from talaria.sandbox.launcher import Launcher, LaunchSpec

type ConnectionFilter = Callable[[asyncio.StreamReader, asyncio.StreamWriter, str, str], Awaitable[None]]

_LOGGER = logging.getLogger(__name__)
_MAX_CONNECTIONS = 256  # for one command; Compose opens one for each container whose log it follows
_MAX_TEMP_ROOT_BYTES = 70  # a socket's path has at most 103 bytes on macOS
_ENDPOINT_VARIABLES = {
    "docker": "DOCKER_HOST",
    "podman": "CONTAINER_HOST",
    "systemd": "DBUS_SYSTEM_BUS_ADDRESS",
    "systemd-user": "DBUS_SESSION_BUS_ADDRESS",
}
_CLIENT_VARIABLES = {
    "docker": ("DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "DOCKER_API_VERSION"),
    "postgresql": ("PGHOST", "PGPORT", "PGUSER", "PGDATABASE"),
    "mysql": ("MYSQL_UNIX_PORT",),
}
_CLIENT_FILES = {"podman": ".config/containers/auth.json", "postgresql": ".pgpass", "mysql": ".my.cnf"}


async def start_with_services(launcher: Launcher, launch: LaunchSpec) -> Process:
    """Start `launch` with access to `launch.grants.services`. Its filters stop when its process tree has ended."""
    with ExitStack() as cleanup:
        access = _ServiceAccess(launcher, launch, cleanup)
        services = () if launch.trusted else launch.grants.services
        for target in services:
            service = target.removesuffix(READ_SUFFIX)
            if service in ("journal", "systemd", "systemd-user"):
                access.allow_paths(AccessLevel.READ, *JOURNAL_DIRECTORIES)
            if target == service:
                access.allow_control(service)
            elif service not in services:
                await access.allow_reading(service)
        process = await launcher.start(access.build_launch_spec())
        filter_cleanup = cleanup.pop_all()
    process.supervisor_task.add_done_callback(lambda _: filter_cleanup.close())
    return process


class _ServiceAccess:
    """Collects what one command needs to reach its services."""

    def __init__(self, launcher: Launcher, launch: LaunchSpec, cleanup: ExitStack) -> None:
        self._launch = launch
        self._cleanup = cleanup
        self._parent_environ = launcher.home.environ
        self._endpoints = ServiceEndpoints(launcher.home.environ)
        self._permissions = launcher.get_path_permissions(launch.workspace)
        self._path_levels = dict(launch.grants.path_levels)
        self._socket_paths = list(launch.grants.socket_paths)
        self._env: dict[str, str] = {}
        self._connection_tasks: set[asyncio.Task[None]] = set()

    def build_launch_spec(self) -> LaunchSpec:
        grants = replace(
            self._launch.grants, services=(), path_levels=self._path_levels, socket_paths=tuple(self._socket_paths)
        )
        return replace(self._launch, grants=grants, env=self._env | dict(self._launch.env or {}))

    def allow_paths(self, level: AccessLevel, *paths: str | Path) -> None:
        for path in map(resolve_path, paths):
            current_level = self._path_levels.get(path, self._permissions.get_level(path))
            if AccessLevel.FORBIDDEN < current_level < level:
                self._path_levels[path] = level

    def allow_control(self, service: str) -> None:
        endpoints = self._endpoints
        socket_paths = [resolve_path(path) for path in endpoints.list_sockets(service) if not self._is_hidden(path)]
        self._socket_paths += socket_paths
        self.allow_paths(AccessLevel.WRITE, *socket_paths)
        names = _CLIENT_VARIABLES.get(service, ())
        self._env |= {name: self._parent_environ[name] for name in names if name in self._parent_environ}
        if service in _CLIENT_FILES:
            self.allow_paths(AccessLevel.READ, endpoints.user_home / _CLIENT_FILES[service])
        if service == "docker":  # the client sends the registry credentials in its configuration with a pull
            self.allow_paths(AccessLevel.READ, endpoints.docker_config_directory)
            self._env["DOCKER_CONFIG"] = str(endpoints.docker_config_directory)
            self._env["BUILDX_CONFIG"] = str(self._permissions.temp_directory / "cache/buildx")
        if service in ("docker", "podman"):
            self._env[_ENDPOINT_VARIABLES[service]] = endpoints.get_engine_url(service)
        elif service in _ENDPOINT_VARIABLES and Path(bus_path := endpoints.get_primary_socket(service)).is_socket():
            self._set_bus_address(service, bus_path)
        if service == "systemd-user":
            self._env["XDG_RUNTIME_DIR"] = str(endpoints.runtime_directory)

    async def allow_reading(self, service: str) -> None:
        """Start a filter in front of the socket of `service`, and point its clients at the filter."""
        upstream_path = self._endpoints.get_primary_socket(service)
        if not upstream_path or self._is_hidden(upstream_path):
            return
        directory = self._create_private_directory()
        socket_path = str(directory / "socket")
        is_engine = service in ("docker", "podman")
        connection_filter = filter_docker_connection if is_engine else filter_dbus_connection

        def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if len(self._connection_tasks) >= _MAX_CONNECTIONS:
                writer.close()
                return
            task = asyncio.create_task(_run_filter(connection_filter, reader, writer, upstream_path, service))
            self._connection_tasks.add(task)
            task.add_done_callback(self._connection_tasks.discard)

        server = await asyncio.start_unix_server(accept_connection, socket_path)
        self._cleanup.callback(self._stop_server, server)
        self._socket_paths.append(socket_path)
        self._path_levels[str(directory)] = AccessLevel.READ
        if is_engine:
            self._env[_ENDPOINT_VARIABLES[service]] = f"unix://{socket_path}"
        else:
            self._set_bus_address(service, socket_path)
        if service == "docker":  # a configuration with the user's plugins, such as Compose, but no credentials
            plugin_directory = self._endpoints.docker_config_directory / "cli-plugins"
            self.allow_paths(AccessLevel.READ, plugin_directory)
            (directory / "config.json").write_text(json.dumps({"cliPluginsExtraDirs": [str(plugin_directory)]}))
            self._env["DOCKER_CONFIG"] = str(directory)

    def _is_hidden(self, path: str) -> bool:
        return not self._permissions.confined and self._permissions.is_forbidden(path)

    def _set_bus_address(self, service: str, path: str) -> None:
        self._env[_ENDPOINT_VARIABLES[service]] = f"unix:path={quote(path)}"
        self._env["SYSTEMCTL_FORCE_BUS"] = "1"  # instead of systemd's private socket

    def _create_private_directory(self) -> Path:
        """Create a directory that no command can change."""
        temp_directories.prepare_directory(self._permissions.temp_directory)
        temp_root = self._permissions.temp_directory.parent
        parent = temp_root if len(bytes(temp_root)) <= _MAX_TEMP_ROOT_BYTES else "/tmp"
        directory = resolve_path(tempfile.mkdtemp(prefix="service-", dir=parent))
        self._cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)

    def _stop_server(self, server: asyncio.Server) -> None:
        server.close()
        server.abort_clients()
        for task in self._connection_tasks:
            task.cancel()


async def _run_filter(
    connection_filter: ConnectionFilter,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    upstream_path: str,
    service: str,
) -> None:
    try:
        await connection_filter(reader, writer, upstream_path, service)
    except asyncio.IncompleteReadError, ConnectionResetError, BrokenPipeError:
        pass  # one side has closed the connection
    except (OSError, ValueError, asyncio.LimitOverrunError) as error:
        _LOGGER.warning("The read-only filter for %s at %s closed a connection: %s", service, upstream_path, error)
    finally:
        writer.close()
