"""Mail settings, queries, names and headers, without a server."""

import email
import io
from datetime import date
from email import policy

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.scripted import make_call
from talaria.config.sections.mail import MailAccount, MailEndpoint
from talaria.core.errors import ToolError, UsageError
from talaria.core.events import ToolFinished
from talaria.tools.mail.composition import OutgoingMail, build_message, parse_recipients
from talaria.tools.mail.mailboxes import (
    MailboxInfo,
    MessageReference,
    decode_mailbox_name,
    encode_mailbox_name,
    find_mailbox,
)
from talaria.tools.mail.query import parse_query
from talaria.tools.mail.summary import parse_summary

TODAY = date(2031, 3, 10)
ACCOUNT = MailAccount("me@gmail.com", "password")
REFERENCE = MessageReference("home", "INBOX", 1, 1)
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("address", "domain"),
    [("a@GMail.com", "gmail.com"), ("a@ya.ru", "yandex.ru"), ("a@bk.ru", "mail.ru"), ("1@foxmail.com", "qq.com")],
)
def test_presets_use_implicit_tls(address, domain):
    account = MailAccount(address, "password")
    assert account.imap == MailEndpoint(f"imap.{domain}", 993, "tls")
    assert account.smtp == MailEndpoint(f"smtp.{domain}", 465, "tls")


def test_incomplete_and_unencrypted_accounts_are_rejected():
    with pytest.raises(ValueError, match="imap_host"):
        MailAccount("me@example.org", "password")
    with pytest.raises(ValueError, match="loopback"):
        MailAccount("me@gmail.com", "password", security="none")


async def test_load_tools_explains_the_setup_without_an_account(harness):
    harness.open_runtime(make_call("load_tools", name="send email"), "Done.")
    await harness.run_turn()
    assert "/secret MAIL_PASSWORD" in harness.get_events(ToolFinished)[0].text
    assert "inbox" not in str(harness.model.requests[0].tools)


@seeded
@given(st.text())
def test_mailbox_names_round_trip(name):
    encoded_name = encode_mailbox_name(name)
    assert encoded_name.isascii() and encoded_name.isprintable() and decode_mailbox_name(encoded_name) == name


def test_mailboxes_are_found_by_special_use():
    assert encode_mailbox_name("~peter/mail/台北/日本語") == "~peter/mail/&U,BTFw-/&ZeVnLIqe-"  # RFC 3501, 5.1.3
    mailboxes = [MailboxInfo("[Gmail]/Вся почта", frozenset({"all"})), MailboxInfo("Sent Messages")]
    assert [find_mailbox(mailboxes, name) for name in ("archive", "已发送", "Receipts")] == [*mailboxes, None]


@pytest.mark.parametrize("text", ["is:important", "after:yesterday", "from:", "a OR", "(a OR b)", "-in:spam", '"a b'])
def test_unsupported_query_terms_are_rejected(text):
    with pytest.raises(UsageError, match="invalid term"):
        parse_query(text, TODAY)


def test_query_terms_become_criteria():
    criteria = parse_query('from:"Ann Lee" OR to:б -is:read after:2031/01/02 older_than:1w', TODAY).criteria
    assert criteria == [
        *("OR", "FROM", '"Ann Lee"', "TO", "б".encode()),
        *("NOT", "SEEN", "SINCE", "2-Jan-2031", "BEFORE", "3-Mar-2031"),
    ]


@pytest.mark.parametrize("text", ["Ann", "a@example.org\r\nBcc: e@example.net", "a@example.org <e@example.net>", "a@"])
def test_ambiguous_recipients_are_rejected(text):
    with pytest.raises(ToolError, match="not a valid email address"):
        parse_recipients([text])


@seeded
@given(st.text())
@example("=?utf-8?q?a=0D=0ABcc:_e@example.net?=")
@example("a\u2028Bcc: e@example.net")
def test_text_adds_no_header(text):
    mail = OutgoingMail(parse_recipients(["ann@пример.рф"]), [], [], text, text)
    source = b"".join(build_message(ACCOUNT, mail, None, [(text or "a", io.BytesIO(b"data"))]).iterate_chunks())
    message = email.message_from_bytes(source, policy=policy.default)
    assert source.isascii() and message["To"] == "ann@xn--e1afmkfd.xn--p1ai"
    assert message.keys() == ["From", "To", "Subject", "Date", "Message-ID", "MIME-Version", "Content-Type"]


@pytest.mark.parametrize(
    "line", [b"caf\xe9\r\n", b"a\n.\r\n", b"a\r.\r\n", b"\0\r\n", b"a" * 999 + b"\r\n", b"no line end"]
)
def test_a_forwarded_message_that_is_not_seven_bit_text_is_encoded(line):
    file = io.BytesIO(b"Subject: Hi\r\n\r\n" + b"text\r\n" * 20_000 + line)
    mail = OutgoingMail(parse_recipients(["ann@example.org"]), [], [], "Fwd", "FYI")
    source = b"".join(build_message(ACCOUNT, mail, None, [("Hi.eml", file)], forwarded_files=[file]).iterate_chunks())
    assert (
        source.isascii() and email.message_from_bytes(source).get_payload(1).get_payload(decode=True) == file.getvalue()
    )


@seeded
@given(st.binary(), st.binary())
@example(b"=?utf-8?q?a=0Ab?= <a@example.org>", "Счёт".encode("koi8-r"))
def test_a_summary_is_one_line(sender, subject):
    summary = parse_summary(REFERENCE, b"", b"From: " + sender + b"\r\nSubject: " + subject + b"\r\n\r\n")
    assert len(summary.format_line(None).splitlines()) == 1
