"""The local layers, run for uncached nodes only."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from netgraph_deploy.export.boundary import Boundary
from netgraph_deploy.export.folded_weights import Array, Block, fold_block, merge_query_and_key, normalize
from netgraph_deploy.export.network.layers import (
    emit_absorbed_queries,
    emit_attention_output,
    emit_feed_forward,
    emit_norm,
)
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.export.plan.local import StageIndex, plan_group
from netgraph_deploy.onnx_builder import FLOAT, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import segment_softmax
from netgraph_deploy.schema.architecture import Direction
from netgraph_deploy.schema.features import NodeType
from netgraph_deploy.schema.manifest import get_local_block_name


def _emit_block(emitter: LinearEmitter, block: Block, x: Value | Array, tokens: Value, bias: Value) -> Value:
    """One block. In the first pass `x` is the type's embedding, so the query is a constant."""
    builder = emitter.builder

    def pool_tokens(queries: Value) -> Value:
        return builder.Flatten(segment_softmax(builder, queries @ tokens.transpose(0, 2, 1), bias) @ tokens)

    if isinstance(x, Value):
        queries = emit_absorbed_queries(emitter, builder.Gather(tokens, 0, axis=1), block).reshape(0, block.heads, -1)
        x += emit_attention_output(emitter, pool_tokens(queries), block)
    else:
        absorbed = merge_query_and_key(block)(normalize(x)).reshape(block.heads, -1)
        pooled = pool_tokens(emitter.add_weight(f"{block.name}/absorbed_query", absorbed))
        with_residual = replace(block, output=replace(block.output, bias=block.output.bias + x))
        x = emit_attention_output(emitter, pooled, with_residual)
    return emit_feed_forward(emitter, x, block)


def emit_local_layers(
    emitter: LinearEmitter,
    boundary: Boundary,
    release: Release,
    type_vectors: Array,
    indices: Mapping[Direction, StageIndex],
    initial_hidden: Value,
    known_parts: Sequence[Value],
) -> list[Value]:
    """The uncached rows' hidden states: at the start, and after each pass.

    `known_parts` has, per pass, each token's embeddings plus its cached row.
    """
    builder, arch = emitter.builder, release.architecture

    def emit_stage(pass_index: int, node_type: NodeType, previous: Value, iteration: Value, updated: Value) -> Value:
        direction = arch.directions[pass_index]
        group = plan_group(builder, boundary, direction, indices[direction], node_type, iteration)
        inputs = known_parts[pass_index][group.token_index] + previous[group.token_rows]
        tokens = emit_norm(builder, inputs, arch.d_model)
        first, *extra = (
            fold_block(get_local_block_name(pass_index, node_type, depth), release.weights, prefix, arch.heads)
            for depth, prefix in enumerate(arch.get_local_prefixes(pass_index, node_type))
        )
        start = builder.Gather(inputs, 0, axis=1) if pass_index else type_vectors[node_type]
        x = _emit_block(emitter, first, start, tokens, group.bias)
        for block in extra:
            tokens = builder.Concat(emit_norm(builder, x, arch.d_model).unsqueeze(1), tokens.slice(1, axis=1), axis=1)
            x = _emit_block(emitter, block, x, tokens, group.bias)
        return builder.ScatterND(updated, group.token_rows.slice(0, 1, axis=1), x)

    iteration_counts = {key: builder.split(index.iteration_counts, len(NodeType)) for key, index in indices.items()}
    hidden_states = [hidden := initial_hidden]
    for pass_index, direction in enumerate(arch.directions):
        for node_type in arch.get_stage_order(direction):
            with builder.enter_scope(f"pass{pass_index}/{node_type.name}"):
                body = partial(emit_stage, pass_index, node_type, hidden)
                hidden = builder.add_loop(iteration_counts[direction][node_type], hidden, FLOAT, body)
        hidden_states.append(hidden)
    return hidden_states
