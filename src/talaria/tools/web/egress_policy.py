"""Authorizes each outbound connection of the web tools and the browser."""

from collections.abc import Iterable

import httpx2
from msgspec.structs import replace

from talaria.config.permission_rules import RULE_KINDS
from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.core.policy_types import PolicyRequest
from talaria.core.tools import Effects, Result
from talaria.policy.host_rules import get_url_site
from talaria.runtime.scope import Context
from talaria.tools.web.own_servers import ConfinedRequestError, is_confined_call, is_own_server
from talaria.tools.web.urls import add_default_scheme, get_authority, get_host, parse_url
from talaria.util.addresses import IpAddress, is_private_without_dns
from talaria.util.dns import find_private_address, resolve_host
from talaria.util.http_transport import get_port, select_proxy


class PrivateHostError(ToolError):
    """A connection to a private address was not made, because `need` requires approval."""

    def __init__(self, reason: str, need: Need) -> None:
        hint = "If the user wants it, request that address directly, so that they are asked"
        super().__init__(f"Refused: {reason}. {hint} (the rule is private:{need.target}).", "policy")
        self.reason = reason
        self.need = need


def request_private_access(ctx: Context, *errors: PrivateHostError) -> Result:
    """Return one question for the needs of `errors`, or a refusal if the turn is unattended.

    The call `ctx` must not have changed anything, because it starts again after the answer.
    """
    decision = ctx.evaluate_needs(*dict.fromkeys(error.need for error in errors))
    if decision.action == "ask" and ctx.scope.rights.attended:
        return Result("", asked=replace(ctx.build_question(decision), restarts_call=True))
    reasons = "; ".join(error.reason for error in errors)
    text = f"Refused: {reasons}, and this run may not reach it. Do not work around it."
    return Result(text, failed=True, refused=True, hint=decision.display_hint)


def get_url_needs(url: str) -> tuple[Need, ...]:
    """Return the needs that a call must declare to open `url`."""
    parsed = parse_url(url)
    fetch_need = Need("fetch", add_default_scheme(url))
    if is_private_without_dns(get_host(parsed)):
        return fetch_need, Need("private", get_authority(parsed))
    return (fetch_need,)


def waive_own_server_needs(ctx: Context, urls: list[str], needs: tuple[Need, ...]) -> tuple[Need, ...]:
    """Return `needs` without those for the connection if all `urls` are own servers that would cause a question."""
    policy = EgressPolicy(ctx)
    if not all(policy.can_waive_need(url, Need("private", get_authority(url))) for url in map(parse_url, urls)):
        return needs
    if not all(policy.is_allowed(need) for need in needs if need.kind in ("fetch", "send")):  # a rule restricts it
        return needs
    return tuple(need for need in needs if need.kind not in ("private", "fetch", "send"))


class EgressPolicy:
    """Evaluates the destinations that appear during a call: redirects, DNS results and a page's requests."""

    def __init__(self, ctx: Context, approved: Iterable[Need] = ()) -> None:
        self._runtime = ctx.runtime
        self._tool_name = ctx.call.name
        self._workspace = ctx.workspace
        self._actor = ctx.scope.actor
        self._rights = ctx.scope.rights
        needs = [need for need in (*ctx.needs, *ctx.approved_needs, *approved) if need.kind in RULE_KINDS]
        approved_needs = (
            Need(need.kind, get_url_site(need.target)) if need.kind == "fetch" else need for need in needs
        )
        self.is_confined = is_confined_call(needs)
        self._allows_needs = ctx.allows  # unlike `_evaluate_need`, it considers taint
        self._granted = ctx.scope.state.granted_needs | frozenset(approved_needs)
        self.environ = ctx.runtime.secrets.network_environ

    async def authorize_url(self, url: httpx2.URL) -> list[IpAddress]:
        """Return the only IP addresses that the caller may connect to, or [] to connect by name through the proxy."""
        host = get_host(url)
        authority = get_authority(url)
        self._check_site(url)
        if is_private_without_dns(host):
            is_waived = self.is_confined and self.can_waive_need(url, Need("private", authority))
            if not is_waived:
                self._check_private(authority, f"{authority} is a private address")
        elif self.is_confined and not self._allows_needs(Need("host", authority)):
            raise ConfinedRequestError(authority)
        uses_proxy = select_proxy(url, self.environ) is not None
        try:
            addresses = await resolve_host(host, get_port(url), uses_proxy=uses_proxy)
        except OSError:
            raise ToolError(f"The name {host} was not found. Check the spelling, and the network.") from None
        private_address = find_private_address(addresses, self._runtime.settings.web.fake_ip_ranges)
        if private_address and not is_private_without_dns(host):
            if host.partition(".")[0].isdigit():  # such a name would match a rule like private:10.*
                raise ToolError(f"Refused: {host} leads to the private address {private_address}. Use that.", "policy")
            self._check_private(authority, f"{authority} leads to the private address {private_address}")
            return addresses
        return [] if uses_proxy else addresses

    def can_waive_need(self, url: httpx2.URL, need: Need) -> bool:
        """Return whether `url` is an own server, and `need` would be a question: neither allowed nor denied."""
        return is_own_server(self._runtime, self._workspace, url) and self._evaluate_need(need) == "ask"

    def is_allowed(self, need: Need) -> bool:
        return self._evaluate_need(need) == "allow"

    def _check_site(self, url: httpx2.URL) -> None:
        """Raise if a rule restricts the site of `url`, under any spelling of its host and on any port."""
        path = url.raw_path.decode("ascii")
        actions = [
            self._evaluate_need(Need("fetch", f"{url.scheme}://{site}{path}"))
            for site in (get_authority(url), get_host(url), url.host)
        ]
        if "deny" in actions or (actions[0] == "ask" and Need("fetch", get_url_site(str(url))) not in self._granted):
            raise ToolError(f"Refused: the owner's settings restrict fetching from {get_authority(url)}.", "policy")

    def _check_private(self, authority: str, reason: str) -> None:
        action = self._evaluate_need(Need("private", authority))
        if action == "ask":
            raise PrivateHostError(reason, Need("private", authority))
        if action == "deny":
            raise ToolError(f"Refused: {reason}, and this run may not reach it.", "policy")

    def _evaluate_need(self, need: Need) -> str:
        """Return the policy action for `need`. The model did not choose this destination, so taint is ignored."""
        request = PolicyRequest(
            tool=self._tool_name,
            effects=Effects(needs=(need,), read_only=True),
            workspace=self._workspace,
            actor=self._actor,
            rights=self._rights,
            granted=self._granted,
            untrusted="",
        )
        return self._runtime.policy.evaluate_request(request).action
