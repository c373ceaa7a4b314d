"""Helpers for memory tests: past conversations, and a JSON server on 127.0.0.1."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from talaria.memory.service import MemoryService
from talaria.runtime.transcripts import ConversationTranscript, TranscriptMessage, import_conversation


def add_past_conversation(runtime, id, *texts, at="2026-03-10T12:00:00", audience="owner"):
    """Import and index a conversation in which `texts` alternate between the user and the assistant."""
    messages = [
        text if isinstance(text, TranscriptMessage) else TranscriptMessage(("user", "assistant")[index % 2], text)
        for index, text in enumerate(texts)
    ]
    assert import_conversation(runtime, ConversationTranscript(id, at, messages, audience=audience))
    MemoryService.of(runtime).index.index_all_events()


def get_request_text(request):
    """Return the system prompt and the text of every message in `request`."""
    return "\n".join([request.system, *(getattr(message, "text", "") for message in request.messages)])


@contextmanager
def serve_json(handler):
    """Yield the URL of a server that responds with the status and value of `handler(method, path, body, headers)`."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            status, value = handler(self.command, self.path, body, self.headers)
            data = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_DELETE = handle_request

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
