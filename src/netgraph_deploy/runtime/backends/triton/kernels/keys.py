"""One state's vocabulary lookup and subtree keys."""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.hash_tables import look_up_row, mix_key
from netgraph_deploy.runtime.backends.triton.kernels.layout import (
    DECISION_ROW,
    FROM_PARENT,
    FROM_TYPED_CHILD,
    IS_DECIDER,
    IS_READ,
    LABEL_TABLE,
    MAX_TYPED_EDGES,
    MAX_VALUE,
    MIN_VALUE,
    NO_BUCKET,
    NO_NODE,
    NODE_TABLE,
    UNKNOWN_EDGE_COUNT,
    UNKNOWN_LEAF,
    UNKNOWN_NODE_COUNT,
)
from netgraph_deploy.runtime.backends.triton.records import HostBuffers, Plan, Tables


@triton.jit
def append_indices(output: tl.tensor, counter: tl.tensor, index: tl.tensor, mask: tl.tensor) -> None:
    tl.store(output + tl.atomic_add(counter + tl.zeros_like(index), 1, mask, sem="relaxed"), index, mask)


@triton.jit
def hide_decision_leaf(row: tl.tensor, decision_row: tl.tensor, HIDE_DECIDER: tl.constexpr) -> tl.tensor:
    if HIDE_DECIDER:
        row = tl.where(row == decision_row, UNKNOWN_LEAF, row)
    return row


