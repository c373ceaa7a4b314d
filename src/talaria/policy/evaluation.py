"""Decides one policy request: which of its needs are denied, which are granted, and which require approval."""

import os
import shlex
from functools import cached_property

from msgspec.structs import replace

from talaria.config.chat_address import Address
from talaria.config.permission_rules import PermissionRule, parse_rule
from talaria.config.secrets import Secrets
from talaria.config.settings import Settings
from talaria.core.events import Need
from talaria.core.i18n import Text, lazy_gettext
from talaria.core.policy_types import PolicyDecision, PolicyRequest, UnanchoredValue
from talaria.core.text import replace_surrogates
from talaria.policy.protected_files import ProtectedFiles
from talaria.policy.rule_matcher import CONNECTION_KINDS, RuleMatcher, need_to_rule
from talaria.policy.saved_rules import SavedRuleStore
from talaria.policy.unresolved_need import UnresolvedNeed
from talaria.sandbox.detection import is_sandboxed
from talaria.sandbox.path_permissions import PathPermissions, is_within, resolve_path

_MEMBER_KINDS = frozenset({"fetch", "send", "persist", "consent"})  # every other kind needs a rule for the role
_UNCONFINED_KINDS = frozenset({"host", "packages", "network", "private", "service"})


class PolicyEvaluation:
    """The evaluation of one `PolicyRequest`."""

    def __init__(
        self,
        request: PolicyRequest,
        settings: Settings,
        secrets: Secrets,
        saved_rules: SavedRuleStore,
        path_permissions: PathPermissions,
        protected_files: ProtectedFiles,
    ) -> None:
        self._request = request
        self._approvals = approvals = settings.approvals
        self._terminal_settings = settings.terminal
        self._secrets = secrets
        self._saved_rule_store = saved_rules
        self._path_permissions = path_permissions
        self._protected_files = protected_files
        self._matcher = RuleMatcher(request, path_permissions)
        self._is_owner = request.actor.role == "owner"
        self._allow_rules = _parse_rules(approvals.allow)
        self._ask_rules = _parse_rules(approvals.ask)
        self._deny_rules = _parse_rules(approvals.deny)
        self._role_rules = _parse_rules(approvals.members if request.actor.role == "member" else approvals.guests)
        self._grant_sources: list[str] = []

    def make_decision(self) -> PolicyDecision:
        needs = self._request.discovered or self._request.effects.needs
        if denial_reason := next(filter(None, map(self._get_denial_reason, needs)), None):
            is_denied_by_rule = any(self._matcher.find_restricting_rule(self._deny_rules, need) for need in needs)
            return PolicyDecision.create_denial(denial_reason, is_denied_by_rule=is_denied_by_rule)
        unresolved_needs = list(filter(None, map(self._evaluate_need, needs)))
        if not unresolved_needs:
            return PolicyDecision("allow", approved_by="; ".join(dict.fromkeys(self._grant_sources)))
        if all(self._is_granted_to_git_alone(unresolved) for unresolved in unresolved_needs):
            commands = " and ".join(f"`{shlex.join(signature)}`" for signature in self._matcher.git_signatures)
            return PolicyDecision.create_denial(
                t"only git may read its credentials. Run {commands} in a call of its own, which is allowed."
            )
        from talaria.policy.approval_decision import build_approval_decision

        decision = build_approval_decision(self._request, self._matcher, unresolved_needs)
        if self._approvals.mode == "allow-list":
            return PolicyDecision.create_denial(
                t"not on the allow list. {decision.display_text}", hint=decision.display_hint
            )
        return decision

    def _get_denial_reason(self, need: Need) -> Text:
        """Return why `need` is denied regardless of any approval, or "" if it is not."""
        actor = self._request.actor
        kind = need.kind
        target = need.target
        if not self._is_owner and kind not in _MEMBER_KINDS and not self._is_allowed_for_role(need):
            if actor.role == "member":
                return lazy_gettext(t"a member may not do this ({kind}). The owner can permit it in approvals.members.")
            return lazy_gettext(t"a guest may not do this ({kind}). The owner can permit it in approvals.guests.")
        if rule := self._matcher.find_restricting_rule(self._deny_rules, need):
            return lazy_gettext(t"the owner's settings deny {rule}. Do not work around it.")
        if kind in ("read", "write") and self._path_permissions.is_forbidden(
            self._matcher.resolve_path(target), write=kind == "write"
        ):
            return lazy_gettext(t"{target} is closed to the agent, and no approval opens it.")
        if kind == "run" and (masks := self._secrets.find_masks(target)):
            return lazy_gettext(
                t"{masks[0]} only stands for a hidden value, and must not be written in its place. "
                t"Edit files with patch; to use a secret, request it by name and write $NAME."
            )
        if self._path_permissions.confined and kind == "unsandboxed":
            return lazy_gettext(t"this home is sealed: its commands never run outside the sandbox.")
        if (
            self._path_permissions.confined
            and self._escapes_confinement(need)
            and not self._matcher.match_allow_rules(self._allow_rules, need)
        ):
            access = f"{kind} {target}".strip()
            return lazy_gettext(t"this home is sealed: {access} is outside it, and no approval opens that.")
        return ""

    def _is_allowed_for_role(self, need: Need) -> bool:
        return bool(self._matcher.match_allow_rules(self._role_rules, need)) or self._reads_chat_attachment(need)

    def _reads_chat_attachment(self, need: Need) -> bool:
        """Return whether `need` is a member's read of a file sent in their chat, which they have already seen."""
        actor = self._request.actor
        address = self._request.address
        if need.kind != "read" or actor.role != "member" or not address:
            return False
        chat = Address.parse(address)
        inbox_directory = str(self._path_permissions.home_workspace / chat.inbox_directory)
        return actor.id.startswith(f"{chat.kind}:") and is_within(
            self._matcher.resolve_path(need.target), inbox_directory
        )

    def _escapes_confinement(self, need: Need) -> bool:
        match need.kind:
            case "secret":
                return need.target not in self._secrets.stored
            case "run":
                return not is_sandboxed(self._terminal_settings)
        return need.kind in _UNCONFINED_KINDS

    def _evaluate_need(self, need: Need) -> UnresolvedNeed | None:
        """Return what the user must approve for `need`, or None if it is free or granted."""
        if rule := self._matcher.find_restricting_rule(self._ask_rules, need):
            if self._is_approved(need) or self._find_answer_source(need, in_conversation_only=True):
                return None
            unresolved = self._build_unresolved_need(need, lazy_gettext(t"the settings ask about {rule}"))
            return replace(unresolved, is_required_by_settings=True)
        if (reason := self._get_approval_reason(need)) is None or self._is_approved(need):
            return None
        is_anchorable = need.kind == "persist" or (need.kind in ("fetch", "send") and not self._matcher.command)
        is_conditional = is_anchorable and not reason
        values = self._list_unanchored_values(need) if is_conditional or need.kind == "tool" else []
        if is_conditional and not values:
            return None
        needs_waiver = need.kind == "tool" and (bool(values) or self._request.effects.destructive)
        if grant_source := self._find_grant_source(need, needs_waiver=needs_waiver):
            self._grant_sources.append(grant_source)
            return None
        return replace(self._build_unresolved_need(need, reason), unanchored_values=tuple(values))

    def _is_granted_to_git_alone(self, unresolved: UnresolvedNeed) -> bool:
        """Return whether lasting answers grant this read to the line's git commands, but not to its other programs."""
        need = unresolved.need
        if need.kind != "read" or unresolved.is_required_by_settings or not self._matcher.git_signatures:
            return False
        rules = {PermissionRule(need.kind, need.target, signature) for signature in self._matcher.git_signatures}
        return rules <= {*self._conversation_rules, *self._saved_rules}

    def _build_unresolved_need(self, need: Need, reason: Text) -> UnresolvedNeed:
        return UnresolvedNeed(
            self._resolve_need(need),
            reason,
            is_protected=self._is_protected_write(need),
            paired_secrets=self._secrets_to_pair,
        )

    def _resolve_need(self, need: Need) -> Need:
        """Return `need` with its path resolved, so that a symlink created after the question cannot redirect it."""
        return Need(need.kind, self._matcher.resolve_path(need.target)) if need.kind in ("read", "write") else need

    def _is_approved(self, need: Need) -> bool:
        """Return whether the user approved `need` for this call. The event log holds it with secrets masked."""
        if not self._request.approved:
            return False
        target = self._secrets.mask_text(replace_surrogates(self._resolve_need(need).target))
        if need.kind == "host":
            from talaria.policy.host_rules import is_same_authority

            hosts = (approved.target for approved in self._request.approved if approved.kind == "host")
            return any(is_same_authority(host, target) for host in hosts)
        return Need(need.kind, target) in self._request.approved

    def _get_approval_reason(self, need: Need) -> Text | None:
        """Return why `need` may require approval ("" if the reason is obvious), or None if it requires none."""
        request = self._request
        target = need.target
        match need.kind:
            case "read":
                return self._get_read_reason(self._matcher.resolve_path(target))
            case "write":
                return self._get_write_reason(target)
            case "run" if not is_sandboxed(self._terminal_settings):
                return lazy_gettext(t"no sandbox confines it")
            case "run":
                return "" if self._approvals.mode == "allow-list" else None
            case "destroy" if target.startswith("/") and is_within(
                resolve_path(target), str(self._path_permissions.temp_directory)
            ):
                return None
            case "send" if self._matcher.command:
                return ""
            case "send" if target and target == request.address:
                return None
            case "send" | "persist" if not (
                self._is_owner or self._is_allowed_for_role(need) or self._is_member_memory_write(need)
            ):
                is_member = request.actor.role == "member"
                return lazy_gettext(t"a member asks for it" if is_member else t"a guest asks for it")
            case "service" if self._is_configured_service(target):
                return None
            case "tool" if request.effects.destructive:
                return lazy_gettext(t"it deletes or overwrites data")
            case "network" | "secret" | "service" | "unsandboxed" if request.untrusted:
                from talaria.core.labels import describe_source

                source = describe_source(request.untrusted)
                return lazy_gettext(t"this conversation has read untrusted content ({source})")
        return ""

    def _is_configured_service(self, target: str) -> bool:
        from talaria.policy.services import is_configured_service

        return is_configured_service(target, self._path_permissions)

    def _get_read_reason(self, real_path: str) -> Text | None:
        if self._path_permissions.is_exposed_archive(real_path):
            return lazy_gettext(t"it is a backup or an export of Talaria's data")
        return None if self._path_permissions.can_read(real_path) else lazy_gettext(t"it may hold credentials")

    def _get_write_reason(self, target: str) -> Text | None:
        if protection_reason := self._get_protection_reason(target):
            return protection_reason
        permissions = self._path_permissions
        path = self._matcher.resolve_path(target)
        if permissions.can_write(path):
            return None
        if (restriction := permissions.workspace_restriction) and is_within(path, str(permissions.workspace)):
            return lazy_gettext(t"the workspace is not writable because it is {restriction.description}")
        return ""

    def _is_member_memory_write(self, need: Need) -> bool:
        return self._request.actor.role == "member" and need.kind == "persist" and need.target.startswith("memory")

    def _is_protected_write(self, need: Need) -> bool:
        return need.kind == "write" and bool(self._get_protection_reason(need.target))

    def _get_protection_reason(self, target: str) -> Text:
        """Return why `target` is protected, either as written or with symlinks resolved, or "" if it is not."""
        get_reason = self._protected_files.get_protection_reason
        paths = dict.fromkeys((os.path.normpath(target), self._matcher.resolve_path(target)))
        return next(filter(None, map(get_reason, paths)), "")

    def _list_unanchored_values(self, need: Need) -> list[UnanchoredValue]:
        """Return the values of the call that neither the owner's words nor a grant anchors."""
        return [
            value
            for value in self._request.find_unanchored(need)
            if value.grant is None or not self._find_grant_source(value.grant)
        ]

    def _find_grant_source(self, need: Need, *, needs_waiver: bool = False) -> str:
        """Describe the rules that grant `need`, or return "". See `_find_answer_source` for `needs_waiver`."""
        if self._secrets_to_pair and (source := self._find_pairing_source(need)):
            return source
        if self._secrets_to_pair and need.kind in CONNECTION_KINDS:
            need = Need("network")  # a grant for the host alone does not let the secrets go there
        return self._find_configured_source(need) or self._find_answer_source(need, needs_waiver=needs_waiver)

    def _find_configured_source(self, need: Need) -> str:
        for source, rules in (("--allow", self._flag_rules), ("approvals.allow", self._allow_rules)):
            if matching_rules := self._matcher.match_allow_rules(self._filter_rules(rules, need), need):
                return _describe_source(source, matching_rules)
        return ""

    def _find_answer_source(self, need: Need, *, in_conversation_only: bool = False, needs_waiver: bool = False) -> str:
        """Describe the lasting answers that grant `need`, or return "".

        With `needs_waiver`, only a rule that ends in "despite untrusted content" counts.
        """
        matcher = self._matcher
        saved_rules = [] if in_conversation_only else matcher.drop_lapsed_rules(self._saved_rules)
        for source, rules in (("an earlier answer:", self._conversation_rules), ("rule", saved_rules)):
            candidates = [rule for rule in self._filter_rules(rules, need) if rule.allows_untrusted or not needs_waiver]
            if matching_rules := matcher.match_granted_rules(candidates, need):
                return _describe_source(source, matching_rules)
        return ""

    def _filter_rules(self, rules: list[PermissionRule], need: Need) -> list[PermissionRule]:
        """Drop the rules for enclosing directories if `need` changes a protected file, which they do not grant."""
        if not self._is_protected_write(need):
            return rules
        return [
            rule
            for rule in rules
            if not rule.target or self._get_protection_reason(self._matcher.resolve_path(rule.target))
        ]

    @cached_property
    def _secrets_to_pair(self) -> tuple[str, ...]:
        """The command's secrets that may go only to the hosts with which a rule pairs them.

        That is none if the sandbox cannot limit the hosts, and never a secret that a configured rule grants outright.
        """
        needs = self._request.effects.needs
        secret_needs = [need for need in needs if need.kind == "secret"]
        if not (self._matcher.command and secret_needs and is_sandboxed(self._terminal_settings)):
            return ()
        if any(need.kind in ("network", "unsandboxed") for need in needs) or any(
            rule.kind in ("network", "all") and not rule.is_command_specific for rule in self._all_allowing_rules
        ):
            return ()
        return tuple(need.target for need in secret_needs if not self._find_configured_source(need))

    def _find_pairing_source(self, need: Need) -> str:
        """Describe the `secret:NAME for host:HOST` rules that grant the secret or the connection `need`."""
        pairs = [rule for rule in self._all_allowing_rules if rule.paired_host]
        if need.kind == "secret":
            rules = [rule for rule in pairs if rule.target == need.target][:1]
        elif need.kind in CONNECTION_KINDS:
            rules = [PermissionRule.pair_secret(name, need.target or need.kind) for name in self._secrets_to_pair]
        else:
            rules = []
        return _describe_source("rule", rules) if rules and set(rules) <= set(pairs) else ""

    @property
    def _all_allowing_rules(self) -> list[PermissionRule]:
        return [*self._flag_rules, *self._allow_rules, *self._conversation_rules, *self._saved_rules]

    @cached_property
    def _flag_rules(self) -> list[PermissionRule]:
        return _parse_rules(self._request.rights.allow)

    @cached_property
    def _conversation_rules(self) -> list[PermissionRule]:
        return list(map(need_to_rule, self._request.granted))

    @cached_property
    def _saved_rules(self) -> list[PermissionRule]:
        if not self._is_owner or self._approvals.mode == "allow-list":
            return []
        return self._saved_rule_store.list_rules(self._request.rights.job)


def _describe_source(source: str, rules: list[PermissionRule]) -> str:
    return f"{source} {', '.join(map(str, rules))}"


def _parse_rules(texts: tuple[str, ...]) -> list[PermissionRule]:
    return list(map(parse_rule, texts))
