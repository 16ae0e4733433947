"""Attention over a node's messages, and over a state's tokens. Softmax is float32."""

import triton
import triton.language as tl

from netgraph_deploy.runtime.backends.triton.kernels.layout import (
    BLOCK_EARLIER_TYPES,
    BLOCK_MESSAGE_MASK,
    BLOCK_PASS,
    BLOCK_TYPE,
    LABEL_AND_ORIGIN,
    MESSAGE_FIELDS,
    ORIGIN_BITS,
    QUERY_BEGIN,
    QUERY_END,
    ROW_FIELDS,
    ROW_MESSAGE_BEGIN,
    ROW_MESSAGE_END,
    SENDER_ENTRY,
    SENDER_ROW,
    SENDER_VALUE,
    STATE_COUNT,
    STATE_FIELDS,
    TOKEN_BEGIN,
    TOKEN_END,
    UNKNOWN_LEAF,
)
from netgraph_deploy.runtime.backends.triton.kernels.linear import get_range_mask, multiply, normalize_rows
from netgraph_deploy.runtime.backends.triton.records import Activations, Embeddings, Plan


@triton.jit
def load_hidden(
    cached_hidden: tl.tensor,
    new_hidden: tl.tensor,
    entry: tl.tensor,
    pass_index: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    WIDTH: tl.constexpr,
    PASSES: tl.constexpr,
) -> tl.tensor:
    """Subtrees' outputs of one pass, from the cache or from this batch."""
    offsets = (tl.where(entry < 0, -1 - entry, entry).to(tl.int64) * PASSES + pass_index) * WIDTH + column
    cached = tl.load(cached_hidden + offsets, mask & (entry >= 0), 0.0)
    return cached + tl.load(new_hidden + offsets, mask & (entry < 0), 0.0)


@triton.jit
def attend_to_messages(
    plan: Plan,
    embeddings: Embeddings,
    activations: Activations,
    cached_hidden: tl.tensor,
    block: tl.tensor,
    constant_query: tl.tensor,
    own_hidden: tl.tensor,
    has_own_hidden: tl.tensor,
    first_row: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    HEADS: tl.constexpr,
    PASSES: tl.constexpr,
    IS_SCALED: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
) -> None:
    """Per row and head: the softmax-weighted mean of the normalized tokens of the node and its messages.

    In its first block a node is its type's embedding, and its query is `constant_query`.
    """
    pass_index, node_type = tl.load(block + BLOCK_PASS), tl.load(block + BLOCK_TYPE)
    message_mask, earlier_types = tl.load(block + BLOCK_MESSAGE_MASK), tl.load(block + BLOCK_EARLIER_TYPES)
    column = tl.arange(0, BLOCK_WIDTH)[None, :]
    column_mask = get_range_mask(column, WIDTH, BLOCK_WIDTH)
    group_count: tl.constexpr = (HEADS + BLOCK_HEADS - 1) // BLOCK_HEADS
    for task in range(tl.program_id(0), row_count * group_count, tl.num_programs(0)):
        row, head = task // group_count, (task % group_count * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS))[:, None]
        head_offsets, head_mask = head * WIDTH + column, (head < HEADS) & column_mask
        record = plan.rows + (first_row + row) * ROW_FIELDS
        begin, end = tl.load(record + ROW_MESSAGE_BEGIN), tl.load(record + ROW_MESSAGE_END)
        if has_own_hidden:
            query = tl.load(activations.projected + row * (HEADS * WIDTH) + head_offsets, head_mask, 0.0).to(tl.float32)
            own = tl.load(own_hidden + row * (PASSES * WIDTH) + column, column_mask, 0.0)
        else:
            query = tl.load(constant_query + head_offsets, head_mask, 0.0)
            own = tl.load(embeddings.nodes + node_type * WIDTH + column, column_mask, 0.0)
        own = normalize_rows(own, column_mask, WIDTH)
        max_score, total = tl.sum(query * own, 1), tl.full((BLOCK_HEADS,), 1.0, tl.float32)
        pooled = tl.broadcast_to(own, (BLOCK_HEADS, BLOCK_WIDTH))

        for start in range(begin, end, BLOCK_TOKENS):
            index = start + tl.arange(0, BLOCK_TOKENS)
            message, in_range = plan.messages + index * MESSAGE_FIELDS, index < end
            label_and_origin = tl.load(message + LABEL_AND_ORIGIN, in_range, 0)
            sender_row = tl.load(message + SENDER_ROW, in_range, 0)[:, None]
            entry = tl.load(message + SENDER_ENTRY, in_range, 0)[:, None]
            value = tl.load(message + SENDER_VALUE, in_range, 0)[:, None]
            is_sent = (label_and_origin & message_mask) != 0
            mask, is_leaf = is_sent[:, None] & column_mask, sender_row >= UNKNOWN_LEAF
            # A sender of an earlier stage has completed this pass already.
            last_pass = pass_index - 1 + ((earlier_types >> tl.minimum(sender_row, UNKNOWN_LEAF)) & 1)
            is_embedded = is_leaf | (last_pass < 0)
            token = load_hidden(
                cached_hidden, activations.new_hidden, entry, last_pass, column, mask & ~is_embedded, WIDTH, PASSES
            )
            token += tl.load(embeddings.nodes + sender_row * WIDTH + column, mask & is_embedded, 0.0)
            if IS_SCALED:
                token += value.to(tl.float32) * tl.load(embeddings.leaf_values + column, column_mask, 0.0)
            else:
                token += tl.load(embeddings.leaf_values + value * WIDTH + column, mask & is_leaf, 0.0)
            token += tl.load(embeddings.labels + (label_and_origin >> ORIGIN_BITS)[:, None] * WIDTH + column, mask, 0.0)
            token = normalize_rows(token, column_mask, WIDTH)

            score = tl.where(is_sent[None, :], tl.sum(query[:, None, :] * token[None, :, :], 2), float("-inf"))
            new_max = tl.maximum(max_score, tl.max(score, 1))
            weight, rescale = tl.exp(score - new_max[:, None]), tl.exp(max_score - new_max)
            total = total * rescale + tl.sum(weight, 1)
            pooled = pooled * rescale[:, None] + tl.sum(weight[:, :, None] * token[None, :, :], 1)
            max_score = new_max
        tl.store(activations.attended + row * (HEADS * WIDTH) + head_offsets, pooled / total[:, None], head_mask)


