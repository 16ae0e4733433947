"""The records of tensors that the launchers pass to the kernels.

A state's *positions* are cls, the registers, then one per typed node in key order. Duplicate subtrees share the
first of their positions, which is a token; the others stay empty.
"""

from typing import NamedTuple

from torch import Tensor


class HostBuffers(NamedTuple):
    """Pinned memory, which the kernels read and write directly."""

    header: Tensor
    offsets: Tensor
    edge_offsets: Tensor
    indices: Tensor
    node_values: Tensor
    """Not `values`, which Triton's tuples reserve."""
    edge_child: Tensor
    edge_parent: Tensor
    edge_label: Tensor
    read: Tensor
    counters: Tensor
    priority: Tensor
    target: Tensor
    state_scores: Tensor
    leaf_counts: Tensor
    unknown_nodes: Tensor
    unknown_edges: Tensor


class Tables(NamedTuple):
    """A model's constants for planning."""

    sizes: Tensor
    """The slot mask and probe count of `nodes`, then of `labels`; the decision leaf's row; the label row count."""
    nodes: Tensor
    labels: Tensor
    buckets: Tensor
    node_salts: Tensor
    bucket_salts: Tensor
    upward_salts: Tensor
    downward_salts: Tensor
    state_salts: Tensor


class Plan(NamedTuple):
    """The index tensors of one batch."""

    counters: Tensor
    row_counts: Tensor
    """The counters that size the network's work; zeros if the batch does not fit the buffers."""
    batch_id: Tensor
    states: Tensor
    node_rows: Tensor
    node_values: Tensor
    node_keys: Tensor
    node_flags: Tensor
    node_degrees: Tensor
    node_positions: Tensor
    typed_nodes: Tensor
    typed_keys: Tensor
    edge_child: Tensor
    edge_parent: Tensor
    edge_label: Tensor
    typed_edges: Tensor
    position_sums: Tensor
    position_nodes: Tensor
    position_tokens: Tensor
    position_queries: Tensor
    position_entries: Tensor
    position_results: Tensor
    state_keys: Tensor
    token_entries: Tensor
    token_types: Tensor
    token_biases: Tensor
    query_tokens: Tensor
    miss_table_keys: Tensor
    """An open-addressing table of this batch's uncached subtrees. It is empty between batches."""
    miss_table_first_nodes: Tensor
    miss_table_ranks: Tensor
    miss_slots: Tensor
    rows: Tensor
    messages: Tensor


class CacheTable(NamedTuple):
    """A key may be in one of two slots, and replaces the older of them."""

    keys: Tensor
    batch_ids: Tensor
    writer_ids: Tensor
    """Of the new keys of a batch that select one slot, that with the largest writer id is stored."""
    rows: Tensor


class Activations(NamedTuple):
    new_hidden: Tensor
    """[uncached subtrees, passes, width], ordered by node type."""
    residual: Tensor
    query_residual: Tensor
    projected: Tensor
    attended: Tensor
    scores: Tensor


class Embeddings(NamedTuple):
    nodes: Tensor
    leaf_values: Tensor
    labels: Tensor
    constant_tokens: Tensor


class Linear(NamedTuple):
    weight: Tensor
    """[..., out, in]."""
    bias: Tensor


class Block(NamedTuple):
    """A transformer layer. The local blocks are stacked along a first axis."""

    projection: Linear
    """Local: each head's Wk' Wq. Global: Wq, Wk and Wv."""
    output: Linear
    """Local: each head's Wo Wv. Global: Wo."""
    up_projection: Linear
    down_projection: Linear
