"""The sizes at which the network subgraph runs, and the padding of tensors to them."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.schema.features import NON_LEAF_TYPES
from netgraph_deploy.schema.graph_constants import FIRST_UNCACHED_ROW

type Sizes = dict[str, int]

# The largest size of each axis group. All stages share `rows` and `width`, and all directions `messages`.
MAX_SHAPE: Sizes = {
    "states": 512,
    "nodes": 1 << 18,
    "rows": 2048,
    "width": 128,
    "uncached_count": 8192,
    "messages": 1 << 16,
    "token_count": 49_152,
    "token_positions": 256,
    "query_count": 49_152,
    "query_positions": 256,
    "result_count": 49_153,
    "node_queries": 49_152,
    "state_queries": 4096,
    "value_positions": 256,
}
# A batch up to this size is padded to one of a few shapes, each replayed as a CUDA graph. MageZero found that
# the padding costs more than it saves above 32 states.
MAX_REPLAYED_STATES = 32
_ROW_STEPS, _POSITION_STEPS, _FEW_QUERIES, _REPLAYED_WIDTH = (8, 48, 256), (96, 160), 16, 48
_VALUE_POSITIONS = 3  # cls and two players


class BoundaryTensor(NamedTuple):
    """One input of the network subgraph."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...]
    padding: float = 0
    stride_axis: str = ""
    """The last axis of the flattened tensor that this one indexes, if any."""


def get_axis_group(dim: str) -> str:
    """An axis's key in MAX_SHAPE."""
    return dim if dim in MAX_SHAPE else dim.rpartition("_")[2]


def resolve_dims(dims: Sequence[int | str], sizes: Mapping[str, int]) -> tuple[int, ...]:
    """Named axes as numbers."""
    return tuple(dim if isinstance(dim, int) else sizes.get(dim) or sizes[get_axis_group(dim)] for dim in dims)


def create_replayed_shape(state_count: int, row_count: int, token_positions: int, query_positions: int) -> Sizes:
    return {
        "states": state_count,
        "nodes": 512 * state_count,
        "rows": row_count,
        "width": _REPLAYED_WIDTH,
        "uncached_count": FIRST_UNCACHED_ROW + row_count * len(NON_LEAF_TYPES),
        "messages": row_count * 32,
        "token_count": state_count * token_positions,
        "token_positions": token_positions,
        "query_count": state_count * query_positions,
        "query_positions": query_positions,
        "result_count": 1 + state_count * token_positions,
        "node_queries": state_count * query_positions,
        "state_queries": state_count * _VALUE_POSITIONS,
        "value_positions": _VALUE_POSITIONS,
    }


MAX_REPLAYED_SHAPE = create_replayed_shape(MAX_REPLAYED_STATES, _ROW_STEPS[-1], *[_POSITION_STEPS[-1]] * 2)
MIN_SHAPE = dict.fromkeys(MAX_SHAPE, 1) | {"uncached_count": FIRST_UNCACHED_ROW + 1}


def measure_axes(tensors: Sequence[BoundaryTensor], arrays: Sequence[NDArray[Any]]) -> Sizes:
    """Each named axis's size, at least MIN_SHAPE's: TensorRT cannot run an empty axis."""
    return {
        dim: max(size, MIN_SHAPE[get_axis_group(dim)])
        for tensor, array in zip(tensors, arrays, strict=True)
        for dim, size in zip(tensor.dims, array.shape, strict=True)
        if isinstance(dim, str)
    }


def fits_shape(sizes: Sizes, shape: Sizes) -> bool:
    return all(size <= shape[get_axis_group(dim)] for dim, size in sizes.items())


def select_replayed_shape(sizes: Sizes) -> Sizes | None:
    """The smallest replayed shape that fits. It depends on `sizes` alone, so that results are repeatable."""
    if sizes["states"] > MAX_REPLAYED_STATES:
        return None
    state_count = 1 << (sizes["states"] - 1).bit_length()
    longest = max(sizes["token_positions"], sizes["query_positions"])
    positions = next((step for step in _POSITION_STEPS if longest <= step), _POSITION_STEPS[-1])
    query_positions = _FEW_QUERIES if sizes["query_positions"] <= _FEW_QUERIES else positions
    shapes = (create_replayed_shape(state_count, row_count, positions, query_positions) for row_count in _ROW_STEPS)
    return next((shape for shape in shapes if fits_shape(sizes, shape)), None)


def list_replayed_shapes() -> list[Sizes]:
    """Every shape that `select_replayed_shape` can return."""
    state_counts = [1 << exponent for exponent in range(MAX_REPLAYED_STATES.bit_length())]
    return [
        create_replayed_shape(state_count, row_count, positions, query_positions)
        for state_count, row_count, positions in product(state_counts, _ROW_STEPS, _POSITION_STEPS)
        for query_positions in (_FEW_QUERIES, positions)
    ]


def pad_into(padded: NDArray[Any], array: NDArray[Any], tensor: BoundaryTensor, sizes: Sizes, shape: Sizes) -> None:
    """Copy `array`, whose axes have `sizes`, to the start of `padded`, whose axes have `shape`."""
    if (axis := tensor.stride_axis) and sizes[axis] != shape[axis]:
        array = array + array // sizes[axis] * (shape[axis] - sizes[axis])
    if padded.shape != array.shape:
        padded.fill(tensor.padding)
    padded[tuple(map(slice, array.shape))] = array
