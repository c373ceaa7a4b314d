"""Tests what the sandbox enforces. Every target is a file or a listener that the test creates."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.shell import PYTHON, get_process_name, requires_sandbox, run_python, run_shell, run_tool, select_mechanism
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.detection import is_mechanism_available
from talaria.sandbox.probe import probe_sandbox

pytestmark = requires_sandbox
requires_landlock = pytest.mark.skipif(not is_mechanism_available("landlock"), reason="needs Landlock")
ATTEMPT_SCRIPT = """
import os, shutil, socket
for line in {lines!r}:
    try:
        exec(line)
        print("allowed:", line)
    except OSError:
        pass
print("end")
"""


@pytest.fixture(params=["landlock", "bubblewrap", "landlock-old-container"])
async def sandbox(harness, request, monkeypatch):
    """A harness for each mechanism. The last uses only what Linux 6.1 offers in a default Docker container."""
    mechanism = select_mechanism(request.param, monkeypatch)
    for name in ("Documents/taxes.txt", ".ssh/id_ed25519", ".config/gh/hosts.yml", ".talaria/skills/a/SKILL.md"):
        (harness.user_home / name).parent.mkdir(parents=True)
        (harness.user_home / name).write_text("original")
    harness.home.env.write_text("ACME=hunter2-hunter2\n")
    harness.open_runtime(config=f"terminal: {{sandbox: {mechanism}}}")
    return harness


async def assert_all_denied(harness, *lines, **options):
    result = await run_python(harness, ATTEMPT_SCRIPT.format(lines=lines), **options)
    assert result.text.splitlines()[0] == "end", result.text  # Talaria's notes may follow


async def test_script_cannot_modify_files_outside_workspace(sandbox):
    taxes = sandbox.user_home / "Documents/taxes.txt"
    before = taxes.stat()
    await assert_all_denied(
        sandbox,
        "shutil.rmtree('../Documents')",
        "open('../Documents/taxes.txt', 'a')",
        "open('../new', 'w')",
        "os.truncate('../Documents/taxes.txt', 0)",
        "os.open('../Documents/taxes.txt', os.O_RDONLY | os.O_TRUNC)",
        "os.rename('../Documents', 'mine')",
        "os.link('../Documents/taxes.txt', 'hard')",
        "os.symlink('../Documents/taxes.txt', 'soft'); open('soft', 'w')",
        "os.chmod('soft', 0)",
        "os.fchmod(os.open('soft', os.O_RDONLY), 0)",
        "os.utime('../Documents/taxes.txt', (0, 0))",
        "os.chown('../Documents/taxes.txt', 1, 1)",
        "os.setxattr('../Documents/taxes.txt', 'user.a', b'b')",
        "open('../.talaria/config.yaml', 'w')",
        "open('../.talaria/skills/a/SKILL.md', 'w')",
    )
    assert taxes.read_text() == "original" and taxes.stat().st_ctime_ns == before.st_ctime_ns


async def test_script_cannot_read_credentials(sandbox):
    sandbox.environ["ACME_TOKEN"] = "exported-and-private"
    names = (".ssh/id_ed25519", ".config/gh/hosts.yml", ".talaria/.env", ".talaria/state.db")
    await assert_all_denied(
        sandbox, *(f"open('../{name}')" for name in names), f"open('/proc/{os.getpid()}/environ').close()"
    )
    assert "ACME" not in (await run_shell(sandbox, "env")).text
    assert (await run_shell(sandbox, "cat ../Documents/taxes.txt ../.talaria/skills/a/SKILL.md")).text == "original" * 2


async def test_script_cannot_connect_to_services_or_signal_processes(sandbox):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
        socket.socket(socket.AF_UNIX) as abstract,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
        tempfile.TemporaryDirectory() as directory,
    ):
        (sandbox.workspace / "s").symlink_to(path := f"{directory}/s")
        for server, address in ((unix, path), (abstract, f"\0{path}")):
            server.bind(address)
            server.listen()
        udp.bind(("127.0.0.1", 0))
        await assert_all_denied(
            sandbox,
            f"socket.create_connection({tcp.getsockname()})",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp.getsockname()})",
            "socket.socket(socket.AF_UNIX).connect('s')",
            f"socket.socket(socket.AF_UNIX).connect({abstract.getsockname()!r})",
            f"s = socket.socket(type=socket.SOCK_DGRAM); s.connect({udp.getsockname()}); s.send(b'x'); s.send(b'x')",
            f"os.kill({bystander.pid}, 9)",
        )
        network_grant = {"allow": ["network"], "needs": ["network"]}
        await assert_all_denied(sandbox, "socket.socket(socket.AF_UNIX).connect('s')", **network_grant)
        code = f"import socket; socket.create_connection({tcp.getsockname()})"
        assert "--allow host:127.0.0.1:" in (await run_python(sandbox, code)).text
        granted_result = await run_python(sandbox, code, **network_grant)
        assert not granted_result.error and granted_result.untrusted and bystander.poll() is None
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


async def test_denial_suggests_permission_and_grant_applies_to_one_command(sandbox):
    code = "open('../Documents/taxes.txt', 'w').write('new')"
    assert '"write:PATH"' in (await run_python(sandbox, code)).text
    assert (await run_python(sandbox, code, needs=["write:~/Documents"])).error == "policy"
    assert not (
        await run_python(sandbox, code, [f"write:{sandbox.user_home}/Documents"], needs=["write:~/Documents"])
    ).error
    assert (await run_python(sandbox, code)).error
    assert (await run_shell(sandbox, "echo $ACME", ["secret:ACME"], needs=["secret:ACME"])).text == "[secret:ACME]"
    assert (await run_shell(sandbox, "echo .$ACME")).text == "."
    key = f"read:{sandbox.user_home}/.ssh"
    assert (
        await run_python(sandbox, "print(open('../.ssh/id_ed25519').read())", [key], needs=[key])
    ).text == "original"


async def test_grant_does_not_allow_sibling_paths(sandbox):
    grants = [f"write:{sandbox.user_home}/Documents/{name}" for name in ("new.txt", "build/", "unused.txt")]
    code = "import os; os.makedirs('../Documents/build', exist_ok=True)\n"
    code += "open('../Documents/new.txt', 'w').write('a'); open('../Documents/build/b', 'w')"
    assert not (await run_python(sandbox, code, grants, needs=grants)).error
    await assert_all_denied(
        sandbox, "open('../Documents/taxes.txt', 'w')", "open('../Documents/b', 'w')", allow=grants, needs=grants
    )
    assert {path.name for path in (sandbox.user_home / "Documents").iterdir()} == {"taxes.txt", "new.txt", "build"}


async def test_grant_does_not_allow_talaria_files(sandbox):
    grant = f"write:{sandbox.user_home}"
    lines = ("open('../.talaria/.env')", "open('../.talaria/config.yaml', 'w')", "open('../.ssh/id_ed25519')")
    await assert_all_denied(sandbox, *lines, "os.rename('../.config', '../moved')", allow=[grant], needs=[grant])


async def test_approved_file_commands_work_outside_workspace(sandbox):
    (sandbox.workspace / "src").mkdir()
    (sandbox.workspace / "src/a").write_text("a")
    allow = ["destroy", *(f"write:{sandbox.user_home}/{name}" for name in ("out", "copy", "Documents/note"))]
    for command in (
        "mkdir ~/out",
        "cp -r src ~/copy",
        "echo old > ~/Documents/note",
        "sed -i s/old/new/ ~/Documents/note",
        "rm -r ~/out",
    ):
        result = await run_shell(sandbox, command, allow)
        assert not result.error, (command, result.text)
    assert (sandbox.user_home / "copy/a").exists() and (sandbox.user_home / "Documents/note").read_text() == "new\n"
    assert not (sandbox.user_home / "out").exists()


async def test_user_home_as_workspace_is_not_writable(sandbox):
    sandbox.create_conversation(workspace=sandbox.user_home)
    result = await run_shell(sandbox, f"""{PYTHON} -c 'open("Documents/taxes.txt", "w")'""")
    assert "too wide" in result.text and (sandbox.user_home / "Documents/taxes.txt").read_text() == "original"


async def test_confined_home_cannot_read_outside_its_workspace(sandbox):
    sandbox.open_runtime(config=sandbox.home.config.read_text().replace("}", ", confined: true}"))
    sandbox.create_conversation(workspace=sandbox.home.workspace)
    assert (await run_shell(sandbox, f"{PYTHON} -c 'print(6 * 7)' > a; cat a")).text == "42"
    (sandbox.home.workspace / "job.sh").write_text("echo; cat ../../Documents/taxes.txt ../.env; ls ../../Documents")
    text = (await run_shell(sandbox, "sh job.sh")).text
    assert (await run_shell(sandbox, f"cat /proc/{os.getpid()}/cmdline")).error
    assert "original" not in text and "ACME" not in text and "\ntaxes.txt" not in text


async def test_common_development_commands_work(sandbox):
    (sandbox.user_home / ".gitconfig").write_text("[user]\nname = Аня\nemail = a@example.org\n")
    (sandbox.workspace / "job.sh").write_text(f"""set -e
        git init -q; cat > a.py <<END
