"""An update of a tenant changes only the fields that it specifies."""

import pytest
from click.testing import CliRunner

from talaria.cli.commands.tenant import command
from talaria.core.errors import UsageError

OVERRIDES = {"month_cost": 5, "models": ["small"]}


def run_command(harness, *arguments):
    return CliRunner().invoke(command, arguments, env={"TALARIA_HOME": str(harness.home.path)})


@pytest.mark.parametrize(
    "arguments",
    [
        ("set", "ann", "--set", "month_cost="),
        ("set", "ann", "--set", "models="),
        ("set", "ann", "--set", "disk_mb=5", "--plan", ""),
        ("set", "ann", "--set", "month_cost=9", "--unset", "month_cost"),
        ("key", "create", "ann", "--source", ""),
        ("key", "create", "ann", "--model", ""),
    ],
)
async def test_blank_or_conflicting_value_is_refused(harness, host, arguments):
    before = host.tenant_service.create_tenant("ann", "pro", OVERRIDES)
    assert isinstance(run_command(harness, *arguments).exception, UsageError)
    assert host.tenant_service.get_tenant("ann") == before


async def test_command_reports_each_change(harness, host):
    host.tenant_service.create_tenant("ann", "pro", OVERRIDES)
    assert run_command(harness, "set", "ann", "--plan", "pro").stdout == "Nothing changed in the tenant ann.\n"
    result = run_command(harness, "set", "ann", "--set", "month_cost=null", "--unset", "models")
    assert result.stdout.splitlines()[1:] == [
        "- overrides.month_cost: 5 → no limit",
        '- overrides.models: ["small"] → (unset)',
    ]


async def test_route_merges_overrides(host):
    host.tenant_service.create_tenant("ann", "pro", OVERRIDES)
    result = await host.request_json(
        "PATCH /api/tenants/ann", {"overrides": {"disk_mb": 50}, "plan": None, "unset": []}
    )
    assert result["overrides"] == OVERRIDES | {"disk_mb": 50}
    assert result["changes"] == [{"field": "overrides.disk_mb", "before": None, "after": 50}]
    assert (await host.request_json("PATCH /api/tenants/ann", {"unset": ["disk_mb"]}))["overrides"] == OVERRIDES
    assert (await host.request_json("PATCH /api/tenants/ann", {"overrides": {}}))["overrides"] == {}


async def test_linking_again_keeps_the_role(harness, host):
    host.tenant_service.create_tenant("ann")
    host.tenant_service.link_chat("ann", "telegram:42", "guest")
    assert "Nothing changed" in run_command(harness, "link", "ann", "telegram:42").stdout
    assert (await host.request_json("PUT /api/tenants/ann/links/telegram:42", {}))["role"] == "guest"
    assert (await host.request_json("PUT /api/tenants/ann/links/telegram:43", {}))["role"] == "owner"


async def test_blank_credential_is_refused(host):
    host.tenant_service.create_tenant("ann")
    with pytest.raises(UsageError, match="CRM_TOKEN"):
        host.tenant_service.vault.save_credential("ann", "CRM_TOKEN", "\n")
