"""Tells the model about a catalog skill when a message asks for its task. Other requests do not mention the catalog."""

from collections.abc import Sequence
from typing import override

from talaria.core.events import Input
from talaria.core.text import strip_untrusted
from talaria.runtime.feature import Feature
from talaria.runtime.scope import Scope
from talaria.runtime.tool_registry import can_use_any_tool
from talaria.skills.invocation import parse_invocation
from talaria.skills.service import SkillService

MAX_SUGGESTED_SKILLS = 2


class CatalogSuggestionFeature(Feature):
    @override
    async def notes(self, scope: Scope, message: Input) -> Sequence[str]:
        if message.actor.role != "owner" or message.call or message.notice or parse_invocation(message.text):
            return ()
        from talaria.skills.catalog_triggers import find_triggered_skills

        names = list(find_triggered_skills(strip_untrusted(message.text)))
        if not names or self.runtime.models.is_small_model(scope.conversation.options):
            return ()
        if not can_use_any_tool(self.runtime, message.rights, "skill_view"):
            return ()
        entries = SkillService.of(self.runtime).library.list_usable(scope.workspace, include_catalog=True)
        usable_names = {entry.skill.name for entry in entries if entry.skill.source == "catalogue"}
        texts = [*message.notes, *(getattr(entry.message, "text", "") for entry in scope.state.window.entries)]
        new_names = [
            name for name in names if name in usable_names and not any(f"Skill {name}" in text for text in texts)
        ]
        return [_format_suggestion(name) for name in new_names[:MAX_SUGGESTED_SKILLS]]


def _format_suggestion(name: str) -> str:
    """The text starts like the loaded skill, so one search of the context finds either."""
    return f'Skill {name} may fit. If so, first call skill_view(name="{name}"), a tool of the skills toolset.'
