"""Converts the needs that were allowed into the grants that the sandbox enforces."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from talaria.core.events import Need
from talaria.sandbox.grants import Grants
from talaria.sandbox.path_permissions import AccessLevel, PathPermissions, is_within, resolve_path

_SOCKET_SECRETS = frozenset({"SSH_AUTH_SOCK"})


def resolve_grants(
    path_permissions: PathPermissions, needs: Sequence[Need], *, read_only: bool = False, plain: bool = False
) -> Grants:
    """Return the sandbox grants for a process with the default `path_permissions` and the allowed `needs`.

    `plain` means that the command only copies, moves, creates or removes the paths in `needs`: see `is_plain_command`.
    """
    default_levels = (path_permissions.override_levels({}, read_only=True) if read_only else path_permissions).rules
    granted_permissions = apply_needs(path_permissions, needs, read_only=read_only)
    external_paths = [
        resolve_path(need.target)
        for need in needs
        if need.kind == "write"
        and granted_permissions.can_write(need.target)
        and not path_permissions.can_write(need.target)
    ]
    secret_names = get_secret_names(needs)
    granted_levels = {} if granted_permissions.rules == default_levels else granted_permissions.rules
    return Grants(
        read_only=read_only,
        path_levels={path: level for path, level in granted_levels.items() if default_levels.get(path) != level},
        mount_paths=tuple(need.target for need in needs if need.kind in ("read", "write")),
        writable_parents=_find_writable_parents(granted_permissions, external_paths) if plain else (),
        network=any(need.kind == "network" for need in needs),
        socket_paths=(*external_paths, *filter(granted_permissions.can_write, path_permissions.configured_paths)),
        services=tuple(dict.fromkeys(need.target for need in needs if need.kind == "service")),
        secret_names=secret_names,
        socket_secret_names=tuple(name for name in secret_names if name in _SOCKET_SECRETS),
    )


def apply_needs(
    path_permissions: PathPermissions, needs: Iterable[Need], *, read_only: bool = False
) -> PathPermissions:
    """Return a copy of `path_permissions` that includes the paths in `needs`. A forbidden path stays forbidden."""
    granted_permissions = path_permissions.override_levels({}, read_only=read_only)
    for need in needs:
        if need.kind == "write" and path_permissions.can_write(need.target):
            if not granted_permissions.can_write(need.target):  # `read_only` lowered its level
                granted_permissions.rules[resolve_path(need.target)] = AccessLevel.WRITE
        elif need.kind in ("read", "write") and need.target:
            granted_permissions.raise_level(
                resolve_path(need.target), AccessLevel.READ if need.kind == "read" else AccessLevel.WRITE
            )
    return granted_permissions


def get_secret_names(needs: Iterable[Need]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(need.target for need in needs if need.kind == "secret"))


def find_missing_paths(path_permissions: PathPermissions, needs: Sequence[Need]) -> list[Path]:
    """Return the paths that only `needs` makes writable and that do not exist. The sandbox cannot grant those."""
    granted_permissions = apply_needs(path_permissions, needs)
    paths = [Path(need.target) for need in needs if need.kind == "write"]
    return [
        path
        for path in paths
        if not os.path.lexists(path) and not path_permissions.can_write(path) and granted_permissions.can_write(path)
    ]


def _find_writable_parents(path_permissions: PathPermissions, paths: Iterable[str]) -> tuple[str, ...]:
    """Return the nearest existing parent of each of `paths` that contains nothing protected."""
    protected_paths = [
        path for path, level in path_permissions.rules.items() if level < AccessLevel.WRITE and os.path.lexists(path)
    ]
    parents = set()
    for path in paths:
        if not any(is_within(protected_path, path) for protected_path in protected_paths):
            parents.add(str(next(filter(Path.is_dir, Path(path).parents), Path(path))))
    return tuple(sorted(parents))