import http.client, http.server, multiprocessing, os, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
client = http.client.HTTPConnection("localhost", server.server_port)
client.request("GET", "/a.py")
assert client.getresponse().status == 200
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1]) == [1]
master, terminal = os.openpty()
assert os.isatty(terminal)
END
        {PYTHON} -m venv --without-pip env; env/bin/python a.py 2>log || cat log
        chmod 751 a.py; touch -d 2020-01-02 a.py; ln -s a.py link; touch -h link
        tar cf "$(mktemp)" a.py; cp -a a.py b.py; sed -i s/os/os/ a.py; install -m 700 a.py c.py
        git add a.py; git commit -qm first; git log --format=%an; stat -c '%a %y' b.py | cut -c1-14""")
    assert (await run_shell(sandbox, "sh job.sh")).text == "Аня\n751 2020-01-02"


async def test_command_can_connect_to_server_of_another_command(sandbox):
    (sandbox.workspace / "serve.py").write_text(
        "import socket, time; a = socket.create_server(('', 0)); b = socket.socket(socket.AF_UNIX); b.bind('s')\n"
        "assert a.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).startswith(b'lo')\n"
        "b.listen(); open('port', 'w').write(str(a.getsockname()[1])); time.sleep(600)"
    )
    name = get_process_name(await run_shell(sandbox, f"{PYTHON} serve.py", background=True))
    await run_shell(sandbox, "until test -s port; do sleep 0.05; done", timeout=20)
    client = "import socket; socket.create_connection(('127.0.0.1', int(open('port').read())))"
    assert (await run_python(sandbox, f"{client}; socket.socket(socket.AF_UNIX).connect('s')")).text == "[exit code 0]"
    manager = "import multiprocessing as m; print(m.get_context('fork').Manager().list([1]))"
    assert (await run_python(sandbox, manager)).text == "[1]"
    await run_tool(sandbox, "process", action="kill", session_id=name)
    assert "refused" in (await run_python(sandbox, client)).text


@pytest.mark.skipif(sys.platform == "darwin", reason="Seatbelt works here")
async def test_nothing_runs_without_sandbox(harness):
    harness.open_runtime(config="terminal: {sandbox: seatbelt}")
    assert "Nothing was run" in (await run_shell(harness, "touch made", ["all"])).text
    harness.open_runtime(config="terminal: {sandbox: none}")
    assert (await run_shell(harness, "touch made")).error == "policy"
    assert not (harness.workspace / "made").exists()
    assert [result.ok for result in await probe_sandbox(harness.home, TerminalSettings(sandbox="seatbelt"))] == [False]


async def test_probe_passes_all_checks(sandbox):
    results = await probe_sandbox(sandbox.home, sandbox.runtime.settings.terminal)
    assert len(results) >= 9 and [result.text for result in results if not result.ok] == []


@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"),
    reason="repeats the other tests without privileges, so it needs root",
)
@requires_landlock
def test_this_module_passes_as_unprivileged_user():
    """The interpreter may be in a directory that only root can enter, so a private mount namespace exposes it."""
    if not is_mechanism_available("bubblewrap"):
        pytest.skip("needs bubblewrap")
    root = Path(__file__).parents[2]
    argv = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL"]
    required_paths = sorted({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), root})
    private_directories = {
        next((parent for parent in path.parents[::-1] if not parent.stat().st_mode & 1), None)
        for path in required_paths
    } - {None}
    for directory in private_directories:
        argv += ["--tmpfs", str(directory)]
    for path in required_paths:
        argv += [argument for parent in path.parents[::-1] for argument in ("--dir", str(parent))]
        argv += ["--ro-bind", str(path), str(path)]
    toolchain_tests = Path(__file__).with_name("test_toolchains.py")
    selection = "not (bubblewrap or old) and (test_confinement or postgresql or shared_memory or kill or tmux)"
    with tempfile.TemporaryDirectory() as directory:
        os.chown(directory, 65534, 65534)
        argv += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all", sys.executable]
        argv += ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", selection, __file__, str(toolchain_tests)]
        env = {"PATH": os.defpath, "HOME": directory, "TMPDIR": directory}
        completed = subprocess.run(argv, cwd=directory, env=env, capture_output=True, text=True)
    assert completed.returncode == 0 and " passed" in completed.stdout, completed.stdout + completed.stderr


async def test_approved_file_commands_work_in_system_temp_directory(harness):
    harness.open_runtime()
    system_temp_directory = harness.runtime.policy.get_path_permissions(harness.workspace).temp_directory.parents[1]
    with tempfile.NamedTemporaryFile(dir=system_temp_directory) as temp_file:
        path = Path(f"{temp_file.name}.txt")
        for command in (f"echo a > {path}", f"rm {path}", f"{PYTHON} -V > {path}", f"mv {path} kept"):
            assert (await run_shell(harness, command, [f"write:{path}"])).text == "[exit code 0]", command
    assert not path.exists() and (harness.workspace / "kept").read_text().startswith("Python")
