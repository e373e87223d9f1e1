"""Servers on loopback: real ones as processes, and a scripted one for faults."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

# Below those that the system hands out, and apart for each worker, since a server may take a while to bind its own.
_PORTS = count(20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 12))


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


def wait_until(condition, seconds=120, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return found


def need_programs(*names):
    """In CI a missing one fails the test."""
    if (missing := [name for name in names if not shutil.which(name)]) and not os.environ.get("CI"):
        pytest.skip(f"not on the PATH: {', '.join(missing)}")


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=5).status == 200
    except OSError:
        return False


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, ready, **options):
    """`ready` is a URL or a function. Gives a function that reads the server's output, whose end a failure shows."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        process = subprocess.Popen(map(str, command), stdout=log, stderr=log, start_new_session=True, **options)

        def output():
            log.seek(0)
            return log.read()

        def is_ready():
            assert process.poll() is None, output()
            return ready() if callable(ready) else answers(ready)

        try:
            wait_until(is_ready)
            yield output
        except BaseException:
            print(f"--- {command[0]}", output()[-4000:], sep="\n")
            raise
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def graphql(url, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = urllib.request.Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
    return json.load(urllib.request.urlopen(request, timeout=60))["data"]


class ScriptedModel(ThreadingHTTPServer):
    """Speaks OpenAI's protocol.

    `answer` maps a passage to a reply; to a status, a message and headers; to a dictionary, which is the whole body; to
    a function, which is given the handler and writes the response; or to None, which drops the connection. `refuse` may
    give any of these but None for a whole request.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.passages, self.keys, self.requests, self.headers = [], [], [], []
        self.refuse = lambda request: None
        self.answer = lambda passage: f"Question: What does it say?\nAnswer: {''.join(passage.splitlines()[:1])}"
        self.settings = {"url": f"http://127.0.0.1:{self.server_port}/v1", "model": "scripted"}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        content = request["messages"][-1]["content"]
        passage = (content if isinstance(content, str) else content[-1]["text"]).partition("\n\n")[2]
        self.server.passages.append(passage)
        self.server.keys.append(self.headers["Authorization"])
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        answer = self.server.refuse(request) or self.server.answer(passage)
        if answer is None:
            self.close_connection = True
            return
        if callable(answer):
            with suppress(ConnectionError):
                answer(self)
            self.close_connection = True
            return
        status, headers, usage = 200, {}, {"prompt_tokens": 100, "completion_tokens": 10}
        body = {"choices": [{"message": {"content": answer}, "finish_reason": "stop"}], "usage": usage}
        if isinstance(answer, tuple):
            status, message, *more = answer
            body, headers = {"error": {"message": message}}, dict(*more)
        if isinstance(answer, dict):
            body = answer
        content = json.dumps(body).encode()
        with suppress(ConnectionError):  # The client may have given up, or been killed.
            self.send_response_only(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
