"""Token and prompt-cache arithmetic over recorded requests, all in tiktoken o200k_base."""

import json
import operator
from functools import lru_cache
from itertools import takewhile

import tiktoken
from model import Json, get_text


@lru_cache(maxsize=4096)
def encode_text(text: str) -> tuple[int, ...]:
    return tuple(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


def count_tokens(text: str) -> int:
    return len(encode_text(text))


def get_tool_schemas(body: Json) -> str:
    return json.dumps(body["tools"], ensure_ascii=False, separators=(",", ":")) if body.get("tools") else ""


def get_system_prompt(body: Json) -> str:
    return "\n".join(get_text(message) for message in body["messages"] if message["role"] in ("system", "developer"))


def render_segments(body: Json) -> list[str]:
    """Render a request in the order that a provider caches it: tools, then messages."""
    rendered = [get_tool_schemas(body)]
    for message in body["messages"]:
        calls = [
            f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls") or []
        ]
        rendered.append("\n".join([message["role"], get_text(message), *calls]))
    return rendered


def count_request_tokens(body: Json) -> int:
    return sum(map(count_tokens, render_segments(body)))


def count_shared_prefix(earlier: Json, later: Json) -> int:
    """Return how many leading tokens of `later` repeat `earlier` exactly."""
    shared = 0
    for old, new in zip(render_segments(earlier), render_segments(later), strict=False):
        if old != new:
            return shared + sum(takewhile(bool, map(operator.eq, encode_text(old), encode_text(new), strict=False)))
        shared += count_tokens(new)
    return shared


def count_cached_tokens(bodies: list[Json]) -> int:
    """Return the tokens that an ideal prefix cache (no expiry, no minimum) would serve."""
    return sum(
        max((count_shared_prefix(old, new) for old in bodies[:index]), default=0) for index, new in enumerate(bodies)
    )
