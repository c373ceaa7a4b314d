"""The network permissions of a tenant plan."""

import pytest
from msgspec import convert

from talaria.config.sections.tenants import TenantPlan
from talaria.config.settings import Settings
from talaria.tenants.settings import build_tenant_settings


def test_tenant_inherits_operator_package_indexes(tmp_path):
    operator = convert({"approvals": {"package_indexes": ["index.test"], "allow": ["all"]}}, Settings)
    settings = build_tenant_settings(operator, TenantPlan(allow=("packages",)), Settings(), (), tmp_path)
    assert settings.approvals.package_indexes == ("index.test",)
    assert settings.approvals.allow == ("packages",)


@pytest.mark.parametrize("rule", ["packages", "host:example.com", "private:127.0.0.1", "network"])
def test_plan_accepts_network_rule(rule):
    assert TenantPlan(allow=(rule,)).allow == (rule,)


@pytest.mark.parametrize("rule", ["all", "unsandboxed", "service:docker", "write:/srv"])
def test_plan_rejects_other_rule_kinds(rule):
    with pytest.raises(ValueError, match="must be `packages`"):
        TenantPlan(allow=(rule,))
