"""The first kernel: one program per state."""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.keys import look_up_edges, look_up_nodes, propagate_keys
from netgraph_deploy.runtime.backends.triton.kernels.layout import (
    EDGE_BEGIN,
    EDGE_END,
    HEADER_BATCH_ID,
    HEADER_HAS_READ,
    HEADER_STATE_COUNT,
    MAX_POSITIONS,
    MAX_TYPED_EDGES,
    NODE_BEGIN,
    NODE_END,
    OUT_OF_RANGE_COUNT,
    STATE_COUNT,
    STATE_FIELDS,
)
from netgraph_deploy.runtime.backends.triton.kernels.tokens import assign_positions, list_tokens
from netgraph_deploy.runtime.backends.triton.records import CacheTable, HostBuffers, Plan, Tables


@triton.jit(do_not_specialize=["subtree_capacity", "result_capacity", "slot_mask"])
def plan_states_kernel(
    host: HostBuffers,
    tables: Tables,
    plan: Plan,
    subtrees: CacheTable,
    results: CacheTable,
    subtree_capacity: tl.tensor,
    result_capacity: tl.tensor,
    slot_mask: tl.tensor,
    MESSAGE_MASK: tl.constexpr,
    MAX_ROUNDS: tl.constexpr,
    CONSTANT_COUNT: tl.constexpr,
    IS_SCALED: tl.constexpr,
    HIDE_DECIDER: tl.constexpr,
    VALUE_TOKEN: tl.constexpr,
    BLOCK: tl.constexpr,
    COMPARE_BLOCK: tl.constexpr,
) -> None:
    # Each read of host memory takes a bus round trip, so all that do not depend on another are issued first.
    state = tl.program_id(0)
    state_count, batch_id = tl.load(host.header + HEADER_STATE_COUNT), tl.load(host.header + HEADER_BATCH_ID)
    has_read = tl.load(host.header + HEADER_HAS_READ)
    node_begin, node_end = tl.load(host.offsets + state), tl.load(host.offsets + state + 1)
    edge_begin, edge_end = tl.load(host.edge_offsets + state), tl.load(host.edge_offsets + state + 1)
    if state == 0:
        tl.store(plan.counters + STATE_COUNT, state_count)
        tl.store(plan.batch_id, batch_id)
    if state < state_count:
        record, position_begin = plan.states + state * STATE_FIELDS, node_begin + state * CONSTANT_COUNT
        tl.store(record + NODE_BEGIN, node_begin)
        tl.store(record + NODE_END, node_end)
        tl.store(record + EDGE_BEGIN, edge_begin)
        tl.store(record + EDGE_END, edge_end)
        read_end = tl.where(has_read != 0, node_end, 0)
        typed_count = look_up_nodes(
            host,
            tables,
            plan,
            node_begin,
            node_end,
            position_begin + CONSTANT_COUNT,
            read_end,
            IS_SCALED,
            HIDE_DECIDER,
            BLOCK,
        )
        tl.store(host.leaf_counts + state, node_end - node_begin - typed_count)
        tl.debug_barrier()
        typed_edge_count = look_up_edges(
            host, tables, plan, node_begin, edge_begin, edge_end, MESSAGE_MASK, HIDE_DECIDER, VALUE_TOKEN, BLOCK
        )
        tl.debug_barrier()
        position_count = CONSTANT_COUNT + typed_count
        if (position_count > MAX_POSITIONS) | (typed_edge_count > MAX_TYPED_EDGES):
            tl.atomic_add(plan.counters + OUT_OF_RANGE_COUNT, 1, sem="relaxed")
        else:
            propagate_keys(tables, plan, edge_begin, typed_edge_count, MESSAGE_MASK, MAX_ROUNDS)
            state_key = assign_positions(
                tables, plan, node_begin, position_begin, typed_count, CONSTANT_COUNT, VALUE_TOKEN, COMPARE_BLOCK
            )
            tl.debug_barrier()
            list_tokens(
                plan, subtrees, results, subtree_capacity, result_capacity, slot_mask, batch_id,
                state, state_key, position_begin, position_count, CONSTANT_COUNT,
            )  # fmt: skip
