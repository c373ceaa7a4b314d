"""Runs real development tools in the sandbox. Each test skips if its program is not installed."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.shell import PYTHON, requires_sandbox, select_mechanism
from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox import syscalls
from talaria.sandbox.grants import Grants
from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.sandbox.path_permissions import PathPermissions, WorkspaceRestriction

pytestmark = requires_sandbox
POSTGRES_DIRECTORY = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
GIT_IDENTITY = {f"GIT_{role}_{key}": "a@example.org" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
IPC_PRELUDE = "import ctypes, os; libc = ctypes.CDLL(None, use_errno=True); libc.shmat.restype = ctypes.c_long\n"


def requires_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"needs {name}")


class CommandRunner:
    """Runs shell commands as the terminal tool does: a command's children outlive it."""

    def __init__(self, harness, mechanism):
        harness.environ.update(GIT_IDENTITY)
        self.mechanism = mechanism
        self.workspace = harness.workspace
        self.launcher = Launcher(harness.home, TerminalSettings(sandbox=mechanism), Secrets(harness.home))
        self.processes = []

    async def run_script(self, script, **options):
        """Return the output of `script`, which must succeed."""
        launch = LaunchSpec(
            ["bash", "-ec", f"exec >$TMPDIR/out 2>&1; {script}"], **{"workspace": self.workspace} | options
        )
        self.processes.append(process := await self.launcher.start(launch))
        status = await process.wait()
        output = (self.launcher.get_path_permissions(launch.workspace).temp_directory / "out").read_text().strip()
        assert status == 0, output
        return output


@pytest.fixture
async def runner(harness, request, monkeypatch):
    mechanism = select_mechanism(getattr(request, "param", "landlock"), monkeypatch)
    runner = CommandRunner(harness, mechanism)
    yield runner
    await runner.launcher.close()
    for process in runner.processes:
        process.close()


with_both_mechanisms = pytest.mark.parametrize("runner", ["landlock", "bubblewrap"], indirect=True)
with_both_kernels = pytest.mark.parametrize("runner", ["landlock", "landlock-old"], indirect=True)


@pytest.mark.skipif(not POSTGRES_DIRECTORY, reason="needs postgresql")
async def test_postgresql_serves_later_commands(runner):
    switch_user = "setpriv --reuid=postgres --regid=postgres --clear-groups" if os.geteuid() == 0 else ""
    prefix = f"cd $TMPDIR; {switch_user} {POSTGRES_DIRECTORY}"
    await runner.run_script(f"{prefix}/initdb --no-sync -A trust -U admin -D data")
    await runner.run_script(f"""{prefix}/pg_ctl -D data -l data/log -o "-k $TMPDIR -h '' -F" start""")
    assert await runner.run_script(f"{prefix}/psql -h $TMPDIR -U admin -Atc 'select 6 * 7' postgres") == "42"
    assert "server stopped" in await runner.run_script(f"{prefix}/pg_ctl -D data stop")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@requires_program("runuser")
async def test_switched_user_stays_confined_and_loses_temp_directory_afterwards(runner, harness, request):
    system_temp_directory = tempfile.TemporaryDirectory()  # no other test shares its private root
    request.addfinalizer(system_temp_directory.cleanup)
    Path(system_temp_directory.name).chmod(0o755)
    harness.environ["TMPDIR"] = system_temp_directory.name
    script = "cd /; runuser -u nobody -- sh -c 'id -un; mktemp >/dev/null && mktemp -p /tmp || echo denied'"
    lines = (await runner.run_script(script)).splitlines()
    assert (lines[0], lines[-1]) == ("nobody", "denied") and "/tmp/tmp.X" in lines[1]
    await runner.processes[0].stop()
    temp_directory = runner.launcher.get_path_permissions(runner.workspace).temp_directory
    assert temp_directory.stat().st_mode & 0o7777 == 0o700 and not os.listxattr(temp_directory)
    assert temp_directory.parent.stat().st_mode & 0o777 == 0o700


