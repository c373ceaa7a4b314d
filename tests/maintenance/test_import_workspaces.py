"""Imports read the configured workspace, and keep each fact's context."""

import json
from pathlib import Path

import pytest

from support import messengers
from support.gateway import GatewayHarness
from support.hermes import write_files
from talaria.core.errors import UsageError
from talaria.maintenance.importers.openclaw_workspaces import find_state_directory, find_workspaces
from talaria.maintenance.importers.runner import import_from_hermes, import_from_openclaw
from talaria.memory.service import MemoryService
from talaria.schedules.service import SchedulesService

WORKSPACES = ("a", "b", "a/ops", ".openclaw/workspace", ".openclaw/relative")


@pytest.fixture
def user_home(tmp_path):
    return write_files(tmp_path / "source", {f"{name}/SOUL.md": name for name in WORKSPACES})


def resolve_workspaces(user_home, **variables):
    environ = {"HOME": str(user_home), **variables}
    selection = find_workspaces(find_state_directory(environ), environ)
    return {name: str(path.relative_to(user_home)) for name, path in selection.paths.items()} | selection.errors


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("\ufeff// workspace: '~/b'\r\n{agents: {defaults: {workspace: '~/a',},},}", {"default": "a"}),
        ("{agents: {defaults: {sandbox: {workspace: '~/b'}}}}", {"default": ".openclaw/workspace"}),
        ("{agent: {workspace: '${HOME}/a'}}", {"default": "a"}),
        ("{env: {vars: {NAME: 'b'}}, agents: {defaults: {workspace: '~/${NAME}'}}}", {"default": "b"}),
        ("{agents: {defaults: {workspace: './relative'}}}", {"default": ".openclaw/relative"}),
        ("{agents: {defaults: {workspace: '/home/node/.openclaw/relative'}}}", {"default": ".openclaw/relative"}),
        ("{agents: {$include: 'agents.json5'}}", {"default": "b"}),
        (
            "{agents: {defaults: {workspace: '~/a'}, list: [{id: 'W', workspace: '~/b'}, {id: 'x', default: true}]}}",
            {"default": "a", "w": "b"},
        ),
        ("{agents: {defaults: {workspace: '~/a'}, entries: {main: {}, ops: {}}}}", {"default": "a", "ops": "a/ops"}),
    ],
)
def test_configured_workspace_takes_precedence_over_the_default_directory(user_home, config, expected):
    write_files(user_home / ".openclaw", {"openclaw.json": config, "agents.json5": "{defaults: {workspace: '~/b'}}"})
    assert resolve_workspaces(user_home) == expected


def test_environment_variables_select_the_installation(user_home):
    files = {
        ".openclaw-work/openclaw.json": "{}",
        ".openclaw/workspace-work/SOUL.md": "Work.",
        "state/openclaw.json": "{agents: {defaults: {workspace: '~/b'}}}",
    }
    write_files(user_home, files)
    assert resolve_workspaces(user_home, OPENCLAW_PROFILE="work") == {"default": ".openclaw/workspace-work"}
    assert resolve_workspaces(user_home, OPENCLAW_STATE_DIR="~/state") == {"default": "b"}
    assert resolve_workspaces(user_home, OPENCLAW_CONFIG_PATH="~/state/openclaw.json")["default"] == "b"
    assert resolve_workspaces(user_home, OPENCLAW_WORKSPACE_DIR="~/a")["default"] == "a"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{agents: {defaults: {workspace: '/missing/assistant'}}}", "/missing/assistant does not exist"),
        ("{agents: {defaults: {workspace: '${UNSET_NAME}/a'}}}", "UNSET_NAME"),
        ("{agents:\n{defaults: ", "not valid JSON5: line 2"),
        ("{agents: {defaults: {workspace: 5}}}", "agents.defaults.workspace"),
        ("{$include: 'openclaw.json'}", "cycle"),
    ],
)
async def test_invalid_config_does_not_fall_back_to_the_default_workspace(harness, user_home, config, message):
    root = write_files(user_home / ".openclaw", {"openclaw.json": config})
    with pytest.raises(UsageError, match=message):
        await import_from_openclaw(root, harness.home)
    assert not (harness.home.path / "SOUL.md").exists()


async def test_missing_workspace_does_not_block_other_agents(harness, user_home):
    agents = [{"id": "main", "workspace": str(user_home / "a")}, {"id": "ops", "workspace": "/missing"}]
    root = write_files(user_home / ".openclaw", {"openclaw.json": json.dumps({"agents": {"list": agents}})})
    main, ops = await import_from_openclaw(root, harness.home)
    assert (harness.home.path / "SOUL.md").read_text() == "a\n"
    assert "workspace/" in [skipped.item for skipped in main.skipped]
    assert "/missing does not exist" in ops.failed[0].reason
    assert harness.home.list_profiles() == ["default"]


async def test_identical_lines_under_different_headings_stay_separate_facts(harness, tmp_path):
    text = "\ufeff# USER.md\r\nАня:\r\n- без орехов\r\nБорис:\r\n- без орехов\r\n"
    await import_from_openclaw(write_files(tmp_path / "claw", {"workspace/USER.md": text}), harness.home)
    facts = MemoryService.of(harness.open_runtime()).get_fact_manager().list_facts()
    assert [fact.text for fact in facts] == ["Аня: без орехов", "Борис: без орехов"]


async def test_hermes_heading_entry_is_prefixed_to_its_section(harness, tmp_path):
    text = "\n§\n".join(["First", "## Anna", "No nuts", "## Boris", "No nuts", "## Empty"])
    await import_from_hermes(write_files(tmp_path / "hermes", {"memories/MEMORY.md": text}), harness.home)
    facts = MemoryService.of(harness.open_runtime()).get_fact_manager().list_facts()
    assert [fact.text for fact in facts] == ["First", "## Anna\nNo nuts", "## Boris\nNo nuts", "## Empty"]


@pytest.mark.parametrize("files", [{"config.yaml": "terminal: {cwd: PATH}"}, {".env": "MESSAGING_CWD=PATH"}])
async def test_hermes_working_directory_applies_to_owner_chats_and_jobs(harness, user_home, tmp_path, files):
    project = user_home / "a"
    job = {"id": "a1", "prompt": "News", "schedule": {"kind": "cron", "expr": "0 9 * * *"}}
    files = {name: text.replace("PATH", str(project)) for name, text in files.items()}
    await import_from_hermes(
        write_files(tmp_path / "hermes", files | {"cron/jobs.json": {"jobs": [job]}}), harness.home
    )
    messenger = messengers.create_fake_messenger("telegram")
    gateway = GatewayHarness(harness, messenger)
    try:
        await gateway.start()
        await gateway.send_and_wait(messenger.owner, "/new")
        await gateway.send_and_wait(messenger.member, "Hello")
        conversations = map(gateway.runtime.conversations.get, gateway.runtime.conversations.list_ids())
        workspaces = {
            (conversation.audience == "owner", Path(conversation.workspace)) for conversation in conversations
        }
        assert workspaces == {(True, project), (False, harness.home.workspace)}
        assert SchedulesService.of(gateway.runtime).jobs.job_store.find("a1").spec.workdir == str(project)
    finally:
        await gateway.stop()
        messenger.close()


async def test_missing_hermes_working_directory_is_reported(harness, tmp_path):
    (report,) = await import_from_hermes(
        write_files(tmp_path / "hermes", {"config.yaml": "terminal: {cwd: /missing}"}), harness.home
    )
    assert (
        "There is no directory /missing" in {skipped.item: skipped.reason for skipped in report.skipped}["terminal.cwd"]
    )
