"""The tools with which the model reads the manual and Talaria's state, and proposes changes."""

import asyncio
from typing import Literal

import msgspec

from talaria.admin import diagnostics, manual_search, settings_tools
from talaria.admin.access import check_access
from talaria.admin.actions import ACTIONS
from talaria.admin.changes import list_records
from talaria.admin.proposal import propose_change
from talaria.core.errors import ToolError
from talaria.core.events import DocumentRange
from talaria.core.text import format_suggestion
from talaria.core.tools import Effects, Result, Tool, tool
from talaria.models.spending import reports
from talaria.runtime.operations import OperationContext
from talaria.runtime.scope import Context

_MAX_SEARCH_CHARS = 7_000
_LOG_LINE_COUNT = 80
_CONFINED_NOTE = (
    "This user has no shell on the server and cannot change its settings. Leave out the CLI and config.yaml; "
    "name slash commands or the web app, or say that the operator can do it."
)


@tool(read_only=True)
async def read_manual(ctx: Context, query: str = "", page: str = "") -> Result:
    """Search Talaria's manual before you answer a question about Talaria itself. With no arguments, list its pages.

    Args:
        query: English keywords.
        page: Read this whole page instead.
    """
    if page and not query:
        document = DocumentRange(f"manual:{page}")
        result = Result(manual_search.read_page(page), limit=ctx.document_limit, document=document)
    elif not query.strip():
        result = Result(f"Pages: {', '.join(manual_search.list_pages())}")
    elif passages := await asyncio.to_thread(
        manual_search.search_manual, f"{query} {page}", min(_MAX_SEARCH_CHARS, ctx.output_limit // 2)
    ):
        result = Result("\n\n".join(f"## {item.heading} (page {item.page})\n{item.text}" for item in passages))
    else:
        pages = ", ".join(manual_search.list_pages())
        raise ToolError(f"Nothing matches. The manual is in English. Pages: {pages}", "arguments")
    return result.append_note(_CONFINED_NOTE if ctx.runtime.settings.terminal.confined else "")


@tool(read_only=True)
async def inspect_talaria(
    ctx: Context,
    topic: Literal["status", "settings", "usage", "changes", "log", "errors", "doctor", "doctor_online"],
    text: str = "",
) -> Result:
    """Read Talaria's own state. doctor_online also contacts the models, messengers and MCP servers.

    Args:
        text: Only log lines or settings that contain it. Settings then come with descriptions.
    """
    context = OperationContext.from_tool_context(ctx)
    check_access(context)
    match topic:
        case "status":
            return Result(msgspec.json.encode(await diagnostics.get_status(context)).decode())
        case "settings":
            return Result(settings_tools.format_settings(context, text))
        case "usage":
            meter = ctx.runtime.models.meter
            parts = [reports.format_usage_summary(meter, ctx.scope.conversation.id, include_home_totals=True)]
            for grouping in ("model", "day"):
                report = await reports.build_spending_report(meter, grouping)
                parts.append(f"By {grouping}:\n{reports.format_spending_report(report, 31)}")
            return Result("\n\n".join(parts))
        case "changes":
            records = list_records(ctx.runtime)[:20]
            entries = (f"{record.id}: {record.summary}\n{record.diff}".strip() for record in records)
            return Result("\n\n".join(entries) or "No change has been recorded.")
        case "log" | "errors":
            lines = await diagnostics.read_log(
                context, line_count=_LOG_LINE_COUNT, errors_only=topic == "errors", text=text
            )
            return Result("\n".join(lines), untrusted="Talaria's log") if lines else Result("No log line matches.")
        case "doctor" | "doctor_online":
            findings = await diagnostics.run_doctor(context, offline=topic == "doctor", as_json=True)
            return Result(findings, untrusted="the replies of servers" if topic == "doctor_online" else "")


@tool
async def change_settings(
    ctx: Context, assignments: list[str] | None = None, unset_keys: list[str] | None = None
) -> Result:
    """Propose changes to Talaria's settings. The user sees one diff and approves it with a button, so do not ask first.

    Args:
        assignments: KEY=VALUE with a dotted key, such as timezone=Asia/Almaty. A list is [a, b] and replaces the old
            one. Write a secret as ${NAME}.
        unset_keys: Keys to reset to their defaults.
    """
    context = OperationContext.from_tool_context(ctx)
    return await propose_change(ctx, settings_tools.plan_assignments(context, assignments or [], unset_keys or []))


async def _run_action(ctx: Context, action: str, name: str = "", value: str = "") -> Result:
    context = OperationContext.from_tool_context(ctx)
    check_access(context)
    if action not in ACTIONS:
        raise ToolError(f"There is no action {action!r}. {format_suggestion(action, ACTIONS)}", "arguments")
    proposal = await ACTIONS[action].plan(context, name, value)
    return proposal if isinstance(proposal, Result) else await propose_change(ctx, proposal)


administer = Tool(
    "administer",
    _run_action,
    Effects(),
    "Propose a change to Talaria. The user sees its diff and approves it with a button, so do not ask first. Actions:\n"
    + "\n".join(f"{name} ({action.usage})" if action.usage else name for name, action in ACTIONS.items()),
)
