"""Web servers on loopback, for the behaviour of services that no local server has."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class Handler(BaseHTTPRequestHandler):
    def reply(self, body, status=200, headers=None, has_length=True):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if has_length:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):  # A client may hang up once it has seen the start.
                self.wfile.write(body)

    def reply_with_range(self, body, headers=None):
        """Send the range that was asked for, or else everything."""
        if not self.headers["Range"]:
            return self.reply(body, headers=headers)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        if int(first) >= len(body):
            return self.reply(b"", 416)
        part = body[int(first) : int(last) + 1 if last else None]
        content_range = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
        return self.reply(part, 206, {"Content-Range": content_range, **(headers or {})})

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """A function that starts a server with a handler class."""
    servers = []

    def start(handler):
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
