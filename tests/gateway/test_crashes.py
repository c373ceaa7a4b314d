"""A crash loop fails only the turn that causes it, and lost replies are reported to the chat."""

import asyncio
import threading
from functools import partial

import pytest

from support import soak
from support.gateway import get_user_texts
from support.message_status import MessageStatuses
from support.messengers.telegram import ApiError
from support.polling import wait_until
from support.provider import RawStream, Reply
from support.runtime_harness import ExtraToolsFeature
from support.scripted import ScriptedModel, get_latest_results, make_call
from talaria import tool
from talaria.app.factory import create_runtime
from talaria.channels import sender
from talaria.core.events import Input, Resumed
from talaria.runtime import crash_recovery
from talaria.runtime.pool import RuntimePool


@pytest.fixture(autouse=True)
def shorten_stagger_delay(monkeypatch):
    monkeypatch.setattr(crash_recovery, "_STAGGER_SECONDS", 0.02)


async def block_forever(_):
    await asyncio.Event().wait()


def get_turn_status(runtime, conversation_id):
    turn_end = runtime.log.find_latest(conversation_id, "turn_ended")
    return turn_end and turn_end.event.status


@pytest.mark.parametrize("profile", ["default", "other"])
async def test_turn_that_crashes_process_does_not_fail_other_turns(harness, profile):
    (harness.home.path / "profiles" / "other").mkdir(parents=True)
    crashed = asyncio.Event()
    profile_by_conversation = {"guilty": "default", "one": profile, "two": profile}

    @tool(read_only=True)
    async def crash():
        crashed.set()
        await block_forever(None)

    @tool(read_only=True)
    async def look():
        await asyncio.sleep(0.2)  # slower than the crash
        return "Seen."

    def choose_reply(request):
        return (
            "Done."
            if get_latest_results(request)
            else make_call("crash" if "guilty" in get_user_texts(request)[-1] else "look")
        )

    runtime_factory = partial(
        create_runtime, model=ScriptedModel(choose_reply), features=[partial(ExtraToolsFeature, tools=[crash, look])]
    )
    for _ in range(7):
        pool = RuntimePool(harness.home, create_runtime=runtime_factory)

        def get_statuses(pool=pool):
            return [
                get_turn_status(pool.get_runtime(key), conversation_id)
                for conversation_id, key in profile_by_conversation.items()
            ]

        for conversation_id, key in profile_by_conversation.items():
            pool.submit(
                key,
                pool.get_runtime(key).create_conversation("api", id=conversation_id).id,
                Input(conversation_id),
                conversation_id,
            )
        await wait_until(lambda get_statuses=get_statuses: crashed.is_set() or all(get_statuses()))
        statuses = get_statuses()
        await pool.close()
        crashed.clear()
    assert statuses == ["failed", "completed", "completed"]


async def simulate_crashes(harness, conversation_ids, crash_count):
    for _ in range(crash_count):
        runtime = harness.open_runtime(block_forever)
        for conversation_id in conversation_ids:
            runtime.submit(
                runtime.create_conversation("api", id=conversation_id).id, Input(conversation_id), conversation_id
            )
        await wait_until(lambda: len(harness.model.requests) == len(conversation_ids))
        await runtime.close()


@pytest.mark.parametrize(("crashes", "status"), [(11, "completed"), (12, "failed")])
async def test_crash_during_model_call_counts_half_toward_limit(harness, crashes, status):
    await simulate_crashes(harness, ["only"], crashes)
    assert (await harness.open_runtime("Done.").submit_and_wait("only", Input("only"), "only")).status == status


async def test_turn_waiting_for_isolation_gains_no_crash_count_and_can_be_stopped(harness):
    await simulate_crashes(harness, ["first", "second"], 6)
    runtime = harness.open_runtime(block_forever)
    await runtime.recover_work()
    (request,) = await wait_until(lambda: harness.model.requests)
    waiting_id = "second" if get_user_texts(request)[-1].endswith("first") else "first"
    runtime.stop_turn(waiting_id)
    assert await wait_until(lambda: get_turn_status(runtime, waiting_id)) == "interrupted"
    assert (runtime.get_scope(waiting_id).state.turn.resume_count, len(harness.model.requests)) == (5, 1)


