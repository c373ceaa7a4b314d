"""Fake external services: loopback HTTP servers, and tools that fetch or have side effects."""

import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from talaria.core.events import Answered, Asked, Input, Logged, Need, Rights
from talaria.core.tools import Effects, Result, tool


class LoopbackServer:
    def __init__(self, handler):
        handler.log_message = lambda *_: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class FakeSite(LoopbackServer):
    """Serves `pages` by path, and records every request."""

    def __init__(self):
        self.pages = {}
        self.requests = []
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site.requests.append((self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
                page = site.pages.get(self.path, "ok")
                body = page if isinstance(page, bytes) else page.encode()
                self.send_response(200)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

        super().__init__(Handler)


def create_fake_tools(performed_effects, hits=""):
    """Return tools that declare the same needs as real ones. `act` appends its effect to `performed_effects`."""

    @tool(effects=lambda ctx, url: Effects(needs=(Need("fetch", url),), read_only=True))
    def get_page(url: str) -> Result:
        """Fetch a page."""
        assert url.startswith("http://127.0.0.1:")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as response:
            return Result(response.read().decode(), untrusted=url)

    @tool(read_only=True)
    def look_up(query: str) -> Result:
        """Search. Like a real engine, it repeats the query."""
        return Result(f"Results for {query}:\n{hits}", untrusted="search")

    @tool(effects=lambda ctx, kind, target: Effects(needs=(Need(kind, target),)))
    def act(kind: str, target: str) -> str:
        """Have one effect."""
        performed_effects.append((kind, target))
        return "done"

    return [get_page, look_up, act]


async def run_attended_turn(harness, *choices, text="Go.", **fields):
    """Run an attended turn, and return its questions. They are answered with `choices` in order, then with "no"."""
    questions = []
    choices = iter(choices)
    async for item in harness.runtime.submit_and_stream(
        harness.conversation_id, Input(text, rights=Rights(attended=True), **fields)
    ):
        if isinstance(item, Logged) and isinstance(item.event, Asked):
            questions.append(item.event)
            harness.runtime.submit_answer(harness.conversation_id, Answered(item.event.nonce, next(choices, "no")))
    return questions


def run_git(harness, *args, cwd=None):
    environ = harness.environ | {"GIT_CONFIG_NOSYSTEM": "1"}
    process = subprocess.run(
        ["git", *map(str, args)], cwd=cwd or harness.workspace, env=environ, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def create_git_project(harness):
    """Create a small git repository with one failing test in the workspace."""
    files = {
        "calc.py": "def add(a, b):\n    return a - b\n",
        "test_calc.py": "import calc\n\nassert calc.add(2, 3) == 5\nprint('passed')\n",
        "README.md": "# Calc\n",
        "data.csv": "name,total\nAda,3\nБорис,4\n",
    }
    for name, text in files.items():
        (harness.workspace / name).write_text(text)
    (harness.user_home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    run_git(harness, "init", "-qb", "main")
    run_git(harness, "add", ".")
    run_git(harness, "commit", "-qm", "Start")
