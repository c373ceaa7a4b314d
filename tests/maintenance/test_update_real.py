"""Updates real installations through a local git URL. It needs this repository's history and a package index."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.gateway_process import open_gateway_harness, poll_until

pytestmark = [pytest.mark.real_server, pytest.mark.timeout(900)]
PROJECT_DIRECTORY = Path(__file__).parents[2]
RELEASED_COMMIT = "536f41f"
UPDATER = (sys.executable, "-m", "talaria", "update")
BROKEN_SETTINGS = ("config/settings.py", "raise RuntimeError('broken settings')")
# It migrates the store, passes the check on the copy, and crashes as a gateway.
BROKEN_GATEWAY = (
    ("store/migrations.py", 'MIGRATIONS += ("CREATE TABLE future (id INTEGER)",)\nFORMAT += 1'),
    (
        "gateway/daemon.py",
        "async def run_services(pool):\n    pool.get_runtime('default')\n    raise SystemExit('crash')",
    ),
)


def run_git(repository, *arguments):
    argv = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def commit_changes(repository, branch, *changes):
    """Append each (module, code) of `changes` on a new branch from `main`, and return the short commit id."""
    run_git(repository, "checkout", "-B", branch, "main")
    for module, code in changes:
        with (repository / "src" / "talaria" / module).open("a") as file:
            file.write(f"\n{code}\n")
    run_git(repository, "commit", "--allow-empty", "-am", branch)
    commit = run_git(repository, "rev-parse", "HEAD")[:7]
    run_git(repository, "checkout", "main")
    return commit


@pytest.fixture
def repository(tmp_path):
    run_git(tmp_path, "clone", PROJECT_DIRECTORY, "repository")
    run_git(tmp_path / "repository", "checkout", "-B", "main")
    return tmp_path / "repository"


@pytest.fixture
def host(tmp_path):
    with open_gateway_harness(tmp_path) as host:
        host.environ |= {"XDG_CONFIG_HOME": str(tmp_path / "config")}
        host.environ |= {name: str(tmp_path / "bin") for name in ("UV_TOOL_BIN_DIR", "PIPX_BIN_DIR")}
        host.environ |= {"UV_TOOL_DIR": str(tmp_path / "uv" / "tools"), "PIPX_HOME": str(tmp_path / "pipx")}
        yield host


def install_talaria(host, installer, requirement):
    """Install `requirement` and the unrelated package `six`, and return the path of the `talaria` command."""
    if installer == "pip":
        host.run_command(sys.executable, "-m", "venv", "venv")
        host.run_command("venv/bin/pip", "install", requirement, "six")
        return host.directory / "venv" / "bin" / "talaria"
    if not shutil.which(installer):
        pytest.skip(f"{installer} is not on PATH")
    if installer == "uv":
        host.run_command("uv", "tool", "install", "--python", sys.executable, "--with", "six", requirement)
    else:
        host.run_command("pipx", "install", "--python", sys.executable, requirement)
        host.run_command("pipx", "inject", "talaria-agent", "six")
    return host.directory / "bin" / "talaria"


def test_installation_from_a_directory_shows_its_commit(host, repository):
    talaria = install_talaria(host, "uv", str(repository))
    commit = run_git(repository, "rev-parse", "HEAD")[:7]
    assert f"({commit})" in host.run_command(talaria, "--version")
    with (repository / "src" / "talaria" / "version.py").open("a") as file:
        file.write("# a local change\n")
    assert f"({commit}-dirty) is available" in host.run_command(talaria, "update", "--check")


@pytest.mark.parametrize("installer", ["uv", "pipx", "pip"])
def test_released_installation_is_updated_with_its_data(host, repository, installer):
    talaria = install_talaria(host, installer, f"talaria-agent[otel] @ git+{repository.as_uri()}@{RELEASED_COMMIT}")
    host.run_command(talaria, "profile", "create", "work")
    host.run_command(talaria, "cron", "add", "every 12h", "Check the certificates")
    with host.run_gateway(talaria):
        host.send_and_wait("The staging host is called kestrel", "Noted.")
        assert "cannot restart itself" in host.run_command(*UPDATER, "--installation", talaria, status=1)
    settings = [(host.root / name).read_bytes() for name in ("config.yaml", ".env")]

    url = f"git+{repository.as_uri()}"
    updaters = {
        "uv": ("uvx", "--python", sys.executable, "--from", url, "talaria", "update"),
        "pipx": ("pipx", "run", "--python", sys.executable, "--spec", url, "talaria", "update"),
    }

    output = host.run_command(*updaters.get(installer, UPDATER), "--installation", talaria)

    commit = run_git(repository, "rev-parse", "HEAD")[:7]
    assert f"from 0.1.0 ({RELEASED_COMMIT})" in output and "Upgrade steps" in output
    assert commit in host.run_command(talaria, "--version")
    host.run_command(talaria.resolve().with_name("python"), "-c", "import six, opentelemetry.proto")
    if installer != "pip":
        assert "talaria-agent" in host.run_command(*(["uv", "tool"] if installer == "uv" else ["pipx"]), "list")
    assert settings == [(host.root / name).read_bytes() for name in ("config.yaml", ".env")]
    assert "Check the certificates" in host.run_command(talaria, "cron", "list", "--json")
    assert "work" in host.run_command(talaria, "profile", "list")
    assert "already up to date" in host.run_command(talaria, "update")
    with host.run_gateway(talaria):
        host.send_and_wait("What is it called?", "Noted.")
    assert "kestrel" in host.provider.turns[-1].text("user")
    host.run_command(talaria, "update", "--rollback")
    assert "Check the certificates" in host.run_command(talaria, "cron", "list", "--json")
    host.run_command(talaria, "update", status=2)  # the released version has no such command


def test_chat_gets_the_outcome_of_failed_and_successful_updates(host, repository):
    talaria = install_talaria(host, "uv", f"git+{repository.as_uri()}")
    original_version = host.run_command(talaria, "--version")
    commit_changes(repository, "bad-settings", BROKEN_SETTINGS)
    commit_changes(repository, "bad-gateway", *BROKEN_GATEWAY)
    commit = commit_changes(repository, "good")
    with host.run_gateway(talaria) as gateway:
        host.send_and_wait("The staging host is called kestrel", "Noted.")
        host.send_and_wait("/update", "already up to date")
        assert "broken settings" in host.send_and_wait("/update bad-settings", "nothing was changed", 200).text
        assert "crash" in host.send_and_wait("/update bad-gateway", "went back", 200).text
        assert host.run_command(talaria, "--version") == original_version
        host.send_and_wait("/update good", "Updated Talaria", 200)
        assert commit in host.send_and_wait("/update status", "This is Talaria").text
        assert "Went back" in host.run_command(talaria, "update", "--rollback")
        host.send_and_wait("What is it called?", "Noted.")
        assert gateway.poll() is None
    assert "kestrel" in host.provider.turns[-1].text("user")


def test_gateway_that_is_killed_during_the_switch_goes_back_at_its_next_start(host, repository):
    talaria = install_talaria(host, "uv", f"git+{repository.as_uri()}")
    original_version = host.run_command(talaria, "--version")
    commit_changes(repository, "bad-gateway", *BROKEN_GATEWAY)
    prefix = talaria.resolve().parents[1]
    original_inode = prefix.stat().st_ino
    with host.run_gateway(talaria) as gateway:
        host.send_and_wait("/update bad-gateway", "Started")
        poll_until(lambda: prefix.stat().st_ino != original_inode, 200)
        os.killpg(gateway.pid, signal.SIGKILL)
    with host.run_gateway(talaria):
        poll_until(lambda: host.list_messages("went back"))
        host.send_and_wait("Hello", "Noted.")
    assert host.run_command(talaria, "--version") == original_version


def test_checkout_is_fast_forwarded_and_rolled_back(host, repository):
    checkout = host.directory / "checkout"
    run_git(host.directory, "clone", repository, checkout)
    original_commit = run_git(checkout, "rev-parse", "HEAD")
    host.run_command("uv", "venv", "--python", sys.executable, checkout / ".venv")
    host.run_command("uv", "pip", "install", "--python", checkout / ".venv", "-e", checkout)
    talaria = checkout / ".venv" / "bin" / "talaria"
    commit = commit_changes(repository, "main", ("version.py", "MARKER = 1"))
    host.run_command(talaria, "-z", "Hello")

    host.run_command(talaria, "update")

    assert run_git(checkout, "rev-parse", "HEAD")[:7] == commit
    assert not run_git(checkout, "status", "--porcelain")
    code = "from talaria import version; print(version.MARKER, version.__file__)"
    assert host.run_command(talaria.with_name("python"), "-c", code).startswith(f"1 {checkout}/src/")
    host.run_command(talaria, "update", "--rollback")
    assert run_git(checkout, "rev-parse", "HEAD") == original_commit


def test_installation_from_an_index_is_updated(host, repository):
    wheel_directory = host.directory / "wheels"
    host.run_command("uv", "build", "--wheel", "--out-dir", wheel_directory, repository)
    host.run_command("uv", "tool", "install", "-p", sys.executable, "--find-links", wheel_directory, "talaria-agent")
    talaria = host.directory / "bin" / "talaria"
    assert "already up to date" in host.run_command(talaria, "update", "--check")
    (repository / "src" / "talaria" / "version.py").write_text(
        (repository / "src" / "talaria" / "version.py").read_text().replace('__version__ = "', '__version__ = "99')
    )
    host.run_command("uv", "build", "--wheel", "--out-dir", wheel_directory, repository)
    assert "to 99" in host.run_command(talaria, "update")
    assert "talaria 99" in host.run_command(talaria, "--version")
