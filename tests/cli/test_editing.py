"""Commands that edit settings, secrets, titles and pairings change only the specified values."""

import json

import pytest

from support.api_server import run_api_server
from talaria.store.conversations import ConversationOptions

CONFIG = "timezone: Asia/Almaty\nspending: {day_cost: 5, month_cost: 50}\nmodel: {api_key: sk-old-secret-value}\n"


@pytest.mark.parametrize(
    ("key", "value"),
    [("timezone", ""), ("model.api_key", " "), ("spending", "{day_cost: 9}"), ("spending", "{}")],
)
def test_config_set_refuses_to_erase_a_setting(harness, key, value):
    harness.home.config.write_text(CONFIG)
    result = harness.run_cli("config", "set", key, value)
    assert result.returncode == 2 and f"config unset {key}" in result.stderr
    assert harness.home.config.read_text() == CONFIG


def test_config_reports_old_and_new_values(harness):
    assert "spending.day_cost: auto → 1.0" in harness.run_cli("config", "set", "spending", "{day_cost: 1}").stdout
    harness.home.config.write_text(CONFIG)
    changed = harness.run_cli("config", "set", "spending", "{day_cost: 9, month_cost: 50}")
    assert changed.stdout == "Changed the settings.\n- spending.day_cost: 5.0 → 9.0\n"
    assert harness.run_cli("config", "set", "spending.day_cost", "9").stdout == "Nothing changed in the settings.\n"
    assert "spending.day_cost: 9.0 → auto" in harness.run_cli("config", "unset", "spending.day_cost").stdout
    assert "timezone: Asia/Almaty → (unset)" in harness.run_cli("config", "set", "timezone", '""').stdout
    secret = harness.run_cli("config", "set", "model.api_key", "sk-new-secret-value")
    assert "- model.api_key: " in secret.stdout and "secret-value" not in secret.stdout


def test_config_report_masks_keys_and_omits_empty_defaults(harness):
    server = '{url: "http://127.0.0.1:1/mcp", headers: {Authorization: Bearer inline-secret-value}}'
    output = harness.run_cli("config", "set", "mcp_servers.crm", server).stdout
    output += harness.run_cli("config", "unset", "mcp_servers.crm").stdout
    assert output.count("Authorization") == 2 and "inline-secret-value" not in output
    assert "(unset) → (unset)" not in output


def test_config_unset_repairs_invalid_settings(harness):
    harness.home.config.write_text("timezon: UTC\n")
    assert "valid again" in harness.run_cli("config", "unset", "timezon").stdout


def test_secrets_set_keeps_the_value_on_empty_input(harness):
    harness.run_cli("secrets", "set", "CRM_TOKEN", input="first-secret-value")
    assert harness.run_cli("secrets", "set", "CRM_TOKEN", input="\n").returncode == 2
    unchanged = harness.run_cli("secrets", "set", "CRM_TOKEN", input="first-secret-value")
    assert unchanged.stdout.startswith("Nothing changed")
    replaced = harness.run_cli("secrets", "set", "CRM_TOKEN", input="second-secret-value")
    assert "in place of its old value" in replaced.stdout


def test_pairing_again_keeps_the_role(harness):
    harness.run_cli("pairing", "approve", "telegram:42", "--role", "guest")
    assert "Nothing changed" in harness.run_cli("pairing", "approve", "telegram:42").stdout
    assert json.loads(harness.run_cli("pairing", "list", "--json").stdout)[0]["role"] == "guest"
    assert "role: guest → member" in harness.run_cli("pairing", "approve", "telegram:42", "--role", "member").stdout


async def test_title_is_cleared_only_explicitly(harness):
    async with run_api_server(harness) as server:
        conversation_id = server.runtime.create_conversation("cli", title="Taxes").id
        assert harness.run_cli("sessions", "rename", conversation_id, "").returncode == 2
        assert (
            await server.http.patch(f"/api/conversations/{conversation_id}", json={"title": " "})
        ).status_code == 400
        assert "title: Taxes → (unset)" in harness.run_cli("sessions", "rename", conversation_id, "--unset").stdout
        renamed = await server.request_json(f"PATCH /api/conversations/{conversation_id}", {"title": "Tea"})
        assert renamed["changes"] == [{"field": "title", "before": "", "after": "Tea"}]
        assert (await server.request_json(f"PATCH /api/conversations/{conversation_id}", {"title": None}))[
            "title"
        ] == ""


async def test_fast_restores_the_previous_options(harness):
    runtime = harness.open_runtime()
    options = ConversationOptions(model="large", reasoning="high")
    harness.create_conversation(options=options)
    await harness.run_slash_command("/fast")
    assert runtime.conversations.get(harness.conversation_id).options.role == "fast"
    await harness.run_slash_command("/fast")
    assert runtime.conversations.get(harness.conversation_id).options == options
