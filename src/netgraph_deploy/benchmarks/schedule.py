"""Which rows a card has, and how much of the reference each one samples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netgraph_deploy.benchmarks.calls import CallName
from netgraph_deploy.benchmarks.traces import GOLDENS, Workload

MAX_GPU_BATCH = 512
# The reference's calls per row, by batch size. It is slower than a bundle, so it runs a sample of the calls.
_CPU_REFERENCE_CALLS = {1: 256, 2: 0, 4: 0, 8: 32, 16: 0, 32: 4, 64: 0, 128: 0, 256: 1}
_GPU_REFERENCE_CALLS = {1: 64, 8: 16, 32: 8, 128: 8, MAX_GPU_BATCH: 4}
_FURTHER_TRACE_BATCH_SIZES = (8, 32, 256, MAX_GPU_BATCH)
_MINOR_ROW_SAMPLE_DIVISOR = 4


class RowSpec(NamedTuple):
    workload: str
    cache: bool
    call: CallName
    batch_size: int | None
    """None is the trace's recorded requests."""
    reference_calls: int


def schedule_rows(traces: Sequence[Workload], *, on_gpu: bool) -> Iterator[RowSpec]:
    sample_sizes = _GPU_REFERENCE_CALLS if on_gpu else _CPU_REFERENCE_CALLS
    evaluate_calls: tuple[CallName, ...] = ("evaluate", "evaluate_packed") if on_gpu else ("evaluate",)
    full_sample, minor_sample = sample_sizes[1], sample_sizes[1] // _MINOR_ROW_SAMPLE_DIVISOR
    for trace in traces:
        is_first = trace is traces[0]
        # The card compares these rows with each other, so they run consecutively.
        yield from (RowSpec(trace.name, True, call, 1, full_sample) for call in evaluate_calls)
        yield RowSpec(trace.name, True, "decide and value" if trace.has_decisions else "decide", 1, full_sample)
        if is_first:
            yield RowSpec(trace.name, True, "value", 1, minor_sample)
        for batch_size, sample_size in sample_sizes.items():
            if batch_size > 1 and (is_first or batch_size in _FURTHER_TRACE_BATCH_SIZES):
                yield from (RowSpec(trace.name, True, call, batch_size, sample_size) for call in evaluate_calls)
        if trace.has_requests:
            yield from (RowSpec(trace.name, True, call, None, full_sample) for call in evaluate_calls)

    # The goldens are too few for a GPU's largest batch.
    uncached_workload = traces[0].name if on_gpu else GOLDENS
    for batch_size, sample_size in sample_sizes.items():
        yield from (RowSpec(uncached_workload, False, call, batch_size, sample_size) for call in evaluate_calls)
    yield RowSpec(GOLDENS, False, "decide", 1, minor_sample)
    yield RowSpec(GOLDENS, False, "value", 1, minor_sample)
