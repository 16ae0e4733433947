"""Named weights, and matmuls with them in float32. The other precisions override `emit_linear` only."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.export.folded_weights import Linear
from netgraph_deploy.onnx_builder import Builder, Value
from netgraph_deploy.schema.metadata import WeightRecord


class LinearEmitter:
    """Emits the operators of each linear layer, and records its weights in `manifest`."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.manifest: dict[str, WeightRecord] = {}

    def add_weight(self, name: str, array: NDArray[Any], scale: float = 1.0) -> Value:
        """A named initializer. `array` has already been multiplied by `scale`. float64 is stored as float32."""
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        self.manifest[name] = WeightRecord(dtype=array.dtype.name, shape=list(array.shape), scale=scale)
        return self.builder.add_initializer(name, array)

    def add_bias(self, layer: Linear) -> Value | None:
        return self.add_weight(f"{layer.name}/bias", layer.bias) if layer.bias.any() else None

    def emit_float32_linear(self, x: Value, layer: Linear) -> Value:
        weight, bias = self.add_weight(f"{layer.name}/weight", layer.weight.T), self.add_bias(layer)
        return x @ weight if bias is None else self.builder.Gemm(x, weight, bias)

    def emit_linear(self, x: Value, layer: Linear) -> Value:
        """[rows, in] to [rows, out]."""
        return self.emit_float32_linear(x, layer)
