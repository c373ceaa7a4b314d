"""Determines which tools a turn may use, and which tool schemas its requests include."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from talaria.core.argument_coercion import coerce_value
from talaria.core.errors import ToolError, UsageError
from talaria.core.events import Call, Rights
from talaria.core.model import ToolSpec
from talaria.core.text import format_suggestion
from talaria.core.tools import Tool
from talaria.runtime.feature import Toolset
from talaria.runtime.scope import Scope

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

logger = logging.getLogger(__name__)
LOADER_TOOL_NAME = "load_tools"
_UNRESTRICTED_TOOLS = frozenset({LOADER_TOOL_NAME, "read_result"})


def validate_tool_names(names: Iterable[str], toolsets: list[Toolset], source: str) -> None:
    """Raise a `UsageError` that mentions `source` if one of `names` is not a tool or toolset in `toolsets`."""
    valid_names = [name for toolset in toolsets for name in (toolset.name, *toolset.tools)]
    for name in names:
        if name not in valid_names:
            raise UsageError(
                t"{source}: there is no tool or toolset {name!r}. {format_suggestion(name, dict.fromkeys(valid_names))}"
            )


def can_use_any_tool(runtime: Runtime, rights: Rights, *tools: str) -> bool:
    """Return whether the settings and `rights` enable one of `tools`. For code that has a tool's effect without calling
    it.
    """
    disabled = set(runtime.settings.agent.disabled_tools)
    allowed = rights.tools
    return any(
        _is_tool_enabled(name, toolset, disabled, allowed)
        for toolset in runtime.list_toolsets()
        for name in toolset.tools
        if name in tools
    )


def _is_tool_enabled(name: str, toolset: Toolset, disabled: set[str], allowed: tuple[str, ...] | None) -> bool:
    is_allowed = allowed is None or name in _UNRESTRICTED_TOOLS or name in allowed or toolset.name in allowed
    return is_allowed and name not in disabled and toolset.name not in disabled


class ToolRegistry:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._toolsets = scope.runtime.list_toolsets()

    def get_available_tools(self) -> dict[str, Toolset]:
        """Map each enabled tool's name to its toolset. Not cached, because a steering message can change the rights."""
        return self._select_tools(self._toolsets)

    def _find_toolset(self, name: str) -> Toolset | None:
        """Return the toolset of the tool `name` if it is available, without evaluating other toolsets' conditions."""
        return self._select_tools([toolset for toolset in self._toolsets if name in toolset.tools]).get(name)

    def _select_tools(self, toolsets: Iterable[Toolset]) -> dict[str, Toolset]:
        disabled = set(self._scope.runtime.settings.agent.disabled_tools)
        allowed = self._scope.rights.tools
        return {
            name: toolset
            for toolset in toolsets
            if toolset.name not in disabled and (toolset.when is None or toolset.when(self._scope))
            for name in toolset.tools
            if (allowed is None and not disabled) or _is_tool_enabled(name, toolset, disabled, allowed)
        }

    def is_loadable(self, name: str) -> bool:
        """Return whether the tool `name` is available, and its schema is not in the next request."""
        toolset = self._find_toolset(name)
        return toolset is not None and name not in self.list_loaded_tools({name: toolset})

    def list_loaded_tools(self, available: dict[str, Toolset] | None = None) -> list[str]:
        """Return the names of the tools whose schemas the next request includes."""
        available = available or self.get_available_tools()
        configured = self._scope.runtime.settings.agent.loaded_tools
        preloaded = [
            name
            for name, toolset in available.items()
            if name in toolset.always or name in configured or toolset.name in configured
        ]
        return list(
            dict.fromkeys([*preloaded, *(name for name in self._scope.state.loaded_tools if name in available)])
        )

    def get_tool(self, name: str) -> Tool:
        if (toolset := self._find_toolset(name)) is None:
            suggestion = format_suggestion(name, self.get_available_tools())
            raise ToolError(f"There is no tool {name!r} here. {suggestion}", "arguments")
        return toolset.load(name)

    def normalize_call(self, call: Call) -> Call:
        """Return `call` with Talaria's tool and argument names, and with its values converted to the schema's types.

        If its arguments conflict, the returned call has a `fault`.
        """
        if call.fault:
            return call
        provided = msgspec.json.decode(call.arguments)
        from talaria.runtime.call_translation import redirect_patch_command, translate_arguments, translate_tool

        try:
            name, arguments = call.name, provided
            if not any(name in toolset.tools for toolset in self._toolsets):
                name, arguments = translate_tool(name, arguments)
            name, arguments = redirect_patch_command(name, arguments)
            if toolset := self._find_toolset(name):
                schema = toolset.load(name).accepted_schema
                arguments = coerce_value(translate_arguments(name, arguments, schema), schema)
        except ToolError as error:
            return replace(call, fault=str(error))
        except Exception:  # a plugin's tool may fail to load; the executor reports that as the call's result
            logger.debug("Cannot normalize a call of %s", call.name, exc_info=True)
            return call
        encoded = msgspec.json.encode(arguments)
        if name == call.name and encoded == msgspec.json.encode(provided):
            return call
        return replace(call, name=name, arguments=encoded.decode())

    def get_specs(self) -> tuple[ToolSpec, ...]:
        """Return the schemas of the loaded tools. The loader tool's description lists the other toolsets."""
        available = self.get_available_tools()
        specs = {name: available[name].load(name).spec for name in self.list_loaded_tools(available)}
        if loader := specs.get(LOADER_TOOL_NAME):
            loadable_toolsets = {
                toolset.name: toolset.summary for name, toolset in available.items() if name not in toolset.always
            }
            menu = "; ".join(f"{name}: {summary}" for name, summary in loadable_toolsets.items())
            specs[LOADER_TOOL_NAME] = replace(loader, description=f"{loader.description} {menu}")
        return tuple(specs.values())
