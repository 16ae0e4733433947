"""Subtree keys, and the lookup of keys in a host's ring cache."""

from collections.abc import Mapping

import numpy as np

from netgraph_deploy.export.plan.lookup import BatchGraph
from netgraph_deploy.export.plan.messages import Messages
from netgraph_deploy.onnx_builder import INT64, Builder, Value
from netgraph_deploy.scatter_ops.hashing import aggregate_child_hashes, propagate_keys
from netgraph_deploy.schema.architecture import Architecture, Direction
from netgraph_deploy.schema.salts import Salts


def compute_node_keys(
    builder: Builder, arch: Architecture, salts: Salts, graph: BatchGraph, messages: Mapping[Direction, Messages]
) -> Value:
    """Per node, a key that covers everything that its local outputs depend on: the messages of every pass."""
    keys = builder.Gather(salts.nodes, graph.node_row)
    if arch.value_encoding == "scaled":
        keys += graph.value * salts.buckets[0]
    else:
        keys += builder.Gather(salts.buckets, graph.value)

    def join(parts: list[Value]) -> Value:
        return parts[0] if len(parts) == 1 else builder.Concat(*parts, axis=0)

    # A down pass has its own salts. An up pass sends a subset of a both pass's messages, so the latter suffice.
    tables = {"up": salts.upward_labels, "down": salts.downward_labels}
    tables["both"] = np.concatenate([salts.upward_labels, [0], salts.downward_labels])
    hashed = {"both": messages["both"]} if "both" in messages else messages
    label_salt = join([builder.Gather(tables[direction], part.label_row) for direction, part in hashed.items()])
    sender, receiver = join([x.sender for x in hashed.values()]), join([x.receiver for x in hashed.values()])

    has_typed_sender = graph.is_typed[sender]
    keys = aggregate_child_hashes(builder, keys, keys, sender, receiver, builder.Where(has_typed_sender, 0, label_salt))
    typed = builder.NonZero(has_typed_sender).reshape(-1)
    return propagate_keys(builder, keys, sender[typed], receiver[typed], label_salt[typed], arch.hash_depth)


class RingInputs:
    """A ring cache's key inputs. docs/bundle.md describes the layout."""

    def __init__(self, builder: Builder, prefix: str, rows_per_entry: int) -> None:
        self._builder, self._rows_per_entry = builder, rows_per_entry
        self._index = builder.add_input(f"{prefix}_index", INT64, [f"{prefix}_index_size"], np.zeros(1, np.int64))
        self._keys = builder.add_input(f"{prefix}_keys", INT64, [f"{prefix}_capacity"], np.zeros(1, np.int64))
        self._window = builder.add_input(f"{prefix}_window", INT64, [2], np.zeros(2, np.int64))

    def look_up(self, keys: Value) -> Value:
        """Per key: its entry's first row, or 0 (the entry of zeros) for a miss."""
        builder = self._builder
        sequence_number = self._index[keys % builder.Shape(self._index)]
        slot = sequence_number % builder.Shape(self._keys)
        is_readable = builder.And(
            builder.GreaterOrEqual(sequence_number, self._window[0]), builder.Less(sequence_number, self._window[1])
        )
        is_hit = builder.And(is_readable, builder.Equal(self._keys[slot], keys))
        return builder.Where(is_hit, (slot + 1) * self._rows_per_entry, 0)
