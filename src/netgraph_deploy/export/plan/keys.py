"""Subtree keys."""

from collections.abc import Mapping

import numpy as np

from netgraph_deploy.export.plan.lookup import Nodes
from netgraph_deploy.export.plan.messages import Messages
from netgraph_deploy.onnx_builder import Builder, Value
from netgraph_deploy.scatter_ops.hashes import mix_hash, propagate_keys
from netgraph_deploy.scatter_ops.segments import segment_sum
from netgraph_deploy.schema.architecture import Architecture, Direction
from netgraph_deploy.schema.graph_constants import NO_BUCKET, UNKNOWN_LEAF
from netgraph_deploy.schema.salts import Salts


def compute_node_keys(
    builder: Builder, arch: Architecture, salts: Salts, nodes: Nodes, messages: Mapping[Direction, Messages]
) -> Value:
    """Per node, a key that covers everything that its local outputs depend on: the messages of every pass."""
    node_salts, bucket_salts = salts.nodes.copy(), salts.buckets.copy()
    if set(messages) == {"up"}:  # an invisible leaf sends nothing, and a key of 0 adds nothing
        node_salts[UNKNOWN_LEAF] = bucket_salts[NO_BUCKET] = 0
    is_scaled = arch.value_encoding == "scaled"
    own = builder.take(node_salts, nodes.row)
    own += nodes.value * bucket_salts[0] if is_scaled else builder.take(bucket_salts, nodes.value)

    # A down pass has its own salts. An up pass sends a subset of a both pass's messages, so the latter suffice.
    tables = {"up": salts.upward_labels, "down": salts.downward_labels}
    tables["both"] = np.concatenate([salts.upward_labels, [0], salts.downward_labels])
    hashed = {"both": messages["both"]} if "both" in messages else messages
    salted = [part._replace(label_row=builder.take(tables[key], part.label_row)) for key, part in hashed.items()]
    receiver, sender, label_salt, sender_row = (
        parts[0] if len(parts) == 1 else builder.Concat(*parts, axis=0) for parts in zip(*salted, strict=True)
    )

    # Leaves never change, so only the first round needs their messages.
    own = segment_sum(builder, own, receiver, mix_hash(builder, own).take(sender) * label_salt)
    typed = builder.find_indices(builder.Less(sender_row, UNKNOWN_LEAF))
    sender, receiver, label_salt = (vector.take(typed) for vector in (sender, receiver, label_salt))
    return propagate_keys(builder, own, sender, receiver, label_salt, arch.get_family().typical_depth, arch.hash_depth)
