"""A CUDA device through NVIDIA's runtime bindings, for the backends that do not need torch."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from netgraph_deploy.errors import SetupError, create_missing_extra_error
from netgraph_deploy.runtime.backends.capture_lock import CAPTURE_LOCK, guard_capture
from netgraph_deploy.runtime.backends.partitioned.device import Bytes, Launch


def _free_with(owner: object, free: Callable[[Any], object], resource: object) -> None:
    def free_between_captures() -> None:
        with CAPTURE_LOCK:
            free(resource)

    weakref.finalize(owner, free_between_captures)


class Allocation:
    """Device memory, freed with this object."""

    def __init__(self, address: int, free: Callable[[int], object]) -> None:
        self.address = address
        _free_with(self, free, address)


class CudaDevice:
    """One stream on one GPU."""

    def __init__(self, index: int, extra: str) -> None:
        try:
            from cuda.bindings import runtime
        except ImportError as error:
            raise create_missing_extra_error(f"The {extra} backend", "cuda-bindings", extra) from error
        self._cuda: Any = runtime
        self.index = index
        try:
            self._call("cudaSetDevice", index)
        except RuntimeError as error:
            raise SetupError(
                f"There is no usable GPU cuda:{index} ({error}). Check with `nvidia-smi`, and install or update "
                "NVIDIA's driver; on Ubuntu, run: sudo ubuntu-drivers install"
            ) from error
        # ONNX Runtime captures in global mode, which would prohibit this thread's calls meanwhile.
        self._capture_mode = self._cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaThreadExchangeStreamCaptureMode", self._capture_mode)
        properties = self._call("cudaGetDeviceProperties", index)
        self.name = bytes(properties.name).rstrip(b"\0").decode()
        self.compute_capability: tuple[int, int] = properties.major, properties.minor
        self.stream = self._call("cudaStreamCreateWithFlags", self._cuda.cudaStreamNonBlocking)

    def _call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise SetupError(f"{function} failed with {status.name}")
        return results[0] if results else None

    def _copy(self, target: int, source: int, size: int) -> None:
        self._call("cudaMemcpyAsync", target, source, size, self._cuda.cudaMemcpyKind.cudaMemcpyDefault, self.stream)

    def allocate(self, size: int) -> Allocation:
        allocation = Allocation(int(self._call("cudaMalloc", size)), self._cuda.cudaFree)
        self._call("cudaMemsetAsync", allocation.address, 0, size, self.stream)
        return allocation

    def allocate_pinned(self, size: int) -> Bytes:
        address = int(self._call("cudaMallocHost", size))
        memory = (ctypes.c_uint8 * size).from_address(address)
        _free_with(memory, self._cuda.cudaFreeHost, address)
        return np.frombuffer(memoryview(memory), np.uint8)

    def upload(self, buffer: Allocation, host: Bytes) -> None:
        self._copy(buffer.address, host.ctypes.data, len(host))

    def download(self, host: Bytes, buffer: Allocation) -> None:
        self._copy(host.ctypes.data, buffer.address, len(host))
        self.synchronize()

    def copy(self, target: Allocation, target_offset: int, source: Allocation, source_offset: int, size: int) -> None:
        self._copy(target.address + target_offset, source.address + source_offset, size)

    def synchronize(self) -> None:
        self._call("cudaStreamSynchronize", self.stream)

    def close(self) -> None:
        self.synchronize()
        self._call("cudaStreamDestroy", self.stream)

    def capture(self, enqueue: Launch) -> Launch:
        """Record what `enqueue` puts on the stream as a CUDA graph, which is launched in one call."""
        enqueue()  # libraries initialize on the first run, which cannot be captured
        self.synchronize()
        with guard_capture():
            self._call("cudaStreamBeginCapture", self.stream, self._capture_mode)
            try:
                enqueue()
            finally:
                graph = self._call("cudaStreamEndCapture", self.stream)
        executable = self._call("cudaGraphInstantiate", graph, 0)
        self._call("cudaGraphDestroy", graph)

        def launch(_keeps_resources_alive: Launch = enqueue) -> None:
            self._call("cudaGraphLaunch", executable, self.stream)

        _free_with(launch, self._cuda.cudaGraphExecDestroy, executable)
        return launch
