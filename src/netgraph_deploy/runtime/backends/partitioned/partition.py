"""Cuts `model.onnx` into its plan and network subgraphs, and removes the network's control flow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.runtime.backends.partitioned.boundary import Boundary, read_boundary
from netgraph_deploy.runtime.backends.partitioned.shapes import MAX_SHAPE, BoundaryTensor
from netgraph_deploy.runtime.model_proto import load_model_proto
from netgraph_deploy.schema.graph_constants import FIRST_CLASS_RANK, FIRST_CLASS_WIDTH, NETWORK_OUTPUTS, PLAN_OUTPUTS

# Only a stage's first group runs, so all size classes within MAX_SHAPE are merged. A wider one comes first, and exceeds
# it without padding the other rows. Format versions 1 and 2 merge every class, and cap the width just beyond it.
_SIZE_CAPS = {
    "size_rank": FIRST_CLASS_RANK - (MAX_SHAPE["width"] // FIRST_CLASS_WIDTH).bit_length(),
    "size_class": 0,
    "width": MAX_SHAPE["width"] + 1,
}


@dataclass(frozen=True)
class PartitionedModel:
    """The plan's outputs are `tensors`, then PLAN_OUTPUTS. The network reads `tensors` and `cache_rows`."""

    tensors: list[BoundaryTensor]
    plan: onnx.ModelProto
    network: onnx.ModelProto


class _Inliner:
    """Replaces each of the network's Loops by one iteration, and each of its Ifs by the first branch."""

    def __init__(self, boundary: Boundary) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._boundary = boundary
        self._aliases: dict[str, str] = {}
        self._emitted_labels: set[str] = set()

    def _add_constant(self, name: str, value: int) -> str:
        self.initializers.append(numpy_helper.from_array(np.array(value, np.int64), name))
        return name

    def _resolve(self, name: str) -> str:
        return self._aliases.get(name, name)

    def add_graph(self, graph: onnx.GraphProto) -> None:
        self.initializers += graph.initializer
        for node in graph.node:
            if node.op_type in ("Loop", "If") and node.name.startswith("network/"):
                self._inline_node(node)
            else:
                node.input[:] = map(self._resolve, list(node.input))
                self.nodes.append(node)
                self._mark_boundary(node.output[0])

    def _inline_node(self, node: onnx.NodeProto) -> None:
        body = next(attribute.g for attribute in node.attribute if attribute.name in ("body", "then_branch"))
        if node.op_type == "Loop":
            self._add_constant(body.input[0].name, 0)
            self._aliases[body.input[2].name] = self._resolve(node.input[2])
        self.add_graph(body)
        for name, result in zip(node.output, body.output[-len(node.output) :], strict=True):
            self._aliases[name] = self._resolve(result.name)

    def _mark_boundary(self, name: str) -> None:
        if size_label := self._boundary.sizes.get(name):
            cap = self._add_constant(f"{name}/cap", _SIZE_CAPS[size_label])
            self.nodes.append(helper.make_node("Min", [name, cap], [f"{name}/capped"]))
            self._aliases[name] = f"{name}/capped"
        elif tensor := self._boundary.tensors.get(name):
            if tensor.name not in self._emitted_labels:
                self._emitted_labels.add(tensor.name)
                self.nodes.append(helper.make_node("Identity", [name], [tensor.name]))
            self._aliases[name] = tensor.name


def _extract_subgraph(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> ir.Graph:
    """The nodes that compute `outputs`, with those of `inputs` that they read."""
    graph = ir.convenience.extract(model.graph, inputs, outputs)
    for value in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(value)
        graph.initializers.pop(str(value.name), None)
    domains = {node.domain for node in graph}
    for domain in graph.opset_imports.keys() - domains:
        del graph.opset_imports[domain]
    return graph


def partition_model(model_file: ModelFile) -> PartitionedModel:
    proto, boundary = load_model_proto(model_file.read_bytes()), read_boundary(model_file)
    inliner, by_label = _Inliner(boundary), {tensor.name: tensor for tensor in boundary.tensors.values()}
    inliner.add_graph(proto.graph)
    declared = [
        helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.dims)
        for tensor in by_label.values()
    ]
    graph = helper.make_graph(
        inliner.nodes, "NetGraph", proto.graph.input, proto.graph.output, inliner.initializers, value_info=declared
    )
    model = ir.from_proto(helper.make_model(graph, ir_version=proto.ir_version, opset_imports=proto.opset_import))

    network = _extract_subgraph(model, [*by_label, "cache_rows"], [*NETWORK_OUTPUTS, "new_rows"])
    del network.initializers["cache_rows"]  # TensorRT would treat an input with a default as a constant
    labels = [str(value.name) for value in network.inputs[:-1]]
    plan = _extract_subgraph(model, [value.name for value in proto.graph.input], [*labels, *PLAN_OUTPUTS])
    plan_proto, network_proto = (ir.to_proto(ir.Model(part, ir_version=proto.ir_version)) for part in (plan, network))
    return PartitionedModel([by_label[label] for label in labels], plan_proto, network_proto)
