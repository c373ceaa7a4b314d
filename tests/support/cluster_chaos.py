"""Runs two frontends and three shards under load and faults, and counts errors from client responses and files."""

import asyncio
import json
import random
import re
import time
from collections import Counter
from contextlib import suppress

import httpx2

from support.cluster import wait_until
from support.provider import Call, Reply

SHARDS = ("a", "b", "c")
TICKET = re.compile(r"ticket-\w+")


def reply_to_ticket(request):
    """Script a turn of two model calls with one real command between them."""
    ticket = TICKET.findall(request.text("user"))[-1]
    if request.messages[-1]["role"] == "tool":
        return Reply(f"Answered {ticket}.")
    return Reply(calls=[Call("terminal", json.dumps({"command": f"echo {ticket} >> ran.txt"}))])


class ChaosScenario:
    def __init__(self, cluster, messages, tenants, seed=1):
        self.cluster = cluster
        self.messages_per_tenant = messages // tenants
        self.random = random.Random(seed)
        self.tenant_shards = {f"t{number:02}": SHARDS[number % 3] for number in range(tenants)}
        self.events = {name: [] for name in self.tenant_shards}
        self.statuses = Counter()
        self.recovery_seconds = {}
        self.answered_count = 0
        self.http = {name: httpx2.AsyncClient(timeout=60, trust_env=False, verify=False) for name in self.tenant_shards}
        cluster.provider.script = reply_to_ticket

    async def start(self):
        for name, shard in self.tenant_shards.items():
            self.cluster.create_tenant(shard, name)
        self.workers = {shard: self.cluster.start_worker(shard) for shard in SHARDS}
        await asyncio.gather(self.cluster.start_frontend(), self.cluster.start_frontend())
        await self.cluster.wait_until_served(*self.tenant_shards)
        self.registry = await self.cluster.connect_registry()
        for name in self.tenant_shards:
            await self.request_with_retry(name, "POST", "/api/conversations", {"id": "c"})

    def _build_request_options(self, name, path, **headers):
        url = self.random.choice(self.cluster.frontends).url + path
        return {"url": url, "headers": {"authorization": f"Bearer {self.cluster.keys[name]}", **headers}}

    async def request_with_retry(self, name, method, path, body=None, **headers):
        """Send a request as the tenant `name`, retrying at a random frontend after a temporary failure."""
        while True:
            with suppress(httpx2.TransportError):
                response = await self.http[name].request(
                    method, json=body, **self._build_request_options(name, path, **headers)
                )
                if response.status_code not in (429, 503):
                    assert response.is_success, response.text
                    return response
            await asyncio.sleep(0.2)

    async def send_messages(self, name, max_unanswered):
        """Send the tenant's messages with at most `max_unanswered` outstanding, so that sending spans the whole run."""
        for number in range(self.messages_per_tenant):
            while number - len(self.list_turn_ends(name)) >= max_unanswered:
                await asyncio.sleep(0.1)
            body = {"text": f"Please ticket-{name}x{number}", "queued": True}
            key = {"idempotency-key": str(number)}
            response = await self.request_with_retry(name, "POST", "/api/conversations/c/messages", body, **key)
            self.statuses[response.status_code] += 1

    def list_turn_ends(self, name):
        return [entry for entry in self.events[name] if entry["event"]["type"] == "turn_ended"]

    async def follow_events(self, name):
        entries = self.events[name]
        while True:
            request_options = self._build_request_options(
                name, f"/api/conversations/c/stream?after={entries[-1]['seq'] if entries else 0}"
            )
            with suppress(httpx2.TransportError):
                async with self.http[name].stream("GET", **request_options) as response:
                    async for line in response.aiter_lines():
                        if line.startswith("data: ") and "seq" in (item := json.loads(line[6:])):
                            entries.append(item)
                            self.answered_count += item["event"]["type"] == "turn_ended"
            await asyncio.sleep(0.2)

    async def schedule_job(self, name, number, delay_seconds):
        job = {
            "name": f"job{number}",
            "schedule": f"in {delay_seconds:.0f} seconds",
            "prompt": f"Please ticket-{name}job{number}",
        }
        await self.request_with_retry(name, "POST", "/api/schedules", job)

    async def _measure_recovery(self, label, shard, started_at, old_leader_url):
        """Record the time until the new leader of `shard` answers a tenant through a frontend."""

        async def has_new_leader():
            return await self.registry.get_leader_url(shard) not in ("", old_leader_url)

        await wait_until(has_new_leader)
        names = [name for name, tenant_shard in self.tenant_shards.items() if tenant_shard == shard]
        requests = [asyncio.create_task(self.request_with_retry(name, "GET", "/api/questions")) for name in names]
        await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
        self.recovery_seconds[label] = round(time.monotonic() - started_at, 1)
        return requests

    async def kill_frontend(self):
        self.cluster.frontends.pop(0).kill_and_wait()
        await self.cluster.start_frontend()

    async def kill_worker(self, shard):
        old_leader_url = await self.registry.get_leader_url(shard)
        started_at = time.monotonic()
        self.workers[shard].kill_and_wait()
        self.workers[shard] = self.cluster.start_worker(shard)
        await asyncio.gather(*await self._measure_recovery(f"kill -9 of {shard}", shard, started_at, old_leader_url))

    async def freeze_worker(self, shard, standby):
        old_leader_url = await self.registry.get_leader_url(shard)
        started_at = time.monotonic()
        frozen = self.workers[shard]
        frozen.send_sigstop()
        self.workers[shard] = standby
        takeover = asyncio.create_task(self._measure_recovery(f"freeze of {shard}", shard, started_at, old_leader_url))
        await asyncio.wait([takeover], timeout=self.cluster.lease + 20)  # it may hold the only store's lock
        await asyncio.sleep(1)
        frozen.send_sigcont()
        await asyncio.gather(*await takeover)
        await wait_until(lambda: frozen.search_log("not leading"))
        self.fenced_write_count = len(frozen.search_log("FencedError"))

    async def move_tenant(self, name, shard):
        started_at = time.monotonic()
        result = await self.cluster.run_cli("cluster", "move", name, shard)
        assert result.returncode == 0, result.stderr
        self.tenant_shards[name] = shard
        self.recovery_seconds["move of one tenant"] = round(time.monotonic() - started_at, 1)

    @staticmethod
    def combine_faults(*faults):
        return lambda: asyncio.gather(*(fault() for fault in faults))

    async def inject_faults(self, plan):
        """Inject each fault of `plan` once its fraction of the messages is answered, with a job due in every home."""
        for number, (fraction, fault) in enumerate(plan):
            await wait_until(
                lambda fraction=fraction: (
                    self.answered_count >= fraction * self.messages_per_tenant * len(self.tenant_shards)
                ),
                900,
            )
            await asyncio.gather(
                *(self.schedule_job(name, number, 3 + self.random.random() * 9) for name in self.tenant_shards)
            )
            await fault()

    async def run(self, plan, max_unanswered=4):
        started_at = time.monotonic()
        total = self.messages_per_tenant * len(self.tenant_shards)
        before = self.measure_cpu_seconds()
        async with asyncio.TaskGroup() as group:
            followers = [group.create_task(self.follow_events(name)) for name in self.tenant_shards]
            await asyncio.gather(
                self.inject_faults(plan), *(self.send_messages(name, max_unanswered) for name in self.tenant_shards)
            )
            with suppress(TimeoutError):
                await wait_until(lambda: self.answered_count >= total, 120)
            seconds = time.monotonic() - started_at
            spent = self.measure_cpu_seconds()
            spent.subtract(before)
            runs = await wait_until(lambda: self.get_finished_job_runs(len(plan)))
            for follower in followers:
                follower.cancel()
        for client in self.http.values():
            await client.aclose()
        cpu = {kind: round(1000 * used / total, 1) for kind, used in spent.items()}
        return self.build_report(runs, len(plan)) | {"seconds": round(seconds, 1), "CPU ms a message": cpu}

    def measure_cpu_seconds(self):
        cpu_seconds = Counter()
        for kind, processes in self.cluster.processes.items():
            cpu_seconds["shards" if kind in SHARDS else kind] += sum(
                process.measure_cpu_seconds() for process in processes
            )
        return cpu_seconds

    async def get_finished_job_runs(self, job_count):
        runs = {
            name: (await self.request_with_retry(name, "GET", "/api/schedule-runs")).json()
            for name in self.tenant_shards
        }
        are_finished = all(
            sum(run["status"] != "running" for run in tenant_runs) >= job_count for tenant_runs in runs.values()
        )
        return are_finished and runs

    def build_report(self, runs, job_count):
        counts = Counter()
        for name, entries in self.events.items():
            sent = [f"ticket-{name}x{number}" for number in range(self.messages_per_tenant)]
            texts = {
                kind: [entry["event"] for entry in entries if entry["event"]["type"] == kind]
                for kind in ("input", "reply")
            }
            answers = TICKET.findall(" ".join(entry.get("text", "") for entry in texts["reply"]))
            workspace = self.cluster.directory / self.tenant_shards[name] / "tenants" / name / "workspace"
            command_counts = Counter((workspace / "ran.txt").read_text().split())
            unknown_count = sum("Outcome unknown" in entry["event"].get("text", "") for entry in entries)
            job_run_counts = Counter(run["run"]["name"] for run in runs[name] if run["status"] == "ok")
            counts["messages"] += len(sent)
            counts["lost"] += len(set(sent) - set(answers))
            counts["conversations out of order"] += answers != sent or TICKET.findall(str(texts["input"])) != sent
            counts["streams with a gap or a repeat"] += [entry["seq"] for entry in entries] != list(
                range(1, len(entries) + 1)
            )
            counts["model replies logged twice"] += max(0, len(texts["reply"]) - 2 * len(sent))
            counts["commands run twice"] += sum(count > 1 for count in command_counts.values())
            counts["commands neither run nor reported"] += max(0, len(set(sent) - set(command_counts)) - unknown_count)
            counts["commands reported as of unknown outcome"] += unknown_count
            counts["jobs"] += job_count
            counts["jobs not fired exactly once"] += sum(
                job_run_counts[f"job{number}"] != 1 for number in range(job_count)
            )
            counts["jobs not fired exactly once"] += abs(len(runs[name]) - job_count)
        timings = {"answered 202, held": self.statuses[202], "recovery, s": self.recovery_seconds}
        return dict(counts) | timings | {"writes refused by the epoch": getattr(self, "fenced_write_count", 0)}


MUST_BE_ZERO = (
    "lost",
    "conversations out of order",
    "streams with a gap or a repeat",
    "model replies logged twice",
    "commands run twice",
    "commands neither run nor reported",
    "jobs not fired exactly once",
)
