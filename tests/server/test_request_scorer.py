import msgspec
import pytest

from netgraph_deploy.errors import NonFiniteError
from netgraph_deploy.protocol.messages import decode_request
from netgraph_deploy.server.request_scorer import RequestScorer
from netgraph_deploy.server.served_model import ModelSlot, ServedModel
from netgraph_deploy.server.throttled_log import ThrottledLog
from tests.server.client import encode_request
from tests.support import GAMES, INVALID_STATES, read_records

STATES = [record["state"] for record in read_records(GAMES)[:31]]
INVALID = {case["case"]: case["state"] for case in INVALID_STATES}
UNKNOWN_STATE = INVALID["no leaf is in the vocabulary"]


@pytest.fixture
def scorer(net):
    return RequestScorer(ModelSlot(ServedModel(net)), None, ThrottledLog())


def score_requests(scorer, *requests):
    """Each request's values, or its status and message."""
    responses = scorer.score_requests([decode_request(encode_request(states), 99) for states in requests])
    return [
        [state["value"] for state in msgspec.msgpack.decode(body)] if status == 200 else (status, body.decode())
        for status, body, _ in responses
    ]


def test_invalid_request_leaves_the_others_in_one_batch(scorer, net):
    first, (status, cause), last = score_requests(
        scorer, STATES[:2], [STATES[0], INVALID["negative child"]], STATES[2:3]
    )
    assert (status, cause.startswith("states[1]: edge_child"), scorer.batch_count) == (400, True, 1)
    assert first + last == pytest.approx(net.values(STATES[:3]), abs=1e-4)


def test_non_finite_output_fails_only_its_request(scorer, net, monkeypatch):
    expected, score_batch = net.values(STATES[:2]), net.score_batch

    def overflow_on_marker(batch):
        if 123456 in batch.values:
            raise NonFiniteError
        return score_batch(batch)

    monkeypatch.setattr(net, "score_batch", overflow_on_marker)
    marked = STATES[0] | {"values": [123456, *STATES[0]["values"][1:]]}
    first, (status, cause), last = score_requests(scorer, STATES[:1], [marked], STATES[1:2])
    assert (status, "NaN" in cause, first + last) == (422, True, pytest.approx(expected, abs=1e-4))


def test_only_a_request_of_unknown_states_alone_is_rejected(scorer, net, caplog):
    mixed, (status, cause) = score_requests(scorer, [*STATES, UNKNOWN_STATE], [UNKNOWN_STATE] * 2)
    assert (len(mixed), net.coverage()["states"], scorer.unknown_state_count) == (32, 34, 3)
    assert mixed[:31] == pytest.approx(net.values(STATES), abs=1e-4)
    assert (status, cause.startswith("states[0]: 0 of 1 leaf ids")) == (400, True)
    score_requests(scorer, [UNKNOWN_STATE])
    assert [message for message in caplog.messages if "had no leaf id" in message] == [
        "The encoder may have drifted: 3 of 34 states had no leaf id in the model's vocabulary."
    ]
