"""The results that the host's cache already contains, and those that are read but missing."""

from typing import NamedTuple

import numpy as np

from netgraph_deploy.export.plan.lookup import Edges, Nodes, list_node_rows
from netgraph_deploy.export.plan.ring import RingInputs
from netgraph_deploy.export.plan.tokens import Tokens
from netgraph_deploy.onnx_builder import BOOL, INT64, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.hashes import mix_hash
from netgraph_deploy.scatter_ops.segments import segment_max, segment_sum
from netgraph_deploy.schema.features import NodeType
from netgraph_deploy.schema.graph_constants import FIRST_KNOWN_LEAF, RESULT_TOKENS, RESULT_WIDTH
from netgraph_deploy.schema.salts import Salts


class Results(NamedTuple):
    state_keys: Value
    read_token: Value
    """Per node: its token, or 0 for a leaf or a node that is not read."""
    is_new_state: Value | None
    """Per state of a batch: 1 if the cache has no entry for it, or 0."""
    cached_rows: Value
    """Per token: its result row, or zeros."""
    missing_tokens: Value
    """The tokens of nodes that are read and not cached."""
    has_missing: Value


def compute_value_signs(builder: Builder, release: Release, nodes: Nodes, edges: Edges) -> Value | None:
    """Per typed node: its factor in the value. None if the value is read at cls."""
    arch, rows = release.architecture, list_node_rows(release)
    if arch.value_token == "cls":
        return None
    if arch.value_token == "root":
        return builder.Equal(nodes.row.take(nodes.typed), NodeType.ROOT.value).cast(INT64)
    child_row = nodes.vocabulary_row.take(edges.child) if arch.hide_decider else edges.child_row
    # With decision_row -1, this row is UNKNOWN_LEAF, as upstream has it.
    edge_sign = builder.take(np.where(rows == FIRST_KNOWN_LEAF + arch.decision_row, 1, -1).astype(np.int64), child_row)
    # Other types start at 2, which no edge exceeds, and whose remainder is 0.
    initial = builder.take(np.where(rows == NodeType.PLAYER, -1, 2).astype(np.int64), nodes.row)
    return builder.Mod(segment_max(builder, initial, edges.parent, edge_sign).take(nodes.typed), 2, fmod=1)


def look_up_results(
    builder: Builder, cache: RingInputs, salts: Salts, nodes: Nodes, tokens: Tokens, signs: Value | None, read: Value
) -> Results:
    # Two players with equal subtrees may have opposite signs, so the state's key covers the signs too.
    terms = mix_hash(builder, tokens.typed_keys if signs is None else tokens.typed_keys + signs * salts.state[1])
    initial_keys: object = salts.state[:1]
    if tokens.state is not None:
        initial_keys = builder.Expand(initial_keys, builder.Shape(tokens.cls_token))
    state_keys = segment_sum(builder, initial_keys, tokens.typed_state, terms)
    candidates = cache.find_candidates(state_keys)

    node_is_read = builder.And(nodes.is_typed, read).cast(INT64)
    read_token, zeros = tokens.node_token * node_is_read, tokens.position * 0
    is_read = builder.ScatterElements(zeros, read_token, node_is_read)

    def read_entries() -> tuple[Value | None, Value, Value, Value]:
        entry, is_hit = cache.confirm_candidates(candidates)
        row_index = tokens.position + (entry if tokens.state is None else entry.take(tokens.state))
        rows = cache.rows[row_index * builder.Less(tokens.position, RESULT_TOKENS).cast(INT64)]
        is_cached = builder.Gather(rows, RESULT_WIDTH - 1, axis=1).cast(INT64)
        missing_tokens, is_new_state = builder.find_indices(builder.Greater(is_read, is_cached)), builder.Sub(1, is_hit)
        if tokens.state is None:
            return None, rows, missing_tokens, (is_new_state + builder.Size(missing_tokens)).cast(BOOL)
        has_missing = (builder.ReduceMax(is_new_state) + builder.Size(missing_tokens)).cast(BOOL)
        return is_new_state, rows, missing_tokens, has_missing

    def skip_entries() -> tuple[object, ...]:
        return cache.rows[zeros], builder.find_indices(is_read), np.ones(1, np.bool_)

    entries = builder.add_if(candidates.has_key, read_entries, skip_entries) if tokens.state is None else read_entries()
    return Results(state_keys, read_token, *entries)
