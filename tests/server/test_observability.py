"""Prometheus metrics and OpenTelemetry traces."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from support.polling import wait_until
from support.scripted import make_call
from talaria.core.errors import TalariaError
from talaria.core.events import Input
from talaria.server import otel


async def test_metrics_report_requests_tokens_and_service_status(serve):
    server = await serve()
    server.homes.report_status('tele"gram\n', "failed", "It is down.")
    await server.request_json(f"POST {await server.create_conversation()}/messages", {"text": "Hi", "wait": True})
    families = text_string_to_metric_families((await server.http.get("/metrics")).text)
    samples = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert samples["talaria_http_requests_total", "POST", "/api/conversations/{id}/messages", "200"] == 1
    assert samples["talaria_tokens", "default", "day", "output"] == 20
    assert samples["talaria_service_failed", 'tele"gram\n'] == 1
    assert (await server.request_json("GET /api/channels"))['tele"gram\n']["error"] == "It is down."


class FakeCollectorHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.is_up and (self.path, self.headers["X-Key"]) == ("/v1/traces", "a b"):
            self.server.batches.append(data)
        self.send_response(200 if self.server.is_up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


async def test_traces_contain_no_text_and_are_resent_after_a_collector_outage(serve, monkeypatch):
    monkeypatch.setattr(otel, "EXPORT_INTERVAL_SECONDS", 0.01)
    with HTTPServer(("127.0.0.1", 0), FakeCollectorHandler) as collector:
        collector.is_up = False
        collector.batches = []
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        config = f"server: {{otel_endpoint: 'http://127.0.0.1:{collector.server_port}'}}"
        steps = "Earlier.", make_call("read_file", path="private.txt"), "A private answer."
        server = await serve(*steps, config=config, env="OTEL_EXPORTER_OTLP_HEADERS=X-Key=a%20b")
        await server.runtime.submit_and_wait(
            server.runtime.create_conversation("api").id, Input("Before the export began")
        )
        service = asyncio.create_task(otel.export_traces(server.homes))
        await asyncio.sleep(0)
        await server.runtime.submit_and_wait(server.runtime.create_conversation("api").id, Input("A private question"))
        with pytest.raises(TalariaError, match="503"):
            await service
        collector.is_up = True
        service = asyncio.create_task(otel.export_traces(server.homes))
        await wait_until(lambda: collector.batches and not otel._list_unexported_turns(server.runtime))
        service.cancel()
        await asyncio.wait([service])
        collector.shutdown()
    (data,) = collector.batches
    root, *children = ExportTraceServiceRequest.FromString(data).resource_spans[0].scope_spans[0].spans
    assert [span.name for span in children] == ["chat scripted", "execute_tool read_file", "chat scripted"]
    assert {(span.trace_id, span.parent_span_id) for span in children} == {(root.trace_id, root.span_id)}
    assert [span.status.code for span in (root, *children)] == [0, 0, 2, 0] and b"private" not in data
