"""Measure each feature in a real gateway, at its usual size and at ten times that size. It needs Linux and Dovecot.

    python benchmarks/features.py [--trace MILLISECONDS] [WORKLOAD...]

Each workload of feature_workloads.py gets a new gateway process, so the usual size includes the first imports. The
model is scripted, and every request arrives by REST or by mail. A cell gives the CPU seconds of the gateway and its
child processes, the peak memory that the gateway process added, and the longest stall of its event loop.
`--trace` prints the gateway's stacks during each stall that lasts that long.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from feature_workloads import WORKLOADS

from support.provider import MODEL, Call, FakeProvider, Reply
from support.proxy_servers import find_free_port
from support.runtime_harness import RuntimeHarness

SCALES = (1, 10)
API_KEY = "owner-key-0123456789abcdef"
SECRET_COUNT = 5  # each one is searched for in every result, in several encodings


def read_tree_cpu_seconds(root_pid):
    """Return the CPU time of the process `root_pid` and its descendants, including those that have exited."""
    children = defaultdict(list)
    ticks = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            children[int(fields[1])].append(int(path.parent.name))
            ticks[int(path.parent.name)] = sum(map(int, fields[11:15]))
    pids = [root_pid]
    for pid in pids:
        pids += children[pid]
    return sum(ticks[pid] for pid in pids) / os.sysconf("SC_CLK_TCK")


class MeasuredGateway:
    """A gateway process in a temporary home. It is stopped when `stack` closes."""

    def __init__(self, stack, trace_seconds):
        self.stack = stack
        self._trace_seconds = trace_seconds
        # The sandbox needs a rule for each entry in the ancestors of these directories, and /tmp can have thousands.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        (root / "tmp").mkdir()
        harness = RuntimeHarness(root)
        self.home = harness.home
        self.environ = harness.environ | {"TMPDIR": str(root / "tmp")}
        self.workspace = self.home.workspace
        self.workspace.mkdir()
        self.provider = stack.enter_context(FakeProvider())
        self.cells = defaultdict(list)  # by the row's label

    def start(self, **settings):
        """Start the gateway with `settings`, and run one turn, so that no measurement includes the model's adapter."""
        model = {"provider": "custom", "name": MODEL, "base_url": self.provider.base_url, "vision": True}
        self.home.config.write_text(json.dumps({"model": model | {"context_length": 1_000_000}, **settings}))
        port = find_free_port()
        secrets = "".join(f"SERVICE_{index}_TOKEN={os.urandom(20).hex()}\n" for index in range(SECRET_COUNT))
        self.home.env.write_text(f"API_SERVER_KEY={API_KEY}\nAPI_SERVER_PORT={port}\n{secrets}")
        argv = [sys.executable, Path(__file__).with_name("feature_probe.py"), str(self._trace_seconds)]
        self._process = self.stack.enter_context(
            subprocess.Popen(argv, env=self.environ, cwd=self.workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self.stack.callback(self._process.terminate)
        self._http = self.stack.enter_context(
            httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=600)
        )
        while self._process.poll() is None:
            with suppress(httpx2.ConnectError):
                self.provider.set_responses(Reply("Hello."))
                self.send_message("Hello.")
                return
            time.sleep(0.05)
        raise RuntimeError(f"The gateway exited with status {self._process.returncode}.")

    def request(self, line, body=None, *, key=API_KEY, **options):
        """Send `line`, such as "GET /api/skills", and return the response, which must be successful."""
        headers = {"Authorization": f"Bearer {key}"}
        response = self._http.request(*line.split(" ", 1), json=body, headers=headers, **options)
        assert response.is_success, response.text
        return response

    def create_conversation(self):
        return "/api/conversations/" + self.request("POST /api/conversations", {}).json()["id"]

    def send_message(self, text):
        body = {"text": text, "wait": True, "allow": ["all"]}
        return self.request(f"POST {self.create_conversation()}/messages", body).json()

    def call_tool(self, tool, expected_text, /, **arguments):
        """Make the model call `tool` in a new conversation. Return the result, which must contain `expected_text`."""
        self.provider.requests.clear()
        call = Reply(calls=[Call(tool, json.dumps(arguments, ensure_ascii=False))])
        self.provider.script = lambda request: (
            call if len(self.provider.turns) == 1 and request.is_turn else Reply("Ok")
        )
        outcome = self.send_message("Go on.")
        results = [request.text("tool") for request in self.provider.turns[1:]]
        assert results and expected_text in results[-1], (outcome, results[-1][:2_000] if results else None)
        return results[-1]

    @contextmanager
    def measure(self, label):
        """Add a cell to the row `label` for the work inside the context."""
        self._print_trace_heading(label)
        pid = self._process.pid
        self._read_longest_stall()
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak resident size
        start_mib = self._read_peak_mib()
        start_seconds = read_tree_cpu_seconds(pid)
        yield
        cpu_seconds = read_tree_cpu_seconds(pid) - start_seconds
        added_mib = self._read_peak_mib() - start_mib
        self.cells[label].append(f"{cpu_seconds:.2f} / {added_mib:.0f} / {1000 * self._read_longest_stall():.0f}")
        self._print_trace_heading("Not measured")

    def _print_trace_heading(self, text):
        if self._trace_seconds:
            print(f"== {text}", file=sys.stderr, flush=True)

    def _read_longest_stall(self):
        os.write(self._process.stdin.fileno(), b"\n")
        return float(self._process.stdout.readline())

    def _read_peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS)
    parser.add_argument("--trace", type=float, default=0, metavar="MILLISECONDS")
    arguments = parser.parse_args()
    print("| Work at the usual size | Usual: CPU s / added MiB / stall ms | Ten times |\n|---|--:|--:|")
    for name in arguments.workloads or WORKLOADS:
        with ExitStack() as stack:
            gateway = MeasuredGateway(stack, arguments.trace / 1000)
            WORKLOADS[name](gateway, SCALES)
        for label, cells in gateway.cells.items():
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
