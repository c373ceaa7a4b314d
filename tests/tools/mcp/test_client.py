import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import pytest
from msgspec import Raw

from support.mcp_server import PNG, build_server_settings, build_tool
from support.polling import wait_until
from support.scripted import estimate_request_tokens, make_call
from support.shell import requires_sandbox, run_tool
from talaria.core.errors import UsageError
from talaria.core.events import Actor, Answered, ToolFinished
from talaria.tools.mcp.launch_spec import build_launch_spec
from talaria.tools.mcp.service import McpService
from talaria.tools.mcp.tool_cache import RemoteTool, ServerListing

pytestmark = requires_sandbox


async def open_servers(harness, extra_config=None, discover=True, **servers):
    registry = McpService.of(
        harness.open_runtime(config=json.dumps({"mcp_servers": servers, **(extra_config or {})}), vision=True)
    ).servers
    await asyncio.gather(*(server.discover_tools() for server in registry.by_name.values() if discover))
    return registry


def find_child_pids(text):
    """Return the pids of this process's children whose command line contains `text`. Other tests run in parallel."""
    pids = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    return [pid for pid in pids if text.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()]


async def test_tools_resources_and_prompts_are_policy_checked_and_untrusted(harness):
    extra_config = {"approvals": {"deny": ["tool:mcp__s__env"]}}
    await open_servers(harness, extra_config, s=build_server_settings(allow=["network"], tools={"exclude": ["d?e"]}))
    echoed = await run_tool(harness, "mcp__s__echo", ctx="привет", self=1)
    assert (echoed.text, echoed.untrusted) == ('echo {"ctx": "привет", "self": 1}', "MCP server s")
    denied = await run_tool(harness, "mcp__s__change")
    assert denied.error == "policy" and "--allow tool:mcp__s__change" in denied.hint
    assert (await run_tool(harness, "mcp__s__change", ["tool:mcp__s__*"])).text == "change {}"
    assert "deny" in (await run_tool(harness, "mcp__s__env", ["all"])).text
    assert "There is no tool" in (await run_tool(harness, "mcp__s__die")).text
    leak = await run_tool(harness, "mcp__s__echo", pages=[{"url": "https://example.com/?q=private"}])
    assert leak.error == "policy" and "after reading MCP server s" in leak.text
    assert "note://one" in (await run_tool(harness, "mcp__s__list_resources")).text
    assert (await run_tool(harness, "mcp__s__read_resource", uri="note://one")).text == "[note://one]\nЗаметка"
    assert (
        await run_tool(harness, "mcp__s__get_prompt", name="greet", arguments={"who": "Li"})
    ).text == "user: Greet Li"
    assert '"who":"Li Na"' in (await harness.run_slash_command('/mcp prompt s greet who="Li Na"')).prompt
    assert "**s**: running, 8 tools" in (await harness.run_slash_command("/mcp")).text

    harness.model.set_script(make_call("mcp__s__echo"), "Done.")
    await harness.run_turn(actor=Actor("telegram:7", "member"))
    assert "There is no tool" in harness.get_events(ToolFinished)[-1].text

    await run_tool(harness, "mcp__s__grow")
    await wait_until(lambda: "mcp__s__new" in McpService.of(harness.runtime).servers.get("s").tools)
    assert (await run_tool(harness, "mcp__s__echo")).error == "policy"  # no longer marked read-only

    harness.model.set_script(
        make_call("mcp__s__form"), make_call("mcp__s__answer_question", action="accept", values={"city": "Омск"}), "Ok"
    )
    asked = await harness.run_until_question()
    assert "Which city?" in asked.text and "Омск" in asked.text
    harness.runtime.submit_answer(harness.conversation_id, Answered(asked.nonce))
    await wait_until(lambda: harness.get_events(ToolFinished)[-1].name.endswith("question"))
    assert json.loads(harness.get_events(ToolFinished)[-1].text) == {"action": "accept", "content": {"city": "Омск"}}


