"""The single permission check. It evaluates a call's declared effects, so it is the same for every tool."""

import re
import time
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from talaria.config.archive_registry import get_registry_version
from talaria.config.home import Home
from talaria.config.permission_rules import parse_rule
from talaria.config.secrets import Secrets
from talaria.config.settings import Settings
from talaria.core.events import Actor, Need, Rights
from talaria.core.policy_types import PolicyDecision, PolicyRequest
from talaria.policy.saved_rules import SavedRuleStore
from talaria.sandbox.path_permissions import PathPermissions

if TYPE_CHECKING:
    from talaria.policy.protected_files import ProtectedFiles

_MUTATING_KINDS = frozenset({"write", "destroy", "send", "persist", "consent", "tool", "unsandboxed"})
_PATH_PERMISSIONS_TTL_SECONDS = 10


class Policy:
    """Evaluates tool calls against the approval settings, the saved rules and the path permissions."""

    def __init__(self, home: Home, settings: Settings, secrets: Secrets, saved_rules: SavedRuleStore) -> None:
        self.home = home
        self.settings = settings
        self.secrets = secrets
        self.saved_rules = saved_rules
        self._cached_path_permissions = lru_cache(32)(
            lambda workspace, _period, _registry_version: PathPermissions(home, settings.terminal, workspace)
        )

    def get_path_permissions(self, workspace: Path) -> PathPermissions:
        period = time.monotonic() // _PATH_PERMISSIONS_TTL_SECONDS
        return self._cached_path_permissions(workspace, period, get_registry_version(self.home.root))

    def get_protected_files(self, workspace: Path, untrusted: bool) -> ProtectedFiles:
        from talaria.policy.protected_files import ProtectedFiles

        permissions = self.get_path_permissions(workspace)
        return ProtectedFiles(permissions.workspace, self.settings.approvals.guarded, untrusted, permissions.user_home)

    def evaluate_request(self, request: PolicyRequest) -> PolicyDecision:
        """Return the decision for `request`. The strictest result of any need wins: deny, then ask, then allow."""
        if self.is_read_only(request.rights) and _has_side_effects(request):
            return PolicyDecision.create_denial(t"this run is read-only, and that call could change something.")
        if needs := tuple(need for need in (*request.effects.needs, *request.discovered) if need.kind == "administer"):
            return self._evaluate_administration(request, needs)
        if not request.effects.needs:
            return PolicyDecision("allow")
        from talaria.policy.evaluation import PolicyEvaluation

        return PolicyEvaluation(
            request,
            self.settings,
            self.secrets,
            self.saved_rules,
            self.get_path_permissions(request.workspace),
            self.get_protected_files(request.workspace, bool(request.untrusted)),
        ).make_decision()

    def _evaluate_administration(self, request: PolicyRequest, needs: tuple[Need, ...]) -> PolicyDecision:
        """Allow `needs` only if the owner approved them for this call. Rules and lasting answers are not consulted."""
        if request.actor.role != "owner" or self.settings.terminal.confined:
            return PolicyDecision.create_denial(t"only the owner of this server can administer Talaria.")
        if {*request.effects.needs} - {*needs}:
            return PolicyDecision.create_denial(t"a call that administers Talaria may have no other effect.")
        if all(Need(need.kind, self.secrets.mask_text(need.target)) in request.approved for need in needs):
            return PolicyDecision("allow")
        return PolicyDecision("ask", "\n".join(need.target for need in needs), needs)

    def save_rules(self, needs: tuple[Need, ...], actor: Actor, job: str = "") -> None:
        """Save the lasting grants in `needs`, which `actor` approved for the job `job`, or else always."""
        from talaria.policy.rule_matcher import need_to_rule

        for need in needs:
            self.saved_rules.add(need_to_rule(need), actor, job)

    def is_read_only(self, rights: Rights) -> bool:
        return rights.read_only or self.settings.approvals.mode == "read-only"

    def list_persistent_grants(self, rights: Rights, granted: frozenset[Need]) -> tuple[Need, ...]:
        """Return the path and network needs that rules grant to every command.

        The caller must still check each need with `ctx.allows`.
        """
        from talaria.policy.rule_matcher import need_to_rule

        configured_rules = map(parse_rule, (*self.settings.approvals.allow, *rights.allow))
        needs = []
        for rule in (*configured_rules, *map(need_to_rule, granted), *self.saved_rules.list_rules(rights.job)):
            if rule.is_command_specific:
                continue
            if rule.kind in ("network", "all"):
                needs.append(Need("network"))
            elif rule.kind in ("read", "write") and rule.target and "*" not in rule.target:
                path = re.sub(r"^~(?=/|$)", lambda _: self.home.environ.get("HOME") or str(Path.home()), rule.target)
                needs.append(Need("read" if rule.kind == "read" else "write", path))
        return tuple(need for need in dict.fromkeys(needs) if need.kind == "network" or need.target.startswith("/"))


def _has_side_effects(request: PolicyRequest) -> bool:
    effects = request.effects
    is_mutating_call = not effects.read_only and not effects.question
    return is_mutating_call or any(need.kind in _MUTATING_KINDS for need in effects.needs)
