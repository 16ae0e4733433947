"""Each state's global tokens: cls, the registers, then its distinct subtrees in key order.

Tokens are numbered from 1 through the batch, and so are *contents*: cls, the registers, then the batch's distinct
subtrees. Number 0 is a placeholder, which stands for a leaf.
"""

from typing import NamedTuple

import numpy as np

from netgraph_deploy.export.plan.lookup import Nodes
from netgraph_deploy.onnx_builder import INT64, Builder, Value
from netgraph_deploy.scatter_ops.segments import build_range, build_segment_ids

_STATE_STRIDE = 2**32


class Tokens(NamedTuple):
    typed_keys: Value
    typed_state: Value
    typed_token: Value
    node_token: Value
    node_content: Value
    subtree_keys: Value
    subtree_node: Value
    """Per distinct subtree: its first node, as an index into the typed nodes."""
    cls_token: Value
    """Per state."""
    position: Value
    """Per token: its index within its state."""
    multiplicity: Value
    """Per token, without the placeholder."""
    state: Value | None
    content: Value | None
    """Both per token, for a batch. A single state's tokens are its contents."""


def plan_tokens(builder: Builder, nodes: Nodes, node_keys: Value, constant_count: int, offsets: Value | None) -> Tokens:
    """`constant_count` counts cls and the registers. `offsets` is None for a single state."""
    typed_keys = node_keys.take(nodes.typed)
    subtree_keys, subtree_node, typed_subtree, multiplicity = builder.add_node("Unique", [typed_keys], 4)
    typed_token = typed_content = typed_subtree + (1 + constant_count)
    node_token = node_content = builder.ScatterElements(nodes.zeros, nodes.typed, typed_content)
    if offsets is None:
        typed_state, cls_token, state, content = nodes.zeros.take(nodes.typed), builder.add_constant([1]), None, None
        multiplicity = builder.Concat([1] * constant_count, multiplicity, axis=0)
        position = builder.Range(-1, builder.Size(multiplicity), 1)
    else:
        typed_state = build_segment_ids(builder, offsets.cast(INT64), nodes.row).take(nodes.typed)
        constant_ids = (build_range(builder, offsets) * _STATE_STRIDE).unsqueeze(1)
        constant_ids = (constant_ids + np.arange(1, 1 + constant_count, dtype=np.int64)).reshape(-1)
        ids = builder.Concat(typed_state * _STATE_STRIDE + typed_content, constant_ids, [0], axis=0)
        token_ids, _, token_of_id, multiplicity = builder.add_node("Unique", [ids], 4)
        state, content, multiplicity = token_ids // _STATE_STRIDE, token_ids % _STATE_STRIDE, multiplicity.slice(1)
        typed_token = builder.Slice(token_of_id, [0], builder.Shape(nodes.typed))
        node_token = builder.ScatterElements(nodes.zeros, nodes.typed, typed_token)
        cls_token = builder.find_indices(builder.Equal(content, 1))
        position = build_range(builder, state) - cls_token.take(state)
    return Tokens(
        typed_keys=typed_keys,
        typed_state=typed_state,
        typed_token=typed_token,
        node_token=node_token,
        node_content=node_content,
        subtree_keys=subtree_keys,
        subtree_node=subtree_node,
        cls_token=cls_token,
        position=position,
        multiplicity=multiplicity,
        state=state,
        content=content,
    )
