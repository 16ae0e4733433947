import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from netgraph_deploy import Evaluator, InputError
from netgraph_deploy.server.http_connection import ConnectionLimits
from tests.server.client import Client, encode_request, format_post, open_socket, serve_in_thread, wait_until
from tests.support import GAMES, INVALID_STATES, ROOT, get_expected_scores, read_records

STATES = [record["state"] for record in read_records(GAMES)[:151]]
JAVA_BUILD = ROOT / "java" / "target"


@pytest.fixture(scope="module")
def port(small_bundle):
    with serve_in_thread(small_bundle, workers=2, max_queue=150) as (client, _):
        yield client.port


@pytest.fixture
def client(port):
    return Client(port)


def assert_matches_goldens(responses, goldens):
    keys = {"policy_priority": "priority", "policy_target": "target", "policy_binary": "use", "value": "value"}
    for response, golden in zip(responses, goldens, strict=True):
        expected = get_expected_scores(golden)
        for key, name in keys.items():
            np.testing.assert_allclose(response[key], expected[name], rtol=0, atol=1e-4, equal_nan=False)


def test_draftzero_protocol_and_stats(client, small_release):
    goldens, before = read_records(small_release.goldens), client.get_stats()
    for _ in range(2):
        responses = client.evaluate([golden["state"] for golden in goldens])
        assert_matches_goldens(responses, goldens)
    assert (type(responses[0]["value"]), client.send("/healthz")) == (float, (200, b"ok"))
    assert client.send("/evaluate", b"")[0] == 400
    stats = client.get_stats()
    counts = [stats[key] - before[key] for key in ("requests", "states", "batches", "refused", "waiting", "reloads")]
    assert counts == [3, 2 * len(goldens), 2, 1, 0, 0]
    assert all(stats[key] > 0 for key in ("forward_s", "states_per_batch", "front_end_cpu_s"))
    assert (stats["model"]["untrained"], stats["model"]["backend"], stats["reload_error"]) == (True, "cpu", None)
    assert stats["coverage"]["leaf_coverage"] > 0.99
    assert stats["cache"]["result_hits"] - before["cache"]["result_hits"] >= len(goldens)


@pytest.mark.parametrize("case", ["down-players-scaled", "entity-odd"])
def test_magezero_variant_in_both_protocols(get_bundle, case):
    bundle = get_bundle(case)
    goldens = read_records(bundle / "goldens.jsonl.gz")
    states, expected = [golden["state"] for golden in goldens], list(map(get_expected_scores, goldens))
    with serve_in_thread(bundle) as (client, _):
        response = client.evaluate(states, raw=True, binary=True, node_hash=bytes(8))
        assert_matches_goldens([client.evaluate([state])[0] for state in states], goldens)
    assert set(response) == {"priority", "target", "use", "value"}
    for key, data in response.items():
        joined = np.hstack([scores[key] for scores in expected])
        np.testing.assert_allclose(np.frombuffer(data, "<f4"), joined, rtol=0, atol=1e-4)


@pytest.mark.skipif(not (JAVA_BUILD / "lib").exists(), reason="needs the Java build: make java")
def test_java_http_client_uses_one_connection(port, small_release):
    def list_peers():
        return {peer.raddr for peer in psutil.Process().net_connections() if peer.raddr and peer.laddr.port == port}

    class_path = os.pathsep.join([str(JAVA_BUILD / "netgraph-deploy.jar"), str(JAVA_BUILD / "lib" / "*")])
    command = ["java", "-cp", class_path, Path(__file__).with_name("JavaClient.java"), str(port), small_release.goldens]
    before, peers, responses = list_peers(), set(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as java:
        for line in java.stdout:
            responses.append(json.loads(line))
            peers |= list_peers()
    assert_matches_goldens(responses, read_records(small_release.goldens))
    assert len(peers - before) == 1


def test_invalid_requests_get_400_beside_valid_ones(port, net):
    expected = net.values(STATES)

    def send_valid(first_index):
        client = Client(port)
        for index in range(first_index, len(STATES), 6):
            assert client.get_value(STATES[index]) == pytest.approx(expected[index], abs=1e-4)

    def send_invalid():
        client = Client(port)
        for case in INVALID_STATES[1:10] * 5:
            status, message = client.send("/evaluate", encode_request([case["state"]]))
            assert (status, case["names"].encode() in message) == (400, True), message

    with ThreadPoolExecutor(7) as pool:
        for future in [pool.submit(send_invalid), *(pool.submit(send_valid, index) for index in range(6))]:
            future.result()


def test_request_size_is_bounded(port, client):
    with open_socket(port, format_post(b"", length=ConnectionLimits.max_body_bytes + 1)) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert client.send("/evaluate", iter([bytes(1 << 20)] * 9))[0] == 413  # chunked
    assert client.send("/evaluate", encode_request(STATES[:151]))[0] == 413


def test_routing(client):
    paths = ("/healthz?probe=1", "http://127.0.0.1/healthz", "/other", "/evaluate")
    assert [client.send(path)[0] for path in paths] + [client.send("/stats", b"")[0]] == [200, 200, 404, 405, 405]


def test_full_queue_gets_503_and_linger_fills_a_batch(small_bundle):
    with serve_in_thread(small_bundle, max_queue=3, max_batch=3, linger_seconds=600) as (client, _):
        body = encode_request(STATES[:2])
        with open_socket(client.port, format_post(body)) as queued:
            wait_until(lambda: client.get_stats()["waiting"])
            assert client.send("/evaluate", body)[0] == 503
            client.evaluate(STATES[:1])
            assert (queued.recv(12), client.get_stats()["batches"]) == (b"HTTP/1.1 200", 1)


def test_slow_and_disconnected_clients_block_no_other(port, client):
    data = format_post(encode_request(STATES[:1]))
    slow = [open_socket(port, data[:200]) for _ in range(40)]
    for _ in range(40):
        open_socket(port, data).close()
    assert len(client.evaluate(STATES[:1])) == 1
    for connection in slow:
        with connection:
            connection.sendall(data[200:])
            assert connection.recv(12) == b"HTTP/1.1 200"


def test_value_model_supplies_only_the_value(small_bundle, get_bundle, net):
    with Evaluator(get_bundle("shallow")) as value_net:
        values, scores = value_net.values(STATES[:3]), net.evaluate(STATES[:3])
    assert values != pytest.approx([state["value"] for state in scores], abs=1e-3)
    with serve_in_thread(small_bundle, get_bundle("shallow")) as (client, _):
        responses = client.evaluate(STATES[:3])
        assert client.get_stats()["value_model"]["sha256"] == value_net.bundle.model.sha256
    assert [response["value"] for response in responses] == pytest.approx(values, abs=1e-4)
    for response, expected in zip(responses, scores, strict=True):
        for key, name in (("policy_priority", "priority"), ("policy_target", "target"), ("policy_binary", "use")):
            np.testing.assert_allclose(response[key], expected[name], rtol=0, atol=1e-4)


def test_value_model_with_another_vocabulary_is_rejected(small_bundle, get_bundle):
    message = "leaf vocabularies of --model and --value-model differ"
    with pytest.raises(InputError, match=message), serve_in_thread(small_bundle, get_bundle("down-players-scaled")):
        pass
