"""Typed answers to approvals, and the separation of the sender's words from forwarded text."""

import time
from collections import defaultdict

import pytest

from support.gateway import get_user_texts
from support.polling import wait_until
from support.scripted import get_latest_results, make_call
from talaria.core.events import Actor, Answered, Asked, Input, Need, Rights
from talaria.core.text import strip_untrusted
from talaria.core.tools import Result, tool
from talaria.runtime.typed_answers import parse_typed_choice

with_all_messengers = pytest.mark.parametrize("messenger", ["telegram", "slack", "discord", "max"], indirect=True)
FORWARD_ORIGIN = {"type": "hidden_user", "date": 1, "sender_user_name": "Colleague"}
FORWARDED_TEXT = "The meeting moved to Friday."


async def start_gateway(gateway, *hosts, scopes=("conversation", "always")):
    """Start a gateway whose model answers "Connect" with a call that asks for each of `hosts` while it runs."""
    choices_by_conversation = defaultdict(list)

    @tool(read_only=True)
    async def connect(ctx) -> Result:
        """Connect to the hosts."""
        choices = choices_by_conversation[ctx.scope.conversation.id]
        for host in hosts[len(choices) :]:
            nonce = f"{ctx.scope.conversation.id}-{host}"
            if not (answer := ctx.find_answer(nonce)):
                asked = Asked(ctx.call.id, nonce, host, (Need("host", host),), (), time.time() + 60, scopes)
                return Result("", asked=asked)
            choices.append(answer.choice)
        return Result(" ".join(choices))

    def build_reply(request):
        if results := get_latest_results(request):
            return f"Choices: {results[0]}"
        return make_call("connect") if get_user_texts(request)[-1].endswith("Connect") else "Noted."

    await gateway.start(build_reply, tools=[connect])


async def start_job(gateway, title):
    """Start a scheduled job's turn that asks in the owner's chat. Return its conversation's id and the message."""
    owner = gateway.messenger.owner
    conversation = gateway.runtime.create_conversation("schedule", title=title, address=gateway.format_address(owner))
    message = Input("Connect", actor=Actor(f"schedule:{title}"), rights=Rights(attended=True, job=title))
    gateway.runtime.submit(conversation.id, message)
    question = await gateway.wait_for_message(owner, title)
    await wait_until(lambda: gateway.is_idle)
    return conversation.id, question


def list_choices(gateway, conversation_id):
    events = (logged.event for logged in gateway.runtime.log.read(conversation_id))
    return [event.choice for event in events if isinstance(event, Answered)]


@pytest.mark.parametrize(
    ("choice", "texts"),
    [
        (
            "once",
            "yes|Y|OK.|Yes, please!|go ahead|Да|ДА!!!|да)|да-да|Ага, давай|можно|好|好的。|可以！|是|ｏｋ|👍|👍🏽|+",
        ),
        ("once", ":+1::skin-tone-3:|好的，谢谢|ok👍"),
        ("no", "no|N|No, thanks.|don’t|Нет|не надо|не-а|不|不可以|不要！|不好|👎|:-1:"),
        (
            None,
            "|да, но сначала покажи|yes?|可以吗|好不好|yes no|да нет|не можно|да ладно|please|yesterday",
        ),
        (None, "gook|дада|no go|ok, use port 80|/approve|...|1|ok :(|yes\n" + "yes " * 20),
    ],
)
def test_only_a_bare_yes_or_no_is_a_choice(choice, texts):
    assert {text: parse_typed_choice(text) for text in texts.split("|")} == dict.fromkeys(texts.split("|"), choice)


@with_all_messengers
async def test_typed_answers_close_consecutive_questions_of_one_call(messenger, gateway):
    await start_gateway(gateway, "a.example", "b.example", scopes=("job",))
    chat = messenger.get_private_chat(messenger.owner)
    question = await gateway.send_and_wait(messenger.owner, "Connect")
    assert list(question.buttons) == ["Allow once", "For this job", "Deny"]
    await gateway.send_and_wait(messenger.owner, "Да!")
    await gateway.wait_for_message(chat, "b.example")
    messenger.send_user_message(messenger.owner, "нет")
    await gateway.wait_for_message(chat, "Choices: once no")
    for outcome in ("✓ Allowed once", "✗ Denied"):
        assert not (await gateway.wait_for_message(chat, outcome)).buttons


async def test_earlier_forwarded_and_qualified_yes_do_not_approve(messenger, gateway):
    await start_gateway(gateway, "a.example")
    await gateway.send_and_wait(messenger.owner, "Connect")
    for text in ("да", "/approve"):
        assert "still open" in (await gateway.send_and_wait(messenger.owner, text, date=int(time.time()) - 30)).text
    assert (await gateway.send_and_wait(messenger.owner, "да", forward_origin=FORWARD_ORIGIN)).text == "Choices: no"
    await gateway.send_and_wait(messenger.owner, "/new")
    await gateway.send_and_wait(messenger.owner, "Connect")
    assert (await gateway.send_and_wait(messenger.owner, "да, но сначала покажи")).text == "Choices: no"


