"""The tensors that a NetGraph has."""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.errors import InputError
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.schema.families import ENTITY
from netgraph_deploy.schema.features import VALUE_BOUNDS

Weights = dict[str, NDArray[np.float32]]
Shapes = dict[str, tuple[int, ...]]

HEAD_OUTPUTS = {"priority_head": 1, "target_head": 1, "binary_head": 2, "value_head": 1}


def get_tensor_shapes(arch: Architecture, leaf_count: int, edge_label_count: int) -> Shapes:
    """Every tensor's name and shape."""
    width = arch.d_model
    shapes: Shapes = {
        "cls": (width,),
        "embedding.weight": (leaf_count, width),
        "edge_embedding.weight": (edge_label_count + 1, width),
        "type_embedding.weight": (len(arch.node_types) + 1, width),
    }
    if arch.value_encoding == "scaled":
        shapes["value_vector"] = (width,)
    else:
        shapes["value_embedding.weight"] = (len(VALUE_BOUNDS) + 1, width)
    if "both" in arch.directions:
        shapes["from_parent"] = (width,)
    if arch.registers:
        shapes["registers"] = (arch.registers, width)

    def add_layer(prefix: str, *shape: int) -> None:
        shapes.update({f"{prefix}weight": shape, f"{prefix}bias": shape[:1]})

    stages = product(range(arch.passes), arch.get_family().stage_order)
    for block in [name for stage in stages for name in arch.get_local_prefixes(*stage)] + arch.get_global_prefixes():
        add_layer(f"{block}.self_attn.in_proj_", 3 * width, width)
        add_layer(f"{block}.self_attn.out_proj.", width, width)
        add_layer(f"{block}.linear1.", arch.ff, width)
        add_layer(f"{block}.linear2.", width, arch.ff)
        add_layer(f"{block}.norm1.", width)
        add_layer(f"{block}.norm2.", width)
    add_layer("global_layers.norm.", width)
    for head, output_count in HEAD_OUTPUTS.items():
        add_layer(f"{head}.0.", arch.head_hidden, width)
        add_layer(f"{head}.2.", output_count, arch.head_hidden)
    return shapes


def infer_settings(tensors: Weights) -> dict[str, object]:
    """The family and the sizes, as fields of Architecture, as far as the tensors show them."""

    def count_indices(pattern: str) -> int:
        return len({match[1] for name in tensors if (match := re.match(pattern, name))})

    def count_rows(name: str) -> int:
        return len(tensors[name]) if name in tensors and tensors[name].ndim else 0

    has_zones = count_indices(r"local_layers\.(\d+)\.ZONE\.") > 0
    is_entity = not has_zones and count_rows("type_embedding.weight") == len(ENTITY.node_types) + 1
    sizes = {
        "d_model": count_rows("global_layers.norm.weight"),
        "ff": count_rows("global_layers.layers.0.linear1.weight"),
        "head_hidden": count_rows("priority_head.0.weight"),
        "passes": count_indices(r"local_layers\.(\d+)\."),
        "local_depth": 1 + count_indices(r"local_extra\.\d+\.\w+\.(\d+)\."),
        "global_layers": count_indices(r"global_layers\.layers\.(\d+)\."),
        # A tree network with registers has an `arch` that says so, or has lost settings that no tensor shows.
        "registers": count_rows("registers") if is_entity else 0,
    }
    return {"family": "entity" if is_entity else "tree", **{name: size for name, size in sizes.items() if size}}


def _format_names(names: set[str]) -> str:
    listed = ", ".join(sorted(names)[:3])
    return listed if len(names) <= 3 else f"{listed} and {len(names) - 3} more"


def validate_weights(tensors: Mapping[str, NDArray[np.generic]], shapes: Shapes) -> Weights:
    """The tensors as float32, if they are exactly the expected ones and finite."""
    if unknown := tensors.keys() - shapes.keys():
        raise InputError(f"unknown tensors for this arch, so it may be another network: {_format_names(unknown)}")
    if missing := shapes.keys() - tensors.keys():
        raise InputError(f"tensors are missing for this arch: {_format_names(missing)}")
    weights = {}
    for name, shape in shapes.items():
        tensor = tensors[name]
        if name == "cls":
            tensor = tensor.reshape(-1)  # a vector, however many unit axes it was saved with
        if tensor.shape != shape:
            raise InputError(f"{name} has shape {tensor.shape}; the arch and vocabulary require {shape}")
        if tensor.dtype.kind != "f":
            raise InputError(f"{name} is {tensor.dtype}, not floating point")
        weights[name] = tensor.astype(np.float32, copy=False)
        if not np.isfinite(weights[name]).all():
            raise InputError(f"{name} contains NaN or infinity")
    return weights


def read_safetensors(path: Path) -> dict[str, NDArray[np.generic]]:
    """A safetensors file's tensors."""
    import ml_dtypes  # registers bfloat16 with NumPy
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        tensors = load_file(path)
    except (SafetensorError, TypeError) as error:
        raise InputError(f"incomplete or invalid safetensors ({error}); download it again") from None
    return {name: t.astype(np.float32) if t.dtype == ml_dtypes.bfloat16 else t for name, t in tensors.items()}