async def test_slow_silent_and_failing_servers_do_not_block_a_turn(harness, monkeypatch):
    monkeypatch.setattr("talaria.tools.mcp.servers.FIRST_DISCOVERY_TIMEOUT_SECONDS", 0.01)
    flag = harness.workspace / "database"
    mute = build_server_settings({"mute": True}, connect_timeout=600)
    servers = await open_servers(
        harness,
        discover=False,
        slow=build_server_settings({"delay": 2}),
        mute=mute,
        late=build_server_settings({"needs": str(flag)}),
    )
    assert not find_child_pids("bridge")
    harness.model.set_script(make_call("load_tools", name="mcp-slow echo"), make_call("mcp__slow__echo", a=1), "Done.")
    assert (await harness.run_turn()).ok
    assert "mcp-mute" in str(harness.model.requests[0].tools) and harness.model.results[-1].count('echo {"a": 1}')
    assert "the database is not there" in (await run_tool(harness, "mcp__late__connect")).text
    assert [status.state for status in servers.list_statuses()] == ["running", "starting", "failed"]
    flag.touch()
    servers.get("late").cache.update_state(tried_at=1)  # so that the backoff has expired
    await harness.run_turn()
    await wait_until(lambda: servers.get("late").tools)
    assert (await run_tool(harness, "mcp__late__echo")).text == "echo {}"
    assert len(find_child_pids("bridge")) == 1


async def test_repeated_reconnects_leave_one_process(harness):
    servers = await open_servers(harness, s=build_server_settings({"mark": "the-one"}), other=build_server_settings())
    supervisor = servers.get("s").supervisor
    max_process_count = 0
    for number in range(40):
        await supervisor.stop()
        connect_task = asyncio.create_task(supervisor.ensure_connected())
        await (asyncio.sleep(number / 2000) if number % 8 else connect_task)
        connect_task.cancel()
        max_process_count = max(max_process_count, len(find_child_pids("the-one")))
    assert max_process_count == 1
    assert (await run_tool(harness, "mcp__s__echo")).text == "echo {}"
    await harness.runtime.close()
    assert not find_child_pids("the-one") and not find_child_pids("bridge")


async def test_malformed_tools_and_results_do_not_break_the_server(harness):
    deep = {"type": "string"}
    for _ in range(40):
        deep = {"type": "object", "properties": {"a": deep}}
    malformed_schema = {"properties": {"rows": {"type": "list"}, "n": "int"}, "required": ["n", "gone"]}
    unusual_tools = [
        build_tool("Sales Report/Q1"),
        build_tool("Sales_Report_Q1"),
        build_tool("отчёт"),
        build_tool("x" * 128),
        {"name": "bare"},
        7,
    ]
    unusual_tools += [
        build_tool("deep", inputSchema=deep),
        build_tool("sloppy", inputSchema=malformed_schema, outputSchema="none", icons=3),
    ]
    servers = await open_servers(
        harness,
        s=build_server_settings({"tools": unusual_tools, "fragile": True}, timeout=3),
        other=build_server_settings(),
    )
    server = servers.get("s")
    assert [warning.split("'")[1] for warning in server.get_status().warnings] == ["7", "deep"]
    for local, remote in list(server.tools.items())[9:]:
        assert (await run_tool(harness, local, ["tool"])).text == f"{remote.name} {{}}"
    assert len(server.tools) == 15
    spec = next(tool_spec for tool_spec in harness.model.requests[-1].tools if tool_spec.name == "mcp__s__sloppy")
    properties = {"rows": {"type": "array", "items": {}}, "n": {"type": "integer"}}
    assert spec.parameters == {"type": "object", "properties": properties, "required": ["n"]}

    failed = await run_tool(harness, "mcp__s__raw", isError=True, structuredContent={"why": "квота"})
    assert (failed.error, failed.text, server.get_status().state) == ("tool", '{"why":"квота"}', "running")
    blocks = [{"type": "text", "text": '{"a": 1}'}, {"type": "image", "data": PNG, "mimeType": "image/png"}]
    blocks += [{"type": "hologram", "b": 2}, {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}]
    mixed = await run_tool(harness, "mcp__s__raw", content=blocks, structuredContent={"a": 1}, extra=True)
    assert mixed.text.splitlines()[:3] == ['{"a": 1}', "[picture 1]", '{"type": "hologram", "b": 2}']
    assert mixed.text.endswith("[3 bytes of audio/wav, which cannot be shown]") and len(mixed.images) == 1

    assert "no answer within 3 seconds" in (await run_tool(harness, "mcp__s__hang")).text
    assert "ended (status 1)" in (await run_tool(harness, "mcp__s__die")).text
    assert (await run_tool(harness, "mcp__s__echo")).text == "echo {}"


