"""`talaria undo`."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from talaria.cli.common import echo, with_runtime
from talaria.core.errors import NotFoundError
from talaria.runtime.conversations import Conversation
from talaria.runtime.runtime import Runtime
from talaria.sandbox.git_directories import find_repository_root
from talaria.tools.undo.feature import UndoFeature


async def select_conversation(
    runtime: Runtime, id: str | None, *, undone: bool = False, include_skipped: bool = False
) -> tuple[Conversation, Path | None]:
    """Return the conversation `id`, or else the latest one with changes in the current directory and that directory."""
    if id:
        return runtime.conversations.resolve_name(id), None
    cwd = Path.cwd().resolve()
    find_latest = partial(
        UndoFeature.of(runtime).history.find_latest_conversation, undone=undone, include_skipped=include_skipped
    )
    try:
        return await find_latest(cwd), cwd
    except NotFoundError:
        if (root := find_repository_root(cwd)) is None or root == cwd:
            raise
        with suppress(NotFoundError):  # a turn that also changed files above its workspace is recorded at the root
            if (conversation := await find_latest(root)).workspace == str(cwd):
                return conversation, cwd
        raise


@click.command("undo")
@click.argument("id", required=False)
@click.option("--force", is_flag=True, help="Also revert files that somebody else may have changed.")
@click.option("--redo", is_flag=True, help="Revert the last undo.")
@with_runtime
async def command(runtime: Runtime, id: str | None, force: bool, redo: bool) -> None:
    """Revert the last turn's changes to files: of conversation ID, or the latest in this directory.

    The exit status is 1 if anything could not be reverted.
    """
    conversation, directory = await select_conversation(runtime, id, undone=redo, include_skipped=force)
    report = await UndoFeature.of(runtime).history.undo_turn(conversation, force=force, redo=redo, within=directory)
    echo(report.format_with_hints("talaria undo --"))
    if report.refusals:
        raise click.exceptions.Exit(1)
