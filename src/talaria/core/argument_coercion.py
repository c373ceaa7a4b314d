"""Converts the values that a model sends to the types in a tool's JSON schema, where the intent is unambiguous."""

from contextlib import suppress
from typing import Any

import msgspec

type Schema = dict[str, Any]

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "array": (list,),
    "object": (dict,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "null": (type(None),),
}
_KEYWORD_VALUES = {"true": True, "false": False, "null": None, "none": None}
_MAX_EXACT_FLOAT = 2**53


def coerce_value(value: Any, schema: Schema) -> Any:
    """Return `value` converted to a type that `schema` accepts, recursively.

    A value of an accepted type keeps it, so a string stays a string. A value that cannot be converted is returned
    unchanged, for validation to reject. Optional properties that hold a placeholder are removed.
    """
    options = _list_options(schema)
    if not _select_options(value, options):
        value = next((item for item in _list_conversions(value) if _select_options(item, options)), value)
    selected = _select_options(value, options)
    if isinstance(value, list) and selected:
        return [coerce_value(item, {"anyOf": [option.get("items") for option in selected]}) for item in value]
    if isinstance(value, dict) and selected:
        return _coerce_properties(value, selected)
    return value


def _coerce_properties(value: dict[str, Any], options: list[Schema]) -> dict[str, Any]:
    coerced = {}
    for name, item in value.items():
        declared = [option["properties"][name] for option in options if name in option.get("properties", ())]
        schema = {"anyOf": declared or [option.get("additionalProperties") for option in options]}
        is_required = any(name in option.get("required", ()) for option in options)
        if is_required or not declared or not _is_placeholder(item, _list_options(schema)):
            coerced[name] = coerce_value(item, schema)
    return coerced


def _list_options(schema: Any) -> list[Schema]:
    """Return the alternatives of `schema`, without combinators. An empty alternative accepts any value."""
    if not isinstance(schema, dict):
        return [{}]
    children = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if not children or "properties" in schema:
        return [schema]
    inherited = {key: schema[key] for key in ("type", "items") if key in schema}
    return [inherited | option for child in children for option in _list_options(child)]


def _select_options(value: Any, options: list[Schema]) -> list[Schema]:
    """Return the `options` that accept the type of `value`."""
    return [option for option in options if not (types := _list_types(option)) or type(value) in types]


def _list_types(option: Schema) -> list[type]:
    if not (declared := option.get("type")):
        return [type(item) for item in option.get("enum", [option["const"]] if "const" in option else ())]
    names = declared if isinstance(declared, list) else [declared]
    return [python_type for name in names for python_type in _PYTHON_TYPES.get(name, ())]


def _list_conversions(value: Any) -> list[Any]:
    """Return the values of other types that `value` may represent, most likely first."""
    if value is None or value == "":
        return []
    if _is_whole_number(value):
        return [int(value), [value]]
    if type(value) is int:
        return [str(value), [value]]
    if not isinstance(value, str):
        return [[value]]
    text = value.strip()
    if text.lower() in _KEYWORD_VALUES:
        return [_KEYWORD_VALUES[text.lower()], [value]]
    with suppress(msgspec.DecodeError, RecursionError):
        decoded = msgspec.json.decode(text)
        if isinstance(decoded, list):
            return [decoded]
        return [decoded, *([int(decoded)] if _is_whole_number(decoded) else []), [value]]
    is_malformed_array = text.startswith("[") and text[1:].lstrip().startswith(('"', "'", "{"))
    return [] if is_malformed_array else [[value]]


def _is_whole_number(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_FLOAT


def _is_placeholder(value: Any, options: list[Schema]) -> bool:
    """Return whether `value` is an empty value that `options` reject, such as "" or "null" for an integer."""
    selected = _select_options(value, options)
    if value in ("null", "None"):
        return not selected and not _select_options(None, options)
    if value:
        return False
    if type(value) in (int, float) and any(_select_options(item, options) for item in (0, False)):
        return bool(selected) and all(value not in option.get("enum", [value]) for option in selected)
    return all(value not in option.get("enum", [value]) for option in selected)
