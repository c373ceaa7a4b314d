"""Each charge is billed exactly once, under the plan at that time, across deletions, exports and moves."""

import csv
import subprocess
import sys
import time
from contextlib import closing

import pytest

from talaria.config.home import Home
from talaria.core.errors import UsageError
from talaria.core.events import Actor, Usage
from talaria.gateway.dedicated_migration import dedicate_tenant
from talaria.store.database import Database
from talaria.store.ledger import Charge, Ledger
from talaria.tenants import billing, reports
from talaria.tenants.archive import export_tenant, import_tenant
from talaria.tenants.service import TenantService

KILL_DURING_DELETE = """
import os, pathlib, sys
from talaria.config.home import Home
from talaria.store.billing import BillingRecords
from talaria.store.tenants import TenantStore
from talaria.tenants.service import TenantService

owner, method = {
    "archiving": (BillingRecords, "set_cursor"),
    "unregistering": (TenantStore, "remove_tenant"),
    "renaming": (pathlib.Path, "rename"),
    "erasing": (TenantService, "retire_tenant"),
}[sys.argv[2]]
original = getattr(owner, method)
setattr(owner, method, lambda *arguments, **options: (original(*arguments, **options), os._exit(9)))
TenantService(Home(pathlib.Path(sys.argv[1]))).delete_tenant("ann")
"""


@pytest.fixture
def tenant_service(harness):
    with TenantService(harness.home) as tenant_service:
        tenant_service.create_tenant("ann", "free")
        add_charge(tenant_service, 1)
        tenant_service.update_tenant("ann", plan="pro")
        add_charge(tenant_service, 2)
        yield tenant_service


@pytest.fixture
def other_server(tmp_path):
    with TenantService(Home(tmp_path / "other")) as tenant_service:
        yield tenant_service


def add_charge(tenant_service, cost, name="ann"):
    usage = Usage(input=10, output=1, cost=cost)
    charge = Charge(
        time.time(), reports.get_today(tenant_service), "", "private-topic", "chat", "p", "m", "settings", usage
    )
    with closing(Database(tenant_service.get_home(name).database)) as db:
        Ledger(db, tenant_service.settings.spending).add_charge(charge)


def get_costs(tenant_service):
    names = billing.list_billed_tenants(tenant_service)
    bills = [bill for name in names for bill in billing.build_bills(tenant_service, name)]
    return [(bill.tenant, bill.plan, bill.total.cost) for bill in bills if bill.total.calls]


EXPECTED_COSTS = [("ann", "free", 1), ("ann", "pro", 2)]


@pytest.mark.parametrize("grouping", ["model", "day", "month", "purpose"])
def test_csv_is_the_same_after_deletion(harness, tenant_service, grouping):
    before = harness.run_cli("tenant", "usage", "--csv", "--by", grouping).stdout
    rows = [(row["plan"], row["calls"], row["cost"]) for row in csv.DictReader(before.splitlines())]
    assert rows == [("free", "1", "1.00000000"), ("pro", "1", "2.00000000")]
    tenant_service.delete_tenant("ann")
    assert harness.run_cli("tenant", "usage", "Ann", "--csv", "--by", grouping).stdout == before


def test_deletion_erases_conversation_ids(tenant_service):
    assert billing.build_bills(tenant_service, "ann", grouping="conversation")[0].rows[0].name == "private-topic"
    tenant_service.delete_tenant("ann")
    assert billing.build_bills(tenant_service, "ann", grouping="conversation")[0].rows[0].name == "(erased)"
    search = subprocess.run(["grep", "-rl", "private-topic", tenant_service.root.path], capture_output=True, text=True)
    assert search.stdout == ""


def test_a_reused_name_gets_a_separate_bill(tenant_service):
    tenant_service.delete_tenant("ann")
    tenant_service.create_tenant("ann", "pro")
    add_charge(tenant_service, 4)
    assert get_costs(tenant_service) == [*EXPECTED_COSTS, ("ann", "pro", 4)]
    assert [bill.removed for bill in billing.build_bills(tenant_service, "ann")] == [True, True, False]
    assert reports.get_month_total(tenant_service, "ann").cost == 4


