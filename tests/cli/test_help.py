"""Help examples, shell completion, and compatibility with Hermes command lines."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest

from support.hermes import build_skill_text, write_files
from support.provider import MODEL, FakeProvider, Reply
from talaria.cli.examples import EXAMPLES
from talaria.cli.main import talaria


def parse_command_line(line):
    command = talaria
    args = shlex.split(line, comments=True)
    ctx = None
    args = args[: args.index(">")] if ">" in args else args
    while True:
        ctx = click.Context(command, parent=ctx, **command.context_settings)
        remaining_args = click.Command.parse_args(command, ctx, args)
        if not (remaining_args and isinstance(command, click.Group)):
            return
        _, command, args = command.resolve_command(ctx, remaining_args)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_example_is_a_valid_command_line(name, tmp_path, monkeypatch):
    files = ("talaria.zip", "report.pdf", "suite.yaml", ".hermes/x", ".openclaw/x")
    monkeypatch.chdir(write_files(tmp_path, dict.fromkeys(files, "")))
    monkeypatch.setenv("HOME", str(tmp_path))
    for line in EXAMPLES[name]:
        parse_command_line(line)
    ctx = click.Context(talaria)
    assert "Examples:" in talaria.get_command(ctx, name).get_help(ctx)


@pytest.mark.parametrize(
    "line",
    [
        "-z hi -m m --provider openrouter -t terminal,file,web --usage-file u.json -p work --yolo",
        "chat -q hi -Q -r ID -s a,b --max-turns 3 --yolo -p work",
        "cron create 'every 2h' go --name n --deliver local --repeat 2 --skill s --script x.sh --no-agent --workdir .",
        "cron list --all",
        "cron history job --limit 3",
        "cron rm job",
        "sessions export out.jsonl --session-id ID",
        "sessions prune --older-than 30 --yes",
        "profile create work --clone",
        "backup -o out.zip",
        "send -t telegram -s Subject -q text",
        "logs gateway -n 5 -f --level warning --since 1h",
    ],
)
def test_hermes_command_lines_are_accepted(line):
    assert parse_command_line(line) is None


def test_chat_query_loads_a_skill_in_a_profile_and_can_be_resumed(harness):
    with FakeProvider() as provider:
        provider.set_responses(Reply("Done."))
        config = f"model: {{provider: custom, name: {MODEL}, base_url: '{provider.base_url}'}}"
        write_files(
            harness.home.path / "profiles" / "work",
            {"config.yaml": config, "skills/tidy/SKILL.md": build_skill_text("tidy")},
        )
        first = harness.run_cli("chat", "-q", "First", "-Q", "-s", "tidy", "--yolo", "-p", "work")
        assert (first.returncode, first.stdout) == (0, "Done.\n")
        assert "Steps of tidy" in provider.requests[-1].text("user")
        conversation_id = first.stderr.rpartition("session_id: ")[2].strip()
        assert harness.run_cli("-p", "work", "chat", "-c", conversation_id, "-q", "Second").stdout == "Done.\n"
        assert "First" in provider.requests[-1].text("user")
    conversations = json.loads(harness.run_cli("sessions", "list", "--json", "-p", "work").stdout)
    assert [conversation["id"] for conversation in conversations] == [conversation_id]


def test_logs_are_filtered_by_level_and_age(harness):
    now = time.strftime("%Y-%m-%d %H:%M:%S,000")
    lines = ["2001-01-01 00:00:00,000 ERROR a: old", f"{now} ERROR a: new", "Traceback", f"{now} INFO a: fine"]
    write_files(harness.home.logs, {"talaria.log": "\n".join(lines)})
    assert harness.run_cli("logs", "errors", "--since", "2d").stdout.splitlines() == lines[1:3]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_flags_and_values(harness):
    (harness.home.path / "profiles" / "work").mkdir(parents=True)
    harness.run_cli("cron", "add", "every 2h", "Go", "--name", "nightly")
    lines = {"doc": "doctor", "doctor --off": "--offline", "-p wo": "work", "cron pause ni": "nightly"}
    lines["config set agent.max_st"] = "agent.max_steps"
    script = 'eval "$(talaria completion bash)"\n' + "".join(
        f"COMP_WORDS=(talaria {line}); COMP_CWORD={len(line.split())}; COMPREPLY=()\n"
        '_talaria_completion talaria; echo "${COMPREPLY[*]}"\n'
        for line in lines
    )
    environ = harness.environ | {"PATH": f"{Path(sys.executable).parent}:{harness.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", script], env=environ, capture_output=True, text=True)
    assert result.stdout.splitlines() == list(lines.values())
