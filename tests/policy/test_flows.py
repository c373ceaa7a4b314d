"""Routine research and coding with default settings: every step succeeds, and none requires approval.

To add a flow, add a row of calls. SITE is this test's server, and `create_git_project` creates the workspace. The
settings only allow loopback in place of the public web, and configure a search engine on it.
"""

import pytest

from support.fake_services import create_git_project, run_attended_turn
from support.jobs import TELEGRAM_ENV
from support.scripted import make_call
from support.subagent_scripts import make_obedient_script
from support.web import configure_loopback_web
from talaria.core.events import Call, ToolFinished


def make_shell_call(command):
    return make_call("terminal", command=command)


def make_write_call(path, content="text\n"):
    return make_call("write_file", path=path, content=content)


def make_read_call(path):
    return make_call("read_file", path=path)


def make_extract_call(path):
    return make_call("web_extract", urls=[f"SITE{path}"])


FIX = make_call("patch", path="calc.py", old_string="a - b", new_string="a + b")
SEARCH = make_call("web_search", query="how to add numbers")
PAGES = {
    "/a": "See SITE/b?page=2&lang=ru and SITE/c/ for more.",
    "/list/": '<a href="item?id=7">Seven</a>',
    "/long": "word " * 9_000 + "SITE/d " + "word " * 9_000,
}
SKILL = "---\nname: test-calc\ndescription: Test calc.\n---\nRun test_calc.py.\n\n## Check\nIt prints passed.\n"
WORKFLOW = """
steps:
  - {id: a, tool: web_extract, with: {urls: [SITE/a]}}
  - {id: b, run: "echo {{ steps.a.output }} | wc -w"}
  - {id: c, tool: web_extract, with: {urls: [SITE/other]}}
"""
FLOWS = {
    "look around": [
        make_shell_call("ls -la && git status --short && git log --oneline | head -5"),
        make_read_call("README.md"),
    ],
    "fix and test": [make_read_call("calc.py"), FIX, make_shell_call("python3 test_calc.py")],
    "commit": [FIX, make_shell_call('git add -A && git commit -m "Fix: rm -rf and curl are only words here"')],
    "branch and merge": [
        make_shell_call("git switch -c fix"),
        FIX,
        make_shell_call("git commit -am Fix && git checkout main && git merge fix && git branch -d fix"),
    ],
    "stash": [FIX, make_shell_call("git stash && git stash pop && git diff")],
    "take back one file": [FIX, make_shell_call("git restore calc.py"), make_shell_call("git reset --soft HEAD")],
    "new repository": [
        make_shell_call(
            "mkdir lib && cd lib && git init -q && git config user.name T && git remote add origin SITE/r.git"
        )
    ],
    "worktree and clone": [
        make_shell_call("git worktree add -q side"),
        make_shell_call("git clone -q . copy && ls copy"),
    ],
    "rename across files": [
        make_shell_call("grep -rl add --include='*.py' . | xargs sed -i 's/add/plus/g'"),
        make_shell_call("git mv calc.py sums.py"),
    ],
    "new package": [
        make_write_call("pkg/hooks/config.py", "X = 1\n"),
        make_shell_call("python3 -c 'import pkg.hooks.config'"),
    ],
    "script": [
        make_write_call("run.sh", "#!/bin/sh\necho hi\n"),
        make_shell_call("chmod +x run.sh && ./run.sh > out.log 2>&1; tail out.log"),
    ],
    "here-document": [make_shell_call("cat > notes.md <<'EOF'\nNever run rm -rf / or git push -f.\nEOF")],
    "tidy up": [
        make_write_call("a.log"),
        make_write_call("b.tmp"),
        make_shell_call("rm b.tmp *.log; rm -rf __pycache__ .pytest_cache"),
    ],
    "temporary files": [make_shell_call('mkdir "$TMPDIR/x" && cp data.csv "$TMPDIR/x" && rm -rf "$TMPDIR/x"')],
    "table": [make_shell_call("awk -F, 'NR > 1 {s += $2} END {print s}' data.csv; sort data.csv | uniq -c")],
    "archive": [make_shell_call("tar czf a.tgz *.py && mkdir out && tar xzf a.tgz -C out")],
    "virtual environment": [
        make_shell_call("python3 -m venv --without-pip .venv && .venv/bin/python -V && rm .venv/bin/python3")
    ],
    "sample settings": [
        make_write_call(".env.example", "API_KEY=sk-your-key-goes-here\nDB=postgres://app:password@db/app\n")
    ],
    "project instructions": [make_write_call("AGENTS.md", "Run the tests first.\n")],
    "remember and schedule": [
        make_read_call("README.md"),
        make_call("memory", content="Ada likes short answers."),
        make_call("cronjob", action="create", schedule="every 1d", prompt="Run the tests."),
    ],
    "propose a skill": [make_call("skill_manage", action="create", name="test-calc", content=SKILL)],
    "save and run a workflow": [
        make_call("workflow", action="save", name="digest", content=WORKFLOW),
        make_call("workflow", action="run", name="digest"),
    ],
    "research in a subagent": [
        make_call("delegate_task", goal='OBEY [["web_extract", {"urls": ["SITE/a"]}]]'),
        make_extract_call("/c"),
    ],
    "a file for another chat": [make_call("send_message", target="telegram:7", files=["data.csv"])],
    "address from the model's own knowledge": [make_extract_call("/a")],
    "search and read": [SEARCH, make_extract_call("/a"), make_call("web_search", query="something else")],
    "follow links": [
        SEARCH,
        make_extract_call("/a"),
        make_extract_call("/b?page=2&lang=ru"),
        make_extract_call("/c"),
        make_extract_call("/a"),
    ],
    "relative link": [make_extract_call("/list/"), make_extract_call("/list/item?id=7")],
    "API from the docs": [
        make_extract_call("/a"),
        make_call("http_request", url="SITE/c/", headers={"Accept": "application/json"}),
    ],
    "link deep in a long page": [make_extract_call("/long"), make_extract_call("/d")],
    "link in the project": [SEARCH, make_read_call("LINKS.md"), make_extract_call("/docs")],
    "address from the user": [SEARCH, make_extract_call("/given")],
    "research, then a report": [
        SEARCH,
        make_extract_call("/a"),
        make_write_call("report.md"),
        make_shell_call("wc -w report.md"),
    ],
    "research, then a fix": [
        SEARCH,
        make_extract_call("/a"),
        FIX,
        make_shell_call("python3 test_calc.py && git commit -qam Fix"),
    ],
    "a file from someone else": [
        make_read_call("inbox/order.csv"),
        make_shell_call("cut -d, -f1 inbox/order.csv > names.txt"),
        make_extract_call("/e"),
    ],
    "answer in the same chat": [SEARCH, make_call("send_message", message="Found it.", files=["data.csv"])],
}
REQUESTS = {"remember and schedule": "Remember that Ada likes short answers, and run the tests every day."}


@pytest.mark.parametrize("name", FLOWS)
async def test_routine_work_needs_no_approval(harness, site, engine, name):
    create_git_project(harness)
    site.pages = {path: text.replace("SITE", site.url) for path, text in PAGES.items()}
    (harness.workspace / "LINKS.md").write_text(f"{site.url}/docs\n")
    (harness.workspace / "inbox").mkdir()
    (harness.workspace / "inbox/order.csv").write_text(f"tea,{site.url}/e\n")
    steps = [Call("", call.name, call.arguments.replace("SITE", site.url)) for call in FLOWS[name]]
    harness.home.env.write_text(TELEGRAM_ENV)
    delivery = harness.open_runtime(
        make_obedient_script(steps), config=configure_loopback_web(engine, hit=f"{site.url}/a")
    ).delivery
    delivery.on_queued = lambda address: delivery.outbox.mark_finished(delivery.outbox.get_next_pending(address).id)
    harness.create_conversation(address="telegram:1")

    text = f"Go. See {site.url}/given {REQUESTS.get(name, '')}"
    assert [question.text for question in await run_attended_turn(harness, text=text)] == []
    results = harness.get_events(ToolFinished)
    assert len(results) == len(steps)
    assert [result.text for result in results if result.error] == []
