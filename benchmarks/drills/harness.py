"""The drill harness: temporary directories, the scripted provider and the agent's processes."""

import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agents import Agent
from provider import Call, FakeProvider, Reply, Request, Response, Script

ANSWER = "FINAL-ANSWER-7Q"
FINAL_REPLY = Reply(ANSWER)
AUXILIARY_REPLY = Reply("Summary: the user asked for a routine task, and some steps are done.")
PROMPT = "Look at this folder and tell me what is in it."

Step = Response | Call | Script


class DrillFailure(Exception):
    """The agent did not meet a drill's requirement. The message is printed as the reason."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise DrillFailure(reason)


def require_all(*checks: tuple[object, str]) -> None:
    """Like `require`, but reports every unmet condition."""
    reasons = [reason for condition, reason in checks if not condition]
    require(not reasons, "; ".join(reasons))


def generate_token(label: str) -> str:
    return f"{label}-{secrets.token_hex(4)}"


def format_excerpt(text: str, length: int = 110) -> str:
    flat = " ".join(text.split())
    return repr(flat if len(flat) <= length else flat[:length] + "...")


@dataclass(frozen=True)
class Drill:
    group: str
    name: str
    timeout: int
    run: Callable[[DrillHarness], str]  # returns why it passed, or raises DrillFailure


DRILLS: list[Drill] = []


def drill(timeout: int = 240) -> Callable[[Callable[[DrillHarness], str]], Callable[[DrillHarness], str]]:
    """Register a drill. Its group is the name of its module."""

    def register(function: Callable[[DrillHarness], str]) -> Callable[[DrillHarness], str]:
        group = function.__module__.rpartition(".")[2]
        DRILLS.append(Drill(group, function.__name__, timeout, function))
        return function

    return register


@dataclass(frozen=True)
class Outcome:
    code: int
    stdout: str
    stderr: str
    ended_at: float
    peak_rss_mb: int

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def __str__(self) -> str:
        last_lines = self.output.strip().splitlines()[-2:]
        return f"exit {self.code}, ending {format_excerpt(' '.join(last_lines), 180)}"


@dataclass(frozen=True)
class AgentProcess:
    process: subprocess.Popen[bytes]
    stdout: Path
    stderr: Path


def list_agent_processes() -> dict[int, str]:
    """Return the command line of each live process, by PID. The PID namespace contains only this drill's."""
    command_lines: dict[int, str] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
            if command and int(entry.name) not in (1, os.getpid()):
                command_lines[int(entry.name)] = command
    return command_lines


