"""Stops the background processes of child conversations."""

import asyncio

from talaria.runtime.runtime import Runtime
from talaria.tools.terminal.service import TerminalService


async def stop_processes(runtime: Runtime, id: str, *, include_root: bool = True) -> None:
    """Stop the processes of the descendants of conversation `id`, and with `include_root` also those of `id` itself.

    The id of a descendant has `id` as its prefix.
    """
    jobs = TerminalService.of(runtime).jobs.items()
    selected = [
        job
        for (conversation_id, _), job in jobs
        if conversation_id.startswith(f"{id}_") or (include_root and conversation_id == id)
    ]
    await asyncio.gather(*(job.stop("its task ended") for job in selected))
