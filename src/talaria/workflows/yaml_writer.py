"""Merges a changed workflow into its YAML source, preserving the comments and layout of the unchanged parts."""

import io
import json
from collections.abc import Iterator
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from talaria.config import typed_yaml
from talaria.core.errors import UsageError
from talaria.workflows.schema import Workflow, dump_workflow

_STEP_LIST_KEYS = ("steps", "parallel")


def rewrite_yaml(text: str, workflow: Workflow) -> str:
    """Return `text` updated to `workflow`. If a merge is impossible, as with some anchors, return a new dump."""
    new_text = dump_workflow(workflow)
    new_value = _to_builtins(workflow)
    output = io.StringIO()
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        old_value = _parse_to_builtins(text)
        if old_value == new_value:
            return text
        old_node = yaml.load(text)
        old_steps = {str(node["id"]): (node, value) for node, value in _walk_step_nodes(old_node, old_value)}
        yaml.dump(_merge_node(old_node, old_value, yaml.load(new_text), new_value, old_steps), output)
        return output.getvalue() if _parse_to_builtins(output.getvalue()) == new_value else new_text
    except UsageError, YAMLError, LookupError:
        return new_text


def _to_builtins(workflow: Workflow) -> Any:
    """Return `workflow` as plain data, with integers as floats, like JavaScript.

    A long integer that the browser has rounded therefore counts as unchanged, and keeps its digits.
    """
    return json.loads(msgspec.json.encode(workflow), parse_int=float)


def _parse_to_builtins(text: str) -> Any:
    return _to_builtins(typed_yaml.parse_yaml(text, Workflow, "workflow"))


def _walk_step_nodes(node: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    for key in _STEP_LIST_KEYS:
        for pair in zip(node[key], value[key], strict=True) if key in value else ():
            yield pair
            yield from _walk_step_nodes(*pair)


def _merge_node(
    old_node: Any, old_value: Any, new_node: Any, new_value: Any, old_steps: dict[str, tuple[Any, Any]] | None
) -> Any:
    """Merge `new_node` into `old_node`, and return the result.

    The nodes are round-trip YAML nodes, and the values are their parsed data. Steps are matched by id, using
    `old_steps`.
    """
    if old_value == new_value and type(old_value) is type(new_value):
        return old_node
    if not all(isinstance(item, dict) for item in (old_node, old_value, new_value)):
        return new_node
    for key in old_value.keys() - new_value.keys():
        del old_node[key]
    for key, value in new_value.items():
        if old_steps is not None and key in _STEP_LIST_KEYS:
            _merge_steps(old_node, key, new_node[key], value, old_steps)
        elif key not in old_value:
            old_node[key] = new_node[key]
        elif (merged := _merge_node(old_node[key], old_value[key], new_node[key], value, None)) is not old_node[key]:
            old_node[key] = merged
    return old_node


def _merge_steps(
    old_node: Any, key: str, new_nodes: Any, new_values: Any, old_steps: dict[str, tuple[Any, Any]]
) -> None:
    merged_nodes = [
        _merge_node(*old_steps.get(step["id"], (None, None)), node, step, old_steps)
        for node, step in zip(new_nodes, new_values, strict=True)
    ]
    step_nodes = old_node.setdefault(key, [])
    while len(step_nodes) > len(merged_nodes):
        step_nodes.pop()
    for index, node in enumerate(merged_nodes):
        if index < len(step_nodes):
            step_nodes[index] = node
        else:
            step_nodes.append(node)
