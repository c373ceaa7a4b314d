"""Tests each provider against a fake server that validates requests and builds responses with its SDK's types."""

import os
import runpy
import threading
from importlib.util import find_spec
from inspect import signature
from pathlib import Path

import pytest

from support.memory import add_past_conversation, get_request_text, serve_json
from support.provider import FakeProvider
from support.scripted import make_call
from talaria.core.errors import TalariaError
from talaria.maintenance.doctor import services
from talaria.memory.service import MemoryService

CREATED_AT = "2027-01-01T00:00:00Z"


def validate_strictly(model, body):
    assert set(body) <= {field.alias or name for name, field in model.model_fields.items()}
    return model.model_validate(body)


def hindsight(stored, method, parts, body):
    from hindsight_client_api import models

    bank = stored.setdefault(parts[3], {})
    if method == "DELETE":
        return bank.pop(parts[5]) and {}
    if parts[-1] == "recall":
        validate_strictly(models.RecallRequest, body)
        return models.RecallResponse(
            results=[models.RecallResult(id=key, text=value) for key, value in bank.items()]
        ).to_dict()
    models.RetainRequest.from_dict(body)
    assert set(body["items"][0]) <= set(models.MemoryItem.model_fields)
    bank[body["items"][0]["document_id"]] = body["items"][0]["content"]
    return {}


def honcho(stored, method, parts, body):
    from honcho import api_types as types

    if len(parts) == 2:
        return stored.setdefault(validate_strictly(types.WorkspaceCreateParams, body).id, {})
    space = stored.get(parts[2], {})
    if method == "DELETE":
        del space[parts[4]]
    elif parts[-1] == "sessions":
        validate_strictly(types.SessionCreateParams, body)
    elif parts[-1] == "messages":
        space[parts[4]] = validate_strictly(types.MessageBatchCreateParams, body).messages[0].content
    else:
        validate_strictly(types.MessageSearchParams, body)
        fields = {"peer_id": "user", "session_id": "s", "created_at": CREATED_AT, "workspace_id": "w", "token_count": 1}
        return [
            types.MessageResponse(id=key, content=value, **fields).model_dump(mode="json")
            for key, value in space.items()
        ]
    return {}


def mem0(stored, method, parts, body):
    if method == "DELETE":
        return [space.pop(parts[2], None) for space in stored.values()]
    if parts[-1] == "add":
        stored.setdefault(body["user_id"], {})[body["metadata"]["talaria"]] = body["messages"][0]["content"]
        return {}
    space = stored.get(body["filters"].get("AND", [body["filters"]])[0]["user_id"], {})
    return {"results": [{"id": key, "memory": value, "metadata": {"talaria": key}} for key, value in space.items()]}


def supermemory(stored, method, parts, body):
    from supermemory import types
    from supermemory.client import Supermemory

    space = stored.setdefault(parts[1], {})
    if method == "DELETE":
        return types.DeleteDocumentsResult(count=len([space.pop(id) for id in body["ids"]]), errors=[]).dict()
    if parts[2] == "document":
        space[validate_strictly(types.DocumentInput, body).id] = body["content"]
        return {}
    assert set(body) <= set(signature(Supermemory.search).parameters)
    assert {"memory", "chunk"} <= set(types.SearchResult.model_fields)
    return {"results": [{"id": key, "chunk": value, "memory": None} for key, value in space.items()], "searchTime": 1}


