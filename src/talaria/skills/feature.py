"""Connects skills to the runtime: tools, commands, the prompt section, and reviews after turns."""

import os
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, override

from talaria.core.errors import NotFoundError, UsageError
from talaria.core.events import Input, TurnEnded
from talaria.core.i18n import lazy_gettext
from talaria.core.state import TurnState
from talaria.core.text import strip_untrusted, truncate_line, truncate_middle
from talaria.core.tools import Tool
from talaria.policy.skill_locations import find_project_roots
from talaria.runtime.announcements import send_deferred_announcements
from talaria.runtime.feature import Command, Feature, Invocation, Response, Toolset, get_tool
from talaria.runtime.scope import Scope
from talaria.runtime.tool_registry import ToolRegistry
from talaria.skills.invocation import parse_invocation
from talaria.skills.service import MAX_LOADED_CHARS, SkillService

if TYPE_CHECKING:
    from talaria.skills.discovery import SkillEntry

_TOOL_NAMES = ("skill_view", "skills_list", "skill_manage", "skill_run", "skill_hub_search")


class SkillsFeature(Feature):
    @property
    def _skills(self) -> SkillService:
        return SkillService.of(self.runtime)

    @override
    def toolsets(self) -> Iterable[Toolset]:
        """Yield three variants of one toolset, which preload zero, one or two tools.

        The prompt section selects the variant, so the tools change only when the prompt does.
        """
        for preloaded_count in range(3):

            def is_active(scope: Scope, preloaded_count: int = preloaded_count) -> bool:
                section = scope.state.prompt_sections.get("skills", "")
                return scope.actor.role != "guest" and preloaded_count == bool(section) + ("skills_list" in section)

            preloaded_tools = _TOOL_NAMES[:preloaded_count]
            yield Toolset("skills", "find or save how-tos", _TOOL_NAMES, _load_tool, preloaded_tools, is_active)

    @override
    def commands(self) -> Iterable[Command]:
        yield Command("skill", lazy_gettext(t"Use a skill"), self._invoke_skill, "NAME [REQUEST]", role="member")
        yield Command("learn", lazy_gettext(t"Propose a skill or a fact from this conversation"), _run_learn_command)

    @override
    def discover_commands(self) -> Iterable[Command]:
        # All conversations share the command table, so it uses the current directory's project, or else the gateway's.
        project = Path() if find_project_roots(Path()) else self.runtime.home.workspace
        for entry in self._skills.library.list_usable(project, include_catalog=True):
            if not entry.skill.user_invocable:
                continue
            name = entry.skill.name
            placeholder = t"Marketplace skill" if entry.skill.from_marketplace else t"Project skill"
            summary = truncate_line(entry.skill.description) if entry.skill.trusted else lazy_gettext(placeholder)

            async def invoke_skill(invocation: Invocation, name: str = name) -> Response | str:
                return await self._invoke_skill(invocation, name)

            yield Command(name, summary, invoke_skill, "[REQUEST]", role="member", listed=False)

    @override
    def prompt(self, scope: Scope) -> dict[str, str]:
        frozen = scope.get_frozen_section("skills")
        return {"skills": self._build_section(self._list_available_skills(scope)) if frozen is None else frozen}

    @override
    async def notes(self, scope: Scope, message: Input) -> Sequence[str]:
        if message.actor.role == "guest":
            return ()
        if self._may_have_skills(scope) and not self._skills.library.is_cache_warm:
            await self._skills.library.refresh_cache()
        if invocation := parse_invocation(message.text):
            try:
                return (self._build_invocation_note(scope, *invocation),)
            except NotFoundError:  # the message only resembles a skill invocation
                pass
            except UsageError as error:
                return (str(error),)
        if not (entries := self._list_available_skills(scope, message)):
            return ()
        from talaria.skills import prompt

        message_texts = (getattr(entry.message, "text", "") for entry in scope.state.window.entries)
        frozen = scope.get_frozen_section("skills")
        visible_texts = [
            self._build_section(entries) if frozen is None else frozen,
            *(text for text in message_texts if prompt.SUGGESTIONS_HEADER in text),
        ]
        note = prompt.build_suggestion_note(
            strip_untrusted(message.text), entries, visible_texts, self.runtime.settings.skills.prompt_tokens
        )
        return (note,) if note else ()

    @override
    async def turn_ended(self, scope: Scope, ending: TurnEnded) -> None:
        send_deferred_announcements(scope)  # those of memory too
        settings = self.runtime.settings.skills
        turn = scope.state.turn
        # Skip a short first turn, the usual one-shot run, so that it does not import the reviewer.
        is_reviewable = turn.seq > 1 or turn.call_counts.total() >= settings.review_steps
        if settings.learn and ending.status == "completed" and is_reviewable:
            self._skills.reviewer.schedule_if_eligible(scope)

    @override
    async def recover(self) -> None:
        if self.runtime.settings.skills.learn and self.runtime.values.get_by_prefix("skill_review:due", object):
            self._skills.reviewer.start_timer()

    @override
    async def close(self) -> None:
        # Services close after all features. The review timer must not fire while those features close.
        if skills := SkillService.find_existing(self.runtime):
            skills.cancel_pending_review()

    async def _invoke_skill(self, invocation: Invocation, name: str = "") -> Response | str:
        request = invocation.argument
        if not name:
            name, request = [*request.split(None, 1), "", ""][:2]
        if not name:
            return await _run_skills_command(invocation)
        skill = self._skills.library.get(name, Path(invocation.conversation.workspace))
        if not skill.user_invocable:
            raise UsageError(t"The skill {skill.name} sets user-invocable: false. The agent loads it when it applies.")
        return Response(prompt=f"Use the skill {skill.name}. {request}".strip())  # untranslated: for the model

    def _build_invocation_note(self, scope: Scope, name: str, arguments: str) -> str:
        """Return the instructions of the skill `name`, to attach to the message that invoked it.

        A code skill or an untrusted skill must go through skill_view, whose result loads skill_run or is foreign text.
        """
        skill = self._skills.library.get(name, scope.workspace)
        if skill.code or not skill.trusted:
            return f'Load the skill first: skill_view(name="{skill.name}").'
        loaded = self._skills.library.load_skill(
            name, scope.workspace, conversation=scope.conversation.id, arguments=arguments
        )
        return truncate_middle(loaded.text, MAX_LOADED_CHARS, f'skill_view(name="{skill.name}") has all of it')

    def _may_have_skills(self, scope: Scope) -> bool:
        """Return whether a directory of skills exists. This avoids importing the library."""
        home = self.runtime.home
        has_own_skills = any(map(os.path.isdir, (home.skills, Path(home.environ.get("HOME", ""), ".agents"))))
        return bool(has_own_skills or self.runtime.settings.skills.external_dirs or find_project_roots(scope.workspace))

    def _list_available_skills(self, scope: Scope, message: Input | None = None) -> list[SkillEntry]:
        if not self._may_have_skills(scope):
            return []
        if message:  # it is not in the log yet, but its permissions will apply
            state = copy(scope.state)
            state.turn = TurnState(message)
            scope = Scope(self.runtime, scope.conversation, state)
        available = ToolRegistry(scope).get_available_tools()
        if "skill_view" not in available:
            return []
        entries = self._skills.library.list_usable(
            scope.workspace, tools={*available, *(toolset.name for toolset in available.values())}
        )
        return [entry for entry in entries if entry.skill.model_invocable]

    def _build_section(self, entries: list[SkillEntry]) -> str:
        if not entries:
            return ""
        from talaria.skills.prompt import build_prompt_section

        return build_prompt_section([entry.skill for entry in entries], self.runtime.settings.skills.prompt_tokens)


async def _run_skills_command(invocation: Invocation) -> Response | str:
    from talaria.skills.commands import run_skills_command

    return await run_skills_command(invocation)


async def _run_learn_command(invocation: Invocation) -> Response:
    from talaria.skills.commands import run_learn_command

    return await run_learn_command(invocation)


def _load_tool(name: str) -> Tool:
    from talaria.skills import tools

    return get_tool(tools, name)
