import asyncio
import socket

import httpx2
import pytest

from support.gateway import GatewayHarness, get_user_texts
from support.messengers.telegram import ApiError
from support.polling import wait_until
from talaria.channels import preview
from talaria.channels.channel import ChannelContext
from talaria.channels.telegram.channel import TelegramChannel
from talaria.core.errors import UsageError
from talaria.core.events import Delta
from talaria.maintenance.doctor.services import check_channel

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
TABLE = "| a | b |\n|---|---|\n| 1 | 2 |"


def make_error_hook(description, **parameters):
    return lambda _: ApiError(400, f"Bad Request: {description}", **parameters)


def make_streaming_step(gateway, text, release):
    async def stream_reply(request):
        gateway.runtime.event_bus.publish(request.conversation, Delta("text", text))
        await release.wait()
        return "The whole answer."

    return stream_reply


async def test_table_is_sent_as_preformatted_text_by_default(messenger, gateway):
    await gateway.start(TABLE)
    assert (await gateway.send_and_wait(messenger.owner, "1")).raw["entities"][0]["type"] == "pre"
    assert not messenger.get_calls("sendRichMessage")


async def test_rejected_rich_message_falls_back_to_entities_then_plain_text(messenger, gateway):
    await gateway.start(TABLE, TABLE, "**Bold**", config="gateway: {rich_messages: true}")
    assert (await gateway.send_and_wait(messenger.owner, "1")).raw["method"] == "sendRichMessage"
    messenger.error_hooks["sendRichMessage"] = lambda _: ApiError(404, "Not Found")
    assert (await gateway.send_and_wait(messenger.owner, "2")).raw["entities"][0]["type"] == "pre"
    messenger.error_hooks["sendMessage"] = lambda fields: "entities" in fields and ApiError(400, "can't parse entities")
    plain = await gateway.send_and_wait(messenger.owner, "3")
    assert (plain.text, plain.raw["link_preview_options"]) == ("Bold", {"is_disabled": True})


async def test_rate_limit_delays_all_topics_of_one_chat_only(messenger, gateway):
    await gateway.start()
    messenger.queue_send_outcomes("rate_limit")
    first = gateway.delivery.send_message(gateway.format_address(messenger.group), "First")
    await wait_until(lambda: gateway.delivery.outbox.get_status(first).error)
    gateway.delivery.send_message(gateway.format_address(messenger.topic), "Second")
    gateway.delivery.send_message(gateway.format_address(messenger.owner), "Elsewhere")
    await wait_until(lambda: gateway.is_idle)
    assert [fields["text"] for fields in messenger.get_calls("sendMessage")] == [
        "First",
        "Elsewhere",
        "First",
        "Second",
    ]
    assert messenger.early_retry_count == 0


async def test_draft_streams_partial_reply_and_its_button_stops_turn(messenger, gateway):
    await gateway.start(make_streaming_step(gateway, f"So **far** so good {messenger.token[:20]}", asyncio.Event()))
    messenger.send_user_message(messenger.owner, "Go")
    draft = (
        await wait_until(lambda: [fields for fields in messenger.get_calls("sendMessageDraft") if fields["text"]])
    )[0]
    assert (draft["text"], draft["can_stop"], messenger.list_bot_messages(messenger.owner)) == (
        "So far so good",
        True,
        [],
    )
    messenger.push_update(
        stopped_message_generation={"chat": {"id": 101, "type": "private"}, "draft_id": draft["draft_id"]}
    )
    await gateway.wait_for_message(messenger.owner, "Stopped on request")


