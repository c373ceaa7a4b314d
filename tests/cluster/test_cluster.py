"""The cluster as its clients and operator use it. One test runs all checks, because a cluster is slow to start."""

import asyncio
import base64
import hashlib
import hmac
import json
from functools import partial

import pytest

from support.cluster import find_free_port, wait_until
from support.messengers.telegram import FakeTelegram
from support.provider import Reply
from talaria.tenants.keys import KeyOptions
from talaria.tenants.service import TenantService

HOOK_SECRET = "a-secret-of-alices-hook"
BOT_SECRET = "the-bots-secret"
MESSAGES_PATH = "/api/conversations/c/messages"


async def list_input_texts(client, conversation="c"):
    entries = (await client.get(f"/api/conversations/{conversation}/events")).json()
    return [entry["event"]["text"] for entry in entries if entry["event"]["type"] == "input"]


async def wait_for_receipt(client, queued_response):
    """Return the receipt of the 202 `queued_response` once its request has left the queue."""

    async def get_final_receipt():
        receipt = (await client.get(queued_response.headers["location"])).json()
        return None if receipt.get("state") in ("held", None) else receipt

    return await wait_until(get_final_receipt)


async def check_requests_are_forwarded(cluster, alice):
    assert (await alice.post("/api/conversations", json={"id": "c"})).status_code in (201, 202)
    sent = await alice.post(MESSAGES_PATH, json={"text": "Мой тайный план", "wait": True})
    assert (sent.json()["outcome"]["text"], sent.json()["repeated"]) == ("A private reply.", False)
    assert "txet" in (await alice.post(MESSAGES_PATH, json={"txet": "x"})).json()["error"]["message"]
    assert (await alice.post(MESSAGES_PATH, content=b"[")).status_code == 400
    chat = {"model": "talaria", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    assert (await alice.post("/v1/chat/completions", json=chat)).text.endswith("data: [DONE]\n\n")
    assert "turn_ended" in (await alice.get("/api/conversations/c/stream?follow=false")).text
    async with cluster.create_client("bob") as bob, cluster.create_client("far") as far:
        assert (await bob.get("/api/conversations/c", headers={"x-talaria-cluster-tenant": "alice"})).status_code == 404
        assert (await far.post("/api/conversations")).json()["error"]["code"] == "wrong_source"
    assert (await alice.get("/api/questions", headers={"authorization": "Bearer tal_alice.no"})).status_code == 401
    assert (await alice.get("/cluster/archive")).status_code == 404


async def check_requests_are_queued_while_the_shard_is_down(cluster, alice, bot, start_worker):
    cluster.processes["a"][-1].terminate()
    assert await asyncio.to_thread(cluster.processes["a"][-1].wait, 60) == 0
    signature = {"x-hub-signature-256": "sha256=" + hmac.digest(HOOK_SECRET.encode(), b"built", hashlib.sha256).hex()}
    queued = [
        await alice.post(MESSAGES_PATH, json={"text": "first", "queued": True}),
        await alice.post("/api/conversations/nowhere/messages", json={"text": "astray"}),
        await alice.post(MESSAGES_PATH, json={"text": "second", "queued": True}),
        await alice.post("/hooks/ci?tenant=alice", content=b"built", headers=signature),
        await alice.post("/hooks/ci?tenant=alice", content=b"forged", headers=signature),
    ]
    assert [response.status_code for response in queued] == [202] * 5
    assert (await alice.get(queued[0].headers["location"])).json() == {"state": "held"}
    async with cluster.create_client("bob") as bob:
        assert (await bob.get(queued[0].headers["location"])).status_code == 404
    bot.send_user_message("777", "From a chat")
    for secret, status in (("wrong", 403), (BOT_SECRET, 200)):
        response = await alice.post(
            "/telegram", json=bot.last_update, headers={"x-telegram-bot-api-secret-token": secret}
        )
        assert response.status_code == status
    start_worker()
    receipts = [await wait_for_receipt(alice, response) for response in queued]
    assert [receipt.get("status", receipt["state"]) for receipt in receipts] == [
        "delivered",
        404,
        "delivered",
        "delivered",
        401,
    ]
    assert await wait_until(lambda: [message.text for message in bot.list_bot_messages("777")] == ["A private reply."])
    assert await list_input_texts(alice) == ["Мой тайный план", "first", "second"]
    assert len((await alice.get("/api/conversations?source=webhook")).json()["conversations"]) == 1


async def check_stream_survives_a_tenant_move(cluster, alice):
    entries = []

    async def follow_events():
        async with alice.stream("GET", "/api/conversations/c/stream") as response:
            async for line in response.aiter_lines():
                if line.startswith("data: ") and '"seq"' in line:
                    entries.append(json.loads(line[6:]))

    follower = asyncio.create_task(follow_events())
    conflicting_directory = cluster.get_home("b").path / "tenants" / "alice"
    conflicting_directory.mkdir()
    failed = await cluster.run_cli("cluster", "move", "alice", "b")
    assert (failed.returncode, "alice stays on a" in failed.stderr, conflicting_directory.exists()) == (
        1,
        True,
        True,
    ), failed.stderr
    conflicting_directory.rmdir()
    move_task = asyncio.create_task(cluster.run_cli("cluster", "move", "alice", "b"))
    sent = []
    while not move_task.done():
        sent.append(f"during {len(sent)}")
        assert (await alice.post(MESSAGES_PATH, json={"text": sent[-1], "queued": True})).is_success
        await asyncio.sleep(0.5)
    assert move_task.result().stdout == "alice is on b now.\n", move_task.result().stderr
    await wait_until(lambda: sum(entry["event"]["type"] == "turn_ended" for entry in entries) == 3 + len(sent))
    follower.cancel()
    assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
    assert [entry["event"]["text"] for entry in entries if entry["event"]["type"] == "input"][3:] == sent
    with TenantService(cluster.get_home("a")) as source, TenantService(cluster.get_home("b")) as target:
        assert (source.store.find_tenant("alice"), source.get_home("alice").path.exists()) == (None, False)
        assert target.vault.read_credentials("alice") == {"GITHUB_TOKEN": "alices-own-token"}
    assert list(cluster.directory.glob("*/cluster/moves/*")) == []


async def check_operator_commands(cluster):
    shards = json.loads((await cluster.run_cli("cluster", "list", "--json")).stdout)
    assert [(shard["name"], shard["state"]) for shard in shards] == [("a", "up"), ("b", "up")]
    wrong_directory = await cluster.run_cli("cluster", "shard", "a", TALARIA_HOME=str(cluster.get_home("empty").path))
    assert (wrong_directory.returncode, "belongs to another data directory" in wrong_directory.stderr) == (2, True)
    wrong_key = await cluster.run_cli("cluster", "list", TALARIA_CLUSTER_KEY=base64.b64encode(bytes(32)).decode())
    assert (wrong_key.returncode, "not the key of the cluster" in wrong_key.stderr) == (2, True), wrong_key.stderr
    with TenantService(cluster.get_home("b")) as tenant_service:
        tenant_service.delete_tenant("bob")
    registry = await cluster.connect_registry()

    async def is_unregistered():
        return not await registry.get_tenant_shard("bob")

    await wait_until(is_unregistered)


@pytest.mark.timeout(600)
async def test_cluster_forwards_queues_moves_and_encrypts_end_to_end(cluster):
    cluster.provider.set_responses(Reply("A private reply."))
    cluster.create_tenant("a", "alice")
    cluster.create_tenant("b", "bob")
    with TenantService(cluster.get_home("a")) as tenant_service:
        cluster.keys["far"] = tenant_service.keys.issue_key("alice", KeyOptions(sources=("203.0.113.0/24",))).secret
        tenant_service.vault.save_credential("alice", "GITHUB_TOKEN", "alices-own-token")
        tenant_service.link_chat("alice", "telegram:777")
        hooks = {"server": {"webhooks": {"ci": {"secret": HOOK_SECRET, "prompt": "Look."}}}}
        tenant_service.get_home("alice").config.write_text(json.dumps(hooks))
    bot = FakeTelegram()
    secret = {"TELEGRAM_WEBHOOK_SECRET": BOT_SECRET}
    hook = {"TELEGRAM_WEBHOOK_URL": "https://front.example/telegram", "TELEGRAM_WEBHOOK_PORT": str(find_free_port())}
    start_worker = partial(cluster.start_worker, "a", **bot.get_environ(), **secret, **hook)
    try:
        start_worker()
        cluster.start_worker("b")
        await cluster.start_frontend(**secret)
        await cluster.wait_until_served("alice", "bob")
        async with cluster.create_client("alice") as alice:
            await check_requests_are_forwarded(cluster, alice)
            await check_requests_are_queued_while_the_shard_is_down(cluster, alice, bot, start_worker)
            await check_stream_survives_a_tenant_move(cluster, alice)
        await check_operator_commands(cluster)
    finally:
        bot.close()
    stored = b"".join(path.read_bytes() for path in cluster.directory.glob("temporal.db*"))
    private_texts = (
        "Мой тайный план",
        "A private reply",
        "From a chat",
        cluster.keys["alice"],
        "alices-own-token",
        "telegram:777",
    )
    assert (b"tenant/alice" in stored, [text for text in private_texts if text.encode() in stored]) == (True, [])
