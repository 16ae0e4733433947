import numpy as np
import pytest

from netgraph_deploy.protocol.node_hash import HASH_DEPTH, compute_node_hashes
from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.features import TYPE_IDS
from tests.support import ODD_STATES, read_records, shuffle_state


def create_random_state(rng):
    """Few distinct ids and labels, so that equal subtrees, duplicate edges and cycles are all common."""
    node_count, edge_count = rng.integers(1, 7), rng.integers(0, 8)
    return {
        "indices": rng.choice([TYPE_IDS[4], TYPE_IDS[4], TYPE_IDS[5], 11, -12], node_count),
        "values": rng.choice([0, 0, 0, 0, -1], node_count),
        "edge_child": rng.integers(node_count, size=edge_count),
        "edge_parent": rng.integers(node_count, size=edge_count),
        "edge_label": rng.choice([0, 0, 0, 5], edge_count),
    }


def compute_exact_classes(states):
    """Color refinement with interned tuples in place of hashes."""
    colors = [[0] * len(state["indices"]) for state in states]
    for _ in range(HASH_DEPTH + 1):
        table = {}
        for index, state in enumerate(states):
            inputs = [[] for _ in colors[index]]
            for child, parent, label in zip(
                *(state[f"edge_{key}"] for key in ("child", "parent", "label")), strict=True
            ):
                if state["indices"][parent] in TYPE_IDS:
                    inputs[parent].append((label, colors[index][child]))
            keys = zip(state["indices"], state["values"], (tuple(sorted(items)) for items in inputs), strict=True)
            colors[index] = [table.setdefault(key, len(table)) for key in keys]
    return [color for state_colors in colors for color in state_colors]


@pytest.mark.parametrize("seed", range(3))
def test_hashes_are_equal_exactly_for_equal_unrolled_subtrees(seed):
    rng = np.random.default_rng(seed)
    states = [create_random_state(rng) for _ in range(150)]
    hashes = [item for state in states for item in compute_node_hashes(pack_states([state]), seed).tolist()]
    classes = compute_exact_classes(states)
    assert len(set(hashes)) == len(set(classes)) == len(set(zip(hashes, classes, strict=True))) < len(hashes) * 0.7
    assert compute_node_hashes(pack_states(states), seed).tolist() == hashes


def test_hashes_follow_their_nodes_and_change_with_the_seed():
    rng = np.random.default_rng(0)
    for record in read_records(ODD_STATES):
        shuffled, old_indices = shuffle_state(record["state"], rng)
        hashes = compute_node_hashes(pack_states([record["state"]]))
        np.testing.assert_array_equal(compute_node_hashes(pack_states([shuffled])), hashes[old_indices])
        assert not np.isin(compute_node_hashes(pack_states([shuffled]), 2**64 - 1), hashes).any()


def test_hash_covers_a_change_at_the_far_end_of_a_long_cycle():
    nodes = np.arange(HASH_DEPTH)
    state = {"indices": [TYPE_IDS[4]] * HASH_DEPTH, "values": nodes * 0, "edge_label": nodes * 0}
    state |= {"edge_parent": nodes, "edge_child": np.roll(nodes, -1)}
    hashes = compute_node_hashes(pack_states([state, state | {"values": nodes // (HASH_DEPTH - 1)}]))
    assert hashes[0] != hashes[HASH_DEPTH]
