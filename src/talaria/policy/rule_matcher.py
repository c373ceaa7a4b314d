"""Matches permission rules against the needs of one call."""

import os
import re
import shlex
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from talaria.config.permission_rules import PermissionRule, parse_rule
from talaria.core.events import Need
from talaria.core.policy_types import PolicyRequest
from talaria.sandbox.path_permissions import PathPermissions, is_within, resolve_path

if TYPE_CHECKING:
    from talaria.policy.command_line import CommandLine
    from talaria.policy.shell_parser import SimpleCommand

PATH_KINDS = ("read", "write", "destroy")
CONNECTION_KINDS = ("host", "packages")  # connections that the egress proxy checks


def rule_to_need(rule: PermissionRule) -> Need:
    """Encode `rule` as a `Need`, the type in which approval questions and answers store it."""
    return Need(rule.kind, rule.qualifier)  # type: ignore[arg-type]


def need_to_rule(need: Need) -> PermissionRule:
    separator = ":" if need.target and not need.target.startswith(" ") else ""
    return parse_rule(need.kind + separator + need.target)


class RuleMatcher:
    def __init__(self, request: PolicyRequest, path_permissions: PathPermissions) -> None:
        self.path_permissions = path_permissions
        self._is_untrusted = bool(request.untrusted)
        effects = request.effects
        self._cwd = effects.cwd
        self.command = "\n".join(need.target for need in effects.needs if need.kind == "run")
        needs_network_or_secret = any(need.kind in ("network", "secret") for need in effects.needs)
        # What a command-specific rule applies to: a command line, a skill, or a tool that starts its own process.
        self.grantee = self.command or effects.subject or (request.tool if needs_network_or_secret else "")
        self.site = effects.subject.removeprefix("site:") if effects.subject.startswith("site:") else None

    @cached_property
    def command_line(self) -> CommandLine:
        from talaria.policy.command_line import CommandLine

        if not self.command:
            return CommandLine.from_name(self.grantee)
        return CommandLine(self.command, runs_unseen_code=self._may_run_unguarded_hooks)

    @cached_property
    def _may_run_unguarded_hooks(self) -> bool:
        """Whether the line contacts a remote with git, and may use a repository in the temporary directory.

        Any command can plant a hook there, which would then get the credentials that rules grant to git alone.
        """
        if not self._remote_git_commands:
            return False
        from talaria.policy.shell_effects import may_run_git_under

        permissions = self.path_permissions
        cwd = permissions.workspace / self._cwd
        return may_run_git_under(permissions.temp_directory, self.command, cwd, permissions.user_home)

    @cached_property
    def _remote_git_commands(self) -> list[SimpleCommand]:
        from talaria.policy import git
        from talaria.policy.shell_parser import parse_script

        commands = (command for command in parse_script(self.command).commands if command.name == "git")
        return [command for command in commands if git.list_remote_urls(command, Path("/"), read_config=False)]

    @cached_property
    def git_signatures(self) -> list[tuple[str, ...]]:
        """The signatures of the git commands on the line that contact a remote, if they run only guarded hooks."""
        from talaria.policy.known_programs import get_signature

        signatures = () if self._may_run_unguarded_hooks else map(get_signature, self._remote_git_commands)
        return list(dict.fromkeys(filter(None, signatures)))

    def resolve_path(self, target: str) -> str:
        home = self.path_permissions.user_home
        return resolve_path(
            home / target[2:] if target == "~" or target.startswith("~/") else self.path_permissions.workspace / target
        )

    def match_granted_rules(self, rules: list[PermissionRule], need: Need) -> list[PermissionRule]:
        """Return the `rules` that cover `need`. They come from lasting answers, so they match literally."""
        candidates = [rule for rule in rules if self._allows_need(rule, need, is_pattern=False)]
        if need.kind == "host" and not _names_remote_host(rules, need.target):
            candidates = [rule for rule in candidates if rule.command_prefix[:1] != ("git",)]
        if whole_line_rule := self._find_whole_line_rule(candidates):
            return [whole_line_rule]
        signatures = self.command_line.signatures if self.grantee and candidates else []
        if not set(signatures) <= {rule.command_prefix for rule in candidates}:
            return []
        return [rule for rule in candidates if rule.command_prefix in signatures]

    def drop_lapsed_rules(self, rules: list[PermissionRule]) -> list[PermissionRule]:
        """Return the saved `rules` that still apply, given what the conversation has read.

        After untrusted input, a rule that lets code of the model's choice act without a limit on its destination
        applies only if it was also approved after untrusted input.
        """
        if not self._is_untrusted:
            return rules
        return [rule for rule in rules if rule.allows_untrusted or not _lapses_after_untrusted_input(rule)]

    def match_allow_rules(self, rules: list[PermissionRule], need: Need) -> list[PermissionRule]:
        """Return the configured `rules` that cover `need`.

        All commands on a line share one sandbox, so every command must be covered.
        """
        candidates = [rule for rule in rules if self._allows_need(rule, need, is_pattern=True)]
        if whole_line_rule := self._find_whole_line_rule(candidates):
            return [whole_line_rule]
        candidates = [rule for rule in candidates if rule.command_prefix]
        if not (self.grantee and candidates):
            return []
        if need.kind == "destroy":
            return self.command_line.find_rules_covering_deletions(candidates)
        return self.command_line.find_covering_rules(candidates)

    def find_restricting_rule(self, rules: list[PermissionRule], need: Need) -> PermissionRule | None:
        """Return the first of the ask or deny `rules` that applies to `need`. One matching command on the line is
        enough.
        """
        for rule in rules:
            if self._restricts_need(rule, need) and (
                not rule.is_command_specific
                or (
                    self.grantee
                    and (rule.command_line == self.grantee or self.command_line.contains_command(rule.command_prefix))
                )
            ):
                return rule
        return None

    def _find_whole_line_rule(self, rules: list[PermissionRule]) -> PermissionRule | None:
        return next(
            (rule for rule in rules if not rule.command_prefix and rule.command_line in ("", self.command)), None
        )

    def _restricts_need(self, rule: PermissionRule, need: Need) -> bool:
        """Return whether the kind and target of the ask or deny `rule` apply to `need`."""
        match rule.kind, need.kind:
            case "write", "write" | "destroy" if self._contains_rule_target(need, rule):
                return True
            case "network", "host" | "packages":
                return True
            case "host", "fetch":
                return self._matches_target(rule, _get_host_need(need), is_pattern=True)
            case "service" | "write", "service" | "write" if services := self._get_services(rule, need):
                from talaria.policy.services import covers_service

                return covers_service(*services) or covers_service(*reversed(services))
        return rule.kind in (need.kind, "all") and self._matches_target(rule, need, is_pattern=True)

    def _contains_rule_target(self, need: Need, rule: PermissionRule) -> bool:
        return (
            bool(rule.target)
            and need.target.startswith("/")
            and is_within(self.resolve_path(rule.target), resolve_path(need.target))
        )

    def _allows_need(self, rule: PermissionRule, need: Need, *, is_pattern: bool) -> bool:
        """Return whether the kind and target of `rule` cover `need`. Its command is matched separately."""
        match rule.kind, need.kind:
            case "all", _:
                return need.kind not in ("consent", "unsandboxed")
            case "network" | "run", "network" | "host" | "packages" | "private" | "send":
                return self._allows_connection(rule, need, is_pattern=is_pattern)
            case "run", "destroy" if is_pattern and rule.is_command_specific and self.command:
                return self.command_line.rule_implies_need(need.kind, rule.command_prefix)
            case "host", "host" | "fetch" | "private" | "send":
                return self._allows_host(rule, need, is_pattern=is_pattern)
            case "service" | "write", "service" | "write" if services := self._get_services(rule, need):
                from talaria.policy.services import covers_service

                return covers_service(*services)
        return rule.kind == need.kind and self._matches_target(rule, need, is_pattern=is_pattern)

    def _get_services(self, rule: PermissionRule, need: Need) -> tuple[str, str] | None:
        """Return the services that `rule` and `need` name, one of them perhaps by its socket's path, or None."""
        if rule.kind == need.kind == "write" or not rule.target:
            return None
        from talaria.policy.services import find_socket_service

        rule_service, need_service = (
            item.target if item.kind == "service" else find_socket_service(self.resolve_path(item.target))
            for item in (rule, need)
        )
        return (rule_service, need_service) if rule_service and need_service else None

    def _allows_connection(self, rule: PermissionRule, need: Need, *, is_pattern: bool) -> bool:
        """Return whether a "network" rule, or a configured "run" rule for a networking command, covers `need`."""
        if need.kind in ("private", "send") and not self.command:  # a need of the web or messaging tools
            return False
        if need.kind == "send" and not is_pattern:  # an answer for git names its remote in a "send" rule
            return False
        if rule.kind == "run" and not (
            is_pattern
            and rule.is_command_specific
            and self.command
            and self.command_line.rule_implies_need(
                "packages" if need.kind == "packages" else "network", rule.command_prefix
            )
        ):
            return False
        return need.kind == "packages" or not _is_install_rule(rule)

    def _allows_host(self, rule: PermissionRule, need: Need, *, is_pattern: bool) -> bool:
        from talaria.policy.host_rules import is_private_authority

        if need.kind == "send" and need.target != self.site:
            return False
        host_need = _get_host_need(need)
        if is_private_authority(host_need.target):
            if rule.target in ("", "*"):
                return False
        elif need.kind == "private":  # a public name that resolves to a private address
            return False
        return self._matches_target(rule, host_need, is_pattern=is_pattern)

    def _matches_target(self, rule: PermissionRule, need: Need, *, is_pattern: bool) -> bool:
        rule_target = rule.target
        need_target = need.target
        if not rule_target:
            return is_pattern or not need_target or need.kind == "run"
        if need.kind in PATH_KINDS and os.path.isabs(need_target):  # noqa: PTH117
            # A granted path was resolved at approval time. A symlink created there later must not redirect the grant.
            rule_target = self.resolve_path(rule_target) if is_pattern else rule_target
            need_target = resolve_path(need_target)
            if is_within(need_target, rule_target):
                return True
        elif need.kind in ("persist", "consent") and need_target.startswith(f"{rule_target}: "):
            return True  # such as "memory: the fact"
        elif need.kind in ("fetch", "host", "private"):
            return _matches_site(rule_target, need, is_pattern=is_pattern)
        return rule_target == need_target or (
            is_pattern and "*" in rule_target and fnmatchcase(need_target, rule_target)
        )


