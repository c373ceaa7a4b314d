"""Merging a changed workflow into its YAML source."""

import msgspec
import yaml
from hypothesis import given
from hypothesis import strategies as st

from talaria.config import typed_yaml
from talaria.workflows.library import BUILT_IN_DIRECTORY
from talaria.workflows.schema import Workflow
from talaria.workflows.yaml_writer import rewrite_yaml

TEXT = """# Why this exists.
steps:
  - id: a
    run: 'date'  # today
  # Tell the room.
  - id: b
    tool: send
    with: {chat: 1234567890123456789, text: hi}
  - id: c
    parallel:
      - id: d
        prompt: |
          Two
          lines
"""


def build_changed_workflow(text, change):
    data = yaml.safe_load(text)
    change(data)
    return msgspec.convert(data, Workflow)


def test_only_changed_values_are_rewritten():
    workflow = build_changed_workflow(
        TEXT, lambda data: data["steps"][1]["with"].update(text="no", chat=1234567890123456800)
    )
    assert rewrite_yaml(TEXT, workflow) == TEXT.replace("text: hi", "text: 'no'")


def test_built_in_workflow_keeps_its_comment():
    text = (BUILT_IN_DIRECTORY / "consensus.yaml").read_text()
    workflow = build_changed_workflow(text, lambda data: data.update(description="Mine."))
    assert rewrite_yaml(text, workflow).split("\n")[1:] == text.split("\n")[1:]


@given(st.permutations(range(3)), st.integers(1, 3), st.text(st.sampled_from("ab #:\n'\"{}-0я"), min_size=1))
def test_rewritten_text_always_parses_to_the_new_workflow(order, step_count, value):
    def change_steps(data):
        data["steps"][2]["parallel"][0]["prompt"] = value
        data["steps"] = [data["steps"][index] for index in order[:step_count]] + [{"id": "new", "run": value}]

    workflow = build_changed_workflow(TEXT, change_steps)
    text = rewrite_yaml(TEXT, workflow)
    assert typed_yaml.parse_yaml(text, Workflow, "it") == workflow
    assert text.startswith("# Why this exists.")
