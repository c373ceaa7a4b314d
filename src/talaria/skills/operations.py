"""The management operations for skills and for changes to them."""

import asyncio
from pathlib import Path
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from talaria.core.dependents import Dependent, require_no_dependents
from talaria.core.errors import UsageError
from talaria.core.i18n import gettext, lazy_gettext, translate_text
from talaria.core.text import truncate_line
from talaria.runtime.operations import READ_ONLY, CommandLineHint, OperationContext, OperationGroup
from talaria.skills.dependents import find_skill_dependents
from talaria.skills.format import Skill, normalize_name
from talaria.skills.rendering import (
    describe_action,
    describe_author,
    describe_change_headline,
    describe_stored_text,
    format_shadowing_notice,
)
from talaria.skills.results import HubSearchResult, LoadedSkill, SkillFileText, SkillRollbackPlan, SkillUsageStats
from talaria.skills.service import SkillService
from talaria.store.skills import SkillChange as SkillChange

SKILLS = OperationGroup("skills")
DEFAULT_UNUSED_DAYS = 30.0
REGISTRY_HINT = CommandLineHint("Use this registry, not skills.registries.", "URL")
PATH_HINT = CommandLineHint("The skill's directory or name, in a source that has several.", flags=("--path", "--skill"))
FORCE_HINT = CommandLineHint("Even if jobs or workflows use the skill.")


class SkillText(Struct):
    skill: Skill
    text: str


class SkillDiff(Struct):
    change: SkillChange
    diff: str
    details: list[str]  # the change's action, author, reason and evidence, in the current language
    warnings: list[str]  # in the current language


class SkillInstallation(Struct):
    change: SkillChange
    error: str  # why the installed skill is unusable; empty if it is usable


class SkillRemoval(Struct):
    name: str
    purged: bool


class ProjectTrust(Struct):
    skill_names: list[str]
    trusted: bool
    shadowed_paths: tuple[str, ...] = ()  # the owner's skills over which a trusted one takes precedence


def _get_workspace(context: OperationContext) -> Path:
    return context.workspace or context.runtime.home.workspace


@SKILLS.operation("list", role="member", effects=READ_ONLY)
async def list_skills(
    context: OperationContext,
    *,
    include_catalogue: Annotated[bool, CommandLineHint("Include the built-in catalogue.", flags=("--all",))] = False,
) -> list[Skill]:
    """List the skills. One that cannot be used is listed with the reason."""
    library = SkillService.of(context.runtime).library
    await library.refresh_cache(include_catalog=include_catalogue)
    return library.list_skills(_get_workspace(context), include_catalog=include_catalogue)


@SKILLS.operation("search", role="member", effects=READ_ONLY, interfaces=("cli", "slash"))
async def search_skills(context: OperationContext, query: str) -> list[Skill]:
    """Search your skills and the built-in catalogue."""
    library = SkillService.of(context.runtime).library
    await library.refresh_cache(include_catalog=True)
    return library.search_skills(query, _get_workspace(context))


@SKILLS.operation("search-registries", effects=READ_ONLY, interfaces=())
async def search_registries(context: OperationContext, query: str, *, registry: str = "") -> list[Skill]:
    """Search `registry`, or the configured registries if it is empty."""
    releases = await SkillService.of(context.runtime).installer.search_registries(query, registry)
    return [
        Skill(release.name, release.description, source="registry", version=release.version) for release in releases
    ]


@SKILLS.operation("search-hubs", aliases=("find",), effects=READ_ONLY)
async def search_hubs(context: OperationContext, query: str) -> HubSearchResult:
    """Search the public hubs skills.sh and ClawHub. The words are sent to them."""
    if context.runtime.settings.terminal.confined:
        raise UsageError(t"The operator of this server manages that, so ask them to change it.")
    from talaria.skills.hubs.search import SkillHubSearcher

    return await SkillHubSearcher(context.runtime).search_all(query)


