"""One state's global tokens, and their lookup in both caches."""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.hash_tables import (
    create_writer_id,
    find_cache_slot,
    insert_keys,
    mix_key,
    select_older_slot,
)
from netgraph_deploy.runtime.backends.triton.kernels.layout import (
    COMPUTED_STATE_COUNT,
    IS_DECIDER,
    IS_READ,
    MAX_POSITIONS,
    MISS_COUNT,
    PLAYER,
    POSITION_COUNT,
    QUERY_BEGIN,
    QUERY_COUNT,
    QUERY_END,
    RESULT_SLOT,
    RESULT_TOKENS,
    RESULT_WIDTH,
    ROOT,
    STATE_BITS,
    STATE_FIELDS,
    TOKEN_BEGIN,
    TOKEN_COUNT,
    TOKEN_END,
    UNKNOWN_LEAF,
)
from netgraph_deploy.runtime.backends.triton.records import CacheTable, Plan, Tables


@triton.jit
def assign_positions(
    tables: Tables,
    plan: Plan,
    node_begin: tl.tensor,
    position_begin: tl.tensor,
    typed_count: tl.tensor,
    CONSTANT_COUNT: tl.constexpr,
    VALUE_TOKEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """A typed node's position follows from the count of smaller keys. Returns the state's key.

    A position's sum holds its count of nodes in bits 0 to 15, that of read nodes in 16 to 31, and above those the
    sum of their signs in the value.
    """
    lane = tl.arange(0, MAX_POSITIONS)
    nodes = tl.load(plan.typed_nodes + node_begin + lane, lane < typed_count, 0)
    keys = tl.load(plan.node_keys + nodes, lane < typed_count, 0, volatile=True)
    tl.store(plan.typed_keys + node_begin + lane, keys | 1, lane < typed_count)
    tl.debug_barrier()

    state_key = tl.load(tables.state_salts)
    for start in range(0, typed_count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        mask = index < typed_count
        node, key = (
            tl.load(plan.typed_nodes + node_begin + index, mask, 0),
            tl.load(plan.typed_keys + node_begin + index, mask, 0),
        )
        flags = tl.load(plan.node_flags + node, mask, 0, volatile=True)
        position = tl.zeros_like(index) + CONSTANT_COUNT
        for other_start in range(0, typed_count, BLOCK):
            other = other_start + tl.arange(0, BLOCK)
            other_key = tl.load(plan.typed_keys + node_begin + other, other < typed_count, 2**63 - 1)
            position += tl.sum((other_key[:, None] < key[None, :]).to(tl.int32), 0)
        sign = tl.zeros_like(key)
        if VALUE_TOKEN == "root":
            sign += (tl.load(plan.node_rows + node, mask, 0) == ROOT).to(tl.int64)
        elif VALUE_TOKEN == "players":
            is_player = tl.load(plan.node_rows + node, mask, 0) == PLAYER
            sign += tl.where(is_player, tl.where((flags & IS_DECIDER) != 0, 1, -1), 0)
        term = 1 + ((flags & IS_READ).to(tl.int64) << 16) + (sign << 32)
        tl.store(plan.node_positions + node, position_begin + position, mask)
        tl.atomic_add(plan.position_sums + position_begin + position, term, mask, sem="relaxed")
        tl.atomic_min(plan.position_nodes + position_begin + position, node, mask, sem="relaxed")
        state_key += tl.sum(tl.where(mask, mix_key(key + sign * tl.load(tables.state_salts + 1)), 0), 0)
    return state_key | 1


@triton.jit
def look_up_subtrees(
    plan: Plan,
    subtrees: CacheTable,
    capacity: tl.tensor,
    slot_mask: tl.tensor,
    state: tl.tensor,
    node: tl.tensor,
    node_type: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """Each subtree's cache slot, or -1 minus its slot in the miss table. Its first node in the batch owns a miss."""
    key = tl.load(plan.node_keys + node, mask, 0, volatile=True) | 1
    cache_slot = find_cache_slot(subtrees, capacity, key, mask)
    is_miss = mask & (cache_slot < 0)
    lane = state * MAX_POSITIONS + tl.arange(0, MAX_POSITIONS)
    slot, is_new = insert_keys(plan.miss_table_keys, slot_mask, key, is_miss, lane)
    tl.atomic_min(plan.miss_table_first_nodes + slot, (node << STATE_BITS) | state, is_miss, sem="relaxed")
    rank = tl.atomic_add(plan.counters + node_type, 1, is_new, sem="relaxed")
    miss = tl.atomic_add(plan.counters + MISS_COUNT + tl.zeros_like(slot), 1, is_new, sem="relaxed")
    tl.store(plan.miss_table_ranks + slot, rank, is_new)
    tl.store(plan.miss_slots + miss, slot, is_new)
    return tl.where(is_miss, -1 - slot, cache_slot)


@triton.jit
def list_tokens(
    plan: Plan,
    subtrees: CacheTable,
    results: CacheTable,
    subtree_capacity: tl.tensor,
    result_capacity: tl.tensor,
    slot_mask: tl.tensor,
    batch_id: tl.tensor,
    state: tl.tensor,
    state_key: tl.tensor,
    position_begin: tl.tensor,
    position_count: tl.tensor,
    CONSTANT_COUNT: tl.constexpr,
) -> None:
    """Copy the state's cached results. If one that is read is missing, append its tokens and queries to the batch's."""
    lane, column = tl.arange(0, MAX_POSITIONS), tl.arange(0, RESULT_WIDTH)[None, :]
    position, mask, record = position_begin + lane, lane < position_count, plan.states + state * STATE_FIELDS
    is_constant = lane < CONSTANT_COUNT
    sums = tl.load(plan.position_sums + position, mask & ~is_constant, 0, volatile=True)
    multiplicity = tl.where(is_constant, 1, sums & 0xFFFF)
    is_token = multiplicity > 0
    token = tl.cumsum(is_token.to(tl.int32), 0) - 1
    tl.store(plan.position_tokens + position, tl.where(is_token, token, RESULT_TOKENS), mask)

    result_slot = find_cache_slot(results, result_capacity, state_key, result_capacity > 0)
    has_row = is_token & (token < tl.where(result_slot >= 0, RESULT_TOKENS, 0))
    row = results.rows + (result_slot * RESULT_TOKENS + token) * RESULT_WIDTH
    cached = tl.load(row[:, None] + column, has_row[:, None], 0.0)
    tl.store(plan.position_results + position[:, None] * RESULT_WIDTH + column, cached, mask[:, None])
    is_cached = tl.load(row + RESULT_WIDTH - 1, has_row, 0.0) != 0
    is_missing = ((lane == 0) | ((sums & 0xFFFF0000) != 0)) & ~is_cached

    if tl.max(is_missing.to(tl.int32), 0) > 0:
        is_query = is_missing | (lane == 0) | ((sums >> 32) != 0)
        token_count, query_count = tl.sum(is_token.to(tl.int32), 0), tl.sum(is_query.to(tl.int32), 0)
        token_begin = tl.atomic_add(plan.counters + TOKEN_COUNT, token_count, sem="relaxed")
        query_begin = tl.atomic_add(plan.counters + QUERY_COUNT, query_count, sem="relaxed")
        tl.atomic_add(plan.counters + COMPUTED_STATE_COUNT, 1, sem="relaxed")
        query = query_begin + tl.cumsum(is_query.to(tl.int32), 0) - 1
        tl.store(plan.position_queries + position, tl.where(is_query, query, -1), mask)
        tl.store(plan.query_tokens + query, token_begin + token, is_query)

        is_subtree = is_token & ~is_constant
        node = tl.load(plan.position_nodes + position, is_subtree, 0, volatile=True)
        node_type = tl.load(plan.node_rows + node, is_subtree, UNKNOWN_LEAF)
        entry = look_up_subtrees(plan, subtrees, subtree_capacity, slot_mask, state, node, node_type, is_subtree)
        tl.store(plan.position_entries + position, entry, is_subtree)
        tl.store(plan.token_entries + token_begin + token, tl.where(is_constant, lane, entry), is_token)
        tl.store(plan.token_types + token_begin + token, node_type, is_token)
        # n duplicates weigh in a softmax as one token with log(n) added to its score.
        tl.store(plan.token_biases + token_begin + token, tl.log(tl.maximum(multiplicity, 1).to(tl.float32)), is_token)

        new_slot = tl.where(result_slot >= 0, result_slot, select_older_slot(results, result_capacity, state_key))
        tl.atomic_max(results.writer_ids + new_slot, create_writer_id(batch_id, state), sem="relaxed")
        tl.store(plan.state_keys + state, state_key)
        tl.store(record + RESULT_SLOT, new_slot)
    else:
        token_begin, token_count, query_begin, query_count = 0, 0, 0, 0
        tl.store(plan.position_queries + position, -1, mask)
    tl.store(record + POSITION_COUNT, position_count)
    tl.store(record + TOKEN_BEGIN, token_begin)
    tl.store(record + TOKEN_END, token_begin + token_count)
    tl.store(record + QUERY_BEGIN, query_begin)
    tl.store(record + QUERY_END, query_begin + query_count)
