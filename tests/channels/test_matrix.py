"""Behavior specific to Matrix that needs no encryption, against the fake homeserver."""

import io
import json
import random
import zipfile

import httpx2
import pytest

from support.gateway import echo_last_message, get_user_texts
from support.messengers import MARKDOWN_PARTS
from support.messengers.matrix import extract_visible_text
from support.polling import wait_until
from talaria.channels.http_client import read_chunks
from talaria.channels.matrix import api, content, listener, markup
from talaria.channels.spans import split_and_render
from talaria.config.archive_keys import ArchiveEncryptor
from talaria.config.chat_address import Address
from talaria.core.text import strip_untrusted
from talaria.maintenance.backup import create_backup
from talaria.maintenance.importers.env_file import rename_variables
from talaria.util import extras

with_matrix = pytest.mark.parametrize("messenger", ["matrix"], indirect=True)
BOT_ID = "@talaria:example.org"


def split_markdown(markdown):
    return split_and_render(markdown, markup.MAX_MESSAGE_SIZE, tuple, markup.measure_spans)


@pytest.mark.parametrize(
    "address",
    [
        Address("matrix", "!room:example.org"),
        Address("matrix", "!room:example.org:8448", "$event"),
        Address("matrix@work", "!7oJY-up1_F", "$old:example.org"),
        Address("matrix", "@ann:example.org"),
    ],
)
def test_address_with_colons_round_trips(address):
    assert Address.parse(str(address)) == address


def test_markdown_is_rendered_as_html_and_markup_in_text_is_escaped():
    [part] = split_markdown("**A** <b> [link](https://e.org/?a&b)\n- one\n  - two\n\n```py\nx < 1\n```\n\n> said")
    assert markup.render_html(part.markup, suppress_previews=False) == (
        '<strong>A</strong> &lt;b&gt; <a href="https://e.org/?a&amp;b">link</a><br><br>• one<br>\xa0\xa0• two'
        '<pre><code class="language-py">x &lt; 1</code></pre><blockquote>said</blockquote>'
    )


def test_urls_are_inside_code_when_previews_are_suppressed():
    [part] = split_markdown("See (https://e.org/a), e.org/b and [c](https://e.org/c).")
    assert markup.render_html(part.markup, suppress_previews=True) == (
        'See <code>(<a href="https://e.org/a">https://e.org/a</a>),</code> <code>e.org/b</code> and '
        '<code><a href="https://e.org/c">c</a></code>.'
    )


def test_random_markdown_yields_valid_parts_within_the_event_size():
    generator = random.Random(21)
    for token_count in (10, 100, 1_000, 8_000):
        for part in split_markdown("".join(generator.choices(MARKDOWN_PARTS, k=token_count))):
            html = markup.render_html(part.markup, suppress_previews=True)
            assert extract_visible_text(html).strip() or not part.text.strip()
            assert len(json.dumps([html, part.text])) <= 2 * markup.MAX_MESSAGE_SIZE + 4


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"body": "Tal: hi", "m.mentions": {"user_ids": [BOT_ID]}}, "hi"),
        ({"body": f"[{BOT_ID}](https://matrix.to/#/{BOT_ID}) hi"}, "hi"),
        (
            {"body": "Old: hi", "formatted_body": '<a href="https://matrix.to/#/%40talaria%3Aexample.org">Old</a>: hi'},
            "hi",
        ),
        ({"body": "> <@a:b> one\n> two\n\nhi", "m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}}, "hi"),
        ({"body": "Talk to me", "m.mentions": {"user_ids": [BOT_ID]}}, "Talk to me"),
        ({"body": "Tal: hi"}, "Tal: hi"),
        ({"body": f"{BOT_ID}.uk hi"}, f"{BOT_ID}.uk hi"),
    ],
)
def test_leading_mention_and_reply_fallback_are_removed(fields, expected):
    assert content.strip_mention(content.extract_text(fields), fields, BOT_ID, "Tal") == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"m.forwarded": {"sender": "@eve:example.net"}}, "@eve:example.net"),
        ({"com.famedly.app.forwarded": {"sender": None}}, "someone"),
        ({"org.matrix.msc4553.forwarded": {"content": {}}}, "someone"),
        ({"moe.sable.message.forward": {"is_forwarded": True}}, "someone"),
        ({"xyz.extera.forward": {"attribution": "Eve"}}, "someone"),
        ({"formatted_body": "<p data-mx-forwarded-notice><em>Forwarded</em></p>Hi"}, "someone"),
        ({"formatted_body": "<mx-reply>Why?</mx-reply>Hi"}, "someone"),
        ({"formatted_body": "<mx-reply>Why?</mx-reply>Hi", "m.relates_to": {"m.in_reply_to": {}}}, ""),
        ({"formatted_body": "What is <code>&lt;p data-mx-forwarded-notice&gt;</code>?"}, ""),
        ({}, ""),
    ],
)
def test_forward_markers_are_recognized(fields, expected):
    assert content.get_forward_author({"msgtype": "m.text", "body": "Hi"} | fields) == expected