@with_both_mechanisms
async def test_shared_memory_of_other_programs_is_inaccessible(runner):
    key = int.from_bytes(os.urandom(3)) + 1
    segment_id = syscalls.invoke_syscall("shmget", key, 4096, 0o3666)
    (runner.workspace / "ipc.py").write_text(f"""{IPC_PRELUDE}
assert libc.shmget({key}, 0, 0) == libc.shmat({segment_id}, None, 0) == libc.shmctl({segment_id}, 0, None) == -1
own_id = libc.shmget({key}, 4096, 0o3600)
assert own_id >= 0 and libc.shmget({key}, 0, 0) == own_id and libc.shmat(own_id, None, 0) != -1
assert libc.shmget({key}, 4096, 0o3600) == -1
semaphore_id = libc.semget(0, 1, 0o600)
assert libc.semctl(semaphore_id, 0, 16, 3) == 0 and libc.semctl(semaphore_id, 0, 12) == 3
assert libc.semctl(semaphore_id, 0, 0) == 0 and libc.semctl(semaphore_id, 0, 12) == -1
print(own_id)""")
    try:
        own_id = await runner.run_script(f"{PYTHON} ipc.py")
        await runner.processes[0].stop()
        remaining_ids = [line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()]
        assert str(segment_id) in remaining_ids and (own_id not in remaining_ids or runner.mechanism == "bubblewrap")
    finally:
        syscalls.invoke_syscall("shmctl", segment_id, 0, 0)


@with_both_kernels
async def test_kill_reaches_only_commands_of_the_same_workspace(runner, harness):
    (other_workspace := harness.user_home / "other").mkdir()
    start_script = "sleep 600 & echo $!"
    own_pid = await runner.run_script(start_script)
    own_group = await runner.run_script("sleep 600 & echo $$")
    other_pid = await runner.run_script(start_script, workspace=other_workspace)
    server_pid = await runner.run_script(start_script, grants=Grants(read_only=True))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        for target in (other_pid, server_pid, bystander.pid, -bystander.pid):
            assert "not permitted" in await runner.run_script(f"kill -0 -- {target}; ! kill -- {target}")
    assert "not permitted" in await runner.run_script(f"! kill {own_pid}", grants=Grants(read_only=True))
    await runner.run_script(f"kill {own_pid}; kill -- -{own_group}; sleep 600 & kill $!")
    for process in runner.processes[:2]:
        await process.supervisor_task
    assert all(process.list_live_pids() for process in runner.processes[2:4])


@requires_program("gcc")
@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
async def test_sanitizers_start(runner, sanitizers):
    (runner.workspace / "a.c").write_text('int puts(const char *); int main(void) { puts("ran"); }')
    assert await runner.run_script(f"gcc -fsanitize={sanitizers} a.c; setarch -R ./a.out") == "ran"


@pytest.mark.parametrize("mechanism", ["auto", "none"])
async def test_memory_limit_counts_used_memory(harness, mechanism):
    launcher = Launcher(harness.home, TerminalSettings(sandbox=mechanism, memory_mb=64), Secrets(harness.home))
    code = (
        "import mmap, time; reserved = mmap.mmap(-1, 2**29, mmap.MAP_PRIVATE); print('reserved', flush=True)\n"
        "used = b'x' * 2**27; time.sleep(600)"
    )
    process = await launcher.start(LaunchSpec([sys.executable, "-c", code], harness.workspace))
    assert await process.stdout.read() == b"reserved\n" and "terminal.memory_mb" in process.exceeded_limit
    await launcher.close()


@requires_program("javac")
async def test_java_creates_temp_files_and_lists_interfaces(runner):
    (runner.workspace / "A.java").write_text("""class A { public static void main(String[] a) throws Exception {
        java.io.File.createTempFile("abc", null);
        new java.net.DatagramSocket().close();
        System.out.println(java.net.NetworkInterface.getByName("lo").isLoopback()); } }""")
    assert (await runner.run_script("java A.java")).endswith("\ntrue")


@requires_program("mvn")
async def test_maven_uses_downloaded_artifacts_despite_hidden_settings(runner, harness):
    coordinates = "<groupId>g</groupId><artifactId>parent</artifactId><version>1</version>"
    project = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
    (artifact_directory := harness.user_home / ".m2/repository/g/parent/1").mkdir(parents=True)
    (artifact_directory / "parent-1.pom").write_text(project.format(f"{coordinates}<packaging>pom</packaging>"))
    (harness.user_home / ".m2/settings.xml").write_text(
        '<settings xmlns="urn:x"><servers><server><password>hunter2</password></server></servers><mirrors><mirror>'
        "<id>m</id><mirrorOf>*</mirrorOf><url>https://u:hunter2@mirror.example/</url></mirror></mirrors></settings>"
    )
    (runner.workspace / "pom.xml").write_text(
        project.format(f"<parent>{coordinates}</parent><artifactId>a</artifactId>")
    )
    output = await runner.run_script("mvn --offline -B -X validate; grep -r hunter2 $TMPDIR/cache || true")
    assert "BUILD SUCCESS" in output and "https://mirror.example/" in output and "hunter2" not in output


