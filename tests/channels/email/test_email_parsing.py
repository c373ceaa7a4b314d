"""Sender verification, quote detection and HTML output of the email channel. No server is needed."""

import io
import random
import re

import pytest
from msgspec.structs import replace

from support.mail_signing import AGENT_ADDRESS, SIGNED_HEADERS, build_key_record, build_mail, sign_mail
from support.messengers import MARKDOWN_PARTS
from talaria.channels.email.body import split_body
from talaria.channels.email.events import compute_event_id
from talaria.channels.email.headers import RejectedMailError, parse_headers
from talaria.channels.email.markup import render_html
from talaria.channels.email.signatures import select_signatures
from talaria.channels.email.worker import verify_and_extract

SENDER = "Ann <ann@example.org>"
SOURCE = build_mail(SENDER, "Pay 10 euros.")


def verify_source(source):
    """Return the verified content, or None if the message is rejected."""
    try:
        signatures = select_signatures(parse_headers(source), AGENT_ADDRESS)
    except RejectedMailError:
        return None
    return verify_and_extract(source, [replace(item, key_record=build_key_record().encode()) for item in signatures])


def sign_without(name):
    return sign_mail(SOURCE, headers=[header for header in SIGNED_HEADERS if header != name])


ACCEPTED_SOURCES = {
    "plain": lambda: sign_mail(SOURCE),
    "parent domain": lambda: sign_mail(build_mail("Ann@Sales.Example.org", "Pay 10 euros.")),
    "tag and cc": lambda: sign_mail(build_mail(SENDER, "Pay 10 euros.", To="b@example.net", Cc="Agent+x@example.com")),
    "unsigned message id": lambda: sign_without("message-id"),
    "length covers the body": lambda: sign_mail(SOURCE, length=True),
    "second signature": lambda: sign_mail(sign_mail(SOURCE), domain="example.net"),
}
REJECTED_SOURCES = {
    "unsigned": lambda: b"Authentication-Results: mx.example.com; dkim=pass header.d=example.org\r\n" + SOURCE,
    "other domain": lambda: sign_mail(SOURCE, domain="example.net"),
    "suffix of the domain": lambda: sign_mail(SOURCE, domain="ample.org"),
    "subdomain": lambda: sign_mail(SOURCE, domain="pages.example.org"),
    "sha1": lambda: sign_mail(SOURCE, signature_algorithm=b"rsa-sha1"),
    "changed body": lambda: sign_mail(SOURCE).replace(b"10 euros", b"99 euros"),
    "text after the signed length": lambda: sign_mail(SOURCE, length=True) + b"And 90 more.\r\n",
    "unsigned subject": lambda: sign_without("subject"),
    "unsigned recipient": lambda: sign_without("to"),
    "unsigned date": lambda: sign_without("date"),
    "second from": lambda: b"From: boris@example.org\r\n" + sign_mail(SOURCE),
    "second subject": lambda: b"Subject: /stop\r\n" + sign_mail(SOURCE),
    "second content type": lambda: b"Content-Type: text/html\r\n" + sign_mail(SOURCE),
    "two senders": lambda: sign_mail(build_mail("ann@example.org, boris@example.org", "x")),
    "other recipient": lambda: sign_mail(build_mail(SENDER, "x", To=f'"{AGENT_ADDRESS}" <b@example.net>')),
    "second to": lambda: b"To: agent@example.com\r\n" + sign_mail(build_mail(SENDER, "x", To="b@example.net")),
    "added cc": lambda: b"Cc: agent@example.com\r\n" + sign_mail(build_mail(SENDER, "x", To="b@example.net")),
    "bare cr": lambda: b"X-A: a\rCc: agent@example.com\r\n" + sign_mail(build_mail(SENDER, "x", To="b@example.net")),
}


@pytest.mark.parametrize("name", ACCEPTED_SOURCES)
def test_aligned_signature_is_accepted(name):
    assert verify_source(ACCEPTED_SOURCES[name]()).body.own_text == "Pay 10 euros."


