"""The last kernel: writes the scores to host memory, and the finite new rows to the caches.

Nothing here reads a cache's rows, so its writes race with no reader.
"""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.hash_tables import create_writer_id
from netgraph_deploy.runtime.backends.triton.kernels.layout import (
    COUNTER_COUNT,
    IS_READ,
    MISS_COUNT,
    NO_NODE,
    NODE_BEGIN,
    NODE_END,
    POSITION_COUNT,
    RESULT_SLOT,
    RESULT_TOKENS,
    RESULT_WIDTH,
    ROW_CACHE_SLOT,
    ROW_FIELDS,
    ROW_NODE,
    SCORE_WIDTH,
    STATE_COUNT,
    STATE_FIELDS,
    UNKNOWN_LEAF,
    USE_COLUMN,
    VALUE_COLUMN,
)
from netgraph_deploy.runtime.backends.triton.records import Activations, CacheTable, HostBuffers, Plan


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@triton.jit
def load_result(plan: Plan, scores: tl.tensor, position: tl.tensor, column: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """A column of the positions' result rows: computed if they are queries, otherwise cached."""
    query = tl.load(plan.position_queries + position, mask, -1)
    cached = tl.load(plan.position_results + position * RESULT_WIDTH + column, mask, 0.0)
    return tl.where(query >= 0, tl.load(scores + query * SCORE_WIDTH + column, query >= 0, 0.0), cached)


@triton.jit
def write_state(
    host: HostBuffers,
    plan: Plan,
    scores: tl.tensor,
    results: CacheTable,
    result_capacity: tl.tensor,
    state: tl.tensor,
    CONSTANT_COUNT: tl.constexpr,
    VALUE_TOKEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A non-finite score makes the state's value NaN, which is all that the host inspects."""
    record, column = plan.states + state * STATE_FIELDS, tl.arange(0, RESULT_WIDTH)
    node_begin, node_end = tl.load(record + NODE_BEGIN), tl.load(record + NODE_END)
    position_begin = node_begin + state * CONSTANT_COUNT
    position_end = position_begin + tl.load(record + POSITION_COUNT)
    for start in range(node_begin, node_end, BLOCK):
        node = start + tl.arange(0, BLOCK)
        mask = node < node_end
        is_read = mask & ((tl.load(plan.node_flags + node, mask, 0) & IS_READ) != 0)
        is_read &= tl.load(plan.node_rows + node, mask, 0) < UNKNOWN_LEAF
        position = tl.load(plan.node_positions + node, mask, 0)
        tl.store(
            host.priority + node,
            tl.where(is_read, load_result(plan, scores, position, 0, is_read), float("-inf")),
            mask,
        )
        tl.store(
            host.target + node, tl.where(is_read, load_result(plan, scores, position, 1, is_read), float("-inf")), mask
        )

    state_row = tl.load(plan.position_results + position_begin * RESULT_WIDTH + column)
    cls_query = tl.load(plan.position_queries + position_begin)
    if cls_query >= 0:
        cls_scores = scores + cls_query * SCORE_WIDTH
        value, non_finite_count = tl.load(cls_scores + VALUE_COLUMN, VALUE_TOKEN == "cls", 0.0), 0
        for start in range(position_begin + CONSTANT_COUNT, position_end, BLOCK):
            position = start + tl.arange(0, BLOCK)
            query = tl.load(plan.position_queries + position, position < position_end, -1)
            row = scores + query * SCORE_WIDTH
            are_finite = is_finite(tl.load(row, query >= 0, 0.0)) & is_finite(tl.load(row + 1, query >= 0, 0.0))
            non_finite_count += tl.sum((~are_finite).to(tl.int32), 0)
            if VALUE_TOKEN != "cls":
                weight = (tl.load(plan.position_sums + position, query >= 0, 0) >> 32).to(tl.float32)
                value += tl.sum(weight * tl.load(row + VALUE_COLUMN, weight != 0, 0.0), 0)
        state_row = tl.where(column == 2, value, tl.load(cls_scores + USE_COLUMN + column, column < 2, 1.0))
        non_finite_count += tl.sum((~is_finite(state_row)).to(tl.int32), 0)
        state_row = tl.where(non_finite_count > 0, float("nan"), state_row)

        slot, batch_id = tl.load(record + RESULT_SLOT), tl.load(plan.batch_id)
        if (
            (non_finite_count == 0)
            & (result_capacity > 0)
            & (tl.load(results.writer_ids + slot) == create_writer_id(batch_id, state))
        ):
            entry = results.rows + slot * (RESULT_TOKENS * RESULT_WIDTH)
            tl.store(entry + column, state_row)
            for start in range(position_begin + 1, position_end, BLOCK):
                position = start + tl.arange(0, BLOCK)
                token = tl.load(plan.position_tokens + position, position < position_end, RESULT_TOKENS)
                is_stored, row = token < RESULT_TOKENS, entry + token * RESULT_WIDTH
                flag = tl.load(plan.position_results + (position + 1) * RESULT_WIDTH - 1, is_stored, 0.0)
                flag = tl.where(tl.load(plan.position_queries + position, is_stored, -1) >= 0, 1.0, flag)
                tl.store(row, load_result(plan, scores, position, 0, is_stored), is_stored)
                tl.store(row + 1, load_result(plan, scores, position, 1, is_stored), is_stored)
                tl.store(row + RESULT_WIDTH - 1, flag, is_stored)
            tl.store(results.keys + slot, tl.load(plan.state_keys + state))
            tl.store(results.batch_ids + slot, batch_id)
    tl.store(host.state_scores + state * RESULT_WIDTH + column, state_row)


@triton.jit
def store_subtrees(
    plan: Plan,
    new_hidden: tl.tensor,
    subtrees: CacheTable,
    row: tl.tensor,
    mask: tl.tensor,
    ENTRY_WIDTH: tl.constexpr,
    BLOCK_ENTRY: tl.constexpr,
) -> None:
    record, batch_id = plan.rows + row * ROW_FIELDS, tl.load(plan.batch_id)
    node, slot = tl.load(record + ROW_NODE, mask, 0), tl.load(record + ROW_CACHE_SLOT, mask, 0)
    column = tl.arange(0, BLOCK_ENTRY)[None, :]
    hidden = tl.load(new_hidden + row[:, None] * ENTRY_WIDTH + column, mask[:, None] & (column < ENTRY_WIDTH), 0.0)
    mask &= (tl.load(subtrees.writer_ids + slot) == create_writer_id(batch_id, node)) & (
        tl.min(is_finite(hidden).to(tl.int32), 1) > 0
    )
    tl.store(
        subtrees.rows + slot[:, None].to(tl.int64) * ENTRY_WIDTH + column,
        hidden,
        mask[:, None] & (column < ENTRY_WIDTH),
    )
    tl.store(subtrees.keys + slot, tl.load(plan.node_keys + node) | 1, mask)
    tl.store(subtrees.batch_ids + slot, batch_id, mask)


@triton.jit(do_not_specialize=["subtree_capacity", "result_capacity"])
def write_outputs_kernel(
    host: HostBuffers,
    plan: Plan,
    activations: Activations,
    subtrees: CacheTable,
    results: CacheTable,
    subtree_capacity: tl.tensor,
    result_capacity: tl.tensor,
    CONSTANT_COUNT: tl.constexpr,
    VALUE_TOKEN: tl.constexpr,
    ENTRY_WIDTH: tl.constexpr,
    BLOCK_ENTRY: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # States take the first programs and rows the last, so that a small batch does both at once.
    program_count, reverse_id = tl.num_programs(0), tl.num_programs(0) - 1 - tl.program_id(0)
    for state in range(tl.program_id(0), tl.load(plan.row_counts + STATE_COUNT), program_count):
        write_state(host, plan, activations.scores, results, result_capacity, state, CONSTANT_COUNT, VALUE_TOKEN, BLOCK)

    row_count = tl.where(subtree_capacity > 0, tl.load(plan.row_counts + MISS_COUNT), 0)
    for start in range(reverse_id * BLOCK_ROWS, row_count, program_count * BLOCK_ROWS):
        row = start + tl.arange(0, BLOCK_ROWS)
        store_subtrees(plan, activations.new_hidden, subtrees, row, row < row_count, ENTRY_WIDTH, BLOCK_ENTRY)

    miss_count = tl.load(plan.counters + MISS_COUNT)  # also of a batch that did not fit
    for start in range(reverse_id * BLOCK, miss_count, program_count * BLOCK):
        miss = start + tl.arange(0, BLOCK)
        slot = tl.load(plan.miss_slots + miss, miss < miss_count, 0)
        tl.store(plan.miss_table_keys + slot, 0, miss < miss_count)
        tl.store(plan.miss_table_first_nodes + slot, NO_NODE, miss < miss_count)
    if reverse_id == 0:
        field = tl.arange(0, COUNTER_COUNT)
        tl.store(host.counters + field, tl.load(plan.counters + field))
