"""Launches the kernels of one batch, in order. Every output is a buffer that the caller owns."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import torch
from triton import cdiv, next_power_of_2

from netgraph_deploy.runtime.backends.triton.buffers import Buffers
from netgraph_deploy.runtime.backends.triton.cache import DeviceCache
from netgraph_deploy.runtime.backends.triton.kernels import layout
from netgraph_deploy.runtime.backends.triton.kernels.attention import sequence_attention_kernel
from netgraph_deploy.runtime.backends.triton.kernels.linear import feed_forward_kernel, linear_kernel
from netgraph_deploy.runtime.backends.triton.kernels.local import gather_tokens_kernel, local_blocks_kernel
from netgraph_deploy.runtime.backends.triton.kernels.messages import plan_messages_kernel
from netgraph_deploy.runtime.backends.triton.kernels.outputs import write_outputs_kernel
from netgraph_deploy.runtime.backends.triton.kernels.states import plan_states_kernel
from netgraph_deploy.runtime.backends.triton.profiles import Profile, Tile, get_block_size
from netgraph_deploy.runtime.backends.triton.records import Linear, Tables
from netgraph_deploy.runtime.backends.triton.tables import MESSAGE_MASKS, list_local_blocks
from netgraph_deploy.runtime.backends.triton.weights import Weights
from netgraph_deploy.schema.architecture import Architecture

COMPILER_OPTIONS = {"enable_fp_fusion": True}  # its default depends on Triton's version
_PLAN_BLOCK, _PLAN_WARPS, _COMPARE_BLOCK = 512, 16, 128


@dataclass(frozen=True)
class DeviceModel:
    arch: Architecture
    tables: Tables
    schedule: torch.Tensor
    weights: Weights
    dot_precision: str
    multiprocessor_count: int


class BatchLauncher:
    """The launches depend on these four arguments alone, so they can be captured once and replayed."""

    def __init__(self, model: DeviceModel, buffers: Buffers, cache: DeviceCache, profile: Profile) -> None:
        self._model, self._buffers, self._cache, self._profile = model, buffers, cache, profile
        self._arch, self._plan, self._activations = model.arch, buffers.plan, buffers.activations
        self._grid = model.multiprocessor_count * profile.programs_per_multiprocessor
        self._message_mask = reduce(or_, (MESSAGE_MASKS[direction] for direction in model.arch.directions))

    def _launch(self, kernel: Any, program_count: int, *arguments: object, **options: object) -> None:
        kernel[(program_count,)](*arguments, **options, **COMPILER_OPTIONS)

    def launch_batch(self, state_count: int) -> None:
        """`state_count` is an upper bound; the kernels read the actual count from the header."""
        self._plan.counters.zero_()
        self.launch_state_plan(state_count)
        self.launch_message_plan()
        self.launch_local_layers()
        self.launch_global_layers()
        self.launch_outputs()

    def launch_state_plan(self, state_count: int) -> None:
        """From the encoder's arrays to keys and tokens."""
        arch, cache, tables = self._arch, self._cache, self._model.tables
        self._launch(
            plan_states_kernel, state_count, self._buffers.host, tables, self._plan, cache.subtrees, cache.results,
            cache.subtree_capacity, cache.result_capacity, len(self._plan.miss_table_keys) - 1,
            MESSAGE_MASK=self._message_mask, MAX_ROUNDS=arch.hash_depth, CONSTANT_COUNT=1 + arch.registers,
            IS_SCALED=arch.value_encoding == "scaled", HIDE_DECIDER=arch.hide_decider, VALUE_TOKEN=arch.value_token,
            BLOCK=_PLAN_BLOCK, COMPARE_BLOCK=_COMPARE_BLOCK, num_warps=_PLAN_WARPS, num_stages=1,
        )  # fmt: skip

    def launch_message_plan(self) -> None:
        """The uncached rows and their messages."""
        arch, cache, tables, sizes = self._arch, self._cache, self._model.tables, self._buffers.sizes
        self._launch(
            plan_messages_kernel, 2 * self._grid, tables, self._plan, cache.subtrees, cache.subtree_capacity,
            sizes.tokens, sizes.misses, MESSAGE_MASK=self._message_mask, HIDE_DECIDER=arch.hide_decider,
            HAS_FROM_PARENT="both" in arch.directions, BLOCK=1024, num_warps=8, num_stages=1,
        )  # fmt: skip

    def _launch_local_blocks(self, phase: str, tile: Tile, first_block: int, end_block: int) -> None:
        arch, model, profile = self._arch, self._model, self._profile
        up, down, attention = profile.local_up, profile.local_down, profile.local_attention
        widest = max(arch.ff, arch.heads * arch.d_model)
        program_count = min(profile.fused_programs, model.multiprocessor_count) or self._grid
        self._launch(
            local_blocks_kernel, program_count * (4 if phase == "attention" else 1), self._plan,
            model.weights.embeddings, model.weights.local_blocks, self._activations, self._cache.subtrees.rows,
            model.schedule, first_block, end_block, PHASE=phase, WIDTH=arch.d_model, HEADS=arch.heads, FF=arch.ff,
            PASSES=arch.passes, IS_SCALED=arch.value_encoding == "scaled", DOT=model.dot_precision,
            BLOCK_WIDTH=next_power_of_2(arch.d_model), BLOCK_HEADS=min(attention.m, next_power_of_2(arch.heads)),
            BLOCK_TOKENS=attention.n, UP_M=up.m, UP_N=get_block_size(widest, up.n),
            UP_K=get_block_size(arch.d_model, up.k), DOWN_M=down.m, DOWN_N=get_block_size(arch.d_model, down.n),
            DOWN_K=get_block_size(widest, down.k), num_warps=tile.warps, num_stages=tile.stages,
            launch_cooperative_grid=phase == "fused",
        )  # fmt: skip

    def launch_local_layers(self) -> None:
        """Each uncached subtree's output of every pass; then each token's last output, into `residual`."""
        arch, profile, blocks = self._arch, self._profile, list_local_blocks(self._arch)
        if profile.fused_programs:
            self._launch_local_blocks("fused", profile.local_down, 0, len(blocks))
        else:
            tiles = {
                "query": profile.local_up,
                "attention": profile.local_attention,
                "output": profile.local_down,
                "up_projection": profile.local_up,
                "down_projection": profile.local_down,
            }
            for block_index, (pass_index, _, depth) in enumerate(blocks):
                for phase, tile in tiles.items():
                    if phase != "query" or pass_index or depth:
                        self._launch_local_blocks(phase, tile, block_index, block_index + 1)
        self._launch(
            gather_tokens_kernel, 2 * self._grid, self._plan, self._model.weights.embeddings, self._activations,
            self._cache.subtrees.rows, WIDTH=arch.d_model, PASSES=arch.passes,
            BLOCK_WIDTH=next_power_of_2(arch.d_model), BLOCK_TOKENS=profile.global_up.m // 8, num_warps=4, num_stages=1,
        )  # fmt: skip

    def launch_linear(
        self,
        row_count: torch.Tensor,
        source: torch.Tensor,
        layer: Linear,
        output: torch.Tensor,
        *,
        normalize: bool = False,
        activation: str = "",
        residual: torch.Tensor | None = None,
        residual_index: torch.Tensor | None = None,
    ) -> None:
        """output = residual[residual_index] + activation(normalize(source) @ layer.weight.T + layer.bias)."""
        tile, (n, k) = self._profile.global_up if normalize else self._profile.global_down, layer.weight.shape
        block_n = get_block_size(n, tile.n)
        self._launch(
            linear_kernel, self._grid, row_count, source, layer, residual, residual_index, output, K=k, N=n,
            NORMALIZE=normalize, ACTIVATION=activation, DOT=self._model.dot_precision, BLOCK_M=tile.m, BLOCK_N=block_n,
            BLOCK_K=get_block_size(k, tile.k), COLUMN_STEPS=min(tile.steps, cdiv(n, block_n)) if tile.k >= k else 1,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    def launch_feed_forward(
        self,
        row_count: torch.Tensor,
        source: torch.Tensor,
        first: Linear,
        second: Linear,
        output: torch.Tensor,
        activation: str,
    ) -> None:
        """output = second(activation(first(normalize(source)))), plus `source` if that is the output."""
        tile, (hidden_width, k), n = self._profile.feed_forward, first.weight.shape, len(second.bias)
        if tile is None:
            hidden = self._activations.projected
            self.launch_linear(row_count, source, first, hidden, normalize=True, activation=activation)
            self.launch_linear(row_count, hidden, second, output, residual=source if output is source else None)
        else:
            self._launch(
                feed_forward_kernel, self._grid, row_count, source, first, second, output, K=k, HIDDEN=hidden_width,
                N=n, ACTIVATION=activation, HAS_RESIDUAL=output is source, DOT=self._model.dot_precision,
                BLOCK_M=tile.m, BLOCK_HIDDEN=get_block_size(hidden_width, tile.n), BLOCK_K=get_block_size(k),
                BLOCK_N=get_block_size(n), num_warps=tile.warps, num_stages=tile.stages,
            )  # fmt: skip

    def launch_sequence_attention(self, *, queries_only: bool) -> None:
        """attended = softmax(q @ k.T + token_biases) @ v per state and head, where `projected` holds q, k and v."""
        arch, tile = self._arch, self._profile.global_attention
        self._launch(
            sequence_attention_kernel, 2 * self._grid, self._plan, self._activations.projected,
            self._activations.attended, WIDTH=arch.d_model, HEADS=arch.heads, QUERIES_ONLY=queries_only,
            DOT=self._model.dot_precision, BLOCK_HEAD_WIDTH=get_block_size(arch.d_model // arch.heads),
            BLOCK_QUERIES=tile.m, BLOCK_KEYS=tile.n, QUERY_SPLITS=tile.steps, num_warps=tile.warps,
            num_stages=tile.stages,
        )  # fmt: skip

    def launch_global_layers(self) -> None:
        """From the tokens in `residual` to the queries' `scores`. The last layer computes only the queries."""
        activations, weights, counts = self._activations, self._model.weights, self._plan.row_counts
        token_count, query_count = counts[layout.TOKEN_COUNT.value :], counts[layout.QUERY_COUNT.value :]
        for block in weights.global_blocks:
            is_last = block is weights.global_blocks[-1]
            count, output = (
                (query_count, activations.query_residual) if is_last else (token_count, activations.residual)
            )
            self.launch_linear(
                token_count, activations.residual, block.projection, activations.projected, normalize=True
            )
            self.launch_sequence_attention(queries_only=is_last)
            index = self._plan.query_tokens if is_last else None
            self.launch_linear(
                count, activations.attended, block.output, output, residual=activations.residual, residual_index=index
            )
            self.launch_feed_forward(count, output, block.up_projection, block.down_projection, output, "gelu")
        self.launch_feed_forward(
            query_count,
            activations.query_residual,
            weights.head_hidden,
            weights.head_output,
            activations.scores,
            "relu",
        )

    def launch_outputs(self) -> None:
        """The scores to host memory, and the new rows to the caches."""
        arch, cache = self._arch, self._cache
        entry_width = arch.passes * arch.d_model
        self._launch(
            write_outputs_kernel, self._grid, self._buffers.host, self._plan, self._activations, cache.subtrees,
            cache.results, cache.subtree_capacity, cache.result_capacity, CONSTANT_COUNT=1 + arch.registers,
            VALUE_TOKEN=arch.value_token, ENTRY_WIDTH=entry_width, BLOCK_ENTRY=next_power_of_2(entry_width),
            BLOCK_ROWS=8, BLOCK=512, num_warps=8, num_stages=1,
        )  # fmt: skip
