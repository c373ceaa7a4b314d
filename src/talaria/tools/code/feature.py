"""Registers the `execute_code` tool."""

from collections.abc import Iterable
from typing import override

from talaria.core.tools import Tool
from talaria.runtime.feature import Feature, Toolset, get_tool


class CodeModeFeature(Feature):
    @override
    def toolsets(self) -> Iterable[Toolset]:
        # Scripts always run on this host, so the tool is disabled if commands run on another backend.
        is_local = self.runtime.settings.terminal.backend == "local"
        yield Toolset(
            "code_execution", "Python that calls tools", ("execute_code",), _load_tool, when=lambda _: is_local
        )


def _load_tool(name: str) -> Tool:
    from talaria.tools.code import tools

    return get_tool(tools, name)
