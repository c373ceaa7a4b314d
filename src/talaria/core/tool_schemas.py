"""Derives the JSON schema of a tool's arguments from their types."""

from pathlib import PurePath
from typing import Annotated, Any

import msgspec

# Annotates a parameter that is accepted, but omitted from the schema that requests include.
type Unlisted[T] = Annotated[T, msgspec.Meta(extra_json_schema={"unlisted": True})]


def build_schema(arguments_type: type) -> dict[str, Any]:
    (root,), definitions = msgspec.json.schema_components(
        [arguments_type], schema_hook=_build_custom_schema, ref_template="{name}"
    )
    return dict(_simplify_schema(root, definitions))


def remove_unlisted_properties(schema: dict[str, Any]) -> dict[str, Any]:
    listed = dict(schema)
    if "properties" in schema:
        listed["properties"] = {
            name: remove_unlisted_properties(child)
            for name, child in schema["properties"].items()
            if not child.get("unlisted")
        }
        if len(listed["properties"]) < len(schema["properties"]):
            listed.pop("additionalProperties", None)
    if isinstance(schema.get("items"), dict):
        listed["items"] = remove_unlisted_properties(schema["items"])
    return listed


def _build_custom_schema(type_: Any) -> dict[str, Any]:
    """Return the JSON schema of a type that msgspec does not support: a path or a pydantic model."""
    if hasattr(type_, "model_json_schema"):
        schema = type_.model_json_schema(ref_template="{model}")
        definitions = schema.pop("$defs", {})
        return dict(_simplify_schema(schema, definitions))
    if isinstance(type_, type) and issubclass(type_, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _simplify_schema(node: Any, definitions: dict[str, Any], ancestors: tuple[str, ...] = ()) -> Any:
    """Inline references in `node`, and drop keys that cost tokens without helping the model.

    `ancestors` holds the names of the definitions being expanded, which ends recursion.
    """
    if not isinstance(node, dict):
        return node
    if name := node.get("$ref"):
        return (
            {"type": "object"}
            if name in ancestors
            else _simplify_schema(definitions[name], definitions, (*ancestors, name))
        )
    options = [option for option in node.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        option = _simplify_schema(options[0], definitions, ancestors)
        return option | {"unlisted": True} if node.get("unlisted") else option
    simplified: dict[str, Any] = {}
    for key, value in node.items():
        if key == "properties":
            simplified[key] = {name: _simplify_schema(item, definitions, ancestors) for name, item in value.items()}
        elif key in ("anyOf", "prefixItems"):
            simplified[key] = [_simplify_schema(item, definitions, ancestors) for item in value]
        elif key in ("items", "additionalProperties"):
            simplified[key] = _simplify_schema(value, definitions, ancestors)
        elif key != "title" and (key not in ("default", "required") or value):
            simplified[key] = value
    if "enum" in simplified and all(isinstance(value, str) for value in simplified["enum"]):
        simplified["type"] = "string"
    return simplified