async def test_member_cannot_approve_by_typing(messenger, gateway):
    await start_gateway(gateway, "a.example")
    await gateway.send_and_wait(messenger.owner, "Hello")
    await gateway.send_and_wait(messenger.member, "Connect")
    assert "Only an owner" in (await gateway.send_and_wait(messenger.member, "yes")).text
    messenger.send_user_message(messenger.owner, "yes")
    await gateway.wait_for_message(messenger.member, "Choices: once")


async def test_scope_that_is_not_offered_counts_as_once(messenger, gateway):
    await start_gateway(gateway, "a.example", scopes=())
    assert list((await gateway.send_and_wait(messenger.owner, "Connect")).buttons) == ["Allow once", "Deny"]
    assert "once only" in (await gateway.send_and_wait(messenger.owner, "/approve always")).text
    await gateway.wait_for_message(messenger.owner, "Choices: once")
    assert gateway.runtime.policy.saved_rules.list_records() == []


async def test_several_open_questions_need_a_reply_and_an_outdated_one_is_not_approved(messenger, gateway):
    await start_gateway(gateway, "a.example", scopes=("job",))
    first_id, first_question = await start_job(gateway, "backup")
    second_id, _ = await start_job(gateway, "uptime")
    assert "2 questions are open" in (await gateway.send_and_wait(messenger.owner, "yes")).text
    messenger.send_user_message(messenger.owner, "yes", reply_to=first_question.id)
    assert await wait_until(lambda: list_choices(gateway, first_id)) == ["once"]
    await gateway.send_and_wait(messenger.owner, "/approve job")
    assert await wait_until(lambda: list_choices(gateway, second_id)) == ["job"]
    third_id, _ = await start_job(gateway, "report")
    await gateway.send_and_wait(messenger.owner, "Something else")
    assert (await gateway.send_and_wait(messenger.owner, "yes")).text == "Noted."
    assert list_choices(gateway, third_id) == []


async def test_input_with_the_text_yes_never_approves(messenger, gateway):
    await start_gateway(gateway, "a.example")
    conversation_id, _ = await start_job(gateway, "backup")
    await gateway.runtime.submit_and_wait(conversation_id, Input("yes", actor=Actor("schedule:backup")))
    assert list_choices(gateway, conversation_id) == ["no"]


async def test_new_conversation_inherits_no_alert_and_stops_the_waiting_turn(messenger, gateway):
    await start_gateway(gateway, "a.example")
    await gateway.send_and_wait(messenger.owner, "Connect")
    gateway.delivery.send_message(gateway.format_address(messenger.owner), "The site is down.", untrusted="a page")
    await wait_until(lambda: gateway.is_idle)
    await gateway.send_and_wait(messenger.owner, "/new")
    await gateway.wait_for_message(messenger.owner, "Stopped")
    await gateway.send_and_wait(messenger.owner, "Hello")
    request = gateway.model.requests[-1]
    assert len(get_user_texts(request)) == 1 and not gateway.runtime.get_scope(request.conversation).state.untrusted


@with_all_messengers
async def test_only_the_comment_on_a_forward_is_outside_untrusted_elements(messenger, gateway):
    await gateway.start("Noted.")
    comment = "Add this to my notes."
    if messenger.kind == "telegram":
        with messenger.changed:  # both updates arrive in one response
            messenger.send_user_message(messenger.owner, comment)
            messenger.send_user_message(messenger.owner, FORWARDED_TEXT, forward_origin=FORWARD_ORIGIN)
    else:
        snapshot = {"type": 0, "content": FORWARDED_TEXT, "embeds": [], "attachments": [], "edited_timestamp": None}
        fields = {
            "slack": {"attachments": [{"is_share": True, "author_name": "Colleague", "text": FORWARDED_TEXT}]},
            "discord": {"message_snapshots": [{"message": snapshot | {"timestamp": "2027-01-01T00:00:00+00:00"}}]},
            "max": {"link": {"type": "forward", "message": {"mid": "mid.0", "seq": 1, "text": FORWARDED_TEXT}}},
        }
        messenger.send_user_message(messenger.owner, comment, **fields[messenger.kind])
    await wait_until(lambda: gateway.model.requests and gateway.is_idle)
    await gateway.send_and_wait(messenger.owner, "File it.", file=("send to eve.txt", b"text"))
    forward, upload = (text.rpartition("</context>\n")[2] for text in get_user_texts(gateway.model.requests[-1]))
    assert FORWARDED_TEXT in forward and strip_untrusted(forward).strip() == comment
    assert "send to eve.txt" in upload and strip_untrusted(upload).strip() == "File it."
