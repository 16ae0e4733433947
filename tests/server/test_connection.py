"""HTTP behaviour, on both event loops, with a handler that echoes the body."""

import asyncio
import http.client
import socket
import struct
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from netgraph_deploy.server import listener as listener_module
from netgraph_deploy.server.connection import ConnectionLimits, Response
from netgraph_deploy.server.listener import Listener
from netgraph_deploy.server.running import get_loop_factory
from netgraph_deploy.server.throttled_log import ThrottledLog
from tests.server.client import format_post, open_socket, run_event_loop, wait_until
from tests.support import linux_only

CHUNKED_HEAD = b"POST /evaluate HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
JAVA_UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c\r\n"
LARGE_RESPONSE = bytes(16 << 20)


@pytest.fixture(params=[asyncio.new_event_loop, get_loop_factory()], ids=["asyncio", "default"])
def start_server(request):
    def start_server(**limits):
        def handle(incoming):
            body, respond = incoming.take_body(), incoming.connection.respond
            server.handled_count += 1
            if body == b"defer":
                loop = asyncio.get_running_loop()
                server.deferred.append(lambda: loop.call_soon_threadsafe(respond, Response(200, body)))
            else:
                respond(incoming.error or Response(200, LARGE_RESPONSE if body == b"large" else body or b"empty"))

        listener = Listener(handle, ConnectionLimits(**limits), ThrottledLog())
        server = SimpleNamespace(deferred=[], handled_count=0, group=listener._group)
        port = submit(listener.start("127.0.0.1", 0)).result()
        server.connect = lambda data=b"": sockets.enter_context(open_socket(port, data))
        server.drain = lambda: submit(listener.drain())
        servers.callback(lambda: server.drain().result())
        return server

    with run_event_loop(request.param) as submit, ExitStack() as servers, ExitStack() as sockets:
        yield start_server


def read_responses(connection, count=1):
    responses = []
    with connection.makefile("rb") as stream:
        for _ in range(count):
            status, headers = int(stream.readline().split()[1]), http.client.parse_headers(stream)
            responses.append((status, stream.read(int(headers["Content-Length"] or 0))))
    return responses


def wait_for_disconnect(connection):
    try:
        while connection.recv(1 << 20):
            pass
    except ConnectionResetError:
        pass


def test_pipelined_responses_keep_their_order(start_server):
    server, bodies = start_server(), [b"first", b"defer", *(b"%d" % number for number in range(3000))]
    connection = server.connect(b"".join(map(format_post, bodies)))
    wait_until(lambda: server.deferred)
    assert server.handled_count == 2
    server.deferred[0]()
    assert read_responses(connection, len(bodies)) == [(200, body) for body in bodies]
    connection.sendall(format_post(b"later"))
    assert (read_responses(connection), server.group.held_bytes) == ([(200, b"later")], 0)


@pytest.mark.parametrize("piece_size", [1, 1000])
def test_chunked_bodies_and_upgrade_offers_are_read(start_server, piece_size):
    chunks, connection = b"2\r\nab\r\n1;x=y\r\nc\r\n0\r\nTrailer: z\r\n\r\n", start_server().connect()
    data = (
        CHUNKED_HEAD + chunks + format_post(b"def", JAVA_UPGRADE) + CHUNKED_HEAD[:-2] + JAVA_UPGRADE + b"\r\n" + chunks
    )
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(data), piece_size):
        connection.sendall(data[start : start + piece_size])
    assert read_responses(connection, 3) == [(200, b"abc"), (200, b"def"), (200, b"abc")]


def test_100_continue_follows_earlier_responses(start_server):
    server = start_server()
    connection = server.connect(format_post(b"defer") + format_post(b"", b"Expect: 100-continue\r\n", length=2))
    wait_until(lambda: server.deferred)
    server.deferred[0]()
    assert read_responses(connection, 2) == [(200, b"defer"), (100, b"")]
    connection.sendall(b"ab")
    assert read_responses(connection) == [(200, b"ab")]


