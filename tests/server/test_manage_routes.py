"""The operations behind the Manage tabs, through REST, the CLI and chat."""

import pytest

from support.api_server import KEY, run_api_server
from support.polling import wait_until
from support.scripted import make_call
from support.skills import build_skill_text, write_skill
from support.web import ScriptedWebServer
from talaria.core.errors import UsageError
from talaria.core.events import Actor
from talaria.memory import directory_indexer
from talaria.schedules.service import SchedulesService
from talaria.skills.service import SkillService
from talaria.store.audit import AuditLog
from talaria.store.jobs import JobSpec
from talaria.store.skills import SkillChange

SAVE_PAGE = "/api/knowledge-operations/save"
QUESTION = "Which port does the staging server use?"


@pytest.fixture
async def server(harness):
    async with run_api_server(harness) as server:
        yield server


async def send_message(server, text, conversation_path=None):
    path = conversation_path or await server.create_conversation()
    await server.request_json(f"POST {path}/messages", {"text": text})
    await wait_until(lambda: not server.runtime.is_busy)
    return path


async def get_recalled_text(server):
    server.model.set_script("Noted.")
    await send_message(server, QUESTION)
    return repr(server.model.requests[-1])


@pytest.mark.parametrize("max_rescanned_files", [0, 1_000])
async def test_next_question_sees_a_saved_or_deleted_page(server, monkeypatch, max_rescanned_files):
    monkeypatch.setattr(directory_indexer, "MAX_RESCANNED_FILES", max_rescanned_files)
    monkeypatch.setattr("talaria.memory.search._SCAN_TIMEOUT_SECONDS", 60)
    version = ""
    for port in ("7311", "8422"):
        body = {"slug": "staging", "text": f"The staging server uses port {port}.", "version": version}
        version = (await server.request_json(f"POST {SAVE_PAGE}", body))["version"]
        assert port in await get_recalled_text(server)
    if max_rescanned_files:
        (server.runtime.home.path / "knowledge/staging.md").write_text("The staging server uses port 9533.")
        assert "9533" in await get_recalled_text(server)
    await server.request_json("POST /api/knowledge-operations/delete", {"slug": "staging"})
    assert "server uses port" not in await get_recalled_text(server)


async def test_invalid_page_requests_change_nothing(server):
    saved = await server.request_json(f"POST {SAVE_PAGE}", {"slug": "site", "text": "First."})
    cases = [
        ({"slug": "SITE"}, 400, "exists already"),
        ({"version": "outdated"}, 409, "changed elsewhere"),
        ({"slug": "other", "version": "outdated"}, 409, "was deleted"),
        ({"text": " "}, 400, "needs between"),
        ({"text": "x\n## Timeline\ny"}, 400, "timeline heading"),
        *(({"slug": slug}, 400, "slug") for slug in ("", "../x", "页" * 100, "node_modules/x", "a\0")),
    ]
    for fields, expected_status, expected_text in cases:
        response = await server.http.post(SAVE_PAGE, json={"slug": "site", "text": "Second."} | fields)
        assert (response.status_code, expected_text in response.text) == (expected_status, True), response.text
    response = await server.http.post("/api/knowledge-operations/delete", json={"slug": "site", "version": "outdated"})
    assert response.status_code == 409
    assert await server.request_json("GET /api/knowledge") == ["site"]
    assert await server.request_json("GET /api/knowledge/site") == saved


@pytest.mark.parametrize("reads_first", [True, False])
async def test_agent_does_not_overwrite_an_edit_made_during_its_approval(server, reads_first):
    version = (await server.request_json(f"POST {SAVE_PAGE}", {"slug": "site", "text": "First."}))["version"]
    read_call = make_call("knowledge_read", slug="site")
    write_calls = [make_call("knowledge_write", slug="site", truth=text) for text in ("Agent.", "Owner. Agent.")]
    server.model.set_script(*[read_call] * reads_first, write_calls[0], read_call, write_calls[1], "Done.")
    path = await send_message(server, "Update the page.")
    await server.request_json(f"POST {SAVE_PAGE}", {"slug": "site", "text": "Owner.", "version": version})
    for expected_text in ("Owner.", "Owner. Agent."):
        question = server.runtime.get_pending_question(path.rpartition("/")[2])
        await server.request_json(f"POST {path}/answers", {"nonce": question.nonce, "choice": "once"})
        await wait_until(lambda: not server.runtime.is_busy)
        assert (await server.request_json("GET /api/knowledge/site"))["page"]["truth"] == expected_text


