import hmac
import json
import time

import pytest
from msgspec.structs import replace

from support.tenant_host import run_tenant_host
from talaria.core.errors import TalariaError, UsageError
from talaria.core.events import Delta
from talaria.tenants.service import TenantService

CREDENTIAL_VALUE = "пароль-of-ann-0123"


def read_store_bytes(tenant_service):
    return b"".join(path.read_bytes() for path in tenant_service.root.path.glob("tenants.db-wal"))


async def test_key_secret_is_not_stored(host):
    ann = host.create_tenant_client("ann")
    assert ann.key.id.encode() in read_store_bytes(host.tenant_service) and ann.secret.encode() not in read_store_bytes(
        host.tenant_service
    )


async def test_key_is_limited_to_its_scopes(host):
    host.create_tenant_client("ann")
    reader = host.create_key_client("ann", scopes=("read",))
    assert (await reader.get("/api/account")).is_success and (await host.send_message(reader)).status_code == 403


async def test_expired_or_revoked_key_and_its_browser_session_are_rejected(host):
    ann = host.create_tenant_client("ann")
    expired = host.create_key_client("ann")
    host.tenant_service.store.save_key(replace(expired.key, expires_at=time.time() - 1))
    browser = host.create_client()
    code = (await host.request_json(f"POST /api/tenants/ann/keys/{ann.key.id}/signin"))["url"].partition("signin=")[2]
    assert (await browser.post("/api/session", json={"code": code[:43]})).status_code == 401
    browser.headers["x-talaria-proof"] = (await browser.post("/api/session", json={"code": code})).json()["proof"]
    assert (await browser.get("/api/account")).json()["tenant"] == "ann"
    assert (await browser.get("/api/tenants")).status_code == 403
    await host.request_json(f"DELETE /api/tenants/ann/keys/{ann.key.id}")
    assert [(await client.get("/api/account")).status_code for client in (ann, expired, browser)] == [401] * 3


async def test_invalid_key_options_are_rejected(host):
    host.create_tenant_client("ann")
    for options in ({"scopes": ["admin"]}, {"sources": ["nowhere"]}, {"expires_at": 5}):
        assert (await host.http.post("/api/tenants/ann/keys", json=options)).status_code == 400


@pytest.mark.parametrize("code", ["invalid_api_key", "suspended"])
async def test_open_stream_ends_when_key_is_revoked_or_tenant_is_suspended(host, code):
    ann = host.create_tenant_client("ann")
    reader = host.create_key_client("ann", scopes=("read",))
    await host.send_message(ann)
    event_bus = host.get_runtime("ann").event_bus
    async with reader.stream("GET", "/api/conversations/c/stream?after=1000") as response:
        if code == "suspended":
            await host.http.patch("/api/tenants/ann", json={"state": "suspended"})
        else:
            await host.request_json(f"DELETE /api/tenants/ann/keys/{reader.key.id}")
        event_bus.publish("c", Delta("text", "said afterwards"))
        remaining_text = (await response.aread()).decode()
    assert code in remaining_text and "said afterwards" not in remaining_text


@pytest.mark.parametrize(("proxies", "status"), [("[]", 403), ("[127.0.0.1]", 200)])
async def test_forwarded_address_is_used_only_from_trusted_proxy(harness, proxies, status):
    async with run_tenant_host(harness, f"tenants: {{enabled: true, trusted_proxies: {proxies}}}") as host:
        host.create_tenant_client("ann")
        remote_client = host.create_key_client("ann", sources=("203.0.113.0/24",))
        assert (
            await remote_client.get("/api/account", headers={"x-forwarded-for": "203.0.113.9"})
        ).status_code == status
        assert (
            await remote_client.get("/api/account", headers={"x-forwarded-for": "203.0.113.9, 192.0.2.1"})
        ).status_code == 403
        assert (await host.create_key_client("ann", sources=("127.0.0.1",)).get("/api/account")).is_success


