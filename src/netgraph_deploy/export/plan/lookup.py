"""From the encoder's arrays to vocabulary rows and batch-wide node indices."""

from typing import NamedTuple

import numpy as np

from netgraph_deploy.onnx_builder import BOOL, END, INT32, INT64, UINT32, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import build_constant, build_segment_ids
from netgraph_deploy.schema.features import TYPE_IDS, VALUE_BOUNDS, get_value_buckets
from netgraph_deploy.schema.graph_constants import FIRST_KNOWN_LEAF, NO_BUCKET, UNKNOWN_LEAF


class Inputs(NamedTuple):
    indices: Value
    values: Value
    edge_child: Value
    edge_parent: Value
    edge_label: Value
    offsets: Value
    edge_offsets: Value
    read: Value


class Nodes(NamedTuple):
    """The nodes of a batch."""

    vocabulary_row: Value
    """The `node_rows` output."""
    row: Value
    """The same, but UNKNOWN_LEAF for every leaf that is not visible."""
    value: Value
    """A visible leaf's value bucket, or NO_BUCKET. With scaled values: its value, or 0."""
    is_typed: Value
    typed: Value
    """The indices of the typed nodes."""
    zeros: Value


class Edges(NamedTuple):
    """The edges of a batch. Their ends are indices into all its nodes."""

    child: Value
    parent: Value
    child_row: Value


def add_state_inputs(builder: Builder) -> Inputs:
    return Inputs._make(
        [
            *(builder.add_input(name, INT32, ["nodes"]) for name in ("indices", "values")),
            *(builder.add_input(f"edge_{name}", INT32, ["edges"]) for name in ("child", "parent", "label")),
            *(
                builder.add_input(name, INT32, ["states"], np.zeros(1, np.int32))
                for name in ("offsets", "edge_offsets")
            ),
            builder.add_input("read", BOOL, ["read_nodes"], np.ones(1, np.bool_)),
        ]
    )


def list_node_rows(release: Release) -> np.typing.NDArray[np.int64]:
    """0, 1, ...: the index of a table by node row."""
    return np.arange(FIRST_KNOWN_LEAF + len(release.leaves), dtype=np.int64)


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
    return builder.take(table, builder.Clip(values, np.int32(low), np.int32(high)))


def look_up_nodes(builder: Builder, release: Release, inputs: Inputs) -> Nodes:
    arch, is_visible = release.architecture, list_node_rows(release) > UNKNOWN_LEAF
    rows = {leaf: row for row, leaf in enumerate(release.leaves.ids.tolist(), FIRST_KNOWN_LEAF)}
    rows |= {TYPE_IDS[node_type]: node_type.value for node_type in arch.node_types}
    row = vocabulary_row = _look_up_rows(builder, inputs.indices, rows, UNKNOWN_LEAF)
    if arch.hide_decider:
        row = builder.Where(builder.Equal(row, FIRST_KNOWN_LEAF + arch.decision_row), UNKNOWN_LEAF, row)
    if arch.value_encoding == "scaled":
        value = inputs.values.cast(INT64) * builder.take(is_visible.astype(np.int64), row)
    else:
        minimum = builder.take(np.where(is_visible, 0, NO_BUCKET).astype(np.int64), row)
        value = builder.Max(_look_up_buckets(builder, inputs.values), minimum)
    is_typed = builder.Less(row, UNKNOWN_LEAF)
    zeros = build_constant(builder, builder.Shape(row), 0)
    return Nodes(vocabulary_row, row, value, is_typed, builder.find_indices(is_typed), zeros)


def look_up_labels(builder: Builder, release: Release, inputs: Inputs) -> Value:
    rows = {label: row for row, label in enumerate(release.edges.ids.tolist(), 1)}
    return _look_up_rows(builder, inputs.edge_label, rows, 0)


def look_up_edges(builder: Builder, inputs: Inputs, nodes: Nodes, *, is_batch: bool) -> Edges:
    """An index operator would accept a negative end, or one in the next state, so those become too large."""
    child, parent = (end.cast(UINT32).cast(INT64) for end in (inputs.edge_child, inputs.edge_parent))
    if is_batch:
        offsets = inputs.offsets.cast(INT64)
        edge_state = build_segment_ids(builder, inputs.edge_offsets.cast(INT64), child)
        node_counts = builder.Concat(offsets.slice(1), builder.Shape(nodes.row), axis=0) - offsets
        is_outside = builder.GreaterOrEqual(builder.Max(child, parent), node_counts.take(edge_state))
        shift = offsets.take(edge_state) + is_outside.cast(INT64) * END
        child, parent = child + shift, parent + shift
    return Edges(child, parent, nodes.row.take(child))
