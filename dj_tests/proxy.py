"""A proxy in front of MinIO, which notes the requests and their responses, and can spoil some."""

import http.client
import os
from http.server import BaseHTTPRequestHandler

import fsspec
import pytest


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers["Range"]))
        fault = self.server.fault(self.command, self.path, self.headers["Range"])
        if fault in ("refuse", "deny"):
            return self.send_error(503 if fault == "refuse" else 403)
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        reply = upstream.getresponse()
        content = reply.read()
        self.server.exchanges.append((self.command, self.path, content))
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        return self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass


@pytest.fixture
def proxy(bucket, serve, monkeypatch):
    server = serve(Relay)
    server.upstream = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    server.seen, server.fault = [], lambda *request: None
    server.exchanges = []
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{server.server_port}"})
    return server
