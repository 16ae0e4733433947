import socket
import threading

import numpy as np
import pytest

from netgraph_deploy.errors import InputError, SetupError
from netgraph_deploy.protocol.client import GraphClient
from netgraph_deploy.protocol.node_hash import compute_node_hashes
from netgraph_deploy.schema.batch_parser import pack_states
from tests.protocol.mock_server import create_binary_map, create_http_response, create_state_maps, run_mock_server

BATCH = pack_states(
    [
        {"indices": [0, 5], "values": [0, 7], "edge_child": [1], "edge_parent": [0], "edge_label": [3]},
        {"indices": [0], "values": [2], "edge_child": [], "edge_parent": [], "edge_label": []},
        {"indices": [6, 0], "values": [-4, 1], "edge_child": [0], "edge_parent": [1], "edge_label": [3]},
    ]
)


@pytest.mark.parametrize(("respond", "array_type"), [(create_state_maps, list), (create_binary_map, bytes)])
def test_detects_the_protocol_and_keeps_one_connection(respond, array_type):
    with run_mock_server(respond) as server, GraphClient(server.url) as client:
        results = [client.evaluate(BATCH, hash_seed=9) for _ in range(2)]
        assert client._connection.sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    for scores in results:
        assert scores.priority.tolist() == [0, 7, 2, -4, 1]
        np.testing.assert_equal(scores.target, [np.nan, -np.inf, np.nan, -np.inf, np.nan])
        assert scores.use.tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
        assert scores.value.tolist() == [0, 0.5, 1]
        np.testing.assert_allclose(np.tanh(scores.value_x), scores.value, atol=1e-6)
        assert np.isfinite(scores.value_x).all()
    first, second = server.requests
    assert (type(first["indices"]), type(second["indices"])) == (list, array_type)
    assert first["client_port"] == second["client_port"]
    assert second.get("node_hash") == (compute_node_hashes(BATCH, 9).tobytes() if array_type is bytes else None)


def change_first_map(**changes):
    return lambda fields: [create_state_maps(fields)[0] | changes, *create_state_maps(fields)[1:]]


@pytest.mark.parametrize(
    ("respond", "message"),
    [
        (lambda fields: create_state_maps(fields)[1:], "it has 2 states; the request has 3"),
        (change_first_map(policy_target=[1.0]), "policy_target of state 0 has 1 scores; the state has 2 nodes"),
        (change_first_map(policy_binary=[1.0]), "policy_binary"),
        (change_first_map(value="high"), "Expected `float`, got `str`"),
        (lambda fields: create_binary_map(fields) | {"use": b"123"}, "use has 3 bytes; expected 24"),
        (lambda fields: create_binary_map(fields) | {"value": [0.0] * 3}, "Expected `bytes`"),
        (lambda _: {"error": "busy"}, "missing required field `priority`"),
        (lambda _: create_http_response(b"<html></html>"), "malformed"),
        (lambda _: create_http_response(b""), "malformed"),
        (lambda _: create_http_response(b"\xdd\xff\xff\xff\xff"), "malformed"),
        (lambda _: create_http_response(b"\x90" * 9)[:-4], "truncated"),
        (lambda _: b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n12", "truncated"),
        (lambda _: b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "exceeds"),
        (lambda _: b"HTTP/1.1 200 OK\r\n\r\n" + bytes(80_000), "exceeds"),
        (lambda _: b"SSH-2.0\r\n", "not valid HTTP"),
        (lambda _: create_http_response(b"no memory\x1b[2J", "500 Error"), r"status 500: 'no memory\\x1b\[2J'"),
        (lambda _: create_http_response(b"", "307 Moved", "Location: /other\r\n"), "status 307"),
    ],
)
def test_invalid_response_names_its_cause_and_leaves_the_client_usable(respond, message):
    responders = iter([respond, create_state_maps])
    with run_mock_server(lambda fields: next(responders)(fields)) as server, GraphClient(server.url) as client:
        with pytest.raises(InputError, match=message) as error:
            client.evaluate(BATCH)
        assert server.url in str(error.value)
        assert len(server.requests) == 1
        client.connect()
        assert client.evaluate(BATCH).value.tolist() == [0, 0.5, 1]


def test_connection_failures_are_setup_errors():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(SetupError, match=r"the connection to .* failed"):
            GraphClient(f"127.0.0.1:{unused_socket.getsockname()[1]}").evaluate(BATCH)
    with run_mock_server(lambda _: b"") as server, pytest.raises(SetupError, match="closed connection"):
        GraphClient(server.url).evaluate(BATCH)
    release = threading.Event()
    with run_mock_server(lambda _: release.wait() and b"") as server:
        with pytest.raises(SetupError, match=r"did not respond within 0\.05 s"):
            GraphClient(server.url, timeout=0.05).evaluate(BATCH)
        release.set()


def test_ignores_proxy_settings_and_accepts_the_endpoint_as_url(monkeypatch):
    with run_mock_server(create_state_maps) as server, run_mock_server(create_state_maps) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        for suffix in ("/", "/evaluate", "/prefix/"):
            with GraphClient(server.url + suffix) as client:
                client.evaluate(BATCH)
    assert [request["path"] for request in server.requests] == ["/evaluate", "/evaluate", "/prefix/evaluate"]
    assert not proxy.requests


@pytest.mark.parametrize(
    "url", ["", "ftp://localhost", "localhost:port", "localhost:70000", "user@localhost", "localhost/a b", "http://["]
)
def test_invalid_url_is_rejected_without_a_connection(url):
    with pytest.raises(InputError, match="is invalid"):
        GraphClient(url)
