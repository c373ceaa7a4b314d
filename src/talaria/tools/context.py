"""Tools and commands for the context window: load tools, measure and compress."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, override

from talaria.core.errors import ToolError, UsageError
from talaria.core.i18n import gettext, lazy_gettext
from talaria.core.text import format_suggestion
from talaria.core.tools import Result, Tool, tool
from talaria.runtime.feature import Command, Feature, Invocation, Toolset
from talaria.runtime.scope import Context

if TYPE_CHECKING:
    from talaria.runtime.conversation_runner import ConversationRunner

MAX_LOADED_TOOLS = 12  # maximum that one `load_tools` call adds from a large toolset


class ContextFeature(Feature):
    @override
    def toolsets(self) -> Iterable[Toolset]:
        names = ("read_result", "load_tools", "context_usage")
        yield Toolset("context", "what fills your context", names, _load_tool, always=names[:2])

    @override
    def commands(self) -> Iterable[Command]:
        yield Command("context", lazy_gettext(t"Show what fills the request"), _run_context_command, role="member")
        yield Command(
            "compress",
            lazy_gettext(t"Summarize the conversation so far"),
            _run_compress_command,
            aliases=("compact",),
            role="member",
        )


@tool(read_only=True)
async def load_tools(ctx: Context, name: str) -> Result:
    """Get more tools, by toolset, tool name or keywords. Toolsets:"""
    registry = ctx.tool_executor.registry
    available = registry.get_available_tools()
    keywords = re.findall(r"[\w-]+", name.lower())
    matching_tools = [
        tool for tool, toolset in available.items() if tool.lower() in keywords or toolset.name.lower() in keywords
    ]
    matched_names = {text.lower() for tool in matching_tools for text in (tool, available[tool].name)}
    other_keywords = " ".join(keyword for keyword in keywords if keyword not in matched_names)
    hints = [hint for feature in ctx.runtime.features if (hint := feature.get_setup_hint(other_keywords))]
    if hints and not matching_tools:
        return _build_load_result([], hints)
    tool_counts = Counter(available[tool].name for tool in matching_tools)
    small_toolset_tools = [tool for tool in matching_tools if tool_counts[available[tool].name] <= MAX_LOADED_TOOLS]
    if not matching_tools or len(small_toolset_tools) < len(matching_tools):
        matching_tools = [tool for tool in matching_tools if tool not in small_toolset_tools]
        descriptions = {
            tool: f"{tool} {available[tool].summary} {registry.get_tool(tool).spec.description}".lower()
            for tool in matching_tools or available
        }
        scores = {
            tool: sum(len(keyword) for keyword in keywords if len(keyword) > 2 and keyword[:6] in text)
            for tool, text in descriptions.items()
        }
        if matching_tools and len(set(scores.values())) == 1:
            hint = f"That toolset is large. Load the tools that you need by name: {', '.join(matching_tools)}"
            return _build_load_result(small_toolset_tools, [hint, *hints])
        best_score = max(scores.values(), default=0)
        candidates = (tool for tool, score in scores.items() if score > best_score / 2)
        matching_tools = [*small_toolset_tools, *sorted(candidates, key=lambda tool: -scores[tool])[:5]]
    if not matching_tools:
        toolsets = dict.fromkeys(toolset.name for toolset in available.values())
        raise ToolError(f"No tool fits {name!r}. {format_suggestion(name, toolsets)}", "arguments")
    return _build_load_result(matching_tools, hints)


def _build_load_result(tools: list[str], hints: list[str]) -> Result:
    lines = [f"You can now call: {', '.join(tools)}."] if tools else []
    return Result("\n".join([*lines, *hints]), loads=tuple(tools))


@tool(read_only=True)
async def context_usage(ctx: Context) -> str:
    """Measure what fills your context: system prompt, tools, memory, history and the biggest results."""
    from talaria.runtime.context_usage import measure_context_usage

    return str(measure_context_usage(ctx.scope))


async def _run_context_command(invocation: Invocation) -> str:
    from talaria.runtime.conversation_operations import measure_context
    from talaria.runtime.operations import OperationContext

    return str(await measure_context(OperationContext.from_invocation(invocation), invocation.conversation.id))


async def _run_compress_command(invocation: Invocation) -> str:
    from talaria.core.model_call import get_max_prompt_tokens, summarize_history
    from talaria.runtime.context_usage import measure_context_usage

    tokens_before = measure_context_usage(invocation.runtime.get_scope(invocation.conversation.id)).total

    async def summarize_conversation(runner: ConversationRunner) -> None:
        entries = runner.state.window.entries
        if len(entries) < 3:
            raise UsageError(t"There is nothing to compress yet.")
        turn = await runner.build_turn_context()
        compacted = await summarize_history(
            turn, max(entry.seq for entry in entries), get_max_prompt_tokens(turn.model.info)
        )
        if error_message := compacted.message:
            raise UsageError(t"No summary could be written: {error_message}. Nothing was lost.")

    await invocation.runtime.run_exclusive(invocation.conversation.id, summarize_conversation)
    tokens_after = measure_context_usage(invocation.runtime.get_scope(invocation.conversation.id)).total
    return gettext(
        t"The request went from about {tokens_before:,} to {tokens_after:,} tokens. Every message is still stored."
    )


def _load_tool(name: str) -> Tool:
    from talaria.tools.read_result import read_result

    return {candidate.name: candidate for candidate in (read_result, load_tools, context_usage)}[name]
