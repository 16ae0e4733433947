"""Runs fp16 and bf16 models on a CPU with the rounding of a GPU's tensor cores.

ONNX Runtime's CPU has no bf16 matmul, and may do an fp16 one in float32 without rounding at all.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from netgraph_deploy.runtime.model_proto import load_model_proto

_HALF_DTYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _emulate_matmuls(graph: onnx.GraphProto, outer_types: dict[str, int]) -> None:
    weights = [tensor for tensor in graph.initializer if tensor.data_type in _HALF_DTYPES]
    types = outer_types | {tensor.name: tensor.data_type for tensor in weights}
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _emulate_matmuls(attribute.g, types)
        if node.op_type == "MatMul" and node.input[1] in types:
            (activations, weight), (result,) = node.input, node.output
            nodes += [
                helper.make_node("Cast", [activations], [f"{result}/x"], to=TensorProto.FLOAT),
                helper.make_node("MatMul", [f"{result}/x", weight], [f"{result}/sum"]),
                helper.make_node("Cast", [f"{result}/sum"], [result], to=types[weight]),
            ]
        else:
            nodes.append(node)
    for tensor in weights:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    graph.ClearField("node")
    graph.node.extend(nodes)


def emulate_half_precision(source: Path | bytes) -> bytes:
    """The model, with each half-precision matmul summed in float32 and then rounded."""
    model = load_model_proto(source)
    _emulate_matmuls(model.graph, {})
    return bytes(model.SerializeToString())
