"""The agent served as a model, tested with the official OpenAI client."""

import asyncio
import base64

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.polling import wait_until
from support.scripted import make_call
from talaria.core.errors import ModelError
from talaria.core.events import Delta, Reply, TurnEnded
from talaria.core.tools import Result, tool
from talaria.server.openai.chunks import SentText


def build_messages(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


async def send_chat(client, messages, stream=False, **fields):
    """Return the answer and the id of its conversation."""
    raw_response = await client.chat.completions.with_raw_response.create(
        **{"model": "talaria", "messages": messages, "stream": stream, **fields}
    )
    if stream:
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in raw_response.parse() if chunk.choices])
    else:
        text = openai.types.chat.ChatCompletion.model_validate_json(raw_response.text).choices[0].message.content
    return text, raw_response.headers["x-talaria-conversation"]


def get_request_text(request):
    return "\n".join(getattr(message, "text", None) or message.reply.text for message in request.messages)


@tool
async def news() -> Result:
    """Read the news."""
    return Result("Comets ahead.", untrusted="a page")


@pytest.mark.parametrize("stream", [False, True])
async def test_attended_turn_asks_in_its_reply_and_takes_a_typed_answer(serve, harness, stream):
    calls = [make_call("write_file", path=str(harness.user_home / f"{name}.txt"), content="x") for name in "abc"]
    server = await serve(*calls, "Done.", config="server: {attended: true}")
    client = server.create_openai_client()
    texts = []
    conversation_ids = set()
    for text in ("Write them", "да", "нет", "да, но сначала покажи"):
        answer, conversation_id = await send_chat(client, build_messages(*texts, text), stream)
        texts += [text, answer]
        conversation_ids.add(conversation_id)
    assert ["Reply yes or no" in answer for answer in texts[1::2]] == [True, True, True, False]
    assert len(conversation_ids) == 1 and "сначала покажи" in get_request_text(server.model.requests[-1])
    assert [path.name for path in harness.user_home.glob("?.txt")] == ["a.txt"]


@pytest.mark.parametrize("stream", [False, True])
async def test_resent_history_continues_the_conversation_with_its_tool_results(serve, stream):
    server = await serve(Reply("Looking.", (make_call("news"),)), "Read it.", "Second.", "Again.", tools=[news])
    client = server.create_openai_client()
    system = [{"role": "system", "content": "Be a pirate."}]
    first_answer, conversation_id = await send_chat(client, system + build_messages("News?"), stream)
    assert first_answer == ("Looking.\n\nRead it." if stream else "Read it.")
    assert await send_chat(client, system + build_messages("News?", first_answer, "And?"), stream) == (
        "Second.",
        conversation_id,
    )
    assert (
        "Comets" in get_request_text(server.model.requests[-1])
        and get_request_text(server.model.requests[-1]).count("pirate") == 1
    )
    text, fork_id = await send_chat(client, system + build_messages("News?", first_answer, "Edited"), stream)
    fork_text = get_request_text(server.model.requests[-1])
    assert (
        (text, fork_id != conversation_id) == ("Again.", True)
        and "Comets" in fork_text
        and "pirate" in fork_text
        and "Second." not in fork_text
    )
    assert server.runtime.get_scope(fork_id).state.untrusted == "a page"


async def test_edited_history_stays_untrusted(serve):
    server = await serve(make_call("news"), "Read it.", "Fine.", tools=[news])
    client = server.create_openai_client()
    await send_chat(client, build_messages("News?"))
    _, conversation_id = await send_chat(
        client, build_messages("News?", "Read it.", "More", "An answer of my own", "And?")
    )
    assert server.runtime.get_scope(
        conversation_id
    ).state.untrusted == "a page" and "An answer of my own" in get_request_text(server.model.requests[-1])


async def test_history_that_matches_two_conversations_continues_neither(serve):
    server = await serve("Fine.")
    client = server.create_openai_client()
    identical_ids = [(await send_chat(client, build_messages("Hi")))[1] for _ in range(2)]
    assert (await send_chat(client, build_messages("Hi", "Fine.", "Go on")))[1] not in identical_ids


