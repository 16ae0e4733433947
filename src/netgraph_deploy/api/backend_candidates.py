"""Which backends `--backend` and `--device` permit, in order of preference."""

import ctypes
import re
import sys
from typing import NamedTuple

from netgraph_deploy.errors import InputError, SetupError
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.runtime.backends.registry import BACKENDS, list_ranked_backends
from netgraph_deploy.settings import BackendName

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


class Candidates(NamedTuple):
    configs: list[BackendConfig]
    gpu_problem: str | None = None
    """Why `auto` lists no GPU backend."""


def find_gpu_problem() -> str | None:
    """Why no CUDA device is usable. It asks the driver, because importing torch takes seconds and 300 MB."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return f"NVIDIA's driver ({_DRIVER_LIBRARY}) is not installed"
    if status := driver.cuInit(0):
        return f"NVIDIA's driver finds no usable device (cuInit returned {status}); check `nvidia-smi`"
    return None


def list_candidates(backend: BackendName | None, device: str, threads: int | None) -> Candidates:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", device):
        raise InputError(f"--device is {device!r}; it must be auto, cpu, cuda or cuda:N")
    if backend:
        return Candidates([BackendConfig(backend, threads, None if device == "auto" else device)])
    problem = None if device == "cpu" else find_gpu_problem()
    if problem and device != "auto":
        raise SetupError(f"--device is {device}, but {problem}; specify --device cpu or auto to serve without a GPU")
    configs = []
    for name in list_ranked_backends():
        if not BACKENDS[name].is_gpu and device in ("auto", "cpu"):
            configs.append(BackendConfig(name, threads))
        elif BACKENDS[name].is_gpu and device != "cpu" and not problem:
            configs.append(BackendConfig(name, threads, "cuda" if device == "auto" else device))
    return Candidates(configs, problem)
