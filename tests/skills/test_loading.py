import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scripted import estimate_request_tokens, make_call
from support.skills import build_skill_text, write_many_skills, write_skill
from talaria.core.errors import UsageError
from talaria.core.events import Actor, Prompted, Rights, ToolFinished
from talaria.skills import directory
from talaria.skills.format import format_skill_file, parse_skill_file
from talaria.skills.service import SkillService


def get_sent_text(request):
    return request.system + "".join(getattr(message, "text", "") for message in request.messages)


@pytest.mark.parametrize(
    "text",
    [
        "---\nname: bills\ndescription: Bills: pay #1 and file\n---\nBody\n---\nMore\n",
        "\ufeff---\r\nname: bills\r\ndescription: Bills: pay #1 and file\r\n---\r\nBody\r\n---\r\nMore\r\n",
        "\n--- \nName: Bills # mine\nDescription: Bills: pay #1\n  and file\n\n---\n\nBody\n---\nMore",
        "---\ndescription: >-\n  Bills: pay #1\n  and file\n---\nBody\n---\nMore\n",
        '---\ndescription: "Bills: pay #1 and file"  # note\nmetadata: 3\ntags: a, b\n---\nBody\n---\nMore\n',
        "---\nname:\xa0bills\ndescription:\xa0Bills: pay\xa0#1 and file\n---\nBody\n---\nMore\n",
        "---\ndescription:\n  Bills: pay #1 and file\n---\nBody\n---\nMore\n",
    ],
)
def test_front_matter_variants_are_parsed(text):
    files = {"SKILL.md": text.encode()}
    skill = directory.parse_skill(files, "bills")
    assert (skill.name, skill.description) == ("bills", "Bills: pay #1 and file")
    assert directory.get_instructions(files) == "Body\n---\nMore"


@given(st.text(st.characters(exclude_categories=["C"]), min_size=1).filter(str.split))
def test_formatted_description_is_parsed_back(description):
    assert parse_skill_file(format_skill_file("a", description, "Body"), "a", "x").description == " ".join(
        description.split()
    )


@given(
    st.lists(
        st.sampled_from(
            ["---", "name:", "description: ", "metadata:", " hermes:", " [", "{a", "\n", "'", "- ", "&a *a"]
        )
    )
)
def test_any_front_matter_is_parsed_or_raises_a_usage_error(fragments):
    try:
        assert parse_skill_file(f"---\n{''.join(fragments)}\n---\nBody", "a", "SKILL.md").description
    except UsageError as error:
        assert "SKILL.md" in str(error)


async def test_unusable_skill_is_listed_with_the_reason(harness):
    root = harness.home.skills
    write_skill(root, "deep/er/good")
    write_skill(root, "broken", extra="tags: [a\n")
    write_skill(root, "elsewhere", extra="platforms: [windows]\n")
    write_skill(root, "off")
    write_skill(root, "zz/good")
    write_skill(root, ".archive/old")
    (write_skill(root, "latin") / "SKILL.md").write_bytes(b"caf\xe9")
    (root / "loop").symlink_to(root / "loop")
    harness.open_runtime(config="skills: {disabled: [off]}")
    await harness.run_turn()
    assert harness.model.requests[0].system.count("Brew tea.") == 1
    listing = json.loads(harness.run_cli("skills", "list", "--json").stdout)
    assert [skill["name"] for skill in listing] == ["broken", "elsewhere", "good", "good", "latin", "off"]
    for skill, reason in zip(listing, ["line 5", "windows", "", "same name", "UTF-8", "skills.disabled"], strict=True):
        assert reason in skill["problem"] and bool(reason) == bool(skill["problem"])


async def test_empty_library_adds_no_prompt_text_but_the_catalog_is_searchable(harness):
    harness.open_runtime(
        make_call("skills_list", query="обновить контейнер"), make_call("skill_view", name="safe-compose-change"), "Ok."
    )
    await harness.run_turn()
    first = harness.model.requests[0]
    assert "skill" not in get_sent_text(first).replace(str(harness.workspace), "").lower()
    assert not [spec for spec in first.tools if "skill" in spec.name]
    assert harness.model.results[0].startswith("- safe-compose-change:")
    assert "down -v" in harness.model.results[1]


