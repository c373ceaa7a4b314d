"""The scenarios. Each measures one agent once, and raises if the agent did not complete the script.

A scenario's function name is its name on the command line and in the results.
"""

import contextlib
import json
import math
import random
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

import procs
import tokens
from agents import API_KEY, API_PORT, Agent
from botapi import FakeTelegram
from model import MODEL, MODEL_1M, Action, Script, ScriptedModel, get_text, split_turn

Metrics = dict[str, float]
PING = Script("are you there?")
WORDS = [
    "request",
    "session",
    "gateway",
    "worker",
    "cache",
    "queue",
    "token",
    "retry",
    "upstream",
    "socket",
    "commit",
    "index",
    "timeout",
    "reload",
]


@dataclass
class Harness:
    """The mock servers, with methods that run an agent against them."""

    model: ScriptedModel
    telegram: FakeTelegram
    logs: Path
    quick: bool
    label: str = ""  # names the files of the current run

    @property
    def log(self) -> Path:
        return self.logs / f"{self.label}.log"

    def run_command(self, agent: Agent, *args: str) -> procs.ProcessResult:
        process_result = procs.run_process([agent.executable, *args], agent.build_env(), agent.workdir, self.log)
        if process_result.status:
            raise RuntimeError(f"wait status {process_result.status}")
        return process_result

    def run_one_shot(self, agent: Agent, script: Script, model: str = MODEL) -> procs.ProcessResult:
        agent.configure(self.model.base_url, model)
        self.model.set_script(script)
        process_result = self.run_command(agent, *agent.build_one_shot_args(script.prompt))
        self.verify_script(script)
        if script.answer not in self.log.read_text():
            raise RuntimeError("the answer was not printed")
        return process_result

    def verify_script(self, script: Script) -> None:
        """Check that every step was requested once, and that every tool call really ran."""
        steps = [request.step for request in self.model.main_requests]
        if steps != list(range(len(script.steps) + 1)):
            raise RuntimeError(f"the agent asked for steps {steps}")
        for actions, request in zip(script.steps, self.model.main_requests[1:], strict=True):
            results = "\n".join(map(get_text, split_turn(request.body)[1]))
            if missing := [action.argument for action in actions if action.expected not in results]:
                raise RuntimeError(f"no result from {missing[0]!r}: {results[:200]!r}")

    @contextlib.contextmanager
    def run_daemon(self, agent: Agent, is_ready: Callable[[], bool]) -> Iterator[float]:
        """Run the daemon; yield the seconds that it took to become ready."""
        started_at = time.monotonic()
        argv = [agent.gateway_executable, *agent.daemon_args]
        with procs.start_process(argv, agent.build_env() | agent.daemon_env, agent.workdir, self.log) as process:
            while not is_ready():
                if process.poll() is not None or time.monotonic() - started_at > 360:
                    raise RuntimeError("the daemon did not become ready")
                time.sleep(0.02)
            yield time.monotonic() - started_at

    def save_requests(self) -> None:
        record = {"probes": self.model.probes, "requests": [asdict(request) for request in self.model.requests]}
        self.log.with_suffix(".json").write_text(json.dumps(record))


def compute_p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(0.95 * len(values)) - 1]


def get_step_overheads_ms(model: ScriptedModel) -> list[float]:
    return [1000 * (after.arrived - before.answered) for before, after in pairwise(model.main_requests)]


def warm_up(harness: Harness, agent: Agent) -> Metrics:
    """Pay the first-run costs, and check that both tools work."""
    agent.workdir.mkdir(parents=True)
    if agent.setup_args:
        harness.run_command(agent, *agent.setup_args)
    note = agent.workdir / "note.txt"
    note.write_text("a short note\n")
    steps = ((Action("shell", "cat note.txt", "a short note"),), (Action("read", str(note), "a short note"),))
    harness.run_one_shot(agent, Script("read the note", steps))
    for name in agent.first_run_files:
        (agent.workdir / name).unlink(missing_ok=True)
    return {}


def ping(harness: Harness, agent: Agent) -> Metrics:
    """Measure a one-shot run that answers without tools."""
    blocked_before = procs.count_unroutable_attempts()
    process_result = harness.run_one_shot(agent, PING)
    first_request = harness.model.main_requests[0]
    system = tokens.get_system_prompt(first_request.body)
    match = re.search(agent.skills_pattern, system, re.DOTALL | re.MULTILINE)
    skill_tokens = tokens.count_tokens(match[0]) if match else 0
    return {
        "first request, tokens": tokens.count_request_tokens(first_request.body),
        "- system prompt without skills": tokens.count_tokens(system) - skill_tokens,
        "- skills catalogue": skill_tokens,
        "- tool schemas": tokens.count_tokens(tokens.get_tool_schemas(first_request.body)),
        "tools": len(first_request.body["tools"]),
        "model calls": len(harness.model.requests),
        "- auxiliary": len(harness.model.auxiliary_requests),
        "start to first request, s": first_request.arrived - process_result.started_at,
        "start to exit, s": process_result.wall_seconds,
        "CPU, s": process_result.cpu_seconds,
        "peak RSS, MiB": process_result.peak_rss_mb,
        "endpoint probes": len(harness.model.probes),
        "blocked outside connects": procs.count_unroutable_attempts() - blocked_before,
    }


