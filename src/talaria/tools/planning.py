"""The `todo` and `clarify` tools."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, override

from msgspec import Struct
from msgspec.structs import replace

from talaria.core.errors import ToolError
from talaria.core.events import TurnEnded
from talaria.core.model import ResultMessage
from talaria.core.text import truncate_line
from talaria.core.text_heuristics import asks_question
from talaria.core.tools import Effects, Result, Tool, tool
from talaria.core.updates import diff_fields, flatten_fields, format_update
from talaria.runtime.feature import Feature, Toolset
from talaria.runtime.runtime import Runtime
from talaria.runtime.scope import Context, Scope

MAX_ITEMS = 50
MAX_CHOICES = 10
TodoStatus = Literal["pending", "in_progress", "completed", "cancelled"]


class PlanningFeature(Feature):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        # By conversation id, during a turn: a call must see the updates of earlier calls in the same reply.
        self.todo_lists: dict[str, str] = {}

    @override
    async def turn_ended(self, scope: Scope, ending: TurnEnded) -> None:
        self.todo_lists.pop(scope.conversation.id, None)

    @override
    async def review_answer(self, scope: Scope) -> Sequence[str]:
        """Report open items if this turn both used the list and worked, and does not end with a question."""
        turn = scope.state.turn
        if (
            not turn.call_counts["todo"]
            or set(turn.call_counts) <= {"todo", "load_tools"}
            or asks_question(turn.answer)
        ):
            return ()
        open_items = [item for item in _load_items(scope).values() if item.status in ("pending", "in_progress")]
        lines = [f"- {item.id} {item.content}" for item in open_items]
        return ["\n".join(["Your task list still has open items:", *lines])] if lines else ()

    @override
    def toolsets(self) -> Iterable[Toolset]:
        yield Toolset("todo", "task list", ("todo",), _load_tool)

        def is_user_present(scope: Scope) -> bool:
            return scope.rights.attended and not scope.actor.id.startswith("schedule:")

        yield Toolset("clarify", "ask the user", ("clarify",), _load_tool, when=is_user_present)


class TodoItem(Struct, frozen=True, forbid_unknown_fields=True):
    id: str | int = ""
    content: str | None = None
    status: TodoStatus | None = None


@tool(read_only=True)
async def todo(ctx: Context, todos: list[TodoItem] | None = None, merge: bool = False, clear: bool = False) -> Result:
    """Keep a task list for long work. `todos` replaces it, or with merge updates items by id. Omit it to read.

    Args:
        clear: Empty the list first
    """
    old_items = _load_items(ctx.scope)
    items = {} if clear or (todos and not merge) else dict(old_items)
    for update in todos or ():
        unused_ids = (str(number) for number in range(1, len(items) + 2) if str(number) not in items)
        id = "".join(str(update.id).split())[:40] or next(unused_ids)
        old_item = items.get(id, TodoItem())
        if not (content := truncate_line(update.content or "", 300) or old_item.content):
            raise ToolError(f"Item {id} is new, so it needs content. Known ids: {', '.join(items)}.", "arguments")
        if id in items and not merge:
            raise ToolError(f"Two items have the id {id}.", "arguments")
        items[id] = replace(old_item, content=content, status=update.status or old_item.status or "pending")
        if len(items) > MAX_ITEMS:
            raise ToolError(f"The list holds at most {MAX_ITEMS} items. Drop the finished ones.", "arguments")
    text = "\n".join(f"{id} [{item.status}] {item.content}" for id, item in items.items())
    PlanningFeature.of(ctx.runtime).todo_lists[ctx.scope.conversation.id] = text
    text = text or "The list is empty."
    if merge and todos:
        text += f"\n\n{format_update('the list', diff_fields(_flatten_items(old_items), _flatten_items(items)))}"
    elif todos == [] and old_items and not clear:
        text += "\n\nNothing changed in the list. To empty it, pass clear."
    return Result(text, limit=1_000 * MAX_ITEMS, pin="todo")


def _flatten_items(items: dict[str, TodoItem]) -> dict[str, str | None]:
    return flatten_fields({id: {"content": item.content, "status": item.status} for id, item in items.items()})


def _load_items(scope: Scope) -> dict[str, TodoItem]:
    text = PlanningFeature.of(scope.runtime).todo_lists.get(scope.conversation.id)
    if text is None:
        pinned = scope.state.window.pinned_entries.get("todo")
        text = pinned.message.text if pinned and isinstance(pinned.message, ResultMessage) else ""
    text = text.partition("\n\n")[0]  # strip the summary of changes
    return {id: TodoItem(id, content, status) for id, status, content in re.findall(r"(?m)^(\S+) \[(\w+)\] (.*)", text)}


def _get_question_effects(ctx: Context, question: str, choices: list[str] | None) -> Effects:
    options = tuple(dict.fromkeys(filter(None, map(str.strip, choices or ()))))
    if not question.strip() or len(options) > MAX_CHOICES:
        raise ToolError(f"Give a question, and at most {MAX_CHOICES} choices.", "arguments")
    return Effects(question=question.strip(), choices=options, read_only=True)


@tool(effects=_get_question_effects)
def clarify(question: str, choices: list[str] | None = None) -> str:
    """Ask the user one question and wait for the answer. Only when you cannot go on without it."""
    raise AssertionError("the user's answer is the result, so this never runs")


def _load_tool(name: str) -> Tool:
    return {candidate.name: candidate for candidate in (todo, clarify)}[name]
