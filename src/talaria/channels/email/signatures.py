"""Selects the DKIM signatures (RFC 6376) that would authenticate a message's sender, and verifies them."""

import logging
import re

import dkim
from dkim.canonicalization import CanonicalizationPolicy
from dkim.util import InvalidTagValueList, parse_tag_value
from msgspec import Struct

from talaria.channels.email.headers import MailHeaders, RejectedMailError

MAX_SIGNATURES = 5  # each needs a DNS query
MIN_KEY_BITS = 1_024  # RFC 8301
_MAX_SIGNATURE_CHARS = 4_000
_DNS_NAME_PATTERN = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(?:\.[\w-]{1,63})+", re.ASCII)
_LIBRARY_LOGGER = logging.Logger(__name__, logging.CRITICAL)  # the caller logs the outcome


class DkimSignature(Struct, frozen=True):
    index: int  # among the message's DKIM-Signature headers
    key_name: str  # the DNS name of its public key
    signed_headers: frozenset[str]
    key_record: bytes = b""  # the TXT record at `key_name`, once it has been fetched


def select_signatures(headers: MailHeaders, own_address: str) -> list[DkimSignature]:  # untranslated: for the log
    """Return the signatures of the sender's domain that cover the sender, subject, date and `own_address`.

    The signed recipient prevents a replay of a message that was written to someone else. Raise `RejectedMailError`
    if no signature qualifies.
    """
    if not (recipient_headers := headers.list_recipient_headers(own_address)):
        raise RejectedMailError(f"{own_address} is not in its To or Cc header")
    sender_domain = headers.sender.rpartition("@")[2]
    required_headers = {"from", "date", *(["subject"] if "subject" in headers.raw else [])}
    signatures = []
    reason = f"it has no DKIM signature of {sender_domain}"
    for index, value in enumerate(headers.raw.get_all("dkim-signature", [])):
        tags = _parse_tags(value)
        domain = tags.get("d", "")
        key_name = f"{tags.get('s', '')}._domainkey.{domain}"
        # A parent domain controls the sender's DNS anyway. A subdomain may be delegated to someone else.
        if not ("." in domain and f".{sender_domain}".endswith(f".{domain}") and _DNS_NAME_PATTERN.fullmatch(key_name)):
            continue
        signed_headers = frozenset(name.strip() for name in tags.get("h", "").split(":"))
        if tags.get("a") != "rsa-sha256":
            reason = "its DKIM algorithm is not rsa-sha256"
        elif not required_headers <= signed_headers or signed_headers.isdisjoint(recipient_headers):
            reason = "its DKIM signature does not cover From, Date, Subject and the recipient"
        else:
            signatures.append(DkimSignature(index, key_name, signed_headers))
    if not signatures:
        raise RejectedMailError(reason)
    return signatures[:MAX_SIGNATURES]


def verify_signature(source: bytes, signature: DkimSignature) -> bool:
    """Return whether `signature` is valid for its `key_record`, and covers the whole body of `source`."""
    try:
        # The library would split the body into a list of lines, only to join them with CRLF.
        body_offset = separator.end() if (separator := re.search(rb"\n\r?\n", source)) else len(source)
        verifier = dkim.DKIM(source[:body_offset], logger=_LIBRARY_LOGGER, minkey=MIN_KEY_BITS)
        verifier.body = re.sub(rb"\n(?<!\r\n)", b"\r\n", source[body_offset:])
        if not verifier.verify(signature.index, lambda *_, **__: signature.key_record):
            return False
        tags = verifier.signature_fields
        if b"l" not in tags:
            return True
        policy = CanonicalizationPolicy.from_c_value(tags.get(b"c", b"simple/simple"))
        return int(tags[b"l"]) >= len(policy.canonicalize_body(verifier.body))
    except MemoryError:
        raise
    except Exception:  # noqa: BLE001 - dkimpy raises many types for a malformed signature or key
        return False


def _parse_tags(value: str) -> dict[str, str]:
    """Return the tags of the DKIM-Signature header `value` with lower-case values, or {} if it is malformed."""
    try:
        tags = parse_tag_value(value.encode("latin-1")) if len(value) <= _MAX_SIGNATURE_CHARS else {}
    except InvalidTagValueList:
        return {}
    return {name.decode("latin-1"): text.decode("latin-1").lower() for name, text in tags.items()}
