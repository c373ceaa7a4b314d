"""The subcommands of `/skills` that administer the home. Unlike the CLI, they show a skill before it is installed."""

from typing import Annotated

from talaria.admin.access import check_access, find_access_error
from talaria.admin.changes import apply_change
from talaria.admin.skill_changes import plan_pending_change
from talaria.core.errors import UsageError
from talaria.core.i18n import gettext, translate_text
from talaria.core.text import escape_markdown, split_first_word
from talaria.runtime.feature import Invocation, Response
from talaria.runtime.operations import OperationContext, OperationGroup
from talaria.runtime.slash_adapter import parse_arguments
from talaria.skills import commands, operations
from talaria.skills.format import SKILL_NAME
from talaria.skills.proposal_card import build_proposal_card
from talaria.skills.references import is_install_command, parse_reference
from talaria.skills.selection import SkillChoiceError
from talaria.skills.service import SkillService
from talaria.store.skills import SkillChange

_SKILLS = OperationGroup("skills")
_MAX_CHOICES = 20


async def run_skills_command(invocation: Invocation) -> Response | str:
    context = OperationContext.from_invocation(invocation)
    name, argument = split_first_word(invocation.argument)
    match name:
        case "install" | "add":
            return await _handle_install(context, argument)
        case "update":
            return await _handle_update(context, argument)
        case "approve" if argument:
            return await _handle_approve(context, argument)
    return await commands.run_skills_command(invocation)


@_SKILLS.operation("install", interfaces=())
async def prepare_installation(
    context: OperationContext, source: str, *, ref: str = "", path: Annotated[str, operations.PATH_HINT] = ""
) -> SkillChange:
    """Fetch and scan a skill from a remote source or by its name, and store it as a pending change."""
    check_access(context)
    skills = SkillService.of(context.runtime)
    if reference := parse_reference(context.runtime.settings.skills.hubs, source, ref, path):
        origin = reference.origin
    elif SKILL_NAME.fullmatch(source.partition("@")[0]):
        origin = skills.installer.resolve_name(source, ref)
    else:
        raise UsageError(t"Give a link that starts with https://, OWNER/REPO/SKILL, or the name of a skill.")
    if (ref and not origin.ref) or (path and origin.path != path):
        raise UsageError(t"This source has no branches or directories to choose from. Send only the link or the name.")
    fetched = await skills.fetcher.fetch_skill(origin)
    return skills.changes.queue_change(*await skills.installer.prepare_installation(*fetched))


async def prepare_update(context: OperationContext, name: str) -> SkillChange | None:
    """Fetch and scan the update of `name`, and store it as a pending change. Return None if it is up to date."""
    check_access(context)
    skills = SkillService.of(context.runtime)
    update = await skills.installer.prepare_update(name)
    return update and skills.changes.queue_change(*update)


async def _handle_install(context: OperationContext, text: str) -> Response:
    check_access(context)
    if not text:
        raise UsageError(
            t"Send `/skills install` with a link, OWNER/REPO/SKILL, or the install command from a hub's page. "
            t"`/skills search-hubs WORDS` finds a skill."
        )
    if is_install_command(text):
        text = text.replace("`", "")  # so that a choice can be appended
        arguments = {"source": text}
    else:
        arguments = parse_arguments(prepare_installation, text)
    try:
        change = await prepare_installation(context, **arguments)
    except SkillChoiceError as error:
        menu = tuple((path, f'/skills install {text} --path "{path}"') for path in error.paths[:_MAX_CHOICES])
        if len(error.paths) > _MAX_CHOICES:
            return Response(escape_markdown(translate_text(error)), menu=menu)
        return Response(gettext(t"This source has several skills. Choose one:"), menu=menu)
    return _render_card(context, change)


async def _handle_update(context: OperationContext, name: str) -> Response:
    check_access(context)
    if not name:
        names = await operations.list_updatable_skills(context)
        menu = tuple((name, f"/skills update {name}") for name in names[:_MAX_CHOICES])
        return Response(
            gettext(t"Choose the skill to update:" if names else t"No skill was installed from a source."), menu=menu
        )
    if not (change := await prepare_update(context, name)):
        return Response(gettext(t"{name} is up to date."))
    return _render_card(context, change)


async def _handle_approve(context: OperationContext, reference: str) -> Response:
    """Approve a change. An installation or an update is also recorded for `/config undo`."""
    operations.approve_change.check_role(context.actor)
    change = SkillService.of(context.runtime).changes.get(reference.strip())
    is_administrator = not find_access_error(context.runtime, context.actor, context.conversation, context.rights)
    if change.action in ("install", "update") and is_administrator:
        record = await apply_change(context, plan_pending_change(context, change))
        text = translate_text(record.outcome.message)
    else:
        text = operations.approve_change.render(context, await operations.approve_change(context, str(change.id)))
    command = f"/skills rollback {change.name} {change.id}"
    return Response(text, menu=() if change.action == "fact" else ((gettext(t"Undo"), command),))


def _render_card(context: OperationContext, change: SkillChange) -> Response:
    card = build_proposal_card(SkillService.of(context.runtime).changes, change)
    return Response(
        translate_text(card.message), menu=tuple((translate_text(label), line) for label, line in card.menu)
    )
