"""Parity and a short speed table for both samples at three precisions, with no network access.

Run `python -m tests.gpu.summary`. Exports, compilation and checks use every core; the timing then runs alone.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import batched, product
from pathlib import Path

from netgraph_deploy import Evaluator, check, export_bundle
from netgraph_deploy.bundle.reader import open_bundle
from netgraph_deploy.release.source import find_source
from netgraph_deploy.runtime.backends.config import BackendConfig
from netgraph_deploy.state_files.reader import read_state_chunks
from tests.support import SEARCH_TRACE, SELF_PLAY_TRACE

TRACES = {"sample-entity": SELF_PLAY_TRACE, "sample": SEARCH_TRACE}
PRECISIONS = ("fp32", "fp16", "bf16")
BATCH_SIZES = (1, 8, 32, 128, 512)
MAX_PROFILE_COUNT, MAX_CALLS, MAX_STATES = 3, 64, 2048


def export_case(directory, source, precision):
    export_bundle(source, directory / f"{source}-{precision}", precision=precision)


def compile_profile(bundle, profile_index):
    """Fill Triton's cache with one profile's kernels."""
    from netgraph_deploy.runtime.backends.triton.backend import TritonBackend
    from netgraph_deploy.runtime.backends.triton.device import get_device_properties
    from netgraph_deploy.runtime.backends.triton.profiles import select_profiles

    model, properties = open_bundle(bundle).model, get_device_properties(BackendConfig("triton"))
    profiles = select_profiles(properties, model.info.architecture, model.info.precision)
    TritonBackend(model, properties, profiles[profile_index : profile_index + 1]).close()


def check_case(bundle, backend):
    report = check(bundle, backend=backend, device="cuda")
    modes = [mode.get("measures", {}) for mode in report["modes"].values()]
    keys = ("option_logits", "value_x", "option_points_max", "win_points_max")
    worst = "  ".join(f"{key} {max(mode.get(key, float('nan')) for mode in modes):.2g}" for key in keys)
    print(f"{bundle.name:20}{backend:8}{'passed' if report['passed'] else 'FAILED':8}{worst}", flush=True)
    return report["passed"]


def time_calls(evaluate, batches, reset=lambda: None):
    """The mean time of a call in ms, from an empty cache, after one pass that compiles and allocates."""
    for _ in range(2):
        reset()
        start = time.perf_counter()
        for batch in batches:
            evaluate(batch)
    return 1000 * (time.perf_counter() - start) / len(batches)


def print_speed(directory, backends):
    import torch

    from netgraph_deploy.reference.evaluator import Reference

    print(f"\nms per `evaluate` call on {torch.cuda.get_device_name()}, and the ratio to eager PyTorch")
    print(f"{'states per call':28}" + "".join(f"{size:>16}" for size in BATCH_SIZES))
    for source, trace in TRACES.items():
        chunks, release = read_state_chunks(trace, MAX_STATES), find_source(source).read()
        states = [chunk.get_state(index)._asdict() for chunk in chunks for index in range(len(chunk.records))]
        workloads = [[x for x in batched(states, size) if len(x) == size][:MAX_CALLS] for size in BATCH_SIZES]
        for precision, autocast in zip(PRECISIONS, (None, torch.float16, torch.bfloat16), strict=True):
            name, reference = f"{source}-{precision}", Reference(release, "cuda", autocast)
            baselines = [time_calls(reference.evaluate, batches) for batches in workloads]
            print(f"{name:20}{'eager':8}" + "".join(f"{ms:16.2f}" for ms in baselines))
            for backend in backends:
                with Evaluator(directory / name, backend, device="cuda") as net:
                    times = [time_calls(net.evaluate, batches, net.reset) for batches in workloads]
                cells = (f"{ms:8.2f} {baseline / ms:6.1f}x" for ms, baseline in zip(times, baselines, strict=True))
                print(f"{name:20}{backend:8}" + "".join(cells), flush=True)


def run_summary(directory, backends, *, has_timing):
    cases, start = list(product(TRACES, PRECISIONS)), time.perf_counter()
    bundles = [directory / f"{source}-{precision}" for source, precision in cases]
    phases = {
        "export": [(export_case, directory, *case) for case in cases],
        "compilation": list(product([compile_profile], bundles, range(MAX_PROFILE_COUNT * ("triton" in backends)))),
        "parity": list(product([check_case], bundles, backends)),
    }
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for phase, tasks in phases.items():
            results = [future.result() for future in [pool.submit(*task) for task in tasks]]
            print(f"Finished {phase} after {time.perf_counter() - start:.0f} s", flush=True)
    if has_timing and all(results):
        print_speed(directory, backends)
    return all(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["triton", "torch"])
    parser.add_argument("--bundles", type=Path, help="keep the bundles in this directory")
    parser.add_argument("--parity-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = arguments.bundles or Path(temporary)
        sys.exit(not run_summary(directory, arguments.backends, has_timing=not arguments.parity_only))
