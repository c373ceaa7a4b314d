import json

import pytest

from support.web import build_redirect, build_response, call_tool

KEY = "made-up-key-5f0c9a1e77"


async def test_response_is_returned_as_json(harness, site):
    body = '{"price": 1.10, "name": "\\u0447\\u0430\\u0439", "next": "http:\\/\\/a.test\\/2", "q": "\\"\\\\"}'
    site.routes["/"] = build_response(body, "application/json", 422, X_Left=9)
    result = await call_tool(harness, "http_request", url=site.url, method="put", body={"茶": 1}, allow=[site.grant])
    payload = json.loads(result.text)
    (request,) = site.requests
    assert (payload["status"], payload["headers"]["x-left"], payload["body"]) == (422, "9", json.loads(body))
    assert payload["seconds"] >= 0 and '1.10,"name":"чай","next":"http://a.test/2"' in result.text and result.untrusted
    assert (request.method, request.headers["Content-Type"], json.loads(request.body)) == (
        "PUT",
        "application/json",
        {"茶": 1},
    )


@pytest.mark.parametrize(
    ("route", "body"),
    [(build_response(b"\0\1", "image/x"), None), (build_response("{cut", "application/json"), "{cut")],
)
async def test_binary_body_is_null_and_invalid_json_is_text(harness, site, route, body):
    site.routes["/"] = route
    assert json.loads((await call_tool(harness, "http_request", url=site.url, allow=[site.grant])).text)["body"] == body


async def test_secret_is_sent_only_to_the_approved_site(harness, site, other):
    harness.home.env.write_text(f"ACME_KEY={KEY}\n")
    site.routes["/"] = build_redirect(other.url)
    other.routes["/"] = f"Your key is {KEY}"
    arguments = {"url": site.url, "headers": {"X-Key": "Key ${ACME_KEY}"}}
    allow = [site.grant, other.grant]
    denied = await call_tool(harness, "http_request", allow=allow, **arguments)
    rule = f"secret:ACME_KEY for site:{site.authority}"
    assert rule in denied.hint and site.requests == []

    result = await call_tool(harness, "http_request", allow=[*allow, rule], **arguments)
    assert [request.headers["X-Key"] for request in site.requests + other.requests] == [f"Key {KEY}", None]
    assert "Your key is" in result.text and KEY not in result.text


async def test_body_is_not_sent_to_another_site_after_a_redirect(harness, site, other):
    site.routes["/"] = build_redirect(other.url, 307)
    result = await call_tool(
        harness, "http_request", url=site.url, method="POST", body="x", allow=[site.grant, other.grant]
    )
    assert json.loads(result.text)["status"] == 307 and other.requests == []


@pytest.mark.parametrize(
    "invalid_arguments", [{"headers": {"A": "b\r\nC: d"}}, {"headers": {"Host": "b"}}, {"method": "CONNECT"}]
)
async def test_invalid_arguments_send_no_request(harness, site, invalid_arguments):
    result = await call_tool(harness, "http_request", url=site.url, allow=[site.grant], **invalid_arguments)
    assert result.error == "arguments" and site.requests == []
