"""Registers the browser tools if the `browser` extra is installed."""

from collections.abc import Iterable
from functools import cached_property
from importlib.util import find_spec
from typing import override

from talaria.core.tools import Tool
from talaria.runtime.feature import Feature, Toolset, get_tool

_ACTIONS = ("navigate", "snapshot", "click", "type", "press", "scroll", "back", "screenshot", "console")


class BrowserFeature(Feature):
    @cached_property
    def is_installed(self) -> bool:
        return find_spec("playwright") is not None

    @override
    def toolsets(self) -> Iterable[Toolset]:
        names = tuple(f"browser_{action}" for action in _ACTIONS)
        yield Toolset("browser", "scripted pages, forms", names, _load_tool, when=lambda _: self.is_installed)


def _load_tool(name: str) -> Tool:
    from talaria.tools.browser import tools

    return get_tool(tools, name)
