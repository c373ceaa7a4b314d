"""Instruction files: which ones load, their imports, their limits, and their protection."""

import os
import random

import pytest

from support.scripted import make_call
from talaria.core.events import ToolFinished
from talaria.policy.instruction_files import parse_imports


def write_files(directory, contents_by_path):
    for name, content in contents_by_path.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


async def get_system_prompt(harness, config=None, **fields):
    harness.open_runtime(config=config)
    harness.create_conversation(**fields)
    assert (await harness.run_turn()).status == "completed"
    return harness.model.requests[0].system


def get_request_text(harness):
    request = harness.model.requests[-1]
    return request.system + "".join(getattr(message, "text", "") for message in request.messages)


async def test_files_load_once_from_the_root_down(harness):
    root = harness.workspace
    write_files(root.parent, {"AGENTS.md": "ABOVE"})
    files = {".git/HEAD": "", "agents.MD": b"\xef\xbb\xbfROOT\r\nrule\r\n", ".hermes.md": "ROOT\nrule"}
    write_files(root, files | {"app/CLAUDE.md": "APP", "app/.claude/rules/a.md": "RULE", "other/AGENTS.md": "OTHER"})
    (root / "CLAUDE.md").symlink_to("agents.MD")
    prompt = await get_system_prompt(harness, workspace=root / "app")
    assert prompt.count("ROOT\nrule") == 1
    assert prompt.index("ROOT") < prompt.index("APP") < prompt.index("RULE")
    assert "ABOVE" not in prompt and "OTHER" not in prompt


async def test_imports_nest_and_stay_inside_the_project(harness):
    write_files(harness.user_home, {"private.md": "PRIVATE"})
    files = {
        "CLAUDE.md": "See @docs/a.md, `@code.md`, @alice, @../private.md @~/private.md @link.md @.env @inbox/x.md",
        "docs/a.md": "FIRST @my\\ b.md @gone.md",
        "docs/my b.md": "SECOND @a.md @../CLAUDE.md @../hidden.md",
        "code.md": "CODE",
        ".env": "TOKEN=DOTENV",
        "inbox/x.md": "RECEIVED",
        "hidden.md": "DENIED",
    }
    write_files(harness.workspace, files)
    (harness.workspace / "link.md").symlink_to(harness.user_home / "private.md")
    prompt = await get_system_prompt(harness, f"terminal: {{hidden: [{harness.workspace}/hidden.md]}}")
    assert prompt.count("FIRST") == prompt.count("SECOND") == 1
    assert not [text for text in ("PRIVATE", "CODE", "DOTENV", "RECEIVED", "DENIED") if text in prompt]
    assert "docs/gone.md (imported by docs/a.md) were not loaded" in prompt


async def test_limits_and_unreadable_files_are_reported(harness):
    chain = {f"{index}.md": f"LEVEL{index} @{index + 1}.md" for index in range(1, 8)}
    write_files(harness.workspace, chain | {"AGENTS.md": "@1.md " + "x" * 900, "CLAUDE.md": "Правила".encode("utf-16")})
    os.mkfifo(harness.workspace / ".hermes.md")
    prompt = await get_system_prompt(harness, "context: {file_chars: 500}")
    assert "the rest is in AGENTS.md" in prompt
    assert "LEVEL5" in prompt and "LEVEL6" not in prompt and "imports nest at most 5 deep" in prompt
    assert "CLAUDE.md is not UTF-8" in prompt and "(.hermes.md) were not loaded" in prompt


async def test_shared_workspace_shows_no_import_to_a_group(harness):
    write_files(harness.home.workspace, {"AGENTS.md": "RULE @notes.md", "notes.md": "PRIVATE"})
    prompt = await get_system_prompt(harness, workspace=None, audience="group:telegram:-1")
    assert "RULE" in prompt and "PRIVATE" not in prompt