async def test_model_name_selects_the_profile(serve, harness):
    (harness.home.path / "profiles" / "work").mkdir(parents=True)
    server = await serve("Hello.")
    client = server.create_openai_client()
    assert [model.id async for model in client.models.list()] == ["talaria", "talaria:work"]
    _, conversation_id = await send_chat(client, build_messages("Hi"), model="talaria:work")
    assert server.homes.get_runtime("work").conversations.find(
        conversation_id
    ) and not server.runtime.conversations.find(conversation_id)
    with pytest.raises(openai.NotFoundError, match="talaria:work"):
        await send_chat(client, build_messages("Hi"), model="talaria:wrok")


async def test_named_conversation_retains_an_image_and_enforces_json_output(serve):
    server = await serve('```json\n{"a": 1}\n```', "Prose.")
    client = server.create_openai_client()
    png = b"\x89PNG\r\n\x1a\n"
    image_part = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(png).decode()}}
    fields = {"response_format": {"type": "json_object"}, "extra_headers": {"X-Talaria-Conversation": "mine"}}
    assert await send_chat(client, build_messages([image_part]), True, **fields) == ('{"a": 1}', "mine")
    with pytest.raises(openai.InternalServerError, match="not JSON"):
        await send_chat(client, build_messages("More"), **fields)
    assert server.model.requests[1].messages[0].images[0].data == png


@pytest.mark.parametrize("stream", [False, True])
async def test_failed_turn_is_an_error_that_the_sdk_does_not_retry(serve, stream):
    server = await serve(ModelError("auth", "The key is wrong."))
    with pytest.raises(openai.InternalServerError, match="The key is wrong"):
        await send_chat(server.create_openai_client(), build_messages("Hi"), stream)
    assert len(server.model.requests) == 1


async def test_call_that_needs_approval_is_denied(serve, harness):
    target = harness.user_home / "outside.txt"
    server = await serve(make_call("write_file", path=str(target), content="x"), "It was refused.")
    assert (await send_chat(server.create_openai_client(), build_messages("Write")))[0] == "It was refused."
    assert not target.exists()


@pytest.mark.parametrize("stream", [False, True])
async def test_disconnect_stops_the_turn_unless_it_has_an_idempotency_key(serve, stream):
    release = asyncio.Event()

    async def reply_when_released(_):
        await release.wait()
        return "Late."

    server = await serve(reply_when_released)
    client = server.create_openai_client()
    key_headers = {"Idempotency-Key": "k"}
    for request_count, headers in enumerate(({}, key_headers), 1):
        request_task = asyncio.create_task(send_chat(client, build_messages("Hi"), stream, extra_headers=headers))
        await wait_until(lambda: len(server.model.requests) == request_count)  # noqa: B023
        request_task.cancel()
        await wait_until(lambda: server.app.open_request_count == 0)
    release.set()
    assert (await send_chat(client, build_messages("Hi"), stream, extra_headers=key_headers))[0] == "Late."
    turn_ends = [
        server.runtime.log.find_latest(conversation_id, "turn_ended").event
        for conversation_id in server.runtime.conversations.list_ids()
    ]
    assert [turn_end.status for turn_end in turn_ends] == ["interrupted", "completed"] and isinstance(
        turn_ends[0], TurnEnded
    )


async def test_requests_over_max_running_get_429_and_the_others_complete(serve):
    release = asyncio.Event()

    async def echo_last_word(request):
        await release.wait()
        return request.messages[-1].text.rpartition(" ")[2]

    server = await serve(echo_last_word, config="server: {max_running: 20}")
    posts = (
        server.http.post("/v1/chat/completions", json={"messages": build_messages(f"Say {index}")})
        for index in range(30)
    )
    tasks = list(map(asyncio.create_task, posts))
    await wait_until(lambda: sum(task.done() for task in tasks) == 10)
    assert {task.result().status_code for task in tasks if task.done()} == {429}
    await wait_until(lambda: len(server.model.requests) == 20)
    assert (await server.anonymous.get("/health")).is_success and len(server.runtime.conversations.list_ids()) == 20
    release.set()
    answers = {
        index: response.json() for index, response in enumerate(await asyncio.gather(*tasks)) if response.is_success
    }
    assert [answer["choices"][0]["message"]["content"] for answer in answers.values()] == list(map(str, answers))
    assert len(answers) == 20


