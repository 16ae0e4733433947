"""Device selection and CUDA graphs, for the backends that use PyTorch."""

from collections.abc import Callable
from typing import Any, cast

import torch

from netgraph_deploy.errors import SetupError
from netgraph_deploy.runtime.backends.capture_lock import CAPTURE_LOCK, guard_capture
from netgraph_deploy.runtime.backends.config import BackendConfig


def get_cuda_device(config: BackendConfig) -> torch.device:
    index = config.get_cuda_index()
    if not torch.cuda.is_available() or index >= torch.cuda.device_count():
        raise SetupError(
            f"torch {torch.__version__} finds no device cuda:{index}. Check NVIDIA's driver with `nvidia-smi`; "
            "for a CUDA build of torch, run: uv pip install --reinstall torch (on Windows, see pytorch.org)"
        )
    return torch.device("cuda", index)


def capture_graph(enqueue: Callable[[], None]) -> Callable[[], None]:
    """A function that replays, on the current stream, what `enqueue` launches."""
    cuda = cast(Any, torch.cuda)
    graph = cuda.CUDAGraph()
    # PyTorch's streams come from a pool, so two evaluators may share one. Those of this priority only ever capture.
    with guard_capture(), cuda.stream(cuda.Stream(priority=-1)):
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            enqueue()
        finally:
            graph.capture_end()
    replay: Callable[[], None] = graph.replay
    return replay


def release_device_memory() -> None:
    with CAPTURE_LOCK:
        torch.cuda.empty_cache()
