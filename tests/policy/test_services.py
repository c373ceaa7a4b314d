"""Tests the inference of service needs, and their enforcement with real clients against the tests' own sockets."""

import asyncio
import hashlib
import json
import os
import random
import shutil
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.docker_engine import FakeDockerEngine
from talaria.config.home import Home
from talaria.config.secrets import Secrets
from talaria.config.sections.terminal import TerminalSettings
from talaria.core.events import Need
from talaria.policy.grants import resolve_grants
from talaria.policy.services import covers_service, find_service_in_output, find_socket_service, is_configured_service
from talaria.policy.shell_effects import infer_effects
from talaria.sandbox.launcher import Launcher, LaunchSpec
from talaria.sandbox.services import dbus_filter

BUS_CONFIG = """<busconfig><listen>unix:path={}</listen><auth>EXTERNAL</auth><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


def requires_programs(*names):
    return pytest.mark.skipif(not all(map(shutil.which, names)), reason=f"needs {', '.join(names)}")


@pytest.fixture
def socket_directory():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # `tmp_path` can be too long for a socket
        yield Path(directory).resolve()


@pytest.fixture
def environ(socket_directory):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(socket_directory / "user"),
        "XDG_RUNTIME_DIR": str(socket_directory),
        "DOCKER_HOST": f"unix://{socket_directory}/docker.sock",
        "CONTAINER_HOST": f"unix://{socket_directory}/podman.sock",
        "PGHOST": str(socket_directory),
        "MYSQL_UNIX_PORT": str(socket_directory / "mysqld.sock"),
    }


@pytest.fixture
def docker_engine(socket_directory):
    with FakeDockerEngine(socket_directory / "docker.sock") as engine:
        yield engine


@pytest.fixture
def message_bus(socket_directory):
    (config_path := socket_directory / "bus.conf").write_text(BUS_CONFIG.format(socket_directory / "bus"))
    argv = ["dbus-daemon", f"--config-file={config_path}", "--print-address"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
        daemon.stdout.readline()
        yield
        daemon.terminate()


@pytest.fixture
def run_line(tmp_path, environ):
    async def run_line(line, *services, **settings):
        home = Home(tmp_path / "home", environ)
        home.workspace.mkdir(parents=True, exist_ok=True)
        launcher = Launcher(home, TerminalSettings(**settings), Secrets(home))
        needs = [Need("service", service) for service in services]
        grants = resolve_grants(launcher.get_path_permissions(home.workspace), needs)
        try:
            result = await launcher.run(LaunchSpec(["bash", "-c", line], home.workspace, grants=grants), timeout=20)
        finally:
            await launcher.close()
        return (result.stdout + result.stderr).decode()

    return run_line


def infer_needs(line, environ):
    return [need.target or need.kind for need in infer_effects(line, Path("/w"), environ).needs[1:]]


def create_socket(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("docker ps -a | grep web; docker logs --tail 20 web", ["docker:read"]),
        ("cd /srv/app && docker compose -f up -p down logs web", ["docker:read"]),
        ("docker-compose ps && docker image ls && docker inspect web", ["docker:read"]),
        ("docker exec web ps", ["docker"]),
        ("docker run web --help", ["docker"]),
        ("docker ps; docker compose up -d && systemctl --user status x", ["docker", "systemd-user:read"]),
        ("docker -H tcp://a.example:2375 ps", ["docker", "a.example:2375"]),
        ("docker compose config -q; docker --version; docker compose version; systemctl --version", []),
        ("podman ps", ["unsandboxed"]),
        ("systemctl --user -t service --state failed; journalctl --user -u x", ["systemd-user:read"]),
        ("systemctl --user restart status", ["systemd-user"]),
        ("service nginx reload", ["systemd"]),
        ("journalctl -u x -n 50", ["journal:read"]),
        ("journalctl --vacuum-size=1G", ["unsandboxed"]),
        ("psql -c 'select 1'; mysql -e 'select 1'; redis-cli ping", []),
        ("psql -h localhost app; psql postgresql://127.0.0.1/app", []),
        ("psql postgresql://me@db.example/app", ["network"]),
        ("mysql -p -h db.example", ["network"]),
    ],
)  # fmt: skip
def test_service_need_is_inferred(line, expected, environ):
    assert infer_needs(line, environ) == expected


def test_existing_socket_is_inferred_as_its_service(socket_directory, environ):
    for name in (".s.PGSQL.5432", "mysqld.sock", "podman.sock"):
        create_socket(socket_directory / name)
    assert infer_needs("pg_dump app; mysql -h localhost; podman ps", environ) == ["postgresql", "mysql", "podman:read"]
    assert infer_needs("psql -h $TMPDIR; mysql -S own.sock; mysql -h 127.0.0.1", environ) == []
    assert find_socket_service(str(socket_directory / "mysqld.sock")) == "mysql"
    assert find_socket_service(str(socket_directory / "docker.sock")) == ""


def test_reading_line_is_read_only(environ):
    lines = ("docker ps | head", "journalctl -n 5", "docker stop web", "./docker ps", "docker ps > out")
    assert [infer_effects(line, Path("/w"), environ).read_only for line in lines] == [True, True, False, False, False]


def test_control_covers_reading_only_of_the_same_service():
    assert covers_service("docker", "docker:read") and covers_service("systemd:read", "journal:read")
    assert not covers_service("docker:read", "docker") and not covers_service("systemd", "systemd-user:read")


def test_service_is_found_in_a_client_error():
    assert find_service_in_output('Get "http://%2Fvar%2Frun%2Fdocker.sock/v1.50/info": denied') == "docker"
    assert find_service_in_output("Failed to connect to bus: Permission denied") == "systemd"
    assert find_service_in_output("cat: x: Permission denied") == ""


@requires_programs("docker")
async def test_docker_read_grant_passes_only_reads(docker_engine, run_line, environ):
    output = await run_line("docker ps; docker logs web; docker inspect web", "docker:read")
    assert "app-web-1" in output and "listening on 80" in output
    assert "DB_PASSWORD=" in output and "opensesame" not in output and "WARNING" not in output
    docker_engine.requests.clear()
    output = await run_line(
        f"docker stop web; docker export web -o a; docker top web -e; docker -H {docker_engine.url} stop web",
        "docker:read",
    )
    assert output.count('needs=["service:docker"]') == 3 and "permission denied" in output
    assert set(docker_engine.requests) == {"HEAD /_ping"}


@requires_programs("docker")
async def test_docker_control_follows_the_current_context(docker_engine, run_line, environ):
    del environ["DOCKER_HOST"]
    config_directory = Path(environ["HOME"], ".docker")
    context_directory = config_directory / "contexts/meta" / hashlib.sha256(b"rootless").hexdigest()
    context_directory.mkdir(parents=True)
    context = {"Name": "rootless", "Endpoints": {"docker": {"Host": docker_engine.url}}}
    (context_directory / "meta.json").write_text(json.dumps(context))
    (config_directory / "config.json").write_text('{"currentContext": "rootless"}')
    assert await run_line("docker stop web", "docker") == "web\n"
    assert "POST /containers/web/stop" in docker_engine.requests


@requires_programs("docker", "docker-compose")
async def test_compose_plugin_reads_through_the_filter(docker_engine, run_line, environ):
    plugin_directory = Path(environ["HOME"], ".docker/cli-plugins")
    plugin_directory.mkdir(parents=True)
    (plugin_directory / "docker-compose").symlink_to(shutil.which("docker-compose"))
    output = await run_line("docker compose -p app ps && docker compose -p app logs web", "docker:read")
    assert "app-web-1" in output and "listening on 80" in output


@requires_programs("docker")
async def test_configured_writable_socket_is_reachable(docker_engine, run_line, socket_directory, tmp_path):
    writable = (str(socket_directory / "docker.sock"),)
    line = f"docker -H {docker_engine.url} stop web"
    assert "permission denied" in await run_line(line)
    assert await run_line(line, writable=writable) == "web\n"
    home = Home(tmp_path / "home")
    permissions = Launcher(home, TerminalSettings(writable=writable), Secrets(home)).get_path_permissions(tmp_path)
    assert is_configured_service("docker:read", permissions) and not is_configured_service("systemd", permissions)


@requires_programs("dbus-daemon", "systemctl")
async def test_systemd_read_grant_passes_only_reads(message_bus, run_line):
    reached_bus = "not provided by any .service files"  # the bus has no systemd, and answers so
    assert reached_bus in await run_line("systemctl --user list-units", "systemd-user:read")
    assert reached_bus in await run_line("systemctl --user stop x", "systemd-user")
    output = await run_line("systemctl --user kill x", "systemd-user:read")
    assert reached_bus not in output and "service:systemd-user" in output


def build_bus_call(member):
    fields = b""
    for code, value in ((6, b"org.freedesktop.systemd1"), (2, b"org.freedesktop.systemd1.Manager"), (3, member)):
        fields += bytes(-len(fields) % 8) + struct.pack("<B3sI", code, b"\1s", len(value)) + value + b"\0"
    return b"l\1\0\1" + struct.pack("<III", 0, 1, len(fields)) + fields + bytes(-len(fields) % 8)


async def is_passed_by_bus_filter(data):
    reader = asyncio.StreamReader()
    reader.feed_data(data)
    reader.feed_eof()
    try:
        return dbus_filter._is_reading_call(await dbus_filter._read_message(reader, 2**16))
    except ValueError, asyncio.IncompleteReadError:
        return False


async def test_corrupted_bus_call_is_never_passed():
    assert await is_passed_by_bus_filter(build_bus_call(b"ListUnits"))
    generator = random.Random(0)
    for _ in range(2_000):
        data = bytearray(build_bus_call(b"StopUnit"))
        data[generator.randrange(len(data))] = generator.randrange(256)
        assert not await is_passed_by_bus_filter(bytes(data))


async def test_filter_leaves_no_socket_behind(run_line):
    socket_path = (await run_line("echo -n $DOCKER_HOST", "docker:read")).removeprefix("unix://")
    assert socket_path.endswith("/socket") and not Path(socket_path).parent.exists()
