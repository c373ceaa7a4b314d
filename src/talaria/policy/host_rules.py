"""Matches the targets of rules against hosts, which needs name as `host` or `host:port`."""

from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from talaria.util.addresses import (
    WEB_PORTS,
    format_authority,
    is_private_without_dns,
    parse_ip_literal,
    split_authority,
)

_LOCALHOST_SPELLINGS = ("localhost", "127.0.0.1", "::1")


def get_url_site(url: str) -> str:
    """Return the authority of `url`, or `url` itself if it has none."""
    try:
        parts = urlsplit(url)
        if not parts.hostname:
            return url.lower()
        return format_authority(_encode_host(parts.hostname), parts.port or WEB_PORTS[0])
    except ValueError:
        return url


def is_private_authority(authority: str) -> bool:
    return is_private_without_dns(split_authority(authority)[0])


def is_same_authority(first: str, second: str) -> bool:
    first_host, first_port = split_authority(first)
    second_host, second_port = split_authority(second)
    return first_port == second_port and first_host in _list_host_spellings(second_host)


def matches_host_pattern(pattern: str, authority: str) -> bool:
    """Return whether the `pattern` of a configured rule matches `authority`. Without a port, it matches every port."""
    host_pattern, port_pattern = split_authority(get_url_site(pattern) if "://" in pattern else pattern.lower())
    host, port = split_authority(authority)
    if host_pattern.partition(".")[0].isdigit() and "*" in host_pattern and not parse_ip_literal(host):
        return False  # `10.*` means addresses, not the name 10.example.com
    ports = [port] if port else map(str, WEB_PORTS)
    host_pattern = _encode_host(host_pattern.removesuffix("."))
    return any(fnmatchcase(spelling, host_pattern) for spelling in _list_host_spellings(host)) and (
        not port_pattern or any(fnmatchcase(candidate, port_pattern) for candidate in ports)
    )


def _list_host_spellings(host: str) -> tuple[str, ...]:
    return _LOCALHOST_SPELLINGS if host in _LOCALHOST_SPELLINGS else (host,)


def _encode_host(host: str) -> str:
    """Return `host` in the ASCII form in which programs send it."""
    if host.isascii():
        return host
    import idna

    try:
        return ".".join(label if label == "*" else idna.encode(label, uts46=True).decode() for label in host.split("."))
    except idna.IDNAError:
        return host
