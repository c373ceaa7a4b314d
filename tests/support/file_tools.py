"""Helpers for the tests of the file tools."""

from support.scripted import make_call
from talaria.core.events import ToolFinished


async def run_tool(harness, tool, /, **arguments):
    """Run one call of `tool` in a new conversation, and return its result event."""
    if not harness.runtimes:
        harness.open_runtime()
    harness.create_conversation()
    harness.model.set_script(make_call(tool, **arguments), "Done.")
    await harness.run_turn()
    return harness.get_events(ToolFinished)[-1]


def create_file(harness, name, data):
    path = harness.workspace / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path
