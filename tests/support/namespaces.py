"""Runs scripts in their own network and mount namespaces, so that they do not affect the host."""

import json
import os
import shutil
import subprocess
import sys

import pytest

# Simulates a private-network neighbor (192.168.77.2) and an internet server (203.0.113.2) inside the namespace.
FAKE_NETWORK_SCRIPT = """
mkdir -p /run/netns; mount -t tmpfs netns /run/netns
ip link set lo up
ip netns add world
ip link add uplink type veth peer name eth0 netns world
ip addr add 203.0.113.1/24 dev uplink; ip addr add 192.168.77.1/24 dev uplink; ip link set uplink up
for address in 203.0.113.2 192.168.77.2; do ip -n world addr add $address/24 dev eth0; done
ip -n world link set eth0 up
"""
_LISTEN_SCRIPT = """import socket, sys, time
held = [socket.create_server(("", int(port))) for port in sys.argv[2:]]
open(sys.argv[1], "w")
time.sleep(60)"""
_CONNECT_SCRIPT = """import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    try:
        socket.create_connection((host, int(port)), 2)
        print(target, "open")
    except OSError:
        print(target, "blocked")"""
_SHELL_FUNCTIONS = """
listen() { flag=$(mktemp -u -p .); $1 "$PYTHON" -Ic "$SERVE" $flag $2 & until [ -e $flag ]; do sleep 0.02; done; }
reach() { inside=$1; shift; $inside "$PYTHON" -Ic "$REACH" "$@"; }
"""


def require_programs(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"{', '.join(missing)} is missing")


def run_in_namespaces(script, working_directory, **environ):
    """Run the shell `script` in new namespaces. All its processes are killed when it exits.

    In the script, `listen PREFIX PORTS` starts a server, and `reach PREFIX HOST:PORT...` tests connections.
    """
    require_programs("unshare")
    argv = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*argv, "true"], capture_output=True).returncode:
        pytest.skip("making namespaces needs root")
    environ |= {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "SERVE": _LISTEN_SCRIPT, "REACH": _CONNECT_SCRIPT}
    return subprocess.run(
        [*argv, "sh", "-ec", _SHELL_FUNCTIONS + script],
        env=environ,
        cwd=working_directory,
        capture_output=True,
        text=True,
    )


def load_compose_config(file, **environ):
    """Return `file` as Compose resolves it. `config` needs no engine, so DOCKER_HOST is a nonexistent socket."""
    environ |= {"PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{file.parent}/no-engine"}
    for program in (["docker-compose"], ["docker", "compose"]):
        if (
            shutil.which(program[0])
            and not subprocess.run([*program, "version"], env=environ, capture_output=True).returncode
        ):
            result = subprocess.run(
                [*program, "-f", file, "config", "--format", "json"], env=environ, capture_output=True
            )
            assert (result.returncode, result.stderr) == (0, b"")
            return json.loads(result.stdout)
    pytest.skip("Docker Compose is missing")


def verify_units(*files):
    require_programs("systemd-analyze")
    result = subprocess.run(["systemd-analyze", "verify", *files], capture_output=True, text=True)
    assert (result.returncode, [line for line in result.stderr.splitlines() if "talaria" in line]) == (0, [])
