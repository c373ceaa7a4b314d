import json

import pytest

from support.file_tools import create_file, run_tool
from talaria.core.argument_coercion import coerce_value
from talaria.core.events import Call, Reply
from talaria.runtime.tool_registry import ToolRegistry

TRANSLATIONS = [
    ("Read", {"file_path": "a", "limit": "5"}, "read_file", {"path": "a", "limit": 5}),
    ("Bash", {"command": "ls", "timeout": 5000, "description": "x"}, "terminal", {"command": "ls", "timeout": 5}),
    ("terminal", {"command": "ls", "timeout": 5000}, "terminal", {"command": "ls", "timeout": 5000}),
    ("terminal", {"cmd": "ls", "timeout": 120000}, "terminal", {"command": "ls", "timeout": 120}),
    ("exec", {"command": "ls", "working_dir": "a"}, "terminal", {"command": "ls", "workdir": "a"}),
    ("shell", {"command": ["bash", "-lc", "a | b"]}, "terminal", {"command": "a | b"}),
    ("shell", {"command": ["echo", "a; b"]}, "terminal", {"command": "echo 'a; b'"}),
    ("terminal", {"command": "ls", "needs": "packages"}, "terminal", {"command": "ls", "needs": ["packages"]}),
    (
        "MultiEdit",
        {"file_path": "a", "edits": '[{"oldText": "1", "newText": "null", "replace_all": "true"}]'},
        "patch",
        {"path": "a", "edits": [{"old_string": "1", "new_string": "null", "replace_all": True}]},
    ),
    ("list_dir", {"path": "a"}, "search_files", {"target": "files", "pattern": "*", "depth": 1, "path": "a"}),
    ("TodoWrite", {"todos": [{"content": "a", "activeForm": "b"}]}, "todo", {"todos": [{"content": "a"}]}),
    ("skill_view", {"name": "a", "file_path": "b"}, "skill_view", {"name": "a", "file_path": "b"}),
]


async def test_calls_are_translated_and_translation_is_idempotent(harness):
    harness.open_runtime()
    await harness.run_turn()
    registry = ToolRegistry(harness.runtime.get_scope(harness.conversation_id))
    for name, arguments, expected_name, expected_arguments in TRANSLATIONS:
        call = registry.normalize_call(Call("1", name, json.dumps(arguments)))
        assert (call.name, json.loads(call.arguments), call.fault) == (expected_name, expected_arguments, "")
        assert registry.normalize_call(call) == call


async def test_log_and_policy_see_the_real_call(harness):
    result = await run_tool(harness, "Write", file_path="~/outside", content="x")
    assert (result.name, result.error) == ("write_file", "policy")
    call = harness.get_events(Reply)[0].calls[0]
    assert (call.name, json.loads(call.arguments)) == ("write_file", {"path": "~/outside", "content": "x"})


async def test_alias_does_not_reach_a_disabled_tool(harness):
    harness.home.config.write_text("agent: {disabled_tools: [patch]}\n")
    path = create_file(harness, "a", "old")
    result = await run_tool(harness, "Edit", file_path="a", old_string="old", new_string="new")
    assert ("no tool 'patch'" in result.text, path.read_text()) == (True, "old")


async def test_conflicting_arguments_are_refused(harness):
    result = await run_tool(harness, "write_file", path="a", file_path="b", content="x")
    assert "path and file_path have different values" in result.text
    assert not list(harness.workspace.iterdir())


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"type": "integer"}, "20", 20),
        ({"type": "integer"}, "2.5", "2.5"),
        ({"type": "boolean"}, "False", False),
        ({"type": "string"}, "42", "42"),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, "null", None),
        ({"enum": [1, 2]}, "2", 2),
        ({}, "[1]", "[1]"),
        ({"type": "array", "items": {"type": "string"}}, "007", ["007"]),
        ({"type": "array", "items": {"type": "string"}}, "1.10", ["1.10"]),
        ({"type": "array", "items": {"type": "integer"}}, '["1", 2]', [1, 2]),
        ({"type": "array"}, '["a", ', '["a", '),
        ({"type": "object", "additionalProperties": {"type": "number"}}, '{"a": "1.5"}', {"a": 1.5}),
        ({"properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}, {"a": "null", "b": 0}, {"b": 0}),
    ],
)
def test_values_are_coerced_by_schema(schema, value, expected):
    assert json.dumps(coerce_value(value, schema)) == json.dumps(expected)
