from contextlib import suppress
from typing import Any

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from talaria.config import typed_yaml
from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.settings import Settings, load_settings
from talaria.config.writer import change_settings
from talaria.core.errors import UsageError


def load_config_text(tmp_path, text, **environ):
    home = Home(tmp_path, environ)
    home.config.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_settings(home, Secrets(home))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\naprovals: {}", "line 2: unknown key 'aprovals'. Did you mean 'approvals'?"),
        ("agent:\n  Max_Steps: 3", "line 2: unknown key 'Max_Steps' in agent. Did you mean 'max_steps'?"),
        ("agent:\n\n  max_steps: many", "line 3: agent.max_steps: Expected `int`, got `str`"),
        ("agent: {max_steps: 0}", "Expected `int` >= 1"),
        ("model: {reasoning: hard}", "Valid: high, low"),
        ("fallback:\n- name: a\n- context_length: big", "line 3: fallback[1].context_length"),
        ("agent: {}\nagent: {}", "line 2: the key 'agent' appears twice"),
        ("agent:\n\tmax_steps: 3", "indent with spaces"),
        ("model:\n  api_key: ${NOPE}", "line 2: ${NOPE} is set neither"),
        ("timezone: Mars/Olympus", "not an IANA name"),
        ("- a list", "Expected `object`"),
        ("a: " + "[" * 100_000, "nesting depth"),
        ("model: {name: тест}".encode("cp1251"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_error_names_cause_and_line(tmp_path, text, message):
    with pytest.raises(UsageError) as error:
        load_config_text(tmp_path, text)
    assert message in str(error.value)


def test_bom_crlf_and_ambiguous_scalars_are_accepted(tmp_path):
    text = "\ufeff# mine\r\n\r\nmodel:\r\n  name: 1.10\r\n  reasoning: HIGH\r\ncontext:\r\n  masking: Off\r\nundo:\r\n"
    loaded = load_config_text(tmp_path, text + "agent: {max_steps: '${STEPS}', max_seconds: 010}\r\n", STEPS="7")
    assert (loaded.model.name, loaded.model.reasoning, loaded.context.masking) == ("1.10", "high", False)
    assert (loaded.agent.max_steps, loaded.agent.max_seconds) == (7, 10)


def test_anchors_can_be_merged(tmp_path):
    loaded = load_config_text(tmp_path, "model: &m {name: a, base_url: 'http://x'}\nfallback: [{<<: *m, name: b}]")
    assert (loaded.fallback[0].name, loaded.fallback[0].base_url) == ("b", "http://x")


def test_exponential_alias_expansion_is_rejected():
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
    with pytest.raises(UsageError, match="more than"):
        typed_yaml.parse_yaml(bomb, Any, "bomb")


def test_change_preserves_comments_and_quoting(tmp_path):
    home = Home(tmp_path)
    home.config.write_text("# мой агент\nmodel:\n  name: 'a'  # cheap\n")
    change_settings(home, {"agent.max_steps": 5, "model.provider": "custom"})
    assert home.config.read_text().startswith("# мой агент\nmodel:\n  name: 'a'  # cheap\n")


def test_invalid_change_is_not_saved(tmp_path):
    home = Home(tmp_path)
    change_settings(home, {"agent.max_steps": 5})
    saved = home.config.read_text()
    with pytest.raises(UsageError, match="Did you mean 'max_steps'"):
        change_settings(home, {"agent.max_step": 9})
    assert home.config.read_text() == saved


def test_removing_last_key_removes_its_section(tmp_path):
    home = Home(tmp_path)
    change_settings(home, {"agent.max_steps": 5, "model.provider": "custom"})
    change_settings(home, {"agent.max_steps": None})
    assert "agent" not in home.config.read_text()


def test_change_preserves_file_with_only_comments(tmp_path):
    home = Home(tmp_path)
    home.config.write_text("# nothing yet\n")
    change_settings(home, {"timezone": "Asia/Almaty"})
    assert home.config.read_text() == "# nothing yet\ntimezone: Asia/Almaty\n"


YAML_FRAGMENTS = [
    "model",
    "agent",
    "name",
    ":",
    " ",
    "\n",
    "  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "&a",
    "*a",
    "<<",
    "!!int",
    "0x",
    "'",
    "?",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(YAML_FRAGMENTS) | st.text(max_size=3), max_size=14).map("".join))
def test_any_text_parses_or_raises_usage_error(text):
    with suppress(UsageError):
        assert isinstance(typed_yaml.parse_yaml(text, Settings, "config.yaml"), Settings)


SCALARS = st.none() | st.booleans() | st.integers() | st.text(st.characters(categories=["L", "N", "P", "Zs"]))


@given(st.dictionaries(st.text("abcя", min_size=1), st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3))))
def test_untyped_values_survive_a_round_trip(value):
    assert typed_yaml.parse_yaml(yaml.safe_dump(value), dict[str, Any], "test") == value