@SKILLS.operation(
    "show", role="member", effects=READ_ONLY, render=lambda _, result: result.text, interfaces=("cli", "rest")
)
async def show_skill(context: OperationContext, name: str, file: str | None = None) -> SkillText:
    """Print a skill as the model gets it, or one of its files."""
    library = SkillService.of(context.runtime).library
    workspace = _get_workspace(context)
    if file:
        skill = library.get(name, workspace)
        return SkillText(skill, library.read_file(skill, file))
    loaded = library.load_skill(name, workspace, record_use=False)
    return SkillText(loaded.skill, loaded.text)


@SKILLS.operation("load", role="member", effects=READ_ONLY, interfaces=())
async def load_skill(context: OperationContext, name: str, arguments: str | None = None) -> LoadedSkill:
    """Return a skill's instructions for the current conversation, and record one use."""
    conversation_id = context.conversation.id if context.conversation else ""
    return SkillService.of(context.runtime).library.load_skill(
        name, _get_workspace(context), conversation=conversation_id, arguments=arguments
    )


@SKILLS.operation("propose", interfaces=())
async def propose_change(context: OperationContext, proposal: SkillChange, files: dict[str, bytes]) -> SkillDiff:
    """Store `proposal` as a pending change. `files` is the skill's content after the change."""
    change = SkillService.of(context.runtime).changes.propose_change(proposal, files)
    return await get_change_diff(context, str(change.id))


@SKILLS.operation("pending", effects=READ_ONLY)
async def list_pending_changes(context: OperationContext) -> list[SkillChange]:
    """Show the pending changes as diffs."""
    return SkillService.of(context.runtime).changes.list_pending()


@SKILLS.operation("diff", effects=READ_ONLY)
async def get_change_diff(context: OperationContext, change: str) -> SkillDiff:
    """Show one pending or past change."""
    changes = SkillService.of(context.runtime).changes
    record = changes.get(change)
    details = [describe_action(record), describe_author(record)]
    details += (describe_stored_text(text) for text in (record.reason, record.evidence) if text)
    warnings = [translate_text(describe_stored_text(warning)) for warning in record.warnings]
    return SkillDiff(
        record, await changes.format_diff_in_thread(record.id), list(map(translate_text, details)), warnings
    )


async def attach_diffs(context: OperationContext, changes: list[SkillChange]) -> list[SkillDiff]:
    """Return each of `changes` with its diff."""
    return [await get_change_diff(context, str(change.id)) for change in changes]


def _render_decision(context: OperationContext, change: SkillChange) -> str:
    headline = describe_change_headline(change, context.runtime.settings.zone)
    return gettext(t"Applied {headline}." if change.state == "applied" else t"Rejected {headline}.")


@SKILLS.operation("approve", render=_render_decision)
async def approve_change(context: OperationContext, change: str) -> SkillChange:
    """Apply a pending change, by its number or its skill's name."""
    return await SkillService.of(context.runtime).changes.approve_change(change)


@SKILLS.operation("reject", render=_render_decision)
async def reject_change(context: OperationContext, change: str) -> SkillChange:
    """Reject a pending change."""
    return SkillService.of(context.runtime).changes.reject_change(change)


@SKILLS.operation("history", effects=READ_ONLY)
async def list_applied_changes(context: OperationContext, name: str | None = None) -> list[SkillChange]:
    """List the changes that were made."""
    return SkillService.of(context.runtime).changes.list_applied(name)


@SKILLS.operation("read", effects=READ_ONLY, interfaces=("rest",))
async def read_skill_file(context: OperationContext, name: str, file: str = "") -> SkillFileText:
    """Return a text file of a skill as it is stored, by default SKILL.md."""
    from talaria.skills import editing

    return editing.read_skill_file(context.runtime, name, file)


@SKILLS.operation("save", interfaces=("rest",))
async def save_skill_file(context: OperationContext, name: str, file: str, text: str, version: str) -> SkillFileText:
    """Replace a text file of a skill, if the file still has the `version` that `read` returned."""
    from talaria.skills import editing

    return editing.save_skill_file(context.runtime, name, file, text, version)


@SKILLS.operation("dependents", effects=READ_ONLY, interfaces=("rest",))
async def list_dependents(context: OperationContext, name: str) -> list[Dependent]:
    """List the jobs and workflows that use a skill."""
    return find_skill_dependents(context.runtime, name)


