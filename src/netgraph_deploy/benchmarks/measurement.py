"""Measures one row of a card."""

import math
from collections.abc import Sequence
from functools import partial

from netgraph_deploy.api.evaluator import Evaluator
from netgraph_deploy.benchmarks.calls import CALLS, EvaluatesStates, call_evaluate
from netgraph_deploy.benchmarks.records import HitRates, Row
from netgraph_deploy.benchmarks.schedule import RowSpec
from netgraph_deploy.benchmarks.timer import BenchmarkCase, sample_calls, summarize_samples, time_interleaved
from netgraph_deploy.benchmarks.traces import Batch
from netgraph_deploy.runtime.scorer import CacheStatistics

# A trace contains few large batches, so it is repeated until a row has this many calls.
_MIN_CPU_CALLS, _MIN_GPU_CALLS = 3, 12
_CPU_WARM_UP_STATES = 8


def _compute_hit_rates(before: CacheStatistics, after: CacheStatistics) -> HitRates:
    typed_count = after["typed_nodes"] - before["typed_nodes"]
    computed_count = after["computed_subtrees"] - before["computed_subtrees"]
    return HitRates(
        result=(after["result_hits"] - before["result_hits"]) / (after["states"] - before["states"]),
        subtree=(typed_count - computed_count) / max(typed_count, 1),
    )


def _warm_up(case: BenchmarkCase, batches: Sequence[Batch], *, on_gpu: bool) -> None:
    """A GPU prepares kernels for each new shape; a CPU only has to allocate its memory."""
    if on_gpu:
        selected = [batch for index, batch in enumerate(batches) if case.sample is None or index in case.sample]
    else:
        selected = list(batches[: math.ceil(_CPU_WARM_UP_STATES / len(batches[0]))])
    for batch in selected:
        case.call(batch)


def measure_row(spec: RowSpec, net: Evaluator, batches: Sequence[Batch], reference: EvaluatesStates | None) -> Row:
    """Each round starts from an empty cache."""
    on_gpu = net.capabilities.on_gpu
    round_count = math.ceil((_MIN_GPU_CALLS if on_gpu else _MIN_CPU_CALLS) / len(batches))
    if spec.call == "evaluate_packed":
        for batch in batches:
            _ = batch.packed  # a client sends this layout, so building it is not timed
    cases = {"bundle": BenchmarkCase(partial(CALLS[spec.call], net))}
    sample: set[int] = set()
    if reference and spec.reference_calls:
        sample = sample_calls(round_count * len(batches), spec.reference_calls)
        cases["reference"] = BenchmarkCase(partial(call_evaluate, reference), {call % len(batches) for call in sample})
    net.reset()
    for case in cases.values():
        _warm_up(case, batches, on_gpu=on_gpu)

    samples: dict[str, list[float]] = {name: [] for name in cases}
    statistics = net.get_cache_statistics()
    for round_index in range(round_count):
        net.reset()
        if sample:
            round_sample = {call - round_index * len(batches) for call in sample}
            cases["reference"] = cases["reference"]._replace(sample=round_sample)
        for name, times in time_interleaved(cases, batches).items():
            samples[name] += times
    states_per_call = sum(map(len, batches)) / len(batches)
    timings = {name: summarize_samples(times, states_per_call) for name, times in samples.items()}
    return Row(
        workload=spec.workload,
        cache=spec.cache,
        call=spec.call,
        batch=spec.batch_size,
        rounds=round_count,
        timing=timings["bundle"],
        hit_rates=_compute_hit_rates(statistics, net.get_cache_statistics()) if spec.cache else None,
        reference=timings.get("reference"),
        ratio_to_pytorch=timings["reference"]["mean_ms"] / timings["bundle"]["mean_ms"] if sample else None,
    )
