"""The properties of the GPU that the kernels run on, and which GPUs and precisions are rejected."""

from dataclasses import dataclass

import torch
from triton import knobs

from netgraph_deploy.errors import InputError, SetupError
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.torch_devices import get_cuda_device
from netgraph_deploy.runtime.machine import get_processor_name
from netgraph_deploy.settings import Precision

_MIN_CAPABILITY, _AMPERE = (7, 5), (8, 0)


@dataclass(frozen=True)
class DeviceProperties:
    device: torch.device
    name: str
    compute_capability: tuple[int, int] | None
    """None in Triton's interpreter."""
    multiprocessor_count: int
    shared_memory_bytes: int

    @property
    def has_ampere_tensor_cores(self) -> bool:
        """With bfloat16 and TF32 arithmetic. Triton uses no earlier tensor cores."""
        return self.compute_capability is not None and self.compute_capability >= _AMPERE


def get_device_properties(config: BackendConfig) -> DeviceProperties:
    if knobs.runtime.interpret != (config.device == "cpu"):
        raise InputError(
            "the triton backend runs on device 'cpu' if and only if TRITON_INTERPRET=1 is set, which is for tests; "
            f"device is {config.device!r}"
        )
    if config.device == "cpu":
        return DeviceProperties(torch.device("cpu"), f"{get_processor_name()}, interpreted", None, 1, 2**31)
    device = get_cuda_device(config)
    gpu = torch.cuda.get_device_properties(device)
    return DeviceProperties(
        device, gpu.name, (gpu.major, gpu.minor), gpu.multi_processor_count, gpu.shared_memory_per_block_optin
    )


def require_supported_device(properties: DeviceProperties, precision: Precision) -> None:
    if (capability := properties.compute_capability) is None:
        return
    description = f"{properties.name} has compute capability {capability[0]}.{capability[1]}"
    if capability < _MIN_CAPABILITY:
        raise SetupError(f"{description}, and the triton backend requires 7.5 or newer; use the torch backend")
    if precision == "bf16" and not properties.has_ampere_tensor_cores:
        raise SetupError(f"{description}, and bf16 requires 8.0 or newer; export fp16 or fp32 for it")