async def test_mem0_requests_match_the_types_of_its_sdk(harness):
    if not (spec := find_spec("mem0")):
        pytest.skip("needs Mem0's SDK: pip install --no-deps mem0ai")
    # importing the package would start its telemetry
    types = runpy.run_path(str(Path(spec.origin).with_name("client") / "types.py"))
    stored = {}
    bodies = {}

    def answer(method, path, body, _):
        bodies[path] = body
        return 200, mem0(stored, method, path.strip("/").split("/"), body)

    with serve_json(answer) as url:
        memory = MemoryService.of(harness.open_runtime(config=f"memory: {{provider: mem0, base_url: '{url}'}}"))
        memory.get_fact_manager().add("Likes tea")
        await memory.provider_sync.send_pending()
        await memory.provider_sync.recall_facts("owner", "tea", 3)
        memory.get_fact_manager().forget_fact(1)
        await memory.provider_sync.send_pending()
    for path, name in (("add/", "Add"), ("search/", "Search"), ("", "GetAll")):
        options = {
            key: value
            for key, value in bodies[f"/v3/memories/{path}"].items()
            if key not in ("messages", "query", "user_id")
        }
        assert validate_strictly(types[f"{name}MemoryOptions"], options)


@pytest.mark.parametrize("service", [hindsight, honcho, mem0, supermemory])
async def test_facts_are_replicated_recalled_and_forgotten_per_audience(harness, service):
    stored = {}
    name = service.__name__

    def answer(method, path, body, headers):
        assert headers["Authorization"] == f"{'Token' if service is mem0 else 'Bearer'} key-12345"
        return 200, service(stored, method, path.strip("/").split("/"), body)

    harness.home.env.write_text(f"{name.upper()}_API_KEY=key-12345")
    with serve_json(answer) as url:
        config = f"memory: {{provider: {name}, base_url: '{url}', namespace: me, wait_seconds: 30}}"
        memory = MemoryService.of(harness.open_runtime(config=config))
        fact = memory.get_fact_manager().add("Likes tea").fact
        memory.get_fact_manager("telegram:2").add("Likes rum")
        await memory.provider_sync.send_pending()
        assert await memory.provider_sync.recall_facts("telegram:2", "drinks", 3) == ["Likes rum"]
        stored["me"]["theirs"] = "Prefers oolong"
        await harness.run_turn("Suggest a drink")
        assert f"[{name}] Prefers oolong" in get_request_text(harness.model.requests[0])
        memory.get_fact_manager().forget_fact(fact.id)
        await memory.provider_sync.send_pending()
        assert list(stored["me"].values()) == ["Prefers oolong"]


async def test_hanging_provider_does_not_block_turns_and_is_not_retried(harness):
    release = threading.Event()
    requests = []

    def hang_until_released(*request):
        requests.append(request)
        release.wait(60)
        return 200, {}

    with serve_json(hang_until_released) as url:
        add_past_conversation(
            harness.open_runtime(config=f"memory: {{provider: hindsight, base_url: '{url}', wait_seconds: 0.1}}"),
            "a",
            "Red bike",
        )
        try:
            for _ in range(3):
                assert (await harness.run_turn("Which bike?")).ok
            assert "Red bike" in get_request_text(harness.model.requests[0])
            assert len(requests) <= 1
            await harness.runtime.close()
        finally:
            release.set()


@pytest.mark.parametrize("name", ["hindsight", "honcho", "mem0", "supermemory"])
@pytest.mark.parametrize("answer", [(500, "down"), (200, "<html>")])
async def test_failing_provider_does_not_fail_the_turn_or_lose_the_fact(harness, name, answer):
    with serve_json(lambda *_: answer) as url:
        config = f"memory: {{provider: {name}, base_url: '{url}'}}"
        runtime = harness.open_runtime(make_call("memory", content="Likes tea"), "OK.", config=config)
        assert (await harness.run_turn("I like tea")).ok
        assert [fact.text for fact in MemoryService.of(runtime).get_fact_manager().list_facts()] == ["Likes tea"]
        await runtime.close()


