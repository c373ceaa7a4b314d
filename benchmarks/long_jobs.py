"""Kill a workflow, a parent with three subagents and a goal with SIGKILL midway, and count the steps that ran twice.

    python benchmarks/long_jobs.py [workflow|subagents|goal|items]...

It runs the `talaria` command against a scripted model server on loopback. Each step appends its name to a file.
"""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import MODEL, Call, FakeProvider, Reply
from support.runtime_harness import RuntimeHarness


def build_tool_reply(tool, /, **arguments):
    return Reply(calls=[Call(tool, json.dumps(arguments))])


def count_replies(request):
    return sum(message["role"] == "assistant" for message in request.messages)


class CrashHarness:
    """Runs the CLI against a scripted model, which blocks each request for which `should_block` returns true."""

    def __init__(self, harness, server):
        self.harness = harness
        self.server = server
        self.blocked_requests = []
        self.should_block = lambda _: False
        self._released = threading.Event()

    def set_script(self, script):
        def handle_completion(*args):
            request, response = FakeProvider.handle_completion(self.server, *args)
            if self.should_block(request):
                self.blocked_requests.append(request)
                self._released.wait(600)
            return request, response

        self.server.script = script
        self.server.handle_completion = handle_completion

    def kill_when_blocked(self, blocked_count, *args):
        """Run the CLI with `args`, and kill it once `blocked_count` requests are blocked.

        Return the number of steps that had run by then.
        """
        with subprocess.Popen(
            [sys.executable, "-m", "talaria", *args],
            env=self.harness.environ,
            cwd=self.harness.workspace,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            try:
                deadline = time.monotonic() + 150
                while len(self.blocked_requests) < blocked_count:
                    assert time.monotonic() < deadline, f"timed out waiting for {blocked_count} blocked requests"
                    assert process.poll() is None, "the process exited before it could be killed"
                    time.sleep(0.02)
            finally:
                process.kill()
        self.should_block = lambda _: False
        self._released.set()
        return len(self.list_executed_steps())

    def list_executed_steps(self):
        return [step_name for path in self.harness.workspace.glob("*.log") for step_name in path.read_text().split()]

    def summarize_steps(self, result, steps_before_kill):
        assert result.returncode == 0, result.stderr
        counts = Counter(self.list_executed_steps())
        return {
            "before the kill": steps_before_kill,
            "in all": len(counts),
            "run twice": sum(count > 1 for count in counts.values()),
        }

    def get_last_run_id(self, *list_command):
        return json.loads(self.harness.run_cli(*list_command, "--json").stdout)[0]["id"]


@contextmanager
def open_crash_harness():
    with tempfile.TemporaryDirectory() as directory, FakeProvider() as server:
        harness = RuntimeHarness(Path(directory))
        harness.home.config.write_text(f"model: {{provider: custom, name: {MODEL}, base_url: '{server.base_url}'}}")
        (harness.home.path / "workflows").mkdir()
        yield CrashHarness(harness, server)
        server.shutdown()


def workflow():
    """Kill and resume a workflow of 15 steps: three, then three parallel branches of three, then three.

    Odd-numbered steps are commands, and even-numbered steps are prompts.
    """

    def build_step(number):
        return {
            "id": f"s{number}",
            **({"run": f"echo s{number} >> s{number}.log"} if number % 2 else {"prompt": f"Mark s{number}."}),
        }

    def get_step_name(request):
        return re.search(r"Mark (s\d+)", request.text("user"))[1]

    def script(request):
        if count_replies(request):
            return Reply("Done.")
        return build_tool_reply("terminal", command=f"echo {get_step_name(request)} >> {get_step_name(request)}.log")

    branches = [
        {"id": f"branch{number}", "steps": [build_step(number), build_step(number + 1), build_step(number + 2)]}
        for number in (4, 7, 10)
    ]
    steps = [*map(build_step, (1, 2, 3)), {"id": "fan", "parallel": branches}, *map(build_step, (13, 14, 15))]
    with open_crash_harness() as crash:
        (crash.harness.home.path / "workflows" / "job.yaml").write_text(json.dumps({"steps": steps}))
        crash.set_script(script)
        crash.should_block = lambda request: (
            (get_step_name(request), count_replies(request)) in (("s6", 0), ("s8", 1), ("s12", 0))
        )
        steps_before_kill = crash.kill_when_blocked(3, "workflow", "run", "job")
        result = crash.harness.run_cli("workflow", "resume", crash.get_last_run_id("workflow", "runs"))
        model_calls = len(crash.server.requests) - len(crash.blocked_requests)
        return crash.summarize_steps(result, steps_before_kill) | {"model calls, less those cut off": model_calls}


def subagents():
    """Kill and resume three subagents of five commands each, after one, two and three commands respectively."""

    def get_child_number(request):
        """Return the number of the subagent that sent `request`, or 0 for the parent."""
        match = re.search(r"Goal: (\d)", request.text("user"))
        return int(match[1]) if match else 0

    def script(request):
        child_number = get_child_number(request)
        step_count = count_replies(request)
        if not child_number:
            tasks = [{"goal": str(number)} for number in (1, 2, 3)]
            return Reply(request.text("tool")) if step_count else build_tool_reply("delegate_task", tasks=tasks)
        if step_count < 5:
            return build_tool_reply("terminal", command=f"echo {child_number}.{step_count} | tee -a {child_number}.log")
        return Reply("Done.")

    with open_crash_harness() as crash:
        crash.set_script(script)
        crash.should_block = lambda request: 0 < get_child_number(request) == count_replies(request)
        steps_before_kill = crash.kill_when_blocked(3, "-z", "Delegate.")
        result = crash.harness.run_cli("-c", "-z", "Go on.")
        return crash.summarize_steps(result, steps_before_kill) | {
            "completed reports": result.stdout.count(": completed")
        }


def goal(steps=500):
    """Kill a goal halfway and resume it. Each step prints a kilobyte, and the check passes after the last step."""

    def script(request):
        step_count = len(crash.list_executed_steps())
        if count_replies(request) == 1 and steps > 50:
            return build_tool_reply("goal_notes", plan="Go on marking.", notes=f"{step_count} are done.")
        if step_count >= steps:
            return Reply("Done.")
        return build_tool_reply(
            "terminal", command=f"echo {step_count} >> goal.log; seq {step_count}000 {step_count}150"
        )

    with open_crash_harness() as crash:
        crash.set_script(lambda request: script(request) if request.is_turn else Reply("Summary."))
        crash.should_block = lambda _: len(crash.list_executed_steps()) >= steps // 2
        check = f"test $(wc -l < goal.log) -ge {steps}"
        steps_before_kill = crash.kill_when_blocked(
            1, "goal", "run", "Mark.", "--steps", str(steps * 2), "--check", check
        )
        result = crash.harness.run_cli("goal", "resume", crash.get_last_run_id("goal", "list"))
        sizes = [len(request.raw) for request in crash.server.requests]
        fifths = [sizes[n * len(sizes) // 5 : (n + 1) * len(sizes) // 5] for n in range(5)]
        return crash.summarize_steps(result, steps_before_kill) | {
            "model calls": len(sizes),
            "mean request bytes by fifth": [sum(part) // len(part) for part in fifths],
            "largest request bytes by fifth": [max(part) for part in fifths],
        }


def items():
    """Measure the CPU time and memory of a `for_each` over tool steps, at two sizes."""
    results = {}
    for count in (200, 2000):
        with open_crash_harness() as crash:
            step = {"id": "a", "for_each": "inputs.xs", "tool": "read_file", "with": {"path": "f"}, "concurrency": 4}
            text = json.dumps({"inputs": {"xs": {"type": "array"}}, "steps": [step]})
            (crash.harness.home.path / "workflows" / "job.yaml").write_text(text)
            (crash.harness.workspace / "f").write_text("text")
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            assert crash.harness.run_cli("workflow", "run", "job", f"xs={list(range(count))}").returncode == 0
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            results[count] = {"CPU s": round(cpu, 1), "peak MiB": after.ru_maxrss // 1024}
    return results


if __name__ == "__main__":
    drills = {function.__name__: function for function in (items, workflow, subagents, goal)}
    for drill_name in sys.argv[1:] or drills:
        print(drill_name, json.dumps(drills[drill_name]()), f"load {os.getloadavg()[0]:.1f}", flush=True)