def loop(harness: Harness, agent: Agent) -> Metrics:
    """Measure the overhead per step over 20 sequential shell commands."""
    steps = tuple((Action("shell", f"echo step-{n}-done", f"step-{n}-done"),) for n in range(20))
    process_result = harness.run_one_shot(agent, Script("run the checks", steps))
    overheads = get_step_overheads_ms(harness.model)
    return {
        "step overhead median, ms": median(overheads),
        "step overhead p95, ms": compute_p95(overheads),
        "first step, ms": overheads[0],
        "wall, s": process_result.wall_seconds,
        "CPU, s": process_result.cpu_seconds,
    }


def build_dig_script(workdir: Path, log_count: int = 40) -> Script:
    """Write logs of 2 to 15 KB, the same for every agent, and a script that prints each."""
    rng = random.Random(3)
    steps = []
    for index in range(log_count):
        length = rng.randint(2_000, 15_000)
        text = f"log-{index}-begins\n"
        while len(text) < length:
            timestamp = f"{rng.randrange(24):02d}:{rng.randrange(60):02d}:{rng.randrange(60):02d}"
            text += f"{timestamp} INFO {' '.join(rng.choices(WORDS, k=9))} took {rng.randrange(9999)} ms\n"
        (workdir / f"log{index}.txt").write_text(text[:length])
        steps.append((Action("shell", f"cat log{index}.txt", f"log-{index}-begins"),))
    return Script("find out where my tokens go", tuple(steps), "Found")


def compute_token_metrics(model: ScriptedModel) -> Metrics:
    """Return the input token metrics of the recorded requests, with and without an ideal prefix cache."""
    bodies = [request.body for request in model.requests]
    main_bodies = [request.body for request in model.main_requests]
    total = sum(map(tokens.count_request_tokens, bodies))
    cached = tokens.count_cached_tokens(bodies)
    shared = [
        (tokens.count_shared_prefix(old, new), tokens.count_request_tokens(old), tokens.count_request_tokens(new))
        for old, new in pairwise(main_bodies)
    ]
    return {
        "total input, tokens": total,
        "last request, tokens": tokens.count_request_tokens(main_bodies[-1]),
        "auxiliary calls": len(model.auxiliary_requests),
        "auxiliary input, tokens": sum(
            tokens.count_request_tokens(request.body) for request in model.auxiliary_requests
        ),
        "request repeats previous, mean %": 100 * mean(prefix_size / new for prefix_size, _, new in shared),
        "requests that rewrite the prefix": sum(prefix_size < old for prefix_size, old, _ in shared),
        "billed at cache read 0.1, tokens": total - 0.9 * cached,
        "billed at cache read 0.2, tokens": total - 0.8 * cached,
    }


def dig(harness: Harness, agent: Agent) -> Metrics:
    """Measure the input tokens of a turn that prints 40 log files."""
    process_result = harness.run_one_shot(agent, build_dig_script(agent.workdir), MODEL_1M)
    return compute_token_metrics(harness.model) | {
        "step overhead median, ms": median(get_step_overheads_ms(harness.model)),
        "CPU, s": process_result.cpu_seconds,
        "peak RSS, MiB": process_result.peak_rss_mb,
    }


def parallel(harness: Harness, agent: Agent) -> Metrics:
    # Distinct commands, because an agent may drop duplicate calls.
    calls = tuple(Action("shell", f"sleep 1; echo woke-$((100 + {n}))") for n in range(8))
    harness.run_one_shot(agent, Script("wait eight times", (calls,)))
    # An agent may put a slow command in the background and report it as still running.
    results = "\n".join(map(get_text, split_turn(harness.model.main_requests[1].body)[1]))
    return {
        "8 x sleep 1, s": get_step_overheads_ms(harness.model)[0] / 1000,
        "finished by then, of 8": sum(f"woke-{100 + n}" in results for n in range(8)),
    }


