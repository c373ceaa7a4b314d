"""Decides what a lasting answer to a need grants: the resource that the need belongs to."""

import os
from pathlib import Path

from msgspec import Struct

from talaria.config.permission_rules import PermissionRule
from talaria.core.events import Choice, Need
from talaria.core.policy_types import PolicyRequest
from talaria.policy.host_rules import get_url_site, is_private_authority
from talaria.policy.rule_matcher import (
    CONNECTION_KINDS,
    RuleMatcher,
    has_fixed_destination,
    is_service_control,
)
from talaria.policy.services import defines_compose_project, find_socket_service, list_lasting_services
from talaria.policy.unresolved_need import UnresolvedNeed
from talaria.sandbox.path_permissions import AccessLevel, PathPermissions, is_within

LASTING_SCOPES: tuple[Choice, ...] = ("conversation", "job", "always")
# Directories that hold unrelated things, or whose new files are run. Each is never granted whole, nor is an ancestor.
_SYSTEM_DIRECTORY_PATTERNS = """
    /* /usr/* /usr/local/* /var/* /home/* /Users/* /mnt/? /private/* /private/var/* /Library/* /run/user/*
    /etc/cron* /etc/*.d /etc/default /etc/ssh /etc/apt/** /**/systemd/** /**/systemd /**/LaunchAgents /**/autostart
"""
_HOME_DIRECTORY_PATTERNS = "bin .config .cache .local .local/* Library Library/*"


class LastingGrant(Struct, frozen=True):
    rules: list[PermissionRule]
    scopes: tuple[Choice, ...] = LASTING_SCOPES  # if empty, `rules` serve only to suggest a flag


def build_lasting_grant(request: PolicyRequest, matcher: RuleMatcher, unresolved: UnresolvedNeed) -> LastingGrant:
    need = unresolved.need
    secrets = unresolved.paired_secrets
    match need.kind:
        case "host" | "packages" if secrets:
            return LastingGrant(_pair_secrets(secrets, [need]))
        case "secret" if need.target in secrets and (rules := _pair_secrets((need.target,), request.effects.needs)):
            return LastingGrant(rules)
        case "fetch":
            return LastingGrant([PermissionRule("host", get_url_site(need.target))])
        case "private" if is_private_authority(need.target):
            return LastingGrant([PermissionRule("host", need.target)])
        case "send" if need.target == matcher.site:
            return LastingGrant([PermissionRule("host", need.target)])
        case "service":
            return _build_service_grant(request, need.target)
        case "write" if service := find_socket_service(need.target):
            return _build_service_grant(request, service)
        case "write" if not unresolved.is_protected and (
            path := find_grantable_path(need.target, matcher.path_permissions)
        ):
            return LastingGrant([PermissionRule("write", path), *_build_compose_rules(request, need)])
        case "run" | "network" | "secret" | "read" | "write" if matcher.grantee:
            return LastingGrant(_build_command_rules(request, matcher, need))
        case "unsandboxed":
            return LastingGrant([PermissionRule(need.kind, command_line=matcher.command)], ())
        case "consent" if not request.effects.subject:
            return LastingGrant([PermissionRule(need.kind, need.target)], ())
        case "persist":
            return LastingGrant([PermissionRule(need.kind, need.target.partition(": ")[0])], ("conversation", "job"))
        case "tool":
            return _build_tool_grant(request, unresolved)
    return LastingGrant([PermissionRule(need.kind, need.target)])


def _pair_secrets(names: tuple[str, ...], needs: list[Need] | tuple[Need, ...]) -> list[PermissionRule]:
    hosts = [need.target or need.kind for need in needs if need.kind in CONNECTION_KINDS]
    return [PermissionRule.pair_secret(name, host) for name in names for host in hosts]


def _build_service_grant(request: PolicyRequest, target: str) -> LastingGrant:
    return LastingGrant(
        [
            PermissionRule("service", name, allows_untrusted=bool(request.untrusted) and is_service_control(name))
            for name in list_lasting_services(target)
        ]
    )


def _build_compose_rules(request: PolicyRequest, need: Need) -> list[PermissionRule]:
    """Return the rules for control of Docker if the write `need` changes a Compose project that is to be deployed.

    Only the owner's own request for that counts. An unattended run gets none, so that its hint stays minimal.
    """
    control = Need("service", "docker")
    if (
        not request.rights.attended
        or not defines_compose_project(Path(need.target))
        or request.find_unanchored(control)
    ):
        return []
    return _build_service_grant(request, control.target).rules


def _build_command_rules(request: PolicyRequest, matcher: RuleMatcher, need: Need) -> list[PermissionRule]:
    """Return rules that grant `need` only to the requesting command, or skill or tool."""
    target = "" if need.kind == "run" else need.target
    is_untrusted = bool(request.untrusted)
    if signatures := matcher.command_line.signatures:
        return [
            PermissionRule(
                need.kind, target, signature, allows_untrusted=is_untrusted and not has_fixed_destination(signature)
            )
            for signature in signatures
        ]
    rules = [PermissionRule(need.kind, target, command_line=matcher.command, allows_untrusted=is_untrusted)]
    if need.kind == "read":  # credentials: tomorrow's line will differ, but its `git push` will not
        rules += [PermissionRule(need.kind, target, signature) for signature in matcher.git_signatures]
    return rules


def _build_tool_grant(request: PolicyRequest, unresolved: UnresolvedNeed) -> LastingGrant:
    """Grant the tool and the call's recipients. Other unanchored values need a waiver, which "always" never gives."""
    name = unresolved.need.target
    value_grants = [value.grant for value in unresolved.unanchored_values]
    if request.effects.destructive or None in value_grants:
        return LastingGrant([PermissionRule("tool", name, allows_untrusted=True)], ("conversation", "job"))
    recipient_rules = [PermissionRule(grant.kind, grant.target) for grant in value_grants if grant]
    return LastingGrant([PermissionRule("tool", name), *recipient_rules])


def find_grantable_path(real_path: str, permissions: PathPermissions) -> str:
    """Return the repository that encloses `real_path`, else its directory, else the file itself.

    Return "" if no path may be granted to every command: for credentials, a socket, a device or a broad directory.
    """
    path = Path(real_path)
    is_directory = os.path.isdir(path)  # noqa: PTH112
    is_special_file = os.path.exists(path) and not is_directory and not os.path.isfile(path)  # noqa: PTH110, PTH113
    if is_special_file or permissions.get_level(real_path) < AccessLevel.READ:
        return ""
    directory = path if is_directory else path.parent
    repositories = (parent for parent in (directory, *directory.parents) if os.path.lexists(parent / ".git"))
    for candidate in (next(repositories, directory), directory):
        if not _is_too_broad(candidate, permissions):
            return str(candidate)
    return "" if is_directory else real_path


def _is_too_broad(directory: Path, permissions: PathPermissions) -> bool:
    if is_within(str(permissions.user_home), str(directory)):
        return True
    if any(map(directory.full_match, _SYSTEM_DIRECTORY_PATTERNS.split())):
        return True
    if directory.is_relative_to(permissions.user_home) and any(
        map(directory.relative_to(permissions.user_home).full_match, _HOME_DIRECTORY_PATTERNS.split())
    ):
        return True
    return any(
        level < AccessLevel.READ and is_within(path, str(directory)) and os.path.lexists(path)
        for path, level in permissions.rules.items()
    )