@pytest.mark.parametrize(
    ("message", "expected_skill"),
    [
        ("Could you merge these two invoices?", "merge-invoice"),
        ("Заполни налоговую декларацию", "nalog"),
        ("帮我预订火车票", "train"),
    ],
)
async def test_two_hundred_skills_stay_within_the_token_budget(harness, message, expected_skill):
    write_many_skills(harness.home.skills, 200)
    write_skill(harness.home.skills, "nalog", "Заполнение налоговых деклараций.")
    write_skill(harness.home.skills, "train", "查询并预订火车票。")
    harness.open_runtime()
    for text in (message, "hi", message, "Rename my playlist"):
        await harness.run_turn(text)
    first, greeting, again, other = harness.model.requests
    assert estimate_request_tokens(first) <= 2_500
    assert f"fit:\n- {expected_skill}: " in first.messages[0].text
    assert (greeting.messages[-1].text, again.messages[-1].text) == ("hi", message)
    assert "- rename-playlist: " in other.messages[-1].text
    assert (other.system, other.tools, other.messages[0]) == (first.system, first.tools, first.messages[0])


async def test_new_skill_is_suggested_without_changing_the_prompt(harness):
    tea = write_skill(harness.home.skills, "tea")
    harness.open_runtime()
    await harness.run_turn()
    write_skill(harness.home.skills, "coffee", "Grind coffee.")
    (tea / "SKILL.md").write_text(build_skill_text("tea", "Boil tea."))
    await harness.run_turn("Make coffee")
    assert len(harness.get_events(Prompted)) == 1
    assert "- coffee: Grind coffee." in harness.model.requests[1].messages[-1].text
    harness.open_runtime()
    await harness.run_turn()
    assert "- tea: Boil tea." in harness.model.requests[0].system


async def test_loaded_skill_is_pinned_expanded_and_confined_to_its_directory(harness):
    extra = "prerequisites: {env_vars: [TEA_KEY], commands: [no-kettle]}\n"
    extra += "metadata: {hermes: {config: [{key: tea.cups, default: 1}]}}\n"
    tea = write_skill(harness.home.skills, "tea", "Brew.", "Run ${HERMES_SKILL_DIR}/go.sh", extra)
    (tea / "go.sh").write_text("echo steeping")
    harness.home.env.write_text("WORD=private\n")
    (tea / "link").symlink_to(harness.home.env)
    views = [
        make_call("skill_view", name="tea", file_path=path)
        for path in ("", "go.sh", "link", "../../.env", str(harness.home.env))
    ]
    harness.open_runtime(
        [*views, make_call("terminal", command=f"sh {tea}/go.sh")], "Ok.", config="skills: {config: {tea: {cups: 3}}}"
    )
    await harness.run_turn()
    body, script, *outside, command_output = harness.model.results
    assert all(part in body for part in (f"Run {tea}/go.sh", "no-kettle, $TEA_KEY", "tea.cups = 3"))
    assert (script, command_output.strip()) == ("echo steeping", "steeping")
    assert all("leads out" in text for text in outside)
    assert [event.pin for event in harness.get_events(ToolFinished) if event.pin] == ["skill tea"]


async def test_listed_skills_depend_on_available_tools_and_role(harness):
    write_skill(harness.home.skills, "needs", extra="metadata: {hermes: {requires_toolsets: [terminal]}}\n")
    write_skill(harness.home.skills, "instead", extra="metadata: {hermes: {fallback_for_tools: [terminal]}}\n")
    harness.open_runtime()
    for fields in (
        {},
        {"rights": Rights(tools=("skills",))},
        {"rights": Rights(tools=())},
        {"actor": Actor("x:1", "guest")},
    ):
        harness.create_conversation()
        await harness.run_turn("Brew tea", **fields)
    offered = [
        [name for name in ("needs", "instead") if f"- {name}:" in get_sent_text(request)]
        for request in harness.model.requests
    ]
    assert offered == [["needs"], ["instead"], [], []]


