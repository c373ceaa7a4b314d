"""One network configuration for every client. squid and dante are real, and every destination is on loopback."""

import json
import plistlib
import ssl
import subprocess
import sys

import aiohttp
import httpx2
import pytest
from aiohttp import web

from support.provider import MODEL, FakeProvider, Reply
from support.proxy_servers import find_free_port, require_programs
from support.tenant_host import run_tenant_host
from talaria.channels import env_options
from talaria.config.secrets import Secrets
from talaria.config.sections.models import ModelSettings
from talaria.core.errors import UsageError
from talaria.gateway.service_manager import LaunchdManager
from talaria.maintenance.doctor.home import check_permissions
from talaria.maintenance.doctor.network import check_network
from talaria.maintenance.secret_files import redact_config
from talaria.sandbox.grants import Grants
from talaria.sandbox.launcher import LaunchSpec
from talaria.util import http_client, proxies
from talaria.util.aiohttp_connector import ProxyRoutingConnector
from talaria.util.http_transport import select_proxy

PROXY_WITH_PASSWORD = "http://user:hidden-password@127.0.0.1:9"


@pytest.fixture
def provider():
    with FakeProvider() as provider:
        provider.set_responses(Reply("Hello."))
        yield provider


@pytest.fixture
async def tls_server(tmp_path):
    """Yield the port and the certificate file of a server that echoes one WebSocket message at /socket."""
    require_programs("openssl")
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=good.test "
        "-addext subjectAltName=DNS:good.test,DNS:localhost -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    async def handle_request(request):
        if request.path != "/socket":
            return web.Response(text="hello")
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str())
        return socket

    runner = web.ServerRunner(web.Server(handle_request), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    yield runner.addresses[0][1], tmp_path / "cert.pem"
    await runner.cleanup()


def build_config(base_url, settings=(), **model):
    defaults = {"provider": "custom", "name": MODEL, "base_url": base_url, "context_length": 32_000, "retries": 0}
    return json.dumps({"model": defaults | model, **dict(settings)})


@pytest.mark.parametrize(
    ("environ", "dotenv", "expected"),
    [
        ({"https_proxy": "http://shell:1"}, "", "http://shell:1"),
        ({"https_proxy": "http://shell:1"}, "HTTPS_PROXY=file:1", "http://file:1"),
        ({"HTTPS_PROXY": "http://shell:1"}, "all_proxy=socks5://file:1", "socks5://file:1"),
        ({"HTTPS_PROXY": "http://shell:1"}, "NO_PROXY=x.test; .a.test", None),
        ({"no_proxy": "a.test"}, "HTTPS_PROXY=file:1", None),
        ({}, "P=http://file:1\nHTTPS_PROXY=${P}", "http://file:1"),
    ],
)
def test_dotenv_overrides_environment_in_either_case_and_for_all_profiles(harness, environ, dotenv, expected):
    harness.environ |= environ
    harness.home.env.write_text(dotenv)
    (harness.home.path / "profiles/work").mkdir(parents=True)
    for home in (harness.home, harness.home.get_profile_home("work")):
        assert select_proxy(httpx2.URL("https://a.test"), Secrets(home).network_environ) == expected


@pytest.mark.parametrize(("scheme", "is_enabled"), [("http", True), ("socks5", True), ("socks5h", False)])
def test_node_proxy_support_is_enabled_only_for_schemes_that_node_accepts(harness, scheme, is_enabled):
    harness.home.env.write_text(f"ALL_PROXY={scheme}://proxy.test:1")
    assert ("NODE_USE_ENV_PROXY" in Secrets(harness.home).network_environ) == is_enabled


def test_proxy_with_undefined_reference_is_not_bypassed(harness):
    harness.home.env.write_text("HTTPS_PROXY=${MISSING}")
    with pytest.raises(UsageError, match="MISSING"):
        _ = Secrets(harness.home).network_environ


async def test_model_uses_dotenv_proxy_and_errors_name_the_proxy(harness, provider, squid_url):
    config = build_config(provider.base_url.replace("127.0.0.1", "good.test"))
    harness.home.env.write_text(f"http_proxy={squid_url}")
    harness.open_runtime(config=config, real=True)
    assert (await harness.run_turn()).text == "Hello."
    assert "squid" in provider.requests[-1].headers["via"]
    harness.home.env.write_text(f"http_proxy={squid_url.replace('s3cret', 'wrong')}")
    harness.open_runtime(config=config, real=True)
    reason = (await harness.run_turn()).reason
    assert "407" in reason and "through the proxy http://127.0.0.1:" in reason and "wrong" not in reason


async def test_model_proxy_overrides_variables(harness, provider, dante_url):
    harness.home.env.write_text(f"ALL_PROXY={PROXY_WITH_PASSWORD}\nMODEL_PROXY={dante_url}")
    harness.open_runtime(config=build_config(provider.base_url, proxy="${MODEL_PROXY}"), real=True)
    assert (await harness.run_turn()).text == "Hello."
    harness.open_runtime(config=build_config(provider.base_url, proxy=f"127.0.0.1:{find_free_port()}"), real=True)
    assert "through the proxy" in (await harness.run_turn()).reason


async def test_direct_bypasses_variables_and_is_inherited_only_by_the_same_endpoint(harness, provider, monkeypatch):
    monkeypatch.setattr(proxies, "is_loopback", lambda host: False)
    harness.home.env.write_text(f"ALL_PROXY={PROXY_WITH_PASSWORD}\nSLACK_PROXY=direct")
    runtime = harness.open_runtime(config=build_config(provider.base_url, proxy="direct"), real=True)
    assert (await harness.run_turn()).text == "Hello."
    for base_url, expected in ((provider.base_url, "direct"), ("http://other.test/v1", "")):
        assert runtime.models.create_endpoint(ModelSettings("custom", "m", base_url)).settings.proxy == expected
    for name, expected in (("SLACK_PROXY", None), ("MAX_PROXY", PROXY_WITH_PASSWORD)):
        environ = env_options.build_proxy_environ(runtime, name)
        assert select_proxy(httpx2.URL("https://a.test"), environ) == expected


@pytest.mark.parametrize(("fixture", "host"), [("squid_url", "good.test"), ("dante_url", "localhost")])
async def test_https_and_websockets_pass_through_proxy(harness, tls_server, request, monkeypatch, fixture, host):
    monkeypatch.setattr(proxies, "is_loopback", lambda host: False)
    port, certificate = tls_server
    harness.home.env.write_text(f"ALL_PROXY={request.getfixturevalue(fixture)}\nNODE_EXTRA_CA_CERTS={certificate}")
    environ = Secrets(harness.home).network_environ | {"no_proxy": " "}
    async with http_client.create_client(environ) as client:
        assert (await client.get(f"https://{host}:{port}")).text == "hello"
    async with aiohttp.ClientSession(connector=ProxyRoutingConnector(environ)) as session:
        async with session.ws_connect(f"wss://{host}:{port}/socket") as socket:
            await socket.send_str("echo")
            assert await socket.receive_str() == "echo"
        with pytest.raises(aiohttp.ClientConnectorError, match="the upstream proxy"):
            await session.get(f"https://{host}:{find_free_port()}")
    async with aiohttp.ClientSession(connector=ProxyRoutingConnector(environ | {"NODE_EXTRA_CA_CERTS": ""})) as session:
        with pytest.raises(aiohttp.ClientConnectorError, match="CERTIFICATE_VERIFY_FAILED"):
            await session.get(f"https://{host}:{port}")


async def test_child_processes_use_proxy_and_only_trusted_ones_see_its_password(harness, tls_server, squid_url):
    port, certificate = tls_server
    (bundle := harness.workspace / "root.pem").write_bytes(certificate.read_bytes())
    harness.home.env.write_text(f"HTTPS_PROXY={squid_url}\nSSL_CERT_FILE={bundle}\nHF_ENDPOINT=https://mirror.test")
    runtime = harness.open_runtime()
    argv = ["sh", "-c", f"curl -sS https://good.test:{port}; env"]
    for is_trusted in (True, False):
        launch = LaunchSpec(argv, harness.workspace, grants=Grants(network=True), trusted=is_trusted)
        output = (await runtime.launcher.run(launch)).stdout.decode()
        assert output.startswith("hello") and f"GIT_SSL_CAINFO={bundle}" in output
        assert ("s3cret" in output) == (is_trusted or not runtime.launcher.can_check_connections())
    assert runtime.secrets.download_environ["HF_ENDPOINT"] == "https://mirror.test"


async def test_doctor_names_the_failing_hop(harness, tls_server, squid_url, dante_url):
    port, certificate = tls_server
    unused_port = find_free_port()
    cases = [
        (squid_url, f"good.test:{port}", certificate, "ok", f"connects to good.test:{port}"),
        (dante_url, f"localhost:{port}", certificate, "ok", f"connects to localhost:{port}"),
        (squid_url, f"good.test:{port}", "", "fail", "but TLS fails"),
        (squid_url, f"blocked.test:{port}", "", "fail", "does not connect to blocked.test"),
        (dante_url, f"127.0.0.1:{unused_port}", "", "fail", "connection refused"),
        (squid_url.replace("s3cret", "wrong"), f"good.test:{port}", "", "fail", "rejects the user name or password"),
        (squid_url.rpartition("@")[2], f"good.test:{port}", "", "fail", "requires a user name and password"),
        (squid_url.replace("%2F", "/"), f"good.test:{port}", "", "fail", "percent-encoded"),
        (dante_url.replace("socks5", "http"), f"good.test:{port}", "", "fail", "opened no tunnel"),
        (f"http://127.0.0.1:{unused_port}", f"good.test:{port}", "", "fail", "cannot connect to the proxy"),
    ]
    for proxy, authority, ca_file, expected_level, expected_text in cases:
        config = build_config(f"https://{authority}/v1", proxy=proxy, ca_file=str(ca_file))
        runtime = harness.open_runtime(config=config, real=True)
        [diagnostic] = [item async for item in check_network(runtime, offline=False, timeout=30)]
        assert diagnostic.level == expected_level and expected_text in diagnostic.text
        assert "model.proxy" in diagnostic.text and "s3cret" not in diagnostic.text


async def test_proxy_password_in_config_is_reported_and_not_exported(harness):
    runtime = harness.open_runtime(config="model: {proxy: 'user:hidden-password@proxy.test:1'}")
    assert "config.yaml holds a key" in [diagnostic.text async for diagnostic in check_permissions(runtime)]
    assert b"${MODEL_PROXY}" in redact_config(harness.home, Secrets(harness.home), [])


async def test_tenant_uses_operator_proxy_but_cannot_read_or_set_one(harness, monkeypatch):
    harness.environ["HTTPS_PROXY"] = PROXY_WITH_PASSWORD
    async with run_tenant_host(harness) as host:
        host.create_tenant_client("acme")
        runtime = host.get_runtime("acme")
        assert runtime.secrets.network_environ["https_proxy"] == PROXY_WITH_PASSWORD
        assert runtime.secrets.get("HTTPS_PROXY") is None
        section = ModelSettings("custom", MODEL, host.provider.base_url, runtime.settings.model.api_key, proxy="direct")
        with pytest.raises(UsageError, match="Your plan has no model"):
            runtime.models.create_endpoint(section)
        host.create_tenant_client("other")
        (runtime.home.path.with_name("other") / "config.yaml").write_text("model: {proxy: direct}")
        with pytest.raises(UsageError, match="model"):
            host.get_runtime("other")


@pytest.mark.skipif(sys.platform != "linux", reason="uses a systemctl stub")
def test_install_saves_shell_proxy_in_dotenv_and_not_in_unit(harness, tmp_path):
    (tmp_path / "systemctl").write_text("#!/bin/sh\n")
    (tmp_path / "systemctl").chmod(0o755)
    harness.home.env.write_text("HTTP_PROXY=http://file:1\n")
    shell = {"https_proxy": PROXY_WITH_PASSWORD, "http_proxy": "http://shell:1", "no_proxy": "a.test"}
    # As root, the command would install a system unit.
    script = "import os; os.geteuid = lambda: 1000; from talaria.__main__ import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "gateway", "install"],
        env=harness.environ | shell | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "Saved this shell's HTTPS_PROXY, NO_PROXY" in result.stdout, result.stderr
    unit = (harness.user_home / ".config/systemd/user/talaria.service").read_text()
    assert "hidden-password" not in unit + result.stdout + result.stderr
    expected = {"HTTP_PROXY": "http://file:1", "HTTPS_PROXY": PROXY_WITH_PASSWORD, "NO_PROXY": "a.test"}
    assert Secrets(harness.home).stored == expected
    assert harness.home.env.stat().st_mode & 0o077 == 0


def test_launchd_does_not_restart_a_misconfigured_gateway(harness):
    agent = plistlib.loads(LaunchdManager(harness.home).render_service_file().encode())
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    assert agent["StandardErrorPath"] == str(harness.home.logs / "launchd.log")
    harness.home.config.write_text("nonsense: 1")
    result = harness.run_cli("gateway", "run", env=agent["EnvironmentVariables"])
    assert result.returncode == 0 and "nonsense" in result.stderr
    assert harness.run_cli("gateway", "run").returncode == 2
