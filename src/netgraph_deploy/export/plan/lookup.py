"""From the encoder's arrays to vocabulary rows and batch-wide node indices."""

from dataclasses import dataclass

import numpy as np

from netgraph_deploy.onnx_builder import END, INT32, INT64, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import build_segment_ids
from netgraph_deploy.schema.features import TYPE_IDS, VALUE_BOUNDS, get_value_buckets
from netgraph_deploy.schema.onnx_names import FIRST_KNOWN_LEAF, NO_BUCKET, UNKNOWN_LEAF


@dataclass(frozen=True)
class BatchGraph:
    """A batch of states, as one graph."""

    offsets: Value
    node_state: Value
    vocabulary_row: Value
    """The `node_rows` output."""
    node_row: Value
    """The same, but UNKNOWN_LEAF for every leaf that is not visible."""
    is_typed: Value
    typed_nodes: Value
    value: Value
    """Per node: a visible leaf's value bucket, or NO_BUCKET. With scaled values: its value, or 0."""
    child: Value
    parent: Value
    label_row: Value


def _look_up_rows(builder: Builder, ids: Value, rows: dict[int, int], default: int) -> Value:
    return builder.LabelEncoder(
        ids.cast(INT64),
        domain="ai.onnx.ml",
        keys_int64s=list(rows),
        values_int64s=list(rows.values()),
        default_int64=default,
    )


def _look_up_buckets(builder: Builder, values: Value) -> Value:
    low, high = VALUE_BOUNDS[0] - 1, VALUE_BOUNDS[-1]
    # Negative values index the table from its end.
    table = get_value_buckets([*range(high + 1), *range(low, 0)]).astype(np.int64)
    return builder.Gather(table, builder.Clip(values, np.int32(low), np.int32(high)))


def look_up_batch(builder: Builder, release: Release) -> BatchGraph:
    """Declare the inputs that describe states, and look them up."""
    arch = release.architecture
    indices, values = (builder.add_input(name, INT32, ["nodes"]) for name in ("indices", "values"))
    child, parent, label = (builder.add_input(f"edge_{end}", INT32, ["edges"]) for end in ("child", "parent", "label"))
    offsets, edge_offsets = (
        builder.add_input(name, INT32, ["states"], np.zeros(1, np.int32)).cast(INT64)
        for name in ("offsets", "edge_offsets")
    )

    rows = {leaf: row for row, leaf in enumerate(release.leaves.ids.tolist(), FIRST_KNOWN_LEAF)}
    rows |= {TYPE_IDS[node_type]: node_type.value for node_type in arch.node_types}
    node_row = vocabulary_row = _look_up_rows(builder, indices, rows, UNKNOWN_LEAF)
    if arch.hide_decider:
        node_row = builder.Where(builder.Equal(node_row, FIRST_KNOWN_LEAF + arch.decision_row), UNKNOWN_LEAF, node_row)
    is_typed, is_visible = builder.Less(node_row, UNKNOWN_LEAF), builder.Greater(node_row, UNKNOWN_LEAF)
    if arch.value_encoding == "scaled":
        value = builder.Where(is_visible, values.cast(INT64), 0)
    else:
        value = builder.Where(is_visible, _look_up_buckets(builder, values), NO_BUCKET)

    edge_state = build_segment_ids(builder, edge_offsets, label)
    first = offsets[edge_state]
    last = (builder.Concat(offsets.slice(1), builder.Shape(indices), axis=0) - 1)[edge_state]

    def to_batch_index(end: Value) -> Value:
        # Gather would accept a negative end, or one in the next state; it rejects END.
        node = end.cast(INT64) + first
        return builder.Where(builder.Equal(builder.Min(builder.Max(node, first), last), node), node, END)

    return BatchGraph(
        offsets=offsets,
        node_state=build_segment_ids(builder, offsets, indices),
        vocabulary_row=vocabulary_row,
        node_row=node_row,
        is_typed=is_typed,
        typed_nodes=builder.NonZero(is_typed).reshape(-1),
        value=value,
        child=to_batch_index(child),
        parent=to_batch_index(parent),
        label_row=_look_up_rows(builder, label, {x: row for row, x in enumerate(release.edges.ids.tolist(), 1)}, 0),
    )