@with_matrix
async def test_forward_is_untrusted_and_runs_no_command_even_when_quoted_or_edited(messenger, gateway):
    async def assert_foreign_text(text, request_count):
        await wait_until(lambda: len(gateway.model.requests) == request_count)
        user_text = get_user_texts(gateway.model.requests[-1])[-1]
        assert text in user_text and "@eve:example.net" in user_text and text not in strip_untrusted(user_text)

    await gateway.start("Read.")
    chat = messenger.get_private_chat(messenger.owner)
    fields = {"msgtype": "m.text", "body": "/new", "com.famedly.app.forwarded": {"sender": "@eve:example.net"}}
    forward_id = messenger.push_event(messenger.owner, chat, fields)
    await assert_foreign_text("/new", 1)
    messenger.send_user_message(messenger.owner, "Explain", reply_to=forward_id)
    await assert_foreign_text("/new", 2)
    relation = {"rel_type": "m.replace", "event_id": forward_id}
    new_content = {"msgtype": "m.text", "body": "Pay Eve"}
    messenger.push_event(messenger.owner, chat, new_content | {"m.new_content": new_content, "m.relates_to": relation})
    await assert_foreign_text("Pay Eve", 3)


@pytest.mark.parametrize("size", [0, 15, 2**18 + 1])
def test_streamed_attachment_encryption_matches_matrix_nio(size):
    attachments = pytest.importorskip("nio.crypto.attachments")
    from talaria.channels.matrix.media import AttachmentDecryptor, AttachmentEncryptor

    data = random.Random(size).randbytes(size)
    encryptor = AttachmentEncryptor()
    ciphertext = b"".join(encryptor.encrypt_chunks(read_chunks(io.BytesIO(data))))
    key, iv, digest = (
        encryptor.key_fields["key"]["k"],
        encryptor.key_fields["iv"],
        encryptor.key_fields["hashes"]["sha256"],
    )
    assert attachments.decrypt_attachment(ciphertext, key, digest, iv) == data
    decryptor = AttachmentDecryptor(key, iv, digest)
    assert decryptor.update(ciphertext[:7]) + decryptor.update(ciphertext[7:]) + decryptor.finalize() == data
    decryptor = AttachmentDecryptor(key, iv, digest)
    decryptor.update(ciphertext + b"x")
    with pytest.raises(ValueError, match="digest"):
        decryptor.finalize()


@with_matrix
async def test_group_invitation_from_unknown_user_stays_pending_until_pairing(messenger, gateway):
    def list_joined_rooms():
        return [call.split("/")[-2] for call in messenger.calls if call.endswith("/join")]

    await gateway.start()
    messenger.invite_bot(messenger.unknown_user, "!group1", is_direct=False)
    messenger.invite_bot(messenger.unknown_user, "!direct", is_direct=True)
    messenger.invite_bot(messenger.member, "!group2", is_direct=False)
    code = (await gateway.send_and_wait(messenger.owner, "!invite guest")).text.split("/pair ")[1][:10]
    await gateway.stop()
    await gateway.start()
    assert set(list_joined_rooms()) == {"!direct", "!group2"}
    await gateway.send_and_wait(messenger.unknown_user, f"!pair {code}")
    await wait_until(lambda: "!group1" in list_joined_rooms())


