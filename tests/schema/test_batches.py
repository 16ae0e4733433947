import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.batches import StateBatch, split_batches
from netgraph_deploy.schema.scores import SCORE_NAMES, ScoreBatch
from tests.schema.strategies import generate_states


def to_lists(batch):
    return {name: array.tolist() for name, array in batch.to_feed().items()}


@given(st.lists(generate_states(), min_size=1, max_size=6), st.integers(1, 4), st.integers(1, 120))
def test_split_batches_yields_the_longest_ranges_that_fit(states, max_states, max_padded_size):
    expected = [[]]
    for size in (len(state["indices"]) + len(state["edge_child"]) for state in states):
        extended = [*expected[-1], size]
        if expected[-1] and (len(extended) > max_states or max(extended) * len(extended) > max_padded_size):
            expected.append([])
        expected[-1].append(size)
    batch = pack_states(states).select_nodes([[0]] * len(states))
    parts = list(split_batches(batch, max_states, max_padded_size))
    assert [np.diff(part.offsets + part.edge_offsets).tolist() for part in parts] == expected
    assert to_lists(StateBatch.concatenate(parts)) == to_lists(batch)


def test_node_selection_is_relative_to_each_state_and_survives_concatenation():
    state = {"indices": [0, 0, 0], "values": [0, 0, 0], "edge_child": [], "edge_parent": [], "edge_label": []}
    selected = pack_states([state] * 3).select_nodes([[], [0, 2], None])
    joined = StateBatch.concatenate([selected, pack_states([state])])
    assert joined.read.reshape(4, 3).tolist() == [[0, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 1]]


def test_score_ranges_concatenate_and_split_per_state():
    nodes, states = np.arange(6, dtype=np.float32), np.arange(3, dtype=np.float32)
    scores = ScoreBatch(nodes, -nodes, nodes.reshape(3, 2), states, 2 * states, np.array([0, 1, 4, 6]))
    rejoined = ScoreBatch.concatenate([scores.get_range(0, 1), scores.get_range(1, 3)])
    middle = rejoined.split()[1]
    assert [np.asarray(middle[name]).tolist() for name in SCORE_NAMES] == [[1, 2, 3], [-1, -2, -3], [2, 3], 1, 2]
    assert rejoined.offsets.tolist() == [0, 1, 4, 6]


def test_a_single_states_offsets_belong_to_the_caller():
    state = {"indices": [0], "values": [0], "edge_child": [], "edge_parent": [], "edge_label": []}
    pack_states([state]).offsets[:] += 5
    assert pack_states([state]).offsets.tolist() == [0, 1]
