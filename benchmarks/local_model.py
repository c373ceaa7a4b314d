"""Eight small tasks with real tools, to compare local models: `python benchmarks/local_model.py NAME [TASK...]`."""

import asyncio
import os
import resource
import sys
import tempfile
from pathlib import Path

from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.events import Input, Reply
from talaria.runtime.runtime import Runtime

FILES = {
    "server.ini": "[server]\nhost = example.org\nport = 8431\n",
    "заметки.txt": "Встреча перенесена на четверг.\n",
    "words.txt": "word\n" * 37,
}
# Name: the prompt, whether a tool call is required, the file to check (empty for the answer), and the expected text.
TASKS = {
    "chat": ("What is the capital of France?", False, "", "Paris"),
    "compute": ("What is 23 * 17?", True, "", "391"),
    "read": ("Which port is set in server.ini?", True, "", "8431"),
    "write": ("Create hello.txt containing the text: Hello, world", True, "hello.txt", "Hello, world"),
    "shell": ("Count the lines in words.txt with a shell command.", True, "", "37"),
    "two-step": ("Read server.ini and write its host name to host.txt.", True, "host.txt", "example.org"),
    "edit": ("Change the port in server.ini from 8431 to 9000.", True, "server.ini", "example.org\nport = 9000"),
    "russian": ("Прочитай заметки.txt. На какой день перенесена встреча?", True, "", "четверг"),
}


async def run_task(runtime: Runtime, workspace: Path, task: str) -> bool:
    prompt, needs_tool, file, expected = TASKS[task]
    for path in workspace.glob("*.*"):
        path.unlink()
    for name, text in FILES.items():
        (workspace / name).write_text(text)
    conversation = runtime.create_conversation("cli", workspace=workspace).id
    outcome = await runtime.submit_and_wait(conversation, Input(prompt))
    replies = [logged.event for logged in runtime.log.read(conversation) if isinstance(logged.event, Reply)]
    calls = [f"{call.name}{call.arguments}" for reply in replies for call in reply.calls]
    actual = outcome.text
    if file:
        actual = (workspace / file).read_text() if (workspace / file).exists() else ""
    passed = outcome.ok and expected in actual and bool(calls) == needs_tool
    tokens = [f"{reply.usage.input}+{reply.usage.cache_read}>{reply.usage.output}" for reply in replies]
    print("pass" if passed else "FAIL", task, calls, repr(outcome.text or str(outcome)), *tokens, flush=True)
    return passed


async def main(name: str, *tasks: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        home = Home(Path(directory, "home"), dict(os.environ))
        workspace = Path(directory, "work")
        home.create_directories()
        workspace.mkdir()
        limits = "agent: {max_steps: 5}\nlocal: {threads: 1}"
        home.config.write_text(f"model: {{provider: local, name: '{name}'}}\n{limits}")
        async with create_runtime(home) as runtime:
            passed = [await run_task(runtime, workspace, task) for task in tasks or TASKS]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(f"{sum(passed)}/{len(passed)}, {cpu_seconds:.0f} CPU s, {usage.ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
