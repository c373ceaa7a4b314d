"""Common mistakes in hand-written files and rules give either the intended value or an error that names the cause."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talaria.config import typed_yaml
from talaria.config.home import Home
from talaria.config.permission_rules import validate_allow_rules, validate_rule
from talaria.config.secrets import Secrets
from talaria.config.settings import Settings, load_settings
from talaria.core.errors import UsageError
from talaria.memory.knowledge import KnowledgePage
from talaria.skills.directory import parse_skill, read_metadata_files
from talaria.skills.format import parse_skill_file
from talaria.skills.manifest import ValueSpec
from talaria.util.files import read_text, write_text


def parse_settings(text):
    return typed_yaml.parse_yaml(text, Settings, "config.yaml", {"KEY": "k", "FLAG": "Yes"}.get)


def load_env_file(tmp_path, data):
    home = Home(tmp_path, {})
    home.env.write_bytes(data.encode() if isinstance(data, str) else data)
    return Secrets(home)


def test_null_disables_cap_and_empty_value_keeps_default():
    caps = parse_settings(
        "spending:\n  day_cost: null\n  day_tokens: ~\n  turn_cost:\n  month_cost: 010\nundo: null"
    ).spending
    assert (caps.day_cost, caps.day_tokens, caps.turn_cost, caps.month_cost) == (None, None, "auto", 10)


def test_settings_pasted_from_web_page_are_parsed():
    settings = parse_settings(
        "terminal:\n  hidden:\n  - /a\xa0\n  confined: ${FLAG}\nmodel:\n  extra_body: {min_p: 1e-5}"
    )
    assert (settings.terminal.hidden, settings.terminal.confined, settings.model.extra_body) == (
        ("/a",),
        True,
        {"min_p": 1e-5},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n\xa0\xa0name: a", r"line 2: .*special space \(U\+00A0\)"),
        ("skills:\n  config:\n    a: 1\n    \u3000b: 2", r"line 4: .*U\+3000"),
        ("model：\n  name： a", "full-width"),
        ("model:\n  api_key: “abc”", "line 2: the quotes would be part"),
        ("model:\n  name:a", "a space after the colon"),
        ("model:\n  api_key: $KEY", r"written \$\{KEY\}"),
        ("model:\n  api_key: Bearer ${env:KEY}", r"written \$\{KEY\}"),
        ("model:\n  api_key: ${KEY:-x}", r"written \$\{KEY\}"),
        ("model:\n  api_key: !secret key", "the tag !secret"),
        ('model:\n  ca_file: "C:\\Users"', "single quotes"),
        ("spending:\n  day_tokens: 100.000", "may be 100 or 100000"),
        ("spending:\n  day_cost: 1,5", "plain number"),
        ("terminal:\n  timeout: 5m", "no unit"),
        ("terminal:\n  timeout: .inf", "not a finite number"),
        ("terminal:\n  hidden: /a", "Write a list"),
        ("approvals:\n  deny:\n  - run: git push", "line 3: .* in quotes"),
        ("approvals:\n  deny:\n  - run:git\xa0push", "special space"),
        ("model: {}\n\n\x1a", r"line 3: .*U\+001A"),
        ("model: {name: \udcff}", r"U\+DCFF"),
        ("```yaml\nmodel: {}\n```", "Remove the lines of ```"),
        ("model: {}\n---\n", "line 2: a second document"),
        (
            "mcp_servers:\n  a: {command: x}\n  b: {command: x, timeout: z}\n  c: {command: x, timeout: 4}",
            r"line 3: mcp_servers\.b\.timeout",
        ),
    ],
    ids=ascii,
)
def test_settings_error_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        parse_settings(text)


def test_defaults_and_choices_have_the_declared_type():
    text = "a: {type: string, enum: [yes, NO, 3.10], default: NO}\nb: {type: integer, default: 010}"
    specs = typed_yaml.parse_yaml(text, dict[str, ValueSpec], "manifest.yaml")
    assert (specs["a"].enum, specs["a"].default, specs["b"].default) == (("yes", "NO", "3.10"), "NO", 10)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1251", "gbk"])
def test_env_line_in_another_encoding_is_reported(tmp_path, encoding):
    appended_line = "B=b" if "16" in encoding else "B=ключ"
    with pytest.raises(UsageError, match=r"\.env is not UTF-8 text.* line 2"):
        load_env_file(tmp_path, "\ufeffA=1\r\n".encode() + appended_line.encode(encoding))


@pytest.mark.parametrize("name", ["config.yml", "Config.YAML", "config.yaml.txt", ".env.txt"])
def test_misnamed_settings_file_is_reported(tmp_path, name):
    (tmp_path / name).write_text("# mine")
    home = Home(tmp_path, {})
    if home.config.exists():
        pytest.skip("this file system ignores letter case")
    with pytest.raises(UsageError, match="Rename it"):
        load_settings(home, Secrets(home))


def test_misnamed_skill_manifest_is_reported(tmp_path):
    (tmp_path / "SKILL.md").write_text("Do it.")
    (tmp_path / "manifest.yml").write_text("display_information: {name: a Slack app}")
    assert parse_skill(read_metadata_files(tmp_path), "a").description == "Do it."
    (tmp_path / "manifest.yml").write_text("name: a\ninputs: {}")
    with pytest.raises(UsageError, match="Rename it"):
        parse_skill(read_metadata_files(tmp_path), "a")


def test_write_text_removes_nul_characters(tmp_path):
    write_text(tmp_path / "page.md", "a\0b")
    assert read_text(tmp_path / "page.md") == "ab"


@pytest.mark.parametrize(
    "line", ["K＝hunter2", "K:hunter2", "sk-hunter2", "K=“hunter2”", "$env:K=hunter2", "К=hunter2"]
)
def test_env_syntax_error_does_not_reveal_the_value(tmp_path, line):
    with pytest.raises(UsageError, match="line 4") as error:
        load_env_file(tmp_path, f"A=1\n\n\n{line}\n")
    assert "hunter2" not in str(error.value)


def test_concatenated_env_files_can_be_read_and_edited(tmp_path):
    secrets = load_env_file(tmp_path, "A=1\nNOT_SET\n\ufeffB=\u200b2\n")
    assert secrets.stored == {"A": "1", "B": "2"}
    secrets.remove("B")
    secrets.save("C", "“c”")
    assert Secrets(Home(tmp_path, {})).stored == {"A": "1", "C": "“c”"}


@pytest.mark.parametrize(
    "rule",
    ["run:“git push”", 'run:"git push"', "run:git push —force", "run:rm,run:dd", "write:'/a b'", "write:/a For ls"],
)
def test_rule_that_cannot_match_is_rejected(rule):
    with pytest.raises(UsageError, match="is not a rule"):
        validate_allow_rules([rule])


def test_rule_accepts_intentional_typographic_characters():
    assert validate_rule('write:"~/Отчёт «А»，b"').target == "~/Отчёт «А»，b"
    assert validate_rule("write:~/Отчёт — итог").target == "~/Отчёт — итог"
    assert validate_rule("run:git commit -m '“a”'").command_prefix[-1] == "“a”"
    assert validate_rule("run:'/opt/my tool' go").command_prefix == ("/opt/my tool", "go")


def test_front_matter_accepts_full_width_punctuation():
    skill = parse_skill_file("---\nname：“report”\ndescription：写周报\ntags: 周报，总结\n---\nx", "folder", "SKILL.md")
    assert (skill.name, skill.description, skill.tags) == ("report", "写周报", ("周报", "总结"))


@pytest.mark.parametrize("opening", ["—", "<!-- mine -->\n---", "```markdown\n---"])
def test_front_matter_not_at_start_of_file_is_rejected(opening):
    with pytest.raises(UsageError, match="must come first"):
        parse_skill_file(f"{opening}\nname: a\ndescription: b\n---\nx", "folder", "SKILL.md")


def test_knowledge_page_accepts_extra_whitespace():
    assert KnowledgePage.from_text("a", "\n---\nb: c\n---\nt\n<!--  Timeline -->\nx") == KnowledgePage(
        "a", "---\nb: c\n---", "t", "x"
    )


FRAGMENTS = [
    "---\n",
    "name",
    "description",
    "tags",
    ":",
    "：",
    " ",
    "\xa0",
    "\n",
    "'",
    '"',
    "“",
    "[",
    "#",
    "\\",
    "a",
    "=",
]
TYPED_TEXT = st.lists(st.sampled_from([*FRAGMENTS, "run:", " for ", "`", "\ufeff", "!"]), max_size=14).map("".join)


@given(TYPED_TEXT)
def test_any_front_matter_parses_or_raises_usage_error(text):
    with suppress(UsageError):
        assert parse_skill_file(f"---\n{text}\n---\nbody", "folder", "SKILL.md").description


@given(TYPED_TEXT)
def test_knowledge_page_round_trips(text):
    page = KnowledgePage.from_text("a", f"---\nb: c\n---\n{text}\n<!-- timeline -->\n- d")
    assert KnowledgePage.from_text("a", str(page)) == page


@given(TYPED_TEXT)
def test_any_rule_parses_or_raises_descriptive_error(text):
    try:
        rule = validate_rule(f"write:{text}")
    except ValueError as error:
        assert "write" in str(error)
    else:
        assert rule.kind == "write"
