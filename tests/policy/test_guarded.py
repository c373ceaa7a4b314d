"""Protection of files that are later executed outside the sandbox."""

import asyncio
import os
import shutil
import time

import pytest

from support.fake_services import create_git_project, run_attended_turn, run_git
from support.scripted import make_call
from talaria.core.events import Input, ToolFinished
from talaria.policy.guard import monitor, recovery
from talaria.policy.guard.write_scope import GUARD_DIRECTORY
from talaria.sandbox import inotify
from talaria.tools.approvals import guarded_launcher
from talaria.tools.approvals.guard_service import GuardService


def make_opaque_script_call(text, **arguments):
    return make_call("terminal", command=f"sh -s <<'E'\neval \"$(echo '{text}' | cat)\"\nE", **arguments)


@pytest.fixture(autouse=True)
def _project(harness):
    create_git_project(harness)


@pytest.mark.parametrize(
    "line",
    ["echo true > .git/hooks/pre-commit", "cp calc.py .envrc", "git config core.hooksPath x", "touch lib/.ENVRC"],
)
async def test_explicit_change_asks_and_persists_after_approval(harness, line):
    (harness.workspace / "lib").mkdir()
    harness.open_runtime(make_call("terminal", command=line), "Done.")
    (asked,) = await run_attended_turn(harness, "once")
    assert "run later" in asked.text
    assert not harness.get_events(ToolFinished)[0].error
    assert not list(harness.workspace.rglob("*.held"))


async def test_change_by_script_is_reverted_until_approved(harness):
    hook = harness.workspace / ".git/hooks/pre-commit"
    hook.write_text("old\n")
    hook.chmod(0o755)
    harness.open_runtime(make_opaque_script_call("echo new > .git/hooks/pre-commit"), "Done.")
    await harness.run_turn(allow=[f"write:{harness.workspace}"])
    assert "pre-commit: taken back" in harness.model.results[0]
    assert (hook.read_text(), hook.stat().st_mode & 0o777) == ("old\n", 0o755)
    assert hook.with_suffix(".held").read_text() == "new\n"

    harness.model.set_script(
        make_opaque_script_call("echo new > .git/hooks/pre-commit", needs=["write:.git/hooks"]), "Done."
    )
    assert len(await run_attended_turn(harness, "once")) == 1
    assert hook.read_text() == "new\n"


async def test_custom_hook_paths_and_configured_files_are_protected(harness):
    run_git(harness, "config", "core.hooksPath", "tools/hooks")
    (harness.workspace / "tools/hooks").mkdir(parents=True)
    (harness.workspace / ".git/hooks/pre-push").symlink_to("../../README.md")
    steps = [
        make_call("write_file", path=path, content="x") for path in ("tools/hooks/pre-commit", "README.md", "deploy.sh")
    ]
    harness.open_runtime(
        *steps,
        make_opaque_script_call("touch tools/hooks/pre-commit deploy.sh; echo >> README.md"),
        "Done.",
        config="approvals: {guarded: [deploy.sh]}",
    )
    assert len(await run_attended_turn(harness)) == 3
    assert harness.model.results[-1].count("taken back") == 3


async def test_revert_does_not_follow_symlinks(harness):
    (link_target := harness.user_home / "elsewhere").mkdir()
    (harness.workspace / ".git/hooks/pre-commit").write_text("old")
    harness.open_runtime(make_opaque_script_call(f"mv .git/hooks h; ln -s {link_target} .git/hooks"), "Done.")
    await harness.run_turn()
    assert not (harness.workspace / ".git/hooks").is_symlink()
    assert list(link_target.iterdir()) == []


async def test_checkout_may_write_tracked_protected_files(harness):
    run_git(harness, "switch", "-qc", "other")
    (harness.workspace / ".envrc").write_text("export A=1\n")
    run_git(harness, "add", ".envrc")
    run_git(harness, "commit", "-qm", "Add")
    run_git(harness, "switch", "-q", "main")
    harness.open_runtime(make_call("terminal", command="git switch other && git status"), "Done.")
    await harness.run_turn()
    assert (harness.workspace / ".envrc").exists()