@SKILLS.operation("plan-rollback", effects=READ_ONLY, interfaces=("rest",))
async def plan_rollback(context: OperationContext, name: str, change: int | None = None) -> SkillRollbackPlan:
    """Return what a rollback would change."""
    from talaria.skills.directory import format_diff

    changes = SkillService.of(context.runtime).changes
    target = changes.find_rollback_target(name, change)
    restored_files = changes.get_snapshots(target.id)[0]
    diff = await asyncio.to_thread(format_diff, changes.read_current_files(target.name), restored_files)
    dependents = [] if restored_files else await list_dependents(context, name)
    return SkillRollbackPlan(target.id, diff, not restored_files, dependents)


@SKILLS.operation("rollback")
async def roll_back_skill(
    context: OperationContext, name: str, change: int | None = None, *, force: Annotated[bool, FORCE_HINT] = False
) -> SkillChange:
    """Restore a skill to its state before its last change, or before the given one. Repeat it to go further back."""
    changes = SkillService.of(context.runtime).changes
    target = changes.find_rollback_target(name, change)
    if not force and not changes.get_snapshots(target.id)[0]:
        require_no_dependents(name, await list_dependents(context, name))
    return await changes.roll_back(name, target.id)


@SKILLS.operation("enable", render=lambda _, change: gettext(t"Enabled {change.name}."))
async def enable_skill(context: OperationContext, name: str) -> SkillChange:
    """Enable a disabled skill, or copy one from the built-in catalogue so that it is listed in the prompt."""
    return SkillService.of(context.runtime).installer.enable_skill(name)


@SKILLS.operation("disable", render=lambda _, skill: gettext(t"Disabled {skill.name}. Its files are kept."))
async def disable_skill(context: OperationContext, name: str, *, force: Annotated[bool, FORCE_HINT] = False) -> Skill:
    """Hide a skill from the agent until it is enabled again."""
    library = SkillService.of(context.runtime).library
    skill = library.get(name, _get_workspace(context))
    if not force:
        require_no_dependents(skill.name, await list_dependents(context, skill.name))
    library.set_disabled(skill.name, True)
    return replace(skill, disabled=True)


def _render_removal(_context: OperationContext, removal: SkillRemoval) -> str:
    if removal.purged:
        return gettext(t"Removed {removal.name}.")
    return gettext(t"Removed {removal.name}. `talaria skills rollback {removal.name}` brings it back.")


@SKILLS.operation("remove", aliases=("uninstall",), render=_render_removal)
async def remove_skill(
    context: OperationContext,
    name: str,
    *,
    purge: Annotated[bool, CommandLineHint("Delete its history too.")] = False,
    force: Annotated[bool, FORCE_HINT] = False,
) -> SkillRemoval:
    """Remove a skill."""
    if not force:
        require_no_dependents(name, await list_dependents(context, name))
    SkillService.of(context.runtime).changes.remove_skill(name, _get_workspace(context), purge=purge)
    return SkillRemoval(normalize_name(name), purge)


@SKILLS.operation("stats", effects=READ_ONLY, interfaces=("cli", "slash"))
async def get_usage_stats(context: OperationContext) -> list[SkillUsageStats]:
    """Show how often each skill was loaded, and its estimated tokens."""
    library = SkillService.of(context.runtime).library
    await library.refresh_cache(include_catalog=True)
    return library.get_usage_stats(_get_workspace(context))


@SKILLS.operation("prune", effects=READ_ONLY, interfaces=("cli", "slash"))
async def list_unused_skills(
    context: OperationContext, *, days: Annotated[float, CommandLineHint(omit=True)] = DEFAULT_UNUSED_DAYS
) -> list[Skill]:
    """Suggest skills to remove: those neither used nor changed lately. It removes nothing."""
    return SkillService.of(context.runtime).library.list_unused(days)


def _render_trust(_context: OperationContext, trust: ProjectTrust) -> str:
    names = ", ".join(trust.skill_names)
    summary = gettext(t"Trusted: {names}." if trust.trusted else t"No longer trusted: {names}.")
    return summary + format_shadowing_notice(trust.shadowed_paths)


