import gzip
import io
import os
import tarfile

import pytest

from support.tenant_host import write_operator_config
from talaria.config.home import Home
from talaria.core.errors import TalariaError, UsageError
from talaria.core.events import Input
from talaria.maintenance import backup, profiles, restore
from talaria.tenants.archive import export_tenant, import_tenant
from talaria.tenants.pool import TenantRuntimePool
from talaria.tenants.service import TenantService


@pytest.fixture
async def ann(host):
    client = host.create_tenant_client("ann", month_cost=7)
    host.tenant_service.link_chat("ann", "telegram:42")
    host.tenant_service.vault.save_credential("ann", "GITHUB_TOKEN", "anns-own-token-123")
    await host.call_tool(
        client, "terminal", command="mkdir empty; echo true >run.sh; chmod +x run.sh; ln -s /etc/hosts link"
    )
    return client


async def test_imported_tenant_keeps_its_data_and_runs_in_new_directory(host, ann, tmp_path):
    export_tenant(host.tenant_service, "ann", tmp_path / "ann.tgz", include_secrets=True)
    write_operator_config(root := Home(tmp_path / "other"), host.provider)
    pool = TenantRuntimePool(root)
    target_service = pool.tenant_service
    assert import_tenant(target_service, tmp_path / "ann.tgz").overrides == {"month_cost": 7}
    assert target_service.keys.find_by_secret(ann.secret).tenant == "ann"
    assert target_service.store.find_link("telegram:42").tenant == "ann"
    assert target_service.vault.read_credentials("ann") == {"GITHUB_TOKEN": "anns-own-token-123"}
    assert target_service.vault.master_key_file.read_bytes() != host.tenant_service.vault.master_key_file.read_bytes()
    runtime = pool.get_runtime("tenant:ann")
    workspace = target_service.get_home("ann").workspace
    assert os.access(workspace / "run.sh", os.X_OK) and (workspace / "empty").is_dir()
    assert str((workspace / "link").readlink()) == "/etc/hosts"
    assert runtime.conversations.get("c").workspace == str(workspace)
    assert (await runtime.submit_and_wait("c", Input("Still there?"))).ok
    assert "run.sh" in str(host.provider.requests[-1].body)
    with pytest.raises(TalariaError, match="exists"):
        import_tenant(target_service, tmp_path / "ann.tgz")
    import_tenant(target_service, tmp_path / "ann.tgz", name="copy")
    assert not target_service.keys.list_keys("copy") and not target_service.store.list_links("copy")
    assert sorted(path.name for path in target_service.tenants_directory.iterdir()) == ["ann", "copy"]
    await pool.close()


async def test_export_omits_secrets_and_symlink_targets_and_imports_as_profile(host, ann, tmp_path):
    host.create_tenant_client("bob")
    (host.tenant_service.get_home("bob").workspace / "plans.txt").write_text("bobs-plans")
    (host.tenant_service.get_home("ann").workspace / "bob").symlink_to(host.tenant_service.get_home("bob").workspace)
    (archive_path := tmp_path / "ann.tgz").write_bytes((await host.http.get("/api/tenants/ann/export")).content)
    with tarfile.open(archive_path) as archive:
        archive_content = b"".join(archive.extractfile(member).read() for member in archive if member.isreg())
    assert b"run.sh" in archive_content
    assert not any(text.encode() in archive_content for text in ("bobs-plans", "anns-own-token", ann.secret, "5f1c9e"))
    assert (profiles.import_profile(Home(tmp_path / "own"), archive_path).workspace / "run.sh").read_text() == "true\n"


@pytest.mark.parametrize("name", ["ann/../../out", "/ann/out", "ann/workspace/no-manifest"])
def test_invalid_archive_is_rejected_without_leftovers(harness, tmp_path, name):
    with tarfile.open(archive_path := tmp_path / "bad.tgz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with TenantService(harness.home) as tenant_service:
        with pytest.raises(UsageError, match="Cannot import"):
            import_tenant(tenant_service, archive_path)
        assert not list(tenant_service.tenants_directory.iterdir()) and not tenant_service.store.list_tenants()


def test_oversized_header_is_rejected_before_it_is_read(harness, tmp_path):
    header = tarfile.TarInfo("ann/name")
    header.type = tarfile.GNUTYPE_LONGNAME
    header.size = 2**40
    (archive_path := tmp_path / "bad.tgz").write_bytes(gzip.compress(header.tobuf(tarfile.GNU_FORMAT) + bytes(2048)))
    with TenantService(harness.home) as tenant_service, pytest.raises(UsageError, match="header is larger"):
        import_tenant(tenant_service, archive_path)


async def test_a_backup_of_a_running_server_restores_tenants_keys_and_credentials(host, ann, tmp_path):
    assert "tenants/ann" in backup.create_backup(host.tenant_service.root.path, tmp_path / "all.zip").homes
    restore.restore_backup(tmp_path / "all.zip", tmp_path / "restored", replace=False)
    pool = TenantRuntimePool(Home(tmp_path / "restored"))
    assert pool.tenant_service.keys.find_by_secret(ann.secret)
    runtime = pool.get_runtime("tenant:ann")
    assert runtime.secrets.get("GITHUB_TOKEN") == "anns-own-token-123"
    assert runtime.conversations.get("c").workspace == str(tmp_path / "restored/tenants/ann/workspace")
    await pool.close()
