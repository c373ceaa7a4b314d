"""Recognizes a user's explicit invocation of a skill."""

import re

_INVOCATION = re.compile(r"(?:/|Use the skill )([\w.-]+?)\.?(?:\s+|$)")


def parse_invocation(message: str) -> tuple[str, str] | None:
    """Return the skill name and the arguments in `message`, or None if it does not start with an invocation."""
    match = _INVOCATION.match(message)
    return (match[1], message[match.end() :].strip()) if match else None
