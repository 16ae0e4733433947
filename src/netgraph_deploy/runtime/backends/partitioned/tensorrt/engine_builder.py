"""Builds one engine: `python -m ... MODEL ENGINE GPU_INDEX`. A builder can crash, so it gets its own process."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from netgraph_deploy.bundle.model_file import read_model_file
from netgraph_deploy.errors import NetGraphError, SetupError
from netgraph_deploy.files.atomic_write import write_atomically
from netgraph_deploy.files.cache_directory import get_cache_directory
from netgraph_deploy.runtime.backends.partitioned.backend import DEFAULT_DEVICE_CACHE_ENTRIES
from netgraph_deploy.runtime.backends.partitioned.cuda_device import CudaDevice
from netgraph_deploy.runtime.backends.partitioned.partition import PartitionedModel, partition_model
from netgraph_deploy.runtime.backends.partitioned.shapes import (
    MAX_REPLAYED_SHAPE,
    MAX_SHAPE,
    MIN_SHAPE,
    create_replayed_shape,
    resolve_dims,
)
from netgraph_deploy.runtime.backends.partitioned.tensorrt.library import import_tensorrt, is_rtx
from netgraph_deploy.schema.limits import MAX_CACHE_ENTRIES
from netgraph_deploy.schema.metadata import ModelInfo

# Each optimization profile's typical and largest sizes: one for replayed batches, one for all others.
_PROFILES = (
    (create_replayed_shape(1, 8, 96, 16), MAX_REPLAYED_SHAPE),
    (create_replayed_shape(256, 256, 96, 16), MAX_SHAPE),
)


def _create_progress_monitor(trt: Any) -> Any:
    announced: set[str] = set()

    class Progress(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            if phase not in announced:
                announced.add(phase)
                print(f"  TensorRT: {phase[:70]}", file=sys.stderr, flush=True)

        def step_complete(self, phase: str, step: int) -> bool:
            return True

        def phase_finish(self, phase: str) -> None:
            return

    return Progress()


def _add_profiles(builder: Any, config: Any, partitioned: PartitionedModel, info: ModelInfo) -> None:
    parts, width = info.cache_parts, info.architecture.d_model
    max_entries = min(MAX_CACHE_ENTRIES, (2**31 - 1) // (parts * width) - 1)
    entries = 0, min(DEFAULT_DEVICE_CACHE_ENTRIES, max_entries), max_entries
    for typical, largest in _PROFILES:
        profile = builder.create_optimization_profile()
        for tensor in partitioned.tensors:
            profile.set_shape(
                tensor.name, *(resolve_dims(tensor.dims, sizes) for sizes in (MIN_SHAPE, typical, largest))
            )
        profile.set_shape("cache_rows", *(((count + 1) * parts, width) for count in entries))
        config.add_optimization_profile(profile)


def attach_timing_cache(config: Any, path: Path) -> Any:
    """TensorRT rejects a cache that is corrupt or from another device; the build then starts with an empty one."""
    for content in (path.read_bytes() if path.exists() else b"", b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    raise SetupError("TensorRT could not create a timing cache; its log is above")


def save_timing_cache(config: Any, path: Path) -> None:
    """An error is ignored: the cache only shortens the next build."""
    timings = config.get_timing_cache()
    if timings is not None and (serialized := timings.serialize()) is not None:
        with suppress(OSError):
            write_atomically(path, bytes(serialized))


def build_engine(model: Path, engine: Path, gpu_index: int) -> None:
    """The precision is written into the graph, so the network is strongly typed and TF32 is off."""
    model_file = read_model_file(model)
    trt, partitioned = import_tensorrt(), partition_model(model_file)
    logger = trt.Logger(trt.Logger.ERROR)  # the parser warns once for each int64 input
    # Only TensorRT proper times kernels, and it does so on the GPU.
    gpu = None if is_rtx(trt) else CudaDevice(gpu_index, "tensorrt")
    builder = trt.Builder(logger)
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(partitioned.network.SerializeToString()):
        raise SetupError("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
    logger.min_severity = trt.Logger.WARNING
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if is_rtx(trt):
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # otherwise a context may not be capturable
    config.progress_monitor = _monitor = _create_progress_monitor(trt)
    _add_profiles(builder, config, partitioned, model_file.info)

    timings_file = None
    if gpu:
        timings_file = get_cache_directory("timings") / f"{trt.__version__} {gpu.name}".replace("/", "-")
        _timings = attach_timing_cache(config, timings_file)  # must outlive the build
    serialized = builder.build_serialized_network(network, config)
    if serialized is None:
        raise SetupError("the TensorRT builder returned no engine")
    engine.write_bytes(bytes(serialized))
    if timings_file:
        save_timing_cache(config, timings_file)


if __name__ == "__main__":
    try:
        build_engine(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
    except (NetGraphError, OSError) as error:
        sys.exit(str(error))
