import json

from support.scripted import make_call
from talaria import tool

CONVERSATION = {
    "id": "trip",
    "started_at": "2026-05-08T13:56:00+03:00",
    "messages": [
        {"role": "assistant", "name": "Мел", "content": "Как поездка?"},
        {"role": "user", "name": "Каро", "content": "很好"},
    ],
}


def export_conversations(harness):
    return [json.loads(line) for line in harness.run_cli("sessions", "export").stdout.splitlines()]


async def test_import_keeps_ids_and_names_and_can_be_continued(harness):
    file = harness.workspace / "in.jsonl"
    file.write_text(f"\n{json.dumps(CONVERSATION)}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert harness.run_cli("sessions", "import", file).stdout == "Imported 1 of 1 conversations.\n"
    assert "Already here" in harness.run_cli("sessions", "import", file).stdout
    (exported_conversation,) = export_conversations(harness)
    assert exported_conversation["started_at"] == "2026-05-08T10:56:00+00:00"
    assert [
        {key: message[key] for key in ("role", "name", "content")} for message in exported_conversation["messages"]
    ] == CONVERSATION["messages"]
    assert [
        conversation["id"] for conversation in json.loads(harness.run_cli("sessions", "list", "--json").stdout)
    ] == ["trip"]
    harness.open_runtime("Рад.")
    harness.conversation_id = "trip"
    assert (await harness.run_turn("Дальше")).text == "Рад."
    assert harness.model.requests[0].messages[1].reply.text == "Как поездка?"


def test_one_invalid_line_aborts_the_import(harness):
    file = harness.workspace / "in.jsonl"
    file.write_text(f"{json.dumps(CONVERSATION)}\n{json.dumps(CONVERSATION | {'id': 'b', 'started_at': '8 May'})}\n")
    result = harness.run_cli("sessions", "import", file)
    assert result.returncode == 2 and "line 2" in result.stderr and "8 May" in result.stderr
    assert export_conversations(harness) == []


async def test_export_and_import_round_trip_preserves_long_tool_results(harness):
    harness.open_runtime(make_call("dump"), "Done.", tools=[tool(name="dump")(lambda: "строка\n" * 9000)])
    await harness.run_turn("Dump it")
    file = harness.workspace / "all.jsonl"
    harness.run_cli("sessions", "export", file)
    before = export_conversations(harness)
    assert before[0]["messages"][2]["content"] == "строка\n" * 9000
    assert harness.run_cli("sessions", "delete", harness.conversation_id[-6:]).returncode == 130
    assert harness.run_cli("sessions", "delete", harness.conversation_id).returncode == 0
    assert harness.run_cli("sessions", "show", harness.conversation_id).returncode != 0
    harness.run_cli("sessions", "import", file)
    assert export_conversations(harness) == before


def test_config_set_stores_an_api_key_in_env_and_masks_it(harness):
    assert harness.run_cli("config", "set", "model.api_key", "sk-very-secret-value").returncode == 0
    assert "sk-very" not in harness.home.config.read_text() + harness.run_cli("config", "show").stdout
    assert "sk-very-secret-value" in harness.home.env.read_text()
    assert harness.home.env.stat().st_mode & 0o777 == 0o600


def test_config_set_rejects_a_value_of_the_wrong_type(harness):
    assert harness.run_cli("config", "set", "agent.max_steps", "x").returncode == 2
    assert harness.run_cli("config", "get", "agent.max_steps").stdout == "100\n"
