"""A cached conversation state must equal the state that is rebuilt from the log."""

from support.scripted import make_call
from talaria.core.events import Input, Prompted
from talaria.runtime.context_usage import measure_context_usage
from talaria.runtime.state_cache import StateCache


def get_request_content(state):
    return state.seq, state.prompt_sections, [entry.message for entry in state.window.entries]


async def run_many_turns(harness, prefix):
    for number in range(101):
        await harness.run_turn(f"{prefix} {number}")


async def test_cached_state_includes_events_from_other_writers(harness):
    first = harness.open_runtime()
    conversation_id = harness.conversation_id
    await run_many_turns(harness, "one")
    cached_state = first.get_scope(conversation_id).state
    other = harness.open_runtime(make_call("todo"), "Elsewhere.")
    await other.submit_and_wait(conversation_id, Input("From another process."))
    await first.submit_and_wait(conversation_id, Input("Back."))
    assert first.get_scope(conversation_id).state is cached_state
    assert get_request_content(cached_state) == get_request_content(StateCache(first.db).pop_state(conversation_id))


async def test_measuring_context_does_not_modify_cached_state(harness):
    runtime = harness.open_runtime()
    await run_many_turns(harness, "one")
    (harness.workspace / "AGENTS.md").write_text("Use tabs.")
    measure_context_usage(runtime.get_scope(harness.conversation_id))
    assert runtime.get_scope(harness.conversation_id).state.prompt_sections == harness.get_events(Prompted)[-1].sections


async def test_reused_conversation_id_starts_with_empty_state(harness):
    runtime = harness.open_runtime()
    await run_many_turns(harness, "secret")
    runtime.conversations.delete(harness.conversation_id)
    harness.create_conversation(id=harness.conversation_id)
    await harness.run_turn("Hello.")
    assert len(harness.model.requests[-1].messages) == 1


async def test_burst_of_short_conversations_does_not_displace_a_long_one(harness):
    runtime = harness.open_runtime()
    await run_many_turns(harness, "one")
    cached_state = runtime.get_scope(harness.conversation_id).state
    for _ in range(10):
        await runtime.submit_and_wait(runtime.create_conversation("api").id, Input("Hello."))
    assert runtime.get_scope(harness.conversation_id).state is cached_state
