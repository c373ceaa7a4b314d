"""Editing tools ignore or reject the placeholder values that models send for unused arguments."""

import pytest

from support.scripted import make_call
from support.skills import write_skill
from talaria.core.events import ToolFinished
from talaria.skills.service import SkillService
from talaria.workflows.service import WorkflowsService

SKILL_PLACEHOLDERS = dict.fromkeys(("content", "old_string", "new_string", "file_path", "file_content", "category"), "")


async def test_todo_is_emptied_only_by_clear(harness):
    harness.open_runtime(
        make_call("todo", todos=[{"content": "Read"}, {"content": "Write", "status": "in_progress"}]),
        make_call("todo", todos=[], merge=False, clear=False),
        make_call(
            "todo", merge=True, todos=[{"id": 1, "content": None, "status": "completed"}, {"id": 2, "status": ""}]
        ),
        make_call("todo", todos=[], clear=True),
        "Done.",
    )
    await harness.run_turn()
    _, unchanged, merged, cleared = harness.model.results
    assert unchanged.startswith("1 [pending] Read\n2 [in_progress] Write\n\nNothing changed")
    assert merged == "1 [completed] Read\n2 [in_progress] Write\n\nChanged the list.\n- 1.status: pending → completed"
    assert cleared == "The list is empty."


@pytest.mark.parametrize(
    "arguments",
    [
        {"action": "edit"},
        {"action": "write_file", "file_path": "notes.md"},
        {"action": "remove_file"},
        {"action": "delete", "file_path": "notes.md"},
        {"action": "patch"},
        {"action": "patch", "old_string": "Do it.", "new_string": None},
        {"action": "patch", "old_string": "Do it.", "content": "Do it twice."},
    ],
)
async def test_skill_manage_refuses_a_placeholder_that_would_erase_content(harness, arguments):
    (write_skill(harness.home.skills, "tea") / "notes.md").write_text("Green.")
    harness.open_runtime(make_call("skill_manage", name="tea", **SKILL_PLACEHOLDERS | arguments), "Done.")
    await harness.run_turn()
    assert harness.get_events(ToolFinished)[0].error and SkillService.of(harness.runtime).changes.list_pending() == []


async def test_skill_patch_names_the_file_that_changed(harness):
    (write_skill(harness.home.skills, "tea") / "notes.md").write_text("Green.")
    arguments = SKILL_PLACEHOLDERS | {"name": "tea", "action": "patch", "file_path": "notes.md", "old_string": "Green"}
    harness.open_runtime(
        *(make_call("skill_manage", **arguments | {"new_string": text}) for text in ("Green", "Oolong")), "Done."
    )
    await harness.run_turn()
    assert harness.model.results[0] == "Nothing changed in the skill tea."
    assert harness.model.results[1].splitlines()[1:] == ["- notes.md: 6 bytes → 7 bytes"]


@pytest.mark.parametrize(
    "step",
    [
        make_call("write_file", path="a.txt", content=None, encoding=""),
        make_call("patch", path="a.txt", old_string="text", new_string=None, replace_all="", encoding=""),
        make_call("patch", path="a.txt", old_string="", new_string="", replace_all=False, encoding=""),
    ],
)
async def test_file_tools_refuse_missing_content(harness, step):
    (harness.workspace / "a.txt").write_text("text")
    harness.open_runtime(step, "Done.")
    await harness.run_turn()
    assert harness.get_events(ToolFinished)[0].error and (harness.workspace / "a.txt").read_text() == "text"


async def test_workflow_save_asks_only_for_a_real_change(harness):
    text = "steps: [{id: say, prompt: Hello}]\n"
    contents = ("", text, text.replace("Hello", "Bye"))
    harness.open_runtime(
        *(make_call("workflow", action="save", name="greet", inputs={}, content=content) for content in contents),
        "Done.",
    )
    library = WorkflowsService.of(harness.runtime).library
    library.save_workflow("greet", text)
    await harness.run_turn()
    assert harness.get_events(ToolFinished)[0].error and library.read_source("greet") == text
    assert harness.model.results[1] == "Nothing changed in the workflow greet."
    assert "needs the user" in harness.model.results[2]
