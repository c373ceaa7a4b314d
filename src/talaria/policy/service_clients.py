"""Infers which service a client such as `docker` or `psql` needs, and whether reading is enough.

A wrong guess grants nothing more: a filter in `sandbox.services` enforces a read-only grant.
"""

import re
from pathlib import Path

from talaria.core.events import Need
from talaria.policy.command_options import parse_arguments, split_names
from talaria.policy.network_programs import is_remote_host, is_usage_query
from talaria.policy.services import READ_SUFFIX, find_socket_service
from talaria.policy.shell_parser import SimpleCommand
from talaria.sandbox.services.endpoints import ServiceEndpoints, get_socket_path

_ENGINE_CLIENTS = split_names("docker docker-compose podman podman-compose")
_ENGINE_VALUE_OPTIONS = split_names("-c -H -l --config --connection --context --host --log-level --url")
_ENGINE_ENDPOINT_OPTIONS = ("-c", "-H", "--connection", "--context", "--host", "--url")
_COMPOSE_VALUE_OPTIONS = split_names(
    "-f -p --ansi --env-file --file --parallel --profile --progress --project-directory --project-name"
)
_ENGINE_READING_SUBCOMMAND = re.compile(
    r"(?:(?:compose|container|image|network|system|volume) )?"
    r"(?:df|events|history|images|info|inspect|list|logs|ls|port|ps|stats|top|version)\b"
)
_SYSTEMD_CLIENTS = split_names("hostnamectl loginctl service systemctl systemd-run timedatectl")
_SYSTEMCTL_VALUE_OPTIONS = split_names("-n -o -p -P -s -t --lines --output --property --signal --state --type")
_SYSTEMD_READING_VERB = re.compile(r"|cat|get-default|(?:[\w-]+-)?status|show(?:-\w+)?|(?:is|list)-[\w-]+")
_JOURNAL_MAINTENANCE_OPTION = re.compile(r"--(?:vacuum-|rotate|flush|sync|relinquish-var|setup-keys|update-catalog)")
_DATABASE_CLIENTS = {
    name: service
    for service, names in {
        "postgresql": "createdb createuser dropdb dropuser pg_dump pg_dumpall pg_isready pg_restore psql vacuumdb",
        "mysql": "mariadb mariadb-admin mariadb-dump mysql mysqladmin mysqldump",
        "redis": "redis-cli valkey-cli",
    }.items()
    for name in names.split()
}
_DATABASE_VALUE_OPTIONS = split_names(
    "-c -d -e -f -h -p -s -S -u -U --command --dbname --execute --file --host --port --socket --user --username"
)
_DATABASE_HOST = re.compile(r"^\w+://(?:[^/@]*@)?(\[[^\]]*\]|[^/:?]+)|\bhost=([^\s&]+)")


def infer_service_need(command: SimpleCommand, endpoints: ServiceEndpoints, command_line: str) -> Need | None:
    """Return what `command`, a part of `command_line`, needs to reach a service. Return None if it uses none."""
    name = command.name
    if is_usage_query(command) or any("\0" in word for word in command.words):
        return None
    if name in _ENGINE_CLIENTS:
        return _infer_engine_need(command, endpoints)
    if name in _SYSTEMD_CLIENTS:
        return _infer_systemd_need(command, endpoints)
    if name == "journalctl":
        is_maintenance = any(map(_JOURNAL_MAINTENANCE_OPTION.match, command.arguments))
        return Need("unsandboxed") if is_maintenance else Need("service", f"journal{READ_SUFFIX}")
    if name in _DATABASE_CLIENTS:
        return _infer_database_need(command, endpoints, command_line)
    if name == "curl" and (path := parse_arguments(command.arguments, ("--unix-socket",)).get_value("--unix-socket")):
        return Need("service", service) if (service := find_socket_service(path)) else None
    return None


def get_engine_url(command: SimpleCommand, endpoints: ServiceEndpoints) -> str:
    """Return the URL of the container engine that `command` would use, or "" if it is not a client of one."""
    if command.name not in _ENGINE_CLIENTS:
        return ""
    arguments = parse_arguments(command.arguments, _ENGINE_VALUE_OPTIONS, stop_at_operand=True)
    service = command.name.removesuffix("-compose")
    context = arguments.get_value("-c", "--context")
    return arguments.get_value("-H", "--host", "--url") or endpoints.get_engine_url(service, context)


def _infer_engine_need(command: SimpleCommand, endpoints: ServiceEndpoints) -> Need | None:
    service, _, plugin = command.name.partition("-")
    words = (plugin, *command.arguments) if plugin else command.arguments
    arguments = parse_arguments(words, _ENGINE_VALUE_OPTIONS, stop_at_operand=True)
    operands = arguments.operands
    if operands[:1] == ["compose"]:
        operands = ["compose", *parse_arguments(operands[1:], _COMPOSE_VALUE_OPTIONS, stop_at_operand=True).operands]
    if operands[:2] in ([], ["compose"], ["compose", "config"], ["compose", "version"]) or operands[0] == "help":
        return None
    socket_path = get_socket_path(get_engine_url(command, endpoints))
    if service == "podman" and (plugin or not Path(socket_path).is_socket()):
        return Need("unsandboxed")  # without its API service, Podman creates namespaces and mounts itself
    can_filter = socket_path and not arguments.has_option(*_ENGINE_ENDPOINT_OPTIONS)
    is_reading = _ENGINE_READING_SUBCOMMAND.match(" ".join(operands[:2]))
    return Need("service", service + (READ_SUFFIX if can_filter and is_reading else ""))


def _infer_systemd_need(command: SimpleCommand, endpoints: ServiceEndpoints) -> Need:
    arguments = parse_arguments(command.arguments, _SYSTEMCTL_VALUE_OPTIONS)
    service = "systemd-user" if arguments.has_option("--user") else "systemd"
    verb = "".join(arguments.operands[1:2] if command.name == "service" else arguments.operands[:1])
    sockets = endpoints.list_sockets(service)
    can_filter = not sockets or endpoints.get_primary_socket(service) in sockets  # the filter needs a message bus
    is_reading = command.name != "systemd-run" and _SYSTEMD_READING_VERB.fullmatch(verb)
    return Need("service", service + (READ_SUFFIX if can_filter and is_reading else ""))


def _infer_database_need(command: SimpleCommand, endpoints: ServiceEndpoints, command_line: str) -> Need | None:
    service = _DATABASE_CLIENTS[command.name]
    is_mysql = service == "mysql"
    arguments = parse_arguments(command.arguments, _DATABASE_VALUE_OPTIONS - ({"-p"} if is_mysql else set()))
    targets = (*arguments.list_values("-d", "--dbname", "-u"), *arguments.operands[:1])
    matches = filter(None, map(_DATABASE_HOST.search, targets))
    host = arguments.get_value("-h", "--host") or next((match[1] or match[2] for match in matches), "")
    if re.fullmatch(r"[\w.:\[\]-]+", host) and is_remote_host(host):
        return Need("network")  # these clients cannot use a proxy
    sockets = [Path(path) for path in endpoints.list_sockets(service)]
    if service == "postgresql":
        uses_service = any(not host or path.parent.resolve() == Path("/", host).resolve() for path in sockets)
        uses_service &= "PGHOST" not in command_line
    elif socket_path := arguments.get_value("--socket", "-S" if is_mysql else "-s"):
        uses_service = any(path.resolve() == Path("/", socket_path).resolve() for path in sockets)
    else:
        uses_service = is_mysql and host in ("", "localhost") and bool(sockets)
    return Need("service", service) if uses_service else None
