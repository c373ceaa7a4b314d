"""Lists, searches and loads the skills that are available to one home."""

import asyncio
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from talaria.core.errors import NotFoundError, UsageError
from talaria.core.text import estimate_tokens, format_suggestion
from talaria.policy.skill_locations import SHARED_SKILLS_DIRECTORY
from talaria.skills import directory
from talaria.skills.discovery import SkillEntry, SkillScanner
from talaria.skills.format import Skill, SkillSource, normalize_name
from talaria.skills.preface import build_preface, find_missing_requirements
from talaria.skills.project import ProjectSkills
from talaria.skills.ranking import rank_documents
from talaria.skills.rendering import describe_stored_text
from talaria.skills.results import LoadedSkill, SkillUsageStats
from talaria.skills.templating import expand_placeholders
from talaria.store.skills import SkillStore, SkillUsage

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

CATALOG_DIRECTORY = Path(__file__).with_name("catalogue")
_DISABLED_NAMES_KEY = "disabled_skills"


class SkillLibrary:
    """The home, shared, project and catalog skills. A `workspace` argument adds that project's skills."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._scanner = SkillScanner(runtime.home.cache)
        self.records = SkillStore(runtime.db)
        self.is_cache_warm = False

    async def refresh_cache(self, *, include_catalog: bool = False) -> None:
        """Parse new and changed skills in a thread, so that the next calls only need to check for changes."""
        for root, source in self._list_roots():
            await asyncio.to_thread(self._scanner.scan_root, root, source)
        if include_catalog:
            await asyncio.to_thread(self._scanner.scan_root, CATALOG_DIRECTORY, "catalogue")
        self.is_cache_warm = True

    def list_skills(self, workspace: Path | None = None, *, include_catalog: bool = False) -> list[Skill]:
        """Return all skills sorted by name, including unusable ones, whose `error` gives the reason."""
        return [entry.skill for entry in self._collect_entries(workspace, include_catalog)]

    def list_usable(
        self, workspace: Path | None = None, *, include_catalog: bool = False, tools: Collection[str] | None = None
    ) -> list[SkillEntry]:
        """Return the usable skills. If `tools` has the available tool and toolset names, filter by requirements."""
        return [
            entry
            for entry in self._collect_entries(workspace, include_catalog)
            if not entry.skill.error and (tools is None or _matches_tools(entry.skill, tools))
        ]

    def search_skills(self, query: str, workspace: Path | None = None, limit: int = 10) -> list[Skill]:
        """Search the installed skills and the built-in catalog, best match first."""
        entries = self.list_usable(workspace, include_catalog=True)
        return [entries[index].skill for index in rank_documents(query, [entry.terms for entry in entries])[:limit]]

    def get(self, name: str, workspace: Path | None = None) -> Skill:
        """Return the usable skill with this name or directory name. Otherwise raise an error with the reason."""
        return self._select_skill(name, self.list_skills(workspace, include_catalog=True))

    def _select_skill(self, name: str, skills: list[Skill]) -> Skill:
        normalized_name = normalize_name(name).strip("/").rpartition("/")[2]
        matches = [skill for skill in skills if skill.name == normalized_name] or [
            skill
            for skill in skills
            if normalized_name in (normalize_name(Path(skill.path).name), skill.name.replace("-", "_"))
        ]
        if not matches and self.records.find_changes(name=normalized_name, state="pending"):
            raise NotFoundError(t"The skill {normalized_name} waits for the owner in /skills pending.")
        if not matches:
            suggestion = format_suggestion(normalized_name, (skill.name for skill in skills if skill.model_invocable))
            raise NotFoundError(t"There is no skill {name[:80]!r}. {suggestion}")
        skill = next((candidate for candidate in matches if not candidate.error), matches[0])
        if skill.error:
            error = describe_stored_text(skill.error)
            raise UsageError(t"The skill {skill.name} cannot be used: {error}")
        return skill

    def load_skill(
        self,
        name: str,
        workspace: Path | None = None,
        *,
        conversation: str = "",
        record_use: bool = True,
        arguments: str | None = None,
    ) -> LoadedSkill:
        """Return the instructions of the skill `name`, formatted for the model. `arguments` replaces $ARGUMENTS."""
        skills = self.list_skills(workspace, include_catalog=True)
        skill = self._select_skill(name, skills)
        files = directory.read_metadata_files(Path(skill.path))
        body = expand_placeholders(directory.get_instructions(files), skill, conversation, arguments)
        preface = list(build_preface(self._runtime, skill, files, body))
        preface += (
            f"It takes precedence over the skill of the same name in {other.path}."
            for other in skills
            if other.name == skill.name and (other.source == "project") != (skill.source == "project")
        )
        text = "\n".join([f"Skill {skill.name}", *preface, "", body or skill.description])
        if record_use:
            self.records.record_use(skill.name, estimate_tokens(text))
        return LoadedSkill(skill, text, get_untrusted_source(skill))

    def read_file(self, skill: Skill, file: str) -> str:
        """Return the text of `file` in the directory of `skill`."""
        path = Path(skill.path)
        if not (contents := directory.read_files(path, [file], directory.MAX_TEXT_BYTES)):
            raise NotFoundError(
                t"{skill.name} has no file {file!r}. {format_suggestion(file, directory.list_file_names(path))}"
            )
        return directory.decode_text(contents[file], file)

    def trust_project(self, workspace: Path, name: str | None = None, *, revoke: bool = False) -> list[str]:
        """Trust the current content of the project's skill `name`, or of all. An edit revokes the trust."""
        return self._open_project(workspace).set_trust(name, is_trusted=not revoke)

    def copy_trusted_skill(self, skill: Skill, workspace: Path, destination: Path) -> None:
        """Copy the project skill `skill` to `destination`. Raise `UsageError` if its content is not trusted."""
        self._open_project(workspace).copy_trusted_skill(skill, destination)

    def get_usage_stats(self, workspace: Path | None = None) -> list[SkillUsageStats]:
        usage_by_name = self.records.get_usage()
        stats = []
        for entry in self.list_usable(workspace, include_catalog=True):
            usage = usage_by_name.get(entry.skill.name, SkillUsage())
            if usage.uses or entry.skill.source != "catalogue":
                stats.append(
                    SkillUsageStats(
                        entry.skill.name, usage.uses, usage.last_at or None, entry.skill.tokens, usage.tokens
                    )
                )
        return sorted(stats, key=lambda stat: -stat.uses)

    def get_disabled_names(self) -> set[str]:
        """Return the names that `set_disabled` stored. They are not in the settings, which a tenant cannot change."""
        return self._runtime.values.get(_DISABLED_NAMES_KEY, set[str]) or set()

    def set_disabled(self, name: str, is_disabled: bool) -> None:
        with self._runtime.db.transaction(durable=True):
            names = self.get_disabled_names()
            self._runtime.values.set(_DISABLED_NAMES_KEY, sorted(names | {name} if is_disabled else names - {name}))

    def list_unused(self, days: float = 30) -> list[Skill]:
        """Return the home's skills that were neither used nor modified in the last `days` days."""
        usage_by_name = self.records.get_usage()
        cutoff = time.time() - days * 86_400
        unused_skills = []
        for skill in self.list_skills():
            if skill.source != "home" or not Path(skill.path).is_dir():
                continue
            last_used_at = usage_by_name.get(skill.name, SkillUsage()).last_at
            if max(last_used_at, *(path.lstat().st_mtime for path in Path(skill.path).iterdir())) < cutoff:
                unused_skills.append(skill)
        return unused_skills

    def _collect_entries(self, workspace: Path | None, include_catalog: bool) -> list[SkillEntry]:
        """Return all entries sorted by name. Disabled, incompatible and shadowed skills get an `error`."""
        installed = [entry for root, source in self._list_roots() for entry in self._scanner.scan_root(root, source)]
        installed += (
            SkillEntry(
                Skill(root.name, path=str(root), source=source, error="skills.external_dirs: no such directory.")
            )
            for root, source in self._list_roots()
            if source == "shared" and self._runtime.settings.skills.external_dirs and not root.is_dir()
        )
        project_entries = self._open_project(workspace).list_entries() if workspace else []
        ordered = [
            *(entry for entry in project_entries if entry.skill.trusted),
            *installed,
            *(entry for entry in project_entries if not entry.skill.trusted),
        ]
        if include_catalog:
            names = {entry.skill.name for entry in ordered}
            ordered += (
                entry
                for entry in self._scanner.scan_root(CATALOG_DIRECTORY, "catalogue")
                if entry.skill.name not in names
            )
        disabled_reasons = dict.fromkeys(self.get_disabled_names(), "it is disabled.") | dict.fromkeys(
            map(normalize_name, self._runtime.settings.skills.disabled), "it is in skills.disabled."
        )
        platform = "macos" if sys.platform == "darwin" else "linux"
        path_by_name: dict[str, str] = {}
        for index, entry in enumerate(ordered):
            skill = entry.skill
            error = ""
            if skill.error:
                continue
            if skill.name in disabled_reasons:
                error = disabled_reasons[skill.name]
            elif skill.platforms and platform not in skill.platforms:
                error = f"it is only for {', '.join(skill.platforms)}."
            elif path_by_name.setdefault(skill.name, skill.path) != skill.path:
                error = f"{path_by_name[skill.name]} has the same name."
            if error:
                ordered[index] = replace(
                    entry, skill=replace(skill, error=error, disabled=skill.name in disabled_reasons)
                )
            elif missing := find_missing_requirements(self._runtime, skill):
                ordered[index] = replace(entry, skill=replace(skill, missing_requirements=missing))
        return sorted(ordered, key=lambda entry: entry.skill.name)

    def _list_roots(self) -> list[tuple[Path, SkillSource]]:
        home = self._runtime.home
        external_directories = self._runtime.settings.skills.external_dirs
        user_home = home.environ.get("HOME")
        if external_directories is None:
            external_directories = (f"~/{SHARED_SKILLS_DIRECTORY}",) if user_home and home.profile == "default" else ()
        shared = (
            home.path / (user_home + name[1:] if user_home and name.startswith("~/") else name)
            for name in external_directories
        )
        roots: dict[Path, SkillSource] = {root.resolve(): "shared" for root in shared if root != home.skills}
        return [(home.skills, "home"), *roots.items()]

    def _open_project(self, workspace: Path) -> ProjectSkills:
        return ProjectSkills(
            self._runtime, self._scanner, workspace, [root.resolve() for root, _ in self._list_roots()]
        )


def get_untrusted_source(skill: Skill) -> str:
    if skill.from_marketplace:
        return f"marketplace skill {skill.name}"
    return "" if skill.trusted else f"project skill {skill.name}"


def _matches_tools(skill: Skill, tools: Collection[str]) -> bool:
    def is_available(name: str) -> bool:
        # skills use both `file` and `files`
        return name in tools or f"{name}s" in tools or name.removesuffix("s") in tools

    return all(map(is_available, skill.requires)) and not any(map(is_available, skill.fallback_for))
