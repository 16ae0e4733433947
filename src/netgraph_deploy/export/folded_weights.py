"""Weights with every constant step folded in, computed in float64."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.release.weights import Weights
from netgraph_deploy.schema.graph_constants import NORM_EPSILON

type Array = NDArray[np.float64]
_GELU_MIN = -0.17


def normalize(x: Array) -> Array:
    """LayerNorm with no scale or shift."""
    return np.asarray((x - x.mean()) / np.sqrt(x.var() + NORM_EPSILON))


@dataclass(frozen=True)
class Linear:
    """y = weight x + bias."""

    name: str
    weight: Array
    bias: Array
    input_bound: float
    """An upper bound on the input's norm, which tells fp16 whether it must scale."""
    input_min: float | None = None
    """A strict lower bound on each input, if there is a tight one."""

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.weight @ x + self.bias)

    @property
    def output_bound(self) -> float:
        return float(np.linalg.norm(self.weight) * self.input_bound + np.linalg.norm(self.bias))


def create_unbiased(name: str, weight: Array, input_bound: float) -> Linear:
    return Linear(name, weight, np.zeros(len(weight)), input_bound)


def stack_layers(name: str, *layers: Linear) -> Linear:
    """One layer whose output is the layers' outputs, concatenated."""
    weight, bias = np.concatenate([layer.weight for layer in layers]), np.concatenate([layer.bias for layer in layers])
    return Linear(name, weight, bias, max(layer.input_bound for layer in layers))


def load_linear(name: str, weights: Weights, prefix: str, input_bound: float) -> Linear:
    """The layer whose tensors are `{prefix}weight` and `{prefix}bias`."""
    weight, bias = (weights[prefix + part].astype(np.float64) for part in ("weight", "bias"))
    return Linear(name, weight, bias, input_bound)


def fold_layer_norm(name: str, weights: Weights, prefix: str, norm: str) -> Linear:
    """A layer that includes the scale and shift of the LayerNorm before it."""
    scale, shift = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
    layer = load_linear(name, weights, prefix, math.sqrt(len(scale)))
    return replace(layer, weight=layer.weight * scale, bias=layer(shift.astype(np.float64)))


@dataclass(frozen=True)
class Block:
    """A transformer layer whose norms have no parameters."""

    name: str
    heads: int
    query: Linear
    key: Linear
    value: Linear
    output: Linear
    up_projection: Linear
    down_projection: Linear

    def split_heads(self, layer: Linear) -> Array:
        """[heads, head width, d_model]."""
        return layer.weight.reshape(self.heads, -1, layer.weight.shape[1])


def merge_query_and_key(block: Block) -> Linear:
    """[d] to [heads * d]: each head's Wk' q, whose dot product with a token is its score."""
    keys, name = block.split_heads(block.key).mT, f"{block.name}/query_key"
    weight, bias = keys @ block.split_heads(block.query), keys @ block.query.bias.reshape(block.heads, -1, 1)
    return Linear(name, weight.reshape(bias.size, -1), bias.reshape(-1), block.query.input_bound)


def merge_value_and_output(block: Block) -> Linear:
    """[heads * d] to [d]: the value and output projections of each head's weighted mean token."""
    width = len(block.output.bias)
    weight = block.split_heads(block.value).mT @ block.output.weight.T.reshape(block.heads, -1, width)
    input_bound = block.value.input_bound * math.sqrt(block.heads)
    return Linear(f"{block.name}/value_output", weight.reshape(-1, width).T, block.output.bias, input_bound)


def fold_block(name: str, weights: Weights, prefix: str, heads: int) -> Block:
    """The block whose tensor names start with `prefix`."""
    projection = fold_layer_norm(name, weights, f"{prefix}.self_attn.in_proj_", f"{prefix}.norm1")
    query_weight, key_weight, value_weight = np.split(projection.weight, 3)
    query_bias, _, value_bias = np.split(projection.bias, 3)
    scale, bound = math.sqrt(heads / len(query_bias)), projection.input_bound
    # The key's bias adds a constant to every score. Attention weights sum to 1, so the value's moves to the output.
    value = create_unbiased(f"{name}/value", value_weight, bound)
    output = load_linear(f"{name}/output", weights, f"{prefix}.self_attn.out_proj.", value.output_bound)
    up_projection = fold_layer_norm(f"{name}/up_projection", weights, f"{prefix}.linear1.", f"{prefix}.norm2")
    down_projection = load_linear(f"{name}/down_projection", weights, f"{prefix}.linear2.", up_projection.output_bound)
    return Block(
        name=name,
        heads=heads,
        query=Linear(f"{name}/query", query_weight * scale, query_bias * scale, bound),
        key=create_unbiased(f"{name}/key", key_weight, bound),
        value=value,
        output=replace(output, bias=output(value_bias)),
        up_projection=up_projection,
        down_projection=replace(down_projection, input_min=_GELU_MIN),
    )
