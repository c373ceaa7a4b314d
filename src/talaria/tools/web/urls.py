"""Parses URLs. Nothing here accesses the network."""

import re
from contextlib import suppress

import httpx2

from talaria.core.errors import ToolError
from talaria.core.text import truncate_line
from talaria.util.addresses import format_authority, is_private_without_dns
from talaria.util.http_transport import get_port

MAX_URL_CHARS = 8_192


def add_default_scheme(url: str) -> str:
    """Return `url` with a scheme: if it has none, `http` for a private host and `https` for any other."""
    url = url.strip()
    if re.match(r"[a-z][a-z\d+.-]*:(?!\d+([/?#]|$))", url, re.IGNORECASE):
        return url
    url = url.removeprefix("//")
    with suppress(httpx2.InvalidURL, ValueError):
        if is_private_without_dns(get_host(httpx2.URL(f"http://{url}"))):
            return f"http://{url}"
    return f"https://{url}"


def parse_url(url: str) -> httpx2.URL:
    if len(url) > MAX_URL_CHARS:
        raise ToolError(f"The address is longer than {MAX_URL_CHARS} characters.", "arguments")
    try:
        parsed = httpx2.URL(add_default_scheme(url))
        if parsed.scheme not in ("http", "https"):
            raise ValueError("only http and https can be opened. For a file, use read_file")
        if not re.fullmatch(r"[\w.:-]+", get_host(parsed)) or not 0 < get_port(parsed) < 2**16:
            raise ValueError("its host or port is not valid")
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"Bad address {truncate_line(url, 200)!r}: {error}.", "arguments") from None
    return parsed


def get_host(url: httpx2.URL) -> str:
    return url.raw_host.decode("ascii").lower().removesuffix(".")


def get_authority(url: httpx2.URL) -> str:
    """Return the host of `url` as rules name it, with the port unless that is 80 or 443."""
    return format_authority(get_host(url), get_port(url))
