"""A cluster of real processes on loopback: Temporal's development server, frontends, shards and a scripted model."""

import asyncio
import base64
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx2

from support.provider import FakeProvider, Reply
from support.tenant_host import write_operator_config
from talaria.cluster.registry import ClusterRegistry
from talaria.config.home import Home
from talaria.tenants.service import TenantService

HIGH_LIMITS = {"messages_per_minute": 10**6, "requests_per_minute": 10**6, "max_running": 150}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def wait_until(condition, timeout=90):
    """Poll `condition`, which may be async, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        result = condition()
        if asyncio.iscoroutine(result):
            result = await result
        if result:
            return result
        await asyncio.sleep(0.1)
    raise TimeoutError(f"the condition was still false after {timeout} s")


class LoggedProcess(subprocess.Popen):
    """A subprocess whose output goes to the file `log`."""

    def __init__(self, argv, environ, log):
        self.log = log
        self.cpu_seconds = 0.0
        with log.open("w") as file:
            super().__init__(argv, env=environ, stdin=subprocess.DEVNULL, stdout=file, stderr=file, cwd=log.parent)

    def search_log(self, pattern):
        """Return the matches of `pattern` in the log. Fail if the process exited without logging one."""
        matches = re.findall(pattern, self.log.read_text())
        assert matches or self.poll() is None, self.log.read_text()
        return matches

    def measure_cpu_seconds(self):
        """Return the CPU time of the process, including that of its finished children."""
        if self.poll() is None:
            ticks = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
            self.cpu_seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return self.cpu_seconds

    def measure_peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) // 1024

    def kill_and_wait(self):
        self.measure_cpu_seconds()
        self.kill()
        self.wait()

    def send_sigstop(self):
        self.send_signal(signal.SIGSTOP)

    def send_sigcont(self):
        self.send_signal(signal.SIGCONT)


class LocalCluster:
    def __init__(self, directory, provider, lease):
        self.directory = directory
        self.provider = provider
        self.lease = lease
        self.processes = {}
        self.frontends = []
        self.keys = {}
        self._log_numbers = count()
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(directory / "user"), "LANG": "C.UTF-8"}
        self.environ |= {"TALARIA_NO_DISCOVERY": "1", "TALARIA_HOME": str(directory / "front")}
        self.environ |= {"TEMPORAL_ADDRESS": f"127.0.0.1:{find_free_port()}"}
        self.environ["TALARIA_CLUSTER_KEY"] = base64.b64encode(os.urandom(32)).decode()
        (directory / "user").mkdir()

    def _start_process(self, kind, argv, environ):
        process = LoggedProcess(argv, self.environ | environ, self.directory / f"{kind}-{next(self._log_numbers)}.log")
        self.processes.setdefault(kind, []).append(process)
        return process

    def start_temporal(self):
        port = self.environ["TEMPORAL_ADDRESS"].partition(":")[2]
        argv = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
        argv += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]
        process = self._start_process("temporal", [*argv, "--db-filename", "temporal.db", "--log-level", "error"], {})
        while not process.search_log("Server: "):
            time.sleep(0.1)
        return process

    def connect_registry(self):
        return ClusterRegistry.connect(Home(self.directory / "front", self.environ))

    def get_home(self, shard):
        home = Home(self.directory / shard, self.environ)
        if not home.config.exists():
            write_operator_config(home, self.provider)
        return home

    def create_tenant(self, shard, name, **overrides):
        with TenantService(self.get_home(shard)) as tenant_service:
            tenant_service.create_tenant(name, "business", HIGH_LIMITS | overrides)
            self.keys[name] = tenant_service.keys.issue_key(name).secret

    def start_worker(self, shard, **environ):
        argv = [sys.executable, "-m", "talaria", "cluster", "shard", shard, "--lease", str(self.lease)]
        return self._start_process(shard, argv, {"TALARIA_HOME": str(self.get_home(shard).path), **environ})

    async def start_frontend(self, **environ):
        process = self._start_process(
            "front", [sys.executable, "-m", "talaria", "cluster", "front", "--port", "0"], environ
        )
        (port,) = await wait_until(lambda: process.search_log(r"the front is at port (\d+)"))
        process.url = f"http://127.0.0.1:{port}"
        self.frontends.append(process)
        return process

    def create_client(self, tenant, frontend_index=-1):
        headers = {"authorization": f"Bearer {self.keys[tenant]}"}
        return httpx2.AsyncClient(
            base_url=self.frontends[frontend_index].url, headers=headers, timeout=60, trust_env=False
        )

    async def wait_until_served(self, *tenants):
        for name in tenants:
            async with self.create_client(name) as client:

                async def is_served(client=client):
                    return (await client.get("/api/questions")).is_success

                await wait_until(is_served)

    async def run_cli(self, *args, **environ):
        argv = [sys.executable, "-m", "talaria", *args]
        options = {"env": self.environ | environ, "capture_output": True, "text": True, "timeout": 120}
        return await asyncio.to_thread(subprocess.run, argv, **options)


@contextmanager
def start_cluster(directory, lease=10):
    with FakeProvider() as provider:
        provider.set_responses(Reply("Hello."))
        cluster = LocalCluster(directory, provider, lease)
        try:
            cluster.start_temporal()
            yield cluster
        finally:
            for processes in cluster.processes.values():
                for process in processes:
                    process.kill_and_wait()
