"""Measure the HTTP server in a real gateway, against a scripted model. Run it from the repository's root.

memory  the memory that HTTP adds to the idle gateway
limit   more clients than server.max_running, while the model blocks every turn
scale   listing and searching 10,000 conversations
fuzz    Schemathesis against /openapi.json; set SCHEMATHESIS to its executable
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from talaria.app.factory import create_runtime

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.provider import FakeProvider, JsonDocument, Reply
from talaria.config.home import Home
from talaria.runtime import transcripts

API_KEY = "benchmark-0123456789abcdef"
# Path parameters that name existing resources, so that fuzzed requests do not all get 404.
SEEDED_PARAMETERS = {"^/api/schedules/": '{id = "seed"}', "^/api/workflows/.*/runs": '{name = "seed"}'}
# These operations restart the gateway, start a given program, or contact another host.
EXCLUDED_PATHS = "^/api/(admin/(gateway/restart|mcp/|messengers/|models/)|tenant-hosting|skill-hubs|skill-changes$)"
CHAT_REQUEST = {"model": "talaria", "messages": [{"role": "user", "content": "Hi"}]}


class Gateway:
    def __init__(self, directory: str, model: FakeProvider) -> None:
        self.home = Path(directory)
        self.model = model
        self.environ = {"TALARIA_NO_DISCOVERY": "1"}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    @contextmanager
    def run(self, *, http: bool = True, **settings):
        model = {"provider": "custom", "name": "m", "base_url": self.model.base_url, "retries": 0}
        (self.home / "config.yaml").write_text(json.dumps({"model": model, **settings}))
        environ = {"PATH": os.environ["PATH"], "HOME": str(self.home.parent), "TALARIA_HOME": str(self.home)}
        environ |= self.environ
        if http:
            environ |= {"API_SERVER_KEY": API_KEY, "API_SERVER_PORT": str(self.port)}
        command = [sys.executable, "-m", "talaria", "gateway", "run"]
        self.process = subprocess.Popen(command, env=environ, stderr=subprocess.DEVNULL)
        try:
            while http and self.process.poll() is None and not self._is_listening():
                time.sleep(0.1)
            yield
        finally:
            self.process.terminate()
            self.process.wait()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def send_request(self, method: str, path: str, body=None) -> tuple[int, float]:
        """Return the response status and the latency in milliseconds."""
        started_at = time.monotonic()
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {API_KEY}"})
        response = connection.getresponse()
        response.read()
        connection.close()
        return response.status, (time.monotonic() - started_at) * 1000

    def measure_rss_mib(self) -> float:
        """Wait for the gateway to become idle, then return its resident memory in MiB."""
        time.sleep(6)
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


def measure_memory(gateway: Gateway) -> None:
    with gateway.run(http=False):
        baseline_mib = gateway.measure_rss_mib()
    with gateway.run():
        gateway.send_request("GET", "/health")
        print(f"idle: {baseline_mib:.1f} MiB without HTTP, {gateway.measure_rss_mib() - baseline_mib:+.1f} with it")
        gateway.send_request("GET", "/openapi.json")
        print(f"with every route loaded: {gateway.measure_rss_mib() - baseline_mib:+.1f}")


def measure_overload(gateway: Gateway) -> None:
    release = threading.Event()

    def reply_after_release(_request):
        release.wait()
        return Reply("Done.")

    gateway.model.script = reply_after_release
    with gateway.run(), ThreadPoolExecutor(300) as pool:
        futures = [pool.submit(gateway.send_request, "POST", "/v1/chat/completions", CHAT_REQUEST) for _ in range(300)]
        completed = as_completed(futures)
        burst_rejections = [next(completed).result() for _ in range(100)]
        while gateway.model.paths.count("/v1/chat/completions") < 200:
            time.sleep(0.1)
        later_rejections = [gateway.send_request("POST", "/v1/chat/completions", CHAT_REQUEST) for _ in range(50)]
        release.set()
        print(f"300 at once: {sum(future.result()[0] == 200 for future in futures)} answered")
    for name, results in {"the 100 others": burst_rejections, "50 more, one by one": later_rejections}.items():
        latencies = [ms for _, ms in results]
        print(
            f"{name}: status {set(dict(results))}, median {median(latencies):.1f} ms, slowest {max(latencies):.1f} ms"
        )


def measure_large_home(gateway: Gateway) -> None:
    async def import_conversations() -> None:
        async with create_runtime(Home(gateway.home)) as runtime:
            for index in range(10_000):
                messages = [
                    transcripts.TranscriptMessage("user", f"Question {index} on topic{index % 97}"),
                    transcripts.TranscriptMessage("assistant", "So."),
                ]
                transcript = transcripts.ConversationTranscript(f"c{index}", "2027-01-01", messages)
                transcripts.import_conversation(runtime, transcript)

    asyncio.run(import_conversations())
    with gateway.run():
        for path in ("conversations", "conversations?offset=9950", "search?q=topic5", "changes?after=0", "questions"):
            results = [gateway.send_request("GET", f"/api/{path}") for _ in range(11)]
            print(f"/api/{path}: status {set(dict(results))}, median {median(ms for _, ms in results):.1f} ms")


def fuzz_api(gateway: Gateway) -> None:
    """Run Schemathesis. Read-only approvals stop generated jobs and workflows from changing anything."""
    gateway.model.routes["/v1/embeddings"] = JsonDocument({"data": [{"embedding": [0.5]}]})
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [os.environ.get("SCHEMATHESIS", "schemathesis"), "run", f"http://127.0.0.1:{gateway.port}/openapi.json"]
    command += [
        "-H",
        f"Authorization: Bearer {API_KEY}",
        "--checks",
        f"{checks},ignored_auth",
        "--exclude-path-regex",
        EXCLUDED_PATHS,
        "--seed",
        "1",
        "-n",
        "20",
    ]
    config = '[parameters]\nfollow = "false"\nwait = "0"\nX-Talaria-Profile = "default"\n'
    for path, parameters in SEEDED_PARAMETERS.items():
        config += (
            f'[[operations]]\ninclude-path-regex = "{path}"\nexclude-method = "DELETE"\nparameters = {parameters}\n'
        )
    (gateway.home.parent / "schemathesis.toml").write_text(config)
    with gateway.run(server={"proxy": {"enabled": True}}, approvals={"mode": "read-only"}):
        workflow = {"text": "steps: [{id: one, prompt: Hi}]"}
        assert gateway.send_request("PUT", "/api/workflows/seed", workflow)[0] == 200
        job = {"name": "seed", "schedule": "0 9 * * *", "prompt": "Hi"}
        assert gateway.send_request("POST", "/api/schedules", job)[0] == 201
        status = subprocess.run([*command, *sys.argv[2:]], cwd=gateway.home.parent).returncode
    log = "".join(path.read_text() for path in (gateway.home / "logs").glob("*.log"))
    print(*re.findall(r"(?ms)^Traceback.*?^\w.*?$", log)[:5], sep="\n")
    sys.exit(status)


BENCHMARKS = {"memory": measure_memory, "limit": measure_overload, "scale": measure_large_home, "fuzz": fuzz_api}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in BENCHMARKS:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temp_directory, FakeProvider() as provider:
        provider.set_responses(Reply('{"done": true}'))
        home = Path(temp_directory, ".talaria")
        home.mkdir()
        BENCHMARKS[sys.argv[1]](Gateway(str(home), provider))
