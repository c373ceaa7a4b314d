"""The slash command table that all front ends share, and the basic commands."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any, get_args, override

from msgspec.structs import replace

from talaria.core.errors import NotFoundError, UsageError
from talaria.core.events import Actor, Answered, Asked, Choice, Input, Rights, TurnEnded
from talaria.core.i18n import TextSource, gettext, join_messages, lazy_gettext, translate_text
from talaria.core.model import Reasoning
from talaria.core.text import find_closest_name, format_inline_code
from talaria.core.updates import describe_update
from talaria.runtime.feature import Command, Feature, Invocation, Response
from talaria.runtime.roles import has_role
from talaria.runtime.workdir import create_successor

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime

_COMMAND_PATTERN = re.compile(r"/([^\W\d][\w.-]*)(?:\s+(.*))?", re.DOTALL)
_NESTED_PATH_PATTERN = re.compile(r"/[^\s/]+[/:,]")
_MAX_NAME_CHARS = 255
# The message may be about another machine or a container, so these count even if they do not exist here.
_COMMON_ROOT_PATTERN = re.compile(
    "app|applications|bin|boot|data|dev|etc|home|lib|library|media|mnt|opt|private|proc|root|run|sbin|snap|srv|sys|tmp"
    "|users|usr|var|volumes",
    re.IGNORECASE,
)
_REASONING_LABELS = {
    "none": lazy_gettext(t"no reasoning"),
    "minimal": lazy_gettext(t"minimal"),
    "low": lazy_gettext(t"low"),
    "medium": lazy_gettext(t"medium"),
    "high": lazy_gettext(t"high"),
    "xhigh": lazy_gettext(t"extra high"),
    "max": lazy_gettext(t"maximum"),
    "default": lazy_gettext(t"default"),
}
RETRY_PROMPT = lazy_gettext(t"Try again.")
CONTINUE_PROMPT = lazy_gettext(t"Continue where you stopped.")
APPROVE_ARGUMENTS: dict[str, Choice] = {
    "": "once",
    "once": "once",
    "conversation": "conversation",
    "session": "conversation",
    "job": "job",
    "always": "always",
}


def is_command(line: str) -> bool:
    """Return whether `line` is a slash command. A line that starts with a path, such as /etc/hosts, is not."""
    return bool(_COMMAND_PATTERN.fullmatch(line.strip()))


def build_command_table(runtime: Runtime, actor: Actor, *, include_discovered: bool = False) -> dict[str, Command]:
    """Return the commands that `actor` may use, by name and alias. On a conflict, the earlier feature wins."""
    table: dict[str, Command] = {}
    commands = [command for feature in runtime.features for command in feature.commands()]
    if include_discovered:
        commands += (command for feature in runtime.features for command in feature.discover_commands())
    for command in sorted(commands, key=lambda command: not command.listed):
        for name in (command.name, *command.aliases):
            table.setdefault(name, command)
    return {name: command for name, command in table.items() if has_role(actor, command.role)}


async def run_command(runtime: Runtime, conversation: str, line: str, actor: Actor, rights: Rights) -> Response:
    """Run the slash command `line` as `actor`. The front end must display any `TalariaError` that is raised."""
    match = _COMMAND_PATTERN.fullmatch(line.strip())
    name = match[1].lower() if match else line
    table = build_command_table(runtime, actor)
    if name not in table:
        table = build_command_table(runtime, actor, include_discovered=True)
    record = runtime.conversations.get(conversation)
    argument = (match[2] or "").strip() if match else ""
    if match and (command := table.get(name) or table.get(name.replace("_", "-"))):
        return await _invoke_command(command, Invocation(runtime, record, actor, rights, argument))
    if match and (command := table.get("skill")):  # the table lacks the skills of this conversation's project
        with suppress(NotFoundError):
            return await _invoke_command(command, Invocation(runtime, record, actor, rights, f"{name} {argument}"))
    if _is_root_path(match[1]) if match else _NESTED_PATH_PATTERN.match(line.strip()):
        return Response(prompt=line.strip())
    if (command := build_command_table(runtime, Actor()).get(name)) and command.listed:
        if command.role == "owner":
            raise UsageError(t"Only the owner can use /{name}. /help lists your commands.")
        raise UsageError(t"A guest cannot use /{name}. /help lists your commands.")
    suggestion = find_closest_name(name, table)
    if suggestion:
        raise UsageError(t"There is no command /{name}. Did you mean /{suggestion}? /help lists the commands.")
    raise UsageError(t"There is no command /{name}. /help lists the commands.")


def _is_root_path(word: str) -> bool:
    """Return whether `word`, as in "/tmp is full", names an entry of the root directory."""
    name = re.sub(r"\.*(?:[^\x00-\x7f].*)?$", "", word[:_MAX_NAME_CHARS])  # Chinese follows a path without a space
    return bool(name and (_COMMON_ROOT_PATTERN.fullmatch(name) or os.path.lexists(f"/{name}")))


async def _invoke_command(command: Command, invocation: Invocation) -> Response:
    response = await command.run(invocation)
    return Response(response) if isinstance(response, str) else response


class BasicCommandsFeature(Feature):
    @override
    def commands(self) -> Iterable[Command]:
        return (
            Command("help", lazy_gettext(t"List the commands"), _handle_help, aliases=("commands",), role="guest"),
            Command(
                "new", lazy_gettext(t"Start a new conversation"), _handle_new, aliases=("reset", "clear"), role="guest"
            ),
            Command(
                "resume",
                lazy_gettext(t"Continue an earlier conversation"),
                _handle_resume,
                "[ID]",
                ("sessions",),
                "member",
            ),
            Command(
                "fork",
                lazy_gettext(t"Continue in a copy, without the last N turns"),
                _handle_fork,
                "[N]",
                ("branch",),
                "member",
            ),
            Command("title", lazy_gettext(t"Name this conversation"), _handle_title, "TEXT", role="member"),
            Command("retry", lazy_gettext(t"Send your last message again"), _handle_retry, role="guest"),
            Command("rate", lazy_gettext(t"Rate the last answer, for training"), _handle_rate, "[good|bad|clear]"),
            Command("continue", lazy_gettext(t"Continue a task that a limit stopped"), _handle_continue, role="guest"),
            Command("stop", lazy_gettext(t"Stop the running turn"), _handle_stop, role="guest"),
            Command(
                "approve", lazy_gettext(t"Approve the pending action"), _handle_approve, "[conversation|job|always]"
            ),
            Command("deny", lazy_gettext(t"Deny the pending action"), _handle_deny, "[REASON]"),
            Command("reasoning", lazy_gettext(t"Set the reasoning effort"), _handle_reasoning, "[LEVEL|default]"),
            Command(
                "fast",
                lazy_gettext(t"Switch to the quick model with reasoning off, or back"),
                _handle_fast,
                role="member",
            ),
            Command(
                "status", lazy_gettext(t"Show the conversation, its model and its state"), _handle_status, role="member"
            ),
        )


async def _handle_help(invocation: Invocation) -> str:
    table = build_command_table(invocation.runtime, invocation.actor)
    commands = {command.name: command for command in table.values() if command.listed}
    lines = []
    for command in commands.values():
        synopsis = f"/{command.name} {command.usage}".strip()
        lines.append(f"- `{synopsis}` {translate_text(command.summary)}")
    return "\n".join(lines)


async def _handle_new(invocation: Invocation) -> Response:
    current = invocation.conversation
    runtime = invocation.runtime
    # Stop the abandoned turn, because a command may be running while it waits for the answer.
    if runtime.get_pending_question(current.id) and runtime.get_scope(current.id).actor.id == invocation.actor.id:
        runtime.stop_turn(current.id, invocation.actor)
    created = create_successor(runtime, current)
    if created.workspace == current.workspace:
        return Response(gettext(t"New conversation."), switch_to=created.id)
    directory = format_inline_code(created.workspace)
    return Response(gettext(t"New conversation. It works in {directory}."), switch_to=created.id)


async def _handle_resume(invocation: Invocation) -> Response:
    """Resume or list conversations of the same audience only, so that a private one never appears in a group."""
    from talaria.runtime.conversation_operations import list_conversations
    from talaria.runtime.operations import OperationContext

    conversations = invocation.runtime.conversations
    audience = invocation.conversation.audience
    if invocation.argument:
        target = conversations.resolve_name(invocation.argument, audience)
        return Response(gettext(t"Resumed: {target.title or target.id}"), switch_to=target.id)
    recent = await list_conversations(OperationContext.from_invocation(invocation), limit=11)
    others = [conversation for conversation in recent if conversation.id != invocation.conversation.id][:10]
    menu = tuple(
        (f"{conversation.title or conversation.id} ({conversation.source})", f"/resume {conversation.id}")
        for conversation in others
    )
    return Response(gettext(t"Which conversation?") if menu else gettext(t"There is no other conversation."), menu=menu)


async def _handle_fork(invocation: Invocation) -> Response:
    from talaria.runtime.conversation_operations import fork_conversation
    from talaria.runtime.operations import OperationContext

    if not re.fullmatch(r"[0-9]{0,6}", invocation.argument):
        raise UsageError(t"Use /fork, or `/fork N` to leave out the last N turns. /title names the copy.")
    original = invocation.conversation
    context = OperationContext.from_invocation(invocation)
    fork = await fork_conversation(context, original.id, back=int(invocation.argument or 0))
    text = gettext(t"You are now in a copy of the conversation. Files are shared with the original, and are unchanged.")
    return Response(text, switch_to=fork.id, menu=((gettext(t"Back to the original"), f"/resume {original.id}"),))


async def _handle_title(invocation: Invocation) -> str:
    from talaria.runtime.conversation_operations import rename_conversation
    from talaria.runtime.operations import OperationContext

    if not invocation.argument:
        title = invocation.conversation.title
        return gettext(t"Title: {title}" if title else t"There is no title yet. Use `/title TEXT`.")
    # Mask before truncating, because a truncated secret would not match.
    title = invocation.runtime.secrets.mask_text(invocation.argument)[:200]
    changes = await rename_conversation(OperationContext.from_invocation(invocation), invocation.conversation.id, title)
    return translate_text(describe_update(lazy_gettext(t"the conversation"), changes))


async def _handle_retry(invocation: Invocation) -> Response:
    logged = invocation.runtime.log.find_latest(invocation.conversation.id, "input")
    if logged and isinstance(message := logged.event, Input):
        is_own_message = message.actor.id == invocation.actor.id
        is_completed = _is_last_turn_completed(invocation)
        # An unanswered message is still in the request, and would be merged with its copy. A note must not become the
        # user's own words.
        if is_own_message and is_completed and message.text and not message.notice:
            return Response(prompt=message.text)
        # The owner has a different actor id in each front end.
        if is_own_message or (not is_completed and message.actor.role == invocation.actor.role == "owner"):
            return Response(prompt=translate_text(RETRY_PROMPT))
    raise UsageError(t"There is no message of yours to send again.")


def _is_last_turn_completed(invocation: Invocation) -> bool:
    runtime = invocation.runtime
    logged = runtime.log.find_latest(invocation.conversation.id, "turn_ended")
    is_completed = logged is not None and isinstance(logged.event, TurnEnded) and logged.event.status == "completed"
    return is_completed and runtime.is_idle(invocation.conversation.id)


async def _handle_rate(invocation: Invocation) -> Response:
    from talaria.runtime.operations import OperationContext
    from talaria.runtime.rating_operations import RatingChoice, describe_rating, rate_turn

    if not invocation.argument:
        menu = (
            (gettext(t"Good answer"), "/rate good"),
            (gettext(t"Bad answer"), "/rate bad"),
            (gettext(t"No rating"), "/rate clear"),
        )
        return Response(gettext(t"How was the last answer?"), menu=menu)
    choices: tuple[RatingChoice, ...] = get_args(RatingChoice)
    if not (rating := next((choice for choice in choices if choice == invocation.argument.lower()), None)):
        raise UsageError(t"Use `/rate good`, `/rate bad` or `/rate clear`.")
    turn = await rate_turn(OperationContext.from_invocation(invocation), rating, invocation.conversation.id)
    return Response(describe_rating(turn, format_inline_code(turn.request or "…")))


async def _handle_continue(invocation: Invocation) -> Response:
    return Response(prompt=invocation.argument or translate_text(CONTINUE_PROMPT))


async def _handle_stop(invocation: Invocation) -> Response | str:
    last_input = invocation.runtime.log.find_latest(invocation.conversation.id, "input")
    if invocation.conversation.phase == "idle" and not invocation.runtime.inbox.list_pending(
        invocation.conversation.id
    ):
        from talaria.runtime.outages import stop_retrying_turns

        stopped_count = stop_retrying_turns(invocation.runtime, invocation.conversation.address, invocation.actor)
        return gettext(t"Stopped retrying.") if stopped_count else gettext(t"Nothing is running.")
    if (
        invocation.actor.role != "owner"
        and last_input
        and isinstance(last_input.event, Input)
        and last_input.event.actor.id != invocation.actor.id
    ):
        raise UsageError(t"Only the owner can stop another person's request.")
    invocation.runtime.stop_turn(invocation.conversation.id, invocation.actor)
    return Response(gettext(t"Stopping."), is_stop_acknowledgement=True)


def _get_pending_approval(invocation: Invocation) -> Asked:
    if not (asked := invocation.runtime.get_pending_question(invocation.conversation.id)) or not asked.needs:
        raise UsageError(t"Nothing is waiting for approval.")
    return asked


def _submit_choice(invocation: Invocation, asked: Asked, choice: Choice, text: str = "") -> None:
    invocation.runtime.submit_answer(invocation.conversation.id, Answered(asked.nonce, choice, text, invocation.actor))


async def _handle_approve(invocation: Invocation) -> str:
    from talaria.runtime.admission import list_choices, resolve_choice

    asked = _get_pending_approval(invocation)
    if not (choice := APPROVE_ARGUMENTS.get(invocation.argument.lower())):
        commands = [f"/approve {offered}" for offered in list_choices(asked) if offered != "no"]
        alternatives = reduce(lambda first, second: gettext(t"{first} or {second}"), commands)
        raise UsageError(t"Use {alternatives}.")
    _submit_choice(invocation, asked, choice)
    if resolve_choice(asked, choice) != choice:
        return gettext(t"Approved once only: this request does not offer `{choice}`.")
    return gettext(t"Approved.")


async def _handle_deny(invocation: Invocation) -> str:
    _submit_choice(invocation, _get_pending_approval(invocation), "no", invocation.argument)
    return gettext(t"Refused.")


async def update_model_options(invocation: Invocation, **changes: Any) -> str:
    """Apply `changes` to the conversation's options and describe its model. An invalid model is not saved."""
    options = replace(invocation.conversation.options, **changes)
    info = (await invocation.runtime.models.get_model(options)).info
    invocation.runtime.conversations.update(invocation.conversation.id, options=options)
    level = options.reasoning or invocation.runtime.settings.model.reasoning
    effort = _REASONING_LABELS[level] if level else t"the provider's default"
    return gettext(t"Model: `{info.name}` ({info.provider}), window {info.window:,} tokens. Reasoning: {effort}.")


