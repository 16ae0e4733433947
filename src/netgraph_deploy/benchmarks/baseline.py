"""The PyTorch reference that a bundle is timed against."""

from typing import NamedTuple

from netgraph_deploy.benchmarks.calls import EvaluatesStates
from netgraph_deploy.errors import SetupError
from netgraph_deploy.release.release import Release
from netgraph_deploy.release.sample import SAMPLE, generate_weights
from netgraph_deploy.release.weights import get_tensor_shapes
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.schema.metadata import ModelInfo


class Baseline(NamedTuple):
    reference: EvaluatesStates | None
    description: str
    """Of the reference; without one, how to get it."""


def create_baseline(info: ModelInfo, config: BackendConfig, *, on_gpu: bool) -> Baseline:
    """A bundle's weights are folded, so the reference runs synthetic weights of the same shapes."""
    try:
        from netgraph_deploy.reference.evaluator import Reference
    except SetupError:
        return Baseline(None, 'For the speed-up over PyTorch, run: uv pip install ".[torch]"')
    import torch

    if on_gpu and not torch.cuda.is_available():
        return Baseline(None, "For the speed-up over PyTorch, install a CUDA build: uv pip install --reinstall torch")
    weights = generate_weights(SAMPLE, get_tensor_shapes(info.architecture, len(info.leaves), len(info.edges)))
    release = Release(info.config, info.architecture, info.leaves, info.edges, weights, hashes={}, goldens=None)
    name = f"PyTorch {torch.__version__}, eager"
    if on_gpu:
        device = f"cuda:{config.get_cuda_index()}"
        return Baseline(Reference(release, device, torch.bfloat16), f"{name}, bf16 autocast on {device}")
    torch.set_num_threads(config.threads or 1)
    return Baseline(Reference(release), f"{name}, fp32")
