import sys

import pytest

from support.scripted import make_call
from talaria.core.errors import UsageError

PLUGIN_SOURCE = '''from talaria import tool

@tool(read_only=True)
def roll(sides: int) -> int:
    """Roll a loaded die."""
    return sides

clash = tool(name="terminal")(lambda: 1)
project = tool(name="project", read_only=True)(lambda: "Apollo")
'''
ENTRY_POINTS = (
    "[talaria.tools]\ndice = dice_plugin:roll\nclash = dice_plugin:clash\nodd = os:sep\nbroken = no_such_module:x\n"
    "tracker = dice_plugin:project\n"
)


@pytest.fixture(autouse=True)
def install_plugin(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "site/dice-1.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: dice\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    (metadata_directory.parent / "dice_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(metadata_directory.parent)
    yield
    sys.modules.pop("dice_plugin", None)


async def test_a_plugin_loads_only_when_named(harness):
    harness.open_runtime()
    await harness.run_turn()
    assert "dice_plugin" not in sys.modules
    harness.open_runtime(
        make_call("load_tools", name="dice"), make_call("roll", sides=6), "Six.", config="plugins: [dice]"
    )
    await harness.run_turn()
    assert harness.model.results[1] == "6"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("dise", "Did you mean 'dice'"), ("odd", "must be a @tool"), ("broken", "no_such_module"), ("clash", "taken")],
)
async def test_invalid_plugin_error_names_the_cause(harness, name, expected):
    with pytest.raises(UsageError, match=expected):
        harness.open_runtime(config=f"plugins: [{name}]").list_toolsets()


async def test_plugin_tool_may_be_named_project(harness):
    harness.open_runtime(
        make_call("load_tools", name="tracker"), make_call("project"), "Ok.", config="plugins: [tracker]"
    )
    await harness.run_turn()
    assert harness.model.results[1] == "Apollo"
