"""Converts MCP results to text and images. Content that cannot be shown is replaced by a placeholder."""

import base64
import json
from contextlib import suppress
from typing import Any

from talaria.core.errors import UsageError
from talaria.core.events import Image
from talaria.core.images import parse_image
from talaria.core.tools import Result

MAX_IMAGES = 8


def format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def build_result(payload: dict[str, Any], taint_source: str) -> Result:
    """Convert the `payload` of a tool call, a resource read or a prompt to a `Result`."""
    images: list[Image] = []
    parts = [_format_block(block, images) for block in payload.get("content", ())]
    parts += [_format_resource(resource, images) for resource in payload.get("contents", ())]
    parts += [
        f"{message['role']}: {_format_block(message['content'], images)}" for message in payload.get("messages", ())
    ]
    structured = payload.get("structuredContent")
    if structured is not None and not _is_duplicated(structured, parts):
        parts.append(format_json(structured))
    text = "\n".join(filter(None, parts)) or "The server returned no content."
    return Result(text, failed=bool(payload.get("isError")), images=tuple(images), untrusted=taint_source)


def _is_duplicated(structured: Any, parts: list[str]) -> bool:
    """Return whether `parts` already contain `structured`.

    The specification recommends sending both forms, and server libraries wrap a single value in an object.
    """
    unwrapped = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    for part in parts:
        with suppress(ValueError, RecursionError):
            if part == unwrapped or json.loads(part) in (structured, unwrapped):
                return True
    return False


def _format_block(block: dict[str, Any], images: list[Image]) -> str:
    match block.get("type"):
        case "text":
            return str(block["text"])
        case "image" | "audio":
            return _format_binary(block["data"], block.get("mimeType", ""), images)
        case "resource":
            return _format_resource(block["resource"], images)
    return format_json(block)


def _format_resource(resource: dict[str, Any], images: list[Image]) -> str:
    body = (
        resource["text"]
        if "text" in resource
        else _format_binary(resource["blob"], resource.get("mimeType", ""), images)
    )
    return f"[{resource['uri']}]\n{body}"


def _format_binary(encoded: str, mime_type: str, images: list[Image]) -> str:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[{mime_type or 'data'} that is not valid base64]"
    with suppress(UsageError):
        if len(images) < MAX_IMAGES:
            images.append(parse_image(data, mime_type))
            return f"[picture {len(images)}]"
    if mime_type.startswith("text/") or mime_type.endswith(("json", "xml")):
        return data.decode(errors="replace")
    return f"[{len(data):,} bytes of {mime_type or 'data'}, which cannot be shown]"
