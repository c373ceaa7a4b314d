"""Decides the connections that a sandboxed process makes through the egress proxy."""

from collections.abc import Callable

from talaria.core.events import Need
from talaria.core.policy_types import PolicyDecision
from talaria.policy.package_indexes import get_url_authorities, list_index_authorities
from talaria.runtime.runtime import Runtime

type NeedEvaluator = Callable[[Need], PolicyDecision]


async def decide_connection(runtime: Runtime, evaluate: NeedEvaluator, need: Need) -> PolicyDecision:
    """Return the decision for `need`, which is the argument of `NetworkAccess.authorize`.

    A connection to a package index that no host rule decides is evaluated as a "packages" need.
    """
    decision = evaluate(need)
    is_undecided = decision.action != "allow" and not decision.is_denied_by_rule
    if is_undecided and need.target in await get_index_authorities(runtime):
        return evaluate(Need("packages"))
    return decision


async def get_index_authorities(runtime: Runtime) -> frozenset[str]:
    extra_authorities = get_url_authorities(runtime.settings.approvals.package_indexes)
    return extra_authorities | await list_index_authorities(runtime.launcher)
