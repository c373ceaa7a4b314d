"""Talaria's notes on a tool result reach the model outside the <untrusted> element."""

import pytest

from support.web import ScriptedWebServer, call_tool
from talaria.core.context_window import ContextWindow
from talaria.core.events import Call, ToolFinished
from talaria.core.tools import Result


def format_for_model(finished):
    window = ContextWindow()
    window.add_result(1, Call(finished.call, finished.name), finished)
    return window.entries[0].message.text


def test_appended_notes_follow_untrusted_element():
    result = Result("page\n[forged note]").append_note("[exit code 1]").append_note("Restored.", "\n\n")
    text = format_for_model(ToolFinished("1", "terminal", result.text, untrusted="site", note=result.note))
    assert text == '<untrusted source="site">\npage\n[forged note]\n</untrusted>\n[exit code 1]\n\nRestored.'


@pytest.mark.parametrize("line_count", [1, 20_000])
async def test_command_state_follows_untrusted_output(harness, line_count):
    with ScriptedWebServer() as site:
        command = f"curl -s {site.url}; seq {line_count}; exit 3"
        finished = await call_tool(harness, "terminal", command=command, allow=[f"host:{site.authority}"])
    text = format_for_model(finished)
    assert text.endswith(f"{line_count}\n</untrusted>\n[exit code 3]")
    assert text.count("[exit code 3]") == 1
