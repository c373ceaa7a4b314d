"""Running the command line without privileges, on a read-only mount, or under a memory limit."""

import os
import resource
import shutil
import subprocess
import sys

import pytest


def run_command(harness, prefix, arguments, **options):
    argv = [*prefix, sys.executable, "-m", "talaria", *map(str, arguments)]
    return subprocess.run(argv, env=harness.environ, cwd=harness.workspace, capture_output=True, text=True, **options)


def run_unprivileged(harness, *arguments):
    """File modes apply, even to root."""
    if os.geteuid() != 0:
        return run_command(harness, [], arguments)
    if not shutil.which("setpriv"):
        pytest.skip("as root, this needs setpriv")
    return run_command(harness, ["setpriv", "--bounding-set=-dac_override,-dac_read_search"], arguments)


def run_on_read_only_mount(harness, *arguments):
    script = 'mount --bind "$TALARIA_HOME" "$TALARIA_HOME" && mount -o remount,bind,ro "$TALARIA_HOME" && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], env=harness.environ).returncode:
        pytest.skip("needs unshare, for a read-only bind mount")
    return run_command(harness, prefix, arguments)


def run_with_read_only_modes(harness, *arguments):
    subprocess.run(["chmod", "-R", "a-w", harness.home.root], check=True)
    try:
        return run_unprivileged(harness, *arguments)
    finally:
        subprocess.run(["chmod", "-R", "u+w", harness.home.root], check=True)


def run_with_memory_limit(harness, limit_bytes, *arguments):
    if sys.platform != "linux":
        pytest.skip("RLIMIT_DATA limits memory only on Linux")
    return run_command(
        harness, [], arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
    )
