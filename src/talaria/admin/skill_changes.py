"""Plans the installation, update and removal of skills, and their reversal."""

from talaria.admin.access import check_access
from talaria.admin.changes import ChangeOutcome, ChangePlan, UndoStep
from talaria.core.errors import NotFoundError, UsageError
from talaria.core.i18n import Message, join_messages, lazy_gettext
from talaria.core.tools import Result
from talaria.runtime.operations import OperationContext
from talaria.skills import directory
from talaria.skills.dependents import list_removal_warnings
from talaria.skills.directory import SkillFiles
from talaria.skills.format import SKILL_NAME, normalize_name
from talaria.skills.references import parse_reference
from talaria.skills.rendering import describe_change_details, format_file_changes
from talaria.skills.service import SkillService
from talaria.store.skills import SkillChange


async def plan_skill_installation(context: OperationContext, source: str, path: str) -> ChangePlan | Result:
    """Plan the model's proposal to install `source`: a link that `prefetch_link` has fetched, or a skill's name."""
    check_access(context)
    skills = SkillService.of(context.runtime)
    source = source.strip()
    if reference := parse_reference(context.runtime.settings.skills.hubs, source, path=path.strip()):
        conversation_id = context.conversation.id if context.conversation else ""
        prefetched = skills.prefetched_skills.pop(conversation_id, None)
        if not prefetched or prefetched[0] != reference.origin:
            raise UsageError(t"The link was not fetched. Send `/skills install URL`.")
        if isinstance(fetched := prefetched[1], Result):
            return fetched
    elif SKILL_NAME.fullmatch(source.partition("@")[0]):
        fetched = await skills.fetcher.fetch_skill(skills.installer.resolve_name(source))
    else:
        raise UsageError(t"Give a link that starts with https://, OWNER/REPO/SKILL, or the name of a skill.")
    return _plan_files(context, *await skills.installer.prepare_installation(*fetched))


async def plan_skill_update(context: OperationContext, name: str) -> ChangePlan:
    check_access(context)
    if not (update := await SkillService.of(context.runtime).installer.prepare_update(name)):
        raise UsageError(t"{name} is up to date.")
    return _plan_files(context, *update)


async def plan_skill_removal(context: OperationContext, name: str) -> ChangePlan:
    check_access(context)
    name = normalize_name(name)
    if not SKILL_NAME.fullmatch(name) or not SkillService.of(context.runtime).changes.read_current_files(name):
        raise NotFoundError(t"No skill {name!r} is installed. `/skills` lists them.")
    warnings = list_removal_warnings(context.runtime, name)
    return _plan_files(context, SkillChange(name=name, action="remove", warnings=warnings), {})


async def plan_skill_undo(context: OperationContext, change_id: str) -> ChangePlan:
    """Plan to restore a skill to its files before the skill change `change_id`."""
    check_access(context)
    changes = SkillService.of(context.runtime).changes
    change = changes.get(change_id)
    rollback = SkillChange(
        name=change.name, action="rollback", reason=f"to before change {change.id}", folder=change.folder
    )
    return _plan_files(context, rollback, changes.get_snapshots(change.id)[0])


def plan_pending_change(context: OperationContext, change: SkillChange) -> ChangePlan:
    """Plan to approve the pending installation or update `change`."""
    changes = SkillService.of(context.runtime).changes

    async def apply_plan() -> ChangeOutcome:
        return _build_outcome(await changes.approve_change(change.id))

    return ChangePlan(_summarize_change(change), format_file_changes(*changes.get_snapshots(change.id)), apply_plan)


def _plan_files(context: OperationContext, change: SkillChange, files: SkillFiles) -> ChangePlan:
    changes = SkillService.of(context.runtime).changes

    async def apply_plan() -> ChangeOutcome:
        return _build_outcome(await changes.stage_and_apply_change(change, files))

    diff = format_file_changes(changes.read_current_files(change.name), files)
    if files:  # the owner's approval is bound to the summary and the diff, so they must identify the content
        diff += f"\n+ sha256 {directory.compute_digest(files)[:32]}"
    return ChangePlan(_summarize_change(change), diff.strip(), apply_plan)


def _summarize_change(change: SkillChange) -> Message:
    headings = {
        "install": t"Install the skill {change.name}",
        "update": t"Update the skill {change.name}",
        "remove": t"Remove the skill {change.name}",
        "rollback": t"Restore the skill {change.name}",
    }
    return join_messages("\n", [headings[change.action], *describe_change_details(change)])


def _build_outcome(change: SkillChange) -> ChangeOutcome:
    messages = {
        "install": t"The skill {change.name} is installed. Start it with `/skill {change.name}`, or just ask.",
        "update": t"The skill {change.name} is updated.",
        "remove": t"The skill {change.name} is removed.",
        "rollback": t"The skill {change.name} is as it was before that change.",
    }
    return ChangeOutcome(lazy_gettext(messages[change.action]), UndoStep("skill", {"change_id": str(change.id)}))
