"""The `torch` backend's device and executor, on CUDA or the CPU."""

import logging
from collections.abc import Mapping
from typing import Any, cast

import onnx

from netgraph_deploy.bundle.reader import Bundle
from netgraph_deploy.errors import create_missing_extra_error
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.partitioned.backend import PartitionedBackend
from netgraph_deploy.runtime.backends.partitioned.device import Bytes, DeviceTensor, Launch
from netgraph_deploy.runtime.machine import get_processor_name
from netgraph_deploy.settings import LOGGER_NAME

try:
    import torch
except ImportError as error:
    raise create_missing_extra_error("The torch backend", "torch", "torch") from error

from netgraph_deploy.runtime.backends.partitioned.torch.operators import TorchGraph
from netgraph_deploy.runtime.backends.torch_devices import capture_graph, get_cuda_device, release_device_memory

_logger = logging.getLogger(LOGGER_NAME)


class TorchDevice:
    """Byte tensors."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.on_cuda = device, device.type == "cuda"
        self.name = torch.cuda.get_device_name(device) if self.on_cuda else get_processor_name()
        if self.on_cuda:
            torch.cuda.set_device(device)
            torch.cuda.set_stream(cast(Any, torch.cuda).Stream())

    def allocate(self, size: int) -> torch.Tensor:
        return torch.zeros(size, dtype=torch.uint8, device=self.device)

    def allocate_pinned(self, size: int) -> Bytes:
        return torch.empty(size, dtype=torch.uint8, pin_memory=self.on_cuda).numpy()

    def upload(self, buffer: torch.Tensor, host: Bytes) -> None:
        buffer[: len(host)].copy_(torch.from_numpy(host), non_blocking=True)

    def download(self, host: Bytes, buffer: torch.Tensor) -> None:
        torch.from_numpy(host).copy_(buffer[: len(host)])

    def copy(
        self, target: torch.Tensor, target_offset: int, source: torch.Tensor, source_offset: int, size: int
    ) -> None:
        target[target_offset : target_offset + size] = source[source_offset : source_offset + size]

    def close(self) -> None:
        if self.on_cuda:
            torch.cuda.current_stream().synchronize()
            release_device_memory()


def _view_tensors(tensors: Mapping[str, DeviceTensor]) -> dict[str, torch.Tensor]:
    return {
        name: tensor.buffer[tensor.offset : tensor.end].view(getattr(torch, tensor.dtype.name)).view(tensor.shape)
        for name, tensor in tensors.items()
    }


class TorchExecutor:
    """Needs no engine build, so new weights load quickly."""

    compiles_each_shape = False

    def __init__(self, network: onnx.ModelProto, device: TorchDevice) -> None:
        self.library = f"PyTorch {torch.__version__}"
        self._graph, self._on_cuda = TorchGraph(network.graph, device.device), device.on_cuda

    def bind(self, inputs: Mapping[str, DeviceTensor], outputs: Mapping[str, DeviceTensor], *, replay: bool) -> Launch:
        input_views, output_views = _view_tensors(inputs), _view_tensors(outputs)

        def run() -> None:
            with torch.no_grad():
                results = self._graph(input_views)
                for name, tensor in output_views.items():
                    tensor.copy_(results[name])

        if not (replay and self._on_cuda):
            return run
        run()  # libraries initialize on the first run, which cannot be captured
        return capture_graph(run)


def open_backend(bundle: Bundle, config: BackendConfig) -> PartitionedBackend:
    if config.device is None and not torch.cuda.is_available():
        _logger.warning("torch finds no CUDA device, so the torch backend runs on the CPU.")
        torch_device = torch.device("cpu")
    else:
        torch_device = torch.device("cpu") if config.device == "cpu" else get_cuda_device(config)

    def start_device(network: onnx.ModelProto) -> tuple[TorchDevice, TorchExecutor]:
        device = TorchDevice(torch_device)
        return device, TorchExecutor(network, device)

    return PartitionedBackend(bundle.model, config, start_device, on_gpu=torch_device.type == "cuda")