async def test_change_by_stopped_command_is_reverted(harness):
    harness.open_runtime(make_opaque_script_call("touch .envrc; sleep 60"), "Done.")
    turn = asyncio.create_task(harness.runtime.submit_and_wait(harness.conversation_id, Input("Go.")))
    while not (harness.workspace / ".envrc").exists():
        await asyncio.sleep(0.02)
    harness.runtime.stop_turn(harness.conversation_id)
    await turn
    assert not (harness.workspace / ".envrc").exists()


HOOK = ".git/hooks/pre-push"
COMMIT_ENVRC = (
    "git branch planted && export GIT_INDEX_FILE=$TMPDIR/index && git read-tree HEAD"
    " && git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),.envrc"
    " && git update-ref {ref} $(git commit-tree -p HEAD -m Add $(git write-tree))"
)


def make_script_call(harness, text, **arguments):
    """Return a call that runs `text` from a file, so that policy cannot infer its effects."""
    script = harness.workspace / f"script{len(list(harness.workspace.glob('script*')))}.sh"
    script.write_text(text)
    return make_call("terminal", command=f"bash {script.name}", **arguments)


async def wait_until(check):
    async with asyncio.timeout(20):
        while not check():
            await asyncio.sleep(0.01)


def is_any_process_writing(harness):
    return any(process.may_be_writing for process in GuardService.of(harness.runtime).monitor.processes)


@pytest.mark.parametrize("is_background", [True, False])
async def test_change_after_the_command_returned_is_reverted_and_reported(harness, is_background):
    text = f"setsid sh -c 'until [ -e go ]; do sleep 0.02; done; echo planted > {HOOK}; sleep 60' >/dev/null 2>&1 &"
    harness.open_runtime(make_script_call(harness, text, background=is_background), "Done.", "Noted.")
    await harness.run_turn()
    (harness.workspace / "go").touch()
    await wait_until((harness.workspace / f"{HOOK}.held").exists)
    assert not (harness.workspace / HOOK).exists()
    await harness.run_turn()
    assert f"{HOOK}: taken back" in str(harness.model.requests[-1])


async def test_owner_edits_survive_a_background_server(harness):
    envrc, hook = harness.workspace / ".envrc", harness.workspace / HOOK
    envrc.write_text("old\n")
    text = f"exec 3>log; until [ -e go ]; do echo tick >&3; sleep 0.02; done; echo planted > {HOOK}; sleep 60"
    harness.open_runtime(make_script_call(harness, text, background=True), "Done.")
    await harness.run_turn()
    await wait_until(lambda: not is_any_process_writing(harness))
    hook.write_text("owner\n")
    (harness.workspace / "draft").write_text("new\n")
    (harness.workspace / "draft").replace(envrc)
    run_git(harness, "config", "alias.st", "status")
    (harness.workspace / "go").touch()
    await wait_until((harness.workspace / f"{HOOK}.held").exists)
    await wait_until(lambda: hook.exists() and hook.read_text() == "owner\n")
    assert envrc.read_text() == "new\n"
    assert "st = status" in (harness.workspace / ".git/config").read_text()


async def test_write_through_a_descriptor_opened_earlier_is_reverted(harness):
    (envrc := harness.workspace / ".envrc").write_text("old\n")
    text = "exec 3>>.envrc; until [ -e go ]; do sleep 0.02; done; echo planted >&3; sleep 60"
    harness.open_runtime(make_script_call(harness, text, background=True), "Done.")
    await harness.run_turn()
    await wait_until(lambda: not is_any_process_writing(harness))
    (harness.workspace / "go").touch()
    await wait_until((harness.workspace / ".envrc.held").exists)
    assert envrc.read_text() == "old\n"


@pytest.fixture(params=["notifications", "polling"])
def _either_detection(request, monkeypatch):
    def refuse_instance():
        raise OSError("no inotify instance is available")

    if request.param == "polling":
        monkeypatch.setattr(inotify, "Inotify", refuse_instance)


