"""Registers the web tools."""

from collections.abc import Iterable
from typing import override

from talaria.core.tools import Tool
from talaria.runtime.feature import Feature, Toolset


class WebFeature(Feature):
    @override
    def toolsets(self) -> Iterable[Toolset]:
        yield Toolset("web", "search, read pages, HTTP", ("web_search", "web_extract", "http_request"), _load_tool)


def _load_tool(name: str) -> Tool:
    from talaria.tools.web.extract import web_extract
    from talaria.tools.web.request import http_request
    from talaria.tools.web.search import web_search

    return {tool.name: tool for tool in (web_search, web_extract, http_request)}[name]
