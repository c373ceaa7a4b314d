"""Reduces a tool's schema to the subset of JSON Schema that every server accepts. Tools validate arguments anyway."""

from typing import Any

from talaria.models.protocols.stream_decoder import Json


def simplify_schema(schema: Any, definitions: Json | None = None, depth: int = 0) -> Json:
    """Return `schema` without unions, references or bounds, with a type everywhere and `properties` on every object."""
    schema = schema if isinstance(schema, dict) and depth < 12 else {}
    definitions = schema.get("$defs", {}) if definitions is None else definitions
    options = [option for option in schema.get("anyOf") or schema.get("oneOf") or () if option != {"type": "null"}]
    description = {"description": schema["description"]} if "description" in schema else {}
    if "$ref" in schema or options:
        inner = options[0] if options else definitions.get(schema["$ref"].rpartition("/")[2])
        return simplify_schema(inner, definitions, depth + 1) | description
    type_name = schema.get("type") or ("object" if "properties" in schema else "string")
    if isinstance(type_name, list):
        type_name = next((name for name in type_name if name != "null"), "string")
    simplified: Json = {"type": type_name} | description
    if type_name == "string" and "enum" in schema:
        simplified["enum"] = [str(value) for value in schema["enum"] if value is not None]
    elif type_name == "array":
        simplified["items"] = simplify_schema(schema.get("items"), definitions, depth + 1)
    elif type_name == "object":
        fields = schema.get("properties", {})
        simplified["properties"] = {
            name: simplify_schema(field, definitions, depth + 1) for name, field in fields.items()
        }
        simplified["required"] = schema.get("required", [])
    return simplified
