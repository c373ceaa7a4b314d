"""Connects memory to the runtime: tools, `/memory`, the prompt section, recall and indexing."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import override

from talaria.core.events import Actor, Input, Logged, TurnEnded
from talaria.core.i18n import lazy_gettext
from talaria.core.state import ConversationState
from talaria.core.tools import Tool
from talaria.memory.audience import OWNER, get_audience
from talaria.memory.service import PAST_NOTE_PREFIX, MemoryService
from talaria.runtime.feature import Command, Feature, Invocation, Response, Toolset, get_tool
from talaria.runtime.scope import Scope
from talaria.store.conversations import Conversation


class MemoryFeature(Feature):
    @override
    def toolsets(self) -> Iterable[Toolset]:
        def has_memory(scope: Scope) -> bool:
            return self.runtime.settings.memory.enabled and bool(get_audience(scope.conversation, scope.actor))

        def has_owner_memory(scope: Scope) -> bool:
            return has_memory(scope) and scope.conversation.audience == OWNER

        yield Toolset("memory", "", ("memory",), _load_tool, ("memory",), has_memory)
        recall_tools = ("session_search", "memory_recall", "memory_reflect")
        summary = "search past chats, facts, notes"
        yield Toolset("recall", summary, recall_tools, _load_search_tool, when=has_memory)
        # It replaces the previous one, so that a question about the past needs no `load_tools` step.
        yield Toolset("recall", summary, recall_tools, _load_search_tool, recall_tools[:1], _is_question_about_past)
        knowledge_tools = ("knowledge_read", "knowledge_write")
        yield Toolset("knowledge", "verified pages", knowledge_tools, _load_knowledge_tool, when=has_owner_memory)

    @override
    def commands(self) -> Iterable[Command]:
        usage = "[search|add|show|forget|accept|history|undo ...]"
        yield Command(
            "memory",
            lazy_gettext(t"List, search, forget or undo what is remembered"),
            _run_memory_command,
            usage,
            role="member",
        )

    @override
    def prompt(self, scope: Scope) -> dict[str, str]:
        speaker = scope.actor if scope.state.is_active else Actor()
        return {"memory": self._get_prompt_section(scope, speaker)}

    def _get_prompt_section(self, scope: Scope, speaker: Actor) -> str:
        if not self.runtime.settings.memory.enabled or not get_audience(scope.conversation, speaker):
            return ""
        if (frozen := scope.get_frozen_section("memory")) is not None:
            return frozen
        from talaria.memory.recall import build_prompt_section

        return build_prompt_section(MemoryService.of(self.runtime), scope.conversation.audience)

    @override
    async def notes(self, scope: Scope, message: Input) -> Sequence[str]:
        settings = self.runtime.settings.memory
        audience = get_audience(scope.conversation, message.actor)
        if not settings.enabled or not settings.recall_items or not audience or scope.conversation.parent:
            return ()
        from talaria.memory.recall import build_recall_notes

        get_prompt_section = partial(self._get_prompt_section, scope, message.actor)
        memory = MemoryService.of(self.runtime)
        await memory.flush_indexing()
        notes = await build_recall_notes(memory, scope, message, audience, get_prompt_section)
        if not memory.index.count_passages().get("conversation"):
            return notes
        from talaria.memory.past_conversations import build_past_notes

        return [*notes, *await build_past_notes(memory, scope, message, audience)]

    @override
    def committed(self, conversation: Conversation, logged: Logged, state: ConversationState) -> None:
        if isinstance(logged.event, TurnEnded):
            self.runtime.db.after_commit(MemoryService.of(self.runtime).schedule_indexing)

    @override
    async def turn_ended(self, scope: Scope, ending: TurnEnded) -> None:
        await self.recover()

    @override
    async def recover(self) -> None:
        memory = MemoryService.of(self.runtime)
        if self.runtime.settings.memory.embeddings:
            await memory.flush_indexing()
            memory.searcher.schedule_embedding()
        memory.schedule_provider_sync()


def _is_question_about_past(scope: Scope) -> bool:
    return any(note.startswith(PAST_NOTE_PREFIX) for note in scope.state.turn.input.notes)


async def _run_memory_command(invocation: Invocation) -> Response | str:
    from talaria.memory.commands import ADAPTER

    return await ADAPTER.dispatch(invocation)


def _load_tool(name: str) -> Tool:
    from talaria.memory import tools

    return get_tool(tools, name)


def _load_knowledge_tool(name: str) -> Tool:
    from talaria.memory import knowledge_tools

    return get_tool(knowledge_tools, name)


def _load_search_tool(name: str) -> Tool:
    from talaria.memory import search_tools

    return get_tool(search_tools, name)
