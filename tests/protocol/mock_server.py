"""A graph server on a loopback port, whose responses a test chooses."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np


def create_http_response(body, status="200 OK", headers=""):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def read_array(items):
    return np.frombuffer(items, "<i4") if isinstance(items, bytes) else np.array(items)


def create_state_maps(fields):
    """DraftZero's response: `priority` echoes the values, `target` is NaN, and `value` counts the states."""
    states = np.split(read_array(fields["values"]).astype(float), read_array(fields["offsets"])[1:])
    return [
        {
            "policy_priority": values.tolist(),
            "policy_target": [float("nan")] * len(values),
            "policy_binary": [index, 0.5],
            "value": index / 2,
        }
        for index, values in enumerate(states)
    ]


def create_binary_map(fields):
    """The same scores in MageZero's binary response."""
    maps = create_state_maps(fields)
    keys = {"priority": "policy_priority", "target": "policy_target", "use": "policy_binary", "value": "value"}
    return {name: np.hstack([item[key] for item in maps]).astype("<f4").tobytes() for name, key in keys.items()}


@contextmanager
def run_mock_server(respond):
    """`respond` maps a request's fields to a message, or to raw HTTP bytes after which the connection closes."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            fields = msgspec.msgpack.decode(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(fields | {"path": self.path, "client_port": self.client_address[1]})
            response = respond(fields)
            self.close_connection = is_raw = isinstance(response, bytes)
            self.wfile.write(response if is_raw else create_http_response(msgspec.msgpack.encode(response)))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
