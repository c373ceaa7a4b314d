"""Runs a multi-tenant gateway pool and its HTTP server, with a fake provider that uses the operator's key."""

import json
from contextlib import AsyncExitStack, asynccontextmanager

from support.api_server import KEY, ApiServer
from support.provider import MODEL, Call, FakeProvider, Reply
from talaria.gateway.daemon import create_pool
from talaria.server.bind_config import BindConfig
from talaria.server.serve import run_server
from talaria.tenants.keys import KeyOptions

PROVIDER_KEY = "operators-provider-key-5f1c9e"


def write_operator_config(home, provider, config=""):
    home.create_directories()
    home.env.write_text(f"API_SERVER_KEY={KEY}\nAPI_SERVER_PORT=0\nPROVIDER_KEY={PROVIDER_KEY}\n")
    model = {"provider": "custom", "name": MODEL, "base_url": provider.base_url, "api_key": "${PROVIDER_KEY}"}
    tenants_section = "" if "tenants:" in config else "tenants: {enabled: true}\n"
    home.config.write_text(
        f"model: {json.dumps(model | {'context_length': 200_000, 'retries': 0})}\n"
        f"spending: {{prices: {{{MODEL}: {{input: 1, output: 2}}}}}}\n"
        f"{config}\n{tenants_section}"
    )


class TenantHost(ApiServer):
    """An API server with tenants. The inherited `http` client authenticates as the operator."""

    def __init__(self, app, provider, stack):
        super().__init__(app, None, stack)
        self.provider = provider
        self.tenant_service = app.homes.tenant_service

    def create_tenant_client(self, name, plan="business", **overrides):
        """Create a tenant, and return a client whose key has every tenant scope."""
        self.tenant_service.create_tenant(name, plan, overrides)
        return self.create_key_client(name, scopes=("chat", "read", "manage", "proxy"))

    def create_key_client(self, name, **options):
        issued = self.tenant_service.keys.issue_key(name, KeyOptions(**options))
        client = self.create_client(Authorization=f"Bearer {issued.secret}")
        client.key = issued.key
        client.secret = issued.secret
        return client

    def get_runtime(self, name):
        return self.homes.get_runtime(f"tenant:{name}")

    async def send_message(self, client, text="Hello", conversation="c", **body):
        await client.post("/api/conversations", json={"id": conversation})
        body = {"text": text, "wait": True, **body}
        return await client.post(f"/api/conversations/{conversation}/messages", json=body)

    async def call_tool(self, client, tool, conversation="c", allow=("all",), /, **arguments):
        """Make the model call `tool` with every permission that a tenant can grant, and return the tool result."""
        self.provider.set_responses(Reply(calls=[Call(tool, json.dumps(arguments))]), Reply("Done."))
        request_count = len(self.provider.requests)
        response = await self.send_message(client, "Go on", conversation, allow=list(allow))
        assert response.is_success, response.text
        # The last request has no results if it follows a notice about the answer.
        return [request for request in self.provider.requests[request_count:] if request.results][-1].results[0]


@asynccontextmanager
async def run_tenant_host(harness, config=""):
    async with AsyncExitStack() as stack:
        provider = stack.enter_context(FakeProvider())
        provider.set_responses(Reply("Hello."))
        write_operator_config(harness.home, provider, config)
        pool = await create_pool(harness.home)
        stack.push_async_callback(pool.close)
        app = await stack.enter_async_context(run_server(pool, BindConfig.from_runtime(pool.get_runtime("default"))))
        yield TenantHost(app, provider, stack)