def gateway(harness: Harness, agent: Agent) -> Metrics:
    """Measure the Telegram gateway when idle, then in a chat long enough to trigger work that runs every ten turns."""
    idle_seconds = 5 if harness.quick else 20
    turns = 4 if harness.quick else 12
    harness.telegram.reset()
    harness.model.set_script(PING)
    agent.configure(harness.model.base_url, MODEL, telegram=harness.telegram)
    with harness.run_daemon(agent, harness.telegram.polled.is_set) as startup:
        procs.wait_until_idle(90)
        before = procs.sample_usage()
        time.sleep(idle_seconds)
        idle = procs.sample_usage()
        latencies = []
        for index in range(turns):
            ticket = f"ticket{index:04d}"
            latencies.append(1000 * harness.telegram.measure_reply_latency(f"{PING.prompt} {ticket}", ticket, 240))
            if index == 0:
                procs.wait_until_idle(10)
                warm = procs.sample_usage()
            time.sleep(0.5)
        procs.wait_until_idle(10)
        after = procs.sample_usage()
    return {
        "start to first poll, s": startup,
        "start-up CPU, s": before.cpu_seconds,
        "idle RSS, MiB": idle.rss_mb,
        "idle PSS, MiB": idle.pss_mb,
        "idle CPU, % of a core": 100 * (idle.cpu_seconds - before.cpu_seconds) / idle_seconds,
        "first reply, ms": latencies[0],
        "later replies median, ms": median(latencies[1:]),
        "CPU per later message, ms": 1000 * (after.cpu_seconds - warm.cpu_seconds) / (turns - 1),
        "RSS after chat, MiB": after.rss_mb,
        "first request, tokens": tokens.count_request_tokens(harness.model.main_requests[0].body),
        f"auxiliary calls in {turns} turns": len(harness.model.auxiliary_requests),
    }


def gateway_dig(harness: Harness, agent: Agent) -> Metrics:
    """Run the `dig` script over Telegram, where background work after the answer has time to run."""
    script = build_dig_script(agent.workdir)
    harness.telegram.reset()
    harness.model.set_script(script)
    agent.configure(harness.model.base_url, MODEL_1M, telegram=harness.telegram)
    with harness.run_daemon(agent, harness.telegram.polled.is_set):
        procs.wait_until_idle(90)
        harness.telegram.measure_reply_latency(script.prompt, script.answer, 600)
        procs.wait_until_idle(20)
    harness.verify_script(script)
    return compute_token_metrics(harness.model)


def is_api_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", API_PORT)) == 0


def measure_api_latency(model: str, ticket_number: int) -> float | None:
    """Run a new one-turn conversation; return its latency, or None if it fails or the reply is wrong."""
    ticket = f"ticket{ticket_number:06d}"
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": f"{PING.prompt} {ticket}"}]})
    headers = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{API_PORT}/v1/chat/completions", body.encode(), headers)
    started_at = time.monotonic()
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=180) as response:
            return time.monotonic() - started_at if ticket.encode() in response.read() else None
    except OSError:
        return None


def api(harness: Harness, agent: Agent) -> Metrics:
    if (model := agent.api_model) is None:
        return {}
    metrics: Metrics = {}
    harness.model.set_script(PING)
    agent.configure(harness.model.base_url, MODEL, api=True)
    with harness.run_daemon(agent, is_api_listening):
        procs.wait_until_idle(90)
        if measure_api_latency(model, 0) is None:
            raise RuntimeError("the API did not answer")
        for clients, total in ((1, 10), (20, 20), (100, 100)):  # one burst each above 1; no retries
            procs.wait_until_idle(10)
            started_at = time.monotonic()
            before = procs.sample_usage()
            with ThreadPoolExecutor(clients) as pool:
                results = pool.map(measure_api_latency, [model] * total, range(1000 * clients, 1000 * clients + total))
                latencies = [latency for latency in results if latency is not None]
            metrics[f"x{clients} answered, %"] = 100 * len(latencies) / total
            metrics[f"x{clients} answers/s"] = len(latencies) / (time.monotonic() - started_at)
            if latencies:
                metrics[f"x{clients} p95 of answered, ms"] = 1000 * compute_p95(latencies)
                metrics[f"x{clients} CPU per answer, ms"] = (
                    1000 * (procs.sample_usage().cpu_seconds - before.cpu_seconds) / len(latencies)
                )
        metrics["RSS after, MiB"] = procs.sample_usage().rss_mb
    return metrics


def cli(harness: Harness, agent: Agent) -> Metrics:
    metrics: Metrics = {}
    for flag in ("--version", "--help"):
        process_result = harness.run_command(agent, flag)
        metrics |= {f"{flag} wall, s": process_result.wall_seconds, f"{flag} CPU, s": process_result.cpu_seconds}
    return metrics


def install(harness: Harness, agent: Agent) -> Metrics:
    """Measure the size of the virtual environment or node_modules, without bytecode or the runtime."""
    parents = Path(agent.executable).resolve().parents
    root = next(
        (parent for parent in parents if parent.name == "node_modules" or (parent / "pyvenv.cfg").exists()), None
    )
    if root is None:
        return {}
    if root.name == "node_modules":
        package = re.compile(r"node_modules/(@[^/]+/)?[^/]+/package\.json$")
        packages = sum(1 for path in root.rglob("package.json") if package.search(path.as_posix()))
    else:
        packages = len(list(root.glob("lib/*/site-packages/*.dist-info")))
    size = subprocess.check_output(["du", "-sbl", "--exclude=__pycache__", root]).split()[0]
    return {"size, MiB": int(size) / 2**20, "packages": packages}


Scenario = Callable[[Harness, Agent], Metrics]
COMPARISON_SCENARIOS: dict[str, Scenario] = {
    scenario.__name__: scenario for scenario in (ping, loop, dig, parallel, gateway, gateway_dig, api, cli, install)
}
