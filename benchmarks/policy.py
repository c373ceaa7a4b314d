"""Measure the CPU time of the permission check, secret masking, the protected file monitor and the audit log.

Run: python benchmarks/policy.py
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.events import Actor, Rights
from talaria.core.policy_types import PolicyRequest
from talaria.policy.guard.monitor import ProtectedFileMonitor, WritingProcess
from talaria.policy.shell_effects import infer_effects
from talaria.store.audit import AuditLog
from talaria.tools.approvals.guard_service import GuardService


def print_cpu_time(name, operation, repetitions):
    """Print the mean CPU time of `operation(index)` over `repetitions` calls, after one warm-up call."""
    operation(-1)
    started_at = time.process_time()
    for index in range(repetitions):
        operation(index)
    print(f"{name:<58}{(time.process_time() - started_at) / repetitions * 1000:9.2f} ms")


async def measure_guard(runtime, workspace, file_count):
    """Print the CPU time of guarding a command in a new `workspace` with ten files in each directory."""
    (workspace / ".git/hooks").mkdir(parents=True)
    for number in range(file_count):
        (directory := workspace / f"package{number // 500}" / f"module{number // 10}").mkdir(
            parents=True, exist_ok=True
        )
        (directory / f"file{number}.py").touch()
    service = GuardService.of(runtime)
    monitor = ProtectedFileMonitor(runtime.home, service.user_home, service.create_history(), {}, print)
    for name, repetitions in (("the first command", 1), ("a later command", 100)):
        started_at = time.process_time()
        for _ in range(repetitions):
            process = WritingProcess(service.create_scope(workspace, "make"), [str(workspace)])
            await monitor.add_process(process)
            await monitor.remove_process(process)
        milliseconds = (time.process_time() - started_at) / repetitions * 1000
        print(f"{f'guard {name}, {file_count:,} files':<58}{milliseconds:9.2f} ms")
    monitor.close()


async def main(root):
    keys = {f"SERVICE{n}_KEY": os.urandom(20).hex() for n in range(10)}
    async with create_runtime(Home(root / "home", keys | {"HOME": str(root)})) as runtime:
        policy = runtime.policy
        workspace = runtime.home.workspace
        request_fields = {
            "tool": "terminal",
            "workspace": workspace,
            "actor": Actor(),
            "rights": Rights(),
            "granted": frozenset(),
        }

        def evaluate_command(line):
            return policy.evaluate_request(
                PolicyRequest(effects=infer_effects(line, workspace), untrusted="", **request_fields)
            )

        print_cpu_time(
            "parse and judge a line of three commands",
            lambda n: evaluate_command(f"cd a && make t{n} | tail >log"),
            500,
        )
        for size in (1_000, 10_000):
            body = "cat > a.py <<'E'\n" + "print('a line of an ordinary file')\n" * size
            print_cpu_time(
                f"the same for a here-document of {size:,} lines", lambda n, b=body: evaluate_command(f"{b}{n}\nE"), 5
            )
        for size in (8_000, 400_000, 4_000_000):
            text = ("def task(disk): return 'https://example.com/ask-me?id=1234'\n" * size)[:size]
            print_cpu_time(
                f"mask {size:,} characters, 10 secrets", lambda _, text=text: runtime.secrets.mask_text(text), 5
            )
        for file_count in (20, 20_000):
            await measure_guard(runtime, root / f"project{file_count}", file_count)
        audit_log = AuditLog(runtime.db)
        print_cpu_time(
            "append an audit entry", lambda n: audit_log.record_action(Actor(), "terminal", command=f"make {n}"), 99_999
        )
        print_cpu_time("verify 100,000 entries", lambda _: audit_log.verify_chain(), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(Path(directory)))
