"""The tokens that the edges send in one pass direction."""

from typing import NamedTuple

from netgraph_deploy.export.plan.lookup import Edges
from netgraph_deploy.onnx_builder import Builder, Value
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.graph_constants import UNKNOWN_LEAF


class Messages(NamedTuple):
    """A message to a leaf has no effect, since leaves never update."""

    receiver: Value
    sender: Value
    label_row: Value
    """A row of `embedding/label`: the labels, a zero row, then the labels plus `from_parent`."""
    sender_row: Value


def plan_messages(
    builder: Builder, node_row: Value, edges: Edges, label_row: Value, direction: Direction, label_row_count: int
) -> Messages:
    """An `up` pass's list is the edges, including those from invisible leaves, which the caller must ignore.

    `label_row_count` includes the row of unknown labels.
    """
    if direction == "up":
        return Messages(edges.parent, edges.child, label_row, edges.child_row)
    downward = builder.find_indices(builder.Less(edges.child_row, UNKNOWN_LEAF))
    is_upward = builder.Greater(edges.child_row, UNKNOWN_LEAF)
    if direction == "both":
        is_upward = builder.Not(builder.Equal(edges.child_row, UNKNOWN_LEAF))
    upward, downward_label = builder.find_indices(is_upward), label_row.take(downward)
    if direction == "both":
        downward_label += label_row_count + 1
    sender = builder.Concat(edges.child.take(upward), edges.parent.take(downward), axis=0)
    return Messages(
        receiver=builder.Concat(edges.parent.take(upward), edges.child.take(downward), axis=0),
        sender=sender,
        label_row=builder.Concat(label_row.take(upward), downward_label, axis=0),
        sender_row=node_row.take(sender),
    )
