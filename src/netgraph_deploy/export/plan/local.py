"""Index tensors for the local layers: the tokens that each uncached node attends over.

A *group* is the uncached nodes of one type and size class. Each of them has a padded row of tokens that starts with
its own. All groups are planned at once, into one flat index, so a stage only takes a slice of that.
"""

from typing import NamedTuple

import numpy as np

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.plan.lookup import Nodes, list_node_rows
from netgraph_deploy.export.plan.messages import Messages
from netgraph_deploy.export.plan.subtrees import Subtrees
from netgraph_deploy.onnx_builder import FLOAT, INT64, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import (
    NO_FLOATS,
    NO_INDICES,
    build_constant,
    build_range,
    get_segment_starts,
    segment_max,
    segment_sort,
    segment_sum,
)
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.features import NodeType
from netgraph_deploy.schema.graph_constants import (
    FIRST_CLASS_RANK,
    FIRST_CLASS_WIDTH,
    FIRST_UNCACHED_ROW,
    MASK_VALUE,
    UNKNOWN_LEAF,
)
from netgraph_deploy.schema.limits import MAX_EDGES

_CLASS_COUNT = FIRST_CLASS_RANK + 2
_GROUP_COUNT = len(NodeType) * _CLASS_COUNT
_GROUP_STRIDE = 2**32


class Rows(NamedTuple):
    """The table of nodes being computed. The padding row and the zero row come first, with the type LEAF."""

    row: Value
    node: Value
    node_type: Value
    node_row: Value
    """Per node: its row if it represents an uncached subtree, otherwise 0."""
    zeros: Value
    ones: Value


class LocalTokens(NamedTuple):
    """The tokens of one pass direction. A token is a sum of five rows; those that do not apply are zeros."""

    leaf: Value
    value: Value
    label: Value
    cache_index: dict[int, Value]
    """By pass."""


class StageIndex(NamedTuple):
    """What the stages of one direction need to find their groups."""

    iteration_counts: Value
    """Per node type."""
    group_bounds: Value
    """[4, groups]: each one's start and end in `token_index`, its row count and its width."""
    token_index: Value
    token_row: Value
    token_bias: Value


EMPTY_STAGE_INDEX = np.zeros(len(NodeType), np.int64), np.zeros((4, 0), np.int64), NO_INDICES, NO_INDICES, NO_FLOATS


class Group(NamedTuple):
    token_index: Value
    token_rows: Value
    bias: Value


def plan_rows(builder: Builder, boundary: Boundary, nodes: Nodes, subtrees: Subtrees) -> Rows:
    uncached, leading = subtrees.uncached_nodes, [0] * FIRST_UNCACHED_ROW
    node_type = builder.Concat([NodeType.LEAF.value] * FIRST_UNCACHED_ROW, nodes.row.take(uncached), axis=0)
    index = build_range(builder, node_type)
    zeros = index * 0
    return Rows(
        row=index,
        node=builder.Concat(leading, uncached, axis=0),
        node_type=boundary.add_tensor("row_type", node_type, ["uncached_count"]),
        node_row=builder.ScatterElements(nodes.zeros, uncached, index.slice(FIRST_UNCACHED_ROW)),
        zeros=zeros,
        ones=zeros + 1,
    )


