"""The package in examples/plugins works through its own entry points."""

import sys
import tomllib
from pathlib import Path

import pytest

from support.polling import wait_until
from support.scripted import make_call

PACKAGE = Path(__file__).parents[1] / "examples" / "plugins"


@pytest.fixture(autouse=True)
def install_examples(tmp_path, monkeypatch):
    groups = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = []
    for group, entry_points in groups.items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entry_points.items())]
    metadata_directory = tmp_path / "site" / "examples-1.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: examples\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(metadata_directory.parent)
    monkeypatch.syspath_prepend(PACKAGE)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


async def test_tool_plugin_is_loaded_on_demand(harness):
    harness.open_runtime(
        make_call("load_tools", name="dice"), make_call("roll_die", sides=1), "One.", config="plugins: [dice]"
    )
    await harness.run_turn()
    assert harness.model.results[1] == "1"


async def test_feature_plugin_counts_tool_calls(harness):
    harness.open_runtime(make_call("terminal", command="true"), "Done.", config="plugins: [tally]")
    await harness.run_turn()
    assert "/tally" in harness.model.requests[0].system
    assert (await harness.run_slash_command("/tally")).text == "Tool calls so far: 1"


async def test_channel_plugin_answers_a_file(harness, gateway, tmp_path):
    harness.environ["SPOOL_DIRECTORY"] = str(tmp_path / "spool")
    (tmp_path / "spool" / "in").mkdir(parents=True)
    (tmp_path / "spool" / "in" / "question.txt").write_text("Привет")
    await gateway.start(config="gateway: {channels: [spool], owners: ['spool:local']}")
    replies = await wait_until(lambda: [path.read_text() for path in tmp_path.glob("spool/out/*.txt")])
    assert replies == ["Re: Привет"]


async def test_memory_provider_plugin_retains_and_recalls(harness, tmp_path):
    config = f"memory: {{provider: textfiles, base_url: '{(tmp_path / 'facts').as_uri()}'}}"
    harness.open_runtime(make_call("memory", content="The bike lock is in the shed."), "Saved.", config=config)
    await harness.run_turn()
    await wait_until(lambda: list(tmp_path.glob("facts/*/*.txt")))
    harness.model.set_script(
        make_call("load_tools", name="recall"), make_call("memory_recall", query="lock"), "In the shed."
    )
    await harness.run_turn()
    assert "[textfiles] The bike lock is in the shed." in harness.model.results[-1]
