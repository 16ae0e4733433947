"""Index tensors for the global layers, over the states that have a missing result.

Matmuls run on flat lists of rows, and attention on one padded sequence per state. A single state needs no padding.
The *queries* are the tokens whose outputs are computed: a state's cls, the nodes that its value reads, and then
its missing tokens.
"""

from typing import NamedTuple

import numpy as np

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.plan.results import Results
from netgraph_deploy.export.plan.subtrees import Subtrees
from netgraph_deploy.export.plan.tokens import Tokens
from netgraph_deploy.onnx_builder import FLOAT, INT64, Builder, Value
from netgraph_deploy.scatter_ops.segments import (
    NO_FLOATS,
    NO_INDICES,
    build_constant,
    build_padded_index,
    build_range,
    segment_count,
    segment_sort,
)
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.graph_constants import MASK_VALUE, RESULT_TOKENS

# A query's factors for the columns of its state's result row, by its code: 0, a sign, or _CLS_CODE.
_CLS_CODE = 2
_STATE_WEIGHTS = np.array([[0, 0, 0, 0], [0, 0, 1, 0], [1, 1, 0, 1], [0, 0, -1, 0]], np.float32)


class PaddedIndex(NamedTuple):
    gather_index: Value
    """[states, 1, positions]: the row at each position."""
    positions: Value
    """[rows]: each row's index in the flattened sequences. GatherND cannot be captured in a CUDA graph."""


class SequencePlan(NamedTuple):
    entry: Value
    row: Value
    """[states, positions, 1] and [states, positions]: each token's location, as in Subtrees."""
    tokens: PaddedIndex
    bias: Value
    query_token: Value
    queries: PaddedIndex
    node_query: Value
    node_result: Value
    """The queries of the missing tokens, and those tokens as a column."""
    state_query: Value
    state_result: Value
    """The other queries, and each computed state's cls token as a column."""
    value_index: Value | None
    value_weights: Value | None
    """[states, positions] into `state_query`, and [states, positions, 4]. None if the value is read at cls."""
    result_keys: Value


def create_empty_plan(arch: Architecture) -> tuple[object, ...]:
    """Constants with the types of a SequencePlan."""
    no_padding, has_values = (NO_INDICES, NO_INDICES), arch.value_token != "cls"
    values = (NO_INDICES, NO_FLOATS) if has_values else ()
    return NO_INDICES, NO_INDICES, no_padding, NO_FLOATS, NO_INDICES, no_padding, (NO_INDICES,) * 4, values, NO_INDICES


def _list_value_queries(builder: Builder, tokens: Tokens, signs: Value | None) -> tuple[Value, Value]:
    """Every cls token, then the token of each node that a value reads; and their codes."""
    cls_codes = builder.add_constant([_CLS_CODE])
    if tokens.state is not None:
        cls_codes = builder.Expand(cls_codes, builder.Shape(tokens.cls_token))
    if signs is None:
        return tokens.cls_token, cls_codes
    read = builder.find_indices(signs)
    query_token = builder.Concat(tokens.cls_token, tokens.typed_token.take(read), axis=0)
    return query_token, builder.Concat(cls_codes, signs.take(read), axis=0)


def _look_up_value_weights(builder: Builder, arch: Architecture, codes: Value) -> Value:
    weights = builder.Gather(_STATE_WEIGHTS, codes)
    if arch.value_token == "root":  # the value is undefined unless the state has exactly one ROOT
        has_one_root = builder.Equal(builder.ReduceSum(codes, [1]), _CLS_CODE + 1)
        weights = builder.Where(has_one_root.unsqueeze(2), weights, np.nan)
    return weights


def _compute_bias(builder: Builder, multiplicity: Value) -> Value:
    """n duplicates weigh in a softmax as one token with log(n) added to its score."""
    return builder.Log(multiplicity.cast(FLOAT))


def plan_single_sequence(
    builder: Builder, arch: Architecture, tokens: Tokens, signs: Value | None, results: Results, subtrees: Subtrees
) -> SequencePlan:
    value_tokens, codes = _list_value_queries(builder, tokens, signs)
    query_token = builder.Concat(value_tokens, results.missing_tokens, axis=0) - 1
    token_range, query_range = tokens.position.slice(1), build_range(builder, query_token)
    value_count = builder.Shape(value_tokens)
    state_query = builder.Slice(query_range, [0], value_count)
    return SequencePlan(
        entry=subtrees.entry.slice(1).reshape(1, -1, 1),
        row=subtrees.row.slice(1).reshape(1, -1),
        tokens=PaddedIndex(token_range.reshape(1, 1, -1), token_range),
        bias=_compute_bias(builder, tokens.multiplicity).reshape(1, 1, 1, -1),
        query_token=query_token,
        queries=PaddedIndex(query_range.reshape(1, 1, -1), query_range),
        node_query=builder.Slice(query_range, value_count, builder.Shape(query_range)),
        node_result=results.missing_tokens.unsqueeze(1),
        state_query=state_query,
        state_result=builder.add_constant([[1]]),
        value_index=None if signs is None else state_query.unsqueeze(0),
        value_weights=None if signs is None else _look_up_value_weights(builder, arch, codes.unsqueeze(0)),
        result_keys=results.state_keys,
    )


