"""Submits a message over SMTP."""

import base64
import smtplib
import socket
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager
from typing import BinaryIO

from talaria.config.sections.mail import MailAccount
from talaria.runtime.runtime import Runtime
from talaria.tools.mail.errors import MailError, build_login_error, format_server_reply
from talaria.tools.mail.spool import iterate_chunks
from talaria.tools.mail.transport import MailTransport, build_connection_error, open_transport


class UnknownDeliveryError(MailError):
    """The connection failed after the message's data was started, so the server may have accepted it."""


class SmtpRejectedError(MailError):
    """The server rejected `item` with the reply code `code`, which is below 500 for a temporary failure."""

    def __init__(self, item: str, code: int, reason: str) -> None:
        super().__init__(t"Nothing was sent. The server rejected {item}: {reason}")
        self.code = code


class SmtpSession(smtplib.SMTP):
    """Its methods block, so callers run them through `transport.run_blocking`."""

    def __init__(self, transport: MailTransport) -> None:
        self.transport = transport
        super().__init__(transport.endpoint.host, transport.endpoint.port, local_hostname="[127.0.0.1]")

    def _get_socket(self, *_: object) -> socket.socket:
        return self.transport.start_socket()

    def log_in(self, account: MailAccount) -> None:
        if account.smtp.security == "starttls":
            self.starttls(context=self.transport.ssl_context)
        self.ehlo_or_helo_if_needed()
        if not self.has_extn("auth"):
            return
        # One mechanism only: some servers close the connection after a failure, which would hide its cause.
        self.user, self.password = account.username or account.address, account.password
        try:
            if "PLAIN" in self.esmtp_features["auth"].upper().split():
                credentials = base64.b64encode(f"\0{self.user}\0{self.password}".encode()).decode()
                code, reply = self.docmd("AUTH", f"PLAIN {credentials}")  # smtplib encodes credentials as ASCII
                if code != 235:
                    raise smtplib.SMTPAuthenticationError(code, reply)
            else:
                self.login(self.user, self.password)
        except smtplib.SMTPAuthenticationError as error:
            raise build_login_error(account, account.smtp.host, error.smtp_error) from None

    def send_envelope(self, sender: str, recipients: Sequence[str]) -> None:
        """Raise `MailError` if any address is rejected, so that a message reaches all `recipients` or none."""
        try:
            self._check_reply(sender, *self.mail(sender))
            for recipient in recipients:
                self._check_reply(recipient, *self.rcpt(recipient))
        except OSError as error:
            raise build_connection_error(self.transport.endpoint, error) from None

    def send_data(self, source: BinaryIO) -> None:
        """Send `source`, whose lines all end with CRLF. `smtplib.SMTP.data` would hold several copies of it."""
        try:
            self._check_reply("DATA", *self.docmd("data"), expected_codes=(354,))
            last_byte = b"\n"
            for chunk in iterate_chunks(source):
                self.send((last_byte + chunk).replace(b"\n.", b"\n..")[1:])  # RFC 5321, section 4.5.2
                last_byte = chunk[-1:]
            self.send(b".\r\n" if last_byte == b"\n" else b"\r\n.\r\n")
            self._check_reply("DATA", *self.getreply())
        except OSError as error:
            raise UnknownDeliveryError(format_server_reply(error)) from None

    def _check_reply(
        self, item: str, code: int, reply: bytes | str, expected_codes: Container[int] = range(200, 300)
    ) -> None:
        reason = f"{code} {format_server_reply(reply)}"
        if code >= 400:
            raise SmtpRejectedError(item, code, reason)
        if code not in expected_codes:
            raise smtplib.SMTPException(f"unexpected reply: {reason}")


@asynccontextmanager
async def open_smtp_session(runtime: Runtime, account: MailAccount) -> AsyncIterator[SmtpSession]:
    async with open_transport(runtime, account.smtp) as transport:
        try:
            session = await transport.run_blocking(SmtpSession, transport)
            await transport.run_blocking(session.log_in, account)
        except OSError as error:
            raise build_connection_error(account.smtp, error) from None
        try:
            yield session
        finally:
            if session.sock:
                transport.close_socket(session.sock)
