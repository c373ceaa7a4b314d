"""Simulates a year of use in one process. `year.py` is the command."""

import os
import random
import re
import resource
import sys
import time
from collections import Counter, deque
from functools import partial
from gettext import GNUTranslations
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from msgspec.structs import replace
from search_scale import VOCABULARY, WEIGHTS

from support.scripted import make_call
from talaria.app.factory import create_runtime
from talaria.channels.replies import ReplyTarget
from talaria.config.home import Home
from talaria.core.events import Actor, Input, Reply, Rights, ToolFinished, TurnEnded, Usage
from talaria.core.i18n.languages import CATALOG_DIRECTORY
from talaria.core.model import ModelInfo, UserMessage
from talaria.runtime import clock
from talaria.runtime.log_writer import LogWriter
from talaria.runtime.pool import RuntimePool
from talaria.schedules.scheduler import Scheduler
from talaria.schedules.service import SchedulesService
from talaria.store.jobs import JobSpec
from talaria.store.ledger import Charge

SECONDS_PER_TURN = 365 * 86_400 / 100_000
SAMPLE_COUNT = 10
CHAT_SHARES = {"ru": 0.06, "en": 0.02, "zh": 0.01}  # of all turns; each chat is one conversation
CHAT_IDS = {"ru": 1001, "en": 1002, "zh": 1003}
JOB_SCHEDULES = ("0 */2 * * *", "0 8 * * 1-5", "30 21 * * *", "0 10 * * 0")
PROJECT_COUNT = 6
FILES_PER_PROJECT = 40
CONFIG = f"""\
timezone: Europe/Berlin
gateway:
  owners: [{", ".join(f'"telegram:{chat_id}"' for chat_id in CHAT_IDS.values())}]
spending:
  prices:
    scripted: {{input: 1, output: 4, cache_read: 0.2}}
"""


class TextGenerator:
    """Joins sentences of Talaria's own message catalogs. Zipf-distributed names replace their placeholders."""

    def __init__(self, rng):
        self._rng = rng
        self._sentences = {}
        for language in ("ru", "zh"):
            with (CATALOG_DIRECTORY / f"{language}.mo").open("rb") as file:
                catalog = GNUTranslations(file)._catalog
            sources = [key for key in catalog if isinstance(key, str) and re.fullmatch(r"[A-Z][^`/\n]{25,}\.", key)]
            self._sentences |= {"en": sources, language: [catalog[source] for source in sources]}

    def generate_text(self, language, min_sentences, max_sentences, separator=" "):
        sentences = self._rng.choices(self._sentences[language], k=self._rng.randint(min_sentences, max_sentences))
        return re.sub(r"\{[^}]*\}", self._choose_name, separator.join(sentences))

    def _choose_name(self, _match):
        return self._rng.choices(VOCABULARY, cum_weights=WEIGHTS)[0]


