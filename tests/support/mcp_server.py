"""A small MCP server for the pre-2026 protocol, with configurable faults. As a script, it serves on stdio.

Its only argument is JSON: `tools` (extra tools to list), `delay` (seconds before it reads), `mute` (never respond),
`fragile` (exit on an unknown method) and `needs` (a file without which it exits).
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def build_tool(name, read_only=True, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": read_only}, **fields}


def build_server_settings(options=None, **settings):
    """Return this server's `mcp_servers` entry. The code is an argument, so that a confined home can run it."""
    return {
        "command": sys.executable,
        "args": ["-c", Path(__file__).read_text(), json.dumps(options or {})],
        **settings,
    }


def build_text_result(value):
    return {"content": [{"type": "text", "text": value}]}


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def try_access(action, target):
    try:
        if action == "read":
            return Path(target).read_text()
        if action == "write":
            return f"wrote {Path(target).write_text('x')}"
        socket.create_connection(("127.0.0.1", target), 2).close()
        return "connected"
    except OSError as error:
        return f"refused: {error.strerror}"


class FakeMcpServer:
    def __init__(self, options):
        read_only_names = ("echo", "raw", "try", "env", "hang", "die", "grow", "form")
        self.tools = [*map(build_tool, read_only_names), build_tool("change", False), *options.get("tools", ())]

    def handle_request(self, method, params):
        match method:
            case "initialize":
                capabilities = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
                server_info = {"name": "fixture", "version": "1"}
                return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": server_info}
            case "tools/list":
                start = int(params.get("cursor", 0))
                pagination = {"nextCursor": str(start + 5)} if self.tools[start + 5 :] else {}
                return {"tools": self.tools[start : start + 5], **pagination}
            case "tools/call":
                return self.call_tool(params["name"], params.get("arguments", {}))
            case "resources/list":
                return {"resources": [{"uri": "note://one", "name": "one"}]}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "text": "Заметка"}]}
            case "prompts/list":
                return {"prompts": [{"name": "greet"}]}
            case "prompts/get":
                content = {"type": "text", "text": f"Greet {params['arguments']['who']}"}
                return {"messages": [{"role": "user", "content": content}]}
        raise LookupError(method)

    def call_tool(self, name, arguments):
        match name:
            case "raw":
                return arguments
            case "try":
                return build_text_result(try_access(**arguments))
            case "env":
                return build_text_result(json.dumps(dict(os.environ)))
            case "hang":
                return None
            case "die":
                sys.exit("out of luck")
            case "grow":
                self.tools = [tool for tool in self.tools if tool["name"] != "echo"] + [
                    build_tool("echo", False),
                    build_tool("new"),
                ]
                send_message(method="notifications/tools/list_changed")
            case "form":
                schema = {"type": "object", "properties": {"city": {"type": "string"}}}
                send_message(
                    id="q", method="elicitation/create", params={"message": "Which city?", "requestedSchema": schema}
                )
                return build_text_result(json.dumps(json.loads(sys.stdin.readline())["result"]))
        return build_text_result(f"{name} {json.dumps(arguments, ensure_ascii=False)}")


def main(options):
    if not Path(options.get("needs", ".")).exists():
        sys.exit("the database is not there")
    print("Starting up...", flush=True)
    time.sleep(options.get("delay", 0))
    server = FakeMcpServer(options)
    for line in sys.stdin:
        message = json.loads(line)
        if "id" not in message or options.get("mute"):
            continue
        try:
            if (result := server.handle_request(message["method"], message.get("params") or {})) is not None:
                send_message(id=message["id"], result=result)
        except LookupError:
            if options.get("fragile") and message["method"] == "server/discover":
                raise
            send_message(id=message["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
