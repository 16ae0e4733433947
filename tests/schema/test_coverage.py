from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy.schema.batch_parser import pack_states
from netgraph_deploy.schema.batches import split_batches
from netgraph_deploy.schema.coverage import BatchCoverage, CoverageCounts
from netgraph_deploy.schema.features import TYPE_IDS
from netgraph_deploy.schema.limits import MAX_TRACKED_MISSING_IDS
from netgraph_deploy.schema.vocabulary import Vocabulary
from tests.schema.strategies import LEAF_IDS, UNKNOWN_ID, generate_states
from tests.support import VOCABULARY

LEAVES, EDGES = Vocabulary(LEAF_IDS[1:2]), Vocabulary(VOCABULARY["edge_ids"][:1])


def count_naively(ids_by_state, vocabulary):
    """The total, the unknown total, and the state count of each unknown id."""
    unknown = [[item for item in ids if item not in vocabulary.ids] for ids in ids_by_state]
    return sum(map(len, ids_by_state)), sum(map(len, unknown)), Counter(item for ids in unknown for item in set(ids))


@given(st.lists(generate_states(), min_size=1, max_size=4), st.integers(1, 3), st.sampled_from([(), (LEAF_IDS[0],)]))
def test_counts_match_a_naive_count(states, max_states, excluded_ids):
    for state in states:  # ids may be negative
        state["indices"][state["indices"] == UNKNOWN_ID] = -2
    batch, whole, piecewise = pack_states(states), CoverageCounts(), CoverageCounts()
    parts = [(part, BatchCoverage.look_up(part, LEAVES, EDGES)) for part in split_batches(batch, max_states, 10**6)]
    for part, coverage in parts:
        piecewise.add(part, coverage.exclude_leaves(part, excluded_ids))
    joined = BatchCoverage.concatenate(batch, [coverage for _, coverage in parts]).exclude_leaves(batch, excluded_ids)
    whole.add(batch, joined)

    leaves = [[item for item in state["indices"] if item not in (*TYPE_IDS, *excluded_ids)] for state in states]
    labels = [state["edge_label"].tolist() for state in states]
    for counts in (whole, piecewise):
        assert counts.state_count == len(states)
        assert (counts.leaf_count, counts.unknown_leaf_count, counts.missing_leaves) == count_naively(leaves, LEAVES)
        assert (counts.label_count, counts.unknown_label_count, counts.missing_labels) == count_naively(labels, EDGES)
    expected = [index for index, ids in enumerate(leaves) if ids and LEAF_IDS[1] not in ids]
    assert joined.find_unknown_states(batch) == expected


def count_leaves(ids_by_state):
    counts, no_edges = CoverageCounts(), dict.fromkeys(("edge_child", "edge_parent", "edge_label"), ())
    for ids in ids_by_state:
        batch = pack_states([{"indices": ids, "values": np.zeros(len(ids), int), **no_edges}])
        counts.add(batch, BatchCoverage.look_up(batch, LEAVES, EDGES))
    return counts


def test_summary_ranks_missing_ids_and_problems_name_them():
    counts = count_leaves([[LEAF_IDS[1], 9, 9], [LEAF_IDS[1], 9, 8], [LEAF_IDS[1], 7], [LEAF_IDS[1]] * 2])
    summary = counts.summarize(2)
    assert summary["leaf_coverage"] == pytest.approx(0.5)
    assert summary["missing_leaves"] == [{"id": 9, "states": 2, "share": 0.5}, {"id": 7, "states": 1, "share": 0.25}]
    assert counts.find_problems(0.5, 0.5) == []
    assert counts.find_problems(0.6, 0.4) == [
        "leaf coverage is 50.00%, below 60.00%",
        "leaf 9 is unknown and occurs in 50% of states",
    ]


def test_tracked_ids_are_bounded_and_frequent_ones_are_kept():
    counts = count_leaves([[7, *range(start, start + 1000)] for start in range(1000, 31_000, 1000)])
    assert len(counts.missing_leaves) <= 2 * MAX_TRACKED_MISSING_IDS
    assert counts.summarize(1)["missing_leaves"] == [{"id": 7, "states": 30, "share": 1.0}]
