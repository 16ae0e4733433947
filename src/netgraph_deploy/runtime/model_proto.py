"""Parses a model, for the backends that rewrite its graph or read its weights."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from netgraph_deploy.errors import InputError


def load_model_proto(model: Path | bytes) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(model.read_bytes() if isinstance(model, Path) else model)
    except DecodeError:
        raise InputError("the file is corrupt or is not an ONNX model; copy or export it again") from None