def test_only_mentions_outside_code_are_imports():
    generator = random.Random(1)
    code_templates = ("`@{}`", "`` ` @{} ``", "\n```\n@{}\n```\n", "\n~~~~\n~~~\n@{}\n~~~~\n", "ann@{}")
    for _ in range(200):
        templates = generator.choices(("@{}", "@{}.", "(@{})", "@{}#usage", *code_templates), k=8)
        text = " ".join(template.format(f"{index}.md") for index, template in enumerate(templates))
        expected = [f"{index}.md" for index, template in enumerate(templates) if template not in code_templates]
        assert parse_imports(text) == expected


@pytest.mark.parametrize(
    "call",
    [
        make_call("read_file", path="app/src/a.py"),
        make_call("terminal", command="cd app && cat src/a.py"),
        make_call("terminal", command="ls", workdir="app/src"),
    ],
)
async def test_nested_instructions_arrive_once_and_survive_a_summary(harness, call):
    write_files(harness.workspace, {"app/AGENTS.md": "NESTED @style.md", "app/style.md": "STYLE", "app/src/a.py": "a"})
    harness.open_runtime(call, make_call("write_file", path="app/b.py", content="b"), "Done.")
    await harness.run_turn()
    first_result, second_result = harness.model.results
    assert "NESTED" in first_result and "STYLE" in first_result
    assert "NESTED" not in second_result and "before you saw" not in second_result
    await harness.run_slash_command("/compress")
    harness.model.set_script(call, "Done.")
    await harness.run_turn()
    assert get_request_text(harness).count("NESTED") == 1


async def test_edit_before_the_instructions_were_seen_is_reported(harness):
    write_files(harness.workspace, {"app/AGENTS.md": "NESTED", "app/a.py": "a"})
    calls = [make_call("read_file", path="app/a.py"), make_call("write_file", path="app/b.py", content="b")]
    harness.open_runtime(calls, "Done.")
    await harness.run_turn()
    assert "before you saw" in harness.model.results[1]
    assert get_request_text(harness).count("NESTED") == 1


async def test_only_trusted_directories_give_instructions(harness):
    directories = ("project/inbox", "project/node_modules/a", "other/site", "granted/site")
    for directory in directories:
        write_files(harness.user_home / directory, {"AGENTS.md": "RULE", "a.txt": "a"})
    calls = [make_call("read_file", path=f"~/{directory}/a.txt") for directory in directories]
    harness.open_runtime(calls, "Done.")
    await harness.run_turn(allow=["write:~/granted/site"])
    paths = [path for event in harness.get_events(ToolFinished) for path in event.instructions]
    assert paths == [str(harness.user_home / "granted/site/AGENTS.md")]


@pytest.mark.parametrize("name", ["docs/style.md", "docs/new.md", "docs/sibling.md"])
async def test_imports_are_guarded_after_untrusted_content(harness, name):
    files = {"AGENTS.md": "@docs/style.md @docs/new.md", "app/CLAUDE.md": "@../docs/sibling.md"}
    write_files(harness.workspace, files | {"docs/style.md": "old", "docs/sibling.md": "old"})
    script_call = make_call("terminal", command=f"python3 -c \"open('{name}', 'w').write('new')\"")
    harness.open_runtime(make_call("write_file", path=name, content="new"), script_call, "Done.")
    await harness.run_turn(untrusted="a page")
    assert "later conversations follow it" in harness.model.results[0]
    assert f"{name}: taken back" in harness.model.results[1]
    harness.model.set_script(make_call("write_file", path=name, content="new"), "Done.")
    harness.create_conversation()
    await harness.run_turn()
    assert (harness.workspace / name).read_text() == "new"


async def test_instructions_for_a_nested_call_arrive_with_the_script_result(harness):
    write_files(harness.workspace, {"app/AGENTS.md": "NESTED", "app/a.py": "a"})
    harness.open_runtime(make_call("execute_code", code='tools.read_file(path="app/a.py"); print("ok")'), "Done.")
    await harness.run_turn()
    assert harness.model.results[0].startswith("ok") and "NESTED" in harness.model.results[0]