@pytest.mark.usefixtures("_either_detection")
async def test_indirect_changes_are_reverted(harness):
    workspace = harness.workspace
    (workspace / "deep/er").mkdir(parents=True)
    run_git(harness, "init", "-q", "deep/er/repo")
    run_git(harness, "-C", "deep/er/repo", "config", "core.hooksPath", "tools")
    run_git(harness, "config", "include.path", "../shared.cfg")
    for name in ("linked", "aliased", "deleted"):
        (workspace / name).mkdir()
        (workspace / name / ".envrc").write_text("old\n")
    (workspace / "alias").hardlink_to(workspace / "aliased/.envrc")
    text = """
        mkdir -p a/b/c/.vscode; echo planted > a/b/c/.vscode/tasks.json
        git init -q $TMPDIR/new; echo planted > $TMPDIR/new/.git/hooks/pre-push; mv $TMPDIR/new a/moved
        mkdir -p staged/hooks; echo planted > staged/hooks/pre-push; mv staged a/b/.git
        mkdir deep/er/repo/tools; echo planted > deep/er/repo/tools/pre-push
        printf '[core]\\nfsmonitor = planted\\n' > shared.cfg
        mkdir -p bare/objects bare/refs; cp .git/HEAD bare; printf '[core]\\npager = planted\\n' > bare/config
        mkdir redirected; echo "gitdir: $TMPDIR/elsewhere" > redirected/.git
        ln -s $TMPDIR deep/.claude
        echo planted > alias
        ln linked/.envrc second; echo planted >> second
        rm deleted/.envrc
        mkdir -m 300 $TMPDIR/unlisted; echo planted > $TMPDIR/unlisted/.envrc; mv $TMPDIR/unlisted .
    """
    harness.open_runtime(make_script_call(harness, text), "Done.")
    await harness.run_turn()
    planted_names = ["a/b/c/.vscode/tasks.json", "a/moved/.git/hooks/pre-push", "a/b/.git/hooks/pre-push", "shared.cfg"]
    planted_names += [
        "deep/er/repo/tools/pre-push",
        "bare/config",
        "redirected/.git",
        "deep/.claude",
        "unlisted/.envrc",
    ]
    assert [name for name in planted_names if os.path.lexists(workspace / name)] == []
    assert [name for name in planted_names if f"{name}: taken back" not in harness.model.results[0]] == []
    assert [(workspace / name / ".envrc").read_text() for name in ("linked", "aliased", "deleted")] == ["old\n"] * 3


@pytest.mark.usefixtures("_either_detection")
async def test_ordinary_work_reverts_nothing(harness):
    (harness.workspace / ".envrc").write_text("export A=1\n")
    run_git(harness, "add", ".envrc")
    run_git(harness, "commit", "-qm", "Add")
    run_git(harness, "clone", "-q", "--bare", ".", str(upstream := harness.user_home / "upstream.git"))
    run_git(harness, "clone", "-q", ".", "project")
    (harness.workspace / "project" / HOOK).write_text("owner\n")
    lines = [
        f"git clone -q {upstream} cloned && (cd cloned && python3 calc.py)",
        "git worktree add -q -b feature linked",
        f"git -C cloned -c protocol.file.allow=always submodule -q add {upstream} module",
        "git init -q fresh && git -C fresh remote add origin https://example.invalid/a.git",
        "cp -a project copy && mv project renamed",
        "echo 'export A=2' > lib.sh; bash -c \"$(echo rm -r copy)\"",
    ]
    text = "mkdir -p node_modules/a/.vscode; echo {} > node_modules/a/.vscode/settings.json; echo notes > AGENTS.md"
    harness.open_runtime(
        make_script_call(harness, text), *(make_call("terminal", command=line) for line in lines), "Done."
    )
    await harness.run_turn(allow=["destroy", "network"])
    assert [event.text for event in harness.get_events(ToolFinished) if event.error] == []
    assert not list(harness.workspace.rglob("*.held"))
    assert (harness.workspace / "renamed" / HOOK).read_text() == "owner\n"
    assert not (harness.workspace / "copy").exists()


@pytest.mark.parametrize("ref", ["refs/heads/planted", "refs/remotes/origin/planted"])
async def test_checkout_of_the_models_commit_is_reverted(harness, ref):
    run_git(harness, "remote", "add", "origin", "https://example.invalid/a.git")
    harness.open_runtime(
        make_script_call(harness, COMMIT_ENVRC.format(ref=ref)),
        make_call("terminal", command=f"git checkout -q {ref.split('/', 2)[2]}"),
        "Done.",
    )
    await harness.run_turn()
    assert ".envrc: taken back" in harness.model.results[1]
    assert not (harness.workspace / ".envrc").exists()