def plan_batch_sequences(
    builder: Builder,
    boundary: Boundary,
    arch: Architecture,
    tokens: Tokens,
    signs: Value | None,
    results: Results,
    subtrees: Subtrees,
) -> SequencePlan:
    assert tokens.state is not None and tokens.content is not None
    zeros = build_constant(builder, builder.Shape(tokens.cls_token), 0)
    missing_counts = segment_count(builder, results.is_new_state, tokens.state.take(results.missing_tokens))
    states, is_computed = builder.find_indices(missing_counts), builder.Min(missing_counts, 1).take(tokens.state)

    def pad_rows(state: Value) -> tuple[Value, Value]:
        """`state` is each row's state, ascending."""
        return build_padded_index(builder, segment_count(builder, zeros, state).take(states))

    def mark_padding(name: str, index: Value, mask: Value) -> PaddedIndex:
        positions, axis = builder.find_indices(builder.Equal(mask, 0.0).reshape(-1)), f"{name}_positions"
        return PaddedIndex(
            boundary.add_tensor(f"{name}_gather_index", index.unsqueeze(1), ["states", 1, axis]),
            boundary.add_tensor(f"{name}_position", positions, [f"{name}_count"], stride_axis=axis),
        )

    is_kept = builder.Min(is_computed, tokens.content)  # not the placeholder
    kept = builder.find_indices(is_kept)
    token_index, token_mask = pad_rows(tokens.state.take(kept))
    content = tokens.content.take(kept)
    bias = (_compute_bias(builder, tokens.multiplicity.take(kept - 1))[token_index] + token_mask).unsqueeze(1, 2)

    value_tokens, codes = _list_value_queries(builder, tokens, signs)
    selected = builder.find_indices(is_computed.take(value_tokens))
    query_token = builder.Concat(value_tokens.take(selected), results.missing_tokens, axis=0)
    query_state, order = segment_sort(builder, tokens.state.take(query_token))
    is_state_query = builder.Less(order, builder.Size(selected))
    state_query, node_query = builder.find_indices(is_state_query), builder.find_indices(builder.Not(is_state_query))
    value_index = value_weights = None
    if signs is not None:
        (index, mask), dims = pad_rows(query_state.take(state_query)), ["states", "value_positions"]
        codes = codes.take(selected).take(order.take(state_query))[index] * builder.Equal(mask, 0.0).cast(INT64)
        value_index = boundary.add_tensor("value_index", index, dims)
        weights = _look_up_value_weights(builder, arch, codes)
        value_weights = boundary.add_tensor("value_weight", weights, [*dims, _STATE_WEIGHTS.shape[1]], FLOAT)
    flat_token = builder.CumSum(is_kept, 0, exclusive=1).take(query_token.take(order))
    entry, row = subtrees.entry.take(content)[token_index], subtrees.row.take(content)[token_index]
    return SequencePlan(
        entry=boundary.add_tensor("token_entry", entry.unsqueeze(2), ["states", "token_positions", 1]),
        row=boundary.add_tensor("token_row", row, ["states", "token_positions"]),
        tokens=mark_padding("token", token_index, token_mask),
        bias=boundary.add_tensor("token_bias", bias, ["states", 1, 1, "token_positions"], FLOAT, MASK_VALUE),
        query_token=boundary.add_tensor("query_token", flat_token, ["query_count"]),
        queries=mark_padding("query", *pad_rows(query_state)),
        node_query=boundary.add_tensor("node_query", node_query, ["node_queries"]),
        node_result=boundary.add_tensor("node_result", results.missing_tokens.unsqueeze(1), ["node_queries", 1]),
        state_query=boundary.add_tensor("state_query", state_query, ["states" if signs is None else "state_queries"]),
        state_result=boundary.add_tensor("state_result", tokens.cls_token.take(states).unsqueeze(1), ["states", 1]),
        value_index=value_index,
        value_weights=value_weights,
        result_keys=results.state_keys.take(states),
    )


def select_result_entries(builder: Builder, plan: SequencePlan, rows: Value) -> Value:
    """Rows past a state's last token belong to later states. They are never read: equal keys imply equal counts."""
    index = plan.state_result + np.arange(RESULT_TOKENS, dtype=np.int64)
    return builder.Flatten(rows[index % builder.Shape(rows, end=1)])