@triton.jit
def sequence_attention_kernel(
    plan: Plan,
    qkv: tl.tensor,
    output: tl.tensor,
    WIDTH: tl.constexpr,
    HEADS: tl.constexpr,
    QUERIES_ONLY: tl.constexpr,
    DOT: tl.constexpr,
    BLOCK_HEAD_WIDTH: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    QUERY_SPLITS: tl.constexpr,
) -> None:
    """Unpadded flash attention within each state. The output has a row per token, or with QUERIES_ONLY per query."""
    head_width: tl.constexpr = WIDTH // HEADS
    column_mask = get_range_mask(tl.arange(0, BLOCK_HEAD_WIDTH), head_width, BLOCK_HEAD_WIDTH)[None, :]
    task_count = tl.load(plan.row_counts + STATE_COUNT) * (HEADS * QUERY_SPLITS)
    for task in range(tl.program_id(0), task_count, tl.num_programs(0)):
        record = plan.states + task // (HEADS * QUERY_SPLITS) * STATE_FIELDS
        column = (task // QUERY_SPLITS % HEADS * head_width + tl.arange(0, BLOCK_HEAD_WIDTH))[None, :]
        begin, end = tl.load(record + TOKEN_BEGIN), tl.load(record + TOKEN_END)
        row_begin, row_end = begin, end
        if QUERIES_ONLY:
            row_begin, row_end = tl.load(record + QUERY_BEGIN), tl.load(record + QUERY_END)
        for row_start in range(row_begin + task % QUERY_SPLITS * BLOCK_QUERIES, row_end, BLOCK_QUERIES * QUERY_SPLITS):
            row = row_start + tl.arange(0, BLOCK_QUERIES)
            row_mask, token = (row < row_end)[:, None] & column_mask, row
            if QUERIES_ONLY:
                token = tl.load(plan.query_tokens + row, row < row_end, 0)
            query = tl.load(qkv + token[:, None] * (3 * WIDTH) + column, row_mask, 0.0)
            max_score = tl.full((BLOCK_QUERIES,), float("-inf"), tl.float32)
            total = tl.zeros((BLOCK_QUERIES,), tl.float32)
            attended = tl.zeros((BLOCK_QUERIES, BLOCK_HEAD_WIDTH), tl.float32)
            for key_start in range(begin, end, BLOCK_KEYS):
                key_token = key_start + tl.arange(0, BLOCK_KEYS)
                pointers, key_mask = (
                    qkv + key_token[:, None] * (3 * WIDTH) + column,
                    (key_token < end)[:, None] & column_mask,
                )
                key, value = tl.load(pointers + WIDTH, key_mask, 0.0), tl.load(pointers + 2 * WIDTH, key_mask, 0.0)
                score = multiply(query, key.T, tl.zeros((BLOCK_QUERIES, BLOCK_KEYS), tl.float32), DOT)
                score += tl.load(plan.token_biases + key_token, key_token < end, float("-inf"))[None, :]
                new_max = tl.maximum(max_score, tl.max(score, 1))
                weight, rescale = tl.exp(score - new_max[:, None]), tl.exp(max_score - new_max)
                total = total * rescale + tl.sum(weight, 1)
                attended = multiply(weight.to(value.dtype), value, attended * rescale[:, None], DOT)
                max_score = new_max
            tl.store(output + row[:, None] * WIDTH + column, attended / total[:, None], row_mask)
