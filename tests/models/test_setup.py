"""`talaria setup` and `talaria auth`, run through the command line."""

import asyncio
import base64
import hashlib
import json
import subprocess
import sys
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import pytest

from support.protocols import assert_valid, build_responses_stream
from support.provider import FakeProvider, HttpError, JsonDocument, Reply, build_sequence_script
from support.provider_harness import ProviderHarness
from talaria.config.secrets import Secrets

KEY = "sk-typed-by-the-user"


@pytest.fixture
def server():
    with FakeProvider() as provider:
        yield provider


def require_key(response):
    return lambda request: (
        response if request.headers.get("authorization") == f"Bearer {KEY}" else HttpError(401, "", "No.")
    )


def test_wizard_validates_the_key_lists_models_and_saves_settings(harness, server):
    rows = [{"id": f"model-{number}", "max_model_len": 24_000} for number in range(30)]
    server.routes["/v1/models"] = require_key(JsonDocument({"data": rows}))
    server.set_responses(require_key(Reply("OK")))
    harness.home.config.write_text("# mine\ntimezone: UTC\nmodel: {provider: deepseek, api_key: old, max_output: 99}\n")
    result = harness.run_cli("setup", input=f"nope\ncustom\n{server.base_url}\nwrong\ny\n\n {KEY} \nL-27\n1\n")
    assert result.returncode == 0
    assert "refused the credentials" in result.stderr
    assert "24,000" in result.stdout
    saved = harness.home.config.read_text()
    assert saved.startswith("# mine\ntimezone: UTC")
    assert not any(fragment in saved for fragment in (KEY, "old", "max_output"))
    assert KEY in harness.home.env.read_text()
    assert harness.home.env.stat().st_mode & 0o777 == 0o600
    assert harness.run_cli("-z", "hi").stdout == "OK\n"
    assert server.requests[-1].body["model"] == "model-27"


def test_wizard_expands_host_and_port_to_a_base_url(harness, server):
    server.set_responses(Reply("OK"))
    result = harness.run_cli("setup", input=f"custom\n127.0.0.1:{server.server_port}\n\n1\n\n")
    assert result.returncode == 0
    assert f"base_url: {server.base_url}\n" in harness.home.config.read_text()


def test_setup_with_flags_saves_nothing_until_the_model_responds(harness, server):
    server.set_responses(require_key(Reply("OK")))
    flags = ("setup", "--provider", "deepseek", "--base-url", server.base_url, "--key-stdin")
    assert harness.run_cli(*flags, input="wrong").returncode == 1
    assert not harness.home.config.exists()
    assert not harness.home.env.exists()
    assert harness.run_cli(*flags, input=f"{KEY}\r\n").returncode == 0
    assert Secrets(harness.home).stored == {"DEEPSEEK_API_KEY": KEY}
    assert harness.run_cli("-z", "hi").stdout == "OK\n"


def test_setup_with_a_new_key_keeps_the_model_and_its_settings(harness, server):
    server.set_responses(require_key(Reply("OK")))
    config = f"model:\n  provider: deepseek\n  base_url: {server.base_url}\n  name: chosen\n  max_output: 99\n"
    config += "  context_length: 9000\n"
    harness.home.config.write_text(config)
    result = harness.run_cli("setup", "--provider", "deepseek", "--base-url", server.base_url, "--key-stdin", input=KEY)
    assert result.returncode == 0
    assert harness.home.config.read_text() == config
    assert Secrets(harness.home).stored == {"DEEPSEEK_API_KEY": KEY}


def build_grant(number, scope="openid chatgpt.tokens.use.direct", expires_in=3600):
    tokens = {"access_token": f"access-token-{number}", "refresh_token": f"refresh-token-{number}"}
    return JsonDocument(tokens | {"scope": scope, "expires_in": expires_in})


def sign_in(provider_harness, *grants, paste=False):
    provider_harness.harness.environ["CHATGPT_AUTH_URL"] = provider_harness.server.base_url[:-3]
    provider_harness.server.routes["/api/accounts/oauth/token"] = build_sequence_script(*grants)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-m", "talaria", "auth", "login"], env=provider_harness.harness.environ, **pipes
    ) as login:
        query = dict(parse_qsl(urlsplit(next(line for line in login.stdout if line.startswith("http"))).query))
        callback_url = (
            f"{query['redirect_uri']}?{urlencode({'code': 'c', 'client_id': 'oaiapp_1', 'state': query['state']})}"
        )
        if not paste:
            assert httpx2.get(f"{callback_url}x", trust_env=False).status_code == 400
            assert httpx2.get(callback_url, trust_env=False).status_code == 200
        _, stderr = login.communicate(f"{callback_url}\n" if paste else "", timeout=30)
    return query, login.returncode, stderr


@pytest.mark.parametrize("paste", [False, True])
async def test_chatgpt_sign_in_token_refresh_and_sign_out(harness, provider_harness, paste):
    query, status, _ = sign_in(provider_harness, build_grant(1, expires_in=0), build_grant(2), paste=paste)
    form = provider_harness.server.routed[0].body
    challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
    assert (status, form["client_id"], query["code_challenge"]) == (0, "oaiapp_1", challenge.decode())

    provider_harness.server.routes["/v1/models"] = JsonDocument(
        {"models": [{"slug": "a", "visibility": "hide"}, {"slug": "b"}]}
    )
    provider_harness.server.routes["/v1/responses"] = build_responses_stream("Hi.")
    harnesses = [ProviderHarness(harness, provider_harness.server) for _ in range(2)]
    for instance in harnesses:
        instance.open_runtime(provider="chatgpt", name=None)
    await asyncio.gather(*(instance.call_model(max_output=99, temperature=0) for instance in harnesses))
    assert provider_harness.server.paths.count("/api/accounts/oauth/token") == 2  # the rotating token was used once
    request = provider_harness.server.routed[-1]
    assert (request.headers["authorization"], request.body["model"]) == ("Bearer access-token-2", "b")
    assert request.body["tools"][0]["type"] == "namespace"
    assert not request.body.keys() & {"temperature", "max_output_tokens"}
    assert_valid("responses", request.body)

    provider_harness.server.routes["/api/accounts/oauth/revoke"] = JsonDocument({})
    assert harness.run_cli("auth", "logout").returncode == 0
    assert provider_harness.server.routed[-1].body["token"] == "refresh-token-2"
    assert "token-2" not in json.dumps(Secrets(harness.home).stored)


def test_sign_in_without_the_plan_scope_is_not_saved(harness, provider_harness):
    first_query, status, stderr = sign_in(provider_harness, build_grant(1, scope="openid"))
    assert status == 1
    assert "did not allow" in stderr
    assert "CHATGPT_TOKEN" not in Secrets(harness.home).stored
    second_query, status, _ = sign_in(provider_harness, build_grant(2))
    assert (first_query.get("prompt"), second_query["prompt"], status) == (None, "consent", 0)
