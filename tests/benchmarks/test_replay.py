import itertools
import threading

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy import InputError
from netgraph_deploy.benchmarks.replay import replay_workload, schedule_passes
from netgraph_deploy.benchmarks.traces import SELF_PLAY_TRACE, create_batches, read_workload
from netgraph_deploy.errors import SetupError
from netgraph_deploy.schema.families import ENTITY
from tests.protocol.mock_server import create_http_response, create_state_maps, read_array, run_mock_server


@pytest.fixture(scope="module")
def workload():
    return read_workload("self-play", SELF_PLAY_TRACE, ENTITY, 60)


def respond_with_lists(fields, value=0.0):
    return [item | {"policy_target": item["policy_priority"], "value": value} for item in create_state_maps(fields)]


def respond_in_binary(fields):
    node_scores, state_count = read_array(fields["values"]).astype("<f4").tobytes(), len(read_array(fields["offsets"]))
    use = np.c_[np.arange(state_count), np.full(state_count, 0.5)].astype("<f4").tobytes()
    return {"priority": node_scores, "target": node_scores, "use": use, "value": bytes(4 * state_count)}


def replay(own, other, workload, client_count=4, request_size=None):
    return replay_workload(own.url, other.url, workload, ENTITY, client_count=client_count, request_size=request_size)


@given(st.integers(5, 5000), st.integers(1, 256))
def test_each_request_is_in_one_pass_and_each_client_has_work(request_count, client_count):
    passes = schedule_passes(request_count, client_count)
    assert [index for item in passes for index in item.requests] == list(range(1, request_count))
    timed = [item for item in passes if item.is_timed]
    assert timed == passes[2:]
    assert all(len(item.requests) >= item.client_count for item in timed)
    if request_count >= 3 * client_count + 3:
        assert {item.client_count for item in timed} == {1, client_count}
    for group in (timed[::2], timed[1::2]):
        assert all(first.is_other_first != second.is_other_first for first, second in itertools.pairwise(group))


@pytest.mark.parametrize(("respond", "is_binary"), [(respond_with_lists, False), (respond_in_binary, True)])
def test_both_servers_receive_each_recorded_request_once(workload, respond, is_binary):
    with run_mock_server(lambda fields: respond_with_lists(fields, 0.25)) as own, run_mock_server(respond) as other:
        rows = replay(own, other, workload)
    own_bodies, other_bodies = (
        sorted(msgspec.msgpack.encode(fields | {"client_port": 0}) for fields in server.requests)
        for server in (own, other)
    )
    assert own_bodies == other_bodies
    expected = [request.pack().values.tolist() for request in create_batches(workload.positions, None)]
    assert sorted(read_array(fields["values"]).tolist() for fields in other.requests) == sorted(expected)
    assert all(("node_hash" in fields) == is_binary for fields in other.requests[1:])
    assert [(row["clients"], row["is_binary"], row["max_score_difference"]) for row in rows] == [
        (1, is_binary, 0.25),
        (4, is_binary, 0.25),
    ]
    assert sum(row["timing"]["calls"] for row in rows) == len(expected) - 3
    assert sum(row["states"] for row in rows) == 60 - sum(map(len, create_batches(workload.positions, None)[:3]))


def test_clients_are_concurrent_and_each_run_has_new_hashes(workload):
    request_numbers, barrier = itertools.count(1), threading.Barrier(4, timeout=60)

    def wait_for_four_clients(fields):
        if next(request_numbers) in range(9, 13):  # the last pass of the first run
            barrier.wait()
        return respond_in_binary(fields)

    with run_mock_server(respond_in_binary) as own, run_mock_server(wait_for_four_clients) as other:
        for _ in range(2):
            assert replay(own, other, workload, request_size=5)[1]["other_timing"]["calls"] == 5
    first, second = (np.frombuffer(other.requests[index]["node_hash"], "<i8") for index in (1, 13))
    assert other.requests[1]["values"] == other.requests[13]["values"]
    assert not np.isin(first, second).any()


@pytest.mark.parametrize(
    ("respond", "error_type", "message"),
    [
        (lambda _: create_http_response(b"busy", "503 Busy"), InputError, "status 503"),
        (lambda _: b"", SetupError, "closed connection"),
        (lambda fields: respond_in_binary(fields) | {"target": b""}, InputError, "target has 0 bytes"),
        (create_state_maps, InputError, "scores are not finite"),
    ],
)
@pytest.mark.parametrize("failing_index", [4, 10])
def test_one_failed_request_is_an_error(workload, respond, error_type, message, failing_index):
    indices = itertools.count()

    def fail_once(fields):
        return (respond if next(indices) == failing_index else respond_in_binary)(fields)

    with run_mock_server(respond_in_binary) as own, run_mock_server(fail_once) as other:
        with pytest.raises(error_type, match=message) as error:
            replay(own, other, workload, request_size=5)
        assert other.url in str(error.value)


def test_too_few_requests_are_rejected(workload):
    with run_mock_server(respond_in_binary) as server, pytest.raises(InputError, match="gives 1 requests"):
        replay(server, server, workload, request_size=32)
