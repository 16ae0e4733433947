"""Matmuls in fp16, bf16 and int8. Residuals, norms, attention and masks stay in float32 in all of them."""

import math
from collections.abc import Collection
from dataclasses import replace
from itertools import product, starmap

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from netgraph_deploy.export.folded_weights import Array, Linear
from netgraph_deploy.export.network.linear import LinearEmitter
from netgraph_deploy.onnx_builder import FLOAT, Builder, Value
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.manifest import get_global_block_name, get_local_block_name

# Half of fp16's largest number, which leaves a margin for rounding.
_FP16_BOUND = 2.0**15
_MIN_ROW_SCALE = 1e-30  # a row of zeros must not be divided by zero


class Bf16Emitter(LinearEmitter):
    """bfloat16 has float32's range, so nothing needs scaling."""

    def emit_linear(self, x: Value, layer: Linear) -> Value:
        weight = self.add_weight(f"{layer.name}/weight", layer.weight.T.astype(ml_dtypes.bfloat16))
        result, bias = (x.cast(TensorProto.BFLOAT16) @ weight).cast(FLOAT), self.add_bias(layer)
        return result if bias is None else result + bias


def _get_fp16_scale(bound: float) -> float:
    """The power of two, at most 1, that brings `bound` into fp16's range."""
    return 2.0 ** -math.ceil(math.log2(max(bound / _FP16_BOUND, 1.0)))


class Fp16Emitter(LinearEmitter):
    """Every matmul's input is bounded, because it follows a norm. Powers of two keep it in range."""

    def emit_linear(self, x: Value, layer: Linear) -> Value:
        input_scale = _get_fp16_scale(layer.input_bound)
        max_row_norm = float(np.linalg.norm(layer.weight, axis=1).max())
        weight_scale = _get_fp16_scale(max_row_norm * max(1.0, layer.input_bound * input_scale))
        if input_scale < 1:
            x *= input_scale
        scaled = (layer.weight.T * weight_scale).astype(np.float16)
        result = (x.cast(TensorProto.FLOAT16) @ self.add_weight(f"{layer.name}/weight", scaled, weight_scale)).cast(
            FLOAT
        )
        if input_scale * weight_scale < 1:
            result *= 1 / (input_scale * weight_scale)
        bias = self.add_bias(layer)
        return result if bias is None else result + bias


def list_int8_layers(arch: Architecture) -> list[str]:
    """The layers that int8 quantizes by default: the feed-forward layers where a search spends its time.

    Adding attention's projections, or the other stages, about doubles the error and saves a search 6% at most.
    """
    stages = product(range(arch.passes), arch.get_family().int8_stages, range(arch.local_depth))
    blocks = [*starmap(get_local_block_name, stages), *map(get_global_block_name, range(arch.global_layers))]
    return [f"{block}/{name}" for block in blocks for name in ("up_projection", "down_projection")]


def _quantize_weights(weight: Array) -> tuple[NDArray[np.int8], Array]:
    """int8 steps, and one scale per output."""
    padded = np.pad(weight, [(0, 0), (0, weight.shape[1] % 2)])
    # Without VNNI, x86 sums each pair of adjacent uint8 x int8 products in 16 bits, and saturates.
    # 255 x 128 fits, so the pairs' sums are scaled into range too; rounding can add 1 to 127.
    largest = np.maximum(np.abs(weight).max(axis=1), np.abs(padded[:, ::2] + padded[:, 1::2]).max(axis=1))
    scales = np.where(largest > 0, largest / 127, 1.0)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales


class Int8Emitter(LinearEmitter):
    """Activations have one scale per row, so a row's result is independent of its batch.

    MatMulNBits scales rows too, but without VNNI it is slower than float32 for more than a few rows.
    """

    def __init__(self, builder: Builder, quantized_layers: Collection[str]) -> None:
        super().__init__(builder)
        self._quantized_layers = quantized_layers

    def emit_linear(self, x: Value, layer: Linear) -> Value:
        if layer.name not in self._quantized_layers:
            return self.emit_float32_linear(x, layer)
        builder, shift = self.builder, layer.input_min or 0.0
        if layer.input_min is None:
            row_scale = builder.Max(builder.ReduceMax(builder.Abs(x), [1]), _MIN_ROW_SCALE)
            step, zero_point = np.float32(1 / 127), np.uint8(128)
        else:  # shifted to be positive, which gains one bit
            row_scale = builder.ReduceMax(x := x - shift, [1])
            step, zero_point = np.float32(1 / 255), np.uint8(0)
        steps, scales = _quantize_weights(layer.weight)
        result = row_scale * builder.MatMulIntegerToFloat(
            builder.QuantizeLinear(builder.Div(x, row_scale), step, zero_point),
            self.add_weight(f"{layer.name}/weight", steps.T),
            step,
            self.add_weight(f"{layer.name}/scales", scales),
            zero_point,
            domain="com.microsoft",
        )
        bias = self.add_bias(replace(layer, bias=layer.bias + shift * scales * steps.sum(axis=1)))
        return result if bias is None else result + bias
