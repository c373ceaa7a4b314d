import asyncio

import pytest

from support.scripted import make_call
from talaria import tool
from talaria.core.errors import ModelError, NotFoundError, UsageError
from talaria.core.events import Actor, Answered, Input, Need, Notice, Reply, ToolFinished, TurnEnded
from talaria.core.tools import Effects


@tool(read_only=True)
def double(n: int) -> int:
    """Double a number."""
    return n * 2


@tool(effects=Effects(needs=(Need("tool", "launch"),)))
def launch() -> str:
    """Launch."""
    return "launched"


async def test_turn_runs_tool_call_and_returns_answer(harness):
    harness.open_runtime(make_call("double", n="21"), "It is 42.", tools=[double])
    outcome = await harness.run_turn("Double 21")
    assert (outcome.status, outcome.text, outcome.steps) == ("completed", "It is 42.", 2)
    assert harness.model.results == ["42"]


async def test_invalid_call_returns_descriptive_error(harness):
    harness.open_runtime(
        make_call("double", m=1), make_call("double", n="many"), make_call("dubble", n=1), "Sorry.", tools=[double]
    )
    await harness.run_turn()
    unknown_argument, wrong_type, unknown_tool = harness.model.results
    assert "no argument 'm'" in unknown_argument
    assert "Expected `int`" in wrong_type
    assert "Did you mean 'double'" in unknown_tool


async def test_repeated_identical_calls_warn_then_end_turn(harness):
    harness.open_runtime(make_call("double", n=1), tools=[double])
    outcome = await harness.run_turn()
    assert (outcome.status, outcome.steps) == ("limit", 6)
    assert "without progress" in outcome.reason
    assert "double ×6" in outcome.done
    assert [notice.kind for notice in harness.get_events(Notice)] == ["stuck"]


async def test_repeated_calls_with_changing_results_continue(harness):
    ticks = iter(range(100))
    harness.open_runtime(*[make_call("poll")] * 12, "Ready.", tools=[tool(name="poll")(lambda: next(ticks))])
    assert (await harness.run_turn()).text == "Ready."


@pytest.mark.parametrize(
    "promise", ["I'll rename the photos now.", "Сейчас переименую фотографии.", "我现在就重命名照片。"]
)
async def test_announced_action_without_call_gets_one_notice(harness, promise):
    harness.open_runtime(promise)
    outcome = await harness.run_turn()
    assert (outcome.steps, outcome.text, outcome.calls) == (2, promise, ())


@pytest.mark.parametrize("text", ["Done. Let me know what is next.", "If you like, I'll do it.", "Сейчас 5 часов."])
async def test_reply_without_announced_action_ends_turn(harness, text):
    harness.open_runtime(text)
    assert (await harness.run_turn()).steps == 1


@pytest.mark.parametrize("step", [ModelError("quota", "402: no credit"), Reply("Par", finish="filtered")])
async def test_model_failure_gives_failed_outcome_without_text(harness, step):
    harness.open_runtime(step)
    outcome = await harness.run_turn()
    assert (outcome.status, outcome.text, outcome.layer) == ("failed", "", "model")


async def test_reply_truncated_by_output_limit_is_continued(harness):
    harness.open_runtime(Reply("One, tw", finish="length"), "o, three.")
    assert (await harness.run_turn()).text == "One, two, three."


async def test_step_limit_ends_turn(harness):
    numbers = iter(range(100))
    harness.open_runtime(lambda _: make_call("double", n=next(numbers)), tools=[double], config="agent: {max_steps: 4}")
    outcome = await harness.run_turn()
    assert (outcome.status, outcome.steps) == ("limit", 4)


async def test_time_limit_closes_the_open_call(harness):
    @tool
    async def hang():
        await asyncio.Event().wait()

    harness.open_runtime(make_call("hang"), tools=[hang], config="agent: {max_seconds: 1}")
    outcome = await harness.run_turn()
    assert (outcome.status, outcome.done) == ("limit", "Cut short: hang.")
    assert "Stopped before it finished" in harness.get_events(ToolFinished)[0].text


async def test_read_only_calls_run_concurrently_and_others_sequentially(harness):
    barrier = asyncio.Barrier(3)
    order = []

    @tool(read_only=True)
    async def read(n: int):
        await barrier.wait()
        return n

    @tool
    async def write(n: int):
        order.append(n)
        await asyncio.sleep(0.01)
        order.append(n)
        return n

    calls = [
        make_call("write", n=0),
        *(make_call("read", n=n) for n in (1, 2, 3)),
        make_call("write", n=4),
        make_call("write", n=5),
    ]
    harness.open_runtime(calls, "Done.", tools=[read, write])
    await harness.run_turn()
    assert harness.model.results == list("012345")
    assert order == [0, 0, 4, 4, 5, 5]


async def test_only_message_from_same_actor_steers_turn(harness):
    @tool
    async def work():
        harness.runtime.submit(harness.conversation_id, Input("from a guest", actor=Actor("chat:7", "guest")))
        harness.runtime.submit(harness.conversation_id, Input("in French, please"))
        return "ok"

    harness.open_runtime(make_call("work"), "Voilà.", tools=[work])
    assert (await harness.run_turn()).text == "Voilà."
    assert harness.model.requests[1].messages[-1].text == "in French, please"


async def test_stop_interrupts_turn_and_skips_remaining_calls(harness):
    @tool
    async def hang():
        harness.runtime.stop_turn(harness.conversation_id)
        await asyncio.Event().wait()

    harness.open_runtime([make_call("hang"), make_call("hang")], "Here.", tools=[hang])
    assert (await harness.run_turn()).status == "interrupted"
    assert (await harness.run_turn("Still there?")).text == "Here."
    assert harness.model.results[1] == "Not run: the turn ended."


async def test_repeated_idempotency_key_returns_first_outcome(harness):
    runtime = harness.open_runtime("First.", "Second.")
    answers = [
        (await runtime.submit_and_wait(harness.conversation_id, Input("Hi"), key="update:1")).text for _ in range(2)
    ]
    assert answers == ["First.", "First."]


async def test_call_that_needs_approval_is_denied_in_unattended_turn(harness):
    harness.open_runtime(make_call("launch"), "I could not.", tools=[launch])
    await harness.run_turn()
    assert harness.model.results[0].startswith("Refused")


async def test_pending_approval_survives_restart_and_accepts_one_answer_from_owner(harness):
    first = harness.open_runtime(make_call("launch"), tools=[launch])
    asked = await harness.run_until_question()
    conversation_id = harness.conversation_id
    await first.close()
    runtime = harness.open_runtime("Launched.", tools=[launch])
    with pytest.raises(UsageError):
        runtime.submit_answer(conversation_id, Answered(asked.nonce, actor=Actor("chat:7", "member")))
    with pytest.raises(NotFoundError):
        runtime.submit_answer(conversation_id, Answered("another"))
    runtime.submit_answer(conversation_id, Answered(asked.nonce))
    with pytest.raises(NotFoundError):
        runtime.submit_answer(conversation_id, Answered(asked.nonce))
    async for item in runtime.subscribe(conversation_id):
        if isinstance(getattr(item, "event", None), TurnEnded):
            break
    assert harness.model.results == ["launched"]


async def test_a_message_instead_of_an_approval_declines_it(harness):
    harness.open_runtime(make_call("launch"), "Fine.", tools=[launch])
    await harness.run_until_question()
    assert (await harness.run_turn("No, wait.")).text == "Fine."
    assert "did not agree" in harness.model.results[0]