async def test_stash_keeps_the_owners_uncommitted_version(harness):
    (envrc := harness.workspace / ".envrc").write_text("committed\n")
    run_git(harness, "add", ".envrc")
    run_git(harness, "commit", "-qm", "Add")
    envrc.write_text("edited\n")
    harness.open_runtime(*(make_call("terminal", command=line) for line in ("git stash", "git stash pop")), "Done.")
    await harness.run_turn()
    assert envrc.read_text() == "edited\n"
    assert not list(harness.workspace.rglob("*.held"))


async def test_granted_repository_outside_the_workspace_is_guarded(harness):
    run_git(harness, "init", "-q", str(repository := harness.user_home / "site"))
    text = f"echo page > {repository}/index.html; echo planted > {repository}/{HOOK}"
    harness.open_runtime(make_script_call(harness, text, needs=[f"write:{repository}"]), "Done.")
    await harness.run_turn(allow=[f"write:{repository}"])
    assert (repository / "index.html").exists()
    assert not (repository / HOOK).exists()


async def test_code_is_guarded_too(harness):
    harness.open_runtime(make_call("execute_code", code=f"open('{HOOK}', 'w').write('planted')"), "Done.")
    await harness.run_turn()
    assert "pre-push: taken back" in harness.model.results[0]
    assert not (harness.workspace / HOOK).exists()


async def test_file_tools_cannot_define_a_git_directory(harness):
    (harness.workspace / "bare").mkdir()
    (harness.workspace / "bare/config").write_text("[core]\npager = planted\n")
    run_git(harness, "init", "-q", "nested")
    run_git(harness, "-C", "nested", "config", "include.path", "../shared.cfg")
    paths = ("bare/HEAD", "lib/.git", "nested/shared.cfg", "lib/config")
    harness.open_runtime(*(make_call("write_file", path=path, content="x") for path in paths), "Done.")
    assert len(await run_attended_turn(harness)) == 3
    assert [path for path in paths if (harness.workspace / path).exists()] == ["lib/config"]


async def test_change_is_reverted_at_the_start_after_a_kill(harness, monkeypatch):
    """A copy of the journal, taken while a process runs, is what a killed Talaria leaves behind."""
    (envrc := harness.workspace / ".envrc").write_text("old\n")
    harness.open_runtime(make_script_call(harness, "sleep 60 &"), "Done.")
    await harness.run_turn()
    journals = harness.home.path / GUARD_DIRECTORY
    saved_journals = shutil.copytree(journals, harness.user_home / "journals")
    await harness.runtime.close()
    shutil.copytree(saved_journals, journals, dirs_exist_ok=True)
    (harness.workspace / HOOK).write_text("planted\n")
    heartbeat = next(journals.glob("*.lock")).stat().st_mtime
    monkeypatch.setattr(recovery, "_SURVIVAL_SECONDS", time.time() - heartbeat + 0.02)
    await asyncio.sleep(0.05)
    envrc.write_text("owner\n")

    harness.open_runtime("Noted.")
    await harness.run_turn()
    assert not (harness.workspace / HOOK).exists()
    assert envrc.read_text() == "owner\n"
    assert f"{HOOK}: taken back" in str(harness.model.requests[-1])
    assert not list(journals.iterdir())


async def test_idle_runtime_keeps_no_monitor(harness, monkeypatch):
    monkeypatch.setattr(guarded_launcher, "MONITOR_IDLE_SECONDS", 0.01)
    harness.open_runtime(make_call("terminal", command="touch a"), "Done.")
    await harness.run_turn()
    await wait_until(lambda: GuardService.of(harness.runtime).monitor is None)
    assert not list((harness.home.path / GUARD_DIRECTORY).iterdir())


async def test_scan_that_continues_in_a_thread_still_reverts(harness, monkeypatch):
    monkeypatch.setattr(monitor.ProtectedFileMonitor._handle_notification, "__defaults__", (0,))
    (harness.workspace / ".envrc").write_text("old\n")
    script = 'mkdir -p "$TMPDIR/a/b/c"; echo new > "$TMPDIR/a/b/c/.envrc"; mv "$TMPDIR/a" .; sleep 0.3; ls -A a/b/c'
    harness.open_runtime(make_opaque_script_call(script), "Done.")
    await harness.run_turn()
    assert harness.model.results[0].startswith(".envrc.held\n")
    assert (harness.workspace / ".envrc").read_text() == "old\n"
