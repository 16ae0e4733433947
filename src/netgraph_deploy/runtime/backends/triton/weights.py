"""Reads a model's named weights, and arranges them for the kernels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, numpy_helper

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.runtime.backends.triton.kernels import layout
from netgraph_deploy.runtime.backends.triton.records import Block, Embeddings, Linear
from netgraph_deploy.runtime.backends.triton.tables import list_local_blocks
from netgraph_deploy.runtime.model_proto import load_model_proto
from netgraph_deploy.schema.features import NodeType
from netgraph_deploy.schema.manifest import get_global_block_name, get_local_block_name
from netgraph_deploy.schema.metadata import MANIFEST_KEY, WeightRecord

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

type Array = NDArray[np.float64]
type Layer = tuple[Array, Array]
"""A weight [out, in] and its bias."""


@dataclass(frozen=True)
class Weights:
    embeddings: Embeddings
    local_blocks: Block
    global_blocks: list[Block]
    head_hidden: Linear
    head_output: Linear


def _iterate_initializers(graph: GraphProto) -> Iterator[tuple[str, TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _iterate_initializers(attribute.g)


class _WeightReader:
    def __init__(self, model: ModelFile) -> None:
        self._arch = model.info.architecture
        self._manifest: dict[str, WeightRecord] = json.loads(model.metadata[MANIFEST_KEY])
        self._initializers = dict(_iterate_initializers(load_model_proto(model.read_bytes()).graph))
        self._relu_factor = 2 if model.info.format_version == 2 else 1  # that version computes x + |x|

    def read(self, name: str) -> Array:
        return np.asarray(
            numpy_helper.to_array(self._initializers[name]).astype(np.float64) / self._manifest[name]["scale"]
        )

    def read_layer(self, name: str) -> Layer:
        weight = self.read(f"{name}/weight").T
        return weight, self.read(f"{name}/bias") if f"{name}/bias" in self._manifest else np.zeros(len(weight))

    def read_heads(self, name: str) -> Array:
        """[heads, in, out]."""
        return np.stack([self.read(f"{name}/head{head}/weight") for head in range(self._arch.heads)])

    def read_feed_forward(self, name: str) -> list[Layer]:
        return [self.read_layer(f"{name}/up_projection"), self.read_layer(f"{name}/down_projection")]

    def read_local_block(self, name: str) -> list[Layer]:
        """Merging Wk' Wq and Wo Wv costs a third more arithmetic, and saves two dependent phases."""
        width, heads = self._arch.d_model, self._arch.heads
        if f"{name}/absorbed_query" in self._manifest:
            query = np.zeros((heads * width, width)), self.read(f"{name}/absorbed_query").reshape(-1)
        elif f"{name}/query_key/weight" in self._manifest:
            query = self.read_layer(f"{name}/query_key")
        else:
            (weight, bias), keys = self.read_layer(f"{name}/query"), self.read_heads(f"{name}/key").mT
            query = (
                (keys @ weight.reshape(heads, -1, width)).reshape(-1, width),
                (keys @ bias.reshape(heads, -1, 1)).reshape(-1),
            )
        if f"{name}/value_output/weight" in self._manifest:
            return [query, self.read_layer(f"{name}/value_output"), *self.read_feed_forward(name)]
        weight, bias = self.read_layer(f"{name}/output")
        merged = self.read_heads(f"{name}/value") @ weight.T.reshape(heads, -1, width)
        return [query, (merged.reshape(-1, width).T, bias), *self.read_feed_forward(name)]

    def read_global_block(self, name: str) -> list[Layer]:
        if f"{name}/qkv/weight" in self._manifest:
            qkv = self.read_layer(f"{name}/qkv")
        else:
            (weight, bias), width = self.read_layer(f"{name}/query"), self._arch.d_model
            if f"{name}/kv/weight" in self._manifest:
                parts = [self.read_layer(f"{name}/kv")[0]]
            else:  # format version 2 has the last layer's keys and values only by head
                parts = [self.read_heads(f"{name}/key"), self.read_heads(f"{name}/value").mT]
            qkv = np.concatenate([weight, *(part.reshape(-1, width) for part in parts)]), np.pad(bias, (0, 2 * width))
        return [qkv, self.read_layer(f"{name}/output"), *self.read_feed_forward(name)]

    def read_head_layers(self) -> tuple[Layer, Layer]:
        """All heads as one two-layer network, whose output columns are those of Activations.scores."""
        groups = [name for name in ("node", "state", "value") if f"heads/{name}/hidden/weight" in self._manifest]
        hidden_weights, hidden_biases = zip(*(self.read_layer(f"heads/{name}/hidden") for name in groups), strict=True)
        output_weights, output_bias = [], np.zeros(layout.SCORE_WIDTH.value)
        for name in groups:
            weight, bias = self.read_layer(f"heads/{name}/output")
            first = 0 if name == "node" else layout.USE_COLUMN.value
            padding = first, len(output_bias) - first - len(bias) + 1
            # The last column is the result row's flag.
            output_weights.append(np.pad(self._relu_factor * weight[:-1], [padding, (0, 0)]))
            output_bias += np.pad(bias[:-1], padding)
        hidden = np.concatenate(hidden_weights), np.concatenate(hidden_biases)
        return hidden, (np.concatenate(output_weights, axis=1), output_bias)

    def read_embeddings(self) -> list[Array]:
        nodes, width = self.read("embedding/leaf"), self._arch.d_model
        nodes[: NodeType.LEAF] = self.read("embedding/type")[: NodeType.LEAF]
        *registers, cls, _ = self.read("global/constant_tokens")[:, :width]
        return [nodes, self.read("embedding/value"), self.read("embedding/label"), np.array([cls, *registers])]


def load_weights(model: ModelFile, device: torch.device) -> Weights:
    reader, arch = _WeightReader(model), model.info.architecture

    def to_tensor(array: Array, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(device).to(dtype)

    def convert_layer(layer: Layer) -> Linear:
        return Linear(to_tensor(layer[0], DTYPES[model.info.precision]), to_tensor(layer[1]))

    def stack_layers(*layers: Linear) -> Linear:
        return Linear(torch.stack([layer.weight for layer in layers]), torch.stack([layer.bias for layer in layers]))

    local_names = [get_local_block_name(*block) for block in list_local_blocks(arch)]
    local_blocks = [list(map(convert_layer, reader.read_local_block(name))) for name in local_names]
    global_names = map(get_global_block_name, range(arch.global_layers))
    head_hidden, head_output = map(convert_layer, reader.read_head_layers())
    return Weights(
        embeddings=Embeddings(*map(to_tensor, reader.read_embeddings())),
        local_blocks=Block(*map(stack_layers, *local_blocks)),
        global_blocks=[Block(*map(convert_layer, reader.read_global_block(name))) for name in global_names],
        head_hidden=head_hidden,
        head_output=head_output,
    )
