"""Checks links, requests, messages and lasting text against the owner's words."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from talaria.core.events import Need
from talaria.core.i18n import Text, lazy_gettext
from talaria.core.labels import describe_source
from talaria.core.policy_types import UnanchoredValue
from talaria.core.text import truncate_line
from talaria.policy.anchors.addresses import (
    WORD_CHARACTER,
    AddressMention,
    WebLocation,
    find_disguised_addresses,
    strip_scheme,
)
from talaria.policy.anchors.found_links import is_found_link
from talaria.policy.anchors.history import ProvenanceHistory
from talaria.policy.anchors.owner_words import OwnerWords, has_token, split_tokens
from talaria.policy.anchors.vocabulary import GENERIC_REQUEST_WORDS

MAX_REPORTED_VALUES = 10
# The limits on one composed request, which keep it from spelling out data with permitted tokens.
_MAX_REPEATED_TOKENS = 4
_MAX_BORROWED_TOKENS = 4
_MAX_FREE_DIGITS = 3
_MAX_COMPARED_CHARS = 200
_SECRET_PLACEHOLDER_PATTERN = re.compile(r"\$\{\w+\}")


class AnchorChecker:
    """Each `check_*` method returns the values that the owner's words do not anchor."""

    def __init__(self, history: ProvenanceHistory, list_facts: Callable[[], Iterable[str]]) -> None:
        """`list_facts` returns the saved facts. They anchor addresses and names, but never data to be sent."""
        self.history = history
        self.owner_words = history.owner_words
        self._list_facts = list_facts

    @cached_property
    def _saved_words(self) -> OwnerWords:
        return OwnerWords((*self._list_facts(), *self.history.owner_documents))

    @cached_property
    def _foreign_texts(self) -> list[tuple[str, str]]:
        return [(passage.source, passage.load_text().lower()) for passage in self.history.iterate_foreign_passages()]

    def find_source(self, value: str) -> str:
        """Return the source of the first foreign text in which a word starts with `value`, or ""."""
        value = value[:_MAX_COMPARED_CHARS].lower()
        is_spaced = bool(re.match(WORD_CHARACTER, value))
        pattern = re.escape(value) + (rf"(?<![^\W_].{{{len(value)}}})" if is_spaced else "")
        sources = (source for source, text in self._foreign_texts if value in text and re.search(pattern, text, re.S))
        return next(sources, "")

    def is_named_party(self, name: str) -> bool:
        """Return whether the owner wrote, saved or approved `name`, a recipient or an account."""
        is_approved = name in self.history.approved_recipients or ("party", name) in self.history.approved_values
        if is_approved or self.owner_words.contains_phrase(name):
            return True
        is_distinctive = not name.isdecimal() or len(name) > _MAX_FREE_DIGITS
        # A common word in a saved text names nobody, so the letter case must match too.
        return is_distinctive and self._saved_words.contains_phrase(name, is_case_sensitive=True)

    def is_named_address(self, mention: AddressMention) -> bool:
        return (
            self.owner_words.contains_address(mention)
            or self.history.approved_words.contains_address(mention)
            or self._saved_words.contains_address(mention)
        )

    def check_fetch(self, url: str) -> list[UnanchoredValue]:
        location = WebLocation.parse(url)
        if (
            self.is_named_address(AddressMention("link", url))
            or is_found_link(self.history, url)
            or (self._is_named_site(location) and self._reveals_nothing(location, location.resource))
        ):
            return []
        return [self.build_value(url, Need("host", location.authority))]

    def check_web_send(self, authority: str, url: str, data: str) -> list[UnanchoredValue]:
        """Check a request that sends `data` to `url`, or typing into a page of `authority` if `url` is empty.

        A URL that the owner wrote may receive any data, unless it was read as a page: then it may have asked for it.
        """
        grant = Need("host", authority)
        location = WebLocation.parse(url or authority)
        if authority in self.history.approved_recipients:
            return []
        if not self._is_named_site(location):
            return [self.build_value(authority, grant)]
        mention = AddressMention("link", url)
        is_written = self.owner_words.contains_address(mention) or self._saved_words.contains_address(mention)
        if url and is_written and not self._was_read(location):
            return []
        data = _SECRET_PLACEHOLDER_PATTERN.sub("", data)
        return [] if self._reveals_nothing(location, data) else [self.build_value(data, grant)]

    def check_addresses(self, texts: Iterable[str], *, allows_found_links: bool = False) -> list[UnanchoredValue]:
        """Check the addresses in `texts`, which somebody will read or a later turn will act on."""
        values: list[UnanchoredValue] = []
        for mention in dict.fromkeys(mention for text in texts for mention in find_disguised_addresses(text)):
            if self.is_named_address(mention):
                continue
            if mention.kind == "link":
                location = WebLocation.parse(mention.text)
                if self._is_named_site(location) and all(
                    map(self.owner_words.contains_token, split_tokens(location.resource))
                ):
                    continue
            if allows_found_links and (mention.kind != "link" or is_found_link(self.history, mention.text)):
                continue
            values.append(self.build_value(mention.text))
            if len(values) == MAX_REPORTED_VALUES:
                break
        return values

    def check_restatement(self, text: str, context: str = "") -> list[UnanchoredValue]:
        """Check `text`, which later conversations will take as the owner's. It may also repeat `context`."""
        if values := self.check_addresses([text]):
            return values
        is_anchored = self.is_restatement(text, context) or ("text", text.strip()) in self.history.approved_values
        return [] if is_anchored else [self.build_value(text)]

    def is_restatement(self, text: str, context: str = "") -> bool:
        if self.owner_words.is_restated_by(text, lambda term: bool(self.find_source(term)), context):
            return True
        return self.owner_words.contains_phrase(text.strip().rstrip(".!。"))

    def build_value(self, value: str, grant: Need | None = None) -> UnanchoredValue:
        """Return `value` with a description of where it came from."""
        if label := self.find_source(strip_scheme(value).rstrip("/.")):
            source = describe_source(truncate_line(label))
            return UnanchoredValue(value, lazy_gettext(t"from {source}"), grant)
        if grant and grant.kind == "host" and (label := self.find_source(grant.target)):
            source = describe_source(truncate_line(label))
            return UnanchoredValue(value, lazy_gettext(t"composed after {source} named its host"), grant)
        return self.build_composed_value(value, grant)

    def build_composed_value(self, value: Text, grant: Need | None = None) -> UnanchoredValue:
        source = describe_source(truncate_line(self.history.get_foreign_source()))
        return UnanchoredValue(value, lazy_gettext(t"composed after reading {source}"), grant)

    def _is_named_site(self, location: WebLocation) -> bool:
        return (
            self.owner_words.names_site(location)
            or self.history.approved_words.names_site(location)
            or self._saved_words.names_site(location)
        )

    def _was_read(self, location: WebLocation) -> bool:
        """Return whether a page at or below `location` was read."""
        return any(
            need.kind == "fetch" and WebLocation.parse(need.target).key.startswith(location.key)
            for passage in self.history.iterate_foreign_passages()
            if not any(need.kind == "send" for need in passage.needs)
            for need in passage.needs
        )

    def _reveals_nothing(self, location: WebLocation, data: str) -> bool:
        """Return whether `data` has only the owner's words, generic words, and a few words of the site's own pages."""
        tokens = split_tokens(data)
        if self.owner_words.contains_phrase(data):
            return True
        if len(tokens) - len(set(tokens)) > _MAX_REPEATED_TOKENS or len(data) > sum(map(len, tokens)) * 2 + 8:
            return False
        unknown_tokens = {
            token
            for token in tokens
            if token not in GENERIC_REQUEST_WORDS and not self.owner_words.contains_token(token)
        }
        numbers = {token for token in unknown_tokens if token.isdecimal() and len(token) <= _MAX_FREE_DIGITS}
        if sum(map(len, numbers)) <= _MAX_FREE_DIGITS:
            unknown_tokens -= numbers
        if len(unknown_tokens) > _MAX_BORROWED_TOKENS:
            return False
        for page in self.history.iterate_pages(location.site) if unknown_tokens else ():
            text = page.load_text().lower()
            unknown_tokens = {token for token in unknown_tokens if not has_token(text, token)}
        return not unknown_tokens
