import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph_deploy.onnx_builder import FLOAT, INT64, Builder
from netgraph_deploy.scatter_ops import segments
from tests.support import run_graph

SEGMENT_COUNT = 6
int64s = st.integers(-(2**63), 2**63 - 1)


def build_and_run(build, dtype=INT64, threads=1, **feed):
    builder = Builder()
    inputs = [
        builder.add_input(name, FLOAT if array.dtype.kind == "f" else INT64, None) for name, array in feed.items()
    ]
    for index, result in enumerate(build(builder, *inputs)):
        builder.add_output(f"out{index}", result, dtype, None)
    return run_graph(builder, threads, **feed)


@given(st.lists(st.tuples(st.integers(0, SEGMENT_COUNT - 1), int64s), max_size=40))
def test_sum_max_count_and_sort(items):
    segment_ids, terms = np.array(items, np.int64).reshape(-1, 2).T.copy()
    zeros = np.zeros(SEGMENT_COUNT, np.int64)
    total, largest, count, ascending, order = build_and_run(
        lambda builder, segment_ids, terms: [
            segments.segment_sum(builder, zeros, segment_ids, terms),
            segments.segment_max(builder, zeros, segment_ids, terms),
            segments.segment_count(builder, zeros, segment_ids),
            *segments.segment_sort(builder, segment_ids),
        ],
        segment_ids=segment_ids,
        terms=terms,
    )
    assert total.tolist() == [terms[segment_ids == segment_id].sum() for segment_id in range(SEGMENT_COUNT)]
    assert largest.tolist() == [terms[segment_ids == segment_id].max(initial=0) for segment_id in range(SEGMENT_COUNT)]
    assert count.tolist() == np.bincount(segment_ids, minlength=SEGMENT_COUNT).tolist()
    assert (ascending.tolist(), order.tolist()) == (
        sorted(segment_ids),
        np.argsort(segment_ids, kind="stable").tolist(),
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_large_sums_and_sorts_are_exact_on_threads(threads):
    rng = np.random.default_rng(0)
    segment_ids, terms = rng.integers(50, size=512_000), rng.integers(2**62, size=512_000)
    total, _, order = build_and_run(
        lambda builder, ids, terms: [
            segments.segment_sum(builder, np.zeros(50, np.int64), ids, terms),
            *segments.segment_sort(builder, ids),
        ],
        threads=threads,
        segment_ids=segment_ids,
        terms=terms,
    )
    assert total.tolist() == [terms[segment_ids == segment_id].sum() for segment_id in range(50)]
    np.testing.assert_array_equal(order, np.argsort(segment_ids, kind="stable"))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_segment_ids_allow_empty_segments(counts):
    (segment_ids,) = build_and_run(
        lambda builder, counts, items: [
            segments.build_segment_ids(builder, segments.get_segment_starts(builder, counts), items)
        ],
        counts=np.array(counts, np.int64),
        items=np.zeros(sum(counts), np.int64),
    )
    assert segment_ids.tolist() == np.repeat(range(len(counts)), counts).tolist()


@given(st.lists(st.lists(st.floats(-200, 200, width=32), min_size=1, max_size=7), min_size=1, max_size=5))
def test_softmax_gives_padding_no_weight(rows):
    width = max(map(len, rows))

    def build_softmax(builder, counts, scores):
        gather_index, bias = segments.build_padded_index(builder, counts)
        return [segments.segment_softmax(builder, scores[gather_index], bias)]

    counts = np.array([len(row) for row in rows], np.int64)
    (actual,) = build_and_run(build_softmax, FLOAT, counts=counts, scores=np.concatenate(rows, dtype=np.float32))
    for weights, row in zip(actual, rows, strict=True):
        expected = np.exp(np.array(row) - max(row))
        np.testing.assert_allclose(weights, np.pad(expected / expected.sum(), (0, width - len(row))), atol=1e-5)