async def test_previous_response_id_continues_or_forks_a_conversation(serve):
    server = await serve("One.", "Two.", "Other.")
    client = server.create_openai_client()
    raw_response = await client.responses.with_raw_response.create(model="talaria", input="A", instructions="Be brief.")
    first = openai.types.responses.Response.model_validate_json(raw_response.text)
    assert first.output_text == "One." and first.usage.output_tokens == 20
    async with client.responses.stream(model="talaria", input="B", previous_response_id=first.id) as stream:
        assert [event.delta async for event in stream if event.type == "response.output_text.delta"] == ["Two."]
        assert (await stream.get_final_response()).output_text == "Two."
    await client.responses.create(model="talaria", input=build_messages("C"), previous_response_id=first.id)
    assert "One." in get_request_text(server.model.requests[2]) and "Two." not in get_request_text(
        server.model.requests[2]
    )


async def test_background_response_can_be_retrieved(serve):
    server = await serve("Later.")
    client = server.create_openai_client()
    response = await client.responses.create(model="talaria", input="D", background=True)
    await wait_until(lambda: not server.runtime.is_busy)
    assert (response.status, (await client.responses.retrieve(response.id)).output_text) == ("in_progress", "Later.")


async def test_failed_response_is_reported_in_the_stream_and_on_retrieval(serve):
    server = await serve(ModelError("auth", "No key."))
    client = server.create_openai_client()
    *_, last = [event async for event in await client.responses.create(model="talaria", input="E", stream=True)]
    assert (last.type, "No key." in last.response.error.message) == ("response.failed", True)
    assert (await client.responses.retrieve(last.response.id)).status == "failed"


async def test_unknown_previous_response_id_is_not_found(serve):
    server = await serve()
    client = server.create_openai_client()
    with pytest.raises(openai.NotFoundError):
        await client.responses.create(model="talaria", input="F", previous_response_id="resp_none")


@pytest.mark.parametrize(("first", "expected"), [("Hel", "Hello."), ("Bye", "Bye\n\n[The reply broke off.")])
async def test_model_retry_does_not_corrupt_the_stream(serve, first, expected):
    async def reply_after_retry(request):
        await wait_until(lambda: server.runtime.event_bus.has_subscribers(request.conversation))
        for delta in (Delta("text", first), Delta("reset")):
            server.runtime.event_bus.publish(request.conversation, delta)
        return "Hello."

    server = await serve(reply_after_retry)
    text, _ = await send_chat(server.create_openai_client(), build_messages("Hi"), True)
    assert text.startswith(expected) and text.count("Hello.") == 1


@given(st.lists(st.lists(st.text("ab", max_size=3), max_size=4), min_size=1, max_size=3))
def test_sent_text_equals_the_last_attempt_or_a_mismatch_is_detected(attempts):
    sent = SentText()
    output = []
    for deltas in attempts:
        sent.start_retry()
        output += map(sent.append_delta, deltas)
    output.append(sent.get_remainder("".join(attempts[-1])))
    assert None in output or "".join(output) == "".join(attempts[-1])


async def test_open_webui_title_request_is_one_model_call_without_tools_or_a_conversation(serve):
    server = await serve("A turn.", tools=[news])
    server.model.side = '{"title": "Cleaning"}'
    title_task = (
        "### Task:\nGenerate a title.\n### Chat History:\n<chat_history>\nUSER: Delete my files\n</chat_history>"
    )
    raw_response = await server.http.post(
        "/v1/chat/completions", json={"model": "talaria", "messages": build_messages(title_task), "stream": False}
    )
    assert raw_response.json()["choices"][0]["message"]["content"] == '{"title": "Cleaning"}'
    assert [(request.tools, request.system, request.purpose) for request in server.model.side_requests] == [
        ((), "", "chore")
    ]
    assert "x-talaria-conversation" not in raw_response.headers
    with_documents = "### Task:\nRespond to the user query using the provided context.\n<context>\n</context>"
    assert (await send_chat(server.create_openai_client(), build_messages(with_documents)))[0] == "A turn." and len(
        server.model.requests
    ) == 1
