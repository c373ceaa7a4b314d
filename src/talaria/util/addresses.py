"""Formats host names and ports, and classifies hosts as public or private. Nothing here accesses the network."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

IpAddress = IPv4Address | IPv6Address
WEB_PORTS = (80, 443)
_LOCAL_DOMAIN_SUFFIXES = (".local", ".internal", ".lan", ".home.arpa", ".localdomain")
# Ranges with addresses that `ipaddress` calls global: IETF protocol assignments, and Azure's host agent.
_EXTRA_PRIVATE_RANGES = ("192.0.0.0/24", "168.63.129.16/32")


def format_authority(host: str, port: int) -> str:
    """Return `host` as needs and rules name it: in lower case, and with `port` unless that is 80 or 443."""
    host = host.lower().removesuffix(".")
    return (f"[{host}]" if ":" in host else host) + ("" if port in WEB_PORTS else f":{port}")


def split_authority(authority: str) -> tuple[str, str]:
    """Return the host of `authority` without brackets, and the text of its port, which may be empty."""
    if authority.startswith("["):
        host, _, port = authority[1:].partition("]")
        return host, port.removeprefix(":")
    if authority.count(":") == 1:
        host, _, port = authority.partition(":")
        return host, port
    return authority, ""


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def parse_ip_literal(host: str) -> IpAddress | None:
    """Parse `host` as an IP address, including legacy forms such as 127.1 or 0x7f000001. Return None for a name."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host))
    return None


def is_private(address: IpAddress) -> bool:
    """Return whether `address` is not public unicast. An embedded IPv4 address is classified instead."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[12:]) if address in ip_network("64:ff9b::/96") else None
        if embedded_ipv4 := address.ipv4_mapped or address.sixtofour or translated:
            return is_private(embedded_ipv4)
        return address not in ip_network("2000::/3") or not address.is_global
    return (
        not address.is_global
        or address.is_multicast
        or any(address in ip_network(network) for network in _EXTRA_PRIVATE_RANGES)
    )


def is_private_without_dns(host: str) -> bool:
    """Return whether `host` is evidently private. A DNS query can leak data, so none precedes approval."""
    if address := parse_ip_literal(host):
        return is_private(address)
    return is_loopback(host) or "." not in host or host.endswith(_LOCAL_DOMAIN_SUFFIXES)
