"""Flattens the arguments of a call, and infers from each parameter's name what its value determines."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from talaria.policy.anchors import vocabulary

ParameterRole = Literal["party", "credential", "amount", "identifier", "text", "other"]
_NAME_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORDS_BY_ROLE: tuple[tuple[ParameterRole, frozenset[str]], ...] = (
    ("credential", vocabulary.CREDENTIAL_WORDS),
    ("amount", vocabulary.AMOUNT_WORDS),
    ("party", vocabulary.PARTY_WORDS),
    ("identifier", vocabulary.IDENTIFIER_WORDS),
    ("text", vocabulary.FREE_TEXT_WORDS),
)
_QUALIFIER_WORDS = frozenset({"name", "names", "list", "value", "handle"})


class ParameterValue(Struct, frozen=True):
    """One string or number in the arguments of a call."""

    name: str  # the nearest key
    role: ParameterRole
    text: str
    is_key: bool = False  # `text` is an object's key that is not a plain name, such as an address


def decode_arguments(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError, RecursionError:
        return arguments


def split_name(name: str) -> list[str]:
    """Return the words of a name in snake case, kebab case or camel case, in lower case."""
    return [word.lower() for word in _NAME_WORD_PATTERN.findall(name)]


def iterate_parameters(arguments: Any) -> Iterator[ParameterValue]:
    """Yield the non-empty strings and the numbers in `arguments`, at any depth, including inside JSON strings."""
    stack: list[tuple[str, ParameterRole, Any]] = [("", "other", arguments)]
    while stack:
        name, role, value = stack.pop()
        if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
            with suppress(ValueError, RecursionError):
                # Parsers disagree on which of two equal keys wins, so every pair is kept.
                value = json.loads(value, object_pairs_hook=lambda pairs: tuple(pairs))
        if isinstance(value, dict | tuple):
            for key, item in reversed(value.items() if isinstance(value, dict) else value):
                if not re.fullmatch(r"[A-Za-z_$][\w-]*", key):
                    yield ParameterValue(name, role, key, is_key=True)
                stack.append((key, _infer_role(key, role), item))
        elif isinstance(value, list):
            stack += ((name, role, item) for item in reversed(value))
        elif value is not None and not isinstance(value, bool) and (text := str(value).strip()):
            yield ParameterValue(name, role, text)


@lru_cache(1024)
def _infer_role(name: str, parent_role: ParameterRole) -> ParameterRole:
    """Return the role that the last meaningful word of `name` implies: user_email is a party, email_body is text."""
    words = split_name(name)
    while words and words[-1] in _QUALIFIER_WORDS:
        words.pop()
    if not words:
        return parent_role
    role = _get_word_role(words[-1])
    if role == "identifier":
        if len(words) == 1:
            return "party" if parent_role == "party" else role
        is_party = _get_word_role(words[-2]) == "party" and words[-2] not in ("email", "mail", "card")
        return "party" if is_party or words[-2:] == ["card", "number"] else role
    if role == "other" and _get_word_role(words[0]) == "amount":
        return "amount"  # such as amount_cents
    if words[-1] == "key" and words[0] not in ("api", "access", "secret", "private", "public", "ssh"):
        return "identifier"  # such as issue_key
    return role


def _get_word_role(word: str) -> ParameterRole:
    forms = (word, word.removesuffix("s"), word.removesuffix("es"))
    return next((role for role, words in _WORDS_BY_ROLE if not words.isdisjoint(forms)), "other")