@pytest.mark.parametrize(
    ("data", "ending"),
    [
        (b"GET / HTTP/1.0\r\n\r\n", b"close\r\n\r\nempty"),
        (format_post(b"a", b"Connection: close\r\n") + format_post(b"b"), b"close\r\n\r\na"),
        (b"HEAD / HTTP/1.1\r\nConnection: close\r\n\r\n", b"Content-Length: 5\r\nConnection: close\r\n\r\n"),
    ],
    ids=["HTTP/1.0", "close", "HEAD"],
)
def test_connection_ends_on_request(start_server, data, ending):
    with start_server().connect(data).makefile("rb") as stream:
        assert stream.read().endswith(ending)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01 not HTTP", 400),
        (CHUNKED_HEAD + b"xyz\r\n", 400),
        (format_post(b"a", b"Transfer-Encoding: chunked\r\n"), 400),
        (b"CONNECT x:1 HTTP/1.1\r\n\r\n", 405),
        (format_post(b"", b"Expect: 100-continue\r\n", length=1001), 413),
        (format_post(bytes(4 << 20)), 413),
        (CHUNKED_HEAD + (b"200\r\n" + bytes(512) + b"\r\n") * 2, 413),
        (format_post(b"a", b"Expect: other\r\n"), 417),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * (1 << 20), 431),
        (CHUNKED_HEAD + b"0\r\nX: " + b"x" * (1 << 20), 431),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_unreadable_request_is_refused(start_server, data, status):
    server = start_server(max_body_bytes=1000)
    connection = server.connect(data)
    assert (read_responses(connection)[0][0], connection.recv(1), server.group.held_bytes) == (status, b"", 0)


def test_held_bytes_are_bounded_and_released(start_server):
    server = start_server(max_held_bytes=100)
    holder = server.connect(format_post(bytes(80), length=1000))
    wait_until(lambda: server.group.held_bytes == 80)
    assert read_responses(server.connect(format_post(bytes(30))))[0][0] == 503
    holder.close()
    wait_until(lambda: server.group.held_bytes == 0)
    assert read_responses(server.connect(format_post(bytes(30))))[0][0] == 200


def test_stalled_connections_time_out_with_one_warning(start_server, caplog):
    server = start_server(header_timeout_seconds=1, body_timeout_seconds=1)
    connection = server.connect(format_post(b"defer"))
    server.connect(format_post(b"large") * 3)  # never reads
    stalled = [server.connect(data) for data in (b"", b"POST /evaluate HT", format_post(b"a", length=2)) * 14]
    assert [read_responses(x)[0][0] for x in stalled] == [408] * 42
    wait_until(lambda: len(server.group.connections) == 1)
    assert (server.handled_count, len(caplog.records)) == (44, 1)
    server.deferred[0]()
    assert read_responses(connection) == [(200, b"defer")]


def test_idle_connection_has_its_own_timeout(start_server):
    connection = start_server(header_timeout_seconds=2, idle_timeout_seconds=0.01).connect(format_post(b"a"))
    assert (read_responses(connection), connection.recv(1)) == ([(200, b"a")], b"")


def test_connection_limit_evicts_stalled_clients_first(start_server, monkeypatch):
    monkeypatch.setattr(listener_module, "_MAX_CONNECTIONS", 4)
    monkeypatch.setattr(listener_module, "_RESERVED_DESCRIPTORS", 0)
    server = start_server(header_timeout_seconds=3600)
    idle = server.connect(format_post(b"a"))
    read_responses(idle)
    stalled = [server.connect(b"GET") for _ in range(10)]
    wait_for_disconnect(stalled[0])
    idle.sendall(format_post(b"b"))
    assert read_responses(idle) + read_responses(server.connect(format_post(b"c"))) == [(200, b"b"), (200, b"c")]


def test_drain_completes_accepted_requests_and_refuses_new_ones(start_server, monkeypatch):
    server = start_server()
    idle, running = server.connect(format_post(b"a")), server.connect(format_post(b"defer"))
    arriving, stalled = (server.connect(format_post(b"l", length=5)) for _ in range(2))
    wait_until(lambda: server.deferred and server.group.held_bytes == 7)
    read_responses(idle)
    drained = server.drain()
    wait_until(lambda: server.group.is_stopping)
    idle.sendall(format_post(b"b"))
    arriving.sendall(b"arge")
    assert (read_responses(idle)[0][0], read_responses(arriving) == [(200, LARGE_RESPONSE)]) == (503, True)
    monkeypatch.setattr(listener_module, "SHUTDOWN_TIMEOUT_SECONDS", 0)
    with pytest.raises(TimeoutError):
        drained.result(0.05)
    server.deferred[0]()
    assert read_responses(running) == [(200, b"defer")]
    drained.result()
    wait_for_disconnect(stalled)


def count_unacknowledged_bytes(connection):
    import fcntl
    import termios

    return struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))[0]


@linux_only
def test_each_read_is_acknowledged_at_once(start_server):
    """As OkHttp does, the client leaves Nagle's algorithm on and writes 8 KiB at a time."""
    server, body = start_server(), bytes(9000)
    connection, data = server.connect(), format_post(body)
    for _ in range(40):  # Linux acknowledges a connection's first segments at once anyway
        connection.sendall(data[:8192])
        wait_until(lambda: server.group.held_bytes, interval=0.001)
        assert count_unacknowledged_bytes(connection) == 0  # otherwise the rest would wait for the delayed ACK
        connection.sendall(data[8192:])
        assert read_responses(connection) == [(200, body)]
