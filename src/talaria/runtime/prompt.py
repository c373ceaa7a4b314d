"""Builds the system prompt from the context files (SOUL.md, AGENTS.md), and adds the note with the current time."""

import sys
import time
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime
from typing import override

from talaria.core.events import CLOCK_NOTE_PREFIX, Input
from talaria.core.text import truncate_middle
from talaria.runtime.base_prompt import CONDUCT, PERSONA
from talaria.runtime.feature import Feature
from talaria.runtime.scope import Scope
from talaria.util.files import read_text

_CLOCK_NOTE_INTERVAL_SECONDS = 600  # minimum interval between two notes with the time


def build_prompt_sections(scope: Scope) -> dict[str, str]:
    workspace_line = scope.runtime.secrets.mask_text(_format_workspace_line(scope))
    if not scope.state.prompt_sections.get("system", "").endswith(workspace_line):
        scope = replace(scope, state=copy(scope.state))
        scope.state.is_prompt_frozen = False  # the frozen sections describe another workspace
    return {name: text for feature in scope.runtime.features for name, text in feature.prompt(scope).items()}


def _format_workspace_line(scope: Scope) -> str:
    return f"Workspace: {scope.workspace} ({'macOS' if sys.platform == 'darwin' else 'Linux'})."


class IdentityFeature(Feature):
    @override
    def prompt(self, scope: Scope) -> dict[str, str]:
        from talaria.runtime.instructions import InstructionLoader

        persona = self._read_persona() or PERSONA
        loader = InstructionLoader(scope)
        loader.load_workspace()
        return {
            "system": f"{persona}\n{CONDUCT}\n{_format_workspace_line(scope)}",
            "project": "\n\n".join(loader.blocks.values()),
        }

    @override
    async def notes(self, scope: Scope, message: Input) -> Sequence[str]:
        if time.time() - scope.state.clock_note_at < _CLOCK_NOTE_INTERVAL_SECONDS:
            return ()
        now = datetime.now().astimezone(self.runtime.settings.zone)
        return (f"{CLOCK_NOTE_PREFIX}{now:%a %Y-%m-%d %H:%M %Z}",)

    def _read_persona(self) -> str:
        """Return the text of the home's SOUL.md, in any letter case, or ""."""
        paths = sorted(self.runtime.home.path.glob("soul.md", case_sensitive=False))
        if not paths or not paths[0].is_file():
            return ""
        limit = self.runtime.settings.context.file_chars
        return truncate_middle(read_text(paths[0]).strip(), limit, f"the rest is in {paths[0].name}")
