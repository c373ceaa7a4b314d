"""A runtime whose model is a fake provider on loopback."""

import json

import pytest

from support.provider import FakeProvider, build_sse_stream
from talaria.core.model import Request, ToolSpec, UserMessage
from talaria.store.conversations import ConversationOptions

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
TOOLS = (ToolSpec("read", "Read a file.", SCHEMA), ToolSpec("clock", "The time.", {"type": "object", "properties": {}}))


def build_delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def build_call_delta(index=None, id=None, name=None, arguments=None, **extra):
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    identifiers = {key: value for key, value in {"index": index, "id": id}.items() if value is not None}
    return build_delta(tool_calls=[{**identifiers, "function": function, **extra}])


def build_chat_stream(*events, finish="stop"):
    return build_sse_stream(*events, build_delta(finish), "[DONE]")


class ProviderHarness:
    """Opens runtimes of `harness` whose model is the fake `server`, and records the deltas of model calls."""

    def __init__(self, harness, server):
        self.harness = harness
        self.server = server
        self.deltas = []

    def open_runtime(self, tools=(), settings=None, **model):
        model = {"provider": "custom", "name": "m", "base_url": self.server.base_url, "retries": 0, **model}
        config = {"model": {key: value for key, value in model.items() if value is not None}, **(settings or {})}
        self.runtime = self.harness.open_runtime(config=json.dumps(config), real=True, tools=tools)
        return self

    async def get_model(self, **options):
        return await self.runtime.models.get_model(ConversationOptions(**options))

    async def call_model(self, *steps, **fields):
        """Call the model once, with `fields` in the request. The server responds with `steps`."""
        if steps:
            self.server.set_responses(*steps)
        request = Request(**{"messages": (UserMessage("Hi."),), "tools": TOOLS, **fields})
        return await (await self.get_model()).complete(request, self.deltas.append)

    @property
    def displayed_text(self):
        """The text that a live view displays after all deltas."""
        text = ""
        for delta in self.deltas:
            if delta.kind == "reset":
                text = ""
            elif delta.kind == "text":
                text += delta.text
        return text

    @property
    def status_text(self):
        return " ".join(delta.text for delta in self.deltas if delta.kind == "status")


@pytest.fixture
def provider_harness(harness):
    with FakeProvider() as server:
        yield ProviderHarness(harness, server).open_runtime()


@pytest.fixture
def fallback_server():
    with FakeProvider() as server:
        yield server
