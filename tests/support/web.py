"""A loopback web server with scripted responses, and a helper that runs one tool call."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from support.fake_services import LoopbackServer
from support.scripted import make_call
from talaria.core.events import ToolFinished


def build_response(body=b"", kind="text/html; charset=utf-8", status=200, **headers):
    return status, {"Content-Type": kind, **{name.replace("_", "-"): value for name, value in headers.items()}}, body


def build_redirect(location, status=302, **headers):
    return build_response(status=status, Location=location, **headers)


class ScriptedWebServer(LoopbackServer):
    """`routes` maps a path to HTML, a `build_response` tuple, or a function of the request that returns either."""

    def __init__(self):
        self.routes = {}
        self.requests = []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def handle_request(self):
                url = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = SimpleNamespace(method=self.command, target=self.path, path=url.path, body=body)
                request.headers = self.headers
                request.query = dict(parse_qsl(url.query))
                server.requests.append(request)
                route = server.routes.get(url.path, build_response("Nothing here", status=404))
                route = route(request) if callable(route) else route
                status, headers, body = build_response(route) if isinstance(route, str) else route
                body = body.encode() if isinstance(body, str) else body
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = handle_request

        super().__init__(Handler)
        self.port = self._server.server_port
        self.authority = f"127.0.0.1:{self.port}"
        self.grant = f"private:{self.authority}"


def build_json_response(value, status=200):
    return build_response(json.dumps(value), "application/json", status)


def configure_loopback_web(engine, hit="http://127.0.0.1/"):
    """Return settings that allow loopback like the public web. `engine` echoes the query, as real ones do."""
    engine.routes["/search"] = lambda request: build_json_response(
        {"results": [{"url": hit, "title": request.query["q"]}]}
    )
    return f"web: {{searxng_url: '{engine.url}'}}\napprovals: {{allow: ['private:127.0.0.1:*']}}\n"


async def call_tool(harness, tool, *, allow=(), config=None, **arguments):
    """Call `tool` in a new unattended conversation, and return its `ToolFinished` event."""
    harness.open_runtime(make_call(tool, **arguments), "Done.", config=config)
    await harness.run_turn(allow=allow)
    return harness.get_events(ToolFinished)[-1]
