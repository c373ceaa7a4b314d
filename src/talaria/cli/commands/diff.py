"""`talaria diff`."""

import click

from talaria.cli.commands.undo import select_conversation
from talaria.cli.common import echo, with_runtime
from talaria.runtime.runtime import Runtime
from talaria.tools.undo.feature import UndoFeature

MAX_DIFF_CHARS = 10_000_000


@click.command("diff")
@click.argument("id", required=False)
@with_runtime
async def command(runtime: Runtime, id: str | None) -> None:
    """Show the last turn's changes to files: of conversation ID, or the latest in this directory."""
    conversation, directory = await select_conversation(runtime, id)
    diff, notes = await UndoFeature.of(runtime).history.get_diff(conversation, MAX_DIFF_CHARS, directory)
    if diff:
        echo(diff.removesuffix("\n"))
    if notes:
        echo(notes, err=True)
