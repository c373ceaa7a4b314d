"""What one process may access beyond its workspace's defaults. `policy.grants` computes it; the sandbox enforces it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from talaria.sandbox.path_permissions import AccessLevel

READ_SUFFIX = ":read"  # ends the name of a service of which only the status and logs are granted


@dataclass(frozen=True)
class Grants:
    read_only: bool = False  # only the temporary directory and the writable `path_levels` can change
    # The resolved paths whose level differs from the default.
    path_levels: Mapping[str, AccessLevel] = field(default_factory=dict)
    mount_paths: tuple[str, ...] = ()  # paths that a container must mount, each at its effective level
    writable_parents: tuple[str, ...] = ()  # directories in which entries may be added and removed
    network: bool = False
    socket_paths: tuple[str, ...] = ()  # external Unix sockets that it may connect to
    services: tuple[str, ...] = ()  # the targets of "service" needs
    secret_names: tuple[str, ...] = ()  # passed as environment variables
    socket_secret_names: tuple[str, ...] = ()  # secrets whose values are further `socket_paths`
