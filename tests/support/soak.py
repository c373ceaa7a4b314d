"""Load and kill tests of a real gateway process, with a fake Telegram and a scripted model server."""

import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from support.message_status import TICKET, MessageStatuses, has_pending_work
from support.messengers.telegram import FakeTelegram
from support.provider import MODEL, Call, FakeProvider, Reply
from talaria.util.files import read_text


def poll_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


def process_tickets(request):
    """Act as the model: run one command per new ticket, then answer all unanswered tickets."""
    answered_tickets = set(TICKET.findall(" ".join(re.findall(r"Answered.*", request.text("assistant")))))
    user_messages = [str(message) for message in request.messages if message["role"] == "user"]
    tickets = [ticket for text in user_messages for ticket in re.findall(r"Please (ticket\d+)", text)]
    unanswered = [ticket for ticket in dict.fromkeys(tickets) if ticket not in answered_tickets]
    called = set(TICKET.findall(json.dumps([message.get("tool_calls") for message in request.messages])))
    if new_tickets := [ticket for ticket in unanswered if ticket not in called]:
        return Reply(calls=[Call("terminal", json.dumps({"command": f"echo {new_tickets[0]} >> ran.txt"}))])
    return Reply(f"Answered {' '.join(unanswered)}.")


class LaggingTelegram(FakeTelegram):
    """Delays each send by `lag` seconds, as under overload, and drops it if the gateway is killed meanwhile."""

    lag = kill_count = 0

    def call_method(self, method, fields, file):
        if self.lag and method == "sendMessage":
            previous_kill_count = self.kill_count
            time.sleep(self.lag)
            if previous_kill_count != self.kill_count:
                raise ConnectionAbortedError
        return super().call_method(method, fields, file)