def _assign_groups(builder: Builder, boundary: Boundary, rows: Rows, counts: Value) -> tuple[Value, Value]:
    """Each type's group count, and each row's group. A type's groups are consecutive, so that none is empty."""
    multiples = np.arange(2 * MAX_EDGES // FIRST_CLASS_WIDTH + 1)
    size_ranks = (FIRST_CLASS_RANK - np.frexp(multiples)[1]).astype(np.int8)
    size_rank = builder.take(size_ranks, counts // FIRST_CLASS_WIDTH).cast(INT64)
    first_group = rows.node_type * _CLASS_COUNT
    class_id = first_group + boundary.add_size("size_rank", size_rank)
    is_present = builder.ScatterElements(np.zeros(_GROUP_COUNT, np.int64), class_id, rows.ones)
    # The last class is never present, so its index is the type's group count.
    indices = builder.CumSum(is_present.reshape(-1, _CLASS_COUNT), 1, exclusive=1)
    return builder.Gather(indices, _CLASS_COUNT - 1, axis=1), first_group + indices.reshape(-1).take(class_id)


def _lay_out_groups(builder: Builder, boundary: Boundary, rows: Rows, receiver: Value) -> tuple[Value, Value, Value]:
    """The first three fields of StageIndex. `receiver` lists the rows themselves, and then one per message."""
    ones = build_constant(builder, builder.Shape(receiver), 1)
    counts, no_groups = segment_sum(builder, rows.zeros, receiver, ones), np.zeros(_GROUP_COUNT, np.int64)
    iteration_counts, row_group = _assign_groups(builder, boundary, rows, counts)
    widths = segment_max(builder, no_groups, row_group, counts)
    heights = segment_sum(builder, no_groups, row_group, rows.ones)
    sizes = widths * heights
    ends = builder.CumSum(sizes, 0)
    bounds = builder.Concat(ends - sizes, ends, heights, widths, axis=0).reshape(4, -1)

    # The sort is stable, so a row's own token comes first. Its padding follows, and then its messages.
    _, order = segment_sort(builder, (row_group * _GROUP_STRIDE + rows.row).take(receiver))
    steps = segment_sum(builder, ones, rows.row, widths.take(row_group) - counts)
    padding = build_constant(builder, ends.slice(-1), 0)
    return (
        iteration_counts,
        bounds,
        builder.ScatterElements(padding, get_segment_starts(builder, steps.take(order)), order),
    )


def plan_local_tokens(
    builder: Builder,
    boundary: Boundary,
    release: Release,
    direction: Direction,
    nodes: Nodes,
    node_content: Value,
    messages: Messages,
    subtrees: Subtrees,
    rows: Rows,
) -> tuple[LocalTokens, StageIndex]:
    arch, node_rows = release.architecture, list_node_rows(release)
    receiver = rows.node_row.take(messages.receiver)
    if direction == "up":
        receiver *= builder.take((node_rows != UNKNOWN_LEAF).astype(np.int64), messages.sender_row)
    needed = builder.find_indices(receiver)
    receiver = builder.Concat(rows.row, receiver.take(needed), axis=0)
    sender = builder.Concat(rows.node, messages.sender.take(needed), axis=0)
    label = builder.Concat(rows.zeros + (len(release.edges) + 1), messages.label_row.take(needed), axis=0)
    sender_row, content = nodes.row.take(sender), node_content.take(sender)

    def add_token_tensor(name: str, value: Value) -> Value:
        return boundary.add_tensor(f"{direction}_message_{name}", value, [f"{direction}_messages"])

    if arch.value_encoding == "scaled":
        column = nodes.value.take(sender).cast(FLOAT).unsqueeze(1)
        value = boundary.add_tensor(f"{direction}_message_value", column, [f"{direction}_messages", 1], FLOAT)
    else:
        value = add_token_tensor("bucket", nodes.value.take(sender))
    # A sender of an earlier stage has completed this pass already, so its next part is read.
    stages = np.full(len(node_rows), len(arch.node_types), np.int64)
    stages[list(arch.get_stage_order(direction))] = range(len(arch.node_types))
    is_earlier = builder.Less(builder.take(stages, sender_row), builder.take(stages, rows.node_type).take(receiver))
    part = subtrees.entry.take(content) + is_earlier.cast(INT64)
    cache_index = {
        pass_index: add_token_tensor(f"cache_index{pass_index}", part + pass_index if pass_index else part)
        for pass_index in range(arch.passes)
        if arch.directions[pass_index] == direction
    }
    tokens = LocalTokens(add_token_tensor("leaf", sender_row), value, add_token_tensor("label", label), cache_index)
    # Padding points to token 0, the padding row's own.
    bias = builder.take(np.array([MASK_VALUE, 0], np.float32), builder.Min(receiver, 1))
    return tokens, StageIndex(*_lay_out_groups(builder, boundary, rows, receiver), subtrees.row.take(content), bias)


def plan_group(
    builder: Builder, boundary: Boundary, direction: Direction, index: StageIndex, node_type: NodeType, iteration: Value
) -> Group:
    """The index tensors of one iteration of a stage."""
    name = f"{direction}_{node_type.name.lower()}"
    group = iteration + node_type * _CLASS_COUNT if node_type else iteration
    start, end, shape = builder.split(builder.Gather(index.group_bounds, group, axis=1), [1, 1, 2])
    tokens = builder.Reshape(builder.Slice(index.token_index, start, end), shape, allowzero=1)
    height, width = f"{name}_rows", f"{name}_width"
    token_rows, bias = index.token_row[tokens], index.token_bias[tokens].unsqueeze(1)
    return Group(
        token_index=boundary.add_tensor(f"{name}_token_index", tokens, [height, width]),
        token_rows=boundary.add_tensor(f"{name}_token_row", token_rows, [height, width]),
        bias=boundary.add_tensor(f"{name}_bias", bias, [height, 1, width], FLOAT, MASK_VALUE),
    )
