"""Finds the hosts that well-known network clients would contact, and the clients that cannot use a proxy.

A host that is not found here is still checked, by the egress proxy, when the command connects to it.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from talaria.policy import ssh_destinations
from talaria.policy.command_options import ParsedArguments, parse_arguments, split_names
from talaria.policy.shell_parser import SimpleCommand
from talaria.util.addresses import format_authority, is_loopback

Endpoint = tuple[str, int]

DOWNLOADERS = split_names("curl wget http https xh xhs aria2c")
_URL_CLIENTS = DOWNLOADERS | split_names("yt-dlp lynx w3m svn hg")
_FORGE_CLIENTS = split_names("gh glab")
_RAW_NETWORK_PROGRAMS = split_names("dig drill host mtr nmap nslookup ping ping6 tracepath traceroute whois")
_TCP_CLIENTS = split_names("nc ncat netcat telnet")
_HTTPIE_VALUE_OPTIONS = split_names("-a -A -o -p --auth --auth-type --output --print --session --timeout --verify")
_VALUE_OPTIONS = {
    "curl": split_names(
        "-A -b -c -C -d -D -e -E -F -H -K -m -o -P -Q -r -t -T -u -U -w -x -X -y -Y -z --cacert --capath --cert "
        "--config --connect-timeout --connect-to --cookie --cookie-jar --data --data-ascii --data-binary --data-raw "
        "--data-urlencode --doh-url --dump-header --form --form-string --header --json --key --limit-rate --max-redirs "
        "--max-time --netrc-file --noproxy --oauth2-bearer --output --output-dir --proxy --range --referer --request "
        "--resolve --retry --retry-delay --socks5 --socks5-hostname --stderr --trace --trace-ascii --unix-socket "
        "--upload-file --url --url-query --user --user-agent --write-out"
    ),
    "wget": split_names(
        "-a -A -B -D -e -i -I -l -o -O -P -Q -R -t -T -U -w -X --base --body-data --directory-prefix --header "
        "--input-file --method --output-document --output-file --password --post-data --post-file --referer --timeout "
        "--tries --user --user-agent"
    ),
    "aria2c": split_names("-d -i -o -s -x --dir --out --referer"),
} | dict.fromkeys(("http", "https", "xh", "xhs"), _HTTPIE_VALUE_OPTIONS)
_REROUTING_OPTIONS = ("--connect-to", "--proxy", "--socks5", "--socks5-hostname", "--unix-socket", "-x")
_RSYNC_VALUE_OPTIONS = split_names("-e -f --chown --exclude --filter --groupmap --include --rsh --usermap")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "git": 9418, "sftp": 22, "scp": 22}
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*\.?|[\da-fA-F]*:[\da-fA-F:.]+")
_URL = re.compile(r"(?:([a-zA-Z+]+)://)?(?:[^/?#]*@)?(\[[^\]/]+\]|[^/?#:]+)(?::([0-9]{1,5}))?(?:[/?#].*)?", re.DOTALL)
_GH_OFFLINE_SUBCOMMANDS = split_names("alias completion config help version")
_GH_GIT_SUBCOMMANDS = split_names("checkout clone download login refresh sync")


def is_usage_query(command: SimpleCommand) -> bool:
    runs_other_program = command.name == "ssh" or not {"exec", "run"}.isdisjoint(command.arguments)
    return ("--help" in command.arguments and not runs_other_program) or command.arguments in (
        ("--version",),
        ("-V",),
        ("-h",),
    )


def is_network_client(command: SimpleCommand) -> bool:
    """Return whether `command` exists to contact other hosts, whether or not its arguments show which."""
    is_client = command.name in _URL_CLIENTS | _FORGE_CLIENTS | _TCP_CLIENTS or uses_ssh(command)
    return (is_client or needs_direct_network(command)) and not is_usage_query(command)


def supports_proxy(command: SimpleCommand) -> bool:
    """Return whether the network client `command` takes its proxy from the sandbox's environment."""
    return command.name not in _TCP_CLIENTS and not needs_direct_network(command)


def uses_ssh(command: SimpleCommand) -> bool:
    if command.name == "rsync":
        operands = parse_arguments(command.arguments, _RSYNC_VALUE_OPTIONS).operands
        return any(ssh_destinations.get_remote_path_destination(word) and "::" not in word for word in operands)
    return command.name in ssh_destinations.SSH_PROGRAMS and not is_usage_query(command)


def needs_direct_network(command: SimpleCommand) -> bool:
    """Return whether `command` contacts another machine in a way that cannot pass through a proxy."""
    name = command.name
    if is_usage_query(command):
        return False
    if name in _TCP_CLIENTS:
        arguments = parse_arguments(command.arguments, split_names("-i -p -q -s -w -x -X"))
        return not arguments.has_option("-l", "--listen", "-U", "-x") and is_remote_host(
            "".join(arguments.operands[:1])
        )
    if name == "openssl" and "-connect" in command.arguments[:-1] and "-proxy" not in command.arguments:
        return is_remote_host(command.arguments[command.arguments.index("-connect") + 1].rpartition(":")[0])
    if name == "rsync":
        return any(re.match(r"rsync://|[\w.@-]+::", word) for word in command.operands)
    return name in _RAW_NETWORK_PROGRAMS


