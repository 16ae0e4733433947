"""Load time and memory, in a new process: `python -m netgraph_deploy.benchmarks.footprint ARGUMENTS_JSON`."""

import json
import logging
import sys
import time
from pathlib import Path
from typing import Any, TypedDict


class Footprint(TypedDict):
    import_seconds: float
    load_seconds: float
    loaded_mb: float
    after_search_mb: float
    peak_device_mb: float | None
    file_mb: float


def _measure_in_process(model: str, trace: str, **settings: Any) -> Footprint:
    """Must run before anything imports NumPy or ONNX Runtime."""
    logging.disable()
    start_time = time.perf_counter()
    from netgraph_deploy.api.evaluator import Evaluator

    import_time = time.perf_counter()
    net = Evaluator(model, **settings)
    load_time = time.perf_counter()

    import psutil

    from netgraph_deploy.benchmarks.calls import call_as_search
    from netgraph_deploy.benchmarks.device_memory import measure_peak_device_bytes
    from netgraph_deploy.benchmarks.traces import create_batches, read_positions
    from netgraph_deploy.runtime.backends.config import BackendConfig

    loaded_bytes, positions = psutil.Process().memory_info().rss, read_positions(Path(trace))
    for batch in create_batches(positions, 1):
        call_as_search(net, batch)
    search_bytes, on_gpu = psutil.Process().memory_info().rss, net.capabilities.on_gpu
    return Footprint(
        import_seconds=import_time - start_time,
        load_seconds=load_time - import_time,
        loaded_mb=loaded_bytes / 1e6,
        after_search_mb=search_bytes / 1e6,
        peak_device_mb=measure_peak_device_bytes(net, BackendConfig(**settings), positions) / 1e6 if on_gpu else None,
        file_mb=Path(model).stat().st_size / 1e6,
    )


if __name__ == "__main__":
    print(json.dumps(_measure_in_process(**json.loads(sys.argv[1]))))