async def test_credential_reaches_command_but_is_masked_and_encrypted(host):
    ann = host.create_tenant_client("ann")
    assert (await ann.put("/api/account/credentials/MY_TOKEN", json={"value": CREDENTIAL_VALUE})).is_success
    tool_result = await host.call_tool(ann, "terminal", command='echo "$MY_TOKEN"', needs=["secret:MY_TOKEN"])
    assert "[secret:MY_TOKEN]" in tool_result and CREDENTIAL_VALUE.encode() not in read_store_bytes(host.tenant_service)
    for name in ("LD_PRELOAD", "HTTPS_PROXY", "SEARXNG_URL", "BASH_ENV", "PATH"):
        assert (await ann.put(f"/api/account/credentials/{name}", json={"value": "x"})).status_code == 400


async def test_tenant_webhook_is_verified_with_tenant_credential(host):
    ann = host.create_tenant_client("ann")
    host.tenant_service.vault.save_credential("ann", "HOOK_SECRET", "s" * 20)
    hooks = {"push": {"secret": "${HOOK_SECRET}", "prompt": "Look"}}
    host.tenant_service.get_home("ann").config.write_text(json.dumps({"server": {"webhooks": hooks}}))
    signature_header = {"x-hub-signature-256": "sha256=" + hmac.digest(b"s" * 20, b"{}", "sha256").hex()}
    responses = [
        await host.anonymous.post(f"/hooks/push?tenant={name}", content=b"{}", headers=signature_header)
        for name in ("ann", "bob")
    ]
    assert [response.status_code for response in responses] == [202, 401]
    assert (await ann.get(f"/api/conversations/{responses[0].json()['conversation']}")).is_success


@pytest.fixture
def tenant_service(harness):
    with TenantService(harness.home) as tenant_service:
        for name in ("ann", "bob"):
            tenant_service.create_tenant(name)
            tenant_service.vault.save_credential(name, "A_KEY", CREDENTIAL_VALUE + name)
        yield tenant_service


def test_rotation_replaces_master_key_and_survives_interruption(tenant_service, monkeypatch):
    vault = tenant_service.vault
    old_key = tenant_service.vault.master_key_file.read_text()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(tenant_service, "record_audit", lambda *_, **__: 1 / 0)
        vault.rotate_master_key()
    assert vault.read_credentials("ann") == {"A_KEY": CREDENTIAL_VALUE + "ann"}
    assert vault.rotate_master_key() == 2 and len(vault.master_key_file.read_text().split()) == 1
    assert (
        vault.read_credentials("bob") == {"A_KEY": CREDENTIAL_VALUE + "bob"}
        and vault.master_key_file.stat().st_mode & 0o077 == 0
    )
    vault.master_key_file.write_text(old_key)
    with pytest.raises(TalariaError, match="not the one that encrypted"):
        vault.read_credentials("ann")
    vault.master_key_file.unlink()
    with pytest.raises(TalariaError, match="is missing"):
        vault.save_credential("ann", "B_KEY", "x")


def test_ciphertext_copied_to_another_tenant_cannot_be_decrypted(tenant_service):
    store = tenant_service.store
    store.save_credential("bob", "A_KEY", store.get_credentials("ann")["A_KEY"])
    with pytest.raises(TalariaError, match="damaged"):
        tenant_service.vault.read_credentials("bob")
    store.save_data_key("bob", store.get_data_key("ann"))
    with pytest.raises(TalariaError, match="not the one"):
        tenant_service.vault.read_credentials("bob")


@pytest.mark.parametrize(
    "arguments",
    [
        ("../x",),
        ("x", "gold"),
        ("x", "", {"disk": 1}),
        ("x", "", {"allow": ["all"]}),
        ("x", "", {"disabled_tools": ["brwoser"]}),
    ],
)
def test_invalid_tenant_is_not_created(tenant_service, arguments):
    with pytest.raises(UsageError):
        tenant_service.create_tenant(*arguments)
    assert len(tenant_service.store.list_tenants()) == len(list(tenant_service.tenants_directory.iterdir())) == 2
