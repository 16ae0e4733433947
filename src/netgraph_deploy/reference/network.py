"""NetGraph in plain PyTorch, on an edge list: the oracle for tests and the baseline for benchmarks."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from netgraph_deploy.release.weights import HEAD_OUTPUTS
from netgraph_deploy.schema.architecture import VALUE_SCALE, Architecture
from netgraph_deploy.schema.features import VALUE_BOUNDS


class Stage(NamedTuple):
    """The nodes of one type, and the messages that they receive."""

    nodes: Tensor
    sender: Tensor
    label: Tensor
    """A label's row; in a `both` pass, a downward message's comes after all the rows."""
    segment_id: Tensor
    """Per token, the nodes' own first: the index in `nodes` of the node that attends to it."""


class Batch(NamedTuple):
    """States as index tensors."""

    type_rows: Tensor
    leaves: Tensor
    leaf_rows: Tensor
    leaf_values: Tensor
    """Buckets, or with scaled values the values."""
    stages: dict[str, list[Stage]]
    """By direction, in stage order."""
    typed: Tensor
    typed_state: Tensor
    typed_position: Tensor
    padding: Tensor
    value_signs: list[Tensor]
    """Empty if the value is read at cls. Otherwise: the typed nodes that it reads, and their signs."""


def _create_layer(arch: Architecture) -> nn.TransformerEncoderLayer:
    return nn.TransformerEncoderLayer(
        arch.d_model, arch.heads, arch.ff, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
    )


def _run_local_block(layer: Any, x: Tensor, messages: Tensor, segment_id: Tensor) -> Tensor:
    (count, d), heads = x.shape, layer.self_attn.num_heads
    weight, bias = layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias
    tokens = layer.norm1(torch.cat([x, messages]))
    q = functional.linear(tokens[:count], weight[:d], bias[:d]).view(-1, heads, d // heads)
    k, v = functional.linear(tokens, weight[d:], bias[d:]).view(-1, 2, heads, d // heads).unbind(1)
    scores = (q.index_select(0, segment_id) * k).sum(-1).to(x.dtype) / math.sqrt(d // heads)
    top = scores.new_full((count, heads), -math.inf)
    top = top.scatter_reduce(0, segment_id[:, None].expand(-1, heads), scores, "amax")
    weights = (scores - top.index_select(0, segment_id)).exp()
    total = torch.zeros_like(top).index_add_(0, segment_id, weights)
    weighted = ((weights / total.index_select(0, segment_id))[..., None] * v).flatten(1)
    x = x + layer.self_attn.out_proj(weighted.new_zeros(count, d).index_add_(0, segment_id, weighted))
    result: Tensor = x + layer.linear2(functional.gelu(layer.linear1(layer.norm2(x))))
    return result


class NetGraph(nn.Module):
    """Every supported variant, with upstream's tensor names."""

    def __init__(self, arch: Architecture, leaf_count: int, edge_label_count: int) -> None:
        super().__init__()
        d, self.arch = arch.d_model, arch
        self.embedding = nn.Embedding(leaf_count, d)
        self.edge_embedding = nn.Embedding(edge_label_count + 1, d)
        self.type_embedding = nn.Embedding(len(arch.node_types) + 1, d)
        self.cls = nn.Parameter(torch.zeros(d))
        if arch.value_encoding == "scaled":
            self.value_vector = nn.Parameter(torch.zeros(d))
        else:
            self.value_embedding = nn.Embedding(len(VALUE_BOUNDS) + 1, d)
        if "both" in arch.directions:
            self.from_parent = nn.Parameter(torch.zeros(d))
        if arch.registers:
            self.registers = nn.Parameter(torch.zeros(arch.registers, d))
        names = [node_type.name for node_type in arch.node_types]
        self.local_layers = nn.ModuleList(
            nn.ModuleDict({name: _create_layer(arch) for name in names}) for _ in range(arch.passes)
        )
        self.local_extra = nn.ModuleList(
            nn.ModuleDict(
                {name: nn.ModuleList(_create_layer(arch) for _ in range(1, arch.local_depth)) for name in names}
            )
            for _ in range(arch.passes)
        )
        self.global_layers = nn.TransformerEncoder(
            _create_layer(arch), arch.global_layers, nn.LayerNorm(d), enable_nested_tensor=False
        )
        self.priority_head, self.target_head, self.binary_head, self.value_head = (
            nn.Sequential(nn.Linear(d, arch.head_hidden), nn.ReLU(), nn.Linear(arch.head_hidden, output_count))
            for output_count in HEAD_OUTPUTS.values()
        )
        self._blocks = [
            [
                [self.get_submodule(prefix) for prefix in arch.get_local_prefixes(pass_index, node_type)]
                for node_type in arch.get_stage_order(direction)
            ]
            for pass_index, direction in enumerate(arch.directions)
        ]

    def _run_local_layers(self, batch: Batch) -> Tensor:
        h = self.type_embedding(batch.type_rows)
        if self.arch.value_encoding == "scaled":
            values = (batch.leaf_values.float().to(h.dtype) / VALUE_SCALE)[:, None] * self.value_vector
        else:
            values = self.value_embedding(batch.leaf_values)
        h[batch.leaves] += self.embedding(batch.leaf_rows) + values
        table: Tensor = self.edge_embedding.weight
        if "both" in self.arch.directions:
            table = torch.cat([table, table + self.from_parent])
        labels = {
            key: [functional.embedding(stage.label, table) for stage in stages] for key, stages in batch.stages.items()
        }
        for direction, pass_blocks in zip(self.arch.directions, self._blocks, strict=True):
            for blocks, stage, label in zip(pass_blocks, batch.stages[direction], labels[direction], strict=True):
                if stage.nodes.shape[0]:
                    x, messages = h.index_select(0, stage.nodes), h.index_select(0, stage.sender) + label
                    for block in blocks:
                        x = _run_local_block(block, x, messages, stage.segment_id)
                    h.index_copy_(0, stage.nodes, x)
        result: Tensor = h
        return result

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Per node priority and target; per state use and value_x."""
        h = self._run_local_layers(batch)
        sequence = h.new_zeros(*batch.padding.shape, h.shape[1])
        sequence[:, 0] = self.cls
        if self.arch.registers:
            sequence[:, 1 : 1 + self.arch.registers] = self.registers
        sequence[batch.typed_state, batch.typed_position] = h[batch.typed]
        padding = batch.padding if batch.padding.shape[0] > 1 else None
        out = self.global_layers(sequence, src_key_padding_mask=padding)

        nodes, cls = out[batch.typed_state, batch.typed_position], out[:, 0]
        priority, target = (
            h.new_full(h.shape[:1], -math.inf).index_copy(0, batch.typed, head(nodes)[:, 0].to(h.dtype))
            for head in (self.priority_head, self.target_head)
        )
        if batch.value_signs:
            read, signs = batch.value_signs
            terms = self.value_head(nodes[read])[:, 0].to(h.dtype) * signs
            value_x = h.new_zeros(len(cls)).index_add_(0, batch.typed_state[read], terms)
        else:
            value_x = self.value_head(cls)[:, 0].to(h.dtype)
        return (
            priority,
            target,
            self.binary_head(cls).to(h.dtype),
            value_x / 2 if self.arch.value_loss == "ce" else value_x,
        )
