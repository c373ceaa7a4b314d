"""Registers the toolset `talaria` and the administrative slash commands."""

from collections.abc import Iterable
from typing import override

from talaria.admin.access import find_access_error
from talaria.admin.connection_commands import CONNECTION_COMMANDS
from talaria.admin.lifecycle_commands import LIFECYCLE_COMMANDS
from talaria.admin.settings_command_table import MODEL_COMMAND, SETTINGS_COMMANDS
from talaria.core.i18n import lazy_gettext
from talaria.core.tools import Tool
from talaria.runtime.feature import Command, Feature, Invocation, Toolset, get_tool
from talaria.runtime.scope import Scope


class AdministrationFeature(Feature):
    @override
    def toolsets(self) -> Iterable[Toolset]:
        yield Toolset("talaria", "your own manual", ("read_manual",), _load_tool, when=_is_owner)
        # It replaces the first one where the owner can administer.
        names = ("read_manual", "inspect_talaria", "change_settings", "administer")
        summary = "your own manual, status, settings, caps, MCP servers, profiles, backup, update, restart"
        yield Toolset("talaria", summary, names, _load_tool, when=_can_administer)

    @override
    def commands(self) -> Iterable[Command]:
        yield MODEL_COMMAND
        if self.runtime.settings.terminal.confined:
            return
        yield from SETTINGS_COMMANDS
        yield from CONNECTION_COMMANDS
        yield from LIFECYCLE_COMMANDS
        yield Command(
            "doctor", lazy_gettext(t"Check every component and suggest fixes"), _run_doctor_command, "[offline]"
        )
        yield Command("logs", lazy_gettext(t"Show the end of the log"), _run_logs_command, "[errors] [TEXT]", ("log",))


def _is_owner(scope: Scope) -> bool:
    return scope.actor.role == "owner"


def _can_administer(scope: Scope) -> bool:
    return find_access_error(scope.runtime, scope.actor, scope.conversation, scope.rights, scope.state) is None


async def _run_doctor_command(invocation: Invocation) -> str:
    from talaria.admin.diagnostic_commands import run_doctor_command

    return await run_doctor_command(invocation)


async def _run_logs_command(invocation: Invocation) -> str:
    from talaria.admin.diagnostic_commands import run_logs_command

    return await run_logs_command(invocation)


def _load_tool(name: str) -> Tool:
    from talaria.admin import tools

    return get_tool(tools, name)
