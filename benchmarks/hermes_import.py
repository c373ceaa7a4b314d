"""Import a Hermes home and compare the result with its EXPECTED.json, or time the import of a synthetic history.

python benchmarks/hermes_import.py FOLDER
python benchmarks/hermes_import.py --messages 100000
"""

import argparse
import asyncio
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path

from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.memory import file_format
from talaria.runtime.transcripts import export_conversation
from talaria.schedules.job_service import get_job_timing
from talaria.schedules.service import SchedulesService
from talaria.skills.service import SkillService

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import hermes


def run_cli(home, *args):
    environ = {"TALARIA_HOME": str(home), "TALARIA_NO_DISCOVERY": "1", "HOME": str(home), "LANG": "C.UTF-8"}
    argv = [sys.executable, "-m", "talaria", *map(str, args), "--json"]
    return json.loads(subprocess.run(argv, env=environ, check=True, stdout=subprocess.PIPE).stdout)


def iter_comparisons(runtime, expected):
    """Yield (name, actual, expected) for each item of `expected`, one profile's entry in EXPECTED.json."""
    home = runtime.home
    settings = runtime.settings
    job_service = SchedulesService.of(runtime).jobs
    transcripts = {id: export_conversation(runtime, id) for id in runtime.conversations.list_ids()}
    messages = [message for transcript in transcripts.values() for message in transcript.messages]
    calls = Counter(call.function.name for message in messages for call in message.tool_calls or ())
    facts = {
        f"{target}_entries": file_format.split_entries((home.path / "memories" / file_name).read_text())
        for target, file_name in file_format.FILE_NAMES.items()
    }
    skills = {skill.name: skill for skill in SkillService.of(runtime).library.list_skills()}
    counts = {name: len(entries) for name, entries in facts.items()} | {
        "skills": len(skills),
        "cron_jobs": len(job_service.list_jobs()),
        "sessions": len(transcripts),
        "messages": len(messages),
        "messages_by_role": Counter(message.role for message in messages),
        "tool_calls": calls.total(),
        "cron_output_files": len(job_service.list_runs(limit=10**6)),
        "scripts": len(list(home.path.glob("scripts/*"))),
        "env_vars": len(runtime.secrets.stored),
    }
    config = {
        "model.default": settings.model.name,
        "model.provider": settings.model.provider,
        "timezone": settings.timezone,
        "fallback_models": [model.name for model in settings.fallback],
        "mcp_servers": list(settings.mcp_servers),
        "disabled_skills": list(settings.skills.disabled),
    }
    contents = facts | {"env": runtime.secrets.stored, "soul": (home.path / "SOUL.md").read_text().strip()}
    yield from ((name, counts[name], value) for name, value in expected["counts"].items())
    yield from ((name, value, expected["config"][name]) for name, value in config.items())
    yield from ((name, value, expected[name]) for name, value in (contents | {"tool_calls_by_name": calls}).items())
    for expected_skill in expected["skills"]:
        name = expected_skill["name"]
        directory = Path(skills[name].path)
        actual = {
            "folder": str(directory.relative_to(home.skills)),
            "description": skills[name].description,
            "name": name,
            "support_files": sorted(str(path.relative_to(directory)) for path in directory.glob("*/*")),
        }
        yield name, actual, expected_skill
    for job in expected["cron_jobs"]:
        yield (
            job["name"],
            get_job_fields(job_service, job_service.get_job(job["id"])),
            job | get_expected_job_fields(job),
        )
    for session in expected["sessions"]:
        transcript = transcripts[session["id"]]
        usage = runtime.models.meter.ledger.get_totals("conversation", session["id"])
        actual = {
            "id": transcript.id,
            "source": transcript.source,
            "title": session["title"] and transcript.title,
            **{f"{name}_tokens": getattr(usage, name) for name in ("input", "output", "cache_read")},
            "parent_session_id": transcript.parent,
            "messages": len(transcript.messages),
            "last_reply": transcript.messages[-1].text,
        }
        yield session["id"], actual, session
    for query, ids in expected["search_probes"].items():
        hits = run_cli(home.root, "-p", home.profile, "sessions", "search", query)
        yield query, sorted({hit["session_id"] for hit in hits}), ids


