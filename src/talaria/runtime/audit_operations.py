"""The operations of `talaria audit` and `/api/audit`."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

from msgspec import Struct

from talaria.core.i18n import gettext
from talaria.runtime.operations import READ_ONLY, CommandLineHint, OperationContext, OperationGroup
from talaria.store.audit import AuditEntry as AuditEntry
from talaria.store.audit import AuditFilter as AuditFilter
from talaria.store.audit import AuditLog
from talaria.store.audit import AuditOutcome as AuditOutcome
from talaria.store.nonblocking import read_in_thread

AUDIT = OperationGroup("audit")
_SEARCH_BATCH_SIZE = 500  # the entries that a search reads before it yields to the event loop
_HEAD_HINT = CommandLineHint("Also check that a previously recorded last hash is still in the chain.", "HASH")


class AuditChainStatus(Struct):
    entries: int
    last_hash: str


def _render_chain(_context: OperationContext, chain: AuditChainStatus) -> str:
    if not chain.entries:
        return gettext(t"The audit trail is empty.")
    return gettext(t"The chain is whole: {chain.entries} entries. Last hash: {chain.last_hash}")


@AUDIT.operation("list", effects=READ_ONLY, interfaces=("cli", "rest"))
async def list_entries(
    context: OperationContext, filters: AuditFilter, limit: int | None = None
) -> Iterator[AuditEntry]:
    """Show or export calls, oldest first."""
    audit_log = AuditLog(context.runtime.db)
    if limit is None:
        return audit_log.iter_entries(filters, limit)
    entries: list[AuditEntry] = []
    for ids in audit_log.list_id_ranges(_SEARCH_BATCH_SIZE):
        entries[:0] = audit_log.iter_entries(filters, limit - len(entries), ids)
        if len(entries) == limit:
            break
        await asyncio.sleep(0)
    return iter(entries)


@AUDIT.operation("verify", effects=READ_ONLY, render=_render_chain)
async def verify_chain(
    context: OperationContext, *, head: Annotated[str | None, _HEAD_HINT] = None
) -> AuditChainStatus:
    """Check the hash chain. Exits 1 if an entry was changed or removed."""
    expected_hash = head and head.strip().lower()
    result = await read_in_thread(context.runtime.db, lambda db: AuditLog(db).verify_chain(expected_hash))
    return AuditChainStatus(*result)


# CLI only: an API key or a chat must not be able to delete the record of its own calls.
@AUDIT.operation("prune", interfaces=("cli",))
async def prune_entries(context: OperationContext, *, before: float) -> int:
    """Delete old entries. The chain records this, and still verifies."""
    return AuditLog(context.runtime.db).prune_entries(before, context.actor)
