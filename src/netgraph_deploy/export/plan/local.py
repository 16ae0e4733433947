"""Index tensors for the local layers: the tokens that each uncached node attends over."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.plan.lookup import BatchGraph
from netgraph_deploy.export.plan.messages import Messages
from netgraph_deploy.export.plan.subtrees import Subtrees
from netgraph_deploy.onnx_builder import FLOAT, INT64, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import (
    build_constant,
    build_padded_index,
    get_segment_bounds,
    get_segment_starts,
    segment_count,
    segment_max,
    segment_sort,
)
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.features import NodeType
from netgraph_deploy.schema.onnx_names import MASK_VALUE, ZERO_ROW

# A stage runs once for each size class of its nodes (under 32 tokens, under 64, under 128, ...), so that
# one node with many children does not widen every other row. An ordinary stage has one class.
_FIRST_CLASS_WIDTH = 32
_CLASS_COUNT = 16


@dataclass(frozen=True)
class Group:
    """The uncached nodes of one type and size class, each with a padded row of tokens that starts with itself."""

    rows: Value
    token_index: Value
    token_rows: Value
    bias: Value


@dataclass(frozen=True)
class LocalTokens:
    """The tokens of one pass direction. A token is a sum of five rows; those that do not apply are zeros."""

    leaf: Value
    value: Value
    label: Value
    cache_index: dict[int, Value]
    """By pass."""


class StageIndex(NamedTuple):
    """What the stages of one direction need to find their groups. All are int64."""

    iteration_counts: Value
    """Per node type."""
    row_group: Value
    group_widths: Value
    firsts: Value
    lasts: Value
    token_row: Value


def _assign_groups(builder: Builder, boundary: Boundary, row_types: Value, counts: Value) -> tuple[Value, Value, Value]:
    multiples = np.arange(2**13)
    class_of_multiple = np.frexp(multiples)[1].astype(np.int64)
    size_class = builder.Gather(class_of_multiple, builder.Min(counts // _FIRST_CLASS_WIDTH, multiples[-1].item()))
    type_base = row_types * _CLASS_COUNT
    present, _, group = builder.add_node("Unique", [type_base + boundary.add_size("size_class", size_class)], 3)
    class_counts = segment_count(builder, np.zeros(len(NodeType), np.int64), present // _CLASS_COUNT)
    # A type's classes are numbered 0, 1, ... so that no iteration finds its group empty.
    row_group = type_base + group - get_segment_starts(builder, class_counts)[row_types]
    widths = segment_max(builder, np.ones(len(NodeType) * _CLASS_COUNT, np.int64), row_group, counts)
    return class_counts, row_group, boundary.add_size("width", widths)


def plan_local_tokens(
    builder: Builder,
    boundary: Boundary,
    release: Release,
    direction: Direction,
    graph: BatchGraph,
    messages: Messages,
    subtrees: Subtrees,
) -> tuple[LocalTokens, StageIndex]:
    arch, nodes, rows = release.architecture, subtrees.uncached_nodes, subtrees.uncached_rows

    # Among duplicate subtrees, only the node in `uncached_nodes` has its messages read.
    zero_rows = build_constant(builder, builder.Shape(graph.node_row), ZERO_ROW)
    receiver_row = builder.ScatterElements(zero_rows, nodes, rows)[messages.receiver]
    needed = builder.NonZero(builder.Greater(receiver_row, ZERO_ROW)).reshape(-1)
    segment_ids, order = segment_sort(builder, builder.Concat(rows, receiver_row[needed], axis=0))
    sender = builder.Concat(nodes, messages.sender[needed], axis=0)[order]
    no_label = build_constant(builder, builder.Shape(rows), len(release.edges) + 1)
    label = builder.Concat(no_label, messages.label_row[needed], axis=0)[order]

    def add_token_tensor(name: str, value: Value) -> Value:
        return boundary.add_tensor(f"{direction}_message_{name}", value, [f"{direction}_messages"])

    sender_row = graph.node_row[sender]
    if arch.value_encoding == "scaled":
        column = graph.value[sender].cast(FLOAT).unsqueeze(1)
        value = boundary.add_tensor(f"{direction}_message_value", column, [f"{direction}_messages", 1], FLOAT)
    else:
        value = add_token_tensor("bucket", graph.value[sender])
    # A sender of an earlier stage has completed this pass already, so its next part is read.
    stages = np.zeros(len(NodeType), np.int64)
    stages[list(arch.get_stage_order(direction))] = range(len(arch.node_types))
    sender_stage = builder.Gather(stages, builder.Min(sender_row, NodeType.LEAF.value))
    is_earlier = builder.Less(sender_stage, builder.Gather(stages, subtrees.row_types[segment_ids]))
    part = subtrees.node_entry[sender] + is_earlier.cast(INT64)
    cache_index = {
        pass_index: add_token_tensor(f"cache_index{pass_index}", part + pass_index if pass_index else part)
        for pass_index in range(arch.passes)
        if arch.directions[pass_index] == direction
    }
    tokens = LocalTokens(add_token_tensor("leaf", sender_row), value, add_token_tensor("label", label), cache_index)

    counts = segment_count(builder, build_constant(builder, builder.Shape(subtrees.row_types), 0), segment_ids)
    groups = _assign_groups(builder, boundary, subtrees.row_types, counts)
    return tokens, StageIndex(*groups, *get_segment_bounds(builder, counts), subtrees.node_row[sender])


def plan_group(
    builder: Builder, boundary: Boundary, direction: Direction, index: StageIndex, node_type: NodeType, iteration: Value
) -> Group:
    """The index tensors of one iteration of a stage."""
    group_id, name = iteration + node_type * _CLASS_COUNT, f"{direction}_{node_type.name.lower()}"
    rows = builder.NonZero(builder.Equal(index.row_group, group_id)).reshape(-1)
    tokens, bias = build_padded_index(builder, index.firsts[rows], index.lasts[rows], index.group_widths[group_id])
    height, width = f"{name}_rows", f"{name}_width"
    return Group(
        rows=boundary.add_tensor(f"{name}_row", rows, [height]),
        token_index=boundary.add_tensor(f"{name}_token_index", tokens, [height, width]),
        token_rows=boundary.add_tensor(f"{name}_token_row", index.token_row[tokens], [height, width]),
        bias=boundary.add_tensor(f"{name}_bias", bias.unsqueeze(1), [height, 1, width], FLOAT, MASK_VALUE),
    )
