"""The hosts that a code skill or a local MCP server can reach. Every server is on loopback and belongs to the test."""

import pytest

from support.fake_services import FakeSite
from support.scripted import make_call
from talaria.config.sections.mcp import McpServer
from talaria.core.errors import UsageError
from talaria.tools.mcp.launch_spec import build_launch_spec

SKILL_CODE = """import urllib.request
def run(url):
    return urllib.request.urlopen(url).read().decode()
"""


@pytest.fixture(autouse=True)
async def _runtime(harness):
    if not harness.open_runtime().launcher.can_check_connections():
        pytest.skip("needs a sandbox with the egress proxy")


@pytest.fixture
def sites():
    with FakeSite() as listed_site, FakeSite() as other_site:
        yield listed_site, other_site


async def test_skill_reaches_only_the_hosts_in_its_manifest(harness, sites):
    listed_site, other_site = sites
    (directory := harness.home.skills / "probe").mkdir(parents=True)
    (directory / "skill.py").write_text(SKILL_CODE)
    (directory / "manifest.yaml").write_text(
        "name: probe\nversion: '1'\ndescription: Probe.\ninputs: {url: {type: string}}\n"
        f"permissions: {{hosts: ['{listed_site.url.removeprefix('http://')}']}}"
    )
    calls = [make_call("skill_run", name="probe", arguments={"url": site.url}) for site in sites]
    harness.open_runtime(make_call("skill_view", name="probe"), *calls, "Done.")
    await harness.run_turn(allow=["host:127.0.0.1"])
    assert (len(listed_site.requests), len(other_site.requests)) == (1, 0)


async def test_mcp_server_reaches_only_the_hosts_in_allow(harness, sites, caplog):
    listed_site, other_site = sites
    settings = McpServer(
        command="curl",
        args=("-s", listed_site.url, other_site.url),
        allow=(listed_site.url.replace("http://", "host:"),),
    )
    process = await harness.runtime.launcher.run(build_launch_spec(harness.runtime, "probe", settings))
    assert process.stdout == b"ok" and not other_site.requests
    assert f"add {other_site.url.replace('http://', 'host:')} to mcp_servers.probe.allow" in caplog.text


async def test_mcp_server_reaches_an_index_with_packages(harness, sites):
    index, other_site = sites
    harness.environ["PIP_INDEX_URL"] = f"{index.url}/simple"
    runtime = harness.open_runtime()
    settings = McpServer(command="curl", args=("-s", index.url, other_site.url), allow=("packages",))
    assert (await runtime.launcher.run(build_launch_spec(runtime, "probe", settings))).stdout == b"ok"


@pytest.mark.parametrize("grant", ["packages", "host:example.com"])
async def test_confined_home_gives_an_mcp_server_only_what_its_rules_allow(harness, grant):
    settings = McpServer(command="true", allow=(grant,))
    with pytest.raises(UsageError, match="confined"):
        build_launch_spec(harness.open_runtime(config="terminal: {confined: true}"), "probe", settings)
    runtime = harness.open_runtime(config=f"terminal: {{confined: true}}\napprovals: {{allow: ['{grant}']}}")
    assert build_launch_spec(runtime, "probe", settings).network_access
