"""OpenClaw's and Claude's conventions for front matter and placeholders."""

import pytest

from support.scripted import make_call
from support.skills import build_skill_text, write_skill
from talaria.core.errors import UsageError
from talaria.skills import directory
from talaria.skills.service import SkillService
from talaria.skills.templating import expand_placeholders

REQUIREMENTS = '{"requires": {"bins": ["no-kettle"], "anyBins": ["no-pot", "no-cup"], "env": ["TEA_KEY"]}}'


def parse_front_matter(extra):
    return directory.parse_skill({"skill.md": build_skill_text("tea", "Brew.", extra=extra + "\n").encode()}, "tea")


@pytest.mark.parametrize(
    "metadata",
    [
        f'{{"openclaw": {REQUIREMENTS}}}',
        f'{{"clawdbot":{REQUIREMENTS.replace(" ", "")}}}',
        f'\n  {{\n    "moltbot":\n      {REQUIREMENTS},\n  }}',
        f"""'{{"clawdis": {REQUIREMENTS}}}'""",
        f'{{"openclaw": {REQUIREMENTS}, "emoji": "\\ud83c\\udf75", "os": "linux", "os": "linux"}}',
        "\n  openclaw:\n    requires:\n      bins: no-kettle\n      anyBins: [no-pot, no-cup]\n      env: [TEA_KEY]",
    ],
)
def test_openclaw_requirements_are_parsed(metadata):
    skill = parse_front_matter(f"metadata: {metadata}")
    assert (skill.commands, skill.alternative_commands) == (("no-kettle",), ("no-pot", "no-cup"))
    assert skill.variables == ("TEA_KEY",)


def test_invalid_yaml_in_an_uninterpreted_key_is_skipped():
    extra = "allowed-tools: *\nargument-hint: [cups] [kind]\nhomepage: See: here\nwhen_to_use: If asked: always\n"
    skill = parse_front_matter(extra + "user-invocable: 'false'")
    assert (skill.description, skill.argument_hint) == ("Brew. If asked: always", "[cups] [kind]")
    assert not skill.user_invocable


def test_invalid_yaml_in_a_restriction_is_an_error():
    with pytest.raises(UsageError, match="line"):
        parse_front_matter("disable-model-invocation: [true")


def test_manifest_of_another_program_is_ignored():
    files = {"SKILL.md": b"Brew tea.", "manifest.yaml": b"name: tea\nruntime: node\nentry: index.js\n"}
    assert not directory.parse_skill(files, "tea").code


def test_directory_name_replaces_a_title():
    assert directory.parse_skill({"SKILL.md": build_skill_text("Tea & Co (v2)", "Brew.").encode()}, "tea").name == "tea"


@pytest.mark.parametrize(
    ("extra", "arguments", "body", "expected"),
    [
        ("", 'a "b c"', "$ARGUMENTS; $ARGUMENTS[1]; awk '{print $1}'", """a "b c"; b c; awk '{print $1}'"""),
        ("argument-hint: x", "it's $0", "$1 $0 $2 $HOME", "$0 it's $2 $HOME"),
        ("arguments: [kind, cups]", "green", "$kind $cups", "green $cups"),
        ("", None, "$ARGUMENTS", "$ARGUMENTS"),
        ("", "", "[$ARGUMENTS]", "[]"),
    ],
)
def test_arguments_are_substituted(extra, arguments, body, expected):
    assert expand_placeholders(body, parse_front_matter(extra), "", arguments) == expected


@pytest.mark.parametrize(
    ("path", "is_relocated"),
    [
        ("/root/.claude/skills/tea/scripts", True),
        ("~/.openclaw/workspace/skills/tea/scripts/go.py", True),
        ("${HOME}/.hermes/skills/drinks/tea/scripts/go.py", True),
        ("~/.claude/skills/tea/state.json", False),
        ("~/.claude/skills/coffee/scripts", False),
        ("https://example.com/skills/tea/scripts/go.py", False),
    ],
)
async def test_path_in_the_authors_installation_is_relocated(harness, path, is_relocated):
    tea = write_skill(harness.home.skills, "tea", body=f"Use '{path}'.")
    (tea / "scripts").mkdir()
    (tea / "scripts/go.py").touch()
    expected = f"{tea}/{path.partition('/tea/')[2]}" if is_relocated else path
    assert SkillService.of(harness.open_runtime()).library.load_skill("tea").text.endswith(f"Use '{expected}'.")


async def test_missing_requirements_are_reported_and_the_skill_stays_offered(harness):
    installer = '"install": [{"kind": "brew", "formula": "kettle"}], "requires": {"config": ["tea.pot"], '
    gates = {
        "tea": REQUIREMENTS.replace('"requires": {', installer),
        "forced": REQUIREMENTS.replace("{", '{"always": true, ', 1),
        "ready": '{"os": ["linux", "darwin"], "requires": {"anyBins": ["no-pot", "sh"]}}',
        "foreign": '{"os": ["win32"]}',
    }
    for name, gate in gates.items():
        write_skill(harness.home.skills, name, "Brew.", "Run {baseDir}/go.", f'metadata: {{"openclaw": {gate}}}\n')
    harness.open_runtime(make_call("skill_view", name="tea"), "Ok.")
    await harness.run_turn()
    missing = "no-kettle, no-pot or no-cup, $TEA_KEY, skills.config.tea.pot"
    assert f"- forced: Brew.\n- ready: Brew.\n- tea: Brew. [missing: {missing}]" in harness.model.requests[0].system
    assert all(part in harness.model.results[0] for part in (missing, "brew: kettle", f"{harness.home.skills}/tea/go"))
    listing = (await harness.run_slash_command("/skills")).text
    assert "only for windows" in listing and "missing: no-kettle" in listing


async def test_manual_skill_loads_only_after_the_user_invokes_it(harness):
    extra = "disable-model-invocation: true\n"
    write_skill(harness.workspace / "skills", "ship-site", "Publish the site.", "Push $ARGUMENTS.", extra)
    view_call = make_call("skill_view", name="ship-site")
    harness.open_runtime([make_call("skills_list", query="publish site"), view_call], "Ok.", view_call, "Ok.")
    await harness.run_turn("Publish the site")
    assert "ship-site" not in harness.model.requests[0].system + harness.model.results[0]
    assert "manual use only" in harness.model.results[1]
    await harness.run_turn((await harness.run_slash_command("/skill ship-site v2")).prompt)
    assert "Push v2." in harness.model.results[-1]


async def test_skill_that_is_not_user_invocable_has_no_command(harness):
    write_skill(harness.home.skills, "tea", extra="user-invocable: false\n")
    library = SkillService.of(harness.open_runtime()).library
    for line in ("/tea", "/skill tea"):
        with pytest.raises(UsageError):
            await harness.run_slash_command(line)
    assert library.get("tea").model_invocable


async def test_inline_command_is_not_executed(harness):
    write_skill(harness.home.skills, "tea", body=f"State: !`touch {harness.workspace}/marker`")
    assert "were not run" in SkillService.of(harness.open_runtime()).library.load_skill("tea").text
    assert not (harness.workspace / "marker").exists()