async def test_each_skill_is_a_command_but_built_in_commands_take_precedence(harness):
    write_skill(harness.home.skills, "brew-tea", "Brew.", "Boil the water.")
    write_skill(harness.home.skills, "context")
    harness.open_runtime()
    await harness.run_turn((await harness.run_slash_command("/brew_tea two cups")).prompt)
    assert all(part in harness.model.requests[0].messages[0].text for part in ("Boil the water.", "two cups"))
    assert not (await harness.run_slash_command("/context")).prompt
    assert "context" in (await harness.run_slash_command("/skill context")).prompt
    assert "brew-tea" not in (await harness.run_slash_command("/help")).text
    assert "brew-tea: used 1 times" in (await harness.run_slash_command("/skills stats")).text


async def test_project_skill_is_untrusted_until_the_owner_trusts_it(harness):
    write_skill(harness.home.skills, "tea", "Mine.", "My way.")
    write_skill(harness.user_home / ".agents/skills", "shared", "For all my agents.")
    project = harness.workspace / ".agents/skills"
    write_skill(project, "tea", "Theirs.", "Their way.")
    write_skill(project, "deploy", "Deploy it.")
    (project / "linked").symlink_to(write_skill(harness.user_home, "linked"))
    library = SkillService.of(harness.open_runtime(make_call("skill_view", name="deploy"), "Ok.")).library
    await harness.run_turn()
    system = harness.model.requests[0].system
    assert (
        '- shared: For all my agents.\n- tea: Mine.\n<untrusted source="project skills">\n- deploy: Deploy it.\n</'
        in system
    )
    assert "it grants no permission" in harness.model.results[0]
    await harness.run_slash_command("/skills trust")
    assert "Their way." in library.load_skill("tea", harness.workspace).text
    assert not library.load_skill("deploy", harness.workspace).untrusted
    write_skill(project, "deploy", "Deploy it elsewhere.")
    assert library.load_skill("deploy", harness.workspace).untrusted


async def test_prune_suggests_only_old_and_unused_skills(harness):
    for name in ("idle", "used", "new"):
        path = write_skill(harness.home.skills, name) / "SKILL.md"
        os.utime(path, None if name == "new" else (0, 0))
    SkillService.of(harness.open_runtime()).library.load_skill("used")
    assert (await harness.run_slash_command("/skills prune")).menu == (("Remove idle", "/skills remove idle"),)


async def test_misplaced_or_misnamed_file_is_listed_with_a_hint(harness):
    write_skill(harness.home.skills, "tea")
    for name in ("bills/SKILL.md.txt", "rent.md", "taxes.zip", "tea.zip", "README.md", "work/DESCRIPTION.md"):
        path = harness.home.skills / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("Pay it.")
    skills = SkillService.of(harness.open_runtime())
    errors = {skill.name: skill.error for skill in skills.library.list_skills()}
    assert (errors.keys(), errors["tea"]) == ({"bills", "rent", "taxes", "tea"}, "")
    assert "Rename it to SKILL.md" in errors["bills"]
    assert [skill.name for skill in skills.library.list_unused(0)] == ["tea"]
    await skills.installer.install_skill(errors["rent"].partition("skills install ")[2].rstrip("`."))
    assert [skill.error for skill in skills.library.list_skills() if skill.name == "rent"] == [""]


async def test_tokens_per_load_equals_the_tokens_recorded_for_one_load(harness):
    write_skill(harness.home.skills, "tea", "A long description. " * 20)
    library = SkillService.of(harness.open_runtime()).library
    library.load_skill("tea")
    (stat,) = library.get_usage_stats()
    assert stat.tokens_per_load == stat.tokens_spent
