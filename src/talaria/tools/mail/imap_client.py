"""A blocking IMAP client in which text arguments are always quoted strings or literals."""

import imaplib
import io
import re
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, override

from talaria.config.sections.mail import MailAccount
from talaria.tools.mail.errors import MailError, build_login_error, format_server_reply
from talaria.tools.mail.spool import CHUNK_BYTES, get_file_size, iterate_chunks
from talaria.tools.mail.transport import MailTransport

type ImapArgument = str | bytes | BinaryIO  # `str` is protocol syntax, and the others are literals
MAX_MESSAGE_BYTES = 75 * 2**20


@dataclass(frozen=True)
class ImapResponse:
    text: bytes  # of the tagged response
    untagged: dict[str, list[Any]]  # by response type or response code

    def iterate_records(self, response_type: str) -> Iterator[tuple[bytes, bytes]]:
        """Yield the text outside the literal, and the literal, of each untagged response of `response_type`."""
        text = literal = b""
        for item in self.untagged.get(response_type, ()):
            if isinstance(item, tuple):
                text, literal = text + item[0], item[1]
            else:
                yield text + (item or b""), literal
                text = literal = b""


def quote_text(text: str) -> ImapArgument:
    if text.isascii() and text.isprintable():
        return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return text.replace("\0", "").encode(errors="replace")


class ImapClient(imaplib.IMAP4):
    def __init__(self, transport: MailTransport) -> None:
        self.endpoint = transport.endpoint
        self.transport = transport
        self._continuations: list[tuple[BinaryIO, bytes]] = []  # a literal, and the text after it
        self._literal_output: BinaryIO | None = None
        super().__init__(transport.endpoint.host, transport.endpoint.port)

    def _create_socket(self, _timeout: float | None) -> socket.socket:
        return self.transport.start_socket()

    @override
    def read(self, size: int) -> bytes:
        if size > MAX_MESSAGE_BYTES:
            raise self.abort(f"a literal of {size} bytes exceeds the limit of {MAX_MESSAGE_BYTES}")
        if self._literal_output is None:
            return super().read(size)
        self._literal_output.seek(0)
        self._literal_output.truncate()
        while size and (chunk := super().read(min(size, CHUNK_BYTES))):
            size -= self._literal_output.write(chunk)
        self._literal_output.flush()
        return b""

    def log_in(self, account: MailAccount) -> None:
        if self.endpoint.security == "starttls":
            self.starttls(self.transport.ssl_context)
        try:
            self.run_command("LOGIN", quote_text(account.username or account.address), quote_text(account.password))
        except ImapRejectedError as error:
            raise build_login_error(account, self.host, error.reply) from None
        self.state = "AUTH"
        records = self.run_command("CAPABILITY").iterate_records("CAPABILITY")
        self.capabilities = tuple(name for text, _ in records for name in text.decode("latin-1").upper().split())
        if "ID" in self.capabilities:  # NetEase rejects SELECT without it
            self.xatom("ID", '("name" "Talaria")')

    def run_command(self, name: str, *arguments: ImapArgument, output: BinaryIO | None = None) -> ImapResponse:
        """Run a command with any number of literals. Raise `ImapRejectedError` unless the server answers OK.

        The last literal of the response is written to `output`, if that is given, instead of being returned.
        """
        literals, (first_line, *other_lines) = _split_at_literals(arguments)
        self._continuations = list(zip(literals, other_lines, strict=True))
        self._literal_output = output
        self.untagged_responses = {}
        # imaplib calls a bound method in `literal` at each continuation request.
        self.literal = self._send_next_literal if self._continuations else None  # type: ignore[assignment]
        try:
            status, data = self._simple_command(name, first_line.strip() or None)
        except self.abort:
            raise
        except self.error as error:
            raise ImapRejectedError(self.host, format_server_reply(error)) from None
        finally:
            self._literal_output = None
        if status != "OK":
            raise ImapRejectedError(self.host, format_server_reply(data[-1]))
        return ImapResponse(data[-1] or b"", dict(self.untagged_responses))

    def wait_in_idle(self, timeout: float) -> None:
        """Run IDLE until the server sends a response, or for `timeout` seconds."""
        with self.idle(timeout) as responses:
            next(responses, None)

    def _send_next_literal(self, _request: bytes) -> bytes:
        """Return the text after the literal, which imaplib sends."""
        literal, text = self._continuations.pop(0)
        for chunk in iterate_chunks(literal):
            self.send(chunk)
        return text


class ImapRejectedError(MailError):
    def __init__(self, host: str, reply: str) -> None:
        super().__init__(t"{host} rejected the request: {reply}")
        self.reply = reply


def _split_at_literals(arguments: Sequence[ImapArgument]) -> tuple[list[BinaryIO], list[bytes]]:
    """Return the literals, each of which waits for a continuation request, and the texts around them."""
    literals: list[BinaryIO] = []
    texts = [b""]
    for argument in arguments:
        if isinstance(argument, str):
            texts[-1] += b" " + argument.encode("ascii")
        else:
            literals.append(io.BytesIO(argument) if isinstance(argument, bytes) else argument)
            texts[-1] += b" {%d}" % get_file_size(literals[-1])
            texts.append(b"")
    return literals, texts
