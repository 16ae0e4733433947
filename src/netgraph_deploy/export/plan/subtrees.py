"""Divides the distinct subtrees of a batch into cached and uncached ones."""

from typing import NamedTuple

from netgraph_deploy.export.plan.lookup import Nodes
from netgraph_deploy.export.plan.ring import RingInputs
from netgraph_deploy.export.plan.tokens import Tokens
from netgraph_deploy.onnx_builder import Builder, Value
from netgraph_deploy.schema.graph_constants import PADDING_ROW, ZERO_ROW


class Subtrees(NamedTuple):
    entry: Value
    """Per content: its first row in `cache_rows`, or 0 (zeros) if it is not cached."""
    row: Value
    """Per content: its row among the nodes being computed, or ZERO_ROW if it is cached.

    cls has the padding row, and the registers precede it.
    """
    uncached_nodes: Value
    """One node of each uncached subtree, in row order."""
    uncached_keys: Value


def plan_subtrees(builder: Builder, cache: RingInputs, nodes: Nodes, tokens: Tokens, register_count: int) -> Subtrees:
    entry, is_cached = cache.confirm_candidates(cache.find_candidates(tokens.subtree_keys))
    is_uncached = builder.Sub(1, is_cached)
    uncached = builder.find_indices(is_uncached)
    row = builder.CumSum(is_uncached, 0) * is_uncached + ZERO_ROW
    return Subtrees(
        entry=builder.Concat([0] * (2 + register_count), entry, axis=0),
        row=builder.Concat([ZERO_ROW, PADDING_ROW, *range(-register_count, 0)], row, axis=0),
        uncached_nodes=nodes.typed.take(tokens.subtree_node.take(uncached)),
        uncached_keys=tokens.subtree_keys.take(uncached),
    )
