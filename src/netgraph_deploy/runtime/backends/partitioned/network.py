"""The network subgraph on a device: one upload, one launch and one download per batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netgraph_deploy.runtime.backends.partitioned.device import Bytes, Device, DeviceTensor, Executor, Launch
from netgraph_deploy.runtime.backends.partitioned.shapes import (
    MAX_SHAPE,
    BoundaryTensor,
    Sizes,
    list_replayed_shapes,
    pad_into,
    resolve_dims,
    select_replayed_shape,
)
from netgraph_deploy.runtime.ring_cache import RingCache
from netgraph_deploy.schema.arrays import FloatArray
from netgraph_deploy.schema.graph_constants import FIRST_UNCACHED_ROW, NETWORK_OUTPUTS
from netgraph_deploy.schema.metadata import ModelInfo

_ALIGNMENT = 256  # TensorRT's
_FLOAT32 = np.dtype(np.float32)
_OUTPUTS = [BoundaryTensor(name, _FLOAT32, tuple(dims)) for name, dims in NETWORK_OUTPUTS.items()]


@dataclass
class _Binding:
    """The locations of one shape's tensors, and its launcher."""

    inputs: dict[str, DeviceTensor]
    outputs: dict[str, DeviceTensor]
    upload: Bytes
    download: Bytes
    input_views: list[NDArray[Any]]
    output_views: list[NDArray[Any]]
    launch: Launch | None = None


@dataclass(frozen=True)
class DeviceRows:
    """A cache's rows. A captured graph contains their address, so it has the same lifetime."""

    tensor: DeviceTensor
    bindings: dict[tuple[int, ...], _Binding] = field(default_factory=dict)


def _lay_out_tensors(
    buffer: Any, tensors: Iterable[BoundaryTensor], sizes: Sizes
) -> tuple[dict[str, DeviceTensor], int]:
    located, offset = {}, 0
    for tensor in tensors:
        located[tensor.name] = DeviceTensor(buffer, offset, resolve_dims(tensor.dims, sizes), tensor.dtype)
        offset = -(-located[tensor.name].end // _ALIGNMENT) * _ALIGNMENT
    return located, offset


class DeviceNetwork:
    """Every call must come from the device's thread."""

    def __init__(self, info: ModelInfo, tensors: Sequence[BoundaryTensor], device: Device, executor: Executor) -> None:
        self._tensors, self.device, self._executor = tensors, device, executor
        self._parts, self._width = info.cache_parts, info.architecture.d_model
        self._entry_bytes = self._parts * self._width * _FLOAT32.itemsize
        input_bytes, output_bytes = (_lay_out_tensors(None, group, MAX_SHAPE)[1] for group in (tensors, _OUTPUTS))
        self._host_inputs, self._host_outputs = map(device.allocate_pinned, (input_bytes, output_bytes))
        self._inputs, self._outputs = map(device.allocate, (input_bytes, output_bytes))
        self._new_rows = device.allocate(MAX_SHAPE["uncached_count"] * self._entry_bytes)
        self._no_cache = self.allocate_rows(0)
        self.identity = {"device": device.name, "library": executor.library}

    def allocate_rows(self, entry_count: int) -> DeviceRows:
        """A cache's rows, after its entry of zeros."""
        buffer = self.device.allocate((entry_count + 1) * self._entry_bytes)
        return DeviceRows(DeviceTensor(buffer, 0, ((entry_count + 1) * self._parts, self._width), _FLOAT32))

    def _create_binding(self, shape: Sizes, rows: DeviceRows) -> _Binding:
        inputs, input_bytes = _lay_out_tensors(self._inputs, self._tensors, shape)
        outputs, output_bytes = _lay_out_tensors(self._outputs, _OUTPUTS, shape)
        new_rows_shape = shape["uncached_count"] - FIRST_UNCACHED_ROW, self._parts * self._width
        return _Binding(
            inputs=inputs | {"cache_rows": rows.tensor},
            outputs=outputs | {"new_rows": DeviceTensor(self._new_rows, 0, new_rows_shape, _FLOAT32)},
            upload=self._host_inputs[:input_bytes],
            download=self._host_outputs[:output_bytes],
            input_views=[tensor.view_in(self._host_inputs) for tensor in inputs.values()],
            output_views=[tensor.view_in(self._host_outputs) for tensor in outputs.values()],
        )

    def _get_replayed_binding(self, shape: Sizes, rows: DeviceRows) -> _Binding:
        if (key := tuple(shape.values())) not in rows.bindings:
            rows.bindings[key] = self._create_binding(shape, rows)
        return rows.bindings[key]

    def _execute(self, binding: _Binding, *, replay: bool) -> None:
        self.device.upload(self._inputs, binding.upload)
        if binding.launch is None:
            binding.launch = self._executor.bind(binding.inputs, binding.outputs, replay=replay)
        binding.launch()
        self.device.download(binding.download, self._outputs)

    def warm_up(self, rows: DeviceRows | None) -> None:
        """Run every replayed shape on padding alone, if its first run would delay a call."""
        for shape in list_replayed_shapes() if self._executor.compiles_each_shape else ():
            binding = self._get_replayed_binding(shape, rows or self._no_cache)
            for padded, tensor in zip(binding.input_views, self._tensors, strict=True):
                padded.fill(tensor.padding)
            self._execute(binding, replay=True)

    def run(self, arrays: Sequence[NDArray[Any]], sizes: Sizes, rows: DeviceRows | None) -> list[FloatArray]:
        """NETWORK_OUTPUTS for a planned batch. Its new rows stay on the device, for `store_new_rows`."""
        rows, replayed = rows or self._no_cache, select_replayed_shape(sizes)
        binding = self._get_replayed_binding(replayed, rows) if replayed else self._create_binding(sizes, rows)
        for padded, array, tensor in zip(binding.input_views, arrays, self._tensors, strict=True):
            pad_into(padded, array, tensor, sizes, replayed or sizes)
        self._execute(binding, replay=replayed is not None)
        return [
            view[tuple(map(slice, resolve_dims(tensor.dims, sizes)))].copy()
            for view, tensor in zip(binding.output_views, _OUTPUTS, strict=True)
        ]

    def store_new_rows(self, keys: NDArray[np.int64], ring: RingCache, rows: DeviceRows) -> None:
        """Append the last run's new rows to a cache, by a copy on the device."""
        size = self._entry_bytes

        def copy_rows(slot: int, first: int, count: int) -> None:
            self.device.copy(rows.tensor.buffer, (slot + 1) * size, self._new_rows, first * size, count * size)

        ring.store(keys, copy_rows)