def _matches_site(rule_target: str, need: Need, *, is_pattern: bool) -> bool:
    from talaria.policy.host_rules import get_url_site, is_same_authority, matches_host_pattern

    authority = _get_host_need(need).target
    if not is_pattern:
        return is_same_authority(rule_target, authority)
    if need.kind == "fetch" and "://" in rule_target:
        return get_url_site(rule_target) == authority and need.target.startswith(rule_target.rstrip("*"))
    return matches_host_pattern(rule_target, authority)


def _get_host_need(need: Need) -> Need:
    from talaria.policy.host_rules import get_url_site

    return Need("host", get_url_site(need.target) if need.kind == "fetch" else need.target)


def _names_remote_host(rules: list[PermissionRule], authority: str) -> bool:
    """Return whether a "send" rule names a remote on `authority`. A saved `network for git …` reaches no other."""
    host = re.escape(authority.rpartition(":")[0] or authority)
    return any(rule.kind == "send" and re.match(rf"(\w+://)?([^/]*@)?{host}[:/]", rule.target) for rule in rules)


def _is_install_rule(rule: PermissionRule) -> bool:
    """Return whether `rule` is for a package install, which gets the package indexes instead of the network."""
    if not rule.is_command_specific:
        return False
    from talaria.policy.command_line import CommandLine

    return CommandLine(rule.command_line or shlex.join(rule.command_prefix)).is_package_install


def _lapses_after_untrusted_input(rule: PermissionRule) -> bool:
    if rule.kind == "service":
        return is_service_control(rule.target)
    if rule.kind == "network" and _is_install_rule(rule):
        return False
    return rule.is_command_specific and not has_fixed_destination(rule.command_prefix)


def is_service_control(target: str) -> bool:
    from talaria.policy.services import READ_SUFFIX

    return not target.endswith(READ_SUFFIX)


def has_fixed_destination(signature: tuple[str, ...]) -> bool:
    """Return whether a command with `signature` runs no model-written code, and has rules that name its destination."""
    if len(signature) == 1:
        return signature[0].startswith("site:")  # the subject of a web tool, which sends a secret only to that site
    return signature[:1] in (("git",), ("curl",), ("wget",))
