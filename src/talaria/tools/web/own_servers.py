"""Recognizes the loopback servers that the agent's own commands started. As for commands, they need no approval.

The model may have written such a server. So a call that opens one without approval is confined: its redirects and its
page's requests reach only other own servers, and the hosts that a command could reach.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import httpx2

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.runtime.runtime import Runtime
from talaria.sandbox.launcher import LaunchSpec
from talaria.tools.web.urls import get_host
from talaria.util.http_transport import get_port

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class ConfinedRequestError(ToolError):
    """A confined call tried to connect to a host that commands may not reach."""

    def __init__(self, authority: str) -> None:
        super().__init__(f"Refused: a server that a command started may not lead to {authority} unasked.", "policy")


def is_own_server(runtime: Runtime, workspace: Path, url: httpx2.URL) -> bool:
    """Return whether `url` names a loopback port on which only commands of `workspace` listen."""
    if sys.platform != "linux" or get_host(url) not in _LOOPBACK_HOSTS:
        return False
    launcher = runtime.launcher
    profile = launcher.build_sandbox_profile(LaunchSpec((), workspace))
    return launcher.listening_sockets.get_port_owner(get_port(url), profile) == "workspace"


def is_confined_call(needs: Sequence[Need]) -> bool:
    """Return whether a call with `needs` opened an own server. Any other URL or file has a need of its own."""
    return not any(need.kind in ("fetch", "read") for need in needs)
