"""The `cuda` backend's executor: ONNX Runtime's CUDA provider."""

from collections.abc import Callable, Mapping
from itertools import count

import onnx
import onnxruntime as ort

from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.errors import SetupError
from netgraph_deploy.runtime.backends.capture_lock import CAPTURE_LOCK, guard_capture
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.partitioned.backend import PartitionedBackend
from netgraph_deploy.runtime.backends.partitioned.cuda_device import CudaDevice
from netgraph_deploy.runtime.backends.partitioned.device import DeviceTensor, Launch
from netgraph_deploy.runtime.sessions import LIBRARY_NAME, create_session_options, require_onnxruntime

_PROVIDER = "CUDAExecutionProvider"
_NO_GRAPH = -1
_RUNS_UNTIL_CAPTURED = 3  # ONNX Runtime captures a graph after two ordinary runs
# Earlier versions replay a freed buffer for a Concat of unequal inputs in a CUDA graph (onnxruntime#32121).
_MIN_VERSION = "1.32"
_INSTALL_HINT = (
    'In the netgraph-deploy clone, run: uv pip install ".[cuda]" && uv pip uninstall onnxruntime && '
    "uv pip install --reinstall --no-deps onnxruntime-gpu"
)


def _require_cuda_provider() -> None:
    """onnxruntime and onnxruntime-gpu overwrite each other's files, so being installed proves nothing."""
    if _PROVIDER not in ort.get_available_providers():
        raise SetupError(f"The cuda backend requires onnxruntime-gpu instead of onnxruntime. {_INSTALL_HINT}")
    require_onnxruntime(_MIN_VERSION, "The cuda backend")


def _create_cuda_session(network: onnx.ModelProto, index: int) -> ort.InferenceSession:
    """A session with every operator on the GPU, or an error."""
    options = create_session_options(threads=1)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = _PROVIDER, {"device_id": index, "use_tf32": 0, "enable_cuda_graph": 1}
    try:
        ort.preload_dlls()  # finds the CUDA and cuDNN that pip installed
        with CAPTURE_LOCK:
            session = ort.InferenceSession(network.SerializeToString(), options, providers=[provider])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise SetupError(f"ONNX Runtime's CUDA provider cannot run the network ({error}). {_INSTALL_HINT}") from error
    if session.get_providers()[0] != _PROVIDER:
        raise SetupError(f"ONNX Runtime's CUDA provider did not load. {_INSTALL_HINT}")
    session.disable_fallback()
    return session


class OrtExecutor:
    """Binds buffers by address. The session has its own stream, so the device's is waited for first."""

    compiles_each_shape = False

    def __init__(
        self, session: ort.InferenceSession, location: tuple[str, int], synchronize: Callable[[], None]
    ) -> None:
        self.library = LIBRARY_NAME
        self._session, self._location, self._synchronize = session, location, synchronize
        self._graph_ids = count(1)

    def bind(self, inputs: Mapping[str, DeviceTensor], outputs: Mapping[str, DeviceTensor], *, replay: bool) -> Launch:
        binding, options = self._session.io_binding(), ort.RunOptions()
        for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, tensor in tensors.items():
                bind(name, *self._location, tensor.dtype.type, tensor.shape, tensor.buffer.address + tensor.offset)
        options.add_run_config_entry("gpu_graph_id", str(next(self._graph_ids) if replay else _NO_GRAPH))

        def launch() -> None:
            self._synchronize()
            self._session.run_with_iobinding(binding, options)

        for _ in range(_RUNS_UNTIL_CAPTURED if replay else 0):
            with guard_capture():
                launch()
        return launch


def open_backend(bundle: Bundle, config: BackendConfig) -> PartitionedBackend:
    def start_device(network: onnx.ModelProto) -> tuple[CudaDevice, OrtExecutor]:
        gpu = CudaDevice(config.get_cuda_index(), "cuda")
        return gpu, OrtExecutor(_create_cuda_session(network, gpu.index), ("cuda", gpu.index), gpu.synchronize)

    _require_cuda_provider()
    return PartitionedBackend(bundle.model, config, start_device)
