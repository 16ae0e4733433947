"""Operations on segments: items that share a segment id, such as the edges into one node.

Integers are summed with ScatterElements. Floats are never scattered with a reduction: ONNX Runtime's
ScatterND has a race in that on two threads and TensorRT rejects it, so a segment is padded into a row instead.
"""

import numpy as np
from onnx import numpy_helper

from netgraph_deploy.onnx_builder import FLOAT, Builder, Value
from netgraph_deploy.schema.graph_constants import MASK_VALUE

NO_INDICES, NO_FLOATS = np.zeros(0, np.int64), np.zeros(0, np.float32)


def build_constant(builder: Builder, shape: Value, value: int) -> Value:
    """An int64 tensor filled with one value."""
    return builder.ConstantOfShape(shape, value=numpy_helper.from_array(np.array([value], np.int64)))


def build_range(builder: Builder, items: Value) -> Value:
    """0, 1, ...: one number for each item of a vector."""
    return builder.Range(0, builder.Size(items), 1)


def segment_sum(builder: Builder, totals: object, segment_ids: Value, terms: Value) -> Value:
    """Add each int64 term to its segment's total, wrapping on overflow."""
    return builder.ScatterElements(totals, segment_ids, terms, reduction="add")


def segment_max(builder: Builder, initial: object, segment_ids: Value, terms: Value) -> Value:
    """Each segment's largest int64 term, or its `initial` value if that is larger."""
    return builder.ScatterElements(initial, segment_ids, terms, reduction="max")


def segment_count(builder: Builder, zeros: object, segment_ids: Value) -> Value:
    """How many items each segment has."""
    return segment_sum(builder, zeros, segment_ids, build_constant(builder, builder.Shape(segment_ids), 1))


def segment_sort(builder: Builder, segment_ids: Value) -> tuple[Value, Value]:
    """The segment ids in ascending order, and the stable order of the items that gives it."""
    ascending, order = builder.add_node("TopK", [segment_ids, builder.Shape(segment_ids)], 2, largest=0)
    return ascending, order


def get_segment_starts(builder: Builder, counts: Value) -> Value:
    """Each segment's first index, when the segments are contiguous."""
    return builder.CumSum(counts, 0, exclusive=1)


def build_segment_ids(builder: Builder, starts: Value, items: Value) -> Value:
    """Each item's segment id. Segments may be empty."""
    size = builder.Shape(items)
    started_count = builder.CumSum(segment_count(builder, build_constant(builder, size + 1, 0), starts), 0)
    return builder.Slice(started_count, [0], size) - 1


def build_padded_index(builder: Builder, counts: Value) -> tuple[Value, Value]:
    """Contiguous segments as rows: each position's item, and a bias of 0, or at most MASK_VALUE on padding.

    Padding repeats a row's last item, so no segment may be empty.
    """
    column = counts.unsqueeze(1)
    firsts = get_segment_starts(builder, column)
    unclamped = firsts + builder.Range(0, builder.ReduceMax(counts, keepdims=0), 1)
    gather_index = builder.Min(unclamped, firsts + column - 1)
    return gather_index, (unclamped - gather_index).cast(FLOAT) * MASK_VALUE


def segment_softmax(builder: Builder, scores: Value, bias: Value) -> Value:
    """Softmax within each padded segment. A matmul with the segment's values then gives its weighted sum."""
    return builder.Softmax(scores + bias, axis=-1)