@pytest.mark.parametrize("trigger", ["successful call", "timeout"])
async def test_isolation_ends_before_turn_finishes(harness, monkeypatch, trigger):
    @tool(read_only=True)
    async def look():
        return "Seen."

    await simulate_crashes(harness, ["first", "second"], 6)
    if trigger == "timeout":
        monkeypatch.setattr(crash_recovery, "MAX_ISOLATION_SECONDS", 0.05)
    steps = (block_forever,) if trigger == "timeout" else (make_call("look"), block_forever)
    await harness.open_runtime(*steps, tools=[look]).recover_work()
    assert await wait_until(lambda: len({get_user_texts(request)[-1] for request in harness.model.requests}) == 2)


async def test_turn_waiting_for_progressing_subagent_survives_repeated_crashes(harness):
    @tool(read_only=True)
    async def look(number: int):
        return f"Seen {number}."

    def choose_reply(request):
        if "Delegate" in get_user_texts(request)[0]:
            return "Done." if get_latest_results(request) else make_call("delegate_task", goal="Look around")
        if run_index == 7:
            return "Found."
        return block_forever(None) if has_tool_result(request) else make_call("look", number=run_index)

    def has_tool_result(request):
        return f"Seen {run_index}." in get_latest_results(request)

    for run_index in range(8):  # noqa: B007 (the closures above read it)
        runtime = harness.open_runtime(choose_reply, tools=[look], config="agent: {loaded_tools: [delegation]}")
        runtime.submit(runtime.create_conversation("api", id="parent").id, Input("Delegate"), "key")
        status = await wait_until(
            lambda runtime=runtime: (
                get_turn_status(runtime, "parent") or any(map(has_tool_result, harness.model.requests))
            )
        )
        await runtime.close()
    assert status == "completed"


async def test_graceful_restarts_do_not_count_as_crashes(harness):
    with soak.GatewayProcess(harness, lambda _: RawStream([b": thinking\n\n"] * 6_000, pause=0.01)) as daemon:
        daemon.api.send_user_message(daemon.api.owner, "Take your time")
        for run_index in range(2):
            daemon.start()
            assert soak.poll_until(lambda run_index=run_index: len(daemon.provider.turns) > run_index)
            daemon.process.terminate()
            daemon.process.wait()
        daemon.provider.set_responses(Reply("Done."))
        daemon.start()
        assert soak.poll_until(lambda: daemon.get_replies(daemon.api.owner)) == ["Done."]
    runtime = harness.open_runtime()
    (chat,) = (conversation for conversation in runtime.conversations.list_recent() if conversation.address)
    assert [logged.event for logged in runtime.log.read(chat.id) if isinstance(logged.event, Resumed)] == [
        Resumed(True)
    ] * 2


def test_reply_is_delivered_after_kills_during_send(harness):
    with soak.GatewayProcess(harness, lambda _: Reply("Answered ticket1.")) as daemon:
        api = daemon.api
        killed = threading.Semaphore(0)

        def kill_gateway(_):
            daemon.kill()
            killed.release()
            return ApiError(502, "It never got here.")

        api.error_hooks["sendMessage"] = kill_gateway
        api.send_user_message(api.owner, "Please ticket1")
        for _ in range(3):
            daemon.start()
            assert killed.acquire(timeout=60)
        assert MessageStatuses(harness.home.database).by_ticket == {
            "ticket1": "Turn: completed. Its message in the outbox: pending."
        }
        api.error_hooks.clear()
        daemon.start()
        assert soak.poll_until(lambda: daemon.get_replies(api.owner), 30) == ["Answered ticket1."]


@pytest.mark.parametrize("code", [400, 502])
async def test_chat_is_notified_of_undeliverable_reply(gateway, monkeypatch, code):
    messenger = gateway.messenger
    monkeypatch.setattr(sender, "DELIVERY_TIMEOUT_SECONDS", 0)
    messenger.error_hooks["sendMessage"] = lambda fields: fields["text"] == "The answer" and ApiError(code, "No")
    await gateway.start("The answer")
    assert "The answer may not have reached you" in (await gateway.send_and_wait(messenger.owner, "Go")).text


async def test_failed_failure_notice_causes_no_further_notice(gateway):
    messenger = gateway.messenger
    messenger.error_hooks["sendMessage"] = lambda _: ApiError(403, "Forbidden: bot was blocked by the user")
    await gateway.start()
    await gateway.delivery.wait_for_delivery(
        gateway.delivery.send_message(gateway.format_address(messenger.owner), "Hello"), 30
    )
    await wait_until(lambda: gateway.is_idle)
    assert len({fields["text"] for fields in messenger.get_calls("sendMessage")}) == 2
