"""`talaria context`."""

from pathlib import Path

import click

from talaria.cli.common import echo, json_option, print_json, with_runtime
from talaria.cli.operation_adapter import create_context
from talaria.core.sources import ConversationSource
from talaria.core.state import ConversationState
from talaria.runtime.context_usage import measure_context_usage
from talaria.runtime.conversation_operations import measure_context
from talaria.runtime.conversations import Conversation
from talaria.runtime.runtime import Runtime
from talaria.runtime.scope import Scope


@click.command("context")
@click.argument("id", required=False)
@click.option("--new", is_flag=True, help="Measure the first request of a new conversation in this directory.")
@json_option
@with_runtime
async def command(runtime: Runtime, id: str | None, new: bool, as_json: bool) -> None:
    """Show the token usage of the next request of a conversation; by default the latest."""
    conversations = [runtime.conversations.resolve_name(id)] if id else runtime.conversations.list_recent(1)
    if new or not conversations:
        scope = Scope(runtime, Conversation("", ConversationSource.CLI, "", str(Path.cwd()), 0, 0), ConversationState())
        context_usage = measure_context_usage(scope)
    else:
        context_usage = await measure_context(create_context(runtime), conversations[0].id)
    if as_json:
        print_json(context_usage)
    else:
        echo(str(context_usage))
