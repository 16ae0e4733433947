"""A partitioned backend: several CPU threads plan, and one thread drives the device."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.errors import NonFiniteError
from netgraph_deploy.runtime.backends.capture_lock import CAPTURE_LOCK
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.interface import BatchRangeError, BatchResult, Capabilities, concatenate_results
from netgraph_deploy.runtime.backends.partitioned.device import Device, Executor
from netgraph_deploy.runtime.backends.partitioned.network import DeviceNetwork, DeviceRows
from netgraph_deploy.runtime.backends.partitioned.partition import partition_model
from netgraph_deploy.runtime.backends.partitioned.shapes import MAX_SHAPE, Sizes, fits_shape, measure_axes
from netgraph_deploy.runtime.locks import call_uninterrupted
from netgraph_deploy.runtime.machine import count_usable_cores
from netgraph_deploy.runtime.ring_cache import RingCache
from netgraph_deploy.runtime.sessions import create_cpu_session
from netgraph_deploy.schema.arrays import Feed
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage
from netgraph_deploy.schema.graph_constants import PLAN_OUTPUTS
from netgraph_deploy.schema.scores import ScoreBatch

DEFAULT_DEVICE_CACHE_ENTRIES = 1 << 16
_DEFAULT_PLANNER_COUNT = 4
# Fewer states do not justify a thread and a launch of their own.
_MIN_STATES_PER_PLANNER = 64


class DeviceCache(RingCache):
    def __init__(self, capacity: int, rows: DeviceRows) -> None:
        super().__init__("cache", capacity)
        self.rows = rows


class _Plan(NamedTuple):
    batch: StateBatch
    arrays: list[NDArray[Any]]
    sizes: Sizes
    coverage: BatchCoverage
    new_keys: NDArray[np.int64]


class PartitionedBackend:
    """`start_device` runs on the device's thread, as all later device calls do: CUDA's state is per thread."""

    def __init__(
        self,
        model: ModelFile,
        config: BackendConfig,
        start_device: Callable[[onnx.ModelProto], tuple[Device, Executor]],
        *,
        on_gpu: bool = True,
    ) -> None:
        partitioned = partition_model(model)
        self.info, self._tensors = model.info, partitioned.tensors
        self.capabilities = Capabilities(
            max_batch_states=MAX_SHAPE["states"],
            max_padded_size=1500 * MAX_SHAPE["states"],
            default_cache_entries=DEFAULT_DEVICE_CACHE_ENTRIES,
            on_gpu=on_gpu,
            has_range_limits=True,
        )
        self._plan_session = create_cpu_session(partitioned.plan.SerializeToString(), threads=1)
        self._plan_outputs = [*(tensor.name for tensor in self._tensors), *PLAN_OUTPUTS]
        self._planner_count = config.threads or min(_DEFAULT_PLANNER_COUNT, count_usable_cores())
        self._planners = ThreadPoolExecutor(self._planner_count, "netgraph-plan")
        self._device_thread = ThreadPoolExecutor(1, "netgraph-device")
        try:
            self._network = self._device_thread.submit(
                lambda: DeviceNetwork(model.info, self._tensors, *start_device(partitioned.network))
            ).result()
        except BaseException:
            self._device_thread.shutdown(wait=False)
            raise
        self.identity = {"backend": config.backend, **self._network.identity}

    def create_cache(self, entry_count: int) -> DeviceCache:
        return DeviceCache(entry_count, self._device_thread.submit(self._network.allocate_rows, entry_count).result())

    def warm_up(self, cache: DeviceCache | None) -> None:
        self._device_thread.submit(self._network.warm_up, cache.rows if cache else None).result()

    def run(self, batch: StateBatch, cache: DeviceCache | None) -> BatchResult:
        return call_uninterrupted(lambda: self._run_parts(batch, cache))

    def _run_parts(self, batch: StateBatch, cache: DeviceCache | None) -> BatchResult:
        """All parts are planned against the same cache contents, so thread timing changes no result."""
        size = max(_MIN_STATES_PER_PLANNER, -(-len(batch) // self._planner_count))
        parts = [batch.get_range(start, min(start + size, len(batch))) for start in range(0, len(batch), size)]
        feeds = [part.to_feed() for part in parts]
        with ExitStack() as all_windows:
            windows = [all_windows.enter_context(ExitStack()) for _ in parts]
            if cache:
                for window, feed in zip(windows, feeds, strict=True):
                    window.callback(cache.release_read_window, cache.acquire_read_window(feed))
            plans = list((self._planners.map if len(parts) > 1 else map)(self._plan_batch, parts, feeds))
            if not all(fits_shape(plan.sizes, MAX_SHAPE) for plan in plans):
                raise BatchRangeError(
                    f"over {MAX_SHAPE['token_positions'] - 1} distinct subtrees, "
                    f"or a node with over {MAX_SHAPE['width'] - 1} incoming tokens"
                )
            results = [
                self._device_thread.submit(self._execute_plan, plan, cache, window).result()
                for plan, window in zip(plans, windows, strict=True)
            ]
        return concatenate_results(batch, results)

    def _plan_batch(self, batch: StateBatch, feed: Feed) -> _Plan:
        *arrays, node_rows, label_rows, new_keys = self._plan_session.run(self._plan_outputs, feed)
        coverage = BatchCoverage.from_rows(batch, node_rows, label_rows)
        return _Plan(batch, arrays, measure_axes(self._tensors, arrays), coverage, new_keys)

    def _execute_plan(self, plan: _Plan, cache: DeviceCache | None, window: ExitStack) -> BatchResult:
        with window:
            outputs = self._network.run(plan.arrays, plan.sizes, cache.rows if cache else None)
        priority, target, use, value, value_x, checksum = outputs
        if not math.isfinite(checksum):
            raise NonFiniteError
        if cache:
            self._network.store_new_rows(plan.new_keys, cache, cache.rows)
        scores = ScoreBatch(priority, target, use, value, value_x, plan.batch.offsets)
        return BatchResult(scores, plan.coverage, len(plan.batch), len(plan.new_keys))

    def _release_device(self) -> None:
        device = self._network.device
        with CAPTURE_LOCK:
            del self._network
            device.close()

    def close(self) -> None:
        if self._plan_session is not None:
            self._plan_session = None
            self._device_thread.submit(self._release_device).result()
            self._device_thread.shutdown()
            self._planners.shutdown()
