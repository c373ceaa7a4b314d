"""The files in deploy/, validated by the tools that consume them."""

import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from support import systemd_emulator
from support.namespaces import (
    FAKE_NETWORK_SCRIPT,
    load_compose_config,
    require_programs,
    run_in_namespaces,
    verify_units,
)
from talaria.cli.commands import cluster
from talaria.config import typed_yaml
from talaria.config.home import Home
from talaria.config.sections.terminal import TerminalSettings
from talaria.config.settings import Settings
from talaria.gateway.service_manager import SystemdManager
from talaria.gateway.systemd_units import render_hardened_unit
from talaria.sandbox.detection import is_mechanism_available
from talaria.sandbox.probe import probe_sandbox

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
SANDBOX_PROBE_SCRIPT = """import asyncio
from talaria.cli.commands import cluster
from talaria.config import typed_yaml
from talaria.config.settings import Settings
from talaria.config.home import Home
from talaria.config.sections.terminal import TerminalSettings
from talaria.sandbox.probe import probe_sandbox
print(asyncio.run(probe_sandbox(Home.locate(), TerminalSettings(sandbox="%s"))))"""


def test_shipped_unit_is_installed_unit_plus_hardening(tmp_path):
    shipped = (DEPLOY_DIRECTORY / "talaria.service").read_text()
    assert shipped == render_hardened_unit("talaria", ["/opt/talaria/bin/talaria"])
    plain = SystemdManager(Home(tmp_path), system=True).render_service_file().splitlines()
    assert all(line.startswith(("ExecStart=", "Environment=")) for line in set(plain) - set(shipped.splitlines()))
    (tmp_path / "talaria.service").write_text(shipped.replace("/opt/talaria/bin/talaria", sys.executable))
    require_programs("nft")
    verify_units(tmp_path / "talaria.service", DEPLOY_DIRECTORY / "talaria-firewall.service")


@pytest.mark.parametrize("mechanism", ["landlock", "bubblewrap"])
async def test_sandbox_works_under_hardened_unit_restrictions(harness, tmp_path, mechanism):
    require_programs("systemd-analyze")
    if not is_mechanism_available(mechanism):
        pytest.skip(f"{mechanism} does not work here")
    (state_directory := tmp_path / "state").mkdir()
    script = f'"$PYTHON" {systemd_emulator.__file__} {DEPLOY_DIRECTORY}/talaria.service {state_directory} "$CODE"'
    result = run_in_namespaces("ip link set lo up; " + script, tmp_path, CODE=SANDBOX_PROBE_SCRIPT % mechanism)
    unrestricted_checks = await probe_sandbox(harness.home, TerminalSettings(sandbox=mechanism))
    assert (result.stderr, result.stdout.strip()) == ("", str(unrestricted_checks))
    assert all(check.ok for check in unrestricted_checks if check.is_critical)


def test_compose_file_limits_resources_and_accepts_uid_and_data_directory(tmp_path):
    service = load_compose_config(DEPLOY_DIRECTORY / "compose.yaml")["services"]["talaria"]
    assert ("ports" in service, service["user"], service["read_only"]) == (False, "1000:1000", True)
    assert (int(service["mem_limit"]) < 2**30, service["cpus"] < 1, service["pids_limit"]) == (True, True, 1024)
    assert (service["security_opt"], service["cap_drop"]) == (["no-new-privileges:true"], ["ALL"])
    customized = load_compose_config(DEPLOY_DIRECTORY / "compose.yaml", TALARIA_UID="1234", TALARIA_DATA=str(tmp_path))
    service = customized["services"]["talaria"]
    assert (service["user"], service["build"]["args"]["UID"]) == ("1234:1000", "1234")
    assert [(volume["source"], volume["target"]) for volume in service["volumes"]] == [(str(tmp_path), "/data")]
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_firewall_blocks_host_and_private_networks_but_allows_internet(tmp_path):
    require_programs("ip", "nft")
    targets = "172.30.0.1:5432 172.30.0.1:11434 203.0.113.1:5432 192.168.77.2:80 203.0.113.2:80 192.168.77.2:53"
    script = f"""{FAKE_NETWORK_SCRIPT}
        echo 1 > /proc/sys/net/ipv4/ip_forward
        ip netns add box; ip link add talaria0 type bridge; ip link add leg type veth peer name eth0 netns box
        ip link set leg master talaria0 up; ip addr add 172.30.0.1/24 dev talaria0; ip link set talaria0 up
        ip -n box addr add 172.30.0.2/24 dev eth0; ip -n box link set eth0 up
        ip -n box route add default via 172.30.0.1
        ip -n world route add 172.30.0.0/24 via 203.0.113.1
        listen "" "5432 11434"; listen "ip netns exec world" "80 53"; listen "ip netns exec box" 8642
        look() {{
            reach "ip netns exec box" {targets}; reach "" 172.30.0.2:8642; reach "ip netns exec world" 172.30.0.2:8642
        }}
        look
        nft -f {DEPLOY_DIRECTORY}/firewall.nft; nft -f {DEPLOY_DIRECTORY}/firewall.nft
        nft add element inet talaria allowed {{ 172.30.0.1 . 11434 }}
        look"""
    result = run_in_namespaces(script, tmp_path)
    port_states = result.stdout.split()[1::2]
    assert (result.stderr, port_states[:8]) == ("", ["open"] * 8)
    assert port_states[8:] == ["blocked", "open", "blocked", "blocked", "open", "open", "open", "blocked"]


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("touch data", "is a file"),
        ("mkdir data; mount --bind data data; mount -o remount,bind,ro data", "mounted read-only"),
        ("mkdir data; mount -t tmpfs t data; export TALARIA_NEEDS_VOLUME=1", "No volume is mounted"),
        ("mkdir -p data/.env", ".env is a directory"),
        ("mkdir data; touch db data/state.db; mount --bind db data/state.db", "mounted alone"),
        ("mkdir -p data/.talaria; touch data/.talaria/state.db", "holds no data"),
        ("mkdir data; touch data/state.db; chown 7 data/state.db; AS='setpriv --bounding-set=-all'", "to user 7"),
        ("mkdir -m 700 data; chown 7 data; AS='setpriv --bounding-set=-all'", "to user 7"),
    ],
)
def test_invalid_data_directory_is_reported_at_startup(tmp_path, setup, cause):
    (directory := tmp_path / "моя папка").mkdir()
    script = f'{setup}; TALARIA_HOME="$PWD/data" timeout 20 $AS "$PYTHON" -m talaria gateway run'
    result = run_in_namespaces(script, directory, TALARIA_NO_DISCOVERY="1", HOME=str(tmp_path), LANG="C.UTF-8")
    assert (result.returncode, cause in result.stderr, result.stderr.count("\n")) == (2, True, 1), result.stderr


def test_kubernetes_manifests_match_schema_and_cli():
    directory = DEPLOY_DIRECTORY / "kubernetes"
    files = yaml.safe_load((directory / "kustomization.yaml").read_text())["resources"]
    for manifest in (manifest for file in files for manifest in yaml.safe_load_all((directory / file).read_text())):
        kubernetes_validate.validate(manifest, "1.34", strict=True)
        for container in manifest.get("spec", {}).get("template", {}).get("spec", {}).get("containers", ()):
            _, subcommand, *arguments = container["args"]
            cluster.command.commands[subcommand].make_context(subcommand, arguments)
    assert typed_yaml.parse_yaml((directory / "config.yaml").read_text(), Settings, "config.yaml").tenants.enabled
