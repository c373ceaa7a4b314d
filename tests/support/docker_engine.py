"""A stand-in for the Docker engine on a Unix socket. It runs one container of the Compose project `app`."""

import json
import re
import struct
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

_LABELS = {
    f"com.docker.compose.{name}": value
    for name, value in {"project": "app", "service": "web", "oneoff": "False", "config-hash": "1"}.items()
}
_CONTAINER = {"Id": "c" * 64, "Names": ["/app-web-1"], "Image": "web", "State": "running", "Labels": _LABELS}
_INSPECTION = {
    "Id": _CONTAINER["Id"],
    "Name": "/app-web-1",
    "State": {"Status": "running", "Running": True},
    "Config": {"Tty": False, "Labels": _LABELS, "Env": ["DB_PASSWORD=opensesame"]},
}
_LOG_LINE = b"listening on 80\n"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        path = re.sub(r"^/v[\d.]+|\?.*", "", self.path)
        self.server.requests.append(f"{self.command} {path}")
        if path.endswith("/logs"):
            body = struct.pack(">BxxxI", 1, len(_LOG_LINE)) + _LOG_LINE
        elif path == "/containers/json":
            body = json.dumps([_CONTAINER]).encode()
        else:
            body = json.dumps(_INSPECTION if path.startswith("/containers/") else {}).encode()
        self.send_response(200)
        self.send_header("Api-Version", "1.47")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_DELETE = do_GET


class FakeDockerEngine(ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, socket_path):
        super().__init__(str(socket_path), _Handler)
        self.url = f"unix://{socket_path}"
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
