import signal
import socket
import subprocess
import sys

import httpx2
import pytest


@pytest.fixture
def port(harness):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = listener.getsockname()[1]
    harness.environ["API_SERVER_PORT"] = str(free_port)
    return free_port


def try_sign_in(link):
    address, _, code = link.strip().partition("#signin=")
    url = address.partition("?")[0] + "api/session"
    return httpx2.post(url, json={"code": code}, trust_env=False).status_code == 200


def test_web_starts_or_reuses_a_gateway_and_links_are_single_use(harness, port):
    ssh = {"SSH_CONNECTION": "192.0.2.1 50000 192.0.2.7 2222", "USER": "ann", "DISPLAY": ":0"}
    argv = [sys.executable, "-m", "talaria", "web"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=harness.environ | ssh, text=True, **pipes) as first:
        try:
            link = first.stdout.readline()
            assert link.startswith(f"http://127.0.0.1:{port}/#signin=")
            assert try_sign_in(link) and not try_sign_in(link)

            browser = harness.workspace / "browser"
            browser.write_text('#!/bin/sh\necho "$1" > "$0.opened"\n')
            browser.chmod(0o700)
            harness.home.get_profile_home("default").path.joinpath("profiles", "work").mkdir(parents=True)
            second = harness.run_cli("-p", "work", "web", env={"BROWSER": str(browser)})
            assert second.returncode == 0 and "/?profile=work#signin=" in second.stdout
            assert try_sign_in(browser.with_suffix(".opened").read_text()) and try_sign_in(second.stdout)
        finally:
            first.send_signal(signal.SIGINT)
        stderr = first.communicate()[1]
    assert first.returncode == 0
    assert f"ssh -N -L {port}:127.0.0.1:{port} -p 2222 ann@192.0.2.7" in stderr
    assert "new API_SERVER_KEY" in stderr and "API_SERVER_KEY=" in harness.home.env.read_text()


def test_web_prints_no_link_if_the_port_is_in_use_or_http_is_disabled(harness, port):
    with socket.create_server(("127.0.0.1", port)):
        port_in_use = harness.run_cli("web")
    assert (port_in_use.returncode, port_in_use.stdout) == (2, "") and "Another program" in port_in_use.stderr
    http_disabled = harness.run_cli("web", env={"API_SERVER_ENABLED": "false"})
    assert (http_disabled.returncode, http_disabled.stdout) == (2, "") and "API_SERVER_ENABLED" in http_disabled.stderr
