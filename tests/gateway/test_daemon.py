"""The gateway process, and the CLI commands that interact with it."""

import asyncio
import json
import os
import plistlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import soak
from support.messengers.telegram import ApiError
from support.polling import wait_until
from support.provider import Reply
from talaria.app.factory import create_runtime
from talaria.config.home import Home
from talaria.core.errors import TalariaError
from talaria.gateway import daemon
from talaria.gateway.service_manager import LaunchdManager, SystemdManager
from talaria.runtime.pool import RuntimePool

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_kills_lose_no_message_and_repeat_no_command(harness):
    report = soak.run_kill_test(harness, messages=24, chats=4, kill_count=3)
    assert (report["answered"], soak.find_violations(report)) == (24, {})
    assert report["commands run once"] + report["commands reported as of unknown outcome"] >= 24


@requires_linux
def test_memory_threads_and_file_descriptors_do_not_grow(harness):
    _, early, late = soak.sample_resource_usage(harness, turns=90, chats=30, batch_size=3).values()
    assert late["RSS, MiB"] - early["RSS, MiB"] < 2
    assert late["files"] <= early["files"] + 3
    assert late["threads"] <= early["threads"] + 2


@requires_linux
def test_cli_controls_running_gateway_that_opens_no_port(harness):
    with soak.GatewayProcess(harness, lambda _: Reply("Hello.")) as gateway:
        api = gateway.api
        assert (
            harness.run_cli("send", "--key", "k", "--code", input="\ufeffa_b_ *c*\r\n").stdout
            == "Sent to telegram:101.\n"
        )
        gateway.start()
        assert "already serves" in harness.run_cli("gateway", "run").stderr
        api.send_user_message(api.unknown_user, harness.run_cli("pairing", "new", "--role", "guest").stdout)
        assert "guest" in soak.poll_until(lambda: gateway.get_replies(api.unknown_user))[0]
        api.error_hooks["sendMessage"] = lambda fields: fields["chat_id"] == 5 and ApiError(400, "chat not found")
        failed = harness.run_cli("send", "-t", "telegram:5", "Hi")
        assert (failed.returncode, "chat not found" in failed.stderr) == (1, True)
        assert gateway.get_replies(api.owner) == ["a_b_ *c*"]

        def get_channel_status():
            return json.loads(harness.run_cli("gateway", "status", "--json").stdout)["parts"]["telegram"]

        assert soak.poll_until(
            lambda: (status := get_channel_status())["state"] == "connected" and "not found" in status["error"]
        )
        proc_directory = Path("/proc", str(gateway.process.pid))
        tcp_rows = (proc_directory / "net/tcp").read_text().splitlines()
        listening = {f"socket:[{row.split()[9]}]" for row in tcp_rows if row.split()[3] == "0A"}
        assert not listening & {
            os.path.realpath(fd_path).rpartition("/")[2] for fd_path in (proc_directory / "fd").iterdir()
        }
        assert harness.run_cli("gateway", "stop").stdout == "The gateway has stopped.\n"
        assert (gateway.process.wait(), get_channel_status()["state"]) == (0, "stopped")
        assert api.token not in (harness.home.logs / "talaria.log").read_text()


async def test_failed_service_is_restarted_and_idle_runtimes_are_closed(harness):
    (harness.home.path / "profiles/work").mkdir(parents=True)
    (harness.home.path / "profiles/broken").mkdir()
    (harness.home.path / "profiles/broken/config.yaml").write_text("nonsense: 1")
    pool = RuntimePool(harness.home, create_runtime=create_runtime, idle_seconds=0)
    starts = []

    async def run_flaky_service(pool):
        starts.append(1)
        if len(starts) == 1:
            raise OSError("once")
        with pool.lease_runtime("work"):
            await wait_until(lambda: not pool.open_runtimes["work"].is_busy)
            await pool.close_idle()
            starts.append("work" in pool.open_runtimes)

    task = asyncio.create_task(daemon.run_services(pool, {"flaky": run_flaky_service}))
    await wait_until(lambda: len(starts) == 3 and list(pool.open_runtimes) == ["default"])
    task.cancel()
    await asyncio.wait([task])
    await pool.close()
    assert (starts[2], pool.service_statuses["flaky"].error) == (True, "OSError('once')")
    assert "nonsense" in pool.service_statuses["profile broken"].error


def test_service_files_are_valid_and_contain_no_secret(harness, tmp_path):
    (bin_directory := tmp_path / "bin").mkdir()
    (bin_directory / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\ntest ! -e {tmp_path}/no-bus\n')
    (bin_directory / "systemctl").chmod(0o755)
    home = Home(
        tmp_path / 'my "100%" дом', harness.environ | {"PATH": str(bin_directory), "OPENAI_API_KEY": "hidden-value"}
    )
    systemd = SystemdManager(home, system=False)
    launchd = LaunchdManager(home)
    (tmp_path / "no-bus").touch()
    with pytest.raises(TalariaError, match="talaria gateway run"):
        systemd.install_service()
    assert not systemd.service_file.exists()
    (tmp_path / "no-bus").unlink()
    systemd.install_service()
    assert (tmp_path / "calls").read_text().splitlines()[-1] == f"--user enable {systemd.service_file.name}"
    assert plistlib.loads(launchd.render_service_file().encode())["EnvironmentVariables"]["TALARIA_HOME"] == str(
        home.path
    )
    assert "hidden-value" not in systemd.render_service_file() + launchd.render_service_file()
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is missing")
    result = subprocess.run(["systemd-analyze", "verify", systemd.service_file], capture_output=True, text=True)
    assert (result.returncode, systemd.service_file.name in result.stderr) == (0, False), result.stderr


@pytest.mark.real_model
@pytest.mark.timeout(3600)
def test_chat_works_with_real_local_model(harness):
    harness.environ |= {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    harness.environ["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    with soak.GatewayProcess(harness, None) as gateway:
        harness.home.config.write_text("model: {provider: local}")
        gateway.start()
        api = gateway.api
        exchanges = [
            ("What is 23 * 17?", None, "391"),
            ("Which port is set in this file?", ("a.ini", b"port = 8431"), "8431"),
        ]
        for index, (text, file, expected) in enumerate(exchanges):
            api.send_user_message(api.owner, text, file=file)
            answers = soak.poll_until(lambda index=index: gateway.get_replies(api.owner)[index:], 1500)
            print(text, answers)
            assert expected in answers[0]
        assert (bool(api.get_calls("sendMessageDraft")), api.malformed_requests) == (True, [])
        gateway.process.terminate()
        assert gateway.process.wait() == 0