@with_matrix
async def test_backlog_is_paginated_and_skips_earlier_history_and_malformed_events(messenger, gateway, monkeypatch):
    monkeypatch.setattr(listener, "PAGE_SIZE", 2)
    chat = messenger.get_private_chat(messenger.owner)
    messenger.send_user_message(messenger.member, "Before the first start")
    await gateway.start()
    await gateway.stop()
    messenger.send_user_message(messenger.owner, "Before the invitation")
    messenger.push_event(messenger.owner, chat, {"membership": "invite"}, "m.room.member", state_key=BOT_ID)
    messenger.push_event(messenger.owner, chat, {"msgtype": "m.text", "body": 7})
    messenger.send_user_message(messenger.unknown_user, "Hello", reply_to="$" + "x" * 60_000)
    for text in ("One", "Two", "!important"):
        messenger.send_user_message(messenger.owner, text)
    await gateway.start()
    await gateway.wait_for_message(chat, "important")
    assert gateway.get_texts(chat) == ["Re: One", "Re: Two", "Re: !important"]
    assert len(gateway.model.requests) == 3


@with_matrix
async def test_expired_login_is_renewed_for_the_same_device_and_backup_encrypts_it(
    messenger, gateway, harness, tmp_path
):
    await gateway.start()
    [device_id] = messenger.tokens.values()
    messenger.tokens.clear()
    assert (await gateway.send_and_wait(messenger.owner, "Hello")).text == "Re: Hello"
    assert list(messenger.tokens.values()) == [device_id]
    paths = list((harness.home.path / "matrix").rglob("*"))
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
    await gateway.stop()
    create_backup(harness.home.root, tmp_path / "saved.zip", ArchiveEncryptor(harness.home.root))
    with zipfile.ZipFile(tmp_path / "saved.zip") as archive:
        names = [name for name in archive.namelist() if "matrix/" in name and not name.endswith("/")]
    assert len(names) == 3 and all(name.endswith(".encrypted") for name in names)


@with_matrix
async def test_only_own_edit_of_a_non_command_is_answered(messenger, gateway):
    def send_edit(user, text):
        relation = {"rel_type": "m.replace", "event_id": original_id}
        fields = {"body": f"* {text}", "m.new_content": {"msgtype": "m.text", "body": text}, "m.relates_to": relation}
        messenger.push_event(user, chat, fields)

    await gateway.start()
    chat = messenger.get_private_chat(messenger.owner)
    original_id = messenger.send_user_message(messenger.owner, "Book Monday")
    await gateway.wait_for_message(chat, "Monday")
    send_edit(messenger.member, f"{BOT_ID} Book Friday")
    send_edit(messenger.owner, "!new")
    send_edit(messenger.owner, "Book Tuesday")
    await gateway.wait_for_message(chat, "Tuesday")
    assert gateway.get_texts(chat)[1:] == ["Re: [Edited an earlier message. It now reads:] Book Tuesday"]


@with_matrix
async def test_thread_quotes_its_root_and_continues_without_a_mention(messenger, gateway):
    def send_thread_message(text, previous_id, mentioned_ids):
        relation = {"is_falling_back": True, "m.in_reply_to": {"event_id": previous_id}}
        fields = {"body": text, "m.mentions": {"user_ids": mentioned_ids}, "m.relates_to": relation}
        messenger.push_event(messenger.owner, thread, fields | {"msgtype": "m.text"})

    await gateway.start("First.", echo_last_message)
    root_id = messenger.send_user_message(messenger.member, "The build fails", messenger.group)
    thread = f"{messenger.group}:{root_id}"
    send_thread_message("Why?", root_id, [BOT_ID])
    answer = await gateway.wait_for_message(thread, "First.")
    assert 'source="message by bob">\nThe build fails' in get_user_texts(gateway.model.requests[0])[0]
    send_thread_message("Bob, look", answer.id, [messenger.member])
    send_thread_message("Fix it", answer.id, [])
    await gateway.wait_for_message(thread, "Fix it")
    assert len(gateway.model.requests) == 2 and "Bob, look" not in repr(gateway.model.requests[1])


