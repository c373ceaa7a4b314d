"""Finds the host that an SSH client would connect to, from its arguments and the user's `~/.ssh/config`."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from talaria.policy.command_options import ParsedArguments, parse_arguments, split_names
from talaria.policy.gitconfig import read_config
from talaria.policy.shell_parser import SimpleCommand

SSH_PROGRAMS = split_names("ssh scp sftp ssh-copy-id")
_SSH_VALUE_OPTIONS = split_names("-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -P -p -Q -R -S -W -w")
_SCP_VALUE_OPTIONS = split_names("-c -D -F -i -J -l -o -P -S -X")
_SFTP_VALUE_OPTIONS = _SCP_VALUE_OPTIONS | split_names("-B -b -R -s")
_PLAIN_OPTIONS = split_names("-4 -6 -C -i -l -n -o -p -q -T -t -v")
_PLAIN_KEYWORDS = split_names("batchmode connecttimeout identitiesonly loglevel serveraliveinterval")
_DESTINATION = re.compile(r"(?:(?:ssh|scp|sftp)://)?(?:[^/]{0,64}@)?(\[[\da-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?(?:/.*)?")
_REMOTE_PATH = re.compile(r"((?:[^/:]{0,64}@)?(?:\[[\da-fA-F:.]+\]|[^/:\[]+)):(?!//)")
_SETTING = re.compile(r"\s*+(\w++)[\s=]++(.*)")
_MAX_DEPTH = 4  # of nested `Include` files and of `ProxyJump` hosts


def parse_ssh_arguments(command: SimpleCommand) -> ParsedArguments:
    """Parse the arguments of one of `SSH_PROGRAMS`. For `ssh`, the operands are the destination and the command."""
    if command.name in ("scp", "sftp"):
        return parse_arguments(command.arguments, _SCP_VALUE_OPTIONS if command.name == "scp" else _SFTP_VALUE_OPTIONS)
    leading = parse_arguments(command.arguments, _SSH_VALUE_OPTIONS, stop_at_operand=True)
    trailing = parse_arguments(leading.operands[1:], _SSH_VALUE_OPTIONS, stop_at_operand=True)
    return ParsedArguments(leading.options + trailing.options, leading.operands[:1] + trailing.operands)


def get_ssh_signature(command: SimpleCommand) -> tuple[str, ...]:
    """Return `("ssh", destination)`, or () if an option of `command` could run or read something locally."""
    arguments = parse_ssh_arguments(command)
    keywords = {re.split(r"[\s=]", value)[0].lower() for value in arguments.list_values("-o")}
    is_plain = arguments.operands and arguments.has_only_options(_PLAIN_OPTIONS) and keywords <= _PLAIN_KEYWORDS
    return ("ssh", arguments.operands[0]) if is_plain else ()


def get_remote_path_destination(word: str) -> str:
    """Return `user@host` for an scp-style `word`, `user@host:path`. Return "" for a local path or a URL."""
    return match[1] if (match := _REMOTE_PATH.match(word)) else ""


def get_option_settings(program: str, arguments: ParsedArguments) -> dict[str, str]:
    """Return the `ssh_config` settings that the options of `program` give, by lower-case keyword."""
    matches = filter(None, map(_SETTING.fullmatch, reversed(arguments.list_values("-o"))))
    settings = {match[1].lower(): match[2] for match in matches}
    port = arguments.get_value("-P" if program in ("scp", "sftp") else "-p")
    return settings | {key: value for key, value in (("port", port), ("proxyjump", arguments.get_value("-J"))) if value}


def resolve_ssh_endpoint(
    destination: str, user_home: Path | None, overrides: Mapping[str, str] | None = None, depth: int = 0
) -> tuple[str, int] | None:
    """Return the first host and port that `ssh destination` connects to, or None if they are unknown.

    With `user_home` None, no configuration file is read.
    """
    if depth > _MAX_DEPTH or not (match := _DESTINATION.fullmatch(destination)):
        return None
    alias = match[1].strip("[]")
    settings = ({"port": match[2]} if match[2] else {}) | dict(overrides or {})
    for keyword, value in _list_settings(user_home / ".ssh/config", alias, user_home) if user_home else ():
        settings.setdefault(keyword, value)
    if settings.get("proxyjump", "none") != "none":
        return resolve_ssh_endpoint(settings["proxyjump"].partition(",")[0], user_home, depth=depth + 1)
    port = settings.get("port", "22")
    if settings.get("proxycommand", "none") != "none" or not re.fullmatch(r"[0-9]{1,5}", port):
        return None
    return settings.get("hostname", "%h").replace("%h", alias), int(port)


def _list_settings(path: Path, alias: str, user_home: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the settings in the file `path` that apply to the host `alias`. `Match` blocks are skipped."""
    is_active = True
    for match in filter(None, map(_SETTING.fullmatch, read_config(path).splitlines())):
        keyword = match[1].lower()
        values = match[2].partition(" #")[0].replace('"', "").split()
        if keyword in ("host", "match"):
            patterns = [pattern for pattern in values if fnmatchcase(alias, pattern.removeprefix("!"))]
            is_active = keyword == "host" and bool(patterns) and not any(word.startswith("!") for word in patterns)
        elif is_active and keyword == "include" and depth < _MAX_DEPTH:
            for value in values:
                pattern_path = user_home / value[2:] if value.startswith("~/") else user_home / ".ssh" / value
                for included_path in sorted(Path("/").glob(str(pattern_path).lstrip("/") or "*")):
                    yield from _list_settings(included_path, alias, user_home, depth + 1)
        elif is_active and values:
            yield keyword, values[0]
