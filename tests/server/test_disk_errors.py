"""The HTTP API's responses while disk writes fail."""


async def test_full_disk_fails_requests_and_health_but_not_liveness(serve, harness):
    server = await serve()
    db = server.runtime.db
    conversation = server.runtime.create_conversation("api").id
    db.execute(f"PRAGMA max_page_count={db.fetch_value('PRAGMA page_count')}")
    response = await server.http.post(f"/api/conversations/{conversation}/messages", json={"text": "x" * 200_000})
    assert response.status_code == 503
    assert f"{harness.home.database}: the disk is full" in response.json()["error"]["message"]

    health = await server.anonymous.get("/health")
    assert health.status_code == 503
    assert "disk is full" in health.text
    assert str(harness.home.path) not in health.text
    assert (await server.anonymous.get("/health?liveness=true")).status_code == 200

    db.execute("PRAGMA max_page_count=1000000")
    db.verify_writable()
    assert (await server.anonymous.get("/health")).status_code == 200