@triton.jit
def look_up_nodes(
    host: HostBuffers,
    tables: Tables,
    plan: Plan,
    node_begin: tl.tensor,
    node_end: tl.tensor,
    position_begin: tl.tensor,
    read_end: tl.tensor,
    IS_SCALED: tl.constexpr,
    HIDE_DECIDER: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Initialize the node tensors and the typed positions, and list the typed nodes. Returns their count."""
    typed_count, decision_row = 0, tl.load(tables.sizes + DECISION_ROW)
    for start in range(node_begin, node_end, BLOCK):
        node = start + tl.arange(0, BLOCK)
        mask = node < node_end
        feature_id, value = tl.load(host.indices + node, mask, 0), tl.load(host.node_values + node, mask, 0)
        is_read = tl.load(host.read + node, node < read_end, 1) != 0
        row = look_up_row(tables.nodes, tables.sizes + NODE_TABLE, feature_id, UNKNOWN_LEAF)
        tl.store(plan.node_rows + node, row, mask)
        is_unknown = mask & (row == UNKNOWN_LEAF)
        append_indices(host.unknown_nodes, plan.counters + UNKNOWN_NODE_COUNT, node, is_unknown)

        row = hide_decision_leaf(row, decision_row, HIDE_DECIDER)
        if IS_SCALED:
            value = tl.where(row > UNKNOWN_LEAF, value, 0)
            value_salt = value.to(tl.int64) * tl.load(tables.bucket_salts)
        else:
            bucket = tl.load(tables.buckets + tl.minimum(tl.maximum(value, MIN_VALUE), MAX_VALUE) - MIN_VALUE)
            value = tl.where(row > UNKNOWN_LEAF, bucket, NO_BUCKET)
            value_salt = tl.load(tables.bucket_salts + value)
        tl.store(plan.node_values + node, value, mask)
        tl.store(plan.node_keys + node, tl.load(tables.node_salts + row) + value_salt, mask)
        tl.store(plan.node_flags + node, tl.where(is_read, IS_READ, 0), mask)
        tl.store(plan.node_degrees + node, 0, mask)

        is_typed = mask & (row < UNKNOWN_LEAF)
        typed_index = typed_count + tl.cumsum(is_typed.to(tl.int32), 0) - 1
        tl.store(plan.typed_nodes + node_begin + typed_index, node, is_typed)
        tl.store(plan.position_sums + position_begin + typed_index, 0, is_typed)
        tl.store(plan.position_nodes + position_begin + typed_index, NO_NODE, is_typed)
        typed_count += tl.sum(is_typed.to(tl.int32), 0)
    return typed_count


@triton.jit
def get_message_masks(child_row: tl.tensor, parent_row: tl.tensor, MESSAGE_MASK: tl.constexpr) -> tl.tensor:
    """Whether an edge sends a token to its parent, and to its child, in any pass."""
    has_typed_child = child_row < UNKNOWN_LEAF
    is_sender = (child_row > UNKNOWN_LEAF) | (has_typed_child & ((FROM_TYPED_CHILD & MESSAGE_MASK) != 0))
    return is_sender & (parent_row < UNKNOWN_LEAF), has_typed_child & ((FROM_PARENT & MESSAGE_MASK) != 0)


@triton.jit
def look_up_edges(
    host: HostBuffers,
    tables: Tables,
    plan: Plan,
    node_begin: tl.tensor,
    edge_begin: tl.tensor,
    edge_end: tl.tensor,
    MESSAGE_MASK: tl.constexpr,
    HIDE_DECIDER: tl.constexpr,
    VALUE_TOKEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Add the leaves' messages to the keys, and list the edges between typed nodes. Returns their count.

    Only leaves' keys are read and only typed nodes' keys are written, so the iterations need no barrier.
    """
    typed_edge_count, decision_row = 0, tl.load(tables.sizes + DECISION_ROW)
    for start in range(edge_begin, edge_end, BLOCK):
        edge = start + tl.arange(0, BLOCK)
        mask = edge < edge_end
        child = node_begin + tl.load(host.edge_child + edge, mask, 0)
        parent = node_begin + tl.load(host.edge_parent + edge, mask, 0)
        label = look_up_row(tables.labels, tables.sizes + LABEL_TABLE, tl.load(host.edge_label + edge, mask, 0), 0)
        append_indices(host.unknown_edges, plan.counters + UNKNOWN_EDGE_COUNT, edge, mask & (label == 0))
        tl.store(plan.edge_child + edge, child, mask)
        tl.store(plan.edge_parent + edge, parent, mask)
        tl.store(plan.edge_label + edge, label, mask)

        child_row = tl.load(plan.node_rows + child, mask, UNKNOWN_LEAF)
        parent_row = tl.load(plan.node_rows + parent, mask, UNKNOWN_LEAF)
        if VALUE_TOKEN == "players":
            tl.atomic_or(plan.node_flags + parent, IS_DECIDER, mask & (child_row == decision_row), sem="relaxed")
        child_row = hide_decision_leaf(child_row, decision_row, HIDE_DECIDER)
        is_upward, is_downward = get_message_masks(child_row, parent_row, MESSAGE_MASK)
        from_leaf = is_upward & (child_row > UNKNOWN_LEAF)
        term = mix_key(tl.load(plan.node_keys + child, from_leaf, 0)) * tl.load(tables.upward_salts + label)
        tl.atomic_add(plan.node_keys + parent, term, from_leaf, sem="relaxed")
        tl.atomic_add(plan.node_degrees + parent, 1, is_upward, sem="relaxed")
        if FROM_PARENT & MESSAGE_MASK:
            from_leaf = is_downward & (parent_row >= UNKNOWN_LEAF)
            term = mix_key(tl.load(plan.node_keys + parent, from_leaf, 0)) * tl.load(tables.downward_salts + label)
            tl.atomic_add(plan.node_keys + child, term, from_leaf, sem="relaxed")
            tl.atomic_add(plan.node_degrees + child, 1, is_downward, sem="relaxed")

        is_typed = (child_row < UNKNOWN_LEAF) & (parent_row < UNKNOWN_LEAF)
        tl.store(
            plan.typed_edges + edge_begin + typed_edge_count + tl.cumsum(is_typed.to(tl.int32), 0) - 1, edge, is_typed
        )
        typed_edge_count += tl.sum(is_typed.to(tl.int32), 0)
    return typed_edge_count


@triton.jit
def propagate_keys(
    tables: Tables,
    plan: Plan,
    edge_begin: tl.tensor,
    typed_edge_count: tl.tensor,
    MESSAGE_MASK: tl.constexpr,
    MAX_ROUNDS: tl.constexpr,
) -> None:
    """Each round extends the keys by one typed edge, by adding the change in that edge's term, until none changes."""
    lane = tl.arange(0, MAX_TYPED_EDGES)
    mask = lane < typed_edge_count
    edge = tl.load(plan.typed_edges + edge_begin + lane, mask, 0)
    child, parent = tl.load(plan.edge_child + edge, mask, 0), tl.load(plan.edge_parent + edge, mask, 0)
    label = tl.load(plan.edge_label + edge, mask, 0)
    upward_salt, downward_salt = tl.load(tables.upward_salts + label), tl.load(tables.downward_salts + label)
    upward_term, downward_term = tl.zeros_like(upward_salt), tl.zeros_like(upward_salt)
    round_count, changed = 0, 1
    while (changed > 0) & (round_count < MAX_ROUNDS):
        upward_change, downward_change = tl.zeros_like(upward_salt), tl.zeros_like(upward_salt)
        if FROM_TYPED_CHILD & MESSAGE_MASK:
            upward_change = mix_key(tl.load(plan.node_keys + child, mask, 0, volatile=True)) * upward_salt - upward_term
        if FROM_PARENT & MESSAGE_MASK:
            downward_change = (
                mix_key(tl.load(plan.node_keys + parent, mask, 0, volatile=True)) * downward_salt - downward_term
            )
        changed = tl.max(((upward_change | downward_change) != 0).to(tl.int32), 0)
        tl.debug_barrier()  # every lane has read this round's keys
        if FROM_TYPED_CHILD & MESSAGE_MASK:
            tl.atomic_add(plan.node_keys + parent, upward_change, upward_change != 0, sem="relaxed")
        if FROM_PARENT & MESSAGE_MASK:
            tl.atomic_add(plan.node_keys + child, downward_change, downward_change != 0, sem="relaxed")
        tl.debug_barrier()
        upward_term += upward_change
        downward_term += downward_change
        round_count += 1
