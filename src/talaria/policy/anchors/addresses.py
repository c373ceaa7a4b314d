"""Finds links, mailboxes, account numbers and phone numbers in text, and normalizes them for comparison."""

import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from talaria.policy.anchors.vocabulary import COMMON_TOP_LEVEL_DOMAINS, FILE_EXTENSIONS
from talaria.util.addresses import format_authority

# Scripts without spaces, in which an address can follow a word directly.
UNSPACED_RANGES = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Any alphabet and the invisible characters count, so that a look-alike address is matched whole and compares unequal.
WORD_CHARACTER = rf"(?:[^\W{UNSPACED_RANGES}]|[\u00ad\u0300-\u036f\u200b-\u200f\u2060\ufeff])"
_LABEL = rf"(?:{WORD_CHARACTER}|-)++"
_MAILBOX_CHARACTER = rf"(?:{WORD_CHARACTER}|[.+%=-])"
_URL_CHARACTER = r"[^\s<>\"`\u3000-\u303f\uff00-\uff65«»“”]"
_ADDRESS_PATTERN = re.compile(
    rf"(?P<url>(?i:https?|ftps?|wss?|ssh|git)://(?:(?!\]\(){_URL_CHARACTER})++)"
    rf"|(?<!{_MAILBOX_CHARACTER})(?P<mailbox>{_MAILBOX_CHARACTER}++(?:'{_MAILBOX_CHARACTER}++)?@{_LABEL}(?:\.{_LABEL})++)"
    r"|(?<![A-Za-z\d])(?P<account>[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d{1,3}\b)?"
    r"|(?i:[A-Z]{2}\d\d[A-Z]{0,4}\d{7}[A-Z\d]{0,26})"
    r"|0x[\da-fA-F]{40}|bc1[a-z\d]{25,60}|\+\d(?:[ ()-]{0,2}\d){8,14}|\d{4}(?:[ -]\d{4}){3})(?![A-Za-z\d])"
    rf"|(?<!{WORD_CHARACTER})(?<!-)(?P<domain>{_LABEL}(?:\.{_LABEL})++)(?P<port>:\d{{1,5}}\b)?"
)
_ADDRESS_HINT_PATTERN = re.compile(r"\d|://|\.\S")  # occurs in every match of _ADDRESS_PATTERN, and is much faster
_PATH_PATTERN = re.compile(rf"(?:/|\?\w)(?:(?!\]\(){_URL_CHARACTER})*+")
_IPV4_PATTERN = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_SCHEME_PATTERN = re.compile(r"\A(?:[a-z][a-z\d+.-]*:)?//", re.IGNORECASE)
_TRAILING_PUNCTUATION = ".,;:!?'*_)]}"


class WebLocation(Struct, frozen=True):
    """A URL without its scheme, normalized so that equivalent spellings compare equal."""

    authority: str  # as a host rule names it. It keeps any user information, so that no rule matches such a URL.
    resource: str  # the path, query and fragment, with escapes decoded

    @classmethod
    def parse(cls, url: str) -> Self:
        netloc, *rest = re.split(r"([/?#])", strip_scheme(url), maxsplit=1)
        authority = netloc.lower()
        with suppress(ValueError):
            parts = urlsplit(f"//{netloc}")
            if parts.hostname and not re.search(r"[@\\]", netloc):
                authority = format_authority(parts.hostname.encode("idna").decode(), parts.port or 443)
        return cls(authority, unquote("".join(rest)).removesuffix("/"))

    @property
    def site(self) -> str:
        return self.authority.removeprefix("www.")

    @property
    def key(self) -> str:
        return self.site + self.resource


class AddressMention(Struct, frozen=True):
    """An address as it is written in a text."""

    kind: Literal["link", "mailbox", "account"]
    text: str

    @property
    def key(self) -> str:
        """The normalized address. Equal keys name the same destination."""
        if self.kind == "link":
            return WebLocation.parse(self.text).key
        return (self.text if self.kind == "mailbox" else re.sub(r"[ ()+-]", "", self.text)).lower()


def strip_scheme(url: str) -> str:
    return _SCHEME_PATTERN.sub("", url.strip())


def iterate_addresses(text: str) -> Iterator[AddressMention]:
    """Yield the addresses in `text`. A file name such as README.md is not a link, although .md is a domain."""
    if not _ADDRESS_HINT_PATTERN.search(text):
        return
    position = 0
    while match := _ADDRESS_PATTERN.search(text, position):
        position = match.end()
        if match["url"]:
            yield AddressMention("link", _trim_url(match["url"]))
        elif match["mailbox"]:
            yield AddressMention("mailbox", match["mailbox"].lstrip("."))
        elif match["account"]:
            yield AddressMention("account", match["account"])
        elif _is_host_name(match["domain"], has_path=text.startswith("/", position)):
            if path := _PATH_PATTERN.match(text, position):
                position = path.end()
            yield AddressMention("link", _trim_url(text[match.start() : position]))


def find_disguised_addresses(text: str) -> list[AddressMention]:
    """Return the addresses in `text`, including those that appear only once a reader has decoded its escapes."""
    mentions = dict.fromkeys(iterate_addresses(text))
    remainder = text
    if mentions:
        remainder = _ADDRESS_PATTERN.sub(lambda match: match["domain"] or " ", text)
    decoded = unicodedata.normalize("NFKC", html.unescape(unquote(remainder)))
    if decoded != remainder:
        visible = set(iterate_addresses(remainder))
        mentions |= dict.fromkeys(mention for mention in iterate_addresses(decoded) if mention not in visible)
    return list(mentions)


def _is_host_name(name: str, *, has_path: bool) -> bool:
    suffix = name.rpartition(".")[2].lower()
    if _IPV4_PATTERN.fullmatch(name) or name.lower().startswith("www.") or suffix.startswith("xn--"):
        return True
    if suffix in COMMON_TOP_LEVEL_DOMAINS:
        return True
    if not suffix.isalpha() or len(suffix) < 2 or not suffix.isascii():
        return False
    return has_path or (len(suffix) == 2 and suffix not in FILE_EXTENSIONS)


def _trim_url(url: str) -> str:
    """Remove the sentence punctuation that follows `url`, but keep a parenthesis that the URL itself opened."""
    trimmed = url.rstrip(_TRAILING_PUNCTUATION)
    is_open = trimmed.count("(") > trimmed.count(")") and url.startswith(")", len(trimmed))
    return trimmed + ")" if is_open else trimmed