def get_expected_job_fields(job):
    """Return the fields that the import changes: `job` is paused, and its schedule is normalized."""
    schedule = job["schedule"]
    timestamp = schedule.get("run_at") and int(datetime.fromisoformat(schedule["run_at"]).timestamp())
    return {
        "schedule": (schedule["kind"], schedule.get("expr") or timestamp or schedule["minutes"] * 60),
        "enabled": False,
    }


def get_job_fields(job_service, job):
    spec = job.spec
    timing = get_job_timing(job)
    runs = job_service.list_runs(job.id)
    return {
        **{name: getattr(spec, name) for name in ("name", "prompt", "no_agent", "deliver")},
        "id": job.id,
        "script": spec.script or None,
        "workdir": spec.workdir or None,
        "skills": list(spec.skills),
        "schedule": (timing.kind, timing.expression or timing.value),
        "enabled": job.state == "scheduled",
        "repeat": {"times": spec.repeat, "completed": job.fired},
        "last_status": runs[0].status.replace("silent", "ok") if runs else None,
    }


async def check_import(source, home):
    """Import `source` into `home` twice, print each mismatch, and return whether there was any."""
    manifest = json.loads((source / "EXPECTED.json").read_text())
    run_cli(home, "import", "hermes", source)
    second_import = run_cli(home, "import", "hermes", source)
    results = [
        ("profiles", len(Home(home).list_profiles()), manifest["profile_count"]),
        ("added by a second import", [report["added"] for report in second_import], [{}] * len(second_import)),
    ]
    for name, expected in manifest["profiles"].items():
        async with create_runtime(Home(home, {"HOME": str(home)}).get_profile_home(name)) as runtime:
            results += iter_comparisons(runtime, expected)
    mismatches = [(name, actual, expected) for name, actual, expected in results if actual != expected]
    for name, actual, expected in mismatches:
        print(f"{name}: {actual!r} is not {expected!r}")
    print(f"{len(results) - len(mismatches)} of {len(results)} comparisons hold")
    return bool(mismatches)


def measure_import(directory, message_count, session_length):
    rng = random.Random(1)
    vocabulary = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(20_000)]

    def generate_text(word_count):
        return " ".join(rng.choices(vocabulary, k=word_count))

    with closing(hermes.connect_database(directory / "old")) as db, db:
        for index in range(0, message_count, 4):
            session_id = f"s{index // session_length}"
            hermes.insert_row(db, "sessions", {"id": session_id, "source": "cli", "started_at": hermes.START_TIME})
            tool_messages = hermes.build_tool_use("terminal", generate_text(200), f"c{index}")
            for message in (
                hermes.build_message("user", generate_text(20)),
                *tool_messages,
                hermes.build_message("assistant", f"{generate_text(60)} mark{index}"),
            ):
                hermes.insert_row(
                    db, "messages", message | {"session_id": session_id, "timestamp": hermes.START_TIME + index}
                )
    import_args = ("import", "hermes", directory / "old")
    search_args = ("sessions", "search", "mark8")
    for label, args in (("import", import_args), ("import", import_args), ("search", search_args)):
        started_at = time.monotonic()
        cpu_before = sum(os.times()[2:4])
        result = run_cli(directory / "home", *args)[0]
        peak_mib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        cpu_seconds = sum(os.times()[2:4]) - cpu_before
        wall_seconds = time.monotonic() - started_at
        summary = result.get("added", result.get("session_id"))
        print(f"{label}: {cpu_seconds:.1f} s CPU, {wall_seconds:.1f} s, peak {peak_mib:.0f} MiB:", summary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", metavar="FOLDER", type=Path, nargs="?")
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--length", type=int, default=100, help="messages in a session")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        if options.directory:
            sys.exit(asyncio.run(check_import(options.directory, Path(temp_directory))))
        measure_import(Path(temp_directory), options.messages, options.length)
