"""HTTP behaviour, on both event loops, with a handler that echoes the body."""

import asyncio
import http.client
import socket
import struct
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from netgraph_deploy.server import http_server
from netgraph_deploy.server.http_connection import ConnectionLimits
from netgraph_deploy.server.http_server import HttpServer
from netgraph_deploy.server.main import get_loop_factory
from netgraph_deploy.server.responses import Response
from netgraph_deploy.server.throttled_log import ThrottledLog
from tests.server.client import format_post, open_socket, run_event_loop, wait_until
from tests.support import linux_only

CHUNKED_HEAD = b"POST /evaluate HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
JAVA_UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c\r\n"
LARGE_RESPONSE = bytes(16 << 20)


@pytest.fixture(params=[asyncio.new_event_loop, get_loop_factory()], ids=["asyncio", "default"])
def start_server(request):
    def start_server(**limits):
        async def handle_request(_, body):
            server.handled_count += 1
            if body == b"defer":
                loop, resumed = asyncio.get_running_loop(), asyncio.Event()
                server.deferred.append(lambda: loop.call_soon_threadsafe(resumed.set))
                await resumed.wait()
            return Response(200, LARGE_RESPONSE if body == b"large" else body or b"empty")

        listener = HttpServer(handle_request, lambda *_: None, ConnectionLimits(**limits), ThrottledLog())
        server = SimpleNamespace(deferred=[], handled_count=0, group=listener._group)
        port = submit(listener.start("127.0.0.1", 0)).result()
        server.connect = lambda data=b"": sockets.enter_context(open_socket(port, data))
        server.drain = lambda: submit(listener.drain())
        servers.callback(lambda: server.drain().result())
        servers.callback(lambda: [resume() for resume in server.deferred])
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
    server, bodies = start_server(), [b"first", b"defer", *(b"%d" % index for index in range(3000))]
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
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    upgrade_head = CHUNKED_HEAD[:-2] + JAVA_UPGRADE + b"\r\n"
    for data in (CHUNKED_HEAD + chunks, format_post(b"abc", JAVA_UPGRADE), upgrade_head + chunks, format_post(b"abc")):
        for start in range(0, len(data), piece_size):
            connection.sendall(data[start : start + piece_size])
        assert read_responses(connection) == [(200, b"abc")]


def test_body_in_small_chunks_is_read(start_server):
    """The chunks' framing is several times `max_header_bytes`."""
    connection = start_server().connect(CHUNKED_HEAD + b"1\r\na\r\n" * 200_000 + b"0\r\n\r\n")
    assert read_responses(connection) == [(200, b"a" * 200_000)]


def test_header_timeout_starts_at_the_first_byte(start_server):
    server = start_server(header_timeout_seconds=0.2, body_timeout_seconds=0.2)
    silent = server.connect()
    assert read_responses(server.connect(b"POST"))[0][0] == 408  # so the older connection has outlived the timeout
    silent.sendall(format_post(b"a"))
    assert read_responses(silent) == [(200, b"a")]


@pytest.mark.parametrize("bodies", [[], [b"a"], [b"large"], [b"defer"], [b"defer", *[b"a"] * 100]], ids=len)
def test_half_closed_client_gets_its_responses(start_server, bodies):
    server = start_server()
    connection = server.connect(b"".join(map(format_post, bodies)))
    connection.shutdown(socket.SHUT_WR)
    if b"defer" in bodies:
        wait_until(lambda: server.deferred)
        assert read_responses(server.connect(format_post(b"b", b"Connection: close\r\n"))) == [(200, b"b")]
        server.deferred[0]()
    expected = [(200, LARGE_RESPONSE if body == b"large" else body) for body in bodies]
    assert (read_responses(connection, len(bodies)) == expected, connection.recv(1)) == (True, b"")
    wait_until(lambda: not server.group.connections)


@pytest.mark.parametrize("rest", [b"xyz\r\n", b""], ids=["invalid chunk", "end of stream"])
def test_body_that_fails_after_its_first_read_gets_400(start_server, rest):
    server = start_server()
    connection = server.connect(CHUNKED_HEAD + b"1\r\na\r\n")
    wait_until(lambda: server.group.held_bytes)
    connection.sendall(rest) if rest else connection.shutdown(socket.SHUT_WR)
    assert (read_responses(connection)[0][0], connection.recv(1), server.group.held_bytes) == (400, b"", 0)


def test_reset_connection_releases_its_request(start_server, caplog):
    server = start_server()
    connection = server.connect(format_post(b"defer"))
    wait_until(lambda: server.deferred)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
    wait_until(lambda: not server.group.held_bytes)
    assert (server.group.connections, caplog.messages) == (set(), [])


def test_pipelined_requests_are_not_read_ahead(start_server):
    server, body = start_server(), bytes(100_000)
    connection = server.connect(format_post(b"defer"))
    wait_until(lambda: server.deferred)
    connection.sendall(format_post(body)[:1000])
    (peer,) = server.group.connections
    wait_until(lambda: not peer.transport.is_reading())
    server.deferred[0]()
    connection.sendall(format_post(body)[1000:])
    assert read_responses(connection, 2) == [(200, b"defer"), (200, body)]


@pytest.mark.parametrize(
    ("data", "ending"),
    [
        (b"GET / HTTP/1.0\r\n\r\n", b"\r\n\r\nempty"),
        (format_post(b"a", b"Connection: close\r\n"), b"close\r\n\r\na"),
        (b"HEAD / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n", b"Connection: close\r\n\r\n"),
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
        (format_post(b"", b"Expect: 100-continue\r\n", length=1001), 413),
        (format_post(bytes(4 << 20)), 413),
        (CHUNKED_HEAD + (b"200\r\n" + bytes(512) + b"\r\n") * 2, 413),
        (format_post(b"a", b"Expect: other\r\n"), 417),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * (1 << 20), 431),
        (CHUNKED_HEAD + b"0\r\nX: " + b"x" * (1 << 20), 431),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_unreadable_request_is_rejected(start_server, data, status):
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
    stalled = [server.connect(data) for data in (b"P", b"POST /evaluate HT", format_post(b"a", length=2)) * 14]
    assert [read_responses(client)[0][0] for client in stalled] == [408] * 42
    wait_until(lambda: len(server.group.connections) == 1)
    assert (server.handled_count, len(caplog.records)) == (2, 1)
    server.deferred[0]()
    assert read_responses(connection) == [(200, b"defer")]


def test_idle_connection_has_its_own_timeout(start_server):
    connection = start_server(header_timeout_seconds=2, idle_timeout_seconds=0.5).connect(format_post(b"a"))
    assert (read_responses(connection), connection.recv(1)) == ([(200, b"a")], b"")


def test_connection_limit_evicts_stalled_clients_first(start_server, monkeypatch):
    monkeypatch.setattr(http_server, "_MAX_CONNECTIONS", 4)
    monkeypatch.setattr(http_server, "_RESERVED_DESCRIPTORS", 0)
    server = start_server(header_timeout_seconds=3600)
    idle = server.connect(format_post(b"a"))
    read_responses(idle)
    stalled = [server.connect(b"GET") for _ in range(10)]
    wait_for_disconnect(stalled[0])
    idle.sendall(format_post(b"b"))
    assert read_responses(idle) + read_responses(server.connect(format_post(b"c"))) == [(200, b"b"), (200, b"c")]


def test_drain_completes_accepted_requests_and_rejects_new_ones(start_server, monkeypatch):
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
    monkeypatch.setattr(http_server, "SHUTDOWN_TIMEOUT_SECONDS", 0)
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