@requires_program("tmux")
@with_both_mechanisms
async def test_tmux_session_outlives_its_command(runner):
    await runner.run_script("tmux new-session -d -s work cat")
    assert await runner.run_script("tmux list-sessions -F '#S'; tmux kill-server") == "work"


@requires_program("chromium")
async def test_headless_chromium_renders_page(runner):
    (runner.workspace / "a.html").write_text("<script>document.write(6 * 7)</script>")
    flags = "--headless --disable-gpu --disable-background-networking --disable-component-update"
    assert ">42<" in await runner.run_script(f"chromium {flags} --dump-dom a.html 2>/dev/null")


@requires_program("cargo")
async def test_cargo_has_writable_home_with_user_configuration(runner, harness):
    harness.environ["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    (harness.user_home / ".cargo").mkdir()
    (harness.user_home / ".cargo/config.toml").write_text('[alias]\nlock = "generate-lockfile --offline"\n')
    await runner.run_script("cargo init -q --vcs none --name a; cargo lock; test -e $CARGO_HOME/.package-cache")


async def test_git_continues_rebase_but_rejects_missing_message(runner):
    output = await runner.run_script("""git init -qb main; echo 1 >f; git add f; git commit -qm base; git branch side
        echo 2 >f; git commit -qam main; git switch -q side; echo 3 >f; git commit -qam side
        git rebase main || { git add f; git rebase --continue; }
        git commit --amend --no-edit; git switch main; git merge --no-ff --edit side
        if git commit --allow-empty; then exit 1; fi; git log --format=%s --topo-order""")
    assert output.endswith("Merge branch 'side'\nside\nmain\nbase")


def create_repository(path, script=":"):
    path.mkdir(exist_ok=True)
    script = f"git init -q; git commit -q --allow-empty -m first; {script}"
    subprocess.run(["sh", "-ec", script], cwd=path, env=GIT_IDENTITY | {"PATH": os.environ["PATH"]}, check=True)


@with_both_mechanisms
@pytest.mark.parametrize("workspace_name", ["main/app", "linked", "main/module"])
async def test_commit_works_with_git_directory_outside_workspace(runner, harness, workspace_name):
    create_repository(harness.user_home / "library")
    create_repository(
        harness.user_home / "main",
        "mkdir app; git worktree add -q ../linked\n"
        "git -c protocol.file.allow=always submodule add -q ../library module",
    )
    script = "echo a >f; git add f; git commit -qm second; ! touch ~/main/new 2>/dev/null; git log -1 --format=%s"
    assert await runner.run_script(script, workspace=harness.user_home / workspace_name) == "second"
    assert not (harness.user_home / "main/new").exists()


@pytest.mark.parametrize("target", ["main/.git", "main/.git/worktrees/linked", "missing", "\0"])
def test_git_file_does_not_open_another_repository(harness, target):
    create_repository(harness.user_home / "main", "git worktree add -q ../linked")
    (harness.workspace / ".git").write_text(f"gitdir: {harness.user_home}/{target}\n")
    assert PathPermissions(harness.home, TerminalSettings(), harness.workspace).git_directories == []


def test_repository_of_user_home_stays_read_only(harness):
    create_repository(harness.user_home)
    assert not PathPermissions(harness.home, TerminalSettings(), harness.workspace).can_write(
        harness.user_home / ".git"
    )


def test_workspace_restriction_names_the_reason(harness):
    expected_restrictions = {
        harness.workspace: None,
        harness.home.workspace: None,
        harness.user_home: WorkspaceRestriction.USER_HOME,
        Path("/etc"): WorkspaceRestriction.SYSTEM_DIRECTORY,
        harness.user_home / ".ssh": WorkspaceRestriction.PROTECTED,
    }
    for workspace, expected in expected_restrictions.items():
        assert PathPermissions(harness.home, TerminalSettings(), workspace).workspace_restriction is expected
