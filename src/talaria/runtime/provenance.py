"""Finds the values in a tool call that the owner's own words do not anchor. The rules are in `policy.anchors`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from talaria.core.events import Need
from talaria.core.policy_types import UnanchoredValue

if TYPE_CHECKING:
    from talaria.runtime.scope import Context

_ANCHORED_KINDS = frozenset({"fetch", "send", "persist", "tool"})


def requires_history(needs: Sequence[Need]) -> bool:
    """Return whether checking `needs` reads the conversation's whole log."""
    return any(need.kind in _ANCHORED_KINDS or need.kind == "service" for need in needs)


def find_unanchored_values(ctx: Context, need: Need) -> Sequence[UnanchoredValue]:
    """Return the values that keep `need`, of the call in `ctx`, from running on a grant alone."""
    if need.kind == "persist" and need.target.startswith("process: "):
        from talaria.runtime.owner_requests import check_keep_request

        return check_keep_request(ctx)
    if need.kind == "service":
        from talaria.runtime.owner_requests import check_deploy_request

        return check_deploy_request(ctx)
    if need.kind not in _ANCHORED_KINDS or not get_foreign_source(ctx):
        return ()
    from talaria.runtime.call_provenance import CallProvenance

    return CallProvenance(ctx).check_need(need)


def find_unanchored_fact_values(ctx: Context, text: str, replaced_text: str = "") -> Sequence[UnanchoredValue]:
    """Return the values that keep the fact `text`, which may replace the fact `replaced_text`, from taking effect."""
    if not get_foreign_source(ctx):
        return ()
    from talaria.runtime.call_provenance import CallProvenance

    return CallProvenance(ctx).check_fact(text, replaced_text)


def get_foreign_source(ctx: Context) -> str:
    """Return the source of the first foreign text that was read before the call in `ctx` was composed, or ""."""
    from talaria.runtime.provenance_service import ProvenanceService

    history = ProvenanceService.of(ctx.runtime).load_history(ctx)
    return history.get_foreign_source() if history.is_influenced(ctx.scope.conversation.id, ctx.call.id) else ""
