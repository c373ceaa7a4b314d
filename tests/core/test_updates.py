import json
from typing import Literal

import pytest

from talaria.core.errors import ToolError
from talaria.core.tools import tool
from talaria.core.updates import FieldChange, diff_fields, format_change, format_update


def test_diff_lists_changed_added_and_removed_fields():
    changes = diff_fields({"same": 1, "changed": "a", "removed": 2}, {"same": 1, "changed": "b", "added": [0]})
    expected = "Changed x.\n- changed: a → b\n- removed: 2 → (unset)\n- added: (unset) → [0]"
    assert format_update("x", changes) == expected
    assert format_update("x", []) == "Nothing changed in x."


def test_long_values_show_where_they_differ():
    prefix = "word " * 1000
    line = format_change(FieldChange("prompt", f"{prefix}Monday {prefix}", f"{prefix}Friday {prefix}"))
    assert "Monday" in line and "Friday" in line and len(line) < 500


@tool
def configure(
    size: int,
    count: int = 5,
    mode: Literal["fast", "slow"] = "slow",
    tags: tuple[str, ...] = ("a",),
    label: str = "default",
    enabled: bool = True,
) -> None:
    """Accept one argument of each type."""


@pytest.mark.parametrize("placeholder", ["", [], {}])
def test_optional_argument_with_placeholder_of_wrong_type_is_omitted(placeholder):
    arguments = {"size": 1, "count": placeholder, "mode": placeholder, "enabled": placeholder}
    assert configure.parse_arguments(json.dumps(arguments)) == configure.parse_arguments('{"size": 1}')
    with pytest.raises(ToolError, match="size"):
        configure.parse_arguments(json.dumps({"size": placeholder}))


def test_empty_value_of_valid_type_reaches_the_tool():
    parsed = configure.parse_arguments('{"size": 0, "count": 0, "tags": [], "label": "", "enabled": false}')
    assert parsed == {"size": 0, "count": 0, "mode": "slow", "tags": (), "label": "", "enabled": False}
