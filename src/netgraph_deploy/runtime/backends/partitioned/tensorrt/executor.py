"""The `tensorrt` backend's executor."""

from collections.abc import Mapping
from typing import Any

from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.errors import SetupError
from netgraph_deploy.files.cache_directory import create_cache_key
from netgraph_deploy.runtime.backends.capture_lock import CAPTURE_LOCK
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.partitioned.backend import PartitionedBackend
from netgraph_deploy.runtime.backends.partitioned.cuda_device import CudaDevice
from netgraph_deploy.runtime.backends.partitioned.device import DeviceTensor, Launch
from netgraph_deploy.runtime.backends.partitioned.tensorrt.engines import get_or_build_engine
from netgraph_deploy.runtime.backends.partitioned.tensorrt.library import (
    get_library_name,
    import_tensorrt,
    is_rtx,
    require_supported_gpu,
)
from netgraph_deploy.runtime.backends.partitioned.tensorrt.runtime_cache import RuntimeCache

_REPLAYED_PROFILE, _LARGE_PROFILE = 0, 1


def _require_success(succeeded: object, step: str) -> None:
    if not succeeded:
        raise SetupError(f"TensorRT could not {step}; its log is above")


class TensorRtExecutor:
    """A captured graph fixes its context, so each has its own. They run serially, and share scratch memory."""

    def __init__(self, trt: Any, engine: bytes, device: CudaDevice, cache_key: str) -> None:
        self.library, self._trt, self._device = get_library_name(trt), trt, device
        self._logger = trt.Logger(trt.Logger.WARNING)
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(engine)
        _require_success(self._engine, "load the engine")
        self._scratch_size = max(1, self._engine.device_memory_size_v2)
        self._scratch = device.allocate(self._scratch_size)
        self.compiles_each_shape = is_rtx(trt)
        self._runtime_cache = RuntimeCache(self._engine, cache_key) if is_rtx(trt) else None
        self._large_context = self._create_context(replay=False)

    def _create_context(self, *, replay: bool) -> tuple[Any, Any]:
        """A context, and the configuration that must outlive it."""
        trt = self._trt
        runtime_config = managed = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._runtime_cache:
            runtime_config = self._engine.create_runtime_config()
            runtime_config.set_execution_context_allocation_strategy(managed)
            # By default kernels are swapped in as they compile, so that results would not repeat.
            kernels = trt.DynamicShapesKernelSpecializationStrategy
            runtime_config.dynamic_shapes_kernel_specialization_strategy = kernels.EAGER if replay else kernels.NONE
            _require_success(runtime_config.set_runtime_cache(self._runtime_cache.kernels), "attach its runtime cache")
        context = self._engine.create_execution_context(runtime_config)
        _require_success(context, "create a context")
        profile = _REPLAYED_PROFILE if replay else _LARGE_PROFILE
        _require_success(context.set_optimization_profile_async(profile, int(self._device.stream)), "select a profile")
        context.set_device_memory(self._scratch.address, self._scratch_size)
        return context, runtime_config

    def bind(self, inputs: Mapping[str, DeviceTensor], outputs: Mapping[str, DeviceTensor], *, replay: bool) -> Launch:
        context_and_config = self._create_context(replay=True) if replay else self._large_context
        for name, tensor in inputs.items():
            _require_success(
                context_and_config[0].set_input_shape(name, tensor.shape), f"accept {name} of shape {tensor.shape}"
            )
        for name, tensor in {**inputs, **outputs}.items():
            _require_success(
                context_and_config[0].set_tensor_address(name, tensor.buffer.address + tensor.offset), f"bind {name}"
            )

        def enqueue() -> None:
            _require_success(context_and_config[0].execute_async_v3(int(self._device.stream)), "run the engine")

        if not replay:
            return enqueue
        if self._runtime_cache:
            enqueue()  # compiles this shape's kernels
            self._runtime_cache.save()
            if not context_and_config[0].is_stream_capturable(int(self._device.stream)):
                return enqueue
        return self._device.capture(enqueue)


def open_backend(bundle: Bundle, config: BackendConfig) -> PartitionedBackend:
    trt = import_tensorrt()

    def start_device(_network: object) -> tuple[CudaDevice, TensorRtExecutor]:
        gpu = CudaDevice(config.get_cuda_index(), "tensorrt")
        require_supported_gpu(trt, gpu.name, gpu.compute_capability)
        engine, info = get_or_build_engine(bundle, gpu.name, gpu.index), bundle.model.info
        # Checkpoints of one architecture share their kernels.
        cache_key = create_cache_key(get_library_name(trt), gpu.name, info.architecture.to_config(), info.precision)
        with CAPTURE_LOCK:
            return gpu, TensorRtExecutor(trt, engine, gpu, cache_key)

    return PartitionedBackend(bundle.model, config, start_device)
