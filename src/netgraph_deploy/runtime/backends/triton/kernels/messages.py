"""The second kernel: each uncached subtree's row and incoming messages."""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.hash_tables import create_writer_id, select_older_slot
from netgraph_deploy.runtime.backends.triton.kernels.keys import get_message_masks, hide_decision_leaf
from netgraph_deploy.runtime.backends.triton.kernels.layout import (
    COUNTER_COUNT,
    DECISION_ROW,
    EDGE_BEGIN,
    EDGE_END,
    FROM_LEAF_CHILD,
    FROM_PARENT,
    FROM_TYPED_CHILD,
    LABEL_AND_ORIGIN,
    LABEL_ROW_COUNT,
    MESSAGE_COUNT,
    MESSAGE_FIELDS,
    MISS_COUNT,
    ORIGIN_BITS,
    OUT_OF_RANGE_COUNT,
    ROW_CACHE_SLOT,
    ROW_FIELDS,
    ROW_MESSAGE_BEGIN,
    ROW_MESSAGE_END,
    ROW_NODE,
    SENDER_ENTRY,
    SENDER_ROW,
    SENDER_VALUE,
    STATE_BITS,
    STATE_FIELDS,
    STATE_MASK,
    TOKEN_COUNT,
    UNKNOWN_LEAF,
)
from netgraph_deploy.runtime.backends.triton.records import CacheTable, Plan, Tables


@triton.jit
def get_first_row(counts: tl.tensor, node_type: tl.tensor) -> tl.tensor:
    """The rows of uncached subtrees are ordered by type, so that each stage is one contiguous range."""
    first_row = tl.zeros_like(node_type)
    for earlier_type in tl.static_range(UNKNOWN_LEAF - 1):
        first_row += tl.where(earlier_type < node_type, tl.load(counts + earlier_type), 0)
    return first_row


@triton.jit
def resolve_entry(plan: Plan, entry: tl.tensor, node_type: tl.tensor) -> tl.tensor:
    """Replace a slot of the miss table by its row."""
    rank = tl.load(plan.miss_table_ranks - 1 - entry, entry < 0, 0)
    return tl.where(entry < 0, -1 - get_first_row(plan.counters, node_type) - rank, entry)


@triton.jit
def append_messages(
    plan: Plan, end: tl.tensor, sender: tl.tensor, sender_row: tl.tensor, label_and_origin: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Returns the new end. Messages keep the order of their edges, which fixes the order of the float sums."""
    is_typed = mask & (sender_row < UNKNOWN_LEAF)
    entry = tl.load(plan.position_entries + tl.load(plan.node_positions + sender, is_typed, 0), is_typed, 0)
    message = plan.messages + (end + tl.cumsum(mask.to(tl.int32), 0) - 1) * MESSAGE_FIELDS
    tl.store(message + SENDER_ROW, sender_row, mask)
    tl.store(message + SENDER_ENTRY, resolve_entry(plan, entry, sender_row), mask)
    tl.store(message + SENDER_VALUE, tl.load(plan.node_values + sender, mask, 0), mask)
    tl.store(message + LABEL_AND_ORIGIN, label_and_origin, mask)
    return end + tl.sum(mask.to(tl.int32), 0)


@triton.jit(do_not_specialize=["subtree_capacity", "max_tokens", "max_misses"])
def plan_messages_kernel(
    tables: Tables,
    plan: Plan,
    subtrees: CacheTable,
    subtree_capacity: tl.tensor,
    max_tokens: tl.tensor,
    max_misses: tl.tensor,
    MESSAGE_MASK: tl.constexpr,
    HIDE_DECIDER: tl.constexpr,
    HAS_FROM_PARENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    miss_count, decision_row = tl.load(plan.counters + MISS_COUNT), tl.load(tables.sizes + DECISION_ROW)
    fits = (tl.load(plan.counters + TOKEN_COUNT) <= max_tokens) & (miss_count <= max_misses)
    fits &= tl.load(plan.counters + OUT_OF_RANGE_COUNT) == 0
    if tl.program_id(0) == tl.num_programs(0) - 1:
        field = tl.arange(0, COUNTER_COUNT)
        tl.store(plan.row_counts + field, tl.load(plan.counters + field, field <= tl.where(fits, MISS_COUNT, -1), 0))

    for miss in range(tl.program_id(0), tl.where(fits, miss_count, 0), tl.num_programs(0)):
        slot = tl.load(plan.miss_slots + miss)
        first_node = tl.load(plan.miss_table_first_nodes + slot)
        node, state = first_node >> STATE_BITS, plan.states + (first_node & STATE_MASK) * STATE_FIELDS
        node_type, degree = tl.load(plan.node_rows + node), tl.load(plan.node_degrees + node)
        edge_begin, edge_end = tl.load(state + EDGE_BEGIN), tl.load(state + EDGE_END)
        row = plan.rows + (get_first_row(plan.counters, node_type) + tl.load(plan.miss_table_ranks + slot)) * ROW_FIELDS
        cache_slot = select_older_slot(subtrees, subtree_capacity, tl.load(plan.miss_table_keys + slot))
        tl.atomic_max(subtrees.writer_ids + cache_slot, create_writer_id(tl.load(plan.batch_id), node), sem="relaxed")
        end = tl.atomic_add(plan.counters + MESSAGE_COUNT, degree, sem="relaxed")
        tl.store(row + ROW_NODE, node)
        tl.store(row + ROW_CACHE_SLOT, cache_slot)
        tl.store(row + ROW_MESSAGE_BEGIN, end)
        tl.store(row + ROW_MESSAGE_END, end + degree)

        for start in range(edge_begin, edge_end, BLOCK):
            edge = start + tl.arange(0, BLOCK)
            child, parent = (
                tl.load(plan.edge_child + edge, edge < edge_end, -1),
                tl.load(plan.edge_parent + edge, edge < edge_end, -1),
            )
            mask = (child == node) | (parent == node)
            label = tl.load(plan.edge_label + edge, mask, 0)
            child_row = hide_decision_leaf(tl.load(plan.node_rows + child, mask, 0), decision_row, HIDE_DECIDER)
            parent_row = hide_decision_leaf(tl.load(plan.node_rows + parent, mask, 0), decision_row, HIDE_DECIDER)
            is_upward, is_downward = get_message_masks(child_row, parent_row, MESSAGE_MASK)
            origin = tl.where(child_row < UNKNOWN_LEAF, FROM_TYPED_CHILD, FROM_LEAF_CHILD)
            end = append_messages(
                plan, end, child, child_row, (label << ORIGIN_BITS) | origin, is_upward & (parent == node)
            )
            if FROM_PARENT & MESSAGE_MASK:
                if HAS_FROM_PARENT:
                    label += tl.load(tables.sizes + LABEL_ROW_COUNT) + 1
                label_and_origin = (label << ORIGIN_BITS) | FROM_PARENT
                end = append_messages(plan, end, parent, parent_row, label_and_origin, is_downward & (child == node))