async def _handle_reasoning(invocation: Invocation) -> Response:
    levels = (*get_args(Reasoning), "default")
    level = invocation.argument.lower().replace("off", "none")
    if not level:
        menu = tuple((translate_text(_REASONING_LABELS[name]), f"/reasoning {name}") for name in levels)
        return Response(await update_model_options(invocation), menu=menu)
    if level not in levels:
        names = ", ".join(levels)
        raise UsageError(t"{invocation.argument!r} is not a reasoning level. Valid: {names}.")
    return Response(await update_model_options(invocation, reasoning=None if level == "default" else level))


async def _handle_fast(invocation: Invocation) -> str:
    options = invocation.conversation.options
    if options.role == "fast":
        model, provider, reasoning = options.before_fast or ("", "", None)
        return await update_model_options(
            invocation, role="", model=model, provider=provider, reasoning=reasoning, before_fast=None
        )
    before_fast = (options.model, options.provider, options.reasoning)
    description = await update_model_options(
        invocation, role="fast", model="", provider="", reasoning="none", before_fast=before_fast
    )
    if invocation.runtime.settings.auxiliary.fast or invocation.actor.role != "owner":
        return description
    return gettext(t"{description} Set `auxiliary.fast` to switch the model too.")


async def _handle_status(invocation: Invocation) -> str:
    conversation = invocation.conversation
    profile = invocation.runtime.home.profile
    states = {
        "idle": t"Conversation `{conversation.id}` in profile `{profile}` is idle.",
        "running": t"Conversation `{conversation.id}` in profile `{profile}` is running.",
        "waiting": t"Conversation `{conversation.id}` in profile `{profile}` is waiting.",
    }
    model = await update_model_options(invocation)
    parts: list[TextSource] = [states[conversation.phase], model, t"Workspace: `{conversation.workspace}`"]
    return translate_text(join_messages("\n\n", parts))
