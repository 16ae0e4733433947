"""Steps that the local and global layers share."""

import numpy as np

from netgraph_deploy.export.folded_weights import (
    Array,
    Block,
    Linear,
    create_unbiased,
    merge_query_and_key,
    merge_value_and_output,
)
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.onnx_builder import Builder, Value
from netgraph_deploy.schema.graph_constants import NORM_EPSILON

# Merging replaces seven operators by one, but at four heads it doubles their weights. Above this size, reading
# the weights costs more than the operators do.
_MAX_MERGED_WEIGHTS = 4 * 128**2


def _has_merged_projections(block: Block) -> bool:
    return block.heads * block.key.weight.size <= _MAX_MERGED_WEIGHTS


def emit_norm(builder: Builder, x: Value, width: int) -> Value:
    """LayerNorm with no scale or shift. ONNX Runtime 1.18 aborts if the bias input is omitted."""
    return builder.LayerNormalization(x, np.ones(width), np.zeros(width), axis=-1, epsilon=NORM_EPSILON)


def _emit_per_head(emitter: LinearEmitter, x: Value, layer: Linear, weights: Array, input_bound: float) -> Value:
    # ONNX Runtime packs a 2-D weight once but a 3-D one on every call, which takes three times as long.
    builder = emitter.builder
    parts = builder.split(x, len(weights), axis=1)
    heads = [create_unbiased(f"{layer.name}/head{index}", weight, input_bound) for index, weight in enumerate(weights)]
    return builder.Concat(*map(emitter.emit_linear, parts, heads), axis=1)


def emit_absorbed_queries(emitter: LinearEmitter, normalized: Value, block: Block) -> Value:
    """[rows, d] to [rows, heads * d]: each head's Wk' q, whose dot product with a token is its score."""
    if _has_merged_projections(block):
        return emitter.emit_linear(normalized, merge_query_and_key(block))
    queries, transposed_keys = emitter.emit_linear(normalized, block.query), block.split_heads(block.key).mT
    return _emit_per_head(emitter, queries, block.key, transposed_keys, block.query.output_bound)


def emit_attention_output(emitter: LinearEmitter, pooled: Value, block: Block) -> Value:
    """[rows, heads * d] to [rows, d]: the value and output projections of each head's weighted mean token."""
    if _has_merged_projections(block):
        return emitter.emit_linear(pooled, merge_value_and_output(block))
    values = _emit_per_head(emitter, pooled, block.value, block.split_heads(block.value), block.value.input_bound)
    return emitter.emit_linear(values, block.output)


def emit_feed_forward(emitter: LinearEmitter, x: Value, block: Block) -> Value:
    """The feed-forward sublayer, with its residual."""
    builder = emitter.builder
    hidden = builder.Gelu(emitter.emit_linear(emit_norm(builder, x, len(block.output.bias)), block.up_projection))
    return x + emitter.emit_linear(hidden, block.down_projection)
