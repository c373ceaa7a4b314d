"""Run the official MCP conformance suite against Talaria's client and server, all on loopback.

    python benchmarks/mcp_conformance.py client|server PATH/TO/conformance [SCENARIO...]

It needs Node.js 22 and the npm package @modelcontextprotocol/conformance@0.2.0-alpha.12. Each scenario runs at the
newest revision that has it. The suite cannot send a token, so the server is wrapped to add the right one.
"""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.events import Rights
from talaria.tools.mcp.connection import McpError, SignInBrowser, decode_value
from talaria.tools.mcp.service import McpService
from talaria.util import http_client

API_KEY = "a-key-for-this-run-alone"
SAMPLE_VALUES = {"string": "a", "number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


def build_server_settings(url, scenario, context):
    if not scenario.startswith("auth/"):
        return {"url": url}
    oauth = {key: context[key] for key in ("client_id", "client_secret", "issuer") if key in context}
    if "client-credentials" in scenario:
        oauth |= {"grant": "client_credentials", "private_key": context.get("private_key_pem", "")}
    if "cimd" in scenario:  # only an identifier: the URL is never fetched
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return {"url": url, "auth": "oauth", "oauth": oauth}


async def follow_sign_in(url):
    """Simulate the browser, and return the URL to which the suite's sign-in page redirects."""
    async with http_client.create_client({}) as client:
        return (await client.get(url)).headers["location"]


async def act_as_client(url):
    """List and use every tool, resource and prompt of the server at `url`, through Talaria's MCP connection."""
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.getenv("MCP_CONFORMANCE_CONTEXT", "{}"))
    with tempfile.TemporaryDirectory() as directory:
        home = Home(Path(directory), {"PATH": os.environ["PATH"]})
        home.config.write_text(json.dumps({"mcp_servers": {"suite": build_server_settings(url, scenario, context)}}))
        async with create_runtime(home) as runtime:
            server = McpService.of(runtime).servers.get("suite")
            server.supervisor.browser = SignInBrowser("http://127.0.0.1:3000/callback", follow_sign_in)
            connection = await server.supervisor.ensure_connected()

            async def send_request(verb, value=None):
                call = connection.start_call(verb, value)
                while (response := await call.wait_for_response(20)).kind == "ask":
                    call.send_reply({"action": "accept", "content": {}})
                return decode_value(response)

            schemas = {tool.name: json.loads(bytes(tool.schema)) for tool in server.tools.values()}
            calls = [{"name": name, "arguments": build_sample_arguments(schema)} for name, schema in schemas.items()]
            if "preservation" in scenario:
                calls = [{"name": list(schemas)[1], "arguments": {"schema": next(iter(schemas.values()))}}]
            for tool_call in context.get("toolCalls", calls):
                with suppress(McpError):
                    await send_request("call", tool_call)
            for resource in await send_request("resources") if server.listing.resources else ():
                await send_request("read", resource["uri"])
            for prompt in await send_request("prompts") if server.listing.prompts else ():
                await send_request("prompt", {"name": prompt["name"]})


def build_sample_arguments(schema):
    return {
        name: SAMPLE_VALUES.get(property_schema.get("type"), "a")
        for name, property_schema in schema.get("properties", {}).items()
    }


async def serve_mcp(listener, directory):
    from talaria.server.mcp.server import open_http_app
    from talaria.server.mcp.tools import McpServerTools
    from talaria.util.http_server import serve_app

    async with (
        create_runtime(Home(Path(directory))) as runtime,
        open_http_app(McpServerTools(runtime, runtime.home.workspace, Rights()), API_KEY) as inner,
    ):

        async def app(scope, receive, send):
            headers = [*scope.get("headers", ()), (b"authorization", f"Bearer {API_KEY}".encode())]
            await inner(scope | {"headers": headers}, receive, send)

        async with serve_app(app, listener):
            await asyncio.Event().wait()


def run_scenarios(side, suite, selected, target):
    listing = subprocess.run([suite, "list"], capture_output=True, text=True, check=True).stdout
    section = listing.partition(f"{side.title()} scenarios")[2].partition("\n\n")[0]
    passed = total = 0
    for name, versions in re.findall(r"- (\S+) \[(.*)\]", section):
        if selected and name not in selected:
            continue
        version = [] if versions == "extension" else ["--spec-version", versions.split(",")[-1]]
        with tempfile.TemporaryDirectory() as output_directory:
            argv = [suite, side, *target, "--scenario", name, *version, "-o", output_directory]
            process = subprocess.run(argv, capture_output=True, text=True)
            checks = [
                check for path in Path(output_directory).rglob("checks.json") for check in json.loads(path.read_text())
            ]
        failures = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
        success_count = sum(check["status"] == "SUCCESS" for check in checks)
        total += 1
        if process.returncode or failures:
            verdict = "FAIL"
        elif success_count:
            verdict = "pass"
            passed += 1
        else:
            verdict = "skip"
        reason = "; ".join(f"{check['id']}: {check.get('errorMessage', '')[:110]}" for check in failures[:5])
        if not reason and process.returncode:
            reason = process.stderr[-400:]
        score = f"{success_count}/{success_count + len(failures)}"
        print(f"{verdict} {name} [{versions.split(',')[-1]}] {score} {' '.join(reason.split())}", flush=True)
    print(f"{passed} of {total} scenarios pass")


def main(side, suite, *selected):
    if side == "act":
        asyncio.run(act_as_client(suite))
    elif side == "client":
        run_scenarios(
            side, suite, selected, ["--command", shlex.join([sys.executable, str(Path(__file__).resolve()), "act"])]
        )
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as directory:
            threading.Thread(target=asyncio.run, args=(serve_mcp(listener, directory),), daemon=True).start()
            run_scenarios(side, suite, selected, ["--url", f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"])


if __name__ == "__main__":
    main(*sys.argv[1:])