async def test_run_whose_command_ignored_a_refused_connection_needs_approval(server):
    with ScriptedWebServer() as site:
        script = f"import urllib.request\ntry: urllib.request.urlopen('{site.url}/')\nexcept OSError: print('down')"
        (server.runtime.home.workspace / "check.py").write_text(script)
        server.model.set_script(make_call("terminal", command="python3 check.py"), "The site is down.")
        await server.request_json("POST /api/schedules", {"name": "site", "schedule": "every 1h", "prompt": "Check."})
        await server.request_json("POST /api/schedules/site/run")
        await wait_until(lambda: not server.runtime.is_busy)
    (run,) = await server.request_json("GET /api/schedule-runs")
    assert (run["status"], run["missing_rules"]) == ("refused", [f"host:{site.authority}"])


async def test_repeated_rollback_never_restores_a_reverted_version(harness):
    changes = SkillService.of(harness.open_runtime()).changes

    def save_version(text):
        files = {"SKILL.md": build_skill_text("tea", text).encode()}
        return changes.apply_change(SkillChange(name="tea", action="edit"), files)

    async def roll_back(change_id=None):
        await changes.roll_back("tea", change_id)
        return SkillService.of(harness.runtime).library.get("tea").description

    for text in ("one", "two", "three"):
        save_version(text)
    assert await roll_back() == "two"
    rollback_id = changes.list_applied("tea")[-1].id
    save_version("four")
    assert [await roll_back(), await roll_back()] == ["two", "one"]
    with pytest.raises(UsageError, match="no earlier version"):
        await roll_back()
    assert [await roll_back(rollback_id), await roll_back(), await roll_back()] == ["three", "two", "one"]


async def test_cli_and_chat_name_the_dependents_of_a_skill(harness):
    directory = write_skill(harness.home.skills, "green-tea")
    (harness.home.path / "workflows").mkdir()
    (harness.home.path / "workflows/brew.yaml").write_text("steps: [{id: one, skill: green-tea}]")
    runtime = harness.open_runtime()
    SchedulesService.of(runtime).jobs.create_job(JobSpec(schedule="every 1h", name="daily", skills=("Green_Tea",)))
    expected_text = "the job daily, the workflow brew"
    result = harness.run_cli("skills", "remove", "green-tea")
    assert result.returncode == 2 and expected_text in result.stderr
    with pytest.raises(UsageError, match=expected_text):
        await harness.run_slash_command("/skills disable green-tea")
    await harness.run_slash_command("/skills disable green-tea --force")
    assert SkillService.of(runtime).library.list_usable() == []
    await harness.run_slash_command("/skills enable green-tea")
    assert SkillService.of(runtime).library.get("green-tea")
    response = await harness.run_slash_command("/skills remove green-tea")
    assert expected_text in response.text and directory.exists()
    await harness.run_slash_command(response.menu[0][1])
    assert not directory.exists()


async def test_invalid_skill_edits_change_nothing(server):
    directory = write_skill(server.runtime.home.skills, "tea")
    original = await server.request_json("GET /api/skill-operations/read?name=tea")
    body = {"name": "tea", "file": "SKILL.md", "text": original["text"] + "More.", "version": original["version"]}
    cases = [
        ({"version": "outdated"}, 409),
        ({"text": build_skill_text("coffee", "Renamed.")}, 400),
        ({"text": "---\nname: tea\n"}, 400),
        ({"text": f"{original['text']}\n{KEY}"}, 400),
        ({"file": "../other/SKILL.md"}, 404),
        ({"name": "../skills/tea"}, 404),
    ]
    for fields, expected_status in cases:
        response = await server.http.post("/api/skill-operations/save", json=body | fields)
        assert response.status_code == expected_status, response.text
    assert (directory / "SKILL.md").read_text() == original["text"]


async def test_audit_filter_matches_any_substring_in_any_case(server, monkeypatch):
    monkeypatch.setattr("talaria.runtime.audit_operations._SEARCH_BATCH_SIZE", 2)
    commands = ["rm -rf build", "cat Отчёт.txt", 'echo "a\\b"', "Straße İZMİR", "查看报告", "100%_done"]
    for index, command in enumerate(commands):
        AuditLog(server.runtime.db).record_action(Actor(), f"tool_{index}", command=command)

    async def find_tools(text, **query):
        entries = await server.request_json("GET /api/audit", params={"text": text, **query})
        return [entry["tool"] for entry in entries]

    for index, text in enumerate(["M -RF", "ОТЧЕТ", '"A\\B"', "STRASSE izmir", "报告", "％_"]):
        assert await find_tools(text) == [f"tool_{index}"], text
    assert await find_tools("TOOL_", limit=3) == ["tool_5", "tool_4", "tool_3"]
