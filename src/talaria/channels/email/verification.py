"""Authenticates the sender of a received message, and returns its content."""

import asyncio
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from talaria.channels.channel import RetryableError
from talaria.channels.email.headers import MailHeaders, RejectedMailError
from talaria.channels.email.key_lookup import DkimKeyResolver
from talaria.channels.email.signatures import DkimSignature, select_signatures
from talaria.channels.email.worker import VerifiedContent, verify_and_extract
from talaria.core.i18n import convert_to_message
from talaria.runtime.runtime import Runtime
from talaria.tools.mail.errors import MailError
from talaria.tools.mail.parser_process import run_parser_process
from talaria.tools.mail.spool import get_file_size

MAX_IN_PROCESS_BYTES = 2**14  # a larger message, or one with HTML, is parsed in a sandboxed process with a timeout


async def verify_message(  # untranslated: for the log
    runtime: Runtime, resolver: DkimKeyResolver, source: BinaryIO, headers: MailHeaders, own_address: str
) -> VerifiedContent:
    """Raise `RejectedMailError` if the sender is not authenticated, and `RetryableError` if that is still unknown."""
    signatures = []
    dns_error = None
    for signature in select_signatures(headers, own_address):
        try:
            if key_record := await resolver.fetch_key_record(signature.key_name):
                signatures.append(replace(signature, key_record=key_record))
        except RetryableError as error:
            dns_error = error
    if signatures and (content := await _parse_message(runtime, source, headers, signatures)):
        return content
    if dns_error:
        raise dns_error
    raise RejectedMailError("its DKIM signature is invalid" if signatures else "its DKIM key is not in DNS")


async def _parse_message(
    runtime: Runtime, source: BinaryIO, headers: MailHeaders, signatures: list[DkimSignature]
) -> VerifiedContent | None:
    if get_file_size(source) <= MAX_IN_PROCESS_BYTES and headers.raw.get_content_type() == "text/plain":
        source.seek(0)
        return await asyncio.to_thread(verify_and_extract, source.read(), signatures)
    try:
        output = await run_parser_process(
            runtime, f"{__package__}.worker", [source], msgspec.msgpack.encode(signatures)
        )
    except MailError as error:  # the cause may be a lack of memory or CPU time
        raise RetryableError(convert_to_message(error)) from None
    content: VerifiedContent | None = msgspec.msgpack.decode(output, type=VerifiedContent | None)
    return content
