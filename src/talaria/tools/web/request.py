"""The `http_request` tool, which returns an API's response as JSON."""

import asyncio
import io
import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from talaria.core.errors import ToolError
from talaria.core.events import Need
from talaria.core.tools import Effects, Result, tool
from talaria.runtime.scope import Context
from talaria.tools.documents.detection import decode_text, detect_content_kind
from talaria.tools.web.egress_policy import (
    PrivateHostError,
    get_url_needs,
    request_private_access,
    waive_own_server_needs,
)
from talaria.tools.web.fetch import FetchResult, fetch_url
from talaria.tools.web.secret_substitution import get_secret_needs, substitute_secrets
from talaria.tools.web.urls import add_default_scheme, get_authority, parse_url

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")
_GENERIC_ACCEPT_VALUES = ("*/*", "application/json", "application/xml", "text/html", "text/plain", "text/csv")
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_STRING_ENCODER = json.JSONEncoder(ensure_ascii=False)
Body = str | dict[str, Any] | list[Any] | None


def _get_effects(ctx: Context, url: str, method: str, headers: dict[str, str] | None, body: Body) -> Effects:
    """Return the effects of `http_request`. A body, custom header or unsafe method adds a "send" need."""
    if method.upper() not in METHODS:
        raise ToolError(f"The method must be one of {', '.join(METHODS)}.", "arguments")
    for name, value in (headers := headers or {}).items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            raise ToolError(f"The header {name!r} must be one line of ASCII.", "arguments")
        if name.lower() in _RESERVED_HEADERS:
            raise ToolError(f"The header {name} is set from the address and the body. Leave it out.", "arguments")
    needs = get_url_needs(url)
    authority = get_authority(parse_url(url))
    has_generic_headers = all(
        name.lower() == "accept" and value in _GENERIC_ACCEPT_VALUES for name, value in headers.items()
    )
    is_safe_request = method.upper() in ("GET", "HEAD") and not body
    if not (is_safe_request and has_generic_headers):
        needs += (Need("send", authority), *get_secret_needs(ctx, "\n".join(headers.values())))
    needs = waive_own_server_needs(ctx, [url], needs)
    return Effects(needs=needs, read_only=is_safe_request and has_generic_headers, subject=f"site:{authority}")


@tool(effects=_get_effects)
async def http_request(
    ctx: Context, url: str, method: str = "GET", headers: dict[str, str] | None = None, body: Body = None
) -> Result:
    """Call an HTTP API. Gives JSON: status, seconds, headers, body. In a header, ${NAME} is that secret."""
    request_headers = {name.lower(): substitute_secrets(ctx, value).strip() for name, value in (headers or {}).items()}
    data: bytes | None = None
    if body is not None:
        data = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
    if data and _minify_json(data) is not None:
        request_headers.setdefault("content-type", "application/json")
    try:
        fetched = await fetch_url(ctx, url, method.upper(), request_headers, data)
    except PrivateHostError as error:
        return request_private_access(ctx, error)
    except ToolError as error:
        warning = "" if method.upper() in ("GET", "HEAD") else "\nIf the server received it, it may have taken effect."
        return Result(f"{error}{warning}", failed=True, untrusted=add_default_scheme(url))
    return Result(await asyncio.to_thread(_format_response, fetched), untrusted=add_default_scheme(url))


def _format_response(fetched: FetchResult) -> str:
    payload = {
        "status": fetched.response.status_code,
        "seconds": round(fetched.duration, 3),
        "url": str(fetched.response.url),
        **({"redirects": fetched.redirects} if fetched.redirects else {}),
        "headers": dict(fetched.response.headers),
        "bytes": len(fetched.body),
        "body": _decode_body(fetched),
    }
    return msgspec.json.encode(payload).decode()


def _decode_body(fetched: FetchResult) -> object:
    """Return the body as raw JSON (preserving its number formats), as text, or as None if it is binary."""
    if detect_content_kind(fetched.body, fetched.media_type) not in ("text", "html"):
        return None
    text = decode_text(fetched.body, fetched.response.charset_encoding or "", html="html" in fetched.media_type)
    if not fetched.media_type.endswith("json"):
        return text
    data = text.encode()
    del text  # a copy of the body
    if (value := _minify_json(data)) is None:
        return data.decode()
    del data
    return msgspec.Raw(_unescape_json_strings(value))


def _unescape_json_strings(value: bytes) -> bytes:
    """Remove optional escape sequences. They hide URLs and secrets from the code that scans text, and cost tokens."""
    if b"\\" not in value:
        return value
    output = io.BytesIO()
    position = 0
    for match in _JSON_STRING.finditer(value):
        if b"\\" in (string := match[0]):
            output.write(value[position : match.start()])
            output.write(_STRING_ENCODER.encode(json.loads(string.decode())).encode(errors="replace"))
            position = match.end()
    output.write(memoryview(value)[position:])
    return output.getvalue()


def _minify_json(data: bytes) -> bytes | None:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.format(data, indent=-1)
    return None