async def test_unsent_facts_are_sent_after_a_restart(harness):
    stored = {}
    status = [503]

    def answer(method, path, body, _):
        return (200, mem0(stored, method, path.strip("/").split("/"), body)) if status == [200] else (503, "down")

    with serve_json(answer) as url:
        memory = MemoryService.of(
            harness.open_runtime(config=f"memory: {{provider: mem0, base_url: '{url}', namespace: me}}")
        )
        memory.get_fact_manager().add("Likes tea")
        with pytest.raises(TalariaError, match="503"):
            await memory.provider_sync.send_pending()
        await harness.runtime.close()
        status[0] = 200
        assert harness.run_cli("memory", "sync").returncode == 0
        assert list(stored["me"].values()) == ["Likes tea"]


async def test_rejected_fact_does_not_block_other_facts(harness):
    stored = {}

    def answer(method, path, body, _):
        return (422, "no") if "rum" in str(body) else (200, mem0(stored, method, path.strip("/").split("/"), body))

    with serve_json(answer) as url:
        memory = MemoryService.of(
            harness.open_runtime(config=f"memory: {{provider: mem0, base_url: '{url}', namespace: me}}")
        )
        memory.get_fact_manager().add("Likes rum")
        memory.get_fact_manager().add("Likes tea")
        with pytest.raises(TalariaError, match=r"#1.*422"):
            await memory.provider_sync.send_pending()
        assert (list(stored["me"].values()), memory.provider_sync.count_pending()) == (["Likes tea"], 1)


@pytest.mark.parametrize("still_there", [True, False])
async def test_failed_deletion_with_status_200_stays_pending(harness, still_there):
    def answer(method, *_):
        if method == "GET":
            return 200 if still_there else 404, {}
        return 200, {"count": 0, "errors": [{"id": "x", "error": "busy"}]}

    with serve_json(answer) as url:
        memory = MemoryService.of(harness.open_runtime(config=f"memory: {{provider: supermemory, base_url: '{url}'}}"))
        memory.get_fact_manager().add("Likes tea")
        await memory.provider_sync.send_pending()
        result = harness.run_cli("memory", "forget", "tea")
        assert (result.returncode, "busy" in result.stderr, memory.provider_sync.count_pending()) == (still_there,) * 3


@pytest.mark.skipif(not os.environ.get("TEST_HINDSIGHT_URL"), reason="set TEST_HINDSIGHT_URL to a Hindsight server")
async def test_real_hindsight_server_retains_recalls_and_forgets(harness):
    memory = MemoryService.of(
        harness.open_runtime(config=f"memory: {{provider: hindsight, base_url: '{os.environ['TEST_HINDSIGHT_URL']}'}}")
    )
    assert await memory.provider_sync.recall_facts("owner", "bike lock", 3) == []
    fact = memory.get_fact_manager().add("The bike lock is in the shed").fact
    await memory.provider_sync.send_pending()
    assert "shed" in (await memory.provider_sync.recall_facts("owner", "bike lock", 3))[0]
    assert await memory.provider_sync.recall_facts("telegram:2", "bike lock", 3) == []
    memory.get_fact_manager().forget_fact(fact.id)
    await memory.provider_sync.send_pending()
    assert await memory.provider_sync.recall_facts("owner", "bike lock", 3) == []


def test_status_reports_a_wrong_url_as_an_error(harness):
    with FakeProvider() as unrelated_server:  # it responds with 404
        harness.home.config.write_text(f"memory: {{provider: hindsight, base_url: '{unrelated_server.base_url}'}}")
        harness.run_cli("memory", "add", "Likes tea")
        result = harness.run_cli("memory", "status")
    assert result.returncode == 1
    assert "404" in result.stderr


@pytest.mark.parametrize(
    ("provider", "expected_error"), [("hindsite", "Did you mean 'hindsight'"), ("mem0", "MEM0_API_KEY")]
)
async def test_doctor_reports_a_misconfigured_provider(harness, provider, expected_error):
    runtime = harness.open_runtime(config=f"memory: {{provider: {provider}}}")
    (diagnostic,) = [diagnostic async for diagnostic in services.check_memory_provider(runtime, offline=False)]
    assert diagnostic.level == "fail"
    assert expected_error in diagnostic.text
