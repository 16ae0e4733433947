"""The `triton` backend. Per batch the host fills pinned memory, replays one CUDA graph and waits."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.errors import InputError, NonFiniteError, SetupError, create_missing_extra_error
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.interface import BatchRangeError, BatchResult, Capabilities
from netgraph_deploy.runtime.locks import InterruptSafeLock
from netgraph_deploy.schema.batches import StateBatch
from netgraph_deploy.schema.coverage import BatchCoverage
from netgraph_deploy.schema.scores import ScoreBatch

try:
    import torch
    import triton
except ImportError as error:
    raise create_missing_extra_error("The triton backend", "torch and triton, on Linux", "triton") from error

from netgraph_deploy.runtime.backends.torch_devices import capture_graph, release_device_memory
from netgraph_deploy.runtime.backends.triton.buffers import MAX_BATCH_STATES, Buffers, BufferSizes, get_max_rows
from netgraph_deploy.runtime.backends.triton.cache import DeviceCache, get_default_entry_count
from netgraph_deploy.runtime.backends.triton.device import (
    DeviceProperties,
    get_device_properties,
    require_supported_device,
)
from netgraph_deploy.runtime.backends.triton.kernels import layout
from netgraph_deploy.runtime.backends.triton.launchers import BatchLauncher, DeviceModel
from netgraph_deploy.runtime.backends.triton.profiles import Profile, get_dot_precision, select_profiles
from netgraph_deploy.runtime.backends.triton.tables import create_schedule, create_tables
from netgraph_deploy.runtime.backends.triton.weights import DTYPES, load_weights

_RANGE = (
    f"over {layout.MAX_POSITIONS.value - 1} typed nodes and registers, "
    f"or over {layout.MAX_TYPED_EDGES.value} edges between typed nodes"
)


def load_device_model(model: ModelFile, properties: DeviceProperties) -> DeviceModel:
    info, device = model.info, properties.device
    return DeviceModel(
        arch=info.architecture,
        tables=create_tables(info, device),
        schedule=create_schedule(info.architecture, device),
        weights=load_weights(model, device),
        dot_precision=get_dot_precision(properties, info.precision),
        multiprocessor_count=properties.multiprocessor_count,
    )


class TritonBackend:
    """One batch runs at a time, on a stream of its own. A waiting thread holds no GIL."""

    def __init__(self, model: ModelFile, properties: DeviceProperties, profiles: list[Profile]) -> None:
        self.info, self._arch, self._device = model.info, model.info.architecture, properties.device
        self._dtype, self._profiles = DTYPES[model.info.precision], profiles
        on_gpu = self._device.type == "cuda"
        library = f"Triton {triton.__version__}, PyTorch {torch.__version__}"
        self.identity = {"backend": "triton", "device": properties.name, "library": library}
        self.capabilities = Capabilities(
            max_batch_states=MAX_BATCH_STATES,
            max_padded_size=2000 * MAX_BATCH_STATES,
            default_cache_entries=get_default_entry_count(self._arch),
            on_gpu=on_gpu,
            has_range_limits=True,
            is_interpreted=not on_gpu,
        )
        self._max_rows = get_max_rows(self._arch, self._dtype)
        self._lock, self._batch_id, self._is_in_flight = InterruptSafeLock(), 0, False
        self._stream = torch.cuda.Stream(self._device) if on_gpu else None  # type: ignore[no-untyped-call]
        self._caches: weakref.WeakSet[DeviceCache] = weakref.WeakSet()
        with self._use_stream():
            self._model = load_device_model(model, properties)
            self._buffers = Buffers(self._arch, self._dtype, self._device, BufferSizes())
        self._no_cache = self.create_cache(0)
        if on_gpu:
            self._compile_kernels()

    def _use_stream(self) -> AbstractContextManager[object]:
        return self._stream or nullcontext()

    def _synchronize(self) -> None:
        if self._stream:
            self._stream.synchronize()

    def _compile_kernels(self) -> None:
        """Run every profile on an empty batch, so that no later call waits for the compiler."""
        with self._use_stream():
            for profile in self._profiles:
                try:
                    BatchLauncher(self._model, self._buffers, self._no_cache, profile).launch_batch(1)
                except triton.OutOfResources as error:
                    raise SetupError(
                        f"{self.identity['device']} cannot run d_model {self._arch.d_model} at {self.info.precision} "
                        f"on the triton backend ({error}); use a lower precision or the torch backend"
                    ) from error
            self._synchronize()

    def create_cache(self, entry_count: int) -> DeviceCache:
        with self._lock, self._use_stream():
            cache = DeviceCache(self._arch, entry_count, self._device)
            self._caches.add(cache)
        return cache

    def warm_up(self, cache: DeviceCache | None) -> None:
        with self._lock, self._use_stream():
            for profile in self._profiles:
                self._get_launcher(profile.max_states, cache or self._no_cache)

    def _reallocate_buffers(self, required: BufferSizes) -> None:
        sizes = self._buffers.sizes.grow_to(required, self._max_rows)
        for cache in self._caches:
            cache.launchers.clear()
        # The small buffers keep this object valid if the allocation fails, and the old ones are freed first.
        self._buffers = Buffers(self._arch, self._dtype, self._device, BufferSizes())
        release_device_memory()
        try:
            self._buffers = Buffers(self._arch, self._dtype, self._device, sizes)
        except torch.OutOfMemoryError as error:
            raise SetupError(
                f"{self.identity['device']} is out of memory; use smaller batches or a smaller cache"
            ) from error

    def _get_launcher(self, state_count: int, cache: DeviceCache) -> Callable[[], None]:
        profile = next(profile for profile in self._profiles if state_count <= profile.max_states)
        if self._stream is None:
            return partial(BatchLauncher(self._model, self._buffers, cache, profile).launch_batch, state_count)
        if profile.max_states not in cache.launchers:
            launcher = BatchLauncher(self._model, self._buffers, cache, profile)
            cache.launchers[profile.max_states] = capture_graph(partial(launcher.launch_batch, profile.max_states))
        return cache.launchers[profile.max_states]

    def _execute(self, batch: StateBatch, cache: DeviceCache) -> list[int]:
        """Returns the counters."""
        host, node_count, edge_count, state_count = (
            self._buffers.host_arrays,
            len(batch.indices),
            len(batch.edge_child),
            len(batch),
        )
        launch = self._get_launcher(state_count, cache)
        self._batch_id += 1
        host["header"][:] = state_count, batch.read is not None, self._batch_id
        host["offsets"][: state_count + 1], host["edge_offsets"][: state_count + 1] = batch.offsets, batch.edge_offsets
        host["indices"][:node_count], host["node_values"][:node_count] = batch.indices, batch.values
        host["edge_child"][:edge_count], host["edge_parent"][:edge_count] = batch.edge_child, batch.edge_parent
        host["edge_label"][:edge_count] = batch.edge_label
        if batch.read is not None:
            host["read"][:node_count] = batch.read
        self._is_in_flight = True
        launch()
        self._synchronize()
        self._is_in_flight = False
        counters: list[int] = host["counters"].tolist()
        return counters

    def run(self, batch: StateBatch, cache: DeviceCache | None) -> BatchResult:
        cache, node_count, edge_count = cache or self._no_cache, len(batch.indices), len(batch.edge_child)
        with self._lock, self._use_stream():
            sizes = self._buffers.sizes
            if self._is_in_flight or node_count > sizes.nodes or edge_count > sizes.edges:
                self._synchronize()  # an interrupted call's kernels may still be reading the buffers
                self._reallocate_buffers(BufferSizes(node_count, edge_count))
            cache.apply_pending_reset()
            counters = self._execute(batch, cache)
            token_count, miss_count = counters[layout.TOKEN_COUNT.value], counters[layout.MISS_COUNT.value]
            if counters[layout.OUT_OF_RANGE_COUNT.value] or token_count > self._max_rows:
                raise BatchRangeError(_RANGE)
            if token_count > sizes.tokens or miss_count > sizes.misses:  # the kernels skipped the network
                self._reallocate_buffers(BufferSizes(tokens=token_count, misses=miss_count))
                counters = self._execute(batch, cache)
            return self._read_result(batch, counters)

    def _read_result(self, batch: StateBatch, counters: list[int]) -> BatchResult:
        host, node_count = self._buffers.host_arrays, len(batch.indices)
        state_scores = host["state_scores"][: len(batch)]
        value_x = state_scores[:, 2].copy()
        value = np.tanh(value_x)
        if np.isnan(value.dot(value)):
            raise NonFiniteError
        priority, target = host["priority"][:node_count].copy(), host["target"][:node_count].copy()
        coverage = BatchCoverage(
            host["leaf_counts"][: len(batch)].copy(),
            np.sort(host["unknown_nodes"][: counters[layout.UNKNOWN_NODE_COUNT.value]]),
            np.sort(host["unknown_edges"][: counters[layout.UNKNOWN_EDGE_COUNT.value]]),
        )
        return BatchResult(
            ScoreBatch(priority, target, state_scores[:, :2].copy(), value, value_x, batch.offsets),
            coverage,
            counters[layout.COMPUTED_STATE_COUNT.value],
            counters[layout.MISS_COUNT.value],
        )

    def close(self) -> None:
        with self._lock:
            if hasattr(self, "_model"):
                self._synchronize()
                for cache in self._caches:
                    cache.launchers.clear()
                del self._model, self._buffers, self._no_cache
                release_device_memory()


def open_backend(bundle: Bundle, config: BackendConfig) -> TritonBackend:
    info = bundle.model.info
    if info.format_version < 2:
        raise InputError(
            f"{bundle.model.path} has format version {info.format_version}, which has no named weights; "
            "export its source again for the triton backend"
        )
    properties = get_device_properties(config)
    require_supported_device(properties, info.precision)
    return TritonBackend(bundle.model, properties, select_profiles(properties, info.architecture, info.precision))
