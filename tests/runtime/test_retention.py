import time

from talaria.core.events import Input
from talaria.runtime.retention import MAX_DELETIONS_PER_TURN, RetentionFeature
from talaria.store.conversations import Conversation


def add_conversation(runtime, conversation_id, age_days, **fields):
    timestamp = time.time() - age_days * 86_400
    runtime.conversations.add(
        Conversation(conversation_id, "cli", "", str(runtime.home.workspace), timestamp, timestamp, **fields)
    )


async def test_expired_conversations_are_deleted_unless_in_use(harness):
    runtime = harness.open_runtime("Done.", config="sessions: {keep_days: 30}")
    for id, days, fields in (
        ("old", 31, {}),
        ("old child", 31, {"parent": "old"}),
        ("recent", 29, {}),
        ("asking", 31, {"phase": "waiting"}),
        ("written to", 31, {}),
        ("top", 31, {}),
        ("middle", 31, {"parent": "top"}),
        ("at work", 31, {"parent": "middle", "phase": "running"}),
    ):
        add_conversation(runtime, id, days, **fields)
    runtime.inbox.enqueue("written to", "key", Input("Hello"))
    before = set(runtime.conversations.list_ids())
    await harness.run_turn()
    await runtime.close()
    assert before - set(harness.open_runtime().conversations.list_ids()) == {"old", "old child"}


async def test_deletions_per_turn_are_limited(harness):
    runtime = harness.open_runtime(config="sessions: {keep_days: 1}")
    for number in range(MAX_DELETIONS_PER_TURN + 1):
        add_conversation(runtime, str(number), 100 - number)
    await RetentionFeature.of(runtime).prune_conversations()
    assert runtime.conversations.list_ids() == [str(MAX_DELETIONS_PER_TURN), harness.conversation_id]


async def test_by_default_nothing_is_deleted(harness):
    runtime = harness.open_runtime()
    add_conversation(runtime, "old", 10_000)
    RetentionFeature.of(runtime).prune_conversations()
    assert runtime.conversations.list_ids() == ["old", harness.conversation_id]