def list_authorities(command: SimpleCommand, environ: Mapping[str, str], user_home: Path | None) -> list[str]:
    """Return the authorities that `command` evidently contacts. `user_home` holds the SSH configuration, if any."""
    if is_usage_query(command):
        return []
    if command.name in _URL_CLIENTS:
        return format_authorities(map(parse_url_endpoint, _list_urls(command)))
    if command.name in _FORGE_CLIENTS:
        return format_authorities((host, 443) for host in _list_forge_hosts(command, environ))
    return format_authorities(_list_ssh_endpoints(command, user_home)) if uses_ssh(command) else []


def format_authorities(endpoints: Iterable[Endpoint | None]) -> list[str]:
    """Return the authorities of the valid `endpoints`."""
    authorities = []
    for host, port in filter(None, endpoints):
        if _HOST.fullmatch(host) and 0 < port < 2**16:
            with suppress(UnicodeError):
                authorities.append(format_authority(host.encode("idna").decode(), port))
    return authorities


def parse_url_endpoint(url: str) -> Endpoint | None:
    """Return the host and port of `url`, whose scheme defaults to HTTP. Return None if they are unknown."""
    if not (match := _URL.fullmatch(url)):
        return None
    default_port = _DEFAULT_PORTS.get((match[1] or "http").lower().rpartition("+")[2])
    return (match[2].strip("[]"), int(match[3] or default_port)) if default_port else None


def parse_remote_endpoint(url: str, user_home: Path | None) -> Endpoint | None:
    """Like `parse_url_endpoint`, for a `url` that may name an SSH destination, as that of a git remote does."""
    if url.startswith(("ssh://", "git+ssh://")):
        return ssh_destinations.resolve_ssh_endpoint(url.removeprefix("git+"), user_home)
    if "://" in url:
        return parse_url_endpoint(url)
    return ssh_destinations.resolve_ssh_endpoint(ssh_destinations.get_remote_path_destination(url), user_home)


def is_remote_host(host: str) -> bool:
    return bool(host) and not is_loopback(host.strip("[]").lower())


def _list_urls(command: SimpleCommand) -> list[str]:
    arguments = parse_arguments(command.arguments, _VALUE_OPTIONS.get(command.name, ()))
    if command.name == "curl" and arguments.has_option(*_REROUTING_OPTIONS):
        return []
    operands = [*arguments.list_values("--url"), *arguments.operands]
    if _VALUE_OPTIONS.get(command.name) is _HTTPIE_VALUE_OPTIONS:  # [METHOD] URL [ITEM...]
        operands = [word for word in operands if not (word.isalpha() and word.isupper())][:1]
    urls = [word for word in operands if "://" in word]
    # Without a scheme, an operand may instead be the value of an option that is not listed.
    return urls or (operands if len(operands) == 1 and command.name in DOWNLOADERS else [])


def _list_forge_hosts(command: SimpleCommand, environ: Mapping[str, str]) -> list[str]:
    arguments = parse_arguments(command.arguments, ("--hostname", "-R", "--repo"))
    if not arguments.operands or arguments.operands[0] in _GH_OFFLINE_SUBCOMMANDS:
        return []
    variable, default_host = ("GH_HOST", "github.com") if command.name == "gh" else ("GITLAB_HOST", "gitlab.com")
    host = (arguments.get_value("--hostname") or environ.get(variable) or default_host).removeprefix("https://")
    if host != "github.com":
        return [host]
    return [f"api.{host}", *([host] if _GH_GIT_SUBCOMMANDS.intersection(arguments.operands[1:2]) else [])]


def _list_ssh_endpoints(command: SimpleCommand, user_home: Path | None) -> Iterator[Endpoint | None]:
    if command.name == "rsync":
        rsync_arguments = parse_arguments(command.arguments, _RSYNC_VALUE_OPTIONS)
        try:
            shell_words = shlex.split(rsync_arguments.get_value("-e", "--rsh")) or ["ssh"]
        except ValueError:
            return
        options = ssh_destinations.parse_ssh_arguments(SimpleCommand(tuple(shell_words))).options
        arguments = ParsedArguments(options, rsync_arguments.operands)
    else:
        arguments = ssh_destinations.parse_ssh_arguments(command)
    if arguments.has_option("-F", "-G", "-Q"):  # another configuration file, or no connection
        return
    settings = ssh_destinations.get_option_settings(command.name, arguments)
    copies_files = command.name in ("scp", "rsync")
    for word in arguments.operands if copies_files else arguments.operands[:1]:
        destination = ssh_destinations.get_remote_path_destination(word)
        if destination or not copies_files or word.startswith("scp://"):
            yield ssh_destinations.resolve_ssh_endpoint(destination or word, user_home, settings)
