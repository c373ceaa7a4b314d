import json

import pytest
from msgspec.structs import replace

from talaria.core.errors import UsageError
from talaria.core.events import Actor
from talaria.memory import operations
from talaria.memory.service import MemoryService
from talaria.runtime.operations import OperationContext

MEMBER = Actor("telegram:7", role="member")


def create_conversation_context(runtime, actor, audience):
    conversation = replace(runtime.create_conversation("python"), audience=audience)
    return OperationContext(runtime, actor, conversation=conversation)


async def test_aliases_work_in_the_cli_and_in_chat(harness):
    fact_manager = MemoryService.of(harness.open_runtime()).get_fact_manager()
    fact_manager.add("Likes tea")
    fact_manager.add("Likes coffee")
    assert harness.run_cli("memory", "source", "tea").stdout.startswith("Fact #1 is always in the prompt")
    assert harness.run_cli("memory", "remove", "tea").stdout == "Forgot fact #1: Likes tea\n"
    assert (await harness.run_slash_command("/memory reject coffee")).text.startswith("Forgot fact #2")
    assert fact_manager.list_facts() == []


async def test_cli_lists_and_accepts_a_pending_fact(harness):
    fact_manager = MemoryService.of(harness.open_runtime()).get_fact_manager()
    fact_manager.add("Likes tea")
    fact_manager.add("Likes coffee", origin=operations.FactSource(untrusted="a web page"))
    assert [fact["text"] for fact in json.loads(harness.run_cli("memory", "pending", "--json").stdout)] == [
        "Likes coffee"
    ]
    assert harness.run_cli("memory", "approve", "coffee").returncode == 0
    assert harness.run_cli("memory", "pending").stdout == "Nothing is waiting.\n"


async def test_conversation_audience_overrides_the_audience_argument(harness):
    MemoryService.of(harness.open_runtime()).get_fact_manager().add("Likes tea")
    context = create_conversation_context(harness.runtime, MEMBER, MEMBER.id)
    assert await operations.list_facts(context, audience="owner") == []
    assert (await operations.search_memory(context, "tea", audience=None)).hits == []


async def test_member_cannot_accept_or_undo_in_a_group(harness):
    context = create_conversation_context(harness.open_runtime(), MEMBER, "telegram:-100")
    result = await operations.add_fact(context, "Meets on Mondays")
    with pytest.raises(UsageError, match="Only the owner"):
        await operations.accept_fact(context, result.saved.fact.id)
    with pytest.raises(UsageError, match="Only the owner"):
        await operations.undo_change(context)
