"""Reduces a tool's schema to the subset of JSON Schema that model APIs accept. The server still validates calls."""

import json
import re
from typing import Any
from urllib.parse import unquote

MAX_NODES = 5_000
MAX_DEPTH = 32
MAX_CHARS = 60_000
_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
_TYPE_SYNONYMS = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_COMBINATORS = ("anyOf", "oneOf", "allOf")
_NUMERIC_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), (int,)),
    **dict.fromkeys(_NUMERIC_KEYWORDS, (int, float)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict)),
    "enum": (list,),
    "uniqueItems": (bool,),
}
_PROPERTY_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
Schema = dict[str, Any]


def repair_schema(schema: Any) -> Schema:
    """Return `schema` in the accepted subset. Raise ValueError with the reason if the tool must be rejected."""
    root = _SchemaRepairer(schema).repair_node(schema, (), 0)
    if root.get("type", "object") != "object":
        raise ValueError("its arguments are not an object")
    properties = dict(root.get("properties", {}))
    required = list(root.get("required", ()))
    for key in _COMBINATORS:  # no API accepts these at the top level
        for option in root.get(key, ()):
            properties = option.get("properties", {}) | properties
            if key == "allOf":
                required += option.get("required", ())
    invalid_names = [name for name in properties if not _PROPERTY_NAME.fullmatch(name)]
    result: Schema = {
        "type": "object",
        "properties": {name: value for name, value in properties.items() if name not in invalid_names},
    }
    if valid_required := [name for name in dict.fromkeys(required) if name not in invalid_names]:
        result["required"] = valid_required
    if invalid_names:  # one API rejects such names in a schema, but lets the model send them
        invalid_properties = {
            name: properties[name] | ({"required": True} if name in required else {}) for name in invalid_names
        }
        result["description"] = f"More properties: {json.dumps(invalid_properties, ensure_ascii=False)}"
    elif "additionalProperties" in root:
        result["additionalProperties"] = root["additionalProperties"]
    if len(json.dumps(result, ensure_ascii=False)) > MAX_CHARS:
        raise ValueError(f"its schema is over {MAX_CHARS:,} characters")
    return result


class _SchemaRepairer:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._node_count = 0

    def repair_node(self, node: Any, active_references: tuple[str, ...], depth: int) -> Schema:
        self._node_count += 1
        if self._node_count > MAX_NODES or depth > MAX_DEPTH:
            raise ValueError(f"its schema has over {MAX_NODES:,} parts or {MAX_DEPTH} levels")
        if not isinstance(node, dict):
            node = {"type": node}  # `true`, or a bare "string"
        repaired: Schema = {}
        if isinstance(reference := node.get("$ref"), str) and reference not in active_references:
            repaired = self.repair_node(self._resolve_reference(reference), (*active_references, reference), depth + 1)
        repaired |= _normalize_type(node.get("type"))
        repaired |= {
            key: value for key, value in node.items() if type(value) in _KEYWORD_TYPES.get(key, ()) and value != []
        }
        for key in _COMBINATORS:
            if isinstance(options := node.get(key), list) and options:
                repaired[key] = [self.repair_node(option, active_references, depth + 1) for option in options]
        if isinstance(properties := node.get("properties"), dict):
            repaired["properties"] = {
                name: self.repair_node(child, active_references, depth + 1) for name, child in properties.items()
            }
            if isinstance(required := node.get("required"), list):
                repaired["required"] = [name for name in properties if name in required]
        if isinstance(additional := node.get("additionalProperties"), bool | dict):
            repaired["additionalProperties"] = (
                additional
                if isinstance(additional, bool)
                else self.repair_node(additional, active_references, depth + 1)
            )
        if "items" in node or ("array" in repaired.get("type", ()) and "items" not in repaired):
            repaired["items"] = self.repair_node(node.get("items"), active_references, depth + 1)
        return repaired

    def _resolve_reference(self, reference: str) -> Any:
        """Return the node at the local `reference`, or None. A remote reference is never fetched."""
        if reference != "#" and not reference.startswith("#/"):
            return None
        node = self._root
        for segment in reference.split("/")[1:]:
            key = unquote(segment).replace("~1", "/").replace("~0", "~")
            if isinstance(node, list):
                node = {str(index): child for index, child in enumerate(node)}
            node = node.get(key) if isinstance(node, dict) else None
        return node


def _normalize_type(declared_type: Any) -> Schema:
    type_names = [
        item.lower()
        for item in (declared_type if isinstance(declared_type, list) else [declared_type])
        if isinstance(item, str)
    ]
    types = list(
        dict.fromkeys(name for type_name in type_names if (name := _TYPE_SYNONYMS.get(type_name, type_name)) in _TYPES)
    )
    if not types:
        return {}
    return {"type": types[0] if len(types) == 1 else types}
