"""The memory that one batch uses, which grows with the largest batch so far."""

from typing import NamedTuple

import torch

from netgraph_deploy.runtime.backends.triton.kernels import layout
from netgraph_deploy.runtime.backends.triton.records import Activations, HostBuffers, Plan
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.graph_constants import RESULT_WIDTH

MAX_BATCH_STATES = 512
# A batch whose activations would exceed this is split.
_MAX_ACTIVATION_BYTES = 512 << 20


class BufferSizes(NamedTuple):
    nodes: int = 4096
    edges: int = 8192
    tokens: int = 1024
    misses: int = 1024

    def grow_to(self, required: "BufferSizes", max_rows: int) -> "BufferSizes":
        """Powers of two, so that reallocation is rare."""
        nodes, edges, tokens, misses = (max(x, 1 << (y - 1).bit_length()) for x, y in zip(self, required, strict=True))
        return BufferSizes(nodes, edges, min(tokens, max_rows), min(misses, max_rows))


def _get_activation_shapes(arch: Architecture, dtype: torch.dtype) -> list[tuple[int, torch.dtype]]:
    """The width and dtype of each field of Activations."""
    width, pooled_width = arch.d_model, arch.heads * arch.d_model
    return [
        (arch.passes * width, torch.float32),
        (width, torch.float32),
        (width, torch.float32),
        (max(arch.ff, pooled_width, 3 * width, 4 * arch.head_hidden), dtype),
        (pooled_width, dtype),
        (layout.SCORE_WIDTH.value, torch.float32),
    ]


def get_max_rows(arch: Architecture, dtype: torch.dtype) -> int:
    """The most tokens of one launch. Any one state within the kernels' range fits."""
    row_bytes = sum(width * field_dtype.itemsize for width, field_dtype in _get_activation_shapes(arch, dtype))
    return max(int(layout.MAX_POSITIONS.value), _MAX_ACTIVATION_BYTES // row_bytes)


class Buffers:
    def __init__(self, arch: Architecture, dtype: torch.dtype, device: torch.device, sizes: BufferSizes) -> None:
        self.sizes, self._device = sizes, device
        self.host = self._allocate_host()
        self.host_arrays = {name: tensor.numpy() for name, tensor in self.host._asdict().items()}
        self.plan = self._allocate_plan(sizes.nodes + MAX_BATCH_STATES * (1 + arch.registers))
        row_counts = [sizes.misses] + [sizes.tokens] * (len(Activations._fields) - 1)
        shapes = zip(row_counts, _get_activation_shapes(arch, dtype), strict=True)
        self.activations = Activations(
            *(self._allocate(rows * width, field_dtype) for rows, (width, field_dtype) in shapes)
        )

    def _allocate(self, size: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.zeros(size, dtype=dtype, device=self._device)

    def _allocate_host(self) -> HostBuffers:
        def allocate(size: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.zeros(size, dtype=dtype, device="cpu", pin_memory=self._device.type == "cuda")

        nodes, edges = self.sizes.nodes, self.sizes.edges
        return HostBuffers(
            header=allocate(layout.HEADER_SIZE.value, torch.int64),
            offsets=allocate(MAX_BATCH_STATES + 1),
            edge_offsets=allocate(MAX_BATCH_STATES + 1),
            indices=allocate(nodes),
            node_values=allocate(nodes),
            edge_child=allocate(edges),
            edge_parent=allocate(edges),
            edge_label=allocate(edges),
            read=allocate(nodes, torch.uint8),
            counters=allocate(layout.COUNTER_COUNT.value),
            priority=allocate(nodes, torch.float32),
            target=allocate(nodes, torch.float32),
            state_scores=allocate(MAX_BATCH_STATES * RESULT_WIDTH, torch.float32).view(-1, RESULT_WIDTH),
            leaf_counts=allocate(MAX_BATCH_STATES),
            unknown_nodes=allocate(nodes),
            unknown_edges=allocate(edges),
        )

    def _allocate_plan(self, positions: int) -> Plan:
        allocate, nodes, edges = self._allocate, self.sizes.nodes, self.sizes.edges
        return Plan(
            counters=allocate(layout.COUNTER_COUNT.value),
            row_counts=allocate(layout.COUNTER_COUNT.value),
            batch_id=allocate(1, torch.int64),
            states=allocate(MAX_BATCH_STATES * layout.STATE_FIELDS.value),
            node_rows=allocate(nodes),
            node_values=allocate(nodes),
            node_keys=allocate(nodes, torch.int64),
            node_flags=allocate(nodes),
            node_degrees=allocate(nodes),
            node_positions=allocate(nodes),
            typed_nodes=allocate(nodes),
            typed_keys=allocate(nodes, torch.int64),
            edge_child=allocate(edges),
            edge_parent=allocate(edges),
            edge_label=allocate(edges),
            typed_edges=allocate(edges),
            position_sums=allocate(positions, torch.int64),
            position_nodes=allocate(positions),
            position_tokens=allocate(positions),
            position_queries=allocate(positions),
            position_entries=allocate(positions),
            position_results=allocate(positions * RESULT_WIDTH, torch.float32),
            state_keys=allocate(MAX_BATCH_STATES, torch.int64),
            token_entries=allocate(positions),
            token_types=allocate(positions),
            token_biases=allocate(positions, torch.float32),
            query_tokens=allocate(positions),
            miss_table_keys=allocate(2 * nodes, torch.int64),
            miss_table_first_nodes=allocate(2 * nodes).fill_(layout.NO_NODE.value),
            miss_table_ranks=allocate(2 * nodes),
            miss_slots=allocate(nodes),
            rows=allocate(nodes * layout.ROW_FIELDS.value),
            messages=allocate(2 * edges * layout.MESSAGE_FIELDS.value),
        )
