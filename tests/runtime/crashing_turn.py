"""Kills a scripted turn before and after each of its commits, and finishes it in a new process.

Usage: crashing_turn.py DIRECTORY
"""

import asyncio
import os
import signal
import sys
from functools import partial
from pathlib import Path

from support.runtime_harness import ExtraToolsFeature
from support.scripted import ScriptedModel, make_call
from talaria import tool
from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.events import Input
from talaria.core.model import AssistantMessage


def run_turn(home, kill_at):
    def record_effect(line):
        with (home / "effects").open("a") as file:
            print(line, file=file)
        return line

    @tool
    async def pay(n: int):
        return record_effect(f"paid {n}")

    @tool(read_only=True)
    async def look(n: int):
        return record_effect(f"looked {n}")

    steps = [
        make_call("pay", n=1),
        [make_call("look", n=1), make_call("look", n=2)],
        [make_call("pay", n=2), make_call("pay", n=3)],
        "All paid.",
    ]
    model = ScriptedModel(
        lambda request: steps[sum(isinstance(message, AssistantMessage) for message in request.messages)]
    )
    boundary_count = 0

    async def main():
        async with create_runtime(
            Home(home), model=model, features=[partial(ExtraToolsFeature, tools=[pay, look])]
        ) as runtime:
            execute = runtime.db.execute

            def pass_commit_boundary():
                nonlocal boundary_count
                boundary_count += 1
                if boundary_count == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)

            def execute_with_kill_points(sql, bindings=()):
                if sql != "COMMIT":
                    return execute(sql, bindings)
                pass_commit_boundary()
                execute(sql)
                return pass_commit_boundary()

            runtime.db.execute = execute_with_kill_points
            runtime.create_conversation("api", id="job")
            assert (await runtime.submit_and_wait("job", Input("Pay the invoices."), "request-1")).text == "All paid."

    asyncio.run(main())


def run_turn_in_child(home, kill_at):
    """Return the child's exit code. Forking avoids an interpreter start for each of about sixty runs."""
    if not (child := os.fork()):
        run_turn(home, kill_at)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    run_turn(root / "clean", 0)
    for boundary in range(1, 200):
        if run_turn_in_child(root / f"boundary{boundary}", boundary) == 0:
            break
        assert run_turn_in_child(root / f"boundary{boundary}", 0) == 0