@pytest.mark.parametrize("name", REJECTED_SOURCES)
def test_unauthenticated_message_is_rejected(name):
    assert verify_source(REJECTED_SOURCES[name]()) is None


def test_unsigned_message_id_does_not_change_the_event_id():
    source = sign_without("message-id")
    replay = source.replace(b"Message-ID: <", b"Message-ID: <other") + b"\r\n"
    assert (
        len({compute_event_id(io.BytesIO(item), parse_headers(item), verify_source(item)) for item in (source, replay)})
        == 1
    )


def test_random_corruption_never_changes_the_verified_sender_or_text():
    source = sign_mail(SOURCE)
    generator = random.Random(21)
    for _ in range(300):
        index = generator.randrange(len(source))
        corrupted = source[:index] + bytes([generator.choice(b'\r\n :;=<(@"\0\xffa')]) + source[index + 1 :]
        if content := verify_source(corrupted):
            assert (parse_headers(corrupted).sender, content.body.own_text) == ("ann@example.org", "Pay 10 euros.")


@pytest.mark.parametrize(
    "history",
    [
        "On Fri, Jan 8, 2027 at 10:15 AM Bob <bob@example.net> wrote:\n\n> FOREIGN",
        "On Fri, Jan 8, 2027 at 10:15 AM Bob <\nbob@example.net> wrote:\nFOREIGN",
        "пт, 8 янв. 2027 г. в 10:15, Боб <bob@example.net>:\nFOREIGN",
        "8 янв. 2027 г., в 10:15, Боб написал(а):\n\nFOREIGN",
        '在 2027-01-08 10:15:00，"Bob" <bob@example.net> 写道：\nFOREIGN',
        "Am 08.01.27 um 10:15 schrieb Bob:\n> FOREIGN",
        "---------- Forwarded message ---------\nFrom: Bob\n\nFOREIGN",
        "-------- Пересылаемое сообщение --------\nFOREIGN",
        "------------------ 原始邮件 ------------------\nFOREIGN",
        "---------- Mensaje reenviado ---------\nFOREIGN",
        "Begin forwarded message:\n\nFOREIGN",
        "**From:** Bob <bob@example.net>\n**Sent:** Friday\n\nFOREIGN",
        "От: Боб\nОтправлено: 8 января\n\nFOREIGN",
        ">>FOREIGN",
    ],
)
def test_quoted_and_forwarded_text_is_not_own_text(history):
    body = split_body(f"Summarize it.\nBriefly:\n\n-- \nAnn\n\n{history}")
    assert (body.own_text, body.signature, body.history) == ("Summarize it.\nBriefly:", "Ann", history)


def test_inline_answers_are_own_text():
    body = split_body("On 8 Jan 2027, Bob wrote:\n> Which day?\nMonday\n> Where?\nHere\n\nSent from my iPhone")
    assert (body.own_text, body.signature, body.is_plain_quote) == ("Monday\nHere", "Sent from my iPhone", False)


@pytest.mark.parametrize(
    "text", ["From: Berlin\nTo: Rome", "Agenda for 10:15:\n---\n- one", "This is what I wrote:\nHi"]
)
def test_ordinary_text_is_not_split(text):
    assert split_body(text).own_text == text


def test_html_has_tables_and_no_remote_content_or_raw_markup():
    html = render_html("| a |\n|---|\n| **b** |\n\n![chart](https://example.org/c.png) <script>")
    assert "<strong>b</strong></td>" in html and '<a href="https://example.org/c.png">chart</a> &lt;script&gt;' in html
    generator = random.Random(21)
    for _ in range(200):
        html = render_html("".join(generator.choices((*MARKDOWN_PARTS, "![", '"', "1. "), k=20)))
        assert not re.search(r"<(?!/?(?:p|a|em|strong|s|code|pre|br|hr|ul|ol|li|h\d|blockquote)[ >])", html)