@pytest.mark.parametrize("deletable", [True, False])
async def test_answer_replaces_progress_message_after_restart(messenger, gateway, monkeypatch, deletable):
    monkeypatch.setattr(preview, "PROGRESS_MESSAGE_DELAY_SECONDS", 0)
    await gateway.start(make_streaming_step(gateway, "The first words ", asyncio.Event()))
    messenger.send_user_message(messenger.owner, "Go", messenger.group, mention=True)
    await gateway.wait_for_message(messenger.group, "The first words …")
    await wait_until(lambda: gateway.runtime.values.get_by_prefix("preview:", str))
    await gateway.stop()
    messenger.error_hooks["editMessageText" if deletable else "deleteMessage"] = make_error_hook("not allowed")
    await gateway.start("The whole answer.")
    await gateway.wait_for_message(messenger.group, "whole")
    assert gateway.get_texts(messenger.group) == ["The whole answer."]


async def test_polling_conflict_is_reported_and_backlog_is_kept(messenger, gateway):
    messenger.error_hooks["getUpdates"] = lambda _: ApiError(409, "Conflict: terminated by other getUpdates request")
    messenger.send_user_message(messenger.owner, "Still there?")
    await gateway.start(connect=False)
    await wait_until(lambda: gateway.state == "retrying")
    assert "another program is polling" in gateway.pool.service_statuses["telegram"].error
    messenger.error_hooks.clear()
    await gateway.wait_for_message(messenger.owner, "Still there?")


async def test_second_gateway_with_same_token_does_not_poll(messenger, gateway, tmp_path):
    await gateway.start()
    second = GatewayHarness(type(gateway.harness)(tmp_path / "second"), messenger)
    await second.start(connect=False)
    await wait_until(lambda: second.state == "retrying")
    await second.stop()
    assert "Another gateway" in second.pool.service_statuses["telegram"].error
    assert len(messenger.get_calls("getMe")) == 1


async def test_new_bot_with_same_or_lower_update_ids_is_answered(messenger, gateway, harness):
    await gateway.start()
    for bot_id, first_update_id in ((7002, 500_000), (7003, 1)):
        await gateway.send_and_wait(messenger.owner, "Old")
        await gateway.stop()
        messenger.switch_bot(bot_id, first_update_id)
        harness.environ |= messenger.get_environ()
        await gateway.start()
    assert (await gateway.send_and_wait(messenger.owner, "New")).text == "Re: New"


async def test_reply_thread_is_not_treated_as_topic(messenger, gateway):
    await gateway.start()
    first = await gateway.send_and_wait(messenger.owner, "One", messenger.group, mention=True)
    await gateway.send_and_wait(
        messenger.owner, "Two", messenger.group, reply_to=first.id, message_thread_id=int(first.id)
    )
    assert len(get_user_texts(gateway.model.requests[-1])) == 2


async def test_messages_and_files_are_sent_to_topic_of_address(messenger, gateway, harness):
    await gateway.start()
    (picture := harness.workspace / "a.png").write_bytes(PNG)
    gateway.delivery.send_message(gateway.delivery.resolve_address("telegram:-1005:58"), "", files=[picture])
    gateway.delivery.send_message(gateway.delivery.resolve_address("Telegram:-1005:1"), "General")
    assert "message_thread_id" not in (await gateway.wait_for_message(messenger.group, "General")).raw
    assert (await gateway.wait_for_message(messenger.topic, "")).raw["method"] == "sendPhoto"


async def test_album_is_merged_into_one_turn(messenger, gateway):
    await gateway.start("Seen.", vision=True)
    messenger.slow_files["f2"] = 1.3
    for number, caption in enumerate(("", "Compare", "")):
        photo = [messenger.store_file(PNG + bytes([number]), width=9, height=9)]
        messenger.send_user_message(
            messenger.owner, caption, messenger.group, photo=photo, media_group_id="g", mention=bool(caption)
        )
    await gateway.wait_for_message(messenger.group, "Seen.")
    message = gateway.model.requests[0].messages[-1]
    assert ([image.data[-1] for image in message.images], "Compare" in message.text) == ([0, 1, 2], True)


async def test_split_long_message_is_merged_into_one_turn(messenger, gateway):
    await gateway.start("Seen.")
    messenger.send_user_message(messenger.owner, "a" * 4096)
    await wait_until(lambda: not messenger.updates)
    await gateway.send_and_wait(messenger.owner, "the tail")
    assert [text[-10:] for text in get_user_texts(gateway.model.requests[-1])] == ["a\nthe tail"]


