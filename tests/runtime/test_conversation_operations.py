import asyncio

import pytest

from support.polling import wait_until
from talaria.core.events import Actor, Input
from talaria.runtime.conversation_operations import ConversationBusyError, delete_conversations
from talaria.runtime.operations import OperationContext


async def block_forever(request):
    await asyncio.Event().wait()


async def start_blocked_subagent(harness):
    """Return a runtime and the id of an idle conversation whose subagent is waiting for the model."""
    runtime = harness.open_runtime(block_forever)
    parent_id = harness.conversation_id
    runtime.submit(harness.create_conversation(parent=parent_id), Input("Go"))
    await wait_until(lambda: harness.model.requests)
    return runtime, parent_id


@pytest.mark.parametrize("from_other_runtime", [False, True])
async def test_delete_changes_nothing_while_a_subagent_is_running(harness, from_other_runtime):
    runtime, parent_id = await start_blocked_subagent(harness)
    idle_id = harness.create_conversation()
    context = OperationContext(harness.open_runtime() if from_other_runtime else runtime, Actor())

    with pytest.raises(ConversationBusyError, match=parent_id):
        await delete_conversations(context, [idle_id, parent_id])

    assert runtime.conversations.find(idle_id)
    assert runtime.conversations.find(parent_id)


async def test_delete_removes_a_conversation_whose_runtime_exited_during_a_turn(harness):
    exited_runtime, parent_id = await start_blocked_subagent(harness)
    await exited_runtime.close()
    runtime = harness.open_runtime()
    assert [child.phase for child in runtime.conversations.list_children(parent_id)] == ["running"]

    await delete_conversations(OperationContext(runtime, Actor()), [parent_id])

    assert runtime.conversations.find(parent_id) is None
