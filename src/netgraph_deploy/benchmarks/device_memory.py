"""An evaluator's peak device memory, without the CUDA context."""

import gc
from collections.abc import Sequence

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.benchmarks.calls import call_evaluate
from netgraph_deploy.benchmarks.schedule import MAX_GPU_BATCH
from netgraph_deploy.benchmarks.traces import Batch, Position, interleave_trees
from netgraph_deploy.runtime.backends.config import BackendConfig


def measure_peak_device_bytes(net: Evaluator, config: BackendConfig, positions: Sequence[Position]) -> int:
    """Runs a card's largest batch from an empty cache, and closes `net`, which must be the process's only GPU user."""
    net.reset()
    call_evaluate(net, Batch(interleave_trees(positions)[:MAX_GPU_BATCH]))
    if config.registration.uses_torch_memory:
        import torch

        net.close()
        return torch.cuda.max_memory_reserved(config.get_cuda_index())

    from cuda.bindings import runtime

    # These backends keep their largest buffers until they are closed.
    runtime.cudaSetDevice(config.get_cuda_index())
    free_bytes = runtime.cudaMemGetInfo()[1]
    net.close()
    gc.collect()
    return int(runtime.cudaMemGetInfo()[1] - free_bytes)
