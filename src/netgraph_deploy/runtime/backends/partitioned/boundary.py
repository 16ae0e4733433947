"""Reads the boundary between a model's plan and its network from the metadata."""

import json
from typing import Any, NamedTuple

from onnx import TensorProto, helper

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.runtime.backends.partitioned.shapes import BoundaryTensor
from netgraph_deploy.schema.graph_constants import MASK_VALUE
from netgraph_deploy.schema.metadata import BOUNDARY_KEY

_VERSION_1_AXES = {
    "fresh_rows": "uncached_count",
    "tokens": "messages",
    "members": "token_count",
    "member_seats": "token_positions",
    "readers": "query_count",
    "reader_seats": "query_positions",
}


class Boundary(NamedTuple):
    """Both mappings are keyed by the name of a value in the graph."""

    tensors: dict[str, BoundaryTensor]
    sizes: dict[str, str]


def _upgrade_version_1(boundary: dict[str, Any]) -> dict[str, Any]:
    tensors = {
        name: {
            "label": record["label"],
            "dtype": record["element"],
            "dims": [_VERSION_1_AXES.get(dim, dim) for dim in record["dims"]],
            "padding": MASK_VALUE if record["element"] == TensorProto.FLOAT else 0,
            "stride_axis": _VERSION_1_AXES.get(record["line"], ""),
        }
        for name, record in boundary["tables"].items()
    }
    return {"tensors": tensors, "sizes": {name: label for label, name in boundary["sizes"].items()}}


def read_boundary(model: ModelFile) -> Boundary:
    boundary = json.loads(model.metadata[BOUNDARY_KEY])
    if model.info.format_version == 1:
        boundary = _upgrade_version_1(boundary)
    tensors = {
        name: BoundaryTensor(
            record["label"],
            helper.tensor_dtype_to_np_dtype(record["dtype"]),
            tuple(record["dims"]),
            record["padding"],
            record["stride_axis"],
        )
        for name, record in boundary["tensors"].items()
    }
    return Boundary(tensors, boundary["sizes"])