def test_copied_or_restored_export_is_not_billed_twice(tenant_service, tmp_path):
    export_tenant(tenant_service, "ann", archive := tmp_path / "ann.tar.gz")
    add_charge(tenant_service, 4)
    tenant_service.delete_tenant("ann")
    with pytest.raises(UsageError, match="already reports"):
        import_tenant(tenant_service, archive, with_charges=True)
    import_tenant(tenant_service, archive)
    import_tenant(tenant_service, archive, name="copy")
    add_charge(tenant_service, 8)
    assert get_costs(tenant_service) == [("ann", "free", 1), ("ann", "pro", 14)]


def test_round_trip_move_bills_each_charge_on_one_server(tenant_service, other_server, tmp_path):
    for source, target, cost in ((tenant_service, other_server, 4), (other_server, tenant_service, 8)):
        export_tenant(source, "ann", archive := tmp_path / f"{cost}.tar.gz")
        import_tenant(target, archive)
        source.delete_tenant("ann", Actor("cluster"))
        add_charge(target, cost)
    assert get_costs(tenant_service) == [("ann", "free", 1), ("ann", "pro", 10)]
    assert get_costs(other_server) == [("ann", "pro", 4)]
    assert reports.get_month_total(tenant_service, "ann").cost == 15


def test_import_with_charges_keeps_their_plans(tenant_service, other_server, tmp_path):
    export_tenant(tenant_service, "ann", archive := tmp_path / "ann.tar.gz")
    import_tenant(other_server, archive, plan="business", with_charges=True)
    add_charge(other_server, 4)
    assert get_costs(other_server) == [*EXPECTED_COSTS, ("ann", "business", 4)]


def test_charges_stay_on_source_server_after_dedication(tenant_service, tmp_path):
    dedicate_tenant(tenant_service, "ann", tmp_path / "instance", "systemd", "/opt/talaria/bin/talaria")
    assert get_costs(tenant_service) == EXPECTED_COSTS
    with TenantService(Home(tmp_path / "instance" / "data")) as instance:
        assert get_costs(instance) == []


@pytest.mark.parametrize("step", ["archiving", "unregistering", "renaming", "erasing"])
def test_kill_during_deletion_neither_loses_nor_duplicates_charges(harness, tenant_service, step):
    assert subprocess.run([sys.executable, "-c", KILL_DURING_DELETE, tenant_service.root.path, step]).returncode == 9
    assert get_costs(tenant_service) == EXPECTED_COSTS
    harness.run_cli("tenant", "delete", "ann", "--yes")
    assert get_costs(tenant_service) == EXPECTED_COSTS
    assert list(tenant_service.tenants_directory.iterdir()) == []


def test_migration_from_format_1_rebuilds_plans_and_totals_from_audit_log(harness, tenant_service):
    for name, actor in (("bob", Actor()), ("moved", Actor("cluster"))):
        tenant_service.create_tenant(name, "business")
        add_charge(tenant_service, 4, name)
        tenant_service.delete_tenant(name, actor)
    tenant_service.store.execute(
        "DROP TABLE plan_changes; DROP TABLE ledger_cursors; DROP TABLE archived_usage; PRAGMA user_version=1"
    )
    with TenantService(harness.home) as migrated:
        assert get_costs(migrated) == [*EXPECTED_COSTS, ("bob", "business", 4)]


async def test_usage_endpoint_keeps_charges_of_revoked_keys_and_deleted_conversations_and_tenants(host):
    client = host.create_tenant_client("bob", "pro")
    await host.send_message(client)
    await host.request_json("PATCH /api/tenants/bob", {"plan": "business"})
    await host.send_message(client)
    before = await host.request_json("GET /api/tenant-usage")
    assert [(bill["plan"], bill["total"]["calls"]) for bill in before] == [("pro", 1), ("business", 1)]
    assert (await client.delete("/api/conversations/c")).is_success
    await host.request_json(f"DELETE /api/tenants/bob/keys/{client.key.id}")
    await host.request_json("DELETE /api/tenants/bob")
    assert await host.request_json("GET /api/tenant-usage?tenant=bob") == [bill | {"removed": True} for bill in before]