class SimulatedModel:
    """Makes the `calls` one by one, and then answers in `language`. It retains no request."""

    info = ModelInfo(name="scripted", provider="test", window=128_000)

    def __init__(self, texts):
        self._texts = texts
        self.language = "en"
        self.calls = []

    async def complete(self, request, emit):
        characters = sum(len((item if hasattr(item, "text") else item.reply).text) for item in request.messages)
        usage = Usage(input=200, cache_read=1_000 + characters // 3, output=100)
        if request.tools and self.calls:
            return Reply(calls=(self.calls.pop(0),), usage=usage, model="scripted")
        is_after_call = not isinstance(request.messages[-1], UserMessage)
        return Reply(self._texts.generate_text(self.language, 1, 3 if is_after_call else 6), usage=usage)


class SimulatedClock:
    """Shifts `time.time` and the uptime of this process, so that the simulation ends at the real current time."""

    def __init__(self, duration):
        get_real_time = time.time
        self._now = get_real_time() - duration
        self._advanced_at = time.monotonic()
        time.time = clock.get_uptime = self.get_time

    def get_time(self):
        return self._now + time.monotonic() - self._advanced_at

    def advance(self, seconds):
        self._now = max(self._now + seconds, self.get_time())
        self._advanced_at = time.monotonic()


class YearSimulation:
    def __init__(self, directory, turn_count, replay_share):
        self._replay_share = replay_share
        self._turn_count = turn_count
        self._rng = random.Random(1)
        self._texts = TextGenerator(self._rng)
        self._model = SimulatedModel(self._texts)
        self._clock = SimulatedClock(turn_count * SECONDS_PER_TURN)
        self._projects = [Path(f"{directory}-projects", f"project-{number}") for number in range(PROJECT_COUNT)]
        directory.mkdir(parents=True)
        home = Home(directory, dict(os.environ))
        home.config.write_text(CONFIG)
        self._pool = RuntimePool(home, create_runtime=partial(create_runtime, model=self._model))
        self._scheduler = Scheduler(self._pool)
        self._replayable_conversations = deque(maxlen=200)  # pairs of an id and a language
        self._counts = Counter()

    async def run(self):
        """Run the turns, and print a table of resource samples."""
        with self._pool.lease_runtime("default") as self._runtime:
            self._populate_home()
            print(
                "| Turns | Resident MiB | Threads | Open files | Store, MiB | CPU ms a turn |\n|--:" + "|--:" * 5 + "|"
            )
            for sample_number in range(1, SAMPLE_COUNT + 1):
                first_turn = self._counts["turns"]
                started_at = get_cpu_seconds()
                while self._counts["turns"] < self._turn_count * sample_number / SAMPLE_COUNT:
                    await self._run_due_jobs()
                    await self._run_chats()
                    if self._replayable_conversations and self._rng.random() < self._replay_share:
                        self._replay_conversation(*self._rng.choice(self._replayable_conversations))
                    else:
                        await self._run_short_conversation()
                self._print_sample((get_cpu_seconds() - started_at) / (self._counts["turns"] - first_turn))
        await self._pool.close()
        print("\n" + ", ".join(f"{name}: {count:,}" for name, count in self._counts.most_common()))

    def _populate_home(self):
        runtime = self._runtime
        for project in (*self._projects, runtime.home.workspace):
            project.mkdir(parents=True, exist_ok=True)
            for number in range(FILES_PER_PROJECT):
                (project / f"{number}.md").write_text(self._texts.generate_text("en", 10, 60, "\n"))
        for number in range(8):
            (directory := runtime.home.skills / f"skill-{number}").mkdir(parents=True)
            header = f"name: skill-{number}\ndescription: {self._texts.generate_text('en', 1, 1)!r}"
            (directory / "SKILL.md").write_text(f"---\n{header}\n---\n{self._texts.generate_text('en', 5, 20)}\n")
        for number, schedule in enumerate(JOB_SCHEDULES):
            prompt = self._texts.generate_text("en", 2, 2)
            job = JobSpec(name=f"job {number}", schedule=schedule, prompt=prompt, deliver="local")
            SchedulesService.of(runtime).jobs.create_job(job)
        for language, chat_id in CHAT_IDS.items():
            runtime.create_conversation("telegram", id=f"chat-{language}", address=f"telegram:{chat_id}")

    async def _run_due_jobs(self):
        schedules = SchedulesService.of(self._runtime)
        if schedules.jobs.job_store.get_next_wakeup_time() <= time.time():
            await self._scheduler.tick()
        for run in schedules.jobs.run_store.list_unfinished():
            status = (await schedules.runner.wait_for_run(run)).status
            self._finish_turn(f"job runs {status}")

    async def _run_chats(self):
        for language, share in CHAT_SHARES.items():
            conversation_id = f"chat-{language}"
            address = f"telegram:{CHAT_IDS[language]}"
            while self._counts[conversation_id] < share * self._counts["turns"]:
                await self._run_turn(conversation_id, language, actor=Actor(address), ref=str(ReplyTarget(address)))
                self._counts[conversation_id] += 1

    async def _run_short_conversation(self):
        rng = self._rng
        workspace = rng.choice(self._projects) if rng.random() < 0.4 else None
        conversation = self._runtime.create_conversation("cli" if workspace else "web", workspace=workspace)
        language = rng.choice(list(CHAT_SHARES))
        for _ in range(1 + int(rng.expovariate(1 / 4.5))):
            await self._run_turn(conversation.id, language)
        self._replayable_conversations.append((conversation.id, language))
        self._counts["short conversations"] += 1

    async def _run_turn(self, conversation_id, language, **input_fields):
        text = self._texts.generate_text(language, 1, 2)
        self._model.language = language
        self._model.calls = self._choose_calls(language, text)
        self._counts.update(call.name for call in self._model.calls)
        message = Input(text, rights=Rights(allow=("all",)), **input_fields)
        outcome = await self._runtime.submit_and_wait(conversation_id, message)
        self._finish_turn(f"user turns {outcome.status}")

    def _replay_conversation(self, source_id, language):
        """Store the events of `source_id` again with new texts, and audit, index and bill them. No turn runs."""
        runtime = self._runtime
        meter = runtime.models.meter
        source = runtime.conversations.get(source_id)
        with runtime.db.transaction():
            conversation = runtime.create_conversation(source.source, workspace=Path(source.workspace))
            writer = LogWriter(runtime, conversation)
            for event in [logged.event for logged in runtime.log.read(source_id)]:
                if isinstance(event, Input | Reply) and event.text:
                    max_sentences = 2 if isinstance(event, Input) else 6
                    writer.append(replace(event, text=self._texts.generate_text(language, 1, max_sentences)))
                else:
                    writer.append(event)
                if isinstance(event, ToolFinished) and event.size:
                    runtime.log.save_output(
                        conversation.id, event.handle, runtime.log.get_full_output(source_id, event)
                    )
                elif isinstance(event, Reply):
                    account = f"{conversation.id}:{writer.state.turn.seq}"
                    labels = (meter.get_day(), account, conversation.id, "chat", "test", "scripted", "settings")
                    meter.ledger.add_charge(Charge(time.time(), *labels, event.usage))
                elif isinstance(event, TurnEnded):
                    self._finish_turn("user turns replayed")
            writer.release_claim()
        self._counts["short conversations"] += 1

    def _choose_calls(self, language, text):
        rng = self._rng
        path = f"{rng.randrange(FILES_PER_PROJECT)}.md"
        draw = rng.random()
        if draw < 0.08:
            return [make_call("read_file", path=path)]
        if draw < 0.11:
            content = self._texts.generate_text(language, 10, 60, "\n")
            return [make_call("read_file", path=path), make_call("write_file", path=path, content=content)]
        if draw < 0.125:
            return [make_call("terminal", command=rng.choice([f"wc -l {path}", "ls -l", "grep -n e *.md"]))]
        if draw < 0.135:
            return [make_call("memory", content=text)]
        if draw < 0.14:
            return [make_call("session_search", query=text[:30])]
        return []

    def _finish_turn(self, label):
        """Count the turn and advance the clock. Also do the part of a messenger service: deliver and expire."""
        self._counts.update(["turns", label])
        outbox = self._runtime.delivery.outbox
        for address in outbox.count_pending():
            while entry := outbox.get_next_pending(address):
                outbox.record_delivery(entry.id, address, str(entry.id))
                outbox.mark_finished(entry.id)
        if self._counts["turns"] % round(86_400 / SECONDS_PER_TURN) == 0:
            outbox.delete_expired()
            self._runtime.inbox.delete_expired_keys()
        self._clock.advance(SECONDS_PER_TURN)

    def _print_sample(self, cpu_seconds):
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        cells = [
            f"{self._counts['turns']:,}",
            f"{int(status['VmRSS'].split()[0]) / 1024:.1f}",
            status["Threads"].strip(),
            str(len(list(Path("/proc/self/fd").iterdir()))),
            f"{self._runtime.home.database.stat().st_size / 2**20:.0f}",
            f"{cpu_seconds * 1000:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def get_cpu_seconds():
    """Return the CPU time of this process and its finished children."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
