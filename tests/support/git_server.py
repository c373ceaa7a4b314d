"""A loopback server for `git http-backend`, with basic authentication."""

import base64
import os
import subprocess
from http.server import BaseHTTPRequestHandler

from support.fake_services import LoopbackServer


class GitServer(LoopbackServer):
    def __init__(self, root, login):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
                    self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                    return
                path, _, query = self.path.partition("?")
                environ = {
                    "PATH": os.environ["PATH"],
                    "GIT_PROJECT_ROOT": str(root),
                    "GIT_HTTP_EXPORT_ALL": "1",
                    "REMOTE_USER": "me",
                    "REQUEST_METHOD": self.command,
                    "PATH_INFO": path,
                    "QUERY_STRING": query,
                    "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                }
                process = subprocess.run(["git", "http-backend"], input=body, env=environ, capture_output=True)
                self.wfile.write(b"HTTP/1.0 200 OK\r\n" + process.stdout)

            do_POST = do_GET

        super().__init__(Handler)
