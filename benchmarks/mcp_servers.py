"""Call the reference MCP servers through the agent, and measure the cost of 100 and 1,000 configured tools.

    python benchmarks/mcp_servers.py NODE_MODULES

NODE_MODULES holds @modelcontextprotocol/server-everything and @modelcontextprotocol/server-filesystem.
Tokens are o200k if tiktoken is installed, else estimated. It needs Linux.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from many_skills import count_tokens

from support.mcp_server import build_server_settings, build_tool
from support.provider import FakeProvider, Reply
from support.runtime_harness import RuntimeHarness
from support.shell import run_tool


def get_rss_mib(pid: int | str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def measure_idle_gateway(harness: RuntimeHarness) -> float:
    """Return the resident MiB of a gateway with no channel and no HTTP, eight seconds after its start."""
    argv = [sys.executable, "-m", "talaria", "gateway", "run"]
    with subprocess.Popen(argv, env=harness.environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as gateway:
        try:
            time.sleep(8)
            return get_rss_mib(gateway.pid)
        finally:
            gateway.terminate()


async def check_reference_servers(modules: Path, root: Path) -> None:
    harness = RuntimeHarness(root)
    directory = harness.workspace
    bin_directory = modules.resolve() / ".bin"
    harness.run_cli("mcp", "add", "everything", "--", bin_directory / "mcp-server-everything").check_returncode()
    files = ("--allow", f"write:{directory}", "--", bin_directory / "mcp-server-filesystem", directory)
    harness.run_cli("mcp", "add", "files", *files).check_returncode()
    harness.open_runtime(vision=True)
    note_path = str(directory / "заметка.txt")
    document_uri = "demo://resource/static/document/architecture.md"
    edits = [{"oldText": "один", "newText": "два"}]
    for name, arguments, expected in (
        ("everything__echo", {"message": "你好"}, "你好"),
        ("everything__get_sum", {"a": 2, "b": 3}, "is 5"),
        ("everything__get_tiny_image", {}, "[picture 1]"),
        ("everything__get_structured_content", {"location": "Chicago"}, "temperature"),
        ("everything__get_resource_links", {"count": 2}, "resource_link"),
        ("everything__trigger_long_running_operation", {"duration": 1, "steps": 2}, "completed"),
        ("everything__list_resources", {}, document_uri),
        ("everything__read_resource", {"uri": document_uri}, "Architecture"),
        ("everything__list_prompts", {}, "args-prompt"),
        ("everything__get_prompt", {"name": "args-prompt", "arguments": {"city": "Omsk"}}, "Omsk"),
        ("everything__trigger_elicitation_request", {}, "asks the user"),
        ("everything__answer_question", {"action": "decline"}, "declined"),
        ("files__write_file", {"path": note_path, "content": "один"}, "wrote"),
        ("files__edit_file", {"path": note_path, "edits": edits}, "+два"),
        ("files__read_text_file", {"path": note_path}, "два"),
        ("files__list_directory", {"path": str(directory)}, "заметка.txt"),
    ):
        result = await run_tool(harness, f"mcp__{name}", ["tool"], **arguments)
        print("ok  " if expected in result.text and not result.error else f"FAIL {result.text[:300]}", name)
    for pid in Path("/proc/thread-self/children").read_text().split():
        if b"bridge" in Path(f"/proc/{pid}/cmdline").read_bytes():
            print(f"the SDK's process: {get_rss_mib(pid):.0f} MiB")
    await harness.close()


def measure_tool_cost(server_count: int, root: Path) -> None:
    schema = {
        "type": "object",
        "properties": {f"field_{n}": {"type": "string", "description": "A value. " * 8} for n in range(5)},
    }
    tools = [
        build_tool(f"search_records_{n}", description="Does a thing. " * 20, inputSchema=schema) for n in range(20)
    ]
    settings = build_server_settings({"tools": tools}, tools={"include": ["search_*"]})
    with FakeProvider() as provider:
        harness = RuntimeHarness(root)
        provider.script = lambda _: Reply("Done.")
        model = {"provider": "custom", "name": "m", "base_url": provider.base_url}
        configured = {f"service{n}": settings for n in range(server_count)}
        harness.home.config.write_text(json.dumps({"model": model, "mcp_servers": configured}))
        harness.run_cli("mcp", "test").check_returncode()
        tool_count = sum(len(server["tools"]) for server in json.loads(harness.run_cli("mcp", "list", "--json").stdout))
        harness.run_cli("-z", "Hi").check_returncode()
        body = provider.turns[0].body
    token_count = count_tokens(json.dumps([body["messages"], body["tools"]], ensure_ascii=False, separators=(",", ":")))
    idle_mib = measure_idle_gateway(harness)
    print(
        f"{tool_count:5} tools on {server_count:2} servers: first request {token_count} tokens, "
        f"idle gateway {idle_mib:.1f} MiB"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        asyncio.run(check_reference_servers(Path(sys.argv[1]), Path(temp_directory, "real")))
        for number in (0, 5, 50):
            measure_tool_cost(number, Path(temp_directory, str(number)))
