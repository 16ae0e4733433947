"""Runs the exported network subgraph on PyTorch, one ONNX operator at a time."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from netgraph_deploy.errors import InputError

_FULL_PRECISIONS = ("none", "ieee")
_FLOAT_DTYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
}


def _multiply_exactly(multiply: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """A trainer in this process may enable TF32 or bf16 for all float32 matmuls, at any time and from any thread.

    That setting is the trainer's, so it is never changed here. It does not apply to float64.
    """
    if operands[0].dtype != torch.float32:
        return multiply(*operands)
    backends: Any = torch.backends
    setting = backends.cuda.matmul if operands[0].is_cuda else backends.mkldnn.matmul
    if setting.fp32_precision in _FULL_PRECISIONS:
        result = multiply(*operands)
        if setting.fp32_precision in _FULL_PRECISIONS:
            return result
    return multiply(*(operand.double() for operand in operands)).float()


def _gather(data: Tensor, index: Tensor | int, axis: int = 0) -> Tensor:
    if isinstance(index, int):
        return data.select(axis, index)
    return torch.unflatten(data.index_select(axis, index.reshape(-1)), axis, index.shape)


def _unsqueeze(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: list[int], ends: list[int], axes: list[int]) -> Tensor:
    return x[(*[slice(None)] * axes[0], slice(starts[0], ends[0]))]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Cast": lambda x, to: x.to(_FLOAT_DTYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Flatten": lambda x: x.flatten(1),
    "Gather": _gather,
    "GatherElements": _gather,
    "Gelu": functional.gelu,
    "Gemm": lambda x, weight, bias: _multiply_exactly(torch.addmm, bias, x, weight),
    "Identity": lambda x: x,
    "LayerNormalization": lambda x, scale, shift, axis, epsilon: functional.layer_norm(
        x, x.shape[axis:], scale, shift, epsilon
    ),
    "LeakyRelu": lambda x, alpha: functional.leaky_relu(x, alpha),
    "MatMul": partial(_multiply_exactly, torch.matmul),
    "Mul": torch.mul,
    "ReduceSum": lambda x, axes=None, *, keepdims: x.sum(axes),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "ScatterND": lambda data, rows, updates: data.index_copy(0, rows[:, 0], updates),
    "Slice": _slice,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Split": lambda x, sizes=None, *, axis, num_outputs=0: x.split(sizes or x.shape[axis] // num_outputs, axis),
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}


def _convert_constant(tensor: TensorProto, device: torch.device, *, is_operand: bool) -> Any:
    array = numpy_helper.to_array(tensor)
    if tensor.data_type not in _FLOAT_DTYPES:
        # Shapes, axes and scalars stay on the host, so that nothing waits to read them.
        return torch.tensor(array, device=device) if is_operand and array.ndim else array.tolist()
    return torch.tensor(array.astype(np.float32)).to(device, _FLOAT_DTYPES[tensor.data_type])


class TorchGraph:
    """An ONNX graph as a function of tensors."""

    def __init__(self, graph: onnx.GraphProto, device: torch.device) -> None:
        if unknown := {node.op_type for node in graph.node} - _OPERATORS.keys():
            raise InputError(f"the torch backend has no operator {', '.join(sorted(unknown))}")
        operands = {name for node in graph.node if node.op_type == "Add" for name in node.input}
        self._constants = {
            x.name: _convert_constant(x, device, is_operand=x.name in operands) for x in graph.initializer
        }
        last_use = {name: node_index for node_index, node in enumerate(graph.node) for name in node.input}
        for output in graph.output:
            last_use.pop(output.name, None)
        self._steps = [
            (
                _OPERATORS[node.op_type],
                list(node.input),
                {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute},
                list(node.output),
                {name for name in node.input if last_use.get(name) == node_index},
            )
            for node_index, node in enumerate(graph.node)
        ]

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values = {**self._constants, **inputs}
        for operator, input_names, attributes, output_names, dead_names in self._steps:
            result = operator(*[values[name] for name in input_names], **attributes)
            values.update(zip(output_names, result if isinstance(result, tuple) else (result,), strict=True))
            for name in dead_names:
                del values[name]
        return values