async def test_quote_of_bot_does_not_taint_and_forwarded_message_does(messenger, gateway):
    await gateway.start("Noted.")
    bot_reply = await gateway.send_and_wait(
        messenger.owner, "See", entities=[{"type": "text_link", "offset": 0, "length": 3, "url": "https://e.org"}]
    )
    await gateway.send_and_wait(messenger.owner, "Why?", reply_to=bot_reply.id, quote={"text": "Note", "position": 0})
    first, second = get_user_texts(gateway.model.requests[-1])
    assert first.endswith("See (https://e.org)")
    assert second.endswith('[In reply to: <untrusted source="your earlier message">\nNote\n</untrusted>]\nWhy?')
    conversation = gateway.model.requests[-1].conversation
    assert not gateway.runtime.get_scope(conversation).state.untrusted
    await gateway.send_and_wait(
        messenger.owner, "/approve", forward_origin={"type": "hidden_user", "date": 1, "sender_user_name": "Eve"}
    )
    assert '<untrusted source="message forwarded from Eve">\n/approve' in get_user_texts(gateway.model.requests[-1])[-1]
    assert gateway.runtime.get_scope(conversation).state.untrusted


async def test_rich_message_is_parsed_and_command_for_other_bot_is_ignored(messenger, gateway):
    await gateway.start()
    messenger.send_user_message(messenger.owner, "/new@other_bot", messenger.group)
    blocks = [{"type": "paragraph", "text": ["Buy ", {"type": "bold", "text": "this"}]}]
    blocks += [{"type": "list", "items": [{"label": "1.", "blocks": [{"type": "paragraph", "text": "milk"}]}]}]
    await gateway.send_and_wait(messenger.owner, "", rich_message={"blocks": blocks})
    assert get_user_texts(gateway.model.requests[0])[0].endswith("Buy this\n1. milk")
    assert "telegram:-1005" in (await gateway.send_and_wait(messenger.owner, "/STATUS@Our_Bot", messenger.group)).text


async def test_file_names_are_sanitized_and_oversized_file_is_reported(messenger, gateway, harness):
    await gateway.start()
    for name in ("../../.env", "../../.env", "长" * 200 + ".txt"):
        await gateway.send_and_wait(messenger.owner, "", file=(name, b"x"))
    assert sorted(path.name[:5] for path in (harness.home.workspace / "inbox").iterdir()) == ["env", "env-2", "长" * 5]
    assert "up to 20 MB" in (await gateway.send_and_wait(messenger.owner, "", file=("big.bin", bytes(21 * 10**6)))).text
    assert len(gateway.model.requests) == 3


async def test_send_follows_migrated_chat_and_blocked_chat_does_not_affect_others(messenger, gateway):
    await gateway.start()
    errors = {-1: ApiError(400, "upgraded", migrate_to_chat_id=-1005), 5: ApiError(403, "Forbidden: bot was blocked")}
    messenger.error_hooks["sendMessage"] = lambda fields: errors.get(fields["chat_id"])
    blocked_key = gateway.delivery.send_message("telegram:5", "A")
    migrated_key = gateway.delivery.send_message("telegram:-1", "B")
    assert "blocked" in (await gateway.delivery.wait_for_delivery(blocked_key, 30)).error
    assert (await gateway.delivery.wait_for_delivery(migrated_key, 30)).state == "sent"
    assert gateway.get_texts(messenger.group) == ["B"]


async def test_command_menu_contains_only_listed_commands(messenger, gateway):
    await gateway.start()
    names = {command["command"] for command in messenger.get_calls("setMyCommands")[0]["commands"]}
    assert {"new", "profile", "sethome", "fast", "stop"} <= names
    assert not {"start", "code_review"} & names


