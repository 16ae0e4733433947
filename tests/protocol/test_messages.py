import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph_deploy import StateError
from netgraph_deploy.protocol.messages import ResponseEncoder, decode_request, join_requests
from netgraph_deploy.schema.states import parse_state
from tests.server.client import encode_request
from tests.support import ODD_STATES, read_records

STATES = [read_records(ODD_STATES)[index]["state"] for index in (7, 0, 8)]
VALID_REQUEST = decode_request(encode_request(STATES[:1]), 10)


def list_states(batch):
    states = (batch.get_range(index, index + 1).arrays._asdict() for index in range(len(batch)))
    return [{name: array.tolist() for name, array in state.items()} for state in states]


def test_requests_of_both_encodings_are_joined():
    requests = [
        decode_request(encode_request(STATES, raw=raw, node_hash=b"ignored", binary=raw), 10) for raw in (False, True)
    ]
    assert list_states(join_requests(requests)) == STATES * 2
    assert [request.is_binary for request in requests] == [False, True]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"offsets": [1, 9, 10]}, "offsets must start at 0"),
        ({"offsets": [0, 9, 99]}, "offsets must start at 0"),
        ({"offsets": [0, 10, 9]}, "offsets must start at 0"),
        ({"offsets": [0, 9, 2**40]}, "not a 32-bit integer"),
        ({"offsets": [], "edge_offsets": []}, "offsets"),
        ({"offsets": [0] * 11}, "limit per request is 10"),
        ({"edge_offsets": [0]}, "edge_offsets has 1 entries"),
        ({"offsets": [0, 2, 10]}, r"states\[0\]: edge_"),
        ({"values": b"abc"}, "values has 3 bytes"),
        ({"values": [0] * 99}, "values has 99"),
        ({"values": [2**31]}, r"values\[0\] is 2147483648"),
        ({"indices": [1.5]}, "indices"),
        ({"edge_label": None}, "edge_label"),
    ],
)
def test_invalid_request_names_the_cause(change, cause):
    with pytest.raises(StateError, match=cause):
        join_requests([decode_request(encode_request(STATES, **change), 10)])
    with pytest.raises(StateError):
        join_requests([VALID_REQUEST, decode_request(encode_request(STATES, **change), 10), VALID_REQUEST])


@settings(max_examples=600)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), st.binary(max_size=5)), max_size=3))
def test_fuzzed_request_is_rejected_or_leaves_its_neighbours_unchanged(raw, edits):
    data = bytearray(encode_request(STATES, raw=raw))
    for index, removed_count, inserted in edits:
        data[index % len(data) : index % len(data) + removed_count] = inserted
    try:
        request = decode_request(bytes(data), 10)
        states = list_states(join_requests([VALID_REQUEST, request, VALID_REQUEST]))
    except StateError as error:
        assert str(error)
    else:
        assert states == [STATES[0], *list_states(join_requests([request])), STATES[0]]
        for state in states:
            parse_state(state)


@pytest.mark.parametrize(
    "data",
    [b"", b"\xdd\xff\xff\xff\xff", b"\x81\xa7indices\xdd\x7f\xff\xff\xff", b"\x81\xa1x" + b"\x91" * 100_000, b"{}"],
    ids=["empty", "huge array", "huge field", "deep", "json"],
)
def test_malformed_body_is_rejected(data):
    for body in (data, msgspec.msgpack.encode([data])):
        with pytest.raises(StateError, match="not the msgpack map"):
            decode_request(body, 10)


def test_range_of_a_batch_is_encoded_exactly(net):
    states = [record["state"] for record in read_records(ODD_STATES)[:5]]
    scores = net.score_batch(join_requests([decode_request(encode_request(states), 10)]))[0].scores
    expected, encoder = scores.split()[1:4], ResponseEncoder(scores)
    assert msgspec.msgpack.decode(encoder.encode_range(1, 4, is_binary=False)) == [
        {
            "policy_priority": state["priority"].tolist(),
            "policy_target": state["target"].tolist(),
            "policy_binary": state["use"].tolist(),
            "value": state["value"],
        }
        for state in expected
    ]
    assert msgspec.msgpack.decode(encoder.encode_range(1, 4, is_binary=True)) == {
        key: np.hstack([state[key] for state in expected]).astype("<f4").tobytes()
        for key in ("priority", "target", "use", "value")
    }
