"""Locates the sockets of services, as their clients would. Nothing here connects to them."""

import glob
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

DOCKER_SOCKET = "/var/run/docker.sock"
SYSTEM_BUS_SOCKET = "/run/dbus/system_bus_socket"
SYSTEMD_PRIVATE_SOCKET = "/run/systemd/private"
JOURNAL_DIRECTORIES = ("/var/log/journal", "/run/log/journal")
# For each database: the variable that overrides its socket, that variable's glob, and the default globs.
_DATABASE_SOCKETS = {
    "postgresql": ("PGHOST", "{}/.s.PGSQL.*[0-9]", ("/var/run/postgresql/.s.PGSQL.*[0-9]", "/tmp/.s.PGSQL.*[0-9]")),
    "mysql": ("MYSQL_UNIX_PORT", "{}", ("/var/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock")),
    "redis": ("", "", ("/var/run/redis*/redis*.sock", "/var/run/valkey*/valkey*.sock", "/tmp/redis.sock")),
}


class ServiceEndpoints:
    """The endpoints that the user with `environ` has configured."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.user_home = Path(environ.get("HOME") or Path.home())
        self.docker_config_directory = Path(environ.get("DOCKER_CONFIG") or self.user_home / ".docker")
        self.runtime_directory = Path(environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}")

    def get_engine_url(self, service: str, context: str = "") -> str:
        """Return the URL of the engine of `service`, "docker" or "podman". `context` names a Docker context."""
        if service == "podman":
            directory = Path("/run") if os.geteuid() == 0 else self.runtime_directory
            return self._environ.get("CONTAINER_HOST") or f"unix://{directory}/podman/podman.sock"
        if not context and (url := self._environ.get("DOCKER_HOST")):
            return url
        context = context or self._environ.get("DOCKER_CONTEXT") or self._read_docker_config("currentContext")
        digest = hashlib.sha256(context.encode(errors="replace")).hexdigest()
        if url := _read_context_url(self.docker_config_directory / "contexts/meta" / digest / "meta.json"):
            return url
        rootless_socket = self.runtime_directory / "docker.sock"
        is_rootless = not os.path.exists(DOCKER_SOCKET) and os.path.exists(rootless_socket)  # noqa: PTH110
        return f"unix://{rootless_socket if is_rootless else DOCKER_SOCKET}"

    def get_primary_socket(self, service: str) -> str:
        """Return the path of the socket that a read-only filter for `service` forwards to, or "" if it has none."""
        match service:
            case "docker" | "podman":
                return get_socket_path(self.get_engine_url(service))
            case "systemd":
                return self._get_bus_path("DBUS_SYSTEM_BUS_ADDRESS") or SYSTEM_BUS_SOCKET
            case "systemd-user":
                return self._get_bus_path("DBUS_SESSION_BUS_ADDRESS") or str(self.runtime_directory / "bus")
        return ""

    def list_sockets(self, service: str) -> list[str]:
        """Return the paths of the existing sockets that control `service`."""
        paths = [self.get_primary_socket(service)]
        if service == "docker":
            context_files = self.docker_config_directory.glob("contexts/meta/*/meta.json")
            paths += [DOCKER_SOCKET, *(get_socket_path(_read_context_url(path)) for path in context_files)]
        elif service == "systemd":
            paths.append(SYSTEMD_PRIVATE_SOCKET)
        elif service == "systemd-user":
            paths.append(str(self.runtime_directory / "systemd/private"))
        elif service in _DATABASE_SOCKETS:
            variable, template, default_patterns = _DATABASE_SOCKETS[service]
            value = self._environ.get(variable, "")
            patterns = (template.format(glob.escape(value)),) if value.startswith("/") else default_patterns
            paths += [path for pattern in patterns for path in glob.iglob(pattern)]  # noqa: PTH207
        return [path for path in dict.fromkeys(paths) if path and Path(path).is_socket()]

    def _read_docker_config(self, *keys: str) -> str:
        return _read_json_string(self.docker_config_directory / "config.json", *keys)

    def _get_bus_path(self, variable: str) -> str:
        transport, _, path = self._environ.get(variable, "").partition(";")[0].partition(",")[0].partition("=")
        return unquote(path) if transport == "unix:path" else ""


def get_socket_path(url: str) -> str:
    return url.removeprefix("unix://") if url.startswith("unix://") else ""


def _read_context_url(path: Path) -> str:
    return _read_json_string(path, "Endpoints", "docker", "Host")


def _read_json_string(path: Path, *keys: str) -> str:
    try:
        value: Any = json.loads(path.read_bytes())
        for key in keys:
            value = value[key]
    except OSError, ValueError, LookupError, TypeError:
        return ""
    return value if isinstance(value, str) else ""
