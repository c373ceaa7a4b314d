"""Approval rules and the audit log."""

from typing import Annotated

from msgspec import Meta

from talaria.runtime.audit_operations import (
    AUDIT,
    AuditChainStatus,
    AuditEntry,
    AuditFilter,
    AuditOutcome,
    list_entries,
    verify_chain,
)
from talaria.server.operation_adapter import OperationRoutes, create_context
from talaria.server.route import Limit, Name, RequestContext
from talaria.tools.approvals.operations import APPROVALS, ApprovalRules, list_rules, revoke_rule

Timestamp = Annotated[float, Meta(ge=0, le=1e12, description="Seconds since 1970.")]
_RULE_ROUTES = OperationRoutes(APPROVALS, "/api/rules")
_AUDIT_ROUTES = OperationRoutes(AUDIT, "/api/audit")


@_RULE_ROUTES.route(list_rules, "GET /api/rules", operation_id="oversight_rules")
async def list_approval_rules(call: RequestContext) -> ApprovalRules:
    """List the rules saved by "always" answers, and those in the settings."""
    return await list_rules(create_context(call))


@_RULE_ROUTES.route(revoke_rule, "DELETE /api/rules/{id}", operation_id="oversight_revoke")
async def revoke_approval_rule(call: RequestContext, id: Name) -> None:
    """Revoke a saved rule, or `all`. It takes effect immediately."""
    await revoke_rule(create_context(call), id)


@_AUDIT_ROUTES.route(list_entries, "GET /api/audit", operation_id="oversight_audit")
async def list_audit_entries(
    call: RequestContext,
    limit: Limit = 100,
    conversation: Name | None = None,
    actor: Name | None = None,
    tool: Name | None = None,
    outcome: AuditOutcome | None = None,
    text: Name | None = None,
    since: Timestamp | None = None,
    until: Timestamp | None = None,
    steps: bool = False,
) -> list[AuditEntry]:
    """List audit entries, newest first. For the next page, pass the last entry's `at` as `until`."""
    filters = AuditFilter(
        conversation=conversation,
        actor=actor,
        tool=tool,
        outcome=outcome,
        text=text,
        since=since,
        until=until,
        steps=steps,
    )
    return list(await list_entries(create_context(call), filters, limit))[::-1]


@_AUDIT_ROUTES.route(verify_chain, "GET /api/audit/verify", operation_id="oversight_verify")
async def verify_audit_chain(call: RequestContext) -> AuditChainStatus:
    """Check the hash chain. A changed or removed entry gives 409."""
    return await verify_chain(create_context(call))


# The route table reads a module's global variables.
globals().update(_RULE_ROUTES.generate_routes(__name__))
globals().update(_AUDIT_ROUTES.generate_routes(__name__))
