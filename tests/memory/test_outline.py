"""A line of a handwritten list keeps its context when it is imported, recalled or edited."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scripted import make_call
from talaria.core.errors import UsageError
from talaria.memory.list_editor import revise_list
from talaria.memory.outline import split_facts

ANNA_AND_BORIS = ["Anna: tea", "Boris: tea"]
NESTED = ["Anna > Health: fine", "Anna > Work: nurse", "Boris > Health: fine"]


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("# Memory\n## Anna\n### Health\n- fine\n### Work\n- nurse\n## Boris\n### Health\n- fine", NESTED),
        ("Anna\n====\nHealth\n---\n- fine\n\nWork\n---\nnurse\n\nBoris\n====\nHealth\n---\n- fine", NESTED),
        ("**Anna**\n**Health**\n- fine\n**Work**\n- nurse\n**Boris**\n**Health**\n- fine", NESTED),
        ("**Anna**\n\nHealth:\n- fine\n\nWork:\n- nurse\n\n__Boris__\n\n**Health:**\n- fine", NESTED),
        ("Anna:\nHealth:\n- fine\nWork:\n- nurse\nBoris:\nHealth:\n- fine", NESTED),
        ("- Anna\n  - Health\n    - fine\n  - Work:\n    - nurse\n- **Boris**\n\t- Health\n\t\t- fine", NESTED),
        ("- Anna\n  Health:\n  - fine\n  Work:\n  - nurse\n- Boris\n  Health:\n  - fine", NESTED),
        ("# Anna\n- tea\n# Boris #\n- tea", ANNA_AND_BORIS),
        ("Anna:\n- tea\nBoris:\n- tea", ANNA_AND_BORIS),
        ("Anna\n• tea\nBoris\n• tea", ANNA_AND_BORIS),
        ("Anna:\ntea\nBoris:\ntea", ANNA_AND_BORIS),
        ("- Anna:\n- tea\n- Boris:\n- tea", ANNA_AND_BORIS),
        ("**Anna:**\n\ntea\n\n**Boris**:\n\ntea", ANNA_AND_BORIS),
        ("# MEMORY.md - Anna\n- tea", ["Anna: tea"]),
        ("# 🧠 MEMORY.md - Long-Term Memory\n- tea", ["tea"]),
        ("# Anna\n## Vegetarian", ["Anna: Vegetarian"]),
        ("# Anna's memory\n- tea", ["Anna's memory: tea"]),
        ("# Server\n## Memory\n- 8 GB", ["Server > Memory: 8 GB"]),
        ("## User\n- tea\n## Anna\n- tea", ["User: tea", "Anna: tea"]),
        ("Never give Anna:\n\n- nuts\n\nBoris is well.\n\n- tea", ["Never give Anna: nuts", "Boris is well.", "tea"]),
        ("Anna avoids these.\n\n- nuts", ["Anna avoids these.: nuts"]),
        (
            "# Память\n## Аня\nНельзя давать:\n— орехи\n— мёд",
            ["Аня > Нельзя давать: орехи", "Аня > Нельзя давать: мёд"],
        ),
        ("# 记忆\n不要给安娜：\n- 花生\n鲍里斯：\n1、花生", ["不要给安娜: 花生", "鲍里斯: 1、花生"]),
        ("Deploy:\n1. build\n2. push", ["Deploy: 1. build", "Deploy: 2. push"]),
        ("## Diet\n| Name | No |\n|---|:-:|\n| Anna | a\\|b |", ["Diet: Name: Anna; No: a|b"]),
        ("## Ops\nRun:\n~~~\n# x\n\n- y\n~~~\n## Anna\n- tea", ["Ops > Run:\n~~~\n# x\n\n- y\n~~~", "Anna: tea"]),
        ("---\nname: notes\n---\n- tea", ["name: notes", "tea"]),
        ("## Context\n_(Fill in.)_\n- **Name:**\n- **Pronouns:** _(optional)_\n## Empty", []),
        ("**Never deploy on Friday.**\n\nAnna likes tea.", ["Never deploy on Friday.", "Anna likes tea."]),
    ],
)
def test_each_fact_has_its_context(markdown, expected):
    assert list(split_facts(markdown)) == expected


LINE_FORMS = [
    "",
    "- {}",
    "  - {}",
    "  {}",
    "{}",
    "{}:",
    "- {}:",
    "**{}**",
    "1. {}",
    "## a {}",
    "```",
    "---",
    "|-|",
    "|{}|",
]


@given(st.lists(st.sampled_from(LINE_FORMS), max_size=25))
def test_splitting_loses_no_word(forms):
    markdown = "\n".join(form.format(f"the word{index}x") for index, form in enumerate(forms))
    facts = "\n".join(split_facts(markdown))
    assert [index for index, form in enumerate(forms) if "{}" in form and f"word{index}x" not in facts] == []


PEOPLE = "## Anna\n- No nuts\n- Tea\n\n## Boris\n- No nuts\n- Coffee"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Boris: No nuts", "", "## Anna\n- No nuts\n- Tea\n\n## Boris\n- Coffee"),
        ("## Boris\n- No nuts", "", "## Anna\n- No nuts\n- Tea\n\n## Boris\n- Coffee"),
        ("## Boris\n- No nuts\n- Coffee", "", "## Anna\n- No nuts\n- Tea"),
        ("Coffee", "- Tea", PEOPLE.replace("Coffee", "Tea")),
        ("Coffee", "## Boris\n- Milk", PEOPLE.replace("Coffee", "Milk")),
        ("Boris: Coffee", "Boris: Milk", PEOPLE.replace("Coffee", "Milk")),
        ("Boris", "Borya", PEOPLE.replace("Boris", "Borya")),
    ],
)
def test_editing_one_line_preserves_the_others(old, new, expected):
    assert revise_list(PEOPLE, old, new) == expected


@pytest.mark.parametrize(("old", "message"), [("No nuts", "Anna: No nuts\nBoris: No nuts"), ("Boris", "introduces")])
def test_ambiguous_or_orphaning_removal_is_rejected(old, message):
    with pytest.raises(UsageError, match=message):
        revise_list(PEOPLE, old, "")


def build_long_list(line_count):
    filler = "".join(f"- Owns the numbered stamp {number}\n" for number in range(line_count))
    return f"## Anna\n{filler}- Allergic to peanuts\n{filler}## Boris\n{filler}"


@pytest.mark.parametrize("path", ["memories/MEMORY.md", "knowledge/openclaw/2026-01-02.md"])
async def test_recalled_line_of_a_long_list_includes_its_heading(harness, path):
    harness.open_runtime("OK.")
    (harness.home.path / path).parent.mkdir(parents=True, exist_ok=True)
    (harness.home.path / path).write_text(build_long_list(100))
    await harness.run_turn("Who is allergic to peanuts?")
    request = harness.model.requests[0]
    assert "Anna: Allergic to peanuts" in request.messages[0].text
    assert all(line.startswith("Boris: ") for line in request.system.splitlines() if "stamp" in line)


async def test_model_can_remove_a_line_by_its_recalled_form(harness):
    harness.open_runtime(make_call("memory", action="remove", old_text="Boris: No nuts"), "OK.")
    file = harness.home.path / "memories" / "MEMORY.md"
    file.parent.mkdir(exist_ok=True)
    file.write_text(PEOPLE)
    await harness.run_turn()
    assert file.read_text() == "## Anna\n- No nuts\n- Tea\n\n## Boris\n- Coffee"
