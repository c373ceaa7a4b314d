"""`talaria mcp serve`, tested with the official MCP client."""

import asyncio
import re
import sys

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.polling import wait_until
from support.provider import MODEL, FakeProvider, Reply
from support.scripted import make_call
from support.skills import write_skill
from talaria.core.events import Rights, TurnEnded
from talaria.memory.service import MemoryService
from talaria.server.mcp.server import create_mcp_server
from talaria.server.mcp.tools import McpServerTools


async def test_stdio_server_answers_searches_and_runs_skills(harness):
    with FakeProvider() as provider:
        provider.script = lambda _: Reply("Forty-two.")
        runtime = harness.open_runtime(
            config=f"model: {{provider: custom, name: {MODEL}, base_url: '{provider.base_url}'}}"
        )
        MemoryService.of(runtime).get_fact_manager().add("Кошку зовут Мурка", "user")
        parameters = StdioServerParameters(
            command=sys.executable, args=["-m", "talaria", "mcp", "serve"], env=harness.environ
        )
        async with Client(parameters, mode="legacy") as client:

            async def call_tool(name, /, **arguments):
                return (await client.call_tool(name, arguments)).structured_content

            first = await call_tool("ask", message="What do zebras weigh?")
            assert first["answer"] == "Forty-two."
            await call_tool("ask", message="And foals?", session_id=first["session_id"])
            assert "zebras" in str(provider.turns[-1].body)
            assert (await call_tool("search_history", query="zebra"))["hits"][0]["session_id"] == first["session_id"]
            assert "Мурка" in (await call_tool("search_memory", query="кошка"))["hits"][0]["text"]
            assert "planning" in [skill["name"] for skill in (await call_tool("list_skills"))["skills"]]
            instructions = (await client.read_resource("talaria://skills/planning")).contents[0].text
            assert (
                (await client.get_prompt("planning", {"request": "A trip"})).messages[0].content.text.endswith("trip")
            )
            await call_tool("run_skill", name="planning", request="A trip")
            assert instructions.strip()[-60:] in provider.turns[-1].body["messages"][-1]["content"]
            for name, invalid_arguments in (
                ("ask", {}),
                ("run_skill", {"name": "x"}),
                ("ask", {"message": "a", "session_id": harness.conversation_id}),
            ):
                assert (await client.call_tool(name, invalid_arguments)).is_error


async def test_manual_skill_is_offered_only_as_a_prompt(harness):
    write_skill(harness.home.skills, "deploy", body="Push it.", extra="disable-model-invocation: true\n")
    async with Client(create_mcp_server(McpServerTools(harness.open_runtime(), harness.workspace, Rights()))) as client:
        skills = (await client.call_tool("list_skills", {})).structured_content["skills"]
        assert "deploy" not in [skill["name"] for skill in skills]
        assert "deploy" not in [resource.name for resource in (await client.list_resources()).resources]
        assert (await client.call_tool("run_skill", {"name": "deploy"})).is_error and not harness.model.requests
        with pytest.raises(MCPError, match="manual use only"):
            await client.read_resource("talaria://skills/deploy")
        assert "deploy" in [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert "Push it." in (await client.get_prompt("deploy")).messages[0].content.text


async def test_denial_is_reported_and_a_cancelled_request_stops_its_turn(harness):
    runtime = harness.open_runtime(
        make_call("write_file", path=str(harness.user_home / "x"), content="x"), "I could not."
    )
    async with Client(create_mcp_server(McpServerTools(runtime, harness.workspace, Rights()))) as client:
        answer = (await client.call_tool("ask", {"message": "Write."})).structured_content
        assert "--allow" in answer["refused"][0] and not (harness.user_home / "x").exists()
        harness.conversation_id = answer["session_id"]
        harness.model.set_script(lambda _: asyncio.sleep(600))
        request_task = asyncio.create_task(
            client.call_tool("ask", {"message": "Wait.", "session_id": harness.conversation_id})
        )
        await wait_until(lambda: harness.model.requests)
        request_task.cancel()
        await wait_until(lambda: harness.get_events(TurnEnded)[-1].status == "interrupted")


async def test_http_server_listens_on_loopback_and_always_requires_its_token(harness):
    argv = ["-m", "talaria", "mcp", "serve", "--http", "--port", "0"]
    server = await asyncio.create_subprocess_exec(sys.executable, *argv, env=harness.environ, stderr=-1)
    try:
        url = re.search(r"http://127.0.0.1:\d+/mcp", (await server.stderr.readline()).decode())[0]
        auth_headers = {"Authorization": "Bearer " + harness.home.env.read_text().split("'")[1]}
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as http_client:
            for headers, status in (
                ({"X-Forwarded-For": "127.0.0.1"}, 401),
                ({"Authorization": "Bearer wrong"}, 401),
                (auth_headers | {"Origin": "https://example.com"}, 403),
            ):
                assert (await http_client.post(url, json={}, headers=headers)).status_code == status
            http_client.headers.update(auth_headers)
            async with Client(streamable_http_client(url, http_client=http_client)) as client:
                assert (client.protocol_version, len((await client.list_tools()).tools)) == ("2026-07-28", 5)
                with pytest.raises(Exception, match="Did you mean 'ask'"):
                    await client.call_tool("aks", {})
    finally:
        server.terminate()
        await server.wait()
