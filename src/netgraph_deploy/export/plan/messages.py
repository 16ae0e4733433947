"""The tokens that the edges send in one pass direction."""

from dataclasses import dataclass

from netgraph_deploy.export.plan.lookup import BatchGraph
from netgraph_deploy.onnx_builder import Builder, Value
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.onnx_names import UNKNOWN_LEAF


@dataclass(frozen=True)
class Messages:
    """A message to a leaf has no effect, since leaves never update."""

    receiver: Value
    sender: Value
    label_row: Value
    """A row of `embedding/label`: the labels, a zero row, then the labels plus `from_parent`."""


def plan_messages(builder: Builder, graph: BatchGraph, direction: Direction, label_row_count: int) -> Messages:
    """`label_row_count` includes the row of unknown labels."""
    kept = builder.NonZero(builder.Not(builder.Equal(graph.node_row[graph.child], UNKNOWN_LEAF))).reshape(-1)
    child, parent, label_row = graph.child[kept], graph.parent[kept], graph.label_row[kept]
    if direction == "up":
        return Messages(parent, child, label_row)
    has_typed_child = graph.is_typed[child]
    if direction == "down":
        return Messages(
            builder.Where(has_typed_child, child, parent), builder.Where(has_typed_child, parent, child), label_row
        )
    downward = builder.NonZero(has_typed_child).reshape(-1)
    return Messages(
        builder.Concat(parent, child[downward], axis=0),
        builder.Concat(child, parent[downward], axis=0),
        builder.Concat(label_row, label_row[downward] + (label_row_count + 1), axis=0),
    )
