"""Graph servers, in a thread or a subprocess, and a blocking client."""

import asyncio
import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import msgspec
import numpy as np

from netgraph_deploy.api.backend_candidates import list_candidates
from netgraph_deploy.schema.states import State
from netgraph_deploy.server.batcher import BatchLimits
from netgraph_deploy.server.graph_server import GraphServer
from netgraph_deploy.server.http_connection import ConnectionLimits
from netgraph_deploy.server.main import get_loop_factory
from netgraph_deploy.server.model_loader import ModelLoader
from netgraph_deploy.server.model_reloader import ModelReloader

TIMEOUT_SECONDS = 120


def encode_request(states, *, raw=False, **extra):
    body = {name: [item for state in states for item in state[name]] for name in State._fields}
    for key, name in (("offsets", "indices"), ("edge_offsets", "edge_child")):
        body[key] = np.cumsum([0, *(len(state[name]) for state in states[:-1])]).tolist()
    if raw:
        body = {name: np.array(items, "<i4").tobytes() for name, items in body.items()}
    return msgspec.msgpack.encode(body | extra)


def format_post(body, headers=b"", length=None):
    length = len(body) if length is None else length
    return b"POST /evaluate HTTP/1.1\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, length, body)


def open_socket(port, data=b""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=TIMEOUT_SECONDS)
    connection.sendall(data)
    return connection


def wait_until(condition, interval=0.01):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(interval)


class Client:
    def __init__(self, port):
        self.port, self.connection = port, http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)

    def send(self, path, body=None):
        self.connection.request("GET" if body is None else "POST", path, body)
        response = self.connection.getresponse()
        return response.status, response.read()

    def evaluate(self, states, **options):
        status, body = self.send("/evaluate", encode_request(states, **options))
        assert status == 200, body
        return msgspec.msgpack.decode(body)

    def get_value(self, state):
        return self.evaluate([state])[0]["value"]

    def get_stats(self):
        return json.loads(self.send("/stats")[1])


@contextmanager
def run_event_loop(loop_factory=None):
    """A function that runs a coroutine on a loop in another thread, and returns its future."""
    loop = (loop_factory or get_loop_factory())()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def serve_in_thread(*locations, **batch_limits):
    """A client, and the server's reloader, which polls only when the test tells it to."""
    reloader = ModelReloader(ModelLoader(list(locations), list_candidates(None, "cpu", None), None, None))

    async def start_server():
        server = GraphServer(reloader, BatchLimits(**batch_limits), ConnectionLimits())
        return server, await server.start("127.0.0.1", 0)

    with run_event_loop() as submit:
        server, port = submit(start_server()).result()
        try:
            yield Client(port), reloader
        finally:
            submit(server.stop()).result()
            reloader.slot.close()


@contextmanager
def serve_in_subprocess(command, **options):
    """The process, with the `port` that it announces and its `log` so far."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            process.log = []
            for line in process.stderr:
                process.log.append(line)
                if line.startswith("Serving on http://127.0.0.1:"):
                    break
            else:
                raise AssertionError("".join(process.log))
            process.port = int(process.log[-1].rpartition(":")[2])
            reader = threading.Thread(target=process.log.extend, args=(process.stderr,))
            reader.start()
            yield process
        finally:
            process.kill()
        reader.join()
