"""Times several cases side by side."""

import random
import time
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from netgraph_deploy.benchmarks.traces import Batch

# Cases alternate, so that a noisy interval affects all of them. A block is long enough for a case's weights to
# stay in the processor's caches.
_STATES_PER_BLOCK = 64
_MIN_SAMPLES_ABOVE_PERCENTILE = 5
_MAX_STORED_SAMPLES = 2000
_UPSTREAM_CALL_MS = 20
"""DraftZero's model card gives this for one call on a laptop."""


class BenchmarkCase(NamedTuple):
    call: Callable[[Batch], object]
    sample: Container[int] | None = None
    """The indices of the batches to run. None runs all, as a case with a cache must."""


class Timing(TypedDict):
    calls: int
    mean_ms: float
    p50_ms: float | None
    """A percentile with too few samples above it is None."""
    p90_ms: float | None
    p99_ms: float | None
    states_per_second: float
    share_under_20_ms: float
    samples_ms: list[float]
    """The first _MAX_STORED_SAMPLES, in call order."""


def sample_calls(call_count: int, sample_size: int, seed: int = 0) -> set[int]:
    """A uniform random sample, whose mean time is unbiased. A fixed stride could select one game of a trace."""
    return set(random.Random(seed).sample(range(call_count), min(max(sample_size, 1), call_count)))


def time_interleaved(cases: Mapping[str, BenchmarkCase], batches: Sequence[Batch]) -> dict[str, list[float]]:
    """Each case's milliseconds per call."""
    samples: dict[str, list[float]] = {name: [] for name in cases}
    block_size = max(1, _STATES_PER_BLOCK * len(batches) // sum(map(len, batches)))
    for start in range(0, len(batches), block_size):
        for name, (call, sample) in cases.items():
            block = range(start, min(start + block_size, len(batches)))
            selected = [batches[index] for index in block if sample is None or index in sample]
            if 0 < len(selected) < len(block):
                # Untimed: a shorter block would pay more per call for reloading the weights.
                call(batches[start - 1])
            for batch in selected:
                start_time = time.perf_counter()
                call(batch)
                samples[name].append(1000 * (time.perf_counter() - start_time))
    return samples


def summarize_samples(samples_ms: Sequence[float], states_per_call: float) -> Timing:
    times = np.array(samples_ms)

    def get_percentile(percent: int) -> float | None:
        has_samples = len(times) * (100 - percent) >= 100 * _MIN_SAMPLES_ABOVE_PERCENTILE
        return float(np.percentile(times, percent)) if has_samples else None

    return Timing(
        calls=len(times),
        mean_ms=float(times.mean()),
        p50_ms=get_percentile(50),
        p90_ms=get_percentile(90),
        p99_ms=get_percentile(99),
        states_per_second=float(1000 * states_per_call / times.mean()),
        share_under_20_ms=float((times < _UPSTREAM_CALL_MS).mean()),
        samples_ms=[float(f"{sample:.4g}") for sample in samples_ms[:_MAX_STORED_SAMPLES]],
    )