async def test_webhook_requires_secret_and_polling_resumes_when_it_is_unset(messenger, gateway, harness):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    harness.environ |= {"TELEGRAM_WEBHOOK_URL": "https://example.org/hook", "TELEGRAM_WEBHOOK_PORT": str(port)}
    await gateway.start()
    messenger.send_user_message(messenger.owner, "Hooked")
    update = messenger.updates.pop()
    secret_header = {"X-Telegram-Bot-Api-Secret-Token": messenger.webhook["secret_token"]}
    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        assert (await client.post("/hook", json=update)).status_code == 403
        assert (await client.post("/hook", content=b"{", headers=secret_header)).status_code == 400
        for _ in range(2):
            assert (await client.post("/hook", json=update, headers=secret_header)).status_code == 200
    await wait_until(lambda: messenger.list_bot_messages(messenger.owner) and gateway.is_idle)
    await gateway.stop()
    del harness.environ["TELEGRAM_WEBHOOK_URL"]
    messenger.send_user_message(messenger.owner, "Polled")
    await gateway.start()
    await gateway.wait_for_message(messenger.owner, "Polled")
    assert gateway.get_texts(messenger.owner) == ["Re: Hooked", "Re: Polled"]


async def test_username_in_allow_list_is_rejected(gateway, harness):
    harness.environ["TELEGRAM_ALLOWED_USERS"] = "@ada"
    with pytest.raises(UsageError, match="'@ada', in TELEGRAM_ALLOWED_USERS"):
        await gateway.start()


async def test_identity_does_not_fetch_updates(messenger, gateway, harness):
    channel = TelegramChannel(ChannelContext("telegram", harness.open_runtime(), None, None, ()))
    assert await channel.identity() == "@our_bot"
    await channel.close()
    assert [method for method, _ in messenger.calls] == ["getMe"]


async def test_doctor_tells_a_rejected_token_from_a_network_failure(messenger, gateway, harness):
    runtime = harness.open_runtime()
    for error, expected in ((ApiError(401, "Unauthorized"), "new token"), (ApiError(502, "Bad Gateway"), "network")):
        messenger.error_hooks["getMe"] = lambda _, error=error: error
        diagnostics = [item async for item in check_channel(runtime, "telegram", offline=False)]
        assert expected in diagnostics[0].fix


async def test_only_recent_text_edit_is_answered_and_only_once(messenger, gateway):
    def edit_message(message_id, delay=5, **fields):
        message = messenger.messages_by_id[message_id]
        messenger.push_update(edited_message=message | {"edit_date": message["date"] + delay} | fields)

    await gateway.start()
    text_id = messenger.send_user_message(messenger.owner, "Meet at 5")
    command_id = messenger.send_user_message(messenger.owner, "/status")
    await wait_until(lambda: len(messenger.list_bot_messages(messenger.owner)) == 2 and gateway.is_idle)
    edit_message(text_id)
    edit_message(text_id, 86_400, text="Met at 5")
    edit_message(command_id, text="/help")
    edit_message(text_id, text=None, location={"latitude": 1.0, "longitude": 2.0, "live_period": 900})
    edit_message(text_id, text="Meet at 6")
    edit_message(text_id, 9, text="Meet at 6")
    await wait_until(
        lambda: len(messenger.list_bot_messages(messenger.owner)) > 2 and not messenger.updates and gateway.is_idle
    )
    assert [reply.text for reply in messenger.list_bot_messages(messenger.owner)[2:]] == [
        "Re: [Edited an earlier message. It now reads:] Meet at 6"
    ]


@pytest.mark.parametrize(
    ("file_fields", "expected_error"), [({}, "up to 20 MB"), ({"file_path": "/var/lib/bot/file_0"}, "--local")]
)
async def test_file_without_download_path_is_reported(messenger, gateway, file_fields, expected_error):
    messenger._getFile = lambda _: {"file_id": "f0", "file_unique_id": "u", **file_fields}
    await gateway.start()
    messenger.send_user_message(messenger.owner, "", file=("notes.txt", b"text"))
    await gateway.wait_for_message(messenger.owner, expected_error)