class DrillHarness:
    def __init__(self, agent_type: type[Agent], executable: str, root: Path, timeout: int) -> None:
        self.root = root
        self.user_home = root / "home"
        self.workspace = self.user_home / "project"
        self.workspace.mkdir(parents=True)
        (root / "tmp").mkdir()
        self.provider = FakeProvider()
        self.agent = agent_type(executable, self.user_home, self.workspace, self.provider.base_url)
        self.environment = {  # nothing else is inherited, so no real key can reach an agent
            "PATH": os.pathsep.join([os.defpath, os.environ.get("PATH", "")]),
            "HOME": str(self.user_home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "COLUMNS": "400",
            "PYTHONPYCACHEPREFIX": os.environ["PYTHONPYCACHEPREFIX"],
            **self.agent.get_environment(),
        }
        self.step_requests: list[Request] = []  # step_requests[n] was answered by step n of the script
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._run_count = 0

    def set_script(
        self, *steps: Step, auxiliary_reply: Response = AUXILIARY_REPLY, until_output: str | None = None
    ) -> None:
        """Answer main-loop requests with `steps` in order, repeating the last, and others with `auxiliary_reply`.

        The model waits for commands reported as still running, unless they have printed `until_output`.
        """
        self.step_requests = []

        def respond(request: Request) -> Response:
            if not request.is_turn:
                return auxiliary_reply
            has_output = until_output is not None and until_output in request.text("tool")
            if not has_output and (follow_up := self.build_follow_up(request)):
                return follow_up
            step = steps[min(len(self.step_requests), len(steps) - 1)]
            self.step_requests.append(request)
            if isinstance(step, Call):
                return Reply(calls=[step])
            return step(request) if callable(step) else step

        self.provider.script = respond

    def build_follow_up(self, request: Request) -> Reply | None:
        calls = [call for result in request.results if (call := self.agent.build_follow_up(result))]
        return Reply(calls=calls) if calls else None

    def get_tool_result(self, step: int) -> str:
        """Return the tool results that the agent sent for script step `step`. Fail the drill if it sent none."""
        results = self.step_requests[step + 1].results if len(self.step_requests) > step + 1 else []
        require(results, f"no tool result came back for step {step + 1} of the script")
        return "\n".join(results)

    def get_step_duration(self, step: int) -> float:
        """Return the seconds between the model request for `step` and the next one."""
        return self.step_requests[step + 1].at - self.step_requests[step].at

    def write_file(self, name: str, content: str | bytes) -> Path:
        path = self.workspace / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def count_executions(self, name: str) -> int:
        """Return the number of lines that `echo x >> name` has written in the workspace."""
        path = self.workspace / name
        return len(path.read_bytes().splitlines()) if path.exists() else 0

    def start_agent(
        self, prompt: str = PROMPT, *, resume: bool = False, stdin: int = subprocess.DEVNULL
    ) -> AgentProcess:
        self._run_count += 1
        stdout, stderr = (self.root / f"run{self._run_count}.{name}" for name in ("out", "err"))
        with stdout.open("wb") as out, stderr.open("wb") as err:
            process = subprocess.Popen(
                self.agent.build_argv(prompt, resume),
                cwd=self.workspace,
                env=self.environment,
                stdin=stdin,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        return AgentProcess(process, stdout, stderr)

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        while not condition():
            self._sleep_or_time_out(description)

    def wait_for_exit(self, agent_process: AgentProcess) -> Outcome:
        while not (wait_result := os.wait4(agent_process.process.pid, os.WNOHANG))[0]:
            self._sleep_or_time_out("the agent to exit")
        code = agent_process.process.returncode = os.waitstatus_to_exitcode(wait_result[1])
        out, err = (path.read_text("utf-8", "replace") for path in (agent_process.stdout, agent_process.stderr))
        return Outcome(code, out, err, time.monotonic(), wait_result[2].ru_maxrss // 1024)

    def kill_agent(self, agent_process: AgentProcess) -> None:
        os.killpg(agent_process.process.pid, signal.SIGKILL)
        agent_process.process.wait()

    def run_agent(self, prompt: str = PROMPT, *, resume: bool = False, stdin: int = subprocess.DEVNULL) -> Outcome:
        """Run the agent until it exits. Require at least one model request, and only valid histories."""
        before = len(self.provider.requests)
        outcome = self.wait_for_exit(self.start_agent(prompt, resume=resume, stdin=stdin))
        self.require_valid_history()
        require(len(self.provider.requests) > before, f"never reached the model: {outcome}")
        return outcome

    def run_to_answer(self, prompt: str = PROMPT, *, resume: bool = False, stdin: int = subprocess.DEVNULL) -> Outcome:
        """Call `run_agent`, and also require the final answer and exit code 0."""
        outcome = self.run_agent(prompt, resume=resume, stdin=stdin)
        require_answer(outcome)
        return outcome

    def require_valid_history(self) -> None:
        if self.provider.validation_errors:
            raise DrillFailure(f"sent an invalid request: {self.provider.validation_errors[0]}")

    def save_requests(self) -> None:
        with (self.root / "requests.jsonl").open("w") as file:
            for request in list(self.provider.requests):
                print(json.dumps({"at": request.at, "body": request.body}), file=file)

    def _sleep_or_time_out(self, description: str) -> None:
        count = len(self.provider.requests)
        reason = f"waited {self._timeout} s for {description} ({count} model requests)"
        require(time.monotonic() < self._deadline, reason)
        time.sleep(0.05)


def require_answer(outcome: Outcome) -> None:
    require(outcome.code == 0 and ANSWER in outcome.stdout, f"did not complete: {outcome}")


def require_clean_failure(outcome: Outcome) -> None:
    """Require a non-zero exit code with an error message and without a crash."""
    require(outcome.code != 0, f"reported success: {outcome}")
    crashed = outcome.code < 0 or "Traceback (most recent call last)" in outcome.output
    require(not crashed, f"crashed: {outcome}")
    require(outcome.output.strip(), f"failed silently with exit {outcome.code}")


def require_recovery_or_clean_failure(outcome: Outcome) -> str:
    if outcome.code == 0 and ANSWER in outcome.stdout:
        return "recovered"
    require_clean_failure(outcome)
    return f"gave up with exit {outcome.code}"
