"""The global layers, over each state's distinct subtrees."""

import numpy as np

from netgraph_deploy.export.folded_weights import Block, Linear, fold_block, normalize, stack_layers
from netgraph_deploy.export.network.layers import (
    emit_absorbed_queries,
    emit_attention_output,
    emit_feed_forward,
    emit_norm,
)
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.export.plan.sequence import SequencePlan
from netgraph_deploy.onnx_builder import FLOAT, Builder, Value
from netgraph_deploy.release.release import Release
from netgraph_deploy.scatter_ops.segments import segment_softmax
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.graph_constants import FIRST_UNCACHED_ROW
from netgraph_deploy.schema.manifest import get_global_block_name

# Longer sequences attend in chunks of this many queries, so that memory is linear in the length.
_QUERY_CHUNK_SIZE = 512
# With more queries in a state, projecting every token's key and value is less arithmetic.
_MAX_ABSORBED_QUERIES = 14


def count_cache_parts(arch: Architecture) -> int:
    """A cache entry contains a node's initial state, each pass's output, and the first global layer's Q, K and V."""
    return 1 + arch.passes + (3 if arch.global_layers > 1 else 0)


def _attend(builder: Builder, queries: Value, keys: Value, values: Value, bias: Value) -> Value:
    """Attention on [states, heads, positions, width]."""
    return segment_softmax(builder, queries @ keys.transpose(0, 1, 3, 2), bias) @ values


def _attend_in_chunks(builder: Builder, queries: Value, keys: Value, values: Value, bias: Value) -> Value:
    def append_chunk(iteration: Value, attended: Value) -> Value:
        start = iteration.unsqueeze(0) * _QUERY_CHUNK_SIZE
        chunk = builder.Slice(queries, start, start + _QUERY_CHUNK_SIZE, [2])
        return builder.Concat(attended, _attend(builder, chunk, keys, values, bias), axis=2)

    def run_chunks() -> Value:
        chunk_count = (query_count + (_QUERY_CHUNK_SIZE - 1)) // _QUERY_CHUNK_SIZE
        return builder.add_loop(chunk_count, queries.slice(0, 0, axis=2), FLOAT, append_chunk)

    query_count = builder.Shape(queries, start=2, end=3)
    is_short = builder.LessOrEqual(query_count, _QUERY_CHUNK_SIZE)
    return builder.add_if(is_short, lambda: _attend(builder, queries, keys, values, bias), run_chunks)


def _stack_qkv(block: Block) -> Linear:
    return stack_layers(f"{block.name}/qkv", block.query, block.key, block.value)


class GlobalLayers:
    """Provides `output`, the query rows; `new_rows`, the new cache entries; and their `checksum`."""

    def __init__(
        self,
        emitter: LinearEmitter,
        release: Release,
        plan: SequencePlan,
        cache_rows: Value,
        hidden_states: list[Value],
    ) -> None:
        builder, arch, width = emitter.builder, release.architecture, release.architecture.d_model
        self._emitter, self._builder, self._plan, self._arch = emitter, builder, plan, arch
        *early, last = (
            fold_block(get_global_block_name(layer_index), release.weights, prefix, arch.heads)
            for layer_index, prefix in enumerate(arch.get_global_prefixes())
        )
        # The registers come first. cls then replaces the padding row, and the zero row follows.
        constants = np.array([*release.weights.get("registers", ()), release.weights["cls"]], np.float64)
        parts = hidden_states[-1].slice(FIRST_UNCACHED_ROW)
        if early:
            qkv_layer = _stack_qkv(early[0])
            constants = np.hstack([constants, [qkv_layer(normalize(vector)) for vector in constants]])
            parts = builder.Concat(parts, emitter.emit_linear(emit_norm(builder, parts, width), qkv_layer), axis=1)
        earlier_parts = builder.Concat(*hidden_states[:-1], axis=1).slice(FIRST_UNCACHED_ROW)
        self.new_rows = builder.Concat(earlier_parts, parts, axis=1)
        constant_rows = emitter.add_weight("global/constant_tokens", np.pad(constants, [(0, 1), (0, 0)]))
        uncached = builder.Concat(constant_rows, parts, axis=0).reshape(0, -1, width)
        # The residual carries a non-finite value of an earlier part into the last.
        self.checksum = builder.ReduceSum(uncached, keepdims=0)

        part_indices = np.arange(arch.passes, count_cache_parts(arch), dtype=np.int64)
        x = cache_rows[plan.entry + part_indices] + uncached[plan.row + arch.registers if arch.registers else plan.row]
        if not early:
            x = x.reshape(-1, width)[plan.tokens.positions]
        for layer_index, block in enumerate(early):
            with builder.enter_scope(f"layer{layer_index}"):
                if layer_index == 0:
                    x, qkv = builder.split(x, [1, 3], axis=2)
                else:
                    qkv = emitter.emit_linear(emit_norm(builder, x, width), _stack_qkv(block))[plan.tokens.gather_index]
                    x = x[plan.tokens.gather_index]
                attended = self._emit_attention(*builder.split(self._split_heads(qkv, 3), 3, axis=1))
                x = x.reshape(-1, width) + emitter.emit_linear(attended, block.output)
                x = emit_feed_forward(emitter, x[plan.tokens.positions], block)
        with builder.enter_scope("last"):
            self.output = self._emit_last_layer(last, x)

    def _split_heads(self, padded: Value, part_count: int) -> Value:
        """[states, part_count * heads, positions, head width]."""
        heads = self._arch.heads
        return padded.reshape(0, -1, part_count * heads, self._arch.d_model // heads).transpose(0, 2, 1, 3)

    def _emit_attention(self, queries: Value, keys: Value, values: Value) -> Value:
        """[states * query positions, d_model]."""
        attended = _attend_in_chunks(self._builder, queries, keys, values, self._plan.bias)
        return attended.transpose(0, 2, 1, 3).reshape(-1, self._arch.d_model)

    def _emit_last_layer(self, block: Block, x: Value) -> Value:
        """Only the queries need an output. With few of them, the key and value projections move to their side."""
        emitter, builder, plan, width = self._emitter, self._builder, self._plan, self._arch.d_model
        normalized = emit_norm(builder, x, width)
        queries = normalized[plan.query_token]

        def attend_projected() -> Value:
            projected = emitter.emit_linear(normalized, stack_layers(f"{block.name}/kv", block.key, block.value))
            keys, values = builder.split(self._split_heads(projected[plan.tokens.gather_index], 2), 2, axis=1)
            padded = emitter.emit_linear(queries, block.query)[plan.queries.gather_index]
            attended = self._emit_attention(self._split_heads(padded, 1), keys, values)
            return emitter.emit_linear(attended[plan.queries.positions], block.output)

        def attend_absorbed() -> Value:
            tokens = normalized[plan.tokens.gather_index]
            padded = emit_absorbed_queries(emitter, queries, block)[plan.queries.gather_index].reshape(0, 1, -1, width)
            pooled = _attend(builder, padded, tokens, tokens, plan.bias).reshape(-1, block.heads * width)
            return emit_attention_output(emitter, pooled[plan.queries.positions], block)

        has_many_queries = builder.Greater(builder.Shape(plan.queries.gather_index, start=2), _MAX_ABSORBED_QUERIES)
        attended = builder.add_if(has_many_queries, attend_projected, attend_absorbed)
        return emit_feed_forward(emitter, x[plan.query_token] + attended, block)