class GatewayProcess:
    def __init__(self, harness, script, chats=0, *, enforces_rate_limits=False, config=""):
        self.harness = harness
        self.api = LaggingTelegram(enforces_rate_limits=enforces_rate_limits)
        self.provider = FakeProvider()
        self.process = None
        self.provider.__enter__()
        self.provider.script = script
        self.users = [str(1_000 + number) for number in range(chats)]
        harness.environ |= self.api.get_environ()
        model = {"provider": "custom", "name": MODEL, "base_url": self.provider.base_url}
        owners = {"owners": [f"telegram:{user}" for user in self.users]}
        harness.home.config.write_text(f"model: {json.dumps(model)}\ngateway: {json.dumps(owners)}\n{config}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.api.close()
        self.provider.shutdown()
        self.provider.__exit__(None, None, None)

    def start(self):
        login_count = len(self.api.get_calls("getMe"))
        argv = [sys.executable, "-m", "talaria", "gateway", "run"]
        self.process = subprocess.Popen(argv, env=self.harness.environ, stderr=subprocess.DEVNULL)
        assert poll_until(lambda: len(self.api.get_calls("getMe")) > login_count)

    def kill(self):
        if self.process:
            self.process.kill()
            self.api.kill_count += 1
            self.process.wait()

    def get_replies(self, user):
        return [message.text for message in self.api.list_bot_messages(user)]

    def sample_resources(self):
        proc_directory = Path("/proc", str(self.process.pid))
        status = dict(line.split(":", 1) for line in (proc_directory / "status").read_text().splitlines())
        ticks = (proc_directory / "stat").read_text().rpartition(")")[2].split()[11:13]
        return {
            "RSS, MiB": round(int(status["VmRSS"].split()[0]) / 1024, 1),
            "threads": int(status["Threads"]),
            "files": len(list((proc_directory / "fd").iterdir())),
            "CPU, s": sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
        }


def run_kill_test(harness, messages, chats, kill_count, seed=1, lag=0.0):
    """Send bursts of messages while killing the gateway, alternately during commands and replies. Return a report."""
    rng = random.Random(seed)
    sent = {}
    with GatewayProcess(harness, process_tickets, chats, enforces_rate_limits=True) as daemon:
        daemon.api.lag = lag

        def get_answered_tickets():
            return {ticket for user in daemon.users for ticket in TICKET.findall(" ".join(daemon.get_replies(user)))}

        def get_executed_tickets():
            return read_text(harness.home.workspace / "ran.txt", "").split()

        def send_tickets(total_count):
            while len(sent) < total_count:
                sent[ticket := f"ticket{len(sent):04}"] = user = rng.choice(daemon.users)
                daemon.api.send_user_message(user, f"Please {ticket}")
                time.sleep(rng.random() * 0.01)

        burst_size = messages / kill_count
        for kill_index in range(kill_count):
            send_tickets(int(burst_size * (kill_index + 0.2)))
            daemon.start()
            send_tickets(round(burst_size * (kill_index + 1)))
            get_progress = get_answered_tickets if kill_index % 2 else get_executed_tickets
            done_count = len(get_progress())
            target_count = done_count + rng.random() * 0.8 * (len(sent) - done_count)
            poll_until(
                lambda target_count=target_count, get_progress=get_progress: len(get_progress()) >= target_count, 10
            )
            time.sleep(rng.random() * 0.05)
            daemon.kill()
        daemon.api.lag = 0
        daemon.start()
        finished = _wait_until_drained(daemon, get_answered_tickets)
        daemon.kill()
        return _build_report(daemon, sent, Counter(get_executed_tickets())) | {"came to rest": finished}


def _wait_until_drained(daemon, get_answered_tickets):
    """Wait until the gateway has no pending work. Return False if it stops making progress."""

    def is_drained():
        return not (daemon.api.updates or has_pending_work(daemon.harness.home.database))

    while not is_drained():
        done_count = len(get_answered_tickets())
        if not poll_until(lambda done_count=done_count: is_drained() or len(get_answered_tickets()) > done_count, 120):
            return False
    return True


def _build_report(daemon, sent, run_counts):
    statuses = MessageStatuses(daemon.harness.home.database)
    replies = {
        user: [text for text in daemon.get_replies(user) if text.startswith("Answered")] for user in daemon.users
    }
    order = {user: list(dict.fromkeys(TICKET.findall(" ".join(texts)))) for user, texts in replies.items()}
    missing = [ticket for ticket, user in sent.items() if ticket not in order[user]]
    expected_order = {
        user: [ticket for ticket in sent if sent[ticket] == user and ticket not in missing] for user in order
    }
    return {
        "messages": len(sent),
        "answered": len(sent) - len(missing),
        "unanswered, by cause": Counter(statuses.by_ticket.get(ticket, "lost without a trace") for ticket in missing),
        "turns that did not complete": statuses.incomplete_turns,  # a later turn may have answered their messages
        "replies given up": statuses.undelivered,
        "chats out of order": sum(order[user] != expected_order[user] for user in order),
        "commands run twice": sum(count > 1 for count in run_counts.values()),
        "commands neither run nor reported": len(set(sent) - set(run_counts) - statuses.unknown_outcome_tickets),
        "malformed requests": len(daemon.api.malformed_requests),
        "duplicate replies": sum(len(texts) - len(set(texts)) for texts in replies.values()),
        "commands run once": sum(count == 1 for count in run_counts.values()),
        "commands reported as of unknown outcome": len(statuses.unknown_outcome_tickets),
        "flood refusals": daemon.api.rate_limited_count,
    }


def find_violations(report):
    """Return the rows of a kill test report that violate a delivery guarantee."""
    names = ("unanswered, by cause", "turns that did not complete", "replies given up", "chats out of order")
    names += ("commands run twice", "commands neither run nor reported", "malformed requests")
    return {name: report[name] for name in names if report[name]} | ({} if report["came to rest"] else {"stuck": True})


def sample_resource_usage(harness, turns, chats, batch_size=10):
    """Return resource samples taken after each round over all chats, while a second bot keeps failing to connect."""
    (broken_profile := harness.home.path / "profiles" / "broken").mkdir(parents=True)

    def reply_to_ticket(request):
        return Reply(f"**Answered** {TICKET.findall(request.text('user'))[-1:]}. " + "Some more words. " * 30)

    with GatewayProcess(harness, reply_to_ticket, chats) as daemon:
        (broken_profile / ".env").write_text(f"TELEGRAM_BOT_TOKEN=1:{'B' * 35}\n")
        daemon.start()
        samples = {}
        for turn in range(0, turns, batch_size):
            users = daemon.users[turn % chats :][:batch_size]
            for index, user in enumerate(users):
                daemon.api.send_user_message(user, f"Please ticket{turn + index}")
            assert poll_until(
                lambda users=users, round_index=turn // chats: all(
                    len(daemon.get_replies(user)) > round_index for user in users
                )
            )
            if (turn + batch_size) % chats == 0:
                time.sleep(1)
                samples[turn + batch_size] = daemon.sample_resources()
        return samples