@SKILLS.operation("trust", render=_render_trust, interfaces=("cli", "slash"))
async def trust_project_skills(
    context: OperationContext,
    name: str | None = None,
    *,
    revoke: Annotated[bool, CommandLineHint("Stop trusting them.")] = False,
) -> ProjectTrust:
    """Trust the current content of this project's skills, or of the named one. Read them first."""
    library = SkillService.of(context.runtime).library
    skill_names = library.trust_project(_get_workspace(context), name, revoke=revoke)
    shadowed_paths = () if revoke else tuple(skill.path for skill in library.list_skills() if skill.name in skill_names)
    return ProjectTrust(skill_names, trusted=not revoke, shadowed_paths=shadowed_paths)


@SKILLS.operation("learn", interfaces=("cli",))
async def review_conversation(
    context: OperationContext, conversation: str, *, comment: Annotated[str, CommandLineHint(omit=True)] = ""
) -> SkillChange | None:
    """Review a conversation now, and propose a skill or a fact if it teaches one."""
    conversation_id = context.runtime.conversations.resolve_name(conversation).id
    evidence = "the owner asked for it"  # untranslated: stored, and read by the review model
    if comment:
        evidence += f": {truncate_line(comment, 300)}"
    return await SkillService.of(context.runtime).reviewer.review_conversation(conversation_id, evidence)


# The remaining operations read host paths and use the owner's git credentials, so only the CLI exposes them.


def _render_installation(_context: OperationContext, installation: SkillInstallation) -> str:
    change = installation.change
    origin, error = describe_stored_text(change.reason), describe_stored_text(installation.error)
    warnings = list(map(describe_stored_text, change.warnings))
    if error:
        warnings.append(lazy_gettext(t"it will not be used, as {error}"))
    lines = [t"Installed {change.name} {origin}.", *(t"Warning: {warning}" for warning in warnings)]
    return "\n".join(map(gettext, lines))


@SKILLS.operation("install", render=_render_installation, interfaces=("cli",))
async def install_skill(
    context: OperationContext,
    source: str,
    *,
    ref: Annotated[str, CommandLineHint("The branch, tag or full commit id to install and stay on.")] = "",
    path: Annotated[str, PATH_HINT] = "",
    registry: Annotated[str, REGISTRY_HINT] = "",
    force: Annotated[
        bool, CommandLineHint("Accept what the scan finds, and replace a skill of the same name.")
    ] = False,
) -> SkillInstallation:
    """Scan and install a skill from a path, a link, OWNER/REPO/SKILL, a quoted install command, or NAME[@VERSION]."""
    installer = SkillService.of(context.runtime).installer
    change = await installer.install_skill(source, ref=ref, path=path, registry=registry, force=force)
    installed_path = str(context.runtime.home.skills / change.folder)
    error = next((skill.error for skill in await list_skills(context) if skill.path == installed_path), "")
    return SkillInstallation(change, error)


@SKILLS.operation("list-updatable", effects=READ_ONLY, interfaces=("rest",))
async def list_updatable_skills(context: OperationContext) -> list[str]:
    """Return the names of the skills that were installed from a source."""
    return SkillService.of(context.runtime).installer.list_updatable()


@SKILLS.operation("update", interfaces=("cli",))
async def update_skill(context: OperationContext, name: str) -> SkillChange | None:
    """Update a skill from its source. Return the applied or pending change, or None if the skill is up to date."""
    return await SkillService.of(context.runtime).installer.update_skill(name)


@SKILLS.operation(
    "publish", render=lambda _, skill: gettext(t"Published {skill.name} {skill.version}."), interfaces=("cli",)
)
async def publish_skill(context: OperationContext, name: str, *, registry: Annotated[str, REGISTRY_HINT] = "") -> Skill:
    """Commit a skill to a git registry and push it."""
    release = await SkillService.of(context.runtime).installer.publish_skill(name, registry)
    return Skill(release.name, release.description, source="registry", version=release.version)
