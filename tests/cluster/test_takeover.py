"""Two leaders on one data directory, and payload encryption. These tests need no Temporal server."""

import asyncio
import base64
import threading

import pytest
from temporalio.api.common.v1 import Payload

from support.cluster import wait_until
from support.provider import FakeProvider, Reply
from support.tenant_host import write_operator_config
from talaria.cluster.encryption import ClusterKey
from talaria.cluster.pool import ShardRuntimePool
from talaria.core import events
from talaria.core.errors import StoreError, UsageError
from talaria.store.snapshot import open_connection


@pytest.fixture
def provider(harness):
    with FakeProvider() as provider:
        write_operator_config(harness.home, provider)
        yield provider


async def test_old_leader_is_fenced_after_a_takeover(harness, provider, caplog):
    resume_old_leader = threading.Event()
    handle_completion = provider.handle_completion

    def block_first_completion(*request):
        is_first_request = not provider.requests
        response = handle_completion(*request)
        if is_first_request:
            resume_old_leader.wait(60)
        return response

    provider.handle_completion = block_first_completion
    provider.set_responses(Reply("From the old leader."), Reply("From the new leader."))
    old_pool = ShardRuntimePool(harness.home)
    old_pool.tenant_service.create_tenant("alice")
    stale_runtime = old_pool.get_runtime("tenant:alice")
    stale_runtime.create_conversation("api", id="c")
    old_pool.submit("tenant:alice", "c", events.Input("Hello"))
    await wait_until(lambda: provider.requests)
    new_pool = ShardRuntimePool(harness.home)
    try:
        runtime = new_pool.get_runtime("tenant:alice")
        await wait_until(lambda: runtime.log.find_latest("c", "turn_ended"))
        resume_old_leader.set()
        await wait_until(lambda: not stale_runtime.is_busy)
        assert [logged.event.text for logged in runtime.log.read("c") if isinstance(logged.event, events.Reply)] == [
            "From the new leader."
        ]
        assert "FencedError" in caplog.text
        with pytest.raises(StoreError, match="Another worker leads"):
            old_pool.submit("tenant:alice", "c", events.Input("More"))
    finally:
        await asyncio.gather(old_pool.close(), new_pool.close())


async def test_locked_tenant_store_does_not_block_other_tenants(harness, provider):
    pool = ShardRuntimePool(harness.home)
    try:
        for name in ("alice", "bob"):
            pool.tenant_service.create_tenant(name)
            pool.get_runtime(f"tenant:{name}")
            await pool.evict_runtime(f"tenant:{name}")
        with open_connection(pool.tenant_service.get_home("alice").database) as frozen:
            frozen.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="keeps this account's data locked"):
                pool.get_runtime("tenant:alice")
            assert pool.get_runtime("tenant:bob").create_conversation("api").id

        async def is_reopened():
            await pool.close_idle()
            return "tenant:alice" in pool.open_runtimes

        await wait_until(is_reopened)
    finally:
        await pool.close()


def create_key(byte):
    return ClusterKey(base64.b64encode(bytes([byte]) * 32).decode() + "\r\n")


async def test_payload_encryption_is_randomized_and_reversible():
    key = create_key(1)
    plaintext = Payload(data=b"my words")
    first, second = await key.encode([plaintext, plaintext])
    assert b"my words" not in first.SerializeToString()
    assert first != second
    assert await key.decode([first]) == [plaintext]


async def test_decryption_rejects_a_wrong_key_and_an_unencrypted_payload():
    plaintext = Payload(data=b"my words")
    (encrypted,) = await create_key(1).encode([plaintext])
    for key, payload in ((create_key(2), encrypted), (create_key(1), plaintext)):
        with pytest.raises(UsageError, match="not the key of the cluster"):
            await key.decode([payload])


def test_malformed_cluster_key_is_rejected():
    with pytest.raises(UsageError, match="openssl rand"):
        ClusterKey("password")
