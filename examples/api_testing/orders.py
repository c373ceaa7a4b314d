"""A small order service to test. It has one bug: it accepts a quantity above the documented maximum."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "demo-token"


class OrderServer(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), OrderHandler)
        self.orders: list[dict[str, object]] = []


class OrderHandler(BaseHTTPRequestHandler):
    server: OrderServer

    def do_GET(self) -> None:
        limit = parse_qs(urlsplit(self.path).query).get("limit", [""])[0]
        if limit.isdecimal() and 1 <= int(limit) <= 50:
            self.send_json(200, {"orders": self.server.orders[-int(limit) :]})
        else:
            self.send_json(400, {"error": "limit must be between 1 and 50"})

    def do_POST(self) -> None:
        match json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "null"):
            case {"item": str(item), "quantity": int(quantity)} if quantity >= 1:
                order = {"id": len(self.server.orders) + 1, "item": item, "quantity": quantity}
                if self.send_json(201, order):
                    self.server.orders.append(order)
            case _:
                self.send_json(400, {"error": "item and a quantity of at least 1 are required"})

    def send_json(self, status: int, body: object) -> bool:
        """Send `body` if the request has the token, or else a 401. Return whether it was authorized."""
        is_authorized = self.headers["Authorization"] == f"Bearer {TOKEN}"
        self.send_response(status if is_authorized else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body if is_authorized else {"error": "no valid token"}).encode())
        return is_authorized

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def run_service() -> Iterator[str]:
    """Run the service in a thread, and yield its base URL."""
    with OrderServer() as service:
        threading.Thread(target=service.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{service.server_port}"
        finally:
            service.shutdown()
