import h5py
import numpy as np
import pytest

from netgraph_deploy import InputError
from netgraph_deploy.benchmarks.traces import (
    SEARCH_TRACE,
    SELF_PLAY_TRACE,
    compute_repeated_share,
    create_batches,
    read_workload,
)
from netgraph_deploy.schema.decisions import PRIORITY, TARGET
from netgraph_deploy.schema.families import ENTITY, TREE
from tests.support import make_high_fan_in_state, shuffle_state


@pytest.mark.parametrize(("start", "limit"), [(0, 40), (20, 300), (5990, None)])
def test_range_has_the_recorded_states_and_requests(start, limit):
    workload = read_workload("self-play", SELF_PLAY_TRACE, ENTITY, limit, start)
    with h5py.File(SELF_PLAY_TRACE) as file:
        offsets = file["offsets"][start : limit and start + limit + 1]
        request_offsets = np.unique(file["request_offsets"][:].clip(start, start + len(offsets) - 1))
        expected_values = file["values"][offsets[0] : offsets[-1]]
    requests = create_batches(workload.positions, None)
    assert workload.has_requests
    assert list(map(len, requests)) == np.diff(request_offsets).tolist()
    np.testing.assert_array_equal(np.concatenate([request.pack().values for request in requests]), expected_values)


def test_start_past_the_end_is_rejected():
    with pytest.raises(InputError, match=r"start is 811, but .*search\.jsonl\.gz has no state"):
        read_workload("search", SEARCH_TRACE, TREE, start=811)


def test_only_a_trace_without_decisions_gets_four_synthetic_options():
    search = read_workload("search", SEARCH_TRACE, TREE, 8)
    assert (search.has_decisions, search.has_requests) == (True, False)
    self_play = read_workload("self-play", SELF_PLAY_TRACE, ENTITY, 50)
    assert not self_play.has_decisions
    for position in self_play.positions:
        nodes = np.unique(position.options)
        option_types = {PRIORITY: ENTITY.priority_types, TARGET: ENTITY.target_types}[position.graph_type]
        assert len(nodes) == len(position.options) == 4
        assert np.isin(ENTITY.get_node_types(position.state["indices"][nodes]), option_types).all()


def test_repeats_ignore_order_but_not_values_labels_or_structure():
    state = make_high_fan_in_state(5)
    variants = [{name: array.copy() for name, array in state.items()} for _ in range(3)]
    variants[0]["values"][-1] += 1
    variants[1]["edge_label"][-1] += 1
    variants[2]["edge_parent"][-1] -= 1
    assert compute_repeated_share([state, *variants]) == 0
    assert compute_repeated_share([state, shuffle_state(state, np.random.default_rng(0))[0]]) == 0.5