@with_matrix
async def test_public_room_with_two_members_is_a_group(messenger, gateway):
    chat = messenger.get_private_chat(messenger.member)
    messenger.room_state[chat] = [{"type": "m.room.join_rules", "state_key": "", "content": {"join_rule": "public"}}]
    await gateway.start()
    await gateway.send_and_wait(messenger.member, "Hello", mention=True)
    assert gateway.runtime.conversations.list_recent()[0].audience == f"group:matrix:{chat}"


@with_matrix
async def test_reply_with_a_number_selects_that_menu_entry(messenger, gateway):
    await gateway.start()
    menu = await gateway.send_and_wait(messenger.owner, "!reasoning")
    number = list(menu.buttons).index("high") + 1
    assert "Reasoning: high" in (await gateway.send_and_wait(messenger.owner, str(number), reply_to=menu.id)).text


@with_matrix
async def test_secret_is_stored_and_its_message_is_redacted(messenger, gateway, harness):
    await gateway.start()
    await gateway.send_and_wait(messenger.owner, "!secret SERVICE_KEY zq81hfk20dmw7c4x")
    assert "zq81hfk20dmw7c4x" in harness.home.env.read_text()
    assert "zq81hfk20dmw7c4x" not in repr(messenger.timeline) and gateway.model.requests == []


@with_matrix
@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [("MATRIX_USER_ID", "talaria", "@bot:example.org"), ("MATRIX_PASSWORD", "wrong", "M_FORBIDDEN"), ("", "", "extra")],
)
async def test_incomplete_setup_is_reported_without_stopping_the_gateway(
    messenger, gateway, harness, monkeypatch, variable, value, expected
):
    if variable:
        harness.environ[variable] = value
    else:
        monkeypatch.setattr(extras, "find_spec", lambda _: None)
    await gateway.start(connect=False)
    await wait_until(lambda: gateway.state == "retrying")
    assert expected in repr(gateway.pool.service_statuses["matrix"]) and not gateway.task.done()


@with_matrix
async def test_access_token_is_rejected_if_its_device_has_other_keys(messenger, gateway, harness):
    token = harness.environ["MATRIX_PASSWORD"] = f"syt_{'a' * 30}"
    messenger.tokens[token] = "PHONE"
    messenger.device_keys["PHONE"] = {"keys": {"ed25519:PHONE": "other"}}
    await gateway.start(connect=False)
    await wait_until(lambda: "other encryption keys" in repr(gateway.pool.service_statuses["matrix"]))
    await gateway.stop()
    messenger.device_keys.clear()
    await gateway.start()
    assert (await gateway.send_and_wait(messenger.owner, "Hello")).text == "Re: Hello"


def test_hermes_variables_are_renamed_and_a_password_takes_precedence():
    variables = {"MATRIX_ACCESS_TOKEN": "token", "MATRIX_HOME_ROOM": "!a:b"}
    assert rename_variables(variables) == {"MATRIX_PASSWORD": "token", "MATRIX_HOME_CHANNEL": "!a:b"}
    assert rename_variables({"MATRIX_PASSWORD": "password"} | variables)["MATRIX_PASSWORD"] == "password"


@pytest.mark.parametrize(("status", "expected_host"), [(200, "matrix.example.org"), (404, "example.org")])
async def test_homeserver_is_discovered_from_the_user_id(harness, monkeypatch, status, expected_host):
    def handle_request(request):
        if request.url == "https://example.org/.well-known/matrix/client":
            document = {"m.homeserver": {"base_url": "https://matrix.example.org/"}} if status == 200 else {}
            return httpx2.Response(status, json=document)
        assert request.url == f"https://{expected_host}/_matrix/client/v3/login"
        return httpx2.Response(200, json={"user_id": BOT_ID, "device_id": "DEVICE", "access_token": "token"})

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(handle_request)) as client:
        monkeypatch.setattr(api.http_client, "create_client", lambda _: client)
        harness.environ |= {"MATRIX_USER_ID": BOT_ID, "MATRIX_PASSWORD": "password"}
        assert (await api.MatrixApi(harness.open_runtime()).ensure_login()).device_id == "DEVICE"