async def test_many_cached_tools_use_few_tokens_and_start_no_process(harness):
    tools = [build_tool(f"tool_{index}", description="Does a thing. " * 20) for index in range(91)]
    servers = await open_servers(harness, s=build_server_settings({"tools": tools}, idle_timeout=0.1))
    await wait_until(lambda: not find_child_pids("bridge") and not find_child_pids("tool_90"))
    assert (len(servers.get("s").tools), servers.list_statuses()[0].state) == (100, "idle")
    harness.open_runtime()
    await harness.run_turn()
    assert estimate_request_tokens(harness.model.requests[0]) <= 2500 and not find_child_pids("bridge")
    assert "mcp__s__tool_42" in (await run_tool(harness, "load_tools", name="mcp__s__tool_42")).loads


@pytest.mark.parametrize("confined", [False, True])
async def test_server_gets_only_the_grants_in_its_settings(harness, confined):
    harness.home.create_directories()
    harness.home.env.write_text("OWN_KEY=own-key-value-123\nOTHER_KEY=other-key-value-456\n")
    (granted := (harness.home.workspace if confined else harness.user_home) / "granted").mkdir()
    (external_file := harness.workspace / "file").write_text("plain")
    settings = build_server_settings(allow=[f"write:{granted}"], env={"GIVEN": "${OWN_KEY}"})
    await open_servers(harness, {"terminal": {"confined": confined}}, s=settings)
    harness.create_conversation(workspace=harness.home.workspace)

    async def try_access(action, target):
        return (await run_tool(harness, "mcp__s__try", action=action, target=target)).text

    environment = (await run_tool(harness, "mcp__s__env")).text
    assert '"GIVEN": "[secret:OWN_KEY]"' in environment and "OTHER_KEY" not in environment
    assert await try_access("write", str(granted / "a")) == "wrote 1"
    assert (await try_access("read", str(external_file)) == "plain") is not confined
    with socket.create_server(("127.0.0.1", 0)) as listener:
        accesses = [
            ("connect", listener.getsockname()[1]),
            ("read", str(harness.home.env)),
            ("write", str(external_file)),
        ]
        for access in (*accesses, ("write", str(harness.home.workspace / "a"))):
            assert (await try_access(*access)).startswith("refused"), access


@pytest.mark.parametrize("grant", ["network", "read:~/project", "write:/usr"])
async def test_server_settings_cannot_escape_a_confined_home(harness, grant):
    servers = await open_servers(harness, {"terminal": {"confined": True}}, s=build_server_settings(allow=[grant]))
    assert servers.list_statuses()[0].state == "failed" and not find_child_pids("bridge")
    with pytest.raises(UsageError, match="confined"):
        await open_servers(harness, {"terminal": {"confined": True}}, s=build_server_settings(sandbox=False))


async def test_server_must_opt_out_explicitly_when_no_sandbox_works(harness):
    servers = await open_servers(
        harness, {"terminal": {"sandbox": "none"}}, discover=False, s={"command": sys.executable}
    )
    with pytest.raises(UsageError, match="sandbox: false"):
        build_launch_spec(harness.runtime, "s", servers.get("s").settings)


async def test_tool_that_is_no_longer_read_only_is_not_run_without_approval(harness):
    server = (await open_servers(harness, discover=False, s=build_server_settings())).get("s")
    server.cache.update_state(
        listing=ServerListing("2025-11-25", tools=(RemoteTool("change", "", Raw(b"{}"), read_only=True),))
    )
    assert (await run_tool(harness, "mcp__s__change")).text.startswith("Not run: the server has changed")
    assert (await run_tool(harness, "mcp__s__change")).error == "policy"
